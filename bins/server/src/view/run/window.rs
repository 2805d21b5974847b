//! Reads one page of a run's journal lines, and the rest of the steps that the page cuts through.

use std::ops::Range;

use forkcast_journal::{Event, JournalError, Record, RunId, StoredJob};

/// The number of journal lines shown per page of a run.
pub const LINES_PER_PAGE: usize = 1000;
/// The most lines that are read on each side of a page to complete its steps' costs and outcomes.
const MAX_MARGIN_LINES: usize = 10_000;
const LINES_PER_READ: usize = 50;

/// Consecutive records of one run.
pub struct RecordWindow {
    pub records: Vec<Record>,
    /// The index of the first record among the run's lines.
    pub first_line: usize,
    /// The lines that the page shows.
    pub page_lines: Range<usize>,
    /// Whether a step extends beyond `records`.
    pub is_truncated: bool,
}

/// The records on one side of a page, the nearest first.
struct AdjacentRecords {
    records: Vec<Record>,
    is_truncated: bool,
}

impl RecordWindow {
    /// Reads the page of `run` that ends at index `line_end`, or at the run's last line if that is earlier.
    pub fn read_page(job: &StoredJob, run: RunId, line_end: usize) -> Result<Self, JournalError> {
        let offsets = &job.state.runs[&run].lines;
        let end = line_end.min(offsets.len());
        let start = end.saturating_sub(LINES_PER_PAGE);
        let mut earlier = read_adjacent_records(job, offsets[..start].iter().rev().copied())?;
        let later = read_adjacent_records(job, offsets[end..].iter().copied())?;
        let first_line = start - earlier.records.len();
        earlier.records.reverse();
        let mut records = earlier.records;
        records.extend(job.reader.read_records(&offsets[start..end])?);
        records.extend(later.records);
        Ok(Self {
            records,
            first_line,
            page_lines: start..end,
            is_truncated: earlier.is_truncated || later.is_truncated,
        })
    }
}

/// Reads `offsets` until a top-level step's end, which no step spans.
fn read_adjacent_records(
    job: &StoredJob,
    mut offsets: impl ExactSizeIterator<Item = u64>,
) -> Result<AdjacentRecords, JournalError> {
    let mut records = Vec::new();
    while offsets.len() > 0 && records.len() < MAX_MARGIN_LINES {
        for record in job.reader.read_records(&Vec::from_iter(offsets.by_ref().take(LINES_PER_READ)))? {
            let is_boundary = matches!(record.event, Event::StepFinished(_)) && !record.key.contains('/');
            records.push(record);
            if is_boundary {
                return Ok(AdjacentRecords { records, is_truncated: false });
            }
        }
    }
    Ok(AdjacentRecords { records, is_truncated: offsets.len() > 0 })
}
