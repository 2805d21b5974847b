//! A request's hash. Journals store it, so the hashed bytes must never change.

use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{
    call::{Request, ToolChoice},
    message::{ImageSource, Message},
};

impl Request {
    /// Hashes every field except `shared_messages`, which does not affect the reply, and derived data: `schema_hint`,
    /// which restates the prompt, and earlier replies' block order and prefix hashes.
    pub fn compute_digest(&self) -> u64 {
        let Self {
            model,
            system,
            messages,
            tools,
            max_output_tokens,
            temperature,
            reasoning_effort,
            shared_messages: _,
            schema,
            schema_hint: _,
            is_json_mode,
            extra_body,
            tool_choice,
            parallel_tool_calls,
            stop_sequences,
            top_p,
        } = self;
        let mut hasher = RequestHasher(Xxh3Default::new());
        hasher.write_str(model).write_str(system).write_len(messages.len());
        for message in messages.iter() {
            hasher.write_message(message);
        }
        hasher.write_len(tools.len());
        for tool in tools.iter() {
            hasher.write_str(&tool.name).write_str(&tool.description).write_json(&tool.parameters);
        }
        hasher.write_u64((*max_output_tokens).into());
        hasher.write_bool(temperature.is_some()).write_u64(temperature.unwrap_or(0.0).to_bits());
        hasher.write_bool(reasoning_effort.is_some()).write_str(reasoning_effort.as_deref().unwrap_or(""));
        // A field at its default adds no bytes, so a request that does not use it keeps its stored digest.
        if let Some(schema) = schema {
            hasher.write_str("schema").write_json(schema);
        }
        if *is_json_mode {
            hasher.write_str("json_mode");
        }
        for (name, value) in extra_body.iter().flat_map(|fields| fields.iter()) {
            hasher.write_str("extra_body").write_str(name).write_json(value);
        }
        match tool_choice {
            ToolChoice::Auto => &mut hasher,
            ToolChoice::None => hasher.write_str("no_tool"),
            ToolChoice::Required => hasher.write_str("any_tool"),
            ToolChoice::Named(name) => hasher.write_str("named_tool").write_str(name),
        };
        if let Some(is_parallel) = parallel_tool_calls {
            hasher.write_str("parallel_tool_calls").write_bool(*is_parallel);
        }
        for sequence in stop_sequences.iter() {
            hasher.write_str("stop").write_str(sequence);
        }
        if let Some(top_p) = top_p {
            hasher.write_str("top_p").write_u64(top_p.to_bits());
        }
        hasher.0.digest()
    }
}

/// Numbers are hashed as 8 little-endian bytes. Strings and lists are prefixed with their length, and enum variants
/// with a tag.
struct RequestHasher(Xxh3Default);

impl RequestHasher {
    fn write_u64(&mut self, number: u64) -> &mut Self {
        self.0.update(&number.to_le_bytes());
        self
    }

    fn write_len(&mut self, count: usize) -> &mut Self {
        self.write_u64(count as u64)
    }

    fn write_bool(&mut self, flag: bool) -> &mut Self {
        self.write_u64(flag.into())
    }

    fn write_str(&mut self, text: &str) -> &mut Self {
        self.write_len(text.len()).0.update(text.as_bytes());
        self
    }

    fn write_message(&mut self, message: &Message) -> &mut Self {
        match message {
            Message::User(text) => self.write_u64(0).write_str(text),
            Message::Assistant(assistant) => {
                self.write_u64(1).write_str(&assistant.text).write_len(assistant.tool_calls.len());
                for call in &assistant.tool_calls {
                    self.write_str(&call.id).write_str(&call.name).write_str(&call.arguments);
                }
                self.write_len(assistant.reasoning.len());
                assistant
                    .reasoning
                    .iter()
                    .fold(self, |hasher, reasoning| hasher.write_str(&reasoning.origin).write_str(&reasoning.block))
            }
            Message::Tool(result) => self
                .write_u64(2)
                .write_str(&result.call_id)
                .write_str(&result.name)
                .write_str(&result.text)
                .write_bool(result.is_error),
            Message::Image(image) => match &image.source {
                ImageSource::Base64(data) => self.write_u64(3).write_str(&image.media_type).write_str(data),
                ImageSource::Url(url) => self.write_u64(4).write_str(&image.media_type).write_str(url),
            },
        }
    }

    /// Hashes `value` structurally, because a library's serialized form may change between versions.
    fn write_json(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.write_u64(0),
            Value::Bool(flag) => self.write_u64(1).write_bool(*flag),
            Value::Number(number) => self.write_u64(2).write_u64(number.as_f64().unwrap_or(0.0).to_bits()),
            Value::String(text) => self.write_u64(3).write_str(text),
            Value::Array(items) => items.iter().fold(self.write_u64(4).write_len(items.len()), Self::write_json),
            Value::Object(fields) => (fields.iter())
                .fold(self.write_u64(5).write_len(fields.len()), |hasher, (name, value)| {
                    hasher.write_str(name).write_json(value)
                }),
        }
    }
}
