//! Incremental parser for server-sent events, independent of chunk boundaries.

use forkcast_core::strip_bom;

/// Splits a byte stream into the data of its events.
#[derive(Default)]
pub struct SseParser {
    /// The start of a line whose end has not arrived.
    partial_line: Vec<u8>,
    data: Vec<u8>,
    /// Gemini aborts a stream with an error as plain, multi-line JSON.
    is_plain_json: bool,
    /// Each line is an event, as in newline-delimited JSON.
    is_line_delimited: bool,
    after_carriage_return: bool,
    /// Only the first line can start with a byte order mark.
    is_past_first_line: bool,
}

impl SseParser {
    /// Returns a parser for a body of `content_type`, or `None` if such a body is not a stream of events.
    pub fn from_content_type(content_type: &str) -> Option<Self> {
        let is_line_delimited = content_type.starts_with("application/x-ndjson");
        (is_line_delimited || content_type.starts_with("text/event-stream"))
            .then(|| Self { is_line_delimited, ..Self::default() })
    }

    /// Calls `on_data` with the data of each event that this chunk completes.
    pub fn push_chunk<E>(
        &mut self,
        mut chunk: &[u8],
        mut on_data: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while !chunk.is_empty() {
            if std::mem::take(&mut self.after_carriage_return) && chunk[0] == b'\n' {
                chunk = &chunk[1..];
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else {
                self.partial_line.extend_from_slice(chunk);
                break;
            };
            let mut line = &chunk[..end];
            if !self.partial_line.is_empty() {
                self.partial_line.extend_from_slice(line);
                line = &self.partial_line;
            }
            if !std::mem::replace(&mut self.is_past_first_line, true)
                && let Ok(text) = str::from_utf8(line)
            {
                line = strip_bom(text).as_bytes();
            }
            self.is_plain_json = !line.is_empty() && (self.is_plain_json || line.starts_with(b"{"));
            if let Some(data) = line.strip_prefix(b"data:").or(self.is_plain_json.then_some(line)) {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            }
            if line.is_empty() || self.is_line_delimited {
                if !self.data.trim_ascii().is_empty() {
                    on_data(self.data.trim_ascii())?;
                }
                self.data.clear();
            }
            self.partial_line.clear();
            self.after_carriage_return = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_chunking_gives_the_same_events() {
        let stream =
            "\u{feff}data: é\r\n\r\n: ping\n\nevent: x\ndata:[1,\r\ndata:2]\r\rdata:\n\n{\n 3}\n\nid: 4\n\ndata: cut";
        for size in 1..=stream.len() {
            let (mut events, mut seen) = (SseParser::default(), Vec::new());
            for chunk in stream.as_bytes().chunks(size) {
                events.push_chunk(chunk, |data| String::from_utf8(data.to_vec()).map(|text| seen.push(text))).unwrap();
            }
            assert_eq!(seen, ["é", "[1,\n2]", "{\n 3}"], "in chunks of {size}");
        }
    }
}
