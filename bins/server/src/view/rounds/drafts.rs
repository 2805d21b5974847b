//! Renders each draft of a run as a diff, beside the critics' findings that it answers.

use forkcast_analysis::format_count;
use forkcast_core::Text;
use forkcast_journal::Round;
use forkcast_report::{RoundResult, RunResult, ScoreFormat, format_cost};
use maud::{Html, html};

use super::{MAX_ROUNDS, word_diff::render_word_diff};
use crate::view::{RenderResult, ViewContext, components::*};

/// Renders nothing unless `run` has ended, and one of its drafts was revised or objected to.
pub fn render_drafts(context: ViewContext, run: &RunResult) -> RenderResult {
    if run.rounds.is_empty() {
        return Ok(html! {});
    }
    let rounds = context.job.read_run_end(run.id)?.unwrap_or_default().rounds;
    if rounds.len() < 2 && rounds.iter().all(|round| round.objections.is_empty()) {
        return Ok(html! {});
    }
    let source = TextSource::new(context, run.id);
    let omitted_indices = MAX_ROUNDS / 2..rounds.len().saturating_sub(MAX_ROUNDS / 2);
    Ok(html! {
        .drafts { @for (index, result) in run.rounds.iter().enumerate().take(rounds.len()) {
            @if !omitted_indices.contains(&index) {
                details.aside id={ "draft-" (run.id.0) "-" (index) } {
                    summary { (describe_round(run, result)) }
                    (render_round(&rounds, index, &source))
                }
            } @else if index == omitted_indices.start {
                (render_gap(&format_count(omitted_indices.len() as u64, "round"), None))
            }
        } }
    })
}

fn describe_round(run: &RunResult, round: &RoundResult) -> String {
    let build_format =
        |name: &Text| ScoreFormat::from_values(run.rounds.iter().filter_map(|round| round.scores.get(name).copied()));
    let mut parts = vec![format!("{}, round {}", round.node, round.round)];
    for (name, value) in &round.scores {
        parts.push(format!("{name} {}", build_format(name).format_value(*value)));
    }
    if round.cost_usd.is_some() {
        parts.push(format_cost(round.cost_usd));
    }
    parts.push(format_count(round.total_tokens, "token"));
    parts.join(" · ")
}

fn render_round(rounds: &[Round], index: usize, source: &TextSource) -> Html {
    let round = &rounds[index];
    let previous = rounds[..index].last().filter(|_| round.round > 0);
    let is_last_of_loop = rounds.get(index + 1).is_none_or(|next| next.round == 0);
    html! {
        .revision {
            @if let Some(previous) = previous { (render_objections(previous)) }
            .aside { @match previous {
                Some(previous) if previous.draft.len().max(round.draft.len()) <= MAX_TEXT_BYTES => {
                    (render_word_diff(&previous.draft, &round.draft))
                }
                _ => (source.render_text(&round.draft)),
            } }
        }
        @if is_last_of_loop { (render_objections(round)) }
    }
}

fn render_objections(round: &Round) -> Html {
    html! { @if !round.objections.is_empty() { .findings {
        @for objection in &round.objections {
            h4 { (objection.critic) " objected to round " (round.round) }
            (render_text(&objection.findings))
        }
    } } }
}
