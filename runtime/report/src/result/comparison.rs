//! Converts a job's runs into observations for the statistical analysis.

use std::collections::BTreeSet;

use forkcast_analysis::{
    Analysis, Caveat, CaveatCode, Comparison, ExperimentDesign, Observation, RunConditions, ScoreDesign,
    ScoreDirection, ScoreSource, TestingMode, TwinDesign,
};
use forkcast_config::ScoreKind;
use forkcast_core::Text;
use forkcast_journal::{JobKind, JobSpec, JobState, JobStatus, JournalError, Reader, RunId, Scores, StoredJob};

use super::{
    RunResult,
    conditions::{build_conditions, read_history_losses},
    duplicate_cases::build_duplicate_caveat,
    usage::RunUsage,
};

/// All that a verdict uses of one run. The report, the standings and `--stop-when-decided` compare these.
pub struct ScoredRun {
    pub id: RunId,
    pub case: Text,
    pub fork: Text,
    pub scores: Scores,
    pub conditions: RunConditions,
}

impl ScoredRun {
    /// Returns the run as an observation, without cost or token usage.
    pub fn to_observation<'a>(&'a self, spec: &'a JobSpec) -> Observation<'a> {
        Observation {
            twin: &spec.get_twin(self.id).name,
            case: &self.case,
            fork: &self.fork,
            repeat: spec.get_coordinates(self.id).repeat as u32,
            scores: self.scores.iter().map(|(name, value)| (&**name, *value)).collect(),
            conditions: self.conditions.clone(),
            ..Observation::default()
        }
    }
}

/// The scored runs among the first `run_count` that have started.
pub fn read_scored_runs(
    spec: &JobSpec,
    state: &JobState,
    reader: &Reader,
    run_count: usize,
) -> Result<Vec<ScoredRun>, JournalError> {
    let history_losses = read_history_losses(spec, state, reader)?;
    let mut runs = Vec::new();
    for (&id, entry) in state.runs.iter().take(run_count) {
        let Some(scores) = entry.scored.map(|offset| reader.read_run_scores(offset)).transpose()? else { continue };
        let end = entry.end.map(|offset| reader.read_run_end(offset)).transpose()?.unwrap_or_default();
        let fork_index = spec.get_coordinates(id).fork;
        runs.push(ScoredRun {
            id,
            case: state.forks[fork_index].case.clone(),
            fork: state.forks[fork_index].id.clone(),
            conditions: build_conditions(spec, &end, &scores, &entry.omissions, history_losses[fork_index]),
            scores: scores.scores,
        });
    }
    Ok(runs)
}

/// Returns how many leading runs are compared: those of the complete repeats before the first unscored run. Fast runs
/// may be the easy cases, so runs that finished out of order are excluded until the earlier ones finish.
pub(super) fn count_compared_runs(job: &StoredJob) -> usize {
    let mut planned_runs = job.state.run_set.iter_runs_from(0);
    let Some(unscored) = planned_runs.find(|run| !job.state.is_run_scored(*run)) else { return job.state.runs.len() };
    let repeat_start = RunId(unscored.0 - job.spec.get_coordinates(unscored).twin as u32);
    job.state.runs.range(..repeat_start).count()
}

/// Compares `runs`, which are the job's first [`count_compared_runs`] runs, without reading their records again.
pub(super) fn analyse_runs(job: &StoredJob, runs: &[RunResult]) -> Result<Analysis, JournalError> {
    let history_losses = read_history_losses(&job.spec, &job.state, &job.reader)?;
    let to_scored_run = |run: &RunResult| ScoredRun {
        id: run.id,
        case: run.case.clone(),
        fork: run.fork.clone(),
        scores: run.scores.clone(),
        conditions: RunConditions {
            history_loss: history_losses[job.spec.get_coordinates(run.id).fork],
            ..run.conditions.clone()
        },
    };
    let scored_runs = Vec::from_iter(runs.iter().map(to_scored_run));
    let observations = (scored_runs.iter().zip(runs)).map(|(scored, run)| Observation {
        latency_ms: run.latency_ms,
        label: run.get_run_label(),
        ..build_observation(job, scored)
    });
    let mut design = build_design(&job.spec);
    if let Some(primary) = design.scores.first_mut() {
        primary.has_labels = runs.iter().any(|run| run.label.is_some() || run.is_label_skipped);
    }
    let mut analysis = forkcast_analysis::analyse_runs(&design, &Vec::from_iter(observations));
    for caveat in [build_duplicate_caveat(job, runs)?, build_unfinished_caveat(job, runs.len())].into_iter().flatten() {
        for row in &mut analysis.comparison {
            row.caveats.push(caveat.clone());
        }
    }
    Ok(analysis)
}

