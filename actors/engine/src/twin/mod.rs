//! The Twin actor: executes one run from its fork point, then scores it. A plain run is a job with one twin.
//!
//! `history` is the interface to each kind of run, which `pipeline_history`, `conversation_history` and
//! `program_history` implement.

mod conversation_history;
mod history;
mod pipeline_history;
mod program_history;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use conversation_history::ConversationHistory;
use forkcast_journal::{Event, Fork, RunEnd, RunFault, RunId, RunScores, SavedWorkspace, StopReason};
use forkcast_pipeline::{ResolvedPipeline, is_version_1};
use forkcast_services::{
    EffectContext, HandlerResult, Interruption, ServiceHandles, Workspace, escalate_failure, send_message,
};
use forkcast_tools::Secrets;
use history::{History, TwinRun};
use pipeline_history::PipelineHistory;
use program_history::ProgramHistory;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent};

use crate::{
    caches::TwinCaches,
    judge::{ControlRun, JudgeActor, JudgeMessage, find_control_run, read_control_end},
    pool::{PoolMessage, RunAssignment},
};

pub enum TwinMessage {
    /// Executes the run to its end, or reads that end from the journal.
    Execute,
    /// Scores the finished run. The actor sends it to itself.
    Score,
}

pub struct TwinActor {
    pub services: Arc<ServiceHandles>,
    pub caches: Arc<TwinCaches>,
}

pub struct TwinState {
    assignment: RunAssignment,
    pool: ActorRef<PoolMessage>,
    /// Set between `Execute` and `Score`.
    finished_run: Option<Box<FinishedRun>>,
}

impl TwinState {
    /// The state of a twin that executes `assignment` and reports its result to `pool`.
    pub fn new(assignment: RunAssignment, pool: ActorRef<PoolMessage>) -> Self {
        Self { assignment, pool, finished_run: None }
    }

    fn report_result(&self, result: Result<(), Interruption>) {
        // The Pool learns of a crash from its supervision event.
        if result != Err(Interruption::Crashed) {
            send_message(&self.pool, PoolMessage::Finished(self.assignment.run, result));
        }
    }
}

/// A run whose end is in the journal.
struct FinishedRun {
    run: TwinRun,
    history: Box<dyn History>,
    end: RunEnd,
}

impl TwinActor {
    fn create_history(&self, run: RunId, fork: &Fork) -> Result<Box<dyn History>, Interruption> {
        let config = &self.services.config;
        if let Some(program) = &config.spec.program {
            return Ok(Box::new(ProgramHistory::new(config, program, run, fork)));
        }
        if fork.conversation.is_some() {
            return Ok(Box::new(ConversationHistory::new(config.spec.get_twin(run))));
        }
        let pipeline = ResolvedPipeline::from_twin(config, config.spec.get_coordinates(run).twin, &fork.params);
        Ok(Box::new(PipelineHistory(pipeline.map_err(Interruption::new_diverged)?.into())))
    }

    async fn execute_run(
        &self,
        assignment: RunAssignment,
        myself: &ActorCell,
    ) -> Result<Box<FinishedRun>, Interruption> {
        let RunAssignment { run: id, leader } = assignment;
        let spec = &self.services.config.spec;
        let fork = self.services.journal.read_fork(spec.get_coordinates(id).fork).await?;
        let history = self.create_history(id, &fork)?;
        let mut scope =
            Box::pin(EffectContext::open_for_run(self.services.clone(), Some(id), leader, history.get_run_caps()))
                .await?;
        scope.span = tracing::info_span!(parent: &scope.span, "run", forkcast.twin = &*spec.get_twin(id).name, forkcast.case = &*fork.case);
        let run = TwinRun { id, workspace: Workspace::new(&scope, id, &fork).into(), scope, fork };

        let recorded_end = run.scope.get_effect_log().end.clone();
        let end = match recorded_end {
            Some(end) => end,
            None => self.execute_and_record(&run, &*history, myself).await?,
        };
        Ok(Box::new(FinishedRun { run, history, end }))
    }

