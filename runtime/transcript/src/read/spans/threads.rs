//! Joins the model calls of one conversation id into threads, and tells the conversation's from those of sub-agents.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

use forkcast_config::ImportSettings;
use forkcast_core::{Message, Text};
use jiff::Timestamp;

use super::{
    few_shot::{remove_few_shot_calls, remove_first_turn_few_shot_calls},
    hashing::{hash_key, hash_message, hash_prefixes},
    outline::{CallOrigin, CallOutline, count_filter_matches},
};
use crate::{ConversationEntry, MAX_MESSAGES, TranscriptError, read::dialect::ModelCall};

/// How many of a conversation's latest threads are searched for the history that a sliding window has dropped.
const OVERLAP_THREAD_COUNT: usize = 4;
/// How many of the threads before a side call are searched for the text that it quotes.
const QUOTED_THREAD_COUNT: usize = 8;

/// Calls that each extend the one before.
pub(super) struct Thread {
    /// The latest call, with all the thread's messages.
    pub call: ModelCall,
    /// The indexes of the first and the latest call in their group.
    pub first_position: usize,
    pub last_position: usize,
    pub call_count: usize,
    /// The trace of the latest call.
    trace_id: Option<Text>,
    /// The keys under which a later call finds this thread.
    keys: Vec<u64>,
}

impl Thread {
    /// Returns the outline of the latest call.
    pub fn build_outline(&self) -> CallOutline {
        CallOutline::new(&self.call.builder.conversation, self.call.input_count, self.trace_id.as_ref())
    }

    /// Returns a hash of the system prompt without its numeric dates and times, which differ between calls.
    fn hash_system(&self) -> Option<u64> {
        let is_time = |word: &&str| {
            word.as_bytes()
                .windows(3)
                .any(|bytes| bytes[0].is_ascii_digit() && b":-/".contains(&bytes[1]) && bytes[2].is_ascii_digit())
        };
        let words = self.call.builder.conversation.system.as_deref()?.split_whitespace();
        Some(hash_key(Vec::from_iter(words.filter(|word| !is_time(word)))))
    }
}

/// The threads of one group of calls, which are added in order of their start.
#[derive(Default)]
pub(super) struct ThreadSet {
    threads: Vec<Thread>,
    /// May list threads that have moved on.
    threads_by_key: HashMap<u64, Vec<usize>>,
    /// Whether the calls may come from different users, so that only a whole history links two.
    has_independent_calls: bool,
    /// The number of calls that only review a thread, as a moderator or a title generator does.
    review_count: usize,
}

/// How a call continues a thread.
struct Continuation {
    thread_index: usize,
    /// How many of the thread's messages stay.
    kept_count: usize,
    /// How many of the call's messages the thread already has.
    repeated_count: usize,
}

impl ThreadSet {
    pub fn new(has_independent_calls: bool) -> Self {
        Self { has_independent_calls, ..Self::default() }
    }

    /// Adds `call`, which stands for the `call_count` calls at the positions `first_position..=last_position`.
    pub fn add_call(
        &mut self,
        mut call: ModelCall,
        positions: RangeInclusive<usize>,
        call_count: usize,
        trace_id: Option<Text>,
    ) -> Result<(), TranscriptError> {
        let (first_position, last_position) = positions.into_inner();
        let hashes = hash_prefixes(&call.builder.conversation.messages, 0);
        let mut keys = Vec::from_iter(call.response_id.as_ref().map(|id| hash_key(("response", id))));
        let has_output = hashes.len() > call.input_count;
        keys.extend(hashes.last().filter(|_| has_output));
        // A retry has the same input, and the next call may repeat the reply in another form.
        let input_hash =
            call.input_count.checked_sub(1).map(|last| hashes[last]).filter(|_| !self.has_independent_calls);
        keys.extend(input_hash.map(|hash| hash_key((hash, &call.builder.conversation.system))));
        let output = &call.builder.conversation.messages[call.input_count..];
        keys.extend(output.iter().flat_map(ConversationEntry::get_tool_calls).map(|call| hash_key(("call", &call.id))));

        let thread_index = match self.find_continuation(&call, &hashes) {
            Some(continuation) if self.is_review_call(&call, trace_id.as_ref(), &continuation) => {
                self.review_count += call_count;
                return Ok(());
            }
            Some(continuation) => {
                let thread = &mut self.threads[continuation.thread_index];
                prepend_history(&mut call, std::mem::take(&mut thread.call), &continuation);
                thread.call = call;
                thread.last_position = last_position;
                thread.call_count += call_count;
                thread.trace_id = trace_id;
                continuation.thread_index
            }
            None if call.is_history_missing() => return Err(TranscriptError::MissingHistory),
            None => {
                self.threads.push(Thread {
                    call,
                    first_position,
                    last_position,
                    call_count,
                    trace_id,
                    keys: Vec::new(),
                });
                self.threads.len() - 1
            }
        };
        for key in &keys {
            self.threads_by_key.entry(*key).or_default().push(thread_index);
        }
        let thread = &mut self.threads[thread_index];
        thread.keys = keys;
        if thread.call.builder.conversation.messages.len() > MAX_MESSAGES {
            return Err(TranscriptError::TooManyMessages { limit: MAX_MESSAGES });
        }
        Ok(())
    }

