//! Accumulates a streamed reply.

use forkcast_core::{AssistantMessage, BlockKind, FinishReason, ReasoningBlock, Reply, Request, ToolCall, Usage};
use serde_json::Value;

use crate::{
    history::{NormalizedHistory, sanitize_tool_name},
    reasoning::strip_reasoning,
};

pub(crate) const MAX_TOOL_CALLS: usize = 4096;
const THINK_OPEN: &str = "<think>";
const THINK_CLOSE: &str = "</think>";

pub(crate) struct ReplyBuilder<'a> {
    on_text: Option<&'a mut (dyn FnMut(&str) + Send)>,
    think_state: ThinkTagState,
    text: String,
    pub tool_calls: Vec<PartialToolCall>,
    /// Reasoning blocks in the provider's own format.
    pub reasoning: Vec<Value>,
    /// Whether the server needs `reasoning` back only between a tool call and its result.
    pub is_reasoning_transient: bool,
    /// The text length at which each block other than text began, for APIs whose blocks are ordered. Reasoning blocks
    /// without an entry are the first in `reasoning`, and precede all others.
    pub block_starts: Vec<(usize, BlockKind)>,
    pub finish: Option<FinishReason>,
    /// Whether `finish` was not reported, but inferred from the orderly end of the response.
    pub is_finish_inferred: bool,
    /// Whether the finish reason says that the model called a tool.
    pub is_tool_call_reported: bool,
    /// Set if the provider paused the reply.
    pub continuation_token: Option<String>,
    /// Whether any of the text was marked as a refusal.
    pub is_refusal: bool,
    pub usage: Option<Usage>,
    pub served_model: Option<String>,
    /// Whether the model has started generating, so the call may be billed.
    pub has_started: bool,
    /// Whether the stream's final event has arrived.
    pub is_stream_closed: bool,
}

#[derive(Default)]
pub(crate) struct PartialToolCall {
    /// The index by which later stream events refer to this call.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
}

/// Open models put their reasoning in `<think>` tags ahead of the answer. A leading block is kept out of the stream;
/// other forms can be recognised only in the complete text.
#[derive(PartialEq)]
enum ThinkTagState {
    Undecided,
    Thinking,
    AfterThinking,
    Answering,
}

impl<'a> ReplyBuilder<'a> {
    pub fn new(on_text: &'a mut (dyn FnMut(&str) + Send)) -> Self {
        Self { on_text: Some(on_text), ..Self::without_listener() }
    }

    pub fn without_listener() -> Self {
        Self {
            on_text: None,
            think_state: ThinkTagState::Undecided,
            text: String::new(),
            tool_calls: Vec::new(),
            reasoning: Vec::new(),
            is_reasoning_transient: false,
            block_starts: Vec::new(),
            finish: None,
            is_finish_inferred: false,
            is_tool_call_reported: false,
            continuation_token: None,
            is_refusal: false,
            usage: None,
            served_model: None,
            has_started: false,
            is_stream_closed: false,
        }
    }

    pub fn has_text(&self) -> bool {
        self.think_state != ThinkTagState::Undecided || !self.text.is_empty()
    }

    /// Whether the server put text in a reasoning field of the chat API.
    pub fn has_reasoning_text(&self) -> bool {
        let has_field = |block: &Value, field: &str| block[field].as_str().is_some_and(|text| !text.trim().is_empty());
        self.reasoning.iter().any(|block| has_field(block, "reasoning_content") || has_field(block, "reasoning"))
    }

    pub fn push_text(&mut self, delta: &str) {
        if delta.is_empty() {
            return;
        }
        self.text.push_str(delta);
        if self.think_state == ThinkTagState::Answering {
            return self.on_text.as_mut().map_or((), |on_text| on_text(delta));
        }
        if self.think_state == ThinkTagState::Undecided && !delta.trim_start().is_empty() {
            let start = self.text.trim_start();
            if start.starts_with(THINK_OPEN) {
                self.think_state = ThinkTagState::Thinking;
            } else if !THINK_OPEN.starts_with(start) {
                self.enter_answer_state();
            }
        }
        if self.think_state == ThinkTagState::Thinking {
            // Keep only the suffix that could be the start of the closing tag.
            let mut reasoning_end = self.text.floor_char_boundary(self.text.len().saturating_sub(THINK_CLOSE.len()));
            if let Some(offset) = self.text.find(THINK_CLOSE) {
                reasoning_end = offset + THINK_CLOSE.len();
                self.think_state = ThinkTagState::AfterThinking;
            }
            self.text.drain(..reasoning_end);
        }
        if self.think_state == ThinkTagState::AfterThinking {
            self.text = self.text.trim_start().to_owned();
            if !self.text.is_empty() {
                self.enter_answer_state();
            }
        }
    }

    /// Adds a tool call after the blocks so far.
    pub fn push_tool_call(&mut self, call: PartialToolCall) {
        self.block_starts.push((self.text.len(), BlockKind::ToolCall));
        self.tool_calls.push(call);
    }

    /// Adds an opaque block after the blocks so far.
    pub fn push_reasoning(&mut self, block: Value) {
        self.block_starts.push((self.text.len(), BlockKind::Reasoning));
        self.reasoning.push(block);
    }

    /// Replaces the text when the final response differs from what was streamed.
    pub fn replace_text(&mut self, text: String) {
        self.think_state = ThinkTagState::Answering;
        self.text = text;
    }

