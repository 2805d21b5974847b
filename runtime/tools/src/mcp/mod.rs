//! Tools from MCP servers, under names that a model can use.

mod connection;
mod error;

use std::{collections::BTreeMap, path::Path};

use connection::McpConnection;
use error::McpCallError;
pub(crate) use error::RequestError;
pub use error::{McpError, McpSettingsError};
use forkcast_core::{McpServerSettings, ToolSpec};
use futures::future::try_join_all;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, JsonObject, ResourceContents, Tool};

use crate::{
    Secrets, ToolOutput,
    toolbox::{ToolError, parse_arguments},
};

/// The lowest limit on tool name length among the providers.
const MAX_NAME_BYTES: usize = 64;

/// The tools of all configured MCP servers. Dropping it closes the connections and terminates the servers that it
/// started.
#[derive(Default)]
pub struct McpClient {
    connections: Vec<McpConnection>,
    /// In the order of `connections`.
    server_names: Vec<String>,
    /// By the name that the model sees: the index of the connection, and the tool.
    tools: BTreeMap<String, (usize, Tool)>,
    secrets: Secrets,
}

impl McpClient {
    /// Connects to each of `servers` and lists its tools. Programs start in `cwd`.
    pub async fn connect_servers(
        servers: &BTreeMap<String, McpServerSettings>,
        cwd: &Path,
        secrets: &Secrets,
    ) -> Result<Self, McpError> {
        let mut mcp =
            Self { secrets: secrets.track_masks(), server_names: servers.keys().cloned().collect(), ..Self::default() };
        for (name, server) in servers {
            let connection =
                McpConnection::new(server, cwd).map_err(|cause| McpError::Settings { server: name.clone(), cause })?;
            mcp.secrets = mcp.secrets.with_values(connection.list_secret_values());
            mcp.connections.push(connection);
        }
        let tool_lists = try_join_all(servers.keys().zip(&mcp.connections).map(|(name, connection)| async {
            connection.list_tools(&mcp.secrets).await.map_err(|cause| mcp.build_unavailable_error(name, &cause))
        }))
        .await?;
        for (index, (server, mut tools)) in servers.keys().zip(tool_lists).enumerate() {
            tools.sort_by(|a, b| a.name.cmp(&b.name));
            for tool in tools {
                mcp.tools.insert(mcp.generate_unique_name(server, &tool.name), (index, tool));
            }
        }
        Ok(mcp)
    }

    /// Returns the specifications of all tools, sorted by name.
    pub fn list_tool_specs(&self) -> Vec<ToolSpec> {
        let spec = |(name, (_, tool)): (&String, &(usize, Tool))| {
            let schema = JsonObject::clone(&tool.input_schema);
            let description = tool.description.as_deref().unwrap_or(&tool.name);
            ToolSpec { name: name.as_str().into(), description: description.into(), parameters: schema.into() }
        };
        self.tools.iter().map(spec).collect()
    }

    /// Calls the tool `name` and returns its output for the model. An unavailable server is an `Err`, because that
    /// failure is not the model's.
    pub async fn call_tool(&self, name: &str, arguments_json: &str) -> Result<ToolOutput, McpError> {
        let (index, request) = match self.build_request(name, arguments_json) {
            Ok(routed_request) => routed_request,
            Err(error) => return Ok(ToolOutput::from_error(&error, &self.secrets)),
        };
        match self.connections[index].call_tool(request, &self.secrets).await {
            Ok(result) => Ok(convert_call_result(result, &self.secrets)),
            Err(McpCallError::Failed(cause)) => {
                Ok(ToolOutput::new(&format!("The call failed: {cause}"), true, &self.secrets))
            }
            Err(McpCallError::Unavailable(cause)) => {
                Err(self.build_unavailable_error(&self.server_names[index], &cause))
            }
        }
    }

    /// Returns the index of the connection that serves the tool `name`, and the request for it.
    fn build_request(&self, name: &str, arguments_json: &str) -> Result<(usize, CallToolRequestParams), ToolError> {
        let (index, tool) = self.tools.get(name).ok_or_else(|| ToolError::UnknownTool { name: name.into() })?;
        self.secrets.check_arguments(Path::new(""), arguments_json)?;
        let arguments = parse_arguments(arguments_json)?;
        Ok((*index, CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments)))
    }

    fn build_unavailable_error(&self, server: &str, cause: &RequestError) -> McpError {
        McpError::Unavailable {
            server: server.into(),
            cause: self.secrets.redact_text(&cause.to_string()).into_owned(),
        }
    }

    /// Returns `server__tool`, restricted to the characters that every provider accepts, with a numeric suffix if that
    /// name is taken.
    fn generate_unique_name(&self, server: &str, tool: &str) -> String {
        let prefix = if server.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "_" };
        let is_invalid = |character: char| !character.is_ascii_alphanumeric() && character != '-';
        let full = format!("{prefix}{server}__{tool}").replace(is_invalid, "_");
        let with_suffix = |suffix: &str| format!("{}{suffix}", &full[..full.len().min(MAX_NAME_BYTES - suffix.len())]);
        let (mut name, mut number) = (with_suffix(""), 1);
        while self.tools.contains_key(&name) {
            number += 1;
            name = with_suffix(&format!("_{number}"));
        }
        name
    }
}

fn convert_call_result(result: CallToolResult, secrets: &Secrets) -> ToolOutput {
    let is_error = result.is_error == Some(true);
    ToolOutput::new(extract_result_text(result).as_deref().unwrap_or("[no output]"), is_error, secrets)
}

/// Returns the text of `result`, or `None` if it has none.
pub(crate) fn extract_result_text(result: CallToolResult) -> Option<String> {
    let as_text = |block| match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::ResourceLink(link) => link.uri,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[a binary resource was left out]".to_owned(),
        },
        _ => "[an image or a sound was left out]".to_owned(),
    };
    let text = result.content.into_iter().map(as_text).collect::<Vec<_>>().join("\n");
    if text.is_empty() { result.structured_content.map(|value| value.to_string()) } else { Some(text) }
}
