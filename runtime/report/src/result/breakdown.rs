//! Per-twin statistics other than scores: how often runs produced a result, and the score and cost of each round.

use std::collections::BTreeMap;

use forkcast_analysis::list_paths;
use forkcast_core::Text;
use forkcast_journal::{JobSpec, JobStatus, Scores, StopReason};
use schemars::JsonSchema;
use serde::Serialize;

use super::{RoundResult, RunResult};

const MAX_FAILURE_CAUSES: usize = 3;
const MAX_LISTED_FILES: usize = 10;
/// Causes that share a prefix of this length are grouped, because the rest often quotes a reply or a command's output.
const CAUSE_PREFIX_BYTES: usize = 60;

/// One twin's statistics other than its scores.
#[derive(Serialize, JsonSchema)]
pub struct TwinBreakdown {
    pub twin: Text,
    /// The share of ended runs that did not fail.
    pub valid_rate: Option<f64>,
    /// Of the runs with a loop, the share that stopped at `critic_satisfied` or `no_change`.
    pub converged_rate: Option<f64>,
    /// Whether any model critic was the model that it reviewed. `None` where none was asked.
    pub critic_is_generator: Option<bool>,
    /// In conversations: the number of tool results that a model simulated.
    pub invented_results: Option<u64>,
    /// The commonest reasons why a run failed or lacks a score.
    pub troubles: Vec<FailureCause>,
    pub rounds: Vec<RoundSummary>,
    /// The workspace files that the twin's runs changed, the most often changed first.
    pub changed_files: Vec<ChangedFile>,
}

impl TwinBreakdown {
    /// One line that names the most often changed files. `None` if no run changed any.
    pub fn describe_changed_files(&self) -> Option<String> {
        let paths = self.changed_files.iter().map(|file| &file.path);
        (paths.len() > 0).then(|| format!("Files changed by {}: {}", self.twin, list_paths(paths, MAX_LISTED_FILES)))
    }
}

/// A workspace file that a twin added, modified or deleted.
#[derive(Serialize, JsonSchema)]
pub struct ChangedFile {
    /// Relative to the workspace.
    pub path: String,
    /// How many of the twin's runs changed it.
    pub run_count: usize,
}

/// A reason why runs failed or lack a score.
#[derive(Serialize, JsonSchema)]
pub struct FailureCause {
    /// The message from the first run with this cause.
    pub cause: String,
    pub runs: usize,
}

/// The means over a node's loops if all had stopped at this round. A loop that stopped earlier contributes its final
/// values, so that late rounds do not reflect only the hard cases.
#[derive(Serialize, JsonSchema)]
pub struct RoundSummary {
    pub node: Text,
    pub round: u32,
    /// The number of loops that reached this round.
    pub reached: usize,
    pub scores: Scores,
    /// `total_tokens`, `cost_usd` and `latency_ms` are cumulative up to this round.
    pub total_tokens: f64,
    pub cost_usd: Option<f64>,
    pub latency_ms: f64,
}

pub(super) fn build_twin_breakdowns(spec: &JobSpec, runs: &[RunResult]) -> Vec<TwinBreakdown> {
    let mut ended = vec![Vec::new(); spec.twins.twins.len()];
    for run in runs.iter().filter(|run| run.stop.is_some()) {
        ended[spec.get_coordinates(run.id).twin].push(run);
    }
    let breakdown = |(twin, runs): (&forkcast_config::TwinConfig, Vec<&RunResult>)| {
        let looped = runs.iter().filter(|run| !run.rounds.is_empty());
        let reviewed = runs.iter().flat_map(|run| &run.rounds).filter(|round| !round.critic_models.is_empty());
        let conversations = runs.iter().filter_map(|run| run.conversation.as_ref());
        TwinBreakdown {
            twin: twin.name.clone(),
            valid_rate: compute_mean(runs.iter().map(|run| f64::from(run.status != JobStatus::Fail))),
            converged_rate: compute_mean(
                looped
                    .map(|run| f64::from(matches!(run.stop, Some(StopReason::CriticSatisfied | StopReason::NoChange)))),
            ),
            critic_is_generator: reviewed.map(|round| round.critic_models.contains(&round.model)).max(),
            invented_results: conversations
                .map(|conversation| u64::from(conversation.invented_results))
                .reduce(|a, b| a + b),
            troubles: rank_failure_causes(&runs),
            rounds: summarize_rounds(spec, &runs),
            changed_files: count_changed_files(&runs),
        }
    };
    spec.twins.twins.iter().zip(ended).map(breakdown).collect()
}

