//! Captures a stream in bounded memory, redacting secrets before truncation.

use std::io::Write;

use forkcast_core::join_head_and_tail;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Secrets;

pub(crate) struct OutputCapture {
    secrets: Secrets,
    max_bytes: usize,
    /// Bytes that were read but may be the prefix of a UTF-8 character or of a secret.
    pending: Vec<u8>,
    /// The start of the output. Set once the middle has been dropped.
    head: Option<String>,
    tail: String,
    total_bytes: usize,
    /// Whether the redacted text is also written to this process's standard error.
    pub is_echoed: bool,
}

impl OutputCapture {
    pub fn new(secrets: &Secrets, max_bytes: usize) -> Self {
        let secrets = secrets.clone();
        Self {
            secrets,
            max_bytes,
            pending: Vec::new(),
            head: None,
            tail: String::new(),
            total_bytes: 0,
            is_echoed: false,
        }
    }

    /// Reads `stream` to its end. Cancel-safe: no data is lost if the future is dropped.
    pub async fn read_to_end(&mut self, stream: &mut (impl AsyncRead + Unpin)) {
        loop {
            self.pending.reserve(32 << 10);
            if !matches!(stream.read_buf(&mut self.pending).await, Ok(1..)) {
                return;
            }
            self.process_pending_bytes();
        }
    }

    fn process_pending_bytes(&mut self) {
        let incomplete_byte_count = self.pending.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let (complete, incomplete) = self.pending.split_at(self.pending.len() - incomplete_byte_count);
        let text = String::from_utf8_lossy(complete);
        let text = self.secrets.redact_text(&text);
        let (ready, withheld) = text.split_at(text.len() - self.secrets.count_partial_secret_bytes(&text));
        if self.is_echoed {
            // A closed standard error must not stop the capture.
            let _ = std::io::stderr().write_all(ready.as_bytes());
        }
        self.tail.push_str(ready);
        self.total_bytes += ready.len();
        self.pending = [withheld.as_bytes(), incomplete].concat();
        if self.tail.len() > 2 * self.max_bytes {
            let kept = self.tail.split_off(self.tail.floor_char_boundary(self.tail.len() - self.max_bytes));
            let dropped = std::mem::replace(&mut self.tail, kept);
            self.head.get_or_insert(dropped);
        }
    }

    pub fn into_text(mut self) -> String {
        let rest = String::from_utf8_lossy(&self.pending);
        self.tail.push_str(&rest);
        let total_bytes = self.total_bytes + rest.len();
        if total_bytes <= self.max_bytes {
            return self.tail;
        }
        join_head_and_tail(self.head.as_ref().unwrap_or(&self.tail), &self.tail, total_bytes, self.max_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn handles_secrets_and_characters_split_across_reads() {
        let secrets = Secrets::default().with_values(["sk-é-0123456789".to_owned()]);
        let text = "€ sk-é-0123456789 sk-".as_bytes();
        for split_index in 0..text.len() {
            let mut capture = OutputCapture::new(&secrets, 100);
            capture.read_to_end(&mut text[..split_index].chain(&text[split_index..])).await;
            assert_eq!(capture.into_text(), "€ [redacted] sk-");
        }
    }
}
