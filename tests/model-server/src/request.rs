//! Parses a request in any protocol into one common representation.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, Uri};
use serde_json::Value;

use crate::estimate_tokens;

/// The token overhead that a chat template adds to each message.
const TOKENS_PER_MESSAGE: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
    Gemini,
    Ollama,
}

#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    /// The zero-based position of this request in arrival order.
    pub index: usize,
    /// The client's TCP port. Equal for requests on the same connection.
    pub client_port: u16,
    pub protocol: Protocol,
    /// The URL path, including the query string.
    pub path: String,
    pub model: String,
    /// The system prompt, or an empty string if there is none.
    pub system: String,
    pub messages: Vec<ReceivedMessage>,
    /// The names of the tools that the request defines.
    pub tools: Vec<String>,
    pub max_output_tokens: Option<u64>,
    /// The HTTP headers, keyed by lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The input tokens that the server bills for this request.
    pub input_tokens: u64,
    /// The validation error, if the server responded with 400 without calling the script.
    pub rejection: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    User,
    Assistant,
    /// A tool result. The message's `text` holds its content.
    Tool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReceivedMessage {
    pub role: Role,
    /// The text content. Multiple blocks are joined by a blank line.
    pub text: String,
    pub tool_calls: Vec<ReceivedToolCall>,
    pub tool_result: Option<ReceivedToolResult>,
    /// The reasoning blocks from [`crate::mock_response::MockResponse::with_reasoning`] that the client sent back.
    pub reasoning: Vec<String>,
    /// The address of each image, as a `data:` URL if it is inline. Ollama's have no media type.
    pub images: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReceivedToolCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReceivedToolResult {
    pub call_id: String,
    /// Whether the result is marked as an error. Only the Anthropic and Gemini protocols have this flag.
    pub is_error: bool,
}

impl Protocol {
    /// The hosted APIs' protocols.
    pub const ALL: [Self; 4] = [Self::OpenAiChat, Self::OpenAiResponses, Self::Anthropic, Self::Gemini];

    /// Returns the protocol's `api` value in forkcast.toml.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::OpenAiChat => "openai-chat",
            Self::OpenAiResponses => "openai-responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Ollama => "ollama",
        }
    }

    pub(crate) fn from_path(path: &str) -> Option<Self> {
        match path {
            "/v1/chat/completions" => Some(Self::OpenAiChat),
            "/v1/responses" => Some(Self::OpenAiResponses),
            "/v1/messages" => Some(Self::Anthropic),
            "/api/chat" => Some(Self::Ollama),
            _ => parse_gemini_model(path).map(|_| Self::Gemini),
        }
    }
}

fn parse_gemini_model(path: &str) -> Option<&str> {
    let method = path.strip_prefix("/v1/models/").or(path.strip_prefix("/v1beta/models/"))?;
    method.strip_suffix(":streamGenerateContent").or(method.strip_suffix(":generateContent"))
}

