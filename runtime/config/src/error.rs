//! Errors in user-supplied files, with their source locations.

use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use forkcast_core::{ErrorCode, find_closest_match};
use regex::Regex;

use crate::normalize_nfc;

static INLINE_SECRET_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)(key|token|secret|password|authorization|cookie)["']?\s*=|://[^/\s]*@|bearer |\bsk-"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Invalid user input. The displayed text has no `error:` prefix and may span several lines.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct InputError {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
    /// The rendered source location: the file name and the text of the line.
    snippet: Option<String>,
}

impl InputError {
    /// Creates an error that applies to the whole file at `path`.
    pub fn from_file(path: &Path, cause: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), line: None, cause: cause.to_string(), snippet: None }
    }

    /// Creates an error at the 1-based `line` of `path`.
    pub fn from_line(path: &Path, line: usize, cause: impl fmt::Display) -> Self {
        Self { line: Some(line), ..Self::from_file(path, cause) }
    }

    /// Creates an error with a rendered snippet that underlines the byte range `span` of `text`. Lines that may
    /// contain a secret get no snippet.
    pub(crate) fn from_span(path: &Path, text: &str, span: Range<usize>, cause: impl fmt::Display) -> Self {
        let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end);
        let line = get_line_number(text, span.start);
        if INLINE_SECRET_PATTERN.is_match(get_enclosing_lines(text, &span)) {
            return Self::from_line(path, line, cause);
        }
        let snippet = Snippet::source(text).path(path.to_string_lossy()).annotation(AnnotationKind::Primary.span(span));
        let rendered = Renderer::plain().render(&[Level::ERROR.primary_title("").element(snippet)]);
        let snippet = rendered.split_once('\n').map(|(_title, location)| location.to_owned());
        Self { snippet, ..Self::from_line(path, line, cause) }
    }

    /// Removes the source snippet, for a line that may contain a secret.
    pub(crate) fn without_snippet(self) -> Self {
        Self { snippet: None, ..self }
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.snippet, self.line) {
            (Some(snippet), _) => write!(f, "{}\n{snippet}", self.cause),
            (None, Some(line)) => write!(f, "{}:{line}: {}", self.path.display(), self.cause),
            (None, None) => write!(f, "{}: {}", self.path.display(), self.cause),
        }
    }
}

impl ErrorCode for InputError {
    fn error_code(&self) -> &'static str {
        "invalid_input"
    }
}

/// Returns the complete lines of `text` that overlap the byte range `span`.
fn get_enclosing_lines<'a>(text: &'a str, span: &Range<usize>) -> &'a str {
    let start = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
    let end = text[span.end..].find('\n').map_or(text.len(), |length| span.end + length);
    &text[start..end]
}

/// Returns the 1-based number of the line that contains byte `offset` of `text`.
pub(crate) fn get_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Returns a hint for a `name` that is not in `known`: the most similar entry, or the whole list if none is similar.
pub fn suggest_name(name: &str, known: &[&str]) -> String {
    match find_closest_match(&normalize_nfc(name.trim()), known.iter().copied()) {
        Some(closest) => format!("did you mean `{closest}`?"),
        None => format!("use one of `{}`", known.join("`, `")),
    }
}
