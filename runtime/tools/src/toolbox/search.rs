//! `glob` and `grep`.

use std::{io, path::PathBuf};

use ignore::overrides::OverrideBuilder;
use regex::RegexBuilder;
use serde::Deserialize;

use super::{
    ToolError,
    paths::{read_text, resolve_path},
};
use crate::hidden::{MAX_WORKSPACE_ENTRIES, WorkspaceView};

const MAX_LISTED_FILES: usize = 500;
const DEFAULT_MATCHES: usize = 100;
const MAX_MATCHES: usize = 2000;
const MAX_LINE_BYTES: usize = 400;

#[derive(Deserialize)]
pub struct GlobArguments {
    pattern: String,
    path: Option<String>,
}

#[derive(Deserialize)]
pub struct GrepArguments {
    pattern: String,
    path: Option<String>,
    glob_filter: Option<String>,
    case_insensitive: Option<bool>,
    max_results: Option<usize>,
}

pub fn run_glob(view: &WorkspaceView, GlobArguments { pattern, path }: GlobArguments) -> Result<String, ToolError> {
    let files = find_files(view, path.as_deref(), Some(&pattern))?;
    if files.is_empty() {
        return Ok("[no files match]".to_owned());
    }
    let mut text: String = files.iter().take(MAX_LISTED_FILES).map(|path| format!("{}\n", path.display())).collect();
    if files.len() > MAX_LISTED_FILES {
        text += &format!("[{} more; narrow the pattern]", files.len() - MAX_LISTED_FILES);
    }
    Ok(text)
}

pub fn run_grep(view: &WorkspaceView, grep: GrepArguments) -> Result<String, ToolError> {
    let regex = RegexBuilder::new(&grep.pattern).case_insensitive(grep.case_insensitive == Some(true)).build();
    let regex = regex.map_err(ToolError::InvalidRegex)?;
    let mut remaining_matches = grep.max_results.filter(|&count| count > 0).unwrap_or(DEFAULT_MATCHES).min(MAX_MATCHES);
    let mut output = String::new();
    for path in find_files(view, grep.path.as_deref(), grep.glob_filter.as_deref())? {
        let text = match read_text(view, &path) {
            Ok(text) => text,
            // A binary file, or a link, whose target is searched under its own name.
            Err(error) if error.kind() == io::ErrorKind::InvalidData || view.root.join(&path).is_symlink() => continue,
            Err(error) => {
                output += &format!("[{} was not searched: {error}]\n", path.display());
                continue;
            }
        };
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| regex.is_match(line)) {
            if remaining_matches == 0 {
                return Ok(output + "[more lines match; narrow the search or raise max_results]");
            }
            remaining_matches -= 1;
            output += &format!("{}:{number}:{}\n", path.display(), truncate_match_line(line));
        }
    }
    Ok(if output.is_empty() { "[no lines match]".to_owned() } else { output })
}

/// Truncates `line` after a separator, since a partial key would escape redaction.
fn truncate_match_line(line: &str) -> String {
    if line.len() <= MAX_LINE_BYTES {
        return line.to_owned();
    }
    let start = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
    format!("{}[...]", start.trim_end_matches(|last: char| last.is_ascii_alphanumeric() || "-_.+/=".contains(last)))
}

/// Returns the visible files under `directory` that match `pattern`, sorted and relative to the workspace.
fn find_files(view: &WorkspaceView, directory: Option<&str>, pattern: Option<&str>) -> Result<Vec<PathBuf>, ToolError> {
    let directory = directory.unwrap_or(".");
    let start = resolve_path(view, directory).and_then(|path| view.root.join(path).canonicalize());
    let start = start.map_err(|cause| ToolError::Search { path: directory.into(), cause })?;
    let mut filter = OverrideBuilder::new(&start);
    if let Some(pattern) = pattern {
        let anchored = pattern.strip_prefix("./").map(|rest| format!("/{rest}"));
        filter.add(anchored.as_deref().unwrap_or(pattern)).map_err(ToolError::InvalidGlob)?;
    }
    let filter = filter.build().map_err(ToolError::InvalidGlob)?;
    let mut files = Vec::new();
    for (count, entry) in view.walk_visible_paths(&start, |_| {}).flatten().enumerate() {
        if count > MAX_WORKSPACE_ENTRIES {
            return Err(ToolError::TooManyFiles { path: directory.into() });
        }
        let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
        if !is_directory && (entry.depth() == 0 || !filter.matched(entry.path(), false).is_ignore()) {
            files.extend(entry.path().strip_prefix(&view.root).map(PathBuf::from));
        }
    }
    files.sort_unstable();
    Ok(files)
}
