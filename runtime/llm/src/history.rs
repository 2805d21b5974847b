//! Normalizes any message history into one that every API accepts.
//!
//! The history starts and ends with a user message, no text is blank, and every tool call has a unique ASCII id, an
//! object as its arguments, and its result directly after it. A repair depends only on what precedes the next reply, so
//! a growing history keeps its prefix, and with it the provider's cache.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet, VecDeque},
};

use forkcast_core::{AssistantMessage, ContentBlock, Image, Message, ReasoningBlock, Request, ToolCall, ToolResult};
use serde_json::{Map, Value, value::RawValue};
use xxhash_rust::xxh3::Xxh3Default;

const OPENING_PROMPT: &str = "Begin.";
const CONTINUE_PROMPT: &str = "Continue.";
const MISSING_RESULT_TEXT: &str = "The call was not run.";
const EMPTY_RESULT_TEXT: &str = "(no output)";
pub(crate) const IMAGE_PLACEHOLDER: &str = "[An image was omitted.]";
const MAX_ID_BYTES: usize = 40;
const MAX_NAME_BYTES: usize = 64;

pub(crate) struct HistoryPart<'a> {
    pub is_from_user: bool,
    pub content: PartContent<'a>,
    /// Whether this part ends a prefix that other requests are likely to share.
    pub is_prefix_end: bool,
}

