//! Test doubles for the unit tests of this crate's actors.

use forkcast_broker::{BrokerError, OfferReceipt, open_connection};
use forkcast_config::{TwinConfig, TwinsFile};
use forkcast_journal::{Event, JobKind, JobSpec, Record, RunId};
use forkcast_services::{HandlerResult, ReservationRequest};
use ractor::{Actor, ActorProcessingErr, ActorRef, Message, SupervisionEvent};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub const RUN: RunId = RunId(0);
pub const RESERVATION: ReservationRequest = ReservationRequest { input_tokens: 1000, output_tokens: 5000, price: None };

/// Forwards its messages to a channel, and outlives its children.
struct Mailbox<M>(UnboundedSender<M>);

impl<M: Message> Actor for Mailbox<M> {
    type Msg = M;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<M>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<M>, message: M, (): &mut ()) -> HandlerResult {
        self.0.send(message).ok();
        Ok(())
    }

    async fn handle_supervisor_evt(&self, _: ActorRef<M>, _: SupervisionEvent, (): &mut ()) -> HandlerResult {
        Ok(())
    }
}

/// Returns a mock actor, and the receiver of its messages.
pub async fn spawn_mailbox<M: Message>() -> (ActorRef<M>, UnboundedReceiver<M>) {
    let (sender, receiver) = unbounded_channel();
    (Actor::spawn(None, Mailbox(sender), ()).await.unwrap().0, receiver)
}

/// Returns an experiment with one twin and two repeats.
pub fn build_spec() -> JobSpec {
    let twins = vec![TwinConfig { name: "only".into(), ..TwinConfig::default() }];
    let twins = TwinsFile { twins, repeats: 2, ..TwinsFile::default() };
    JobSpec { id: "job".into(), kind: JobKind::Experiment, twins, ..JobSpec::default() }
}

/// Returns a record of `run` that counts as progress.
pub fn build_record(run: RunId) -> Record {
    Record::new(Some(run), "key".into(), Event::ActionFinished { result: 1.into(), latency_ms: 0 })
}

pub fn build_receipt() -> OfferReceipt {
    serde_json::from_str(r#"{"stream": "stream", "id": "1-0"}"#).unwrap()
}

pub async fn build_broker_error() -> BrokerError {
    open_connection("not a URL").await.unwrap_err()
}
