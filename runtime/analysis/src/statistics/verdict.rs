//! Corrects for the number of twins, applies margins, caveats and guards, and names the verdict.

use super::{
    ALPHA, Caveat, CaveatCode, Comparison, ExperimentDesign, ScoreDesign, TestingMode, Verdict,
    caveat::{CaveatDetector, build_label_caveat},
    evidence::GainSample,
    permutation,
    sensitivity::{FavouredSide, SensitivityAnalysis},
    spending::CostComparison,
    table::{ObservationTable, RunPair},
};

/// One twin against its control.
struct TwinComparison<'a> {
    twin: &'a str,
    control: &'a str,
    pairs: Vec<RunPair<'a>>,
    /// In the order of the design's scores.
    evidence: Vec<GainSample>,
    spending: CostComparison,
}

pub fn compare_twins(design: &ExperimentDesign, table: &ObservationTable) -> Vec<Comparison> {
    let twin_comparisons = pair_twins_with_controls(design, table);
    let cheaper_p = adjust_p_values(
        design.testing,
        twin_comparisons.iter().map(|twin_comparison| twin_comparison.spending.cheaper_p),
    );
    let adjusted_p: Vec<Vec<f64>> = (0..design.scores.len())
        .map(|score| {
            adjust_p_values(
                design.testing,
                twin_comparisons.iter().map(|twin_comparison| twin_comparison.evidence[score].p),
            )
        })
        .collect();
    let level = ALPHA / twin_comparisons.len() as f64;
    let margin_levels: Vec<f64> = (0..design.scores.len())
        .map(|score_index| compute_margin_level(design, &twin_comparisons, score_index))
        .collect();

    let mut comparison = Vec::new();
    for (index, twin_comparison) in twin_comparisons.iter().enumerate() {
        let mut rows = Vec::new();
        let mut guards = Vec::new();
        for (score_index, score) in design.scores.iter().enumerate() {
            let margin_level = margin_levels[score_index];
            let mut row =
                twin_comparison.build_row(design, score_index, adjusted_p[score_index][index], level, margin_level);
            row.cheaper = cheaper_p[index] <= ALPHA;
            let sensitivity = SensitivityAnalysis::new(design, score, &twin_comparison.pairs);
            let codes = twin_comparison.apply_caveats(design, score, &sensitivity, margin_level, &mut row);
            row.caveats.extend(build_label_caveat(score, &twin_comparison.evidence[score_index]));
            if score.guard {
                guards.push((score, check_guard(&twin_comparison.evidence[score_index], &sensitivity, &codes)));
            }
            rows.push(row);
        }
        for row in &mut rows {
            apply_guards(row, &guards);
            row.caveats.extend(twin_comparison.spending.build_caveat(twin_comparison.twin, row.cheaper));
        }
        comparison.extend(rows);
    }
    comparison
}

