//! Checks a result against `--fail-if-worse`, `--require` and `--min`. The exit status, the Markdown summary and the
//! JUnit report all use these checks.

use forkcast_analysis::{CaveatCode, Comparison, MIN_LABELLED_CASES, Verdict, format_count};
use forkcast_config::Score;
use forkcast_journal::{JobSpec, RequiredVerdict, Requirements, ScoreMinimum};

use crate::result::JobResult;

/// Means are sums of floats, so one that equals its threshold may be computed slightly below it.
const MEAN_TOLERANCE: f64 = 1e-9;

/// The conditions of one command.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gate {
    pub fail_if_worse: bool,
    pub requirements: Requirements,
}

/// One condition, applied to one twin.
pub struct GateCheck {
    /// The flag that sets the condition, as a user writes it.
    pub flag: String,
    pub twin: String,
    pub score: String,
    /// Why the twin does not meet the condition. `None` if it does.
    pub failure: Option<String>,
}

impl Gate {
    /// Returns the conditions that the job was started with.
    pub fn from_spec(spec: &JobSpec) -> Self {
        Self { fail_if_worse: spec.fail_if_worse, requirements: spec.requirements.clone().unwrap_or_default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Applies every condition to every twin. `spec` is that of the job of `result`.
    pub fn check_result(&self, spec: &JobSpec, result: &JobResult) -> Vec<GateCheck> {
        let mut checks = Vec::new();
        let build_check = |flag: &str, row: &Comparison, failure| GateCheck {
            flag: flag.into(),
            twin: row.twin.clone(),
            score: row.score.clone(),
            failure,
        };
        for row in &result.comparison {
            if self.fail_if_worse {
                checks.push(build_check("--fail-if-worse", row, describe_regression(row)));
            }
            match self.requirements.verdict.filter(|_| row.primary) {
                Some(required @ RequiredVerdict::Better) => {
                    checks.push(build_check("--require better", row, describe_unmet_verdict(row, required)));
                }
                Some(required @ RequiredVerdict::NoWorse) => {
                    checks.push(build_check("--require no-worse", row, describe_unmet_verdict(row, required)));
                }
                None => {}
            }
        }
        for minimum in &self.requirements.minimums {
            let score = spec.twins.scores.iter().find(|score| score.name == minimum.score);
            // A control's pairwise score is constant.
            let is_pairwise = score.is_some_and(|score| score.is_pairwise);
            for twin in spec.twins.twins.iter().filter(|twin| !is_pairwise || twin.control.is_some()) {
                checks.push(GateCheck {
                    flag: format!("--min {}={}", minimum.score, minimum.value),
                    twin: twin.name.to_string(),
                    score: minimum.score.to_string(),
                    failure: match score {
                        Some(score) => describe_unmet_minimum(result, &twin.name, score, minimum),
                        None => Some(format!("the job no longer has the score {}", minimum.score)),
                    },
                });
            }
        }
        checks
    }
}

/// Returns why `row` fails `--fail-if-worse`, if it does. A twin that could not be scored also fails.
fn describe_regression(row: &Comparison) -> Option<String> {
    let Comparison { twin, control, score, .. } = row;
    match row.verdict {
        Verdict::Worse => Some(format!("{twin} is worse than {control} on {score}")),
        _ if row.if_unscored_failed == Some(Verdict::Worse) => {
            Some(format!("{twin} is worse than {control} on {score} if its runs without a score failed"))
        }
        // The limits are the user's own, so a twin that loses by reaching them must not pass.
        _ if row.withheld_verdict == Some(Verdict::Worse) && row.withheld_by.iter().all(|code| code.is_cutoff()) => {
            Some(format!("{twin} is worse than {control} on {score} within the limits that ended its runs"))
        }
        // The skipped runs may be the twin's losses, in which case the labels show no verdict to withhold.
        Verdict::Undecided if row.caveats.iter().any(|caveat| caveat.code == CaveatCode::SkippedLabels) => {
            Some(format!("the labels skip runs in which {twin} may be worse than {control} on {score}; label them"))
        }
        _ if row.caveats.iter().any(|caveat| caveat.code == CaveatCode::FewLabels) => {
            Some(format!("too few cases are labelled to compare {twin} with {control} on {score}"))
        }
        _ if row.withheld_by.contains(&CaveatCode::ChangedScoreFiles) => {
            let winner = if row.withheld_verdict == Some(Verdict::Worse) { control } else { twin };
            Some(format!("{winner} changed files that the command of {score} runs; list them in `protect`"))
        }
        _ if row.all_worst && row.primary => Some(format!("every run of {twin} and {control} has the worst {score}")),
        _ if row.cases == 0 && row.left_out > 0 => {
            Some(format!("{twin} could not be compared with {control} on {score}"))
        }
        Verdict::Undecided if has_unrefuted_regression(row) => Some(format!(
            "the judge scores {twin} worse than {control} on {score}, and the labels do not rule that out; \
             label more cases"
        )),
        _ => None,
    }
}

/// Whether the judge alone finds the twin worse, and the interval that labels correct still includes a loss.
fn has_unrefuted_regression(row: &Comparison) -> bool {
    let includes_loss = [row.low, row.high].iter().any(|bound| bound * row.better.to_sign() < 0.0);
    includes_loss && row.correction.as_ref().is_some_and(|correction| correction.is_judged_worse)
}

fn describe_unmet_verdict(row: &Comparison, required: RequiredVerdict) -> Option<String> {
    let Comparison { twin, control, score, verdict, .. } = row;
    match (verdict, required) {
        (Verdict::Better, _) | (Verdict::NoWorse, RequiredVerdict::NoWorse) => None,
        (Verdict::Undecided, RequiredVerdict::NoWorse) if row.margin.is_none() => Some(format!(
            "{twin} is undecided against {control} on {score}. Without a `margin` on that score, only `better` passes"
        )),
        _ => Some(format!("the verdict of {twin} against {control} on {score} is `{verdict}`")),
    }
}

/// The mean must be at least as good as the threshold, even if every run that lacks the score, or whose label was
/// skipped, had the worst value.
fn describe_unmet_minimum(result: &JobResult, twin: &str, score: &Score, minimum: &ScoreMinimum) -> Option<String> {
    let name = &score.name;
    let twin_summary = result.twins.iter().find(|summary| summary.twin == twin);
    let Some(summary) = twin_summary.and_then(|twin| twin.scores.iter().find(|summary| *summary.score == **name))
    else {
        return Some(format!("no run of {twin} has the score {name}"));
    };
    if let Some(case_count) = summary.labelled_cases.filter(|count| *count < MIN_LABELLED_CASES.min(summary.cases)) {
        return Some(format!(
            "the mean {name} of {twin} rests on the labels of only {}",
            format_count(case_count as u64, "case")
        ));
    }
    let is_met = |mean: f64| (mean - minimum.value) * score.better.to_sign() >= -MEAN_TOLERANCE;
    if !is_met(summary.mean) {
        return Some(format!("the mean {name} of {twin} is {:.3}", summary.mean));
    }
    let runs = Vec::from_iter(result.runs.iter().filter(|run| *run.twin == *twin && run.stop.is_some()));
    let unscored_count = runs.iter().filter(|run| !run.scores.contains_key(name)).count();
    let unscored_share = unscored_count as f64 / runs.len().max(1) as f64;
    let assume_worst = |mean: f64, share: f64| mean + share * (score.get_worst_value() - mean);
    let skipped_count = runs.iter().filter(|run| summary.labelled_cases.is_some() && run.is_label_skipped).count();
    let sampled_count = skipped_count + runs.iter().filter(|run| run.label.is_some()).count();
    let sampled_mean = assume_worst(summary.mean, skipped_count as f64 / sampled_count.max(1) as f64);
    if !is_met(sampled_mean) {
        let labels = format_count(skipped_count as u64, "skipped label");
        return Some(format!("the mean {name} of {twin} is {sampled_mean:.3} with the worst value for its {labels}"));
    }
    let worst_mean = assume_worst(sampled_mean, unscored_share);
    (!is_met(worst_mean)).then(|| {
        format!(
            "the mean {name} of {twin} is {worst_mean:.3} if its {} without a score failed",
            format_count(unscored_count as u64, "run")
        )
    })
}
