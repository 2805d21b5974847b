//! Gives git in the sandbox the user's identity without their credentials, and keeps it from staging masked files.
//!
//! A masked file looks empty. An exclude pattern keeps an untracked one out of the index, and a clean filter makes a
//! tracked one read as its staged content. Both are set through the environment, so the repository is not changed.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::policy::{PathAccess, SandboxPolicy};
use crate::{
    hidden::WorkspaceView,
    repository::{GIT_LOCATION_VARIABLES, Repository},
};

/// The keys of the user's global configuration that the sandbox keeps. Others can hold tokens or name programs.
const KEPT_KEYS: &str = r"^(user\.(name|email)|init\.defaultbranch|safe\.directory|filter\.lfs\..*|core\.(autocrlf|eol|excludesfile|attributesfile))$";
const MASK_ATTRIBUTES: &str = "filter=forkcast-masked diff=forkcast-masked";
/// Without the diff driver, `git diff` would print the committed content of a masked file as removed lines.
const MASK_DRIVERS: &str = r#"[filter "forkcast-masked"]
clean = "cat > /dev/null && git cat-file blob :0:%f"
smudge = cat
required = true
[diff "forkcast-masked"]
textconv = "true"
"#;

/// What the sandbox keeps of the user's global git configuration.
#[derive(Debug, Default)]
pub struct UserGitSettings {
    config: String,
    excludes: Vec<u8>,
    attributes: Vec<u8>,
}

impl UserGitSettings {
    /// Reads the configuration that applies in `workspace`. It is empty if git is not installed.
    pub fn read_for_workspace(workspace: &Path) -> Self {
        let home = std::env::home_dir().unwrap_or_default();
        let config_home = std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        let mut excludes_path = config_home.join("git/ignore");
        let mut attributes_path = config_home.join("git/attributes");
        let mut config = String::new();
        let output = run_git(workspace, ["config", "--show-scope", "-z", "--get-regexp", KEPT_KEYS].map(OsStr::new));
        let output = String::from_utf8_lossy(&output);
        let mut fields = output.split('\0');
        while let Some((scope, entry)) = fields.next().zip(fields.next()) {
            let Some((key, value)) = entry.split_once('\n').filter(|_| scope == "global") else { continue };
            let path = value.strip_prefix("~/").map_or(value.into(), |relative| home.join(relative));
            match key {
                "core.excludesfile" => excludes_path = path,
                "core.attributesfile" => attributes_path = path,
                _ => config += &format_entry(key, value),
            }
        }
        let excludes = fs::read(excludes_path).unwrap_or_default();
        let attributes = fs::read(attributes_path).unwrap_or_default();
        Self { config, excludes, attributes }
    }
}

/// Writes git's configuration to `control_directory`, names it in the environment of `command`, and adds to `policy`
/// a placeholder for each tracked file in a hidden directory.
pub fn configure_git(
    command: &mut Command,
    policy: &mut SandboxPolicy,
    view: &WorkspaceView,
    settings: &UserGitSettings,
    control_directory: &Path,
) -> io::Result<()> {
    let global_config = write_config(&control_directory.join("global"), settings)?;
    command.env("GIT_CONFIG_GLOBAL", global_config);
    let masks_by_work_tree = group_masks_by_work_tree(policy, view);
    command.env("GIT_CONFIG_COUNT", masks_by_work_tree.len().to_string());
    for (index, (work_tree, masks)) in masks_by_work_tree.into_iter().enumerate() {
        let repository = Repository::open_directory(&work_tree);
        // These files replace those that the repository or the user names, so they start with the same content.
        let read_base = |key, default: &[u8]| {
            let path = repository.as_ref().and_then(|repository| repository.read_config_path(key)?.canonicalize().ok());
            let path = path.filter(|path| path.is_file() && policy.get_access(path) != PathAccess::Hidden);
            path.and_then(|path| fs::read(path).ok()).unwrap_or_else(|| default.to_vec())
        };
        let mut excludes = read_base("excludesFile", &settings.excludes);
        let mut attributes = read_base("attributesFile", &settings.attributes);
        for mask in &masks {
            let pattern = escape_pattern(mask);
            excludes.extend(format!("\n/{pattern}").bytes());
            attributes.extend(format!("\n/{pattern} {MASK_ATTRIBUTES}\n/{pattern}/** {MASK_ATTRIBUTES}").bytes());
        }
        let settings = UserGitSettings { config: MASK_DRIVERS.to_owned(), excludes, attributes };
        let config = write_config(&control_directory.join(index.to_string()), &settings)?;
        // The condition keeps the patterns away from other repositories, such as those that a test suite creates.
        let git_directory =
            repository.as_ref().map_or(work_tree.join(".git"), |repository| repository.git_directory.clone());
        command.env(
            format!("GIT_CONFIG_KEY_{index}"),
            format!("includeIf.gitdir:{}.path", escape_pattern(&git_directory)),
        );
        command.env(format!("GIT_CONFIG_VALUE_{index}"), config);
        if repository.is_some() {
            add_placeholders(policy, &work_tree, &masks);
        }
    }
    Ok(())
}

