//! Builds the forks of a conversation, and explains why conversations have none.

use std::{collections::BTreeSet, sync::Arc};

use forkcast_config::{Trigger, TriggerKind, TwinsFile};
use forkcast_ingest::MessageGap;
use forkcast_journal::{ConversationPrefix, Fork};
use forkcast_transcript::{ContinuationKind, Conversation, ConversationCut, ConversationInventory, DEFAULT_TOUCHPOINT};

/// Builds the fork of `source` at `cut`. Its ID is the conversation's ID, `@`, and the number of messages that the
/// twins receive.
pub fn build_fork(source: &Arc<Conversation>, cut: ConversationCut, gaps: &[MessageGap]) -> Fork {
    let causes: BTreeSet<_> = gaps.iter().filter(|gap| gap.message_index < cut.end).map(|gap| gap.cause).collect();
    build_prefix_fork(ConversationPrefix {
        gaps: Vec::from_iter(causes),
        ..ConversationPrefix::new(source.clone(), cut)
    })
}

/// Builds the fork just before model turn `turn` of `source`, counted from 1, or `None` if there is no such turn. Its
/// scores read the whole conversation, so that they can be compared between turns.
pub fn build_probe_fork(source: &Arc<Conversation>, turn: usize, twins: &TwinsFile) -> Option<Fork> {
    let prefix = ConversationPrefix::new(source.clone(), ConversationCut::from_turn(source, turn, twins)?);
    Some(build_prefix_fork(ConversationPrefix { scores_shared_messages: true, ..prefix }))
}

/// Builds the fork whose runs call no model: they send every call of `source` to the `[environment]`, if there is one,
/// and are scored on the whole conversation. Its ID ends in `@all`.
pub fn build_replay_fork(source: &Arc<Conversation>) -> Fork {
    let end = source.messages.len();
    let continuation = ContinuationKind::Empty;
    let cut = ConversationCut { catalyst: end.saturating_sub(1), end, reason: "replay".into(), continuation };
    let prefix = ConversationPrefix { scores_shared_messages: true, ..ConversationPrefix::new(source.clone(), cut) };
    Fork { id: format!("{}@all", source.id).into(), ..build_prefix_fork(prefix) }
}

fn build_prefix_fork(prefix: ConversationPrefix) -> Fork {
    Fork {
        id: format!("{}@{}", prefix.source.id, prefix.cut.end).into(),
        case: prefix.source.case.clone(),
        expected: prefix.source.expected.clone(),
        conversation: Some(prefix),
        ..Fork::default()
    }
}

/// Explains why the conversations in `name`, which `inventory` summarizes, have no fork.
pub fn format_no_forks_error(name: &str, twins: &TwinsFile, inventory: &ConversationInventory) -> String {
    let count = inventory.conversation_count;
    if count == 0 {
        return format!("{name} holds no conversation that can be read");
    }
    let conversations = format!("the {count} conversation(s) in {name}");
    let problem = match &twins.triggers[..] {
        [Trigger { kind: TriggerKind::Turn(turn), .. }] => {
            return format!("none of {conversations} has {turn} model turns. Choose an earlier turn");
        }
        [] if inventory.has_touchpoints() => format!(
            "no trigger matches {conversations}. The twins file has no `[[triggers]]`, so the touchpoint \
             `{DEFAULT_TOUCHPOINT}` applies"
        ),
        [] => format!("no fork point is given for {conversations}"),
        _ => format!("no trigger matches {conversations}"),
    };
    format!(
        "{problem}. To choose one, pass `--at N` to fork before model turn N, or edit the twins file: a `[[triggers]]` \
         table with `pattern = \"REGEX\"` forks at a user's message, one with `tool = \"NAME\"` and `at = \"call\"` \
         before a call, and `sample` at random. `forkcast bisect` searches for the turn that lost a conversation. \
         They contain\n{inventory}"
    )
}
