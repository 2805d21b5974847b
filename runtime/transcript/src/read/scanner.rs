//! Splits JSON of any size into its records without parsing them, holding one record in memory at a time.
//!
//! A record is an object at the top level, in a top-level list, or in a list under one of the container keys, at any
//! depth. An object that has such a list is reported after its items, without them.

use std::{fs::File, io, ops::ControlFlow, os::unix::fs::FileExt};

use forkcast_config::MAX_RECORD_BYTES;

const READ_BYTES: usize = 1 << 18;
const MAX_CONTAINER_DEPTH: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The position of a record in its file.
#[derive(Clone, Copy, Default)]
pub(super) struct Location {
    pub offset: u64,
    /// Saturates for an object with containers, which may be larger than a record.
    pub length: u32,
    pub line: u32,
}

/// Why part of a file yields no record.
#[derive(Debug, thiserror::Error)]
pub(super) enum ScanError {
    #[error("not valid JSON: expected {0}")]
    Syntax(&'static str),
    #[error("not valid JSON: the file ends inside a value")]
    UnexpectedEnd,
    #[error("a record is larger than the limit of {} MiB; split it", MAX_RECORD_BYTES >> 20)]
    TooLarge,
    #[error("lists are nested more than the limit of {MAX_CONTAINER_DEPTH} levels deep")]
    TooDeep,
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    /// The visitor ended the scan. It is never reported.
    #[error("the scan was stopped")]
    Stopped,
}

/// Receives each record's JSON text or error, and decides whether the scan continues.
pub(super) type RecordVisitor<'v> = dyn FnMut(Location, Result<&[u8], ScanError>) -> ControlFlow<()> + 'v;

struct Scanner<'s> {
    file: &'s File,
    container_keys: &'s [&'s str],
    buffer: Vec<u8>,
    /// The file offset of `buffer[0]`.
    buffer_offset: u64,
    /// The next byte to examine, as an index into `buffer`.
    cursor: usize,
    /// The file offset before which bytes are no longer needed.
    retained_offset: u64,
    /// The line number at `retained_offset`.
    line: u32,
}

/// Calls `visit` with each record of `file`. After a syntax error, the scan resumes at the next line that begins with
/// `{`, which is the next record of JSONL.
pub(super) fn scan_records(file: &File, container_keys: &[&str], visit: &mut RecordVisitor) {
    let mut scanner =
        Scanner { file, container_keys, buffer: Vec::new(), buffer_offset: 0, cursor: 0, retained_offset: 0, line: 1 };
    loop {
        let error = match scanner.scan_top_level(visit) {
            Ok(()) | Err(ScanError::Stopped) => return,
            Err(error) => error,
        };
        let can_resume = matches!(error, ScanError::Syntax(_));
        let location = Location { offset: scanner.retained_offset, length: 0, line: scanner.line };
        if visit(location, Err(error)).is_break() || !can_resume || scanner.skip_to_next_record().is_err() {
            return;
        }
    }
}

