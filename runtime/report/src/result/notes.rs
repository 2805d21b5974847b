//! The warnings and explanations in a result's `notes`.

use std::collections::HashSet;

use forkcast_analysis::ScoreDirection;
use forkcast_config::Score;
use forkcast_journal::{JobSpec, JobState, JobStatus, Spend, StoredJob};

use super::{RunResult, questions::OpenQuestion};
use crate::legacy_text::has_question_note;

pub(super) fn build_notes(job: &StoredJob, runs: &[RunResult], questions: &[OpenQuestion]) -> String {
    let (spec, state) = (&job.spec, &job.state);
    let repeated = (state.repeated_actions > 0).then(|| {
        format!(
            "{} interrupted command(s) ran again, and may have had their effect twice; `forkcast logs` shows which",
            state.repeated_actions
        )
    });
    let (started_count, planned_count) = (state.runs.len(), state.run_set.count_ids());
    let stopped_early = (spec.stop_when_decided
        && job.get_status() == JobStatus::Success
        && started_count < planned_count)
        .then(|| format!("twins stopped at their verdicts, so the job made {started_count} of {planned_count} runs"));
    let notes = describe_stop_reason(job, questions)
        .into_iter()
        .chain(super::remaining_spend::describe_remaining_spend(job))
        .chain(spec.notes.iter().cloned());
    let notes = notes
        .chain(describe_overrun(state))
        .chain(repeated)
        .chain(stopped_early)
        .chain(super::comparison::describe_retired_twins(job))
        .chain(describe_forced_model(spec));
    let notes = notes.chain(spec.twins.scores.iter().filter_map(|score| describe_out_of_range_score(score, runs)));
    notes.filter(|note| !note.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Returns the job's stop note. A note about a pending question is rebuilt from `open`, because the question may have
/// been answered since.
fn describe_stop_reason(job: &StoredJob, open: &[OpenQuestion]) -> Option<String> {
    let (stop, id) = (job.state.stop.as_ref()?, &job.spec.id);
    let is_for_question =
        !job.state.questions.is_empty() && (stop.is_for_question || has_question_note(&job.spec, stop));
    Some(match open {
        _ if !is_for_question => stop.notes.clone(),
        [] => "every question has its answer, which a resume will take".into(),
        [only] => format!("`{}` waits for a person. Reply with `forkcast answer {id} ANSWER`", only.question.stage),
        all => format!(
            "{} questions wait. Reply to each with `forkcast answer {id} ANSWER`, or resume with --on-human-gate",
            all.len()
        ),
    })
}

fn describe_overrun(state: &JobState) -> Option<String> {
    let excess = Some(state.overrun.excess).filter(|excess| excess.turns > 0)?;
    let amount = match excess.get_total_tokens() {
        0 => format!("{} more than their price", crate::format_cost(excess.get_cost_usd())),
        token_count => format!("{token_count} tokens more than their limits"),
    };
    let mut note = format!(
        "overrun: the provider billed {} call(s) for {amount} allowed, so later calls reserved more",
        excess.turns
    );
    let (caps, paid) = (state.budget.caps, state.paid);
    if let Some(cap) = caps.tokens.filter(|cap| paid.get_total_tokens() > *cap) {
        note += &format!(". The cap of {cap} tokens was exceeded by {}", paid.get_total_tokens() - cap);
    }
    if let Some(cap) = caps.cost_usd.filter(|cap| paid.nano_usd > Spend::to_nano_usd(*cap)) {
        note += &format!(". The cap of {cap} USD was exceeded");
    }
    Some(note)
}

fn describe_forced_model(spec: &JobSpec) -> Option<String> {
    let twin_models: HashSet<_> = spec.twins.twins.iter().map(|twin| &twin.settings.model).collect();
    let forced = spec.models.forced.as_ref().filter(|_| twin_models.len() > 1)?;
    Some(format!("--force-model gave every twin `{forced}`, so this compares no models"))
}

/// Warns if a run scored worse than the end of the score's range, which is the value that failed runs get.
fn describe_out_of_range_score(score: &Score, runs: &[RunResult]) -> Option<String> {
    let (worst, values) = (score.get_worst_value(), runs.iter().filter_map(|run| run.scores.get(&score.name).copied()));
    let worst_observed = values.fold(worst, if score.better == ScoreDirection::Lower { f64::max } else { f64::min });
    (worst_observed != worst).then(|| {
        format!(
            "the score `{}` reached {worst_observed}, outside its range, so a failed run, which gets {worst}, would come out \
             ahead. Set its `range`, and run `forkcast report --twins FILE`",
            score.name
        )
    })
}
