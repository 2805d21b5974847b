//! Groups the model calls of a pipeline's or a program's run into threads, in which each call extends the one before.
//!
//! The journal has a call's new messages, and only the number of its earlier ones.

use std::collections::HashMap;

use forkcast_core::{Message, Reply, Text, Usage};
use forkcast_journal::{CallEnd, CallIntent, Event, Fork, JournalError, Record, RunId, StoredJob};
use forkcast_transcript::ConversationEntry;
use jiff::Timestamp;

/// How many of the latest threads a call may continue.
const MAX_OPEN_THREADS: usize = 256;

/// One agent's context.
#[derive(Default)]
pub(super) struct CallThread {
    pub system: Option<Text>,
    pub messages: Vec<ConversationEntry>,
    /// How many of `messages` are from before the fork.
    pub copied_count: usize,
    /// How many messages preceded `messages` in the first request, and are not known.
    pub omitted_count: usize,
    /// One for each reply after the copied messages.
    pub calls: Vec<ThreadCall>,
    /// The number of earlier messages in the last request.
    earlier_count: usize,
    /// The number of messages that the last call added to those, with its reply.
    added_count: usize,
}

/// One answered call.
pub(super) struct ThreadCall {
    pub key: Text,
    pub usage: Option<Usage>,
}

/// The evidence that a call continues a thread, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ContinuationRank {
    answers_tool_call: bool,
    has_same_node: bool,
    has_exact_count: bool,
    has_same_system: bool,
}

/// Returns the threads of the calls under test in `run`, which began at `fork`, in order of their first reply.
pub(super) fn read_call_threads(
    job: &StoredJob,
    run: RunId,
    fork: &Fork,
    first_live_call: Option<usize>,
) -> Result<Vec<CallThread>, JournalError> {
    let shared_histories = list_shared_histories(fork, first_live_call);
    let mut intents = HashMap::new();
    let mut threads = Vec::new();
    for Record { key, event, at, .. } in job.read_records(Some(run))? {
        match event {
            Event::CallStarted(intent) if intent.role.is_under_test() => {
                intents.insert(key, intent);
            }
            Event::CallFinished(result) => {
                if let CallEnd::Answered(reply) = result.end
                    && let Some(intent) = intents.remove(&key)
                {
                    let index = find_continued_thread(&threads, &key, &intent).unwrap_or_else(|| {
                        threads.push(CallThread::new(&intent, &shared_histories));
                        threads.len() - 1
                    });
                    threads[index].push_call(key, intent, reply, Timestamp::from_millisecond(at as i64).ok());
                }
            }
            _ => {}
        }
    }
    Ok(threads)
}

impl CallThread {
    /// Starts the thread of `intent`, with the one of `shared_histories` that it continues.
    fn new(intent: &CallIntent, shared_histories: &[Vec<Message>]) -> Self {
        let is_continued = |history: &&Vec<Message>| match find_answered_call_id(intent) {
            Some(id) => {
                let is_single_task =
                    !history.windows(2).any(|pair| matches!(pair, [Message::Assistant(_), Message::User(_)]));
                let is_answered = history.last().is_some_and(|reply| has_tool_call(reply, id));
                is_answered && (is_single_task || history.len() == intent.earlier)
            }
            None => history.len() == intent.earlier,
        };
        let mut candidates = shared_histories.iter().filter(is_continued);
        let history = candidates.next().filter(|first| candidates.all(|other| other == *first));
        let messages = history.into_iter().flatten().map(|message| ConversationEntry::new("", message.clone()));
        let messages: Vec<_> = messages.collect();
        Self {
            system: Some(intent.system.clone()).filter(|text| !text.is_empty()),
            copied_count: messages.len(),
            omitted_count: intent.earlier.saturating_sub(messages.len()),
            messages,
            ..Self::default()
        }
    }

    fn push_call(&mut self, key: Text, intent: CallIntent, reply: Reply, timestamp: Option<Timestamp>) {
        self.earlier_count = intent.earlier;
        self.added_count = intent.latest.len() + 1;
        self.messages.extend(intent.latest.into_iter().map(|message| ConversationEntry::new("", message)));
        let entry = ConversationEntry::new("", Message::Assistant(reply.message));
        self.messages.push(ConversationEntry { timestamp, model: Some(intent.model), ..entry });
        self.calls.push(ThreadCall { key, usage: reply.usage });
    }

