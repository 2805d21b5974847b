//! Simulations of the false positive rate and of statistical power.

use forkcast_analysis::{Cutoff, TestingMode, Verdict, analyse_runs};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::trial::{TrialBuilder, ValuePair};

const TRIAL_COUNT: usize = 400;
/// 5% of the trials, plus two standard errors.
const MAX_FALSE_POSITIVES: usize = 28;

fn count_matching_trials(mut predicate: impl FnMut(&mut Xoshiro256PlusPlus) -> bool) -> usize {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    (0..TRIAL_COUNT).filter(|_| predicate(&mut rng)).count()
}

fn is_significant_verdict(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Better | Verdict::Worse)
}

#[test]
fn familywise_error_rate_is_controlled_for_five_equal_twins() {
    let twins = ["a", "b", "c", "d", "e", "old"];
    let mut uncorrected = 0;
    let false_positives = count_matching_trials(|rng| {
        let mut trial = TrialBuilder::with_twins(&twins);
        (0..12).for_each(|case| twins.iter().for_each(|twin| trial.add_run(twin, (case, "", 0), rng.random())));
        let rows = trial.run_analysis().comparison;
        uncorrected += usize::from(rows.iter().any(|row| row.p <= 0.05));
        rows.iter().any(|row| is_significant_verdict(row.verdict))
    });
    assert!(
        false_positives <= MAX_FALSE_POSITIVES && uncorrected > 2 * MAX_FALSE_POSITIVES,
        "{false_positives}, {uncorrected}"
    );
}

#[test]
fn correlated_repeats_do_not_inflate_false_positives() {
    let false_positives = count_matching_trials(|rng| {
        let probabilities: [[f64; 2]; 12] = rng.random();
        let pairs = Vec::from_iter(
            (0..96).map(|index| probabilities[index / 8].map(|probability| f64::from(rng.random_bool(probability)))),
        );
        is_significant_verdict(
            TrialBuilder::from_keyed_pairs(&pairs, |index| (index / 8, "", index as u32 % 8))
                .compute_comparison()
                .verdict,
        )
    });
    assert!(false_positives <= MAX_FALSE_POSITIVES, "{false_positives}");
}

#[test]
fn optional_stopping_inflates_only_the_fixed_test_error_rate() {
    let [fixed, anytime] = [TestingMode::Fixed, TestingMode::Anytime].map(|testing| {
        count_matching_trials(|rng| {
            let pairs = [(); 20].map(|()| if rng.random() { [1.0, 0.0] } else { [0.0, 1.0] });
            let TrialBuilder { design, runs } = TrialBuilder::from_cases(&pairs).with_testing(testing);
            (6..=20).any(|case_count| {
                is_significant_verdict(analyse_runs(&design, &runs[..2 * case_count]).comparison[0].verdict)
            })
        })
    });
    assert!(anytime <= MAX_FALSE_POSITIVES && fixed > MAX_FALSE_POSITIVES, "{anytime}, {fixed}");
}

#[test]
fn twin_at_the_margin_is_rarely_no_worse() {
    let mut within_the_interval = 0;
    let false_positives = count_matching_trials(|rng| {
        let row = TrialBuilder::from_cases(&[(); 50].map(|()| [f64::from(rng.random_bool(0.9)), 1.0]))
            .with_margin(0.1)
            .compute_comparison();
        within_the_interval += usize::from(row.low >= -0.1);
        row.verdict == Verdict::NoWorse
    });
    assert!(
        false_positives <= MAX_FALSE_POSITIVES / 2 && within_the_interval > MAX_FALSE_POSITIVES,
        "{false_positives}, {within_the_interval}"
    );
    assert_eq!(
        TrialBuilder::from_cases(&crate::trial::build_pairs(3, 1, 96)).with_margin(0.05).compute_comparison().verdict,
        Verdict::NoWorse
    );
}

#[test]
fn large_effect_is_detected_with_high_power() {
    let detected_count = count_matching_trials(|rng| {
        let pairs = [(); 20].map(|()| [0.85, 0.25].map(|probability| f64::from(rng.random_bool(probability))));
        TrialBuilder::from_cases(&pairs).compute_comparison().verdict == Verdict::Better
    });
    assert!(detected_count > TRIAL_COUNT * 9 / 10, "{detected_count}");
}

