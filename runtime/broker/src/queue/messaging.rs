//! Messages between members. Nothing is retransmitted: after a loss, a member reconnects with a new address, and the
//! work restarts from the journal.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
};

use redis::{RedisResult, aio::MultiplexedConnection};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{mpsc, oneshot},
    time::MissedTickBehavior,
};

use super::{
    membership,
    membership::Member,
    offers::{OfferReceipt, QueueKey},
    timing::{HEARTBEAT_INTERVAL, LEASE_DURATION, RECONNECT_DELAY},
};
use crate::connection::{BrokerError, create_redis_error, open_checked_connection, open_connection};

const HEARTBEATS_PER_MEMBER_LIST: u32 = 4;
/// Time to live of an inbox, which removes the messages of a member that never reconnects.
const INBOX_TTL_SECONDS: i64 = 60;
const READ_TIMEOUT_SECONDS: u32 = 5;
const MAX_BATCH_SIZE: usize = 1024;

/// An event of a member's connection to the broker.
pub enum BrokerEvent<T> {
    /// Connected with a new address. All earlier messages and leases are invalid.
    Connected(MessageSender),
    /// Messages from this address, in the order that they were sent.
    Messages(String, Vec<T>),
    /// Emitted only while Redis responds, so counting heartbeats never blames a peer for an outage of the broker or of
    /// this process.
    Heartbeat,
    /// The registered members, listed periodically.
    Members(Vec<Member>),
    /// The connection failed, and is retried.
    Disconnected(BrokerError),
}

/// A command that a [`MessageSender`] has queued for the connection's writer.
pub enum OutgoingCommand {
    /// A recipient's address and a JSON message.
    Message(String, Vec<u8>),
    /// A queue and a JSON offer.
    Offer(QueueKey, Vec<u8>),
    /// Removes an offer from its stream.
    Withdraw(OfferReceipt),
    /// Unregisters the member, and then drops the sender.
    Disconnect(oneshot::Sender<()>),
}

/// Sends without blocking. Commands queued during one round trip are pipelined in the next.
#[derive(Clone)]
pub struct MessageSender {
    outgoing: mpsc::UnboundedSender<OutgoingCommand>,
}

impl MessageSender {
    /// Returns a sender, and the receiver of the commands that it queues.
    pub fn create_channel() -> (Self, mpsc::UnboundedReceiver<OutgoingCommand>) {
        let (outgoing, receiver) = mpsc::unbounded_channel();
        (Self { outgoing }, receiver)
    }

    /// Queues `message` for the member at the address `recipient`.
    pub fn send_message(&self, recipient: &str, message: &impl Serialize) {
        self.outgoing.send(OutgoingCommand::Message(recipient.into(), encode_json(message))).ok();
    }

    /// Publishes `offer` for one worker that serves `queue_key`. It is redelivered until it is withdrawn.
    pub fn publish_offer(&self, queue_key: QueueKey, offer: &impl Serialize) {
        self.outgoing.send(OutgoingCommand::Offer(queue_key, encode_json(offer))).ok();
    }

    /// Removes a claimed or stale offer from its stream.
    pub fn withdraw_offer(&self, offer: OfferReceipt) {
        self.outgoing.send(OutgoingCommand::Withdraw(offer)).ok();
    }

    /// Flushes queued commands, then removes this member and its offers from the broker.
    pub async fn close_connection(&self) {
        let (done, disconnect_signal) = oneshot::channel();
        self.outgoing.send(OutgoingCommand::Disconnect(done)).ok();
        tokio::time::timeout(LEASE_DURATION, disconnect_signal).await.ok();
    }
}

fn encode_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("messages are serializable")
}

fn format_inbox_key(address: &str) -> String {
    format!("forkcast:inbox:{address}")
}

