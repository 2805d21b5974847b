//! State that is built once per job or once per fork, and shared by the twins.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak, atomic::AtomicU64},
};

use forkcast_core::{Message, SharedPrefixVec, Text};
use forkcast_journal::{ConversationPrefix, Fork};
use forkcast_llm::strip_reasoning;
use forkcast_pipeline::{JobConfig, Pipeline, is_version_1};
use forkcast_transcript::{ConversationEntry, build_history, build_user_view};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{knowledge::SearchIndexCache, persona::PersonaCache, prompts};

/// State shared by the conversation twins of one job.
#[derive(Default)]
pub struct ConversationCache {
    /// Keyed by fork index. A context is dropped with its last twin, so memory stays bounded in a job that never ends.
    fork_contexts: Mutex<BTreeMap<usize, Weak<ForkContext>>>,
    pub(super) indexes: SearchIndexCache,
    /// HTTP clients: index 0 uses the system proxy; index 1 is for loopback URLs and does not.
    pub(super) clients: [OnceCell<reqwest::Client>; 2],
    /// Number of successful responses, keyed by twin name and URL.
    pub(super) answer_counts: Mutex<HashMap<String, Arc<AtomicU64>>>,
    /// Pipelines with tools disabled, keyed by twin index.
    pub(super) pipelines: Mutex<HashMap<usize, Arc<Pipeline>>>,
}

/// The initial histories of one fork's twins. They share the prefix's text without copying it.
pub(super) struct ForkContext {
    pub fork: Arc<Fork>,
    /// The bot's history. It is never empty, and a bot can pop its last message to add retrieved passages.
    pub history: SharedPrefixVec<Message>,
    /// The simulated user's history, with the roles swapped, up to the bot's next reply.
    pub user_history: SharedPrefixVec<Message>,
    /// What the bot wrote between the user's last message and a cut after a tool result.
    pub unanswered_bot_text: Option<Text>,
    pub persona: PersonaCache,
}

impl ConversationCache {
    pub(super) fn get_fork_context(&self, config: &JobConfig, index: usize, fork: &Arc<Fork>) -> Arc<ForkContext> {
        let mut fork_contexts = self.fork_contexts.lock();
        if let Some(fork_context) = fork_contexts.get(&index).and_then(Weak::upgrade) {
            return fork_context;
        }
        // Forks finish in roughly the order that they start, so only the oldest entries are checked.
        while let Some(oldest) = fork_contexts.first_entry().filter(|oldest| oldest.get().strong_count() == 0) {
            oldest.remove();
        }
        let mut messages = build_shared_history(config, get_fork_prefix(fork));
        let user_messages = build_history_without_injected(config, get_fork_prefix(fork));
        let mut user_history = build_user_view(&user_messages);
        // The view ends with the start of the reply that each twin is about to complete, or with a placeholder for it.
        let reply_start = user_history.pop().map(|message| message.get_text().clone());
        let is_visible =
            |message: &&Message| !matches!(message, Message::Tool(_)) && !message.get_text().trim().is_empty();
        let has_reply_start = matches!(user_messages.iter().rfind(is_visible), Some(Message::Assistant(_)));
        let unanswered = messages.pop().unwrap_or_else(|| Message::new_user(prompts::OPENING_MESSAGE));
        let [mut history, user_history] = [messages, user_history].map(SharedPrefixVec::from_shared_prefix);
        history.push(unanswered);
        let fork_context = Arc::new(ForkContext {
            fork: fork.clone(),
            history,
            user_history,
            unanswered_bot_text: reply_start.filter(|_| has_reply_start),
            persona: PersonaCache::default(),
        });
        fork_contexts.insert(index, Arc::downgrade(&fork_context));
        fork_context
    }
}

impl ForkContext {
    pub fn get_prefix(&self) -> &ConversationPrefix {
        get_fork_prefix(&self.fork)
    }
}

/// The messages before the cut, without the reasoning that a log may have kept in the bot's replies.
pub(super) fn build_shared_history(config: &JobConfig, prefix: &ConversationPrefix) -> Vec<Message> {
    convert_entries(config, prefix.get_shared_messages().to_vec())
}

/// Like [`build_shared_history`], without the injected messages, which the user neither wrote nor saw.
pub(super) fn build_history_without_injected(config: &JobConfig, prefix: &ConversationPrefix) -> Vec<Message> {
    convert_entries(config, prefix.get_shared_messages().iter().filter(|entry| !entry.is_injected).cloned().collect())
}

fn convert_entries(config: &JobConfig, mut entries: Vec<ConversationEntry>) -> Vec<Message> {
    if is_version_1(&config.spec) {
        return build_history(&entries);
    }
    for entry in &mut entries {
        if let Message::Assistant(reply) = &mut entry.message {
            let mut text = reply.text.to_string();
            strip_reasoning(&mut text);
            // An unchanged text stays shared with the prefix.
            if text.len() != reply.text.len() {
                reply.text = text.into();
            }
        }
    }
    build_history(&entries)
}

pub(super) fn get_fork_prefix(fork: &Fork) -> &ConversationPrefix {
    fork.conversation.as_ref().expect("only a conversation's fork is played as one")
}
