//! Deduplicates text in the journal.
//!
//! Inside a JSON string, `\/see:OFFSET+LENGTH\/` refers to that byte range of the journal. serde_json never writes the
//! escape `\/`, so user text cannot be mistaken for a reference, and a line stays valid JSON of the same shape.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

use memchr::{memchr, memchr2};
use xxhash_rust::xxh3::xxh3_64;

use crate::block_cache::BlockCache;

/// Shorter repeats are not worth a reference.
const MIN_REPEAT_BYTES: usize = 48;
/// Within a long text, only lines this far apart are indexed.
const INDEX_SPACING_BYTES: usize = 256;
/// Bounds memory in a job that never ends. A text evicted from the index is just stored once more.
const MAX_INDEX_ENTRIES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 1 << 30;
const REFERENCE_PREFIX: &[u8] = br"\/see:";
const REFERENCE_SUFFIX: &[u8] = br"\/";

/// The journal's bytes: `written_length` bytes in `file`, followed by `pending`.
pub(crate) struct AppendBuffer {
    pub file: File,
    pub written_length: u64,
    pub pending: Vec<u8>,
}

impl AppendBuffer {
    pub fn get_end_offset(&self) -> u64 {
        self.written_length + self.pending.len() as u64
    }

    /// Returns how many leading bytes of `text` equal the journal's bytes at `offset`.
    fn count_matching_bytes(&self, offset: u64, text: &[u8]) -> io::Result<usize> {
        let count_common_prefix = |stored: &[u8]| stored.iter().zip(text).take_while(|(a, b)| a == b).count();
        if let Some(start) = offset.checked_sub(self.written_length) {
            return Ok(count_common_prefix(&self.pending[start as usize..]));
        }
        let mut stored = vec![0; text.len().min((self.written_length - offset) as usize)];
        self.file.read_exact_at(&mut stored, offset)?;
        Ok(count_common_prefix(&stored))
    }
}

/// Maps the hash of a text's first `MIN_REPEAT_BYTES` bytes to its offset in the journal.
#[derive(Default)]
pub(crate) struct TextIndex(HashMap<u64, u64>);

impl TextIndex {
    /// Appends `json` to `buffer`, replacing text that the journal already has with references.
    pub fn append_deduplicated(&mut self, json: &[u8], buffer: &mut AppendBuffer) -> io::Result<()> {
        let mut copied_length = 0;
        for string in find_long_strings(json) {
            buffer.pending.extend_from_slice(&json[copied_length..string.start]);
            let start = buffer.pending.len();
            self.append_string(&json[string.clone()], buffer)?;
            self.index_string(&buffer.pending[start..], buffer.written_length + start as u64);
            copied_length = string.end;
        }
        buffer.pending.extend_from_slice(&json[copied_length..]);
        Ok(())
    }

    /// Indexes a line that an earlier process wrote at `offset`.
    pub fn index_line(&mut self, line: &[u8], offset: u64) {
        for string in find_long_strings(line) {
            self.index_string(&line[string.clone()], offset + string.start as u64);
        }
    }

    fn append_string(&self, mut text: &[u8], buffer: &mut AppendBuffer) -> io::Result<()> {
        while !text.is_empty() {
            let indexed_offset = text.get(..MIN_REPEAT_BYTES).and_then(|start| self.0.get(&xxh3_64(start)));
            if let Some(&offset) = indexed_offset {
                let length = floor_to_character_boundary(text, buffer.count_matching_bytes(offset, text)?);
                if length >= MIN_REPEAT_BYTES / 2 {
                    buffer.pending.extend_from_slice(REFERENCE_PREFIX);
                    write!(buffer.pending, "{offset}+{length}")?;
                    buffer.pending.extend_from_slice(REFERENCE_SUFFIX);
                    text = &text[length..];
                    continue;
                }
            }
            let line_end =
                find_escapes(text).find(|&index| text[index + 1] == b'n').map_or(text.len(), |index| index + 2);
            buffer.pending.extend_from_slice(&text[..line_end]);
            text = &text[line_end..];
        }
        Ok(())
    }

    fn index_string(&mut self, text: &[u8], offset: u64) {
        if self.0.len() >= MAX_INDEX_ENTRIES {
            self.0.clear();
        }
        let mut add_entry = |index: usize| {
            let start = text.get(index..index + MIN_REPEAT_BYTES).filter(|start| !start.starts_with(REFERENCE_SUFFIX));
            if let Some(start) = start {
                self.0.entry(xxh3_64(start)).or_insert(offset + index as u64);
            }
        };
        add_entry(0);
        let mut last = 0;
        for index in find_escapes(text) {
            let follows_reference = text[index + 1] == b'/';
            if follows_reference || (text[index + 1] == b'n' && index - last >= INDEX_SPACING_BYTES) {
                add_entry(index + 2);
                last = index;
            }
        }
    }
}

