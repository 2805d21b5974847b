//! A connection to one MCP server, over stdio or streamable HTTP.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use forkcast_core::{McpServerSettings, expand_variables, find_variable_references, is_key_like};
use forkcast_llm::{expand_headers, is_loopback_url};
use reqwest::{header::HeaderMap, redirect::Policy};
use rmcp::{
    RoleClient,
    model::{CallToolRequestParams, CallToolResult, ProtocolVersion, Tool},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use tokio::sync::Mutex;

use super::error::{McpCallError, McpSettingsError, RequestError};
use crate::{
    Secrets,
    clock::run_with_timeout,
    run_blocking,
    shell::{OutputCapture, ProcessGroup, build_process_command},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STDERR_BYTES: usize = 2000;

pub struct McpConnection {
    endpoint: McpEndpoint,
    timeout: Duration,
    session: Mutex<Option<Arc<McpSession>>>,
}

enum McpEndpoint {
    Program { name: String, arguments: Vec<String>, env: Vec<(String, String)>, cwd: PathBuf },
    Url { url: String, token: Option<String>, headers: HeaderMap, header_secrets: Vec<String> },
}

struct McpSession {
    service: RunningService<RoleClient, ()>,
    process: Option<ProcessGroup>,
}

impl McpConnection {
    /// Validates `server`. No process is started and no connection is opened until first use.
    pub fn new(server: &McpServerSettings, cwd: &Path) -> Result<Self, McpSettingsError> {
        let endpoint = match (server.command.as_deref(), &server.url) {
            (Some([name, arguments @ ..]), None) if server.bearer_token_env.is_none() && server.headers.is_empty() => {
                let mut env = Vec::new();
                for (name, value) in &server.env {
                    env.push((name.clone(), expand_variables(value)?));
                }
                McpEndpoint::Program { name: name.clone(), arguments: arguments.to_vec(), env, cwd: cwd.to_owned() }
            }
            (None, Some(url)) if server.env.is_empty() => {
                let token =
                    server.bearer_token_env.as_ref().map(|name| expand_variables(&format!("${name}"))).transpose()?;
                let get_variable = |name: &str| std::env::var(name).ok();
                let header_variables = server.headers.values().flat_map(|value| find_variable_references(value));
                McpEndpoint::Url {
                    url: url.clone(),
                    token: token.map(|token| token.trim().to_owned()),
                    headers: expand_headers(&server.headers, &get_variable)?,
                    header_secrets: header_variables.filter_map(get_variable).collect(),
                }
            }
            _ => return Err(McpSettingsError::InvalidTransport),
        };
        Ok(Self { endpoint, timeout: server.timeout.unwrap_or(DEFAULT_TIMEOUT), session: Mutex::default() })
    }

    pub fn list_secret_values(&self) -> Vec<String> {
        match &self.endpoint {
            McpEndpoint::Program { env, .. } => {
                env.iter().filter(|(name, value)| is_key_like(name, value)).map(|(_, value)| value.clone()).collect()
            }
            McpEndpoint::Url { token, header_secrets, .. } => token.iter().chain(header_secrets).cloned().collect(),
        }
    }

    pub async fn list_tools(&self, secrets: &Secrets) -> Result<Vec<Tool>, RequestError> {
        let list = async {
            let tools = self.get_or_open_session(secrets).await?.service.list_all_tools().await;
            tools.map_err(|error| RequestError::ListTools(error.into()))
        };
        run_with_timeout(self.timeout, list).await.ok_or(RequestError::Timeout(self.timeout))?
    }

    /// Calls a tool. It is never retried, because a failed call may have had its side effect.
    pub async fn call_tool(
        &self,
        request: CallToolRequestParams,
        secrets: &Secrets,
    ) -> Result<CallToolResult, McpCallError> {
        let session = run_with_timeout(self.timeout, self.get_or_open_session(secrets)).await;
        let session =
            session.ok_or(RequestError::Timeout(self.timeout)).flatten().map_err(McpCallError::Unavailable)?;
        match run_with_timeout(self.timeout, session.service.call_tool(request)).await {
            Some(Ok(result)) => Ok(result),
            Some(Err(error @ ServiceError::McpError(_))) => {
                Err(McpCallError::Failed(RequestError::CallTool(error.into())))
            }
            Some(Err(error)) => {
                // Discard the session now: the service may not yet have noticed that the server process exited.
                if session.process.is_some()
                    && matches!(error, ServiceError::TransportSend(_) | ServiceError::TransportClosed)
                {
                    self.session.lock().await.take_if(|current| Arc::ptr_eq(current, &session));
                }
                Err(McpCallError::Unavailable(RequestError::CallTool(error.into())))
            }
            // The timeout is specific to this call only if the server still answers other requests.
            None => match self.list_tools(secrets).await {
                Ok(_) => Err(McpCallError::Failed(RequestError::Timeout(self.timeout))),
                Err(cause) => Err(McpCallError::Unavailable(cause)),
            },
        }
    }

    /// Returns the current session, opening a new one if there is none or its transport has closed.
    async fn get_or_open_session(&self, secrets: &Secrets) -> Result<Arc<McpSession>, RequestError> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.service.is_transport_closed()) {
            return Ok(session.clone());
        }
        // Servers from protocol version 2026-07-28 may lack the `initialize` handshake. Try it first, since an older
        // server may ignore the discovery request.
        let opened = match self.endpoint.open_session(ClientLifecycleMode::Initialize, secrets).await {
            Err(open_error) if open_error.may_be_version_mismatch() => {
                let probe = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                self.endpoint.open_session(probe, secrets).await.map_err(|_| open_error)
            }
            opened => opened,
        };
        Ok(current.insert(Arc::new(opened?)).clone())
    }
}

