//! Clients for model providers' HTTP APIs, and model prices. Requests, replies and settings are in `forkcast_core`.
//!
//! | Module | Responsibility |
//! |---|---|
//! | `provider`, `setup_error` | Resolves presets, settings and the environment into a base URL, headers and credentials |
//! | `auth` | Fetches and refreshes tokens, and signs requests for AWS |
//! | `http_client` | Builds a provider's HTTP client |
//! | `endpoint` | [`Endpoint`] sends one request and reads its response |
//! | `negotiation`, `workaround` | Adapts a request to what its model accepts |
//! | `continuation` | Builds the request for the rest of a paused reply, and joins the parts |
//! | `model_family`, `schema_dialect` | The settings and the JSON Schema subset that each model family accepts |
//! | `context_window` | Refuses a request that a server would truncate without an error |
//! | `history` | Normalizes a message history into one that every API accepts |
//! | `wire` | Encodes and decodes the formats of each API |
//! | `sse`, `reply_builder` | Parses a byte stream into events, and accumulates events into a reply |
//! | `decoder`, `response_reader` | [`ReplyDecoder`] decodes a response's bytes; the reader classifies its failures |
//! | `reasoning` | Removes the reasoning that a model writes into its reply's text |
//! | `classify`, `error_builder` | Classifies a provider's error, and builds a `CallError` that states the fix |
//! | `retry` | The retry policy: `Retry-After`, and exponential backoff with jitter |
//! | `price` | [`ModelMetadata`]: a model's prices and token limits |

mod auth;
mod classify;
mod context_window;
mod continuation;
mod decoder;
mod endpoint;
mod error_builder;
mod history;
mod http_client;
mod model_family;
mod negotiation;
mod price;
mod provider;
mod reasoning;
mod reply_builder;
mod response_reader;
mod retry;
mod schema_dialect;
mod setup_error;
mod sse;
mod wire;
mod workaround;

pub use auth::{CredentialError, HeaderError, expand_headers};
pub use continuation::{build_continuation_request, discard_continuation, join_replies};
pub use decoder::{DecodeError, ReplyDecoder, ResponseDecoder};
pub use endpoint::Endpoint;
pub use error_builder::format_root_cause;
pub use http_client::is_loopback_url;
pub use model_family::ModelSettings;
pub use price::{ModelMetadata, PRICE_LIST_URL, PriceCatalogue, PriceListError};
pub use provider::{ModelRoute, is_ollama_hosted, list_custom_header_secrets, list_key_variables};
pub use reasoning::strip_reasoning;
pub use retry::{compute_rate_limit_delay, compute_retry_delay, get_retry_after, parse_retry_after};
pub use setup_error::{ProviderSettingError, ProviderSetupError};
pub use sse::SseParser;
pub use wire::MIN_OUTPUT_TOKENS;
