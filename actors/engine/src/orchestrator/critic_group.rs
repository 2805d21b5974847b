//! The critics of one node. Commands review a draft one at a time, and then models review it concurrently.

use forkcast_core::Text;
use forkcast_pipeline::is_version_1;
use forkcast_services::{EffectContext, EffectError, Interruption};
use futures::future::join_all;

use crate::critic::{CriticHandle, Review};

pub(super) struct CriticGroup {
    commands: Vec<CriticHandle>,
    models: Vec<CriticHandle>,
    is_concurrent: bool,
}

/// The reviews of one draft, combined in the critics' order and not in their order of completion.
#[derive(Default)]
pub(super) struct ReviewOutcome {
    /// The ID and findings of each critic that objects.
    pub objections: Vec<(Text, Text)>,
    pub lowest_score: Option<f64>,
    /// The ID and error of the first critic that gave no review. Later critics' reviews are ignored.
    pub failure: Option<(Text, EffectError)>,
}

impl CriticGroup {
    /// `critics` are in the graph's order, and `scope` is the writer's effect context.
    pub fn new(critics: Vec<CriticHandle>, scope: &EffectContext) -> Self {
        let (commands, models) = critics.into_iter().partition(|critic| critic.is_command);
        // Under a shared cap, timing would decide which review gets the rest of the budget, and so the run's result.
        let is_concurrent = !scope.has_spend_cap() && !is_version_1(&scope.get_config().spec);
        Self { commands, models, is_concurrent }
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty() && self.models.is_empty()
    }

    pub fn has_command(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Whether the model critics review concurrently.
    pub fn is_concurrent(&self) -> bool {
        self.is_concurrent
    }

    /// Returns the index of the model critic that the effect `key` belongs to. `key` starts with a round's segment.
    pub fn find_model_critic(&self, key: &str) -> Option<usize> {
        let segment = key.split('/').nth(1)?;
        self.models.iter().position(|critic| critic.key_segment == segment)
    }

    /// Collects the reviews of `draft`. No model reviews a draft that a command rejects.
    pub async fn review_draft(&self, draft: &Text, round: &EffectContext) -> Result<ReviewOutcome, Interruption> {
        let mut outcome = ReviewOutcome::default();
        // Commands share the workspace and may change it, so they never overlap.
        outcome.add_sequential_reviews(&self.commands, draft, round).await?;
        if outcome.failure.is_some() || !outcome.objections.is_empty() {
            return Ok(outcome);
        }
        if self.is_concurrent {
            outcome.add_concurrent_reviews(&self.models, draft, round).await?;
        } else {
            outcome.add_sequential_reviews(&self.models, draft, round).await?;
        }
        Ok(outcome)
    }
}

impl ReviewOutcome {
    async fn add_sequential_reviews(
        &mut self,
        critics: &[CriticHandle],
        draft: &Text,
        round: &EffectContext,
    ) -> Result<(), Interruption> {
        for critic in critics {
            self.add_review(critic, critic.request_review(draft, round).await)?;
            if self.failure.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn add_concurrent_reviews(
        &mut self,
        critics: &[CriticHandle],
        draft: &Text,
        round: &EffectContext,
    ) -> Result<(), Interruption> {
        // Waits for every review before propagating an interruption, so that no paid result is lost.
        let results = join_all(critics.iter().map(|critic| critic.request_review(draft, round))).await;
        let mut most_severe = None;
        for (critic, result) in critics.iter().zip(results) {
            match self.add_review(critic, result) {
                Ok(()) => {}
                // An ignored review cannot void the run. A replayed job that reviewed sequentially never requested it.
                Err(Interruption::Void(..) | Interruption::Diverged(_)) if self.failure.is_some() => {}
                Err(interruption) => most_severe = Some(interruption.select_more_severe(most_severe)),
            }
        }
        most_severe.map_or(Ok(()), Err)
    }

    fn add_review(&mut self, critic: &CriticHandle, result: Result<Review, EffectError>) -> Result<(), Interruption> {
        match result {
            Err(EffectError::Interrupted(interruption)) => return Err(interruption),
            _ if self.failure.is_some() => {}
            Err(error) => self.failure = Some((critic.id.clone(), error)),
            Ok(review) => {
                self.lowest_score = self.lowest_score.into_iter().chain(review.score).reduce(f64::min);
                if !review.satisfied {
                    self.objections.push((critic.id.clone(), review.findings.into()));
                }
            }
        }
        Ok(())
    }
}
