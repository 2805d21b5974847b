//! The jobs that this process runs, and their replies as they arrive.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use forkcast_actors::{Brief, NewJob};
use forkcast_core::{Caps, Text};
use forkcast_engine::{JobControl, JobHandle};
use forkcast_journal::{Event, JobDir, JobSpec, JobStatus, RunId};
use forkcast_services::{Gates, Options};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::{
    ServerState,
    api_error::{ApiError, ApiErrorKind},
    clusters::is_same_broker,
    job_index::StatusFilter,
};

/// Marker file in the directory of a job that a server started and that has not finished.
const SERVED_MARKER_FILE: &str = ".served";
/// A job holds its lock briefly after it reports that it has stopped.
const LOCK_RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// The text so far of each call in flight, by its run and key.
pub type PartialReplies = BTreeMap<(Option<RunId>, Text), String>;

/// What a request to continue a stopped job may change.
#[derive(Default)]
pub struct ResumeSettings {
    /// New totals.
    pub caps: Caps,
    /// Whether the job may continue with other environment variables than it last ran with.
    pub accepts_environment: bool,
}

#[derive(Default)]
pub struct ManagedJobs(Mutex<HashMap<String, ManagedJob>>);

struct ManagedJob {
    control: JobControl,
    partial_replies: Arc<Mutex<PartialReplies>>,
    completion_task: JoinHandle<()>,
}

impl ManagedJobs {
    /// Calls `callback` with the partial replies of job `id`. It holds a lock that blocks streaming, so it should only
    /// copy.
    pub fn with_partial_replies<T: Default>(&self, id: &str, callback: impl FnOnce(&PartialReplies) -> T) -> T {
        let partial_replies = self.0.lock().get(id).map(|job| job.partial_replies.clone());
        partial_replies.map(|partial_replies| callback(&partial_replies.lock())).unwrap_or_default()
    }
}

fn build_streaming_options() -> (Options, Arc<Mutex<PartialReplies>>) {
    let (mut options, partial_replies) = (Options::default(), Arc::<Mutex<PartialReplies>>::default());
    let (text_replies, event_replies) = (partial_replies.clone(), partial_replies.clone());
    options.gates = Gates::Wait;
    options.forkcast = std::env::current_exe().ok();
    options.on_text = Some(Arc::new(move |run, key, text| {
        text_replies.lock().entry((run, key.into())).or_default().push_str(text);
    }));
    options.on_event = Some(Arc::new(move |record| {
        if matches!(record.event, Event::CallStarted(_) | Event::CallFinished(_)) {
            event_replies.lock().remove(&(record.run, record.key.clone()));
        }
    }));
    (options, partial_replies)
}

/// Starting and resuming run in spawned tasks, so that a client disconnect cannot leave a job partially started.
impl ServerState {
    pub(crate) async fn start_job(self: Arc<Self>, job: NewJob) -> Result<String, ApiError> {
        let start_task = tokio::spawn(async move {
            let ((options, partial_replies), id, dir) =
                (build_streaming_options(), job.spec.id.clone(), job.dir.clone());
            self.register_job(&id, dir, job.start(options).await?, partial_replies);
            Ok(id)
        });
        start_task.await?
    }

    pub(crate) async fn resume_job(self: Arc<Self>, dir: JobDir, settings: ResumeSettings) -> Result<String, ApiError> {
        let resume_future = tokio::spawn(async move {
            let started_at = Instant::now();
            while dir.is_live() && started_at.elapsed() < LOCK_RELEASE_TIMEOUT {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            if let Some(difference) = dir.compare_environment().filter(|_| !settings.accepts_environment) {
                let message = format!(
                    "the job may have run with other environment variables than the server has ({difference}). Resume \
                     it where it was started, or accept the server's environment"
                );
                return Err(ApiError::new(ApiErrorKind::EnvironmentDiffers, message));
            }
            let JobSpec { id, broker, .. } = dir.read_spec()?;
            let (mut options, partial_replies) = build_streaming_options();
            // The job does not store its broker's password. The server's is sent to no other address.
            options.broker =
                self.broker.clone().filter(|url| broker.is_some_and(|stored| is_same_broker(&stored, url)));
            let brief = Brief { caps: settings.caps, ..self.build_brief() };
            self.register_job(&id, dir.clone(), forkcast_actors::resume(dir, &brief, options).await?, partial_replies);
            Ok(id)
        });
        resume_future.await?
    }

    fn register_job(&self, id: &str, dir: JobDir, handle: JobHandle, partial_replies: Arc<Mutex<PartialReplies>>) {
        let (marker_path, control) = (dir.path().join(SERVED_MARKER_FILE), handle.control());
        if let Err(error) = std::fs::write(&marker_path, "") {
            tracing::warn!(%error, id, "after a restart this job must be resumed by hand");
        }
        let completion_task = tokio::spawn(async move {
            if handle.wait().await.is_ok_and(|job| job.get_status() != JobStatus::Interrupted) {
                std::fs::remove_file(marker_path).ok();
            }
        });
        let mut jobs = self.managed_jobs.0.lock();
        jobs.retain(|_, job| !job.completion_task.is_finished());
        jobs.insert(id.into(), ManagedJob { control, partial_replies, completion_task });
    }

    /// Builds the job index, and resumes the interrupted jobs that a previous server process was running with the same
    /// environment variables.
    pub async fn resume_managed_jobs(self: &Arc<Self>) {
        let jobs = self.job_index.list_jobs(&self.project);
        self.job_cache.preload_jobs(jobs.iter().map(|job| &job.dir));
        for job in jobs {
            if !job.has_status(StatusFilter::Interrupted) || !job.dir.path().join(SERVED_MARKER_FILE).exists() {
                continue;
            }
            let id = &job.id;
            let resume_future = async { self.clone().resume_job(self.find_job(id)?, ResumeSettings::default()).await };
            match resume_future.await {
                Ok(_) => (self.log)(&format!("resumed job {id}")),
                Err(error) => (self.log)(&format!("warning: cannot resume job {id}: {}", error.report.error)),
            }
        }
    }

    /// Interrupts every job that this process runs and waits for them to stop.
    pub async fn interrupt_managed_jobs(&self) {
        let jobs = std::mem::take(&mut *self.managed_jobs.0.lock());
        for job in jobs.values() {
            job.control.interrupt();
        }
        futures::future::join_all(jobs.into_values().map(|job| job.completion_task)).await;
    }
}
