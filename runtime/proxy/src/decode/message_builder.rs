//! Accumulates a history from the parts of any protocol's messages.

use forkcast_core::{AssistantMessage, Image, ImageSource, Message, Text, ToolCall, ToolResult};
use serde_json::Value;

use super::settings::{build_unsupported_error, get_string};
use crate::{error::TranslationError, json_body::list_items};

#[derive(Default)]
pub(super) struct MessageBuilder {
    pub system: String,
    pub messages: Vec<Message>,
    /// The first thing that could not be decoded.
    pub error: Option<TranslationError>,
    /// The calls of the model's last turn that have no result yet.
    open_calls: Vec<ToolCall>,
}

/// The content of a message or of a tool result.
#[derive(Default)]
pub(super) struct Content {
    pub texts: Vec<String>,
    pub images: Vec<Image>,
}

impl MessageBuilder {
    /// Records that `feature` cannot be translated, and returns the text that stands for it in a transcript.
    pub fn reject_feature(&mut self, feature: &str) -> String {
        self.error.get_or_insert_with(|| build_unsupported_error(feature));
        format!("[{feature}]")
    }

    /// Reads a string, or the text and image parts of Chat, Responses or Messages.
    pub fn read_content(&mut self, parts: &Value) -> Content {
        let mut content = Content::default();
        for part in list_items(parts) {
            let source = &part["source"];
            let image_url = part["image_url"].as_str().or(part["image_url"]["url"].as_str()).or(source["url"].as_str());
            match (part["type"].as_str().unwrap_or("text"), image_url) {
                ("text" | "input_text" | "output_text", _) => match part.as_str().or(part["text"].as_str()) {
                    Some(text) => content.texts.push(text.into()),
                    None => content.texts.push(self.reject_feature("a content part without text")),
                },
                ("refusal", _) => content.texts.push(get_string(part, "refusal").into()),
                // Only the model that wrote reasoning gets it back.
                ("thinking" | "redacted_thinking", _) => {}
                ("image_url" | "input_image" | "image", Some(url)) => content.images.push(Image::from_url(url)),
                ("image", None) if source["type"] == "base64" => content.images.push(Image {
                    media_type: get_string(source, "media_type").into(),
                    source: ImageSource::Base64(get_string(source, "data").into()),
                }),
                ("input_image" | "image", None) => content.texts.push(self.reject_feature("an uploaded image")),
                (kind, _) => content.texts.push(self.reject_feature(&format!("`{kind}` content"))),
            }
        }
        content
    }

    /// Adds to the system prompt. Most protocols have no system message after the start, so a later one keeps its
    /// position as a user message.
    pub fn add_system_content(&mut self, parts: &Value) {
        let content = self.read_content(parts);
        if !self.messages.is_empty() || !content.images.is_empty() {
            return self.add_user_content(content);
        }
        for text in content.texts {
            if !self.system.is_empty() {
                self.system += "\n\n";
            }
            self.system += &text;
        }
    }

    pub fn add_user_content(&mut self, content: Content) {
        self.messages.extend(content.images.into_iter().map(Message::Image));
        self.messages.extend(content.texts.into_iter().map(Message::new_user));
    }

    /// Adds text to the model's current turn, after `separator` if the turn already has some.
    pub fn add_assistant_content(&mut self, content: Content, separator: &str) {
        let mut text = content.texts.concat();
        if !content.images.is_empty() {
            text += &self.reject_feature("an image from the model");
        }
        if !text.is_empty() {
            let turn = self.get_assistant_turn();
            turn.text =
                if turn.text.is_empty() { text.into() } else { format!("{}{separator}{text}", turn.text).into() };
        }
    }

    /// Adds a call to the model's current turn. An empty `id` is replaced with one that depends on the call's position.
    pub fn add_tool_call(&mut self, id: &str, name: &str, arguments: &Value) {
        let position = self.get_assistant_turn().tool_calls.len();
        let id: Text =
            if id.is_empty() { format!("call_{}_{position}", self.messages.len() - 1).into() } else { id.into() };
        let arguments = match arguments {
            Value::Null => "{}".into(),
            Value::String(text) => text.as_str().into(),
            _ => arguments.to_string().into(),
        };
        let call = ToolCall { id, name: name.into(), arguments };
        self.open_calls.push(call.clone());
        self.get_assistant_turn().tool_calls.push(call);
    }

    /// Adds the result of the call `id`, or else of the first unanswered call of the tool `name`.
    pub fn add_tool_result(&mut self, id: &str, name: &str, content: Content, is_error: bool) {
        let position = (self.open_calls.iter().position(|call| *call.id == *id))
            .or_else(|| self.open_calls.iter().position(|call| *call.name == *name));
        let call = position.map(|position| self.open_calls.remove(position));
        let (call_id, name) = call.map_or_else(|| (id.into(), name.into()), |call| (call.id, call.name));
        self.messages.push(Message::Tool(ToolResult {
            call_id,
            name,
            text: content.texts.join("\n").into(),
            is_error,
        }));
        self.messages.extend(content.images.into_iter().map(Message::Image));
    }

    fn get_assistant_turn(&mut self) -> &mut AssistantMessage {
        if !matches!(self.messages.last(), Some(Message::Assistant(_))) {
            self.open_calls.clear();
            self.messages.push(Message::Assistant(AssistantMessage::default()));
        }
        match self.messages.last_mut() {
            Some(Message::Assistant(turn)) => turn,
            _ => unreachable!("an assistant message was just added"),
        }
    }
}

impl Content {
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { texts: vec![text.into()], images: Vec::new() }
    }
}
