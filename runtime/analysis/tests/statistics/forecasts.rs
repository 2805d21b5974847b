//! Simulations of a pilot's prediction interval and of the detectable difference.

use forkcast_analysis::{MeasuredCase, Verdict, compute_detectable_difference, extrapolate_total};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::trial::TrialBuilder;

const TRIAL_COUNT: usize = 400;
const PILOT_CASE_COUNT: usize = 20;

fn sample_log_normal(rng: &mut Xoshiro256PlusPlus, sigma: f64) -> f64 {
    let radius = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
    (sigma * radius * (std::f64::consts::TAU * rng.random::<f64>()).cos()).exp()
}

#[test]
fn a_pilot_of_20_covers_the_total_in_nine_trials_of_ten() {
    type CostModel = fn(&mut Xoshiro256PlusPlus, f64) -> f64;
    let cost_models: [(&str, CostModel); 5] = [
        ("proportional to the input", |_, size| 5.0 + size),
        ("uniform replies", |rng, size| size + rng.random_range(0.0..20.0)),
        ("log-normal replies", |rng, _| sample_log_normal(rng, 1.0)),
        ("heavy-tailed replies", |rng, size| size * sample_log_normal(rng, 1.5)),
        ("5% of the cases cost 15 times more", |rng, _| if rng.random_bool(0.05) { 15.0 } else { 1.0 }),
    ];
    for (name, compute_cost) in cost_models {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut covered_count = 0;
        let mut high_ratios = Vec::new();
        for _ in 0..TRIAL_COUNT {
            let sizes = Vec::from_iter((0..300).map(|_| sample_log_normal(&mut rng, 1.0)));
            let cases =
                Vec::from_iter(sizes.iter().map(|&size| MeasuredCase { size, value: compute_cost(&mut rng, size) }));
            let total: f64 = cases.iter().map(|case| case.value).sum();
            let prediction = extrapolate_total(&cases[..PILOT_CASE_COUNT], &sizes, 0.0);
            covered_count += usize::from((prediction.low..=prediction.high).contains(&total));
            high_ratios.push(prediction.high / total);
        }
        high_ratios.sort_by(f64::total_cmp);
        let median_ratio = high_ratios[TRIAL_COUNT / 2];
        println!(
            "{name}: {covered_count} of {TRIAL_COUNT} covered; median upper bound {median_ratio:.2} times the total"
        );
        assert!(covered_count >= TRIAL_COUNT * 9 / 10 && median_ratio < 4.0, "{name}: {covered_count}, {median_ratio}");
    }
}

#[test]
fn the_detectable_difference_gets_a_verdict_in_about_three_trials_of_four() {
    for (case_count, repeat_count) in [(1, 5), (12, 1), (12, 4), (40, 1)] {
        let difference = compute_detectable_difference(case_count, repeat_count as u32, 1).unwrap();
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut verdict_count = 0;
        for _ in 0..100 {
            let pass_rates = [0.5 + difference / 2.0, 0.5 - difference / 2.0];
            let pairs = (0..case_count * repeat_count).map(|_| pass_rates.map(|rate| f64::from(rng.random_bool(rate))));
            let get_key = |index| (index / repeat_count, "", (index % repeat_count) as u32);
            let row = TrialBuilder::from_keyed_pairs(&Vec::from_iter(pairs), get_key).compute_comparison();
            verdict_count += usize::from(row.verdict == Verdict::Better);
        }
        println!("{case_count} × {repeat_count}: {difference:.2} is detected in {verdict_count}%");
        assert!((65..=92).contains(&verdict_count), "{case_count} × {repeat_count}: {difference}, {verdict_count}");
    }
    assert_eq!([(5, 9), (1, 3)].map(|(cases, repeats)| compute_detectable_difference(cases, repeats, 1)), [None; 2]);
}
