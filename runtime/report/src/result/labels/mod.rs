//! The random sample of a job's runs that people label, and its labels.
//!
//! A job has one random order of its cases, and a sample is a prefix of that order. So a sample can be extended but not
//! redrawn, and labels that were chosen by any other rule show as gaps in the prefix.
//!
//! - `file`: label files, and the text of one label. `store`: the labels that are stored with a job.

mod file;
mod store;

use std::collections::HashMap;

pub(super) use file::parse_label;
pub use file::{LabelCell, read_label_cells};
use forkcast_analysis::{MIN_LABELLED_CASES, RunLabel, ScoreDirection};
use forkcast_config::{InputError, Score, ScoreKind};
use forkcast_core::ErrorCode;
use forkcast_journal::{JournalError, RunCoordinates, RunId, Scores, StoredJob};
use forkcast_transcript::compute_fingerprint;
use serde_json::json;
pub use store::{get_labels_path, read_stored_labels};

use super::{
    JobResult, RunResult,
    comparison::{count_compared_runs, read_scored_runs},
};

const SAMPLE_ID_DIGITS: usize = 16;

/// Label values by sample id.
pub type Labels = HashMap<String, f64>;

/// Why a job cannot be sampled, or a label cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LabelError {
    #[error("job {job} has no scored runs to label. Labels correct the first score of a comparison")]
    NoScoredRuns { job: String },
    #[error(
        "the sample_id `{sample_id:.40}` is not in the sample of job {job}. It is from another job or another primary \
         score, or it was edited"
    )]
    UnknownSampleId { job: String, sample_id: String },
    #[error("the label `{text:.40}` is not `yes`, `no` or a number from {} to {}", .range[0], .range[1])]
    InvalidLabel { text: String, range: [f64; 2] },
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl ErrorCode for LabelError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::NoScoredRuns { .. } => "invalid_job_state",
            Self::UnknownSampleId { .. } | Self::InvalidLabel { .. } | Self::Input(_) => "invalid_input",
            Self::Journal(error) => error.error_code(),
        }
    }
}

/// One run to label.
pub struct SampleItem {
    /// Identifies the job, the run and what the primary score asks, and reveals none of them.
    pub sample_id: String,
    /// The position of the run's case in the sample's order.
    pub case_index: usize,
    pub(crate) run: RunId,
}

/// Every compared run that has the primary score, in the job's random order. The runs of a case are adjacent.
pub struct LabelSample {
    job_id: String,
    score: Score,
    items: Vec<SampleItem>,
}

impl LabelSample {
    /// Fails if no run of `job` has the primary score.
    pub fn from_job(job: &StoredJob) -> Result<Self, LabelError> {
        Self::read_sample(job)?.ok_or_else(|| LabelError::NoScoredRuns { job: job.spec.id.clone() })
    }

    /// Like [`Self::from_job`], and reads no record, because `result` has the scores of `job`.
    pub fn from_result(job: &StoredJob, result: &JobResult) -> Result<Self, LabelError> {
        let runs = result.runs[..result.compared_runs].iter().map(|run| (run.id, &run.scores));
        Self::from_scores(job, runs).ok_or_else(|| LabelError::NoScoredRuns { job: job.spec.id.clone() })
    }

    fn read_sample(job: &StoredJob) -> Result<Option<Self>, JournalError> {
        let runs = read_scored_runs(&job.spec, &job.state, &job.reader, count_compared_runs(job))?;
        Ok(Self::from_scores(job, runs.iter().map(|run| (run.id, &run.scores))))
    }

