//! The output and cost of each round of a feedback loop.

use std::collections::BTreeMap;

use forkcast_config::ScoreKind;
use forkcast_core::Text;
use forkcast_journal::{Event, Objection, Round, Spend};
use forkcast_pipeline::{ROUND_KEY_PREFIX, parse_round_index};
use forkcast_services::{EffectContext, Interruption, ReadExtent};

use super::{GenerationRequest, critic_group::CriticGroup};
use crate::{agent::Draft, chat::ChatCheckpoint};

/// The state at the end of a round, which the loop can restore.
pub(super) struct DraftVersion {
    pub draft: Draft,
    pub files: Option<Text>,
    pub checkpoint: ChatCheckpoint,
    pub critic_score: Option<f64>,
    pub objections: Vec<Objection>,
}

impl GenerationRequest<'_> {
    /// Returns the effect context for `round`. The first draft does not use it: its keys are those of a constrained
    /// run.
    pub(super) fn create_round_context(&self, round: usize) -> EffectContext {
        self.scope.create_child(&format!("{ROUND_KEY_PREFIX}{round}"))
    }

    /// Snapshots the workspace under the effect `name` and returns the tree, or returns the tree already recorded for
    /// `name`.
    pub(super) async fn snapshot_files(
        &self,
        scope: &EffectContext,
        name: &str,
        may_be_changed: bool,
    ) -> Result<Option<Text>, Interruption> {
        const SAVE_FILES_DESCRIPTION: &str = "save the files";
        if let Some(tree) = scope.get_recorded_value(name, SAVE_FILES_DESCRIPTION)? {
            return Ok(tree);
        }
        let workspace = &self.execution.run_context.workspace;
        let scores = &scope.get_config().spec.twins.scores;
        if may_be_changed || scores.iter().any(|score| matches!(score.kind, ScoreKind::Command { .. })) {
            workspace.prepare_for_write().await?;
        }
        workspace.snapshot_if_dirty().await?;
        let tree = workspace.get_latest_tree();
        scope.record_value(name, SAVE_FILES_DESCRIPTION, &tree);
        Ok(tree)
    }

    /// Builds a `Round` for each of `versions`. Spend and latency come from the journal, so a crash does not change
    /// them. An abandoned round is charged to the last complete one.
    pub(super) async fn build_round_records(
        &self,
        versions: &[DraftVersion],
        critics: &CriticGroup,
    ) -> Result<Vec<Round>, Interruption> {
        let (node, pipeline) = (self.execution.get_node(), self.execution.get_pipeline());
        let build_empty_round = |(round, version): (u32, &DraftVersion)| Round {
            node: node.id.clone(),
            round,
            draft: version.draft.text.clone(),
            workspace: version.files.clone(),
            spend: Spend::default(),
            latency_ms: 0,
            model: pipeline.resolve_call_settings(node).model.unwrap_or_default(),
            critic_models: Vec::new(),
            critic_score: version.critic_score,
            objections: version.objections.clone(),
            invalidates_run: false,
        };
        let mut rounds: Vec<Round> = (0..).zip(versions).map(build_empty_round).collect();
        // Keyed by round and critic index, because concurrent reviews reach the journal in any order.
        let mut reviews = BTreeMap::<(usize, usize), ReviewUsage>::new();
        let journal = &self.scope.get_services().journal;
        for record in journal.read_run_log(self.scope.get_run_id(), ReadExtent::ToContinue).await?.records {
            let Some(key) = record.key.strip_prefix(self.scope.prefix()) else { continue };
            let round_index = parse_round_index(key).min(versions.len() - 1);
            let round = &mut rounds[round_index];
            let review = critics.find_model_critic(key).map(|index| reviews.entry((round_index, index)).or_default());
            let latency_ms = match record.event {
                Event::CallStarted(call) => {
                    if let Some(review) = review {
                        review.models.push(call.model);
                    }
                    continue;
                }
                Event::CallFinished(call) if call.end.is_final() => {
                    round.spend += call.get_run_spend();
                    call.latency_ms
                }
                Event::ActionFinished { latency_ms, .. } => latency_ms,
                _ => continue,
            };
            *review.map_or(&mut round.latency_ms, |review| &mut review.latency_ms) += latency_ms;
        }
        for (round_index, round) in rounds.iter_mut().enumerate() {
            let round_reviews = reviews.range((round_index, 0)..(round_index + 1, 0)).map(|(_, review)| review);
            let latencies = round_reviews.clone().map(|review| review.latency_ms);
            round.latency_ms += if critics.is_concurrent() { latencies.max().unwrap_or(0) } else { latencies.sum() };
            for model in round_reviews.flat_map(|review| &review.models) {
                if !round.critic_models.contains(model) {
                    round.critic_models.push(model.clone());
                }
            }
        }
        Ok(rounds)
    }
}

/// The recorded calls of one model critic in one round.
#[derive(Default)]
struct ReviewUsage {
    models: Vec<Text>,
    latency_ms: u64,
}