pub(crate) enum PartContent<'a> {
    Text(Cow<'a, str>),
    Image(&'a Image),
    Reasoning(&'a RawValue),
    Call { id: Cow<'a, str>, name: Cow<'a, str>, arguments: &'a RawValue },
    Result { id: Cow<'a, str>, name: Cow<'a, str>, text: &'a str, is_error: bool },
}

pub(crate) struct NormalizedHistory<'a> {
    request: &'a Request,
    parts: Vec<HistoryPart<'a>>,
    used_ids: HashSet<Cow<'a, str>>,
    /// Index in `parts` where the current run of assistant parts starts.
    assistant_start: usize,
    /// Has hashed the system prompt, the tools and `hashed_part_count` parts. Created on first use.
    prefix_hasher: Option<Box<Xxh3Default>>,
    hashed_part_count: usize,
}

impl<'a> NormalizedHistory<'a> {
    pub fn from_request(request: &'a Request) -> Self {
        let parts = Vec::with_capacity(request.messages.len() + 2);
        let mut history = Self {
            request,
            parts,
            used_ids: HashSet::new(),
            assistant_start: 0,
            prefix_hasher: None,
            hashed_part_count: 0,
        };
        let mut messages_seen = 0;
        let mut shared_part_count = 0;
        // Each exchange is at most one reply, then everything up to the next.
        let messages: Vec<&Message> = request.messages.iter().collect();
        for exchange in messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_))) {
            let mut paired = Vec::new();
            for (index, message) in exchange.iter().enumerate() {
                match message {
                    Message::Assistant(assistant) => paired = history.add_reply(assistant, exchange),
                    Message::User(text) => history.add_text(true, Cow::Borrowed(text)),
                    Message::Image(image) => history.add_part(true, PartContent::Image(image)),
                    Message::Tool(_) if paired.get(index) == Some(&true) => {}
                    Message::Tool(result) => {
                        history.add_text(true, format!("[Result of {}]\n{}", result.name, result.text).into());
                    }
                }
                messages_seen += 1;
                if messages_seen <= request.shared_messages {
                    shared_part_count = history.parts.len();
                }
            }
        }
        match history.parts.last() {
            None => history.add_text(true, OPENING_PROMPT.into()),
            Some(last) if !last.is_from_user => history.add_text(true, CONTINUE_PROMPT.into()),
            Some(_) => {}
        }
        for count in [shared_part_count, history.parts.len()] {
            if let Some(last) = history.parts[..count].last_mut() {
                last.is_prefix_end = true;
            }
        }
        history
    }

    /// Returns the parts grouped by speaker, alternating between user and assistant. Tool results come first in their
    /// turns.
    pub fn iter_turns(&self) -> impl Iterator<Item = &[HistoryPart<'a>]> {
        self.parts.chunk_by(|one, next| one.is_from_user == next.is_from_user)
    }

    /// Hashes the system prompt, the tools and the parts so far. Stored reasoning blocks hold this value.
    pub fn compute_prefix_hash(&mut self) -> u64 {
        let hasher = self.prefix_hasher.get_or_insert_with(|| {
            let mut hasher = Box::<Xxh3Default>::default();
            let Request { system, tools, .. } = self.request;
            let basis = Request { system: system.clone(), tools: tools.clone(), ..Request::default() };
            hasher.update(&basis.compute_digest().to_le_bytes());
            hasher
        });
        for part in &self.parts[self.hashed_part_count..] {
            let fields: &[&str] = match &part.content {
                PartContent::Text(text) => &[if part.is_from_user { "user" } else { "assistant" }, text],
                PartContent::Image(image) => &["image", &image.to_url()],
                PartContent::Reasoning(block) => &["reasoning", block.get()],
                PartContent::Call { id, name, arguments } => &["call", id, name, arguments.get()],
                PartContent::Result { id, text, is_error, .. } => {
                    &[if *is_error { "error" } else { "result" }, id, text]
                }
            };
            for field in fields {
                hasher.update(&(field.len() as u64).to_le_bytes());
                hasher.update(field.as_bytes());
            }
        }
        self.hashed_part_count = self.parts.len();
        hasher.digest()
    }

    fn add_part(&mut self, is_from_user: bool, content: PartContent<'a>) {
        self.parts.push(HistoryPart { is_from_user, content, is_prefix_end: false });
        if is_from_user {
            self.assistant_start = self.parts.len();
        }
    }

    fn add_text(&mut self, is_from_user: bool, text: Cow<'a, str>) {
        if !is_blank(&text) {
            self.add_part(is_from_user, PartContent::Text(text));
        }
    }

    /// Adds `reply` and the results of its tool calls. Returns, for each message of `exchange`, whether it was consumed
    /// as a result.
    fn add_reply(&mut self, reply: &'a AssistantMessage, exchange: &[&'a Message]) -> Vec<bool> {
        if is_blank(&reply.text) && reply.tool_calls.is_empty() {
            return Vec::new();
        }
        if self.parts.is_empty() {
            self.add_text(true, OPENING_PROMPT.into());
        }
        let has_tools = !self.request.tools.is_empty();
        // Reasoning is valid only in a turn of its own, with the calls that it produced.
        let may_keep_reasoning = self.assistant_start == self.parts.len() && (has_tools || reply.tool_calls.is_empty());
        let is_signed = reply.reasoning.iter().any(|reasoning| reasoning.prefix_hash.is_some());
        let prefix_hash = is_signed.then(|| self.compute_prefix_hash());
        let model = &self.request.model;
        let is_valid = |reasoning: &ReasoningBlock| {
            let has_same_prefix = reasoning.prefix_hash.is_none() || reasoning.prefix_hash == prefix_hash;
            may_keep_reasoning && reasoning.origin == *model && has_same_prefix
        };
        let mut results_by_id: HashMap<&str, VecDeque<(usize, &ToolResult)>> = HashMap::new();
        for (index, message) in exchange.iter().enumerate() {
            if let Message::Tool(result) = message {
                results_by_id.entry(&result.call_id).or_default().push_back((index, result));
            }
        }
        let mut paired = vec![false; exchange.len()];
        let mut results = Vec::with_capacity(reply.tool_calls.len());
        for block in reply.list_blocks() {
            match block {
                ContentBlock::Reasoning(reasoning) if is_valid(reasoning) => {
                    if let Ok(block) = serde_json::from_str(&reasoning.block) {
                        self.add_part(false, PartContent::Reasoning(block));
                    }
                }
                ContentBlock::Reasoning(_) => {}
                ContentBlock::Text(text) => self.add_text(false, Cow::Borrowed(text)),
                ContentBlock::ToolCall(call) if has_tools => {
                    let result = results_by_id.get_mut(&*call.id).and_then(VecDeque::pop_front);
                    if let Some((index, _)) = result {
                        paired[index] = true;
                    }
                    results.push(self.add_call(call, result.map(|(_, result)| result)));
                }
                ContentBlock::ToolCall(call) => {
                    self.add_text(false, format!("[Called {} with {}]", call.name, call.arguments).into());
                }
            }
        }
        for result in results {
            self.add_part(true, result);
        }
        paired
    }

    /// Adds `call`, and returns the part for its `result`.
    fn add_call(&mut self, call: &'a ToolCall, result: Option<&'a ToolResult>) -> PartContent<'a> {
        let (id, name) = (self.allocate_unique_id(&call.id), sanitize_tool_name(&call.name));
        let arguments = parse_arguments_or_empty(&call.arguments);
        self.add_part(false, PartContent::Call { id: id.clone(), name: name.clone(), arguments });
        let (text, is_error) = match result {
            Some(result) if is_blank(&result.text) => (EMPTY_RESULT_TEXT, result.is_error),
            Some(result) => (&*result.text, result.is_error),
            None => (MISSING_RESULT_TEXT, true),
        };
        PartContent::Result { id, name, text, is_error }
    }

    fn allocate_unique_id(&mut self, id: &'a str) -> Cow<'a, str> {
        let mut id = Cow::Borrowed(id);
        let mut number = self.used_ids.len();
        while !is_identifier(&id, MAX_ID_BYTES) || !self.used_ids.insert(id.clone()) {
            // Nine alphanumeric characters, the strictest format that any server requires.
            id = format!("c{number:08}").into();
            number += 1;
        }
        id
    }
}

pub(crate) fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

fn is_identifier_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

fn is_identifier(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len()) && text.chars().all(is_identifier_char)
}

/// Converts a tool's `name` to the character set that every API allows. Distinct names stay distinct.
pub(crate) fn sanitize_tool_name(name: &str) -> Cow<'_, str> {
    if is_identifier(name, MAX_NAME_BYTES) && !name.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
        return name.into();
    }
    let characters = name.chars().map(|character| if is_identifier_char(character) { character } else { '_' });
    let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32;
    format!("_{}_{hash:08x}", String::from_iter(characters.take(MAX_NAME_BYTES - 10))).into()
}

fn parse_arguments_or_empty(arguments: &str) -> &RawValue {
    // Parsing as `RawValue` does not detect an unpaired surrogate, which APIs reject.
    let are_escapes_valid = !arguments.contains("\\u") || serde_json::from_str::<Map<String, Value>>(arguments).is_ok();
    (serde_json::from_str::<&RawValue>(arguments).ok())
        .filter(|json| are_escapes_valid && json.get().starts_with('{'))
        .unwrap_or_else(|| serde_json::from_str("{}").expect("an empty object is JSON"))
}
