//! The messages in a span's attributes and events, by the GenAI and OpenInference conventions.

use std::{borrow::Cow, collections::BTreeMap};

use forkcast_config::{ImportSettings, to_plain_text};
use serde_json::{Map, Value, json};

use super::typed_values::convert_attributes;
use crate::{
    ConversationEntry, TranscriptError,
    read::{
        dialect::{ModelCall, read_plain_text, read_tool_definitions},
        fields::{decode_json_string, find_text, find_value, get_str, list_items},
    },
};

pub(super) const MODEL_KEYS: [&str; 4] =
    ["gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id"];
/// What OpenInference writes in place of masked content.
const REDACTED: &str = "__REDACTED__";
/// Limits the nesting that a flattened key can express.
const MAX_KEY_SEGMENTS: usize = 16;

/// A span's attributes as plain JSON values.
pub(super) struct Attributes {
    values: Map<String, Value>,
    /// The messages that older emitters log as one event each.
    event_input: Vec<Value>,
    event_output: Vec<Value>,
    /// Whether the SDK dropped attributes to stay within its limit.
    has_dropped_attributes: bool,
}

impl Attributes {
    /// `span` is the result of [`parse_span_content`](super::typed_values::parse_span_content).
    pub fn from_span(mut span: Value) -> Self {
        let dropped_count = to_plain_text(&span["dropped_attributes_count"]).parse::<u64>().unwrap_or_default();
        let mut attributes = Self {
            values: span["attributes"].as_object_mut().map(std::mem::take).unwrap_or_default(),
            event_input: Vec::new(),
            event_output: Vec::new(),
            has_dropped_attributes: dropped_count > 0,
        };
        for event in list_items(&span["events"]) {
            attributes.add_event(event);
        }
        attributes
    }

    fn add_event(&mut self, event: &Value) {
        let fields = convert_attributes(&event["attributes"]);
        let name = event["name"].as_str().unwrap_or(get_str(event, "event_name"));
        let convert_message = |role: &str, field: &str| {
            let content = fields.get(field).unwrap_or(&Value::Null);
            let decoded = decode_json_string(content);
            let content = if decoded[0].is_object() { &*decoded } else { content };
            json!({"role": role, "content": content, "tool_calls": fields.get("tool_calls"), "tool_call_id": fields.get("id")})
        };
        if name == "gen_ai.choice" {
            self.event_output.push(convert_message("assistant", "message"));
        } else if let Some(role) = name.strip_prefix("gen_ai.").and_then(|name| name.strip_suffix(".message")) {
            self.event_input.push(convert_message(role, "content"));
        } else if name.starts_with("gen_ai.") {
            self.values.extend(fields);
        }
    }

    /// Returns the attributes as one object.
    pub fn into_record(self) -> Value {
        self.values.into()
    }

    pub fn into_call(self, import: &ImportSettings) -> Result<ModelCall, TranscriptError> {
        let mut call = self.read_messages(import)?;
        call.record = self.into_record();
        call.response_id = find_text(&call.record, &["gen_ai.response.id"]).or(call.response_id);
        call.model = find_text(&call.record, &MODEL_KEYS).or(call.model);
        Ok(call)
    }

    fn read_messages(&self, import: &ImportSettings) -> Result<ModelCall, TranscriptError> {
        let mut call = ModelCall::new();
        if let Some(instructions) = self.get_value("gen_ai.system_instructions") {
            let decoded = decode_json_string(instructions);
            let text = read_plain_text(if decoded.is_array() { &decoded } else { instructions })?;
            call.builder.push_system(text);
        }
        let input = self.find_input()?;
        if let Some(input) = &input {
            call.read_request(input, import)?;
            // Some emitters log each message's role when content capture is off.
            let messages = &call.builder.conversation.messages;
            let is_empty_text = |entry: &ConversationEntry| entry.is_from_user() && !entry.has_visible_text();
            if !messages.is_empty() && messages.iter().all(is_empty_text) {
                return Err(TranscriptError::ContentNotCaptured);
            }
        }
        if let Some(output) = self.find_output()?.filter(|_| input.is_some()) {
            call.read_output(&output, import)?;
        }
        if let Some(tools) = self.find_tools() {
            call.builder.conversation.tools = read_tool_definitions(&tools)?;
        }
        let parameters = self.get_value("llm.invocation_parameters").map(decode_json_string).unwrap_or_default();
        call.previous_response_id =
            call.previous_response_id.or_else(|| find_text(&parameters, &["previous_response_id"]));
        call.response_id = find_text(&parameters, &["id"]).or(call.response_id);
        Ok(call)
    }

