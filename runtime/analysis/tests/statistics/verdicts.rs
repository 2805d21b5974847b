//! From figures to verdicts: corrections, margins, guards and cost.

use forkcast_analysis::{
    ScoreDirection, TestingMode,
    Verdict::{self, NoWorse, Undecided, Worse},
};

use crate::trial::{TrialBuilder, assert_near, build_pairs};

/// Each twin's wins, losses and ties against a control that always scores a half.
fn build_multi_twin_trial(records: &[(&'static str, [usize; 3])]) -> TrialBuilder {
    let mut trial = TrialBuilder::with_twins(&Vec::from_iter(records.iter().map(|(twin, _)| *twin).chain(["old"])));
    for (twin, [wins, losses, ties]) in records {
        for (case, [new, old]) in build_pairs(*wins, *losses, *ties).into_iter().enumerate() {
            trial.add_run(twin, (case, "", 0), 0.5 + (new - old) / 2.0);
            trial.add_run("old", (case, "", 0), 0.5);
        }
    }
    trial
}

#[test]
fn holms_correction_agrees_with_statsmodels() {
    let rows = build_multi_twin_trial(&[("a", [9, 1, 2]), ("b", [0, 10, 2]), ("c", [6, 0, 6]), ("d", [5, 4, 3])])
        .run_analysis()
        .comparison;
    assert_near([0, 1, 2, 3].map(|index| rows[index].p), [0.021484, 0.001953, 0.03125, 1.0], 1e-6);
    assert_near([0, 1, 2, 3].map(|index| rows[index].adjusted_p), [0.064453, 0.007812, 0.064453, 1.0], 1e-6);
    assert_eq!([0, 1, 2, 3].map(|index| rows[index].verdict), [Undecided, Worse, Undecided, Undecided]);
    // Bonferroni's correction would leave the second undecided.
    let rows = build_multi_twin_trial(&[("a", [10, 0, 2]), ("b", [6, 0, 6])]).run_analysis().comparison;
    assert_eq!((rows[1].adjusted_p, rows[1].verdict), (0.03125, Verdict::Better));
}

#[test]
fn an_anytime_verdict_needs_more_evidence_with_more_twins() {
    let mut trial = TrialBuilder::from_cases(&build_pairs(9, 0, 0)).with_testing(TestingMode::Anytime);
    assert!(trial.run_analysis().is_decided());
    trial.design.twins = TrialBuilder::with_twins(&["new", "other", "old"]).design.twins;
    assert_near([trial.compute_comparison().adjusted_p], [2.0 * 0.043620], 1e-5);
    assert_eq!(trial.compute_comparison().verdict, Undecided);
    assert!(!trial.run_analysis().is_decided());
    assert!(!TrialBuilder::from_cases(&build_pairs(30, 0, 0)).run_analysis().is_decided());
}

#[test]
fn later_cases_can_reverse_an_anytime_verdict() {
    let verdicts = [0, 20, 61].map(|losses| {
        TrialBuilder::from_cases(&build_pairs(21, losses, 0))
            .with_testing(TestingMode::Anytime)
            .compute_comparison()
            .verdict
    });
    assert_eq!(verdicts, [Verdict::Better, Undecided, Worse]);
}

#[test]
fn no_worse_needs_a_margin_twenty_cases_and_an_interval_within_it() {
    let close = |cases: usize| TrialBuilder::from_cases(&[[0.51, 0.5], [0.49, 0.5]].repeat(10)[..cases]);
    assert_eq!(
        [close(20).compute_comparison(), close(19).with_margin(0.05).compute_comparison()].map(|row| row.verdict),
        [Undecided; 2]
    );
    assert_eq!(close(20).with_margin(0.05).compute_comparison().verdict, NoWorse);
    // The interval starts at -2.093 × 0.01 / √19 = -0.004802.
    let verdicts = [0.0048, 0.00481].map(|margin| close(20).with_margin(margin).compute_comparison().verdict);
    assert_eq!(verdicts, [Undecided, NoWorse]);
    let verdicts = [0, 1, 71, 72]
        .map(|ties| TrialBuilder::from_cases(&build_pairs(0, 0, ties)).with_margin(0.05).compute_comparison().verdict);
    assert_eq!(verdicts, [Undecided, Undecided, Undecided, NoWorse]);
}

#[test]
fn no_worse_is_corrected_for_the_number_of_twins() {
    let get_verdict = |records: &[_], testing| {
        build_multi_twin_trial(records).with_margin(0.05).with_testing(testing).compute_comparison().verdict
    };
    // Ties rule out the margin from ln(level / 2) / ln(0.95) cases on: 71.9 at 0.05, and 85.4 at 0.025.
    let verdicts = [85, 86].map(|ties| get_verdict(&[("a", [0, 0, ties]), ("b", [0, 0, ties])], TestingMode::Fixed));
    assert_eq!(verdicts, [Undecided, NoWorse]);
    // Holm's procedure tests `a` at 0.05 once `b` has passed at 0.025.
    assert_eq!(get_verdict(&[("a", [0, 0, 72]), ("b", [40, 0, 32])], TestingMode::Fixed), NoWorse);
    assert_eq!(get_verdict(&[("a", [0, 0, 72]), ("b", [0, 40, 32])], TestingMode::Fixed), Undecided);

    let ties = (20..200).find(|ties| get_verdict(&[("a", [0, 0, *ties])], TestingMode::Anytime) == NoWorse).unwrap();
    assert_eq!(get_verdict(&[("a", [0, 0, ties]), ("b", [40, 0, 32])], TestingMode::Anytime), Undecided);
}

#[test]
fn one_small_loss_among_ties_does_not_make_no_worse_easier() {
    let row = |ties| {
        TrialBuilder::from_cases(&[build_pairs(0, 0, ties), vec![[0.99, 1.0]]].concat())
            .with_margin(0.05)
            .compute_comparison()
    };
    assert_eq!((row(19).verdict, row(19).cases_needed, row(72).verdict), (Undecided, Some(53), NoWorse));
}

#[test]
fn lower_is_better_inverts_verdict_and_margin_but_not_statistics() {
    for testing in [TestingMode::Fixed, TestingMode::Anytime] {
        let mut trial = TrialBuilder::from_cases(&build_pairs(15, 1, 2)).with_testing(testing);
        let higher = trial.compute_comparison();
        trial.design.scores[0].better = ScoreDirection::Lower;
        let lower = trial.compute_comparison();
        assert_eq!((higher.verdict, lower.verdict), (Verdict::Better, Worse));
        assert_near(
            [lower.difference, lower.low, lower.high, lower.p],
            [higher.difference, higher.low, higher.high, higher.p],
            1e-9,
        );
    }
    let mut falling = TrialBuilder::from_cases(&build_pairs(0, 4, 26)).with_margin(0.05);
    assert_eq!(falling.compute_comparison().verdict, Undecided);
    falling.design.scores[0].better = ScoreDirection::Lower;
    assert_eq!(falling.compute_comparison().verdict, NoWorse);
}

#[test]
fn failed_guard_blocks_better_and_no_worse_but_not_worse() {
    let outcome = |trial: &TrialBuilder| (trial.compute_comparison().verdict, trial.compute_comparison().blocked_by);
    let blocked = (Undecided, Some("g".into()));
    let mut trial = TrialBuilder::from_cases(&build_pairs(12, 0, 0)).with_guard(&build_pairs(0, 6, 6));
    assert_eq!(outcome(&trial), blocked);
    // A second twin corrects the guard's p to 0.0625, and it still blocks.
    trial.design.twins = TrialBuilder::with_twins(&["new", "other", "old"]).design.twins;
    assert_eq!(outcome(&trial), blocked);
    trial.design.scores[1].better = ScoreDirection::Lower;
    assert_eq!(outcome(&trial), (Verdict::Better, None));

    assert_eq!(
        outcome(&TrialBuilder::from_cases(&build_pairs(0, 0, 80)).with_margin(0.05).with_guard(&build_pairs(0, 6, 74))),
        blocked
    );
    assert_eq!(
        outcome(&TrialBuilder::from_cases(&build_pairs(12, 0, 0)).with_guard(&build_pairs(0, 5, 7))),
        (Verdict::Better, None)
    );
    assert_eq!(
        outcome(&TrialBuilder::from_cases(&build_pairs(0, 12, 0)).with_guard(&build_pairs(0, 6, 6))),
        (Worse, None)
    );
}

#[test]
fn cheaper_needs_a_tested_saving_and_every_price() {
    let priced = |costs: &[[f64; 2]]| TrialBuilder::from_cases(&build_pairs(0, 0, costs.len())).with_costs(costs);
    let outcome = |trial: TrialBuilder| (trial.compute_comparison().cheaper, trial.compute_comparison().cost_ratio);
    assert_eq!(outcome(priced(&[[1.0, 4.0]; 6])), (true, Some(0.25)));
    assert_eq!(outcome(priced(&[[1.0, 4.0]; 5])), (false, Some(0.25)));
    assert_eq!(outcome(priced(&[[4.0, 1.0]; 20])), (false, Some(4.0)));
    assert_eq!(outcome(priced(&[[0.0, 0.0]; 20])), (false, None));
    assert_eq!(outcome(priced(&[[1.0, 4.0]; 20]).with_testing(TestingMode::Anytime)), (true, Some(0.25)));
    assert_eq!(outcome(TrialBuilder::from_cases(&build_pairs(0, 0, 21)).with_costs(&[[1.0, 4.0]; 20])), (false, None));
}

#[test]
fn one_large_saving_does_not_make_a_more_expensive_twin_cheaper() {
    let costs = [vec![[2.0, 1.0]; 30], vec![[1.0, 100.0]]].concat();
    for testing in [TestingMode::Fixed, TestingMode::Anytime] {
        let row = TrialBuilder::from_cases(&build_pairs(0, 0, 31))
            .with_costs(&costs)
            .with_testing(testing)
            .compute_comparison();
        assert!(row.cost_ratio.unwrap() < 1.0 && !row.cheaper, "{row:?}");
    }
}
