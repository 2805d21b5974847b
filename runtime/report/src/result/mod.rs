//! The result object: the same schema for every kind of job and both modes, built from the journal alone.
//!
//! - `comparison`: verdicts. `breakdown`: stop reasons, failure causes and rounds by twin. `usage`: spending.
//! - `labels`: the random sample of runs to label, and its labels. `agreement`: a score against known labels.
//! - `calls`: a recorded program's calls.
//! - `bisect`: the searches of a bisect job.
//! - `conditions`: the facts about a run that caveats report. `duplicate_cases`: cases that differ only in id.
//! - `confusion`: the answers of a label task. `replaced_scores`: values from before a rescoring.
//! - `descriptions`: whether a run failed, and parts of a result as text.
//! - `remaining_spend`: the cost of finishing a job that reached its cap.
//! - `notes`: warnings and explanations. `questions`: unanswered human gates.

mod agreement;
pub(crate) mod bisect;
mod breakdown;
mod calls;
mod comparison;
mod conditions;
mod confusion;
mod descriptions;
mod duplicate_cases;
pub(crate) mod labels;
mod notes;
mod questions;
mod remaining_spend;
mod replaced_scores;
mod usage;

use std::{collections::BTreeMap, path::PathBuf};

pub use agreement::{Agreement, Disagreement, parse_truth_values};
pub use breakdown::{ChangedFile, FailureCause, RoundSummary, TwinBreakdown};
pub use calls::{CallReport, read_call_reports};
pub use comparison::{ScoredRun, build_design, compute_interim_comparisons, read_scored_runs};
pub use conditions::{build_conditions, get_history_loss};
pub use confusion::ConfusionCell;
pub use descriptions::{describe_in_doubt, format_run_errors, has_run_failed};
use forkcast_analysis::{Comparison, RunConditions, RunLabel, TwinSummary};
use forkcast_core::Text;
use forkcast_graph::Mode;
use forkcast_journal::{
    ChaosStats, Event, JobKind, JobStatus, JournalError, Round, RunEnd, RunEntry, RunFault, RunId, Scores, StopReason,
    StoredJob, get_unix_time_ms, get_workspace_path,
};
use forkcast_pipeline::{BudgetReport, RunState};
use labels::Labels;
pub use questions::{OpenQuestion, list_open_questions, list_unsettled_questions};
use schemars::JsonSchema;
use serde::Serialize;
pub use usage::{JobUsage, RunUsage, SpendingReport, UsageReport};

/// A job's status, spending, runs and comparison.
#[derive(Serialize, JsonSchema)]
pub struct JobResult {
    pub job: String,
    pub kind: JobKind,
    pub name: String,
    pub logs_dir: PathBuf,
    pub notes: String,
    pub resumed_from: u64,
    pub status: JobStatus,
    pub dry_run: bool,
    pub usage: JobUsage,
    pub budget: BudgetReport,
    /// The runs that have started.
    pub runs: Vec<RunResult>,
    pub planned_runs: usize,
    /// How many leading elements of `runs` are used for `twins` and `comparison`.
    pub compared_runs: usize,
    /// For each twin, how many of its runs stopped for each reason.
    pub stops: BTreeMap<Text, BTreeMap<StopReason, usize>>,
    pub twins: Vec<TwinSummary>,
    /// In the order of `twins`.
    pub breakdown: Vec<TwinBreakdown>,
    pub comparison: Vec<Comparison>,
    /// The comparisons on the primary score, in plain words.
    pub verdicts: Vec<String>,
    /// From `score --truth`: how the first score agrees with the known labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agreement: Option<Agreement>,
    /// In a bisect job, the search in each source run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bisect: Vec<bisect::BisectResult>,
    /// The decisive steps in `bisect`, grouped by node or tool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bisect_groups: Vec<bisect::BisectGroup>,
    /// For a label task: how often each answer was given for each label.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confusion: Vec<ConfusionCell>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<OpenQuestion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chaos: Option<ChaosStats>,
}