pub(crate) fn as_array_or_empty(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn to_string_or_empty(value: &Value) -> String {
    value.as_str().unwrap_or("").to_owned()
}

/// Returns `content` if it is a string, and otherwise the joined texts of its blocks.
fn extract_text(content: &Value) -> String {
    let blocks = as_array_or_empty(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().map_or_else(|| blocks.collect::<Vec<_>>().join("\n\n"), str::to_owned)
}

impl ReceivedRequest {
    /// Returns the text of the last message, which may be a tool result.
    pub fn get_last_text(&self) -> &str {
        self.messages.last().map_or("", |message| &message.text)
    }

    /// Returns the system prompt and the text of every message, joined by newlines.
    pub fn get_all_text(&self) -> String {
        let texts = self.messages.iter().map(|message| message.text.as_str());
        [self.system.as_str()].into_iter().chain(texts).collect::<Vec<_>>().join("\n")
    }

    /// Returns the JSON Schema that the request asks the server to enforce, in any protocol.
    pub fn get_reply_schema(&self) -> Option<Value> {
        let pointers = [
            "/response_format/json_schema/schema",
            "/text/format/schema",
            "/output_config/format/schema",
            "/generationConfig/responseJsonSchema",
            "/format",
        ];
        let body = self.parse_body();
        pointers.iter().find_map(|pointer| body.pointer(pointer)).cloned()
    }

    /// Parses the body as JSON. Returns null if it is invalid.
    pub fn parse_body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub(crate) fn from_http(protocol: Protocol, uri: &Uri, headers: &HeaderMap, body: String, json: &Value) -> Self {
        let header_text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
        let limit_pointers = [
            "/max_tokens",
            "/max_completion_tokens",
            "/max_output_tokens",
            "/generationConfig/maxOutputTokens",
            "/options/num_predict",
        ];
        let mut request = Self {
            index: 0,
            client_port: 0,
            protocol,
            path: uri.to_string(),
            model: parse_gemini_model(uri.path()).map_or_else(|| to_string_or_empty(&json["model"]), str::to_owned),
            system: String::new(),
            messages: Vec::new(),
            tools: get_tool_definitions(protocol, json).iter().map(|tool| to_string_or_empty(&tool["name"])).collect(),
            max_output_tokens: limit_pointers.iter().find_map(|field| json.pointer(field)?.as_u64()),
            headers: headers.iter().map(|(name, value)| (name.to_string(), header_text(value.as_bytes()))).collect(),
            body,
            input_tokens: 0,
            rejection: None,
        };
        match protocol {
            Protocol::OpenAiChat | Protocol::Ollama => request.parse_chat(json),
            Protocol::OpenAiResponses => request.parse_responses(json),
            Protocol::Anthropic => request.parse_anthropic(json),
            Protocol::Gemini => request.parse_gemini(json),
        }
        let tool_bytes: usize = as_array_or_empty(&json["tools"]).iter().map(|tool| tool.to_string().len()).sum();
        let message_tokens: u64 = request.messages.iter().map(ReceivedMessage::count_tokens).sum();
        request.input_tokens = estimate_tokens(request.system.len() + tool_bytes) + message_tokens;
        request
    }

    fn push_tool_result(&mut self, call_id: &Value, text: String, is_error: bool) {
        let tool_result = Some(ReceivedToolResult { call_id: to_string_or_empty(call_id), is_error });
        self.messages.push(ReceivedMessage { role: Role::Tool, text, tool_result, ..ReceivedMessage::default() });
    }

    fn parse_chat(&mut self, json: &Value) {
        for message in as_array_or_empty(&json["messages"]) {
            let content_text = extract_text(&message["content"]);
            match message["role"].as_str() {
                Some("system" | "developer") => self.system = content_text,
                Some("tool") => self.push_tool_result(&message["tool_call_id"], content_text, false),
                _ => {
                    let calls = as_array_or_empty(&message["tool_calls"]).iter();
                    self.messages.push(ReceivedMessage {
                        tool_calls: calls
                            .map(|tool_call| parse_tool_call(&tool_call["id"], &tool_call["function"], "arguments"))
                            .collect(),
                        reasoning: [
                            "/reasoning_content",
                            "/thinking",
                            "/tool_calls/0/extra_content/google/thought_signature",
                        ]
                        .iter()
                        .filter_map(|pointer| message.pointer(pointer)?.as_str())
                        .map(str::to_owned)
                        .collect(),
                        ..ReceivedMessage::new(message, "content")
                    });
                }
            }
        }
    }

    fn parse_responses(&mut self, json: &Value) {
        self.system = to_string_or_empty(&json["instructions"]);
        if let Some(content_text) = json["input"].as_str() {
            self.messages.push(ReceivedMessage { text: content_text.into(), ..ReceivedMessage::default() });
        }
        for item in as_array_or_empty(&json["input"]) {
            match (item["type"].as_str(), item["role"].as_str()) {
                (Some("function_call_output"), _) => {
                    self.push_tool_result(&item["call_id"], extract_text(&item["output"]), false)
                }
                (Some("function_call"), _) => self.get_or_insert_assistant_message().tool_calls.push(parse_tool_call(
                    &item["call_id"],
                    item,
                    "arguments",
                )),
                (Some("reasoning"), _) => self
                    .get_or_insert_assistant_message()
                    .reasoning
                    .push(to_string_or_empty(&item["encrypted_content"])),
                (_, Some("system" | "developer")) => self.system = extract_text(&item["content"]),
                (_, Some("assistant")) => {
                    self.get_or_insert_assistant_message().text += &extract_text(&item["content"])
                }
                _ => self.messages.push(ReceivedMessage::new(item, "content")),
            }
        }
    }

    /// Returns the trailing assistant message, appending one if needed. Consecutive Responses items are merged into it.
    fn get_or_insert_assistant_message(&mut self) -> &mut ReceivedMessage {
        if self.messages.last().is_none_or(|last| last.role != Role::Assistant) {
            self.messages.push(ReceivedMessage { role: Role::Assistant, ..ReceivedMessage::default() });
        }
        self.messages.last_mut().expect("an assistant message was pushed above")
    }

    fn parse_anthropic(&mut self, json: &Value) {
        self.system = extract_text(&json["system"]);
        for turn in as_array_or_empty(&json["messages"]) {
            let mut message = ReceivedMessage::new(turn, "content");
            let count_before = self.messages.len();
            for block in as_array_or_empty(&turn["content"]) {
                match block["type"].as_str() {
                    Some("tool_use") => message.tool_calls.push(parse_tool_call(&block["id"], block, "input")),
                    Some("thinking") => message.reasoning.push(to_string_or_empty(&block["signature"])),
                    Some("tool_result") => {
                        self.push_tool_result(
                            &block["tool_use_id"],
                            extract_text(&block["content"]),
                            block["is_error"] == true,
                        );
                    }
                    _ => {}
                }
            }
            self.push_unless_only_tool_results(message, count_before);
        }
    }

    fn parse_gemini(&mut self, json: &Value) {
        self.system = extract_text(&json["systemInstruction"]["parts"]);
        for turn in as_array_or_empty(&json["contents"]) {
            let mut message = ReceivedMessage::new(turn, "parts");
            let count_before = self.messages.len();
            for part in as_array_or_empty(&turn["parts"]) {
                let signature = part["thoughtSignature"].as_str().filter(|text| !text.starts_with("skip_thought"));
                message.reasoning.extend(signature.map(str::to_owned));
                if let Some(function) = part.get("functionCall") {
                    message.tool_calls.push(parse_tool_call(&function["id"], function, "args"));
                }
                if let Some(result) = part.get("functionResponse") {
                    let error = result["response"].get("error");
                    let content_text = to_string_or_empty(error.unwrap_or(&result["response"]["output"]));
                    self.push_tool_result(&result["id"], content_text, error.is_some());
                }
            }
            self.push_unless_only_tool_results(message, count_before);
        }
    }

    fn push_unless_only_tool_results(&mut self, message: ReceivedMessage, count_before: usize) {
        if self.messages.len() == count_before || !message.text.is_empty() || !message.images.is_empty() {
            self.messages.push(message);
        }
    }
}

impl ReceivedMessage {
    fn new(turn: &Value, content_field: &str) -> Self {
        let (role, content) = (&turn["role"], &turn[content_field]);
        let images = as_array_or_empty(content).iter().chain(as_array_or_empty(&turn["images"]));
        let role = if role == "assistant" || role == "model" { Role::Assistant } else { Role::User };
        Self { role, text: extract_text(content), images: images.filter_map(parse_image).collect(), ..Self::default() }
    }

    fn count_tokens(&self) -> u64 {
        let call_bytes: usize = self.tool_calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
        TOKENS_PER_MESSAGE + estimate_tokens(self.text.len() + call_bytes)
    }
}

/// Returns the address of `part` if it is an image in any protocol.
fn parse_image(part: &Value) -> Option<String> {
    let find_text = |pointers: &[&str]| pointers.iter().find_map(|pointer| part.pointer(pointer)?.as_str());
    let Some(data) = find_text(&["", "/source/data", "/inlineData/data"]) else {
        return find_text(&["/image_url", "/image_url/url", "/source/url", "/fileData/fileUri"]).map(str::to_owned);
    };
    let media_type = find_text(&["/source/media_type", "/inlineData/mimeType"]).unwrap_or("");
    Some(format!("data:{media_type};base64,{data}"))
}

fn parse_tool_call(id: &Value, function: &Value, arguments_field: &str) -> ReceivedToolCall {
    let arguments = &function[arguments_field];
    let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
    ReceivedToolCall { id: to_string_or_empty(id), name: to_string_or_empty(&function["name"]), arguments }
}

/// Returns the objects in `json` that hold each tool's name and schema.
pub(crate) fn get_tool_definitions(protocol: Protocol, json: &Value) -> Vec<&Value> {
    let tools = as_array_or_empty(&json["tools"]).iter();
    match protocol {
        Protocol::OpenAiChat | Protocol::Ollama => tools.map(|tool| &tool["function"]).collect(),
        Protocol::OpenAiResponses | Protocol::Anthropic => tools.collect(),
        Protocol::Gemini => tools.flat_map(|tool| as_array_or_empty(&tool["functionDeclarations"])).collect(),
    }
}