    /// Executes `run` and appends its end to the journal.
    async fn execute_and_record(
        &self,
        run: &TwinRun,
        history: &dyn History,
        myself: &ActorCell,
    ) -> Result<RunEnd, Interruption> {
        let TwinRun { scope, fork, workspace, .. } = run;
        let run_result = match scope.get_replayed_fault() {
            Some(end) => Ok(RunEnd { workspace: None, ..end }),
            None => history.execute_run(run, &self.caches, myself).await,
        };
        let mut end = match run_result {
            Err(Interruption::Void(fault, notes)) => create_void_end(fault, notes),
            run_result => run_result?,
        };
        if !end.void && !history.keeps_workspace() {
            // The discarded copy is rebuilt from this snapshot if the run is rescored.
            Box::pin(workspace.snapshot_if_dirty()).await?;
        }
        let has_more_files = |saved: &SavedWorkspace| {
            saved.omitted_files.is_some() || (!history.keeps_workspace() && saved.tree != fork.workspace)
        };
        end.last_snapshot = workspace.get_latest_snapshot().filter(has_more_files).map(Box::new);
        if !end.void && !scope.get_config().spec.twins.scores.is_empty() {
            end.has_timed_out = history.can_time_out() && Box::pin(scope.has_timed_out()).await?;
        }
        scope.record_event("", Event::RunFinished(end.clone().into()));
        Ok(end)
    }

    /// Returns the run that the pairwise scores of `run` compare it with, if there is one.
    async fn read_control_run(&self, run: &TwinRun) -> Result<Option<Box<ControlRun>>, Interruption> {
        let Some(id) = find_control_run(&self.services.config.spec, run.id) else { return Ok(None) };
        let end = read_control_end(&run.scope, id).await?;
        let input = self.create_history(id, &run.fork)?.build_scoring_input(run, end);
        Ok(Some(Box::new(ControlRun { id, input })))
    }

    async fn score_run(&self, finished_run: FinishedRun, myself: &ActorCell) -> Result<(), Interruption> {
        let FinishedRun { run, history, end } = finished_run;
        let scope = &run.scope;
        let spec = &self.services.config.spec;
        let has_masked_output = !is_version_1(spec) && end.output.contains(Secrets::MASK);
        let mut scores = if end.void || spec.twins.scores.is_empty() || spec.dry_run {
            RunScores::default()
        } else {
            let scoring_input = history.build_scoring_input(&run, end);
            let control = Box::pin(self.read_control_run(&run)).await?;
            let patterns = self.caches.score_patterns.clone();
            let judge = Box::pin(JudgeActor::spawn_actor(
                scope.clone().without_caps(),
                patterns,
                scoring_input,
                control,
                myself,
            ))
            .await?;
            match judge.send_request(JudgeMessage::Score).await? {
                Err(Interruption::Void(_, problem)) => RunScores { problems: vec![problem], ..RunScores::default() },
                scores => scores?,
            }
        };
        if has_masked_output && !scores.scores.is_empty() {
            scores.problems.push(format!("the scored output contains {}, which replaces secret values", Secrets::MASK));
        }
        scope.record_event("", Event::RunScored(scores.into()));
        if !history.keeps_workspace() {
            run.workspace.discard_copy();
        }
        Ok(())
    }
}

fn create_void_end(fault: RunFault, notes: String) -> RunEnd {
    RunEnd { stop: StopReason::Error, void: true, fault: Some(fault), notes, ..RunEnd::default() }
}

/// Ends a run that cannot finish because of `fault`, so that its siblings and the job continue.
pub async fn abort_run(
    services: &Arc<ServiceHandles>,
    run: RunId,
    fault: RunFault,
    reason: String,
) -> Result<(), Interruption> {
    let scope = EffectContext::open_for_run(services.clone(), Some(run), None, Default::default()).await?;
    let notes = format!("the run {reason}");
    if scope.get_effect_log().end.is_none() {
        let end = create_void_end(fault, notes.clone());
        scope.record_event("", Event::RunFinished(end.into()));
    }
    scope.record_event("", Event::RunScored(RunScores { problems: vec![notes], ..RunScores::default() }.into()));
    Ok(())
}

impl Actor for TwinActor {
    type Msg = TwinMessage;
    type State = TwinState;
    type Arguments = TwinState;

    async fn pre_start(&self, _: ActorRef<TwinMessage>, state: TwinState) -> Result<TwinState, ActorProcessingErr> {
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<TwinMessage>,
        message: TwinMessage,
        state: &mut TwinState,
    ) -> HandlerResult {
        match message {
            TwinMessage::Execute => {
                self.services.resources.chaos.inject_panic("twin");
                match Box::pin(self.execute_run(state.assignment, &myself)).await {
                    Ok(finished_run) => {
                        state.finished_run = Some(finished_run);
                        send_message(&myself, TwinMessage::Score);
                    }
                    Err(interruption) => state.report_result(Err(interruption)),
                }
            }
            TwinMessage::Score => {
                let finished_run = state.finished_run.take().ok_or("`Score` arrived before the run had finished")?;
                state.report_result(Box::pin(self.score_run(*finished_run, &myself)).await);
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<TwinMessage>,
        event: SupervisionEvent,
        _: &mut TwinState,
    ) -> HandlerResult {
        escalate_failure(event)
    }
}
