//! What limits a verdict, as a stable code and a message.

use std::collections::BTreeSet;

use forkcast_core::Omission;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Cutoff, HistoryLoss, MIN_LABELLED_CASES, Observation, RunLabel, ScoreDesign, ScoreSource, evidence::GainSample,
    table::RunPair,
};
use crate::{format_count, format_thousands, list_paths};

/// How many paths a message names.
const MAX_LISTED_PATHS: usize = 3;

/// One limitation of a comparison.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Caveat {
    /// The kind of limitation.
    pub code: CaveatCode,
    /// One sentence, which the verdict sentence includes verbatim.
    pub message: String,
}

/// The stable identifier of a [`Caveat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaveatCode {
    /// Some runs have no value for the score.
    UnscoredRuns,
    /// A model invented tool results.
    InventedResults,
    /// The environment answered a recorded call differently, lacked a tool, or had an unexplained internal error.
    EnvironmentMismatch,
    /// A program ran without an access or an input that it has outside the sandbox.
    ProgramSetup,
    /// A twin's own call caused an internal error in the environment, and the run is scored.
    EnvironmentError,
    /// In a bisect job, probes from later steps lack an effect of the step at which the pass rate falls.
    MissingEffects,
    /// `max_exchanges` ended more conversations of one side.
    MaxExchanges,
    /// A run or node cap ended more runs of one side.
    BudgetExhausted,
    /// A timeout ended more runs of one side.
    Timeout,
    /// The score's command reached its timeout.
    ScoreTimeout,
    /// Runs changed files that the score's command runs.
    ChangedScoreFiles,
    /// Live conversations were forked with messages missing.
    IncompleteHistory,
    /// A model was not sent the images in its history.
    DroppedImages,
    /// A model does not accept one of its call settings, and ran with its default or another value.
    UnsupportedSetting,
    /// A model gave the score, and no labels correct it.
    UncheckedJudge,
    /// Too few cases are labelled for a corrected verdict.
    FewLabels,
    /// Runs within the labelled part of the sample have no label, so the labelled runs may not be a random sample.
    SkippedLabels,
    /// A guard score could not be checked.
    UnverifiedGuard,
    /// The twin's saving comes from runs that did not complete.
    CostOfIncompleteRuns,
    /// The job has runs that are not compared yet.
    UnfinishedJob,
    /// Several cases have the same parameters and `expected`.
    DuplicateCases,
}

impl CaveatCode {
    /// Whether the runs ended at a limit that the user set for both sides.
    pub fn is_cutoff(self) -> bool {
        matches!(self, Self::MaxExchanges | Self::BudgetExhausted | Self::Timeout | Self::ScoreTimeout)
    }
}

/// Returns the caveat for a judge that has no labels, or for a score that has too few.
pub fn build_label_caveat(score: &ScoreDesign, evidence: &GainSample) -> Option<Caveat> {
    if evidence.has_few_labels() {
        let required_cases = format_count(MIN_LABELLED_CASES.min(evidence.count_cases()) as u64, "case");
        let message = format!("A corrected verdict needs labels for every run of at least {required_cases}.");
        return Some(Caveat { code: CaveatCode::FewLabels, message });
    }
    (score.source != ScoreSource::Measurement && !score.has_labels && evidence.count_cases() > 0).then(|| Caveat {
        code: CaveatCode::UncheckedJudge,
        message: "This rests on a judge that no labels have checked; forkcast export --sample starts a check.".into(),
    })
}

/// A condition that some runs of a comparison have, before the sensitivity analysis.
pub struct CaveatFinding {
    pub code: CaveatCode,
    description: String,
    remedy: &'static str,
}

impl CaveatFinding {
    /// The message includes the remedy if the finding `withholds_verdict`.
    pub fn into_caveat(self, withholds_verdict: bool) -> Caveat {
        let Self { code, description, remedy } = self;
        let message = match withholds_verdict {
            true => format!("{description}, which could reverse the verdict; {remedy}."),
            false => format!("{description}."),
        };
        Caveat { code, message }
    }
}

