//! A job opened for reading. It takes no lock, so the job may be live.

use forkcast_config::Score;
use forkcast_core::Text;

use crate::{
    error::JournalError,
    event::{Event, JobStatus, Question, Record, RunScores},
    job_dir::JobDir,
    reader::Reader,
    relocation::RecordedLocation,
    spec::{Fork, JobSpec, RunId},
    state::JobState,
    step::RunEnd,
};

pub struct StoredJob {
    pub dir: JobDir,
    /// With the latest scores and models.
    pub spec: JobSpec,
    pub state: JobState,
    pub reader: Reader,
    /// `spec` has the present paths, which differ if the project was copied or moved.
    pub recorded_location: RecordedLocation,
}

impl StoredJob {
    pub fn open_job(dir: JobDir) -> Result<Self, JournalError> {
        let mut job = Self::from_state(dir, JobState::default())?;
        job.refresh_state()?;
        Ok(job)
    }

    /// Opens the job with an existing `state`, for the process that wrote the job.
    pub fn from_state(dir: JobDir, state: JobState) -> Result<Self, JournalError> {
        let reader = Reader::open(&dir.get_journal_path())?;
        let mut spec = reader.read_spec()?;
        let recorded_location = RecordedLocation::from_spec(&spec);
        dir.relocate_spec(&mut spec);
        let mut job = Self { spec, dir, state, reader, recorded_location };
        job.apply_state_to_spec()?;
        Ok(job)
    }

    /// Reads the records appended since the job was opened or last refreshed.
    pub fn refresh_state(&mut self) -> Result<(), JournalError> {
        self.reader.update_state(&mut self.state)?;
        self.apply_state_to_spec()
    }

    fn apply_state_to_spec(&mut self) -> Result<(), JournalError> {
        let planned_run_count = self.state.run_set.count_ids();
        if let Some((_, entry)) =
            self.state.runs.last_key_value().filter(|(run, _)| run.0 as usize >= planned_run_count)
        {
            return Err(self.reader.build_damaged_error(
                entry.lines.first().copied().unwrap_or_default(),
                "the record's run id is outside the job's planned runs",
            ));
        }
        self.spec.models = self.state.models.clone();
        if let Some(offset) = self.state.scores_changed {
            self.spec.twins.scores = self.reader.read_score_definitions(offset)?;
        }
        Ok(())
    }

    pub fn get_status(&self) -> JobStatus {
        match &self.state.stop {
            Some(stop) => stop.status,
            None if self.dir.is_live() => JobStatus::Running,
            None => JobStatus::Interrupted,
        }
    }

    pub fn read_fork(&self, run: RunId) -> Result<Fork, JournalError> {
        self.reader.read_fork(self.state.forks[self.spec.get_coordinates(run).fork].offset)
    }

    /// Everything that the run recorded, in order.
    pub fn read_records(&self, run: Option<RunId>) -> Result<Vec<Record>, JournalError> {
        self.reader.read_records(self.state.get_run_entry(run).map_or(&[], |entry| &entry.lines))
    }

    pub fn read_run_end(&self, run: RunId) -> Result<Option<RunEnd>, JournalError> {
        self.state.runs.get(&run).and_then(|entry| entry.end).map(|offset| self.reader.read_run_end(offset)).transpose()
    }

    pub fn read_run_scores(&self, run: RunId) -> Result<Option<RunScores>, JournalError> {
        let offset = self.state.runs.get(&run).and_then(|entry| entry.scored);
        offset.map(|offset| self.reader.read_run_scores(offset)).transpose()
    }

    /// The run's latest snapshot of its files; for a twin that changed nothing, the fork's.
    pub fn read_last_tree(&self, run: RunId) -> Result<Option<Text>, JournalError> {
        if let Some(end) = self.read_run_end(run)? {
            return Ok(end.workspace);
        }
        let saved = self.read_records(Some(run))?.into_iter().rev().find_map(|record| match record.event {
            Event::WorkspaceSaved(saved) => saved.tree,
            _ => None,
        });
        Ok(saved.or(self.read_fork(run)?.workspace))
    }

    /// The unanswered questions, oldest first, each with the record that asked it.
    pub fn read_open_questions(&self) -> Result<Vec<(Record, Question)>, JournalError> {
        let mut offsets: Vec<u64> = self.state.questions.values().copied().collect();
        offsets.sort_unstable();
        let questions = self.reader.read_records(&offsets)?.into_iter().filter_map(|record| match &record.event {
            Event::QuestionAsked(question) => Some((record.clone(), Question::clone(question))),
            _ => None,
        });
        Ok(questions.collect())
    }
}

/// Typed readers for the offsets that `JobState` stores.
impl Reader {
    pub fn read_fork(&self, offset: u64) -> Result<Fork, JournalError> {
        let Event::Forked(fork) = self.read_record(offset)?.event else {
            return Err(self.build_unexpected_event_error(offset));
        };
        self.resolve_conversation(*fork, offset)
    }

    pub fn read_run_end(&self, offset: u64) -> Result<RunEnd, JournalError> {
        let Event::RunFinished(end) = self.read_record(offset)?.event else {
            return Err(self.build_unexpected_event_error(offset));
        };
        Ok(*end)
    }

    pub fn read_run_scores(&self, offset: u64) -> Result<RunScores, JournalError> {
        let Event::RunScored(scores) = self.read_record(offset)?.event else {
            return Err(self.build_unexpected_event_error(offset));
        };
        Ok(*scores)
    }

    fn read_score_definitions(&self, offset: u64) -> Result<Vec<Score>, JournalError> {
        let Event::ScoresChanged(scores) = self.read_record(offset)?.event else {
            return Err(self.build_unexpected_event_error(offset));
        };
        Ok(scores)
    }

    fn build_unexpected_event_error(&self, offset: u64) -> JournalError {
        self.build_damaged_error(offset, "the line changed while the job was open")
    }
}
