//! The conditions of a search's probes that may make its outcome misleading.

use forkcast_analysis::{Caveat, CaveatCode, Cutoff, format_count};
use forkcast_core::Omission;
use forkcast_journal::{BisectSource, JournalError, StoredJob};

use super::{FinishedProbe, find_environment_problem, get_probe_result};
use crate::{format::truncate_line, result::build_conditions};

const MAX_CAUSE_CHARS: usize = 200;

/// A condition, as it is described for the first probe that has it.
struct CaveatDescription {
    code: CaveatCode,
    description: String,
    probe_count: usize,
}

pub(super) fn list_caveats(job: &StoredJob, probes: &[FinishedProbe]) -> Result<Vec<Caveat>, JournalError> {
    let Some(score) = job.spec.twins.scores.first() else { return Ok(Vec::new()) };
    let mut findings: Vec<CaveatDescription> = Vec::new();
    let mut add_finding =
        |code: CaveatCode, description: &str| match findings.iter_mut().find(|finding| finding.code == code) {
            Some(finding) => finding.probe_count += 1,
            None => findings.push(CaveatDescription { code, description: description.into(), probe_count: 1 }),
        };
    for probe in probes {
        let end = job.read_run_end(probe.run)?.unwrap_or_default();
        let scores = job.read_run_scores(probe.run)?.unwrap_or_default();
        if let Some(problem) = find_environment_problem(&end) {
            let problem = truncate_line(problem, MAX_CAUSE_CHARS);
            let description =
                format!("are not counted, because the environment did not match the conversation: {problem}");
            add_finding(CaveatCode::EnvironmentMismatch, &description);
            continue;
        }
        let Some(has_passed) = get_probe_result(&job.spec, &end, &scores) else {
            let cause = truncate_line(scores.problems.first().unwrap_or(&end.notes), MAX_CAUSE_CHARS);
            add_finding(CaveatCode::UnscoredRuns, &format!("got no score, and neither passed nor failed: {cause}"));
            continue;
        };
        let conditions = build_conditions(&job.spec, &end, &scores, &job.state.runs[&probe.run].omissions, None);
        if conditions.omissions.contains(&Omission::Images) {
            add_finding(CaveatCode::DroppedImages, "ran on a model that was not sent the images");
        }
        if let Some(difference) = conditions.setup_differences.first() {
            add_finding(CaveatCode::ProgramSetup, &format!("ran in a setup that differed from yours ({difference})"));
        }
        if conditions.has_invented_results {
            add_finding(CaveatCode::InventedResults, "had tool results that a model invented");
        }
        if conditions.has_environment_error {
            add_finding(CaveatCode::EnvironmentError, "made a call that caused an internal error in the environment");
        }
        if has_passed && conditions.changed_score_files.contains_key(&*score.name) {
            let description = "passed with changes to files that the score's command runs; list them in `protect`";
            add_finding(CaveatCode::ChangedScoreFiles, description);
        }
        if scores.timed_out_scores.contains(&score.name) {
            add_finding(CaveatCode::ScoreTimeout, "failed because the score's command timed out");
        }
        match conditions.cutoff.filter(|_| !has_passed) {
            Some(Cutoff::MaxExchanges) => {
                add_finding(CaveatCode::MaxExchanges, "failed after reaching `max_exchanges`")
            }
            Some(Cutoff::Budget) => add_finding(CaveatCode::BudgetExhausted, "failed after reaching a run or node cap"),
            Some(Cutoff::Timeout) => add_finding(CaveatCode::Timeout, "failed after reaching a `timeout`"),
            None => {}
        }
    }
    let total = format_count(probes.len() as u64, "probe");
    let to_caveat = |CaveatDescription { code, description, probe_count }| Caveat {
        code,
        message: format!("{probe_count} of {total} {description}."),
    };
    Ok(findings.into_iter().map(to_caveat).collect())
}

/// Returns a caveat if `source` ended at a cap, which a probe does not inherit.
pub(super) fn find_source_cap(source: &BisectSource) -> Option<Caveat> {
    source.has_reached_cap.then(|| Caveat {
        code: CaveatCode::BudgetExhausted,
        message:
            "The source run reached a cap. A probe's cap counts only from its step, so it can pass just by going on \
                  for longer; repeat the run with a higher cap."
                .into(),
    })
}