    /// Whether `call` sends a thread, up to its reply, to another agent for comment.
    fn is_review_call(&self, call: &ModelCall, trace_id: Option<&Text>, continuation: &Continuation) -> bool {
        let thread = &self.threads[continuation.thread_index];
        let conversation = &call.builder.conversation;
        let (repeated, added) = conversation.messages[..call.input_count].split_at(continuation.repeated_count);
        // Some tracers take the system prompt from the response, which a failed call lacks.
        let has_known_system = conversation.system.is_some() || conversation.messages.len() > call.input_count;
        let earlier = CallOrigin::new(&thread.call.builder.conversation, thread.trace_id.as_ref());
        has_known_system
            && repeated.last().is_some_and(ConversationEntry::is_reply)
            && CallOrigin::new(conversation, trace_id).is_side_extension(&earlier, added)
    }

    fn find_thread(&mut self, key: u64) -> Option<usize> {
        let candidates = self.threads_by_key.get_mut(&key)?;
        while candidates.pop_if(|index| !self.threads[*index].keys.contains(&key)).is_some() {}
        candidates.last().copied()
    }

    fn find_continuation(&mut self, call: &ModelCall, hashes: &[u64]) -> Option<Continuation> {
        let conversation = &call.builder.conversation;
        let input = &conversation.messages[..call.input_count];
        let link = match (&call.previous_response_id, input.first().map(|entry| &entry.message)) {
            (Some(id), _) => Some(hash_key(("response", id))),
            (None, Some(Message::Tool(result))) if !result.call_id.is_empty() => {
                Some(hash_key(("call", &result.call_id)))
            }
            _ => None,
        };
        if let Some(thread_index) = link.and_then(|key| self.find_thread(key)) {
            let kept_count = self.threads[thread_index].call.builder.conversation.messages.len();
            return Some(Continuation { thread_index, kept_count, repeated_count: 0 });
        }
        for (index, hash) in hashes[..input.len()].iter().enumerate().rev() {
            if let Some(thread_index) = self.find_thread(*hash) {
                let kept_count = self.threads[thread_index].call.builder.conversation.messages.len();
                return Some(Continuation { thread_index, kept_count, repeated_count: index + 1 });
            }
            if let Some(thread_index) = self.find_thread(hash_key((hash, &conversation.system))) {
                let kept_count = self.threads[thread_index].call.input_count;
                return Some(Continuation { thread_index, kept_count, repeated_count: index + 1 });
            }
        }
        let recent_threads = self.threads.iter().enumerate().rev().take(OVERLAP_THREAD_COUNT);
        recent_threads.filter(|_| !self.has_independent_calls).find_map(|(thread_index, thread)| {
            let earlier = &thread.call.builder.conversation;
            let is_same_agent = || {
                earlier.system == conversation.system
                    || CallOrigin::new(earlier, None).agent == CallOrigin::new(conversation, None).agent
            };
            let repeated_count = measure_overlap(&earlier.messages, input).filter(|_| is_same_agent())?;
            Some(Continuation { thread_index, kept_count: earlier.messages.len(), repeated_count })
        })
    }

