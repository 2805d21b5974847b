//! A run's state in the checkpoint format of the Attractor specification.

use std::collections::BTreeMap;

use forkcast_core::Text;
use forkcast_pipeline::RunState;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

/// A run's progress and context.
#[derive(Serialize, JsonSchema)]
pub struct Checkpoint {
    /// The time of the latest event, in RFC 3339 format.
    #[schemars(with = "Option<String>")]
    pub timestamp: Option<Timestamp>,
    /// The node that finished last.
    pub current_node: Option<Text>,
    pub completed_nodes: Vec<Text>,
    pub node_retries: BTreeMap<Text, u32>,
    pub context: BTreeMap<Text, Text>,
}

impl Checkpoint {
    /// Returns the checkpoint of `run_state` at the Unix time `at_ms`.
    pub fn new(run_state: &RunState, at_ms: u64) -> Self {
        Self {
            timestamp: Timestamp::from_millisecond(at_ms as i64).ok(),
            current_node: run_state.last_step.as_ref().map(|last| last.node.clone()),
            completed_nodes: run_state.history.iter().map(|stage| stage.node.clone()).collect(),
            node_retries: run_state.retries.clone(),
            context: run_state.context.clone(),
        }
    }
}
