//! Reports for CI systems. Both escape every text that a user or a model wrote.
//!
//! - `markdown`: a summary for a pull request. `junit`: JUnit XML.

mod junit;
mod markdown;

use std::collections::HashMap;

use forkcast_analysis::Comparison;
use forkcast_journal::{JournalError, StoredJob};
use forkcast_tools::Secrets;

use crate::{
    failures::RunExample,
    gate::{Gate, GateCheck},
    result::JobResult,
};

const MAX_EXAMPLES_PER_TWIN: usize = 5;
const MAX_EXAMPLE_FIELDS: usize = 10;
const MAX_FIELD_CHARS: usize = 300;

/// A job's result with its gate's checks, ready to be rendered.
pub struct CiReport<'a> {
    job: &'a StoredJob,
    result: &'a JobResult,
    checks: Vec<GateCheck>,
    secrets: &'a Secrets,
}

/// The runs in which a twin scored worse than its control. In a corrected comparison, only labels count.
struct Regressions<'a> {
    run_count: usize,
    examples: Vec<RunExample<'a>>,
}

impl<'a> CiReport<'a> {
    /// `secrets` are redacted from every text.
    pub fn new(job: &'a StoredJob, result: &'a JobResult, gate: &Gate, secrets: &'a Secrets) -> Self {
        Self { job, result, checks: gate.check_result(&job.spec, result), secrets }
    }

    fn find_regressions(&self, row: &Comparison) -> Result<Regressions<'a>, JournalError> {
        let iter_gains = |twin: &str| {
            let twin = twin.to_owned();
            let runs = self.result.runs.iter().filter(move |run| *run.twin == *twin);
            runs.filter_map(|run| {
                let value = if row.correction.is_some() { run.label? } else { *run.scores.get(&*row.score)? };
                Some((run, value * row.better.to_sign()))
            })
        };
        let control_gains: HashMap<_, f64> =
            iter_gains(&row.control).map(|(run, gain)| ((&run.fork, run.repeat), gain)).collect();
        let mut regressions = Regressions { run_count: 0, examples: Vec::new() };
        for (run, gain) in iter_gains(&row.twin) {
            if control_gains.get(&(&run.fork, run.repeat)).is_some_and(|control_gain| gain < *control_gain) {
                regressions.run_count += 1;
                if regressions.examples.len() < MAX_EXAMPLES_PER_TWIN {
                    regressions.examples.push(RunExample::read_case(self.job, run)?);
                }
            }
        }
        Ok(regressions)
    }

    /// Returns the first fields of `example`, each redacted and then truncated.
    fn list_excerpts(&self, example: &RunExample) -> Vec<(&'static str, String)> {
        let mut fields = example.list_fields();
        // The inputs come first, and matter least.
        fields.drain(..fields.len().saturating_sub(MAX_EXAMPLE_FIELDS));
        for (_, text) in &mut fields {
            let redacted = self.secrets.redact_shared_text(text).into_owned();
            *text = match redacted.char_indices().nth(MAX_FIELD_CHARS) {
                Some((end, _)) => format!("{}…", &redacted[..end]),
                None => redacted,
            };
        }
        fields
    }
}
