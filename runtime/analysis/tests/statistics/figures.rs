//! Means, intervals and p values.

use forkcast_analysis::{TestingMode, Verdict};

use crate::trial::{LOSS, TIE, TrialBuilder, ValuePair, WIN, assert_near, build_pairs};

/// Returns `count` pairs of uncorrelated values, with the control's multiplied by `scale`.
fn generate_uncorrelated_pairs(count: usize, scale: f64) -> Vec<ValuePair> {
    (0..count).map(|index| [(index * 7 % 11) as f64 / 11.0, (index * 5 % 13) as f64 / 13.0 * scale]).collect()
}

#[test]
fn exact_tests_agree_with_scipy() {
    let paired = TrialBuilder::from_cases(
        &[0.3, -0.1, 0.25, 0.0, 0.4, 0.15, -0.2, 0.35, 0.1, 0.05].map(|gain| [0.5 + gain, 0.5]),
    )
    .compute_comparison();
    assert_near([paired.low, paired.high, paired.p], [-0.011272, 0.271272, 0.082031], 1e-6);
    let unpaired =
        TrialBuilder::from_repeats(&[[0.9, 0.2], [0.7, 0.5], [0.8, 0.3], [0.4, 0.45], [1.0, 0.4]]).compute_comparison();
    assert_near([unpaired.low, unpaired.high, unpaired.p], [0.106108, 0.673892, 0.031746], 1e-6);
    assert!(unpaired.single_case && !paired.single_case);
}

#[test]
fn p_is_exact_up_to_twenty_differences_however_many_ties() {
    assert_eq!(TrialBuilder::from_cases(&build_pairs(20, 0, 500)).compute_comparison().p, 2.0 / 2_f64.powi(20));
    assert_eq!(TrialBuilder::from_cases(&build_pairs(21, 0, 0)).compute_comparison().p, 1.0 / 10_000.0);
}

/// The tolerances are three standard errors of 9,999 draws.
#[test]
fn sampled_tests_agree_with_scipy() {
    let paired = TrialBuilder::from_cases(&generate_uncorrelated_pairs(60, 0.75)).compute_comparison();
    assert_near([paired.low, paired.high], [0.013391, 0.204499], 1e-6);
    assert_near([paired.p], [0.0266], 0.005);
    // `binomtest` and `fisher_exact`. A normal approximation would give the second 0.025.
    assert_near([TrialBuilder::from_cases(&build_pairs(60, 40, 9)).compute_comparison().p], [0.056888], 0.007);
    assert_near([TrialBuilder::from_repeats(&build_pairs(0, 5, 495)).compute_comparison().p], [0.061875], 0.007);
    for (repeats, scale, interval, p) in
        [(12, 0.55, [-0.048807, 0.388551], 0.1179), (400, 0.92, [-0.007824, 0.069100], 0.1176)]
    {
        let unpaired = TrialBuilder::from_repeats(&generate_uncorrelated_pairs(repeats, scale)).compute_comparison();
        assert_near([unpaired.low, unpaired.high], interval, 1e-6);
        assert_near([unpaired.p], [p], 0.01);
    }
}

#[test]
fn fixed_analysis_is_independent_of_observation_order() {
    let mut trial = TrialBuilder::from_cases(&generate_uncorrelated_pairs(60, 0.75));
    let expected = trial.run_analysis();
    trial.runs.reverse();
    assert_eq!(trial.run_analysis(), expected);
}

#[test]
fn repeats_are_averaged_and_then_forks() {
    // The first case has forks of +1 (once) and -0.5 (four times). Pooling its runs would give -0.2, not +0.25.
    let pairs = [WIN, LOSS, LOSS, TIE, TIE, WIN, LOSS, TIE];
    let keys = [(0, "a", 0), (0, "b", 0), (0, "b", 1), (0, "b", 2), (0, "b", 3), (1, "a", 0), (2, "a", 0), (2, "a", 1)];
    let row = TrialBuilder::from_keyed_pairs(&pairs, |index| keys[index]).compute_comparison();
    assert_eq!(row.cases, 3);
    assert_near([row.difference, row.low, row.high, row.p], [0.25, -1.613103, 2.113103, 0.75], 1e-6);
}

