//! The `[sandbox]` and `[mcp.NAME]` tables of `forkcast.toml`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    /// Consent to run the agent's shell where the system cannot enforce every rule of the sandbox.
    pub allow_unsandboxed: bool,
    /// Whether the agent's shell may connect to servers that it did not start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub network: bool,
    /// Hidden paths, such as those in the home directory, that the agent's shell may read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readable: Vec<PathBuf>,
    /// Additional paths that the agent's shell may write.
    pub writable: Vec<PathBuf>,
    /// Key-like variables that the agent's shell keeps. A provider key is never kept.
    pub pass_env: Vec<String>,
}

/// One MCP server: a `command` to start, or a `url` to call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServerSettings {
    pub command: Option<Vec<String>>,
    /// Variables for `command`. In a value, `$NAME` stands for forkcast's own variable of that name.
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    /// The variable that holds the bearer token for `url`.
    pub bearer_token_env: Option<String>,
    /// Headers for `url`. In a value, `$NAME` stands for that environment variable.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The timeout for connecting and for each call, written like `"90s"`.
    #[serde(serialize_with = "write_duration", deserialize_with = "read_duration")]
    pub timeout: Option<Duration>,
}

impl McpServerSettings {
    /// Returns the names of the environment variables that hold this server's keys.
    pub fn list_key_variables(&self) -> impl Iterator<Item = &str> {
        let keys = self.env.iter().filter(|(name, _)| crate::secret_variables::is_key_like(name, ""));
        keys.chain(&self.headers)
            .flat_map(|(_, value)| crate::secret_variables::find_variable_references(value))
            .chain(self.bearer_token_env.as_deref())
    }
}

fn write_duration<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| humantime::format_duration(duration).to_string()).serialize(serializer)
}

fn read_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| humantime::parse_duration(&text).map_err(de::Error::custom)).transpose()
}
