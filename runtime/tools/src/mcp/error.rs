//! The failures of MCP servers.

use std::{io, time::Duration};

use forkcast_core::{ErrorCode, UnsetVariableError};
use forkcast_llm::{HeaderError, format_root_cause};
use rmcp::{
    service::{ClientInitializeError, ServiceError},
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};

/// Why an MCP server cannot be used. Only the user can fix it, not the model.
#[derive(Debug, thiserror::Error)]
pub enum McpError {
    /// The server's table in forkcast.toml is invalid.
    #[error("[mcp.{server}] in forkcast.toml: {cause}")]
    Settings { server: String, cause: McpSettingsError },
    /// The server has exited, cannot be reached, or does not respond. `cause` is redacted, since it can quote the server.
    #[error("cannot use the MCP server `{server}` (check [mcp.{server}] in forkcast.toml): {cause}")]
    Unavailable { server: String, cause: String },
}

impl ErrorCode for McpError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::Settings { .. } => "invalid_mcp_settings",
            Self::Unavailable { .. } => "mcp_server_unavailable",
        }
    }
}

/// Why an `[mcp.NAME]` table is invalid.
#[derive(Debug, thiserror::Error)]
pub enum McpSettingsError {
    /// `env` or `bearer_token_env` names a variable that is not set.
    #[error(transparent)]
    UnsetVariable(#[from] UnsetVariableError),
    /// An entry of `headers` is invalid.
    #[error(transparent)]
    Header(#[from] HeaderError),
    /// The table has the keys of both transports, or of neither.
    #[error("give either a `command` (with `env`) or a `url` (with `bearer_token_env` or `headers`)")]
    InvalidTransport,
}

/// Why a request to a server has no response. It can contain secrets.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("no answer within the server's `timeout` of {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("{}", format_root_cause(.0))]
    BuildHttpClient(reqwest::Error),
    #[error("cannot start `{program}`: {cause}")]
    StartProgram { program: String, cause: io::Error },
    #[error("{}", describe_http_handshake_error(.0))]
    HttpHandshake(Box<ClientInitializeError>),
    #[error("{}", describe_stdio_handshake_error(.cause, .stderr))]
    StdioHandshake { cause: Box<ClientInitializeError>, stderr: String },
    #[error("cannot list its tools: {}", describe_service_error(.0))]
    ListTools(Box<ServiceError>),
    #[error("{}", describe_service_error(.0))]
    CallTool(Box<ServiceError>),
}

impl RequestError {
    /// Whether the server may be reachable and use another protocol version.
    pub fn may_be_version_mismatch(&self) -> bool {
        match self {
            Self::HttpHandshake(_) => true,
            Self::StdioHandshake { cause, .. } => matches!(**cause, ClientInitializeError::JsonRpcError(_)),
            _ => false,
        }
    }
}

/// Why a tool call has no result.
pub(super) enum McpCallError {
    /// The server works, but rejected this call or did not finish it in time.
    Failed(RequestError),
    /// The server has exited, cannot be reached, or does not respond.
    Unavailable(RequestError),
}

fn describe_http_handshake_error(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::TransportError { error, .. } => describe_transport_error(error),
        error => error.to_string(),
    }
}

fn describe_stdio_handshake_error(error: &ClientInitializeError, stderr: &str) -> String {
    let summary = match error {
        ClientInitializeError::TransportError { .. } | ClientInitializeError::ConnectionClosed(_) => {
            "it ended without answering".to_owned()
        }
        error => error.to_string(),
    };
    format!("{summary}\n{stderr}").trim_end().to_owned()
}

fn describe_service_error(error: &ServiceError) -> String {
    match error {
        ServiceError::TransportSend(error) => describe_transport_error(error),
        ServiceError::TransportClosed => "the server ended before it answered".to_owned(),
        error => error.to_string(),
    }
}

/// Returns the root cause of `error`. rmcp's own message contains type names and omits why the request failed.
fn describe_transport_error(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref() {
        Some(StreamableHttpError::<reqwest::Error>::Client(error)) => format_root_cause(error),
        _ => error.error.to_string(),
    }
}
