//! Caveats, and the sensitivity analysis that withholds a verdict.

use std::ops::Range;

use forkcast_analysis::{
    CaveatCode, Comparison, Cutoff, HistoryLoss, RunConditions,
    Verdict::{Better, NoWorse, Undecided, Worse},
};

use crate::trial::{TrialBuilder, build_pairs};

const TWIN: usize = 0;
const CONTROL: usize = 1;
const NO_SCORE: f64 = f64::NAN;

impl TrialBuilder {
    /// Applies `update` to the runs of `side` in the pairs with these `indices`.
    fn set_conditions(mut self, side: usize, indices: Range<usize>, update: impl Fn(&mut RunConditions)) -> Self {
        for index in indices {
            update(&mut self.runs[2 * index + side].conditions);
        }
        self
    }
}

fn mark_invented_results(conditions: &mut RunConditions) {
    conditions.has_invented_results = true;
}

fn mark_changed_tests(conditions: &mut RunConditions) {
    conditions.changed_score_files.insert("s".into(), vec!["test_a.py".into()]);
    conditions.changed_score_files.insert("g".into(), vec!["test_b.py".into()]);
}

fn list_codes(row: &Comparison) -> Vec<CaveatCode> {
    row.caveats.iter().map(|caveat| caveat.code).collect()
}

#[test]
fn missing_scores_on_either_side_withhold_a_verdict_that_they_could_reverse() {
    for (scored, missing, expected) in [
        (build_pairs(0, 8, 12), vec![[1.0, NO_SCORE]; 20], Worse),
        (build_pairs(8, 0, 12), vec![[NO_SCORE, 1.0]; 2], Better),
        (build_pairs(8, 0, 0), [[NO_SCORE, 1.0], [1.0, NO_SCORE]].repeat(9), Better),
        (build_pairs(0, 8, 0), [[NO_SCORE, 1.0], [1.0, NO_SCORE]].repeat(9), Worse),
        (build_pairs(8, 0, 0), vec![[0.0, NO_SCORE]; 4], Better),
    ] {
        let row = TrialBuilder::from_cases(&[scored, missing].concat()).compute_comparison();
        assert_eq!((row.verdict, row.withheld_verdict), (Undecided, Some(expected)), "{row:?}");
        assert_eq!(row.withheld_by, [CaveatCode::UnscoredRuns]);
    }
}

#[test]
fn verdict_is_kept_if_no_value_of_the_missing_scores_reverses_it() {
    for missing in [vec![[NO_SCORE, 1.0]], vec![[1.0, NO_SCORE]; 20], vec![[NO_SCORE; 2]; 20]] {
        let row = TrialBuilder::from_cases(&[build_pairs(8, 0, 0), missing].concat()).compute_comparison();
        assert_eq!((row.verdict, list_codes(&row)), (Better, vec![CaveatCode::UnscoredRuns]));
    }
}

#[test]
fn a_withheld_loss_is_still_reported_if_it_holds_with_unscored_runs_as_failures() {
    let compare =
        |missing| TrialBuilder::from_cases(&[build_pairs(0, 8, 0), vec![missing; 10]].concat()).compute_comparison();
    let [twin_side, control_side] = [[NO_SCORE, 0.0], [1.0, NO_SCORE]].map(compare);
    assert_eq!((twin_side.verdict, twin_side.if_unscored_failed), (Undecided, Some(Worse)));
    assert_eq!((control_side.verdict, control_side.if_unscored_failed), (Undecided, None));
}

#[test]
fn invented_results_withhold_a_verdict_only_if_one_side_has_an_excess() {
    let compare = |twin_side, control_side| {
        let trial =
            TrialBuilder::from_cases(&build_pairs(30, 0, 10)).set_conditions(TWIN, twin_side, mark_invented_results);
        trial.set_conditions(CONTROL, control_side, mark_invented_results).compute_comparison()
    };
    for (twin_side, control_side, expected) in [
        (0..40, 0..40, Better),
        (0..22, 22..40, Better),
        (0..3, 0..0, Better),
        (0..26, 0..0, Undecided),
        (0..0, 0..30, Undecided),
    ] {
        let row = compare(twin_side, control_side);
        assert_eq!((row.verdict, list_codes(&row)), (expected, vec![CaveatCode::InventedResults]), "{row:?}");
    }
}

#[test]
fn a_cutoff_can_explain_only_the_loss_of_the_side_that_it_ended() {
    for cutoff in [Cutoff::MaxExchanges, Cutoff::Budget, Cutoff::Timeout] {
        let cut_off = |trial: TrialBuilder, side| trial.set_conditions(side, 0..12, |run| run.cutoff = Some(cutoff));
        let build_trial = || TrialBuilder::from_cases(&build_pairs(12, 0, 0));
        assert_eq!(cut_off(build_trial(), CONTROL).compute_comparison().withheld_verdict, Some(Better));
        let both = cut_off(cut_off(build_trial(), CONTROL), TWIN).compute_comparison();
        assert_eq!((both.verdict, both.caveats), (Better, Vec::new()));

        let mut winner_cut_off = cut_off(build_trial(), TWIN);
        assert_eq!(
            (winner_cut_off.compute_comparison().verdict, winner_cut_off.compute_comparison().caveats.len()),
            (Better, 1)
        );
        winner_cut_off.design.scores[0].rewards_early_end = true;
        assert_eq!(winner_cut_off.compute_comparison().verdict, Undecided);
    }
}

