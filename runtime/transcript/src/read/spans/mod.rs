//! Importers for traces, in which each model call is a span that repeats the history so far.
//!
//! A file is read twice. The first pass keeps only each span's position, links and a digest of its input. The second
//! parses the last call of each conversation, and those earlier calls that the digests do not show to be part of it.
//!
//! | Module | Purpose |
//! |---|---|
//! | `format` | What a tracer's format provides |
//! | `otel`, `attributes`, `typed_values`, `langfuse`, `langsmith`, `api_log` | The formats |
//! | `index` | The first pass, and the calls of each conversation |
//! | `reader` | The second pass |
//! | `threads` | Joins calls into threads, and tells the main thread from sub-agents |
//! | `outline`, `side_calls` | The evidence that a call is a sub-agent's or a side call; side calls in traces of their own |
//! | `few_shot` | Side calls whose examples look like a history |
//! | `hashing` | The hashes of messages and histories |
//! | `live` | Spans as an OTLP receiver gets them |

mod api_log;
mod attributes;
mod few_shot;
mod format;
mod hashing;
mod index;
mod instructions;
mod langfuse;
mod langsmith;
mod live;
mod otel;
mod outline;
mod reader;
mod side_calls;
mod threads;
mod typed_values;

pub(super) use api_log::ApiLogFormat;
pub(super) use langfuse::LangfuseFormat;
pub(super) use langsmith::LangSmithFormat;
pub use live::{SpanBatch, ThreadLink, ThreadTracker, TrackerOutput};
pub(super) use otel::OtelFormat;
pub(super) use reader::SpanImporter;