/// The masked paths in each work tree that the command can change, relative to it.
fn group_masks_by_work_tree(policy: &SandboxPolicy, view: &WorkspaceView) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let root = view.find_repository_root().unwrap_or(&view.root);
    for (path, access) in policy.list_rules_below(root) {
        if *access == PathAccess::Hidden && policy.get_inherited_access(path) != PathAccess::Hidden {
            // The command may run `git init` at the top.
            let work_tree =
                path.ancestors().skip(1).find(|directory| *directory == root || directory.join(".git").exists());
            let work_tree = work_tree.unwrap_or(root);
            groups.entry(work_tree.to_owned()).or_default().extend(path.strip_prefix(work_tree).map(Path::to_owned));
        }
    }
    groups
}

fn add_placeholders(policy: &mut SandboxPolicy, work_tree: &Path, masks: &[PathBuf]) {
    let directories: Vec<_> =
        masks.iter().filter(|mask| work_tree.join(mask).is_dir()).map(|mask| mask.as_os_str()).collect();
    if directories.is_empty() {
        return;
    }
    let arguments = ["-c", "safe.directory=*", "--literal-pathspecs", "ls-files", "-z", "--"].map(OsStr::new);
    for name in run_git(work_tree, arguments.into_iter().chain(directories)).split(|&byte| byte == 0) {
        let path = work_tree.join(OsStr::from_bytes(name));
        if path.is_file()
            && path.canonicalize().is_ok_and(|target| target == path)
            && policy.get_access(&path) == PathAccess::Hidden
        {
            policy.set_access(&path, PathAccess::Hidden);
            policy.placeholder_files.push(path);
        }
    }
}

/// Writes the three files of `settings`, with names that start with `prefix`, and returns the configuration's path.
fn write_config(prefix: &Path, settings: &UserGitSettings) -> io::Result<PathBuf> {
    let mut config = settings.config.clone();
    for (key, content) in [("excludesFile", &settings.excludes), ("attributesFile", &settings.attributes)] {
        let path = prefix.with_extension(key);
        fs::write(&path, content)?;
        config += &format_entry(&format!("core.{key}"), &path.to_string_lossy());
    }
    let path = prefix.with_extension("config");
    fs::write(&path, config)?;
    Ok(path)
}

fn format_entry(key: &str, value: &str) -> String {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("[{section}]\n{name} = \"{value}\"\n")
}

/// A glob that matches `path`. A byte that would need quoting in an attributes file becomes `?`.
fn escape_pattern(path: &Path) -> String {
    let mut pattern = String::new();
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'*' | b'?' | b'[' | b'\\' => pattern.extend(['\\', byte.into()]),
            _ if byte.is_ascii_graphic() => pattern.push(byte.into()),
            _ => pattern.push('?'),
        }
    }
    pattern
}

/// The standard output of a read-only git command, or nothing if it fails.
fn run_git<'a>(directory: &Path, arguments: impl IntoIterator<Item = &'a OsStr>) -> Vec<u8> {
    let mut command = Command::new("git");
    // An agent may have created the repository, and `core.fsmonitor` names a program.
    command.args(["-c", "core.fsmonitor=false"]).args(arguments).current_dir(directory).stdin(Stdio::null());
    for variable in GIT_LOCATION_VARIABLES {
        command.env_remove(variable);
    }
    command.output().map(|output| output.stdout).unwrap_or_default()
}
