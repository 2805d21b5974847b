//! Appends to a journal. A journal has only one writer at a time.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use forkcast_core::Omission;
use serde::{Deserialize, Serialize};

use crate::{
    Event, FORMAT_VERSION, Fork, JobSpec, JobState, JournalError, Reader, Record, RunId, RunSnapshot, Spend,
    conversation_delta::ConversationIndex,
    deduplication::{AppendBuffer, TextIndex},
    job_dir::JobDir,
    line,
    state_cache::{PositionedRunSnapshot, RunSnapshots, StateCache},
};

const CREATION_BUFFER_BYTES: usize = 1 << 20;
/// A resume verifies at least this much of the journal's end, and deduplicates new text against it.
const VERIFIED_TAIL_BYTES: u64 = 256 << 10;

/// Which of a run's records to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadExtent {
    /// Only the records needed to resume: omits the records inside finished steps, and the steps that the run's
    /// snapshot includes.
    ToContinue,
    /// Like `ToContinue`, with every top-level step and no snapshot.
    AllSteps,
    /// Only the latest `RunScored`.
    Scores,
    /// Only `RunFinished` and the latest `RunScored`.
    EndAndScores,
    Whole,
}

/// The location of the records that a [`ReadExtent`] selects.
#[derive(Default)]
pub struct RunLogIndex {
    pub offsets: Vec<u64>,
    /// The state that the steps at `offsets` continue from.
    pub snapshot: Option<RunSnapshot>,
    /// Spend charged against the run's own caps.
    pub charged: Spend,
    /// What any request of the models under test left out.
    pub omissions: BTreeSet<Omission>,
}

/// The caller holds the job's lock for as long as it holds this.
pub struct JournalWriter {
    path: PathBuf,
    buffer: AppendBuffer,
    text_index: TextIndex,
    conversation_index: ConversationIndex,
    state: JobState,
    run_snapshots: RunSnapshots,
    cache: StateCache,
    /// The offset of the snapshot that opening started from.
    pub resumed_from: u64,
}

impl JournalWriter {
    /// Atomically creates a journal that contains `spec` and `forks`.
    pub fn create_journal(dir: &JobDir, spec: JobSpec, forks: Vec<Fork>) -> Result<Self, JournalError> {
        let path = dir.get_journal_path();
        if path.exists() {
            return Err(JournalError::JobExists(dir.path().into()));
        }
        let temporary_path = path.with_extension("new");
        let file = crate::build_private_file_options().read(true).write(true).truncate(true).open(&temporary_path);
        let mut writer = Self {
            buffer: AppendBuffer {
                file: file.map_err(JournalError::map_io_error(&path))?,
                written_length: 0,
                pending: Vec::new(),
            },
            path,
            text_index: TextIndex::default(),
            conversation_index: ConversationIndex::default(),
            state: JobState::default(),
            run_snapshots: RunSnapshots::new(),
            cache: StateCache::new(dir),
            resumed_from: 0,
        };
        writer.append_record(&Record {
            format: Some(FORMAT_VERSION),
            ..Record::from_job_event(Event::JobStarted(spec.into()))
        })?;
        for fork in forks {
            writer.append_record(&Record::from_job_event(Event::Forked(fork.into())))?;
            if writer.buffer.pending.len() > CREATION_BUFFER_BYTES {
                writer.flush_records()?;
            }
        }
        writer.flush_records()?;
        writer
            .buffer
            .file
            .sync_data()
            .and_then(|()| fs::rename(&temporary_path, &writer.path))
            .map_err(JournalError::map_io_error(&writer.path))?;
        for directory in dir.path().ancestors().take(2) {
            sync_directory(directory)?;
        }
        Ok(writer)
    }

    /// Verifies every line, builds the complete state, and truncates a torn last line.
    pub fn open_journal(dir: &JobDir) -> Result<Self, JournalError> {
        let reader = Reader::open(&dir.get_journal_path())?;
        let mut writer = Self::open_without_state(dir, &reader, 0)?;
        writer.resumed_from = writer.rebuild_complete_state(&reader)?;
        writer.truncate_torn_line()
    }

