//! Responses of Gemini's `generateContent`. A stream has the same document as its only event.

use forkcast_core::FinishReason;
use serde_json::{Value, json};

use super::{ReplyContext, parse_arguments};
use crate::error::TranslationError;

pub(super) fn encode_document(reply: &ReplyContext) -> Result<Value, TranslationError> {
    let mut parts = Vec::new();
    if !reply.text.is_empty() || reply.tool_calls.is_empty() {
        parts.push(json!({"text": reply.text}));
    }
    for call in reply.tool_calls {
        parts.push(json!({"functionCall": {"id": call.id, "name": call.name, "args": parse_arguments(call)?}}));
    }
    let finish_reason = match reply.finish {
        FinishReason::Complete => "STOP",
        FinishReason::Truncated => "MAX_TOKENS",
        FinishReason::Refused => "SAFETY",
    };
    let usage = reply.usage;
    Ok(json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish_reason, "index": 0}],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": usage.output.saturating_sub(usage.reasoning),
            "thoughtsTokenCount": usage.reasoning,
            "cachedContentTokenCount": usage.cache_read,
            "totalTokenCount": usage.input + usage.output,
        },
        "modelVersion": reply.model,
        "responseId": reply.id_suffix,
    }))
}