/// Keeps a member registered with the broker, reconnecting as needed, until it disconnects. Passes each event to
/// `on_event`.
pub async fn maintain_connection<T: DeserializeOwned>(
    url: &str,
    member: impl Fn() -> Member,
    on_event: impl Fn(BrokerEvent<T>),
) {
    while let Err(error) = run_session(url, &member, &on_event).await {
        on_event(BrokerEvent::Disconnected(error));
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

async fn run_session<T: DeserializeOwned>(
    url: &str,
    member: &impl Fn() -> Member,
    on_event: &impl Fn(BrokerEvent<T>),
) -> Result<(), BrokerError> {
    let (mut writer, reader) = tokio::try_join!(open_checked_connection(url), open_connection(url))?;
    let address = format!("{:016x}", rand::random::<u64>());
    membership::register_member(&mut writer, &address, &member()).await.map_err(BrokerError::map_for_url(url))?;
    let (sender, command_receiver) = MessageSender::create_channel();
    on_event(BrokerEvent::Connected(sender));
    let session = async {
        let disconnect_signal = tokio::select! {
            disconnect_signal = write_commands(writer.clone(), &address, command_receiver) => disconnect_signal?,
            error = read_messages(reader, &address, on_event) => return error,
            error = send_heartbeats(writer.clone(), &address, member, on_event) => return error,
        };
        membership::unregister_member(&mut writer, &address).await?;
        redis::cmd("DEL").arg(format_inbox_key(&address)).exec_async(&mut writer).await?;
        drop(disconnect_signal);
        Ok(())
    };
    session.await.map_err(BrokerError::map_for_url(url))
}

async fn send_heartbeats<T>(
    mut redis: MultiplexedConnection,
    address: &str,
    member: &impl Fn() -> Member,
    on_event: &impl Fn(BrokerEvent<T>),
) -> RedisResult<()> {
    let mut interval = tokio::time::interval(HEARTBEAT_INTERVAL);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        on_event(BrokerEvent::Members(
            membership::read_members(&mut redis).await?.into_iter().map(|(_, member)| member).collect(),
        ));
        for _ in 0..HEARTBEATS_PER_MEMBER_LIST {
            interval.tick().await;
            membership::renew_member(&mut redis, address, &member()).await?;
            on_event(BrokerEvent::Heartbeat);
        }
    }
}

/// Sends queued commands until the member disconnects. A bundle is a header line with the sender and a sequence number,
/// then one line per message.
async fn write_commands(
    mut redis: MultiplexedConnection,
    address: &str,
    mut command_receiver: mpsc::UnboundedReceiver<OutgoingCommand>,
) -> RedisResult<Option<oneshot::Sender<()>>> {
    let mut bundles_sent = HashMap::<String, u64>::new();
    let mut offered = HashSet::new();
    let mut batch = Vec::new();
    let mut disconnect_signal = None;
    while disconnect_signal.is_none() && command_receiver.recv_many(&mut batch, MAX_BATCH_SIZE).await > 0 {
        let mut commands = redis::pipe();
        let mut bundles = HashMap::new();
        let mut streams = Vec::new();
        for outgoing in batch.drain(..) {
            match outgoing {
                OutgoingCommand::Message(recipient, message) => {
                    let bundle: &mut Vec<u8> = bundles.entry(recipient).or_insert_with_key(|recipient: &String| {
                        let sequence_number =
                            bundles_sent.entry(recipient.clone()).and_modify(|sent| *sent += 1).or_default();
                        format!("{address} {sequence_number}").into()
                    });
                    bundle.write_all(b"\n").and_then(|()| bundle.write_all(&message))?;
                }
                OutgoingCommand::Offer(queue_key, offer) => {
                    streams.push(queue_key.add_offer(&mut commands, address, &offer))
                }
                OutgoingCommand::Withdraw(receipt) => {
                    receipt.remove_offer(&mut commands);
                    offered.remove(&receipt);
                }
                OutgoingCommand::Disconnect(done) => disconnect_signal = Some(done),
            }
        }
        for (recipient, bundle) in bundles {
            commands
                .rpush(format_inbox_key(&recipient), bundle)
                .ignore()
                .expire(format_inbox_key(&recipient), INBOX_TTL_SECONDS)
                .ignore();
        }
        if !commands.is_empty() {
            let ids: Vec<String> = commands.query_async(&mut redis).await?;
            offered.extend(streams.into_iter().zip(ids).map(|(stream, id)| OfferReceipt { stream, id }));
        }
    }
    if !offered.is_empty() {
        let mut commands = redis::pipe();
        for receipt in &offered {
            receipt.remove_offer(&mut commands);
        }
        commands.exec_async(&mut redis).await?;
    }
    Ok(disconnect_signal)
}

async fn read_messages<T: DeserializeOwned>(
    mut redis: MultiplexedConnection,
    address: &str,
    on_event: &impl Fn(BrokerEvent<T>),
) -> RedisResult<()> {
    let mut bundles_read = HashMap::<String, u64>::new();
    let mut pop = redis::cmd("BLMPOP");
    pop.arg((READ_TIMEOUT_SECONDS, 1, format_inbox_key(address), "LEFT", "COUNT", MAX_BATCH_SIZE));
    loop {
        let popped: Option<(String, Vec<String>)> = pop.query_async(&mut redis).await?;
        for bundle in popped.into_iter().flat_map(|(_, bundles)| bundles) {
            let mut lines = bundle.split('\n');
            let (from, sequence_number) = lines.next().and_then(|head| head.split_once(' ')).unwrap_or_default();
            let expected = bundles_read.entry(from.into()).and_modify(|read| *read += 1).or_default();
            if sequence_number.parse() != Ok(*expected) {
                return Err(create_redis_error("a message was lost: its sequence number was skipped"));
            }
            let messages = lines.map(serde_json::from_str).collect::<Result<_, _>>();
            on_event(BrokerEvent::Messages(
                from.into(),
                messages.map_err(|_| create_redis_error("a received message cannot be deserialized"))?,
            ));
        }
    }
}
