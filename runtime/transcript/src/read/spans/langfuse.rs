//! Langfuse: a trace with its `observations`, or an observation a row.

use forkcast_config::{ImportSettings, JsonError};
use serde_json::Value;

use super::format::{RawObject, SpanFormat, SpanHead, SpanKind};
use crate::{
    TranscriptError,
    read::{
        dialect::{ModelCall, read_plain_text, read_tool_definitions},
        fields::{decode_json_string, find_text, find_value},
        importer::FileSample,
    },
};

const SESSION_FIELDS: [&str; 2] = ["sessionId", "session_id"];

pub(in crate::read) struct LangfuseFormat;

impl SpanFormat for LangfuseFormat {
    fn get_name(&self) -> &'static str {
        "langfuse"
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        let is_typed = |record: &Value| {
            ["GENERATION", "SPAN", "AGENT", "TOOL", "CHAIN", "EVENT"].iter().any(|kind| record["type"] == *kind)
        };
        sample.has_record(|record| {
            is_typed(record)
                && find_value(record, &["messages", "content", "text"]).is_none()
                && (record["type"] == "GENERATION" || find_value(record, &["trace_id"]).is_some())
        }) || sample.has_fields(&["trace_id", "type", "start_time", "input", "output"])
            || sample.has_fields(&["project_id", "bookmarked"])
    }

    fn read_head<'j>(&self, json: &'j str) -> Result<Option<SpanHead<'j>>, TranscriptError> {
        let row: RawObject = serde_json::from_str(json).map_err(JsonError::from)?;
        if row.find_json(&["type"]).is_none() {
            // A trace gives its observations their session.
            let trace = row.find_json(&["trace"]).map_or(row, RawObject::parse_members);
            let conversation_id = trace.find_text(&SESSION_FIELDS);
            return Ok(Some(SpanHead { trace_id: trace.find_text(&["id"]), conversation_id, ..SpanHead::default() }));
        }
        let input = row.find_json(&["input"]);
        let kind = match &*row.find_text(&["type"]) {
            "GENERATION" if input.is_some() => SpanKind::Call,
            "GENERATION" => SpanKind::EmptyCall,
            "AGENT" => SpanKind::Agent,
            "TOOL" => SpanKind::Tool,
            _ => SpanKind::Other,
        };
        Ok(Some(SpanHead {
            trace_id: row.find_text(&["traceId", "trace_id"]),
            span_id: row.find_text(&["id"]),
            parent_id: row.find_text(&["parentObservationId", "parent_observation_id"]),
            conversation_id: row.find_text(&SESSION_FIELDS),
            model: row.find_text(&["model", "providedModelName", "provided_model_name"]),
            kind,
            is_sub_agent: false,
            start_ns: row.find_time_ns(&["startTime", "start_time"]),
            end_ns: row.find_time_ns(&["endTime", "end_time"]),
            input_parts: Vec::from_iter(input),
        }))
    }

    fn read_call(&self, mut observation: Value, import: &ImportSettings) -> Result<ModelCall, TranscriptError> {
        observation["metadata"] = decode_json_string(&observation["metadata"]).into_owned();
        // An observation that came from OpenTelemetry keeps the span's other attributes.
        let attributes = decode_json_string(&observation["metadata"]["attributes"]).into_owned();
        let mut call = ModelCall::new();
        if let Some(instructions) = attributes.get("gen_ai.system_instructions") {
            call.builder.push_system(read_plain_text(&decode_json_string(instructions))?);
        }
        call.read_request(&observation["input"], import)?;
        call.read_output(&observation["output"], import)?;
        let tools = attributes.get("gen_ai.tool.definitions").or(observation["metadata"].get("tools"));
        if let Some(tools) = tools.filter(|_| call.builder.conversation.tools.is_empty()) {
            call.builder.conversation.tools = read_tool_definitions(tools)?;
        }
        call.response_id = find_text(&attributes, &["gen_ai.response.id"]).or(call.response_id);
        call.model = find_text(&observation, &["model", "provided_model_name"]).or(call.model);
        call.record = observation;
        Ok(call)
    }
}