impl TwinComparison<'_> {
    /// The comparison on the scores as they were recorded. `level` is the corrected significance level, and
    /// `margin_level` that of the test for `no_worse`.
    fn build_row(
        &self,
        design: &ExperimentDesign,
        score_index: usize,
        adjusted_p: f64,
        level: f64,
        margin_level: f64,
    ) -> Comparison {
        let score = &design.scores[score_index];
        let evidence = &self.evidence[score_index];
        let verdict = get_verdict(design.testing, score, evidence, adjusted_p, margin_level);
        let mut interval =
            evidence.interval.reconcile_with_p(evidence.mean_gain, evidence.p, adjusted_p, evidence.range_width);
        if let Some(margin) = score.margin.filter(|_| verdict == Verdict::NoWorse) {
            // The test for `no_worse` has rejected every larger loss.
            interval.low = interval.low.max(-margin);
        }
        let interval = interval.scale_by(score.better.to_sign());
        let is_undecided = verdict == Verdict::Undecided;
        Comparison {
            twin: self.twin.into(),
            control: self.control.into(),
            score: score.name.clone(),
            cases: evidence.count_cases(),
            difference: evidence.mean_gain * score.better.to_sign() + 0.0,
            low: interval.low,
            high: interval.high,
            largest_difference: evidence.range_width,
            p: evidence.p,
            verdict,
            adjusted_p,
            primary: score_index == 0,
            better: score.better,
            margin: score.margin.filter(|margin| margin.is_finite()),
            left_out: evidence.excluded_pair_count,
            cases_needed: (is_undecided && !evidence.all_worst)
                .then(|| evidence.estimate_cases_needed(design.testing, score.margin, level))
                .flatten(),
            single_case: evidence.is_single_case,
            repeats_needed: evidence.repeats_needed.filter(|_| is_undecided),
            all_worst: evidence.all_worst,
            if_unscored_failed: None,
            blocked_by: None,
            cost_ratio: self.spending.cost_ratio,
            token_ratio: self.spending.token_ratio,
            cheaper: false,
            caveats: Vec::new(),
            withheld_verdict: None,
            withheld_by: Vec::new(),
            correction: evidence.correction.clone(),
        }
    }

    /// Adds the caveats to `row`, withholds a verdict that they could reverse, and returns their codes.
    fn apply_caveats(
        &self,
        design: &ExperimentDesign,
        score: &ScoreDesign,
        sensitivity: &SensitivityAnalysis,
        margin_level: f64,
        row: &mut Comparison,
    ) -> Vec<CaveatCode> {
        let detector = CaveatDetector {
            names: [self.twin, self.control],
            score: &score.name,
            has_labels: score.has_labels,
            pairs: &self.pairs,
        };
        let findings = detector.list_findings();
        let codes: Vec<CaveatCode> = findings.iter().map(|finding| finding.code).collect();
        let observed = row.verdict;
        let correction = row.adjusted_p / row.p;
        let favoured = if observed == Verdict::Worse { FavouredSide::Twin } else { FavouredSide::Control };
        let is_reversed_by = |codes: &[CaveatCode]| {
            sensitivity.assume_bias(codes, favoured).is_some_and(|evidence| {
                let verdict = get_verdict(design.testing, score, &evidence, evidence.p * correction, margin_level);
                verdict != observed && (observed, verdict) != (Verdict::NoWorse, Verdict::Better)
            })
        };
        if observed != Verdict::Undecided && is_reversed_by(&codes) {
            let mut causes: Vec<CaveatCode> = codes.iter().copied().filter(|code| is_reversed_by(&[*code])).collect();
            if causes.is_empty() {
                // No single caveat reverses the verdict, so report every caveat that changes a score.
                causes.extend(codes.iter().filter(|code| sensitivity.assume_bias(&[**code], favoured).is_some()));
            }
            row.withhold_verdict(causes);
        }
        row.if_unscored_failed = (sensitivity.assume_unscored_failed())
            .map(|evidence| get_verdict(design.testing, score, &evidence, evidence.p, margin_level))
            .filter(|verdict| {
                let is_still_worse = *verdict == Verdict::Worse && row.withheld_by.contains(&CaveatCode::UnscoredRuns);
                row.verdict == Verdict::Undecided && (verdict.to_rank() > observed.to_rank() || is_still_worse)
            });
        for finding in findings {
            let withholds_verdict = row.withheld_by.contains(&finding.code);
            row.caveats.push(finding.into_caveat(withholds_verdict));
        }
        codes
    }
}

