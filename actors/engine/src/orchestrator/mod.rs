//! Generates a model node's step, in constrained or free-flow mode. The budget, journal and result are the same in both.
//!
//! - `free_flow`: the loop of drafts and revisions. `critic_group`: the reviews of one draft.
//! - `rounds`: the output and cost of each round.

mod critic_group;
mod free_flow;
mod rounds;

use forkcast_core::Text;
use forkcast_graph::Mode;
use forkcast_journal::{Step, StepOutput};
use forkcast_services::{EffectContext, EffectError, Interruption};
use free_flow::FreeFlowOrchestrator;
use ractor::ActorCell;

use crate::{
    agent::{Agent, Draft},
    execution::NodeExecution,
};

/// A request to generate one model node's output.
pub struct GenerationRequest<'a> {
    pub execution: &'a NodeExecution,
    pub scope: &'a EffectContext,
    pub message: Text,
    /// The Node actor, which supervises any critic actors.
    pub supervisor: &'a ActorCell,
}

trait Orchestrator {
    /// Generates the node's step. On return, `agent` holds the conversation that led to the step's output.
    async fn generate_step(request: &GenerationRequest<'_>, agent: &mut Agent<'_>) -> Result<Step, Interruption>;
}

/// Generates one draft, with no feedback.
struct ConstrainedOrchestrator;

impl Orchestrator for ConstrainedOrchestrator {
    async fn generate_step(request: &GenerationRequest<'_>, agent: &mut Agent<'_>) -> Result<Step, Interruption> {
        match request.generate_first_draft(agent).await {
            Ok(draft) => Ok(request.build_step(draft)),
            Err(error) => request.execution.build_error_step(error),
        }
    }
}

impl GenerationRequest<'_> {
    pub async fn generate_draft(&self, agent: &mut Agent<'_>) -> Result<Step, Interruption> {
        match self.execution.get_pipeline().mode {
            Mode::Constrained => ConstrainedOrchestrator::generate_step(self, agent).await,
            Mode::FreeFlow => Box::pin(FreeFlowOrchestrator::generate_step(self, agent)).await,
        }
    }

    /// Makes the same requests under the same keys in both modes, so that twins can share the results.
    async fn generate_first_draft(&self, agent: &mut Agent<'_>) -> Result<Draft, EffectError> {
        agent.generate_draft(self.scope, self.message.clone()).await
    }

    fn build_step(&self, Draft { text, outcome }: Draft) -> Step {
        Step { output: Some(StepOutput::Model(text)), ..self.execution.build_step(outcome) }
    }
}
