//! Answers a job's question, whichever process runs the job.

use std::sync::Arc;

use forkcast_journal::{Answer, InboxMessage, JobDir, JobStatus, Question};
use forkcast_services::collect_secrets;
use forkcast_tools::Secrets;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    responses::{AcceptedAnswer, JsonResult, respond_with_json},
    route::PathParams,
};
use crate::{
    ServerState,
    api_error::{ApiError, ApiErrorKind},
    managed_jobs::ResumeSettings,
    run_blocking,
};

/// Held from the check that a question is open until its answer is stored, so that only one of two concurrent answers
/// is accepted.
static ANSWER_LOCK: Mutex<()> = Mutex::new(());

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerRequest {
    /// A choice's key, label or target, or else free text where the gate takes it. Give this, or `choice` or `text`.
    #[serde(alias = "value")]
    answer: Option<String>,
    /// Exactly the key of a choice.
    choice: Option<String>,
    /// Free text, for the choice that takes it. It never selects another choice.
    text: Option<String>,
    /// Also continue the job, if it has stopped. If it cannot continue, the answer is not stored.
    #[serde(default)]
    resume: bool,
    /// Continue the job even if the server has other environment variables than the job last ran with.
    #[serde(default)]
    accept_environment: bool,
}

/// An answer in a job's inbox.
struct StoredAnswer {
    message: InboxMessage,
    response: AcceptedAnswer,
    job_status: JobStatus,
}

impl AnswerRequest {
    /// Returns the redacted answer to `question`. That may still match none of its choices.
    fn build_answer(&self, question: &Question, secrets: &Secrets) -> Result<Answer, ApiError> {
        let key = match (&self.answer, &self.choice, &self.text) {
            (Some(answer), None, None) => return Ok(Answer::Given(secrets.redact_text(answer).into())),
            (None, Some(key), _) => Some(key),
            (None, None, Some(_)) => None,
            _ => return Err(ApiError::new_invalid_request("give either `answer`, or `choice` or `text`")),
        };
        let choice = question.options.iter().find(|choice| key.map_or(choice.free_text, |key| *choice.key == **key));
        let text = self.text.as_deref().map(str::trim).filter(|text| !text.is_empty());
        match (choice, text) {
            (Some(choice), _) if choice.free_text => {
                Ok(Answer::FreeText(secrets.redact_text(text.unwrap_or(choice.get_caption())).into()))
            }
            (Some(choice), None) => Ok(Answer::Given(choice.key.clone())),
            _ => Err(build_invalid_answer_error(question)),
        }
    }
}

fn build_invalid_answer_error(question: &Question) -> ApiError {
    let keys = Vec::from_iter(question.options.iter().map(|choice| &*choice.key));
    ApiError::new(ApiErrorKind::InvalidAnswer, format!("the answer fits none of the choices: {}", keys.join(", ")))
}

pub async fn answer_question(
    app: Arc<ServerState>,
    path_params: PathParams,
    request: AnswerRequest,
) -> JsonResult<AcceptedAnswer> {
    // In its own task, so that a client disconnect cannot leave a rejected answer in the inbox.
    respond_with_json(&tokio::spawn(answer_and_resume(app, path_params, request)).await??)
}

async fn answer_and_resume(
    app: Arc<ServerState>,
    path_params: PathParams,
    request: AnswerRequest,
) -> Result<AcceptedAnswer, ApiError> {
    let dir = app.find_job(&path_params.id)?;
    let settings = ResumeSettings { accepts_environment: request.accept_environment, ..ResumeSettings::default() };
    let should_resume = request.resume;
    let (shared_app, job_dir) = (app.clone(), dir.clone());
    // Stored before the resume, which would otherwise take the default of a question whose timeout has passed.
    let stored = run_blocking(move || store_answer(&shared_app, &job_dir, &path_params.qid, &request)).await?;
    if should_resume
        && stored.job_status != JobStatus::Running
        && let Err(error) = app.resume_job(dir.clone(), settings).await
        // If another request or process has resumed the job, that takes the answer.
        && !dir.is_live()
    {
        dir.discard_messages(|message| *message == stored.message);
        return Err(error);
    }
    Ok(stored.response)
}

fn store_answer(
    app: &ServerState,
    dir: &JobDir,
    question_id: &str,
    request: &AnswerRequest,
) -> Result<StoredAnswer, ApiError> {
    let _answer_guard = ANSWER_LOCK.lock();
    let snapshot = app.job_cache.get_current_snapshot(dir)?;
    let open = snapshot.result.questions.iter().find(|open| open.id == question_id);
    let open = open.ok_or_else(|| ApiError::new_not_found("no such question is waiting; it may have been answered"))?;
    let answer = request.build_answer(&open.question, &collect_secrets(&snapshot.job.spec))?;
    let message = open.build_inbox_message(answer).ok_or_else(|| build_invalid_answer_error(&open.question))?;
    dir.post_message(&message)?;
    let response = AcceptedAnswer { id: snapshot.result.job.clone(), stage: open.question.stage.clone() };
    Ok(StoredAnswer { message, response, job_status: snapshot.result.status })
}