    /// Returns `None` if the call `key` cannot continue this thread.
    fn rank_continuation(&self, key: &str, intent: &CallIntent) -> Option<ContinuationRank> {
        let reply = self.messages.last()?;
        let answered_id = find_answered_call_id(intent);
        let expected_count = self.earlier_count + self.added_count;
        let rank = ContinuationRank {
            answers_tool_call: answered_id.is_some_and(|id| has_tool_call(&reply.message, id)),
            has_same_node: get_parent_key(&self.calls.last()?.key) == get_parent_key(key),
            has_exact_count: intent.earlier == expected_count,
            has_same_system: self.system.as_deref().unwrap_or_default() == &*intent.system,
        };
        // A protocol may count several results as one message, and a reply's reasoning as one of its own.
        let has_near_count = (self.earlier_count + 2..=expected_count + 1).contains(&intent.earlier);
        let is_possible = match answered_id {
            Some(_) => rank.answers_tool_call,
            None => rank.has_exact_count || (has_near_count && rank.has_same_system),
        };
        is_possible.then_some(rank)
    }
}

/// Returns the index of the thread that the call `key` continues, unless another is as likely.
fn find_continued_thread(threads: &[CallThread], key: &str, intent: &CallIntent) -> Option<usize> {
    let open_threads = threads.iter().enumerate().rev().take(MAX_OPEN_THREADS);
    let mut candidates: Vec<_> =
        open_threads.filter_map(|(index, thread)| Some((thread.rank_continuation(key, intent)?, index))).collect();
    candidates.sort_unstable();
    let (best_rank, index) = candidates.pop()?;
    candidates.last().is_none_or(|(rank, _)| *rank < best_rank).then_some(index)
}

/// Returns the histories from before `fork` that a call may continue.
fn list_shared_histories(fork: &Fork, first_live_call: Option<usize>) -> Vec<Vec<Message>> {
    let mut histories_by_key = HashMap::<&Text, Vec<Message>>::new();
    for step in &fork.steps {
        let Some(update) = &step.thread else { continue };
        let history = histories_by_key.entry(&update.key).or_default();
        if update.replaces {
            history.clear();
        }
        history.extend(update.messages.clone().or_else(|| step.build_single_exchange()).into_iter().flatten());
    }
    let mut histories: Vec<_> = histories_by_key.into_values().collect();
    let calls = fork.program.iter().flat_map(|prefix| prefix.get_shared_calls());
    let replayed_count = first_live_call.map_or(usize::MAX, |number| number.saturating_sub(1));
    let replayed_calls = calls.filter(|call| call.is_numbered()).take(replayed_count);
    let messages: Vec<Message> = replayed_calls.flat_map(|call| call.messages.clone()).collect();
    // A replayed call does not say which it extends. They are one history if each result follows its call.
    let is_one_history = messages.windows(2).all(|pair| match pair {
        [reply @ Message::Assistant(_), Message::Tool(result)] => has_tool_call(reply, &result.call_id),
        [Message::Assistant(reply), _] => reply.tool_calls.is_empty(),
        _ => true,
    });
    histories.extend((is_one_history && !messages.is_empty()).then_some(messages));
    histories
}

/// Returns the id of the tool call whose result opens the new messages of `intent`.
fn find_answered_call_id(intent: &CallIntent) -> Option<&str> {
    match intent.latest.first()? {
        Message::Tool(result) => Some(&*result.call_id).filter(|id| !id.is_empty()),
        _ => None,
    }
}

fn has_tool_call(message: &Message, call_id: &str) -> bool {
    matches!(message, Message::Assistant(reply) if reply.tool_calls.iter().any(|call| *call.id == *call_id))
}

/// Returns `key` without its last segment, which numbers the call.
fn get_parent_key(key: &str) -> &str {
    key.rsplit_once('/').map_or("", |(parent, _)| parent)
}
