//! Decodes an OTLP export request, in protobuf or JSON, to its model calls.

use forkcast_config::{ImportSettings, JsonError, get_field};
use forkcast_core::Text;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message as _;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use crate::{
    Conversation, TranscriptError,
    read::{
        scanner::Location,
        spans::{
            format::{RawObject, SpanFormat, SpanHead, SpanKind},
            hashing::hash_key,
            index::SpanIndex,
            otel::OtelFormat,
            outline::count_filter_matches,
            threads::{annotate_turn, repair_call_ids},
        },
    },
};

/// An empty span is two bytes of protobuf, and hundreds once decoded.
const MAX_SPANS: usize = 100_000;

/// The model calls in one OTLP export request.
#[derive(Default)]
pub struct SpanBatch {
    pub(super) calls: Vec<LiveCall>,
    /// The traces whose root span is in the request, and so has ended.
    pub(super) finished_traces: Vec<Text>,
    /// Why each of the other model calls cannot be used.
    pub rejections: Vec<TranscriptError>,
}

/// One model call, with the ids of its span.
#[derive(Serialize, Deserialize)]
pub(super) struct LiveCall {
    /// The input's messages, and then the output's.
    pub conversation: Conversation,
    pub input_count: usize,
    /// The attributes that `[import]` and `--where` name.
    pub fields: Map<String, Value>,
    pub filter_match_count: usize,
    pub conversation_id: Option<Text>,
    pub trace_id: Text,
    pub span_id: Text,
    pub start_ns: i64,
    pub end_ns: i64,
    /// Whether the span is within a tool's, or is that of an agent's run. It counts only if its trace has no other call.
    pub is_secondary: bool,
}

/// `ExportTraceServiceRequest`, with its `ResourceSpans` still encoded.
#[derive(prost::Message)]
struct EncodedRequest {
    #[prost(bytes = "vec", repeated, tag = "1")]
    resources: Vec<Vec<u8>>,
}

/// `ResourceSpans` or `ScopeSpans`, with its scopes or spans still encoded.
#[derive(prost::Message)]
struct EncodedContainer {
    #[prost(bytes = "vec", repeated, tag = "2")]
    items: Vec<Vec<u8>>,
}

impl LiveCall {
    /// Returns a hash of the span's ids.
    pub fn hash_span(&self) -> u64 {
        hash_key((&self.trace_id, &self.span_id))
    }
}

impl SpanBatch {
    /// Decodes the protobuf `body` of a request.
    pub fn from_protobuf(body: &[u8], import: &ImportSettings) -> Result<Self, TranscriptError> {
        let convert_error = |error: prost::DecodeError| TranscriptError::InvalidProtobuf { cause: error.to_string() };
        let mut spans = Vec::new();
        for resource in EncodedRequest::decode(body).map_err(convert_error)?.resources {
            for scope in EncodedContainer::decode(&resource[..]).map_err(convert_error)?.items {
                let encoded_spans = EncodedContainer::decode(&scope[..]).map_err(convert_error)?.items;
                check_span_count(spans.len() + encoded_spans.len())?;
                for encoded in encoded_spans {
                    let span = Span::decode(&encoded[..]).map_err(convert_error)?;
                    spans.push(serde_json::to_string(&span).map_err(JsonError::from)?);
                }
            }
        }
        Self::from_spans(&Vec::from_iter(spans.iter().map(String::as_str)), import)
    }

    /// Decodes the JSON `body` of a request.
    pub fn from_json(body: &[u8], import: &ImportSettings) -> Result<Self, TranscriptError> {
        let text = str::from_utf8(body).map_err(|error| JsonError::Syntax { cause: error.to_string() })?;
        let request: RawObject = serde_json::from_str(text).map_err(JsonError::from)?;
        if !request.0.is_empty() && request.find_json(&["resourceSpans"]).is_none() {
            return Err(TranscriptError::WrongFormat { format: "otlp", field: "resourceSpans" });
        }
        let mut spans = Vec::new();
        for resource in list_raw_items(&request, "resourceSpans")? {
            for scope in list_raw_items(&RawObject::parse_members(resource), "scopeSpans")? {
                spans.extend(list_raw_items(&RawObject::parse_members(scope), "spans")?);
                check_span_count(spans.len())?;
            }
        }
        Self::from_spans(&spans, import)
    }

    /// Each of `spans` is JSON text.
    fn from_spans(spans: &[&str], import: &ImportSettings) -> Result<Self, TranscriptError> {
        let mut batch = Self::default();
        let mut index = SpanIndex::default();
        let mut heads = Vec::new();
        for (position, json) in spans.iter().enumerate() {
            let head = OtelFormat::GenAi.read_head(json)?.unwrap_or_default();
            index.add_span(Location { offset: position as u64, ..Location::default() }, &head);
            batch.finished_traces.extend(head.parent_id.is_empty().then(|| Text::from(&*head.trace_id)));
            heads.push(head);
        }
        for group in index.group_calls() {
            batch.rejections.extend(group.calls.is_empty().then_some(TranscriptError::ContentNotCaptured));
            let conversation_id = index.get_text(group.id).filter(|_| group.has_conversation_id);
            for span_index in group.calls {
                let position = index.spans[span_index].location.offset as usize;
                let head = &heads[position];
                let is_secondary = head.kind == SpanKind::AgentWithMessages || index.is_nested_call(span_index);
                match read_live_call(spans[position], head, import) {
                    Ok(call) => {
                        batch.calls.push(LiveCall { conversation_id: conversation_id.cloned(), is_secondary, ..call });
                    }
                    Err(cause) => batch.rejections.push(cause),
                }
            }
        }
        Ok(batch)
    }
}

fn check_span_count(span_count: usize) -> Result<(), TranscriptError> {
    if span_count > MAX_SPANS { Err(TranscriptError::TooManySpans { limit: MAX_SPANS }) } else { Ok(()) }
}

/// Returns the JSON text of each item in the list `name` of `object`.
fn list_raw_items<'j>(object: &RawObject<'j>, name: &str) -> Result<Vec<&'j str>, JsonError> {
    let items: Vec<&RawValue> = serde_json::from_str(object.find_json(&[name]).unwrap_or("[]"))?;
    Ok(items.into_iter().map(RawValue::get).collect())
}

fn read_live_call(json: &str, head: &SpanHead, import: &ImportSettings) -> Result<LiveCall, TranscriptError> {
    let call = OtelFormat::GenAi.read_call(OtelFormat::GenAi.parse_span(json)?, import)?;
    if call.input_count == 0 {
        return Err(TranscriptError::ContentNotCaptured);
    }
    if call.is_history_missing() {
        return Err(TranscriptError::MissingHistory);
    }
    let mut conversation = call.builder.conversation;
    repair_call_ids(&mut conversation.messages);
    annotate_turn(&mut conversation.messages, call.input_count, head.start_ns..=head.end_ns, call.model.as_ref());
    let copy_field = |path: &str| Some((path.to_owned(), get_field(&call.record, path)?.clone()));
    Ok(LiveCall {
        conversation,
        input_count: call.input_count,
        fields: import.list_record_paths().into_iter().filter_map(copy_field).collect(),
        filter_match_count: count_filter_matches(&call.record, import),
        conversation_id: None,
        trace_id: (*head.trace_id).into(),
        span_id: (*head.span_id).into(),
        start_ns: head.start_ns,
        end_ns: head.end_ns,
        is_secondary: false,
    })
}
