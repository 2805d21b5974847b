//! Credentials that expire: fetched from a command or a cloud's library, cached, and fetched again.

mod aws;
mod command;
mod headers;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub(crate) use aws::AwsScope;
use forkcast_core::Text;
use google_cloud_auth::credentials::{Builder, CacheableResource};
pub(crate) use headers::{EnvLookup, insert_header};
pub use headers::{HeaderError, expand_headers};
use reqwest::{
    Request, StatusCode,
    header::{AUTHORIZATION, HeaderMap},
};

/// The clouds' tools return their cached token until about five minutes before it expires.
const CACHE_DURATION: Duration = Duration::from_secs(240);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
/// The number of secrets that are kept for redaction. Any older one was replaced long ago.
const MAX_RETAINED_SECRETS: usize = 64;

/// Why no credentials were obtained. No variant holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CredentialError {
    /// The program is missing or is not executable.
    #[error("cannot run `{program}`: {cause}")]
    StartCommand { program: String, cause: Arc<std::io::Error> },
    /// The program exited with a non-zero status.
    #[error("`{program}` failed: {stderr}")]
    CommandFailed { program: String, stderr: String },
    /// The program's output is not in the `expected` format.
    #[error("`{program}` must print {expected}, and nothing else")]
    InvalidOutput { program: String, expected: &'static str },
    /// Google's library found no usable Application Default Credentials.
    #[error("{cause}")]
    Google { cause: String },
    /// The request cannot be signed with SigV4.
    #[error("cannot sign the request: {cause}")]
    Signing { cause: String },
    /// The source did not answer in time.
    #[error("no token arrived within {} s", FETCH_TIMEOUT.as_secs())]
    Timeout,
}

/// Where credentials come from, if not from an API key.
pub(crate) enum CredentialSource {
    /// The user's `token_command`, which prints a bearer token.
    TokenCommand(Vec<String>),
    /// The Azure CLI's command that prints a Microsoft Entra token.
    AzureCli(Vec<String>),
    /// Application Default Credentials.
    GoogleDefault,
    /// Access keys from the environment, or else from the AWS CLI, which resolves profiles, SSO and roles.
    Aws { scope: AwsScope, keys: Option<aws::AwsKeys> },
}

/// What authorizes a request.
enum Credential {
    Headers(HeaderMap),
    Aws { scope: AwsScope, keys: aws::AwsKeys },
}

/// A credential and the time at which it was fetched.
pub(crate) struct CachedCredential {
    credential: Credential,
    fetched_at: Instant,
}

/// Fetches credentials on demand. Concurrent callers share one fetch.
pub(crate) struct CredentialCache {
    pub source: CredentialSource,
    /// The environment variables that a command must not inherit.
    withheld_variables: Vec<String>,
    current: tokio::sync::Mutex<Option<Arc<CachedCredential>>>,
    secrets: Mutex<Vec<Text>>,
}

impl CredentialSource {
    pub fn from_aws_variables(scope: AwsScope, variables: EnvLookup) -> Self {
        Self::Aws { scope, keys: aws::AwsKeys::from_variables(variables) }
    }

