//! What a model's name says about the settings that it accepts. Names are matched by substring, because clouds and
//! gateways add prefixes and suffixes: `global.anthropic.claude-sonnet-5-5`, `anthropic/claude-sonnet-5.5`.

use forkcast_core::Omission;

/// A major and a minor version.
pub(crate) type Version = (u32, u32);

/// An effort level that every reasoning model accepts.
pub(crate) const LOW_EFFORT: &str = "low";
/// Claude's minimum thinking budget.
pub(crate) const MIN_CLAUDE_THINKING_BUDGET: u32 = 1024;

/// Returns the version that follows `family` in `model`: `(5, 6)` for `gpt-5.6-sol` and `claude-opus-5-6`.
pub(crate) fn parse_version(model: &str, family: &str) -> Option<Version> {
    let (_, rest) = model.rsplit_once(family)?;
    let parse_number = |word: &str| word.trim_end_matches('o').parse().ok().filter(|_| word.len() <= 2);
    // Only Claude's names have a word before the version, and a hyphen inside it.
    let is_claude = family == "claude-";
    let version = if is_claude { rest } else { rest.split('-').next()? };
    let mut words = version.split(['-', '.', '@', ':']).skip_while(|word| parse_number(word).is_none());
    let major = words.next().and_then(parse_number)?;
    // Azure writes 3.5 as 35.
    Some(if major == 35 { (3, 5) } else { (major, words.next().and_then(parse_number).unwrap_or(0)) })
}

/// Whether `model` is a Claude model that takes a thinking budget instead of an effort level.
pub(crate) fn takes_claude_thinking_budget(model: &str) -> bool {
    parse_version(model, "claude-").is_some_and(|version| version <= (4, 5))
}

/// Converts `effort` to a token budget, for models that take one. At least half of `max_output_tokens` is left for the
/// answer.
pub(crate) fn compute_thinking_budget(effort: &str, max_output_tokens: u32) -> u32 {
    let budget = match effort {
        "none" => 0,
        "minimal" | "low" => 1024,
        "medium" => 4096,
        _ => 24_576,
    };
    budget.min(max_output_tokens / 2)
}

/// The settings of a call that some models refuse.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelSettings<'a> {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub reasoning_effort: Option<&'a str>,
    pub max_output_tokens: u32,
}

impl ModelSettings<'_> {
    /// Removes or replaces each setting that `model` is known to refuse, and returns those that it changed.
    pub fn adapt_to_model(&mut self, model: &str) -> Vec<Omission> {
        let mut omissions = Vec::new();
        if let Some(requested) = self.reasoning_effort {
            self.reasoning_effort = select_effort(model, requested, self.max_output_tokens);
            omissions.extend((self.reasoning_effort != Some(requested)).then_some(Omission::ReasoningEffort));
        }
        if !takes_sampling_settings(model, self.reasoning_effort) {
            // These models sample at 1, so that value is honoured without being sent.
            let is_lost = |value: Option<f64>| value.is_some_and(|value| value != 1.0);
            omissions.extend(is_lost(self.temperature.take()).then_some(Omission::Temperature));
            omissions.extend(is_lost(self.top_p.take()).then_some(Omission::TopP));
        }
        omissions
    }
}

/// Returns the effort nearest to `requested` that `model` accepts, or `None` if it cannot reason within the limit.
fn select_effort<'a>(model: &str, requested: &'a str, max_output_tokens: u32) -> Option<&'a str> {
    if requested != "none" && takes_claude_thinking_budget(model) {
        let budget = compute_thinking_budget(requested, max_output_tokens);
        return (budget >= MIN_CLAUDE_THINKING_BUDGET).then_some(requested);
    }
    if !matches!(requested, "none" | "minimal") {
        return Some(requested);
    }
    if model.contains("gemini-") {
        let version = parse_version(model, "gemini-");
        let is_flash = model.contains("flash");
        return Some(match version {
            Some((..=2, _)) if is_flash => requested,
            Some((..=2, _)) => "minimal",
            Some((3, ..=6)) if is_flash => "minimal",
            _ => LOW_EFFORT,
        });
    }
    let always_thinks = ["claude-fable", "claude-mythos"].iter().any(|family| model.contains(family))
        || (parse_version(model, "claude-") >= Some((5, 5)) && !model.contains("haiku"));
    Some(if always_thinks { LOW_EFFORT } else { requested })
}

/// Whether `model` accepts `temperature` and `top_p` at `effort`.
fn takes_sampling_settings(model: &str, effort: Option<&str>) -> bool {
    if model.contains("claude-") {
        let is_thinking = effort.is_some_and(|effort| effort != "none");
        return !is_thinking && !model.contains("claude-mythos") && parse_version(model, "claude-") < Some((4, 7));
    }
    if let Some(version) = parse_version(model, "gemini-") {
        return !(((3, 6)..(4, 0)).contains(&version) || (version == (3, 5) && model.contains("flash-lite")));
    }
    match parse_version(model, "gpt-") {
        Some(version) if version.0 >= 5 && !model.contains("chat") => {
            let is_off_by_default =
                [(5, 1), (5, 2), (5, 4)].contains(&version) && !model.contains("codex") && !model.contains("-pro");
            effort.map_or(is_off_by_default, |effort| effort == "none")
        }
        _ => true,
    }
}
