//! Fan-out and fan-in. Each branch is a Run actor with its own copy of the context and threads.

use forkcast_graph::{EdgeId, ErrorPolicy, JoinPolicy, NodeId, NodeKind, Outcome, ParsedAnswer, Status, verdict};
use forkcast_journal::{Branch, RunStatus, Stage, Step, StopReason};
use forkcast_pipeline::{RunBounds, escape_key_segment, prompts};
use forkcast_services::{EffectError, Interruption};
use futures::{StreamExt, stream::FuturesUnordered};
use ractor::ActorCell;

use super::model;
use crate::{
    exchange::BranchGroup,
    execution::{NodeExecution, RunContext},
    run::{RunActor, RunCompletion},
};

/// The effect that records which branches finished before the rest were cancelled. That depends on timing, so replay
/// needs the record.
const FINISHED_BRANCHES_EFFECT: (&str, &str) = ("finishers", "branches that finished first");

pub(super) async fn execute_fan_out(execution: &NodeExecution, myself: &ActorCell) -> Result<Step, EffectError> {
    let NodeKind::Parallel { join, join_policy, error_policy, max_parallel } = execution.get_node().kind else {
        unreachable!("a fan-out")
    };
    let edges = execution.get_graph().get_outgoing_edges(execution.node);
    let recorded_finishers: Option<Vec<usize>> =
        execution.get_effect_context().get_recorded_value(FINISHED_BRANCHES_EFFECT.0, FINISHED_BRANCHES_EFFECT.1)?;
    let branch_indexes = recorded_finishers.clone().unwrap_or_else(|| (0..edges.len()).collect());
    let group = &BranchGroup::new(
        execution.get_pipeline(),
        execution.node,
        execution.get_effect_context(),
        max_parallel,
        myself,
    )
    .await?;
    let start =
        |index: usize| async move { (index, run_branch(execution, index, edges[index], join, group, myself).await) };
    let mut running: FuturesUnordered<_> = branch_indexes.into_iter().map(start).collect();
    let mut exchange_failure = Box::pin(group.wait_for_exchange_failure());

    let (mut finished, mut pending_interruption) = (Vec::new(), None);
    loop {
        let next = tokio::select! {
            next = running.next() => next,
            interruption = &mut exchange_failure => return Err(interruption.into()),
        };
        let Some((index, result)) = next else { break };
        match result {
            Ok(run_result) => {
                let failed = run_result.has_failed();
                finished.push((index, run_result));
                let ends_fan_out = if failed {
                    error_policy == ErrorPolicy::FailFast
                } else {
                    join_policy == JoinPolicy::FirstSuccess
                };
                if ends_fan_out && recorded_finishers.is_none() {
                    let finishers: Vec<usize> = finished.iter().map(|(index, _)| *index).collect();
                    execution.get_effect_context().record_value(
                        FINISHED_BRANCHES_EFFECT.0,
                        FINISHED_BRANCHES_EFFECT.1,
                        &finishers,
                    );
                    pending_interruption = None;
                    break;
                }
            }
            Err(Interruption::Crashed) => return Err(Interruption::Crashed.into()),
            // The other branches finish their in-flight calls, so that none is paid for twice.
            Err(interruption) => {
                execution.get_effect_context().get_services().pause_unless_local(&interruption);
                pending_interruption = Some(interruption.select_more_severe(pending_interruption));
            }
        }
    }
    drop(running);
    if let Some(interruption) = pending_interruption {
        return Err(interruption.into());
    }
    finished.sort_by_key(|(index, _)| *index);
    Ok(merge_branch_results(
        execution,
        finished.into_iter().map(|(_, finished)| finished).collect(),
        join_policy,
        error_policy,
    ))
}

/// The result of a finished branch.
struct FinishedBranch {
    branch: Branch,
    /// Holds the branch's rounds, stop reason and failure reason.
    summary: Step,
}

impl FinishedBranch {
    fn has_failed(&self) -> bool {
        self.branch.status.is_failure()
    }
}

async fn run_branch(
    execution: &NodeExecution,
    index: usize,
    edge: EdgeId,
    join: Option<NodeId>,
    group: &BranchGroup,
    myself: &ActorCell,
) -> Result<FinishedBranch, Interruption> {
    let handle = group.acquire_branch(index).await;
    let first = execution.get_graph()[edge].to;
    let id = execution.get_graph()[first].id.clone();
    let run_context = RunContext {
        scope: execution.get_effect_context().create_child(&format!("{index}.{}", escape_key_segment(&id))),
        branch_handle: Some(handle.clone()),
        ..execution.run_context.clone()
    };
    let bounds = RunBounds {
        first_node: first,
        fan_out_edge: Some(edge),
        join,
        ..RunBounds::from_graph(execution.get_graph(), execution.is_dry_run())
    };
    let run_result =
        Box::pin(RunActor::run_to_completion(run_context, bounds, execution.run_state.clone_for_branch(), myself))
            .await;
    handle.finish_branch(run_result.as_ref().err().cloned());
    let run_result = run_result?;
    let stages: Vec<Stage> = run_result.state.history.iter_from(execution.run_state.history.len()).cloned().collect();
    let score = run_result
        .state
        .context
        .get("score")
        .and_then(|score| score.trim().parse().ok())
        .filter(|score: &f64| score.is_finite());
    let summary = execution.summarize_nested_run(run_result);
    Ok(FinishedBranch { branch: Branch { id, status: summary.outcome.status, score, stages }, summary })
}