impl Scanner<'_> {
    fn scan_top_level(&mut self, visit: &mut RecordVisitor) -> Result<(), ScanError> {
        loop {
            self.release_consumed_bytes();
            match self.peek_token() {
                Ok(b'{') => self.scan_object(0, visit)?,
                Ok(b'[') => self.scan_list(0, visit)?,
                Ok(_) => self.skip_byte_order_mark()?,
                Err(ScanError::UnexpectedEnd) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Consumes a byte-order mark, which concatenated files have on later lines too. Anything else is an error.
    fn skip_byte_order_mark(&mut self) -> Result<(), ScanError> {
        self.release_consumed_bytes();
        while self.buffer.len() < self.cursor + BYTE_ORDER_MARK.len() {
            self.fill_buffer()?;
        }
        if !self.buffer[self.cursor..].starts_with(BYTE_ORDER_MARK) {
            return Err(ScanError::Syntax("`{` or `[`"));
        }
        self.cursor += BYTE_ORDER_MARK.len();
        Ok(())
    }

    fn scan_list(&mut self, depth: usize, visit: &mut RecordVisitor) -> Result<(), ScanError> {
        if depth > MAX_CONTAINER_DEPTH {
            return Err(ScanError::TooDeep);
        }
        self.cursor += 1;
        loop {
            self.release_consumed_bytes();
            match self.peek_token()? {
                b']' => break,
                b'{' => self.scan_object(depth + 1, visit)?,
                b'[' => self.scan_list(depth + 1, visit)?,
                _ => self.skip_value()?,
            }
            if !self.consume_separator(b']')? {
                break;
            }
        }
        self.cursor += 1;
        Ok(())
    }

    fn scan_object(&mut self, depth: usize, visit: &mut RecordVisitor) -> Result<(), ScanError> {
        self.release_consumed_bytes();
        let mut location = Location { offset: self.retained_offset, length: 0, line: self.line };
        // The object's text up to its latest container, with each container replaced by an empty list.
        let mut header = Vec::new();
        self.cursor += 1;
        while self.peek_token()? != b'}' {
            if self.scan_key()? && self.peek_token()? == b'[' {
                header.extend_from_slice(self.get_retained_bytes());
                header.extend_from_slice(b"[]");
                if header.len() as u64 > MAX_RECORD_BYTES {
                    return Err(ScanError::TooLarge);
                }
                self.scan_list(depth + 1, visit)?;
                self.release_consumed_bytes();
            } else {
                self.skip_value()?;
            }
            if !self.consume_separator(b'}')? {
                break;
            }
        }
        self.cursor += 1;
        location.length = u32::try_from(self.get_offset() - location.offset).unwrap_or(u32::MAX);
        let flow = if header.is_empty() {
            visit(location, Ok(self.get_retained_bytes()))
        } else {
            header.extend_from_slice(self.get_retained_bytes());
            visit(location, Ok(&header))
        };
        if flow.is_break() { Err(ScanError::Stopped) } else { Ok(()) }
    }

    /// Consumes a key and its colon, and returns whether it is a container key.
    fn scan_key(&mut self) -> Result<bool, ScanError> {
        if self.peek_token()? != b'"' {
            return Err(ScanError::Syntax("a key in quotes"));
        }
        let key_offset = self.get_offset();
        self.skip_string()?;
        let key = &self.buffer[(key_offset - self.buffer_offset) as usize + 1..self.cursor - 1];
        let is_container = self.container_keys.iter().any(|container| container.as_bytes() == key);
        if self.peek_token()? != b':' {
            return Err(ScanError::Syntax("`:`"));
        }
        self.cursor += 1;
        Ok(is_container)
    }

    /// Consumes a comma and returns true, or stops at `closer` and returns false.
    fn consume_separator(&mut self, closer: u8) -> Result<bool, ScanError> {
        match self.peek_token()? {
            b',' => self.cursor += 1,
            byte if byte == closer => return Ok(false),
            _ => return Err(ScanError::Syntax("`,` or the end of the list or object")),
        }
        Ok(true)
    }

    /// Moves past one value, checking only its brackets and quotes.
    fn skip_value(&mut self) -> Result<(), ScanError> {
        let mut depth = 0usize;
        loop {
            match self.peek_token()? {
                b',' | b'}' | b']' if depth == 0 => return Ok(()),
                b'"' => self.skip_string()?,
                b'{' | b'[' => {
                    depth += 1;
                    self.cursor += 1;
                }
                b'}' | b']' => {
                    depth -= 1;
                    self.cursor += 1;
                }
                _ => {
                    self.cursor += 1;
                    continue;
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn skip_string(&mut self) -> Result<(), ScanError> {
        self.cursor += 1;
        loop {
            let Some(distance) = memchr::memchr2(b'"', b'\n', &self.buffer[self.cursor..]) else {
                self.cursor = self.buffer.len();
                self.fill_buffer()?;
                continue;
            };
            self.cursor += distance;
            if self.buffer[self.cursor] == b'\n' {
                return Err(ScanError::Syntax("a closing quote"));
            }
            let backslash_count = self.buffer[..self.cursor].iter().rev().take_while(|byte| **byte == b'\\').count();
            self.cursor += 1;
            if backslash_count % 2 == 0 {
                return Ok(());
            }
        }
    }

    fn skip_to_next_record(&mut self) -> Result<(), ScanError> {
        let mut previous = self.cursor.checked_sub(1).map(|index| self.buffer[index]);
        loop {
            if self.cursor == self.buffer.len() {
                self.release_consumed_bytes();
                self.fill_buffer()?;
            }
            let byte = self.buffer[self.cursor];
            if byte == b'{' && previous == Some(b'\n') {
                return Ok(());
            }
            previous = Some(byte);
            self.cursor += 1;
        }
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    fn peek_token(&mut self) -> Result<u8, ScanError> {
        loop {
            match self.buffer.get(self.cursor) {
                Some(byte) if byte.is_ascii_whitespace() => self.cursor += 1,
                Some(byte) => return Ok(*byte),
                None => self.fill_buffer()?,
            }
        }
    }

    /// Drops the released bytes, and appends at least one byte of the file.
    fn fill_buffer(&mut self) -> Result<(), ScanError> {
        let released_length = (self.retained_offset - self.buffer_offset) as usize;
        self.buffer.drain(..released_length);
        self.buffer_offset = self.retained_offset;
        self.cursor -= released_length;
        let length = self.buffer.len();
        if length as u64 > MAX_RECORD_BYTES {
            return Err(ScanError::TooLarge);
        }
        self.buffer.resize(length + READ_BYTES, 0);
        let read = self.file.read_at(&mut self.buffer[length..], self.buffer_offset + length as u64);
        self.buffer.truncate(length + read.as_ref().map_or(0, |read_length| *read_length));
        if read? == 0 { Err(ScanError::UnexpectedEnd) } else { Ok(()) }
    }

    /// Marks the bytes before the cursor as no longer needed.
    fn release_consumed_bytes(&mut self) {
        let newline_count = memchr::memchr_iter(b'\n', self.get_retained_bytes()).count();
        self.line = self.line.saturating_add(newline_count as u32);
        self.retained_offset = self.get_offset();
    }

    fn get_offset(&self) -> u64 {
        self.buffer_offset + self.cursor as u64
    }

    fn get_retained_bytes(&self) -> &[u8] {
        &self.buffer[(self.retained_offset - self.buffer_offset) as usize..self.cursor]
    }
}
