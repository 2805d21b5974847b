//! The human gates that are waiting for an answer.

use forkcast_core::Text;
use forkcast_journal::{Answer, InboxMessage, JournalError, Question, RunId, StoredJob};
use schemars::JsonSchema;
use serde::Serialize;

/// A question that waits for an answer.
#[derive(Serialize, JsonSchema)]
pub struct OpenQuestion {
    /// The question's byte offset in the journal.
    pub id: String,
    pub run: Option<String>,
    #[serde(flatten)]
    pub question: Question,
    #[serde(skip)]
    pub run_id: Option<RunId>,
    #[serde(skip)]
    key: Text,
}

impl OpenQuestion {
    /// Builds the inbox message that answers the question. Returns `None` if `input` matches no choice.
    pub fn build_answer_message(&self, input: &str) -> Option<InboxMessage> {
        self.build_inbox_message(Answer::Given(input.into()))
    }

    /// Builds the inbox message that gives `answer`. Returns `None` if the question does not accept it.
    pub fn build_inbox_message(&self, answer: Answer) -> Option<InboxMessage> {
        self.question.accepts_answer(&answer).then(|| InboxMessage::Answer {
            run: self.run_id,
            key: self.key.clone(),
            answer,
        })
    }
}

/// Returns the unanswered questions, oldest first, excluding those with an answer in the inbox.
pub fn list_open_questions(job: &StoredJob) -> Result<Vec<OpenQuestion>, JournalError> {
    let mut waiting = job.state.questions.clone();
    if waiting.is_empty() {
        return Ok(Vec::new());
    }
    for message in job.dir.read_messages() {
        if let InboxMessage::Answer { run, key, .. } = message {
            waiting.remove(&(run, key));
        }
    }
    read_questions(job, |question_key| waiting.get(question_key).copied())
}

/// Returns the questions for which the job has not yet consumed an answer. It will use the last answer in the inbox.
pub fn list_unsettled_questions(job: &StoredJob) -> Result<Vec<OpenQuestion>, JournalError> {
    read_questions(job, |question_key| job.state.questions.get(question_key).copied())
}

/// Reads the questions for which `get_offset` returns an offset.
fn read_questions(
    job: &StoredJob,
    get_offset: impl Fn(&(Option<RunId>, Text)) -> Option<u64>,
) -> Result<Vec<OpenQuestion>, JournalError> {
    let open = job.read_open_questions()?.into_iter().filter_map(|(question_key, question)| {
        let id = get_offset(&(question_key.run, question_key.key.clone()))?.to_string();
        let run = question_key.run.map(|run| job.spec.format_run_name(run));
        Some(OpenQuestion { id, run, question, run_id: question_key.run, key: question_key.key })
    });
    Ok(open.collect())
}
