//! Reads verdicts from text. Only one unambiguous answer is accepted; anything else is reported with its reason.
//!
//! A model's reply:
//! - `answer`: collects every statement of an answer, and accepts them only if they agree
//! - `json`, `status_line`: the statements' syntax
//! - `attribution`: whether the reply asserts a statement or only mentions it
//! - `outcome`: a node's outcome
//! - `questions`: a judge's score, a critic's approval, a label or a branch name
//! - `field`: a score's `field`, and a judge's reason
//! - [`wording1`]: the routing rule of jobs whose `wording` is 1
//!
//! A command's output:
//! - `command`: its score
//! - `test_summary`: the summary lines of test runners
//! - `log_line`: any other line
//!
//! Both use `number` to parse numbers, and `error` for the reason why there is no answer.

mod answer;
mod attribution;
mod command;
mod error;
mod field;
mod json;
mod log_line;
mod number;
mod outcome;
mod questions;
mod status_line;
mod test_summary;
pub mod wording1;

pub use answer::ParsedAnswer;
pub use command::{CapturedOutput, CommandKind, ScoreScale, read_command_approval, read_command_score, strip_ansi};
pub use error::{AnswerError, CommandScoreError};
pub use field::{read_json_field, read_reason};
pub use outcome::{Verdict, parse_verdict_json, read_outcome, read_outcome_json};
pub use questions::{Approval, Winner, read_approval, read_branch_name, read_label, read_score, read_winner};
pub use test_summary::is_summary;

fn compile_regex(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the pattern is valid")
}
