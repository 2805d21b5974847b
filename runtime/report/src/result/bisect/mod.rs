//! The result of a bisect job, rebuilt from its probes.
//!
//! - `actions`: what the model did at a step. `caveats`: what limits a search. `text`: the result in words.
//! - `missing_effects`: the effects of a step that later probes lack.

mod actions;
mod caveats;
mod missing_effects;
mod text;

use std::collections::BTreeMap;

use forkcast_analysis::{BisectOutcome, BisectSearch, Caveat, ProbeCounts};
use forkcast_core::Text;
use forkcast_journal::{JobSpec, JobState, JournalError, Reader, RunEnd, RunId, RunScores, StepName, StoredJob};
use schemars::JsonSchema;
use serde::Serialize;
pub use text::render_bisect_results;

/// The search in one source run.
#[derive(Serialize, JsonSchema)]
pub struct BisectResult {
    /// The case of the source run.
    pub case: Text,
    /// The source run's name, or the conversation's id.
    pub source: Text,
    pub outcome: BisectOutcome,
    /// The decisive step, as `fork --at` takes it. For `undecided`, the likeliest one so far, if any.
    pub step: Option<StepName>,
    /// The posterior probability of `step`. `None` if a caveat can explain the fall there.
    pub probability: Option<f64>,
    /// The first step of the 95% interval, or of a gradual fall.
    pub low: Option<StepName>,
    /// The last step of that range.
    pub high: Option<StepName>,
    /// The finished probes, exact replays included.
    pub run_count: usize,
    /// The pass rate falls over the steps from `low` to `high`, and not at one.
    pub is_gradual: bool,
    /// The node of `step`, or the first tool that the model called there.
    pub group: Option<Text>,
    /// The outcome in plain words.
    pub summary: String,
    /// What the source run did at `step`.
    pub source_action: Option<String>,
    /// A probe that passed from `step`.
    pub passing_run: Option<String>,
    /// What that probe did there.
    pub passing_action: Option<String>,
    /// The command that forks the source run at `step`, or at `low` if the fall is gradual.
    pub fork_command: Option<String>,
    /// What limits the outcome.
    pub caveats: Vec<Caveat>,
    /// Every step of the source run, in order.
    pub steps: Vec<StepProbes>,
    /// The results of the exact replays.
    pub replay: ProbeCounts,
}

/// The results of the probes from one step.
#[derive(Serialize, JsonSchema)]
pub struct StepProbes {
    pub step: StepName,
    #[serde(flatten)]
    pub counts: ProbeCounts,
}

/// The source runs that were lost at the same node or tool.
#[derive(Serialize, JsonSchema)]
pub struct BisectGroup {
    /// The node or tool. `None` for model turns that called no tool.
    pub group: Option<Text>,
    /// The `source` of each such run.
    pub sources: Vec<Text>,
}

/// Returns whether a probe passed. Returns `None` if it lacks the first score, or if its `[environment]` did not match
/// the conversation, since its state is then not that of the source.
pub fn get_probe_result(spec: &JobSpec, end: &RunEnd, scores: &RunScores) -> Option<bool> {
    let score = spec.twins.scores.first().filter(|_| find_environment_problem(end).is_none())?;
    scores.scores.get(&score.name).filter(|value| value.is_finite()).map(|value| score.is_best_value(*value))
}

fn find_environment_problem(end: &RunEnd) -> Option<&Text> {
    end.conversation.as_ref()?.environment_problems.first()
}

/// Returns the search of each source run, with the results of its scored probes. `state` must be complete.
pub fn read_searches(spec: &JobSpec, state: &JobState, reader: &Reader) -> Result<Vec<BisectSearch>, JournalError> {
    let Some(settings) = &spec.bisect else { return Ok(Vec::new()) };
    let mut searches = Vec::new();
    for (index, fork) in state.forks.iter().enumerate() {
        let Some(probe) = fork.probe else { continue };
        if probe.source == index {
            searches.push(BisectSearch::new(probe.step, settings.max_runs));
        }
        let Some(entry) = state.runs.get(&RunId(index as u32)) else { continue };
        if let Some((end_offset, scores_offset)) = entry.end.zip(entry.scored) {
            let result =
                get_probe_result(spec, &reader.read_run_end(end_offset)?, &reader.read_run_scores(scores_offset)?);
            searches[probe.source].record_probe(probe.step, result);
        }
    }
    Ok(searches)
}

/// A probe that has been scored.
struct FinishedProbe {
    run: RunId,
    step: usize,
}

