//! Splits documents into passages, and passages into terms.

use std::{collections::HashSet, sync::LazyLock};

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// Approximately the input length of the embedding model.
const MAX_PASSAGE_BYTES: usize = 1000;
/// Words are truncated to this length, as a language-independent approximation of stemming.
const MAX_STEM_CHARS: usize = 6;
/// Stop words of English, Portuguese and Spanish. In a small corpus, they can be rare enough to dominate a ranking.
const STOP_WORDS: &str = "a an and are as at be but by can do does for from get have how i if in is it me much my of on \
or please s so t that the this to was we what when will with you your ao com como da das de dos e em eu meu minha na no o \
os para por qual que se um uma con del el en es la las los mi un una y";

static STOP_WORD_SET: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());

/// A section under a Markdown heading is a passage. A longer one is cut after a paragraph, line, sentence or word.
pub(super) fn split_passages(text: &str) -> Vec<&str> {
    let mut chunks = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let window = &rest[..rest.floor_char_boundary(MAX_PASSAGE_BYTES)];
        let has_body =
            |end: &usize| window[..*end].lines().any(|line| !line.starts_with('#') && !line.trim().is_empty());
        let heading = window.match_indices("\n#").map(|(offset, _)| offset).find(has_body);
        let last_break = || {
            let after = |separator: &&str| {
                Some(window.rfind(separator).filter(|offset| *offset > window.len() / 3)? + separator.len())
            };
            ["\n\n", "\n", ". ", "。", " "].iter().find_map(after).filter(|_| window.len() < rest.len())
        };
        let (chunk, after) = rest.split_at(heading.or_else(last_break).unwrap_or(window.len()));
        chunks.push(chunk.trim_end());
        rest = after.trim_start();
    }
    chunks
}

/// Lowercases `text` and removes accents, which users often omit.
pub fn fold_accents(text: &str) -> String {
    text.nfkd().filter(|character| !is_combining_mark(*character)).flat_map(char::to_lowercase).collect()
}

pub(super) fn extract_terms(text: &str) -> Vec<String> {
    // Thai, Japanese and Chinese put no spaces between words, so each character is a term.
    let is_unspaced_script = |character| matches!(character, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{9fff}');
    let text = fold_accents(text);
    let words = text.split(|character: char| !character.is_alphanumeric() || is_unspaced_script(character));
    let characters = text.matches(is_unspaced_script).map(String::from);
    words.filter(|word| !word.is_empty() && !STOP_WORD_SET.contains(word)).map(stem_word).chain(characters).collect()
}

/// Strips a plural `s` and truncates `word`. Words that contain digits are unchanged.
fn stem_word(word: &str) -> String {
    if word.contains(char::is_numeric) {
        return word.into();
    }
    word.strip_suffix('s').filter(|singular| singular.len() > 2).unwrap_or(word).chars().take(MAX_STEM_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heading_stays_in_the_passage_of_its_section() {
        let text = "# Shop\n\n## Returns\n30 days.\n\nKeep the receipt.\n## Delivery\nTwo days.\n";
        assert_eq!(
            split_passages(text),
            ["# Shop\n\n## Returns\n30 days.\n\nKeep the receipt.", "## Delivery\nTwo days."]
        );
    }

    #[test]
    fn long_text_is_split_within_the_limit_without_loss() {
        for (piece, ending) in [("Uma frase até aqui. ", "aqui."), ("é", "é"), ("#\n", "#")] {
            let text = piece.repeat(3000);
            let chunks = split_passages(&text);
            assert!(chunks.iter().all(|chunk| chunk.len() <= MAX_PASSAGE_BYTES && chunk.ends_with(ending)));
            assert_eq!(chunks.concat().replace([' ', '\n'], ""), text.replace([' ', '\n'], ""));
        }
    }
}
