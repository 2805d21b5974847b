//! Learns which of a program's agents hold conversations, by comparing each call with those around it.
//!
//! A call that is wrongly left out loses little, since the next call of its conversation repeats it. One that is wrongly
//! accepted is forked, which cannot be undone.

use std::{
    cmp::Ordering,
    collections::{HashMap, VecDeque},
    ops::RangeInclusive,
};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

use super::batch::LiveCall;
use crate::{
    ConversationEntry,
    read::spans::{
        hashing::hash_prefixes,
        instructions::{KnownInstructions, hash_text},
        outline::{CallOutline, starts_with_result},
    },
};

/// How many of the latest calls a new one is compared with.
const MAX_RECENT_CALLS: usize = 1024;
/// A program whose system prompts all differ has no limit to its agents.
const MAX_AGENTS: usize = 1000;

/// What is known of an agent.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AgentRole {
    /// A user has answered one of its replies, or it took part in a handoff.
    Conversational,
    /// No call has outranked one of its own.
    Unopposed,
    /// It was a sub-agent, or another agent's call outranked its own.
    Auxiliary,
    /// Its call and another agent's ranked equal.
    Ambiguous,
}

/// Whether a call that continues no conversation starts one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallDecision {
    Accept,
    Ignore,
    /// It cannot be told from another agent's call.
    Ambiguous,
    /// The rest of its trace may show that it is a side call.
    Defer,
}

/// Of two agents' calls about one conversation, the greater is the conversation's own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CallRank {
    is_conversational: bool,
    filter_match_count: usize,
    has_tool_choice: bool,
    has_history: bool,
}

struct RecentCall {
    span_hash: u64,
    outline: CallOutline,
    conversation_id: Option<Text>,
    filter_match_count: usize,
    times_ns: RangeInclusive<i64>,
    input_hash: u64,
    /// The hash of the input with the reply, if it has one.
    reply_hash: Option<u64>,
    /// Whether it is a sub-agent's call, or a second span of a call.
    is_ignored: bool,
    is_secondary: bool,
    /// Whether it repeats a recent call's reply, and is not a side call.
    is_continuation: bool,
    is_extended: bool,
    /// The hash of the text that a call of its trace and agent appended to its reply, in the user's role.
    appended_text_hash: Option<u64>,
}

/// The latest calls, and the role of each agent.
#[derive(Default)]
pub(super) struct AgentTracker {
    pub roles: HashMap<u64, AgentRole>,
    /// Whether `roles` has changed since it was last stored.
    pub has_changed: bool,
    pub instructions: KnownInstructions,
    recent: VecDeque<RecentCall>,
}

impl AgentTracker {
    /// Adds `live` to the recent calls, unless it is among them.
    pub fn observe_call(&mut self, live: &LiveCall) {
        let span_hash = live.hash_span();
        if self.find_recent_call(span_hash).is_some() {
            return;
        }
        let hashes = hash_prefixes(&live.conversation.messages, 0);
        let mut call = RecentCall {
            span_hash,
            outline: CallOutline::new(&live.conversation, live.input_count, Some(&live.trace_id)),
            conversation_id: live.conversation_id.clone(),
            filter_match_count: live.filter_match_count,
            times_ns: live.start_ns..=live.end_ns,
            input_hash: hashes[live.input_count - 1],
            reply_hash: hashes[live.input_count..].last().copied(),
            is_ignored: false,
            is_secondary: live.is_secondary,
            is_continuation: false,
            is_extended: false,
            appended_text_hash: None,
        };
        let extended = self.find_extended_call(&call, &hashes[..live.input_count]);
        call.is_ignored = self.is_second_span(&call);
        if !call.is_ignored {
            call.is_ignored = match extended {
                Some((index, length)) => {
                    let added = &live.conversation.messages[length..live.input_count];
                    call.is_continuation =
                        !call.outline.origin.is_side_extension(&self.recent[index].outline.origin, added);
                    self.record_appended_text(index, &call, added);
                    self.record_extension(index, &call, added)
                }
                None => self.record_delegation(&call),
            };
        }
        self.recent.push_back(call);
    }

