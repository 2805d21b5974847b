//! The corrected comparison against `ppi-python`, on public data, and in seeded simulations.

use forkcast_analysis::{
    Analysis, ExperimentDesign, Observation, RunLabel, ScoreDesign, ScoreDirection, ScoreSource, TestingMode,
    TwinDesign, Verdict, analyse_runs,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};

use crate::support::{Value, get_seeds};

const TWINS: [&str; 4] = ["control", "first", "second", "third"];

#[derive(Clone, Copy)]
struct JudgedRun {
    score: f64,
    truth: f64,
}

/// Analyses `cases`, each of which has a run for each twin. The first `labelled_count` cases are labelled.
fn analyse_cases(
    cases: &[Vec<JudgedRun>],
    labelled_count: usize,
    margin: Option<f64>,
    testing: TestingMode,
) -> Analysis {
    let names = Vec::from_iter((0..cases.len()).map(|index| index.to_string()));
    let mut observations = Vec::new();
    for (index, runs) in cases.iter().enumerate() {
        for (twin, run) in TWINS.into_iter().zip(runs) {
            let label = if index < labelled_count { RunLabel::Value(run.truth) } else { RunLabel::Unsampled };
            let scores = vec![("s", run.score)];
            observations.push(Observation { twin, case: &names[index], scores, label, ..Observation::default() });
        }
    }
    let score = ScoreDesign {
        name: "s".into(),
        range: [0.0, 1.0],
        better: ScoreDirection::Higher,
        margin,
        guard: false,
        rewards_early_end: false,
        source: ScoreSource::Judge,
        has_labels: labelled_count > 0,
    };
    let twins =
        TWINS[..cases[0].len()].iter().map(|name| TwinDesign { name: (*name).into(), control: Some(TWINS[0].into()) });
    analyse_runs(&ExperimentDesign { twins: twins.collect(), scores: vec![score], seed: 0, testing }, &observations)
}

/// `ppi_reference.py` writes the inputs and the expected values.
#[test]
fn estimates_equal_those_of_ppi_python_and_intervals_contain_its_intervals() {
    let references: Vec<Value> = serde_json::from_str(include_str!("ppi_reference.json")).unwrap();
    assert_eq!(references.len(), 5);
    for reference in references {
        let get_number = |name: &str| reference[name].as_f64().unwrap();
        // A case is four digits, each a number of quarters: the control's score and truth, then the twin's.
        let parse_case = |digits: &str| {
            let values = Vec::from_iter(digits.bytes().map(|digit| f64::from(digit - b'0') / 4.0));
            Vec::from_iter(values.chunks(2).map(|run| JudgedRun { score: run[0], truth: run[1] }))
        };
        let cases = Vec::from_iter(reference["cases"].as_str().unwrap().split(' ').map(parse_case));
        let labelled_count = get_number("labelled_count");
        let analysis = analyse_cases(&cases, labelled_count as usize, None, TestingMode::Fixed);
        let row = &analysis.comparison[0];
        assert!((row.difference - get_number("difference")).abs() < 1e-12, "{row:?}");
        assert!((analysis.twins[1].scores[0].mean - get_number("twin_mean")).abs() < 1e-12, "{analysis:?}");
        let excess = row.high - get_number("high");
        assert!(excess > 0.0 && excess < 5.0 / labelled_count, "{excess} {row:?}");
    }
}

/// Returns `default_count`, unless `FORKCAST_SEEDS` sets another.
fn count_trials(default_count: usize) -> u32 {
    get_seeds(default_count).len() as u32
}

struct Scenario {
    twin_count: usize,
    labelled_count: usize,
    /// The pass rate of every twin but the control, whose rate is 0.5.
    pass_rate: f64,
    /// The share of the failures of those twins that the judge passes.
    bias: f64,
    margin: Option<f64>,
    testing: TestingMode,
}

const BIASED_JUDGE: Scenario = Scenario {
    twin_count: 2,
    labelled_count: 50,
    pass_rate: 0.5,
    bias: 0.4,
    margin: None,
    testing: TestingMode::Fixed,
};

impl Scenario {
    /// Returns the share of `trial_count` jobs of 150 cases in which some twin has one of `verdicts`.
    fn measure_verdict_rate(&self, verdicts: &[Verdict], trial_count: u32) -> f64 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(20);
        let mut draw_run = |twin: usize| {
            let is_pass = rng.random_bool(if twin == 0 { 0.5 } else { self.pass_rate });
            let is_favoured = twin > 0 && rng.random_bool(self.bias);
            JudgedRun { score: f64::from(is_pass || is_favoured), truth: f64::from(is_pass) }
        };
        let mut match_count = 0;
        for _ in 0..trial_count {
            let cases = Vec::from_iter((0..150).map(|_| Vec::from_iter((0..self.twin_count).map(&mut draw_run))));
            let rows = analyse_cases(&cases, self.labelled_count, self.margin, self.testing).comparison;
            for row in rows.iter().filter(|row| row.correction.is_some()) {
                assert_eq!(row.adjusted_p <= 0.05, row.low > 0.0 || row.high < 0.0, "{row:?}");
            }
            match_count += u32::from(rows.iter().any(|row| verdicts.contains(&row.verdict)));
        }
        f64::from(match_count) / f64::from(trial_count)
    }
}

