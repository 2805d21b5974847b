//! Streams a translated reply while the twin's model writes it, so that a program's timeouts between events hold.

use axum::http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use forkcast_core::{Api, AssistantMessage, Reply};
use serde_json::{Value, json};

use super::{ReplyContext, expects_event_stream, format_events, merge_fields};
use crate::{
    connection::ProgramConnection,
    error::TranslationError,
    request::ProgramRequest,
    response::{EVENT_STREAM_TYPE, RecordedResponse},
};

/// Where a protocol's encoder puts the text among a reply's events.
#[derive(Clone, Copy)]
struct EventLayout {
    /// The number of leading events that do not depend on the reply.
    opening_count: usize,
    /// The index of the event that has the text. Those between the opening and it start the text's block.
    text_index: usize,
    text_pointer: &'static str,
}

/// The stream of one call. Text is sent as it arrives, and tool calls are sent with the end of the reply.
pub struct TranslatedStream {
    request: ProgramRequest,
    connection: ProgramConnection,
    id_suffix: String,
    layout: EventLayout,
    /// The events of a reply that has only text.
    templates: Vec<Value>,
    /// The number of leading `templates` that have been sent.
    sent_template_count: usize,
    sent_text: String,
    sent_events: String,
    sent_event_count: usize,
    /// No text has been sent since the last call of [`Self::send_heartbeat`].
    is_idle: bool,
}

impl TranslatedStream {
    /// Returns `None` unless `request` asks for server-sent events. Nothing is sent yet.
    pub fn new(request: &ProgramRequest, connection: &ProgramConnection) -> Option<Self> {
        if !expects_event_stream(request) {
            return None;
        }
        let layout = match request.get_api() {
            Api::OpenAiResponses => EventLayout { opening_count: 2, text_index: 4, text_pointer: "/delta" },
            Api::Anthropic => EventLayout { opening_count: 1, text_index: 2, text_pointer: "/delta/text" },
            Api::Gemini => {
                EventLayout { opening_count: 0, text_index: 0, text_pointer: "/candidates/0/content/parts/0/text" }
            }
            _ => EventLayout { opening_count: 1, text_index: 1, text_pointer: "/choices/0/delta/content" },
        };
        // The id is sent before the reply is known, and equal requests can get different replies.
        let id_suffix = format!("forkcast{:016x}", rand::random::<u64>());
        let mut templates = ReplyContext::new(request, &Reply::default(), &id_suffix).encode_events().ok()?;
        if request.get_api() == Api::Gemini {
            templates[0].as_object_mut()?.shift_remove("usageMetadata");
            templates[0]["candidates"][0].as_object_mut()?.shift_remove("finishReason");
        }
        Some(Self {
            request: request.clone(),
            connection: connection.clone(),
            id_suffix,
            layout,
            templates,
            sent_template_count: 0,
            sent_text: String::new(),
            sent_events: String::new(),
            sent_event_count: 0,
            is_idle: true,
        })
    }

    /// Returns the text that the program has been sent.
    pub fn get_sent_text(&self) -> &str {
        &self.sent_text
    }

    /// Sends the next part of the reply's text.
    pub fn send_text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        self.sent_text += text;
        self.is_idle = false;
        let event = self.replace_text(self.templates[self.layout.text_index].clone(), text);
        self.send_event(self.layout.text_index, event);
    }

    /// Sends an event without content, unless text was sent since the last call. Gemini has no such event.
    pub fn send_heartbeat(&mut self) {
        let event = match self.request.get_api() {
            _ if !std::mem::replace(&mut self.is_idle, true) => return,
            Api::Gemini => return,
            Api::OpenAiResponses => self.templates[1].clone(),
            Api::Anthropic => json!({"type": "ping"}),
            _ => {
                merge_fields(&self.templates[0], json!({"choices": [{"index": 0, "delta": {}, "finish_reason": null}]}))
            }
        };
        self.send_event(self.layout.opening_count, event);
    }

    /// Encodes the whole response. It starts with the sent events if the text of `reply` starts with the sent text.
    pub fn encode_response(&self, reply: &Reply) -> Result<RecordedResponse, TranslationError> {
        let unsent_text = reply.message.text.strip_prefix(&self.sent_text).filter(|_| !self.sent_events.is_empty());
        let Some(unsent_text) = unsent_text else { return RecordedResponse::from_reply(&self.request, reply) };
        let mut events = if self.request.get_api() == Api::Gemini {
            let message = AssistantMessage { text: unsent_text.into(), ..reply.message.clone() };
            ReplyContext::new(&self.request, &Reply { message, ..reply.clone() }, &self.id_suffix).encode_events()?
        } else {
            let mut events = ReplyContext::new(&self.request, reply, &self.id_suffix).encode_events()?;
            if !self.sent_text.is_empty() {
                let index = self.layout.text_index;
                events[index] = self.replace_text(events[index].take(), unsent_text);
            }
            events.split_off(self.sent_template_count)
        };
        self.renumber_events(&mut events);
        Ok(RecordedResponse::from_encoded_events(&self.request, self.sent_events.clone() + &format_events(&events)))
    }

    fn replace_text(&self, mut event: Value, text: &str) -> Value {
        *event.pointer_mut(self.layout.text_pointer).expect("the layout describes the encoder's events") = text.into();
        event
    }

    fn renumber_events(&self, events: &mut [Value]) {
        for (index, event) in events.iter_mut().enumerate() {
            if let Some(number) = event.get_mut("sequence_number") {
                *number = (self.sent_event_count + index).into();
            }
        }
    }

    /// Sends `event`, after those of the first `template_count` templates that have not been sent.
    fn send_event(&mut self, template_count: usize, event: Value) {
        let template_count = template_count.max(self.sent_template_count);
        let mut events = self.templates[self.sent_template_count..template_count].to_vec();
        events.push(event);
        self.renumber_events(&mut events);
        let formatted = format_events(&events);
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM_TYPE))]);
        self.connection.send_events(&headers, self.sent_events.len(), &formatted);
        self.sent_template_count = template_count;
        self.sent_events += &formatted;
        self.sent_event_count += events.len();
    }
}