    /// Returns the threads that are conversations, in order, and the number of calls in the others.
    ///
    /// Of the threads that are not sub-agents', the longest is the conversation. Threads with its system prompt are the
    /// same agent starting afresh. `has_all_calls` is false if another group may hold the conversation's earlier calls.
    pub fn into_conversations(
        mut self,
        has_all_calls: bool,
        import: &ImportSettings,
    ) -> Result<(Vec<Thread>, usize), TranscriptError> {
        if self.has_independent_calls || self.threads.len() < 2 {
            return Ok((self.threads, self.review_count));
        }
        self.threads.sort_by_key(|thread| thread.first_position);
        let outlines: Vec<CallOutline> = self.threads.iter().map(Thread::build_outline).collect();
        let nestings = classify_nesting(&self.threads, &outlines);
        let outer_threads = self.threads.iter().zip(&outlines).zip(&nestings);
        let mut candidates: Vec<_> =
            outer_threads.filter(|(_, nesting)| **nesting == Nesting::Outer).map(|(candidate, _)| candidate).collect();
        remove_few_shot_calls(&mut candidates, &outlines, import)?;
        if has_all_calls {
            remove_first_turn_few_shot_calls(&mut candidates, import)?;
        }
        let main_system = select_main_system(&candidates, import)?;
        let mut conversations = Vec::new();
        let mut sub_agent_count = self.review_count;
        for (thread, nesting) in self.threads.into_iter().zip(nestings) {
            let is_eligible = nesting == Nesting::Outer || (nesting == Nesting::Enclosed && main_system.is_some());
            if is_eligible && thread.hash_system() == main_system {
                conversations.push(thread);
            } else {
                sub_agent_count += thread.call_count;
            }
        }
        Ok((conversations, sub_agent_count))
    }
}

/// Where a thread runs in relation to the others.
#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    Outer,
    /// It starts and ends between two calls of another.
    Enclosed,
    /// It is a sub-agent of one whose last call still waits for a tool.
    Delegated,
}

/// `threads` are in order of their start, and `outlines` are theirs.
fn classify_nesting(threads: &[Thread], outlines: &[CallOutline]) -> Vec<Nesting> {
    let mut nestings = Vec::new();
    let mut latest_position = 0;
    let mut waiting_by_trace = HashMap::<&Text, usize>::new();
    for (index, (thread, outline)) in threads.iter().zip(outlines).enumerate() {
        let waiting = thread.trace_id.as_ref().and_then(|id| waiting_by_trace.get(id));
        let is_delegated = waiting.is_some_and(|&waiting| {
            threads[waiting].last_position < thread.first_position && outline.is_delegated_by(&outlines[waiting])
        });
        if is_delegated {
            nestings.push(Nesting::Delegated);
        } else if thread.last_position < latest_position {
            nestings.push(Nesting::Enclosed);
        } else {
            nestings.push(Nesting::Outer);
            latest_position = thread.last_position;
            waiting_by_trace.extend(thread.trace_id.as_ref().filter(|_| outline.is_waiting).map(|id| (id, index)));
        }
    }
    nestings
}

/// Returns the system hash of the longest of `candidates`. A tie goes to one that `--where` selects, then to one with
/// a choice of tools, then to one whose replies were sent back to it, and then to one that another quotes. Order
/// cannot break it, since a router runs before the main agent and a title generator after it.
fn select_main_system(
    candidates: &[(&Thread, &CallOutline)],
    import: &ImportSettings,
) -> Result<Option<u64>, TranscriptError> {
    let compute_rank = |(thread, outline): &(&Thread, &CallOutline)| {
        let message_count = thread.call.builder.conversation.messages.len();
        let is_continued = outline.has_history && thread.call_count > 1;
        (message_count, count_filter_matches(&thread.call.record, import), outline.has_tool_choice, is_continued)
    };
    let best_rank = candidates.iter().map(compute_rank).max();
    let best: Vec<_> = candidates.iter().filter(|candidate| Some(compute_rank(candidate)) == best_rank).collect();
    let mut systems = HashSet::new();
    for (index, (thread, outline)) in best.iter().enumerate() {
        let earlier = &best[index.saturating_sub(QUOTED_THREAD_COUNT)..index];
        if !earlier.iter().any(|(_, other)| outline.is_side_call_of(other)) {
            systems.insert(thread.hash_system());
        }
    }
    if systems.len() > 1 {
        return Err(TranscriptError::AmbiguousMainAgent);
    }
    Ok(systems.into_iter().next().flatten())
}

