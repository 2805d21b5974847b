//! The context in which a run and each of its nodes execute.

mod repeat;

use std::sync::Arc;

use forkcast_graph::{EdgeId, Graph, NodeId, Outcome, Status};
use forkcast_journal::{CapLevel, Step, StopReason};
use forkcast_pipeline::{ResolvedPipeline, RunState};
use forkcast_services::{EffectContext, EffectError, Interruption, ShellScript, Workspace};
pub use repeat::RepeatDecision;

use crate::exchange::BranchHandle;

/// The values that stay constant throughout a run.
#[derive(Clone)]
pub struct RunContext {
    pub pipeline: Arc<ResolvedPipeline>,
    pub workspace: Arc<Workspace>,
    pub scope: EffectContext,
    /// Set inside a parallel branch.
    pub branch_handle: Option<BranchHandle>,
}

#[derive(Clone)]
pub struct NodeExecution {
    pub run_context: RunContext,
    pub run_state: Arc<RunState>,
    pub node: NodeId,
    pub incoming_edge: Option<EdgeId>,
    /// Whether this is the first node executed since the job was resumed.
    pub is_first_after_resume: bool,
}

impl NodeExecution {
    pub fn get_pipeline(&self) -> &ResolvedPipeline {
        &self.run_context.pipeline
    }

    pub fn get_graph(&self) -> &Graph {
        self.get_pipeline().get_graph()
    }

    pub fn get_node(&self) -> &forkcast_graph::Node {
        &self.get_graph()[self.node]
    }

    pub fn get_effect_context(&self) -> &EffectContext {
        &self.run_context.scope
    }

    /// Returns the effect context, limited by the node's `timeout`.
    pub fn create_timed_context(&self) -> EffectContext {
        self.get_effect_context().clone().with_timeout(self.get_node().timeout)
    }

    pub fn is_dry_run(&self) -> bool {
        self.get_pipeline().config.spec.dry_run
    }

    pub fn build_step(&self, outcome: Outcome) -> Step {
        Step::new(self.get_node().id.clone(), outcome)
    }

    /// Builds the script for `command`, passing its variables in the environment.
    pub fn build_script(&self, command: &str) -> ShellScript {
        let (text, mut env) = self.get_pipeline().expand_command(command, &self.run_state.context);
        env.push(("FORKCAST_NODE".into(), self.get_node().id.to_string()));
        ShellScript {
            unrecorded_env: Vec::new(),
            text,
            env,
            stdin: None,
            timeout: self.get_node().timeout,
            workdir: self.get_pipeline().workdir.clone(),
            is_sandboxed: self.get_pipeline().is_generated,
            is_in_node: true,
            observes_exits: false,
        }
    }

    /// Returns the failed step for a node that ended with `error`, or `Err` if `error` interrupts the whole job.
    pub fn build_error_step(&self, fault: EffectError) -> Result<Step, Interruption> {
        let level = match &fault {
            EffectError::Exhausted(exhaustion) => Some(exhaustion.level),
            _ => None,
        };
        let mut step = self.build_step(Outcome::fail(fault.into_cause()?));
        step.ends_run = level == Some(CapLevel::Run);
        step.stop = Some(if matches!(level, Some(CapLevel::Run | CapLevel::Node)) {
            StopReason::BudgetExhausted
        } else {
            StopReason::Error
        });
        // A timeout may be transient, so it is retried if `max_retries` allows.
        if level == Some(CapLevel::Attempt) && self.get_node().max_retries > 0 {
            step.outcome.status = Status::Retry;
        }
        Ok(step)
    }
}
