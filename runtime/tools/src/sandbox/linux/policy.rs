//! Decides what a command may do with each path. Both enforcement mechanisms read this one table.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::Bound,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::{InitialSandboxState, home, scan};
use crate::{
    Sandbox,
    hidden::{WorkspaceView, is_python_environment, list_dotfiles},
    repository::{Repository, SETTINGS_FILE},
};

/// What a command may do with a path and everything below it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathAccess {
    Hidden,
    ReadOnly,
    Writable,
}

/// The rules for one command. All paths are free of symbolic links.
#[derive(Debug, Default)]
pub struct SandboxPolicy {
    /// The rule for the longest prefix of a path applies. A path without one is read-only.
    pub rules: BTreeMap<PathBuf, PathAccess>,
    /// The symbolic links in hidden directories that lead to readable paths, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Paths that are protected by location and not by name, so no directory above them may be renamed.
    pub pinned_paths: BTreeSet<PathBuf>,
    /// Read-only paths that do not exist.
    pub forbidden_files: Vec<PathBuf>,
    /// Files in hidden directories that appear as empty files, so that git does not take them as deleted.
    pub placeholder_files: Vec<PathBuf>,
    pub allows_network: bool,
    /// A loopback port of forkcast that the command may reach without `allows_network`.
    pub proxy_port: Option<u16>,
}

impl SandboxPolicy {
    /// The policy for a command in the workspace of `view`. A later step overrides an earlier one for the same path.
    pub fn from_sandbox(
        sandbox: &Sandbox,
        view: &WorkspaceView,
        temporary: &Path,
        initial_state: &InitialSandboxState,
    ) -> Self {
        let mut policy =
            Self { allows_network: sandbox.settings.network, proxy_port: sandbox.proxy_port, ..Self::default() };
        let homes = home::list_home_directories();
        let real_homes: Vec<_> = homes.iter().filter_map(|home| home.canonicalize().ok()).collect();
        for path in &view.hidden {
            policy.hide_path(path, view);
            policy.pinned_paths.insert(path.clone());
        }
        for home in &real_homes {
            let is_hidden_whole = *home != view.root && home.parent().is_some();
            for path in if is_hidden_whole { vec![home.clone()] } else { list_dotfiles(home) } {
                policy.hide_path(&path, view);
            }
        }

        let project_paths = list_project_paths(sandbox, view, &initial_state.repositories, &real_homes);
        // A default grant never covers a whole home directory, as `PATH=~` would. Nor does it follow a link in the
        // workspace, such as `node_modules/.bin`, since a command can point that anywhere.
        let is_safe = |path: &Path, target: &Path| {
            let is_redirected = path.starts_with(&view.root) && !target.starts_with(&view.root);
            !contains_home(target, &real_homes) && (!is_redirected || is_python_environment(target))
        };
        for path in home::list_toolchains(&homes).iter().chain(&project_paths) {
            policy.grant_access(path, PathAccess::ReadOnly, |target| is_safe(path, target));
        }
        let mut libraries = Vec::new();
        for path in home::list_libraries() {
            // A twin that imported its source project would test the wrong code.
            let is_allowed = |target: &Path| {
                is_safe(&path, target) && !sandbox.project.as_ref().is_some_and(|project| target.starts_with(project))
            };
            libraries.extend(policy.grant_access(&path, PathAccess::ReadOnly, is_allowed));
        }
        libraries.retain(|path| policy.rules.contains_key(path));
        // A project or a job that lies in a cache must not become writable through it.
        let user_paths = || view.hidden.iter().chain([&view.root]).chain(&sandbox.project);
        for path in home::list_package_caches(&homes).iter().chain([&PathBuf::from("/dev/shm")]) {
            policy.grant_access(path, PathAccess::Writable, |target| {
                is_safe(path, target) && !user_paths().any(|path| path.starts_with(target))
            });
        }
        policy.grant_access(&view.root, PathAccess::Writable, |_| true);
        // The index, objects and branches of a linked worktree lie in its main repository.
        for repository in &initial_state.repositories {
            if repository.work_tree == view.root && repository.is_linked_worktree() {
                let common = &repository.common_directory;
                // A bare repository can contain its work trees, and the others must stay read-only.
                let names = if view.root.starts_with(common) { &["objects", "refs", "logs"][..] } else { &[""] };
                for path in names.iter().map(|name| common.join(name)).chain([repository.git_directory.clone()]) {
                    policy.grant_access(&path, PathAccess::Writable, |_| true);
                }
            }
        }
        policy.set_access(temporary, PathAccess::Writable);

        let mut granted_paths = Vec::new();
        let settings = &sandbox.settings;
        for (paths, access) in [(&settings.writable, PathAccess::Writable), (&settings.readable, PathAccess::ReadOnly)]
        {
            for path in paths {
                granted_paths.extend(policy.grant_access(&expand_path(path, &view.root), access, |_| true));
            }
        }

        let mut private_paths = home::list_credentials(&homes);
        private_paths.extend(policy.find_private_paths(sandbox, view, &[granted_paths.clone(), libraries].concat()));
        for path in private_paths.into_iter().filter(|path| path.exists()) {
            match path.canonicalize() {
                // Only `writable` has made a rule for such a path.
                Ok(target) if granted_paths.contains(&target) => {
                    policy.rules.entry(target).or_insert(PathAccess::ReadOnly);
                }
                _ => policy.hide_path(&path, view),
            }
        }
        policy.protect_control_files(sandbox, view, &initial_state.protected_paths);
        policy
    }

