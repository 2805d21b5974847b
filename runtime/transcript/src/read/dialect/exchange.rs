//! The messages of one model call, from its request and response in any provider's or framework's form.

use forkcast_config::{ImportSettings, to_plain_text};
use forkcast_core::{Message, Text};
use serde_json::{Value, json};

use super::{ConversationBuilder, read_plain_text, read_tool_definitions};
use crate::{
    ConversationEntry, TranscriptError,
    read::{
        SkipReason,
        fields::{decode_json_string, find_text, find_value, get_str, is_blank, is_listed_name, list_items},
    },
};

#[rustfmt::skip]
const SYSTEM_FIELDS: [&str; 5] =
    ["system", "system_prompt", "instructions", "system_instruction", "config.system_instruction"];
#[rustfmt::skip]
const TOOL_FIELDS: [&str; 4] = ["tools", "functions", "config.tools", "toolConfig.tools"];
const INPUT_FIELDS: [&str; 6] = ["messages", "contents", "input", "prompt", "prompts", "kwargs.messages"];
/// Where a response keeps its message, most specific first. Only the first of several choices is read.
#[rustfmt::skip]
const REPLY_FIELDS: [&str; 10] = [
    "choices.0.message", "choices.0.text", "candidates.0.content", "generations.0.0.message", "generations.0.message",
    "generations.0.0.text", "output.message", "output", "messages", "message",
];
/// Where a reply without a role keeps its text or blocks.
const TEXT_FIELDS: [&str; 7] = ["content", "parts", "text", "completion", "output_text", "response", "raw_response"];
/// The other fields of such a reply, and of the object around it.
#[rustfmt::skip]
const WRAPPER_FIELDS: [&str; 20] = [
    "output", "message", "tool_calls", "function_call", "id", "type", "model", "usage", "usage_metadata", "finish_reason",
    "stop_reason", "reasoning", "reasoning_content", "refusal", "annotations", "additional_kwargs", "response_metadata",
    "created_at", "done", "error",
];
/// The types of block that mark a list as a reply's content.
const REPLY_BLOCK_TYPES: [&str; 6] = ["text", "output_text", "tool_use", "tool_call", "thinking", "reasoning"];

/// One model call. Its input holds the history, unless the provider stores that.
#[derive(Default)]
pub(in crate::read) struct ModelCall {
    /// The input's messages, and then the output's.
    pub builder: ConversationBuilder,
    /// How many of the builder's messages are the input.
    pub input_count: usize,
    pub model: Option<Text>,
    pub response_id: Option<Text>,
    /// Set if the input continues a history that the provider stores.
    pub previous_response_id: Option<Text>,
    /// The fields that `--where` and `[import]` look up.
    pub record: Value,
}

impl ModelCall {
    pub fn new() -> Self {
        let mut call = Self::default();
        call.builder.merges_calls = true;
        call
    }

    /// Reads the system prompt, the tools and the model of a request, or of a Responses object, which repeats them.
    pub fn read_settings(&mut self, body: &Value) -> Result<(), TranscriptError> {
        let conversation = &mut self.builder.conversation;
        if conversation.system.is_none() {
            conversation.system = find_value(body, &SYSTEM_FIELDS).map(read_plain_text).transpose()?;
        }
        if let Some(tools) = find_value(body, &TOOL_FIELDS).filter(|_| conversation.tools.is_empty()) {
            conversation.tools = read_tool_definitions(tools)?;
        }
        self.model = find_text(body, &["model", "model_id", "model_version"]).or(self.model.take());
        self.previous_response_id =
            self.previous_response_id.take().or_else(|| find_text(body, &["previous_response_id"]));
        Ok(())
    }

    /// Reads `request`: a request body, a list of messages, or a prompt. It may be JSON in a string.
    pub fn read_request(&mut self, request: &Value, import: &ImportSettings) -> Result<(), TranscriptError> {
        let request = decode_json_string(request);
        self.read_settings(&request)?;
        let input = find_value(&request, &INPUT_FIELDS).unwrap_or(&request);
        // LangChain logs a batch, which has one list of messages.
        let input = match list_items(input) {
            [batch @ Value::Array(items)] if !items.first().is_some_and(Value::is_string) => batch,
            _ => input,
        };
        let mut tools = Vec::new();
        for message in list_items(input) {
            // Langfuse's LangChain handler appends each tool's definition as a message.
            let content = &message["content"];
            if message["role"] == "tool" && message["tool_call_id"].is_null() && is_tool_definition(content) {
                tools.push(content.clone());
            } else if message.is_string() {
                self.builder.push_logged(&json!({"role": "user", "content": check_complete_text(message)?}), import)?;
            } else if message["role"].is_null() && message["parts"].is_array() {
                self.builder.push_logged(&json!({"role": "user", "parts": message["parts"]}), import)?;
            } else {
                self.builder.push_logged(message, import)?;
            }
        }
        if !tools.is_empty() {
            self.builder.conversation.tools = read_tool_definitions(&tools.into())?;
        }
        self.input_count = self.builder.conversation.messages.len();
        Ok(())
    }

    /// Reads `response`: a response body, a message, a list of messages or blocks, or text. It may be JSON in a string.
    pub fn read_response(&mut self, response: &Value, import: &ImportSettings) -> Result<(), TranscriptError> {
        self.read_reply(response, import, false)
    }

    /// Like [`Self::read_response`], for a tracer that logs what the call returned, which may be a structured output.
    pub fn read_output(&mut self, output: &Value, import: &ImportSettings) -> Result<(), TranscriptError> {
        self.read_reply(output, import, true)
    }

