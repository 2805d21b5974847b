//! The listings of all the project's jobs in memory, so that a search reads only the summaries that have changed.

use std::{collections::HashMap, os::unix::fs::MetadataExt, path::Path, sync::Arc, time::SystemTime};

use forkcast_journal::{JobDir, JobStatus, JournalError, StoredJob};
use forkcast_report::{ErrorReport, JobListing, JobOverview, get_labels_path, read_labelled_verdict, summarize_job};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::job_cache::has_large_journal;

/// Entries keyed by job id.
#[derive(Default)]
pub struct JobIndex(Mutex<HashMap<String, Arc<IndexedJob>>>);

/// One job of the project.
pub struct IndexedJob {
    pub id: String,
    pub dir: JobDir,
    pub listing: Arc<JobListing>,
    /// The text that a search matches, in lower case.
    search_text: String,
    /// The version of the summary from which `listing` was read.
    version: Option<FileVersion>,
    /// The version of the labels that correct the verdict in `listing`.
    labels_version: Option<FileVersion>,
}

/// Changes whenever a file is replaced or modified.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    length: u64,
    modified: SystemTime,
}

/// Selects jobs by their state. `waiting` selects those with an unanswered question, whatever their status.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StatusFilter {
    #[default]
    All,
    Waiting,
    Running,
    Paused,
    Interrupted,
    Cancelled,
    BudgetExhausted,
    Success,
    PartialSuccess,
    Fail,
    Damaged,
}

impl JobIndex {
    /// Returns the jobs of `project`, newest first.
    pub fn list_jobs(&self, project: &Path) -> Vec<Arc<IndexedJob>> {
        let mut entries = self.0.lock();
        let mut previous_entries = std::mem::take(&mut *entries);
        let mut jobs = Vec::new();
        for id in JobDir::list_ids(project) {
            let cached = previous_entries.remove(&id).filter(|job| job.is_current());
            if let Some(job) = cached.or_else(|| IndexedJob::read_job(project, &id).map(Arc::new)) {
                jobs.push(job.clone());
                entries.insert(id, job);
            }
        }
        jobs.sort_unstable_by(|left, right| right.id.cmp(&left.id));
        jobs
    }

    /// Returns the jobs that have `status` and contain every word of `search`, newest first.
    pub fn search_jobs(&self, project: &Path, search: &str, status: StatusFilter) -> Vec<Arc<IndexedJob>> {
        let search = search.to_lowercase();
        let mut jobs = self.list_jobs(project);
        jobs.retain(|job| {
            job.has_status(status) && search.split_whitespace().all(|word| job.search_text.contains(word))
        });
        jobs
    }
}

impl IndexedJob {
    fn read_job(project: &Path, id: &str) -> Option<Self> {
        let dir = JobDir::find_by_id(project, id)?;
        // Read first, so that a summary that is replaced meanwhile is read again.
        let version = read_file_version(&dir.get_summary_path());
        let labels_version = read_file_version(&get_labels_path(&dir));
        let listing = match read_overview(&dir) {
            Ok(overview) => JobListing::Readable(Box::new(overview)),
            Err(error) => JobListing::Damaged(ErrorReport::new(&error)),
        };
        Some(Self {
            id: id.into(),
            search_text: build_search_text(id, &listing),
            dir,
            listing: Arc::new(listing),
            version,
            labels_version,
        })
    }

    /// A job can be killed, and a question answered, with no change to the summary.
    fn is_current(&self) -> bool {
        !self.has_status(StatusFilter::Running)
            && !self.has_status(StatusFilter::Waiting)
            && self.version.is_some()
            && self.version == read_file_version(&self.dir.get_summary_path())
            && (!self.has_verdict() || self.labels_version == read_file_version(&get_labels_path(&self.dir)))
    }

    fn has_verdict(&self) -> bool {
        matches!(&*self.listing, JobListing::Readable(job) if job.verdict.is_some())
    }

    /// Whether `filter` selects the job.
    pub fn has_status(&self, filter: StatusFilter) -> bool {
        let JobListing::Readable(job) = &*self.listing else {
            return matches!(filter, StatusFilter::All | StatusFilter::Damaged);
        };
        match filter {
            StatusFilter::All => true,
            StatusFilter::Waiting => job.open_questions > 0,
            StatusFilter::Running => job.status == JobStatus::Running,
            StatusFilter::Paused => job.status == JobStatus::Paused,
            StatusFilter::Interrupted => job.status == JobStatus::Interrupted,
            StatusFilter::Cancelled => job.status == JobStatus::Cancelled,
            StatusFilter::BudgetExhausted => job.status == JobStatus::BudgetExhausted,
            StatusFilter::Success => job.status == JobStatus::Success,
            StatusFilter::PartialSuccess => job.status == JobStatus::PartialSuccess,
            StatusFilter::Fail => job.status == JobStatus::Fail,
            StatusFilter::Damaged => false,
        }
    }
}

fn read_file_version(path: &Path) -> Option<FileVersion> {
    let metadata = path.metadata().ok()?;
    Some(FileVersion { inode: metadata.ino(), length: metadata.len(), modified: metadata.modified().ok()? })
}

/// Reads the summary of the job in `dir`. Its journal is read only for a verdict that labels correct, and for the
/// `JobDetails` of a small job whose summary predates them.
fn read_overview(dir: &JobDir) -> Result<JobOverview, JournalError> {
    let mut summary = dir.read_summary()?;
    if summary.details.is_none() && !has_large_journal(dir) {
        summary.details = summarize_job(&StoredJob::open_job(dir.clone())?).details;
    }
    let has_saved_verdict = summary.details.as_ref().is_some_and(|details| details.verdict.is_some());
    let mut overview = JobOverview::from_summary(dir, summary);
    if has_saved_verdict && overview.verdict.is_none() {
        overview.verdict = read_labelled_verdict(dir)?;
    }
    Ok(overview)
}

fn build_search_text(id: &str, listing: &JobListing) -> String {
    let mut parts = vec![id.to_owned()];
    if let JobListing::Readable(job) = listing {
        parts.extend([job.name.clone(), job.kind.to_string()]);
        parts.extend(job.params.iter().map(|(name, value)| format!("{name}={value}")));
        parts.extend(job.command.iter().cloned());
        parts.extend(job.verdict.iter().map(|verdict| verdict.claim.clone()));
        parts.extend(job.dry_run.then(|| "dry run".into()));
    }
    parts.join("\n").to_lowercase()
}
