//! Groups of settings that can be set on both the graph and a node.

use std::{sync::Arc, time::Duration};

use forkcast_core::{CallSettings, Caps, OnLength, Text, check_schema, find_closest_match};
use serde_json::Value;

use super::attribute_reader::AttributeReader;
use crate::{
    Backoff, Diagnostic, Severity, ToolHooks, ToolSelection,
    keywords::{CriticInputScope, Fidelity, OnExhaustion, OnFailure},
    names, parse_cost, parse_tokens,
};

const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

pub fn read_caps(reader: &mut AttributeReader) -> Caps {
    Caps {
        tokens: reader.parse_with(&["budget_tokens"], "a count such as 50000 or 50k", |text| parse_tokens(text).ok()),
        cost_usd: reader.parse_with(&["budget_cost"], "US dollars, such as 5 or 0.25", |text| parse_cost(text).ok()),
        turns: reader.read_count(&["budget_turns"]),
        time: reader.read_duration("budget_time"),
    }
}

pub fn read_fidelity(reader: &mut AttributeReader, names: &[&str]) -> Option<Fidelity> {
    reader.read_keyword_with_severity(names, Severity::Warning, "fidelity_valid")
}

/// A model and its provider, as written.
#[derive(Default)]
pub struct ModelName {
    pub model: Option<Text>,
    pub provider: Option<Text>,
}

/// Reads the call settings. `graph` supplies the provider if only a model is set, and the model if only a provider is
/// set.
pub fn read_call_settings(reader: &mut AttributeReader, graph: &ModelName) -> CallSettings {
    let effort = reader
        .find_attribute(&["reasoning_effort"])
        .map(|(_, effort)| (effort.value.trim().to_lowercase(), effort.span));
    if let Some((effort, span)) = effort.as_ref().filter(|(effort, _)| !EFFORTS.contains(&effort.as_str())) {
        let fix = format!("did you mean `{}`?", find_closest_match(effort, EFFORTS).unwrap_or("high"));
        let message = format!("`{effort:.60}` is not a usual reasoning effort, so a provider may refuse it");
        reader.report_diagnostic(Diagnostic::warning("attribute_value", message).with_fix(fix).with_span(*span));
    }
    CallSettings {
        model: read_model(reader, graph),
        max_output_tokens: reader.read_positive_integer(names::MAX_OUTPUT_TOKENS),
        temperature: reader.read_float("temperature"),
        reasoning_effort: effort.map(|(effort, _)| effort.into()),
        on_length: reader.parse_with(&["on_length"], "fail or accept", |word| {
            match word.to_ascii_lowercase().as_str() {
                "fail" => Some(OnLength::Fail),
                "accept" => Some(OnLength::Accept),
                _ => None,
            }
        }),
        schema: read_schema(reader),
        extra_body: reader.parse_with(&["extra_body"], "a JSON object", |text| serde_json::from_str(text).ok()),
    }
}

fn read_schema(reader: &mut AttributeReader) -> Option<Arc<Value>> {
    let schema: Value = reader.parse_with(&["schema"], "a JSON Schema, or `@` and the path of its file", |text| {
        serde_json::from_str(text).ok()
    })?;
    if let Err(cause) = check_schema(&schema) {
        let span = reader.find_attribute(&["schema"])?.1.span;
        let error = Diagnostic::error("attribute_value", cause.to_string());
        reader.report_diagnostic(error.with_fix("correct the schema").with_span(span));
        return None;
    }
    Some(schema.into())
}

fn read_model(reader: &mut AttributeReader, graph: &ModelName) -> Option<Text> {
    let (provider, provider_attribute) = (reader.read_name(names::PROVIDER), reader.find_attribute(names::PROVIDER));
    let Some(model) = reader.read_name(names::MODEL).or_else(|| provider.as_ref().and(graph.model.clone())) else {
        let warning = Diagnostic::warning("provider_model", "a provider without a model has no effect");
        reader.report_diagnostic(warning.with_fix("set `llm_model` too").with_span(provider_attribute?.1.span));
        return None;
    };
    let model = &*model;
    let inferred = infer_provider(model);
    let fallback = graph.provider.as_deref().filter(|_| !model.contains('/') || provider.is_some());
    let Some(name) = provider.as_deref().or(fallback).or(inferred) else {
        return Some(model.into());
    };
    let name = match name.to_lowercase().as_str() {
        "google" | "gemini" => "gemini",
        "openai" => "openai",
        "anthropic" => "anthropic",
        _ => name,
    };
    if let Some(inferred) =
        inferred.filter(|inferred| *inferred != name && ["gemini", "openai", "anthropic"].contains(&name))
    {
        let warning = Diagnostic::warning("provider_model", format!("`{model}` would be asked of {name}"));
        reader.report_diagnostic(warning.with_fix(format!("set `llm_provider={inferred}` beside the model")));
    }
    let is_qualified = model.split_once('/').is_some_and(|(prefix, _)| prefix == name);
    Some(if is_qualified { model.into() } else { format!("{name}/{model}").into() })
}

