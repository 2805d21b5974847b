//! Requests to Gemini's `generateContent`. Every field name can be in camel case or in snake case.

use forkcast_core::{Image, ImageSource, Request, ToolChoice, ToolSpec};
use serde_json::{Map, Value, json};

use super::{
    message_builder::{Content, MessageBuilder},
    settings::{build_tool_spec, build_unsupported_error, convert_budget_to_effort, decode_common_setting, get_string},
};
use crate::{
    error::TranslationError,
    json_body::{get_field, list_items, to_snake_case},
};

/// Keywords of Gemini's schema dialect whose integer value is written as a string.
const COUNT_KEYWORDS: [&str; 6] = ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];

pub(super) fn decode_setting(name: &str, value: &Value, request: &mut Request) -> Result<(), TranslationError> {
    match &*to_snake_case(name) {
        _ if value.is_null() => {}
        "generation_config" | "tool_config" | "thinking_config" => {
            for (name, value) in value.as_object().into_iter().flatten() {
                decode_setting(name, value, request)?;
            }
        }
        "tools" => request.tools = decode_tools(value)?.into(),
        "function_calling_config" => decode_calling_config(value, request),
        "response_mime_type" if value == "text/plain" => {}
        "response_mime_type" if value == "application/json" => request.is_json_mode = true,
        "response_json_schema" => request.schema = Some(value.clone().into()),
        "response_schema" => request.schema = Some(convert_schema(value).into()),
        // A budget of -1 leaves the amount to the model.
        "thinking_budget" => request.reasoning_effort = value.as_u64().map(convert_budget_to_effort),
        "thinking_level" => request.reasoning_effort = value.as_str().map(|level| level.to_lowercase().into()),
        "include_thoughts" => {}
        name => decode_common_setting(name, value, request)?,
    }
    Ok(())
}

fn decode_tools(tools: &Value) -> Result<Vec<ToolSpec>, TranslationError> {
    let mut specs = Vec::new();
    for (kind, declarations) in list_items(tools).iter().filter_map(Value::as_object).flatten() {
        if to_snake_case(kind) != "function_declarations" {
            return Err(build_unsupported_error(format!("the `{kind}` tool")));
        }
        for declaration in list_items(declarations) {
            let parameters = match get_field(declaration, "parametersJsonSchema") {
                Value::Null => convert_schema(&declaration["parameters"]),
                schema => schema.clone(),
            };
            specs.push(build_tool_spec(declaration, parameters));
        }
    }
    Ok(specs)
}

fn decode_calling_config(config: &Value, request: &mut Request) {
    let allowed_names = list_items(get_field(config, "allowedFunctionNames"));
    request.tool_choice = match (&*get_string(config, "mode").to_uppercase(), allowed_names) {
        ("NONE", _) => ToolChoice::None,
        ("ANY", [Value::String(name)]) => ToolChoice::Named(name.as_str().into()),
        ("ANY", _) => ToolChoice::Required,
        _ => ToolChoice::Auto,
    };
    if !allowed_names.is_empty() {
        let is_allowed = |tool: &&ToolSpec| allowed_names.iter().any(|name| name.as_str() == Some(&*tool.name));
        request.tools = request.tools.iter().filter(is_allowed).cloned().collect();
    }
}

/// Converts Gemini's dialect of OpenAPI schemas to JSON Schema.
fn convert_schema(schema: &Value) -> Value {
    let Some(fields) = schema.as_object() else { return schema.clone() };
    let mut converted = Map::new();
    for (name, value) in fields {
        let snake_case_name = to_snake_case(name);
        let count_keyword = COUNT_KEYWORDS.into_iter().find(|keyword| to_snake_case(keyword) == snake_case_name);
        let (name, value) = match (&*snake_case_name, value) {
            ("nullable" | "property_ordering", _) => continue,
            ("type", Value::String(kind)) if schema["nullable"] == true => {
                ("type", json!([kind.to_lowercase(), "null"]))
            }
            ("type", Value::String(kind)) => ("type", kind.to_lowercase().into()),
            ("items", _) => ("items", convert_schema(value)),
            ("additional_properties", _) => ("additionalProperties", convert_schema(value)),
            ("any_of", Value::Array(options)) => ("anyOf", options.iter().map(convert_schema).collect()),
            ("properties", Value::Object(properties)) => {
                ("properties", properties.iter().map(|(name, schema)| (name.clone(), convert_schema(schema))).collect())
            }
            _ => {
                let count = count_keyword.and(value.as_str()).and_then(|text| text.parse::<u64>().ok());
                (count_keyword.unwrap_or(name), count.map_or_else(|| value.clone(), Value::from))
            }
        };
        converted.insert(name.into(), value);
    }
    converted.into()
}

pub(super) fn decode_item(item: &Value, builder: &mut MessageBuilder) {
    for part in list_items(&item["parts"]).iter().filter(|part| part["thought"] != true) {
        let (call, result) = (get_field(part, "functionCall"), get_field(part, "functionResponse"));
        if call.is_object() {
            builder.add_tool_call(get_string(call, "id"), get_string(call, "name"), &call["args"]);
        } else if result.is_object() {
            decode_function_response(result, builder);
        } else {
            let mut content = Content::default();
            read_part(part, &mut content, builder);
            match get_string(item, "role") {
                // A chat session stores each chunk of a streamed reply as an item of its own.
                "model" => builder.add_assistant_content(content, ""),
                _ => builder.add_user_content(content),
            }
        }
    }
}

fn read_part(part: &Value, content: &mut Content, builder: &mut MessageBuilder) {
    let blob = get_field(part, "inlineData");
    let media_type = get_field(blob, "mimeType").as_str().unwrap_or_default();
    if let Some(text) = part["text"].as_str() {
        content.texts.push(text.into());
    } else if media_type.starts_with("image/") {
        // Google's SDK uses the URL-safe alphabet, which other providers reject.
        let data = get_string(blob, "data").replace('-', "+").replace('_', "/");
        content.images.push(Image { media_type: media_type.into(), source: ImageSource::Base64(data.into()) });
    } else {
        let names = part.as_object().into_iter().flatten().filter(|(_, value)| value.is_object()).map(|(name, _)| name);
        content.texts.extend(names.map(|name| builder.reject_feature(&format!("`{name}` content"))));
    }
}

/// A result must be an object, so SDKs wrap a tool's text in one field.
fn decode_function_response(result: &Value, builder: &mut MessageBuilder) {
    let response = &result["response"];
    let only_field = response.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter().next());
    let wrapped = only_field.filter(|(name, _)| matches!(name.as_str(), "output" | "result" | "return_value"));
    let value = wrapped.map_or(response, |(_, value)| value);
    let mut content = Content::from_text(value.as_str().map_or_else(|| value.to_string(), String::from));
    for part in list_items(&result["parts"]) {
        read_part(part, &mut content, builder);
    }
    let is_error = only_field.is_some_and(|(name, _)| name == "error");
    builder.add_tool_result(get_string(result, "id"), get_string(result, "name"), content, is_error);
}