/// One run's output, usage and scores.
#[derive(Serialize, JsonSchema)]
pub struct RunResult {
    #[serde(skip)]
    pub id: RunId,
    pub run: String,
    pub twin: Text,
    pub case: Text,
    pub fork: Text,
    pub repeat: usize,
    pub mode: Mode,
    /// The job's status, for a run that has not ended.
    pub status: JobStatus,
    pub stop: Option<StopReason>,
    /// The external error that ended the run, if any. Such a run has no scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<RunFault>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub notes: String,
    pub path: Vec<Text>,
    pub output: Text,
    pub usage: RunUsage,
    pub latency_ms: u64,
    pub scores: Scores,
    /// By score name: the reason that a model judge gave.
    pub reasons: BTreeMap<Text, Text>,
    /// The run's label, on the scale of the primary score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<f64>,
    /// Whether the run has no label, although a later run in the sample's order has one.
    #[serde(skip)]
    pub is_label_skipped: bool,
    /// The values of scores that `report --twins` has since removed or redefined.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replaced_scores: Scores,
    /// Where and when the run was executed, if `--reuse` took it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused: Option<forkcast_journal::RunOrigin>,
    pub rounds: Vec<RoundResult>,
    #[serde(flatten)]
    pub conversation: Option<forkcast_journal::Continuation>,
    /// A recording's calls. `show --run` also lists a twin's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<CallReport>,
    /// For a twin of a recorded program: the number of its first call that was not replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_live_call: Option<usize>,
    /// Where a twin's copy of the files is, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    /// The workspace paths that differ between the fork point and the end of the run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_files: Vec<String>,
    /// The tree of the files as the run left them.
    #[serde(skip)]
    pub final_tree: Option<Text>,
    /// Without `history_loss`, which belongs to the fork.
    #[serde(skip)]
    conditions: RunConditions,
    /// The causes of the run's failure and of any missing scores.
    #[serde(skip)]
    failure_causes: Vec<String>,
}

/// One round of a feedback loop.
#[derive(Serialize, JsonSchema)]
pub struct RoundResult {
    pub node: Text,
    pub round: u32,
    pub total_tokens: u64,
    pub cost_usd: Option<f64>,
    pub latency_ms: u64,
    pub scores: Scores,
    pub model: Text,
    pub critic_models: Vec<Text>,
    pub critic_score: Option<f64>,
}

impl JobResult {
    /// Builds the result of `job`, whether or not it has stopped. The labels that are stored with the job correct it,
    /// once there are enough for a verdict.
    pub fn of(job: &StoredJob) -> Result<Self, JournalError> {
        Self::from_labels(job, &labels::read_sufficient_labels(job)?)
    }

    /// Builds the result of `job` with its primary score corrected by `labels`, unless that is empty.
    pub fn from_labels(job: &StoredJob, labels: &Labels) -> Result<Self, JournalError> {
        let (spec, state, status) = (&job.spec, &job.state, job.get_status());
        let mut runs = state
            .runs
            .iter()
            .map(|(&run, entry)| RunResult::from_entry(job, run, entry, status))
            .collect::<Result<Vec<_>, _>>()?;
        replaced_scores::fill_replaced_scores(job, &mut runs)?;
        let agreement = agreement::build_agreement(job, &runs)?;
        let mut stops: BTreeMap<Text, BTreeMap<StopReason, usize>> = BTreeMap::new();
        for (run, stop) in runs.iter().filter_map(|run| Some((run, run.stop?))) {
            *stops.entry(run.twin.clone()).or_default().entry(stop).or_default() += 1;
        }
        let compared_runs = comparison::count_compared_runs(job);
        labels::fill_run_labels(job, labels, &mut runs[..compared_runs]);
        let analysis = comparison::analyse_runs(job, &runs[..compared_runs])?;
        let questions = list_open_questions(job)?;
        let bisect = bisect::build_bisect_results(job)?;
        let is_live = status == JobStatus::Running;
        Ok(Self {
            job: spec.id.clone(),
            kind: spec.kind,
            name: spec.name.clone(),
            logs_dir: job.dir.path().into(),
            notes: notes::build_notes(job, &runs, &questions),
            resumed_from: state.resumed_from,
            status,
            dry_run: spec.dry_run,
            usage: JobUsage::from_state(
                state,
                is_live,
                state.get_working_ms(if is_live { get_unix_time_ms() } else { 0 }),
            ),
            budget: state.budget.caps.into(),
            planned_runs: state.run_set.count_runs(),
            breakdown: breakdown::build_twin_breakdowns(spec, &runs),
            verdicts: match &agreement {
                Some(agreement) => vec![agreement.format_sentence()],
                None => comparison::format_verdicts(spec, &analysis, compared_runs),
            },
            agreement,
            confusion: confusion::build_confusion_table(job, &runs[..compared_runs])?,
            bisect_groups: bisect::group_bisect_results(&bisect),
            bisect,
            compared_runs,
            runs,
            stops,
            twins: analysis.twins,
            comparison: analysis.comparison,
            questions,
            chaos: state.stop.as_ref().and_then(|stop| stop.chaos),
        })
    }

    /// One line for each caveat of a secondary score that the twin's verdict on the primary score does not have.
    pub fn list_secondary_caveats(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for rows in self.comparison.chunk_by(|_, next| !next.primary) {
            for row in &rows[1..] {
                for caveat in row.caveats.iter().filter(|caveat| !rows[0].caveats.contains(caveat)) {
                    lines.push(format!("For {} on {}: {}", row.twin, row.score, caveat.message));
                }
            }
        }
        lines
    }
}

