//! Enforces the sandbox on Linux.
//!
//! | Module | Purpose |
//! |---|---|
//! | `policy` | Maps each path to hidden, read-only or writable |
//! | `home` | Lists the toolchains, package caches and credentials of a home directory |
//! | `scan` | Finds `.env*` files and repositories in a directory tree |
//! | `git` | Keeps git from staging masked files |
//! | `namespaces`, `seccomp` | The two mechanisms that enforce a policy |
//! | `landlock_rules` | The Landlock rules, which apply with either mechanism |
//! | `network` | Detects blocked connections |
//! | `processes` | Recognizes and kills the processes of a command |
//! | `channel` | Passes a file descriptor from the command to forkcast |

mod channel;
mod git;
mod home;
mod landlock_rules;
mod namespaces;
mod network;
mod policy;
mod processes;
mod scan;
mod seccomp;

use std::{
    fs::{self, File, Permissions},
    io,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use forkcast_core::SandboxSettings;
use policy::{PathAccess, SandboxPolicy};
use processes::ProcessTag;
use tempfile::TempDir;

use super::{Sandbox, SandboxMechanism};
use crate::{
    hidden::WorkspaceView,
    repository::{Repository, SETTINGS_FILE, list_control_files},
};

/// The name that a settings file gets if it appeared while a command ran.
const REJECTED_SETTINGS_FILE: &str = "forkcast.toml.rejected";

/// What a sandbox records before its first command, so that no command can widen it.
#[derive(Debug)]
pub struct InitialSandboxState {
    /// The repository that contains the workspace, and those nested in it.
    repositories: Vec<Repository>,
    /// The hooks and settings of `repositories`, and of their submodules and linked worktrees.
    protected_paths: Vec<PathBuf>,
    git_settings: git::UserGitSettings,
    cache_directory: PathBuf,
}

impl InitialSandboxState {
    fn capture_state(view: &WorkspaceView, temporary: &Path, settings: &SandboxSettings) -> Self {
        let repositories = scan::find_repositories(view);
        let mut protected_paths = Vec::new();
        for repository in &repositories {
            protected_paths.extend(repository.list_protected_paths());
            for directory in scan::find_nested_git_directories(&repository.common_directory) {
                protected_paths.extend(list_control_files(&directory));
                // A worktree in the hidden home directory looks deleted, so `git worktree prune` would remove its index.
                let is_worktree = directory.parent().is_some_and(|parent| parent.ends_with("worktrees"));
                if is_worktree && repositories.iter().all(|repository| repository.git_directory != directory) {
                    protected_paths.push(directory);
                }
            }
        }
        let git_settings = git::UserGitSettings::read_for_workspace(&view.root);
        let cache_directory = home::create_private_cache(temporary, settings);
        Self { repositories, protected_paths, git_settings, cache_directory }
    }
}

/// A directory that the command can only read: it holds the empty masks for hidden paths, and git settings.
struct ControlDirectory(TempDir);

impl ControlDirectory {
    fn create_directory() -> io::Result<Self> {
        let control = Self(TempDir::with_prefix_in("forkcast-control-", std::env::temp_dir().canonicalize()?)?);
        fs::create_dir(control.0.path().join("directory"))?;
        for (name, mode) in [("file", 0o444), ("executable", 0o555)] {
            File::create(control.0.path().join(name))?.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(control)
    }
}

/// Returns the empty mask for `hidden_path` in `control_directory`. It keeps the executable bit, which git tracks.
fn get_mask_path(control_directory: &Path, hidden_path: &Path) -> PathBuf {
    control_directory.join(match hidden_path.metadata() {
        Ok(metadata) if metadata.is_dir() => "directory",
        Ok(metadata) if metadata.permissions().mode() & 0o100 != 0 => "executable",
        _ => "file",
    })
}

/// The state of one confined command.
pub struct ConfinedCommandState {
    mechanism: SandboxMechanism,
    policy: Arc<SandboxPolicy>,
    control: ControlDirectory,
    tag: ProcessTag,
    counters_receiver: Option<channel::FdReceiver>,
    listener_receiver: Option<channel::FdReceiver>,
    /// The IP counters of the command's network namespace.
    network_counters: Option<File>,
    /// The socket that listens on the policy's `proxy_port` in that namespace.
    pub proxy_listener: Option<TcpListener>,
    has_denied_connection: Arc<AtomicBool>,
    observer: Option<seccomp::AccessObserver>,
}

/// Finds the strongest mechanism with which a command starts.
pub fn detect_mechanism() -> SandboxMechanism {
    if !landlock_rules::is_landlock_available() {
        return SandboxMechanism::None;
    }
    let run_probe = |mechanism| {
        let workspace = TempDir::new()?;
        let root = workspace.path().canonicalize()?;
        fs::write(root.join("hidden"), "text")?;
        let mut policy = SandboxPolicy::default();
        policy.set_access(&root, PathAccess::Writable);
        policy.set_access(&root.join("hidden"), PathAccess::Hidden);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "read -r line < hidden; test -z \"$line\" && : > created"]);
        command.env_clear().current_dir(&root).stderr(Stdio::null());
        let mut enforcement = ConfinedCommandState::apply_policy(
            &mut command,
            policy,
            ControlDirectory::create_directory()?,
            &root,
            mechanism,
            None,
        )?;
        let mut child = command.spawn()?;
        let monitoring = enforcement.start_monitoring();
        let status = child.wait()?;
        monitoring.map(|()| status.success())
    };
    let mut mechanisms = [SandboxMechanism::Namespaces, SandboxMechanism::Seccomp].into_iter();
    mechanisms.find(|&mechanism| run_probe(mechanism).unwrap_or(false)).unwrap_or(SandboxMechanism::Landlock)
}

