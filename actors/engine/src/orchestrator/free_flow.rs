//! The feedback loop: write a draft, collect sibling drafts and critic reviews, and revise until a stop condition is
//! met.

use std::collections::HashSet;

use forkcast_core::Text;
use forkcast_graph::{NodeId, NodeKind, OnExhaustion, Outcome};
use forkcast_journal::{CapExhaustion, CapLevel, Objection, Step, StopReason};
use forkcast_pipeline::prompts;
use forkcast_services::{EffectContext, EffectError, EffectKind, Interruption};

use super::{
    ConstrainedOrchestrator, GenerationRequest, Orchestrator,
    critic_group::{CriticGroup, ReviewOutcome},
    rounds::DraftVersion,
};
use crate::{
    agent::{Agent, Draft},
    critic::CriticHandle,
    exchange::{DraftEndReason, SiblingDrafts},
};

pub(super) struct FreeFlowOrchestrator;

impl Orchestrator for FreeFlowOrchestrator {
    async fn generate_step(request: &GenerationRequest<'_>, agent: &mut Agent<'_>) -> Result<Step, Interruption> {
        let (execution, graph) = (request.execution, request.execution.get_graph());
        if !graph.feedback.iter().any(|edge| edge.from == execution.node || edge.to == execution.node) {
            return ConstrainedOrchestrator::generate_step(request, agent).await;
        }
        let first = match request.generate_first_draft(agent).await {
            Ok(draft) => draft,
            Err(error) => return execution.build_error_step(error),
        };
        agent.chat.options.reserved_turns = execution.get_pipeline().count_turns_to_exit(execution.node).into();
        let mut feedback_loop = FeedbackLoop::new(request, agent.may_change_files()).await?;
        let end = feedback_loop.run_rounds(first, agent).await?;
        if let Some(branch) = &execution.run_context.branch_handle {
            let is_shared = matches!(end, LoopEnd::Exhausted(CapExhaustion { level: CapLevel::Run, .. }));
            branch
                .end_drafts(execution.node, if is_shared { DraftEndReason::RunExhausted } else { DraftEndReason::Done })
                .await?;
        }
        feedback_loop.finish_loop(end, agent).await
    }
}

enum LoopEnd {
    Stopped(StopReason),
    Exhausted(CapExhaustion),
    /// A critic returned no review. The draft is kept, unapproved.
    Unreviewed(String),
    /// A revision failed with an error, as a first draft can.
    Failed(EffectError),
}

struct FeedbackLoop<'a> {
    request: &'a GenerationRequest<'a>,
    critics: CriticGroup,
    siblings: Vec<NodeId>,
    writes_files: bool,
    /// One for each complete round.
    versions: Vec<DraftVersion>,
    /// The node's own drafts so far, each with its file tree.
    seen_drafts: HashSet<(Text, Option<Text>)>,
    shown_sibling_drafts: HashSet<(NodeId, Text)>,
    /// Whether a revision was started after the last complete version.
    has_unfinished_revision: bool,
}

impl<'a> FeedbackLoop<'a> {
    async fn new(request: &'a GenerationRequest<'a>, writes_files: bool) -> Result<Self, Interruption> {
        let graph = request.execution.get_graph();
        let (mut critics, mut siblings, mut seen_reviewers) = (Vec::new(), Vec::new(), HashSet::new());
        for reviewer in graph.list_reviewers(request.execution.node).filter(|reviewer| seen_reviewers.insert(*reviewer))
        {
            match graph[reviewer].kind {
                NodeKind::Critic { .. } => critics.push(
                    CriticHandle::spawn_actor(request.execution, reviewer, writes_files, request.supervisor).await?,
                ),
                _ => siblings.push(reviewer),
            }
        }
        let critics = CriticGroup::new(critics, request.scope);
        let (versions, seen_drafts, shown_sibling_drafts) = Default::default();
        Ok(Self {
            request,
            critics,
            siblings,
            writes_files,
            versions,
            seen_drafts,
            shown_sibling_drafts,
            has_unfinished_revision: false,
        })
    }

