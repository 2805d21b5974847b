//! The specifications of the tools that an agent is offered.

use std::sync::{Arc, LazyLock};

use forkcast_core::ToolSpec;
use forkcast_tools::Toolbox;
use serde_json::json;

use crate::prompts;

pub const REPORT_OUTCOME: &str = "report_outcome";

pub static BUILT_IN: LazyLock<Arc<[ToolSpec]>> = LazyLock::new(|| {
    let parameters = json!({
        "type": "object",
        "properties": {
            "outcome": {"type": "string", "enum": ["success", "partial_success", "retry", "fail"]},
            "preferred_label": {"type": "string", "description": "The label of the edge to take next"},
            "context_updates": {"type": "object", "description": "Values for later stages and edge conditions"},
            "notes": {"type": "string", "description": "The stage's result, for later stages to read"},
            "failure_reason": {"type": "string"},
        },
        "required": ["outcome"],
    });
    let report =
        ToolSpec { name: REPORT_OUTCOME.into(), description: prompts::REPORT_OUTCOME_DESCRIPTION.into(), parameters };
    Toolbox::list_specs().into_iter().chain([report]).collect()
});

pub fn get_built_in_tools() -> Arc<[ToolSpec]> {
    BUILT_IN.clone()
}
