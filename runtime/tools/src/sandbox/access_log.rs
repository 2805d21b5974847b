//! What the sandbox observes of a command's system calls, whatever the command does with their errors.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Limits the memory that a command's denials take between two calls of [`AccessLog::take_denials`].
const MAX_PENDING_DENIALS: usize = 10_000;

/// An operation that failed in the sandbox and need not have failed outside it. A path is the one that the command
/// would have used in the user's own directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeniedAccess {
    /// Changing or creating the path.
    Write(PathBuf),
    /// Reading the path or its metadata.
    Read(PathBuf),
    /// Connecting to the Unix socket at the path.
    UnixSocket(PathBuf),
    /// Connecting or sending to the address.
    Connection(SocketAddr),
    /// Resolving a host name.
    NameLookup,
}

/// The denials of one command, and its accesses below some directories. Clones share one log.
#[derive(Clone, Debug)]
pub struct AccessLog {
    watched_roots: Arc<[PathBuf]>,
    state: Arc<Mutex<AccessLogState>>,
}

#[derive(Debug, Default)]
struct AccessLogState {
    /// Whether the system reports the command's calls.
    is_observed: bool,
    denials: BTreeSet<DeniedAccess>,
    /// By path: whether it was opened, and not only inspected.
    watched_accesses: BTreeMap<PathBuf, bool>,
}

impl AccessLog {
    /// `watched_roots` must be free of symbolic links.
    pub fn new(watched_roots: Vec<PathBuf>) -> Self {
        Self { watched_roots: watched_roots.into(), state: Arc::default() }
    }

    /// Whether the system reports the command's calls. If not, the log stays empty.
    pub fn is_observed(&self) -> bool {
        self.lock_state().is_observed
    }

    /// Returns the denials since the last call.
    pub fn take_denials(&self) -> BTreeSet<DeniedAccess> {
        std::mem::take(&mut self.lock_state().denials)
    }

    /// By accessed path below a watched root: whether it was opened. `None` if the command was not observed.
    pub(crate) fn list_watched_accesses(&self) -> Option<BTreeMap<PathBuf, bool>> {
        let state = self.lock_state();
        state.is_observed.then(|| state.watched_accesses.clone())
    }

    fn lock_state(&self) -> MutexGuard<'_, AccessLogState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "nothing is observed there"))]
impl AccessLog {
    pub(super) fn mark_observed(&self) {
        self.lock_state().is_observed = true;
    }

    pub(super) fn find_watched_root(&self, path: &Path) -> Option<&Path> {
        self.watched_roots.iter().map(PathBuf::as_path).find(|root| path.starts_with(root))
    }

    pub(super) fn add_watched_access(&self, path: &Path, has_opened: bool) {
        *self.lock_state().watched_accesses.entry(path.to_owned()).or_default() |= has_opened;
    }

    pub(super) fn add_denial(&self, denial: DeniedAccess) {
        let denials = &mut self.lock_state().denials;
        if denials.len() < MAX_PENDING_DENIALS {
            denials.insert(denial);
        }
    }

    /// Forgets the failed connections to the loopback `port`, which only waited for the command's own server to start.
    pub(super) fn retract_connections(&self, port: u16) {
        self.lock_state().denials.retain(|denial| match denial {
            DeniedAccess::Connection(address) => address.port() != port || !is_local_address(address),
            _ => true,
        });
    }
}

/// Whether a connection to `address` stays on this machine.
pub(super) fn is_local_address(address: &SocketAddr) -> bool {
    address.ip().is_loopback() || address.ip().is_unspecified()
}
