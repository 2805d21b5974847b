//! The full check of a journal. A resume verifies only the lines that it reads.

use serde::Serialize;

use crate::{JobDir, JournalError, StoredJob};

/// The result of [`JobDir::verify_journal`].
#[derive(Debug, Serialize)]
pub struct JournalVerification {
    /// The job's id.
    pub job: String,
    pub event_count: u64,
    /// The size of the verified lines.
    pub byte_count: u64,
    /// The size of an incomplete last line, which a resume drops. 0 for a live job, which may be writing that line.
    pub torn_byte_count: u64,
}

impl JobDir {
    /// Verifies the checksum, the text references and the event of every line, and fails at the first damaged one. It
    /// uses no snapshot, takes no lock and changes nothing.
    pub fn verify_journal(&self) -> Result<JournalVerification, JournalError> {
        let was_live = self.is_live();
        let job = StoredJob::open_job(self.clone())?;
        let mut event_count = 0;
        let byte_count = job.reader.follow(0, |_, _| event_count += 1)?;
        let path = self.get_journal_path();
        let file_length = path.metadata().map_err(JournalError::map_io_error(&path))?.len();
        let torn_byte_count = if was_live { 0 } else { file_length.saturating_sub(byte_count) };
        Ok(JournalVerification { job: job.spec.id, event_count, byte_count, torn_byte_count })
    }
}
