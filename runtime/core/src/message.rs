//! The provider-independent message types that forkcast stores.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An immutable, reference-counted string that turns, branches and twins share without copying.
pub type Text = Arc<str>;

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    User(Text),
    Assistant(AssistantMessage),
    Tool(ToolResult),
    /// An image from the user or a tool. It belongs to the same turn as the user messages and tool results next to it.
    Image(Image),
}

/// An image in a model's input.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// Such as `image/png`. Empty if it is unknown, which is usual for a URL.
    pub media_type: Text,
    pub source: ImageSource,
}

/// Where an image's data is.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageSource {
    /// The encoded file, without a `data:` prefix.
    Base64(Text),
    /// An address that the provider fetches. forkcast never does.
    Url(Text),
}

impl Image {
    /// Converts a `data:` URL to inline data, and keeps any other `url` as it is.
    pub fn from_url(url: &str) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((media_type, data)) => {
                Self { media_type: media_type.into(), source: ImageSource::Base64(data.into()) }
            }
            None => Self { media_type: Text::default(), source: ImageSource::Url(url.into()) },
        }
    }

    /// Returns the image's address, or a `data:` URL for inline data.
    pub fn to_url(&self) -> Cow<'_, str> {
        match &self.source {
            ImageSource::Base64(data) => format!("data:{};base64,{data}", self.media_type).into(),
            ImageSource::Url(url) => Cow::Borrowed(url),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct AssistantMessage {
    pub text: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasoning: Vec<ReasoningBlock>,
    /// The order in which the model produced the other fields' contents. Empty for the usual order: all reasoning, one
    /// text, then the tool calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub block_order: Vec<BlockKind>,
}

/// An entry of [`AssistantMessage::block_order`]. Each consumes the next part of the field that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BlockKind {
    Reasoning,
    /// This many bytes of the text.
    Text(usize),
    ToolCall,
}

/// One content block of an [`AssistantMessage`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContentBlock<'a> {
    Reasoning(&'a ReasoningBlock),
    Text(&'a str),
    ToolCall(&'a ToolCall),
}

impl AssistantMessage {
    /// Returns every block, in the model's order. Content that `block_order` does not cover, as after an edit of
    /// `text`, follows in the usual order. No text block is empty.
    pub fn list_blocks(&self) -> Vec<ContentBlock<'_>> {
        let mut reasoning = self.reasoning.iter().map(ContentBlock::Reasoning);
        let mut tool_calls = self.tool_calls.iter().map(ContentBlock::ToolCall);
        let mut text = &*self.text;
        let mut blocks = Vec::new();
        for kind in &self.block_order {
            match kind {
                BlockKind::Reasoning => blocks.extend(reasoning.next()),
                BlockKind::ToolCall => blocks.extend(tool_calls.next()),
                BlockKind::Text(byte_count) => {
                    let (block, rest) = text.split_at(text.floor_char_boundary(*byte_count));
                    blocks.push(ContentBlock::Text(block));
                    text = rest;
                }
            }
        }
        blocks.extend(reasoning.chain([ContentBlock::Text(text)]).chain(tool_calls));
        blocks.retain(|block| *block != ContentBlock::Text(""));
        blocks
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub id: Text,
    pub name: Text,
    /// The arguments as the model generated them, so possibly invalid JSON.
    pub arguments: Text,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ToolResult {
    pub call_id: Text,
    pub name: Text,
    pub text: Text,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

/// Reasoning or another opaque block. It must be sent back unchanged to the model that produced it, and never to
/// another.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ReasoningBlock {
    /// The `provider/model` that produced it.
    pub origin: Text,
    /// The block in the provider's JSON format.
    pub block: Text,
    /// For a signed block, a hash of the system prompt, tools and messages that preceded it. The block is sent back
    /// only after the same prefix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix_hash: Option<u64>,
}

impl Message {
    pub fn new_user(text: impl Into<Text>) -> Self {
        Self::User(text.into())
    }

    pub fn new_assistant(text: impl Into<Text>) -> Self {
        Self::Assistant(AssistantMessage { text: text.into(), ..AssistantMessage::default() })
    }

    /// Returns the message's text, which is empty for an image.
    pub fn get_text(&self) -> &Text {
        static EMPTY_TEXT: LazyLock<Text> = LazyLock::new(Text::default);
        match self {
            Self::Image(_) => &EMPTY_TEXT,
            Self::User(text) => text,
            Self::Assistant(assistant) => &assistant.text,
            Self::Tool(result) => &result.text,
        }
    }
}
