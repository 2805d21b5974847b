//! Writes a run's journal as stage directories and `checkpoint.json`, for users and tools. They are never read back as
//! state.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::{mpsc, mpsc::RecvTimeoutError},
    time::{Duration, Instant},
};

use forkcast_journal::{
    Event, JobDir, JournalError, Reader, Record, RunId, STAGE_FILES, Step, StoredJob, build_private_file_options,
    create_private_directory, get_run_directory, get_stage_directory, replace_json,
};
use forkcast_pipeline::RunState;
use serde_json::json;
use tokio::sync::oneshot;

use crate::Checkpoint;

/// A fast loop's steps are written in batches.
const WRITE_INTERVAL: Duration = Duration::from_millis(50);
/// `checkpoint.json` grows with the run, so writing it may take at most 1/N of the time, where N is this value.
const CHECKPOINT_TIME_SHARE: u32 = 20;
/// Beyond this many visits, a live loop's earlier visits stay in the journal only: writing directories would cost far
/// more than the steps.
const MAX_LIVE_VISITS: usize = 100;

/// Updates a plain run's views from a separate thread, so that they never slow the run.
pub struct ViewUpdater {
    stop_sender: mpsc::Sender<()>,
    done_receiver: oneshot::Receiver<()>,
}

impl ViewUpdater {
    pub fn spawn_thread(dir: JobDir) -> Self {
        let ((stop, stopping), (done, stopped)) = (mpsc::channel(), oneshot::channel::<()>());
        std::thread::spawn(move || {
            let _done = done;
            if let Err(error) = follow_journal(&dir, &stopping) {
                tracing::warn!(%error, "the stage directories are out of date; `forkcast show --run main` rewrites them");
            }
        });
        Self { stop_sender: stop, done_receiver: stopped }
    }

    pub async fn finish_updates(self) {
        drop(self.stop_sender);
        self.done_receiver.await.ok();
    }
}

fn follow_journal(dir: &JobDir, stopping: &mpsc::Receiver<()>) -> Result<(), JournalError> {
    let reader = Reader::open(&dir.get_journal_path())?;
    #[derive(serde::Deserialize)]
    struct CheckpointPosition {
        journal_offset: u64,
    }
    // Waiting first keeps this read, which grows with the run, from competing with the first call of a resume.
    let mut is_last = stopping.recv_timeout(WRITE_INTERVAL) != Err(RecvTimeoutError::Timeout);
    let checkpoint = fs::read(dir.path().join("checkpoint.json")).ok();
    let position = checkpoint.and_then(|json| serde_json::from_slice::<CheckpointPosition>(&json).ok());
    let written_offset = position.map(|position| position.journal_offset);
    // An offset beyond the journal's end comes from a different history.
    let written_offset = written_offset.filter(|&offset| reader.read_record(offset).is_ok()).unwrap_or(0);
    if written_offset == 0 {
        // Every stage is rewritten. If the process is killed meanwhile, the old checkpoint must not mark them as
        // written.
        fs::remove_file(dir.path().join("checkpoint.json")).ok();
    }
    let mut writer = StageWriter::new(dir.path().into(), MAX_LIVE_VISITS);
    let (mut offset, mut checkpoint_due) = (0, Instant::now());
    loop {
        // A resumed run's history is reapplied only once it has a new step.
        let mut has_new_steps = offset > 0 || written_offset == 0;
        if !has_new_steps {
            reader
                .follow(written_offset, |_, record| has_new_steps |= matches!(record.event, Event::StepFinished(_)))?;
        }
        if has_new_steps {
            offset = reader.follow(offset, |at, record| writer.apply_record(record, at >= written_offset))?;
        }
        writer.write_stages()?;
        let started = Instant::now();
        if is_last || started >= checkpoint_due {
            writer.write_checkpoint(offset)?;
            checkpoint_due = started + started.elapsed() * CHECKPOINT_TIME_SHARE;
        }
        if is_last {
            return Ok(());
        }
        is_last = stopping.recv_timeout(WRITE_INTERVAL) != Err(RecvTimeoutError::Timeout);
    }
}

/// Writes the views of `run` and returns their directory. A twin's views are written only by this function.
pub fn write_views(job: &StoredJob, run: RunId) -> Result<PathBuf, JournalError> {
    let mut writer = StageWriter::new(get_run_directory(&job.dir, &job.spec, run), usize::MAX);
    writer.run_state = RunState::from_source_steps(&job.read_fork(run)?.steps);
    for record in job.read_records(Some(run))? {
        writer.apply_record(record, true);
    }
    writer.write_stages()?;
    writer.write_checkpoint(job.state.end_offset)?;
    Ok(writer.root)
}

