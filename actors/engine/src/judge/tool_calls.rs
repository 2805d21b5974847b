//! A run's tool calls, in an order that does not depend on branch timing.

use std::collections::HashMap;

use forkcast_core::{Text, ToolCall, truncate_middle};
use forkcast_journal::{CallEnd, CallRole, Event, Record};
use forkcast_pipeline::{MAX_SHOWN_CALLS_BYTES, parse_round_index};

/// Limit on one call's arguments as shown to a judge.
const MAX_CALL_BYTES: usize = 4 << 10;
#[derive(Default)]
pub(super) struct ToolCallHistory {
    calls: Vec<ToolCall>,
    /// For each of the run's rounds, how many of the calls had been made when its draft was done.
    call_counts_by_round: Vec<usize>,
}

impl ToolCallHistory {
    /// Collects the tool calls in `records`, excluding those of critics.
    pub fn from_records(mut records: Vec<Record>) -> Self {
        records.retain(|record| match &record.event {
            Event::CallFinished(call) => matches!(call.role, CallRole::Pipeline | CallRole::Bot),
            // A fan-out and a child pipeline repeat the rounds of the nodes inside them.
            Event::StepFinished(step) => step.rounds.first().is_some_and(|round| round.node == step.node),
            _ => false,
        });
        let mut ranks = HashMap::new();
        let mut sorted_records: Vec<_> =
            records.iter().map(|record| (build_sort_key(&record.key, &mut ranks), record)).collect();
        sorted_records.sort_by(|(left, _), (right, _)| left.cmp(right));

        let mut history = Self::default();
        // A loop sorts just before its turns. This holds its key and the index of its first round in
        // `call_counts_by_round`.
        let mut latest_loop: Option<(&Text, usize)> = None;
        for (_, Record { key, event, .. }) in sorted_records {
            match event {
                Event::StepFinished(step) => {
                    latest_loop = Some((key, history.call_counts_by_round.len()));
                    history.call_counts_by_round.extend(step.rounds.iter().map(|_| history.calls.len()));
                }
                Event::CallFinished(call) => {
                    let CallEnd::Answered(reply) = &call.end else { continue };
                    history.calls.extend(reply.message.tool_calls.iter().cloned());
                    let Some((loop_key, first)) = latest_loop else { continue };
                    if let Some(inside) = key.strip_prefix(&**loop_key).and_then(|rest| rest.strip_prefix('/')) {
                        let later_rounds =
                            history.call_counts_by_round.iter_mut().skip(first + parse_round_index(inside));
                        later_rounds.for_each(|call_count| *call_count = history.calls.len());
                    }
                }
                _ => {}
            }
        }
        history
    }

    /// Prepends `earlier_calls`, which precede the fork point.
    pub fn with_earlier_calls(mut self, earlier_calls: &[ToolCall]) -> Self {
        self.calls.splice(..0, earlier_calls.iter().cloned());
        for call_count in &mut self.call_counts_by_round {
            *call_count += earlier_calls.len();
        }
        self
    }

    pub fn as_slice(&self) -> &[ToolCall] {
        &self.calls
    }

    /// Returns the calls made up to the end of the round at index `round`.
    pub fn get_calls_through_round(&self, round: usize) -> &[ToolCall] {
        self.call_counts_by_round.get(round).map_or(self.as_slice(), |&call_count| &self.calls[..call_count])
    }
}

/// Maps each segment of `key` to its branch number, or else to the order in which that prefix first appeared.
fn build_sort_key<'a>(key: &'a str, ranks: &mut HashMap<&'a str, usize>) -> Vec<usize> {
    let mut end = 0;
    let rank = |part: &'a str| {
        end += part.len();
        let (branch, unseen) = (part.split_once('.').and_then(|(number, _)| number.parse().ok()), ranks.len());
        branch.unwrap_or_else(|| *ranks.entry(key[..end].trim_end_matches('/')).or_insert(unseen))
    };
    key.split_inclusive('/').map(rank).collect()
}

pub(super) fn format_tool_calls(calls: &[ToolCall]) -> String {
    let line = |call: &ToolCall| format!("{} {}\n", call.name, truncate_middle(&call.arguments, MAX_CALL_BYTES));
    truncate_middle(&calls.iter().map(line).collect::<String>(), MAX_SHOWN_CALLS_BYTES).into()
}
