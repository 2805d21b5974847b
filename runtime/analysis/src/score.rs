//! The result of scoring one output.

/// A score's value and, for a composite score, its named component measures.
#[derive(Clone, Debug, PartialEq)]
pub struct OutputScore {
    pub value: f64,
    pub measures: Vec<(String, f64)>,
}

impl OutputScore {
    pub fn get_measure(&self, name: &str) -> Option<f64> {
        self.measures.iter().find(|(measure, _)| measure == name).map(|(_, value)| *value)
    }
}
