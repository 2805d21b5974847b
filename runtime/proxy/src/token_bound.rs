//! An upper bound on a request's input tokens. No tokenizer produces more than one token per byte.

use std::sync::LazyLock;

use forkcast_core::{Image, Message, Request};
use regex::bytes::Regex;
use serde_json::Value;

use crate::{
    json_body::{get_field, list_items, to_snake_case},
    request::ProgramRequest,
    route::Route,
};

/// The chat template, a hosted model's own system prompt, and the provider's instructions on output formats and tools.
const PREAMBLE_TOKENS: u64 = 768;
const TOOL_PREAMBLE_TOKENS: u64 = 1536;
/// Fields that make the provider add input of its own.
const SERVER_INPUT_FIELDS: [&str; 7] =
    ["conversation", "prompt", "cachedContent", "cached_content", "mcp_servers", "web_search_options", "container"];

/// Occurs in every history item that has an image, a file or a reference. Other items are not parsed.
static ATTACHMENT_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"image["_/]|"document"|"file[_D"]|"input_file"|"inline[_D]|_url"|"item_reference""#)
        .expect("the pattern is valid")
});

/// What a history holds besides text.
#[derive(Default)]
struct AttachmentSummary {
    image_count: usize,
    /// The length of the images' JSON, which is not billed as text.
    image_bytes: u64,
    has_unsized_item: bool,
}

impl ProgramRequest {
    /// Returns an upper bound on the tokens of the input that the body contains. See also
    /// [`Self::has_unbounded_input`] and [`Self::get_previous_response_id`].
    pub fn compute_token_bound(&self) -> u64 {
        let body_bytes = self.get_body().len() as u64;
        if self.get_route() == Route::Embed {
            return body_bytes;
        }
        let attachments = self.find_attachments();
        let images = Request {
            model: self.format_model_id().into(),
            messages: vec![Message::Image(Image::from_url("")); attachments.image_count].into(),
            ..Request::default()
        };
        let has_tools = self.body.fields.iter().any(|field| field.name == "tools");
        let preamble = if has_tools { TOOL_PREAMBLE_TOKENS } else { PREAMBLE_TOKENS };
        body_bytes.saturating_sub(attachments.image_bytes) + images.compute_input_token_bound() + preamble
    }

    /// Whether the provider adds input that the body does not bound: a document, a stored item, the results of a
    /// server-side tool, or several passes of the model.
    pub fn has_unbounded_input(&self) -> bool {
        SERVER_INPUT_FIELDS.iter().any(|name| !self.body.parse_field(name).is_null())
            || list_items(&self.body.parse_field("tools")).iter().any(is_server_tool)
            || self.body.parse_field("reasoning")["mode"] == "pro"
            || self.find_attachments().has_unsized_item
    }

    fn find_attachments(&self) -> AttachmentSummary {
        let mut attachments = AttachmentSummary::default();
        for range in self.body.fields.iter().flat_map(|field| field.items.iter().flatten()) {
            let item = self.body.get_slice(range);
            if ATTACHMENT_MARKER.is_match(item)
                && let Ok(item) = serde_json::from_slice(item)
            {
                attachments.add_value(&item);
            }
        }
        attachments
    }
}

impl AttachmentSummary {
    fn add_value(&mut self, value: &Value) {
        let kind = value["type"].as_str().unwrap_or_default();
        let blob = ["inlineData", "fileData"].map(|name| get_field(value, name)).into_iter().find(|v| v.is_object());
        let media_type = blob.and_then(|blob| get_field(blob, "mimeType").as_str()).unwrap_or_default();
        if matches!(kind, "image" | "image_url" | "input_image") || media_type.starts_with("image/") {
            self.image_count += 1;
            self.image_bytes += count_longest_string_bytes(value);
        } else if blob.is_some() || matches!(kind, "document" | "file" | "input_file" | "video_url" | "item_reference")
        {
            self.has_unsized_item = true;
        } else {
            // Only these fields hold content. A tool call's arguments are text, whatever their shape.
            let children = [&value["content"], &value["output"], &get_field(value, "functionResponse")["parts"]];
            for child in children.into_iter().chain([&value["parts"]]).flat_map(list_items) {
                if child.is_object() {
                    self.add_value(child);
                }
            }
        }
    }
}

/// Returns the length of an image part's data or URL.
fn count_longest_string_bytes(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Object(fields) => fields.values().map(count_longest_string_bytes).max().unwrap_or(0),
        _ => 0,
    }
}

/// Whether the provider defines or runs `tool`.
fn is_server_tool(tool: &Value) -> bool {
    match tool["type"].as_str() {
        Some(kind) => !matches!(kind, "function" | "custom" | "namespace"),
        None if tool.get("name").or(tool.get("function")).is_some() => false,
        None => tool.as_object().into_iter().flatten().any(|(name, _)| to_snake_case(name) != "function_declarations"),
    }
}
