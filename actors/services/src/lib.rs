//! The services that every actor of a job uses.
//!
//! | Module | Job |
//! |---|---|
//! | `journal`, `budget`, `rate_limiter` | The three service actors |
//! | `effects` | Model calls, commands and questions that happen once across crashes; the Recorder actor |
//! | `workspace` | A run's files |
//! | `models` | The clients that send requests |
//! | `handles` | How actors reach the services, and what differs on a worker |
//! | `supervision`, `interruption`, [`chaos`] | Restarting actors, the reasons that work stops, and injected faults |
//! | `options`, `artifacts` | The extension points of the Rust API |
//! | `replay`, `secrets` | The replayed job, and the values to redact |

pub use artifacts::Artifacts;
pub use budget::{Account, BudgetActor, BudgetHandle, BudgetMessage, Reservation, ReservationRequest, ResourceUsage};
pub use chaos::FaultInjector;
pub use effects::{CallOptions, CommandRecording, EffectContext, EffectKind, ProgramExecution, ProgramSource};
pub use handles::{ExecutionHost, JobResources, MirrorTarget, ServiceHandles, WorkspaceMirror};
pub use interruption::{EffectError, Interruption, Rejection};
pub use journal::{JobProgress, JournalActor, JournalHandle, JournalMessage, ReadExtent};
pub use models::{Model, ModelError, ModelRegistry, ProgramLocation};
pub use options::{EventObserver, Gates, Handler, Interviewer, Options, Task, TextObserver};
pub use secrets::{collect_secrets, collect_variable_secrets};
pub use supervision::{ChildActor, HandlerResult, RestartCounter, escalate_failure, send_message, send_request};
pub use workspace::{
    BaselineCache, CommandOutput, CopyError, ExitStack, ProgramDirectory, ShellScript, Workspace, copy_relative_path,
    has_same_files, snapshot_copy,
};

mod artifacts;
mod budget;
pub mod chaos;
mod effects;
mod handles;
mod interruption;
mod journal;
mod models;
mod options;
mod rate_limiter;
mod replay;
mod secrets;
mod supervision;
mod workspace;
