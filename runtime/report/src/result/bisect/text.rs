//! The result of a bisect job in words.

use std::fmt::Write;

use forkcast_analysis::{BisectConclusion, BisectOutcome, format_count};
use forkcast_journal::{BisectSource, JobSpec, StepName};

use super::{BisectGroup, BisectResult, StepProbes};

/// The terminal shows this many source runs. The result object has all.
const MAX_LISTED_SOURCES: usize = 20;
const MAX_LISTED_NAMES: usize = 5;
/// The summary states a gradual fall as a fact only from this probability.
const MIN_GRADUAL_PROBABILITY: f64 = 0.95;
const ACTION_INDENT: &str = "\n    ";

pub(super) fn format_summary(spec: &JobSpec, result: &BisectResult, conclusion: BisectConclusion) -> String {
    let probes = format_count(result.run_count as u64, "probe");
    let unfinished_reason = match &spec.bisect {
        _ if !conclusion.is_finished => "The search has not finished.",
        Some(settings) if result.run_count >= settings.max_runs => "Raise --max-runs to narrow it down.",
        _ => "Too many probes got no score.",
    };
    let score = spec.twins.scores.first().map_or("", |score| &score.name);
    match (conclusion.outcome, conclusion.estimate) {
        (BisectOutcome::NotReproducible, _) => format!(
            "The exact replay passed `{score}` {} of {} times, so no step explains a failure. Either the run did not \
             fail, or its score, tools or environment vary.",
            result.replay.passed,
            result.replay.count_scored_probes()
        ),
        (BisectOutcome::NeverPasses, _) => format!(
            "No rerun reached the best value of `{score}`: {}, {} of them from the first step. Another sample is \
             unlikely to help, so try another prompt or model with --twin.",
            describe_passes(&result.steps),
            result.steps[0].counts.failed
        ),
        (BisectOutcome::Found, Some(estimate)) => {
            let (earlier, later) = result.steps.split_at(estimate.step + 1);
            let later_passes = if later.is_empty() {
                "it is the last step".into()
            } else {
                format!("after it, {}", describe_passes(later))
            };
            format!(
                "The run was lost at step {} (probability {}, {probes}). Up to that step, {}; {later_passes}.",
                result.steps[estimate.step].step,
                format_probability(estimate.probability),
                describe_passes(earlier)
            )
        }
        (_, Some(estimate)) => {
            let (low, high) = (&result.steps[estimate.low].step, &result.steps[estimate.high].step);
            if estimate.is_gradual() {
                let probability = format_probability(estimate.gradual_probability);
                let fall = format!("falls over several steps, from {low} to {high}, and not at one");
                return match conclusion.is_finished && estimate.gradual_probability >= MIN_GRADUAL_PROBABILITY {
                    true => format!("The pass rate {fall} (probability {probability}, {probes})."),
                    false => format!(
                        "Undecided after {probes}: the pass rate probably {fall} (probability {probability}). \
                         {unfinished_reason}"
                    ),
                };
            }
            format!(
                "Undecided after {probes}: the likeliest step is {} (probability {}; 95% interval {low} to {high}). \
                 {unfinished_reason}",
                result.steps[estimate.step].step,
                format_probability(estimate.probability)
            )
        }
        (_, None) => format!("Undecided after {probes}: no rerun has passed. {unfinished_reason}"),
    }
}

/// Describes a fall after the step with the index `step`, which a difference between the probes and their source can explain.
pub(super) fn format_confounded_summary(result: &BisectResult, step: usize) -> String {
    format!(
        "Undecided after {}: reruns stop passing after step {}, but they differ from the source run in a way that can \
         explain that.",
        format_count(result.run_count as u64, "probe"),
        result.steps[step].step
    )
}

/// Rounds down, so that 0.949 does not read as 0.95, nor 0.996 as certain.
fn format_probability(probability: f64) -> String {
    format!("{:.2}", ((probability * 100.0).floor() / 100.0).min(0.99))
}