fn merge_branch_results(
    execution: &NodeExecution,
    finished: Vec<FinishedBranch>,
    join_policy: JoinPolicy,
    error_policy: ErrorPolicy,
) -> Step {
    let failed: Vec<&FinishedBranch> = finished.iter().filter(|finished| finished.has_failed()).collect();
    let ends_run = finished.iter().any(|finished| finished.summary.ends_run);
    let mut outcome = match failed.first() {
        None if finished.iter().all(|finished| finished.branch.status == Status::Success) => Outcome::success(),
        None => Status::PartialSuccess.into(),
        Some(first) => {
            let cause = first.summary.outcome.failure_reason.as_deref().unwrap_or_default();
            let reason = format!("{} of {} branches failed; the first: {cause}", failed.len(), finished.len());
            if failed.len() == finished.len() || error_policy == ErrorPolicy::FailFast || ends_run {
                Outcome::fail(reason)
            } else {
                let is_failure_tolerated =
                    join_policy == JoinPolicy::FirstSuccess || error_policy == ErrorPolicy::Ignore;
                let status = if is_failure_tolerated { Status::Success } else { Status::PartialSuccess };
                Outcome { status, notes: Some(reason.into()), ..Outcome::default() }
            }
        }
    };
    let results: Vec<_> = finished
        .iter()
        .map(|FinishedBranch { branch, .. }| serde_json::json!({"id": branch.id, "status": branch.status}))
        .collect();
    outcome.context_updates.insert("parallel.results".into(), serde_json::Value::from(results).to_string().into());
    outcome.context_updates.insert("parallel.branch_count".into(), finished.len().to_string().into());
    let mut step = Step { ends_run, ..execution.build_step(outcome) };
    for FinishedBranch { branch, summary } in finished {
        step.branches.push(branch);
        step.rounds.extend(summary.rounds);
        step.broke_down |= summary.broke_down;
        if step.stop != Some(StopReason::BudgetExhausted) {
            step.stop = summary.stop.or(step.stop);
        }
    }
    step
}

impl NodeExecution {
    /// Converts the result of a nested run (a branch or a child pipeline) into this node's step.
    pub(super) fn summarize_nested_run(
        &self,
        RunCompletion { state: run_state, termination: ending, has_crash_loop: broke_down }: RunCompletion,
    ) -> Step {
        let outcome = match ending.status {
            RunStatus::Success => Outcome::success(),
            RunStatus::PartialSuccess => Outcome { notes: Some(ending.notes.into()), ..Status::PartialSuccess.into() },
            RunStatus::Fail => Outcome::fail(ending.notes),
        };
        let stop = Some(run_state.get_final_stop(ending.status)).filter(|stop| *stop != StopReason::Completed);
        let ends_run = broke_down || run_state.last_step.is_some_and(|last| last.ends_run);
        Step { stop, ends_run, broke_down, rounds: run_state.rounds, ..self.build_step(outcome) }
    }
}

pub(super) async fn execute_fan_in(execution: &NodeExecution, myself: &ActorCell) -> Result<Step, EffectError> {
    let previous = execution.get_previous_outcome();
    let branches = execution.run_state.last_step.as_ref().map_or(&[][..], |last| &last.branches);
    let candidates: Vec<&Branch> = branches.iter().filter(|branch| !branch.status.is_failure()).collect();
    let mut step = execution.build_step(Outcome {
        status: previous.status,
        failure_reason: previous.failure_reason,
        ..Outcome::default()
    });
    if execution.get_node().calls_model() && !previous.status.is_failure() {
        let names: Vec<&str> = candidates.iter().map(|branch| &*branch.id).collect();
        let choice = if names.len() > 1 {
            format!("\n\n{} {}.", prompts::BRANCH_SELECTION_PROMPT, names.join(", "))
        } else {
            String::new()
        };
        step = Box::pin(model::execute_model_node(execution, &choice, myself)).await?;
        if step.outcome.status == Status::Success {
            step.outcome.status = previous.status;
        }
    }
    let chosen_branch = match read_chosen_branch(execution, &step, &candidates) {
        ParsedAnswer::Answer(index) => candidates.get(index),
        ParsedAnswer::Missing => None,
        ParsedAnswer::Invalid(problem) => {
            let note = format!(
                "the model's `best_id` was ignored ({problem}), so the branches were ranked by status and score"
            );
            step.outcome.notes = Some(note.into());
            None
        }
    };
    let rank =
        |branch: &Branch| (branch.status != Status::Success, -branch.score.unwrap_or(f64::MIN), branch.id.clone());
    let ranked = || candidates.iter().min_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("scores are finite"));
    if let Some(best) = chosen_branch.or_else(ranked) {
        let updates = &mut step.outcome.context_updates;
        updates.insert("parallel.fan_in.best_id".into(), best.id.clone());
        updates.insert("parallel.fan_in.best_outcome".into(), best.status.as_str().into());
    }
    Ok(step)
}

/// The index in `candidates` of the branch that the fan-in's model chose.
fn read_chosen_branch(execution: &NodeExecution, step: &Step, candidates: &[&Branch]) -> ParsedAnswer<usize> {
    let Some(reply) = step.output.as_ref().map(|output| output.get_text()) else { return ParsedAnswer::Missing };
    let names: Vec<&str> = candidates.iter().map(|branch| &*branch.id).collect();
    if !prompts::is_version_1(&execution.get_pipeline().config.spec) {
        return verdict::read_branch_name(reply, &names);
    }
    let object = verdict::wording1::find_last_json_object(reply).unwrap_or_default();
    let chosen = object.get("best_id").and_then(|id| names.iter().position(|name| id == name));
    chosen.map_or(ParsedAnswer::Missing, ParsedAnswer::Answer)
}
