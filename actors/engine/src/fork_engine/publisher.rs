//! The Publisher actor: sends each finished twin's conversation to the message stream, once.

use std::{sync::Arc, time::Duration};

use forkcast_broker::StreamProducer;
use forkcast_ingest::RedisRetrier;
use forkcast_journal::{Continuation, ConversationPrefix, Event, Record, RunId};
use forkcast_services::{ChildActor, HandlerResult, Interruption, ReadExtent, ServiceHandles, send_message};
use forkcast_transcript::StreamPayload;
use jiff::Timestamp;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort};

use super::convert_source_error;

/// How long a job that is stopping waits for Redis.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) enum PublisherMessage {
    Publish(RunId),
    /// Replies once all earlier messages have been handled.
    Drain(RpcReplyPort<()>),
}

pub(super) struct PublisherActor(Arc<ServiceHandles>);

impl PublisherActor {
    /// Spawns the actor, and queues the runs that an earlier process finished but did not publish.
    pub async fn spawn_actor(
        services: &Arc<ServiceHandles>,
        url: &str,
        job: &ActorCell,
    ) -> Result<ChildActor<PublisherMessage>, Interruption> {
        let publisher = ChildActor::spawn_child(Self(services.clone()), StreamProducer::new(url.into()), job).await?;
        for (run, entry) in services.journal.get_state().await?.runs {
            if entry.scored.is_some() && !entry.is_published {
                send_message(&publisher.0, PublisherMessage::Publish(run));
            }
        }
        Ok(publisher)
    }

    async fn publish_run(&self, run: RunId, producer: &mut StreamProducer) -> Result<(), Interruption> {
        let (spec, journal) = (&self.0.config.spec, &self.0.journal);
        let mut continuation = None;
        for record in journal.read_run_log(Some(run), ReadExtent::ToContinue).await?.records {
            match record.event {
                Event::RunFinished(end) => continuation = end.conversation,
                Event::Published => return Ok(()),
                _ => {}
            }
        }
        if let (Some(prefix), Some(continuation)) =
            (&journal.read_fork(spec.get_coordinates(run).fork).await?.conversation, continuation)
        {
            let name = format!("{}/{}", spec.id, spec.format_run_name(run));
            let payloads = build_payloads(&name, &spec.get_twin(run).name, prefix, &continuation);
            // Makes the journal durable first, so that a power loss cannot roll back a published run.
            journal.commit_record(Record::from_job_event(Event::ClockTicked)).await?;
            let mut retrier = RedisRetrier::default();
            while retrier
                .handle_result(producer.publish_once(&name, &payloads).await)
                .await
                .map_err(convert_source_error)?
                .is_none()
            {}
        }
        journal.append_record(Record::new(Some(run), "".into(), Event::Published));
        Ok(())
    }
}

fn build_payloads(run: &str, twin: &str, prefix: &ConversationPrefix, continuation: &Continuation) -> Vec<String> {
    let (source, now) = (&prefix.source, Timestamp::now());
    let mut payloads =
        vec![StreamPayload::from_twin_conversation(run, source, &source.messages[prefix.cut.catalyst].id, twin, now)];
    let mut delays = continuation.delays.iter().copied();
    for (number, entry) in continuation.messages.iter().filter(|entry| entry.has_visible_text()).enumerate() {
        let delay = entry.is_from_user().then(|| delays.next()).flatten().unwrap_or_default();
        payloads.push(StreamPayload::from_twin_message(run, number, entry, delay, now));
    }
    payloads.iter().map(|payload| serde_json::to_string(payload).expect("a payload is serializable")).collect()
}

impl Actor for PublisherActor {
    type Msg = PublisherMessage;
    type State = StreamProducer;
    type Arguments = StreamProducer;

    async fn pre_start(
        &self,
        _: ActorRef<PublisherMessage>,
        producer: StreamProducer,
    ) -> Result<StreamProducer, ActorProcessingErr> {
        Ok(producer)
    }

    async fn handle(
        &self,
        _: ActorRef<PublisherMessage>,
        message: PublisherMessage,
        producer: &mut StreamProducer,
    ) -> HandlerResult {
        match message {
            PublisherMessage::Publish(run) => {
                if let Err(Interruption::Paused(cause)) = self.publish_run(run, producer).await {
                    tracing::warn!(
                        "{} is not published until the job is resumed: {cause}",
                        self.0.config.spec.format_run_name(run)
                    );
                }
            }
            PublisherMessage::Drain(reply) => drop(reply.send(())),
        }
        Ok(())
    }
}
