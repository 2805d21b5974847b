//! The coordinators and workers that are registered with a broker.

use std::time::Duration;

use redis::{AsyncTypedCommands, RedisResult, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};

use crate::connection::{BrokerError, create_redis_error, open_checked_connection};

const MEMBER_SET_KEY: &str = "forkcast:members";
/// Time to live of a member's entry, renewed by each heartbeat.
const MEMBER_TTL_MS: u64 = 10_000;

/// A coordinator or worker. Every forkcast version must be able to deserialize it, to report version mismatches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// A worker's host and process, or a coordinator's job.
    pub name: String,
    pub version: String,
    pub role: MemberRole,
    #[serde(skip)]
    pub heartbeat_age: Duration,
}

/// Whether a member offers runs or executes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberRole {
    Coordinator,
    Worker(WorkerCapacity),
}

/// The queues that a worker serves, with its concurrency limit and current load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerCapacity {
    pub queues: Vec<String>,
    pub allows_commands: bool,
    pub concurrency: usize,
    /// Runs in flight.
    pub running: usize,
}

/// Lists every member with a recent heartbeat, sorted by name.
pub async fn list_members(url: &str) -> Result<Vec<Member>, BrokerError> {
    let listed = read_members(&mut open_checked_connection(url).await?).await.map_err(BrokerError::map_for_url(url))?;
    Ok(listed.into_iter().map(|(_, member)| member).collect())
}

pub(super) fn format_member_key(address: &str) -> String {
    format!("forkcast:member:{address}")
}

/// Returns each member with its address, and removes expired addresses from the set.
pub(super) async fn read_members(redis: &mut MultiplexedConnection) -> RedisResult<Vec<(String, Member)>> {
    let addresses: Vec<String> = redis.smembers(MEMBER_SET_KEY).await?.into_iter().collect();
    if addresses.is_empty() {
        return Ok(Vec::new());
    }
    let mut lookups = redis::pipe();
    for address in &addresses {
        lookups.get(format_member_key(address)).pttl(format_member_key(address));
    }
    let entries: Vec<(Option<String>, i64)> = lookups.query_async(redis).await?;
    let mut members = Vec::new();
    for (address, (entry, remaining_ttl_ms)) in addresses.into_iter().zip(entries) {
        match entry.and_then(|entry| serde_json::from_str::<Member>(&entry).ok()) {
            Some(member) => {
                let heartbeat_age =
                    Duration::from_millis(MEMBER_TTL_MS.saturating_sub(remaining_ttl_ms.unsigned_abs()));
                members.push((address, Member { heartbeat_age, ..member }));
            }
            None => drop(redis.srem(MEMBER_SET_KEY, address).await?),
        }
    }
    members.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
    Ok(members)
}

/// Registers `member`. A resumed job replaces its killed coordinator, so that workers discard that coordinator's
/// offers.
pub(super) async fn register_member(
    redis: &mut MultiplexedConnection,
    address: &str,
    member: &Member,
) -> RedisResult<()> {
    let is_replaced = |earlier: &Member| matches!(earlier.role, MemberRole::Coordinator) && earlier.name == member.name;
    for (earlier, _) in read_members(redis).await?.iter().filter(|(_, earlier)| is_replaced(earlier)) {
        unregister_member(redis, earlier).await?;
    }
    write_member(redis, address, member, "NX").await
}

/// Renews the entry. Fails if it is missing, because Redis was flushed or the entry expired or was replaced.
pub(super) async fn renew_member(redis: &mut MultiplexedConnection, address: &str, member: &Member) -> RedisResult<()> {
    write_member(redis, address, member, "XX").await
}

pub(super) async fn unregister_member(redis: &mut MultiplexedConnection, address: &str) -> RedisResult<()> {
    redis::pipe().del(format_member_key(address)).srem(MEMBER_SET_KEY, address).exec_async(redis).await
}

async fn write_member(
    redis: &mut MultiplexedConnection,
    address: &str,
    member: &Member,
    only_if: &str,
) -> RedisResult<()> {
    let entry = serde_json::to_string(member).expect("a member is serializable");
    let mut commands = redis::pipe();
    commands.cmd("SET").arg((format_member_key(address), entry, only_if, "PX", MEMBER_TTL_MS));
    commands.sadd(MEMBER_SET_KEY, address).ignore().pexpire(MEMBER_SET_KEY, MEMBER_TTL_MS as i64).ignore();
    let (written,): (Option<String>,) = commands.query_async(redis).await?;
    written.map(drop).ok_or_else(|| create_redis_error("this process's membership entry expired or was removed"))
}