/// Prepares `command` to run under the policy of `sandbox`, with `temporary` as its `$TMPDIR`.
pub fn enforce_sandbox(
    sandbox: &Sandbox,
    command: &mut Command,
    workspace: &Path,
    temporary: &Path,
    mechanism: SandboxMechanism,
) -> io::Result<ConfinedCommandState> {
    let view = WorkspaceView::new(workspace, &sandbox.hidden)?;
    let initial_state =
        sandbox.initial_state.get_or_init(|| InitialSandboxState::capture_state(&view, temporary, &sandbox.settings));
    let control = ControlDirectory::create_directory()?;
    let mut policy = SandboxPolicy::from_sandbox(sandbox, &view, temporary, initial_state);
    git::configure_git(command, &mut policy, &view, &initial_state.git_settings, control.0.path())?;
    home::redirect_caches(command, &policy, &initial_state.cache_directory);
    if !policy.allows_network {
        command.envs(network::OFFLINE_VARIABLES);
    }
    let observer = sandbox.access_log.clone().map(|log| seccomp::AccessObserver {
        log,
        workspace: view.root.clone(),
        project: sandbox.project.clone(),
        hidden: view.hidden.clone(),
    });
    ConfinedCommandState::apply_policy(command, policy, control, &view.root, mechanism, observer)
}

impl ConfinedCommandState {
    fn apply_policy(
        command: &mut Command,
        mut policy: SandboxPolicy,
        control: ControlDirectory,
        workspace: &Path,
        mechanism: SandboxMechanism,
        observer: Option<seccomp::AccessObserver>,
    ) -> io::Result<Self> {
        policy.set_access(control.0.path(), PathAccess::ReadOnly);
        let tag = ProcessTag::attach_to_command(command);
        let mut counters_receiver = None;
        let mut listener_receiver = None;
        // The steps run in this order in the child. Landlock forbids mounts, and seccomp needs its `no_new_privs`.
        if mechanism == SandboxMechanism::Namespaces {
            if !landlock_rules::restricts_unix_sockets() {
                policy.hide_sockets(network::list_host_sockets());
            }
            let (sender, receiver) = channel::open_channel()?;
            namespaces::apply_namespaces(command, &policy, workspace, control.0.path(), sender)?;
            counters_receiver = (!policy.allows_network).then_some(receiver);
        }
        landlock_rules::apply_landlock(command, &policy, mechanism)?;
        if seccomp::is_required(mechanism) || observer.is_some() {
            let (sender, receiver) = channel::open_channel()?;
            seccomp::apply_filter(command, mechanism, policy.allows_network, observer.is_some(), sender)?;
            listener_receiver = Some(receiver);
        }
        Ok(Self {
            mechanism,
            policy: Arc::new(policy),
            control,
            tag,
            counters_receiver,
            listener_receiver,
            network_counters: None,
            proxy_listener: None,
            has_denied_connection: Arc::default(),
            observer,
        })
    }

    /// Takes the file descriptors that the spawned command has sent, and serves its system calls if it needs that.
    pub fn start_monitoring(&mut self) -> io::Result<()> {
        if let Some(receiver) = self.counters_receiver.take() {
            self.network_counters = Some(receiver.receive_descriptor()?.into());
            if self.policy.proxy_port.is_some() {
                self.proxy_listener = Some(receiver.receive_descriptor()?.into());
            }
        }
        let Some(receiver) = self.listener_receiver.take() else { return Ok(()) };
        let supervision = seccomp::SupervisorContext {
            policy: self.policy.clone(),
            control_directory: self.control.0.path().to_owned(),
            has_denied_connection: self.has_denied_connection.clone(),
            tag: self.tag,
            mechanism: self.mechanism,
            observer: self.observer.clone(),
        };
        match receiver.receive_descriptor() {
            Ok(listener) => supervision.spawn_supervisor(listener),
            // A filter that only observes was not installed.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !seccomp::is_required(self.mechanism) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Whether the command, which wrote `streams`, failed for lack of network access.
    pub fn needs_network(&self, is_success: bool, streams: [&str; 2]) -> bool {
        !self.policy.allows_network && network::needs_network(is_success, streams, self.has_blocked_connection())
    }

    /// Whether a connection of the command was denied, or found no route or listener in its network namespace.
    pub fn has_blocked_connection(&self) -> bool {
        self.has_denied_connection.load(Ordering::Relaxed)
            || self.network_counters.as_ref().is_some_and(network::has_failed_connection)
    }
}

impl Drop for ConfinedCommandState {
    fn drop(&mut self) {
        self.tag.kill_processes();
        // A mount cannot protect a path that does not exist, so such a file is removed if the command created it.
        if self.mechanism == SandboxMechanism::Namespaces {
            for path in &self.policy.forbidden_files {
                // The user may have written that file meanwhile, so its content is kept.
                if path.ends_with(SETTINGS_FILE)
                    && fs::rename(path, path.with_file_name(REJECTED_SETTINGS_FILE)).is_ok()
                {
                    continue;
                }
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Converts the return value of a system call that sets `errno`.
fn check_result(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
