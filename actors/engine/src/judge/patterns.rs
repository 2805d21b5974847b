//! The regular expressions of `matches` scores.

use std::collections::HashMap;

use forkcast_analysis::{convert_punctuation, normalize_nfc};
use forkcast_config::{Score, ScoreKind};
use forkcast_core::Text;
use regex::Regex;

/// A job's patterns, compiled once.
pub struct ScorePatterns(HashMap<Text, Regex>);

impl ScorePatterns {
    pub fn new(scores: &[Score]) -> Self {
        let mut patterns = HashMap::new();
        for score in scores {
            if let ScoreKind::Matches(pattern) = &score.kind {
                patterns.insert(pattern.clone(), Regex::new(pattern).expect("checked when the twins file was read"));
            }
        }
        Self(patterns)
    }

    /// Whether `text` matches `pattern`, which must belong to one of the job's scores. White space around
    /// `text`, its line endings, its Unicode form and its typographic punctuation do not prevent a match.
    pub fn is_match(&self, pattern: &str, text: &str) -> bool {
        let regex = &self.0[pattern];
        // `$` matches neither before a final line break nor before `\r`.
        let trimmed = text.trim().replace("\r\n", "\n");
        // A pattern that excludes or names characters by their code may be about the typography itself.
        let is_about_characters = ["[^", "\\x", "\\u", "ascii"].iter().any(|syntax| pattern.contains(syntax));
        regex.is_match(text)
            || regex.is_match(&trimmed)
            || (!is_about_characters && regex.is_match(&normalize_nfc(&convert_punctuation(&trimmed))))
    }
}