    fn get_value(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null() && *value != "" && *value != "{}")
    }

    fn find_value(&self, keys: &[&str]) -> Option<Cow<'_, Value>> {
        keys.iter().find_map(|key| self.get_value(key)).map(Cow::Borrowed)
    }

    fn find_input(&self) -> Result<Option<Cow<'_, Value>>, TranscriptError> {
        let request_keys =
            ["gen_ai.input.messages", "ai.prompt.messages", "gcp.vertex.agent.llm_request", "gen_ai.prompt"];
        if let Some(request) = self.find_value(&request_keys) {
            return Ok(Some(request));
        }
        let messages = self.collect_list(&["llm.input_messages", "gen_ai.prompt"]);
        // The system prompt has the index 0, which the Responses instrumentation skips if there is none.
        let is_complete = messages.first_key_value().is_some_and(|(index, _)| *index <= 1)
            && messages.values().all(|message| find_value(message, &["role", "message.role"]).is_some())
            && !self.has_dropped_attributes;
        if is_complete {
            return Ok(Some(Cow::Owned(convert_messages(messages)?)));
        }
        if !self.event_input.is_empty() {
            return Ok(Some(Cow::Owned(self.event_input.clone().into())));
        }
        match self.find_value(&["input.value"]) {
            None if !messages.is_empty() => Err(TranscriptError::TruncatedSpan),
            request => Ok(request),
        }
    }

    fn find_output(&self) -> Result<Option<Cow<'_, Value>>, TranscriptError> {
        if let Some(messages) = self.get_value("gen_ai.output.messages").map(decode_json_string) {
            return if messages.is_string() { Err(TranscriptError::TruncatedSpan) } else { Ok(Some(messages)) };
        }
        let messages = self.collect_list(&["llm.output_messages", "gen_ai.completion"]);
        let body = self.find_value(&["gcp.vertex.agent.llm_response", "gen_ai.completion", "output.value"]);
        if !messages.is_empty() && !(self.has_dropped_attributes && body.is_some()) {
            return Ok(Some(Cow::Owned(convert_messages(messages)?)));
        }
        if !self.event_output.is_empty() {
            return Ok(Some(Cow::Owned(self.event_output.clone().into())));
        }
        let text = self.get_value("ai.response.text");
        let calls = self.get_value("ai.response.toolCalls");
        Ok(body
            .or(text.or(calls).map(|_| Cow::Owned(json!({"role": "assistant", "content": text, "tool_calls": calls})))))
    }

    fn find_tools(&self) -> Option<Cow<'_, Value>> {
        let definitions = self.collect_list(&["llm.tools", "llm.request.functions"]).into_values();
        let definitions: Vec<Value> =
            definitions.map(|tool| find_value(&tool, &["tool.json_schema"]).unwrap_or(&tool).clone()).collect();
        let is_usable =
            !definitions.is_empty() && !(self.has_dropped_attributes && self.get_value("input.value").is_some());
        self.find_value(&["gen_ai.tool.definitions", "ai.prompt.tools"])
            .or_else(|| is_usable.then(|| Cow::Owned(definitions.into())))
    }

    /// Rebuilds the list that was flattened to `PREFIX.N.KEY`, for the first of `prefixes` that has items. It is keyed
    /// by N as a number.
    fn collect_list(&self, prefixes: &[&str]) -> BTreeMap<usize, Value> {
        let mut items = BTreeMap::<usize, Value>::new();
        for prefix in prefixes {
            // Phoenix's exports have the list itself.
            let whole = self.get_value(prefix).map(decode_json_string).unwrap_or_default();
            for (index, item) in whole.as_array().into_iter().flatten().enumerate() {
                for (path, value) in item.as_object().into_iter().flatten() {
                    insert_at_path(items.entry(index).or_default(), path, value);
                }
            }
            for (key, value) in &self.values {
                let rest = key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
                if let Some((Ok(index), path)) = rest.map(|(index, path)| (index.parse(), path)) {
                    insert_at_path(items.entry(index).or_default(), path, value);
                }
            }
            if !items.is_empty() {
                break;
            }
        }
        items
    }
}

