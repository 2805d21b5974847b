//! The `tool-NAME` and `dynamic-tool` parts of the Vercel AI SDK's UI messages, which hold a call and its result.

use forkcast_config::to_plain_text;
use forkcast_core::{Text, ToolCall, ToolResult};
use serde_json::Value;

use crate::read::fields::{find_text, find_value, get_str, to_trimmed_text};

/// Returns the tool's name if `block` is such a part. The SDK's `tool-call` and `tool-result` blocks have no `state`.
pub(super) fn find_ui_tool_name(block: &Value) -> Option<&str> {
    let name = match get_str(block, "type") {
        "dynamic-tool" => block["toolName"].as_str()?,
        kind => kind.strip_prefix("tool-")?,
    };
    (block["state"].is_string() && block["toolCallId"].is_string()).then_some(name)
}

/// Returns the call of the tool `name` in `part`, and its result unless the call is still pending.
pub(super) fn read_ui_tool_part(part: &Value, name: &str) -> (ToolCall, Option<ToolResult>) {
    let id = Text::from(get_str(part, "toolCallId"));
    let state = get_str(part, "state");
    let text = match state {
        "output-available" => Some(to_plain_text(&part["output"])),
        "output-error" => Some(to_plain_text(&part["errorText"])),
        "output-denied" => Some(find_text(part, &["approval.reason"]).unwrap_or_else(|| "The call was denied.".into())),
        _ => None,
    };
    let is_error = state != "output-available";
    let result = text.map(|text| ToolResult { call_id: id.clone(), name: name.into(), text, is_error });
    let arguments = find_value(part, &["input", "raw_input"]).map_or_else(|| Text::from("{}"), to_trimmed_text);
    (ToolCall { id, name: name.into(), arguments }, result)
}
