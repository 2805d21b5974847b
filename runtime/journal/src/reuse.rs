//! The provenance of runs that `--reuse` copied from another job.

use crate::{
    error::JournalError,
    event::{Event, RunOrigin},
    spec::RunId,
    stored_job::StoredJob,
};

impl StoredJob {
    /// Returns the origin of `run`, or `None` if this job executed it.
    pub fn read_run_origin(&self, run: RunId) -> Result<Option<RunOrigin>, JournalError> {
        let first_offset = self.state.runs.get(&run).and_then(|entry| entry.lines.first());
        let Some(offset) = first_offset.filter(|_| self.spec.reuse.is_some()) else { return Ok(None) };
        Ok(match self.reader.read_record(*offset)?.event {
            Event::RunReused(origin) => Some(origin),
            _ => None,
        })
    }
}