fn infer_provider(model: &str) -> Option<&'static str> {
    match model.split('-').next()? {
        _ if model.contains(['/', ':']) || model.starts_with("gpt-oss") => None,
        "claude" => Some("anthropic"),
        "gemini" => Some("gemini"),
        "gpt" | "chatgpt" | "codex" | "o1" | "o3" | "o4" => Some("openai"),
        _ => None,
    }
}

/// A node's retry and failure-handling settings.
#[derive(Clone, Copy, Default)]
pub struct FailurePolicy {
    pub max_retries: u32,
    pub backoff: Backoff,
    pub on_failure: OnFailure,
}

impl FailurePolicy {
    pub fn with_overrides(&self, reader: &mut AttributeReader, max_retries_names: &[&str]) -> Self {
        let preset = reader.parse_with(&["retry_policy"], "none, standard, aggressive, linear or patient", |name| {
            let (retries, initial_ms, factor) = match name.to_ascii_lowercase().as_str() {
                "none" => (0, 200, 2.0),
                "standard" => (4, 200, 2.0),
                "aggressive" => (4, 500, 2.0),
                "linear" => (2, 500, 1.0),
                "patient" => (2, 2000, 3.0),
                _ => return None,
            };
            Some((retries, Backoff { initial: Duration::from_millis(initial_ms), factor, ..self.backoff }))
        });
        let (max_retries, backoff) = preset.unwrap_or((self.max_retries, self.backoff));
        Self {
            max_retries: reader.read_count(max_retries_names).unwrap_or(max_retries),
            backoff: Backoff {
                initial: reader.read_duration("retry_delay").unwrap_or(backoff.initial),
                factor: reader.read_float("retry_factor").unwrap_or(backoff.factor),
                max: reader.read_duration("retry_max_delay").unwrap_or(backoff.max),
                jitter: reader.read_bool("retry_jitter").unwrap_or(backoff.jitter),
            },
            on_failure: reader.read_keyword(&["on_failure"]).unwrap_or(self.on_failure),
        }
    }
}

/// A model node's tool, turn-limit and review settings.
#[derive(Clone)]
pub struct AgentSettings {
    pub tools: ToolSelection,
    pub max_agent_turns: Option<u32>,
    pub tool_hooks: ToolHooks,
    pub max_rounds: u32,
    pub critic_sees: CriticInputScope,
    pub on_exhaustion: OnExhaustion,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            tools: ToolSelection::All,
            max_agent_turns: None,
            tool_hooks: ToolHooks::default(),
            max_rounds: 2,
            critic_sees: CriticInputScope::default(),
            on_exhaustion: OnExhaustion::default(),
        }
    }
}

impl AgentSettings {
    pub fn with_overrides(self, reader: &mut AttributeReader) -> Self {
        let tools = reader.parse_with(&["tools"], "all, none, or up to 4096 bytes of names", |list| {
            (list.len() <= 4096).then(|| match list.to_ascii_lowercase().as_str() {
                "all" | "true" => ToolSelection::All,
                "none" | "false" => ToolSelection::None,
                _ => ToolSelection::Only(
                    list.split([',', ' ', '\n']).filter(|name| !name.is_empty()).map(Text::from).collect(),
                ),
            })
        });
        Self {
            tools: tools.unwrap_or(self.tools),
            max_agent_turns: reader.read_positive_integer(&["max_agent_turns"]).or(self.max_agent_turns),
            tool_hooks: ToolHooks {
                pre: reader.read_text(&["tool_hooks.pre"]).or(self.tool_hooks.pre),
                post: reader.read_text(&["tool_hooks.post"]).or(self.tool_hooks.post),
            },
            max_rounds: reader.read_count(&["max_rounds"]).unwrap_or(self.max_rounds),
            critic_sees: reader.read_keyword(&["critic_sees"]).unwrap_or(self.critic_sees),
            on_exhaustion: reader.read_keyword(&["on_exhaustion"]).unwrap_or(self.on_exhaustion),
        }
    }
}
