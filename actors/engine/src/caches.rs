//! What a pool computes once and shares among its twins.

use std::{collections::HashMap, sync::Arc};

use forkcast_core::Text;
use forkcast_journal::{Fork, JobSpec};
use forkcast_pipeline::RunState;
use forkcast_services::Interruption;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{classifier::Labeller, conversation::ConversationCache, judge::ScorePatterns};

/// Holds the divergence that the check found, if any.
type ForkCheck = OnceCell<Option<Interruption>>;

/// The caches of one job in one process. They are kept when the job's actors restart.
pub struct TwinCaches {
    pub conversations: Arc<ConversationCache>,
    /// `None` without a `[classifier]`.
    pub labeller: Option<Arc<Labeller>>,
    pub score_patterns: Arc<ScorePatterns>,
    /// The id and history of the latest fork. One entry is enough, because a fork's twins start together.
    latest_fork: Mutex<Option<(Text, RunState)>>,
    /// By fork id: the result of replaying a program's prefix.
    fork_checks: Mutex<HashMap<Text, Arc<ForkCheck>>>,
}

impl TwinCaches {
    pub fn new(spec: &JobSpec) -> Self {
        Self {
            conversations: Arc::default(),
            labeller: spec.twins.classifier.as_ref().map(|settings| Labeller::new(settings).into()),
            score_patterns: ScorePatterns::new(&spec.twins.scores).into(),
            latest_fork: Mutex::default(),
            fork_checks: Mutex::default(),
        }
    }

    /// Runs `check` for the first twin of the fork `id` that asks. The others wait, and share its result.
    pub async fn check_fork_once<T>(
        &self,
        id: &Text,
        check: impl Future<Output = Result<T, Interruption>>,
    ) -> Result<(), Interruption> {
        let cell = self.fork_checks.lock().entry(id.clone()).or_default().clone();
        let find_divergence = || async {
            match check.await {
                Ok(_) => Ok(None),
                Err(divergence @ Interruption::Diverged(_)) => Ok(Some(divergence)),
                Err(interruption) => Err(interruption),
            }
        };
        cell.get_or_try_init(find_divergence).await?.clone().map_or(Ok(()), Err)
    }

    /// The state of a run at `fork`. It shares its stages and messages with the fork's other twins.
    pub fn get_state_at_fork(&self, fork: &Fork) -> RunState {
        let mut latest_fork = self.latest_fork.lock();
        latest_fork.take_if(|(id, _)| *id != fork.id);
        let build_state = if fork.probe.is_some() { RunState::from_probe_steps } else { RunState::from_source_steps };
        latest_fork.get_or_insert_with(|| (fork.id.clone(), build_state(&fork.steps))).1.clone()
    }
}