    /// Returns what the user can do if these credentials are missing or refused.
    pub fn get_fix_hint(&self) -> &'static str {
        match self {
            Self::TokenCommand(_) => "Check the provider's token_command",
            Self::AzureCli(_) => {
                "Set AZURE_OPENAI_API_KEY, or run `az login` with an account that may use the resource"
            }
            Self::GoogleDefault => {
                "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`, with an account \
                 that may use Vertex AI in the project"
            }
            Self::Aws { .. } => {
                "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or log in with the AWS \
                 CLI, as an identity that may invoke the model"
            }
        }
    }

    /// Whether a response with `status` may mean that the credential has expired. AWS answers 403 in that case.
    pub fn may_have_expired(&self, status: StatusCode) -> bool {
        match self {
            Self::Aws { keys: Some(_), .. } => false,
            _ => matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN),
        }
    }

    async fn fetch_credential(&self, withheld_variables: &[String]) -> Result<Credential, CredentialError> {
        match self {
            Self::TokenCommand(arguments) | Self::AzureCli(arguments) => {
                let output = command::read_command_output(arguments, withheld_variables).await?;
                let token = output.trim().trim_start_matches("Bearer ");
                let mut headers = HeaderMap::new();
                let is_one_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
                if !is_one_word || insert_header(&mut headers, "authorization", &format!("Bearer {token}")).is_err() {
                    return Err(CredentialError::InvalidOutput {
                        program: arguments[0].clone(),
                        expected: "one token",
                    });
                }
                Ok(Credential::Headers(headers))
            }
            Self::GoogleDefault => fetch_google_headers().await.map(Credential::Headers),
            Self::Aws { scope, keys: Some(keys) } => Ok(Credential::Aws { scope: scope.clone(), keys: keys.clone() }),
            Self::Aws { scope, keys: None } => Ok(Credential::Aws {
                scope: scope.clone(),
                keys: aws::AwsKeys::export_from_cli(withheld_variables).await?,
            }),
        }
    }
}

impl CredentialCache {
    pub fn new(source: CredentialSource, withheld_variables: Vec<String>) -> Self {
        Self { source, withheld_variables, current: Default::default(), secrets: Mutex::default() }
    }

    /// Returns the cached credential, or fetches one if that is too old or is `rejected`.
    pub async fn get_credential(
        &self,
        rejected: Option<&Arc<CachedCredential>>,
    ) -> Result<Arc<CachedCredential>, CredentialError> {
        let mut current = self.current.lock().await;
        if let Some(cached) = &*current
            && cached.fetched_at.elapsed() < CACHE_DURATION
            && rejected.is_none_or(|rejected| !Arc::ptr_eq(rejected, cached))
        {
            return Ok(cached.clone());
        }
        let fetch =
            tokio::time::timeout(FETCH_TIMEOUT, Box::pin(self.source.fetch_credential(&self.withheld_variables)));
        let credential = fetch.await.map_err(|_| CredentialError::Timeout)??;
        let mut secrets = self.secrets.lock().expect("no holder panics");
        secrets.splice(0..0, credential.list_secrets());
        secrets.truncate(MAX_RETAINED_SECRETS);
        Ok(current.insert(Arc::new(CachedCredential { credential, fetched_at: Instant::now() })).clone())
    }

    /// Returns the secrets of the credentials that were fetched recently.
    pub fn list_secrets(&self) -> Vec<Text> {
        self.secrets.lock().expect("no holder panics").clone()
    }
}

impl Credential {
    fn list_secrets(&self) -> Vec<Text> {
        match self {
            Self::Headers(headers) => {
                let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
                value.map(|value| value.trim_start_matches("Bearer ").into()).into_iter().collect()
            }
            Self::Aws { keys, .. } => keys.list_secrets(),
        }
    }
}

impl CachedCredential {
    /// Adds the headers that authorize `request`, whose body must be in memory.
    pub fn authorize_request(&self, request: &mut Request) -> Result<(), CredentialError> {
        match &self.credential {
            Credential::Headers(headers) => {
                request.headers_mut().extend(headers.clone());
                Ok(())
            }
            Credential::Aws { scope, keys } => keys.sign_request(scope, request),
        }
    }
}

/// Returns the access token's header, and the quota project's if the credentials have one.
async fn fetch_google_headers() -> Result<HeaderMap, CredentialError> {
    let builder = Builder::default().with_scopes(["https://www.googleapis.com/auth/cloud-platform"]);
    let credentials = builder.build().map_err(|error| convert_google_error(&error))?;
    match credentials.headers(Default::default()).await.map_err(|error| convert_google_error(&error))? {
        CacheableResource::New { data, .. } => Ok(data),
        CacheableResource::NotModified => unreachable!("the request has no entity tag"),
    }
}

fn convert_google_error(error: &dyn std::error::Error) -> CredentialError {
    match error.source() {
        Some(source) => convert_google_error(source),
        None => CredentialError::Google { cause: format!("Application Default Credentials: {error}") },
    }
}
