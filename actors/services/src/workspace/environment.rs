//! Overrides the inherited variables that would lead a twin's commands to the user's files or to another twin's.

use std::{
    env,
    path::{Path, PathBuf},
};

use forkcast_tools::build_git_ceiling_env;

/// Each names a build directory. Twins that shared one would run each other's binaries.
const BUILD_DIRECTORY_VARIABLES: [&str; 3] = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"];
/// Relative to a twin's copy. No snapshot includes `.git`, and the directory is deleted with the copy.
const BUILD_DIRECTORY: &str = ".git/forkcast-build";
/// Each is a list of directories from which code is loaded.
const SEARCH_PATH_VARIABLES: [&str; 6] = ["PATH", "PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH"];

/// The variables for commands in `twin_directory`, which is a copy of `user_directory`.
pub(super) fn build_overrides(user_directory: &Path, twin_directory: &Path) -> Vec<(String, String)> {
    let mut overrides = build_git_ceiling_env(twin_directory);
    for name in BUILD_DIRECTORY_VARIABLES {
        let Some(inherited) = env::var_os(name).map(PathBuf::from) else { continue };
        if inherited.is_absolute() || inherited.starts_with("..") {
            overrides.push((name.into(), twin_directory.join(BUILD_DIRECTORY).to_string_lossy().into()));
        }
    }
    // An entry that the copy lacks, such as an ignored virtual environment, stays the user's.
    let map_entry = |entry: PathBuf| {
        let mapped = entry.strip_prefix(user_directory).map(|relative| twin_directory.join(relative));
        mapped.ok().filter(|mapped| mapped.exists()).unwrap_or(entry)
    };
    for name in SEARCH_PATH_VARIABLES {
        let Some(inherited) = env::var_os(name) else { continue };
        let mapped = env::join_paths(env::split_paths(&inherited).map(map_entry)).ok();
        if let Some(mapped) = mapped.filter(|mapped| *mapped != inherited) {
            overrides.push((name.into(), mapped.to_string_lossy().into()));
        }
    }
    overrides
}
