//! Tests a model with a tool call and that call's result.

use std::time::{Duration, Instant};

use forkcast_core::{CallError, CallSettings, FinishReason, Message, Reply, Request, ToolResult, ToolSpec};
use forkcast_journal::Spend;
use forkcast_pipeline::JobConfig;
use forkcast_report::{format_cost, format_duration};
use forkcast_services::{Model, ModelRegistry};
use forkcast_tools::Secrets;
use serde_json::json;

use super::{CheckResult, CheckStatus};

const TOOL_PROMPT: &str = "Call the tool get_code for the item `door`. Then reply with only the code that it returns.";
const PLAIN_PROMPT: &str = "Reply with the word OK.";
const TOOL_OUTPUT: &str = "4729";
/// Leaves room for reasoning, which several models cannot turn off.
const MAX_OUTPUT_TOKENS: u32 = 2048;
const EMBEDDED_OUTPUT_TOKENS: u32 = 8;
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// Why a model did not complete the round trip.
#[derive(Debug, thiserror::Error)]
enum RoundTripError {
    #[error(transparent)]
    Request(#[from] CallError),
    #[error("it called the tool, and the request with the tool's result failed: {0}")]
    ToolResult(CallError),
    #[error("it answers, but did not call the tool. Give its nodes tools=\"none\", or enable tool calls on its server")]
    NoToolCall,
    #[error("it called the tool, but its reply lacks the tool's result. Check the chat template of its server")]
    ResultIgnored,
    #[error("it answers, but used all {MAX_OUTPUT_TOKENS} output tokens of this test. Set a lower `reasoning_effort`")]
    Truncated,
    #[error("its reply is empty or a refusal. Check the model's name and the provider's content filter")]
    EmptyReply,
}

/// The calls to one model, and their total spend.
struct RoundTrip<'a> {
    model: &'a Model,
    secrets: &'a Secrets,
    spend: Spend,
    omission_count: usize,
}

/// Calls the model that `settings` names.
pub(super) async fn check_model(
    config: &JobConfig,
    registry: &ModelRegistry,
    settings: &CallSettings,
    secrets: &Secrets,
) -> CheckResult {
    let name = settings.model.clone().unwrap_or_default();
    let model = registry.get_or_create(&config.get_model(&name));
    let address = match model.get_endpoint().await {
        Ok(endpoint) => endpoint.map(|endpoint| format!(" at {}", endpoint.format_address())).unwrap_or_default(),
        Err(error) => return CheckResult::new(name, CheckStatus::Failed, error),
    };
    let start_time = Instant::now();
    let mut round_trip = RoundTrip { model: &model, secrets, spend: Spend::default(), omission_count: 0 };
    if let Err(error) = round_trip.exchange_messages(settings).await {
        let status = match error {
            RoundTripError::NoToolCall | RoundTripError::ResultIgnored | RoundTripError::Truncated => {
                CheckStatus::Warning
            }
            _ => CheckStatus::Failed,
        };
        return CheckResult::new(name, status, error);
    }
    let summary = format!(
        "{}{address} in {}, cost {}",
        if model.info.supports_tools() { "tool round trip" } else { "reply" },
        format_duration(start_time.elapsed().as_millis() as u64),
        format_cost(round_trip.spend.get_cost_usd()),
    );
    let omission_note = (round_trip.omission_count > 0).then(|| {
        "it does not take one of its settings, which was left out. Remove `temperature` or `reasoning_effort`".into()
    });
    match omission_note.or_else(|| model.info.build_price_note().filter(|_| !model.info.is_priced())) {
        Some(note) => CheckResult::new(name, CheckStatus::Warning, format!("{summary}; {note}")),
        None => CheckResult::new(name, CheckStatus::Ok, summary),
    }
}

impl RoundTrip<'_> {
    async fn exchange_messages(&mut self, settings: &CallSettings) -> Result<(), RoundTripError> {
        let has_tools = self.model.info.supports_tools();
        let mut request = Request {
            model: self.model.info.name.clone(),
            system: "You are being tested.".into(),
            messages: vec![Message::new_user(if has_tools { TOOL_PROMPT } else { PLAIN_PROMPT })].into(),
            tools: has_tools.then(build_tool_spec).into_iter().collect(),
            max_output_tokens: if self.model.info.is_embedded() { EMBEDDED_OUTPUT_TOKENS } else { MAX_OUTPUT_TOKENS },
            temperature: settings.temperature,
            reasoning_effort: settings.reasoning_effort.clone(),
            extra_body: settings.extra_body.clone(),
            ..Request::default()
        };
        let reply = self.send_request(&request).await?;
        if has_tools && reply.finish == FinishReason::Truncated {
            return Err(RoundTripError::Truncated);
        }
        let tool_calls = reply.message.tool_calls.clone();
        if tool_calls.is_empty() {
            return match reply.message.text.trim() {
                "" => Err(RoundTripError::EmptyReply),
                _ if has_tools => Err(RoundTripError::NoToolCall),
                _ => Ok(()),
            };
        }
        request.messages.push(Message::Assistant(reply.message));
        for call in tool_calls {
            let result = ToolResult { call_id: call.id, name: call.name, text: TOOL_OUTPUT.into(), is_error: false };
            request.messages.push(Message::Tool(result));
        }
        let reply = self.send_request(&request).await.map_err(RoundTripError::ToolResult)?;
        match reply.finish {
            _ if reply.message.text.contains(TOOL_OUTPUT) => Ok(()),
            FinishReason::Truncated => Err(RoundTripError::Truncated),
            _ => Err(RoundTripError::ResultIgnored),
        }
    }

    async fn send_request(&mut self, request: &Request) -> Result<Reply, CallError> {
        let mut ignore_text = |_: &str| {};
        let call = self.model.complete_request(request, None, self.secrets, &mut ignore_text);
        let reply = tokio::time::timeout(REPLY_TIMEOUT, call).await.map_err(|_| {
            let seconds = REPLY_TIMEOUT.as_secs();
            CallError::Interrupted(format!("no reply within {seconds} s. Check the server's load and the network"))
        })??;
        self.spend += match &reply.usage {
            Some(usage) => self.model.measure_spend(usage),
            None => Spend::from_usage(&Default::default(), None),
        };
        self.omission_count += reply.omissions.len();
        Ok(reply)
    }
}

fn build_tool_spec() -> ToolSpec {
    ToolSpec {
        name: "get_code".into(),
        description: "Returns the code of an item.".into(),
        parameters: json!({"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}),
    }
}
