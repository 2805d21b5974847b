//! Connections to a Redis server, their errors, and the passwords in their URLs.

use std::time::Duration;

use forkcast_core::ErrorCode;
use redis::{AsyncConnectionConfig, Client, aio::MultiplexedConnection};
use url::Url;

/// The environment variable that supplies the password if a broker URL has none.
pub const PASSWORD_VARIABLE: &str = "FORKCAST_BROKER_PASSWORD";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Blocking reads must be shorter than this. The redis crate's default of 500 ms would abort them.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);

/// A Redis error, with the server's URL without its password.
#[derive(Debug, thiserror::Error)]
#[error("cannot use Redis at {address}: {cause}. Check the URL, and that Redis 7 or Valkey runs there")]
pub struct BrokerError {
    address: String,
    /// The error that the Redis client returned.
    pub cause: redis::RedisError,
    is_unsupported_server: bool,
}

impl BrokerError {
    /// Returns a `map_err` adapter that attaches `url` to a Redis error.
    pub fn map_for_url(url: &str) -> impl FnOnce(redis::RedisError) -> Self + '_ {
        move |cause| Self { address: strip_password(url), cause, is_unsupported_server: false }
    }

    /// The server's URL, without its password.
    pub fn get_address(&self) -> &str {
        &self.address
    }

    /// Whether the password is missing or incorrect.
    pub fn is_authentication_error(&self) -> bool {
        self.cause.kind() == redis::ErrorKind::AuthenticationFailed
            || matches!(self.cause.code(), Some("NOAUTH" | "WRONGPASS"))
    }
}

impl ErrorCode for BrokerError {
    fn error_code(&self) -> &'static str {
        if self.is_unsupported_server {
            "broker_unsupported"
        } else if self.is_authentication_error() || self.cause.code() == Some("NOPERM") {
            "broker_access_denied"
        } else if self.cause.kind() == redis::ErrorKind::InvalidClientConfig {
            "invalid_broker_url"
        } else {
            "broker_unavailable"
        }
    }
}

/// Opens a connection to `url`. A blocking read blocks its whole connection, so each reader needs its own.
pub async fn open_connection(url: &str) -> Result<MultiplexedConnection, BrokerError> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    let client = Client::open(url).map_err(BrokerError::map_for_url(url))?;
    client.get_multiplexed_async_connection_with_config(&config).await.map_err(BrokerError::map_for_url(url))
}

/// Like [`open_connection`], but rejects a server that is older than Redis 7, read-only, or a Redis Cluster.
pub(crate) async fn open_checked_connection(url: &str) -> Result<MultiplexedConnection, BrokerError> {
    let mut redis = open_connection(url).await?;
    // `LMPOP` is new in Redis 7, is a write, and here spans two hash slots, so it tests all three conditions. It
    // modifies nothing.
    let mut probe = redis::cmd("LMPOP");
    let Err(error) = probe.arg((2, "forkcast:probe:a", "forkcast:probe:b", "LEFT")).exec_async(&mut redis).await else {
        return Ok(redis);
    };
    let reason = match error.code() {
        // An ACL user who may only use stream commands.
        Some("NOPERM") => return Ok(redis),
        Some("CROSSSLOT" | "CLUSTERDOWN") => "the server is a Redis Cluster; a standalone server is required",
        Some("READONLY") => "the server is a read-only replica",
        _ if error.detail().is_some_and(|detail| detail.starts_with("unknown command")) => {
            "the server is older than Redis 7"
        }
        _ => return Err(BrokerError::map_for_url(url)(error)),
    };
    Err(BrokerError { address: strip_password(url), cause: create_redis_error(reason), is_unsupported_server: true })
}

pub(crate) fn create_redis_error(message: &'static str) -> redis::RedisError {
    std::io::Error::other(message).into()
}

/// Returns `url` with `password`, or else with the one in [`PASSWORD_VARIABLE`]. A URL that has a password is
/// unchanged.
pub fn add_password(url: &str, password: Option<&str>) -> String {
    let password = password.map(String::from).or_else(|| std::env::var(PASSWORD_VARIABLE).ok());
    let lacks_password = |url: &Url| url.password().is_none() && url.query_pairs().all(|(name, _)| name != "pass");
    let (Some(password), Some(mut url)) =
        (password.filter(|password| !password.is_empty()), Url::parse(url).ok().filter(lacks_password))
    else {
        return url.into();
    };
    // `set_password` leaves `%` as it is, and the client would read it as an escape.
    if url.set_password(Some(&password.replace('%', "%25"))).is_err() {
        url.query_pairs_mut().append_pair("pass", &password);
    }
    url.into()
}

/// Returns `url` without its password, for storage and display.
pub fn strip_password(url: &str) -> String {
    let Ok(mut url) = Url::parse(url) else { return "an address that is not a URL".into() };
    url.set_password(None).ok();
    // A Unix socket URL has its password in the query.
    let kept: Vec<(String, String)> = url.query_pairs().into_owned().filter(|(name, _)| name != "pass").collect();
    url.set_query(None);
    if !kept.is_empty() {
        url.query_pairs_mut().extend_pairs(kept);
    }
    url.into()
}
