//! Detects an agent that repeats the same tool calls with the same results.

use std::hash::{DefaultHasher, Hash, Hasher};

use forkcast_core::{ToolCall, ToolResult};

const MAX_CYCLE_LENGTH: usize = 3;
const CYCLES_TO_WARN: usize = 3;
const CYCLES_TO_STOP: usize = 6;

pub(super) enum LoopStatus {
    NotLooping,
    Detected,
    LimitExceeded,
}

/// Stores one hash per turn. The hash includes the results, so polling a changing value is not a loop.
#[derive(Default)]
pub(super) struct LoopDetector(Vec<u64>);

impl LoopDetector {
    /// Records one turn's `calls` and `results`, and returns whether the agent is looping.
    pub fn record_turn(&mut self, calls: &[ToolCall], results: &[ToolResult]) -> LoopStatus {
        let mut signature = DefaultHasher::new();
        for (call, result) in calls.iter().zip(results) {
            (&call.name, &call.arguments, &result.text).hash(&mut signature);
        }
        self.0.push(signature.finish());
        let repeated_turns = |cycle: usize| {
            let newest_first = self.0.iter().rev();
            cycle
                + newest_first
                    .clone()
                    .zip(newest_first.skip(cycle))
                    .take_while(|(later, earlier)| later == earlier)
                    .count()
        };
        match (1..=MAX_CYCLE_LENGTH)
            .map(|cycle| (repeated_turns(cycle), cycle))
            .find(|(turns, cycle)| *turns >= CYCLES_TO_WARN * cycle)
        {
            Some((turns, cycle)) if turns >= CYCLES_TO_STOP * cycle => LoopStatus::LimitExceeded,
            Some((turns, cycle)) if turns == CYCLES_TO_WARN * cycle => LoopStatus::Detected,
            _ => LoopStatus::NotLooping,
        }
    }
}