    fn from_scores<'a>(job: &StoredJob, runs: impl Iterator<Item = (RunId, &'a Scores)>) -> Option<Self> {
        let spec = &job.spec;
        let score = spec.twins.scores.first().filter(|_| spec.bisect.is_none())?;
        // Labels answer the judge's question, whichever model was asked it.
        let question = match &score.kind {
            ScoreKind::Judge { question, .. } => json!(question),
            kind => json!(kind),
        };
        let task = json!([question, score.range, score.better, score.field, score.is_pairwise]).to_string();
        let mut keyed_items = Vec::new();
        for (run, _) in runs.filter(|(_, scores)| scores.contains_key(&score.name)) {
            let case = &job.state.forks[spec.get_coordinates(run).fork].case;
            let case_key = compute_fingerprint(&format!("{}\0{case}", spec.id));
            let run_key = compute_fingerprint(&format!("{}\0{}\0{task}", spec.id, run.0));
            // The letter keeps a spreadsheet from reading the id as a number.
            let sample_id = format!("s{}", &run_key[run_key.len() - SAMPLE_ID_DIGITS..]);
            keyed_items.push((case_key, sample_id, run));
        }
        keyed_items.sort();
        let mut items = Vec::new();
        for (case_index, runs) in keyed_items.chunk_by(|first, second| first.0 == second.0).enumerate() {
            items.extend(runs.iter().map(|(_, sample_id, run)| SampleItem {
                sample_id: sample_id.clone(),
                case_index,
                run: *run,
            }));
        }
        (!items.is_empty()).then(|| Self { job_id: spec.id.clone(), score: score.clone(), items })
    }

    /// The primary score.
    pub fn score(&self) -> &Score {
        &self.score
    }

    /// Returns the number of cases that have a scored run.
    pub fn count_cases(&self) -> usize {
        self.items.last().map_or(0, |item| item.case_index + 1)
    }

    /// Returns the runs of the first `case_count` cases.
    pub fn list_items(&self, case_count: usize) -> &[SampleItem] {
        &self.items[..self.items.partition_point(|item| item.case_index < case_count)]
    }

    /// Returns the question that a label answers, with its scale.
    pub fn describe_task(&self) -> String {
        let score = &self.score;
        let question = match &score.kind {
            ScoreKind::Judge { question, .. } => question.to_string(),
            _ if score.better == ScoreDirection::Lower => {
                format!("What is the true `{}`? Lower is better.", score.name)
            }
            _ => format!("What is the true `{}`?", score.name),
        };
        let [lowest, highest] = score.range;
        match score.is_pairwise {
            true => format!(
                "{question} (From {lowest} to {highest}. Within a case, give the better output the higher label, and equal ones the same.)"
            ),
            false => format!("{question} (From {lowest} to {highest}; yes is {highest} and no is {lowest}.)"),
        }
    }

    fn create_unknown_id_error(&self, sample_id: &str) -> LabelError {
        LabelError::UnknownSampleId { job: self.job_id.clone(), sample_id: sample_id.into() }
    }

    /// Returns the labels of the runs up to the last labelled one.
    fn assign_labels(&self, labels: &Labels) -> HashMap<RunId, RunLabel> {
        let end = self.items.iter().rposition(|item| labels.contains_key(&item.sample_id)).map_or(0, |index| index + 1);
        let get_label =
            |item: &SampleItem| labels.get(&item.sample_id).map_or(RunLabel::Skipped, |value| RunLabel::Value(*value));
        self.items[..end].iter().map(|item| (item.run, get_label(item))).collect()
    }
}

/// Returns the labels that are stored with `job` if they complete enough cases for a verdict, and otherwise none.
pub(super) fn read_sufficient_labels(job: &StoredJob) -> Result<Labels, JournalError> {
    let labels = read_stored_labels(&job.dir)?;
    if labels.is_empty() {
        return Ok(labels);
    }
    let Some(sample) = LabelSample::read_sample(job)? else { return Ok(Labels::new()) };
    let cases = sample.items.chunk_by(|first, second| first.case_index == second.case_index);
    let complete_count = cases.filter(|items| items.iter().all(|item| labels.contains_key(&item.sample_id))).count();
    Ok(if complete_count >= MIN_LABELLED_CASES.min(sample.count_cases()) { labels } else { Labels::new() })
}

/// Sets `label` and `is_label_skipped` in each of `runs`, which are the compared runs of `job`.
pub(super) fn fill_run_labels(job: &StoredJob, labels: &Labels, runs: &mut [RunResult]) {
    if labels.is_empty() {
        return;
    }
    let Some(sample) = LabelSample::from_scores(job, runs.iter().map(|run| (run.id, &run.scores))) else { return };
    let labels_by_run = sample.assign_labels(labels);
    let get_label = |run: RunId| labels_by_run.get(&run).copied().unwrap_or_default();
    let spec = &job.spec;
    let indexes_by_twin: HashMap<_, usize> = spec.twins.twins.iter().map(|twin| &twin.name).zip(0..).collect();
    for run in runs {
        let mut label = get_label(run.id);
        if sample.score.is_pairwise {
            // A control is compared with itself, which gives a tie.
            let twin = indexes_by_twin[spec.get_twin(run.id).control.as_ref().unwrap_or(&run.twin)];
            label = compare_labels(
                label,
                get_label(spec.get_run_id(RunCoordinates { twin, ..spec.get_coordinates(run.id) })),
            );
        }
        run.label = label.to_value();
        run.is_label_skipped = label == RunLabel::Skipped;
    }
}

/// Converts the labels of a run and of its control's to the scale of a pairwise score.
fn compare_labels(label: RunLabel, control_label: RunLabel) -> RunLabel {
    match (label, control_label) {
        (RunLabel::Value(value), RunLabel::Value(control)) if value == control => RunLabel::Value(Score::PAIRWISE_TIE),
        (RunLabel::Value(value), RunLabel::Value(control)) => RunLabel::Value(f64::from(value > control)),
        (RunLabel::Unsampled, _) | (_, RunLabel::Unsampled) => RunLabel::Unsampled,
        _ => RunLabel::Skipped,
    }
}
