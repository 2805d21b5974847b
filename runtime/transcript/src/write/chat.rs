//! OpenAI chat messages, and forkcast's own format, which is made of them.

use forkcast_core::{Message, ToolCall, ToolSpec};
use serde_json::{Value, json};

use crate::{Conversation, ConversationEntry};

pub fn to_openai_messages<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Value {
    messages.into_iter().map(to_openai_message).collect()
}

fn to_openai_message(message: &Message) -> Value {
    let call = |call: &ToolCall| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}});
    match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Image(image) => {
            json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": image.to_url()}}]})
        }
        Message::Assistant(bot) if bot.tool_calls.is_empty() => json!({"role": "assistant", "content": bot.text}),
        Message::Assistant(bot) => {
            json!({"role": "assistant", "content": bot.text, "tool_calls": Value::from_iter(bot.tool_calls.iter().map(call))})
        }
        Message::Tool(result) => {
            json!({"role": "tool", "tool_call_id": result.call_id, "name": result.name, "content": result.text})
        }
    }
}

/// Converts `conversation` to a JSONL record in forkcast's format, which reads back as the same conversation.
pub fn to_native_record(conversation: &Conversation) -> Value {
    let Conversation { id, case, persona, expected, system, tools, timesim, messages, truth: _ } = conversation;
    let system = system.iter().map(|text| json!({"role": "system", "content": text}));
    let messages: Value = system.chain(messages.iter().map(to_native_message)).collect();
    let tool = |tool: &ToolSpec| json!({"type": "function", "function": tool});
    let tools = (!tools.is_empty()).then(|| Value::from_iter(tools.iter().map(tool)));
    let header = [
        ("case", json!(case)),
        ("persona", json!(persona)),
        ("expected", json!(expected)),
        ("tools", json!(tools)),
        ("timesim", json!(timesim)),
        ("messages", messages),
    ];
    insert_non_null_fields(json!({"id": id}), header)
}

fn to_native_message(entry: &ConversationEntry) -> Value {
    let is_error = matches!(&entry.message, Message::Tool(result) if result.is_error);
    let fields = [
        ("id", json!(entry.id)),
        ("touchpoint", json!(entry.touchpoint)),
        ("timestamp", json!(entry.timestamp)),
        ("tool_source", json!(entry.tool_source)),
        ("model", json!(entry.model)),
        ("is_injected", json!(entry.is_injected.then_some(true))),
        ("is_error", json!(is_error.then_some(true))),
    ];
    insert_non_null_fields(to_openai_message(&entry.message), fields)
}

fn insert_non_null_fields<const N: usize>(mut object: Value, fields: [(&str, Value); N]) -> Value {
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        object[name] = value;
    }
    object
}
