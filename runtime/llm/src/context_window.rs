//! Keeps a request that exceeds the context window away from a server that would drop part of it without an error.

use forkcast_core::{Api, CallError, Message, Request};

use crate::provider::ProviderConfig;

const BYTES_PER_TOKEN: usize = 4;
/// Ollama's window on a machine with under 24 GiB of video memory.
pub(crate) const OLLAMA_DEFAULT_WINDOW: u64 = 4096;
const OLLAMA_PORT: u16 = 11434;

/// Fails if `request` cannot fit the provider's configured window, or the default window of an Ollama server that is
/// reached through a compatibility API.
pub(crate) fn check_request_fits(provider: &ProviderConfig, request: &Request) -> Result<(), CallError> {
    let is_ollama = provider.base_url.port() == Some(OLLAMA_PORT)
        || (provider.name == "ollama" && provider.base_url.host_str() != Some("ollama.com"));
    let truncates_silently = is_ollama && provider.api != Api::Ollama && !request.model.ends_with("cloud");
    let Some(window) = provider.context_window.or(truncates_silently.then_some(OLLAMA_DEFAULT_WINDOW)) else {
        return Ok(());
    };
    if request.compute_input_token_bound() < window {
        return Ok(());
    }
    let token_count = estimate_input_tokens(request);
    if token_count < window {
        return Ok(());
    }
    let (model, name) = (&request.model, &provider.name);
    let cause = format!("a request of about {token_count} tokens was not sent to {model}");
    Err(match provider.context_window {
        Some(_) => CallError::TooLong(format!(
            "{cause}: it exceeds context_window = {window} of [providers.{name}]. Send less, or use a larger window"
        )),
        None => CallError::Blocked(format!(
            "{cause}: through this API, Ollama drops what exceeds its context window, by default {window} tokens. Set \
             api = \"ollama\" in [providers.{name}], or set context_window there to the server's OLLAMA_CONTEXT_LENGTH"
        )),
    })
}

/// Estimates the tokens of the text of `request`. The estimate is low for code, numbers and most languages.
pub(crate) fn estimate_input_tokens(request: &Request) -> u64 {
    let mut token_count = estimate_tokens(&request.system);
    for tool in request.tools.iter() {
        token_count += estimate_tokens(&tool.description) + estimate_tokens(&tool.parameters.to_string());
    }
    for message in request.messages.iter() {
        token_count += estimate_tokens(message.get_text());
        if let Message::Assistant(reply) = message {
            token_count += reply.tool_calls.iter().map(|call| estimate_tokens(&call.arguments)).sum::<usize>();
        }
    }
    token_count as u64
}

/// A word is at least one token. A run of white space counts as one byte, because tokenizers merge it.
fn estimate_tokens(text: &str) -> usize {
    let word_count = text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).count();
    let byte_count: usize = text.split_whitespace().map(|word| word.len() + 1).sum();
    word_count.max(byte_count / BYTES_PER_TOKEN)
}
