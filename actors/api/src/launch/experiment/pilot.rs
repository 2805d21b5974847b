//! Reduces a job to a random sample of its cases, and extrapolates the sample's cost to the whole job.

use std::collections::{HashMap, HashSet};

use forkcast_analysis::{MeasuredCase, extrapolate_total};
use forkcast_core::Text;
use forkcast_journal::{Spend, StoredJob};
use forkcast_pipeline::plan::{ExpectedSpend, measure_input_bytes};
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{LaunchError, NewJob};

/// Typical of English text. It is used only if a pilot cannot measure the effect of the input size.
const BYTES_PER_TOKEN: f64 = 4.0;

/// The cases of the whole job that a pilot is sampled from.
pub struct PilotPopulation {
    input_bytes_by_case: HashMap<Text, f64>,
}

impl NewJob {
    /// Returns a copy that serves only [`Self::build_plan`], so that this job can become its pilot.
    pub fn copy_for_plan(&self) -> Self {
        Self {
            spec: self.spec.clone(),
            forks: self.forks.clone(),
            dir: self.dir.clone(),
            pipelines: Vec::new(),
            unlabelled: self.unlabelled.clone(),
            import_summary: None,
            project: self.project.clone(),
            source_files: None,
        }
    }

    /// Keeps `case_count` cases, which the twins file's `seed` selects at random.
    pub fn sample_cases(&mut self, case_count: usize) -> Result<PilotPopulation, LaunchError> {
        if !self.unlabelled.is_empty() {
            return Err(LaunchError::InvalidOption(
                "--pilot cannot sample conversations that a classifier must label first, because their forks are \
                 unknown. Fork a part of the conversations instead"
                    .into(),
            ));
        }
        let mut cases = Vec::new();
        let mut input_bytes_by_case = HashMap::<Text, f64>::new();
        for fork in &self.forks {
            if !input_bytes_by_case.contains_key(&fork.case) {
                cases.push(fork.case.clone());
            }
            *input_bytes_by_case.entry(fork.case.clone()).or_default() += measure_input_bytes(fork) as f64;
        }
        let sampled: HashSet<&Text> =
            cases.sample(&mut StdRng::seed_from_u64(self.spec.twins.seed), case_count).collect();
        self.forks.retain(|fork| sampled.contains(&fork.case));
        self.spec.name = format!("pilot of {}", self.spec.name);
        Ok(PilotPopulation { input_bytes_by_case })
    }
}

impl PilotPopulation {
    /// Estimates the spending of the whole job from what the finished `pilot` paid.
    pub fn extrapolate_spend(&self, pilot: &StoredJob) -> ExpectedSpend {
        let mut paid_by_case = std::collections::BTreeMap::<&Text, Spend>::new();
        for (run, entry) in &pilot.state.runs {
            let case = &pilot.state.forks[pilot.spec.get_coordinates(*run).fork].case;
            *paid_by_case.entry(case).or_default() += entry.paid;
        }
        let mut population = Vec::from_iter(self.input_bytes_by_case.values().copied());
        population.sort_by(f64::total_cmp);
        // The assumptions: every request contains its case, and an input token costs no more than an output token.
        let total = &pilot.state.paid;
        let tokens_per_case_byte = total.turns as f64 / BYTES_PER_TOKEN;
        let input_growth = tokens_per_case_byte / total.input_tokens.max(1) as f64;
        let cost_growth = tokens_per_case_byte / (total.input_tokens + total.output_tokens).max(1) as f64;
        let extrapolate_field = |get_field: fn(&Spend) -> f64, assumed_growth: f64| {
            let sample = paid_by_case.iter().map(|(case, paid)| MeasuredCase {
                size: self.input_bytes_by_case.get(*case).copied().unwrap_or_default(),
                value: get_field(paid),
            });
            extrapolate_total(&Vec::from_iter(sample), &population, assumed_growth)
        };
        let is_priced = pilot.state.paid.get_cost_usd().is_some();
        let cost = is_priced.then(|| extrapolate_field(|paid| paid.get_cost_usd().unwrap_or_default(), cost_growth));
        let input_tokens = extrapolate_field(|paid| paid.input_tokens as f64, input_growth).estimate.round() as u64;
        let output_tokens = extrapolate_field(|paid| paid.output_tokens as f64, 0.0).estimate.round() as u64;
        ExpectedSpend {
            turns: extrapolate_field(|paid| paid.turns as f64, 0.0).estimate.round() as u64,
            input_tokens,
            output_tokens,
            total_tokens: input_tokens + output_tokens,
            cost_usd: cost.map(|cost| cost.estimate),
            low: cost.map(|cost| cost.low),
            high: cost.map(|cost| cost.high),
            has_unknown_calls: false,
        }
    }
}
