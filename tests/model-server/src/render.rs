//! Encodes a model reply in each protocol, as an event stream or as one JSON object.

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::{
    delivery::DeliveryMode,
    mock_response::{MockStopReason, ReplyContent},
    request::Protocol,
};

pub(crate) struct ResponseRenderer<'a> {
    pub protocol: Protocol,
    pub index: u64,
    pub model: &'a str,
    pub content: &'a ReplyContent,
    /// Input and output tokens.
    pub usage: Option<(u64, u64)>,
}

/// A stream's content events and its terminal events.
type StreamEvents = (Vec<Value>, Vec<Value>);

/// Splits `text` into at most two non-empty chunks, so that the client has to concatenate them.
fn split_in_half(text: &str) -> impl Iterator<Item = &str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first, second].into_iter().filter(|half| !half.is_empty())
}

/// Parses `arguments` as JSON, or returns `{}`, for fields in which a protocol cannot carry malformed arguments.
fn parse_arguments_or_empty(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap_or_else(|_| json!({}))
}

impl ResponseRenderer<'_> {
    pub fn render_response(&self, delivery: DeliveryMode) -> Response {
        if self.protocol == Protocol::Ollama {
            return self.render_ollama_lines(delivery);
        }
        if delivery == DeliveryMode::Json {
            let json_body = match self.protocol {
                Protocol::OpenAiChat | Protocol::Ollama => self.render_chat_json(),
                Protocol::OpenAiResponses => self.render_responses_json(),
                Protocol::Anthropic => self.render_anthropic_json(),
                Protocol::Gemini => self.render_gemini_chunk(self.render_gemini_parts(), true),
            };
            return ([(CONTENT_TYPE, "application/json")], json_body.to_string()).into_response();
        }
        let (mut events, terminal_events) = match self.protocol {
            Protocol::OpenAiChat | Protocol::Ollama => self.render_chat_stream(),
            Protocol::OpenAiResponses => self.render_responses_stream(),
            Protocol::Anthropic => self.render_anthropic_stream(),
            Protocol::Gemini => self.render_gemini_stream(),
        };
        if delivery == DeliveryMode::Stream {
            events.extend(terminal_events);
        }
        let mut body = Vec::with_capacity(2048);
        for event in events {
            if let Some(name) = event["type"].as_str() {
                body.extend_from_slice(format!("event: {name}\n").as_bytes());
            }
            body.extend_from_slice(b"data: ");
            serde_json::to_writer(&mut body, &event).expect("a value is JSON");
            body.extend_from_slice(b"\n\n");
        }
        if delivery == DeliveryMode::Stream && self.protocol == Protocol::OpenAiChat {
            body.extend_from_slice(b"data: [DONE]\n\n");
        }
        ([(CONTENT_TYPE, "text/event-stream")], body).into_response()
    }

    fn render_ollama_lines(&self, delivery: DeliveryMode) -> Response {
        let mut messages: Vec<_> = self.content.reasoning.iter().map(|text| json!({"thinking": text})).collect();
        messages.extend(split_in_half(&self.content.text).map(|fragment| json!({"content": fragment})));
        messages.extend(self.iter_tool_calls().map(|(id, name, arguments)| {
            json!({"tool_calls": [{"id": id, "function": {"name": name, "arguments": parse_arguments_or_empty(arguments)}}]})
        }));
        let mut lines: Vec<_> =
            messages.iter().map(|message| json!({"model": self.model, "message": message, "done": false})).collect();
        if delivery != DeliveryMode::InterruptedStream {
            let (input, output) = self.usage.unwrap_or_default();
            let reason = self.select_stop_reason(["stop", "stop", "length", "stop"]);
            lines.push(json!({"done": true, "done_reason": reason, "prompt_eval_count": input, "eval_count": output}));
        }
        ([(CONTENT_TYPE, "application/x-ndjson")], String::from_iter(lines.iter().map(|line| format!("{line}\n"))))
            .into_response()
    }

    /// Over Chat, Gemini's reasoning is a signature on its first tool call.
    fn with_chat_signature(&self, call_index: usize, mut call: Value) -> Value {
        if let Some(signature) =
            self.content.reasoning.as_ref().filter(|_| call_index == 0 && self.model.contains("gemini-"))
        {
            call["extra_content"] = json!({"google": {"thought_signature": signature}});
        }
        call
    }

    fn get_chat_reasoning(&self) -> Option<&str> {
        self.content.reasoning.as_deref().filter(|_| !self.model.contains("gemini-"))
    }

    /// Iterates over the id, name and arguments of each tool call.
    fn iter_tool_calls(&self) -> impl Iterator<Item = (String, &str, &str)> {
        let calls = self.content.tool_calls.iter().enumerate();
        calls.map(|(index, (name, arguments))| {
            (format!("call_{}_{index}", self.index), name.as_str(), arguments.as_str())
        })
    }

    fn select_stop_reason(&self, [done, tool_use, truncated, refused]: [&'static str; 4]) -> &'static str {
        match self.content.stop_reason {
            MockStopReason::Complete if self.content.tool_calls.is_empty() => done,
            MockStopReason::Complete => tool_use,
            MockStopReason::Truncated => truncated,
            MockStopReason::Refused => refused,
        }
    }

    fn get_chat_finish_reason(&self) -> &'static str {
        self.select_stop_reason(["stop", "tool_calls", "length", "content_filter"])
    }

    fn render_chat_usage(&self) -> Option<Value> {
        let (input, output) = self.usage?;
        Some(json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}))
    }

    fn render_chat_json(&self) -> Value {
        let calls = self.iter_tool_calls().enumerate().map(|(index, (id, name, arguments))| {
            self.with_chat_signature(
                index,
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}),
            )
        });
        let message = json!({
            "role": "assistant", "content": self.content.text, "reasoning_content": self.get_chat_reasoning(),
            "tool_calls": Value::from_iter(calls),
        });
        json!({
            "id": format!("chatcmpl-{}", self.index), "created": 1,
            "object": "chat.completion", "model": self.model, "usage": self.render_chat_usage(),
            "choices": [{"index": 0, "message": message, "finish_reason": self.get_chat_finish_reason()}],
        })
    }

    fn render_chat_stream(&self) -> StreamEvents {
        let chunk = |delta: Value, finish: Option<&str>| json!({"model": self.model, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
        let reasoning_text = split_in_half(self.get_chat_reasoning().unwrap_or(""));
        let mut deltas: Vec<_> = reasoning_text.map(|fragment| json!({"reasoning_content": fragment})).collect();
        deltas.extend(split_in_half(&self.content.text).map(|fragment| json!({"content": fragment})));
        for (index, (id, name, arguments)) in self.iter_tool_calls().enumerate() {
            let function = json!({"name": name, "arguments": ""});
            let call = json!({"index": index, "id": id, "type": "function", "function": function});
            deltas.push(json!({"tool_calls": [self.with_chat_signature(index, call)]}));
            let fragment = |fragment| json!({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]});
            deltas.extend(split_in_half(arguments).map(fragment));
        }
        let mut terminal_events = vec![chunk(json!({}), Some(self.get_chat_finish_reason()))];
        terminal_events.extend(self.render_chat_usage().map(|usage| json!({"choices": [], "usage": usage})));
        (deltas.into_iter().map(|delta| chunk(delta, None)).collect(), terminal_events)
    }

    fn render_responses_items(&self) -> Vec<Value> {
        let id = format!("rs_{}", self.index);
        let reasoning =
            |reasoning_text| json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": reasoning_text});
        let mut items: Vec<_> = self.content.reasoning.iter().map(reasoning).collect();
        if !self.content.text.is_empty() {
            let content = json!([{"type": "output_text", "text": self.content.text}]);
            items.push(json!({"type": "message", "role": "assistant", "content": content}));
        }
        items.extend(self.iter_tool_calls().map(|(id, name, arguments)| {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
        }));
        items
    }

    fn get_responses_status(&self) -> &'static str {
        self.select_stop_reason(["completed", "completed", "incomplete", "incomplete"])
    }

    fn render_responses_json(&self) -> Value {
        let reason = self.select_stop_reason(["", "", "max_output_tokens", "content_filter"]);
        json!({
            "object": "response", "model": self.model, "status": self.get_responses_status(), "error": null,
            "incomplete_details": (!reason.is_empty()).then(|| json!({"reason": reason})),
            "output": self.render_responses_items(),
            "usage": self.usage.map(|(input, output)| json!({"input_tokens": input, "output_tokens": output})),
        })
    }

    fn render_responses_stream(&self) -> StreamEvents {
        let mut events = vec![json!({"type": "response.created", "response": {"status": "in_progress"}})];
        for item in self.render_responses_items() {
            let text = split_in_half(item["content"][0]["text"].as_str().unwrap_or(""));
            events.extend(text.map(|fragment| json!({"type": "response.output_text.delta", "delta": fragment})));
            events.push(json!({"type": "response.output_item.done", "item": item}));
        }
        let kind = format!("response.{}", self.get_responses_status());
        (events, vec![json!({"type": kind, "response": self.render_responses_json()})])
    }

    fn get_anthropic_stop_reason(&self) -> &'static str {
        self.select_stop_reason(["end_turn", "tool_use", "max_tokens", "refusal"])
    }

    fn render_anthropic_json(&self) -> Value {
        let thinking = |reasoning_text| json!({"type": "thinking", "thinking": "", "signature": reasoning_text});
        let mut content: Vec<_> = self.content.reasoning.iter().map(thinking).collect();
        content.extend((!self.content.text.is_empty()).then(|| json!({"type": "text", "text": self.content.text})));
        content.extend(self.content.interleaved_reasoning.iter().map(thinking));
        content.extend(self.iter_tool_calls().map(
            |(id, name, arguments)| json!({"type": "tool_use", "id": id, "name": name, "input": parse_arguments_or_empty(arguments)}),
        ));
        json!({
            "type": "message", "role": "assistant", "model": self.model, "content": content,
            "stop_reason": self.get_anthropic_stop_reason(),
            "usage": self.usage.map(|(input, output)| json!({"input_tokens": input, "output_tokens": output})),
        })
    }

    fn render_anthropic_stream(&self) -> StreamEvents {
        // For each block: its start object, the type and field name of its deltas, and its complete text.
        let mut blocks = Vec::new();
        let thinking = |signature| {
            (json!({"type": "thinking", "thinking": "", "signature": ""}), "signature_delta", "signature", signature)
        };
        blocks.extend(self.content.reasoning.as_deref().map(thinking));
        if !self.content.text.is_empty() {
            blocks.push((json!({"type": "text", "text": ""}), "text_delta", "text", &self.content.text));
        }
        blocks.extend(self.content.interleaved_reasoning.as_deref().map(thinking));
        for (id, name, arguments) in self.iter_tool_calls() {
            let block_start = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
            blocks.push((block_start, "input_json_delta", "partial_json", arguments));
        }
        let usage = self.usage.map(|(input, _)| json!({"input_tokens": input, "output_tokens": 1}));
        let message = json!({"model": self.model, "content": [], "stop_reason": null, "usage": usage});
        let mut events = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
        for (index, (block_start, kind, field, text)) in blocks.into_iter().enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block_start}));
            let delta = |fragment| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: fragment}});
            events.extend(split_in_half(text).map(delta));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let usage = self.usage.map(|(_, output)| json!({"output_tokens": output}));
        let stop = json!({"type": "message_delta", "delta": {"stop_reason": self.get_anthropic_stop_reason()}, "usage": usage});
        (events, vec![stop, json!({"type": "message_stop"})])
    }

    fn render_gemini_parts(&self) -> Vec<Value> {
        let mut parts: Vec<_> = split_in_half(&self.content.text).map(|fragment| json!({"text": fragment})).collect();
        let first_call_index = parts.len();
        let call =
            |(_, name, arguments)| json!({"functionCall": {"name": name, "args": parse_arguments_or_empty(arguments)}});
        parts.extend(self.iter_tool_calls().map(call));
        if let Some(reasoning_text) = &self.content.reasoning {
            if self.content.tool_calls.is_empty() {
                parts.push(json!({"text": ""}));
            }
            parts[first_call_index]["thoughtSignature"] = reasoning_text.as_str().into();
        }
        parts
    }

    fn render_gemini_chunk(&self, parts: Vec<Value>, is_last: bool) -> Value {
        let mut chunk =
            json!({"candidates": [{"content": {"role": "model", "parts": parts}}], "modelVersion": self.model});
        if is_last {
            chunk["candidates"][0]["finishReason"] =
                self.select_stop_reason(["STOP", "STOP", "MAX_TOKENS", "SAFETY"]).into();
            if let Some((input, output)) = self.usage {
                chunk["usageMetadata"] = json!({"promptTokenCount": input, "candidatesTokenCount": output});
            }
        }
        chunk
    }

    fn render_gemini_stream(&self) -> StreamEvents {
        let events = self.render_gemini_parts().into_iter().map(|part| self.render_gemini_chunk(vec![part], false));
        (events.collect(), vec![self.render_gemini_chunk(Vec::new(), true)])
    }
}