#[test]
fn a_judge_that_favours_one_of_identical_twins_gives_few_corrected_verdicts() {
    let any_difference = [Verdict::Better, Verdict::Worse];
    let uncorrected_rate = Scenario { labelled_count: 0, ..BIASED_JUDGE }.measure_verdict_rate(&any_difference, 40);
    assert!(uncorrected_rate > 0.8, "{uncorrected_rate}");
    for (name, scenario) in [
        ("a bias of 0.2", BIASED_JUDGE),
        ("100 labels", Scenario { labelled_count: 100, ..BIASED_JUDGE }),
        ("10 labels", Scenario { labelled_count: 10, ..BIASED_JUDGE }),
        ("rare errors", Scenario { labelled_count: 20, bias: 0.15, ..BIASED_JUDGE }),
        ("four twins", Scenario { twin_count: 4, ..BIASED_JUDGE }),
        ("anytime testing", Scenario { testing: TestingMode::Anytime, ..BIASED_JUDGE }),
    ] {
        // With many labels the rate is close to its limit, so it needs more trials.
        let trial_count = count_trials(if scenario.labelled_count == 100 { 300 } else { 100 });
        let rate = scenario.measure_verdict_rate(&any_difference, trial_count);
        println!("{name}: {rate}, against {uncorrected_rate} without labels");
        assert!(rate <= 0.05, "{name}: {rate}");
    }
}

#[test]
fn a_corrected_comparison_finds_a_true_gain_and_hides_no_loss() {
    let power = Scenario { pass_rate: 0.8, ..BIASED_JUDGE }.measure_verdict_rate(&[Verdict::Better], 100);
    let loss = Scenario { pass_rate: 0.3, margin: Some(0.2), ..BIASED_JUDGE };
    let false_rate = loss.measure_verdict_rate(&[Verdict::Better, Verdict::NoWorse], count_trials(100));
    let tie = Scenario { margin: Some(0.3), ..BIASED_JUDGE }.measure_verdict_rate(&[Verdict::NoWorse], 100);
    println!("power {power}, false `no_worse` {false_rate}, true `no_worse` {tie}");
    assert!(power >= 0.8 && false_rate <= 0.05 && tie >= 0.8, "{power} {false_rate} {tie}");
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn the_interval_from_100_labels_covers_the_mean_of_pandalms_annotators() {
    let draw_count = count_trials(200);
    let path = std::path::PathBuf::from(std::env::var_os("FORKCAST_DATA").unwrap()).join("judges/pandalm.tsv");
    let mut cases = Vec::new();
    for line in std::fs::read_to_string(path).unwrap().lines().skip(1) {
        let cells = Vec::from_iter(line.split('\t'));
        // A vote names the better response. Any other, such as a tie, counts half for each.
        let build_run = |own: &str, other: &str| {
            let count_vote = |vote: &&str| (1.0 + f64::from(*vote == own) - f64::from(*vote == other)) / 2.0;
            JudgedRun { score: count_vote(&cells[4]), truth: cells[1..4].iter().map(count_vote).sum::<f64>() / 3.0 }
        };
        cases.push(vec![build_run("1", "2"), build_run("2", "1")]);
    }
    assert_eq!(cases.len(), 999);
    let true_mean = cases.iter().map(|runs| runs[1].truth).sum::<f64>() / 999.0;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(20);
    let (mut mean_count, mut difference_count, mut width_sum) = (0, 0, 0.0);
    for _ in 0..draw_count {
        cases.shuffle(&mut rng);
        let analysis = analyse_cases(&cases, 100, None, TestingMode::Fixed);
        let (summary, row) = (&analysis.twins[1].scores[0], &analysis.comparison[0]);
        mean_count += u32::from((summary.low..=summary.high).contains(&true_mean));
        difference_count += u32::from((row.low..=row.high).contains(&(2.0 * true_mean - 1.0)));
        width_sum += row.high - row.low;
    }
    let mean_width = width_sum / f64::from(draw_count);
    println!(
        "of {draw_count} draws: the mean in {mean_count}, the difference in {difference_count}; width {mean_width:.3}"
    );
    assert!(mean_count.min(difference_count) * 100 >= draw_count * 93 && mean_width < 0.36);
}