    pub fn set_access(&mut self, path: &Path, access: PathAccess) {
        self.rules.insert(path.to_owned(), access);
    }

    pub fn get_access(&self, path: &Path) -> PathAccess {
        path.ancestors().find_map(|ancestor| self.rules.get(ancestor)).copied().unwrap_or(PathAccess::ReadOnly)
    }

    /// The access that `path` would have without a rule of its own.
    pub fn get_inherited_access(&self, path: &Path) -> PathAccess {
        path.parent().map_or(PathAccess::ReadOnly, |parent| self.get_access(parent))
    }

    /// The rules for `path` and for the paths below it.
    pub fn list_rules_below(&self, path: &Path) -> impl Iterator<Item = (&PathBuf, &PathAccess)> {
        let rules = self.rules.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        rules.take_while(move |(rule_path, _)| rule_path.starts_with(path))
    }

    /// Hides those of `sockets` that are readable, since a read-only mount does not stop a connection.
    pub fn hide_sockets(&mut self, sockets: Vec<PathBuf>) {
        for socket in sockets {
            if self.get_access(&socket) == PathAccess::ReadOnly {
                self.set_access(&socket, PathAccess::Hidden);
            }
        }
    }

    fn hide_path(&mut self, path: &Path, view: &WorkspaceView) {
        // A link to /dev/null is a common way to disable a file.
        let is_device = path.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device());
        if let Ok(target) = path.canonicalize()
            && target != view.root
            && target.parent().is_some()
            && !is_device
        {
            self.set_access(&target, PathAccess::Hidden);
        }
    }

    /// Raises the access to the target of `path` to `access`, if `is_allowed` accepts it, and returns that target.
    fn grant_access(&mut self, path: &Path, access: PathAccess, is_allowed: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        // Most candidates do not exist. `exists` makes one system call, and `canonicalize` one for each component.
        if !path.is_absolute() || !path.exists() {
            return None;
        }
        let target = path.canonicalize().ok().filter(|target| is_allowed(target))?;
        if access == PathAccess::Writable || self.get_access(&target) == PathAccess::Hidden {
            self.set_access(&target, access);
        }
        if access == PathAccess::Writable {
            self.remove_read_only_rules(&target);
        }
        if target == path {
            return Some(target);
        }
        for link in path.ancestors().filter(|ancestor| ancestor.is_symlink()) {
            let location = link.parent()?.canonicalize().ok()?.join(link.file_name()?);
            self.links.insert(location, link.canonicalize().ok()?);
        }
        Some(target)
    }

    /// Makes the toolchains below the writable `directory` writable, such as an active `.venv` in the workspace.
    fn remove_read_only_rules(&mut self, directory: &Path) {
        let rules = self.list_rules_below(directory).filter(|(_, access)| **access == PathAccess::ReadOnly);
        for path in rules.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            if self.get_inherited_access(&path) == PathAccess::Writable {
                self.rules.remove(&path);
            }
        }
    }

    /// The paths that are hidden by name in the workspace, the project and `granted_paths`, and directly above them.
    fn find_private_paths(&self, sandbox: &Sandbox, view: &WorkspaceView, granted_paths: &[PathBuf]) -> Vec<PathBuf> {
        let mut roots: BTreeSet<&Path> = granted_paths.iter().chain(&sandbox.project).map(PathBuf::as_path).collect();
        roots.extend(view.find_repository_root());
        roots.insert(&view.root);
        roots.retain(|root| self.get_access(root) != PathAccess::Hidden);
        let hidden_rules = self.rules.iter().filter(|(_, access)| **access == PathAccess::Hidden);
        let mut skipped_paths: Vec<_> = hidden_rules.map(|(path, _)| path.clone()).collect();
        skipped_paths.extend(roots.iter().map(|root| root.to_path_buf()));
        skipped_paths.extend(["/proc", "/sys", "/dev"].map(PathBuf::from));

        let current_directory = std::env::current_dir().unwrap_or_default();
        let ancestors: BTreeSet<_> =
            roots.iter().flat_map(|root| root.ancestors().skip(1)).chain(current_directory.ancestors()).collect();
        let mut paths: Vec<_> = ancestors.into_iter().flat_map(scan::find_private_entries).collect();
        for root in roots {
            paths.extend(scan::find_private_paths(root, &skipped_paths));
        }
        paths
    }

    /// Makes git's hooks and settings and forkcast.toml read-only, unless `writable` names one of them.
    fn protect_control_files(&mut self, sandbox: &Sandbox, view: &WorkspaceView, initial_paths: &[PathBuf]) {
        let mut paths: BTreeSet<_> = initial_paths.iter().cloned().collect();
        // A repository at the root is protected even if an earlier command created it.
        paths.extend(Repository::open_directory(&view.root).iter().flat_map(Repository::list_protected_paths));
        // The next job would obey a settings file that a command has created, too.
        let current_directory = std::env::current_dir().ok();
        for directory in [&view.root].into_iter().chain(&sandbox.project).chain(&current_directory) {
            let path = directory.join(SETTINGS_FILE);
            paths.insert(path.canonicalize().unwrap_or(path));
        }
        for path in paths {
            if self.get_access(&path) != PathAccess::Writable || self.rules.contains_key(&path) {
                continue;
            }
            if path.symlink_metadata().is_err() && !(path.ends_with("hooks") && fs::create_dir(&path).is_ok()) {
                self.forbidden_files.push(path.clone());
            }
            self.set_access(&path, PathAccess::ReadOnly);
            self.pinned_paths.insert(path);
        }
    }
}

