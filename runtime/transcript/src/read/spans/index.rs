//! The first pass over a trace file: the position and links of every span, and no message text.

use std::collections::HashMap;

use forkcast_core::Text;
use xxhash_rust::xxh3::xxh3_64;

use super::format::{SpanHead, SpanKind};
use crate::read::scanner::Location;

/// Bounds the walk to a span's root, since parent links may form a cycle.
const MAX_ANCESTORS: usize = 256;

/// An interned string. The default is the empty string.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Symbol(u32);

/// One span. A file of 1 GB may have a million.
pub(super) struct IndexedSpan {
    pub location: Location,
    pub trace: Symbol,
    conversation: Symbol,
    pub model: Symbol,
    pub kind: SpanKind,
    is_sub_agent: bool,
    /// Hashes of the ids, or 0 for none.
    id: u64,
    parent_id: u64,
    pub start_ns: i64,
    pub end_ns: i64,
    /// The length and hash of [`SpanHead::join_input`].
    pub input_length: u32,
    pub input_hash: u64,
}

/// The model calls of one conversation id, or of one trace that has none.
pub(super) struct CallGroup {
    pub id: Symbol,
    pub has_conversation_id: bool,
    /// Indexes of spans, by start time. Empty if no call has content.
    pub calls: Vec<usize>,
    /// The number of calls that ran within a tool.
    pub sub_agent_count: usize,
    /// The position of the group's first span.
    pub location: Location,
}

/// Every span of a file.
#[derive(Default)]
pub(super) struct SpanIndex {
    /// After [`Self::group_calls`], sorted by trace, id and kind.
    pub spans: Vec<IndexedSpan>,
    symbols: HashMap<Text, Symbol>,
    texts: Vec<Text>,
}

impl SpanIndex {
    pub fn add_span(&mut self, location: Location, head: &SpanHead) {
        let hash_id = |id: &str| if id.is_empty() { 0 } else { xxh3_64(id.as_bytes()) };
        let input = if head.kind == SpanKind::Call { head.join_input() } else { Vec::new() };
        // Microsoft's Agent Framework logs the previous response's id, which changes with every call.
        let conversation_id = if head.conversation_id.starts_with("resp_") { "" } else { &head.conversation_id };
        let span = IndexedSpan {
            location,
            trace: self.intern_text(&head.trace_id),
            conversation: self.intern_text(conversation_id),
            model: self.intern_text(&head.model),
            kind: head.kind,
            is_sub_agent: head.is_sub_agent,
            id: hash_id(&head.span_id),
            parent_id: hash_id(&head.parent_id),
            start_ns: head.start_ns,
            end_ns: head.end_ns,
            input_length: input.len() as u32,
            input_hash: xxh3_64(&input),
        };
        self.spans.push(span);
    }

    fn intern_text(&mut self, text: &str) -> Symbol {
        if text.is_empty() {
            return Symbol::default();
        }
        if let Some(symbol) = self.symbols.get(text) {
            return *symbol;
        }
        let text = Text::from(text);
        self.texts.push(text.clone());
        *self.symbols.entry(text).or_insert(Symbol(self.texts.len() as u32))
    }

    /// Returns the text of `symbol`, or `None` for the empty string.
    pub fn get_text(&self, symbol: Symbol) -> Option<&Text> {
        self.texts.get(symbol.0.checked_sub(1)? as usize)
    }

