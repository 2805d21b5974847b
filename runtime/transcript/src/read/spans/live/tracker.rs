//! Assigns each live call to a conversation.

use std::collections::{HashMap, HashSet};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    agents::{AgentRole, AgentTracker, CallDecision},
    batch::{LiveCall, SpanBatch},
};
use crate::{
    Conversation,
    read::spans::{
        hashing::{hash_key, hash_prefixes},
        outline::CallOrigin,
    },
    to_native_record,
};

/// The tracker keeps between this many links and twice as many.
const LINKS_PER_GENERATION: usize = 100_000;
/// How long the first call of an unknown agent waits for the end of its trace.
const DEFERRAL_TIMEOUT_MS: u64 = 20_000;
/// Further calls are decided at once.
const MAX_DEFERRED_CALLS: usize = 64;
/// How many calls are observed together before any of them is decided.
const CALLS_PER_CHUNK: usize = 512;

/// What a later call needs to find its conversation. It holds hashes and ids, and no message text.
#[derive(Clone, Serialize, Deserialize)]
pub struct ThreadLink {
    key: u64,
    id: Text,
    case: Text,
    /// The call whose messages `key` is the hash of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<CallOrigin>,
}

/// A call that has not been decided yet.
#[derive(Serialize, Deserialize)]
struct PendingCall {
    call: LiveCall,
    /// Milliseconds since 1970.
    deadline_ms: u64,
}

/// The stored form of what a tracker knows, other than its links.
#[derive(Serialize, Deserialize)]
struct TrackerState<Roles, Calls> {
    roles: Roles,
    deferred: Calls,
}

/// The result of [`ThreadTracker::convert_batches`].
#[derive(Default)]
pub struct TrackerOutput {
    /// A record in forkcast's format for each conversation that was started or extended, as of its last call.
    pub records: Vec<Value>,
    /// How many calls were left out because they cannot be told from another agent's.
    pub ambiguous_count: usize,
}

/// The conversations of a live source of spans.
#[derive(Default)]
pub struct ThreadTracker {
    /// The current generation of links and the one before it. Several users may have the same short history.
    generations: [HashMap<u64, Vec<ThreadLink>>; 2],
    generation_length: usize,
    /// The links that [`Self::take_new_links`] has not returned yet.
    new_links: Vec<ThreadLink>,
    agents: AgentTracker,
    deferred: Vec<PendingCall>,
    /// Whether `deferred` has changed since it was last stored.
    has_changed: bool,
}

impl ThreadTracker {
    /// Decides on the calls of `batches`, which arrived at `now_ms` since 1970, and again on the deferred ones.
    pub fn convert_batches(&mut self, batches: Vec<SpanBatch>, now_ms: u64) -> TrackerOutput {
        let mut pending = std::mem::take(&mut self.deferred);
        let previously_deferred = list_span_hashes(&pending);
        let mut finished_traces = HashSet::new();
        for batch in batches {
            let deadline_ms = now_ms + DEFERRAL_TIMEOUT_MS;
            pending.extend(batch.calls.into_iter().map(|call| PendingCall { call, deadline_ms }));
            finished_traces.extend(batch.finished_traces);
        }
        let mut span_hashes = HashSet::new();
        pending.retain(|pending| span_hashes.insert(pending.call.hash_span()));
        // The span of an agent's run starts before its calls.
        pending.sort_by_key(|pending| (pending.call.is_secondary, pending.call.start_ns));

        let mut output = TrackerOutput::default();
        let mut assigned = Vec::new();
        let mut pending = pending.into_iter().peekable();
        while pending.peek().is_some() {
            let chunk: Vec<PendingCall> = pending.by_ref().take(CALLS_PER_CHUNK).collect();
            for PendingCall { call, .. } in &chunk {
                self.agents.observe_call(call);
            }
            for PendingCall { call, deadline_ms } in chunk {
                let can_defer = now_ms < deadline_ms
                    && self.deferred.len() < MAX_DEFERRED_CALLS
                    && !finished_traces.contains(&call.trace_id);
                match self.assign_call(&call, can_defer) {
                    Ok(link) => assigned.push((link, call)),
                    Err(CallDecision::Defer) => self.deferred.push(PendingCall { call, deadline_ms }),
                    Err(decision) => output.ambiguous_count += usize::from(decision == CallDecision::Ambiguous),
                }
            }
            self.agents.trim_recent_calls();
        }
        self.has_changed |= previously_deferred != list_span_hashes(&self.deferred);

        let mut seen_ids = HashSet::new();
        for (link, call) in assigned.into_iter().rev().filter(|(link, _)| seen_ids.insert(link.id.clone())) {
            let mut record = to_native_record(&Conversation { id: link.id, case: link.case, ..call.conversation });
            for (path, value) in call.fields {
                record[path] = value;
            }
            output.records.push(record);
        }
        output.records.reverse();
        output
    }

