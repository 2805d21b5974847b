//! Asks a model to answer a score's question.

use std::sync::{Arc, LazyLock};

use forkcast_core::{CallSettings, Message, OnLength, Text, truncate_middle};
use forkcast_graph::{ParsedAnswer, read_reason, read_score};
use forkcast_journal::{CallRole, Params};
use forkcast_pipeline::{JUDGE_ATTEMPTS, format_judge_inputs, prompts};
use forkcast_services::{EffectContext, EffectError, Interruption};
use serde_json::{Value, json};

use crate::chat::Chat;

/// The format that the judge's prompt asks for.
static SCORE_SCHEMA: LazyLock<Arc<Value>> = LazyLock::new(|| {
    let properties = json!({"reason": {"type": "string"}, "score": {"type": "number"}});
    Arc::new(json!({"type": "object", "properties": properties, "required": ["reason", "score"]}))
});

/// The parts of a judge's request that do not depend on a run's work.
pub(super) struct JudgeCase<'a> {
    pub question: &'a str,
    pub context: Option<&'a str>,
    pub task: &'a str,
    pub inputs: Option<&'a Params>,
    pub expected: Option<&'a str>,
}

pub(super) struct JudgePrompt<'a> {
    pub system: &'static str,
    pub request: String,
    pub schema: Arc<Value>,
    /// The part of `request` that renders the messages before a fork, which the journal already has.
    pub unrecorded_text: Option<&'a str>,
}

#[derive(Clone)]
pub(super) struct JudgeAnswer<T> {
    pub value: T,
    pub reason: Text,
}

/// Separates the messages before a conversation's fork from the twin's, in the transcript that a judge reads.
pub const FORK_MARKER: &str = "--- The assistant under review takes over here. ---\n";
const MAX_REASON_BYTES: usize = 2000;

impl JudgeCase<'_> {
    /// Formats the parts that all twins share. They begin a request, for the provider's prompt cache.
    pub fn format_shared_parts(&self, scope: &EffectContext) -> String {
        let inputs =
            self.inputs.map(|inputs| format_judge_inputs(inputs, &scope.get_config().spec.twins.twins, self.task));
        let parts = [
            ("context", self.context),
            ("task", Some(self.task)),
            ("inputs", inputs.as_deref()),
            ("reference_answer", self.expected),
        ];
        let present = parts.into_iter().filter_map(|(tag, text)| Some((tag, text.filter(|text| !text.is_empty())?)));
        present.map(|(tag, text)| prompts::wrap_in_tag(tag, "", text)).collect()
    }
}

/// Returns the judge's score for `work`, within `range`.
pub(super) async fn request_judge_score(
    scope: &EffectContext,
    settings: &CallSettings,
    range: [f64; 2],
    case: &JudgeCase<'_>,
    work: &str,
) -> Result<JudgeAnswer<f64>, EffectError> {
    let material = case.format_shared_parts(scope) + &prompts::wrap_in_tag("work", "", work);
    let prompt = JudgePrompt {
        system: prompts::JUDGE_SYSTEM_PROMPT,
        request: format!("{material}{}\n\n{}", case.question, prompts::build_judge_format_prompt(range)),
        schema: SCORE_SCHEMA.clone(),
        unrecorded_text: work.split_once(FORK_MARKER).map(|(shared, _)| shared),
    };
    ask_judge(scope, settings, &prompt, |reply| read_score(reply, range, work)).await
}

/// Sends `prompt` until `read_answer` accepts the reply, at most `JUDGE_ATTEMPTS` times.
pub(super) async fn ask_judge<T>(
    scope: &EffectContext,
    settings: &CallSettings,
    prompt: &JudgePrompt<'_>,
    read_answer: impl Fn(&str) -> ParsedAnswer<T>,
) -> Result<JudgeAnswer<T>, EffectError> {
    let settings = CallSettings { on_length: Some(OnLength::Fail), ..scope.get_config().resolve_settings(settings) };
    let is_version_1 = prompts::is_version_1(&scope.get_config().spec);
    let mut message = Message::new_user(&*prompt.request);
    let mut problem = Default::default();
    for attempt in 0..JUDGE_ATTEMPTS {
        let mut chat = Chat::new(scope.get_config(), &settings, CallRole::Judge, prompt.system.into())?;
        chat.options.unrecorded_text = prompt.unrecorded_text.map(Text::from);
        chat.request.schema_hint = Some(prompt.schema.clone());
        chat.push_message(message.clone());
        let reply = match chat.run_turn(scope, &format!("turn{attempt}")).await {
            Ok(reply) => reply,
            Err(EffectError::Failed(cause)) => {
                problem = cause;
                continue;
            }
            // The replayed job accepted the previous reply, so it has no further one. The run stays unscored.
            Err(EffectError::Interrupted(Interruption::Diverged(_))) if is_version_1 && attempt > 0 => break,
            Err(error) => return Err(error),
        };
        let reason = match read_answer(&reply.text) {
            ParsedAnswer::Answer(value) => {
                let reason = read_reason(&reply.text);
                let reason = truncate_middle(reason.as_deref().unwrap_or(&reply.text).trim(), MAX_REASON_BYTES);
                return Ok(JudgeAnswer { value, reason: Text::from(&*reason) });
            }
            ParsedAnswer::Missing => "it states no score".to_owned(),
            ParsedAnswer::Invalid(reason) => reason.to_string(),
        };
        problem = format!("the judge's reply holds no readable score: {reason}").into();
        if !is_version_1 {
            message =
                Message::new_user(format!("{}\n\n{}", prompt.request, prompts::describe_unreadable_reply(&reason)));
        }
    }
    Err(EffectError::Failed(problem))
}