    /// Like `open`, but reads only the journal's tail if there is a usable snapshot. The state is then partial: see
    /// [`JobState`]. The writer loads the rest when it is first needed.
    pub fn open_for_resume(dir: &JobDir) -> Result<Self, JournalError> {
        let reader = Reader::open(&dir.get_journal_path())?;
        let mut writer = Self::open_without_state(dir, &reader, reader.find_tail_start(VERIFIED_TAIL_BYTES)?)?;
        writer.resumed_from = match writer.restore_partial_state(&reader)? {
            Some(snapshot_offset) => snapshot_offset,
            None => writer.rebuild_complete_state(&reader)?,
        };
        writer.truncate_torn_line()
    }

    /// Verifies and indexes the lines from `start_offset` on. `written_length` becomes the end of the last intact one.
    fn open_without_state(dir: &JobDir, reader: &Reader, start_offset: u64) -> Result<Self, JournalError> {
        let path = dir.get_journal_path();
        let mut text_index = TextIndex::default();
        let written_length = reader.for_each_line(start_offset, |line| {
            let event_start = line::find_event_start(line.bytes);
            text_index.index_line(&line.bytes[event_start..], line.offset + event_start as u64);
            Ok(())
        })?;
        let file = File::options().read(true).append(true).open(&path).map_err(JournalError::map_io_error(&path))?;
        Ok(Self {
            path,
            buffer: AppendBuffer { file, written_length, pending: Vec::new() },
            text_index,
            conversation_index: ConversationIndex::default(),
            state: JobState::default(),
            run_snapshots: RunSnapshots::new(),
            cache: StateCache::new(dir),
            resumed_from: 0,
        })
    }

    /// Loads the resume snapshot and applies the later records. Returns the snapshot's offset, or `None` if there is no
    /// usable snapshot or a later record needs the complete state.
    fn restore_partial_state(&mut self, reader: &Reader) -> Result<Option<u64>, JournalError> {
        let snapshot = self.cache.load_partial_state(&self.buffer.file);
        let Some((state, run_snapshots)) = snapshot.filter(|(state, _)| state.end_offset <= self.buffer.written_length)
        else {
            return Ok(None);
        };
        let snapshot_offset = state.end_offset;
        self.state = state;
        self.run_snapshots = run_snapshots;
        let mut is_applicable = true;
        reader.for_each_line(snapshot_offset, |line| {
            let record = reader.decode_for_state(&line)?;
            is_applicable &= self.state.can_apply(&record);
            if is_applicable {
                self.state.apply_record(&record, line.offset..line.get_end_offset());
            }
            Ok(())
        })?;
        Ok(is_applicable.then_some(snapshot_offset))
    }

    /// Loads the index snapshot and applies the later records. Returns the snapshot's offset, or 0 if it is unusable.
    fn rebuild_complete_state(&mut self, reader: &Reader) -> Result<u64, JournalError> {
        let snapshot = self.cache.load_complete_state(&self.buffer.file);
        let mut state = snapshot.filter(|state| state.end_offset <= self.buffer.written_length).unwrap_or_default();
        let snapshot_offset = state.end_offset;
        reader.update_state(&mut state)?;
        if state.end_offset != self.buffer.written_length {
            return Err(reader.build_damaged_error(state.end_offset, "the file changed while the job was open"));
        }
        self.state = state;
        Ok(snapshot_offset)
    }

    fn truncate_torn_line(self) -> Result<Self, JournalError> {
        self.buffer.file.set_len(self.buffer.written_length).map_err(JournalError::map_io_error(&self.path))?;
        Ok(self)
    }

    /// Includes what was appended and is not flushed yet. It may be partial: see [`JobState`].
    pub fn state(&self) -> &JobState {
        &self.state
    }

    /// Returns the state with every run and fork, and loads them if the state is partial.
    pub fn load_complete_state(&mut self) -> Result<&JobState, JournalError> {
        if !self.state.is_complete() {
            self.flush_records()?;
            self.rebuild_complete_state(&Reader::open(&self.path)?)?;
        }
        Ok(&self.state)
    }

    /// Returns the offset of the fork at `index`. Panics if there is no such fork.
    pub fn locate_fork(&mut self, index: usize) -> Result<u64, JournalError> {
        match self.state.get_fork_offset(index) {
            Some(offset) => Ok(offset),
            None => Ok(self.load_complete_state()?.forks[index].offset),
        }
    }

