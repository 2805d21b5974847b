//! The steps of a dry run, in which no node has an effect.

use forkcast_graph::{NodeKind, Outcome};
use forkcast_journal::{Step, StepOutput};

use crate::execution::NodeExecution;

/// In a dry run, returns the step that replaces the node's effect. Returns `None` in a real run, and for the kinds that
/// only route or that start other nodes. A model node builds its prompt first, and then calls `simulate_model_step`.
pub(super) fn simulate_step(execution: &NodeExecution) -> Option<Step> {
    if !execution.is_dry_run() {
        return None;
    }
    let notes = match execution.get_node().kind {
        NodeKind::Tool { .. } | NodeKind::Critic { command: Some(_) } => Some("dry run: the command did not run"),
        NodeKind::Human { .. } => Some("dry run: nobody was asked"),
        NodeKind::Custom { .. } | NodeKind::Wait { .. } => None,
        NodeKind::Agent | NodeKind::Critic { command: None } => return None,
        NodeKind::Start | NodeKind::Exit | NodeKind::Conditional => return None,
        NodeKind::Parallel { .. } | NodeKind::FanIn | NodeKind::Child { .. } | NodeKind::Manager(_) => return None,
    };
    Some(execution.build_step(Outcome { notes: notes.map(Into::into), ..Outcome::success() }))
}

/// Returns the step of a model node that would have sent `prompt`.
pub(super) fn simulate_model_step(execution: &NodeExecution, prompt: String) -> Step {
    let step =
        execution.build_step(Outcome { notes: Some("dry run: no model was called".into()), ..Outcome::success() });
    let output = StepOutput::Model(format!("[dry run] {}", step.node).into());
    Step { output: Some(output), prompt: Some(prompt.into()), ..step }
}
