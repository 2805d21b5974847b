//! One job's entry in a list of jobs, for `forkcast ls`, `GET /pipelines` and the jobs page.

use std::collections::BTreeSet;

use forkcast_analysis::{Comparison, Verdict};
use forkcast_core::Caps;
use forkcast_journal::{
    InboxMessage, JobDir, JobKind, JobStatus, JobSummary, JournalError, Params, StoredJob, VerdictSummary,
};
use forkcast_pipeline::BudgetReport;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    error_report::ErrorReport,
    format::truncate_line,
    result::{JobResult, SpendingReport, compute_interim_comparisons, labels::get_labels_path},
};

/// A listing has this much of the first line of each parameter and argument.
const MAX_VALUE_CHARS: usize = 200;

/// A job's overview, or the error that prevents reading it.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum JobListing {
    Readable(Box<JobOverview>),
    Damaged(ErrorReport),
}

/// A job's status, progress and spending.
#[derive(Serialize, JsonSchema)]
pub struct JobOverview {
    pub kind: JobKind,
    pub name: String,
    pub status: JobStatus,
    pub dry_run: bool,
    pub finished_runs: usize,
    pub planned_runs: usize,
    pub usage: SpendingReport,
    pub budget: BudgetReport,
    /// The parameters that all of the job's cases share, truncated.
    pub params: Params,
    /// The program that the job runs and its arguments, truncated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The number of questions that wait for an answer.
    pub open_questions: usize,
    /// The leading verdict of a finished comparison.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<VerdictSummary>,
    #[serde(skip)]
    pub is_bisect: bool,
    /// The caps that `budget` reports.
    #[serde(skip)]
    pub caps: Caps,
    /// Unix time in milliseconds.
    #[serde(skip)]
    pub started_at: u64,
}

impl JobListing {
    /// Reads the summary of the job in `dir`.
    pub fn from_directory(dir: &JobDir) -> Self {
        match dir.read_summary() {
            Ok(summary) => Self::Readable(Box::new(JobOverview::from_summary(dir, summary))),
            Err(error) => Self::Damaged(ErrorReport::new(&error)),
        }
    }
}

impl JobOverview {
    /// Builds the overview of the job in `dir` from its `summary` and its inbox. It omits the saved verdict of a job
    /// with labels, which may have corrected it.
    pub fn from_summary(dir: &JobDir, summary: JobSummary) -> Self {
        let details = summary.details.unwrap_or_default();
        let can_take_answers = summary.status == JobStatus::Running || summary.status.is_resumable();
        let open_questions = match details.question_count {
            question_count @ 1.. if can_take_answers => question_count.saturating_sub(count_inbox_answers(dir)),
            _ => 0,
        };
        let params = details.params.into_iter();
        Self {
            kind: summary.kind,
            name: summary.name,
            status: summary.status,
            dry_run: details.dry_run,
            finished_runs: summary.finished_runs,
            planned_runs: summary.runs,
            usage: SpendingReport::new(summary.paid, summary.in_doubt),
            budget: summary.caps.into(),
            params: params.map(|(name, value)| (name, truncate_line(&value, MAX_VALUE_CHARS).into())).collect(),
            command: details.command.iter().map(|argument| truncate_line(argument, MAX_VALUE_CHARS)).collect(),
            open_questions,
            verdict: details.verdict.filter(|_| !get_labels_path(dir).exists()),
            is_bisect: details.is_bisect,
            caps: summary.caps,
            started_at: summary.started_at,
        }
    }
}

/// Returns the number of questions that have an answer in the inbox of `dir`.
fn count_inbox_answers(dir: &JobDir) -> usize {
    let mut questions = BTreeSet::new();
    for message in dir.read_messages() {
        if let InboxMessage::Answer { run, key, .. } = message {
            questions.insert((run, key));
        }
    }
    questions.len()
}

/// Returns the summary of `job`, with its leading verdict if it is a finished comparison.
pub fn summarize_job(job: &StoredJob) -> JobSummary {
    let spec = &job.spec;
    let mut summary = JobSummary::from_state(spec, &job.state);
    let is_comparison = spec.twins.twins.len() > 1 && !spec.twins.scores.is_empty() && !spec.dry_run;
    if is_comparison && summary.status == JobStatus::Success {
        // An unreadable record leaves the list without a verdict, and is reported with the job's result.
        let comparisons = compute_interim_comparisons(job).unwrap_or_default();
        summary.details.get_or_insert_default().verdict = summarize_verdicts(&comparisons);
    }
    summary
}

/// Returns the leading verdict of the finished comparison in `dir`, as corrected by its stored labels. It reads the
/// whole journal.
pub fn read_labelled_verdict(dir: &JobDir) -> Result<Option<VerdictSummary>, JournalError> {
    Ok(summarize_verdicts(&JobResult::of(&StoredJob::open_job(dir.clone())?)?.comparison))
}

/// Returns the comparisons on the primary score: the decided ones first, and the most favourable of those first.
pub fn rank_verdicts(comparisons: &[Comparison]) -> Vec<&Comparison> {
    let mut rows = Vec::from_iter(comparisons.iter().filter(|row| row.primary));
    let get_rank = |row: &Comparison| (row.verdict == Verdict::Undecided, row.cases == 0, row.verdict.to_rank());
    let get_gain = |row: &Comparison| row.difference * row.better.to_sign();
    rows.sort_by(|left, right| get_rank(left).cmp(&get_rank(right)).then(get_gain(right).total_cmp(&get_gain(left))));
    rows
}

fn summarize_verdicts(comparisons: &[Comparison]) -> Option<VerdictSummary> {
    let rows = rank_verdicts(comparisons);
    let leader = rows.first()?;
    Some(VerdictSummary {
        label: leader.verdict.to_string(),
        claim: leader.format_claim(),
        evidence: leader.describe_evidence(),
        caveats: leader.caveats.iter().map(|caveat| caveat.message.clone()).collect(),
        other_count: rows.len() - 1,
    })
}