struct StageWriter {
    root: PathBuf,
    max_visits: usize,
    run_state: RunState,
    last_step_at: u64,
    checkpoint_is_stale: bool,
    visit_counts: HashMap<PathBuf, usize>,
    /// The steps not yet written, by directory, each with its visit number.
    pending_steps: BTreeMap<PathBuf, Vec<(usize, Step)>>,
}

impl StageWriter {
    fn new(root: PathBuf, max_visits: usize) -> Self {
        Self {
            root,
            max_visits,
            run_state: RunState::default(),
            last_step_at: 0,
            checkpoint_is_stale: false,
            visit_counts: HashMap::new(),
            pending_steps: BTreeMap::new(),
        }
    }

    fn apply_record(&mut self, record: Record, is_new: bool) {
        let mut step = match record.event {
            Event::StepFinished(step) => *step,
            Event::Forked(fork) => return self.run_state = RunState::from_source_steps(&fork.steps),
            _ => return,
        };
        step.thread = None;
        let directory = self.root.join(get_stage_directory(&step));
        let visit = self.visit_counts.entry(directory.clone()).or_default();
        *visit += 1;
        if is_new {
            let pending_steps = self.pending_steps.entry(directory).or_default();
            pending_steps.pop_if(|(superseded, _)| *superseded > self.max_visits);
            pending_steps.push((*visit, step.clone()));
        }
        if !record.key.contains('/') {
            self.run_state.apply_step(step);
            (self.last_step_at, self.checkpoint_is_stale) = (record.at, true);
        }
    }

    /// Writes each node's latest visit to its directory, and each earlier one to `visit.N` inside it.
    fn write_stages(&mut self) -> Result<(), JournalError> {
        for (directory, visits) in std::mem::take(&mut self.pending_steps) {
            let get_visit_directory = |visit: usize| directory.join(format!("visit.{visit}"));
            let write = || {
                let superseded = visits[0].0 - 1;
                if (1..=self.max_visits).contains(&superseded)
                    && has_stage_files(&directory)
                    && fs::create_dir(get_visit_directory(superseded)).is_ok()
                {
                    for file in STAGE_FILES {
                        fs::rename(directory.join(file), get_visit_directory(superseded).join(file)).ok();
                    }
                }
                let latest = visits[visits.len() - 1].0;
                visits.iter().try_for_each(|(visit, step)| {
                    write_stage(&if *visit == latest { directory.clone() } else { get_visit_directory(*visit) }, step)
                })
            };
            write().map_err(JournalError::map_io_error(&directory))?;
        }
        Ok(())
    }

    fn write_checkpoint(&mut self, journal_offset: u64) -> Result<(), JournalError> {
        if !std::mem::take(&mut self.checkpoint_is_stale) {
            return Ok(());
        }
        let mut checkpoint = json!(Checkpoint::new(&self.run_state, self.last_step_at));
        checkpoint["journal_offset"] = journal_offset.into();
        replace_json(&self.root.join("checkpoint.json"), &checkpoint)
    }
}

fn write_stage(directory: &Path, step: &Step) -> std::io::Result<()> {
    let outcome = &step.outcome;
    let status = json!({
        "outcome": outcome.status,
        "preferred_label": outcome.preferred_label.as_deref().unwrap_or_default(),
        "suggested_next_ids": outcome.suggested_next_ids,
        "context_updates": outcome.context_updates,
        "notes": outcome.notes.as_deref().unwrap_or_default(),
        "failure_reason": outcome.failure_reason,
        "fidelity": step.fidelity,
        "retries": step.retries,
    });
    let status = serde_json::to_string_pretty(&status)?;
    let texts = [step.prompt.as_deref(), step.output.as_ref().map(|output| &**output.get_text()), Some(&status)];
    create_private_directory(directory)?;
    let is_job_owned = has_stage_files(directory);
    for (file, text) in STAGE_FILES.into_iter().zip(texts) {
        let path = directory.join(file);
        // A kill during an earlier write leaves a prefix of the text.
        let is_foreign = |existing: Vec<u8>| text.is_none_or(|text| !text.as_bytes().starts_with(&existing));
        if !is_job_owned && fs::read(&path).is_ok_and(is_foreign) {
            return Err(std::io::Error::other(format!("its {file} was not written by this job, and is left as it is")));
        }
        if let Some(text) = text {
            build_private_file_options().write(true).truncate(true).open(path)?.write_all(text.as_bytes())?;
        }
    }
    Ok(())
}

/// `status.json` is written last. Without it, a file with a stage file's name is the user's.
fn has_stage_files(directory: &Path) -> bool {
    directory.join(STAGE_FILES[2]).exists()
}
