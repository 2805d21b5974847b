//! Decodes a program's request into forkcast's types. Each protocol's module has a `decode_item` for its history and a
//! `decode_setting` for its other fields. A field that neither knows is an error, so that nothing is dropped unnoticed.

mod anthropic;
mod chat;
mod gemini;
mod message_builder;
mod responses;
mod settings;

use forkcast_core::{Api, Message, Request, Text};
use serde_json::Value;

use self::{message_builder::MessageBuilder, settings::build_unsupported_error};
use crate::{
    error::TranslationError,
    history::ResponseHistory,
    json_body::{BodyEditor, RawJson, list_items},
    request::{ProgramRequest, get_history_field, is_system_message},
    route::Route,
};

/// The fields that hold a system prompt, in any protocol.
const SYSTEM_FIELDS: [&str; 4] = ["instructions", "system", "systemInstruction", "system_instruction"];

/// The part of a request that is new since the model's last turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LatestMessages {
    pub system: Text,
    /// The number of history items, in the program's protocol, between the system prompt and `messages`.
    pub earlier_count: usize,
    /// The user messages and tool results after the last assistant message.
    pub messages: Vec<Message>,
}

impl ProgramRequest {
    /// Decodes a model call. `max_output_tokens` is 0 if the program set no limit.
    pub fn decode_request(&self, history: &ResponseHistory) -> Result<Request, TranslationError> {
        let Route::Generate(api) = self.get_route() else {
            return Err(build_unsupported_error(format!("the endpoint `{}`", self.get_path())));
        };
        let mut body = BodyEditor::new(&self.body);
        if api == Api::OpenAiResponses {
            history.expand_references(&mut body)?;
        }
        let mut request = Request {
            model: self.format_model_id().into(),
            max_output_tokens: self.get_output_limit().unwrap_or(0),
            ..Request::default()
        };
        let mut names: Vec<&str> = self.body.fields.iter().map(|field| field.name.as_str()).collect();
        // A tool choice can narrow the tools.
        names.sort_by_key(|&name| name != "tools");
        for name in names {
            if name == get_history_field(api) || SYSTEM_FIELDS.contains(&name) {
                continue;
            }
            let value = body.parse_field(name)?;
            match api {
                _ if value.is_null() => {}
                Api::OpenAiResponses => responses::decode_setting(name, &value, &mut request)?,
                Api::Anthropic => anthropic::decode_setting(name, &value, &mut request)?,
                Api::Gemini => gemini::decode_setting(name, &value, &mut request)?,
                _ => chat::decode_setting(name, &value, &mut request)?,
            }
        }

        let mut builder = start_messages(&body)?;
        for item in list_items(&body.parse_field(get_history_field(api))?) {
            decode_item(api, item, &mut builder);
        }
        if api == Api::Anthropic && matches!(builder.messages.last(), Some(Message::Assistant(_))) {
            return Err(build_unsupported_error("a prefilled reply"));
        }
        if let Some(error) = builder.error {
            return Err(error);
        }
        for message in &mut builder.messages {
            if let Message::Assistant(assistant) = message
                && let Some(original) = history.find_translated_message(assistant)
            {
                assistant.clone_from(original);
            }
        }
        request.system = builder.system.into();
        request.messages = builder.messages.into();
        Ok(request)
    }

    /// Decodes the system prompt and the end of the history, for display. Content that forkcast's types cannot hold is
    /// named in brackets.
    pub fn decode_latest_messages(&self) -> LatestMessages {
        let Route::Generate(api) = self.get_route() else { return LatestMessages::default() };
        let body = BodyEditor::new(&self.body);
        let parse_item = |item: &RawJson| serde_json::from_slice::<Value>(item).unwrap_or_default();
        let items = body.get_items(get_history_field(api));
        let mut selected: Vec<Value> = items.iter().map(parse_item).take_while(is_system_message).collect();
        let history = &items[selected.len()..];
        let mut reversed_items = history.iter().rev().map(parse_item).peekable();
        let mut tail: Vec<Value> = std::iter::from_fn(|| reversed_items.next_if(|item| !is_from_model(item))).collect();
        let earlier_count = history.len() - tail.len();
        // The model's last turn has the names of the tools whose results follow.
        tail.extend(reversed_items.take_while(is_from_model));
        selected.extend(tail.into_iter().rev());
        if items.is_empty() {
            selected.extend_from_slice(list_items(&self.body.parse_field(get_history_field(api))));
        }

        let mut builder = start_messages(&body).unwrap_or_default();
        for item in &selected {
            decode_item(api, item, &mut builder);
        }
        let last_turn = builder.messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
        let messages = builder.messages.split_off(last_turn.map_or(0, |index| index + 1));
        LatestMessages { system: builder.system.into(), earlier_count, messages }
    }
}

/// Returns a builder that has the text of the request's system field.
fn start_messages(body: &BodyEditor) -> serde_json::Result<MessageBuilder> {
    let mut builder = MessageBuilder::default();
    for name in SYSTEM_FIELDS {
        let field = body.parse_field(name)?;
        builder.add_system_content(field.get("parts").unwrap_or(&field));
    }
    Ok(builder)
}

fn decode_item(api: Api, item: &Value, builder: &mut MessageBuilder) {
    match api {
        _ if is_system_message(item) => builder.add_system_content(&item["content"]),
        Api::OpenAiResponses => responses::decode_item(item, builder),
        Api::Anthropic => anthropic::decode_item(item, builder),
        Api::Gemini => gemini::decode_item(item, builder),
        _ => chat::decode_item(item, builder),
    }
}

fn is_from_model(item: &Value) -> bool {
    let kind = item["type"].as_str().unwrap_or_default();
    matches!(item["role"].as_str(), Some("assistant" | "model"))
        || matches!(kind, "reasoning" | "item_reference")
        || kind.ends_with("_call")
}