    /// Returns the time at which a deferred call is next due, in milliseconds since 1970.
    pub fn find_next_deadline_ms(&self) -> Option<u64> {
        self.deferred.iter().map(|pending| pending.deadline_ms).min()
    }

    /// Returns the conversation of `live`, or else the reason why it has none.
    fn assign_call(&mut self, live: &LiveCall, can_defer: bool) -> Result<ThreadLink, CallDecision> {
        // An exporter sends a span again if the acknowledgement was lost.
        if let Some(link) = self.find_link(live.hash_span()) {
            return Ok(link.clone());
        }
        if self.agents.is_ignored_call(live) {
            return Err(CallDecision::Ignore);
        }
        let input = &live.conversation.messages[..live.input_count];
        let origin = CallOrigin::new(&live.conversation, Some(&live.trace_id));
        let hashes = hash_prefixes(&live.conversation.messages, hash_key(&live.conversation_id));
        let continued = (0..input.len()).rev().find_map(|index| {
            let link = self.find_link(hashes[index])?;
            // A call that failed is continued only by its retry.
            let is_other_agent = link.origin.is_some_and(|earlier| earlier.agent != origin.agent);
            (input[index].is_reply() || !is_other_agent).then(|| (index, link.clone()))
        });
        let link = match continued {
            Some((index, link)) => {
                let is_side_call = link.origin.filter(|_| input[index].is_reply()).is_some_and(|earlier| {
                    let added = &input[index + 1..];
                    let has_instruction = matches!(added, [entry] if self.agents.instructions.is_instruction(entry));
                    origin.is_side_extension(&earlier, added)
                        || (has_instruction && origin.is_same_trace(&earlier))
                        || (earlier.agent != origin.agent && self.agents.is_excluded_agent(origin.agent))
                });
                if is_side_call {
                    return Err(CallDecision::Ignore);
                }
                if live.conversation_id.is_none() {
                    self.remove_link(link.key);
                }
                link
            }
            None => match self.agents.classify_call(live, can_defer) {
                CallDecision::Accept => self.start_conversation(live),
                decision => return Err(decision),
            },
        };
        self.add_link(ThreadLink { key: live.hash_span(), origin: None, ..link.clone() });
        self.add_link(ThreadLink { key: hashes[hashes.len() - 1], origin: Some(origin), ..link.clone() });
        Ok(link)
    }

    /// Names a new conversation after its conversation id or trace. A second one there is another trial of that case.
    fn start_conversation(&mut self, live: &LiveCall) -> ThreadLink {
        let case = live.conversation_id.clone().unwrap_or_else(|| live.trace_id.clone());
        let key = hash_key(("case", &case));
        if self.find_link(key).is_some() {
            return ThreadLink { key, id: format!("{case}~{}", live.span_id).into(), case, origin: None };
        }
        let link = ThreadLink { key, id: case.clone(), case, origin: None };
        self.add_link(link.clone());
        link
    }

    /// Returns the latest link under `key`.
    fn find_link(&self, key: u64) -> Option<&ThreadLink> {
        self.generations.iter().find_map(|links| links.get(&key)?.last())
    }

    /// Removes the latest link under `key`, so that it leads only one call to its conversation.
    fn remove_link(&mut self, key: u64) -> Option<ThreadLink> {
        self.generations.iter_mut().find_map(|links| links.get_mut(&key)?.pop())
    }

    fn add_link(&mut self, link: ThreadLink) {
        self.new_links.push(link.clone());
        self.restore_link(link);
    }

    /// Adds a link that an earlier process stored.
    pub fn restore_link(&mut self, link: ThreadLink) {
        if self.generation_length >= LINKS_PER_GENERATION {
            self.generations[1] = std::mem::take(&mut self.generations[0]);
            self.generation_length = 0;
        }
        self.generation_length += 1;
        self.generations[0].entry(link.key).or_default().push(link);
    }

    /// Returns the links that were made since the last call, to be stored.
    pub fn take_new_links(&mut self) -> Vec<ThreadLink> {
        std::mem::take(&mut self.new_links)
    }

    /// Returns the agents' roles and the deferred calls as JSON, to be stored, if they changed since the last call.
    pub fn take_changed_state(&mut self) -> Option<Vec<u8>> {
        let has_changed = std::mem::take(&mut self.has_changed) | std::mem::take(&mut self.agents.has_changed);
        let state = TrackerState { roles: &self.agents.roles, deferred: &self.deferred };
        has_changed.then(|| serde_json::to_vec(&state).expect("the state is plain data"))
    }

    /// Restores the `json` that [`Self::take_changed_state`] returned in an earlier process.
    pub fn restore_state(&mut self, json: &[u8]) -> serde_json::Result<()> {
        let state: TrackerState<HashMap<u64, AgentRole>, Vec<PendingCall>> = serde_json::from_slice(json)?;
        self.agents.roles = state.roles;
        self.deferred = state.deferred;
        Ok(())
    }
}

fn list_span_hashes(calls: &[PendingCall]) -> Vec<u64> {
    calls.iter().map(|pending| pending.call.hash_span()).collect()
}
