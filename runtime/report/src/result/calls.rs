//! A recorded program's calls, by the numbers that `fork --at` takes.

use forkcast_core::Text;
use forkcast_journal::{JournalError, RunId, StoredJob};
use schemars::JsonSchema;
use serde::Serialize;

use super::UsageReport;

/// One model call of a program.
#[derive(Serialize, JsonSchema)]
pub struct CallReport {
    /// From 1, in the order in which the program made its calls.
    pub number: usize,
    pub model: Text,
    /// The tools that the reply calls.
    pub tools: Vec<Text>,
    #[serde(flatten)]
    pub usage: UsageReport,
    /// The provider reported no usage, so the tokens and the cost are upper bounds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_usage_unknown: bool,
}

/// Returns the calls of `run`, including those that it replayed from its source. Empty unless `job` ran a program.
pub fn read_call_reports(job: &StoredJob, run: RunId) -> Result<Vec<CallReport>, JournalError> {
    let calls = if job.spec.program.is_some() { job.read_program_call_summaries(run)? } else { Vec::new() };
    let numbered = calls.into_iter().filter(|call| call.is_numbered()).zip(1..);
    let to_report = |(call, number): (forkcast_journal::ProgramCall, usize)| CallReport {
        number,
        model: call.model,
        tools: call.tools,
        usage: call.spend.into(),
        is_usage_unknown: call.is_usage_unknown,
    };
    Ok(numbered.map(to_report).collect())
}
