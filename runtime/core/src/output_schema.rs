//! The `schema` call setting: a JSON Schema that a model's final reply must satisfy.

use serde_json::Value;

use crate::{call::Request, truncate::truncate_middle};

/// A validation error quotes the offending value, which can be as long as the reply.
const MAX_CAUSE_BYTES: usize = 300;

/// Why a value cannot be used as `schema`.
#[derive(Debug, thiserror::Error)]
pub enum InvalidSchemaError {
    #[error("`schema` must be a JSON object, such as {{\"type\": \"object\", \"properties\": {{…}}}}")]
    NotAnObject,
    #[error(
        "`schema` has none of `type`, `properties`, `enum`, `const`, `anyOf`, `oneOf`, `allOf` and `$ref`, so it accepts \
         every reply. Give the JSON Schema itself, not an example or an API's wrapper around it"
    )]
    Unconstrained,
    #[error("`schema` is not a valid JSON Schema: {0}")]
    Invalid(String),
}

/// Why a reply does not satisfy its `schema`.
#[derive(Debug, thiserror::Error)]
pub enum SchemaViolation {
    #[error("the reply is not JSON, which `schema` requires: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("the reply does not match `schema` at `{pointer}`: {cause}")]
    Mismatch { pointer: String, cause: String },
    #[error(transparent)]
    InvalidSchema(#[from] InvalidSchemaError),
}

impl Request {
    /// Appends the required format of the reply, if there is one, to the system prompt.
    pub fn describe_format_in_prompt(&mut self) {
        let instruction = match &self.schema {
            Some(schema) => format!("Your final reply must be only JSON that matches this JSON Schema:\n{schema}"),
            None if self.is_json_mode => "Your final reply must be only a JSON object.".into(),
            None => return,
        };
        self.system = format!("{}\n\n{instruction}", self.system).trim_start().into();
    }
}

/// Checks that `schema` is a self-contained JSON Schema that constrains its instances.
pub fn check_schema(schema: &Value) -> Result<(), InvalidSchemaError> {
    let keywords = schema.as_object().ok_or(InvalidSchemaError::NotAnObject)?;
    let constraints = ["type", "properties", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"];
    if !constraints.iter().any(|keyword| keywords.contains_key(*keyword)) {
        return Err(InvalidSchemaError::Unconstrained);
    }
    compile_schema(schema).map(drop)
}

/// Returns the JSON text of `reply` if it satisfies `schema`.
pub fn validate_reply<'a>(schema: &Value, reply: &'a str) -> Result<&'a str, SchemaViolation> {
    let json = strip_code_fence(reply);
    let instance: Value = serde_json::from_str(json)?;
    match compile_schema(schema)?.validate(&instance) {
        Ok(()) => Ok(json),
        Err(error) => Err(SchemaViolation::Mismatch {
            pointer: format!("${}", error.instance_path()),
            cause: truncate_middle(&error.to_string(), MAX_CAUSE_BYTES).into(),
        }),
    }
}

/// Trims `text`, and removes a Markdown code fence that encloses all of it.
pub fn strip_code_fence(text: &str) -> &str {
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.and_then(|block| block.split_once('\n')).map_or(text, |(_, code)| code.trim())
}

fn compile_schema(schema: &Value) -> Result<jsonschema::Validator, InvalidSchemaError> {
    jsonschema::validator_for(schema).map_err(|error| InvalidSchemaError::Invalid(error.to_string()))
}