    /// Sorts the spans, and returns their calls by conversation, in the order of the file.
    pub fn group_calls(&mut self) -> Vec<CallGroup> {
        self.symbols = HashMap::new();
        self.spans.sort_unstable_by_key(|span| (span.trace, span.id, span.kind, span.location.offset));
        let mut groups = Vec::new();
        let mut group_indexes = HashMap::new();
        let mut start = 0;
        for trace in self.spans.chunk_by(|a, b| a.trace == b.trace) {
            let (calls, mut sub_agent_count) = self.select_calls(start..start + trace.len());
            start += trace.len();
            let mut conversations = trace.iter().map(|span| span.conversation).filter(|id| *id != Symbol::default());
            let has_trace_id = trace[0].trace != Symbol::default();
            // A trace that serves several conversations cannot lend one to a call that has none.
            let only_conversation =
                conversations.next().filter(|first| has_trace_id && conversations.all(|id| id == *first));
            for index in calls {
                let span = &self.spans[index];
                let mut lineage = std::iter::once(index).chain(self.iter_ancestors(index));
                let inherited = lineage
                    .find_map(|index| Some(self.spans[index].conversation).filter(|id| *id != Symbol::default()));
                let conversation = inherited.or(only_conversation);
                let id = conversation.unwrap_or(span.trace);
                let group_index = *group_indexes.entry(id).or_insert_with(|| {
                    let has_conversation_id = conversation.is_some();
                    groups.push(CallGroup {
                        id,
                        has_conversation_id,
                        calls: Vec::new(),
                        sub_agent_count: 0,
                        location: span.location,
                    });
                    groups.len() - 1
                });
                let group = &mut groups[group_index];
                group.sub_agent_count += std::mem::take(&mut sub_agent_count);
                group.calls.extend((span.kind != SpanKind::EmptyCall).then_some(index));
            }
        }
        for group in &mut groups {
            group.calls.sort_by_key(|index| (self.spans[*index].start_ns, self.spans[*index].location.offset));
        }
        groups
            .sort_by_key(|group| (group.calls.last().map(|index| self.spans[*index].start_ns), group.location.offset));
        groups
    }

    /// Returns the spans in the trace at `range` that hold its conversation, and the number of calls within tools.
    fn select_calls(&self, range: std::ops::Range<usize>) -> (Vec<usize>, usize) {
        let list_spans = |kind: SpanKind| -> Vec<usize> {
            let is_repeat = |index: usize| {
                index > range.start && self.spans[index].id != 0 && self.spans[index - 1].id == self.spans[index].id
            };
            range.clone().filter(|index| self.spans[*index].kind == kind && !is_repeat(*index)).collect()
        };
        let kinds = [SpanKind::Call, SpanKind::AgentWithMessages, SpanKind::EmptyCall];
        let calls = kinds.into_iter().map(list_spans).find(|calls| !calls.is_empty()).unwrap_or_default();
        let (nested, mut outer): (Vec<usize>, Vec<usize>) =
            calls.into_iter().partition(|index| self.is_nested_call(*index));
        if outer.is_empty() {
            return (nested, 0);
        }
        // Two instrumentations may trace one call. The inner span has what the provider was sent.
        let mut wrappers: Vec<usize> = outer.iter().flat_map(|index| self.iter_ancestors(*index)).collect();
        wrappers.retain(|index| self.spans[*index].kind == SpanKind::Call);
        wrappers.sort_unstable();
        outer.retain(|index| wrappers.binary_search(index).is_err());
        (outer, nested.len())
    }

    /// Whether the call at `index` ran within a tool, or is marked as a sub-agent's.
    pub fn is_nested_call(&self, index: usize) -> bool {
        self.spans[index].is_sub_agent
            || self.iter_ancestors(index).any(|index| self.spans[index].kind == SpanKind::Tool)
    }

    /// Returns the indexes of the parent of the span at `index`, its parent, and so on.
    pub fn iter_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        let find_parent = move |index: &usize| {
            let child = &self.spans[*index];
            let key = (child.trace, child.parent_id);
            let parent = self.spans.partition_point(|span| (span.trace, span.id) < key);
            self.spans.get(parent).filter(|span| child.parent_id != 0 && (span.trace, span.id) == key).map(|_| parent)
        };
        std::iter::successors(Some(index), find_parent).skip(1).take(MAX_ANCESTORS)
    }

    /// Returns the later records of the span at `index`, which add to its fields.
    pub fn iter_updates(&self, index: usize) -> impl Iterator<Item = &IndexedSpan> {
        let first = &self.spans[index];
        self.spans[index + 1..]
            .iter()
            .take_while(move |span| first.id != 0 && (span.trace, span.id) == (first.trace, first.id))
    }

    /// Returns the spans of the tools in `trace`.
    pub fn iter_tool_spans(&self, trace: Symbol) -> impl Iterator<Item = usize> {
        let start = self.spans.partition_point(|span| span.trace < trace);
        let in_trace = (start..self.spans.len()).take_while(move |index| self.spans[*index].trace == trace);
        in_trace.filter(|index| self.spans[*index].kind == SpanKind::Tool)
    }
}
