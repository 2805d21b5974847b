//! The choices at a human gate.

use forkcast_analysis::fold_text;
use forkcast_core::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    EdgeId, Graph, NodeId, NodeKind, Outcome,
    label::{normalize_label, split_accelerator},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    /// The key that selects this choice. Unique within a gate.
    pub key: Text,
    /// The edge's label as written, or else its target's id.
    pub label: Text,
    /// The id of the target node.
    pub target: Text,
    /// Whether this choice accepts an answer that matches no other choice.
    pub free_text: bool,
}

impl Choice {
    /// Returns the label without its accelerator prefix.
    pub fn get_caption(&self) -> &str {
        split_accelerator(&self.label).1
    }

    /// Returns the choice whose key, label or target matches `answer`, else the one that accepts free text.
    pub fn find_by_answer<'a>(choices: &'a [Self], answer: &str) -> Option<&'a Self> {
        let (folded_answer, caption) = (fold_text(answer), normalize_label(answer));
        if folded_answer.is_empty() {
            return None;
        }
        (choices.iter().find(|choice| fold_text(&choice.key) == folded_answer))
            .or_else(|| choices.iter().find(|choice| fold_text(&choice.label) == folded_answer))
            .or_else(|| choices.iter().find(|choice| normalize_label(&choice.label) == caption))
            .or_else(|| choices.iter().find(|choice| fold_text(&choice.target) == folded_answer))
            .or_else(|| choices.iter().find(|choice| choice.free_text))
    }

    /// Returns `answer` if this choice accepts free text and `answer` is not just its accelerator key.
    pub fn extract_free_text<'a>(&self, answer: &'a str) -> Option<&'a str> {
        let is_key = split_accelerator(&self.label).0.is_some_and(|key| fold_text(key) == fold_text(answer));
        (self.free_text && !is_key).then_some(answer)
    }

    /// Returns the gate's outcome for `answer`. [`Graph::select_route`] routes it along this choice's edge.
    pub fn build_outcome(&self, answer: &str) -> Outcome {
        self.build_outcome_with_text(self.extract_free_text(answer))
    }

    /// Like [`Self::build_outcome`], with the user's `free_text`, if there is any.
    pub fn build_outcome_with_text(&self, free_text: Option<&str>) -> Outcome {
        let updates = [
            ("human.gate.selected", self.key.clone()),
            ("human.gate.label", self.label.clone()),
            ("human.gate.text", free_text.map_or(self.get_caption(), str::trim).into()),
        ];
        Outcome {
            preferred_label: Some(self.label.clone()),
            suggested_next_ids: vec![self.target.clone()],
            context_updates: updates.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            ..Outcome::success()
        }
    }
}

impl Graph {
    /// Returns one choice per outgoing edge of `gate`, in source order.
    pub fn list_choices(&self, gate: NodeId) -> Vec<Choice> {
        let edges = self.get_outgoing_edges(gate);
        let label = |edge: EdgeId| self[edge].label.as_ref().unwrap_or(&self[self[edge].to].id);
        let mut used_keys = std::collections::HashSet::new();
        // Explicit keys are reserved first, so that a derived key never displaces one.
        let explicit_key: Vec<_> = (edges.iter())
            .map(|&edge| {
                split_accelerator(label(edge)).0.map(str::to_uppercase).filter(|key| used_keys.insert(key.clone()))
            })
            .collect();
        let mut numbers = (1_u32..).map(|number| number.to_string());
        let free_text_edge = edges.iter().find(|&&edge| self[edge].free_text).or_else(|| {
            let accepts_free_text = matches!(self[gate].kind, NodeKind::Human { free_text: true, .. });
            edges.iter().find(|&&edge| self[edge].label.is_none()).or(edges.first()).filter(|_| accepts_free_text)
        });
        (edges.iter().zip(explicit_key))
            .map(|(&edge, explicit_key)| {
                let initial = label(edge).chars().find(|c| c.is_alphanumeric()).map(|c| c.to_uppercase().to_string());
                let key = explicit_key
                    .or_else(|| initial.into_iter().chain(&mut numbers).find(|k| used_keys.insert(k.clone())));
                let free_text = Some(&edge) == free_text_edge;
                let target = self[self[edge].to].id.clone();
                Choice { key: key.unwrap_or_default().into(), label: label(edge).clone(), target, free_text }
            })
            .collect()
    }
}
