//! The Job's handle to the actors that find forks and publish twins.

use std::sync::Arc;

use forkcast_ingest::{SourceLocation, check_stream_names_unchanged, has_unlabelled_conversations};
use forkcast_journal::{JobKind, RunId};
use forkcast_services::{ChildActor, Interruption, ServiceHandles, send_message};
use ractor::ActorCell;

use super::{
    ForkEngineActor, ForkEngineMessage, ForkEventCallback, convert_source_error,
    publisher::{DRAIN_TIMEOUT, PublisherActor, PublisherMessage},
};
use crate::classifier::{ClassifierHandle, Labeller};

/// The Job's children that find forks and publish twins. Dropping it kills them.
pub struct ForkEngineChildren {
    engine: ChildActor<ForkEngineMessage>,
    classifier: Option<ClassifierHandle>,
    publisher: Option<ChildActor<PublisherMessage>>,
}

impl ForkEngineChildren {
    /// Returns `None` for a job whose forks were all known at the start.
    pub async fn spawn_actors(
        services: &Arc<ServiceHandles>,
        labeller: Option<Arc<Labeller>>,
        report: ForkEventCallback,
        job: &ActorCell,
    ) -> Result<Option<Self>, Interruption> {
        let config = &services.config;
        let location = match config.spec.kind {
            JobKind::Watch if config.spec.replay.is_none() => {
                let source = services.resources.options.source_url.as_ref().or(config.spec.source.as_ref());
                Some(source.map_or(SourceLocation::Stdin, |source| SourceLocation::parse_text(source)))
            }
            JobKind::Conversations if has_unlabelled_conversations(&config.dir) => None,
            _ => return Ok(None),
        };
        let publisher = match &location {
            Some(SourceLocation::Redis(url)) => {
                check_stream_names_unchanged(&config.dir).map_err(convert_source_error)?;
                Some(PublisherActor::spawn_actor(services, url, job).await?)
            }
            _ => None,
        };
        let classifier = match labeller {
            Some(labeller) => Some(ClassifierHandle::spawn_for_job(services.clone(), labeller, job).await?),
            None => None,
        };
        let engine = ForkEngineActor { services: services.clone(), location, classifier: classifier.clone(), report };
        let engine = ChildActor::spawn_child(engine, (), job).await?;
        send_message(&engine.0, ForkEngineMessage::Start);
        Ok(Some(Self { engine, classifier, publisher }))
    }

    /// Queues the finished `run` for publication, if the source is Redis.
    pub fn publish_run(&self, run: RunId) {
        if let Some(publisher) = &self.publisher {
            send_message(&publisher.0, PublisherMessage::Publish(run));
        }
    }

    /// Ends the scan. Afterwards nothing reads the source or writes the job's `stream` directory.
    pub async fn stop_engine(&self) {
        // The Classifier is killed first, because the ForkEngine may be waiting for its model calls.
        if let Some(classifier) = &self.classifier {
            classifier.kill_actor().await;
        }
        self.engine.send_request(ForkEngineMessage::Stop).await.ok();
    }

    /// Waits up to `DRAIN_TIMEOUT` for finished twins to be published. A resume publishes the rest.
    pub async fn finish_publishing(&self) {
        if let Some(publisher) = &self.publisher {
            tokio::time::timeout(DRAIN_TIMEOUT, publisher.send_request(PublisherMessage::Drain)).await.ok();
        }
    }

    /// Returns a summary of the input read so far and the classifier's warning, for the result's notes.
    pub async fn collect_notes(&self) -> String {
        let engine_notes = self.engine.send_request(ForkEngineMessage::GetNotes).await.unwrap_or_default();
        let warning = self.classifier.as_ref().and_then(|classifier| classifier.labeller().format_warning());
        [engine_notes, warning.unwrap_or_default()].join("\n").trim().into()
    }
}