    fn read_reply(
        &mut self,
        response: &Value,
        import: &ImportSettings,
        may_be_data: bool,
    ) -> Result<(), TranscriptError> {
        let decoded = decode_json_string(response);
        self.response_id = self.response_id.take().or_else(|| find_text(&decoded, &["id"]));
        if decoded["object"] == "response" {
            self.read_settings(&decoded)?;
        }
        let nested =
            find_value(&decoded, &REPLY_FIELDS).or_else(|| decoded.get("content").filter(|reply| is_message(reply)));
        let reply = nested.filter(|_| !is_message(&decoded)).unwrap_or(&decoded);
        let is_provider_body = list_items(&decoded).first().is_some_and(is_provider_body);
        let is_wrapper = is_provider_body || has_only_reply_fields(&decoded);
        let is_empty = match reply {
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.values().all(is_blank),
            scalar => is_blank(scalar),
        };
        // The output must not merge into a reply that ends the input.
        let input = std::mem::take(&mut self.builder.conversation.messages);
        if list_items(reply).iter().any(is_message) || decoded["object"] == "response" {
            for message in list_items(reply) {
                self.builder.push_logged(message, import)?;
            }
        } else if let Some(message) = convert_roleless_reply(reply, is_wrapper) {
            self.builder.push_logged(&message, import)?;
        } else if is_empty || (!decoded["error"].is_null() && (is_wrapper || !may_be_data)) {
            // The call failed, or was still running.
        } else if !is_provider_body && (may_be_data || response.is_string()) {
            let data = if is_wrapper { reply } else { response };
            self.builder.push_logged(&json!({"role": "assistant", "content": to_plain_text(data)}), import)?;
        } else {
            self.builder.skipped.add_count(SkipReason::UnreadableReply, 1);
        }
        let messages = &mut self.builder.conversation.messages;
        // A graph returns its whole state, which starts with the input.
        let repeats_input = input.first().is_some_and(ConversationEntry::is_from_user)
            && messages.len() >= input.len()
            && input.iter().zip(messages.iter()).all(|(sent, returned)| sent.message == returned.message);
        let repeated_count = if repeats_input { input.len() } else { 0 };
        messages.splice(0..repeated_count, input);
        Ok(())
    }

    /// Whether the input starts in the middle of a conversation.
    pub fn is_history_missing(&self) -> bool {
        let first = self.builder.conversation.messages.first();
        self.previous_response_id.is_some() || first.is_some_and(|entry| matches!(entry.message, Message::Tool(_)))
    }
}

fn is_message(value: &Value) -> bool {
    find_value(value, &["role", "lc", "call_id"]).is_some() || value["type"] == "ai"
}

/// Whether `value` is the response body of a provider or of LangChain.
fn is_provider_body(value: &Value) -> bool {
    let is_object_list = |list: &Value| list.is_array() && !list[0].is_string();
    value["usage"].is_object()
        || ["choices", "candidates", "generations"].iter().any(|name| is_object_list(&value[name]))
}

/// Whether `value` is an object with nothing but a reply and facts about it, unlike a model's structured output.
fn has_only_reply_fields(value: &Value) -> bool {
    let is_reply_field = |name: &String| is_listed_name(name, &TEXT_FIELDS) || is_listed_name(name, &WRAPPER_FIELDS);
    value.as_object().is_some_and(|fields| fields.keys().all(is_reply_field))
}

/// Converts `reply`, which has no role, to a message. `is_wrapped` says that the response has no data beside it.
fn convert_roleless_reply(reply: &Value, is_wrapped: bool) -> Option<Value> {
    let build_message = |content: Option<&Value>, calls: Option<&Value>| {
        Some(json!({"role": "assistant", "content": content, "tool_calls": calls}))
    };
    let is_call = |item: &Value| find_value(item, &["function.name", "tool_name"]).is_some();
    let is_block_list = |value: &Value| {
        let is_block = |item: &Value| is_listed_name(get_str(item, "type"), &REPLY_BLOCK_TYPES);
        value.as_array().is_some_and(|items| items.iter().any(is_block))
    };
    match reply {
        Value::Array(_) if is_block_list(reply) => build_message(Some(reply), None),
        Value::Array(items) if !items.is_empty() && items.iter().all(is_call) => build_message(None, Some(reply)),
        Value::String(_) if is_wrapped => build_message(Some(reply), None),
        Value::Object(_) => {
            let calls = find_value(reply, &["tool_calls", "function_call"]);
            let is_content = |content: &&Value| {
                let is_plain = content.is_string() || content.is_array();
                is_block_list(content)
                    || (is_plain && (calls.is_some() || (is_wrapped && has_only_reply_fields(reply))))
            };
            let content = find_value(reply, &TEXT_FIELDS).filter(is_content);
            content.or(calls).and_then(|_| build_message(content, calls))
        }
        _ => None,
    }
}

fn is_tool_definition(content: &Value) -> bool {
    content["function"]["name"].is_string() || (content["name"].is_string() && content["input_schema"].is_object())
}

/// Fails if `prompt` is the start of a JSON list or object, which a length limit has cut short, or was masked.
fn check_complete_text(prompt: &Value) -> Result<&Value, TranscriptError> {
    match prompt.as_str().unwrap_or_default().trim_start() {
        "__REDACTED__" => Err(TranscriptError::ContentNotCaptured),
        text if text.starts_with("[{") || text.starts_with("{\"") => Err(TranscriptError::TruncatedSpan),
        _ => Ok(prompt),
    }
}
