//! Matches labels by their Ratcliff-Obershelp similarity.

use std::collections::HashMap;

use crate::text::fold_text;

const MIN_SIMILARITY: f64 = 0.75;
/// Limited by the width of the bit masks, which have one bit per character.
const MAX_LABEL_CHARS: usize = u128::BITS as usize;
/// How many of the most promising labels are compared in full. This bounds the time for many near-identical labels.
const MAX_CANDIDATES: usize = 16;

/// A label's characters as dense indices from 0, so that they can index a table.
type EncodedLabel = Vec<usize>;

#[derive(Default)]
struct Alphabet(HashMap<char, usize>);

impl Alphabet {
    fn encode_label(&mut self, label: &str) -> EncodedLabel {
        let encode_char = |symbol| {
            let next = self.0.len();
            *self.0.entry(symbol).or_insert(next)
        };
        label.chars().take(MAX_LABEL_CHARS).map(encode_char).collect()
    }
}

pub fn are_similar(a: &str, b: &str) -> bool {
    let mut alphabet = Alphabet::default();
    compute_similarity(&alphabet.encode_label(&fold_text(a)), &alphabet.encode_label(&fold_text(b))) >= MIN_SIMILARITY
}

/// Greedily matches each label in `actual` to the most similar unmatched label in `expected`. Returns the number of
/// matches.
pub fn count_matches(actual: &[String], expected: &[String]) -> usize {
    let mut alphabet = Alphabet::default();
    let [actual, mut unmatched] =
        [actual, expected].map(|labels| Vec::from_iter(labels.iter().map(|label| alphabet.encode_label(label))));
    for label in &actual {
        let same = unmatched.iter().position(|candidate| candidate == label);
        if let Some(index) = same.or_else(|| find_most_similar(label, &unmatched, alphabet.0.len())) {
            unmatched.remove(index);
        }
    }
    expected.len() - unmatched.len()
}

/// Case-folds `label`, replaces `_` and `-` with spaces, and removes plural `s` suffixes.
pub fn lemmatize_label(label: &str) -> String {
    fn strip_plural(word: &str) -> &str {
        word.strip_suffix('s').filter(|stem| stem.chars().count() > 2 && !stem.ends_with('s')).unwrap_or(word)
    }
    fold_text(&label.replace(['_', '-'], " ")).split(' ').map(strip_plural).collect::<Vec<_>>().join(" ")
}

/// Returns the index of the first most similar label in `unmatched`, if its similarity is at least `MIN_SIMILARITY`.
fn find_most_similar(label: &EncodedLabel, unmatched: &[EncodedLabel], alphabet_size: usize) -> Option<usize> {
    let mut position_masks = vec![0_u128; alphabet_size];
    for (position, symbol) in label.iter().enumerate() {
        position_masks[*symbol] |= 1 << position;
    }
    // The matched characters form a common subsequence, so the LCS length is a cheap upper bound on the similarity.
    let bounds = unmatched
        .iter()
        .map(|candidate| compute_match_ratio(compute_lcs_length(&position_masks, candidate), label, candidate));
    let mut candidates: Vec<(usize, f64)> = bounds.enumerate().filter(|(_, bound)| *bound >= MIN_SIMILARITY).collect();
    candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (mut best, mut best_index) = (MIN_SIMILARITY, usize::MAX);
    for &(index, bound) in candidates.iter().take(MAX_CANDIDATES) {
        let is_improvement = |score: f64| score > best || (score == best && index < best_index);
        if let Some(score) = is_improvement(bound)
            .then(|| compute_similarity(label, &unmatched[index]))
            .filter(|score| is_improvement(*score))
        {
            (best, best_index) = (score, index);
        }
    }
    (best_index < unmatched.len()).then_some(best_index)
}

/// Returns the length of the longest common subsequence, by the bit-parallel method of Crochemore et al.
/// `position_masks` has a bit mask of each character's positions in the first label.
fn compute_lcs_length(position_masks: &[u128], other: &EncodedLabel) -> usize {
    let step =
        |row: u128, symbol: &usize| row.wrapping_add(row & position_masks[*symbol]) | (row & !position_masks[*symbol]);
    other.iter().fold(u128::MAX, step).count_zeros() as usize
}

fn compute_similarity(a: &[usize], b: &[usize]) -> f64 {
    if a == b { 1.0 } else { compute_match_ratio(count_matching_chars(a, b, MAX_LABEL_CHARS), a, b) }
}

fn compute_match_ratio(matched: usize, a: &[usize], b: &[usize]) -> f64 {
    (2 * matched) as f64 / (a.len() + b.len()) as f64
}

/// Returns the length of the first longest common substring, plus recursively the matches on each side of it. No common
/// substring is longer than `longest`.
fn count_matching_chars(a: &[usize], b: &[usize], longest: usize) -> usize {
    // The length of the common substring that ends just before each index of `b`.
    let (mut previous_row, mut runs, mut best) = ([0_u8; MAX_LABEL_CHARS + 1], [0_u8; MAX_LABEL_CHARS + 1], (0, 0, 0));
    for (i, x) in a.iter().enumerate() {
        for ((run, diagonal), y) in runs[1..].iter_mut().zip(&previous_row).zip(b) {
            *run = if x == y { diagonal + 1 } else { 0 };
        }
        let top = runs.iter().copied().max().unwrap_or(0);
        if usize::from(top) > best.0 {
            best = (top.into(), i + 1, runs.iter().take_while(|run| **run != top).count());
        }
        if best.0 == longest {
            break;
        }
        previous_row = runs;
    }
    let (run, i, j) = best;
    if run == 0 {
        0
    } else {
        run + count_matching_chars(&a[..i - run], &b[..j - run], run) + count_matching_chars(&a[i..], &b[j..], run)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

    use super::*;

    #[test]
    fn similarity_agrees_with_pythons_difflib() {
        let mut alphabet = Alphabet::default();
        for (a, b, difflib) in [
            ("wikimedia", "wikimania", 0.777778),
            ("tide", "diet", 0.25),
            ("diet", "tide", 0.5),
            ("check the order", "order check", 0.384615),
            ("gestalt pattern matching", "gestalt practice", 0.6),
            ("abab", "baba", 0.75),
            ("pay", "", 0.0),
        ] {
            assert!(
                (compute_similarity(&alphabet.encode_label(a), &alphabet.encode_label(b)) - difflib).abs() < 1e-6,
                "{a}, {b}"
            );
        }
    }

    #[test]
    fn lcs_pruning_keeps_the_most_similar_label() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(3);
        let mut matched = 0;
        for round in 0..300 {
            let length = if round % 30 == 0 { MAX_LABEL_CHARS } else { 8 };
            let label: EncodedLabel = (0..length).map(|_| random.random_range(0..4)).collect();
            let mut mutate = |symbol: &usize| {
                [Some(*symbol), Some(*symbol), Some(*symbol), Some(4), None][random.random_range(0..5)]
            };
            let unmatched: Vec<EncodedLabel> =
                (0..MAX_CANDIDATES / 4).map(|_| label.iter().filter_map(&mut mutate).collect()).collect();
            let scores: Vec<f64> = unmatched.iter().map(|candidate| compute_similarity(&label, candidate)).collect();
            let top = scores.iter().copied().fold(MIN_SIMILARITY, f64::max);
            let expected = scores.iter().position(|score| *score == top);
            assert_eq!(find_most_similar(&label, &unmatched, 5), expected, "{label:?} {unmatched:?}");
            matched += usize::from(expected.is_some());
        }
        assert!((100..300).contains(&matched), "{matched}");
    }
}
