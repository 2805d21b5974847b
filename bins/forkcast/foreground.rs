//! Runs a job in the foreground: progress on stderr, Ctrl-C, and the result on stdout.

use std::io::{self, IsTerminal};

use forkcast_actors::{Brief, NewJob};
use forkcast_engine::{JobHandle, STOP_TIMEOUT};
use forkcast_journal::{JobDir, JobKind, JobSpec, JobStatus, RunId, StoredJob};
use forkcast_report::JobResult;
use forkcast_services::Options;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    error::{CommandError, Result, StartedJobError},
    exit::CliExitCode,
    terminal,
    terminal::ProgressDisplay,
};

/// Runs `job` until it stops, prints its result and returns the exit status.
pub async fn run_and_print(job: NewJob, options: Options, json: bool) -> Result<CliExitCode> {
    print_result(&run_new_job(job, options).await?, json)
}

/// Starts `job` and shows its progress until it stops.
pub async fn run_new_job(job: NewJob, mut options: Options) -> Result<StoredJob> {
    for pipeline in job.pipelines.iter().filter(|pipeline| !pipeline.warnings.is_empty()) {
        terminal::print_diagnostics(&pipeline.warnings, &pipeline.path, &pipeline.source);
    }
    let progress =
        ProgressDisplay::attach_to_job(&job.spec, job.forks.len() * job.spec.count_runs_per_fork(), None, &mut options);
    if options.shares_standard_streams && is_recording(&job.spec) && io::stdin().is_terminal() {
        terminal::hide_progress();
    }
    let (id, dir) = (job.spec.id.clone(), job.dir.clone());
    let mut signals = ShutdownSignals::install_handlers()?;
    let handle = tokio::select! {
        handle = job.start(options) => handle?,
        () = signals.receive_signal() => return Err(CommandError::Interrupted.into()),
    };
    terminal::print_stderr(&format!("job {id} in {}", terminal::format_relative_path(dir.path())));
    wait_for_job(handle, progress, signals).await
}

/// Resumes the job in `dir` and shows its progress until it stops.
pub async fn resume_job(dir: JobDir, brief: &Brief, mut options: Options) -> Result<StoredJob> {
    let spec = forkcast_journal::Reader::open(&dir.get_journal_path())?.read_spec()?;
    if is_recording(&spec) && StoredJob::open_job(dir.clone()).is_ok_and(|job| has_terminal(&job)) {
        options.shares_standard_streams = true;
        terminal::hide_progress();
    }
    let summary = dir.read_saved_summary().map_or_else(|| dir.read_summary(), Ok)?;
    let progress = ProgressDisplay::attach_to_job(&spec, summary.runs, Some(&summary), &mut options);
    let signals = ShutdownSignals::install_handlers()?;
    wait_for_job(forkcast_actors::resume(dir, brief, options).await?, progress, signals).await
}

async fn wait_for_job(handle: JobHandle, progress: ProgressDisplay, mut signals: ShutdownSignals) -> Result<StoredJob> {
    let control = handle.control();
    let signal_task = tokio::spawn(async move {
        signals.receive_signal().await;
        control.interrupt();
        let seconds = STOP_TIMEOUT.as_secs();
        terminal::print_stderr(&format!(
            "stopping: calls in flight have {seconds} s to finish. Press Ctrl-C again to abort them"
        ));
        signals.receive_signal().await;
        control.abort();
        // A third Ctrl-C exits immediately. As with SIGKILL, everything already in the journal is preserved.
        signals.receive_signal().await;
        std::process::exit(CliExitCode::Resumable as i32);
    });
    let job = progress.display_until_complete(handle.wait()).await;
    signal_task.abort();
    Ok(job.map_err(StartedJobError::new)?)
}

pub fn print_result(job: &StoredJob, json: bool) -> Result<CliExitCode> {
    let result = JobResult::of(job).map_err(StartedJobError::new)?;
    let print_outcome = if json {
        terminal::print_json(&result)
    } else if io::stdout().is_terminal() && io::stderr().is_terminal() && has_terminal(job) {
        // The output was shown as the program wrote it.
        Ok(())
    } else {
        terminal::print_stdout(&terminal::render_result(&result))
    };
    if !json || !matches!(result.status, JobStatus::Success | JobStatus::PartialSuccess) {
        terminal::print_stderr(&terminal::render_job_summary(&result));
    }
    Ok(CliExitCode::from_result(&result, &job.spec, &forkcast_report::Gate::from_spec(&job.spec))
        .apply_print_result(print_outcome, &result.job))
}

fn is_recording(spec: &JobSpec) -> bool {
    spec.kind == JobKind::Run && spec.program.is_some() && spec.replay.is_none()
}

/// Whether `job` is a recording whose program reads the user's terminal.
fn has_terminal(job: &StoredJob) -> bool {
    is_recording(&job.spec) && job.read_program_recording(RunId(0)).is_ok_and(|recording| recording.has_terminal)
}

/// Listeners for SIGINT and SIGTERM.
pub struct ShutdownSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl ShutdownSignals {
    pub fn install_handlers() -> Result<Self> {
        // With a SIGXFSZ handler installed, exceeding the file-size limit is a reportable I/O error instead of a fatal
        // signal.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Waits for the next SIGINT or SIGTERM.
    pub async fn receive_signal(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