/// Replaces the start of `call` with the messages of `earlier`, which have their times and models.
fn prepend_history(call: &mut ModelCall, earlier: ModelCall, continuation: &Continuation) {
    let mut history = earlier.builder.conversation;
    let conversation = &mut call.builder.conversation;
    history.messages.truncate(continuation.kept_count);
    call.input_count = call.input_count - continuation.repeated_count + history.messages.len();
    history.messages.extend(conversation.messages.drain(continuation.repeated_count..));
    conversation.messages = history.messages;
    conversation.system = conversation.system.take().or(history.system);
    if conversation.tools.is_empty() {
        conversation.tools = history.tools;
    }
    if continuation.repeated_count == 0 {
        call.builder.skipped.add_counts(&earlier.builder.skipped);
    }
}

/// Returns how many messages, two or more, both end `history` and start `input`. A bot that sends only its last few
/// turns leaves such an overlap.
fn measure_overlap(history: &[ConversationEntry], input: &[ConversationEntry]) -> Option<usize> {
    let hash_entries =
        |entries: &[ConversationEntry]| Vec::from_iter(entries.iter().map(|entry| hash_message(&entry.message, 0)));
    let longest = history.len().min(input.len());
    let tail = hash_entries(&history[history.len() - longest..]);
    let head = hash_entries(&input[..longest]);
    (2..=longest).rev().find(|&length| tail[longest - length..] == head[..length])
}

/// Gives each call the id of its result where the two differ, as when a tracer logs a Responses item's `id` in place of
/// its `call_id`. It applies only if a reply's unmatched calls and results are equally many, and their names agree.
pub(super) fn repair_call_ids(entries: &mut [ConversationEntry]) {
    for turn in entries.chunk_by_mut(|_, next| matches!(next.message, Message::Tool(_))) {
        let Some((ConversationEntry { message: Message::Assistant(reply), .. }, rest)) = turn.split_first_mut() else {
            continue;
        };
        let mut results: Vec<_> = rest
            .iter()
            .filter_map(|entry| if let Message::Tool(result) = &entry.message { Some(result) } else { None })
            .collect();
        let result_ids: HashSet<Text> = results.iter().map(|result| result.call_id.clone()).collect();
        let call_ids: HashSet<Text> = reply.tool_calls.iter().map(|call| call.id.clone()).collect();
        results.retain(|result| !call_ids.contains(&result.call_id));
        let calls: Vec<_> = reply.tool_calls.iter_mut().filter(|call| !result_ids.contains(&call.id)).collect();
        let has_same_names =
            calls.iter().zip(&results).all(|(call, result)| result.name.is_empty() || result.name == call.name);
        if calls.len() == results.len() && has_same_names {
            for (call, result) in calls.into_iter().zip(results) {
                call.id = result.call_id.clone();
            }
        }
    }
}

/// Gives the entries from `reply_index` on their `model` and the end of `times_ns`, and the messages that they
/// answer its start.
pub(super) fn annotate_turn(
    entries: &mut [ConversationEntry],
    reply_index: usize,
    times_ns: RangeInclusive<i64>,
    model: Option<&Text>,
) {
    let (start_ns, end_ns) = times_ns.into_inner();
    let to_timestamp = |time_ns: i64| Timestamp::from_nanosecond(time_ns.into()).ok().filter(|_| time_ns > 0);
    let (input, output) = entries.split_at_mut(reply_index);
    for entry in input.iter_mut().rev().take_while(|entry| !entry.is_reply()) {
        entry.timestamp = entry.timestamp.or(to_timestamp(start_ns));
    }
    for entry in output {
        entry.timestamp = entry.timestamp.or(to_timestamp(end_ns.max(start_ns)));
        if entry.is_reply() {
            entry.model = entry.model.take().or(model.cloned());
        }
    }
}
