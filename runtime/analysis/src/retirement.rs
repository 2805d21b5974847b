//! Which twins need no further runs under `--stop-when-decided`.

use std::collections::HashMap;

use crate::{Analysis, ExperimentDesign, TestingMode};

/// Returns the indexes of the twins of `design` whose every comparison, as twin or as control, has its final verdict,
/// in ascending order. The list is empty under [`TestingMode::Fixed`], whose error rate does not hold under optional
/// stopping.
pub fn list_retired_twins(design: &ExperimentDesign, analysis: &Analysis) -> Vec<usize> {
    if analysis.testing != TestingMode::Anytime {
        return Vec::new();
    }
    let mut is_decided_by_twin = HashMap::new();
    for row in analysis.iter_primary_comparisons() {
        for twin in [&row.twin, &row.control] {
            *is_decided_by_twin.entry(twin).or_insert(true) &= row.is_final();
        }
    }
    (0..design.twins.len()).filter(|index| is_decided_by_twin.get(&design.twins[*index].name) == Some(&true)).collect()
}
