//! Builds test observations of twins against the control `old`.

use forkcast_analysis::{
    Analysis, Comparison, ExperimentDesign, Observation, ScoreDesign, ScoreDirection, TestingMode, TwinDesign,
    analyse_runs,
};

/// The twin's value, then the control's.
pub type ValuePair = [f64; 2];
pub const WIN: ValuePair = [1.0, 0.0];
pub const LOSS: ValuePair = [0.0, 1.0];
pub const TIE: ValuePair = [1.0, 1.0];

pub struct TrialBuilder {
    pub design: ExperimentDesign,
    pub runs: Vec<Observation<'static>>,
}

impl TrialBuilder {
    /// Creates a trial with the one score `s` and no runs.
    pub fn with_twins(twins: &[&str]) -> Self {
        let twins = twins.iter().map(|name| TwinDesign { name: (*name).into(), control: Some("old".into()) });
        let design = ExperimentDesign {
            twins: twins.collect(),
            scores: vec![build_score_design("s")],
            seed: 7,
            ..ExperimentDesign::default()
        };
        Self { design, runs: Vec::new() }
    }

    /// `new` against `old`, with a case for each pair.
    pub fn from_cases(pairs: &[ValuePair]) -> Self {
        Self::from_keyed_pairs(pairs, |index| (index, "", 0))
    }

    /// `new` against `old`, in repeats of one case.
    pub fn from_repeats(pairs: &[ValuePair]) -> Self {
        Self::from_keyed_pairs(pairs, |index| (0, "", index as u32))
    }

    /// Compares `new` with `old`. `get_key` maps a pair's index to its case, fork and repeat.
    pub fn from_keyed_pairs(pairs: &[ValuePair], get_key: impl Fn(usize) -> (usize, &'static str, u32)) -> Self {
        let mut trial = Self::with_twins(&["new", "old"]);
        for (index, pair) in pairs.iter().enumerate() {
            trial.add_run("new", get_key(index), pair[0]);
            trial.add_run("old", get_key(index), pair[1]);
        }
        trial
    }

    pub fn add_run(&mut self, twin: &'static str, (case, fork, repeat): (usize, &'static str, u32), value: f64) {
        let (case, scores) = (case.to_string().leak(), vec![("s", value)]);
        self.runs.push(Observation { twin, case, fork, repeat, scores, ..Observation::default() });
    }

    pub fn with_margin(mut self, margin: f64) -> Self {
        self.design.scores[0].margin = Some(margin);
        self
    }

    pub fn with_testing(mut self, testing: TestingMode) -> Self {
        self.design.testing = testing;
        self
    }

    pub fn with_costs(mut self, costs: &[ValuePair]) -> Self {
        self.runs.iter_mut().zip(costs.as_flattened()).for_each(|(run, cost)| run.cost_usd = Some(*cost));
        self
    }

    /// Adds the guard `g`.
    pub fn with_guard(mut self, values: &[ValuePair]) -> Self {
        self.design.scores.push(ScoreDesign { guard: true, ..build_score_design("g") });
        self.runs.iter_mut().zip(values.as_flattened()).for_each(|(run, value)| run.scores.push(("g", *value)));
        self
    }

    pub fn run_analysis(&self) -> Analysis {
        analyse_runs(&self.design, &self.runs)
    }

    pub fn compute_comparison(&self) -> Comparison {
        self.run_analysis().comparison.remove(0)
    }
}

/// Returns a score from 0 to 1, where higher is better, with no margin.
pub fn build_score_design(name: &str) -> ScoreDesign {
    ScoreDesign {
        name: name.into(),
        range: [0.0, 1.0],
        better: ScoreDirection::Higher,
        margin: None,
        guard: false,
        rewards_early_end: false,
        source: Default::default(),
        has_labels: false,
    }
}

pub fn build_pairs(wins: usize, losses: usize, ties: usize) -> Vec<ValuePair> {
    [vec![WIN; wins], vec![LOSS; losses], vec![TIE; ties]].concat()
}

#[track_caller]
pub fn assert_near<const N: usize>(actual: [f64; N], expected: [f64; N], tolerance: f64) {
    assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < tolerance), "{actual:?} is not {expected:?}");
}