    async fn run_rounds(&mut self, mut draft: Draft, agent: &mut Agent<'_>) -> Result<LoopEnd, Interruption> {
        let (request, node) = (self.request, self.request.execution.get_node());
        loop {
            let round = self.versions.len();
            let scope = request.create_round_context(round);
            let sibling_drafts = self.exchange_drafts(&draft.text, round, &scope).await?;
            // Timing decided which sibling got the run's last turn, so all of them discard this round.
            if sibling_drafts.is_cut_short && round > 0 {
                let cause = "the run's cap was reached in a sibling branch".into();
                return Ok(LoopEnd::Exhausted(CapExhaustion { level: CapLevel::Run, cause }));
            }
            let text = draft.text.clone();
            let files = request.snapshot_files(&scope, "files", self.writes_files).await?;
            let is_new = self.record_draft(&text, files.clone());
            self.versions.push(DraftVersion {
                draft,
                files,
                checkpoint: agent.chat.create_checkpoint(),
                critic_score: None,
                objections: Vec::new(),
            });
            self.has_unfinished_revision = false;

            let unseen_drafts = self.take_unseen_drafts(sibling_drafts);
            if !is_new && unseen_drafts.is_empty() {
                return Ok(LoopEnd::Stopped(StopReason::NoChange));
            }
            let objections = match self.collect_objections(&text, &scope).await? {
                Ok(objections) => objections,
                Err(end) => return Ok(end),
            };
            if objections.is_empty() && unseen_drafts.is_empty() {
                return Ok(LoopEnd::Stopped(match round {
                    _ if !self.critics.is_empty() => StopReason::CriticSatisfied,
                    0 => StopReason::Completed,
                    _ => StopReason::NoChange,
                }));
            }
            if round >= node.max_rounds as usize {
                return Ok(LoopEnd::Stopped(StopReason::MaxRounds));
            }
            // File changes made by a command critic must not count as changes by the writer.
            if self.writes_files && self.critics.has_command() {
                let files = request.snapshot_files(&scope, "files.reviewed", true).await?;
                self.record_draft(&text, files);
            }
            self.has_unfinished_revision = true;
            let message = prompts::build_revision_prompt(&objections, &unseen_drafts);
            draft = match agent.generate_draft(&request.create_round_context(round + 1), message.into()).await {
                Ok(draft) => draft,
                Err(EffectError::Interrupted(interruption)) => return Err(interruption),
                Err(EffectError::Exhausted(exhaustion)) => return Ok(LoopEnd::Exhausted(exhaustion)),
                Err(error) => return Ok(LoopEnd::Failed(error)),
            };
        }
    }

    /// Records the draft and returns whether it differs from every earlier one. Files that could not be saved count as
    /// changed.
    fn record_draft(&mut self, text: &str, files: Option<Text>) -> bool {
        let is_unknown = self.writes_files && files.is_none();
        self.seen_drafts.insert((text.trim().into(), files.filter(|_| self.writes_files))) || is_unknown
    }

    /// Posts the node's draft, and waits for its siblings' drafts of the same round.
    async fn exchange_drafts(
        &self,
        text: &Text,
        round: usize,
        scope: &EffectContext,
    ) -> Result<SiblingDrafts, Interruption> {
        const SIBLING_DRAFTS_EFFECT: (&str, &str) = ("heard", "the drafts of sibling branches");
        let execution = self.request.execution;
        let Some(branch) = &execution.run_context.branch_handle else { return Ok(SiblingDrafts::default()) };
        branch.post_draft(execution.node, round, text.clone()).await?;
        if self.siblings.is_empty() {
            return Ok(SiblingDrafts::default());
        }
        if let Some(sibling_drafts) = scope.get_recorded_value(SIBLING_DRAFTS_EFFECT.0, SIBLING_DRAFTS_EFFECT.1)? {
            return Ok(sibling_drafts);
        }
        let sibling_drafts = branch.wait_for_drafts(self.siblings.clone(), round).await?;
        scope.record_value(SIBLING_DRAFTS_EFFECT.0, SIBLING_DRAFTS_EFFECT.1, &sibling_drafts);
        Ok(sibling_drafts)
    }

