//! One record as one line: `{"crc":"xxxxxxxx",` and then the record's own fields, which the CRC-32 covers.

use std::{
    io::{self, Write},
    sync::LazyLock,
};

use memchr::memmem::Finder;

use crate::{
    Record,
    deduplication::{AppendBuffer, TextIndex},
};

const LINE_PREFIX: &[u8] = br#"{"crc":"00000000","#;
const CRC_DIGITS: std::ops::Range<usize> = 8..16;
static EVENT_FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#","event":"#));

/// Appends `record` to `buffer`.
pub(crate) fn append_record(record: &Record, text_index: &mut TextIndex, buffer: &mut AppendBuffer) -> io::Result<()> {
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, record)?;
    let event_start_index = find_event_start(&json);
    let start = buffer.pending.len();
    buffer.pending.extend_from_slice(LINE_PREFIX);
    buffer.pending.extend_from_slice(&json[1..event_start_index]);
    if let Err(error) = text_index.append_deduplicated(&json[event_start_index..], buffer) {
        buffer.pending.truncate(start);
        return Err(error);
    }
    let line = &mut buffer.pending[start..];
    let crc = crc32fast::hash(&line[LINE_PREFIX.len()..]);
    write!(&mut line[CRC_DIGITS], "{crc:08x}")?;
    buffer.pending.push(b'\n');
    Ok(())
}

/// Whether `line` is complete and matches its checksum.
pub(crate) fn has_valid_checksum(line: &[u8]) -> bool {
    let parse_crc = |line: &[u8]| u32::from_str_radix(str::from_utf8(line.get(CRC_DIGITS)?).ok()?, 16).ok();
    let Some(line) = line.strip_suffix(b"\n") else { return false };
    let Some(crc) = parse_crc(line) else { return false };
    let has_valid_prefix = line.starts_with(&LINE_PREFIX[..CRC_DIGITS.start])
        && line[CRC_DIGITS.end..].starts_with(&LINE_PREFIX[CRC_DIGITS.end..]);
    has_valid_prefix && crc32fast::hash(&line[LINE_PREFIX.len()..]) == crc
}

/// Returns the index at which the `event` field begins. The fields before it never hold references, so they can be
/// indexed without expanding any.
pub(crate) fn find_event_start(line: &[u8]) -> usize {
    EVENT_FIELD.find(line).unwrap_or(line.len())
}
