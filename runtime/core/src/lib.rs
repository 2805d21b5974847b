//! Types and helpers that several forkcast crates share. This crate depends on no other forkcast crate.
//!
//! | Module | Contents |
//! |---|---|
//! | `message` | [`Text`] and [`Message`], the provider-independent history |
//! | `shared_prefix_vec` | [`SharedPrefixVec`], which lets twins share a history without copying it |
//! | `call` | [`Request`], [`Reply`] and [`CallError`] of one model call |
//! | `digest`, `token_bound` | A request's stored hash, and an upper bound on its tokens |
//! | `call_settings` | [`CallSettings`] and [`Caps`] |
//! | `output_schema` | [`validate_reply`], for the `schema` setting |
//! | `provider_settings`, `price`, `tool_settings` | Tables of `forkcast.toml` that several crates read |
//! | [`secret_variables`] | Detection of secrets in environment variables, and `$NAME` expansion |
//! | `error_code` | [`ErrorCode`], the stable identifier of an error |
//! | `excluded_path` | [`ExcludedPath`], which a workspace snapshot leaves out |
//! | `atomic_write`, `paths` | [`write_atomically`] and [`normalize_path`] |
//! | `bom`, `closest_match`, `truncate` | [`strip_bom`], [`find_closest_match`] and [`truncate_middle`] |

pub use atomic_write::{Durability, write_atomically};
pub use bom::strip_bom;
pub use call::{CallError, FinishReason, Omission, Reply, Request, ToolChoice, ToolSpec, Usage};
pub use call_settings::{CallSettings, Caps, OnLength};
pub use closest_match::find_closest_match;
pub use error_code::ErrorCode;
pub use excluded_path::{ExcludedPath, ExclusionReason};
pub use message::{
    AssistantMessage, BlockKind, ContentBlock, Image, ImageSource, Message, ReasoningBlock, Text, ToolCall, ToolResult,
};
pub use output_schema::{InvalidSchemaError, SchemaViolation, check_schema, strip_code_fence, validate_reply};
pub use paths::{get_user_config_directory, normalize_path};
pub use price::{Price, PriceTier};
pub use provider_settings::{Api, MaxTokensField, ProviderSettings, split_model_id};
pub use secret_variables::{UnsetVariableError, expand_variables, find_variable_references, is_key_like};
pub use shared_prefix_vec::SharedPrefixVec;
pub use tool_settings::{McpServerSettings, SandboxSettings};
pub use truncate::{find_truncated_tail, join_head_and_tail, truncate_middle};

mod atomic_write;
mod bom;
mod call;
mod call_settings;
mod closest_match;
mod digest;
mod error_code;
mod excluded_path;
mod message;
mod output_schema;
mod paths;
mod price;
mod provider_settings;
pub mod secret_variables;
mod shared_prefix_vec;
mod token_bound;
mod tool_settings;
mod truncate;
