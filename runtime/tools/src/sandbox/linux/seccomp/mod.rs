//! Enforces a policy where namespaces are forbidden, as in most containers.
//!
//! A seccomp filter suspends each system call that names a path or a network address, and a thread in forkcast
//! allows or denies it. A program can change the arguments from another thread after that check, so Landlock still
//! enforces every rule that it can express.
//!
//! With namespaces, a smaller filter covers the signals and Unix sockets that an older Landlock leaves open.
//! For a command with an access log, the filter also suspends the calls that `observer` records.

mod calls;
mod filter;
mod observer;
mod process;
mod signals;
mod supervisor;

pub use filter::{apply_filter, is_required};
pub use observer::AccessObserver;
pub use supervisor::SupervisorContext;
