//! The streams from which workers consume run offers.

use std::collections::VecDeque;

use redis::{
    AsyncTypedCommands, Pipeline, RedisResult,
    aio::MultiplexedConnection,
    streams::{StreamAutoClaimOptions, StreamId, StreamReadOptions},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    VERSION, membership,
    membership::WorkerCapacity,
    timing::{HEARTBEAT_INTERVAL, LEASE_DURATION, RECONNECT_DELAY},
};
use crate::open_connection;

const CONSUMER_GROUP: &str = "workers";
/// All workers share one consumer name: leases track who holds a run, and the group would retain every dead worker's
/// name indefinitely.
const CONSUMER_NAME: &str = "worker";

/// Identifies one stream of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueKey {
    pub queue: String,
    pub needs_commands: bool,
    /// Whether the run started on another worker. Such runs have their own stream, so that they do not wait behind new
    /// ones.
    pub is_reassigned: bool,
}

impl QueueKey {
    fn format_stream_name(&self) -> String {
        let needs = if self.needs_commands { "commands" } else { "calls" };
        format!("forkcast:queue:{VERSION}:{needs}:{}:{}", if self.is_reassigned { "moved" } else { "new" }, self.queue)
    }

    /// Appends an `XADD` of `offer` to `commands`, and returns the stream name. The command's reply is the entry ID.
    pub(super) fn add_offer(&self, commands: &mut Pipeline, from: &str, offer: &[u8]) -> String {
        let stream = self.format_stream_name();
        commands.xadd(&stream, "*", &[("from", from.as_bytes()), ("offer", offer)]);
        stream
    }
}

impl WorkerCapacity {
    /// Whether the worker accepts the runs of `queue_key`.
    pub fn can_serve(&self, queue_key: &QueueKey) -> bool {
        self.queues.contains(&queue_key.queue) && (self.allows_commands || !queue_key.needs_commands)
    }
}

/// Identifies an offer's stream entry. The worker returns it to the coordinator, which removes the entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OfferReceipt {
    pub(super) stream: String,
    pub(super) id: String,
}

impl OfferReceipt {
    pub(super) fn remove_offer(&self, commands: &mut Pipeline) {
        commands.xack(&self.stream, CONSUMER_GROUP, &[&self.id]).ignore().xdel(&self.stream, &[&self.id]).ignore();
    }
}

/// Consumes offers from the streams that one worker serves.
pub struct OfferConsumer {
    url: String,
    streams: Vec<String>,
    redis: Option<MultiplexedConnection>,
    /// Entries read but not yet returned. One read may deliver an entry from each stream.
    buffered: VecDeque<(String, StreamId)>,
    next_reclaim_at: Instant,
}

impl OfferConsumer {
    /// Creates a consumer of the streams that `capacity` serves. It connects on first use.
    pub fn new(url: &str, capacity: &WorkerCapacity) -> Self {
        let kinds = [(true, true), (true, false), (false, true), (false, false)];
        let queue_keys = kinds.into_iter().flat_map(|(is_reassigned, needs_commands)| {
            capacity.queues.iter().map(move |queue| QueueKey { queue: queue.clone(), needs_commands, is_reassigned })
        });
        let streams = queue_keys
            .filter(|queue_key| capacity.can_serve(queue_key))
            .map(|queue_key| queue_key.format_stream_name())
            .collect();
        Self { url: url.into(), streams, redis: None, buffered: VecDeque::new(), next_reclaim_at: Instant::now() }
    }

    /// Waits for the next offer from a live coordinator, and returns it with that coordinator's address. Reads one at a
    /// time, so that idle workers get equal shares.
    pub async fn receive_offer<T: DeserializeOwned>(&mut self) -> (String, T, OfferReceipt) {
        loop {
            let Some(mut redis) = self.redis.take() else {
                self.redis = self.connect_and_create_groups().await;
                continue;
            };
            match self.read_offer(&mut redis).await {
                Ok(offer) => {
                    self.redis = Some(redis);
                    return offer;
                }
                Err(error) => tracing::debug!(%error, "cannot read the queues; reconnecting"),
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    async fn connect_and_create_groups(&self) -> Option<MultiplexedConnection> {
        let Ok(mut redis) = open_connection(&self.url).await else {
            tokio::time::sleep(RECONNECT_DELAY).await;
            return None;
        };
        for stream in &self.streams {
            // Errors are ignored: either the group exists, or the next read fails and reconnects.
            redis.xgroup_create_mkstream(stream, CONSUMER_GROUP, "0").await.ok();
        }
        Some(redis)
    }

    async fn read_offer<T: DeserializeOwned>(
        &mut self,
        redis: &mut MultiplexedConnection,
    ) -> RedisResult<(String, T, OfferReceipt)> {
        loop {
            let Some((stream, entry)) = self.buffered.pop_front() else {
                if Instant::now() >= self.next_reclaim_at {
                    self.reclaim_stale_offers(redis).await?
                } else {
                    self.wait_for_entries(redis).await?
                }
                continue;
            };
            let from: String = entry.get("from").unwrap_or_default();
            let offer = entry.get("offer").and_then(|offer: String| serde_json::from_str(&offer).ok());
            let receipt = OfferReceipt { stream, id: entry.id };
            let is_live = redis.exists(membership::format_member_key(&from)).await?;
            if let Some(offer) = offer.filter(|_| is_live) {
                return Ok((from, offer, receipt));
            }
            let mut commands = redis::pipe();
            receipt.remove_offer(&mut commands);
            commands.exec_async(redis).await?;
        }
    }

    /// Reclaims offers that a worker read but never claimed.
    async fn reclaim_stale_offers(&mut self, redis: &mut MultiplexedConnection) -> RedisResult<()> {
        for stream in &self.streams {
            let options = StreamAutoClaimOptions::default().count(1);
            let found = redis
                .xautoclaim_options(
                    stream,
                    CONSUMER_GROUP,
                    CONSUMER_NAME,
                    LEASE_DURATION.as_millis() as u64,
                    "0",
                    options,
                )
                .await?;
            self.buffered.extend(found.claimed.into_iter().map(|entry| (stream.clone(), entry)));
        }
        if self.buffered.is_empty() {
            self.next_reclaim_at = Instant::now() + HEARTBEAT_INTERVAL;
        }
        Ok(())
    }

    async fn wait_for_entries(&mut self, redis: &mut MultiplexedConnection) -> RedisResult<()> {
        let options = StreamReadOptions::default()
            .group(CONSUMER_GROUP, CONSUMER_NAME)
            .count(1)
            .block(2 * HEARTBEAT_INTERVAL.as_millis() as usize);
        let found = redis.xread_options(&self.streams, &vec![">"; self.streams.len()], &options).await?;
        for stream in found.into_iter().flat_map(|found| found.keys) {
            self.buffered.extend(stream.ids.into_iter().map(|entry| (stream.key.clone(), entry)));
        }
        Ok(())
    }
}
