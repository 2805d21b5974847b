//! Attractor DOT pipelines as validated, typed graphs, and the pure logic for executing one. No I/O.
//!
//! Types:
//! - `graph`, `node`, `ids`: a validated pipeline, its nodes and edges, and their indices
//! - `keywords`, `quantities`: the values of attributes
//! - `outcome`: a node's result, and the run's context
//!
//! Loading, in the order that `load` applies:
//! - `dot`: the parser and the unvalidated syntax tree
//! - `stylesheet`: model settings by selector
//! - `build`: converts the attributes that `names` lists to typed values
//! - `topology`: paths to an exit, and joins
//! - `lint`: checks on how nodes are connected, reported through `diagnostic`
//!
//! Execution:
//! - `template`, `command`: variable expansion in prompts and in shell commands
//! - `instructions`, [`verdict`]: asking a model for an outcome, and parsing it
//! - `choice`, `label`: a human gate's answers, and how labels are compared
//! - `condition`, `route`: the next node, its fidelity and its thread
//!
//! Rendering: `svg`.

mod build;
mod choice;
mod command;
mod condition;
mod diagnostic;
mod dot;
mod graph;
mod ids;
mod instructions;
mod keywords;
mod label;
mod lint;
mod load;
mod names;
mod node;
mod outcome;
mod quantities;
mod route;
mod stylesheet;
mod svg;
mod template;
mod topology;
pub mod verdict;

pub use choice::Choice;
pub use command::expand_command;
pub use condition::{Condition, ConditionError};
pub use diagnostic::{Diagnostic, Severity, Span, render_diagnostics};
pub use dot::{Attribute, Attributes, Dot, DotEdge, DotNode, MAX_SOURCE_BYTES};
pub use graph::{Edge, FeedbackEdge, Graph};
pub use ids::{EdgeId, NodeId};
pub use keywords::{
    CriticInputScope, ErrorPolicy, Fidelity, JoinPolicy, Mode, OnExhaustion, OnFailure, UnknownKeywordError,
};
pub use load::{Extensions, Lint, LoadResult, Transform, load_pipeline};
pub use node::{Backoff, ManagerSettings, Node, NodeKind, ToolHooks, ToolSelection};
pub use outcome::{Context, Outcome, Status};
pub use quantities::{QuantityError, parse_cost, parse_duration, parse_tokens};
pub use route::Route;
pub use svg::render_svg;
pub use template::expand_template;
pub use verdict::{
    AnswerError, Approval, CapturedOutput, CommandKind, CommandScoreError, ParsedAnswer, ScoreScale, Verdict, Winner,
    read_approval, read_command_approval, read_command_score, read_label, read_reason, read_score, read_winner,
    strip_ansi,
};
