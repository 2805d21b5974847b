//! An LRU cache of job snapshots, so that a request reads only the journal records appended since the last one.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use forkcast_journal::{JobDir, JobStatus, JournalError, RunId, StoredJob};
use forkcast_report::{JobOverview, JobResult, RunResult, get_labels_path, list_open_questions};
use parking_lot::Mutex;

use crate::api_error::ApiError;

const MAX_JOBS: usize = 16;
const MAX_PRELOADED_JOBS: usize = 4;
const LARGE_JOURNAL_BYTES: u64 = 2 << 20;
/// If loading a running job takes longer than this, pages use the cached snapshot while it reloads in the background.
const MAX_SYNC_LOAD_TIME: Duration = Duration::from_millis(25);
/// The interval between background reloads, as a multiple of the last load's duration. It bounds their CPU use.
const RELOAD_INTERVAL_FACTOR: u32 = 10;

pub struct JobSnapshot {
    pub job: StoredJob,
    pub result: JobResult,
    journal_bytes: u64,
    labels_bytes: u64,
    read_at: Instant,
    load_duration: Duration,
}

/// Entries keyed by job id, the most recently used first.
#[derive(Default)]
pub struct JobCache(Mutex<VecDeque<(String, Arc<CacheEntry>)>>);

#[derive(Default)]
struct CacheEntry {
    latest: Mutex<Option<Arc<JobSnapshot>>>,
    load_lock: Mutex<()>,
    was_previewed: AtomicBool,
}

/// Whether reading the journal of the job in `dir` would delay a page noticeably.
pub fn has_large_journal(dir: &JobDir) -> bool {
    dir.get_journal_path().metadata().is_ok_and(|journal| journal.len() > LARGE_JOURNAL_BYTES)
}

impl JobCache {
    /// Returns an up-to-date snapshot of the job in `dir`.
    pub fn get_current_snapshot(&self, dir: &JobDir) -> Result<Arc<JobSnapshot>, JournalError> {
        self.get_or_insert_entry(dir)?.load_snapshot(dir)
    }

    /// Like `get_current_catalogue`, but for a large running job returns the cached snapshot and reloads it in the background.
    pub fn get_recent_snapshot(&self, dir: &JobDir) -> Result<Arc<JobSnapshot>, JournalError> {
        let entry = self.get_or_insert_entry(dir)?;
        let is_slow_to_load = |last: &Arc<JobSnapshot>| {
            last.load_duration > MAX_SYNC_LOAD_TIME && last.result.status == JobStatus::Running
        };
        let latest = entry.latest.lock().clone();
        let Some(last) = latest.filter(|last| is_slow_to_load(last) && dir.is_live()) else {
            return entry.load_snapshot(dir);
        };
        if last.read_at.elapsed() > last.load_duration * RELOAD_INTERVAL_FACTOR && entry.load_lock.try_lock().is_some()
        {
            let dir = dir.clone();
            // On failure, clear the snapshot so that the next request loads synchronously and reports the error.
            tokio::task::spawn_blocking(move || {
                entry.load_snapshot(&dir).map(drop).inspect_err(|_| *entry.latest.lock() = None)
            });
        }
        Ok(last)
    }

    /// Returns the saved summary of a large job that has no snapshot yet. It does so once, so that the next request
    /// waits for the snapshot, or gets its error.
    pub fn take_preview(&self, dir: &JobDir) -> Result<Option<JobOverview>, JournalError> {
        let Some(mut summary) = has_large_journal(dir).then(|| dir.read_saved_summary()).flatten() else {
            return Ok(None);
        };
        let entry = self.get_or_insert_entry(dir)?;
        if entry.latest.lock().is_some() || entry.was_previewed.swap(true, Ordering::Relaxed) {
            return Ok(None);
        }
        if summary.status == JobStatus::Running && !dir.is_live() {
            summary.status = JobStatus::Interrupted;
        }
        Ok(Some(JobOverview::from_summary(dir, summary)))
    }

