//! Commands, agent tools, MCP and workspace snapshots for forkcast.
//!
//! | Module | Purpose |
//! |---|---|
//! | [`shell`] | Runs one command in its own process group |
//! | `sandbox` | Confines a model's commands |
//! | `toolbox` | The agent's built-in tools |
//! | `mcp` | Tools from MCP servers |
//! | `mcp_process` | One MCP server whose state must not be lost |
//! | [`retrieval`] | Finds passages in documents |
//! | [`workspace`] | Snapshots, twins' copies, diffs and adoption |
//! | `hidden` | The paths that neither agents nor snapshots see |
//! | `repository` | Locates a git repository's directories and control files |
//! | `secrets` | Keeps keys out of output and environments |
//! | [`clock`] | Running time, which excludes time that the process was stopped |

pub mod clock;
mod hidden;
mod mcp;
mod mcp_process;
mod repository;
pub mod retrieval;
mod sandbox;
mod secrets;
pub mod shell;
mod toolbox;
pub mod workspace;

pub use clock::get_running_time;
pub use hidden::remove_hidden_files;
pub use mcp::{McpClient, McpError, McpSettingsError};
pub use mcp_process::{McpCallResult, McpProcess, McpProcessError};
pub use retrieval::{Passage, PassageIndex};
pub use sandbox::{AccessLog, DeniedAccess, Sandbox, SandboxMechanism, SandboxUnavailableError, check_sandbox};
pub use secrets::Secrets;
pub use shell::{CommandInterruption, Confinement, Program, ShellCommand};
pub use toolbox::{ToolOutput, Toolbox};
pub use workspace::{
    AdoptionPlan, AdoptionRequest, Baseline, CopySnapshot, ParentTwinSnapshot, SnapshotStore, TwinCopy, WorkspaceError,
    build_git_ceiling_env, recover_transaction,
};

/// Runs `work` on the blocking thread pool and propagates its panic.
async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
