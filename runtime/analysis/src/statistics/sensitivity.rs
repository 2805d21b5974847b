//! Sensitivity analysis: the evidence with the runs that a caveat affects set to an extreme of the score's range.

use std::collections::HashSet;

use super::{
    CaveatCode, Cutoff, ExperimentDesign, HistoryLoss, Observation, RunLabel, ScoreDesign, ScoreSource,
    design::RunValue,
    evidence::{GainSample, PairValues},
    interval::Interval,
    table::RunPair,
};

/// The side that a scenario favours. Its value is that side's index in a pair.
#[derive(Clone, Copy, PartialEq)]
pub enum FavouredSide {
    Twin = 0,
    Control = 1,
}

/// Builds scenarios for one twin and its control on one score.
pub struct SensitivityAnalysis<'a> {
    design: &'a ExperimentDesign,
    score: &'a ScoreDesign,
    pairs: &'a [RunPair<'a>],
    observed: Vec<PairValues>,
    /// The cases that have a labelled or a skipped run.
    sampled_cases: HashSet<&'a str>,
    best: f64,
    worst: f64,
}

impl<'a> SensitivityAnalysis<'a> {
    pub fn new(design: &'a ExperimentDesign, score: &'a ScoreDesign, pairs: &'a [RunPair<'a>]) -> Self {
        let observed: Vec<PairValues> = pairs.iter().map(|pair| pair.runs.map(|run| run.get_value(score))).collect();
        let range =
            Interval::from_range_and_values(score.range, observed.iter().flatten().flatten().map(|value| value.score));
        let worst = score.better.select_worst_value([range.low, range.high]);
        let best = score.better.select_worst_value([range.high, range.low]);
        let sampled_runs =
            pairs.iter().flat_map(|pair| pair.runs).filter(|run| score.has_labels && run.label != RunLabel::Unsampled);
        Self { design, score, pairs, observed, sampled_cases: sampled_runs.map(|run| run.case).collect(), best, worst }
    }

    /// The evidence if every unscored run with a scored partner had the worst score. `None` without such runs.
    pub fn assume_unscored_failed(&self) -> Option<GainSample> {
        let mut scores = self.observed.clone();
        self.fill_missing_scores(&mut scores, [self.worst; 2]);
        self.evaluate_if_changed(&scores)
    }

    /// The evidence if the caveats in `codes` had all worked against the `favoured` side, and were corrected.
    /// `None` if that changes no score.
    pub fn assume_bias(&self, codes: &[CaveatCode], favoured: FavouredSide) -> Option<GainSample> {
        let mut scores = self.observed.clone();
        let mut targets = [self.worst; 2];
        targets[favoured as usize] = self.best;
        for code in codes {
            match code {
                CaveatCode::SkippedLabels => self.fill_skipped_labels(&mut scores, targets),
                CaveatCode::UnscoredRuns => self.fill_missing_scores(&mut scores, targets),
                CaveatCode::InventedResults => self.replace_invented_result_scores(&mut scores, targets),
                // Those runs have no scores, so `UnscoredRuns` covers them.
                CaveatCode::EnvironmentMismatch => {}
                CaveatCode::DuplicateCases => {}
                CaveatCode::ProgramSetup => {
                    self.replace_excess_scores(&mut scores, targets.map(Some), |run, partner| {
                        let shared_differences = &partner.conditions.setup_differences;
                        run.conditions
                            .setup_differences
                            .iter()
                            .any(|difference| !shared_differences.contains(difference))
                    })
                }
                CaveatCode::EnvironmentError | CaveatCode::MissingEffects => {}
                CaveatCode::MaxExchanges => self.replace_cutoffs(&mut scores, targets, Cutoff::MaxExchanges),
                CaveatCode::BudgetExhausted => self.replace_cutoffs(&mut scores, targets, Cutoff::Budget),
                CaveatCode::Timeout => self.replace_cutoffs(&mut scores, targets, Cutoff::Timeout),
                CaveatCode::ScoreTimeout => self.replace_score_timeouts(&mut scores, favoured as usize),
                CaveatCode::ChangedScoreFiles => self.fail_changed_score_files(&mut scores, 1 - favoured as usize),
                CaveatCode::DroppedImages => self.drop_pairs_without_images(&mut scores),
                CaveatCode::UnsupportedSetting | CaveatCode::UncheckedJudge | CaveatCode::FewLabels => {}
                CaveatCode::IncompleteHistory => self.drop_incomplete_histories(&mut scores),
                CaveatCode::UnverifiedGuard | CaveatCode::CostOfIncompleteRuns | CaveatCode::UnfinishedJob => {}
            }
        }
        self.evaluate_if_changed(&scores)
    }

    fn evaluate_if_changed(&self, scores: &[PairValues]) -> Option<GainSample> {
        (scores != self.observed).then(|| GainSample::from_values(self.design, self.score, self.pairs, scores))
    }

    /// Gives the run of `side` in the pair at `index` the true value `target`, which in a sampled case is also its label.
    /// A pairwise score of a control is constant, so the twin's takes the opposite value instead.
    fn assume_value(&self, scores: &mut [PairValues], index: usize, side: usize, target: f64) {
        let is_sampled = self.sampled_cases.contains(self.pairs[index].runs[side].case);
        let create_value = |score| {
            Some(RunValue { score, label: if is_sampled { RunLabel::Value(score) } else { RunLabel::Unsampled } })
        };
        if self.is_pairwise() {
            let twin_value = if side == 0 { target } else { self.best + self.worst - target };
            scores[index] = [twin_value, f64::midpoint(self.best, self.worst)].map(create_value);
        } else {
            scores[index][side] = create_value(target);
        }
    }

    fn is_pairwise(&self) -> bool {
        self.score.source == ScoreSource::PairwiseJudge
    }

    /// Sets a missing score to its side's target. A pair that lacks both scores favours neither side and stays out,
    /// unless the twin's pairwise score is missing only because its control's run is void.
    fn fill_missing_scores(&self, scores: &mut [PairValues], targets: [f64; 2]) {
        for (index, pair) in self.pairs.iter().enumerate() {
            let side = match scores[index] {
                [None, Some(_)] => 0,
                [Some(_), None] => 1,
                [None, None] if self.is_pairwise() && !pair.runs[0].conditions.is_void => 1,
                _ => continue,
            };
            self.assume_value(scores, index, side, targets[side]);
        }
    }

    /// Sets a skipped label to its side's target. The judge's score stays, because it is known.
    fn fill_skipped_labels(&self, scores: &mut [PairValues], mut targets: [f64; 2]) {
        if self.is_pairwise() {
            targets[1] = f64::midpoint(self.best, self.worst);
        }
        for (value, target) in scores.iter_mut().flat_map(|pair| pair.iter_mut().zip(targets)) {
            if let Some(value) = value.as_mut().filter(|value| value.label == RunLabel::Skipped) {
                value.label = RunLabel::Value(target);
            }
        }
    }

    fn replace_invented_result_scores(&self, scores: &mut [PairValues], targets: [f64; 2]) {
        let is_affected = |run: &Observation, partner: &Observation| {
            run.conditions.has_invented_results
                && !partner.conditions.has_invented_results
                && !run.conditions.scores_fixed_before_invention.contains(&self.score.name)
        };
        self.replace_excess_scores(scores, targets.map(Some), is_affected);
    }

    /// A run that was not cut off could only have scored better, unless the score rewards an early end.
    fn replace_cutoffs(&self, scores: &mut [PairValues], targets: [f64; 2], cutoff: Cutoff) {
        let targets = targets.map(|target| (target == self.best || self.score.rewards_early_end).then_some(target));
        self.replace_excess_scores(scores, targets, |run, partner| cutoff.is_exclusive_to(run, partner));
    }

    /// Finds the side with more runs that `is_affected(run, partner)`, and sets as many of them as its excess to that
    /// side's target: those that move furthest. Runs that the other side matches in number bias neither side.
    fn replace_excess_scores(
        &self,
        scores: &mut [PairValues],
        targets: [Option<f64>; 2],
        is_affected: impl Fn(&Observation, &Observation) -> bool,
    ) {
        let mut affected = [Vec::new(), Vec::new()];
        for (index, pair) in self.pairs.iter().enumerate() {
            for (side, runs) in affected.iter_mut().enumerate() {
                // A pairwise score of either side changes through the twin's value.
                let value = scores[index][if self.is_pairwise() { 0 } else { side }];
                if let Some(value) = value.filter(|_| is_affected(pair.runs[side], pair.runs[1 - side])) {
                    runs.push((index, value.label.to_value().unwrap_or(value.score)));
                }
            }
        }
        let side = usize::from(affected[1].len() > affected[0].len());
        let Some(target) = targets[side] else { return };
        let excess = count_excess(affected[side].len(), affected[1 - side].len());
        let value_target = if self.is_pairwise() && side == 1 { self.best + self.worst - target } else { target };
        affected[side].sort_by(|(_, a), (_, b)| (b - value_target).abs().total_cmp(&(a - value_target).abs()));
        for (index, _) in &affected[side][..excess] {
            self.assume_value(scores, *index, side, target);
        }
    }

    /// Gives the best score to each run of `side` whose score command timed out. A pair with two timeouts is left
    /// out, because it is no evidence that the sides are equal.
    fn replace_score_timeouts(&self, scores: &mut [PairValues], side: usize) {
        for (index, pair) in self.pairs.iter().enumerate() {
            let has_timeout = pair.runs.map(|run| run.has_score_timeout(&self.score.name));
            if has_timeout == [true; 2] {
                scores[index] = [None; 2];
            } else if has_timeout[side] && scores[index][side].is_some() {
                self.assume_value(scores, index, side, self.best);
            }
        }
    }

    /// Gives the worst score to each run of `side` that changed a score file, even if its partner changed the same
    /// path, because the contents may differ.
    fn fail_changed_score_files(&self, scores: &mut [PairValues], side: usize) {
        for (index, pair) in self.pairs.iter().enumerate() {
            if !pair.runs[side].get_changed_score_files(&self.score.name).is_empty() && scores[index][side].is_some() {
                self.assume_value(scores, index, side, self.worst);
            }
        }
    }

    /// A model that never saw a case's images was not tested on that case, so the pair is left out.
    fn drop_pairs_without_images(&self, scores: &mut [PairValues]) {
        for (pair, scores) in self.pairs.iter().zip(scores) {
            if pair.runs.iter().any(|run| run.conditions.omissions.contains(&forkcast_core::Omission::Images)) {
                *scores = [None; 2];
            }
        }
    }

    /// Both runs of a pair start from the same history, so a loss favours neither, and the pair is left out.
    fn drop_incomplete_histories(&self, scores: &mut [PairValues]) {
        for (pair, scores) in self.pairs.iter().zip(scores) {
            if pair.runs[0].conditions.history_loss.is_some_and(|loss| loss != HistoryLoss::Possible) {
                *scores = [None; 2];
            }
        }
    }
}

/// By how much `larger` exceeds `smaller`, less two standard deviations of the difference between two counts that
/// both have the mean `smaller`.
fn count_excess(larger: usize, smaller: usize) -> usize {
    (larger - smaller).saturating_sub((8 * smaller).isqrt())
}
