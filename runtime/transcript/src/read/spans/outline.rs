//! The evidence that a model call is not part of a conversation.
//!
//! A sub-agent runs while another agent waits for a tool. A side call, such as a title generator's or a router's, is
//! about a conversation, and no later call repeats its reply.

use forkcast_config::{ImportSettings, get_field};
use forkcast_core::{Message, Text, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hashing::hash_key;
use crate::{Conversation, ConversationEntry};

/// An agent is identified by this many letters of its system prompt, whose rest often has a date or retrieved text.
const AGENT_LETTER_COUNT: usize = 60;
/// A shorter text can occur in another by chance.
const MIN_QUOTE_BYTES: usize = 8;
/// An outline keeps this much of each text.
const MAX_TEXT_BYTES: usize = 4096;
/// A quote may be cut short, so only this much of a text is searched for.
const MAX_QUOTE_BYTES: usize = 200;
const MAX_ARGUMENTS: usize = 16;
/// The starts of the names that frameworks give to a tool that passes the conversation to another agent.
const HANDOFF_PREFIXES: [&str; 2] = ["transfer_to", "handoff"];

/// The agent and the trace of a call, as hashes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct CallOrigin {
    pub agent: u64,
    system: u64,
    trace: Option<u64>,
    has_tools: bool,
}

impl CallOrigin {
    pub fn new(conversation: &Conversation, trace_id: Option<&Text>) -> Self {
        let system = conversation.system.as_deref();
        let letters = system.unwrap_or_default().chars().filter(|character| character.is_alphabetic());
        let letters: String = letters.take(AGENT_LETTER_COUNT).collect();
        let has_tools = !conversation.tools.is_empty();
        Self {
            agent: hash_key((letters, system.is_none() && has_tools)),
            system: hash_key(system),
            trace: trace_id.map(hash_key),
            has_tools,
        }
    }

    pub fn is_same_trace(&self, other: &Self) -> bool {
        self.trace.is_some() && self.trace == other.trace
    }

    /// Whether this call only comments on the conversation of `earlier`, whose reply it repeats before `added`. A
    /// user's next message starts another trace, and the bot keeps its tools for it.
    pub fn is_side_extension(&self, earlier: &Self, added: &[ConversationEntry]) -> bool {
        if added.is_empty() {
            return self.system != earlier.system;
        }
        self.agent != earlier.agent
            && added.iter().all(ConversationEntry::is_from_user)
            && (self.is_same_trace(earlier) || (earlier.has_tools && !self.has_tools))
    }
}

/// What is compared of two calls.
pub(super) struct CallOutline {
    pub origin: CallOrigin,
    /// Whether the model could choose a tool. A single tool that it calls may only be a schema for its output.
    pub has_tool_choice: bool,
    /// Whether the input has a reply.
    pub has_history: bool,
    /// Whether the input has a user's message after a reply.
    pub has_exchange: bool,
    /// Whether the input could be few-shot examples: a user's message precedes such a reply, and there is no tool choice.
    pub may_have_examples: bool,
    /// Whether the reply calls tools, other than to hand the conversation off.
    pub is_waiting: bool,
    /// The string arguments of those calls.
    arguments: Vec<Text>,
    system_text: Text,
    /// The last message of the user's.
    user_text: Text,
    reply_text: Text,
}

impl CallOutline {
    /// The first `input_count` messages of `conversation` are the call's input.
    pub fn new(conversation: &Conversation, input_count: usize, trace_id: Option<&Text>) -> Self {
        let (input, output) = conversation.messages.split_at(input_count);
        let calls: Vec<&ToolCall> = output.iter().flat_map(ConversationEntry::get_tool_calls).collect();
        let is_handoff = |call: &&ToolCall| HANDOFF_PREFIXES.iter().any(|prefix| call.name.starts_with(prefix));
        let first_reply = input.iter().position(ConversationEntry::is_reply);
        let last_user = input.iter().rposition(ConversationEntry::is_from_user);
        let get_text = |entry: &ConversationEntry| truncate_text(entry.message.get_text());
        let has_tool_choice = conversation.tools.len() > usize::from(!calls.is_empty());
        let has_exchange = first_reply.zip(last_user).is_some_and(|(reply, user)| reply < user);
        Self {
            origin: CallOrigin::new(conversation, trace_id),
            has_tool_choice,
            has_history: first_reply.is_some(),
            has_exchange,
            may_have_examples: has_exchange && first_reply != Some(0) && !has_tool_choice,
            is_waiting: !calls.is_empty() && !calls.iter().any(is_handoff),
            arguments: calls.iter().copied().flat_map(list_string_arguments).take(MAX_ARGUMENTS).collect(),
            system_text: truncate_text(conversation.system.as_deref().unwrap_or_default()),
            user_text: last_user.map(|index| get_text(&input[index])).unwrap_or_default(),
            reply_text: output.iter().rfind(|entry| entry.is_reply()).map(get_text).unwrap_or_default(),
        }
    }