/// Pairs whose effect changes halfway: pass-or-fail scores, one constant difference, or skewed differences.
fn generate_drifting_pairs(rng: &mut Xoshiro256PlusPlus) -> Vec<ValuePair> {
    let case_count = rng.random_range(1..60);
    let shape = rng.random_range(0..3);
    let win_chances: [f64; 2] = rng.random();
    let mut pairs = Vec::new();
    for index in 0..case_count {
        let size = match shape {
            0 => f64::from(rng.random_bool(0.7)),
            1 => 0.1,
            _ => rng.random::<f64>().powi(6),
        };
        let is_win = rng.random_bool(win_chances[2 * index / case_count].sqrt());
        pairs.push(if is_win { [size, 0.0] } else { [0.0, size] });
    }
    pairs
}

#[test]
fn the_verdict_interval_and_p_agree_with_each_other_and_ignore_the_order_of_cases() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut verdict_count = 0;
    for index in 0..TRIAL_COUNT {
        let pairs = generate_drifting_pairs(&mut rng);
        let testing = [TestingMode::Fixed, TestingMode::Anytime][index % 2];
        let mut trial =
            if index % 8 == 0 { TrialBuilder::from_repeats(&pairs) } else { TrialBuilder::from_cases(&pairs) };
        trial = trial.with_testing(testing).with_margin(0.1);
        if rng.random() {
            trial.design.twins = TrialBuilder::with_twins(&["new", "a", "b", "old"]).design.twins;
        }
        let row = trial.compute_comparison();
        assert!(row.low <= row.difference + 1e-9 && row.difference <= row.high + 1e-9, "{row:?}");
        assert_eq!(is_significant_verdict(row.verdict), row.adjusted_p <= 0.05, "{row:?}");
        assert_eq!(row.verdict == Verdict::Better, row.low > 0.0, "{row:?}");
        assert_eq!(row.verdict == Verdict::Worse, row.high < 0.0, "{row:?}");
        assert!(row.verdict != Verdict::NoWorse || row.low >= -0.1, "{row:?}");
        trial.runs.reverse();
        assert_eq!(trial.compute_comparison(), row);
        verdict_count += usize::from(is_significant_verdict(row.verdict));
    }
    assert!((TRIAL_COUNT / 10..TRIAL_COUNT * 9 / 10).contains(&verdict_count), "{verdict_count}");
}

#[test]
fn equal_twins_rarely_get_a_verdict_when_scores_are_missing_by_outcome() {
    let false_verdict_count = count_matching_trials(|rng| {
        // By side, then by score: the chance that a run is unscored.
        let missing_chances: [[f64; 2]; 2] = rng.random();
        let mut generate_score = |probabilities: [f64; 2]| {
            let has_passed = rng.random_bool(0.5);
            if rng.random_bool(probabilities[usize::from(has_passed)].powi(3)) {
                f64::NAN
            } else {
                f64::from(has_passed)
            }
        };
        is_significant_verdict(
            TrialBuilder::from_cases(&[(); 40].map(|()| missing_chances.map(&mut generate_score)))
                .compute_comparison()
                .verdict,
        )
    });
    assert!(false_verdict_count <= MAX_FALSE_POSITIVES, "{false_verdict_count}");
}

#[test]
fn large_effect_is_detected_despite_symmetric_caveats() {
    let found_count = count_matching_trials(|rng| {
        let pairs = [(); 30].map(|()| [0.85, 0.25].map(|probability| f64::from(rng.random_bool(probability))));
        let mut trial = TrialBuilder::from_cases(&pairs);
        for run in &mut trial.runs {
            run.conditions.has_invented_results = rng.random_bool(0.5);
            run.conditions.cutoff = rng.random_bool(0.3).then_some(Cutoff::MaxExchanges);
        }
        trial.compute_comparison().verdict == Verdict::Better
    });
    assert!(found_count > TRIAL_COUNT * 8 / 10, "{found_count}");
}