fn build_unfinished_caveat(job: &StoredJob, compared_runs: usize) -> Option<Caveat> {
    let planned_runs = job.state.run_set.count_runs();
    let status = job.get_status();
    ((status == JobStatus::Running || status.is_resumable()) && (1..planned_runs).contains(&compared_runs)).then(|| {
        Caveat {
            code: CaveatCode::UnfinishedJob,
            message: format!("This rests on the first {compared_runs} of {planned_runs} runs, so it may change."),
        }
    })
}

/// The result's `comparison` alone, without the `unfinished_job` and `duplicate_cases` caveats. It keeps no run's text in memory.
pub fn compute_interim_comparisons(job: &StoredJob) -> Result<Vec<Comparison>, JournalError> {
    let runs = read_scored_runs(&job.spec, &job.state, &job.reader, count_compared_runs(job))?;
    let observations = Vec::from_iter(runs.iter().map(|run| build_observation(job, run)));
    Ok(forkcast_analysis::analyse_runs(&build_design(&job.spec), &observations).comparison)
}

fn build_observation<'a>(job: &'a StoredJob, run: &'a ScoredRun) -> Observation<'a> {
    let twin = job.spec.get_twin(run.id);
    let entry = &job.state.runs[&run.id];
    let spent = RunUsage::from_entry(entry, twin).under_test;
    Observation {
        cost_usd: spent.cost_usd,
        total_tokens: (twin.http.is_none() && !entry.has_unreported_usage).then_some(spent.total_tokens),
        ..run.to_observation(&job.spec)
    }
}

/// Each twin's verdict on the primary score, or why there is none.
pub(super) fn format_verdicts(spec: &JobSpec, analysis: &Analysis, compared_runs: usize) -> Vec<String> {
    let no_verdict_reason = match spec.kind {
        JobKind::Run => return Vec::new(),
        _ if spec.bisect.is_some() || spec.scores_transcripts => return Vec::new(),
        _ if spec.dry_run => "A dry run has no verdict.",
        _ if spec.twins.twins.len() < 2 => "There is one twin, and nothing to compare it with.",
        _ if spec.twins.scores.is_empty() => {
            "There is no verdict without a score. Add `[scores.NAME]` to the twins file, and run \
             `forkcast report --twins FILE`."
        }
        _ if compared_runs == 0 => "There is no verdict until every twin has finished its first run.",
        _ => return analysis.iter_primary_comparisons().map(Comparison::format_sentence).collect(),
    };
    vec![no_verdict_reason.into()]
}

/// Names the twins that `--stop-when-decided` left out of some forks, since their means cover fewer cases.
pub(super) fn describe_retired_twins(job: &StoredJob) -> Option<String> {
    let run_set = &job.state.run_set;
    let started_fork_count = run_set.count_forks_below(job.state.started_run_count);
    let applied = run_set.retirements().iter().filter(|retirement| retirement.first_fork < started_fork_count);
    let twins = BTreeSet::from_iter(applied.flat_map(|retirement| &retirement.twins));
    let names = Vec::from_iter(twins.into_iter().map(|twin| &*job.spec.twins.twins[*twin].name));
    (!names.is_empty()).then(|| {
        format!(
            "retired at their verdicts: {}. Their means cover fewer cases than the others', so read the differences",
            names.join(", ")
        )
    })
}

/// Returns the twins, scores and testing mode of `spec` as the analysis takes them.
pub fn build_design(spec: &JobSpec) -> ExperimentDesign {
    let twins = spec
        .twins
        .twins
        .iter()
        .map(|twin| TwinDesign { name: twin.name.to_string(), control: twin.control.as_deref().map(Into::into) });
    let scores = spec.twins.scores.iter().map(|score| ScoreDesign {
        name: score.name.to_string(),
        range: score.range,
        better: score.better,
        margin: score.margin,
        guard: score.guard,
        rewards_early_end: score.better == ScoreDirection::Lower || matches!(score.kind, ScoreKind::NotCalled(_)),
        source: match score.kind {
            ScoreKind::Judge { .. } if score.is_pairwise => ScoreSource::PairwiseJudge,
            ScoreKind::Judge { .. } => ScoreSource::Judge,
            _ => ScoreSource::Measurement,
        },
        has_labels: false,
    });
    let is_sequential = spec.stop_when_decided || spec.kind == JobKind::Watch;
    let testing = if is_sequential { TestingMode::Anytime } else { TestingMode::Fixed };
    ExperimentDesign { twins: twins.collect(), scores: scores.collect(), seed: spec.twins.seed, testing }
}