    /// Loads the first large jobs of `dirs` in the background, since the first load is the slowest.
    pub fn preload_jobs<'a>(&self, dirs: impl Iterator<Item = &'a JobDir>) {
        let large_jobs = dirs.take(MAX_JOBS).filter(|dir| has_large_journal(dir)).take(MAX_PRELOADED_JOBS);
        for (entry, dir) in large_jobs.filter_map(|dir| Some((self.get_or_insert_entry(dir).ok()?, dir.clone()))) {
            if entry.latest.lock().is_none() && entry.load_lock.try_lock().is_some() {
                // An error is ignored here and reported when the job is requested.
                tokio::task::spawn_blocking(move || entry.load_snapshot(&dir).map(drop));
            }
        }
    }

    fn get_or_insert_entry(&self, dir: &JobDir) -> Result<Arc<CacheEntry>, JournalError> {
        let id = dir.read_saved_summary().map_or_else(|| dir.read_summary(), Ok)?.id;
        let mut entries = self.0.lock();
        let cached = entries.iter().position(|(cached, _)| *cached == id).and_then(|position| entries.remove(position));
        entries.push_front(cached.unwrap_or((id, Arc::default())));
        entries.truncate(MAX_JOBS);
        Ok(entries[0].1.clone())
    }
}

impl CacheEntry {
    fn load_snapshot(&self, dir: &JobDir) -> Result<Arc<JobSnapshot>, JournalError> {
        let _load_guard = self.load_lock.lock();
        let started = Instant::now();
        let journal_bytes = dir.get_journal_path().metadata().map_err(JournalError::map_io_error(dir.path()))?.len();
        let labels_bytes = get_labels_path(dir).metadata().map_or(0, |labels| labels.len());
        let last = self.latest.lock().clone();
        let state = match last {
            Some(last)
                if last.journal_bytes == journal_bytes && last.labels_bytes == labels_bytes && last.is_current()? =>
            {
                return Ok(last);
            }
            Some(last) if last.job.state.end_offset <= journal_bytes => last.job.state.clone(),
            _ => Default::default(),
        };
        let mut job = StoredJob::from_state(dir.clone(), state)?;
        job.refresh_state()?;
        let mut result = JobResult::of(&job)?;
        // Read again: a job that finished during the read would appear interrupted, and a question whose answer it
        // consumed from the inbox during the read would appear open.
        if (result.status == JobStatus::Interrupted && job.state.stop.is_none()) || !result.questions.is_empty() {
            job.refresh_state()?;
            result = JobResult::of(&job)?;
        }
        let snapshot = JobSnapshot {
            job,
            result,
            journal_bytes,
            labels_bytes,
            read_at: Instant::now(),
            load_duration: started.elapsed(),
        };
        Ok(self.latest.lock().insert(snapshot.into()).clone())
    }
}

impl JobSnapshot {
    /// Whether the status and open questions are unchanged. Both can change without a new journal event.
    fn is_current(&self) -> Result<bool, JournalError> {
        Ok(self.result.status == self.job.get_status()
            && self.result.questions.len() == list_open_questions(&self.job)?.len())
    }

    pub fn get_run(&self, id: RunId) -> Result<&RunResult, ApiError> {
        let runs = &self.result.runs;
        let found = runs.binary_search_by_key(&id, |run| run.id);
        found.map(|position| &runs[position]).map_err(|_| ApiError::new_not_found("the job has no such run"))
    }

    /// Resolves `name` to a run, or to a twin's best run. `None` selects the first run.
    pub fn resolve_run(&self, name: Option<&str>) -> Result<RunId, ApiError> {
        match name {
            Some(name) => Ok(self.job.find_run(name)?),
            None if self.job.state.forks.is_empty() => Err(ApiError::new_not_found("the job has no runs yet")),
            None => Ok(RunId(0)),
        }
    }
}
