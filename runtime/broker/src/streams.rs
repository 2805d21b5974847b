//! Live conversations: a stream of messages and a stream of touchpoints, whose entries each have one `payload`.

use redis::{RedisResult, Value, aio::MultiplexedConnection, cmd};

use crate::{BrokerError, connection::open_checked_connection, open_connection};

/// The environment variable that supplies the password when the URL of a `watch` source has none.
pub const SOURCE_PASSWORD_VARIABLE: &str = "REDIS_PASSWORD";

const CONSUMER_GROUP: &str = "fork_engine";
const PAYLOAD_FIELD: &str = "payload";
const BLOCK_MS: u32 = 500;
/// Time to live of the deduplication key, which covers a publisher that dies before journaling its publication.
const PUBLISHED_MARKER_TTL_SECONDS: u32 = 7 * 24 * 3600;
const PUBLISH_ONCE_SCRIPT: &str = "
if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
for at = 3, #ARGV do redis.call('XADD', KEYS[1], '*', ARGV[1], ARGV[at]) end
redis.call('SET', KEYS[2], 1, 'EX', ARGV[2])
return 1";

fn read_stream_name(variable: &str, default: &str) -> String {
    std::env::var(variable).ok().filter(|name| !name.is_empty()).unwrap_or_else(|| default.into())
}

/// Returns the names of the message stream and the touchpoint stream, in that order.
pub fn get_stream_names() -> [String; 2] {
    [read_stream_name("MSG_CHANNEL", "msg_channel"), read_stream_name("TOUCHPOINT_CHANNEL", "tp_channel")]
}

/// Checks that the server at `url` responds, is supported, and accepts the password.
pub async fn check_server(url: &str) -> Result<(), BrokerError> {
    open_checked_connection(url).await.map(drop)
}

/// Whether retrying cannot fix `error`.
pub fn is_permanent_error(error: &BrokerError) -> bool {
    error.is_authentication_error() || matches!(error.cause.code(), Some("NOPERM" | "WRONGTYPE"))
}

/// Reads both streams as a member of the consumer group. After an error, the next `read_payloads` reconnects.
pub struct StreamConsumer {
    url: String,
    name: String,
    streams: [String; 2],
    connection: Option<MultiplexedConnection>,
    /// Whether to read delivered but unacknowledged entries, which come before new ones.
    reads_pending: bool,
    /// The ids of the latest read, by stream.
    delivered: Vec<(Vec<u8>, Vec<Vec<u8>>)>,
}

impl StreamConsumer {
    /// Creates the consumer `name`. It connects on first use.
    pub fn new(url: String, name: String) -> Self {
        Self { url, name, streams: get_stream_names(), connection: None, reads_pending: true, delivered: Vec::new() }
    }

    /// Returns up to `count` payloads from each stream, `None` for an entry that has none. Blocks for at most 500 ms.
    pub async fn read_payloads(&mut self, count: usize) -> Result<Vec<Option<Vec<u8>>>, BrokerError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = open_connection(&self.url).await?;
                self.join_group(&mut connection).await.map_err(BrokerError::map_for_url(&self.url))?;
                connection
            }
        };
        let from = if self.reads_pending { "0" } else { ">" };
        let mut read = cmd("XREADGROUP");
        read.arg(&["GROUP", CONSUMER_GROUP, &self.name]).arg("COUNT").arg(count).arg("BLOCK").arg(BLOCK_MS);
        read.arg("STREAMS").arg(&self.streams).arg(&[from, from]);
        let reply = read.query_async(&mut connection).await.map_err(BrokerError::map_for_url(&self.url))?;
        self.connection = Some(connection);

        let mut payloads = Vec::new();
        self.delivered.clear();
        for (stream, entries) in parse_pairs(reply) {
            let mut ids = Vec::new();
            for (id, fields) in parse_pairs(entries) {
                ids.extend(extract_bytes(id));
                payloads.push(extract_payload(fields));
            }
            self.delivered.extend(extract_bytes(stream).filter(|_| !ids.is_empty()).map(|stream| (stream, ids)));
        }
        self.reads_pending &= !payloads.is_empty();
        Ok(payloads)
    }

    /// Acknowledges the latest read. If that fails, its entries are redelivered.
    pub async fn acknowledge_entries(&mut self) -> Result<(), BrokerError> {
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        for (stream, ids) in self.delivered.drain(..) {
            let acknowledged = cmd("XACK").arg(stream).arg(CONSUMER_GROUP).arg(ids).exec_async(&mut connection).await;
            acknowledged.map_err(BrokerError::map_for_url(&self.url))?;
        }
        self.connection = Some(connection);
        Ok(())
    }

    /// Creates the group if it is missing, and claims the entries that earlier consumers left unacknowledged.
    async fn join_group(&mut self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        for stream in &self.streams {
            match cmd("XGROUP").arg(&["CREATE", stream, CONSUMER_GROUP, "0-0", "MKSTREAM"]).exec_async(connection).await
            {
                Err(error) if error.code() != Some("BUSYGROUP") => return Err(error),
                _ => {}
            }
            let mut cursor = String::from("0-0");
            loop {
                let mut claim = cmd("XAUTOCLAIM");
                claim.arg(&[stream, CONSUMER_GROUP, &self.name, "0", &cursor, "COUNT", "1000", "JUSTID"]);
                (cursor, _, _) = claim.query_async::<(String, Value, Value)>(connection).await?;
                if cursor == "0-0" {
                    break;
                }
            }
        }
        self.reads_pending = true;
        Ok(())
    }
}

// The redis crate's reply types reject a whole batch if one field name is not UTF-8.
fn parse_pairs(reply: Value) -> Vec<(Value, Value)> {
    let pair = |pair: Value| <[Value; 2]>::try_from(pair.into_sequence().ok()?).ok().map(Into::into);
    match reply {
        Value::Map(pairs) => pairs,
        Value::Array(pairs) => pairs.into_iter().filter_map(pair).collect(),
        _ => Vec::new(),
    }
}

fn extract_payload(fields: Value) -> Option<Vec<u8>> {
    let is_payload = |name: &Value| matches!(name, Value::BulkString(name) if name == PAYLOAD_FIELD.as_bytes());
    extract_bytes(fields.into_map_iter().ok()?.find(|(name, _)| is_payload(name))?.1)
}

fn extract_bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}

/// Writes to the message stream. After an error, the next call connects again.
pub struct StreamProducer {
    url: String,
    connection: Option<MultiplexedConnection>,
}

impl StreamProducer {
    /// Creates a producer. It connects on first use.
    pub fn new(url: String) -> Self {
        Self { url, connection: None }
    }

    /// Atomically appends `payloads`, unless payloads were already published under `name`.
    pub async fn publish_once(&mut self, name: &str, payloads: &[String]) -> Result<(), BrokerError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => open_connection(&self.url).await?,
        };
        let [messages, _] = get_stream_names();
        let mut publish = cmd("EVAL");
        publish.arg(PUBLISH_ONCE_SCRIPT).arg(2).arg(messages).arg(format!("forkcast:published:{name}"));
        publish.arg(PAYLOAD_FIELD).arg(PUBLISHED_MARKER_TTL_SECONDS).arg(payloads);
        publish.exec_async(&mut connection).await.map_err(BrokerError::map_for_url(&self.url))?;
        self.connection = Some(connection);
        Ok(())
    }
}
