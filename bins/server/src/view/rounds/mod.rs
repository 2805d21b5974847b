//! Renders feedback loops.
//!
//! - `summary`: each round's mean scores and spending. `drafts`: what each round of one run changed, and why.
//! - `word_diff`: the difference between two drafts.

mod drafts;
mod summary;
mod word_diff;

pub use drafts::render_drafts;
pub use summary::render_round_summaries;

const MAX_ROUNDS: usize = 20;