#[test]
fn changed_score_files_withhold_no_worse_even_if_the_control_changed_the_same() {
    let trial = TrialBuilder::from_cases(&build_pairs(0, 0, 80)).with_margin(0.05).set_conditions(
        TWIN,
        0..10,
        mark_changed_tests,
    );
    assert_eq!(
        (trial.compute_comparison().verdict, trial.compute_comparison().withheld_verdict),
        (Undecided, Some(NoWorse))
    );
    let row = trial.set_conditions(CONTROL, 0..10, mark_changed_tests).compute_comparison();
    assert_eq!((row.verdict, list_codes(&row)), (Undecided, vec![CaveatCode::ChangedScoreFiles]));
}

#[test]
fn a_verdict_must_hold_without_the_histories_that_are_known_to_be_incomplete() {
    let compare = |loss, indices| {
        TrialBuilder::from_cases(&build_pairs(10, 0, 0))
            .set_conditions(TWIN, indices, |run| run.history_loss = Some(loss))
            .compute_comparison()
    };
    let rows = [
        compare(HistoryLoss::Expiry, 0..4),
        compare(HistoryLoss::Expiry, 0..5),
        compare(HistoryLoss::MalformedEntry, 0..5),
        compare(HistoryLoss::Possible, 0..10),
    ];
    assert_eq!(rows.each_ref().map(|row| row.verdict), [Better, Undecided, Undecided, Better]);
    assert!(rows.iter().all(|row| list_codes(row) == [CaveatCode::IncompleteHistory]));
}

#[test]
fn a_verdict_must_hold_without_the_pairs_in_which_images_were_dropped() {
    let rows = [0..4, 0..5].map(|indices| {
        TrialBuilder::from_cases(&build_pairs(10, 0, 0))
            .set_conditions(CONTROL, indices, |run| run.omissions = [forkcast_core::Omission::Images].into())
            .compute_comparison()
    });
    assert_eq!(rows.each_ref().map(|row| row.verdict), [Better, Undecided]);
    assert!(rows.iter().all(|row| list_codes(row) == [CaveatCode::DroppedImages]));
}

#[test]
fn caveats_that_reverse_a_verdict_only_together_withhold_it() {
    let trial = TrialBuilder::from_cases(&[build_pairs(9, 0, 0), vec![[NO_SCORE, 1.0]]].concat());
    let row = trial.set_conditions(TWIN, 0..2, mark_invented_results).compute_comparison();
    assert_eq!(row.withheld_by, [CaveatCode::UnscoredRuns, CaveatCode::InventedResults]);
}

#[test]
fn a_guard_that_could_not_be_checked_withholds_a_win() {
    let build_trial = |guard_pair| TrialBuilder::from_cases(&build_pairs(12, 0, 0)).with_guard(&[guard_pair; 12]);
    let mut altered = build_trial([1.0; 2]).set_conditions(TWIN, 0..12, mark_changed_tests);
    for run in &mut altered.runs {
        run.conditions.changed_score_files.remove("s");
    }
    for trial in [build_trial([NO_SCORE, 1.0]), build_trial([NO_SCORE; 2]), altered] {
        let row = trial.compute_comparison();
        assert_eq!(
            (row.verdict, row.withheld_by, row.blocked_by),
            (Undecided, vec![CaveatCode::UnverifiedGuard], None)
        );
    }
}

#[test]
fn a_saving_from_incomplete_runs_or_rounding_is_not_cheaper() {
    let costs = [vec![[0.0, 1.0]; 10], vec![[1.0, 1.0]; 10]].concat();
    let build_trial = || TrialBuilder::from_cases(&build_pairs(0, 0, 20)).with_costs(&costs);
    assert!(build_trial().compute_comparison().cheaper);
    for trial in [
        build_trial().set_conditions(TWIN, 0..10, |run| run.has_failed = true),
        build_trial().set_conditions(TWIN, 0..10, |run| run.cutoff = Some(Cutoff::Budget)),
        TrialBuilder::from_cases(&[vec![[NO_SCORE, 1.0]; 10], build_pairs(0, 0, 10)].concat()).with_costs(&costs),
    ] {
        let row = trial.compute_comparison();
        assert!(!row.cheaper && list_codes(&row).contains(&CaveatCode::CostOfIncompleteRuns), "{row:?}");
        assert!(!row.format_sentence().contains("50% less"), "{}", row.format_sentence());
    }
    let void = build_trial().set_conditions(TWIN, 0..10, |run| run.is_void = true).run_analysis();
    assert_eq!((void.comparison[0].cost_ratio, void.twins[0].mean_cost_usd), (Some(1.0), Some(1.0)));
    assert!(
        !TrialBuilder::from_cases(&build_pairs(0, 0, 20)).with_costs(&[[0.999, 1.0]; 20]).compute_comparison().cheaper
    );
}
