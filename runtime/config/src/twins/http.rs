//! A twin's `http` table: an external bot that the user hosts.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    secrets, to_plain_text,
    toml_item::{Result, TomlItem},
};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let names = "messages|message|system|conversation";
    Regex::new(&format!(r"\$(?:\{{({names})\}}|({names})\b)")).expect("a fixed pattern compiles")
});

/// An external bot behind an HTTP endpoint that accepts and returns JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HttpBot {
    pub url: String,
    /// Values may contain `${VARIABLE}`, which is expanded on each request.
    pub headers: BTreeMap<String, String>,
    /// The body to post, with `$message`, `$messages`, `$system` and `$conversation` in its strings.
    pub request: Value,
    /// The [field path](crate::get_field) of the reply text in the response.
    pub reply: String,
    pub timeout: Duration,
}

/// Values for the placeholders in [`HttpBot::request`].
pub struct HttpTurn<'a> {
    /// The user's last message.
    pub message: &'a str,
    /// The whole history, as OpenAI chat messages.
    pub messages: &'a Value,
    pub system: &'a str,
    /// A conversation id that is unique to the run.
    pub conversation: &'a str,
}

impl HttpBot {
    /// Builds the request body for `turn`. Values are substituted into the parsed template, so they cannot change its
    /// JSON structure.
    pub fn build_request_body(&self, turn: &HttpTurn) -> Value {
        substitute_placeholders(&self.request, turn)
    }
}

fn substitute_placeholders(template: &Value, turn: &HttpTurn) -> Value {
    match template {
        Value::String(text) if text == "$messages" || text == "${messages}" => turn.messages.clone(),
        Value::String(text) => {
            Value::from(PLACEHOLDER.replace_all(text, |placeholder: &Captures| match placeholder.extract().1 {
                ["message"] => turn.message.to_owned(),
                ["messages"] => to_plain_text(turn.messages).to_string(),
                ["system"] => turn.system.to_owned(),
                [_] => turn.conversation.to_owned(),
            }))
        }
        Value::Array(items) => items.iter().map(|item| substitute_placeholders(item, turn)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), substitute_placeholders(value, turn))).collect()
        }
        other => other.clone(),
    }
}

pub(super) fn read_http_bot(table: TomlItem) -> Result<HttpBot> {
    let [url, headers, request, reply, timeout] =
        table.read_fields(["url", "headers", "request", "reply", "timeout"])?;
    let template = request.read_json()?.unwrap_or_else(|| serde_json::json!({"messages": "$messages"}));
    if !PLACEHOLDER.find_iter(&template.to_string()).any(|placeholder| placeholder.as_str().contains("message")) {
        return Err(
            request.build_error("`request` never sends what the user said; put `$message` or `$messages` in it")
        );
    }
    Ok(HttpBot {
        url: secrets::read_url(url)?.ok_or_else(|| table.build_error("`http` needs a `url`"))?,
        headers: headers.read_map(secrets::read_non_secret_value)?,
        request: template,
        reply: reply
            .read_name()?
            .ok_or_else(|| table.build_error("`http` needs `reply`: the path of the text in the response"))?,
        timeout: timeout.read_timeout()?.unwrap_or(Duration::from_secs(120)),
    })
}
