//! Detects side calls whose few-shot examples make their history longer than the conversation's.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
};

use forkcast_config::ImportSettings;

use super::{
    outline::{CallOutline, count_filter_matches},
    threads::Thread,
};
use crate::TranscriptError;

/// How many candidates on each side of a possible few-shot call are searched for the first turn that it quotes.
const NEIGHBOUR_COUNT: usize = 8;

/// Removes from `candidates` the few-shot calls about a first turn without tools. Only `--where` identifies one, so
/// this fails if it selects neither call. `candidates` must include every recorded call of their conversation.
pub(super) fn remove_first_turn_few_shot_calls(
    candidates: &mut Vec<(&Thread, &CallOutline)>,
    import: &ImportSettings,
) -> Result<(), TranscriptError> {
    if candidates.iter().any(|(thread, outline)| outline.has_exchange && thread.call_count > 1) {
        return Ok(());
    }
    let mut side_agents = HashSet::new();
    for (index, &(thread, outline)) in candidates.iter().enumerate() {
        let neighbours = candidates.iter().skip(index.saturating_sub(NEIGHBOUR_COUNT)).take(2 * NEIGHBOUR_COUNT + 1);
        let first_turns = neighbours.filter(|(_, other)| outline.may_be_few_shot_call_of(other));
        let match_counts = first_turns.map(|(other, _)| count_filter_matches(&other.call.record, import));
        let Some(other_match_count) = match_counts.max() else { continue };
        match count_filter_matches(&thread.call.record, import).cmp(&other_match_count) {
            Ordering::Greater => {}
            Ordering::Equal => return Err(TranscriptError::AmbiguousMainAgent),
            Ordering::Less => {
                side_agents.insert(outline.origin.agent);
            }
        }
    }
    candidates.retain(|(_, outline)| !side_agents.contains(&outline.origin.agent));
    Ok(())
}

/// Removes from `candidates` the agents whose history is a list of examples, and fails if that cannot be decided.
/// `outlines` are those of all the group's threads.
pub(super) fn remove_few_shot_calls(
    candidates: &mut Vec<(&Thread, &CallOutline)>,
    outlines: &[CallOutline],
    import: &ImportSettings,
) -> Result<(), TranscriptError> {
    let count_messages = |thread: &Thread| thread.call.builder.conversation.messages.len();
    let is_answered = |thread: &Thread, outline: &CallOutline| outline.has_exchange && thread.call_count > 1;
    let bots = candidates
        .iter()
        .copied()
        .filter(|&(thread, outline)| is_answered(thread, outline) || (outline.has_tool_choice && !outline.is_waiting));
    let Some((bot, bot_outline)) = bots.max_by_key(|&(thread, _)| count_messages(thread)) else { return Ok(()) };

    let mut thread_counts = HashMap::<u64, usize>::new();
    for outline in outlines {
        *thread_counts.entry(outline.origin.agent).or_default() += 1;
    }
    let bot_match_count = count_filter_matches(&bot.call.record, import);
    let mut side_agents = HashSet::new();
    for &(thread, outline) in candidates.iter() {
        let agent = outline.origin.agent;
        let mut user_entries = bot.call.builder.conversation.messages.iter().filter(|entry| entry.is_from_user());
        let may_have_examples = thread.call_count == 1
            && outline.has_exchange
            && !outline.has_tool_choice
            && agent != bot_outline.origin.agent
            && count_messages(thread) > count_messages(bot)
            && user_entries.any(|entry| outline.quotes_text(entry.message.get_text()));
        if !may_have_examples {
            continue;
        }
        // A classifier starts a thread in each turn, while the bot's thread grows.
        let is_side_call = is_answered(bot, bot_outline) && thread_counts[&agent] > 1;
        match count_filter_matches(&thread.call.record, import).cmp(&bot_match_count) {
            Ordering::Greater if !is_side_call => {}
            Ordering::Equal if !is_side_call => return Err(TranscriptError::AmbiguousMainAgent),
            _ => {
                side_agents.insert(agent);
            }
        }
    }
    candidates.retain(|(_, outline)| !side_agents.contains(&outline.origin.agent));
    Ok(())
}
