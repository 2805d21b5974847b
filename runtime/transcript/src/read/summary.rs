//! Counts of what an import read and what it left out.

use std::{collections::BTreeMap, fmt};

use forkcast_core::Message;
use serde::Serialize;

use crate::{Conversation, history::pair_calls_with_results};

/// Why part of a log does not reach the twins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    /// A record or file that was refused with an error.
    Refused,
    /// A conversation that `--where` does not select.
    Filtered,
    /// A trace whose messages are all in a later one.
    ContinuedTrace,
    /// A sub-agent's call or message, or a side call such as a title generator's.
    SubAgent,
    /// A message or call on a branch that was edited, retried or rolled back.
    AbandonedBranch,
    Reasoning,
    LateSystemMessage,
    PrivateNote,
    /// A message or block that `[import]` skips.
    SkippedBySetting,
    /// An attachment that became a mark such as `[audio]`.
    Attachment,
    /// A call of a tool that the provider runs, whose result is not in the log.
    HostedToolCall,
    ResultWithoutCall,
    /// A reply whose body could not be decoded.
    UnreadableReply,
    /// A row that is not a message, such as a summary or a token count.
    Metadata,
}

/// How many items were left out for each reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SkipCounts(pub BTreeMap<SkipReason, usize>);

/// What a [`ConversationReader`](super::ConversationReader) has yielded so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ImportSummary {
    /// The number of files of each format.
    pub formats: BTreeMap<&'static str, usize>,
    pub conversations: usize,
    pub user_turns: usize,
    pub model_turns: usize,
    pub tool_calls: usize,
    pub left_out: SkipCounts,
}

impl SkipCounts {
    pub(crate) fn add_count(&mut self, reason: SkipReason, count: usize) {
        if count > 0 {
            *self.0.entry(reason).or_default() += count;
        }
    }

    pub(crate) fn add_counts(&mut self, other: &Self) {
        for (reason, count) in &other.0 {
            self.add_count(*reason, *count);
        }
    }
}

impl ImportSummary {
    pub(super) fn add_conversation(&mut self, conversation: &Conversation) {
        self.conversations += 1;
        let mut result_count = 0;
        let mut follows_model = false;
        for entry in &conversation.messages {
            let is_from_model = entry.is_reply();
            self.model_turns += usize::from(is_from_model && !follows_model);
            self.user_turns += usize::from(entry.is_user_turn());
            result_count += usize::from(matches!(entry.message, Message::Tool(_)));
            follows_model = is_from_model;
        }
        let calls = pair_calls_with_results(&conversation.messages);
        self.tool_calls += calls.len();
        let answered_count = calls.iter().filter(|(_, result)| result.is_some()).count();
        self.left_out.add_count(SkipReason::ResultWithoutCall, result_count - answered_count);
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "refused records or files",
            Self::Filtered => "conversations that --where does not select",
            Self::ContinuedTrace => "traces that a later trace continues",
            Self::SubAgent => "calls or messages of sub-agents, and side calls",
            Self::AbandonedBranch => "edited or repeated messages",
            Self::Reasoning => "reasoning blocks",
            Self::LateSystemMessage => "system messages after the first turn",
            Self::PrivateNote => "private notes",
            Self::SkippedBySetting => "messages or blocks that [import] skips",
            Self::Attachment => "attachments, replaced by a mark",
            Self::HostedToolCall => "calls of tools that the provider runs",
            Self::ResultWithoutCall => "tool results without a call",
            Self::UnreadableReply => "replies that could not be decoded",
            Self::Metadata => "rows that are not messages",
        })
    }
}
