//! A twin that continues a conversation.

use forkcast_config::TwinConfig;
use forkcast_core::Caps;
use forkcast_journal::RunEnd;
use forkcast_services::Interruption;
use futures::future::BoxFuture;
use ractor::ActorCell;

use super::history::{History, TwinRun};
use crate::{caches::TwinCaches, conversation, judge::ScoringInput};

pub(super) struct ConversationHistory {
    is_pipeline_bot: bool,
}

impl ConversationHistory {
    pub fn new(twin: &TwinConfig) -> Self {
        Self { is_pipeline_bot: twin.pipeline.is_some() }
    }
}

impl History for ConversationHistory {
    /// A conversation applies the caps itself, to its exchanges only.
    fn get_run_caps(&self) -> Caps {
        Caps::default()
    }

    fn execute_run<'a>(
        &'a self,
        run: &'a TwinRun,
        caches: &'a TwinCaches,
        twin: &'a ActorCell,
    ) -> BoxFuture<'a, Result<RunEnd, Interruption>> {
        Box::pin(conversation::run_conversation(
            &run.scope,
            &caches.conversations,
            caches.labeller.as_ref(),
            run.id,
            &run.fork,
            &run.workspace,
            twin,
        ))
    }

    fn can_time_out(&self) -> bool {
        self.is_pipeline_bot
    }

    /// A conversation's files cannot be adopted, and a watch would otherwise keep a copy for every run.
    fn keeps_workspace(&self) -> bool {
        false
    }

    fn build_scoring_input(&self, run: &TwinRun, end: RunEnd) -> ScoringInput {
        conversation::build_scoring_input(run.scope.get_config(), end, run.fork.clone(), run.workspace.clone())
    }
}
