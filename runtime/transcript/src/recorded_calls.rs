//! Answers a twin's tool calls with the results that its source conversation recorded.

use forkcast_core::{ToolCall, ToolResult};
use serde_json::Value;

use crate::{ConversationEntry, history::pair_calls_with_results};

/// A tool whose name starts with one of these words is taken to have no side effect.
const READ_ONLY_VERBS: [&str; 10] =
    ["get", "find", "search", "list", "lookup", "read", "fetch", "query", "calculate", "think"];

/// The source's tool calls, and which of them one twin has repeated.
///
/// A result depends on the calls with side effects that preceded it. It is exact only if the twin has made the same ones.
pub struct RecordedCalls {
    calls: Vec<RecordedCall>,
    /// The twin has made a call that the source did not make.
    has_diverged: bool,
}

struct RecordedCall {
    call: ToolCall,
    result: Option<ToolResult>,
    may_change_state: bool,
    /// It precedes the cut, or the twin has repeated it.
    is_made: bool,
}

/// What the source received for a call.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedResult {
    pub result: ToolResult,
    /// False if the twin's earlier calls differ from the source's, so that the real tool might answer otherwise.
    pub is_exact: bool,
}

impl RecordedCalls {
    /// For a twin that shares the first `shared_count` of `entries`.
    pub fn new(entries: &[ConversationEntry], shared_count: usize) -> Self {
        let shared_call_count: usize =
            entries.iter().take(shared_count).map(|entry| entry.get_tool_calls().len()).sum();
        let calls =
            pair_calls_with_results(entries).into_iter().enumerate().map(|(index, (call, result))| RecordedCall {
                call: call.clone(),
                result: result.cloned(),
                may_change_state: !is_read_only(&call.name) && !result.is_some_and(|result| result.is_error),
                is_made: index < shared_call_count,
            });
        Self { calls: calls.collect(), has_diverged: false }
    }

    /// Registers the twin's next call, and returns the source's result for the same tool and arguments, if it has one.
    pub fn match_call(&mut self, call: &ToolCall) -> Option<RecordedResult> {
        let Some(MatchCandidate { index, mismatch_count, .. }) = self.find_closest_call(call) else {
            self.has_diverged = true;
            return None;
        };
        let is_exact = mismatch_count == 0 && !self.has_diverged;
        let recorded = &mut self.calls[index];
        self.has_diverged |= recorded.is_made && recorded.may_change_state;
        recorded.is_made = true;
        recorded.result.clone().map(|result| RecordedResult { result, is_exact })
    }

    fn find_closest_call(&self, call: &ToolCall) -> Option<MatchCandidate> {
        // Side effects that the twin has caused from the current index on, and those before it that the twin has skipped.
        let mut later_count = self.calls.iter().filter(|call| call.may_change_state && call.is_made).count();
        let mut skipped_count = 0;
        let mut candidates = Vec::new();
        for (index, recorded) in self.calls.iter().enumerate() {
            if recorded.call.name == call.name && is_same_json_or_text(&recorded.call.arguments, &call.arguments) {
                let distance = if recorded.is_made { self.calls.len() - index } else { index };
                let mismatch_count = later_count + skipped_count;
                candidates.push(MatchCandidate { mismatch_count, is_reused: recorded.is_made, distance, index });
            }
            if recorded.may_change_state && recorded.is_made {
                later_count -= 1;
            } else if recorded.may_change_state {
                skipped_count += 1;
            }
        }
        candidates.into_iter().min()
    }
}

/// Ordered by preference: the closest state, then the first call not yet repeated, then the latest one that was.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MatchCandidate {
    mismatch_count: usize,
    is_reused: bool,
    distance: usize,
    index: usize,
}

fn is_read_only(tool_name: &str) -> bool {
    let is_boundary = |rest: &str| !rest.starts_with(|character: char| character.is_ascii_lowercase());
    READ_ONLY_VERBS.iter().any(|verb| {
        tool_name
            .split_at_checked(verb.len())
            .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(verb) && is_boundary(rest))
    })
}

/// Compares `left` and `right` as JSON if both parse, and otherwise as text.
pub fn is_same_json_or_text(left: &str, right: &str) -> bool {
    match (serde_json::from_str(left), serde_json::from_str(right)) {
        (Ok(left), Ok(right)) => are_values_equal(&left, &right),
        _ => left == right,
    }
}

/// JSON equality in which `81` equals `81.0`.
fn are_values_equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() != right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| are_values_equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| are_values_equal(left, right)))
        }
        _ => left == right,
    }
}
