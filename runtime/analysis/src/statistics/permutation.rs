//! Two-sided permutation tests, for a number of cases fixed in advance.

use rand::{Rng, SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};

const MAX_EXACT_DIFFERENCES: usize = 20;
const MAX_EXACT_REPEATS: usize = 10;
const RESAMPLES: usize = 9_999;
/// Sums that differ by less than this fraction of their terms' magnitude are ties.
const TIE_TOLERANCE: f64 = 1e-11;

/// Returns the two-sided p-value of the sum of `differences` under random sign flips.
pub fn run_sign_flip_test(differences: &[f64], seed: u64) -> f64 {
    let differences: Vec<f64> = differences.iter().copied().filter(|difference| *difference != 0.0).collect();
    let Some(observed) = compute_extreme_threshold(differences.iter().sum(), &differences) else { return 1.0 };
    if differences.len() <= MAX_EXACT_DIFFERENCES {
        // Meeting in the middle takes 2 × 2^10 sums instead of 2^20.
        let (left, right) = differences.split_at(differences.len() / 2);
        let (left, mut right) = (enumerate_signed_sums(left), enumerate_signed_sums(right));
        right.sort_by(f64::total_cmp);
        let above: usize = left.iter().map(|a| right.len() - right.partition_point(|b| a + b < observed)).sum();
        return 2.0 * above as f64 / (left.len() * right.len()) as f64;
    }
    let mut sums = vec![0.0; RESAMPLES];
    add_with_random_signs(&differences, &mut sums, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
    estimate_monte_carlo_p(&sums, observed)
}

/// Returns the two-sided p-value of the difference in means under random partitions of `a` and `b`, which have equal
/// sizes.
pub fn run_two_sample_test(a: &[f64], b: &[f64], seed: u64) -> f64 {
    let mut pool = [a, b].concat();
    let total: f64 = pool.iter().sum();
    let sum_difference = |first_sum: f64| 2.0 * first_sum - total;
    let Some(observed) = compute_extreme_threshold(sum_difference(a.iter().sum()), &pool) else { return 1.0 };
    if a.len() <= MAX_EXACT_REPEATS {
        let (mut partition_count, mut extreme_count) = (0, 0);
        visit_subset_sums(&pool, a.len(), 0.0, &mut |sum| {
            partition_count += 1;
            extreme_count += u32::from(sum_difference(sum).abs() >= observed);
        });
        return f64::from(extreme_count) / f64::from(partition_count);
    }
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut statistics = vec![0.0; RESAMPLES];
    // Random pairing followed by random swaps within pairs also gives a uniform partition. Several resamples share one
    // pairing, since its effect decreases with the number of pairs.
    for statistics in statistics.chunks_mut(1 + a.len() / 8) {
        pool.shuffle(&mut rng);
        let differences: Vec<f64> = pool.as_chunks().0.iter().map(|[a, b]| a - b).collect();
        add_with_random_signs(&differences, statistics, &mut rng);
    }
    estimate_monte_carlo_p(&statistics, observed)
}

/// Returns `p_values` adjusted by Holm's step-down method, in the same order.
pub fn apply_holm_correction(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|a, b| p_values[*a].total_cmp(&p_values[*b]));
    let (mut adjusted, mut floor) = (vec![1.0; p_values.len()], 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        floor = floor.max(p_values[index] * (p_values.len() - rank) as f64);
        adjusted[index] = floor.min(1.0);
    }
    adjusted
}

/// Returns the magnitude from which a statistic is as extreme as `observed`, or `None` if every statistic is.
fn compute_extreme_threshold(observed: f64, terms: &[f64]) -> Option<f64> {
    let threshold = observed.abs() - TIE_TOLERANCE * terms.iter().map(|term| term.abs()).sum::<f64>();
    (threshold > 0.0).then_some(threshold)
}

/// Counts the observed arrangement too, so that p is never 0 and the test keeps its level.
fn estimate_monte_carlo_p(statistics: &[f64], observed: f64) -> f64 {
    (1 + statistics.iter().filter(|statistic| statistic.abs() >= observed).count()) as f64 / (1 + RESAMPLES) as f64
}

/// Adds all of `terms` to each sum, with fresh signs each time. One random byte signs eight terms at once.
fn add_with_random_signs(terms: &[f64], sums: &mut [f64], rng: &mut Xoshiro256PlusPlus) {
    let mut signs = vec![0; sums.len()];
    for chunk in terms.chunks(8) {
        let table = enumerate_signed_sums(chunk);
        rng.fill_bytes(&mut signs);
        for (sum, signs) in sums.iter_mut().zip(&signs) {
            *sum += table[usize::from(*signs) & (table.len() - 1)];
        }
    }
}

/// Returns the sum of `terms` for each assignment of signs.
fn enumerate_signed_sums(terms: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; 1 << terms.len()];
    for (index, term) in terms.iter().enumerate() {
        let (with_plus, with_minus) = sums.split_at_mut(1 << index);
        for (plus, minus) in with_plus.iter_mut().zip(with_minus) {
            (*plus, *minus) = (*plus + term, *plus - term);
        }
    }
    sums
}

fn visit_subset_sums(pool: &[f64], size: usize, sum: f64, visit: &mut impl FnMut(f64)) {
    if size == 0 {
        return visit(sum);
    }
    for first in 0..=pool.len() - size {
        visit_subset_sums(&pool[first + 1..], size - 1, sum + pool[first], visit);
    }
}
