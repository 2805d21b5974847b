//! Finds a workspace's absolute path in text.

/// Returns the index of each occurrence of `path` in `text` that is not part of a longer name.
pub(crate) fn find_path(text: &str, path: &str) -> Vec<usize> {
    let is_name_character = |character: char| character.is_alphanumeric() || matches!(character, '_' | '-');
    let is_whole_path = |&index: &usize| {
        let (before, after) = (&text[..index], &text[index + path.len()..]);
        // Tool arguments are JSON inside a string, where a line break is `\n`.
        let follows_escape = before.ends_with("\\n") || before.ends_with("\\t");
        let continues_name = after.strip_prefix('.').unwrap_or(after).starts_with(is_name_character);
        (follows_escape || !before.ends_with(is_name_character)) && !continues_name
    };
    // The root directory occurs in every path.
    if path.len() < 2 {
        return Vec::new();
    }
    text.match_indices(path).map(|(index, _)| index).filter(is_whole_path).collect()
}

/// Whether the characters that follow `text` can decide if [`find_path`] finds `path` at its end.
pub(crate) fn ends_with_partial_path(text: &str, path: &str) -> bool {
    let has_prefix = (1..=path.len()).any(|length| text.as_bytes().ends_with(&path.as_bytes()[..length]));
    has_prefix || text.strip_suffix('.').is_some_and(|text| text.ends_with(path))
}

/// Replaces `from` with `to` in the concatenation of `fragments`. Each replacement goes into the fragment in which the
/// match starts. Returns whether there was a match.
pub(crate) fn replace_path(fragments: &mut [&mut String], from: &str, to: &str) -> bool {
    let text: String = fragments.iter().map(|fragment| fragment.as_str()).collect();
    let mut matches = find_path(&text, from).into_iter().peekable();
    if matches.peek().is_none() {
        return false;
    }
    let mut copied_length = 0;
    let mut end = 0;
    for fragment in fragments {
        end += fragment.len();
        fragment.clear();
        while let Some(index) = matches.next_if(|&index| index < end) {
            fragment.push_str(&text[copied_length..index]);
            fragment.push_str(to);
            copied_length = index + from.len();
        }
        if copied_length < end {
            fragment.push_str(&text[copied_length..end]);
            copied_length = end;
        }
    }
    true
}
