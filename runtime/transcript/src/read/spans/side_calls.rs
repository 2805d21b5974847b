//! Leaves out the side calls that have a trace of their own and no conversation id, as a title generator's often do.

use std::collections::{HashSet, VecDeque};

use forkcast_config::InputError;

use super::outline::CallOutline;
use crate::read::{SkipCounts, SkipReason, importer::ImportedConversation};

/// How many neighbours in time each conversation without an id is compared with.
const WINDOW_LENGTH: usize = 32;

struct QueuedItem {
    result: Result<ImportedConversation, InputError>,
    /// The agent of a conversation that may still prove to be a side call.
    suspect_agent: Option<u64>,
}

/// The conversations of a trace file that are read but not yet yielded.
#[derive(Default)]
pub(super) struct ConversationQueue {
    items: VecDeque<QueuedItem>,
    /// The last calls of the latest conversations without an id.
    recent: VecDeque<CallOutline>,
    /// The agents of conversations that have an id, or more than one shot.
    conversational_agents: HashSet<u64>,
    side_agents: HashSet<u64>,
    has_named_conversation: bool,
    /// What was left out since the last conversation that was yielded.
    pub skipped: SkipCounts,
}

impl ConversationQueue {
    /// Whether the first item has been compared with all its neighbours.
    pub fn is_full(&self) -> bool {
        let has_suspect = self.items.front().is_some_and(|item| item.suspect_agent.is_some());
        // The last conversation is held back, to carry the counts of any later traces that yield none.
        self.items.len() > if has_suspect { WINDOW_LENGTH } else { 1 }
    }

    pub fn push_error(&mut self, error: InputError) {
        self.items.push_back(QueuedItem { result: Err(error), suspect_agent: None });
    }

    /// Appends a conversation that has an id. `outline` is that of its last call.
    pub fn push_named(&mut self, result: Result<ImportedConversation, InputError>, outline: &CallOutline) {
        self.has_named_conversation = true;
        self.conversational_agents.insert(outline.origin.agent);
        self.items.push_back(QueuedItem { result, suspect_agent: None });
    }

    /// Appends a conversation that has no id, unless it is a side call. `outline` is that of its last call.
    pub fn push_unnamed(&mut self, result: Result<ImportedConversation, InputError>, outline: CallOutline) {
        let agent = outline.origin.agent;
        let is_one_shot = outline.is_one_shot();
        self.observe_call(outline);
        let is_suspect = is_one_shot && !self.conversational_agents.contains(&agent);
        if is_suspect && (self.has_named_conversation || self.side_agents.contains(&agent)) {
            return self.skipped.add_count(SkipReason::SubAgent, 1);
        }
        self.items.push_back(QueuedItem { result, suspect_agent: is_suspect.then_some(agent) });
    }

    /// Compares the call of `outline` with its neighbours, and removes the conversations of agents that make side calls.
    pub fn observe_call(&mut self, outline: CallOutline) {
        if !outline.is_one_shot() {
            self.conversational_agents.insert(outline.origin.agent);
        }
        let side_agent_count = self.side_agents.len();
        for other in &self.recent {
            for (side, main) in [(&outline, other), (other, &outline)] {
                let is_answered = self.conversational_agents.contains(&main.origin.agent);
                let is_suspect = side.is_one_shot() && !self.conversational_agents.contains(&side.origin.agent);
                if is_suspect && if is_answered { side.quotes_user(main) } else { side.is_side_call_of(main) } {
                    self.side_agents.insert(side.origin.agent);
                }
            }
        }
        if self.side_agents.len() > side_agent_count {
            let item_count = self.items.len();
            self.items.retain(|item| !item.suspect_agent.is_some_and(|agent| self.side_agents.contains(&agent)));
            self.skipped.add_count(SkipReason::SubAgent, item_count - self.items.len());
        }
        if self.recent.len() == WINDOW_LENGTH {
            self.recent.pop_front();
        }
        self.recent.push_back(outline);
    }

    /// Removes the first item. A conversation takes the counts of what has been left out.
    pub fn pop_item(&mut self) -> Option<Result<ImportedConversation, InputError>> {
        let mut result = self.items.pop_front()?.result;
        if let Ok(imported) = &mut result {
            imported.skipped.add_counts(&std::mem::take(&mut self.skipped));
        }
        Some(result)
    }
}
