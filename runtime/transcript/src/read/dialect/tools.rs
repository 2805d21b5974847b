//! Tool definitions as providers and tracers log them.

use std::sync::Arc;

use forkcast_config::{parse_json, parse_tool_specs};
use forkcast_core::ToolSpec;
use serde_json::{Value, json};

use crate::{
    TranscriptError,
    read::fields::{decode_json_string, find_value, list_items},
};

/// Parses `tools`: a list of definitions in any provider's form, or that list as JSON text. A tool that the provider
/// runs, such as its web search, has no name and is left out.
pub(in crate::read) fn read_tool_definitions(tools: &Value) -> Result<Arc<[ToolSpec]>, TranscriptError> {
    let parsed = tools.as_str().map(parse_json).transpose().map_err(TranscriptError::ToolsJson)?;
    let tools = parsed.as_ref().unwrap_or(tools);
    let mut definitions = Vec::new();
    for tool in list_items(tools.get("tools").unwrap_or(tools)) {
        let tool = decode_json_string(tool);
        let group = find_value(&tool, &["function_declarations", "tools"]).unwrap_or(&tool);
        definitions.extend(list_items(group).iter().filter_map(convert_definition));
    }
    parse_tool_specs(&definitions.into()).map_err(TranscriptError::InvalidTools)
}

fn convert_definition(tool: &Value) -> Option<Value> {
    let function = find_value(tool, &["function", "tool_spec"]).filter(|function| function.is_object()).unwrap_or(tool);
    let name = find_value(function, &["name"]);
    let is_function = tool["type"] == "function" || find_value(function, &["description", "parameters"]).is_some();
    if name.is_none() && !is_function {
        return None;
    }
    let schema =
        find_value(function, &["parameters", "parameters_json_schema", "input_schema"]).map(decode_json_string);
    // Bedrock wraps the schema in `json`.
    let mut schema = schema.map(|schema| schema.get("json").unwrap_or(&schema).clone());
    if tool["type"] == "custom" && schema.is_none() {
        schema = Some(json!({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}));
    }
    if let Some(schema) = schema.as_mut().filter(|schema| schema["type"] == "OBJECT") {
        lowercase_types(schema);
    }
    Some(json!({"name": name, "description": function["description"], "parameters": schema}))
}

/// Converts Gemini's schema dialect to JSON Schema: its types are in capitals, and its SDK writes unset keys as null.
fn lowercase_types(schema: &mut Value) {
    match schema {
        Value::Array(items) => {
            for item in items {
                lowercase_types(item);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            for (key, value) in fields {
                match value {
                    Value::String(kind) if key == "type" => kind.make_ascii_lowercase(),
                    nested => lowercase_types(nested),
                }
            }
        }
        _ => {}
    }
}