    /// Returns the sibling drafts not yet shown to the node, with their authors' IDs, and marks them as shown.
    fn take_unseen_drafts(&mut self, sibling_drafts: SiblingDrafts) -> Vec<(Text, Text)> {
        let graph = self.request.execution.get_graph();
        let unseen = sibling_drafts
            .drafts
            .into_iter()
            .filter(|(node, draft)| self.shown_sibling_drafts.insert((*node, draft.trim().into())));
        unseen.map(|(node, draft)| (graph[node].id.clone(), draft)).collect()
    }

    /// Returns the findings of each critic that objects, or the end of the loop if a critic gave no review.
    async fn collect_objections(
        &mut self,
        draft: &Text,
        scope: &EffectContext,
    ) -> Result<Result<Vec<(Text, Text)>, LoopEnd>, Interruption> {
        let ReviewOutcome { objections, lowest_score, failure } = self.critics.review_draft(draft, scope).await?;
        let version = self.versions.last_mut().expect("the draft under review is stored");
        version.critic_score = lowest_score;
        version.objections =
            objections.iter().cloned().map(|(critic, findings)| Objection { critic, findings }).collect();
        Ok(match failure {
            None => Ok(objections),
            Some((_, EffectError::Exhausted(exhaustion))) => Err(LoopEnd::Exhausted(exhaustion)),
            Some((critic_id, error)) => {
                Err(LoopEnd::Unreviewed(format!("the critic `{critic_id}` gave no review: {}", error.into_cause()?)))
            }
        })
    }

    async fn finish_loop(self, end: LoopEnd, agent: &mut Agent<'_>) -> Result<Step, Interruption> {
        let (request, execution) = (self.request, self.request.execution);
        let last = self.versions.last().expect("round 0 is always kept");
        let mut step = request.build_step(last.draft.clone());
        if let LoopEnd::Stopped(StopReason::Completed) = end {
            return Ok(step);
        }
        let mut rounds = request.build_round_records(&self.versions, &self.critics).await?;
        match end {
            LoopEnd::Stopped(stop) => step.stop = Some(stop),
            LoopEnd::Unreviewed(cause) => {
                (step.stop, step.outcome.notes) = (Some(StopReason::Error), Some(cause.into()))
            }
            LoopEnd::Failed(error) => step = execution.build_error_step(error)?,
            LoopEnd::Exhausted(CapExhaustion { cause, .. })
                if execution.get_node().on_exhaustion == OnExhaustion::Invalid =>
            {
                let outcome = Outcome::fail(format!("{cause} in its loop, and `on_exhaustion` is \"invalid\""));
                step =
                    Step { stop: Some(StopReason::BudgetExhausted), ends_run: true, ..execution.build_step(outcome) };
                rounds.last_mut().into_iter().for_each(|round| round.invalidates_run = true);
            }
            LoopEnd::Exhausted(CapExhaustion { cause, .. }) => {
                agent.chat.restore_checkpoint(&last.checkpoint);
                let caveat = if self.restore_files(last).await? { "" } else { "; the files may hold part of the next" };
                step.outcome.notes = Some(format!("{cause}, so round {} stands{caveat}", rounds.len() - 1).into());
                step.stop = Some(StopReason::BudgetExhausted);
            }
        }
        Ok(Step { rounds, ..step })
    }

    /// Restores the files of `version` if possible, and returns whether the workspace matches it. Parallel branches
    /// share a workspace, so a branch cannot restore it.
    async fn restore_files(&self, version: &DraftVersion) -> Result<bool, Interruption> {
        let GenerationRequest { execution, scope, .. } = self.request;
        if !self.writes_files || !self.has_unfinished_revision {
            return Ok(true);
        }
        let Some(tree) = version.files.as_ref().filter(|_| execution.run_context.branch_handle.is_none()) else {
            return Ok(false);
        };
        let (description, work) =
            (format!("restore the files of {tree}"), execution.run_context.workspace.undo_revision(tree));
        match EffectContext::clone(scope)
            .without_caps()
            .run_effect("restore", &description, EffectKind::Mutating, work)
            .await
        {
            Ok(()) => Ok(true),
            Err(error) => error.into_cause().map(|_| false),
        }
    }
}