/// The pairs of one twin and its control, on one score.
pub struct CaveatDetector<'a> {
    /// The twin's name, then the control's.
    pub names: [&'a str; 2],
    pub score: &'a str,
    pub has_labels: bool,
    pub pairs: &'a [RunPair<'a>],
}

impl CaveatDetector<'_> {
    /// In the order in which the sensitivity analysis applies them.
    pub fn list_findings(&self) -> Vec<CaveatFinding> {
        let findings = [
            self.find_skipped_labels(),
            self.find_unscored_runs(),
            self.find_invented_results(),
            self.find_environment_mismatches(),
            self.find_setup_differences(),
            self.find_environment_errors(),
            self.find_cutoffs(Cutoff::MaxExchanges),
            self.find_cutoffs(Cutoff::Budget),
            self.find_cutoffs(Cutoff::Timeout),
            self.find_score_timeouts(),
            self.find_changed_score_files(),
            self.find_incomplete_histories(),
            self.find_dropped_images(),
            self.find_unsupported_settings(),
        ];
        findings.into_iter().flatten().collect()
    }

    fn find_unscored_runs(&self) -> Option<CaveatFinding> {
        let is_unscored = |run: &Observation| run.get_score(self.score).is_none();
        let runs = self.describe_runs(is_unscored)?;
        let pair_count = self.pairs.iter().filter(|pair| pair.runs.into_iter().any(is_unscored)).count();
        Some(CaveatFinding {
            code: CaveatCode::UnscoredRuns,
            description: format!(
                "No score was given to {runs}, leaving out {}",
                format_count(pair_count as u64, "pair")
            ),
            remedy: "fix the cause in those runs' notes",
        })
    }

    fn find_skipped_labels(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| self.has_labels && run.label == RunLabel::Skipped)?;
        Some(CaveatFinding {
            code: CaveatCode::SkippedLabels,
            description: format!("The labels skip {runs}"),
            remedy: "label every row of the sample, in its exported order, up to the last labelled one",
        })
    }

    fn find_invented_results(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| run.conditions.has_invented_results)?;
        Some(CaveatFinding {
            code: CaveatCode::InventedResults,
            description: format!("A model invented tool results in {runs}"),
            remedy: "give those tools a `fixture` or make them `live`",
        })
    }

    fn find_environment_mismatches(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| run.conditions.has_environment_mismatch)?;
        Some(CaveatFinding {
            code: CaveatCode::EnvironmentMismatch,
            description: format!("The environment did not match the conversation in {runs}"),
            remedy: "fix the cause in those runs' notes, or list text that may differ in `[environment] ignore`",
        })
    }

    fn find_environment_errors(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| run.conditions.has_environment_error)?;
        Some(CaveatFinding {
            code: CaveatCode::EnvironmentError,
            description: format!("The bot's own call caused an internal error in the environment in {runs}"),
            remedy: "repair the server if those calls are valid",
        })
    }

    fn find_setup_differences(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| !run.conditions.setup_differences.is_empty())?;
        let all_runs = self.pairs.iter().flat_map(|pair| pair.runs);
        let differences: BTreeSet<&String> = all_runs.flat_map(|run| &run.conditions.setup_differences).collect();
        let differences = list_paths(differences.into_iter(), MAX_LISTED_PATHS);
        Some(CaveatFinding {
            code: CaveatCode::ProgramSetup,
            description: format!("The program's setup differed from yours ({differences}) in {runs}"),
            remedy: "grant that access under [sandbox], or remove its cause",
        })
    }

    fn find_cutoffs(&self, cutoff: Cutoff) -> Option<CaveatFinding> {
        let count_side = |side: usize| {
            self.pairs.iter().filter(|pair| cutoff.is_exclusive_to(pair.runs[side], pair.runs[1 - side])).count()
        };
        if count_side(0) == count_side(1) {
            return None;
        }
        let runs = self.describe_runs(|run| run.conditions.cutoff == Some(cutoff))?;
        let (code, limit, remedy) = match cutoff {
            Cutoff::MaxExchanges => (CaveatCode::MaxExchanges, "The limit `max_exchanges`", "raise `max_exchanges`"),
            Cutoff::Budget => (CaveatCode::BudgetExhausted, "A run or node cap", "raise the cap"),
            Cutoff::Timeout => (CaveatCode::Timeout, "A timeout", "raise the `timeout`"),
        };
        Some(CaveatFinding { code, description: format!("{limit} ended {runs}"), remedy })
    }

    fn find_score_timeouts(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| run.has_score_timeout(self.score))?;
        Some(CaveatFinding {
            code: CaveatCode::ScoreTimeout,
            description: format!("The score command timed out in {runs}"),
            remedy: "raise the score's `timeout`",
        })
    }

    fn find_changed_score_files(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| !run.get_changed_score_files(self.score).is_empty())?;
        let all_runs = self.pairs.iter().flat_map(|pair| pair.runs);
        let paths: BTreeSet<&String> = all_runs.flat_map(|run| run.get_changed_score_files(self.score)).collect();
        let paths = list_paths(paths.into_iter(), MAX_LISTED_PATHS);
        Some(CaveatFinding {
            code: CaveatCode::ChangedScoreFiles,
            description: format!("Files that the score command runs ({paths}) were changed in {runs}"),
            remedy: "list them in the score's `protect`",
        })
    }

    fn find_dropped_images(&self) -> Option<CaveatFinding> {
        let runs = self.describe_runs(|run| run.conditions.omissions.contains(&Omission::Images))?;
        Some(CaveatFinding {
            code: CaveatCode::DroppedImages,
            description: format!("The model was not sent the images in {runs}"),
            remedy: "use models that take images, or cases without any",
        })
    }

    fn find_unsupported_settings(&self) -> Option<CaveatFinding> {
        let list_names = |run: &Observation| {
            Vec::from_iter(run.conditions.omissions.iter().filter_map(|omission| omission.get_setting_name()))
        };
        let runs = self.describe_runs(|run| !list_names(run).is_empty())?;
        let names = BTreeSet::from_iter(self.pairs.iter().flat_map(|pair| pair.runs).flat_map(list_names));
        Some(CaveatFinding {
            code: CaveatCode::UnsupportedSetting,
            description: format!(
                "The model does not accept the `{}` that was set, and ran with its default or another value in {runs}",
                Vec::from_iter(names).join("` and `")
            ),
            remedy: "remove the setting",
        })
    }

    fn find_incomplete_histories(&self) -> Option<CaveatFinding> {
        let kinds = [
            (HistoryLoss::Expiry, "lost messages to expiry"),
            (HistoryLoss::MalformedEntry, "lost a message to a malformed entry"),
            (HistoryLoss::Possible, "may have lost a message to a malformed entry"),
        ];
        let mut clauses = Vec::new();
        for (loss, predicate) in kinds {
            let affected = self.pairs.iter().map(|pair| pair.runs[0]);
            let affected = affected.filter(|run| run.conditions.history_loss == Some(loss));
            let forks: BTreeSet<_> = affected.map(|run| (run.case, run.fork)).collect();
            if !forks.is_empty() {
                clauses.push(format!("of {} {predicate}", format_count(forks.len() as u64, "fork")));
            }
        }
        (!clauses.is_empty()).then(|| CaveatFinding {
            code: CaveatCode::IncompleteHistory,
            description: format!("The live history {}", clauses.join(", and that ")),
            remedy: "raise FORKCAST_KEEP_FOR and FORKCAST_KEEP_MIB, or fix the entries in stream/malformed.jsonl",
        })
    }

    /// `3 of 20 runs of new and 0 of old`. `None` if no run `is_affected`.
    fn describe_runs(&self, is_affected: impl Fn(&Observation) -> bool) -> Option<String> {
        let [twin_count, control_count] =
            [0, 1].map(|side| self.pairs.iter().filter(|pair| is_affected(pair.runs[side])).count() as u64);
        let [twin, control] = self.names;
        (twin_count + control_count > 0).then(|| {
            let total = format_count(self.pairs.len() as u64, "run");
            format!(
                "{} of {total} of {twin} and {} of {control}",
                format_thousands(twin_count),
                format_thousands(control_count)
            )
        })
    }
}