    /// Locates the records of `run`, or of the job's shared work if `run` is `None`.
    pub fn locate_run_log(&mut self, run: Option<RunId>, extent: ReadExtent) -> Result<RunLogIndex, JournalError> {
        let is_trimmed = self.state.get_run_entry(run).is_some_and(|entry| entry.is_trimmed);
        let needs_complete_state = match run {
            Some(run) if self.state.omits_run(run) => true,
            Some(_) => is_trimmed && matches!(extent, ReadExtent::AllSteps | ReadExtent::Whole),
            None => is_trimmed,
        };
        if needs_complete_state {
            self.load_complete_state()?;
        }
        let Some(entry) = self.state.get_run_entry(run) else { return Ok(RunLogIndex::default()) };
        let positioned = run.and_then(|run| self.run_snapshots.get(&run));
        let positioned = positioned.filter(|_| extent == ReadExtent::ToContinue && entry.end.is_none());
        let offsets = match extent {
            ReadExtent::ToContinue | ReadExtent::AllSteps => {
                entry.list_resume_offsets_since(positioned.map_or(0, |positioned| positioned.end_offset))
            }
            ReadExtent::Scores => entry.scored.into_iter().collect(),
            ReadExtent::EndAndScores => entry.end.into_iter().chain(entry.scored).collect(),
            ReadExtent::Whole => entry.lines.clone(),
        };
        let snapshot = positioned.map(|positioned| positioned.snapshot.clone());
        Ok(RunLogIndex { offsets, snapshot, charged: entry.charged, omissions: entry.omissions.clone() })
    }

    /// Keeps `snapshot` for the next resume. It is ignored unless it includes exactly the steps that `run` has recorded.
    pub fn set_run_snapshot(&mut self, run: RunId, snapshot: RunSnapshot) {
        if self.state.runs.get(&run).is_some_and(|entry| entry.step_count == snapshot.step_count) {
            self.run_snapshots.insert(run, PositionedRunSnapshot { snapshot, end_offset: self.state.end_offset });
        }
    }

    /// Buffers a record. After an error here or in `flush`, the writer must be dropped.
    pub fn append_record(&mut self, record: &Record) -> Result<(), JournalError> {
        if !self.state.can_apply(record) {
            self.load_complete_state()?;
        }
        let offset = self.buffer.get_end_offset();
        let encoded = self.conversation_index.encode_record(record, offset);
        line::append_record(encoded.as_ref().unwrap_or(record), &mut self.text_index, &mut self.buffer)
            .map_err(JournalError::map_io_error(&self.path))?;
        self.state.apply_record(record, offset..self.buffer.get_end_offset());
        if let (Some(run), Event::RunFinished(_)) = (record.run, &record.event) {
            self.run_snapshots.remove(&run);
        }
        Ok(())
    }

    /// Writes the buffered records to the file. They then survive a process crash, but not yet a power failure.
    pub fn flush_records(&mut self) -> Result<(), JournalError> {
        self.buffer.file.write_all(&self.buffer.pending).map_err(JournalError::map_io_error(&self.path))?;
        self.buffer.written_length = self.buffer.get_end_offset();
        self.buffer.pending.clear();
        self.cache.save_due_snapshots(&mut self.state, &self.run_snapshots, &self.buffer.file, false);
        Ok(())
    }

    /// Returns a function that makes all flushed records durable, and can be called from another thread.
    pub fn create_sync_function(
        &self,
    ) -> Result<impl Fn() -> Result<(), JournalError> + Send + Sync + use<>, JournalError> {
        let file = self.buffer.file.try_clone().map_err(JournalError::map_io_error(&self.path))?;
        let path = self.path.clone();
        Ok(move || file.sync_data().map_err(JournalError::map_io_error(&path)))
    }

    /// Waits for the snapshot threads. A job that can be resumed gets a last snapshot, and a finished one needs none.
    pub fn close_journal(mut self) {
        match self.state.stop.as_ref().filter(|_| self.buffer.pending.is_empty()) {
            Some(stop) if stop.status.is_resumable() => {
                self.cache.save_due_snapshots(&mut self.state, &self.run_snapshots, &self.buffer.file, true);
            }
            Some(_) => self.cache.delete_databases(),
            None => {}
        }
    }
}

fn sync_directory(directory: &Path) -> Result<(), JournalError> {
    File::open(directory).and_then(|directory| directory.sync_all()).map_err(JournalError::map_io_error(directory))
}
