//! Converts a JSON Schema to the subsets that providers enforce. A reply is still validated against the original.

use serde_json::{Map, Value};

const CLAUDE_STRING_FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];
const COMPOSITIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// Keywords whose value maps names to schemas.
const SCHEMA_MAPS: [&str; 3] = ["properties", "$defs", "definitions"];

/// Returns `schema` with closed objects, and with each keyword that Claude rejects moved into a description. Returns
/// `None` if that would exclude data that `schema` asks for, as with an object whose keys are free.
pub(crate) fn convert_for_claude(schema: &Value) -> Option<Value> {
    let keywords = schema.as_object()?;
    let has_type = ["type", "enum", "const", "$ref"].iter().chain(&COMPOSITIONS).any(|key| keywords.contains_key(*key));
    if !has_type || has_free_keys(schema) {
        return None;
    }
    let mut converted = Map::new();
    let mut unsupported = Map::new();
    for (keyword, value) in keywords {
        let is_supported = match keyword.as_str() {
            "type" | "enum" | "const" | "$ref" | "required" | "title" | "description" => true,
            "format" => CLAUDE_STRING_FORMATS.iter().any(|format| value == format),
            "minItems" => value == 0 || value == 1,
            _ => false,
        };
        match keyword.as_str() {
            "$schema" | "additionalProperties" => None,
            "items" => converted.insert(keyword.clone(), convert_for_claude(value)?),
            name if SCHEMA_MAPS.contains(&name) => {
                let entries = value.as_object()?.iter();
                let entries = entries.map(|(name, child)| Some((name.clone(), convert_for_claude(child)?)));
                converted.insert(keyword.clone(), entries.collect::<Option<Map<_, _>>>()?.into())
            }
            name if COMPOSITIONS.contains(&name) => {
                let variants = value.as_array()?.iter().map(convert_for_claude).collect::<Option<Vec<_>>>()?;
                converted.insert(name.replace("oneOf", "anyOf"), variants.into())
            }
            _ if is_supported => converted.insert(keyword.clone(), value.clone()),
            _ => unsupported.insert(keyword.clone(), value.clone()),
        };
    }
    if is_object_schema(schema) {
        converted.insert("additionalProperties".into(), false.into());
    }
    if !unsupported.is_empty() {
        let description = format!("{} {}", schema["description"].as_str().unwrap_or(""), Value::from(unsupported));
        converted.insert("description".into(), description.trim_start().into());
    }
    Some(converted.into())
}

/// Returns `schema` with closed objects if OpenAI's strict mode can enforce it, which needs every property to be
/// required.
pub(crate) fn convert_for_strict_mode(schema: &Value) -> Option<Value> {
    let mut converted = schema.as_object()?.clone();
    let has_type = ["type", "$ref", "anyOf"].iter().any(|keyword| converted.contains_key(*keyword));
    let unsupported = ["oneOf", "allOf", "not", "if", "uniqueItems", "prefixItems", "dependentRequired"];
    if !has_type || has_free_keys(schema) || unsupported.iter().any(|keyword| converted.contains_key(*keyword)) {
        return None;
    }
    if is_object_schema(schema) {
        let required = schema["required"].as_array()?;
        if !schema["properties"].as_object()?.keys().all(|name| required.iter().any(|entry| entry == name)) {
            return None;
        }
        converted.insert("additionalProperties".into(), false.into());
    }
    for (keyword, value) in &mut converted {
        let children: Vec<&mut Value> = match keyword.as_str() {
            "items" => vec![value],
            "anyOf" => value.as_array_mut()?.iter_mut().collect(),
            name if SCHEMA_MAPS.contains(&name) => value.as_object_mut()?.values_mut().collect(),
            _ => Vec::new(),
        };
        for child in children {
            *child = convert_for_strict_mode(child)?;
        }
    }
    Some(converted.into())
}

fn is_object_schema(schema: &Value) -> bool {
    schema["type"] == "object" || schema["type"].as_array().is_some_and(|types| types.contains(&"object".into()))
}

/// Whether `schema` describes an object whose keys are not all listed.
fn has_free_keys(schema: &Value) -> bool {
    let has_key_schema = schema["additionalProperties"].is_object() || schema.get("patternProperties").is_some();
    is_object_schema(schema)
        && (has_key_schema || schema["additionalProperties"] == true || schema.get("properties").is_none())
}