/// `3 of 5 reruns passed`.
fn describe_passes(steps: &[StepProbes]) -> String {
    let passed_count: usize = steps.iter().map(|step| step.counts.passed).sum();
    let scored_count: usize = steps.iter().map(|step| step.counts.count_scored_probes()).sum();
    format!("{passed_count} of {} passed", format_count(scored_count as u64, "rerun"))
}

pub(super) fn format_fork_command(spec: &JobSpec, source: &BisectSource, step: &StepName) -> String {
    let step = step.to_string();
    let point = if step.starts_with('-') { vec![format!("--at={step}")] } else { vec!["--at".into(), step] };
    let last_arguments = spec.bisect.iter().flat_map(|settings| &settings.fork_arguments);
    let arguments = source.fork_arguments.iter().chain(&point).chain(last_arguments);
    arguments.fold("forkcast fork".into(), |command, argument| format!("{command} {}", quote_argument(argument)))
}

/// Quotes `argument` for a POSIX shell, unless it is plain.
fn quote_argument(argument: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "@%+=:,./_-".contains(character);
    // zsh expands a leading `=`.
    if !argument.is_empty() && !argument.starts_with('=') && argument.chars().all(is_plain) {
        return argument.into();
    }
    let mut quoted = String::from("'");
    for character in argument.chars() {
        match character {
            '\'' => quoted += r"'\''",
            // The terminal output replaces these.
            _ if character.is_control() && !matches!(character, '\n' | '\t') => {
                let escapes = String::from_iter(character.to_string().bytes().map(|byte| format!("\\{byte:03o}")));
                write!(quoted, "'$'{escapes}''").ok();
            }
            _ => quoted.push(character),
        }
    }
    quoted + "'"
}

/// Renders the searches of a job and their groups for a terminal.
pub fn render_bisect_results(results: &[BisectResult], groups: &[BisectGroup]) -> String {
    if let [result] = results {
        return render_result(result);
    }
    let mut text = String::new();
    for result in results.iter().take(MAX_LISTED_SOURCES) {
        writeln!(text, "{}: {}", result.source, render_result(result)).ok();
    }
    if results.len() > MAX_LISTED_SOURCES {
        let omitted = format_count((results.len() - MAX_LISTED_SOURCES) as u64, "more run");
        writeln!(text, "Not shown: {omitted}. --json has them all.\n").ok();
    }
    let found_count: usize = groups.iter().map(|group| group.sources.len()).sum();
    writeln!(text, "A decisive step was found in {found_count} of {}.", format_count(results.len() as u64, "run")).ok();
    for group in groups {
        let mut names = Vec::from_iter(group.sources.iter().take(MAX_LISTED_NAMES).map(|name| &**name));
        names.extend((group.sources.len() > MAX_LISTED_NAMES).then_some("…"));
        writeln!(text, "{:>5}  at {}: {}", group.sources.len(), group.get_label(), names.join(", ")).ok();
    }
    text
}

fn render_result(result: &BisectResult) -> String {
    let mut text = format!("{}\n", result.summary);
    for caveat in &result.caveats {
        writeln!(text, "  {}", caveat.message).ok();
    }
    if let Some(action) = &result.source_action {
        writeln!(text, "  The run did:{ACTION_INDENT}{}", action.replace('\n', ACTION_INDENT)).ok();
    }
    if let Some((run, action)) = result.passing_run.as_ref().zip(result.passing_action.as_ref()) {
        writeln!(text, "  A passing probe, {run}, did:{ACTION_INDENT}{}", action.replace('\n', ACTION_INDENT)).ok();
    }
    if let Some(command) = &result.fork_command {
        writeln!(text, "  To compare twins from there: {command}").ok();
    }
    text
}

impl BisectGroup {
    /// Returns the node or tool, or a description of turns without a tool call.
    pub fn get_label(&self) -> &str {
        self.group.as_deref().unwrap_or("a reply without a tool call")
    }
}
