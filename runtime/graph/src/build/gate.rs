//! `goal_gate`, whose value is a boolean, a condition, or a sentence of criteria.

use std::sync::LazyLock;

use forkcast_core::Text;
use regex::Regex;

use super::{BuildContext, attribute_reader::AttributeReader};
use crate::{Condition, Diagnostic, Status, condition::Predicate};

/// Matches the start of a condition: a key and a symbol, or a key with a dot or underscore and then a word operator or
/// nothing. "Output contains a summary" is therefore a sentence.
static CONDITION_START: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^[!(\s]*([\w.-]+\s*(!?=|<|>|&&|\|\|)|\w+[._][\w.-]*\w(\s+(contains|matches)\s|\s*$))";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The parsed value of `goal_gate`.
#[derive(Default)]
pub(super) struct GoalGate {
    pub is_set: bool,
    pub condition: Option<Condition>,
    pub criteria: Option<Text>,
}

/// Reads `goal_gate`. `may_call_model` says whether the node has a model that can apply criteria.
pub(super) fn read_goal_gate(
    reader: &mut AttributeReader,
    build_context: &mut BuildContext,
    may_call_model: bool,
) -> GoalGate {
    let Some((_, attribute)) = reader.find_attribute(&["goal_gate"]) else { return GoalGate::default() };
    let value = attribute.value.trim();
    if CONDITION_START.is_match(value) {
        let condition = build_context.parse_condition(reader, "goal_gate");
        if condition.as_ref().is_some_and(uses_label) {
            let error = Diagnostic::error("attribute_value", "a goal gate's condition cannot test a label");
            reader.report_diagnostic(error.with_fix("test a status or a context key").with_span(attribute.span));
        }
        return GoalGate { is_set: true, condition, criteria: None };
    }
    // One word is a boolean, or a misspelt one.
    if !value.contains(char::is_whitespace) {
        return GoalGate { is_set: reader.read_bool("goal_gate").unwrap_or(false), ..GoalGate::default() };
    }
    if !may_call_model {
        let message = "this node calls no model, so its own outcome decides the gate and its criteria are not checked";
        let warning = Diagnostic::warning("unused_attribute", message);
        reader.report_diagnostic(warning.with_fix("write a condition, or `true`").with_span(attribute.span));
    }
    GoalGate { is_set: true, condition: None, criteria: Some(value.into()) }
}

/// Whether `condition` reads a node's preferred label, which is gone by the time the run reaches its exit.
fn uses_label(condition: &Condition) -> bool {
    condition.collect_clauses().iter().any(|clause| match (clause.get_key_name(), &clause.predicate) {
        ("outcome", Predicate::Equals(word)) => Status::from_word(word).is_none(),
        (key, _) => key == "preferred_label",
    })
}