fn count_changed_files(runs: &[&RunResult]) -> Vec<ChangedFile> {
    let mut counts = BTreeMap::<&String, usize>::new();
    for path in runs.iter().flat_map(|run| &run.changed_files) {
        *counts.entry(path).or_default() += 1;
    }
    let mut files =
        Vec::from_iter(counts.into_iter().map(|(path, run_count)| ChangedFile { path: path.clone(), run_count }));
    files.sort_by_key(|file| std::cmp::Reverse(file.run_count));
    files
}

fn rank_failure_causes(runs: &[&RunResult]) -> Vec<FailureCause> {
    let mut causes_by_prefix = BTreeMap::<&str, FailureCause>::new();
    for cause in runs.iter().flat_map(|run| &run.failure_causes) {
        let prefix = &cause[..cause.floor_char_boundary(CAUSE_PREFIX_BYTES)];
        causes_by_prefix.entry(prefix).or_insert_with(|| FailureCause { cause: cause.clone(), runs: 0 }).runs += 1;
    }
    let mut causes: Vec<FailureCause> = causes_by_prefix.into_values().collect();
    causes.sort_by_key(|entry| std::cmp::Reverse(entry.runs));
    causes.truncate(MAX_FAILURE_CAUSES);
    causes
}

/// The rounds of one node visit.
struct LoopRounds<'a> {
    rounds: &'a [RoundResult],
    /// The run's scores, if the run failed while continuing from the last round.
    failure_scores: Option<&'a Scores>,
}

impl LoopRounds<'_> {
    fn get_scores_at(&self, round: usize) -> &Scores {
        let final_scores = self.failure_scores.unwrap_or(&self.rounds[self.rounds.len() - 1].scores);
        self.rounds.get(round).map_or(final_scores, |reached| &reached.scores)
    }
}

fn split_loops(run: &RunResult) -> impl Iterator<Item = LoopRounds<'_>> {
    let was_aborted =
        run.status == JobStatus::Fail && matches!(run.stop, Some(StopReason::Error | StopReason::BudgetExhausted));
    run.rounds.chunk_by(|_, next| next.round > 0).map(move |rounds| {
        let is_last =
            rounds.as_ptr_range().end == run.rounds.as_ptr_range().end && run.path.last() == Some(&rounds[0].node);
        LoopRounds { rounds, failure_scores: (was_aborted && is_last).then_some(&run.scores) }
    })
}

fn summarize_rounds(spec: &JobSpec, runs: &[&RunResult]) -> Vec<RoundSummary> {
    let (mut nodes, mut loops) = (Vec::new(), BTreeMap::<&Text, Vec<LoopRounds>>::new());
    for visit in runs.iter().flat_map(|run| split_loops(run)) {
        let node = &visit.rounds[0].node;
        if !loops.contains_key(node) {
            nodes.push(node);
        }
        loops.entry(node).or_default().push(visit);
    }
    let summarise_node = |node: &Text| {
        let loops = &loops[node];
        let longest = loops.iter().map(|visit| visit.rounds.len()).max().unwrap_or_default();
        (0..longest).map(|round| summarize_round(spec, loops, round)).collect::<Vec<_>>()
    };
    nodes.into_iter().flat_map(summarise_node).collect()
}

fn summarize_round(spec: &JobSpec, loops: &[LoopRounds], round: usize) -> RoundSummary {
    let rounds_so_far = || loops.iter().map(|visit| visit.rounds.iter().take(round + 1));
    let total = |get_metric: fn(&RoundResult) -> Option<f64>| {
        Some(rounds_so_far().flatten().map(get_metric).sum::<Option<f64>>()? / loops.len() as f64)
    };
    let score =
        |name: &Text| compute_mean(loops.iter().filter_map(|visit| visit.get_scores_at(round).get(name).copied()));
    RoundSummary {
        node: loops[0].rounds[0].node.clone(),
        round: round as u32,
        reached: loops.iter().filter(|visit| visit.rounds.len() > round).count(),
        scores: spec
            .twins
            .scores
            .iter()
            .filter_map(|definition| Some((definition.name.clone(), score(&definition.name)?)))
            .collect(),
        total_tokens: total(|round| Some(round.total_tokens as f64)).unwrap_or_default(),
        cost_usd: total(|round| round.cost_usd),
        latency_ms: total(|round| Some(round.latency_ms as f64)).unwrap_or_default(),
    }
}

fn compute_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0_u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}