/// Rebuilds the state of `run` from its recorded steps.
pub fn load_run_state(job: &StoredJob, run: RunId) -> Result<RunState, JournalError> {
    let mut run_state = RunState::from_source_steps(&job.read_fork(run)?.steps);
    let record_offsets = job
        .state
        .runs
        .get(&run)
        .map(|entry| if entry.end.is_some() { entry.lines.clone() } else { entry.list_resume_offsets() });
    // Read in chunks, so that a long run's records are never all in memory.
    for offsets in record_offsets.unwrap_or_default().chunks(256) {
        for record in job.reader.read_records(offsets)?.into_iter().filter(|record| !record.key.contains('/')) {
            if let Event::StepFinished(step) = record.event {
                run_state.apply_step(*step);
            }
        }
    }
    Ok(run_state)
}

impl RunResult {
    fn get_run_label(&self) -> RunLabel {
        let missing = if self.is_label_skipped { RunLabel::Skipped } else { RunLabel::Unsampled };
        self.label.map_or(missing, RunLabel::Value)
    }

    pub(crate) fn from_entry(
        job: &StoredJob,
        id: RunId,
        entry: &RunEntry,
        job_status: JobStatus,
    ) -> Result<Self, JournalError> {
        let (spec, scored) = (&job.spec, job.read_run_scores(id)?.unwrap_or_default());
        let (coordinates, twin) = (spec.get_coordinates(id), spec.get_twin(id));
        let fork = &job.state.forks[coordinates.fork];
        let (status, stop, end) = match job.read_run_end(id)? {
            Some(end) => (end.status.into(), Some(end.stop), RunEnd { path: [&*fork.path, &end.path].concat(), ..end }),
            None => {
                let run_state = load_run_state(job, id)?;
                let (path, output) =
                    (run_state.list_visited_nodes(), run_state.find_last_reply_since(0).cloned().unwrap_or_default());
                let get_graph_mode = || run_state.context.get("graph.mode")?.parse().ok();
                let mode = twin.mode.or(spec.mode).or_else(get_graph_mode).unwrap_or_default();
                (job_status, None, RunEnd { mode, path, output, rounds: run_state.rounds, ..RunEnd::default() })
            }
        };
        let conditions = build_conditions(spec, &end, &scored, &entry.omissions, None);
        let is_unreviewed = end.stop == StopReason::Error && status != JobStatus::Fail && !end.rounds.is_empty();
        let unreviewed = if is_unreviewed { find_unreviewed_cause(job, id, &end)? } else { None };
        let is_informational_note = status == JobStatus::Success && !end.void && !end.notes.is_empty();
        let mut notes: Vec<String> =
            [end.notes].into_iter().chain(unreviewed).chain(scored.problems).filter(|note| !note.is_empty()).collect();
        let round_scores = scored.rounds.into_iter().chain(std::iter::repeat_with(Scores::new));
        let has_copy = |files: &PathBuf| spec.kind != JobKind::Run && end.workspace.is_some() && files.exists();
        Ok(Self {
            id,
            run: spec.format_run_name(id),
            twin: twin.name.clone(),
            case: fork.case.clone(),
            fork: fork.id.clone(),
            repeat: coordinates.repeat,
            mode: end.mode,
            status,
            stop,
            fault: end.fault,
            calls: if spec.kind == JobKind::Run { read_call_reports(job, id)? } else { Vec::new() },
            first_live_call: end.first_live_call,
            workspace: Some(get_workspace_path(&job.dir, spec, id)).filter(has_copy),
            notes: notes.join("\n"),
            failure_causes: notes.split_off(usize::from(is_informational_note)),
            path: end.path,
            output: end.output,
            usage: RunUsage::from_entry(entry, twin),
            latency_ms: end.latency_ms,
            scores: scored.scores,
            reasons: scored.reasons,
            label: None,
            is_label_skipped: false,
            replaced_scores: Scores::new(),
            reused: job.read_run_origin(id)?,
            rounds: end.rounds.into_iter().zip(round_scores).map(RoundResult::from_round).collect(),
            conversation: end.conversation,
            changed_files: scored.changed_files,
            final_tree: end.workspace,
            conditions,
        })
    }
}

/// Returns why the last loop's draft was not reviewed. The run continued past that loop, so only the loop's stage has
/// the cause.
fn find_unreviewed_cause(job: &StoredJob, run: RunId, end: &RunEnd) -> Result<Option<String>, JournalError> {
    let is_last_loop_node = |node: &Text| end.rounds.last().is_some_and(|round| round.node == *node);
    let history = load_run_state(job, run)?.history;
    let stage = history.iter().rfind(|stage| is_last_loop_node(&stage.node));
    Ok(stage.and_then(|stage| Some(format!("at `{}`, {}", stage.node, stage.note.as_ref()?))))
}

impl RoundResult {
    fn from_round((round, scores): (Round, Scores)) -> Self {
        let Round { node, round, spend, latency_ms, model, critic_models, critic_score, .. } = round;
        let (total_tokens, cost_usd) = (spend.get_total_tokens(), spend.get_cost_usd());
        Self { node, round, total_tokens, cost_usd, latency_ms, scores, model, critic_models, critic_score }
    }
}
