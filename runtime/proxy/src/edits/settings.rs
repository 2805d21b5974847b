//! Sets a request's output limit, temperature and reasoning effort.

use forkcast_core::{Api, MaxTokensField};
use forkcast_llm::MIN_OUTPUT_TOKENS;

use super::RequestEdits;
use crate::{json_body::BodyEditor, request::ProgramRequest};

const MIN_THINKING_BUDGET: u32 = 1024;

/// `new_model` is the twin's model, if it is not the program's.
pub(super) fn apply_settings(
    request: &ProgramRequest,
    body: &mut BodyEditor,
    edits: &RequestEdits,
    new_model: Option<&str>,
) -> serde_json::Result<()> {
    let api = request.get_api();
    let generation_config = body.select_name("generationConfig", "generation_config");
    match (edits.temperature, api) {
        (None, _) => {}
        (Some(temperature), Api::Gemini) => body.set_nested_field(generation_config, "temperature", temperature)?,
        (Some(temperature), _) => body.set_field("temperature", temperature),
    }
    match (edits.reasoning_effort.as_deref(), api) {
        (None, _) => {}
        (Some(effort), Api::OpenAiResponses) => body.set_nested_field("reasoning", "effort", effort)?,
        (Some(effort), _) => body.set_field("reasoning_effort", effort),
    }
    match (edits.output_limit, api) {
        (_, Api::OpenAiChat) => set_chat_limit(request, body, edits, new_model)?,
        (None, _) => {}
        (Some(limit), Api::OpenAiResponses) => body.set_field("max_output_tokens", limit.max(MIN_OUTPUT_TOKENS)),
        (Some(limit), Api::Gemini) => body.set_nested_field(generation_config, "maxOutputTokens", limit)?,
        (Some(limit), _) => set_anthropic_limit(body, limit)?,
    }
    Ok(())
}

/// OpenAI's reasoning models reject `max_tokens`, and other servers ignore `max_completion_tokens`. The program's choice
/// of field is therefore kept only for the program's model.
fn set_chat_limit(
    request: &ProgramRequest,
    body: &mut BodyEditor,
    edits: &RequestEdits,
    new_model: Option<&str>,
) -> serde_json::Result<()> {
    let program_limit = request.get_output_limit();
    let Some(limit) = edits.output_limit.or(new_model.and(program_limit)) else { return Ok(()) };
    let names = ["max_tokens", "max_completion_tokens"];
    if new_model.is_none() && program_limit.is_some() {
        for name in names {
            if body.parse_field(name)?.is_number() {
                body.set_field(name, limit);
            }
        }
        return Ok(());
    }
    let is_openai_model = matches!(
        new_model.or(request.get_model()).unwrap_or_default().as_bytes(),
        [b'g', b'p', b't', b'-', b'0'..=b'9', ..] | [b'o', b'1'..=b'9', ..]
    );
    let uses_new_name = edits.max_tokens_field.map_or(is_openai_model, |field| field != MaxTokensField::MaxTokens);
    body.remove_field(names[usize::from(!uses_new_name)]);
    body.set_field(names[usize::from(uses_new_name)], limit);
    Ok(())
}

/// A thinking budget must stay below the output limit.
fn set_anthropic_limit(body: &mut BodyEditor, limit: u32) -> serde_json::Result<()> {
    body.set_field("max_tokens", limit);
    if body.parse_field("thinking")?["budget_tokens"].as_u64() >= Some(limit.into()) {
        match limit / 2 {
            budget @ MIN_THINKING_BUDGET.. => body.set_nested_field("thinking", "budget_tokens", budget)?,
            _ => body.remove_field("thinking"),
        }
    }
    Ok(())
}
