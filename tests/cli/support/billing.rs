//! Replies that report the token usage that a test specifies.

use std::{collections::HashSet, sync::Mutex};

use forkcast_model_server::{MockResponse, ReceivedRequest};

use super::json;

/// A Chat Completions reply that reports these token counts, whatever the request's output limit.
pub fn answer_with_usage(text: &str, input_tokens: u64, cached_tokens: u64, output_tokens: u64) -> MockResponse {
    let usage = json!({
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    });
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
    MockResponse::from_raw(200, "application/json", json!({"choices": [choice], "usage": usage}).to_string())
}

/// A mock of a provider's prompt cache: all input tokens of a repeated request are reported as cached.
#[derive(Default)]
pub struct MockPromptCache(Mutex<HashSet<String>>);

impl MockPromptCache {
    pub fn answer_request(&self, request: &ReceivedRequest, text: &str) -> MockResponse {
        let is_cached = !self.0.lock().unwrap().insert(request.get_all_text());
        let cached_tokens = if is_cached { request.input_tokens } else { 0 };
        answer_with_usage(text, request.input_tokens, cached_tokens, text.len() as u64 / 4)
    }
}
