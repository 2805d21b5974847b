//! The handles through which a job's actors reach its services.

mod host;
mod resources;

use std::{collections::HashMap, sync::Arc};

use forkcast_core::Text;
use forkcast_pipeline::JobConfig;
pub use host::{ExecutionHost, MirrorTarget, WorkspaceMirror};
use ractor::{ActorCell, ActorRef};
pub use resources::JobResources;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    budget::BudgetHandle,
    interruption::Interruption,
    journal::JournalHandle,
    models::Model,
    rate_limiter::{Permit, RateLimiterMessage},
    supervision::{ChildActor, send_request},
};

/// Handles to the job's service actors.
pub struct ServiceHandles {
    pub config: Arc<JobConfig>,
    pub resources: Arc<JobResources>,
    pub journal: JournalHandle,
    pub budget: BudgetHandle,
    /// Cancelled when the job pauses: in-flight work finishes, and no new work starts.
    pub pause_token: CancellationToken,
    pub span: tracing::Span,
    supervisor: ActorCell,
    rate_limiters: Mutex<HashMap<Text, ChildActor<RateLimiterMessage>>>,
}

impl ServiceHandles {
    pub fn new(
        config: Arc<JobConfig>,
        resources: Arc<JobResources>,
        journal: JournalHandle,
        budget: BudgetHandle,
        supervisor: ActorCell,
    ) -> Arc<Self> {
        let span = tracing::info_span!("job", forkcast.job = config.spec.id, forkcast.name = config.spec.name);
        let (pause_token, rate_limiters) = Default::default();
        Arc::new(Self { config, resources, journal, budget, pause_token, span, supervisor, rate_limiters })
    }

    /// The actor that supervises the services: the Job, or a worker's session.
    pub fn get_supervisor(&self) -> &ActorCell {
        &self.supervisor
    }

    /// The client of the model `name`.
    pub fn get_model_client(&self, name: &Text) -> Arc<Model> {
        self.resources.models.get_or_create(&self.config.get_model(name))
    }

    pub async fn acquire_permit(&self, model: &Model) -> Result<Permit, Interruption> {
        send_request(&self.get_rate_limiter(model).await?, RateLimiterMessage::Acquire).await
    }

    /// Returns the rate limiter of the model's provider, spawning it on first use.
    async fn get_rate_limiter(&self, model: &Model) -> Result<ActorRef<RateLimiterMessage>, Interruption> {
        let rate_limiter = model.connect_backend().await.map_err(Interruption::new_paused)?;
        let mut rate_limiters = self.rate_limiters.lock().await;
        if !rate_limiters.contains_key(&model.info.provider) {
            rate_limiters.insert(
                model.info.provider.clone(),
                ChildActor::spawn_child(rate_limiter, (), &self.supervisor).await?,
            );
        }
        Ok(rate_limiters[&model.info.provider].0.clone())
    }

    /// Stops new work from starting, unless `interruption` affects only the run that raised it.
    pub fn pause_unless_local(&self, interruption: &Interruption) {
        if !interruption.is_local() {
            self.pause_token.cancel();
        }
    }

    /// Awaits `future`, or returns an error as soon as the job starts to pause.
    pub async fn run_until_paused<T>(&self, future: impl Future<Output = T>) -> Result<T, Interruption> {
        tokio::select! {
            biased;
            () = self.pause_token.cancelled() => Err(Interruption::Draining),
            value = future => Ok(value),
        }
    }
}
