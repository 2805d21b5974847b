//! The interface between the Twin actor and a kind of history that it can continue.

use std::sync::Arc;

use forkcast_core::{Caps, Text};
use forkcast_journal::{Fork, RunEnd, RunId};
use forkcast_services::{EffectContext, Interruption, Workspace};
use futures::future::BoxFuture;
use ractor::ActorCell;

use crate::{caches::TwinCaches, judge::ScoringInput};

/// The resources of one run, which are the same for every kind of history.
pub(super) struct TwinRun {
    pub id: RunId,
    pub scope: EffectContext,
    pub fork: Arc<Fork>,
    pub workspace: Arc<Workspace>,
}

impl TwinRun {
    /// Returns the input of scores that read the output in `end`. `task` is shown to judges.
    pub fn build_scoring_input(&self, end: RunEnd, task: Text) -> ScoringInput {
        let workspace = self.workspace.clone();
        ScoringInput { output: end.output.clone(), transcript: None, task, end, fork: self.fork.clone(), workspace }
    }
}

/// A kind of history, such as a pipeline run or a conversation, as one twin continues it.
pub(super) trait History: Send + Sync {
    /// Returns the caps of the run's root effect context.
    fn get_run_caps(&self) -> Caps;

    /// Continues the history from the fork to its end. `twin` supervises the actors that it spawns.
    fn execute_run<'a>(
        &'a self,
        run: &'a TwinRun,
        caches: &'a TwinCaches,
        twin: &'a ActorCell,
    ) -> BoxFuture<'a, Result<RunEnd, Interruption>>;

    /// Whether a node's `timeout` can have affected the run.
    fn can_time_out(&self) -> bool;

    /// Whether the run's copy of the files remains after scoring, so that the user can adopt it.
    fn keeps_workspace(&self) -> bool;

    /// Selects the parts of the finished run that scores read.
    fn build_scoring_input(&self, run: &TwinRun, end: RunEnd) -> ScoringInput;
}
