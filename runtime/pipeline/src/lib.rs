//! Pipelines as a run sees them. Apart from reading a pipeline's files, everything here is a pure function.
//!
//! | Module | Job |
//! |---|---|
//! | `config` | A job's immutable configuration, and the call settings that follow from it |
//! | `library`, `resolved_pipeline` | Compiled pipelines, and one pipeline with a twin's overrides and parameters |
//! | `run_state`, `route` | The state that a run's steps fold into, and the next node |
//! | [`prompts`], `preamble`, `agent_tools` | The built-in text and tool specifications that models read |
//! | [`plan`] | Cost estimates |
//! | `model_info`, `limits` | What is known about a model, and the built-in limits |
//! | `keys` | Segments of effect keys |

pub use agent_tools::{BUILT_IN, REPORT_OUTCOME};
pub use argument::expand_argument;
pub use config::JobConfig;
pub use error::PipelineError;
pub use example_models::{EXAMPLE_MODEL, EXAMPLE_MODELS, NO_MODEL_MESSAGE};
pub use keys::{ROUND_KEY_PREFIX, escape_key_segment, parse_round_index};
pub use library::{Pipeline, SourceFileMap};
pub use limits::{
    DEFAULT_MAX_TURNS, DEFAULT_OUTPUT_TOKENS, JUDGE_ATTEMPTS, MAX_FINDINGS_BYTES, MAX_SHOWN_CALLS_BYTES,
    MAX_TURNS_PER_REPLY, SIMULATOR_ATTEMPTS,
};
pub use model_info::{EMBEDDED_PROVIDER, ModelInfo};
pub use plan::{BudgetReport, JobPlan, NodePlan, SpendBound, SpendEstimate, TwinPlan};
pub use preamble::{build_preamble, build_unseen_stage_summary};
pub use prompts::{PROMPT_VERSION, format_judge_inputs, is_version_1};
pub use resolved_pipeline::ResolvedPipeline;
pub use route::{RunBounds, RunTermination, Transition, select_transition};
pub use run_state::{ChatThread, RunState, is_internal_key};
pub use unsupported_settings::describe_unsupported_settings;

mod agent_tools;
mod argument;
mod config;
mod error;
mod example_models;
mod keys;
mod library;
mod limits;
mod model_info;
pub mod plan;
mod preamble;
pub mod prompts;
mod resolved_pipeline;
mod route;
mod run_state;
mod unsupported_settings;
