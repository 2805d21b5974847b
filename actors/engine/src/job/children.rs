//! The Job's children. They are built from the journal, at the start and again if any of them crashes.

use std::sync::Arc;

use forkcast_journal::{JobState, JournalWriter};
use forkcast_services::{
    Account, BudgetActor, BudgetHandle, BudgetMessage, ChildActor, Interruption, JournalActor, JournalHandle,
    JournalMessage, ServiceHandles,
};
use ractor::ActorCell;

use super::JobDependencies;
use crate::pool::{PoolFactory, PoolHandle, RunEndCallback};

pub(super) struct JobChildren {
    pub services: Arc<ServiceHandles>,
    pub pool: PoolHandle,
    _budget: ChildActor<BudgetMessage>,
    journal: ChildActor<JournalMessage>,
}

impl JobChildren {
    pub async fn spawn_children(
        dependencies: &JobDependencies,
        writer: JournalWriter,
        report: RunEndCallback,
        job: &ActorCell,
    ) -> Result<Self, Interruption> {
        let JobDependencies { config, resources, .. } = dependencies;
        let JobState { budget, paid, reserved, overrun, .. } = *writer.state();
        let journal = JournalActor::spawn_actor(
            &config.dir,
            resources.options.on_event.clone(),
            resources.chaos.clone(),
            writer,
            job,
        )
        .await?;
        let account = Account::new(budget.caps, paid + reserved).with_overrun(overrun);
        let budget = ChildActor::spawn_child(BudgetActor(resources.chaos.clone()), account, job).await?;
        let services = ServiceHandles::new(
            config.clone(),
            resources.clone(),
            JournalHandle(journal.0.clone()),
            BudgetHandle::new(budget.0.clone()),
            job.clone(),
        );
        let pool = dependencies.pool_factory.spawn_pool(services.clone(), report, job).await?;
        Ok(Self { services, pool, _budget: budget, journal })
    }

    /// Cancels all runs in flight.
    pub async fn stop_runs(&self) {
        self.services.pause_token.cancel();
        self.pool.close_pool().await;
    }

    /// Stops all children. Afterwards nothing writes the journal, so it can be reopened.
    pub async fn stop_children(self, pool_factory: &dyn PoolFactory) {
        self.stop_runs().await;
        // The Journal's mailbox may hold paid results, so it is drained before the actor stops.
        let has_stopped = match self.services.journal.get_state().await {
            Ok(state) => state.stop.is_some(),
            Err(interruption) => interruption != Interruption::Crashed,
        };
        if has_stopped {
            pool_factory.stop_workers();
        }
        self.services.journal.close_journal().await.ok();
        self.journal.0.kill_and_wait(None).await.ok();
    }
}
