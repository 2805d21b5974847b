//! The Judge actor: gives a finished run its scores. It is never told which twin it reads.
//!
//! - `scorer`: each score's value. `llm_judge`: a model's. `pairwise`: a model's, against the control's run.
//!   `tool_calls`: what the run did besides writing.
//! - `command`: a command's value. `protection`: the files that it gets from the fork point.
//! - `early_exit`: whether its checker finished, from `completion`, `shared_process` and `exit_calls`.
//! - `expected`: the text that a score reads, and its comparison with a case's `expected`.
//! - `changes`: the run's changed files, and which of them a command runs. `command_line`, `test_files`: how that is told.
//! - `dependencies`: what a command runs indirectly, through `recipes` and `imports`.
//! - `user_edits`: the checker files that the user changed after the job stored them.

mod changes;
mod command;
mod command_line;
mod completion;
mod dependencies;
mod early_exit;
mod exit_calls;
mod expected;
mod imports;
mod llm_judge;
mod pairwise;
mod patterns;
mod protection;
mod recipes;
mod scorer;
mod shared_process;
mod test_files;
mod tool_calls;
mod user_edits;

use std::sync::Arc;

pub use command::{add_exit_trap, check_command_finished, to_command_output};
use forkcast_config::{Score, ScoreKind};
use forkcast_core::Text;
use forkcast_journal::{Fork, RunEnd, RunId, RunScores, RunStatus, StopReason};
use forkcast_services::{ChildActor, EffectContext, HandlerResult, Interruption, ReadExtent, Workspace};
pub use llm_judge::FORK_MARKER;
use pairwise::ComparedRun;
pub use pairwise::{find_control_run, read_control_end};
pub use patterns::ScorePatterns;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort};
use scorer::{RunSnapshot, Scorer};
use tool_calls::ToolCallHistory;
pub use user_edits::find_edited_checker_files;

/// The parts of a finished run that scores read.
pub struct ScoringInput {
    pub end: RunEnd,
    /// What scores read: a pipeline's output, or a conversation twin's own replies.
    pub output: Text,
    /// What a model judge reads in place of `output`: a whole conversation, tool calls included.
    pub transcript: Option<Text>,
    /// What the run was asked to do.
    pub task: Text,
    pub fork: Arc<Fork>,
    pub workspace: Arc<Workspace>,
}

impl ScoringInput {
    /// Whether the run's model failed, so that an earlier stage's output does not count.
    fn lacks_usable_reply(&self) -> bool {
        let end = &self.end;
        let has_no_reply =
            end.status == RunStatus::Fail && matches!(end.stop, StopReason::Error | StopReason::BotError);
        has_no_reply || end.rounds.iter().any(|round| round.invalidates_run)
    }
}

/// The run that pairwise scores compare with.
pub struct ControlRun {
    pub id: RunId,
    pub input: ScoringInput,
}

pub enum JudgeMessage {
    /// Replies with the scores of the run. They are computed only once.
    Score(RpcReplyPort<Result<RunScores, Interruption>>),
}

pub struct JudgeActor {
    scope: EffectContext,
    patterns: Arc<ScorePatterns>,
    control: Option<Box<ControlRun>>,
}

pub struct JudgeState {
    input: Box<ScoringInput>,
    /// Set once the run is scored. The effect log predates the scoring, so it cannot prevent a second set of calls.
    scores: Option<RunScores>,
}

impl JudgeActor {
    /// Spawns a Judge for `input` under `parent`.
    pub async fn spawn_actor(
        scope: EffectContext,
        patterns: Arc<ScorePatterns>,
        input: ScoringInput,
        control: Option<Box<ControlRun>>,
        parent: &ActorCell,
    ) -> Result<ChildActor<JudgeMessage>, Interruption> {
        // A probe is scored as a whole run, so its changes count from the first step of its source.
        let initial_tree = input.fork.probe.as_ref().and_then(|probe| probe.initial_workspace.clone());
        let mut input = Box::new(input);
        if let Some(tree) = initial_tree.filter(|_| input.fork.workspace.is_some()) {
            input.workspace.fetch_tree(&tree).await?;
            Arc::make_mut(&mut input.fork).workspace = Some(tree);
        }
        ChildActor::spawn_child(Self { scope, patterns, control }, input, parent).await
    }

