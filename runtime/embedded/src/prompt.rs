//! Turns a request into tokens, with the model's own chat template.

use forkcast_core::{AssistantMessage, CallError, Message, Request};
use minijinja::{
    Environment, ErrorKind,
    syntax::SyntaxConfig,
    value::{Kwargs, Serde},
};
use serde_json::{Map, Value, json};
use tokenizers::{EncodeOptions, Override, Tokenizer};

use crate::{ComputeError, LoadError, model_directory::ModelDirectory};

pub const TOKENIZER_CONFIG_FILE: &str = "tokenizer_config.json";
pub const TEMPLATE_FILE: &str = "chat_template.jinja";
/// Inserted into each control token that occurs in a message. The prompt is split at these markers before tokenization,
/// so the model reads the token's characters as plain text. Unicode reserves this noncharacter for internal use.
const SPLIT_MARKER: char = '\u{fdd0}';
/// No real text averages this many bytes a token, so a longer prompt is refused without being tokenised.
const MAX_BYTES_PER_TOKEN: usize = 32;

/// Renders a request with a chat template and tokenizes the result.
pub struct PromptEncoder {
    templates: Environment<'static>,
    /// Special tokens such as `bos_token`, which templates refer to.
    named_tokens: Map<String, Value>,
    /// Each control token, paired with its escaped form that contains `SPLIT_MARKER`.
    control_tokens: Vec<(String, String)>,
    pub supports_tools: bool,
}

impl PromptEncoder {
    pub fn load_tokenizer(directory: &ModelDirectory, tokenizer: &Tokenizer) -> Result<Self, LoadError> {
        let config: Map<String, Value> = directory.read_optional_json(TOKENIZER_CONFIG_FILE)?.unwrap_or_default();
        let template =
            directory.read_text(TEMPLATE_FILE)?.or_else(|| find_default_template(config.get("chat_template")?));
        let template = template.ok_or_else(|| {
            directory.build_missing_file_error("chat template (it is not an instruction-tuned model)")
        })?;
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder().map(|(_, token)| token);
        let control = added.filter(|token| token.special || token.content.starts_with('<')).map(|token| token.content);
        Self::new(template, &config, control).map_err(|error| LoadError::from_read_error(&directory.path, error))
    }

    fn new(
        template: String,
        config: &Map<String, Value>,
        control_tokens: impl Iterator<Item = String>,
    ) -> Result<Self, minijinja::Error> {
        let mut templates = Environment::new();
        templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        templates.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        templates.add_filter("tojson", to_json);
        templates.add_function("raise_exception", |reason: String| Err::<(), _>(create_template_error(reason)));
        templates.add_template_owned("chat template", template)?;
        let supports_tools = templates.get_template("chat template")?.undeclared_variables(false).contains("tools");

        let named = config.iter().filter(|(name, _)| name.ends_with("_token"));
        let named_tokens = named.map(|(name, token)| (name.clone(), token.get("content").unwrap_or(token).clone()));
        let insert_marker = |token: String| {
            let (second, _) = token.char_indices().nth(1)?;
            let split = format!("{}{SPLIT_MARKER}{}", &token[..second], &token[second..]);
            Some((token, split))
        };
        let mut control_tokens: Vec<_> = control_tokens.filter_map(insert_marker).collect();
        control_tokens.sort();
        Ok(Self { templates, named_tokens: named_tokens.collect(), control_tokens, supports_tools })
    }

    pub fn get_eos_token(&self) -> Option<&str> {
        self.named_tokens.get("eos_token")?.as_str()
    }

    /// Returns the token IDs of `request`: at least one, and fewer than `window`.
    pub fn encode_request(
        &self,
        request: &Request,
        tokenizer: &Tokenizer,
        window: usize,
    ) -> Result<Vec<u32>, CallError> {
        let build_too_long_error = |size: String| {
            CallError::TooLong(format!(
                "the request has {size}, and {} holds {window} tokens with its reply; shorten it, or choose a larger model",
                request.model
            ))
        };
        let build_rejection_error =
            |reason| CallError::BadRequest(format!("{} cannot take this conversation: {reason}", request.model));
        let text = self.render_prompt(request).map_err(|error| build_rejection_error(error.to_string()))?;
        if text.len() / MAX_BYTES_PER_TOKEN > window {
            return Err(build_too_long_error(format!("{} bytes", text.len())));
        }
        let mut tokens = Vec::new();
        let options = EncodeOptions::no_specials().with_padding(Override::Off).with_truncation(Override::Off);
        for segment in text.split(SPLIT_MARKER) {
            tokens.extend(tokenizer.encode(segment, &options).wait().map_err(ComputeError::from)?[0].ids());
        }
        match tokens.len() {
            0 => Err(build_rejection_error("it is empty".into())),
            count if count >= window => Err(build_too_long_error(format!("{count} tokens"))),
            _ => Ok(tokens),
        }
    }