    /// Whether the call has neither a history nor a choice of tools, as side calls and plain first turns do.
    pub fn is_one_shot(&self) -> bool {
        !self.has_history && !self.has_tool_choice
    }

    /// Whether this call is a sub-agent's, given that it starts after `waiting` in its trace and does not extend it.
    pub fn is_delegated_by(&self, waiting: &Self) -> bool {
        if !waiting.is_waiting || self.has_exchange {
            return false;
        }
        let is_task_in_arguments = waiting.arguments.contains(&self.user_text);
        // A program may give one agent many inputs in one trace.
        if self.origin.system == waiting.origin.system {
            return is_task_in_arguments && self.user_text != waiting.user_text;
        }
        // A router that answers with a tool call gets the user's words, and so does the agent that it selects.
        let shares_user_text =
            self.user_text == waiting.user_text || self.quotes_user(waiting) || waiting.quotes_user(self);
        let may_be_router = waiting.origin.has_tools && !waiting.has_tool_choice && shares_user_text;
        !may_be_router || is_task_in_arguments || waiting.arguments.contains(&waiting.user_text)
    }

    /// Whether this call's prompt has the user's message of `other`.
    pub fn quotes_user(&self, other: &Self) -> bool {
        other.user_text.len() >= MIN_QUOTE_BYTES && self.has_quote(&other.user_text)
    }

    /// Whether this call's prompt has both the user's message of `other` and its reply.
    pub fn quotes_exchange(&self, other: &Self) -> bool {
        let is_distinct_reply = other.reply_text.len() >= MIN_QUOTE_BYTES && !other.has_quote(&other.reply_text);
        is_distinct_reply && self.quotes_user(other) && self.has_quote(&other.reply_text)
    }

    /// Whether this is a side call about `other`, by its text alone. The user's words do not suffice unless `other` is
    /// more than one shot, since a retrieval prompt also quotes the call that rewrote its query.
    pub fn is_side_call_of(&self, other: &Self) -> bool {
        self.origin.agent != other.origin.agent
            && self.is_one_shot()
            && if other.is_one_shot() { self.quotes_exchange(other) } else { self.quotes_user(other) }
    }

    /// Whether this may be a few-shot call about the first turn `other`, given that no recorded call wrote its history.
    /// It may also be a conversation whose earlier calls are missing, with `other` as its guardrail.
    pub fn may_be_few_shot_call_of(&self, other: &Self) -> bool {
        self.may_have_examples
            && other.is_one_shot()
            && self.origin.agent != other.origin.agent
            && self.origin.is_same_trace(&other.origin)
            && !other.user_text.is_empty()
            && self.quotes_text(&other.user_text)
    }

    /// Whether this call's last user message is `text`, or its prompt contains `text`.
    pub fn quotes_text(&self, text: &str) -> bool {
        let text = text.trim();
        *self.user_text == *text || (text.len() >= MIN_QUOTE_BYTES && self.has_quote(text))
    }

    fn has_quote(&self, text: &str) -> bool {
        let quote = &text[..text.floor_char_boundary(MAX_QUOTE_BYTES)];
        self.user_text.contains(quote) || self.system_text.contains(quote)
    }
}

/// Returns how many of the `--where` conditions in `import` hold for `record`.
pub(super) fn count_filter_matches(record: &Value, import: &ImportSettings) -> usize {
    let filters = import.filters.iter();
    filters.filter(|filter| get_field(record, &filter.path).is_some_and(|value| filter.matches_value(value))).count()
}

/// Whether the first of `entries` is the result of a tool.
pub(super) fn starts_with_result(entries: &[ConversationEntry]) -> bool {
    entries.first().is_some_and(|entry| matches!(entry.message, Message::Tool(_)))
}

fn list_string_arguments(call: &ToolCall) -> Vec<Text> {
    match serde_json::from_str(&call.arguments) {
        Ok(Value::Object(fields)) => fields.values().filter_map(Value::as_str).map(truncate_text).collect(),
        _ => Vec::new(),
    }
}

fn truncate_text(text: &str) -> Text {
    let text = text.trim();
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}