/// Returns `line` with each reference replaced by the text that it refers to, and adds the byte range of each such text
/// to `source_ranges`.
pub(crate) fn expand_references(
    line: &[u8],
    journal: &mut BlockCache,
    line_offset: u64,
    source_ranges: &mut Vec<Range<u64>>,
) -> io::Result<Vec<u8>> {
    let invalid = || io::Error::new(io::ErrorKind::InvalidData, "a reference points outside the journal");
    let mut expanded = Vec::with_capacity(line.len() * 2);
    let mut delimiters = find_escapes(line).filter(|&index| line[index + 1] == b'/');
    let mut copied_length = 0;
    while let Some(open) = delimiters.next() {
        let close = delimiters.next().ok_or_else(invalid)?;
        let (offset, length) = parse_reference(&line[open..close]).ok_or_else(invalid)?;
        expanded.extend_from_slice(&line[copied_length..open]);
        let start = expanded.len();
        if offset.saturating_add(length) > line_offset + open as u64 || start + length as usize > MAX_LINE_BYTES {
            return Err(invalid());
        }
        journal.append_range(&mut expanded, offset, length as usize)?;
        source_ranges.push(offset..offset + length);
        copied_length = close + REFERENCE_SUFFIX.len();
    }
    expanded.extend_from_slice(&line[copied_length..]);
    Ok(expanded)
}

/// Returns false if `line` certainly has no reference.
pub(crate) fn may_have_references(line: &[u8]) -> bool {
    memchr::memmem::find(line, REFERENCE_PREFIX).is_some()
}

fn parse_reference(reference: &[u8]) -> Option<(u64, u64)> {
    let (offset, length) = str::from_utf8(reference.strip_prefix(REFERENCE_PREFIX)?).ok()?.split_once('+')?;
    Some((offset.parse().ok()?, length.parse().ok()?))
}

/// Returns the index of each backslash that begins an escape sequence.
fn find_escapes(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let index = from + memchr(b'\\', text.get(from..text.len().checked_sub(1)?)?)?;
        from = index + 2;
        Some(index)
    })
}

/// Returns the content ranges of the JSON strings that have at least `MIN_REPEAT_BYTES` bytes.
fn find_long_strings(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut from = 0;
    let strings = std::iter::from_fn(move || {
        let start = from + json[from..].iter().position(|&byte| byte == b'"')? + 1;
        let mut end = start;
        loop {
            end += memchr2(b'"', b'\\', json.get(end..)?)?;
            if json[end] == b'"' {
                from = end + 1;
                return Some(start..end);
            }
            end += 2;
        }
    });
    strings.filter(|string| string.len() >= MIN_REPEAT_BYTES)
}

/// The longest prefix of at most `length` bytes that splits neither an escape nor a UTF-8 sequence.
fn floor_to_character_boundary(text: &[u8], mut length: usize) -> usize {
    if length == text.len() {
        return length;
    }
    while length > 0 && text[length] & 0xC0 == 0x80 {
        length -= 1;
    }
    let escape_bytes = |index: usize| if text[index + 1] == b'u' { 6 } else { 2 };
    find_escapes(text)
        .take_while(|&index| index < length)
        .find(|&index| index + escape_bytes(index) > length)
        .unwrap_or(length)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Stores each text as a separate line, asserts that it reads back unchanged, and returns the bytes used.
    fn assert_round_trip(texts: &[String]) -> u64 {
        let mut buffer = AppendBuffer { file: tempfile::tempfile().unwrap(), written_length: 0, pending: Vec::new() };
        let mut text_index = TextIndex::default();
        for text in texts {
            text_index.append_deduplicated(&serde_json::to_vec(&[text, text]).unwrap(), &mut buffer).unwrap();
            let line = std::mem::take(&mut buffer.pending);
            buffer.file.write_all(&line).unwrap();
            serde_json::from_slice::<[String; 2]>(&line).expect("a stored line is JSON of the same shape");
            let read: [String; 2] = serde_json::from_slice(
                &expand_references(&line, &mut BlockCache::new(&buffer.file), buffer.written_length, &mut Vec::new())
                    .unwrap(),
            )
            .unwrap();
            assert_eq!(read, [text.clone(), text.clone()]);
            buffer.written_length += line.len() as u64;
        }
        buffer.written_length
    }

    #[test]
    fn text_quoted_in_other_strings_is_stored_once() {
        let code: String = (0..500).map(|line| format!("let v{line} = \"{line}\";\n")).collect();
        let quoting = (0..20).map(|turn| format!("Turn {turn}\n{code}\nGo on."));
        let texts: Vec<String> = [code.clone()].into_iter().chain(quoting).collect();
        assert!(assert_round_trip(&texts) < 2 * code.len() as u64);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

        #[test]
        fn arbitrary_texts_round_trip(
            pieces in prop::collection::vec(r#"(a|é|è|\\|"|\n|/|\\/see:0\+9\\/|\x01|\x02|😀|😁){0,60}"#, 4),
            picks in prop::collection::vec(prop::collection::vec(0..4usize, 0..6), 1..8),
        ) {
            let texts: Vec<String> = picks.iter().map(|pick| pick.iter().map(|&at| pieces[at].as_str()).collect()).collect();
            assert_round_trip(&texts);
        }
    }
}
