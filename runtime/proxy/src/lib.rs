//! The server side of the model protocols, for programs that forkcast records. The caller decides how each call is
//! answered, and stores it.
//!
//! | Module | Responsibility |
//! |---|---|
//! | `server`, `route` | [`ProxyServer`] authenticates, decompresses and routes a program's HTTP requests |
//! | `request`, `json_body`, `token_bound` | [`ProgramRequest`], whose body is scanned once and never copied |
//! | `responder`, `relay` | [`Responder`] sends a stored response, or passes an upstream's through |
//! | `connection` | [`ProgramConnection`] streams a live call's response, through all the attempts at the call |
//! | `response`, `error_response`, `metering` | [`RecordedResponse`], errors in each protocol, and token usage |
//! | `segments` | The hashes of a body's parts, and [`RequestRedactor`] |
//! | `storage`, `json_text` | Store a growing history once, in a form that the journal deduplicates |
//! | `matching`, `workspace_path` | Exact request matching, and the first difference between two requests |
//! | `path_rewrite` | Replaces the workspace path in a response, whole or as it streams |
//! | `history` | [`ResponseHistory`]: the server-side state and reasoning that later requests refer to |
//! | `edits` | Changes a request in its own protocol |
//! | `decode`, `encode` | Translates a request into forkcast's types, and a reply into the program's protocol |

mod connection;
mod decode;
mod edits;
mod encode;
mod error;
mod error_response;
mod history;
mod json_body;
mod json_text;
mod matching;
mod metering;
mod path_rewrite;
mod relay;
mod request;
mod responder;
mod response;
mod route;
mod segments;
mod server;
mod storage;
mod token_bound;
mod workspace_path;

pub use connection::{DeliveryOutcome, ProgramConnection};
pub use decode::LatestMessages;
pub use edits::RequestEdits;
pub use encode::TranslatedStream;
pub use error::{RequestError, StorageError, TranslationError};
pub use history::{ResponseHistory, ResponseOrigin};
pub use matching::{Difference, RequestKey, RequestMatcher};
pub use metering::ResponseMetrics;
pub use path_rewrite::PathMapping;
pub use relay::{Redactor, read_response};
pub use request::ProgramRequest;
pub use responder::Responder;
pub use response::RecordedResponse;
pub use route::Route;
pub use segments::RequestRedactor;
pub use server::{ProxyEvent, ProxyServer};
pub use storage::{RequestArchive, RequestEncoder, StoredRequest};
