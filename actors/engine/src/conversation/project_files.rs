//! Copies a tool's program from the project to a twin's copy. It may be ignored by git, or have been repaired before a
//! resume.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Component, Path},
};

use forkcast_journal::JobSpec;
use forkcast_services::Workspace;
use forkcast_tools::Toolbox;

/// A file of the project that a command names, and that an agent may read.
pub(super) struct ProjectFile<'a> {
    spec: &'a JobSpec,
    workspace: &'a Workspace,
    relative_path: &'a Path,
}

impl<'a> ProjectFile<'a> {
    /// `None` if `argument` is not the relative path of such a file.
    pub fn from_argument(spec: &'a JobSpec, workspace: &'a Workspace, argument: &'a str) -> Option<Self> {
        let relative_path = Path::new(argument);
        let source = spec.cwd.join(relative_path);
        let is_usable = relative_path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            && source.is_file()
            && Toolbox::can_read(&spec.cwd, &spec.hidden, &source)
            && !workspace.root.join(relative_path).is_symlink();
        is_usable.then_some(Self { spec, workspace, relative_path })
    }

    /// Whether the twin's copy has the file, with the same permissions.
    pub fn has_same_permissions(&self) -> bool {
        let get_permissions =
            |root: &Path| fs::metadata(root.join(self.relative_path)).ok().map(|metadata| metadata.permissions());
        get_permissions(&self.spec.cwd) == get_permissions(&self.workspace.root)
    }

    /// Whether the twin's copy has the file, with the same bytes and the same executable bit.
    pub fn has_same_content(&self) -> bool {
        let read_file = |root: &Path| {
            let path = root.join(self.relative_path);
            Some((fs::metadata(&path).ok()?.permissions().mode() & 0o100, fs::read(&path).ok()?))
        };
        read_file(&self.spec.cwd) == read_file(&self.workspace.root)
    }

    /// Returns whether the file was copied.
    pub fn copy_to_workspace(&self) -> bool {
        let target = self.workspace.root.join(self.relative_path);
        let create_parent =
            |parent: &Path| fs::create_dir_all(parent).is_ok() && self.workspace.is_agent_readable(parent);
        target.parent().is_some_and(create_parent) && fs::copy(self.spec.cwd.join(self.relative_path), &target).is_ok()
    }
}