impl Comparison {
    fn withhold_verdict(&mut self, causes: Vec<CaveatCode>) {
        self.withheld_verdict = Some(std::mem::replace(&mut self.verdict, Verdict::Undecided));
        self.withheld_by = causes;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum GuardStatus {
    Passed,
    /// The twin may be worse on the guard, and a caveat prevents ruling that out.
    Unverified,
    Failed,
}

/// A guard exists to withhold a favourable verdict, so its p is not corrected for the number of twins.
fn check_guard(observed: &GainSample, sensitivity: &SensitivityAnalysis, codes: &[CaveatCode]) -> GuardStatus {
    let is_worse = |evidence: &GainSample| evidence.p <= ALPHA && evidence.mean_gain < 0.0;
    if is_worse(observed) {
        let is_robust = sensitivity.assume_bias(codes, FavouredSide::Twin).as_ref().is_none_or(is_worse);
        return if is_robust { GuardStatus::Failed } else { GuardStatus::Unverified };
    }
    let scenarios = [
        sensitivity.assume_unscored_failed(),
        sensitivity.assume_bias(&[CaveatCode::ChangedScoreFiles], FavouredSide::Control),
    ];
    let has_no_scores = observed.count_cases() == 0 && observed.excluded_pair_count > 0;
    if has_no_scores || observed.has_few_labels() || scenarios.iter().flatten().any(is_worse) {
        GuardStatus::Unverified
    } else {
        GuardStatus::Passed
    }
}

fn apply_guards(row: &mut Comparison, guards: &[(&ScoreDesign, GuardStatus)]) {
    if !matches!(row.verdict, Verdict::Better | Verdict::NoWorse) {
        return;
    }
    let find_guard = |status| guards.iter().find(|guard| guard.1 == status).map(|(score, _)| &score.name);
    if let Some(guard) = find_guard(GuardStatus::Failed) {
        row.verdict = Verdict::Undecided;
        row.blocked_by = Some(guard.clone());
    } else if let Some(guard) = find_guard(GuardStatus::Unverified) {
        row.withhold_verdict(vec![CaveatCode::UnverifiedGuard]);
        let message = format!(
            "The caveats of the guard {guard} leave open whether {} fails it, which could reverse the verdict.",
            row.twin
        );
        row.caveats.push(Caveat { code: CaveatCode::UnverifiedGuard, message });
    }
}

fn pair_twins_with_controls<'a>(design: &'a ExperimentDesign, table: &ObservationTable<'a>) -> Vec<TwinComparison<'a>> {
    let declared = design.twins.iter().filter_map(|twin| Some((twin.name.as_str(), twin.control.as_deref()?)));
    declared
        .filter(|(twin, control)| twin != control)
        .map(|(twin, control)| {
            let pairs = table.pair_runs(twin, control);
            let evaluate = |score: &ScoreDesign| {
                let values = Vec::from_iter(pairs.iter().map(|pair| pair.runs.map(|run| run.get_value(score))));
                GainSample::from_values(design, score, &pairs, &values)
            };
            let evidence = design.scores.iter().map(evaluate).collect();
            TwinComparison { twin, control, evidence, spending: CostComparison::from_pairs(design, &pairs), pairs }
        })
        .collect()
}

fn adjust_p_values(testing: TestingMode, p_values: impl Iterator<Item = f64>) -> Vec<f64> {
    let p_values: Vec<f64> = p_values.collect();
    match testing {
        TestingMode::Fixed => permutation::apply_holm_correction(&p_values),
        TestingMode::Anytime => p_values.iter().map(|p| (p * p_values.len() as f64).min(1.0)).collect(),
    }
}

/// The significance level of the test for `no_worse`, with the correction of [`adjust`]: the level at which Holm's
/// step-down procedure stops, or Bonferroni's for anytime testing.
fn compute_margin_level(design: &ExperimentDesign, contests: &[TwinComparison], score_index: usize) -> f64 {
    let mut open_count = contests.len();
    loop {
        let level = ALPHA / open_count as f64;
        let Some(margin) = design.scores[score_index].margin.filter(|_| design.testing == TestingMode::Fixed) else {
            return level;
        };
        let is_open = |twin_comparison: &&TwinComparison| {
            !twin_comparison.evidence[score_index].is_within_margin(design.testing, margin, level)
        };
        let remaining_count = contests.iter().filter(is_open).count();
        if remaining_count == 0 || remaining_count >= open_count {
            return level;
        }
        open_count = remaining_count;
    }
}

fn get_verdict(
    testing: TestingMode,
    score: &ScoreDesign,
    evidence: &GainSample,
    adjusted_p: f64,
    margin_level: f64,
) -> Verdict {
    if adjusted_p <= ALPHA && evidence.mean_gain > 0.0 {
        Verdict::Better
    } else if adjusted_p <= ALPHA && evidence.mean_gain < 0.0 {
        Verdict::Worse
    } else if score.margin.is_some_and(|margin| evidence.is_within_margin(testing, margin, margin_level)) {
        Verdict::NoWorse
    } else {
        Verdict::Undecided
    }
}
