//! Replaces a directory's path in a command's output.

/// Replaces `path` with `replacement` wherever it is a whole path or the start of one. With `path` = `/app`, it
/// changes `/app` and `/app/src`, and not `/apple`, `/app.log`, `~/app` or `src/app`.
pub fn replace_path(text: &str, path: &str, replacement: &str) -> String {
    let path = path.trim_end_matches('/');
    if path.is_empty() {
        return text.to_owned();
    }
    let mut replaced = String::with_capacity(text.len());
    let mut copied_bytes = 0;
    for (start, _) in text.match_indices(path) {
        let end = start + path.len();
        if is_start_boundary(&text[..start]) && is_end_boundary(&text[end..]) {
            replaced.extend([&text[copied_bytes..start], replacement]);
            copied_bytes = end;
        }
    }
    replaced + &text[copied_bytes..]
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '~' | '+' | '@' | '%')
}

fn is_start_boundary(before: &str) -> bool {
    // `${HOME}/app`, `$(pwd)/app` and `*/app` continue another path.
    let continues_path = before.ends_with(|last| is_name_character(last) || matches!(last, '.' | '}' | ')' | '*'));
    !continues_path || ends_with_escape_sequence(before)
}

/// Whether `text` ends with an escaped line feed or tab, as in JSON, or with an ANSI colour or erase-line code.
fn ends_with_escape_sequence(text: &str) -> bool {
    let is_ansi_code = text.strip_suffix(['m', 'K']).is_some_and(|code| {
        code.trim_end_matches(|character: char| character.is_ascii_digit() || character == ';').ends_with("\u{1b}[")
    });
    is_ansi_code || text.ends_with("\\n") || text.ends_with("\\t")
}

/// A full stop ends a sentence, unless an extension follows it.
fn is_end_boundary(after: &str) -> bool {
    !after.trim_start_matches('.').starts_with(is_name_character)
}

#[cfg(test)]
mod tests {
    use super::replace_path;

    #[test]
    fn replaces_whole_paths() {
        for (text, expected) in [
            ("/app", "."),
            ("in /app/src:/app/lib, '/app'.", "in ./src:./lib, '.'."),
            ("Built in /app.", "Built in .."),
            ("\u{1b}[1;31m/app/a.py", "\u{1b}[1;31m./a.py"),
            (r#""a\n/app/a.py""#, r#""a\n./a.py""#),
            ("/app/app/application.log", "./app/application.log"),
        ] {
            assert_eq!(replace_path(text, "/app", "."), expected);
        }
    }

    #[test]
    fn keeps_other_paths() {
        let text = "/application.log /app.log /app-2 /app~ /appé src/app ../app ~/app ${HOME}/app /var/app/a";
        assert_eq!(replace_path(text, "/app", "."), text);
        assert_eq!(replace_path(text, "/", "."), text);
    }
}