/// The parts of the project outside the workspace that builds need, even if the project lies in the home directory.
fn list_project_paths(
    sandbox: &Sandbox,
    view: &WorkspaceView,
    repositories: &[Repository],
    homes: &[PathBuf],
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    // The history of a repository of dotfiles would show the home directory.
    for repository in repositories.iter().filter(|repository| !contains_home(&repository.work_tree, homes)) {
        paths.extend(
            [&repository.work_tree, &repository.git_directory, &repository.common_directory].map(PathBuf::clone),
        );
    }
    if let Some(project) = &sandbox.project {
        let is_copy = view
            .root
            .ancestors()
            .take_while(|directory| directory != project)
            .any(|directory| view.is_hidden_entry(directory));
        if view.root.starts_with(project) && !is_copy {
            paths.push(project.clone());
        }
        paths.extend(
            [".venv", "venv"].map(|name| project.join(name)).into_iter().filter(|path| is_python_environment(path)),
        );
    }
    // Node.js looks for packages in every directory above the workspace.
    paths.extend(view.root.ancestors().skip(1).map(|directory| directory.join("node_modules")));
    for directory in view.root.ancestors().skip(1) {
        paths.extend(home::VERSION_FILES.split_whitespace().map(|name| directory.join(name)));
    }
    paths.retain(|path| !path.starts_with(&view.root));
    paths
}

fn contains_home(directory: &Path, homes: &[PathBuf]) -> bool {
    homes.iter().any(|home| home.starts_with(directory))
}

/// Resolves a leading `~`, and a relative path against `workspace`.
fn expand_path(path: &Path, workspace: &Path) -> PathBuf {
    match path.strip_prefix("~") {
        Ok(relative) => std::env::home_dir().unwrap_or_default().join(relative),
        Err(_) => workspace.join(path),
    }
}