    async fn score_run(&self, input: &ScoringInput) -> Result<RunScores, Interruption> {
        let (end, config) = (&input.end, self.scope.get_config());
        let (final_tree, calls) =
            (self.find_final_tree(input)?, self.read_tool_calls(self.scope.get_run_id(), input).await?);
        let calls = calls.with_earlier_calls(input.fork.probe.as_ref().map_or(&[], |probe| &probe.earlier_calls));
        // An interrupted protected command leaves the fork point's files in place of the twin's.
        let has_protection = config.spec.twins.scores.iter().any(|score| !score.protect.is_empty());
        let changed_tree = end.workspace.as_ref().filter(|_| end.workspace != input.fork.workspace);
        let tree_to_restore = final_tree.as_ref().or(changed_tree.filter(|_| has_protection));
        let mut scorer = Scorer::new(&self.scope, &self.patterns, input, tree_to_restore);
        let has_skipped_scorers = input.lacks_usable_reply();
        let scores = match has_skipped_scorers {
            true => {
                let scores = config.spec.twins.scores.iter().filter(|score| !score.is_pairwise);
                scores.map(|score| (score.name.clone(), score.get_worst_value())).collect()
            }
            false => {
                scorer
                    .score_output(RunSnapshot { text: &input.output, calls: calls.as_slice(), earlier_files: None })
                    .await?
            }
        };
        // The output is scored first, because a round's command can leave ignored files, such as caches, that no restore
        // removes.
        let mut rounds = Vec::new();
        for (position, round) in end.rounds.iter().enumerate() {
            let earlier_files =
                round.workspace.as_ref().filter(|tree| final_tree.as_ref().is_some_and(|last| last != *tree));
            rounds.push(
                scorer
                    .compute_scores(RunSnapshot {
                        text: &round.draft,
                        calls: calls.get_calls_through_round(position),
                        earlier_files,
                    })
                    .await?,
            );
        }
        if let Some(tree) = tree_to_restore.filter(|_| self.scope.get_resources().replayed.is_none()) {
            input.workspace.restore_tree(tree).await?;
            // A worker has recorded each tree that a command ran on. The latest one must be the run's own.
            if input.workspace.is_mirrored() {
                input.workspace.snapshot_if_dirty().await?;
            }
        }
        let changes = Box::pin(changes::find_changes(&self.scope, input)).await?;
        let mut run_scores = RunScores {
            scores,
            rounds,
            reasons: scorer.reasons,
            problems: scorer.problems,
            unreadable_scores: scorer.unreadable_scores,
            timed_out_scores: scorer.timed_out_scores,
            has_skipped_scorers,
            changed_files: changes.files,
            changed_score_files: changes.score_files,
        };
        if let Some(id) = self.scope.get_run_id() {
            let run = ComparedRun { id, input, calls: calls.as_slice() };
            Box::pin(self.compare_with_control(&run, &mut run_scores)).await?;
        }
        Ok(run_scores)
    }

    /// Adds the pairwise scores of `run` to `scores`.
    async fn compare_with_control(&self, run: &ComparedRun<'_>, scores: &mut RunScores) -> Result<(), Interruption> {
        let Some(ControlRun { id, input }) = self.control.as_deref() else {
            return pairwise::add_pairwise_scores(&self.scope, run, None, scores).await;
        };
        let calls = self.read_tool_calls(Some(*id), input).await?;
        let control = ComparedRun { id: *id, input, calls: calls.as_slice() };
        pairwise::add_pairwise_scores(&self.scope, run, Some(&control), scores).await
    }

    /// The run's records are read only if a score can use them.
    async fn read_tool_calls(&self, run: Option<RunId>, input: &ScoringInput) -> Result<ToolCallHistory, Interruption> {
        let uses_calls = |score: &Score| match score.kind {
            ScoreKind::Called(_) | ScoreKind::NotCalled(_) => true,
            ScoreKind::Judge { .. } => input.transcript.is_none(),
            _ => false,
        };
        if !self.scope.get_config().spec.twins.scores.iter().any(uses_calls) {
            return Ok(ToolCallHistory::default());
        }
        let history = ToolCallHistory::from_records(
            self.scope.get_services().journal.read_run_log(run, ReadExtent::Whole).await?.records,
        );
        let shared_messages = input.fork.conversation.iter().flat_map(|prefix| prefix.get_scored_messages());
        let shared_calls = Vec::from_iter(shared_messages.flat_map(|entry| entry.get_tool_calls()).cloned());
        Ok(history.with_earlier_calls(&shared_calls))
    }

    /// Returns the run's final tree, if a command must score a round that ended with a different tree. The result is
    /// recorded, because a replay has no files to compare.
    fn find_final_tree(&self, ScoringInput { end, .. }: &ScoringInput) -> Result<Option<Text>, Interruption> {
        const EFFECT_KEY_AND_DESCRIPTION: (&str, &str) = ("score.files", "the files that the run ended with");
        let is_command = |score: &Score| matches!(score.kind, ScoreKind::Command { .. });
        if end.rounds.is_empty() || !self.scope.get_config().spec.twins.scores.iter().any(is_command) {
            return Ok(None);
        }
        if let Some(tree) = self.scope.get_recorded_value(EFFECT_KEY_AND_DESCRIPTION.0, EFFECT_KEY_AND_DESCRIPTION.1)? {
            return Ok(tree);
        }
        let differ = end.rounds.iter().any(|round| round.workspace.is_some() && round.workspace != end.workspace);
        let tree = end.workspace.clone().filter(|_| differ);
        self.scope.record_value(EFFECT_KEY_AND_DESCRIPTION.0, EFFECT_KEY_AND_DESCRIPTION.1, &tree);
        Ok(tree)
    }
}

impl Actor for JudgeActor {
    type Msg = JudgeMessage;
    type State = JudgeState;
    type Arguments = Box<ScoringInput>;

    async fn pre_start(
        &self,
        _: ActorRef<JudgeMessage>,
        input: Box<ScoringInput>,
    ) -> Result<JudgeState, ActorProcessingErr> {
        Ok(JudgeState { input, scores: None })
    }

    async fn handle(&self, _: ActorRef<JudgeMessage>, message: JudgeMessage, state: &mut JudgeState) -> HandlerResult {
        let JudgeMessage::Score(reply) = message;
        self.scope.get_resources().chaos.inject_panic("judge");
        let result = match &state.scores {
            Some(scores) => Ok(scores.clone()),
            None => Box::pin(self.score_run(&state.input)).await.inspect(|scores| state.scores = Some(scores.clone())),
        };
        reply.send(result).ok();
        Ok(())
    }
}
