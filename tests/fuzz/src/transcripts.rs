//! The fuzz targets for transcripts and OTLP requests.

use std::{collections::HashSet, os::unix::fs::FileExt};

use forkcast_config::ImportSettings;
use forkcast_transcript::{
    ParsedLine, SpanBatch, ThreadTracker, build_history, list_format_names, read_conversations, read_line,
    to_atif_trajectory,
};
use tempfile::NamedTempFile;

/// Later than the deadline of any call that arrives at 0.
const LATE_TIME_MS: u64 = 3_600_000;

thread_local! {
    /// Holds each input in turn.
    static INPUT_FILE: NamedTempFile = NamedTempFile::new().expect("the temporary directory is writable");
}

/// Reads `input` as a file: as the format that is recognised, and with settings that its length selects.
pub fn fuzz_transcript(input: &[u8]) {
    let path = INPUT_FILE.with(|file| {
        file.as_file().write_all_at(input, 0).expect("the temporary file is writable");
        file.as_file().set_len(input.len() as u64).expect("the temporary file is writable");
        file.path().to_owned()
    });
    for import in [ImportSettings::default(), select_settings(input.len())] {
        let mut ids = HashSet::new();
        for conversation in read_conversations(std::slice::from_ref(&path), &import).expect("the file exists").flatten()
        {
            assert!(!conversation.messages.is_empty() && ids.insert(conversation.id.clone()));
            build_history(&conversation.messages);
            to_atif_trajectory(&conversation, "fuzz", 0);
        }
    }
}

/// Returns, by `number`, the name of a format or a mapping of fields.
fn select_settings(number: usize) -> ImportSettings {
    let names = list_format_names();
    match names.get(number % (names.len() + 1)) {
        Some(name) => ImportSettings { format: Some((*name).into()), ..ImportSettings::default() },
        None => ImportSettings {
            messages: Some("messages".into()),
            role: Some("role".into()),
            content: Some("content".into()),
            expected: Some("expected".into()),
            ..ImportSettings::default()
        },
    }
}

/// Sends `input` to one receiver as an OTLP request in protobuf, and each of its lines as one in JSON. A record that
/// the receiver stores must never read as one message of another conversation.
pub fn fuzz_otlp(input: &[u8]) {
    let import = ImportSettings::default();
    let json_batches = input.split(|byte| *byte == b'\n').map(|line| SpanBatch::from_json(line, &import));
    let mut tracker = ThreadTracker::default();
    let mut records = Vec::new();
    for batch in json_batches.chain([SpanBatch::from_protobuf(input, &import)]).flatten() {
        records.extend(tracker.convert_batches(vec![batch], 0).records);
    }
    records.extend(tracker.convert_batches(Vec::new(), LATE_TIME_MS).records);
    assert_eq!(tracker.find_next_deadline_ms(), None);
    for record in records {
        assert!(!matches!(read_line(&record.to_string(), &import), Ok(ParsedLine::Part(_))), "{record}");
    }
}
