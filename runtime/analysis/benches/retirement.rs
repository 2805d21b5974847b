//! Retiring twins at their verdicts, in seeded simulations of eight twins on 150 cases.
//!
//! They make about 35,000 analyses, so they need an optimised build. `tests/bench/run bisect` runs them.

use forkcast_analysis::{
    Analysis, ExperimentDesign, Observation, ScoreDesign, ScoreDirection, TestingMode, TwinDesign, Verdict,
    analyse_runs, list_retired_twins,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

const CASE_COUNT: usize = 150;

struct Trial {
    analysis: Analysis,
    run_count: usize,
}

fn build_design() -> ExperimentDesign {
    let build_twin = |index| TwinDesign { name: format!("t{index}"), control: Some("t0".into()) };
    let score = ScoreDesign {
        name: "s".into(),
        range: [0.0, 1.0],
        better: ScoreDirection::Higher,
        margin: None,
        guard: false,
        rewards_early_end: false,
        source: Default::default(),
        has_labels: false,
    };
    ExperimentDesign {
        twins: (0..8).map(build_twin).collect(),
        scores: vec![score],
        seed: 0,
        testing: TestingMode::Anytime,
    }
}

/// Analyses after every case, and stops once every twin is decided. The first twin is the control.
fn run_trial(seed: u64, pass_rates: [f64; 8], retires_twins: bool) -> Trial {
    let design = build_design();
    let cases = Vec::from_iter((0..CASE_COUNT).map(|index| index.to_string()));
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut runs = Vec::new();
    let mut analysis = Analysis::default();
    for case in &cases {
        let retired_twins = if retires_twins { list_retired_twins(&design, &analysis) } else { Vec::new() };
        for (index, twin) in design.twins.iter().enumerate() {
            let scores = vec![("s", f64::from(rng.random_bool(pass_rates[index])))];
            if !retired_twins.contains(&index) {
                runs.push(Observation { twin: &twin.name, case, scores, ..Observation::default() });
            }
        }
        analysis = analyse_runs(&design, &runs);
        if analysis.is_decided() {
            break;
        }
    }
    Trial { analysis, run_count: runs.len() }
}

#[test]
fn equal_twins_get_a_verdict_in_at_most_5_percent_of_trials() {
    let has_verdict = |seed: &u64| {
        run_trial(*seed, [0.5; 8], true).analysis.comparison.iter().any(|row| row.verdict != Verdict::Undecided)
    };
    let false_count = (0..200).filter(has_verdict).count();
    println!("eight equal twins: a false verdict in {false_count} of 200 trials");
    assert!(false_count <= 10);
}

#[test]
fn six_worse_twins_of_eight_save_a_third_of_the_runs() {
    let pass_rates = [0.8, 0.8, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4];
    let [retiring_count, full_count] = [true, false]
        .map(|retires_twins| (0..20).map(|seed| run_trial(seed, pass_rates, retires_twins).run_count).sum::<usize>());
    println!("six worse twins of eight: {} runs on average, against {}", retiring_count / 20, full_count / 20);
    assert!(3 * retiring_count <= 2 * full_count);
}
