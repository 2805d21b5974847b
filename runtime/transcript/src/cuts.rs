//! Finds the points at which a conversation forks.

use std::cell::LazyCell;

use forkcast_config::{Rewind, Trigger, TriggerKind, TwinsFile, fold_text, normalize_nfc};
use forkcast_core::{Message, Text};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{Conversation, ConversationEntry, hash_to_unit_interval, list_model_turns};

/// The trigger used if a twins file defines none.
pub const DEFAULT_TOUCHPOINT: &str = "SOLICITAÇÃO DIRETA DE HUMANO";

/// A point at which a conversation forks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConversationCut {
    /// The index of the message that triggered the fork.
    pub catalyst: usize,
    /// Twins get `messages[..end]`, which ends with a user's message or just before a model turn.
    pub end: usize,
    /// The trigger's touchpoint, pattern, tool or turn, or `sample`.
    pub reason: Text,
    #[serde(default, skip_serializing_if = "ContinuationKind::is_dialogue")]
    pub continuation: ContinuationKind,
}

/// What a twin adds to a conversation after a cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContinuationKind {
    /// Exchanges with a simulated user.
    #[default]
    Dialogue,
    /// One reply, with the tool calls that lead to it. No user is simulated.
    SingleReply,
    /// Nothing: the conversation is scored as it is.
    Empty,
}

impl ContinuationKind {
    /// Whether a user is simulated.
    pub fn is_dialogue(&self) -> bool {
        *self == Self::Dialogue
    }

    /// `SingleReply` if `conversation` has no user message from index `end` on, and no persona describes a user.
    fn from_remainder(conversation: &Conversation, end: usize, has_default_persona: bool) -> Self {
        let has_persona = has_default_persona || conversation.persona.is_some();
        let mut later_entries = conversation.messages[end..].iter().filter(|entry| !entry.is_injected);
        let has_later_user = later_entries.any(|entry| matches!(entry.message, Message::User(_) | Message::Image(_)));
        if has_persona || has_later_user { Self::Dialogue } else { Self::SingleReply }
    }
}

impl ConversationCut {
    /// The cut just before model turn `turn` of a finished conversation, counted from 1. `None` if there is no such turn.
    pub fn from_turn(conversation: &Conversation, turn: usize, file: &TwinsFile) -> Option<Self> {
        let end = *list_model_turns(&conversation.messages).get(turn.checked_sub(1)?)?;
        let continuation = ContinuationKind::from_remainder(conversation, end, file.user.persona.is_some());
        Some(Self { catalyst: end, end, reason: format_turn(turn), continuation })
    }
}

fn format_turn(turn: usize) -> Text {
    format!("turn {turn}").into()
}

/// The compiled fork triggers of a twins file.
#[derive(Clone, Debug)]
pub struct TriggerSet {
    rules: Vec<TriggerRule>,
    max_forks: usize,
    sample: f64,
    seed: u64,
    has_default_persona: bool,
}

#[derive(Clone, Debug)]
struct TriggerRule {
    matcher: TriggerMatcher,
    source_text: Text,
    rewind: Rewind,
    /// Whether it forks before a model turn, and not after a user message.
    is_at_turn: bool,
}

#[derive(Clone, Debug)]
enum TriggerMatcher {
    FoldedTouchpoint(String),
    Pattern(Regex),
    Tool,
    Turn(usize),
}

impl TriggerSet {
    /// Compiles the triggers of `file`. Fails only on an invalid pattern, which the twins file parser already rejects.
    pub fn new(file: &TwinsFile) -> Result<Self, regex::Error> {
        let kind = TriggerKind::Touchpoint(DEFAULT_TOUCHPOINT.into());
        let default = [Trigger { kind, rewind: Rewind::default(), is_at_call: false }];
        let triggers = if file.triggers.is_empty() { &default[..] } else { &file.triggers };
        let rules = triggers.iter().map(|trigger| {
            let (matcher, source_text) = match &trigger.kind {
                TriggerKind::Touchpoint(label) => (TriggerMatcher::FoldedTouchpoint(fold_text(label)), label.clone()),
                TriggerKind::Pattern(pattern) => (TriggerMatcher::Pattern(Regex::new(pattern)?), pattern.clone()),
                TriggerKind::Tool(name) => (TriggerMatcher::Tool, name.clone()),
                TriggerKind::Turn(turn) => (TriggerMatcher::Turn(*turn), format_turn(*turn)),
            };
            let is_at_turn = trigger.is_at_call || matches!(matcher, TriggerMatcher::Turn(_));
            Ok(TriggerRule { matcher, source_text, rewind: trigger.rewind, is_at_turn })
        });
        Ok(Self {
            rules: rules.collect::<Result<_, regex::Error>>()?,
            max_forks: if file.max_forks_per_conversation == 0 { usize::MAX } else { file.max_forks_per_conversation },
            sample: file.sample,
            seed: file.seed,
            has_default_persona: file.user.persona.is_some(),
        })
    }

    /// Returns every cut of a finished conversation: those of the triggers or, if there are none, the sampled one.
    pub fn find_cuts(&self, conversation: &Conversation) -> Vec<ConversationCut> {
        self.find_new_cuts(conversation, Vec::new(), true)
    }

