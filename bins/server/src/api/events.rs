//! Server-sent events. Each client reads the journal at its own rate, so a stalled client blocks nothing else.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    os::unix::fs::FileExt,
    sync::Arc,
    time::Duration,
};

use axum::{
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use forkcast_core::Text;
use forkcast_journal::{JobDir, JobSpec, Reader, Record, RunId};
use forkcast_report::describe_event;
use forkcast_services::collect_secrets;
use forkcast_tools::Secrets;
use futures::{StreamExt, stream};
use serde_json::json;

use crate::{ServerState, StateExtractor, api_error::ApiError, run_blocking};

/// Minimum and maximum poll interval. The interval doubles while a job produces no events.
const POLL_INTERVAL_RANGE: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(50)];
/// Maximum journal bytes buffered per client.
const BATCH_BYTES: u64 = 256 << 10;

struct EventStream {
    app: Arc<ServerState>,
    dir: JobDir,
    spec: JobSpec,
    secrets: Secrets,
    reader: Reader,
    journal: BufReader<File>,
    /// Byte offset of the next journal line, which is also the id of the previous event.
    offset: u64,
    /// How much of each in-flight reply has been sent.
    sent: BTreeMap<(Option<RunId>, Text), SentTextLength>,
}

struct SentTextLength {
    /// The reply's length when it was last read.
    raw_bytes: usize,
    /// The length of the redacted text sent so far.
    redacted_bytes: usize,
}

pub async fn stream_events(
    State(app): StateExtractor,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let last_id = headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?").trim().to_owned());
    let event_stream =
        run_blocking(move || EventStream::open_journal(app, &id, last_id.filter(|id| !id.is_empty()))).await?;
    // Status 204 tells a browser to stop reconnecting.
    if !event_stream.dir.is_live() && event_stream.offset == event_stream.journal.get_ref().metadata()?.len() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let batches = stream::unfold(Some((event_stream, POLL_INTERVAL_RANGE[0])), |state| async move {
        let (mut event_stream, poll_interval) = state?;
        match run_blocking(move || Ok((event_stream.read_next_batch()?, event_stream))).await {
            Ok((events, event_stream)) => {
                let events = events?;
                if events.is_empty() {
                    tokio::time::sleep(poll_interval).await;
                }
                let poll_interval = if events.is_empty() {
                    POLL_INTERVAL_RANGE[1].min(poll_interval * 2)
                } else {
                    POLL_INTERVAL_RANGE[0]
                };
                Some((events, Some((event_stream, poll_interval))))
            }
            Err(error) => Some((vec![Event::default().event("error").data(json!(error.report).to_string())], None)),
        }
    });
    let events = batches.flat_map(stream::iter).map(Ok::<_, Infallible>);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

impl EventStream {
    fn open_journal(app: Arc<ServerState>, id: &str, last_id: Option<String>) -> Result<Self, ApiError> {
        let dir = app.find_job(id)?;
        let (reader, journal) = (Reader::open(&dir.get_journal_path())?, File::open(dir.get_journal_path())?);
        let is_line_start = |offset: &u64| {
            let mut previous_byte = [0];
            *offset == 0 || (journal.read_exact_at(&mut previous_byte, offset - 1).is_ok() && previous_byte == *b"\n")
        };
        let offset = last_id.map_or(Some(0), |id| id.parse().ok().filter(is_line_start));
        let offset = offset
            .ok_or_else(|| ApiError::new_invalid_request("Last-Event-ID is not the id of one of this job's events"))?;
        let (spec, journal) = (reader.read_spec()?, BufReader::new(journal));
        Ok(Self { app, dir, secrets: collect_secrets(&spec), spec, reader, journal, offset, sent: BTreeMap::new() })
    }

    /// Returns `None` once the job has stopped and all events have been sent.
    fn read_next_batch(&mut self) -> Result<Option<Vec<Event>>, ApiError> {
        // Check liveness before reading, so that events written just before the job stops are not missed.
        let is_live = self.dir.is_live();
        let (mut events, mut line, limit) = (Vec::new(), Vec::new(), self.offset + BATCH_BYTES);
        self.journal.seek(SeekFrom::Start(self.offset))?;
        while self.offset < limit && self.journal.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let record = match self.reader.read_record(self.offset) {
                Err(_) if !events.is_empty() => break,
                record => record?,
            };
            self.offset += line.len() as u64;
            events.push(self.build_event(&record));
            line.clear();
        }
        if events.is_empty() && is_live {
            return Ok(Some(self.collect_text_deltas()));
        }
        Ok(Some(events).filter(|events| !events.is_empty()))
    }

    fn build_event(&self, record: &Record) -> Event {
        let event = json!(record.event);
        let (name, data) = match event.as_object().and_then(|tagged| tagged.iter().next()) {
            Some((name, data)) => (name.as_str(), Some(data)),
            None => (event.as_str().unwrap_or_default(), None),
        };
        let (run, description) =
            (record.run.map(|run| self.spec.format_run_name(run)), describe_event(&self.spec, record));
        let data = json!({"type": name, "at": record.at, "run": run, "key": record.key, "description": description, "data": data});
        Event::default()
            .id(self.offset.to_string())
            .event(name)
            .data(self.secrets.redact_shared_json(&data.to_string()))
    }

    /// Returns `text` events for newly streamed reply text. They have no id, since `call_finished` carries the whole
    /// reply.
    fn collect_text_deltas(&mut self) -> Vec<Event> {
        let updated_replies: Vec<_> = self.app.managed_jobs.with_partial_replies(&self.spec.id, |partial_replies| {
            self.sent.retain(|call, _| partial_replies.contains_key(call));
            let updated_replies = partial_replies
                .iter()
                .filter(|(call, text)| self.sent.get(*call).is_none_or(|sent| sent.raw_bytes != text.len()));
            updated_replies.map(|(call, text)| (call.clone(), text.clone())).collect()
        });
        let mut deltas = Vec::new();
        for (call, raw_text) in updated_replies {
            let text = self.secrets.redact_shared_prefix(&raw_text);
            let sent = self
                .sent
                .insert(call.clone(), SentTextLength { raw_bytes: raw_text.len(), redacted_bytes: text.len() });
            let from = sent.map(|sent| sent.redacted_bytes).filter(|bytes| text.is_char_boundary(*bytes)).unwrap_or(0);
            if from < text.len() {
                deltas.push((call, from, text[from..].to_owned()));
            }
        }
        let events = deltas.into_iter().map(|((run, key), from, text)| {
            let run = run.map(|run| self.spec.format_run_name(run));
            let data = json!({"type": "text", "run": run, "key": key, "from": from, "text": text});
            Event::default().event("text").data(data.to_string())
        });
        events.collect()
    }
}