#[test]
fn pair_with_a_missing_score_is_excluded_and_counted() {
    let mut trial =
        TrialBuilder::from_cases(&[build_pairs(9, 1, 2), vec![[f64::NAN, 1.0], [0.0, f64::INFINITY], LOSS]].concat());
    trial.runs.last_mut().unwrap().scores.clear();
    // Its partner is still running, so it is not a pair yet.
    trial.add_run("new", (99, "", 0), 0.0);
    let row = trial.compute_comparison();
    assert_eq!((row.cases, row.left_out), (12, 3));
    assert_near([row.low, row.high, row.p], [0.252826, 1.080508, 0.021484], 1e-6);
}

#[test]
fn no_interval_has_zero_width() {
    for testing in [TestingMode::Fixed, TestingMode::Anytime] {
        for pairs in [&[][..], &[TIE], &[TIE; 40], &[WIN; 40], &[LOSS; 40], &[[0.3, 0.1]; 40]] {
            for trial in [TrialBuilder::from_cases(pairs), TrialBuilder::from_repeats(pairs)] {
                let analysis = trial.with_margin(0.05).with_testing(testing).run_analysis();
                let row = &analysis.comparison[0];
                assert!(
                    row.high - row.low > 0.01 && (row.low - 1e-9..row.high + 1e-9).contains(&row.difference),
                    "{row:?}"
                );
                assert!(analysis.twins.iter().flat_map(|twin| &twin.scores).all(|score| score.high > score.low));
            }
        }
    }
}

#[test]
fn anytime_p_is_the_reciprocal_of_the_e_value() {
    let [eight, nine] = [8, 9].map(|wins| {
        TrialBuilder::from_cases(&build_pairs(wins, 0, 0)).with_testing(TestingMode::Anytime).compute_comparison()
    });
    assert_near([eight.p, nine.p], [0.074540, 0.043620], 1e-6);
    assert_eq!([eight.verdict, nine.verdict], [Verdict::Undecided, Verdict::Better]);
}

#[test]
fn pass_k_is_the_probability_that_k_repeats_all_pass() {
    let pairs = [WIN, WIN, WIN, WIN, WIN, LOSS, LOSS, LOSS, LOSS];
    let pass_k =
        &TrialBuilder::from_keyed_pairs(&pairs, |index| (index / 3, "", index as u32 % 3)).run_analysis().twins[0]
            .scores[0]
            .pass_k;
    assert_near(pass_k[..].try_into().unwrap(), [5.0 / 9.0, 4.0 / 9.0, 3.0 / 9.0], 1e-12);
}

/// The totals are from statsmodels' `NormalIndPower`, at 80% power.
#[test]
fn the_cases_needed_follow_a_power_analysis() {
    let mut trial = TrialBuilder::from_cases(&build_pairs(8, 4, 18));
    assert_eq!(trial.compute_comparison().cases_needed, Some(175 - 30));
    trial.design.twins = TrialBuilder::with_twins(&["new", "other", "old"]).design.twins;
    assert_eq!(trial.compute_comparison().cases_needed, Some(212 - 30));
    let halves = Vec::from_iter(build_pairs(3, 3, 24).iter().map(|pair| pair.map(|value| value / 2.0)));
    assert_eq!(TrialBuilder::from_cases(&halves).with_margin(0.05).compute_comparison().cases_needed, Some(163 - 30));
    assert_eq!(TrialBuilder::from_cases(&build_pairs(3, 3, 24)).compute_comparison().cases_needed, None);
    // Six wins are the fewest that give a p under 0.05, and 72 ties the fewest that show no worse.
    assert_eq!(TrialBuilder::from_cases(&build_pairs(4, 0, 0)).compute_comparison().cases_needed, Some(2));
    assert_eq!(
        TrialBuilder::from_cases(&build_pairs(0, 0, 30)).with_margin(0.05).compute_comparison().cases_needed,
        Some(42)
    );
    assert_eq!(TrialBuilder::from_cases(&build_pairs(6, 0, 0)).compute_comparison().cases_needed, None);
    assert_eq!(
        TrialBuilder::from_cases(&build_pairs(4, 0, 0))
            .with_testing(TestingMode::Anytime)
            .compute_comparison()
            .cases_needed,
        Some(6)
    );
}