fn insert_at_path(mut target: &mut Value, path: &str, value: &Value) {
    for segment in path.splitn(MAX_KEY_SEGMENTS, '.') {
        if !target.is_object() {
            *target = Map::new().into();
        }
        target = &mut target[segment];
    }
    *target = value.clone();
}

/// Returns the items of a flattened list, whose keys are indexes, or of a real one. `wrapper` is the key under which
/// OpenInference nests each item.
fn list_nested_items(list: &Value, wrapper: &str) -> Vec<Value> {
    let mut items: Vec<(usize, &Value)> = match list {
        Value::Object(fields) => fields.iter().filter_map(|(index, item)| Some((index.parse().ok()?, item))).collect(),
        list => list_items(list).iter().enumerate().collect(),
    };
    items.sort_by_key(|(index, _)| *index);
    let unwrap_item = |item: &Value| {
        let Value::Object(fields) = item else { return item.clone() };
        let mut nested = Value::Null;
        for (path, value) in fields {
            insert_at_path(&mut nested, path, value);
        }
        nested.get_mut(wrapper).map(Value::take).unwrap_or(nested)
    };
    items.into_iter().map(|(_, item)| unwrap_item(item)).collect()
}

/// Converts flattened messages to chat messages.
fn convert_messages(messages: BTreeMap<usize, Value>) -> Result<Value, TranscriptError> {
    messages.values().map(|message| convert_message(message.get("message").unwrap_or(message))).collect()
}

fn convert_message(message: &Value) -> Result<Value, TranscriptError> {
    let role = message["role"].as_str().unwrap_or("assistant");
    let mut blocks = list_nested_items(&message["contents"], "message_content");
    let content = &message["content"];
    if blocks.is_empty() && content.get("0").is_some() {
        blocks = list_nested_items(content, "message_content");
    }
    for block in blocks.iter_mut().filter(|block| block["image"]["image"].is_object()) {
        block["image"] = block["image"]["image"].take();
    }
    if *content == REDACTED || blocks.iter().any(|block| block["text"] == REDACTED) {
        return Err(TranscriptError::ContentNotCaptured);
    }
    // OpenLLMetry writes a list of blocks as JSON text.
    let decoded = decode_json_string(content);
    let is_block_list =
        ["text", "image_url", "image", "tool_use", "tool_result"].contains(&get_str(&decoded[0], "type"));
    let content = match blocks.is_empty() {
        true if is_block_list => decoded.into_owned(),
        true => content.clone(),
        false => blocks.into(),
    };
    let mut calls = list_nested_items(&message["tool_calls"], "tool_call");
    if let Some(name) = message.get("function_call_name") {
        calls.push(json!({"name": name, "arguments": message["function_call_arguments_json"]}));
    }
    if role == "user" && content.is_null() {
        return Err(TranscriptError::ContentNotCaptured);
    }
    // The Anthropic instrumentation logs a result under the user's role.
    let role = if message["tool_call_id"].is_string() && role == "user" { "tool" } else { role };
    Ok(json!({
        "role": role,
        "content": content,
        "tool_calls": calls,
        "tool_call_id": message["tool_call_id"],
        "name": message["name"],
    }))
}