/// Returns one result for each source run of `job`, or none if it is not a bisect job.
pub(super) fn build_bisect_results(job: &StoredJob) -> Result<Vec<BisectResult>, JournalError> {
    let searches = read_searches(&job.spec, &job.state, &job.reader)?;
    let mut probes_by_source = Vec::from_iter(searches.iter().map(|_| Vec::new()));
    for run in job.state.runs.keys().copied().filter(|run| job.state.is_run_scored(*run)) {
        if let Some(probe) = job.state.forks[job.spec.get_coordinates(run).fork].probe {
            probes_by_source[probe.source].push(FinishedProbe { run, step: probe.step });
        }
    }
    let sources = searches.iter().zip(probes_by_source).enumerate();
    sources.map(|(index, (search, probes))| build_result(job, index, search, &probes)).collect()
}

fn build_result(
    job: &StoredJob,
    source_index: usize,
    search: &BisectSearch,
    probes: &[FinishedProbe],
) -> Result<BisectResult, JournalError> {
    let replay = job.read_fork(RunId(source_index as u32))?;
    let source = replay.probe.as_ref().and_then(|probe| probe.source.clone()).unwrap_or_default();
    let conclusion = search.compute_conclusion();
    let estimate = conclusion.estimate;
    let single_step = estimate.filter(|estimate| !estimate.is_gradual());
    let get_name = |index: usize| source.steps[index].name.clone();
    let step_probes = (source.steps.iter().zip(search.counts()))
        .map(|(step, counts)| StepProbes { step: step.name.clone(), counts: *counts });
    let mut result = BisectResult {
        case: replay.case.clone(),
        source: source.name.clone(),
        outcome: conclusion.outcome,
        step: single_step.map(|estimate| get_name(estimate.step)),
        probability: single_step.map(|estimate| estimate.probability),
        low: estimate.map(|estimate| get_name(estimate.low)),
        high: estimate.map(|estimate| get_name(estimate.high)),
        run_count: search.count_runs(),
        is_gradual: estimate.is_some_and(|estimate| estimate.is_gradual()),
        group: single_step.and_then(|estimate| source.steps[estimate.step].group.clone()),
        summary: String::new(),
        source_action: None,
        passing_run: None,
        passing_action: None,
        fork_command: None,
        caveats: caveats::list_caveats(job, probes)?,
        steps: step_probes.collect(),
        replay: search.counts()[source.steps.len()],
    };
    result.caveats.extend(caveats::find_source_cap(&source));
    result.summary = text::format_summary(&job.spec, &result, conclusion);
    let fork_step = result.step.as_ref().or(result.low.as_ref());
    result.fork_command = fork_step.map(|step| text::format_fork_command(&job.spec, &source, step));
    if let Some(estimate) = single_step.filter(|_| conclusion.outcome == BisectOutcome::Found) {
        let mut passing_run = None;
        result.source_action = actions::describe_source_action(&replay, &source, estimate.step);
        for probe in probes.iter().filter(|probe| probe.step == estimate.step) {
            let end = job.read_run_end(probe.run)?.unwrap_or_default();
            let scores = job.read_run_scores(probe.run)?.unwrap_or_default();
            if get_probe_result(&job.spec, &end, &scores) == Some(true) {
                result.passing_run = Some(job.format_run_argument(probe.run));
                result.passing_action = actions::describe_probe_action(job, probe.run, probe.step, &end)?;
                passing_run = Some(probe.run);
                break;
            }
        }
        let effects_caveat =
            missing_effects::find_missing_effects(job, &replay, &source.steps[estimate.step], passing_run)?;
        // A probe from the first step has as much of its cap as the source run had.
        let has_extra_budget = source.has_reached_cap && estimate.step > 0;
        if has_extra_budget || effects_caveat.is_some() {
            // Extra budget can only move the fall to a later step, and missing effects to an earlier one.
            let first_index = if has_extra_budget { 0 } else { estimate.step };
            let last_index = if effects_caveat.is_some() { source.steps.len() - 1 } else { estimate.step };
            result.outcome = BisectOutcome::Undecided;
            result.probability = None;
            result.low = Some(get_name(first_index));
            result.high = Some(get_name(last_index));
            result.summary = text::format_confounded_summary(&result, estimate.step);
            result.caveats.extend(effects_caveat);
        }
    }
    Ok(result)
}

/// Groups the results with the outcome `found` by node or tool, the largest group first.
pub(super) fn group_bisect_results(results: &[BisectResult]) -> Vec<BisectGroup> {
    let mut sources_by_group = BTreeMap::<_, Vec<Text>>::new();
    for result in results.iter().filter(|result| result.outcome == BisectOutcome::Found) {
        sources_by_group.entry(result.group.clone()).or_default().push(result.source.clone());
    }
    let mut groups =
        Vec::from_iter(sources_by_group.into_iter().map(|(group, sources)| BisectGroup { group, sources }));
    groups.sort_by_key(|group| std::cmp::Reverse(group.sources.len()));
    groups
}
