//! Summary statistics of one twin.

use super::{
    ALPHA, ExperimentDesign, Observation, ScoreDesign, ScoreDirection, ScoreSummary, TestingMode, TwinSummary,
    correction::CorrectedMean,
    interval::{self, Interval, RELATIVE_EPSILON, compute_mean, compute_standard_error},
    table::{ObservationMap, Sample},
};

const MAX_PASS_K: usize = 20;

pub fn summarize_twin(design: &ExperimentDesign, twin: &str, runs: &ObservationMap) -> TwinSummary {
    let average = |value: fn(&Observation) -> Option<f64>| {
        let measured = runs.values().filter(|run| !run.conditions.is_void);
        let values: Vec<f64> = measured.map(|run| value(run)).collect::<Option<_>>()?;
        (!values.is_empty()).then(|| compute_mean(&values))
    };
    TwinSummary {
        twin: twin.into(),
        runs: runs.len(),
        scores: design.scores.iter().filter_map(|score| summarize_score(score, runs)).collect(),
        mean_cost_usd: average(|run| run.get_cost()),
        mean_tokens: average(|run| Some(run.total_tokens? as f64)),
        mean_latency_ms: average(|run| Some(run.latency_ms as f64)),
    }
}

fn summarize_score(score: &ScoreDesign, runs: &ObservationMap) -> Option<ScoreSummary> {
    let scores = Sample::new(runs, |run| run.get_score(&score.name));
    let uncorrected = summarise_sample(score, &scores)?;
    if !score.has_labels {
        return Some(uncorrected);
    }
    let labels = Sample::new(runs, |run| Some(run.get_value(score)?.get_label_or_nan()));
    if !labels.iter_values().any(f64::is_nan) {
        return Some(ScoreSummary { labelled_cases: Some(uncorrected.cases), ..summarise_sample(score, &labels)? });
    }
    let range = Interval::from_range_and_values(score.range, scores.iter_values());
    let mean = CorrectedMean::new(
        &scores.average_by_case(),
        &labels.average_by_case(),
        range,
        range.get_width(),
        TestingMode::Fixed,
    );
    let interval = mean.compute_interval(ALPHA);
    Some(ScoreSummary {
        mean: mean.estimate,
        low: interval.low.max(range.low),
        high: interval.high.min(range.high),
        standard_error: mean.compute_standard_error(),
        pass_k: Vec::new(),
        labelled_cases: Some(mean.labelled_count),
        ..uncorrected
    })
}

fn summarise_sample(score: &ScoreDesign, sample: &Sample) -> Option<ScoreSummary> {
    let range = Interval::from_range_and_values(score.range, sample.iter_values());
    let by_case = sample.average_by_case();
    let independent = match by_case.len() {
        0 => return None,
        1 => &sample.average_by_repeat(),
        _ => &by_case,
    };
    let interval = interval::compute_t_interval(independent, range);
    Some(ScoreSummary {
        score: score.name.clone(),
        cases: by_case.len(),
        mean: compute_mean(&by_case),
        low: interval.low.max(range.low),
        high: interval.high.min(range.high),
        standard_error: (independent.len() > 1).then(|| compute_standard_error(independent)),
        pass_k: compute_pass_k(sample, range, score.better),
        labelled_cases: None,
    })
}

/// For each k, over the forks that have at least k repeats: C(passes, k) / C(repeats, k).
fn compute_pass_k(sample: &Sample, range: Interval, better: ScoreDirection) -> Vec<f64> {
    let best = if better == ScoreDirection::Higher { range.high } else { range.low };
    let all_pass = |repeats: &[f64], k: usize| {
        let passes =
            repeats.iter().filter(|value| (*value - best).abs() <= RELATIVE_EPSILON * range.get_width()).count();
        (0..k).map(|drawn| passes.saturating_sub(drawn) as f64 / (repeats.len() - drawn) as f64).product()
    };
    let probabilities: Vec<f64> = (1..=MAX_PASS_K)
        .map(|k| sample.reduce_repeats(|repeats| (repeats.len() >= k).then(|| all_pass(repeats, k))))
        .take_while(|cases| !cases.is_empty())
        .map(|cases| compute_mean(&cases))
        .collect();
    if probabilities.len() > 1 { probabilities } else { Vec::new() }
}
