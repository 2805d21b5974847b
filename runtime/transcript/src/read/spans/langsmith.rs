//! LangSmith runs: from its API and bulk export, or as the `post` and `patch` lists that its SDK uploads.

use forkcast_config::{ImportSettings, JsonError};
use serde_json::Value;

use super::format::{RawObject, SpanFormat, SpanHead, SpanKind};
use crate::{
    TranscriptError,
    read::{
        dialect::{ModelCall, read_tool_definitions},
        fields::{decode_json_string, find_text, find_value},
        importer::FileSample,
    },
};

/// The metadata that names a thread. A run's own `session_id` is its project.
const THREAD_FIELDS: [&str; 3] = ["thread_id", "session_id", "conversation_id"];

pub(in crate::read) struct LangSmithFormat;

impl SpanFormat for LangSmithFormat {
    fn get_name(&self) -> &'static str {
        "langsmith"
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        sample.has_fields(&["run_type", "inputs"]) || sample.has_fields(&["dotted_order"])
    }

    fn read_head<'j>(&self, json: &'j str) -> Result<Option<SpanHead<'j>>, TranscriptError> {
        let run: RawObject = serde_json::from_str(json).map_err(JsonError::from)?;
        let inputs = run.find_json(&["inputs"]).filter(|inputs| !["{}", "\"{}\""].contains(inputs));
        let kind = match &*run.find_text(&["run_type"]) {
            "llm" if inputs.is_some() => SpanKind::Call,
            "llm" => SpanKind::EmptyCall,
            "tool" => SpanKind::Tool,
            "" => SpanKind::Update,
            _ => SpanKind::Other,
        };
        // A bulk export holds `extra` as JSON text.
        let extra = run.find_text(&["extra"]);
        let metadata = RawObject::parse_members(&extra).find_json(&["metadata"]).unwrap_or_default();
        let metadata = RawObject::parse_members(metadata);
        // Each segment of the dotted order is a time, a `Z` and a run's id, from the root down.
        let order = run.find_text(&["dotted_order"]);
        let lineage: Vec<&str> = order.split('.').filter_map(|segment| Some(segment.split_once('Z')?.1)).collect();
        let mut head = SpanHead {
            trace_id: run.find_text(&["trace_id"]),
            parent_id: run.find_text(&["parent_run_id"]),
            conversation_id: metadata.find_text(&THREAD_FIELDS).into_owned().into(),
            model: metadata.find_text(&["ls_model_name"]).into_owned().into(),
            kind,
            is_sub_agent: false,
            start_ns: run.find_time_ns(&["start_time"]),
            end_ns: run.find_time_ns(&["end_time"]),
            input_parts: Vec::from_iter(inputs),
            span_id: run.find_text(&["id"]),
        };
        if head.span_id.is_empty() {
            // The JavaScript SDK leaves the id out of a patch.
            let Some(id) = lineage.last() else { return Ok(None) };
            head.span_id = id.to_string().into();
        }
        if head.trace_id.is_empty() {
            head.trace_id = lineage.first().map_or_else(|| head.span_id.clone(), |root| root.to_string().into());
        }
        if let [.., parent, _] = lineage[..]
            && head.parent_id.is_empty()
        {
            head.parent_id = parent.to_owned().into();
        }
        Ok(Some(head))
    }

    fn read_call(&self, mut run: Value, import: &ImportSettings) -> Result<ModelCall, TranscriptError> {
        run["extra"] = decode_json_string(&run["extra"]).into_owned();
        let mut call = ModelCall::new();
        call.read_request(&run["inputs"], import)?;
        call.read_output(&decode_json_string(&run["outputs"]), import)?;
        let tools = find_value(&run, &["extra.invocation_params.tools", "extra.invocation_params.functions"]);
        if let Some(tools) = tools.filter(|_| call.builder.conversation.tools.is_empty()) {
            call.builder.conversation.tools = read_tool_definitions(tools)?;
        }
        call.model = call.model.or_else(|| find_text(&run, &["extra.metadata.ls_model_name"]));
        call.record = run;
        Ok(call)
    }
}
