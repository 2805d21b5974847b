//! Nodes that call a model: the history that their fidelity includes in the prompt, and what their step stores.

use forkcast_core::Text;
use forkcast_graph::Fidelity;
use forkcast_journal::{Step, ThreadUpdate};
use forkcast_pipeline::{build_preamble, build_unseen_stage_summary};
use forkcast_services::{EffectError, Interruption};
use ractor::ActorCell;

use super::dry_run::simulate_model_step;
use crate::{agent::Agent, execution::NodeExecution, orchestrator::GenerationRequest};

const DEGRADED_FIDELITY_EFFECT: (&str, &str) = ("resumed", "first node after a resume");

/// Calls the node's model and returns its step. `prompt_suffix` is appended to the node's prompt.
pub(super) async fn execute_model_node(
    execution: &NodeExecution,
    prompt_suffix: &str,
    myself: &ActorCell,
) -> Result<Step, EffectError> {
    let (graph, run_state, scope) = (execution.get_graph(), &execution.run_state, execution.create_timed_context());
    let requested_fidelity = graph.resolve_fidelity(execution.node, execution.incoming_edge);
    let thread_key = (requested_fidelity == Fidelity::Full)
        .then(|| graph.resolve_thread_key(execution.node, execution.incoming_edge, run_state.latest_thread.as_ref()));
    let fidelity = resolve_resume_fidelity(execution, requested_fidelity)?;
    let thread = thread_key.as_ref().filter(|_| fidelity == Fidelity::Full).and_then(|key| run_state.threads.get(key));
    let mut message = match thread {
        _ if execution.get_node().verbatim => String::new(),
        Some(thread) => build_unseen_stage_summary(run_state, thread.seen_stage_count),
        None => build_preamble(execution.get_pipeline(), run_state, fidelity),
    };
    message += &execution.get_pipeline().render_prompt(execution.get_node(), &run_state.context);
    message += prompt_suffix;

    let mut step;
    if execution.is_dry_run() {
        step = simulate_model_step(execution, message);
    } else {
        let mut agent = Agent::new(execution, &scope, thread).await?;
        let message = agent.with_verdict_instructions(message);
        let request = GenerationRequest { execution, scope: &scope, message, supervisor: myself };
        step = request.generate_draft(&mut agent).await?;
        step.prompt = Some(request.message);
        let degraded = thread.is_none() && fidelity != Fidelity::Full;
        step.thread = thread_key.map(|key| build_thread_update(key, agent, &step, degraded));
    }
    step.fidelity = Some(fidelity.to_string().into());
    Ok(step)
}

/// Builds the update to the thread `key`. A `degraded` node was not sent the thread, so its token measurement does not
/// apply to it.
fn build_thread_update(key: Text, agent: Agent, step: &Step, degraded: bool) -> ThreadUpdate {
    let mut update = agent.chat.into_update(key);
    if update.messages == step.build_single_exchange() {
        update.messages = None;
    }
    if degraded { ThreadUpdate { replaces: false, measured: None, ..update } } else { update }
}

/// The graph's `resume_fidelity` replaces `full` for the first node after a resume, unless that node already has a
/// recorded reply.
fn resolve_resume_fidelity(execution: &NodeExecution, requested_fidelity: Fidelity) -> Result<Fidelity, Interruption> {
    let Some(degraded) = execution.get_graph().resume_fidelity.filter(|_| requested_fidelity == Fidelity::Full) else {
        return Ok(requested_fidelity);
    };
    let scope = execution.get_effect_context();
    if scope.get_recorded_value::<()>(DEGRADED_FIDELITY_EFFECT.0, DEGRADED_FIDELITY_EFFECT.1)?.is_some() {
        return Ok(degraded);
    }
    if !execution.is_first_after_resume || scope.has_call_result("turn0") {
        return Ok(requested_fidelity);
    }
    scope.record_value(DEGRADED_FIDELITY_EFFECT.0, DEGRADED_FIDELITY_EFFECT.1, &());
    Ok(degraded)
}
