//! The runs that fell short, each with what a reader needs to see why.

use forkcast_core::Text;
use forkcast_journal::{Fork, JournalError, Params, StoredJob};
use serde::Serialize;

use crate::result::RunResult;

/// A run with the inputs and the expected answer of its case.
#[derive(Serialize)]
pub struct RunExample<'a> {
    #[serde(flatten)]
    pub run: &'a RunResult,
    pub inputs: Params,
    pub expected: Option<Text>,
}

impl<'a> RunExample<'a> {
    /// Reads the case of `run` from `job`.
    pub fn read_case(job: &StoredJob, run: &'a RunResult) -> Result<Self, JournalError> {
        let fork = job.read_fork(run.id)?;
        Ok(Self { run, inputs: list_case_inputs(&fork), expected: fork.expected })
    }

    /// Returns the labels and texts of the inputs, the expected answer, the output, the judges' reasons and the notes.
    pub fn list_fields(&self) -> Vec<(&'static str, String)> {
        let mut fields = Vec::from_iter(self.inputs.iter().map(|(name, value)| ("input", format!("{name}: {value}"))));
        fields.extend(self.expected.as_ref().map(|expected| ("expected", expected.to_string())));
        fields.push(("output", self.run.output.to_string()));
        fields.extend(self.run.reasons.iter().map(|(score, reason)| ("reason", format!("{score}: {reason}"))));
        if !self.run.notes.is_empty() {
            fields.push(("notes", self.run.notes.clone()));
        }
        fields
    }
}

/// Returns the parameters of `fork`. A conversation has the input `message`: the one that its twins answer.
pub(crate) fn list_case_inputs(fork: &Fork) -> Params {
    let mut inputs = fork.params.clone();
    if let Some(entry) = fork.conversation.as_ref().and_then(|prefix| prefix.get_shared_messages().last()) {
        inputs.insert("message".into(), entry.message.get_text().clone());
    }
    inputs
}
