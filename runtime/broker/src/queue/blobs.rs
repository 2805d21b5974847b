//! Transfers binary blobs between two members.

use crate::connection::{BrokerError, create_redis_error, open_connection};

/// Redis rejects values over 512 MB, and blocks other clients while it copies one.
const CHUNK_BYTES: usize = 4 << 20;
const BLOB_TTL_SECONDS: i64 = 600;

fn format_blob_key(blob_id: &str) -> String {
    format!("forkcast:parcel:{blob_id}")
}

/// Stores `bytes` in Redis, and returns the blob ID for [`take_blob`].
pub async fn put_blob(url: &str, bytes: &[u8]) -> Result<String, BrokerError> {
    let mut redis = open_connection(url).await?;
    let blob_id = format!("{:016x}", rand::random::<u64>());
    // An empty chunk terminates the blob, which distinguishes a complete blob from one that Redis lost.
    for chunk in bytes.chunks(CHUNK_BYTES).chain([&[][..]]) {
        let mut commands = redis::pipe();
        commands.rpush(format_blob_key(&blob_id), chunk).expire(format_blob_key(&blob_id), BLOB_TTL_SECONDS);
        commands.exec_async(&mut redis).await.map_err(BrokerError::map_for_url(url))?;
    }
    Ok(blob_id)
}

/// Returns the blob `blob_id` and removes it from Redis.
pub async fn take_blob(url: &str, blob_id: &str) -> Result<Vec<u8>, BrokerError> {
    let mut redis = open_connection(url).await?;
    let mut bytes = Vec::new();
    loop {
        let chunk = redis::cmd("LPOP").arg(format_blob_key(blob_id)).query_async::<Option<Vec<u8>>>(&mut redis).await;
        let chunk = chunk.and_then(|chunk| {
            chunk.ok_or_else(|| create_redis_error("a file transfer expired or was lost before it was read"))
        });
        match chunk.map_err(BrokerError::map_for_url(url))? {
            chunk if chunk.is_empty() => return Ok(bytes),
            chunk => bytes.extend(chunk),
        }
    }
}
