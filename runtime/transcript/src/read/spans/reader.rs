//! The second pass over a trace file: parses the calls that each conversation needs.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ops::ControlFlow,
    os::unix::fs::FileExt,
};

use forkcast_config::{ImportSettings, InputError, JsonError, MAX_RECORD_BYTES};
use forkcast_core::{Message, Text, ToolResult};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    format::{SpanFormat, SpanKind},
    hashing::hash_prefixes,
    index::{CallGroup, SpanIndex, Symbol},
    instructions::{KnownInstructions, SuccessorIndex, hash_agent_prefixes, hash_text},
    side_calls::ConversationQueue,
    threads::{Thread, ThreadSet, annotate_turn, repair_call_ids},
};
use crate::{
    ConversationEntry, TranscriptError,
    history::pair_calls_with_results,
    read::{
        SkipCounts, SkipReason,
        dialect::ModelCall,
        importer::{FileSample, ImportedConversation, ImportedStream, Importer, SPAN_CONTAINER_KEYS},
        input::{InputFile, build_read_error},
        scanner::{Location, ScanError, scan_records},
    },
};

/// How many of a group's parsed calls stay in memory between the search backwards and their use.
const MAX_CACHED_CALLS: usize = 16;
/// How many of the calls before an instruction are searched for the reply that it follows.
const REPLY_SEARCH_CALL_COUNT: usize = 8;
/// How many invalid records are reported before a file is given up.
const MAX_SCAN_ERRORS: usize = 1000;

