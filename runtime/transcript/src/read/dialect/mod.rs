//! Messages as providers and frameworks write them. Every importer reads its messages here.
//!
//! - `speaker`: who wrote a message
//! - `content`: its blocks of text, images, calls and results
//! - `ui_tool`: the Vercel AI SDK's tool parts
//! - `message`: one message or Responses item
//! - `tools`: tool definitions
//! - `builder`: a conversation from its messages
//! - `exchange`: the messages of a model call's request and response

mod builder;
mod content;
mod exchange;
mod message;
mod speaker;
mod tools;
mod ui_tool;

pub(super) use builder::ConversationBuilder;
pub(crate) use content::read_plain_text;
pub(super) use content::{decode_block_list, read_result_text};
pub(super) use exchange::ModelCall;
pub(super) use message::{CONTENT_FIELDS, ParsedMessage, is_explained_field, parse_message};
pub(super) use speaker::SPEAKER_FIELDS;
pub(crate) use speaker::Speaker;
pub(super) use tools::read_tool_definitions;
