//! Asks the user a question exactly once, across restarts.

use std::{future::pending, time::Duration};

use forkcast_core::Text;
use forkcast_graph::Choice;
use forkcast_journal::{Answer, Event, InboxMessage, JobKind, Question, get_unix_time_ms, get_workspace_path};
use forkcast_pipeline::JobConfig;
use futures::future::OptionFuture;

use super::{EffectContext, replay_source};
use crate::{interruption::Interruption, options::Gates};

const INBOX_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// If a question's timeout is at most this far away, the job waits for it instead of pausing.
const MAX_WAIT_BEFORE_PAUSE: Duration = Duration::from_secs(60);

impl EffectContext {
    /// Returns the recorded answer for `name`, or asks `question`. A `Given` answer is always one that the question
    /// accepts. `allow_automatic` lets the `auto-approve` and `fail` policies answer.
    pub async fn ask_question(
        &self,
        name: &str,
        question: Question,
        allow_automatic: bool,
    ) -> Result<Answer, Interruption> {
        let key = self.build_key(name);
        let recorded = self.get_effect_log();
        let effect = recorded.effects.get(&key);
        if let Some(answer) = effect.and_then(|effect| effect.answer.clone()) {
            return Ok(answer);
        }
        let asked_at = match effect.and_then(|effect| effect.asked_at) {
            Some(asked_at) => asked_at,
            None => self
                .commit_event(&key, Event::QuestionAsked(question.clone().into()))
                .await
                .map(|()| get_unix_time_ms())?,
        };
        let time_left = question
            .timeout_ms
            .map(|limit| Duration::from_millis((asked_at + limit).saturating_sub(get_unix_time_ms())));
        let answer = match self.shared.replay_source.as_ref().filter(|source| source.is_replay) {
            Some(source) => (source.get_effect(&key).and_then(|effect| effect.answer.clone()))
                .filter(|answer| question.accepts_answer(answer))
                .ok_or_else(|| replay_source::build_missing_result_error(&key))?,
            None => self.obtain_answer(&key, &question, time_left, allow_automatic).await?,
        };
        self.commit_event(&key, Event::QuestionAnswered(answer.clone())).await?;
        self.get_config().dir.discard_messages(|message| self.extract_answer(message, &key).is_some());
        Ok(answer)
    }

    pub async fn obtain_answer(
        &self,
        key: &Text,
        question: &Question,
        time_left: Option<Duration>,
        allow_automatic: bool,
    ) -> Result<Answer, Interruption> {
        let config = self.get_config();
        if let Some(answer) =
            self.get_resources().host.forward_question(self.get_run_id(), key, question, time_left, allow_automatic)
        {
            return answer.await;
        }
        let find_inbox_answer = || {
            config
                .dir
                .read_messages()
                .iter()
                .filter_map(|message| self.extract_answer(message, key))
                .rfind(|answer| question.accepts_answer(answer))
        };
        let unanswered_error = || {
            let options: Vec<String> =
                question.options.iter().map(|choice| format!("[{}] {}", choice.key, choice.get_caption())).collect();
            Interruption::Unanswered(format!(
                "`{}` asks: {} ({}). Reply with `forkcast answer {} ANSWER`",
                question.stage,
                question.text,
                options.join(", "),
                config.spec.id
            ))
        };
        if let Some(answer) = find_inbox_answer() {
            return Ok(answer);
        }
        let interviewer = match &self.get_resources().options.gates {
            Gates::AutoApprove if allow_automatic => {
                return Ok(question.options.first().map_or(Answer::Skipped, build_approval));
            }
            Gates::Fail if allow_automatic => return Ok(Answer::Skipped),
            Gates::Ask(interviewer) => Some(interviewer),
            Gates::Wait => None,
            _ if time_left.is_some_and(|remaining| remaining <= MAX_WAIT_BEFORE_PAUSE) => None,
            _ => return Err(unanswered_error()),
        };
        let interview = async {
            // The timeout starts when the question is shown, not while another question holds the console.
            let _console_guard =
                OptionFuture::from(interviewer.map(|_| self.get_resources().interviewer_lock.lock())).await;
            let answered = async {
                let Some(interviewer) = interviewer else { return pending().await };
                let question = &self.add_run_details(question);
                loop {
                    let answer = self.redact_answer(interviewer.ask(question).await.ok_or_else(unanswered_error)?);
                    if question.accepts_answer(&answer) {
                        return Ok(answer);
                    }
                    tokio::task::yield_now().await;
                }
            };
            match time_left {
                Some(Duration::ZERO) => Ok(Answer::TimedOut),
                Some(remaining) => tokio::time::timeout(remaining, answered).await.unwrap_or(Ok(Answer::TimedOut)),
                None => answered.await,
            }
        };
        let inbox = async {
            loop {
                tokio::time::sleep(INBOX_POLL_INTERVAL).await;
                if let Some(answer) = find_inbox_answer() {
                    return answer;
                }
            }
        };
        tokio::select! {
            biased;
            answer = interview => answer,
            answer = self.get_services().run_until_paused(inbox) => answer,
        }
    }

    /// Adds the run's name and workspace path to `question`, because all twins ask the same text.
    fn add_run_details(&self, question: &Question) -> Question {
        let JobConfig { spec, dir, .. } = self.get_config();
        let Some(run) = self.get_run_id().filter(|_| spec.kind != JobKind::Run) else { return question.clone() };
        let files = get_workspace_path(dir, spec, run);
        let location = if files.exists() { format!(", whose files are in {}", files.display()) } else { String::new() };
        let text = format!("{} (asked by {}{location})", question.text, spec.format_run_name(run));
        Question { text: text.into(), ..question.clone() }
    }

    fn redact_answer(&self, answer: Answer) -> Answer {
        match answer {
            Answer::Given(input) => Answer::Given(self.get_resources().secrets.redact_text(&input).into()),
            Answer::FreeText(text) => Answer::FreeText(self.get_resources().secrets.redact_text(&text).into()),
            other => other,
        }
    }

    fn extract_answer(&self, message: &InboxMessage, expected_key: &Text) -> Option<Answer> {
        match message {
            InboxMessage::Answer { run, key, answer } if *run == self.get_run_id() && key == expected_key => {
                Some(self.redact_answer(answer.clone()))
            }
            _ => None,
        }
    }
}

fn build_approval(first: &Choice) -> Answer {
    Answer::Given(first.key.clone())
}
