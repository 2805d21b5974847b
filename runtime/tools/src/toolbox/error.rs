//! The failures of a tool call. A model reads these messages, so their wording affects requests.

use std::io;

use crate::{hidden::MAX_WORKSPACE_ENTRIES, secrets::MaskWriteError};

/// Why a tool call did not run or did not finish. Each `path` is as the model wrote it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ToolError {
    #[error("There is no tool named `{name}`.")]
    UnknownTool { name: String },
    #[error("Invalid arguments: {0}. Send a JSON object that fits the tool's schema.")]
    InvalidArguments(serde_json::Error),
    #[error("The call was {0}")]
    Refused(#[from] MaskWriteError),
    #[error("Cannot open the workspace: {0}")]
    OpenWorkspace(io::Error),
    #[error("Cannot read {path}: {cause}")]
    Read { path: String, cause: io::Error },
    #[error("Cannot read from line {offset}: {path} has {line_count} lines")]
    OffsetOutOfRange { path: String, offset: usize, line_count: usize },
    #[error("Cannot write {path}: {cause}")]
    Write { path: String, cause: io::Error },
    #[error("Cannot edit {path}: {cause}")]
    Edit { path: String, cause: io::Error },
    #[error("Invalid pattern: {0}")]
    InvalidRegex(regex::Error),
    #[error("Invalid pattern: {0}")]
    InvalidGlob(ignore::Error),
    #[error("Cannot search {path}: {cause}")]
    Search { path: String, cause: io::Error },
    #[error("Cannot search {path}: it has over {MAX_WORKSPACE_ENTRIES} files; name a subfolder")]
    TooManyFiles { path: String },
    #[error("The command did not run: {0}")]
    StartCommand(io::Error),
}

impl ToolError {
    /// Returns the I/O error that caused this one, if any.
    pub fn get_io_cause(&self) -> Option<&io::Error> {
        match self {
            Self::OpenWorkspace(cause)
            | Self::StartCommand(cause)
            | Self::Read { cause, .. }
            | Self::Write { cause, .. }
            | Self::Edit { cause, .. }
            | Self::Search { cause, .. } => Some(cause),
            _ => None,
        }
    }
}

/// Why `edit_file` cannot apply an edit to a file's text.
#[derive(Debug, thiserror::Error)]
pub(super) enum EditError {
    #[error("it is not UTF-8 text; use the shell")]
    NotUtf8,
    #[error("old_string is empty; use write_file to replace a whole file")]
    EmptyOldString,
    #[error("old_string was not found; read the file and copy the text exactly")]
    NoMatch,
    #[error("old_string occurs {match_count} times; include more lines around it, or set replace_all")]
    AmbiguousMatch { match_count: usize },
}
