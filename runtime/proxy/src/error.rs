//! Why a request is refused, cannot be translated, or cannot be restored.

use forkcast_core::ErrorCode;

/// Why the proxy refused a program's request. Nothing was sent upstream.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    #[error(
        "the request does not have this run's API key. Let the program read its key from OPENAI_API_KEY, \
         ANTHROPIC_API_KEY or GEMINI_API_KEY, which forkcast sets, and do not let a .env file override them"
    )]
    WrongKey,
    #[error("WebSocket connections cannot be recorded. Configure the program's SDK to use HTTP")]
    WebSocket,
    #[error(
        "`{method} {path}` cannot be metered or replayed. forkcast records Chat Completions, Responses, Messages, \
         generateContent and embeddings. Give the client that makes this call its own base URL and key"
    )]
    UnsupportedEndpoint { method: String, path: String },
    #[error("a background response cannot be metered or replayed. Remove `background` from the request")]
    BackgroundResponse,
    #[error("the request body exceeds {limit_mib} MiB. Send a shorter history or smaller files")]
    TooLarge { limit_mib: usize },
    #[error("Content-Encoding `{encoding}` is not supported. Use gzip, deflate, zstd or no compression")]
    UnsupportedEncoding { encoding: String },
    #[error("the request body cannot be read: {cause}. Check its Content-Length and Content-Encoding")]
    UnreadableBody { cause: String },
    #[error("the request body is not a JSON object: {cause}. Send one JSON object in UTF-8")]
    MalformedBody { cause: String },
    #[error("the request has no `model`. Set it to a model's name, as a string")]
    MissingModel,
}

impl RequestError {
    /// Returns the HTTP status that the program receives.
    pub fn get_status(&self) -> u16 {
        match self {
            Self::WrongKey => 401,
            Self::UnsupportedEndpoint { .. } => 404,
            Self::TooLarge { .. } => 413,
            Self::UnsupportedEncoding { .. } => 415,
            _ => 400,
        }
    }
}

impl ErrorCode for RequestError {
    fn error_code(&self) -> &'static str {
        "program_request_refused"
    }
}

/// Why a call cannot be given to a twin's model. This is a fault of the setup, not of the twin.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TranslationError {
    #[error(
        "the program's request uses {feature}, which cannot be translated to another protocol. Give the twin a model \
         on the program's own protocol"
    )]
    Unsupported { feature: String },
    #[error("the program's request is not valid in its protocol: {cause}. Correct the request in the program")]
    InvalidRequest { cause: String },
    #[error(
        "the program's request refers to `{id}`, which the provider stores and this run did not create. Make the \
         program send that history in the request"
    )]
    UnknownReference { id: String },
    #[error(
        "the program keeps its history in a `conversation` on the provider, which a fork cannot rewind. Make the \
         program use `previous_response_id`, or send the history in the request"
    )]
    StoredConversation,
    #[error(
        "the model called `{tool}` with arguments that are not a JSON object, which the program's protocol cannot \
         express. Give the twin a model on the program's own protocol"
    )]
    InvalidToolArguments { tool: String },
}

impl From<serde_json::Error> for TranslationError {
    fn from(error: serde_json::Error) -> Self {
        Self::InvalidRequest { cause: error.to_string() }
    }
}

impl ErrorCode for TranslationError {
    fn error_code(&self) -> &'static str {
        "untranslatable_request"
    }
}

/// Why a stored call cannot be restored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("a recorded request refers to an earlier one that the journal does not have. Record the program again")]
    MissingRequest,
    #[error("a recorded call cannot be read: {cause}. Record the program again")]
    Unreadable { cause: String },
}

impl StorageError {
    pub(crate) fn from_cause(cause: impl ToString) -> Self {
        Self::Unreadable { cause: cause.to_string() }
    }
}

impl ErrorCode for StorageError {
    fn error_code(&self) -> &'static str {
        "damaged_recording"
    }
}
