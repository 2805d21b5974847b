//! Runs grouped by case and fork, and paired between twins.

use std::collections::{BTreeMap, HashMap};

use super::{Observation, interval::compute_mean};

/// Identifies a run within one twin. It sorts by case, fork and repeat, the grouping used for averaging.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObservationKey<'a> {
    case: &'a str,
    fork: &'a str,
    repeat: u32,
}

pub type ObservationMap<'a> = BTreeMap<ObservationKey<'a>, &'a Observation<'a>>;

pub struct ObservationTable<'a> {
    twins: HashMap<&'a str, ObservationMap<'a>>,
    empty_runs: ObservationMap<'a>,
}

impl<'a> ObservationTable<'a> {
    pub fn new(observations: &'a [Observation<'a>]) -> Self {
        let mut twins = HashMap::<_, ObservationMap>::new();
        for run in observations {
            let key = ObservationKey { case: run.case, fork: run.fork, repeat: run.repeat };
            twins.entry(run.twin).or_default().insert(key, run);
        }
        Self { twins, empty_runs: ObservationMap::new() }
    }

    pub fn get_runs(&self, twin: &str) -> &ObservationMap<'a> {
        self.twins.get(twin).unwrap_or(&self.empty_runs)
    }

    /// The runs that both twins made. A run whose partner has not finished is not yet a pair.
    pub fn pair_runs(&self, twin: &str, control: &str) -> Vec<RunPair<'a>> {
        let control = self.get_runs(control);
        let pair = |(&key, &twin)| Some(RunPair { key, runs: [twin, *control.get(&key)?] });
        self.get_runs(twin).iter().filter_map(pair).collect()
    }
}

pub struct RunPair<'a> {
    key: ObservationKey<'a>,
    /// The twin's run, then the control's.
    pub runs: [&'a Observation<'a>; 2],
}

/// One quantity of a twin and of its control, with the same keys.
pub struct PairedSamples<'a> {
    pub twin: Sample<'a>,
    pub control: Sample<'a>,
    pub excluded_pair_count: usize,
}

impl<'a> PairedSamples<'a> {
    /// `values` has the twin's and the control's value for each of `pairs`. A pair that lacks either is left out.
    pub fn from_values<'p>(
        pairs: impl IntoIterator<Item = &'p RunPair<'a>>,
        values: impl Iterator<Item = [Option<f64>; 2]>,
    ) -> Self
    where
        'a: 'p,
    {
        let mut paired = Self { twin: Sample(Vec::new()), control: Sample(Vec::new()), excluded_pair_count: 0 };
        for (pair, values) in pairs.into_iter().zip(values) {
            if let [Some(twin), Some(control)] = values {
                paired.twin.0.push((pair.key, twin));
                paired.control.0.push((pair.key, control));
            } else {
                paired.excluded_pair_count += 1;
            }
        }
        paired
    }

    /// Returns `contrast(twin_mean, control_mean)` for each case.
    pub fn contrast_by_case(&self, contrast: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let cases = self.twin.average_by_case().into_iter().zip(self.control.average_by_case());
        cases.map(|(twin, control)| contrast(twin, control)).collect()
    }
}

/// One quantity of one twin, sorted by key.
pub struct Sample<'a>(Vec<(ObservationKey<'a>, f64)>);

impl<'a> Sample<'a> {
    pub fn new(runs: &ObservationMap<'a>, value: impl Fn(&Observation) -> Option<f64>) -> Self {
        Self(runs.iter().filter_map(|(key, run)| Some((*key, value(run)?))).collect())
    }

    pub fn iter_values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|(_, value)| *value)
    }

    /// Returns one value per case: repeats are averaged, then forks.
    pub fn average_by_case(&self) -> Vec<f64> {
        self.reduce_repeats(|repeats| Some(compute_mean(repeats)))
    }

    /// Returns one value per case: the mean over its forks of `reduce` applied to each fork's repeats.
    pub fn reduce_repeats(&self, reduce: impl Fn(&[f64]) -> Option<f64>) -> Vec<f64> {
        let (mut cases, mut forks, mut repeats) = (Vec::new(), Vec::new(), Vec::new());
        for case in self.0.chunk_by(|a, b| a.0.case == b.0.case) {
            forks.clear();
            for fork in case.chunk_by(|a, b| a.0.fork == b.0.fork) {
                repeats.clear();
                repeats.extend(fork.iter().map(|(_, value)| value));
                forks.extend(reduce(&repeats));
            }
            if !forks.is_empty() {
                cases.push(compute_mean(&forks));
            }
        }
        cases
    }

    /// Returns one value per repeat, averaged over forks: the independent values of a single case.
    pub fn average_by_repeat(&self) -> Vec<f64> {
        let mut repeats = BTreeMap::<u32, Vec<f64>>::new();
        for (key, value) in &self.0 {
            repeats.entry(key.repeat).or_default().push(*value);
        }
        repeats.values().map(|forks| compute_mean(forks)).collect()
    }
}
