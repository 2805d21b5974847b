//! Compares the first score of a `score --truth` job with the labels in its transcripts.

use forkcast_analysis::{AgreementRates, ConfusionMatrix, format_count};
use forkcast_core::Text;
use forkcast_journal::{JournalError, StoredJob};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    RunResult,
    labels::{LabelError, parse_label},
};

/// How a score agrees with known labels. A value above the midpoint of the score's range counts as yes.
#[derive(Serialize, JsonSchema)]
pub struct Agreement {
    pub score: Text,
    /// The field that holds the labels.
    pub truth: String,
    /// The conversations that have both a score and a label.
    pub run_count: usize,
    /// The conversations that have a score and no valid label.
    pub unlabelled_count: usize,
    /// The conversations that have no score.
    pub unscored_count: usize,
    #[serde(flatten)]
    pub rates: AgreementRates,
    pub disagreements: Vec<Disagreement>,
}

/// A conversation whose score is yes and whose label is no, or the reverse.
#[derive(Serialize, JsonSchema)]
pub struct Disagreement {
    pub run: String,
    /// The conversation's id.
    pub id: Text,
    pub case: Text,
    pub score: f64,
    pub label: f64,
    /// The reason that a judge gave for `score`.
    pub reason: Option<Text>,
}

/// Converts each of `texts` to a value in `range`. If all are 0 or 1 they mean no and yes, unless all are 1 and that is
/// the bottom of the range.
pub fn parse_truth_values(texts: &[&str], range: [f64; 2]) -> Vec<Result<f64, LabelError>> {
    let bits = Vec::from_iter(
        texts.iter().map(|text| parse_label(text, [0.0, 1.0]).ok().filter(|value| value.fract() == 0.0)),
    );
    let is_binary = !bits.contains(&None) && (bits.contains(&Some(0.0)) || range[0] != 1.0);
    match is_binary {
        true => bits.into_iter().map(|bit| Ok(range[usize::from(bit == Some(1.0))])).collect(),
        false => texts.iter().map(|text| parse_label(text, range)).collect(),
    }
}

/// Returns `None` unless `job` has a `--truth` field. `runs` are its started runs.
pub(super) fn build_agreement(job: &StoredJob, runs: &[RunResult]) -> Result<Option<Agreement>, JournalError> {
    let twins = &job.spec.twins;
    let (Some(field), Some(score)) = (&twins.import.truth, twins.scores.first()) else { return Ok(None) };
    // Every label is read, because together they decide the scale.
    let (mut labelled_forks, mut texts) = (Vec::new(), Vec::new());
    for (index, entry) in job.state.forks.iter().enumerate() {
        if let Some(prefix) = job.reader.read_fork(entry.offset)?.conversation
            && let Some(text) = &prefix.source.truth
        {
            labelled_forks.push((index, prefix.source.id.clone()));
            texts.push(text.clone());
        }
    }
    let values = parse_truth_values(&Vec::from_iter(texts.iter().map(|text| &**text)), score.range);
    let mut labels = vec![None; job.state.forks.len()];
    for ((index, id), value) in labelled_forks.into_iter().zip(values) {
        labels[index] = value.ok().map(|value| (id, value));
    }

    let is_yes = |value: f64| value > f64::midpoint(score.range[0], score.range[1]);
    let mut matrix = ConfusionMatrix::default();
    let mut agreement = Agreement {
        score: score.name.clone(),
        truth: field.clone(),
        run_count: 0,
        unlabelled_count: 0,
        unscored_count: 0,
        rates: matrix.compute_rates(),
        disagreements: Vec::new(),
    };
    for run in runs {
        let Some(&value) = run.scores.get(&score.name) else {
            agreement.unscored_count += 1;
            continue;
        };
        let Some((id, label)) = &labels[job.spec.get_coordinates(run.id).fork] else {
            agreement.unlabelled_count += 1;
            continue;
        };
        agreement.run_count += 1;
        matrix.add_run(is_yes(*label), is_yes(value));
        if is_yes(*label) != is_yes(value) {
            agreement.disagreements.push(Disagreement {
                run: run.run.clone(),
                id: id.clone(),
                case: run.case.clone(),
                score: value,
                label: *label,
                reason: run.reasons.get(&score.name).cloned(),
            });
        }
    }
    agreement.rates = matrix.compute_rates();
    Ok(Some(agreement))
}

impl Agreement {
    /// Returns the rates, and the number of conversations that they leave out.
    pub fn format_sentence(&self) -> String {
        let format_rate = |rate: Option<f64>| rate.map_or("undefined".into(), |rate| format!("{rate:.2}"));
        let mut sentence = format!(
            "{} agrees with {} on {} of {}: accuracy {}, kappa {}. Its true positive rate is {}, and its true negative rate {}.",
            self.score,
            self.truth,
            self.run_count - self.disagreements.len(),
            format_count(self.run_count as u64, "conversation"),
            format_rate(self.rates.accuracy),
            format_rate(self.rates.kappa),
            format_rate(self.rates.true_positive_rate),
            format_rate(self.rates.true_negative_rate)
        );
        for (count, missing) in [(self.unlabelled_count, "label"), (self.unscored_count, "score")] {
            if count > 0 {
                sentence +=
                    &format!(" That leaves out {} without a {missing}.", format_count(count as u64, "conversation"));
            }
        }
        sentence
    }
}
