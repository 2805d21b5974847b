//! OpenTelemetry spans: OTLP's JSON, and the flat lists that SDKs and Phoenix write.

use forkcast_config::{ImportSettings, JsonError};
use forkcast_core::ToolResult;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    attributes::{self, Attributes},
    format::{RawObject, SpanFormat, SpanHead, SpanKind, decode_text, parse_time_ns},
    typed_values::parse_span_content,
};
use crate::{
    TranscriptError,
    read::{
        dialect::{ModelCall, read_result_text},
        fields::{find_text, find_value, get_member},
        importer::FileSample,
    },
};

#[rustfmt::skip]
const CONVERSATION_KEYS: [&str; 7] = [
    "gen_ai.conversation.id", "session.id", "langfuse.session.id", "gcp.vertex.agent.session_id",
    "traceloop.association.properties.session_id", "traceloop.association.properties.thread_id",
    "ai.telemetry.metadata.sessionId",
];
/// The attributes that hold the input messages, or are the prefix of those that do.
#[rustfmt::skip]
const INPUT_PREFIXES: [&str; 5] =
    ["gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages", "gcp.vertex.agent.llm_request"];

/// The conventions by which spans name their messages. One file may mix them, so both are read either way.
#[derive(PartialEq)]
pub(in crate::read) enum OtelFormat {
    GenAi,
    OpenInference,
}

#[derive(Deserialize)]
struct RawSpan<'j> {
    #[serde(borrow, default, alias = "traceId", alias = "context.trace_id")]
    trace_id: Option<&'j RawValue>,
    #[serde(borrow, default, alias = "spanId", alias = "context.span_id")]
    span_id: Option<&'j RawValue>,
    #[serde(borrow, default, alias = "parentSpanId", alias = "parent_span_id", alias = "parentId")]
    parent_id: Option<&'j RawValue>,
    #[serde(borrow, default, alias = "startTimeUnixNano", alias = "start_time_unix_nano", alias = "startTime")]
    start_time: Option<&'j RawValue>,
    #[serde(borrow, default, alias = "endTimeUnixNano", alias = "end_time_unix_nano", alias = "endTime")]
    end_time: Option<&'j RawValue>,
    #[serde(borrow, default)]
    span_kind: Option<&'j RawValue>,
    #[serde(borrow, default)]
    context: RawObject<'j>,
    #[serde(borrow, default)]
    attributes: RawObject<'j>,
    #[serde(borrow, default, alias = "span_events")]
    events: Option<&'j RawValue>,
}

impl SpanFormat for OtelFormat {
    fn get_name(&self) -> &'static str {
        match self {
            Self::GenAi => "otel-genai",
            Self::OpenInference => "openinference",
        }
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        let is_span = |record: &Value| {
            let has_id = find_value(record, &["span_id", "context.span_id"]).is_some();
            let has_span_field =
                ["attributes", "start_time_unix_nano"].iter().any(|name| get_member(record, name).is_some());
            has_id && has_span_field && find_value(record, &["role", "messages"]).is_none()
        };
        let has_spans = sample.has_record(is_span) || sample.has_fields(&["resourceSpans"]);
        has_spans
            && (*self == Self::GenAi
                || sample.text.contains("openinference")
                || sample.text.contains("llm.input_messages"))
    }

    fn read_head<'j>(&self, json: &'j str) -> Result<Option<SpanHead<'j>>, TranscriptError> {
        let span: RawSpan = serde_json::from_str(json).map_err(JsonError::from)?;
        let get_text = |value: Option<&'j RawValue>| value.map(|value| decode_text(value.get()));
        let span_id = get_text(span.span_id).unwrap_or_else(|| span.context.find_text(&["span_id"]));
        if span_id.is_empty() {
            return Ok(None);
        }
        let attributes = &span.attributes;
        let mut input_parts = Vec::from_iter(attributes.find_json(&["gen_ai.system_instructions"]));
        let system_part_count = input_parts.len();
        let inputs = attributes.0.iter().filter(|(key, value)| {
            INPUT_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) && !["\"{}\"", "\"\""].contains(&value.get())
        });
        input_parts.extend(inputs.map(|(_, value)| value.get()));
        let has_input = input_parts.len() > system_part_count;
        if !has_input {
            input_parts.clear();
        }
        let has_message_events = span.events.is_some_and(|events| {
            ["gen_ai.user.message", "gen_ai.input.messages"].iter().any(|name| events.get().contains(name))
        });
        let declared_kind = get_text(span.span_kind).unwrap_or_default();
        Ok(Some(SpanHead {
            trace_id: get_text(span.trace_id).unwrap_or_else(|| span.context.find_text(&["trace_id"])),
            span_id,
            parent_id: get_text(span.parent_id).unwrap_or_default(),
            conversation_id: attributes.find_text(&CONVERSATION_KEYS),
            model: attributes.find_text(&attributes::MODEL_KEYS),
            kind: classify_span(attributes, &declared_kind, has_input || has_message_events),
            is_sub_agent: attributes.find_json(&["pydantic_ai.root_conversation_id"]).is_some(),
            start_ns: parse_time_ns(&get_text(span.start_time).unwrap_or_default()),
            end_ns: parse_time_ns(&get_text(span.end_time).unwrap_or_default()),
            input_parts,
        }))
    }

    fn parse_span(&self, json: &str) -> Result<Value, JsonError> {
        parse_span_content(json)
    }

    fn read_call(&self, span: Value, import: &ImportSettings) -> Result<ModelCall, TranscriptError> {
        Attributes::from_span(span).into_call(import)
    }

    fn read_tool_result(&self, span: Value) -> Option<ToolResult> {
        let attributes = Attributes::from_span(span).into_record();
        let output = find_value(&attributes, &["gen_ai.tool.call.result", "tool_response", "output.value"])?;
        Some(ToolResult {
            call_id: find_text(&attributes, &["gen_ai.tool.call.id", "tool.id", "tool_call.id"])?,
            name: find_text(&attributes, &["gen_ai.tool.name", "tool.name"]).unwrap_or_default(),
            text: read_result_text(output),
            is_error: false,
        })
    }
}

/// `declared_kind` is OpenInference's kind, which Phoenix moves out of the attributes.
fn classify_span(attributes: &RawObject, declared_kind: &str, has_input: bool) -> SpanKind {
    let kind_keys = ["openinference.span.kind", "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind"];
    let kind = attributes.find_text(&kind_keys);
    let has_output = || attributes.0.iter().any(|(key, _)| key.starts_with("llm.output_messages"));
    let has_input_value = || attributes.find_json(&["input.value"]).is_some();
    match if kind.is_empty() { declared_kind } else { &kind } {
        "TOOL" | "tool" | "execute_tool" => SpanKind::Tool,
        "AGENT" | "agent" | "invoke_agent" if has_input || has_output() => SpanKind::AgentWithMessages,
        "AGENT" | "agent" | "invoke_agent" => SpanKind::Agent,
        "EMBEDDING" | "embedding" | "embeddings" | "CHAIN" | "RERANKER" | "rerank" | "workflow" => SpanKind::Other,
        _ if has_input => SpanKind::Call,
        "LLM" if has_input_value() => SpanKind::Call,
        "LLM" | "chat" | "generate_content" | "text_completion" | "completion" => SpanKind::EmptyCall,
        _ if attributes.find_json(&attributes::MODEL_KEYS).is_some() => SpanKind::EmptyCall,
        _ => SpanKind::Other,
    }
}
