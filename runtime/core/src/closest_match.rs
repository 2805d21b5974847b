//! Finds the name to offer in a "did you mean" hint.

const MAX_EDITS: usize = 3;
const BYTES_PER_EDIT: usize = 4;
/// Edit distance takes quadratic time, so longer candidates are not compared.
const MAX_CANDIDATE_BYTES: usize = 64;

/// Returns the candidate that `word` is most likely a typo of, ignoring letter case.
///
/// A match is at most one edit away per four bytes of `word` (at least 1 and at most 3 edits), and a transposition is
/// one edit. Of equally close candidates, the one nearest in length wins, and then the first in alphabetical order.
pub fn find_closest_match<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed_edits = (word.len() / BYTES_PER_EDIT).clamp(1, MAX_EDITS);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= MAX_CANDIDATE_BYTES)
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed_edits)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(edits, _)| *edits <= allowed_edits)
        .min_by_key(|&(edits, candidate)| (edits, candidate.len().abs_diff(word.len()), candidate))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_typos_but_not_unrelated_words() {
        let candidates = ["anthropic", "judge", "local", "max_retries"];
        for (word, expected) in [
            ("jugde", Some("judge")),
            ("Antropic", Some("anthropic")),
            ("maxretrys", None),
            ("max_retrys", Some("max_retries")),
            ("lab", None),
            ("", None),
        ] {
            assert_eq!(find_closest_match(word, candidates), expected, "{word}");
        }
    }
}
