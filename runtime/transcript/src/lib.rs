//! Imports and exports conversations, and holds the conversation logic that needs no model.
//!
//! | Module | Purpose |
//! |---|---|
//! | `conversation` | A conversation and its entries |
//! | `history` | Its messages in a form that every provider accepts |
//! | `recorded_calls` | Its tool results, matched to a twin's calls |
//! | `read` | Files, directories and live lines in every input format |
//! | `turns` | Its model turns and their tool calls |
//! | `cuts` | Where a conversation forks |
//! | `inventory` | The touchpoints and tools that some conversations hold |
//! | `user_view` | What a simulated user sees, and how it ends a chat |
//! | `time` | Timestamps and simulated time |
//! | `payload` | The entries of the Redis streams |
//! | `write` | forkcast's own format, ATIF, the event log, XES and CSV cells |
//! | `error` | Why a record or a payload is rejected |

mod conversation;
mod cuts;
mod error;
mod history;
mod inventory;
mod payload;
mod read;
mod recorded_calls;
mod time;
mod turns;
mod user_view;
mod write;

pub use conversation::{Conversation, ConversationEntry, MAX_MESSAGES};
pub use cuts::{ContinuationKind, ConversationCut, DEFAULT_TOUCHPOINT, TriggerSet};
pub use error::{PresentFields, TranscriptError};
pub use history::{build_history, find_recorded_result_v1};
pub use inventory::ConversationInventory;
pub use payload::{
    ConversationContent, ConversationMetadata, MessageContent, PayloadContent, StreamPayload, TWIN_ORIGIN,
    TouchpointContent, derive_stable_uuid,
};
pub use read::{
    CONVERSATION_ID_FIELDS, ConversationReader, ImportSummary, ParsedLine, SkipCounts, SkipReason, SpanBatch,
    ThreadLink, ThreadTracker, TrackerOutput, list_format_names, read_conversations, read_line,
};
pub use recorded_calls::{RecordedCalls, RecordedResult, is_same_json_or_text};
pub use time::{TimeSimulation, UserDelay};
pub use turns::{LoggedCall, list_logged_calls, list_model_turns};
pub use user_view::{END_SIGNAL, UserReply, build_user_view};
pub use write::{
    CatalystMessage, EventCase, LogEvent, compute_fingerprint, escape_csv_cell, to_atif_trajectory, to_native_record,
    to_openai_messages, write_event_log, write_xes,
};

/// A number in `0..1` that depends only on its arguments, on any machine and in any release.
fn hash_to_unit_interval(seed: u64, purpose: &str, key: &str) -> f64 {
    let hash = xxhash_rust::xxh3::xxh3_64_with_seed(format!("{purpose}\0{key}").as_bytes(), seed);
    (hash >> 11) as f64 / (1u64 << 53) as f64
}
