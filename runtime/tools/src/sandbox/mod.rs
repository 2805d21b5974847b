//! Confines a model's commands: decides what they may touch, and has the system enforce it.

mod access_log;
#[cfg(target_os = "linux")]
mod linux;

use std::{
    io,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

pub use access_log::{AccessLog, DeniedAccess};
use forkcast_core::{ErrorCode, SandboxSettings};
use tempfile::TempDir;

use crate::Secrets;

const CONSENT_ADVICE: &str = "To allow that, set `allow_unsandboxed = true` under [sandbox] in forkcast.toml";

/// The mechanism that enforces the sandbox on this system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SandboxMechanism {
    /// Landlock, with mount and network namespaces.
    Namespaces,
    /// Landlock, with a seccomp filter that refers system calls to forkcast.
    Seccomp,
    /// Landlock alone, which cannot enforce every rule. It needs the user's consent.
    Landlock,
    /// No rule is enforced. It needs the user's consent.
    None,
}

impl SandboxMechanism {
    /// Returns the strongest mechanism on this system. The first call runs a probe process, and the result is cached.
    pub fn detect_available_mechanism() -> Self {
        static AVAILABLE: OnceLock<SandboxMechanism> = OnceLock::new();
        #[cfg(target_os = "linux")]
        let detect = linux::detect_mechanism;
        #[cfg(not(target_os = "linux"))]
        let detect = || Self::None;
        *AVAILABLE.get_or_init(detect)
    }
}

/// The system cannot enforce every rule, and `allow_unsandboxed` is not set.
#[derive(Debug, thiserror::Error)]
pub enum SandboxUnavailableError {
    /// The system has only [`SandboxMechanism::Landlock`].
    #[error(
        "this system allows neither user namespaces nor seccomp notifications, so a model's command could use the \
         network, read the hidden files in its workspace, write .git/hooks and .git/config, and change the permissions \
         of any file that you own. {CONSENT_ADVICE}"
    )]
    LandlockOnly,
    /// The system has no mechanism.
    #[error(
        "this system has no sandbox (Linux with Landlock), so a model's command could use the network, and read and \
         write every file that you can. {CONSENT_ADVICE}"
    )]
    NoMechanism,
}

impl ErrorCode for SandboxUnavailableError {
    fn error_code(&self) -> &'static str {
        "sandbox_unavailable"
    }
}

/// Whether a model's commands would run on this system. Only the user can change that, not the model.
pub fn check_sandbox(settings: &SandboxSettings) -> Result<(), SandboxUnavailableError> {
    match SandboxMechanism::detect_available_mechanism() {
        SandboxMechanism::Landlock if !settings.allow_unsandboxed => Err(SandboxUnavailableError::LandlockOnly),
        SandboxMechanism::None if !settings.allow_unsandboxed => Err(SandboxUnavailableError::NoMechanism),
        _ => Ok(()),
    }
}

/// Clones share one private temporary directory, which is removed with the last of them.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub(crate) hidden: Arc<[PathBuf]>,
    settings: Arc<SandboxSettings>,
    project: Option<PathBuf>,
    proxy_port: Option<u16>,
    access_log: Option<AccessLog>,
    temporary: Arc<OnceLock<TempDir>>,
    #[cfg(target_os = "linux")]
    initial_state: Arc<OnceLock<linux::InitialSandboxState>>,
}

impl Sandbox {
    /// A sandbox that hides the paths in `hidden`, in addition to those that are hidden by name.
    pub fn new(hidden: Vec<PathBuf>, settings: SandboxSettings) -> Self {
        Self {
            hidden: hidden.into(),
            settings: settings.into(),
            project: None,
            proxy_port: None,
            access_log: None,
            temporary: Arc::default(),
            #[cfg(target_os = "linux")]
            initial_state: Arc::default(),
        }
    }

    /// Names the user's project directory, whose `.env*` files are hidden even if the workspace is a twin's copy.
    pub fn with_project(mut self, project: &Path) -> Self {
        self.project = project.canonicalize().ok();
        self
    }

    /// Lets commands connect to `port` on 127.0.0.1, where forkcast listens.
    pub fn with_proxy_port(mut self, port: u16) -> Self {
        self.proxy_port = Some(port);
        self
    }

    /// Reports the denials and the accesses of commands to `log`, which makes their file operations slower.
    pub fn with_access_log(mut self, log: AccessLog) -> Self {
        self.access_log = Some(log);
        self
    }

    /// Returns the sandbox's `$TMPDIR`, or `None` until the first command creates it.
    pub(crate) fn get_temporary_directory(&self) -> Option<&Path> {
        self.temporary.get().map(TempDir::path)
    }

    /// Prepares `command`, whose working directory must be `workspace`, to run in the sandbox.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "nothing is enforced there"))]
    pub(crate) fn confine_command(
        &self,
        command: &mut Command,
        workspace: &Path,
        secrets: &Secrets,
    ) -> io::Result<SandboxGuard> {
        check_sandbox(&self.settings).map_err(io::Error::other)?;
        for name in secrets.list_withheld_variables(&self.settings.pass_env) {
            command.env_remove(name);
        }
        let temporary = match self.temporary.get() {
            Some(directory) => directory,
            None => {
                let directory = TempDir::with_prefix_in("forkcast-", std::env::temp_dir().canonicalize()?)?;
                self.temporary.get_or_init(|| directory)
            }
        };
        command.env("TMPDIR", temporary.path());
        Ok(SandboxGuard {
            has_proxy: self.proxy_port.is_some(),
            #[cfg(target_os = "linux")]
            enforcement: match SandboxMechanism::detect_available_mechanism() {
                SandboxMechanism::None => None,
                mechanism => Some(linux::enforce_sandbox(self, command, workspace, temporary.path(), mechanism)?),
            },
        })
    }
}

/// The resources of one confined command. It must outlive the command.
#[derive(Default)]
pub(crate) struct SandboxGuard {
    pub has_proxy: bool,
    #[cfg(target_os = "linux")]
    enforcement: Option<linux::ConfinedCommandState>,
}

impl SandboxGuard {
    /// Must be called once the command has been spawned.
    pub fn start_monitoring(&mut self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(enforcement) = &mut self.enforcement {
            enforcement.start_monitoring()?;
        }
        Ok(())
    }

    /// Returns the listener on the proxy's port, if the command has a network namespace of its own.
    pub fn take_proxy_listener(&mut self) -> Option<TcpListener> {
        #[cfg(target_os = "linux")]
        if let Some(enforcement) = &mut self.enforcement {
            return enforcement.proxy_listener.take();
        }
        None
    }

    /// Whether the sandbox has blocked a connection of the command.
    pub fn has_blocked_connection(&self) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(enforcement) = &self.enforcement {
            return enforcement.has_blocked_connection();
        }
        false
    }

    /// Whether the command, which wrote `streams`, failed for lack of network access.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "nothing is enforced there"))]
    pub fn needs_network(&self, is_success: bool, streams: [&str; 2]) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(enforcement) = &self.enforcement {
            return enforcement.needs_network(is_success, streams);
        }
        false
    }
}