    /// Forgets the oldest calls beyond the limit.
    pub fn trim_recent_calls(&mut self) {
        self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT_CALLS));
    }

    /// Whether the observed call `live` is a sub-agent's, or a second span of a call.
    pub fn is_ignored_call(&self, live: &LiveCall) -> bool {
        self.find_recent_call(live.hash_span()).is_some_and(|call| call.is_ignored)
    }

    /// Whether the calls of `agent` are left out until a user answers one.
    pub fn is_excluded_agent(&self, agent: u64) -> bool {
        matches!(self.roles.get(&agent), Some(AgentRole::Auxiliary | AgentRole::Ambiguous))
    }

    /// Decides on the observed call `live`. `can_defer` says whether more of its trace may arrive in time.
    pub fn classify_call(&mut self, live: &LiveCall, can_defer: bool) -> CallDecision {
        let Some(call) = self.find_recent_call(live.hash_span()) else { return CallDecision::Accept };
        let agent = call.outline.origin.agent;
        let role = self.roles.get(&agent).copied();
        if role == Some(AgentRole::Auxiliary) {
            return CallDecision::Ignore;
        }
        let may_be_side_call = (call.outline.is_one_shot() || call.outline.may_have_examples) && !call.is_extended;
        let comparisons: Vec<(u64, Ordering)> = self
            .recent
            .iter()
            .filter_map(|other| Some((other.outline.origin.agent, self.compare_calls(call, other)?)))
            .collect();
        let mut tied_agents = Vec::new();
        for (rival, ordering) in &comparisons {
            match ordering {
                Ordering::Less => return self.apply_decision(agent, AgentRole::Auxiliary, CallDecision::Ignore),
                Ordering::Equal => tied_agents.push(*rival),
                Ordering::Greater => {}
            }
        }
        for (rival, _) in &comparisons {
            self.set_role(
                *rival,
                if tied_agents.contains(rival) { AgentRole::Ambiguous } else { AgentRole::Auxiliary },
            );
        }
        let has_rivals = !comparisons.is_empty();
        match role {
            Some(AgentRole::Conversational) => CallDecision::Accept,
            _ if !tied_agents.is_empty() => self.apply_decision(agent, AgentRole::Ambiguous, CallDecision::Ambiguous),
            Some(AgentRole::Ambiguous) if !has_rivals => CallDecision::Ambiguous,
            None if !has_rivals && may_be_side_call && can_defer => CallDecision::Defer,
            _ => self.apply_decision(agent, AgentRole::Unopposed, CallDecision::Accept),
        }
    }

    /// Compares `call` with `other`, if that is another agent's call about the same conversation.
    fn compare_calls(&self, call: &RecentCall, other: &RecentCall) -> Option<Ordering> {
        let other_agent = other.outline.origin.agent;
        if other.is_ignored
            || (other.is_continuation && call.is_extended)
            || other_agent == call.outline.origin.agent
            || self.roles.get(&other_agent) == Some(&AgentRole::Auxiliary)
        {
            return None;
        }
        let has_two_ids = call.conversation_id.is_some() && other.conversation_id.is_some();
        let is_same_id = has_two_ids && call.conversation_id == other.conversation_id;
        let is_linked = call.outline.origin.is_same_trace(&other.outline.origin) && (is_same_id || !has_two_ids)
            || is_same_id && !call.outline.has_history;
        let ranking = self.rank_call(call).cmp(&self.rank_call(other));
        // A history that no recorded call wrote may be few-shot examples, so it does not outrank a first turn.
        let is_tied_few_shot = |side: &RecentCall, main: &RecentCall| {
            let rank_without_history = CallRank { has_history: false, ..self.rank_call(side) };
            !side.is_continuation
                && rank_without_history == self.rank_call(main)
                && side.outline.may_be_few_shot_call_of(&main.outline)
        };
        if is_linked && (is_tied_few_shot(call, other) || is_tied_few_shot(other, call)) {
            return Some(Ordering::Equal);
        }
        if is_linked && ranking.is_ne() {
            return Some(ranking);
        }
        if has_two_ids && !is_linked {
            return None;
        }
        if !self.rank_call(call).is_conversational && call.outline.is_side_call_of(&other.outline) {
            return Some(Ordering::Less);
        }
        if other.outline.is_side_call_of(&call.outline) {
            return Some(Ordering::Greater);
        }
        if is_linked {
            return Some(Ordering::Equal);
        }
        // The words of an agent's user are enough once a user has answered that agent.
        let is_quoting = |side: &RecentCall, main: &RecentCall| {
            let is_outranked = self.rank_call(main).is_conversational && !self.rank_call(side).is_conversational;
            is_outranked && side.outline.is_one_shot() && side.outline.quotes_user(&main.outline)
        };
        (is_quoting(call, other) || is_quoting(other, call)).then_some(ranking)
    }

    fn rank_call(&self, call: &RecentCall) -> CallRank {
        CallRank {
            is_conversational: self.roles.get(&call.outline.origin.agent) == Some(&AgentRole::Conversational),
            filter_match_count: call.filter_match_count,
            has_tool_choice: call.outline.has_tool_choice,
            has_history: call.outline.has_history || call.is_extended,
        }
    }

    fn find_recent_call(&self, span_hash: u64) -> Option<&RecentCall> {
        self.recent.iter().rfind(|call| call.span_hash == span_hash)
    }

    fn iter_same_trace<'t>(&'t self, call: &'t RecentCall) -> impl DoubleEndedIterator<Item = &'t RecentCall> {
        self.recent.iter().filter(|other| !other.is_ignored && other.outline.origin.is_same_trace(&call.outline.origin))
    }

    /// Returns the index of the latest call whose reply is in the input with `input_hashes`, and its message count.
    fn find_extended_call(&self, call: &RecentCall, input_hashes: &[u64]) -> Option<(usize, usize)> {
        if !call.outline.has_history {
            return None;
        }
        let lengths: HashMap<u64, usize> = input_hashes.iter().copied().zip(1..).collect();
        self.recent.iter().enumerate().rev().find_map(|(index, earlier)| {
            let length = lengths.get(&earlier.reply_hash?)?;
            (earlier.conversation_id == call.conversation_id).then_some((index, *length))
        })
    }

    /// Whether `call` adds nothing to a call of its trace that has arrived, as when two instrumentations trace one.
    fn is_second_span(&self, call: &RecentCall) -> bool {
        self.iter_same_trace(call).any(|other| {
            let is_enclosed =
                call.times_ns.contains(other.times_ns.start()) && call.times_ns.contains(other.times_ns.end());
            let is_same_request =
                other.input_hash == call.input_hash && other.outline.origin.agent == call.outline.origin.agent;
            (call.is_secondary && !other.is_secondary) || (is_enclosed && is_same_request && other.reply_hash.is_some())
        })
    }

    /// Notes the message that `call` appends to the recent call at `index`. One that was appended within that call's
    /// trace is an instruction if a later trace of the conversation has another in its position.
    fn record_appended_text(&mut self, index: usize, call: &RecentCall, added: &[ConversationEntry]) {
        let earlier = &mut self.recent[index];
        let [entry] = added else { return };
        if !entry.is_from_user()
            || call.conversation_id.is_none()
            || earlier.outline.origin.agent != call.outline.origin.agent
        {
            return;
        }
        let text_hash = hash_text(entry);
        if earlier.outline.origin.is_same_trace(&call.outline.origin) {
            earlier.appended_text_hash = Some(text_hash);
        } else if let Some(omitted_hash) = earlier.appended_text_hash.filter(|hash| *hash != text_hash) {
            self.instructions.insert_hash(omitted_hash);
        }
    }

    /// Notes that `call` repeats the recent call at `index`, and then has `added`. Returns whether it is a sub-agent's.
    fn record_extension(&mut self, index: usize, call: &RecentCall, added: &[ConversationEntry]) -> bool {
        let earlier = &mut self.recent[index];
        let earlier_agent = earlier.outline.origin.agent;
        let is_handoff = starts_with_result(added) && earlier_agent != call.outline.origin.agent;
        if earlier.is_ignored && earlier.outline.origin.is_same_trace(&call.outline.origin) {
            return true;
        }
        earlier.is_extended = true;
        if is_handoff || !starts_with_result(added) {
            self.set_role(earlier_agent, AgentRole::Conversational);
        }
        if is_handoff {
            self.set_role(call.outline.origin.agent, AgentRole::Conversational);
        }
        false
    }

    /// Returns whether `call` starts a sub-agent of an agent that waits for a tool, and if so notes its role.
    fn record_delegation(&mut self, call: &RecentCall) -> bool {
        let waiting = self.iter_same_trace(call).rfind(|other| {
            other.outline.is_waiting && !other.is_extended && other.times_ns.start() <= call.times_ns.start()
        });
        let Some(waiting) = waiting.filter(|waiting| call.outline.is_delegated_by(&waiting.outline)) else {
            return false;
        };
        if waiting.outline.origin.agent != call.outline.origin.agent {
            self.set_role(call.outline.origin.agent, AgentRole::Auxiliary);
        }
        true
    }

    fn apply_decision(&mut self, agent: u64, role: AgentRole, decision: CallDecision) -> CallDecision {
        self.set_role(agent, role);
        decision
    }

    /// Gives `agent` its `role`, unless it is known to be conversational.
    fn set_role(&mut self, agent: u64, role: AgentRole) {
        if self.roles.get(&agent).is_some_and(|known| [role, AgentRole::Conversational].contains(known)) {
            return;
        }
        if self.roles.len() >= MAX_AGENTS {
            self.roles.clear();
        }
        self.roles.insert(agent, role);
        self.has_changed = true;
    }
}
