//! Validates JSON against the JSON Schema keywords that the OpenAPI document uses.
//!
//! It is stricter than the standard, so that an incomplete schema fails: every key of an object must be described.

use std::collections::BTreeSet;

use serde_json::Value;

/// A value that does not match its schema.
#[derive(Debug, PartialEq)]
pub struct Violation {
    pub keyword: String,
    pub value: Value,
}

/// Validates `value` against `schema`, whose references resolve in `document`.
pub fn validate_json(document: &Value, schema: &Value, value: &Value) -> Result<(), Violation> {
    let described_keys = apply_schema(document, schema, value)?;
    let keys = value.as_object().into_iter().flat_map(|object| object.keys());
    match keys.filter(|_| *schema != true).find(|key| !described_keys.contains(key)) {
        Some(key) => Err(Violation { keyword: "unevaluatedProperties".into(), value: key.as_str().into() }),
        None => Ok(()),
    }
}

/// Checks each keyword of `schema`, and returns the keys of `value` that the schema describes.
fn apply_schema<'a>(document: &Value, schema: &Value, value: &'a Value) -> Result<BTreeSet<&'a String>, Violation> {
    let mut described_keys = BTreeSet::new();
    for (keyword, argument) in schema.as_object().into_iter().flatten() {
        let arguments = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
        let is_valid = match keyword.as_str() {
            "description" | "format" | "default" => true,
            "type" => arguments.iter().any(|name| has_type(value, name.as_str().unwrap())),
            "enum" | "const" => arguments.contains(value),
            "minimum" => value.as_f64().is_none_or(|number| number >= argument.as_f64().unwrap()),
            "required" => !value.is_object() || arguments.iter().all(|key| value.get(key.as_str().unwrap()).is_some()),
            "$ref" => {
                let target = document.pointer(argument.as_str().unwrap().trim_start_matches('#')).unwrap();
                described_keys.extend(apply_schema(document, target, value)?);
                true
            }
            "anyOf" | "oneOf" => {
                let matches = Vec::from_iter(arguments.iter().flat_map(|option| apply_schema(document, option, value)));
                described_keys.extend(matches.iter().flatten().copied());
                matches.len() == 1 || (keyword == "anyOf" && !matches.is_empty())
            }
            "items" => {
                for item in value.as_array().into_iter().flatten() {
                    validate_json(document, argument, item)?;
                }
                true
            }
            "properties" | "additionalProperties" => {
                for (key, field) in value.as_object().into_iter().flatten() {
                    let field_schema = match schema["properties"].get(key) {
                        Some(field_schema) if keyword == "properties" => field_schema,
                        None if keyword == "additionalProperties" => argument,
                        _ => continue,
                    };
                    validate_json(document, field_schema, field)?;
                    described_keys.insert(key);
                }
                true
            }
            _ => panic!("the schema keyword `{keyword}` is not implemented"),
        };
        if !is_valid {
            return Err(Violation { keyword: keyword.clone(), value: value.clone() });
        }
    }
    if *schema == false {
        return Err(Violation { keyword: "false".into(), value: value.clone() });
    }
    Ok(described_keys)
}

fn has_type(value: &Value, type_name: &str) -> bool {
    match value {
        Value::Null => type_name == "null",
        Value::Bool(_) => type_name == "boolean",
        Value::Number(number) => type_name == "number" || (type_name == "integer" && !number.is_f64()),
        Value::String(_) => type_name == "string",
        Value::Array(_) => type_name == "array",
        Value::Object(_) => type_name == "object",
    }
}