impl McpEndpoint {
    async fn open_session(
        &self,
        lifecycle_mode: ClientLifecycleMode,
        secrets: &Secrets,
    ) -> Result<McpSession, RequestError> {
        match self {
            Self::Url { url, token, headers, .. } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.auth_header.clone_from(token);
                // A redirect would send the headers to another host.
                let redirect_policy = if headers.is_empty() { Policy::default() } else { Policy::none() };
                let builder = reqwest::Client::builder().default_headers(headers.clone()).redirect(redirect_policy);
                let builder = if is_loopback_url(url) { builder.no_proxy() } else { builder };
                // Building the client reads the system's certificates.
                let client = run_blocking(|| builder.build()).await;
                let client = client.map_err(RequestError::BuildHttpClient)?;
                match ().serve_with_lifecycle(StreamableHttpClientTransport::with_client(client, config), lifecycle_mode).await {
                    Ok(service) => Ok(McpSession { service, process: None }),
                    Err(error) => Err(RequestError::HttpHandshake(error.into())),
                }
            }
            Self::Program { name, arguments, env, cwd } => {
                let mut command = build_process_command(name, arguments.iter().map(String::as_str), cwd);
                for variable in secrets.list_withheld_variables(&[]) {
                    command.env_remove(variable);
                }
                command.envs(env.iter().cloned()).stdin(Stdio::piped());
                let started = run_blocking(move || ProcessGroup::spawn_command(&mut command)).await;
                let (mut child, group) =
                    started.map_err(|cause| RequestError::StartProgram { program: name.clone(), cause })?;
                let pipes = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
                let mut stderr = child.stderr.take().expect("it is piped");
                let mut log = OutputCapture::new(secrets, MAX_STDERR_BYTES);
                let log = tokio::spawn(async move {
                    log.read_to_end(&mut stderr).await;
                    log.into_text()
                });
                let error = match ().serve_with_lifecycle(pipes, lifecycle_mode).await {
                    Ok(service) => return Ok(McpSession { service, process: Some(group.with_graceful_shutdown()) }),
                    Err(error) => error,
                };
                drop(group);
                Err(RequestError::StdioHandshake { cause: error.into(), stderr: log.await.unwrap_or_default() })
            }
        }
    }
}