    /// Returns the cuts that are not in `cuts`. Unless the conversation `has_ended`, it is not sampled, and its
    /// user may still write.
    pub fn find_new_cuts(
        &self,
        conversation: &Conversation,
        mut cuts: Vec<ConversationCut>,
        has_ended: bool,
    ) -> Vec<ConversationCut> {
        let known_count = cuts.len();
        let messages = &conversation.messages;
        let turn_indexes = LazyCell::new(|| list_model_turns(messages));
        let has_one_user_message = LazyCell::new(|| messages.iter().filter(|entry| entry.is_user_turn()).count() == 1);
        for (index, entry) in messages.iter().enumerate() {
            if cuts.len() >= self.max_forks {
                break;
            }
            let is_match = |rule: &&TriggerRule| match rule.matcher {
                TriggerMatcher::Turn(turn) => turn_indexes.get(turn.wrapping_sub(1)) == Some(&index),
                _ => rule.matches_entry(entry),
            };
            let Some(rule) = self.rules.iter().find(is_match) else { continue };
            let end = match rule.is_at_turn {
                true => {
                    let earlier_turns = &turn_indexes[..turn_indexes.partition_point(|start| *start <= index)];
                    rule.select_point(earlier_turns.iter().copied())
                }
                false => {
                    let points = (0..=index).filter(|&point| can_fork_after(messages, point));
                    rule.select_point(points).map(|point| find_turn_end(messages, point))
                }
            };
            let is_new = |end: &usize| cuts.iter().all(|other| other.end != *end && other.catalyst != index);
            let Some(end) = end.filter(is_new) else { continue };
            // A chat that is cut after a complaint often has no later user message, and still needs its user.
            let is_agent_task = matches!(rule.matcher, TriggerMatcher::Tool) && *has_one_user_message;
            let continuation = match has_ended && (rule.is_at_turn || is_agent_task) {
                true => ContinuationKind::from_remainder(conversation, end, self.has_default_persona),
                false => ContinuationKind::Dialogue,
            };
            cuts.push(ConversationCut { catalyst: index, end, reason: rule.source_text.clone(), continuation });
        }
        if has_ended && cuts.is_empty() {
            cuts.extend(self.sample_cut(conversation));
        }
        cuts.split_off(known_count)
    }

    /// Whether `entry` can trigger a fork, whatever precedes it.
    pub fn matches_entry(&self, entry: &ConversationEntry) -> bool {
        self.rules.iter().any(|rule| rule.matches_entry(entry))
    }

    /// Returns a cut at a user message, for the `sample` fraction of conversations, chosen by seed and id.
    pub fn sample_cut(&self, conversation: &Conversation) -> Option<ConversationCut> {
        let Conversation { id, messages, .. } = conversation;
        if hash_to_unit_interval(self.seed, "sample", id) >= self.sample {
            return None;
        }
        let points: Vec<_> = (0..messages.len()).filter(|&point| can_fork_after(messages, point)).collect();
        let point = *points.get((hash_to_unit_interval(self.seed, "point", id) * points.len() as f64) as usize)?;
        let continuation = ContinuationKind::Dialogue;
        Some(ConversationCut {
            catalyst: point,
            end: find_turn_end(messages, point),
            reason: "sample".into(),
            continuation,
        })
    }

    /// Whether any trigger matches touchpoints, so that unlabelled messages need labelling.
    pub fn uses_touchpoints(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.matcher, TriggerMatcher::FoldedTouchpoint(_)))
    }
}

impl TriggerRule {
    /// Applies `rewind` to the ascending `points` at or before the match.
    fn select_point(&self, mut points: impl DoubleEndedIterator<Item = usize>) -> Option<usize> {
        match self.rewind {
            Rewind::Start => points.next(),
            Rewind::UserMessages(count) => points.rev().take(count.saturating_add(1)).last(),
        }
    }

    fn matches_entry(&self, entry: &ConversationEntry) -> bool {
        match &self.matcher {
            TriggerMatcher::FoldedTouchpoint(label) => {
                entry.touchpoint.as_deref().is_some_and(|found| fold_text(found) == *label)
            }
            TriggerMatcher::Pattern(pattern) => {
                entry.is_user_turn() && pattern.is_match(&normalize_nfc(entry.message.get_text()))
            }
            TriggerMatcher::Tool => {
                entry.get_tool_calls().iter().any(|call| call.name.eq_ignore_ascii_case(&self.source_text))
            }
            TriggerMatcher::Turn(_) => matches!(entry.message, Message::Assistant(_)),
        }
    }
}

/// Returns the index after the user's message at `point` and the injected messages that follow it.
fn find_turn_end(messages: &[ConversationEntry], point: usize) -> usize {
    point + 1 + messages[point + 1..].iter().take_while(|entry| entry.is_injected).count()
}

/// Whether `messages[point]` is a user message that was not sent while a tool result was pending.
fn can_fork_after(messages: &[ConversationEntry], point: usize) -> bool {
    let next_from_bot = || messages[point..].iter().find(|entry| !entry.is_from_user());
    messages[point].is_user_turn()
        && messages[point].has_visible_text()
        && !next_from_bot().is_some_and(|entry| matches!(entry.message, Message::Tool(_)))
}
