//! Errors in a provider's configuration.

use std::{io, sync::Arc};

use forkcast_core::ErrorCode;

use crate::auth::{CredentialError, HeaderError};

/// A provider configuration error. No request was sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ProviderSetupError {
    #[error(
        "there is no provider named `{provider}`: {}add [providers.{provider}] with a base_url to forkcast.toml, \
         or use {} or local",
        suggestion.map(|name| format!("did you mean `{name}`? If not, ")).unwrap_or_default(),
        built_in_names.join(", ")
    )]
    UnknownProvider { provider: String, suggestion: Option<&'static str>, built_in_names: Vec<&'static str> },
    #[error("provider `{provider}` has no key: set the environment variable {variable}")]
    MissingKey { provider: String, variable: String },
    #[error("provider `{provider}` has no credentials: {cause}. {advice}")]
    MissingCredentials { provider: String, cause: CredentialError, advice: &'static str },
    #[error("provider `{provider}`: {cause}")]
    InvalidSetting { provider: String, cause: ProviderSettingError },
}

impl ErrorCode for ProviderSetupError {
    fn error_code(&self) -> &'static str {
        match self {
            Self::UnknownProvider { .. } => "unknown_provider",
            Self::MissingKey { .. } | Self::MissingCredentials { .. } => "missing_api_key",
            Self::InvalidSetting { .. } => "invalid_provider_setting",
        }
    }
}

/// An invalid value in a provider's settings or environment variables. No variant holds a value that may be a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ProviderSettingError {
    #[error("max_concurrency must be at least 1")]
    ZeroConcurrency,
    #[error("requests_per_minute must be at least 1; leave it out for no limit")]
    ZeroRequestRate,
    #[error("timeout must be a number of seconds above 0 and at most {max_seconds}")]
    TimeoutOutOfRange { max_seconds: f64 },
    #[error("api_key_env must be the name of an environment variable, such as LAB_KEY, and not the key itself")]
    InvalidKeyVariable,
    #[error("add a base_url, such as \"http://127.0.0.1:8080/v1\", or a command")]
    MissingBaseUrl,
    #[error("{setting} must be an http:// or https:// address, such as http://127.0.0.1:8080/v1")]
    InvalidBaseUrl { setting: &'static str },
    #[error("{variable} holds a line break or a control character: set it to the key alone")]
    InvalidKey { variable: String },
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("each line of {variable} must be a header in the form `Name: value`")]
    InvalidHeaderLine { variable: &'static str },
    #[error("set the environment variable {variable}, or `{setting}` in the provider's table in forkcast.toml")]
    MissingValue { variable: &'static str, setting: &'static str },
    #[error("{setting} may have only letters, digits and hyphens, as in us-east-1")]
    InvalidIdentifier { setting: &'static str },
    #[error("token_command must name a program")]
    EmptyTokenCommand,
    #[error("cannot read {path}, which SSL_CERT_FILE names: {cause}")]
    UnreadableCaBundle { path: String, cause: Arc<io::Error> },
    #[error("{path}, which SSL_CERT_FILE names, holds no certificates in PEM form")]
    EmptyCaBundle { path: String },
    #[error("cannot set up HTTPS ({cause}): install the system's CA certificates, or set SSL_CERT_FILE")]
    TlsSetup { cause: String },
}
