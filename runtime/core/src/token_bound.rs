//! Upper bounds on a request's token count. No tokenizer produces more than one token per byte.

use crate::{
    call::{Request, ToolSpec},
    message::Message,
    provider_settings::split_model_id,
};

/// Role markers and separators.
const MESSAGE_FRAMING: u64 = 8;
/// A tool call's framing, plus the placeholder result that is inserted if the call has none.
const CALL_FRAMING: u64 = 64;
const RESULT_FRAMING: u64 = 24;
const TOOL_FRAMING: u64 = 32;
/// The start of the reply, plus the user messages that are inserted if a history does not start or end with one.
const REQUEST_FRAMING: u64 = 24;
/// Open models' chat templates add a date or a system prompt of their own.
const TEMPLATE_PREAMBLE: u64 = 96;
/// Instructions on calling tools, which the provider or template adds.
const TOOL_PREAMBLE: u64 = 256;
const CLAUDE_TOOL_PREAMBLE: u64 = 1024;
/// Providers scale an image down to a maximum number of tiles or patches, whatever the size of its file.
const IMAGE_TOKENS: u64 = 16_384;
/// `gpt-4o-mini` bills 2,833 tokens for an image, plus 5,667 for each of up to 8 tiles.
const GPT_4O_MINI_IMAGE_TOKENS: u64 = 48_169;
/// Instructions on the reply's format, which the provider or forkcast adds.
const SCHEMA_PREAMBLE: u64 = 512;

fn count_bytes(text: &str) -> u64 {
    text.len() as u64
}

impl Message {
    /// Returns an upper bound on the input tokens that this message adds to a request.
    pub fn compute_token_bound(&self) -> u64 {
        let non_text_tokens = match self {
            Self::User(_) => 0,
            Self::Image(_) => IMAGE_TOKENS,
            Self::Assistant(assistant) => {
                let calls = (assistant.tool_calls.iter()).map(|call| {
                    CALL_FRAMING + count_bytes(&call.id) + count_bytes(&call.name) + count_bytes(&call.arguments)
                });
                calls.chain(assistant.reasoning.iter().map(|reasoning| count_bytes(&reasoning.block))).sum()
            }
            Self::Tool(result) => RESULT_FRAMING + count_bytes(&result.call_id) + count_bytes(&result.name),
        };
        MESSAGE_FRAMING + count_bytes(self.get_text()) + non_text_tokens
    }
}

impl Request {
    /// Returns an upper bound on the input tokens that a provider can bill for this request.
    pub fn compute_input_token_bound(&self) -> u64 {
        let provider = split_model_id(&self.model).map_or("", |(provider, _)| provider);
        let template = if matches!(provider, "openai" | "anthropic" | "gemini") { 0 } else { TEMPLATE_PREAMBLE };
        let system = if self.system.is_empty() { 0 } else { MESSAGE_FRAMING + count_bytes(&self.system) };
        let tool_preamble = match self.tools.is_empty() {
            true => 0,
            false if provider == "anthropic" || self.model.contains("claude") => CLAUDE_TOOL_PREAMBLE,
            false => TOOL_PREAMBLE,
        };
        let tools: u64 = self.tools.iter().map(compute_tool_token_bound).sum();
        let messages: u64 = self.messages.iter().map(Message::compute_token_bound).sum();
        let image_surcharge = match self.model.contains("gpt-4o-mini") {
            true => self.count_images() as u64 * (GPT_4O_MINI_IMAGE_TOKENS - IMAGE_TOKENS),
            false => 0,
        };
        let format = self.compute_format_token_bound();
        let extra_body = self.extra_body.iter().flat_map(|fields| fields.values());
        let extra_body: u64 = extra_body.map(|value| count_bytes(&value.to_string())).sum();
        REQUEST_FRAMING + template + system + tool_preamble + tools + messages + image_surcharge + format + extra_body
    }

    /// Returns an upper bound on the input tokens that the reply's required format adds.
    pub fn compute_format_token_bound(&self) -> u64 {
        // A schema can be sent twice: in the API's own field, and in the system prompt.
        let schema = self.schema.as_ref().map(|schema| 2 * count_bytes(&schema.to_string()));
        let format = schema.or(self.is_json_mode.then_some(0)).map_or(0, |bytes| SCHEMA_PREAMBLE + bytes);
        format + self.schema_hint.as_ref().map_or(0, |schema| count_bytes(&schema.to_string()))
    }

    /// Returns the number of images in the history.
    pub fn count_images(&self) -> usize {
        self.messages.iter().filter(|message| matches!(message, Message::Image(_))).count()
    }
}

fn compute_tool_token_bound(tool: &ToolSpec) -> u64 {
    TOOL_FRAMING + count_bytes(&tool.name) + count_bytes(&tool.description) + count_bytes(&tool.parameters.to_string())
}
