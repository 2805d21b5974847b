use std::{
    env,
    path::{Component, Path, PathBuf},
};

/// Returns the directory of the user's own `forkcast.toml` and downloaded price list.
pub fn get_user_config_directory() -> Option<PathBuf> {
    let config_home = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    config_home.or_else(|| Some(env::home_dir()?.join(".config"))).map(|home| home.join("forkcast"))
}

/// Resolves `.` and `..` in `path` lexically, so the path need not exist.
pub fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normalized.file_name().is_some() => drop(normalized.pop()),
            Component::ParentDir if normalized.has_root() => {}
            component => normalized.push(component),
        }
    }
    normalized
}
