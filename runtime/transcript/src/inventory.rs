//! Counts the touchpoints and tools in a set of conversations.

use std::{cmp::Reverse, collections::BTreeMap, fmt, sync::Arc};

use forkcast_config::fold_text;
use forkcast_core::{Text, ToolSpec};
use serde_json::{Map, Value, json};

use crate::Conversation;

const MAX_LISTED: usize = 40;

/// Displays as the lists that a user needs when no trigger matched.
#[derive(Clone, Debug, Default)]
pub struct ConversationInventory {
    pub conversation_count: usize,
    /// By folded label: its first spelling, and how often it occurs.
    touchpoints: BTreeMap<String, (Text, usize)>,
    tools: BTreeMap<Text, ToolUsage>,
}

#[derive(Clone, Debug, Default)]
struct ToolUsage {
    call_count: usize,
    /// The schema of the arguments of all those calls.
    schema: Map<String, Value>,
}

impl ConversationInventory {
    /// Whether any message has a touchpoint.
    pub fn has_touchpoints(&self) -> bool {
        !self.touchpoints.is_empty()
    }

    pub fn add_conversation(&mut self, conversation: &Conversation) {
        self.conversation_count += 1;
        for entry in &conversation.messages {
            if let Some(label) = &entry.touchpoint {
                self.touchpoints.entry(fold_text(label)).or_insert_with(|| (label.clone(), 0)).1 += 1;
            }
            for call in entry.get_tool_calls() {
                let tool = self.tools.entry(call.name.clone()).or_default();
                tool.call_count += 1;
                let arguments = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
                widen_schema(&mut tool.schema, &arguments.unwrap_or_else(|| json!({})));
            }
        }
    }

    /// Definitions for every tool that was called, sorted by name. An argument is required if every call gave it.
    pub fn infer_tool_specs(&self) -> Arc<[ToolSpec]> {
        let spec = |(name, tool): (&Text, &ToolUsage)| ToolSpec {
            name: name.clone(),
            description: name.replace(['_', '-'], " ").into(),
            parameters: tool.schema.clone().into(),
        };
        self.tools.iter().map(spec).collect()
    }
}

/// Extends `schema` to describe `value` too. If calls disagree about a type, the first is kept, because not every
/// provider accepts a union.
fn widen_schema(schema: &mut Map<String, Value>, value: &Value) {
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    if *schema.entry("type").or_insert_with(|| kind.into()) != kind {
        return;
    }
    if let Value::Array(items) = value
        && let Value::Object(item_schema) = schema.entry("items").or_insert_with(|| json!({}))
    {
        for item in items {
            widen_schema(item_schema, item);
        }
    }
    let Value::Object(fields) = value else { return };
    if let Value::Object(properties) = schema.entry("properties").or_insert_with(|| json!({})) {
        for (name, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
            if let Value::Object(property) = properties.entry(name).or_insert_with(|| json!({})) {
                widen_schema(property, field);
            }
        }
    }
    if let Value::Array(required) = schema.entry("required").or_insert_with(|| fields.keys().cloned().collect()) {
        required.retain(|name| name.as_str().and_then(|name| fields.get(name)).is_some_and(|field| !field.is_null()));
    }
}

impl fmt::Display for ConversationInventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let touchpoints = format_counts(self.touchpoints.values().map(|(label, count)| (label, *count)).collect());
        let tools = format_counts(self.tools.iter().map(|(name, tool)| (name, tool.call_count)).collect());
        write!(f, "touchpoints:{touchpoints}\ntools:{tools}")
    }
}

fn format_counts(mut counts: Vec<(&Text, usize)>) -> String {
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let line = |(name, count): &(&Text, usize)| format!("\n  {} ({count})", name.replace(char::is_control, " "));
    let lines: String = counts.iter().take(MAX_LISTED).map(line).collect();
    match counts.len() {
        0 => " none".into(),
        1..=MAX_LISTED => lines,
        total_count => format!("{lines}\n  and {} more", total_count - MAX_LISTED),
    }
}
