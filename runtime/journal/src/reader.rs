//! Reads a journal, even one that another process is writing.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use crate::{
    Event, FORMAT_VERSION, JobSpec, JobState, JournalError, Record, block_cache::BlockCache, deduplication, line,
    verified_ranges::VerifiedRanges,
};

/// Reads the records of a journal file. It verifies each line that it reads, and each line that a text reference
/// points to.
pub struct Reader {
    path: PathBuf,
    file: File,
    verified: VerifiedRanges,
}

pub(crate) struct VerifiedLine<'a> {
    pub bytes: &'a [u8],
    pub offset: u64,
}

impl VerifiedLine<'_> {
    pub fn get_end_offset(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, JournalError> {
        let file = File::open(path).map_err(JournalError::map_io_error(path))?;
        Ok(Self { path: path.into(), file, verified: VerifiedRanges::default() })
    }

    /// Reads the job's spec from the first record.
    pub fn read_spec(&self) -> Result<JobSpec, JournalError> {
        #[derive(serde::Deserialize)]
        struct FormatHeader {
            format: u32,
        }
        // Checked before the checksum, which a newer format may compute differently.
        let first_line = self.read_line_at(0, &mut BlockCache::new(&self.file))?;
        if let Ok(FormatHeader { format: found }) = serde_json::from_slice(&first_line)
            && found > FORMAT_VERSION
        {
            return Err(JournalError::UnsupportedFormat { path: self.path.clone(), found });
        }
        match self.read_record(0)?.event {
            Event::JobStarted(spec) => Ok(*spec),
            _ => Err(self.build_damaged_error(0, "the first record is not `job_started`")),
        }
    }

    /// Reads the record whose line begins at `offset`.
    pub fn read_record(&self, offset: u64) -> Result<Record, JournalError> {
        Ok(self.read_records(&[offset])?.remove(0))
    }

    /// Reads the records whose lines begin at `offsets`.
    pub fn read_records(&self, offsets: &[u64]) -> Result<Vec<Record>, JournalError> {
        let blocks = &mut BlockCache::new(&self.file);
        let read = |&offset: &u64| {
            let bytes = self.read_verified_line(offset, blocks)?;
            self.decode_record(&bytes, offset, blocks)
        };
        offsets.iter().map(read).collect()
    }

    /// Calls `visit` with the offset and record of each line from `offset` on, and returns the offset to continue from.
    pub fn follow(&self, offset: u64, mut visit: impl FnMut(u64, Record)) -> Result<u64, JournalError> {
        let blocks = &mut BlockCache::new(&self.file);
        self.for_each_line(offset, |line| {
            visit(line.offset, self.decode_record(line.bytes, line.offset, blocks)?);
            Ok(())
        })
    }

    /// Applies to `state` all records after `state.end_offset`.
    pub fn update_state(&self, state: &mut JobState) -> Result<(), JournalError> {
        self.for_each_line(state.end_offset, |line| {
            state.apply_record(&self.decode_for_state(&line)?, line.offset..line.get_end_offset());
            Ok(())
        })?;
        Ok(())
    }

    /// Decodes `line`, and expands its references only if `JobState` stores text from its event.
    pub(crate) fn decode_for_state(&self, line: &VerifiedLine) -> Result<Record, JournalError> {
        let record = self.parse_record(line.bytes, line.offset)?;
        let needs_text = match &record.event {
            Event::JobStarted(_) | Event::Forked(_) | Event::JobResumed { .. } | Event::JobStopped(_) => true,
            Event::RunScored(_) => deduplication::may_have_references(line.bytes),
            _ => false,
        };
        if needs_text {
            self.decode_record(line.bytes, line.offset, &mut BlockCache::new(&self.file))
        } else {
            Ok(record)
        }
    }

    /// Calls `visit` with each complete line from `offset` on, and returns the offset after the last one. A torn last
    /// line is skipped.
    pub(crate) fn for_each_line(
        &self,
        mut offset: u64,
        mut visit: impl FnMut(VerifiedLine) -> Result<(), JournalError>,
    ) -> Result<u64, JournalError> {
        let mut file = File::open(&self.path).map_err(JournalError::map_io_error(&self.path))?;
        file.seek(SeekFrom::Start(offset)).map_err(JournalError::map_io_error(&self.path))?;
        let mut input = BufReader::with_capacity(1 << 16, file);
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            input.read_until(b'\n', &mut bytes).map_err(JournalError::map_io_error(&self.path))?;
            if !line::has_valid_checksum(&bytes) {
                let is_last = !bytes.ends_with(b"\n") || input.fill_buf().is_ok_and(<[u8]>::is_empty);
                return if is_last {
                    Ok(offset)
                } else {
                    Err(self.build_damaged_error(offset, "its checksum does not match"))
                };
            }
            self.verified.insert_range(offset..offset + bytes.len() as u64);
            visit(VerifiedLine { bytes: &bytes, offset })?;
            offset += bytes.len() as u64;
        }
    }

    /// Returns the offset of the line that is `distance` bytes before the end of the file.
    pub(crate) fn find_tail_start(&self, distance: u64) -> Result<u64, JournalError> {
        let find_start =
            || BlockCache::new(&self.file).find_line_start(self.file.metadata()?.len().saturating_sub(distance));
        find_start().map_err(JournalError::map_io_error(&self.path))
    }

    fn read_verified_line(&self, offset: u64, blocks: &mut BlockCache) -> Result<Vec<u8>, JournalError> {
        let bytes = self.read_line_at(offset, blocks)?;
        if !line::has_valid_checksum(&bytes) {
            return Err(self.build_damaged_error(offset, "its checksum does not match"));
        }
        Ok(bytes)
    }

    fn read_line_at(&self, offset: u64, blocks: &mut BlockCache) -> Result<Vec<u8>, JournalError> {
        let mut bytes = Vec::new();
        while !bytes.ends_with(b"\n") {
            let chunk =
                blocks.read_from(offset + bytes.len() as u64).map_err(JournalError::map_io_error(&self.path))?;
            if chunk.is_empty() {
                break;
            }
            bytes.extend_from_slice(memchr::memchr(b'\n', chunk).map_or(chunk, |newline| &chunk[..=newline]));
        }
        Ok(bytes)
    }

    fn decode_record(&self, bytes: &[u8], offset: u64, blocks: &mut BlockCache) -> Result<Record, JournalError> {
        let mut source_ranges = Vec::new();
        let json = deduplication::expand_references(bytes, blocks, offset, &mut source_ranges)
            .map_err(|cause| self.build_damaged_error(offset, cause))?;
        // A line's checksum covers its references, but not the text in earlier lines that they point to.
        for range in source_ranges {
            if range.start < offset && !self.verified.contains_range(&range) {
                let start = blocks.find_line_start(range.start).map_err(JournalError::map_io_error(&self.path))?;
                let length = self.read_verified_line(start, blocks)?.len();
                self.verified.insert_range(start..start + length as u64);
            }
        }
        self.parse_record(&json, offset)
    }

    fn parse_record(&self, json: &[u8], offset: u64) -> Result<Record, JournalError> {
        // Checking a whole line at once is faster than serde_json's check of each string.
        let json = str::from_utf8(json).map_err(|cause| self.build_damaged_error(offset, cause))?;
        serde_json::from_str(json).map_err(|cause| self.build_damaged_error(offset, cause))
    }

    pub(crate) fn build_damaged_error(&self, offset: u64, cause: impl ToString) -> JournalError {
        let lines_before =
            File::open(&self.path).map(|file| BufReader::new(io::Read::take(file, offset)).split(b'\n').count());
        let location = format!("line {} (byte {offset})", lines_before.unwrap_or(0) + 1);
        JournalError::Damaged { path: self.path.clone(), location, cause: cause.to_string() }
    }
}
