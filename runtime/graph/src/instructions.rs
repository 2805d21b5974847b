//! Builds the prompt text that tells a model which verdict fields the pipeline routes on.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::{
    AnswerError, Graph, NodeId, NodeKind, Outcome, Status, Verdict, condition::Predicate, label::normalize_label,
};

/// Prefixes of the context keys that the engine sets, so a model is not asked for them.
const ENGINE_KEYS: [&str; 11] = [
    "tool.",
    "tool_stdout",
    "command.",
    "internal.",
    "parallel.",
    "human.",
    "graph.",
    "stack.",
    "last_stage",
    "last_response",
    "current_node",
];

/// The verdict fields that a node's outgoing edges depend on.
#[derive(Default)]
struct VerdictRequirements<'a> {
    status: bool,
    retry: bool,
    partial: bool,
    labels: BTreeSet<&'a str>,
    /// Whether some outgoing edge can be taken without any of `labels`.
    label_optional: bool,
    /// Each key, with the values that it is compared with.
    keys: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

impl Graph {
    /// Returns the text to append to the prompt of `node`, or `None` if neither its edges nor a goal gate depend on its
    /// verdict.
    pub fn build_verdict_instructions(&self, node: NodeId, has_tools: bool) -> Option<String> {
        if self[node].verbatim {
            return None;
        }
        let requirements = self.collect_verdict_requirements(node);
        let gate = &self[node];
        if !(gate.goal_gate || requirements.status) && requirements.labels.is_empty() && requirements.keys.is_empty() {
            return None;
        }
        let mut text = String::from(if has_tools {
            "What happens next depends on your verdict. When you have finished, call the `report_outcome` tool with:\n"
        } else {
            "What happens next depends on your verdict. End your reply with one line that is a JSON object with:\n"
        });
        text += "- \"status\": \"success\" only if this step's task is fully met, \"fail\" if it is not";
        if requirements.partial || gate.allow_partial {
            text += ", \"partial_success\" if it is met in part";
        }
        if requirements.retry {
            text += ", \"retry\" if it should be tried again";
        }
        if let Some(criteria) = &gate.gate_criteria {
            text += &format!(". The task is met only if this holds: {criteria}");
        }
        text += "\n- \"failure_reason\": what is wrong, unless you succeeded\n";
        if !requirements.labels.is_empty() {
            let qualifier = if requirements.label_optional { ", if one applies" } else { "" };
            text += &format!("- \"preferred_label\": one of {}{qualifier}\n", format_quoted_list(&requirements.labels));
        }
        if !requirements.keys.is_empty() {
            text += "- \"context_updates\": an object that sets whichever of these keys you can tell\n";
        }
        for (key, values) in &requirements.keys {
            let compared = if values.is_empty() {
                String::new()
            } else {
                format!(", compared with {}", format_quoted_list(values))
            };
            text += &format!("  - {key:?}{compared}\n");
        }
        Some(text.trim_end().into())
    }

    /// Marks `verdict` as malformed if its status is an unknown word that no edge after `node` matches. For example,
    /// `blocked` must not count as success.
    pub fn validate_verdict(&self, node: NodeId, verdict: Verdict) -> Verdict {
        if self[node].verbatim {
            return Verdict::Given(Outcome::success());
        }
        let Verdict::Given(Outcome { status: Status::Skipped, preferred_label: Some(word), .. }) = &verdict else {
            return verdict;
        };
        let normalized_word = normalize_label(word);
        let edge_labels = self.get_outgoing_edges(node).iter().filter_map(|&edge| self[edge].label.as_deref());
        match self
            .collect_verdict_requirements(node)
            .labels
            .into_iter()
            .chain(edge_labels)
            .any(|label| normalize_label(label) == normalized_word)
        {
            true => verdict,
            false => Verdict::Malformed(AnswerError::UnknownOutcome { word: word.clone() }),
        }
    }

    fn collect_verdict_requirements(&self, node: NodeId) -> VerdictRequirements<'_> {
        let (mut requirements, mut seen, mut pending) =
            (VerdictRequirements::default(), HashSet::from([node]), vec![node]);
        for clause in self[node].gate_condition.iter().flat_map(|condition| condition.collect_clauses()) {
            requirements.add_clause(clause.get_key_name(), &clause.predicate);
        }
        while let Some(node) = pending.pop() {
            let has_choice = self.iter_unconditional_edges(node).count() > 1;
            for edge in self.get_outgoing_edges(node).iter().map(|&edge| &self[edge]) {
                if self[edge.to].kind == NodeKind::Conditional && seen.insert(edge.to) {
                    pending.push(edge.to);
                }
                let Some(condition) = &edge.condition else {
                    match edge.label.as_deref().filter(|_| has_choice) {
                        Some(label) => _ = requirements.labels.insert(label),
                        None => requirements.label_optional |= self[edge.to].kind != NodeKind::Conditional,
                    }
                    continue;
                };
                for clause in condition.collect_clauses() {
                    requirements.add_clause(clause.get_key_name(), &clause.predicate);
                }
            }
        }
        requirements
    }
}

impl<'a> VerdictRequirements<'a> {
    fn add_clause(&mut self, key: &'a str, predicate: &'a Predicate) {
        let value = match predicate {
            Predicate::Equals(value) | Predicate::Contains(value) => Some(&**value).filter(|value| !value.is_empty()),
            Predicate::Truthy => Some("true"),
            Predicate::Matches(_) | Predicate::Compare { .. } => None,
        };
        match (key, value.and_then(Status::from_word)) {
            ("outcome", Some(status)) => {
                self.status = true;
                self.label_optional = true;
                self.retry |= status == Status::Retry;
                self.partial |= status == Status::PartialSuccess;
            }
            ("outcome" | "preferred_label", _) => {
                self.status = true;
                self.labels.extend(value);
            }
            _ if ENGINE_KEYS.iter().any(|prefix| key.starts_with(prefix)) => {}
            _ => self.keys.entry(key).or_default().extend(value),
        }
    }
}

fn format_quoted_list(words: &BTreeSet<&str>) -> String {
    words.iter().map(|&word| serde_json::Value::from(word).to_string()).collect::<Vec<_>>().join(", ")
}
