//! Finds, before any call, the call settings that a model is known to refuse.

use forkcast_core::CallSettings;
use forkcast_llm::ModelSettings;

/// Returns one note for each of the resolved `settings` that will not reach its model as written.
pub fn describe_unsupported_settings(settings: &CallSettings) -> Vec<String> {
    let Some(model) = &settings.model else { return Vec::new() };
    let mut sent = ModelSettings {
        temperature: settings.temperature,
        top_p: None,
        reasoning_effort: settings.reasoning_effort.as_deref(),
        max_output_tokens: settings.max_output_tokens.unwrap_or(u32::MAX),
    };
    let names = sent.adapt_to_model(model).into_iter().filter_map(|omission| omission.get_setting_name());
    let describe_setting = |name: &str| match sent.reasoning_effort.filter(|_| name == "reasoning_effort") {
        Some(effort) => format!("`{model}` does not accept this `{name}` and runs at `{effort}` instead"),
        None => format!(
            "`{model}` does not accept this `{name}` and runs without it, so twins that differ only in it are identical"
        ),
    };
    names.map(describe_setting).collect()
}
