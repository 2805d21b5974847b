//! The actors that execute forkcast jobs.
//!
//! | Module | Contents |
//! |---|---|
//! | `job` | The Job actor: starts runs, and decides when the job stops |
//! | `pool` | The Pool actor: supervises the twins in flight |
//! | `twin` | The Twin actor: executes one run and has it scored |
//! | `run`, `node` | The Run and Node actors: a pipeline's traversal, and one visit to one node |
//! | `orchestrator` | A model node's drafts, in constrained or free-flow mode |
//! | `critic`, `exchange` | The Critic and Exchange actors: reviews, and drafts from sibling branches |
//! | `agent`, `chat` | The tool loop, and the conversation with one model |
//! | [`conversation`] | The Bot and SimulatedUser actors |
//! | `judge` | The Judge actor: scores a finished run |
//! | `transcript_file` | A run's messages, as a file for score commands |
//! | `fork_engine` | The ForkEngine and Publisher actors: fork conversations while the job runs |
//! | [`classifier`] | The Classifier actor: labels messages with touchpoints |
//! | `execution`, `caches` | The context of a run's nodes, and what a pool's twins share |

pub use caches::TwinCaches;
pub use classifier::{Labeller, load_embeddings};
pub use embedding_error::EmbeddingError;
pub use fork_engine::{build_fork, build_probe_fork, build_replay_fork, format_no_forks_error};
pub use job::{JobControl, JobDependencies, JobHandle, STOP_TIMEOUT};
pub use judge::find_edited_checker_files;
pub use pool::{LocalPoolFactory, PoolActor, PoolFactory, PoolHandle, PoolMessage, RunAssignment, RunEndCallback};
pub use transcript_file::collect_messages;
pub use twin::abort_run;

mod agent;
mod caches;
mod chat;
pub mod classifier;
pub mod conversation;
mod critic;
mod embedding_error;
mod exchange;
mod execution;
mod fork_engine;
mod job;
mod judge;
mod node;
mod orchestrator;
mod pool;
mod run;
#[cfg(test)]
mod tests;
mod transcript_file;
mod twin;