/// The importer of a [`SpanFormat`].
pub(in crate::read) struct SpanImporter(pub &'static dyn SpanFormat);

impl Importer for SpanImporter {
    fn get_name(&self) -> &'static str {
        self.0.get_name()
    }

    fn recognizes_file(&self, sample: &FileSample) -> bool {
        self.0.recognizes_file(sample)
    }

    fn read_file(&self, mut input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        if !FileSample::from_input(&input)?.is_json() {
            self.0.convert_to_jsonl(&mut input)?;
        }
        let mut index = SpanIndex::default();
        let mut ready = VecDeque::new();
        scan_records(&input.file, &SPAN_CONTAINER_KEYS, &mut |location, json| {
            let line = location.line as usize;
            let head = json.map(|json| self.0.read_head(str::from_utf8(json).map_err(convert_utf8_error)?));
            match head {
                Ok(Ok(Some(head))) => index.add_span(location, &head),
                Ok(Ok(None)) => {}
                Ok(Err(cause)) => ready.push_back(Err(InputError::from_line(&input.path, line, cause))),
                Err(cause) => ready.push_back(Err(InputError::from_line(&input.path, line, cause))),
            }
            if ready.len() < MAX_SCAN_ERRORS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if ready.len() >= MAX_SCAN_ERRORS {
            ready.truncate(1);
            let cause = format!("left out, as it has at least {MAX_SCAN_ERRORS} invalid records");
            ready.push_back(Err(InputError::from_file(&input.path, cause)));
            return Ok(Box::new(ready.into_iter()));
        }
        let (named, unnamed): (VecDeque<_>, VecDeque<_>) =
            index.group_calls().into_iter().partition(|group| group.has_conversation_id);
        if named.is_empty() && unnamed.is_empty() && ready.is_empty() {
            let cause = match index.spans.is_empty() {
                true => TranscriptError::WrongFormat { format: self.0.get_name(), field: "spans" },
                false => TranscriptError::NoModelCalls,
            };
            return Err(InputError::from_file(&input.path, cause));
        }
        // Without an id, a trace is known to continue another only by its messages, so the latest is read first.
        let has_one_group = named.len() + unnamed.len() == 1;
        let groups = named.into_iter().chain(unnamed.into_iter().rev()).collect();
        let (format, import) = (self.0, import.clone());
        let queue = ConversationQueue::default();
        let file = TraceFile {
            format,
            input,
            import,
            index,
            groups,
            has_one_group,
            queue,
            instructions: KnownInstructions::default(),
            prefix_counts: HashMap::new(),
        };
        Ok(Box::new(ready.into_iter().chain(file)))
    }
}

fn convert_utf8_error(error: std::str::Utf8Error) -> TranscriptError {
    JsonError::Syntax { cause: error.to_string() }.into()
}

struct TraceFile {
    format: &'static dyn SpanFormat,
    input: InputFile,
    import: ImportSettings,
    index: SpanIndex,
    groups: VecDeque<CallGroup>,
    has_one_group: bool,
    queue: ConversationQueue,
    instructions: KnownInstructions,
    /// The hashes of the shorter histories within the conversations without an id that were yielded, with their counts.
    prefix_counts: HashMap<u64, u32>,
}

/// A call that must be parsed, with the earlier calls whose input is a prefix of its own.
struct RequiredCall {
    position: usize,
    /// The position of the call that wrote each reply in the input, or none if they were not all found.
    covered_positions: Vec<usize>,
    parsed: Option<ModelCall>,
}

impl Iterator for TraceFile {
    type Item = Result<ImportedConversation, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.queue.is_full()
            && let Some(mut group) = self.groups.pop_front()
        {
            if let Err(error) = self.read_group(&mut group) {
                return Some(Err(error));
            }
        }
        self.queue.pop_item()
    }
}

impl TraceFile {
    /// Appends the conversations of `group` to `queue`.
    fn read_group(&mut self, group: &mut CallGroup) -> Result<(), InputError> {
        if group.calls.is_empty() {
            return Err(self.build_error(group, group.location, TranscriptError::ContentNotCaptured));
        }
        let is_independent = self.format.has_independent_calls();
        let mut threads = ThreadSet::new(is_independent);
        let mut needed_calls = self.list_needed_calls(group)?;
        let side_spans = self.find_instruction_calls(group, &needed_calls);
        if !side_spans.is_empty() {
            group.calls.retain(|span_index| !side_spans.contains(span_index));
            group.sub_agent_count += side_spans.len();
            needed_calls = self.list_needed_calls(group)?;
        }
        let group = &*group;
        for needed in needed_calls.into_iter().rev() {
            match self.add_needed_call(group, needed, &mut threads) {
                Err(error) if is_independent => self.queue.push_error(error),
                added => added?,
            }
        }
        let (threads, sub_agent_count) = threads
            .into_conversations(group.has_conversation_id || self.has_one_group, &self.import)
            .map_err(|cause| self.build_error(group, group.location, cause))?;
        let mut skipped = SkipCounts::default();
        skipped.add_count(SkipReason::SubAgent, sub_agent_count + group.sub_agent_count);
        let id = self.index.get_text(group.id).unwrap_or(&self.input.stem).clone();
        let mut tool_results = HashMap::new();
        for (number, mut thread) in (1..).zip(threads) {
            let outline = thread.build_outline();
            self.complete_thread(group, &mut thread, &mut tool_results);
            let ModelCall { mut builder, record, .. } = thread.call;
            if !group.has_conversation_id
                && !is_independent
                && self.is_continued_elsewhere(&builder.conversation.messages)
            {
                self.queue.skipped.add_count(SkipReason::ContinuedTrace, 1);
                self.queue.observe_call(outline);
                continue;
            }
            builder.skipped.add_counts(&std::mem::take(&mut skipped));
            if group.has_conversation_id || !is_independent {
                builder.conversation.case = id.clone();
            }
            let location = self.index.spans[group.calls[thread.last_position]].location;
            let id = if number == 1 { id.clone() } else { format!("{id}~{number}").into() };
            let imported = ImportedConversation::from_builder(builder, id, location.line as usize, record);
            let result = imported.map_err(|cause| self.build_error(group, location, cause));
            match group.has_conversation_id {
                true => self.queue.push_named(result, &outline),
                false => self.queue.push_unnamed(result, outline),
            }
        }
        Ok(())
    }

    /// Returns the span indexes of those of `needed_calls`, latest first, that append an instruction to a reply of
    /// their own trace. A call that cannot be parsed is reported when it is added to its thread.
    fn find_instruction_calls(&mut self, group: &CallGroup, needed_calls: &[RequiredCall]) -> HashSet<usize> {
        let get_trace = |position: usize| self.index.spans[group.calls[position]].trace;
        let has_shared_trace = (1..group.calls.len())
            .any(|position| get_trace(position) != Symbol::default() && get_trace(position) == get_trace(position - 1));
        if !has_shared_trace || self.format.has_independent_calls() {
            return HashSet::new();
        }
        let mut successors = SuccessorIndex::default();
        let mut candidates = Vec::new();
        for needed in needed_calls.iter().filter(|needed| needed.position > 0) {
            let trace = get_trace(needed.position);
            let appended = match &needed.parsed {
                Some(call) => successors.add_call(call, trace),
                None => self.load_call(group, needed.position).and_then(|call| successors.add_call(&call, trace)),
            };
            candidates.extend(appended.map(|appended| (needed.position, appended)));
        }
        for (position, appended) in &candidates {
            if appended.is_superseded && self.has_reply_in_trace(group, *position, appended.history_hash) {
                self.instructions.insert_hash(hash_text(&appended.entry));
            }
        }
        let mut side_spans = HashSet::new();
        for (position, appended) in &candidates {
            if self.instructions.is_instruction(&appended.entry)
                && self.has_reply_in_trace(group, *position, appended.history_hash)
            {
                side_spans.insert(group.calls[*position]);
            }
        }
        side_spans
    }

    /// Whether an earlier call in the trace of the call at `position` wrote the last reply of `history_hash`.
    fn has_reply_in_trace(&self, group: &CallGroup, position: usize, history_hash: u64) -> bool {
        let get_trace = |position: usize| self.index.spans[group.calls[position]].trace;
        let earlier_positions = (0..position).rev().take(REPLY_SEARCH_CALL_COUNT);
        earlier_positions
            .filter(|earlier| get_trace(*earlier) == get_trace(position))
            .filter_map(|earlier| self.load_call(group, earlier))
            .any(|call| hash_agent_prefixes(&call).last() == Some(&history_hash))
    }

    fn load_call(&self, group: &CallGroup, position: usize) -> Option<ModelCall> {
        let json = self.read_json(self.index.spans[group.calls[position]].location).ok()?;
        self.parse_call(group, position, &json).ok()
    }

    /// Walks the calls from the last to the first, skipping those that a later one covers.
    fn list_needed_calls(&self, group: &CallGroup) -> Result<Vec<RequiredCall>, InputError> {
        let mut needed = Vec::new();
        let mut is_covered = vec![false; group.calls.len()];
        for position in (0..group.calls.len()).rev() {
            if is_covered[position] {
                continue;
            }
            if position == 0 || self.index.spans[group.calls[position]].input_length == 0 {
                needed.push(RequiredCall { position, covered_positions: Vec::new(), parsed: None });
                continue;
            }
            let json = self.read_json(self.index.spans[group.calls[position]].location)?;
            let call = self.parse_call(group, position, &json)?;
            let input = self.format.read_head(&json).ok().flatten().map(|head| head.join_input()).unwrap_or_default();
            let reply_count = list_reply_indexes(&call).len();
            // The window allows for sub-agents' calls in between, and keeps the search linear.
            let candidates = (0..position).rev().take(8 * reply_count).filter(|earlier| !is_covered[*earlier]);
            let mut covered_positions = self.find_prefix_calls(group, candidates.collect(), &input);
            if covered_positions.len() != reply_count {
                covered_positions.clear();
            }
            for covered in &covered_positions {
                is_covered[*covered] = true;
            }
            let parsed = (needed.len() < MAX_CACHED_CALLS).then_some(call);
            needed.push(RequiredCall { position, covered_positions, parsed });
        }
        Ok(needed)
    }

    /// Returns those of `positions` whose input is a shorter prefix of `input`, one for each length, shortest first.
    fn find_prefix_calls(&self, group: &CallGroup, mut positions: Vec<usize>, input: &[u8]) -> Vec<usize> {
        let get_span = |position: &usize| &self.index.spans[group.calls[*position]];
        positions.retain(|position| (1..input.len()).contains(&(get_span(position).input_length as usize)));
        positions.sort_by_key(|position| get_span(position).input_length);
        let mut hasher = Xxh3Default::new();
        let mut hashed_length = 0;
        positions.retain(|position| {
            let span = get_span(position);
            hasher.update(&input[hashed_length..span.input_length as usize]);
            hashed_length = span.input_length as usize;
            hasher.digest() == span.input_hash
        });
        let is_unambiguous = positions.is_sorted()
            && positions.windows(2).all(|pair| get_span(&pair[0]).input_length < get_span(&pair[1]).input_length);
        if is_unambiguous { positions } else { Vec::new() }
    }

    fn add_needed_call(
        &self,
        group: &CallGroup,
        needed: RequiredCall,
        threads: &mut ThreadSet,
    ) -> Result<(), InputError> {
        let RequiredCall { position, covered_positions, parsed } = needed;
        let span_index = group.calls[position];
        let span = &self.index.spans[span_index];
        let mut call = match parsed {
            Some(call) => call,
            None => self.parse_call(group, position, &self.read_json(span.location)?)?,
        };
        let reply_indexes = list_reply_indexes(&call);
        let entries = &mut call.builder.conversation.messages;
        for (covered, reply_index) in covered_positions.iter().zip(reply_indexes) {
            let covered_span = &self.index.spans[group.calls[*covered]];
            let reply_end =
                (reply_index..call.input_count).find(|index| !entries[*index].is_reply()).unwrap_or(call.input_count);
            annotate_turn(
                &mut entries[..reply_end],
                reply_index,
                covered_span.start_ns..=covered_span.end_ns,
                self.index.get_text(covered_span.model),
            );
        }
        let model = call.model.as_ref().or(self.index.get_text(span.model));
        // LangSmith's end time arrives in an update.
        let end_ns = self.index.iter_updates(span_index).map(|update| update.end_ns).fold(span.end_ns, i64::max);
        annotate_turn(entries, call.input_count, span.start_ns..=end_ns, model);
        let positions = covered_positions.first().copied().unwrap_or(position)..=position;
        threads
            .add_call(call, positions, covered_positions.len() + 1, self.index.get_text(span.trace).cloned())
            .map_err(|cause| self.build_error(group, span.location, cause))
    }

    /// Adds what the calls lack and other spans have: the agent's system prompt, and the results of the last tools.
    fn complete_thread(
        &self,
        group: &CallGroup,
        thread: &mut Thread,
        tool_results: &mut HashMap<Symbol, HashMap<Text, ToolResult>>,
    ) {
        let span_index = group.calls[thread.last_position];
        let conversation = &mut thread.call.builder.conversation;
        let is_agent =
            |index: &usize| matches!(self.index.spans[*index].kind, SpanKind::Agent | SpanKind::AgentWithMessages);
        if conversation.system.is_none()
            && let Some(agent) = self.index.iter_ancestors(span_index).next().filter(is_agent)
        {
            let run = self.read_span(agent).ok().and_then(|span| self.format.read_call(span, &self.import).ok());
            conversation.system = run.and_then(|run| run.builder.conversation.system);
        }
        repair_call_ids(&mut conversation.messages);
        let calls = pair_calls_with_results(&conversation.messages);
        let open_ids: HashSet<Text> =
            calls.iter().filter(|(_, result)| result.is_none()).map(|(call, _)| call.id.clone()).collect();
        if open_ids.is_empty() {
            return;
        }
        let trace = self.index.spans[span_index].trace;
        let results = tool_results.entry(trace).or_insert_with(|| {
            let spans = self.index.iter_tool_spans(trace).filter_map(|index| self.read_span(index).ok());
            spans
                .filter_map(|span| self.format.read_tool_result(span))
                .map(|result| (result.call_id.clone(), result))
                .collect()
        });
        for entry in std::mem::take(&mut conversation.messages) {
            let open_calls = entry.get_tool_calls().iter().filter(|call| open_ids.contains(&call.id));
            let found: Vec<_> = open_calls.filter_map(|call| results.remove(&call.id)).collect();
            conversation.messages.push(entry);
            conversation
                .messages
                .extend(found.into_iter().map(|result| ConversationEntry::new("", Message::Tool(result))));
        }
    }

    /// Whether a conversation that was already yielded starts with all of `entries`. If not, records their prefixes.
    fn is_continued_elsewhere(&mut self, entries: &[ConversationEntry]) -> bool {
        let hashes = hash_prefixes(entries, 0);
        let Some((whole, prefixes)) = hashes.split_last() else { return false };
        if let Some(count) = self.prefix_counts.get_mut(whole).filter(|count| **count > 0) {
            *count -= 1;
            return true;
        }
        for (hash, _) in prefixes.iter().zip(entries).filter(|(_, entry)| entry.is_reply()) {
            *self.prefix_counts.entry(*hash).or_default() += 1;
        }
        false
    }

    fn parse_call(&self, group: &CallGroup, position: usize, json: &str) -> Result<ModelCall, InputError> {
        let span_index = group.calls[position];
        let to_input_error = |cause| self.build_error(group, self.index.spans[span_index].location, cause);
        let call = self.format.read_call(self.parse_span(span_index, json)?, &self.import).map_err(to_input_error)?;
        if call.builder.conversation.messages.is_empty() {
            return Err(to_input_error(TranscriptError::ContentNotCaptured));
        }
        Ok(call)
    }

    fn read_span(&self, span_index: usize) -> Result<Value, InputError> {
        self.parse_span(span_index, &self.read_json(self.index.spans[span_index].location)?)
    }

    /// Parses `json`, the text of the span at `span_index`, and applies its updates.
    fn parse_span(&self, span_index: usize, json: &str) -> Result<Value, InputError> {
        let line = self.index.spans[span_index].location.line as usize;
        let parse_object = |json: &str| {
            self.format.parse_span(json).map_err(|cause| InputError::from_line(&self.input.path, line, cause))
        };
        let mut span = parse_object(json)?;
        for update in self.index.iter_updates(span_index) {
            if let (Value::Object(fields), Value::Object(updated)) =
                (&mut span, parse_object(&self.read_json(update.location)?)?)
            {
                fields.extend(updated.into_iter().filter(|(_, value)| !value.is_null()));
            }
        }
        Ok(span)
    }

    fn read_json(&self, location: Location) -> Result<String, InputError> {
        let path = &self.input.path;
        if u64::from(location.length) > MAX_RECORD_BYTES {
            return Err(InputError::from_line(path, location.line as usize, ScanError::TooLarge));
        }
        let mut bytes = vec![0; location.length as usize];
        self.input.file.read_exact_at(&mut bytes, location.offset).map_err(|error| build_read_error(path, error))?;
        String::from_utf8(bytes).map_err(|error| build_read_error(path, error))
    }

    fn build_error(&self, group: &CallGroup, location: Location, cause: TranscriptError) -> InputError {
        let cause = match self.index.get_text(group.id) {
            Some(id) => TranscriptError::InConversation { id: id.clone(), cause: Box::new(cause) },
            None => cause,
        };
        InputError::from_line(&self.input.path, location.line as usize, cause)
    }
}

/// Returns the index at which each model turn in the input of `call` starts. A greeting that opens it had no call.
fn list_reply_indexes(call: &ModelCall) -> Vec<usize> {
    let input = &call.builder.conversation.messages[..call.input_count];
    (1..input.len()).filter(|index| input[*index].is_reply() && !input[index - 1].is_reply()).collect()
}
