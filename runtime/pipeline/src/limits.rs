//! Built-in limits that both the engine and the cost estimates use.

pub const DEFAULT_MAX_TURNS: u32 = 200;

/// The maximum size of one critic's findings as shown to the writer.
pub const MAX_FINDINGS_BYTES: usize = 16 << 10;

pub const JUDGE_ATTEMPTS: u32 = 3;

/// Limit on all calls together as shown to a judge.
pub const MAX_SHOWN_CALLS_BYTES: usize = 32 << 10;

pub const MAX_TURNS_PER_REPLY: u32 = 25;

pub const SIMULATOR_ATTEMPTS: u32 = 3;

/// Large enough for a reasoning model's reasoning and its answer.
pub const DEFAULT_OUTPUT_TOKENS: u32 = 16_384;

/// Default output limit outside pipeline nodes, for the embedded model and for every model in jobs with version 1 of
/// the prompts.
pub const SHORT_OUTPUT_TOKENS: u32 = 2_048;

/// The most files that a pipeline and its children may include.
pub(crate) const MAX_FILES: usize = 4096;