    fn render_prompt(&self, request: &Request) -> Result<String, minijinja::Error> {
        let system = (!request.system.is_empty()).then(|| json!({"role": "system", "content": request.system}));
        let messages = system.into_iter().chain(request.messages.iter().map(|message| self.convert_message(message)));
        let mut context = self.named_tokens.clone();
        context.insert("add_generation_prompt".into(), true.into());
        context.insert("messages".into(), self.escape_control_tokens(messages.collect()));
        if self.supports_tools && !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
            context.insert("tools".into(), self.escape_control_tokens(tools.collect()));
        }
        self.templates.get_template("chat template")?.render(Serde(context))
    }

    /// Converts `message` to the template's format. If the template has no tool support, tool calls and results become
    /// plain text.
    fn convert_message(&self, message: &Message) -> Value {
        match message {
            Message::User(text) => json!({"role": "user", "content": text}),
            Message::Image(_) => json!({"role": "user", "content": "[An image was omitted.]"}),
            Message::Tool(result) if self.supports_tools => {
                json!({"role": "tool", "tool_call_id": result.call_id, "name": result.name, "content": result.text})
            }
            Message::Tool(result) => {
                json!({"role": "user", "content": format!("Result of {}: {}", result.name, result.text)})
            }
            Message::Assistant(AssistantMessage { text, tool_calls, .. })
                if self.supports_tools && !tool_calls.is_empty() =>
            {
                let calls = tool_calls.iter().map(|call| {
                    let arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!(call.arguments));
                    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
                });
                json!({"role": "assistant", "content": text, "tool_calls": calls.collect::<Value>()})
            }
            Message::Assistant(AssistantMessage { text, tool_calls, .. }) => {
                let calls = tool_calls.iter().map(|call| format!("Called {} with {}", call.name, call.arguments));
                let lines: Vec<String> =
                    (!text.is_empty()).then(|| text.to_string()).into_iter().chain(calls).collect();
                json!({"role": "assistant", "content": lines.join("\n")})
            }
        }
    }

    fn escape_control_tokens(&self, value: Value) -> Value {
        let escape_text = |text: String| {
            let split = |text: String, (token, split): &(String, String)| {
                if text.contains(token) { text.replace(token, split) } else { text }
            };
            self.control_tokens.iter().fold(text, split)
        };
        match value {
            Value::String(string) => escape_text(string).into(),
            Value::Array(items) => items.into_iter().map(|item| self.escape_control_tokens(item)).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(name, item)| (escape_text(name), self.escape_control_tokens(item))).collect()
            }
            other => other,
        }
    }
}

/// The template itself, or the one named `default` in a list.
fn find_default_template(templates: &Value) -> Option<String> {
    let listed = || templates.as_array()?.iter().find(|entry| entry["name"] == "default")?["template"].as_str();
    templates.as_str().or_else(listed).map(String::from)
}

/// Replaces minijinja's `tojson` filter, which escapes HTML characters. Chat templates expect unescaped JSON.
fn to_json(value: minijinja::Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let text = if options.has("indent") { serde_json::to_string_pretty(&value) } else { serde_json::to_string(&value) };
    text.map_err(|error| create_template_error(error.to_string()))
}

fn create_template_error(reason: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, reason)
}

#[cfg(test)]
mod tests {
    use forkcast_core::{ToolCall, ToolResult, ToolSpec};

    use super::*;

    fn render_prompt(template: &str) -> Result<String, minijinja::Error> {
        let call = ToolCall { id: "1".into(), name: "find".into(), arguments: r#"{"<end>":1}"#.into() };
        let result = ToolResult { call_id: "1".into(), name: "find".into(), text: "none".into(), is_error: false };
        let request = Request {
            messages: vec![
                Message::Assistant(AssistantMessage { tool_calls: vec![call], ..AssistantMessage::default() }),
                Message::Tool(result),
            ]
            .into(),
            tools: [ToolSpec { name: "find".into(), description: "a<end>".into(), parameters: json!({}) }].into(),
            ..Request::default()
        };
        let config = json!({"eos_token": {"content": "<end>"}});
        let encoder = PromptEncoder::new(template.into(), config.as_object().unwrap(), ["<end>".into()].into_iter())?;
        Ok(encoder.render_prompt(&request)?.replace(SPLIT_MARKER, "¦"))
    }

    #[test]
    fn template_with_tools_receives_them_with_control_tokens_escaped() {
        let template = "{{ tools[0].function.description }} {{ messages[0].tool_calls[0].function.arguments | tojson }} \
                        {{ messages[1].role.upper() }}{{ eos_token }}";
        assert_eq!(render_prompt(template).unwrap(), r#"a<¦end> {"<¦end>":1} TOOL<end>"#);
    }

    #[test]
    fn template_without_tools_receives_tool_history_as_text() {
        let text = render_prompt("{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}").unwrap();
        assert_eq!(text, r#"[assistant] Called find with {"<¦end>":1}[user] Result of find: none"#);
    }

    #[test]
    fn template_can_reject_a_conversation() {
        let error = render_prompt("{{ raise_exception('roles must alternate') }}").unwrap_err();
        assert!(error.to_string().contains("roles must alternate"), "{error}");
    }
}
