//! Parses the tool calls in a reply, in the two formats that Llama-family models use.

use forkcast_core::{AssistantMessage, ToolCall};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct RawToolCall {
    name: String,
    #[serde(alias = "parameters")]
    arguments: Value,
}

/// Parses `reply`. Calls are JSON objects in `<tool_call>` tags, or one such object as the whole reply; anything else
/// stays text. `turn` makes the call IDs unique within a conversation.
pub fn parse_tool_calls(reply: &str, turn: usize) -> AssistantMessage {
    let (text, calls_text) = match reply.split_once("<tool_call>") {
        Some((text, calls)) => (text, calls),
        None => ("", reply),
    };
    let parse_call = |(index, json): (usize, &str)| {
        let RawToolCall { name, arguments } =
            serde_json::from_str(json.trim().trim_end_matches("</tool_call>")).ok()?;
        let id = format!("call_{turn}_{index}").into();
        Some(ToolCall { id, name: name.into(), arguments: arguments.to_string().into() })
    };
    match calls_text.split("<tool_call>").enumerate().map(parse_call).collect() {
        Some(tool_calls) => AssistantMessage { text: text.trim().into(), tool_calls, ..AssistantMessage::default() },
        None => AssistantMessage { text: reply.into(), ..AssistantMessage::default() },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarize_reply(reply: &str) -> String {
        let AssistantMessage { text, tool_calls, .. } = parse_tool_calls(reply, 3);
        tool_calls
            .iter()
            .fold(text.to_string(), |all, call| format!("{all}|{} {} {}", call.id, call.name, call.arguments))
    }

    #[test]
    fn calls_are_parsed_in_both_formats_and_other_replies_stay_text() {
        let tagged = "On it.\n<tool_call>\n{\"name\": \"a\", \"arguments\": {\"x\": 1}}\n</tool_call>\n\
                      <tool_call>{\"name\": \"b\", \"arguments\": {}}</tool_call>";
        assert_eq!(summarize_reply(tagged), r#"On it.|call_3_0 a {"x":1}|call_3_1 b {}"#);
        assert_eq!(summarize_reply(r#"{"name": "a", "parameters": {}}"#), "|call_3_0 a {}");
        for text in ["Hello", r#"{"name": "a"}"#, "<tool_call>{\"name\": "] {
            assert_eq!(summarize_reply(text), text);
        }
    }
}
