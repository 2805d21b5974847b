//! Labels an embedding by the nearest mean of labelled examples.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct CentroidClassifier {
    /// Each label's mean direction, of unit length. Never empty.
    classes: Vec<(String, Vec<f32>)>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FitError {
    #[error("the classifier has no examples; give at least one for each label")]
    NoExamples,
    #[error("an example of `{0}` has an embedding with a different dimension; embed all examples with one model")]
    MixedSizes(String),
}

impl CentroidClassifier {
    /// Computes one centroid per label from `(label, embedding)` pairs.
    pub fn fit_examples<'a>(examples: impl IntoIterator<Item = (&'a str, &'a [f32])>) -> Result<Self, FitError> {
        let mut sums = BTreeMap::new();
        let mut dimension = None;
        for (label, vector) in examples {
            if *dimension.get_or_insert(vector.len()) != vector.len() {
                return Err(FitError::MixedSizes(label.into()));
            }
            let sum = sums.entry(label).or_insert_with(|| vec![0.0; vector.len()]);
            sum.iter_mut().zip(normalize_vector(vector)).for_each(|(sum, value)| *sum += value);
        }
        dimension.ok_or(FitError::NoExamples)?;
        Ok(Self { classes: sums.into_iter().map(|(label, sum)| (label.into(), normalize_vector(&sum))).collect() })
    }

    /// Returns the label with the highest cosine similarity. `vector` must come from the model that embedded the
    /// examples.
    pub fn predict_label(&self, vector: &[f32]) -> &str {
        let similarities = self.classes.iter().map(|(label, centroid)| (label, compute_dot_product(centroid, vector)));
        similarities.max_by(|a, b| a.1.total_cmp(&b.1)).expect("`fit` guarantees at least one class").0
    }
}

fn compute_dot_product(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn normalize_vector(vector: &[f32]) -> Vec<f32> {
    let norm = compute_dot_product(vector, vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|value| value / norm).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn predicts_nearest_centroid_regardless_of_magnitude() {
        let examples = [("east", &[100.0, 0.0][..]), ("east", &[0.0, -1.0]), ("north", &[0.0, 2.0])];
        let centroids = CentroidClassifier::fit_examples(examples).unwrap();
        assert_eq!([[3.0, 0.0], [1.0, 1.0]].map(|vector| centroids.predict_label(&vector)), ["east", "north"]);
    }

    #[test]
    fn fit_rejects_empty_or_mixed_size_examples() {
        assert_eq!(CentroidClassifier::fit_examples([]).unwrap_err(), FitError::NoExamples);
        let mixed = CentroidClassifier::fit_examples([("a", &[1.0][..]), ("b", &[1.0, 0.0])]);
        assert_eq!(mixed.unwrap_err(), FitError::MixedSizes("b".into()));
    }
}
