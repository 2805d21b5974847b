//! Changes a request for a twin, in the request's own protocol.

mod reasoning;
mod settings;
mod system_prompt;

use forkcast_core::{Api, MaxTokensField, Text};
use regex::Regex;

use crate::{
    error::TranslationError, history::ResponseHistory, json_body::BodyEditor, request::ProgramRequest, route::Route,
};

/// What to change in a program's model calls.
#[derive(Clone, Debug, Default)]
pub struct RequestEdits {
    /// The model's name, without a provider.
    pub model: Option<Text>,
    /// Replaces the system prompt.
    pub system: Option<Text>,
    /// Patterns and their replacements, applied in order to the system prompt. A replacement is literal text.
    pub replacements: Vec<(Regex, String)>,
    pub output_limit: Option<u32>,
    /// The provider's setting. By default, the field follows the model's name.
    pub max_tokens_field: Option<MaxTokensField>,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<Text>,
    /// Asks a Chat stream for its usage. If the program did not ask, it does not receive that chunk.
    pub requests_usage: bool,
}

impl RequestEdits {
    /// Returns `system` after these edits.
    pub fn edit_system(&self, system: &str) -> String {
        self.apply_replacements(self.system.as_deref().unwrap_or(system))
    }

    /// Whether [`ProgramRequest::apply_edits`] can make these edits in `api`. Anthropic and Gemini express a reasoning
    /// effort differently for each model, so such a request is decoded and encoded again.
    pub fn is_applicable(&self, api: Api) -> bool {
        self.reasoning_effort.is_none() || matches!(api, Api::OpenAiChat | Api::OpenAiResponses)
    }

    fn apply_replacements(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (pattern, replacement) in &self.replacements {
            text = pattern.replace_all(&text, regex::NoExpand(replacement)).into_owned();
        }
        text
    }

    fn has_system_edits(&self) -> bool {
        self.system.is_some() || !self.replacements.is_empty()
    }
}

impl ProgramRequest {
    /// Returns the request to send upstream. Values that `edits` does not concern keep their bytes. Only model calls
    /// are edited, because another embedding model would not match stored vectors.
    pub fn apply_edits(&self, edits: &RequestEdits, history: &ResponseHistory) -> Result<Self, TranslationError> {
        let Route::Generate(api) = self.get_route() else { return Ok(self.clone()) };
        if !edits.is_applicable(api) {
            return Err(TranslationError::Unsupported { feature: "a changed `reasoning_effort`".into() });
        }
        let mut body = BodyEditor::new(&self.body);
        let mut target = self.target.clone();
        let has_foreign_response = history.has_replayed_response || history.has_synthetic_response;
        // The twin's provider may not store responses, and does not have those of the source.
        if api == Api::OpenAiResponses && (has_foreign_response || edits.model.is_some() || edits.has_system_edits()) {
            if !body.parse_field("conversation")?.is_null() {
                return Err(TranslationError::StoredConversation);
            }
            history.expand_references(&mut body)?;
        }

        let new_model = edits.model.as_deref().filter(|&model| Some(model) != self.get_model());
        match (new_model, self.target.split_model_path()) {
            (Some(model), Some([start, _, end])) => {
                target.path = format!("{start}{}{end}", model.trim_start_matches("models/"));
            }
            (Some(model), None) => body.set_field("model", model),
            (None, _) => {}
        }
        let is_system_changed = edits.has_system_edits() && system_prompt::edit_system_prompt(api, &mut body, edits)?;
        settings::apply_settings(self, &mut body, edits, new_model)?;
        let change = reasoning::PrefixChange { is_model_changed: new_model.is_some(), is_system_changed };
        reasoning::remove_invalid_reasoning(api, &mut body, history, change)?;

        let hides_usage_chunk = edits.requests_usage && self.lacks_usage_option();
        if hides_usage_chunk {
            body.set_nested_field("stream_options", "include_usage", true)?;
        }
        let body = body.into_body(self.get_body().len() + 256).map_or_else(|| self.body.clone(), Into::into);
        let mut edited = Self::new(target, self.headers.clone(), body);
        edited.hides_usage_chunk = hides_usage_chunk || self.hides_usage_chunk;
        Ok(edited)
    }
}
