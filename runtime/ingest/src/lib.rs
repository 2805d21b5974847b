//! Reads, stores and indexes the conversations that a job forks while it runs.
//!
//! | Module | Purpose |
//! |---|---|
//! | `source` | Reads batches from Redis, a growing file, stdin or OTLP |
//! | `otlp` | The OTLP/HTTP receiver |
//! | `lines` | Line readers for a file and for stdin |
//! | `posted_messages` | The file that the server appends posted messages to |
//! | `item` | One parsed entry |
//! | `store` | A watch's `stream` directory: its log, checkpoint and malformed entries |
//! | `read_model` | Assembles conversations from the log and the index |
//! | `segments`, `index` | The expiring log of entries, and their positions by key |
//! | `retention` | The log's age and size limits |
//! | `gaps` | The messages that a live conversation has lost |
//! | `unlabelled` | A job's copy of saved conversations that still need labels |

pub use gaps::MessageGap;
pub use item::SourceItem;
pub use lines::FilePosition;
pub use otlp::{EntryRedactor, OTLP_TOKEN_VARIABLE, OtlpEndpoint, OtlpError};
pub use posted_messages::{POSTED_FILE, PostError, append_posted_lines};
pub use read_model::{LiveConversation, ReadModel};
pub use retention::{Retention, RetentionError};
pub use source::{RedisRetrier, SourceBatch, SourceError, SourceLocation, SourceReader, check_stream_names_unchanged};
pub use store::{LiveStore, ScanCheckpoint};
pub use unlabelled::{UnlabelledReader, has_unlabelled_conversations, save_unlabelled_conversations};

mod gaps;
mod index;
mod item;
mod lines;
mod otlp;
mod posted_messages;
mod read_model;
mod retention;
mod segments;
mod source;
mod store;
mod unlabelled;

/// Returns the directory in which the job `dir` stores its input.
pub fn get_stream_directory(dir: &forkcast_journal::JobDir) -> std::path::PathBuf {
    dir.path().join("stream")
}
