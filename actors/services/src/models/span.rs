//! The span of one model call, in OpenTelemetry's GenAI conventions. It holds no message text.

use forkcast_core::{CallError, FinishReason, Reply, Request, split_model_id};
use forkcast_journal::CallRole;
use opentelemetry::{Array, Value, trace::Status};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Model;

impl Model {
    /// Creates the span of a call that sends `request` with the output limit `max_tokens`.
    pub(crate) fn create_call_span(&self, parent: &Span, role: CallRole, request: &Request, max_tokens: u32) -> Span {
        let name = split_model_id(&self.info.name).map_or(&*self.info.name, |(_, name)| name);
        let provider = match &*self.info.provider {
            "azure" => "azure.ai.openai",
            "bedrock" => "aws.bedrock",
            "gemini" => "gcp.gemini",
            "mistral" => "mistral_ai",
            "vertex" => "gcp.vertex_ai",
            "xai" => "x_ai",
            provider => provider,
        };
        tracing::info_span!(
            parent: parent,
            "chat",
            otel.name = format!("chat {name}"),
            otel.kind = "client",
            forkcast.role = ?role,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider,
            gen_ai.request.model = name,
            gen_ai.request.max_tokens = i64::from(max_tokens),
            gen_ai.request.temperature = request.temperature,
            gen_ai.output.type = request.schema.as_ref().map(|_| "json"),
        )
    }
}

/// Adds the attributes of `reply` to the current span.
pub(crate) fn trace_reply(reply: &Reply) {
    let span = Span::current();
    if span.is_disabled() {
        return;
    }
    let finish_reason = match reply.finish {
        FinishReason::Complete if reply.message.tool_calls.is_empty() => "stop",
        FinishReason::Complete => "tool_call",
        FinishReason::Truncated => "length",
        FinishReason::Refused => "content_filter",
    };
    span.set_attribute("gen_ai.response.finish_reasons", Value::Array(Array::String(vec![finish_reason.into()])));
    if let Some(model) = &reply.served_model {
        span.set_attribute("gen_ai.response.model", model.clone());
    }
    let Some(usage) = reply.usage else { return };
    for (key, token_count) in [
        ("gen_ai.usage.input_tokens", usage.input),
        ("gen_ai.usage.output_tokens", usage.output),
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning),
    ] {
        span.set_attribute(key, token_count as i64);
    }
}

/// Marks the current span as failed with `error`, whose message is left out because it may quote the request.
pub(crate) fn trace_error(error: &CallError) {
    set_error_type(match error {
        CallError::RateLimited { .. } => "rate_limited",
        CallError::Unavailable { .. } => "unavailable",
        CallError::Interrupted(_) => "interrupted",
        CallError::Blocked(_) => "blocked",
        CallError::TooLong(_) => "context_too_long",
        CallError::ContentPolicy(_) => "content_policy",
        CallError::OutputLimit(_) | CallError::BadSetting(_) => "invalid_setting",
        CallError::BadRequest(_) => "bad_request",
    });
}

/// Marks the current span as cancelled by a time cap.
pub(crate) fn trace_cap_exhaustion() {
    set_error_type("timeout");
}

fn set_error_type(error_type: &'static str) {
    let span = Span::current();
    span.set_attribute("error.type", error_type);
    span.set_status(Status::error(error_type));
}
