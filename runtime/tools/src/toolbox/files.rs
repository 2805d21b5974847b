//! `read_file`, `write_file` and `edit_file`.

use std::{fs::File, io, os::unix::fs::FileExt};

use rustix::fs::OFlags;
use serde::Deserialize;

use super::{
    MAX_TEXT_BYTES,
    error::{EditError, ToolError},
    paths::{open_file, read_text, read_text_bytes, resolve_for_writing, resolve_path},
};
use crate::hidden::WorkspaceView;

const DEFAULT_LINE_LIMIT: usize = 2000;

#[derive(Deserialize)]
pub struct ReadFileArguments {
    #[serde(alias = "path")]
    file_path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub struct WriteFileArguments {
    #[serde(alias = "path")]
    file_path: String,
    content: String,
}

#[derive(Deserialize)]
pub struct EditFileArguments {
    #[serde(alias = "path")]
    file_path: String,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

pub fn read_file(
    view: &WorkspaceView,
    ReadFileArguments { file_path, offset, limit }: ReadFileArguments,
) -> Result<String, ToolError> {
    let text = resolve_path(view, &file_path).and_then(|path| read_text(view, &path));
    let text = text.map_err(|cause| ToolError::Read { path: file_path.clone(), cause })?;
    let (first, line_count) = (offset.unwrap_or(1).max(1), text.lines().count());
    if line_count == 0 {
        return Ok("[the file is empty]".to_owned());
    }
    if first > line_count {
        return Err(ToolError::OffsetOutOfRange { path: file_path, offset: first, line_count });
    }
    let mut output = String::new();
    let mut last = first;
    let limit = limit.filter(|&lines| lines > 0).unwrap_or(DEFAULT_LINE_LIMIT);
    for (number, line) in (1..).zip(text.lines()).skip(first - 1).take(limit) {
        // Stop before the size limit: a short page can be continued with `offset`, but one truncated in the middle
        // cannot.
        if number > first && output.len() + line.len() + 100 > MAX_TEXT_BYTES {
            break;
        }
        output += &format!("{number} | {line}\n");
        last = number;
    }
    if last < line_count {
        output += &format!("[{line_count} lines in all; continue with offset {}]", last + 1);
    }
    Ok(output)
}

pub fn write_file(
    view: &WorkspaceView,
    WriteFileArguments { file_path, content }: WriteFileArguments,
) -> Result<String, ToolError> {
    let attempt = || {
        let path = resolve_for_writing(view, &file_path)?;
        let file = open_file(view, &path, OFlags::WRONLY | OFlags::CREATE)?;
        file.lock()?;
        replace_content(&file, &content)?;
        Ok(format!("Wrote {} bytes to {}", content.len(), path.display()))
    };
    attempt().map_err(|cause| ToolError::Write { path: file_path, cause })
}

pub fn edit_file(view: &WorkspaceView, edit: EditFileArguments) -> Result<String, ToolError> {
    let attempt = || {
        let path = resolve_for_writing(view, &edit.file_path)?;
        let file = open_file(view, &path, OFlags::RDWR)?;
        // Parallel branches may edit one file at the same moment.
        file.lock()?;
        let text = String::from_utf8(read_text_bytes(&file)?);
        let text = text.map_err(|_| io::Error::other(EditError::NotUtf8))?;
        let (edited, count) = edit.apply_edit(&text).map_err(io::Error::other)?;
        replace_content(&file, &edited)?;
        Ok(format!("Replaced {count} occurrence{} in {}", if count == 1 { "" } else { "s" }, path.display()))
    };
    attempt().map_err(|cause| ToolError::Edit { path: edit.file_path, cause })
}

impl EditFileArguments {
    fn apply_edit(&self, text: &str) -> Result<(String, usize), EditError> {
        // The model never sees carriage returns, so convert its text to the line endings of the file or of the matched
        // region.
        let with_endings = |input: &str, crlf: bool| {
            if crlf { input.replace("\r\n", "\n").replace('\n', "\r\n") } else { input.to_owned() }
        };
        let mostly_crlf = text.matches("\r\n").count() * 2 > text.matches('\n').count();
        let is_crlf = mostly_crlf == text.contains(&with_endings(&self.old_string, mostly_crlf));
        let (old, new) = (with_endings(&self.old_string, is_crlf), with_endings(&self.new_string, is_crlf));
        if old.is_empty() {
            return Err(EditError::EmptyOldString);
        }
        match text.matches(&old).count() {
            0 => Err(EditError::NoMatch),
            count if count == 1 || self.replace_all == Some(true) => Ok((text.replace(&old, &new), count)),
            match_count => Err(EditError::AmbiguousMatch { match_count }),
        }
    }
}

fn replace_content(file: &File, content: &str) -> io::Result<()> {
    file.write_all_at(content.as_bytes(), 0)?;
    file.set_len(content.len() as u64)
}
