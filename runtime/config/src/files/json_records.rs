//! Reads JSONL line by line, or the values of a JSON document, with the line number of each record.

use std::{
    collections::VecDeque,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde_json::value::RawValue;

use super::{
    MAX_RECORD_BYTES, Record, Records,
    json::parse_json_with_exact_fields,
    text::{INVALID_UTF8_MESSAGE, build_read_error, format_size_limit_error},
};
use crate::{InputError, error::get_line_number};

/// Reads a file's lines in a single pass, so the file may be a pipe.
pub(super) struct LineReader {
    path: PathBuf,
    reader: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    /// Non-blank lines that were read but not yet consumed, with their line numbers.
    lookahead: VecDeque<(usize, Vec<u8>)>,
    lines_read: usize,
}

impl LineReader {
    pub(super) fn new(path: &Path, file: File) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let reader = BufReader::with_capacity(1 << 16, decoded);
        Self { path: path.to_owned(), reader, lookahead: VecDeque::new(), lines_read: 0 }
    }

    /// Returns the first non-whitespace byte without consuming it.
    pub(super) fn peek_first_byte(&mut self) -> Result<Option<u8>, InputError> {
        self.read_ahead(1)?;
        Ok(self.lookahead.front().and_then(|(_, line)| line.trim_ascii_start().first().copied()))
    }

    /// Whether the file is JSONL. Also checks the second line, because the first may be malformed.
    pub(super) fn is_jsonl(&mut self) -> Result<bool, InputError> {
        self.read_ahead(2)?;
        let (Some((_, first)), Some((_, second))) = (self.lookahead.front(), self.lookahead.get(1)) else {
            return Ok(false);
        };
        let is_complete_json = |line: &[u8]| serde_json::from_slice::<&RawValue>(line).is_ok();
        Ok(match first.trim_ascii_start().first() {
            Some(b'[') => is_complete_json(first),
            Some(b'{') if is_complete_json(first) => true,
            _ => second.starts_with(b"{") && is_complete_json(second),
        })
    }

    /// Whether the second line is a lone `[` or `{`. Prevents JSON with a stray first line from being parsed as CSV
    /// with a title.
    pub(super) fn is_second_line_json_start(&self) -> bool {
        self.lookahead.get(1).is_some_and(|(_, line)| matches!(line.trim_ascii(), b"[" | b"{"))
    }

    pub(super) fn into_records(mut self, exact_paths: Vec<String>) -> Result<Records, InputError> {
        if !self.is_jsonl()? {
            let path = self.path.clone();
            return read_document_records(path, self.into_text()?, exact_paths);
        }
        let mut has_failed = false;
        Ok(Box::new(std::iter::from_fn(move || {
            if !has_failed && let Err(error) = self.read_ahead(1) {
                has_failed = true;
                return Some(Err(error));
            }
            let (line, bytes) = self.lookahead.pop_front()?;
            let Ok(text) = str::from_utf8(&bytes) else {
                return Some(Err(InputError::from_line(&self.path, line, INVALID_UTF8_MESSAGE)));
            };
            let value = parse_json_with_exact_fields(text, &exact_paths);
            Some(
                value
                    .map(|value| Record { line, value })
                    .map_err(|cause| InputError::from_line(&self.path, line, cause)),
            )
        })))
    }

    /// Returns the whole file, with line endings normalized to `\n`.
    pub(super) fn into_text(self) -> Result<String, InputError> {
        let mut bytes = Vec::new();
        let mut next_line = 1;
        for (line_number, line) in self.lookahead {
            bytes.resize(bytes.len() + line_number - next_line, b'\n');
            bytes.extend(line);
            next_line = line_number + 1;
        }
        let remaining_bytes = (MAX_RECORD_BYTES + 1).saturating_sub(bytes.len() as u64);
        self.reader
            .take(remaining_bytes)
            .read_to_end(&mut bytes)
            .map_err(|error| build_read_error(&self.path, &error))?;
        super::text::decode_text(&self.path, &bytes, MAX_RECORD_BYTES)
    }

    fn read_ahead(&mut self, line_count: usize) -> Result<(), InputError> {
        while self.lookahead.len() < line_count {
            let mut line = Vec::new();
            let read = self.reader.by_ref().take(MAX_RECORD_BYTES + 1).read_until(b'\n', &mut line);
            if read.map_err(|error| build_read_error(&self.path, &error))? == 0 {
                break;
            }
            self.lines_read += 1;
            if line.len() as u64 > MAX_RECORD_BYTES {
                return Err(InputError::from_line(
                    &self.path,
                    self.lines_read,
                    format_size_limit_error(MAX_RECORD_BYTES),
                ));
            }
            if !line.trim_ascii().is_empty() {
                self.lookahead.push_back((self.lines_read, line));
            }
        }
        Ok(())
    }
}

/// Locates the byte range of each record in `text` and parses the records lazily.
fn read_document_records(path: PathBuf, text: String, exact_paths: Vec<String>) -> Result<Records, InputError> {
    let to_input_error =
        |error: serde_json::Error| InputError::from_line(&path, error.line(), format!("not valid JSON: {error}"));
    let mut spans = Vec::new();
    for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
        let value = value.map_err(to_input_error)?;
        let is_array = value.get().starts_with('[');
        let items = if is_array { serde_json::from_str(value.get()).map_err(to_input_error)? } else { vec![value] };
        spans.extend(items.iter().map(|item| {
            let start = item.get().as_ptr().addr() - text.as_ptr().addr();
            start..start + item.get().len()
        }));
    }
    let (mut line, mut counted_offset) = (1, 0);
    Ok(Box::new(spans.into_iter().map(move |span| {
        line += get_line_number(&text[counted_offset..], span.start - counted_offset) - 1;
        counted_offset = span.start;
        let value = parse_json_with_exact_fields(&text[span], &exact_paths)
            .map_err(|cause| InputError::from_line(&path, line, cause))?;
        Ok(Record { line, value })
    })))
}
