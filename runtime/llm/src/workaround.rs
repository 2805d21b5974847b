//! Rewrites of a request for a model or server that rejects one of its features, and the errors that call for each.

use std::sync::Arc;

use forkcast_core::{AssistantMessage, Message, Omission, Request};
use serde_json::{Map, Value, json};

use crate::{history::IMAGE_PLACEHOLDER, model_family::LOW_EFFORT, wire::merge_patch};

/// One rewrite. They are applied in the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Workaround {
    /// Requests one JSON document, which reports usage without `stream_options`.
    NoStreaming,
    NoImages,
    /// Replaces the effort `none`.
    LowEffort,
    /// Describes the reply's format in the system prompt instead of the API's field.
    FormatInPrompt,
    /// Moves the system prompt into the first user message.
    NoSystemRole,
    /// Leaves out earlier reasoning, whose signature the provider rejects.
    NoReasoning,
}

const UNSUPPORTED_PHRASES: [&str; 10] = [
    "not support",
    "unsupported",
    "n't support",
    "only supported",
    "not enabled",
    "not allowed",
    "unknown variant",
    "not a multimodal",
    "no endpoints found",
    "at most 0",
];

impl Workaround {
    /// Returns the workaround for a server that rejected `request` with `message`.
    pub fn select_for_error(request: &Request, message: &str) -> Option<Self> {
        let message = message.to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let is_unsupported = mentions(&UNSUPPORTED_PHRASES);
        let has_format = request.schema.is_some() || request.schema_hint.is_some() || request.is_json_mode;
        let has_reasoning = || {
            request
                .messages
                .iter()
                .any(|message| matches!(message, Message::Assistant(reply) if !reply.reasoning.is_empty()))
        };
        let format_fields = ["response_format", "schema", ".format", "structured output", "json mode", "mime type"];
        let system_names = ["system role", "'system'", "`system`", "system message", "developer instruction"];
        let is_streamed = request.extra_body.as_ref().is_none_or(|fields| !fields.contains_key("stream"));
        if mentions(&["stream_options", "include_usage"]) && is_streamed {
            Some(Self::NoStreaming)
        } else if !request.system.is_empty()
            && ((is_unsupported && mentions(&system_names))
                || mentions(&["roles must alternate", "only user and assistant"]))
        {
            Some(Self::NoSystemRole)
        } else if is_unsupported
            && mentions(&["image", "multimodal", "vision"])
            // A model that takes images can still reject one file.
            && !mentions(&["unsupported image", "image format", "mime", "media_type"])
            && request.count_images() > 0
        {
            Some(Self::NoImages)
        } else if mentions(&["signature", "encrypted_content", "encrypted content", "is bound", "binding"])
            && has_reasoning()
        {
            Some(Self::NoReasoning)
        } else if request.reasoning_effort.as_deref() == Some("none") && mentions(&["thinking", "effort", "reasoning"])
        {
            Some(Self::LowEffort)
        } else {
            (has_format && mentions(&format_fields)).then_some(Self::FormatInPrompt)
        }
    }

    /// Rewrites `request`, and returns what the model no longer receives.
    pub fn rewrite_request(self, request: &mut Request) -> Option<Omission> {
        match self {
            Self::NoStreaming => patch_extra_body(request, json!({"stream": false, "stream_options": null})),
            Self::NoImages if request.count_images() > 0 => {
                rewrite_messages(request, |message| match message {
                    Message::Image(_) => Message::new_user(IMAGE_PLACEHOLDER),
                    other => other.clone(),
                });
                return Some(Omission::Images);
            }
            Self::LowEffort if request.reasoning_effort.as_deref() == Some("none") => {
                request.reasoning_effort = Some(LOW_EFFORT.into());
                return Some(Omission::ReasoningEffort);
            }
            Self::FormatInPrompt => {
                request.describe_format_in_prompt();
                request.schema = None;
                request.schema_hint = None;
                request.is_json_mode = false;
            }
            Self::NoSystemRole if !request.system.is_empty() => {
                let system = Message::User(std::mem::take(&mut request.system));
                request.messages = [system].into_iter().chain(request.messages.iter().cloned()).collect();
                request.shared_messages += 1;
            }
            Self::NoReasoning => rewrite_messages(request, |message| match message {
                Message::Assistant(reply) => {
                    Message::Assistant(AssistantMessage { reasoning: Vec::new(), ..reply.clone() })
                }
                other => other.clone(),
            }),
            Self::NoImages | Self::LowEffort | Self::NoSystemRole => {}
        }
        None
    }
}

/// Merges `patch`, an object, into the `extra_body` of `request`. A null in `patch` stays a null, so that it removes
/// the field from the body.
pub(crate) fn patch_extra_body(request: &mut Request, patch: Value) {
    let fields: &mut Map<String, Value> = Arc::make_mut(request.extra_body.get_or_insert_default());
    for (name, value) in patch.as_object().into_iter().flatten() {
        merge_patch(fields.entry(name).or_insert(Value::Null), value);
    }
}

pub(crate) fn rewrite_messages(request: &mut Request, rewrite: impl Fn(&Message) -> Message) {
    request.messages = request.messages.iter().map(rewrite).collect();
}
