//! Spans as they arrive over OTLP. Each model call becomes a record of its whole conversation so far, under an id that
//! stays the same from call to call.
//!
//! - `batch`: the model calls in one request
//! - `agents`: which of a program's agents hold conversations
//! - `tracker`: the conversation of each call

mod agents;
mod batch;
mod tracker;

pub use batch::SpanBatch;
pub use tracker::{ThreadLink, ThreadTracker, TrackerOutput};