    fn enter_answer_state(&mut self) {
        self.think_state = ThinkTagState::Answering;
        if let Some(on_text) = &mut self.on_text {
            on_text(&self.text);
        }
    }

    /// Builds the reply. Returns `None` if the server sent no finish reason.
    pub fn into_reply(mut self, request: &Request) -> Option<Reply> {
        let finish = self.finish?;
        match self.think_state {
            ThinkTagState::Undecided if !self.text.is_empty() => self.enter_answer_state(),
            ThinkTagState::Thinking => self.text.clear(),
            _ => {}
        }
        let raw_length = self.text.len();
        strip_reasoning(&mut self.text);
        // An incomplete tool call must not be executed, and an incomplete reasoning block has no signature.
        if finish != FinishReason::Complete && self.continuation_token.is_none() {
            self.tool_calls.clear();
            self.reasoning.clear();
            self.block_starts.clear();
        }
        // With tools, DeepSeek needs the reasoning of every turn.
        let is_always_needed = request.model.contains("deepseek") && !request.tools.is_empty();
        if self.is_reasoning_transient && self.tool_calls.is_empty() && !is_always_needed {
            self.reasoning.clear();
        }
        let block_order = self.build_block_order(raw_length - self.text.len());
        let tool_calls = self
            .tool_calls
            .into_iter()
            .enumerate()
            .map(|(offset, call)| call.into_tool_call(offset, request))
            .collect();
        let prefix_hash = self
            .reasoning
            .iter()
            .any(is_signed)
            .then(|| NormalizedHistory::from_request(request).compute_prefix_hash());
        let reasoning = self.reasoning.iter().map(|block| ReasoningBlock {
            origin: request.model.clone(),
            block: block.to_string().into(),
            prefix_hash: prefix_hash.filter(|_| is_signed(block)),
        });
        Some(Reply {
            message: AssistantMessage {
                text: self.text.into(),
                tool_calls,
                reasoning: reasoning.collect(),
                block_order,
            },
            finish,
            // No request is empty, so zero input tokens means that the server does not report usage.
            usage: self.usage.filter(|usage| usage.input > 0),
            served_model: self.served_model.filter(|name| !name.is_empty()).map(Into::into),
            continuation_token: self.continuation_token.map(Into::into),
            omissions: Vec::new(),
        })
    }

    /// Returns nothing for the usual order. `removed_bytes` of inline reasoning were cut from the start of the text.
    fn build_block_order(&self, removed_bytes: usize) -> Vec<BlockKind> {
        let ordered_count = self.block_starts.iter().filter(|(_, kind)| *kind == BlockKind::Reasoning).count();
        let mut order = vec![BlockKind::Reasoning; self.reasoning.len().saturating_sub(ordered_count)];
        let mut text_offset = 0;
        let starts = self.block_starts.iter().map(|(start, kind)| (start.saturating_sub(removed_bytes), Some(*kind)));
        for (start, kind) in starts.chain([(self.text.len(), None)]) {
            if start > text_offset {
                order.push(BlockKind::Text(start - text_offset));
                text_offset = start;
            }
            order.extend(kind);
        }
        let is_usual = order.is_sorted_by_key(|kind| match kind {
            BlockKind::Reasoning => 0,
            BlockKind::Text(_) => 1,
            BlockKind::ToolCall => 2,
        });
        if is_usual { Vec::new() } else { order }
    }
}

/// Whether `block` has a signature or encrypted content, in any API's format.
fn is_signed(block: &Value) -> bool {
    match block {
        Value::Array(items) => items.iter().any(is_signed),
        Value::Object(fields) => fields.iter().any(|(name, value)| match name.as_str() {
            "signature" | "thoughtSignature" | "thought_signature" | "encrypted_content" | "data" => {
                value.as_str().is_some_and(|text| !text.is_empty())
            }
            // The input and result of a server's own tool are not reasoning.
            "input" | "content" => false,
            _ => is_signed(value),
        }),
        _ => false,
    }
}

impl PartialToolCall {
    fn into_tool_call(self, position: usize, request: &Request) -> ToolCall {
        let id = if self.id.is_empty() { format!("call_{}_{position}", request.messages.len()) } else { self.id };
        let tool = request.tools.iter().find(|tool| sanitize_tool_name(&tool.name) == self.name);
        ToolCall {
            id: id.into(),
            name: tool.map_or_else(|| self.name.into(), |tool| tool.name.clone()),
            arguments: if self.arguments.trim().is_empty() { "{}".into() } else { self.arguments.into() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_leading_think_block_is_stripped_for_any_chunk_size() {
        for (sent, answer) in [
            ("\n<think>é, hmm… é</think>\n\nYes <think>", "Yes <think>"),
            ("<think>never closed", ""),
            (" <thin", " <thin"),
            ("Use <think>a</think> tags", "Use <think>a</think> tags"),
        ] {
            let characters: Vec<char> = sent.chars().collect();
            for size in 1..=characters.len() {
                let mut streamed_text = String::new();
                let mut on_text = |delta: &str| streamed_text.push_str(delta);
                let mut builder = ReplyBuilder::new(&mut on_text);
                for delta in characters.chunks(size) {
                    builder.push_text(&String::from_iter(delta));
                }
                builder.finish = Some(FinishReason::Complete);
                let reply = builder.into_reply(&Request::default()).unwrap();
                assert_eq!((&*reply.message.text, streamed_text.as_str()), (answer, answer));
            }
        }
    }
}
