//! Text values and parameters that may include a file with `@path`.

use std::path::Path;

use forkcast_core::{ErrorCode, Text};

use crate::{InputError, MAX_TEXT_BYTES, normalize_nfc, read_text};

/// An `@path` include whose file cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0} (a leading `@` names a file; write `@@` for the character itself)")]
pub struct IncludeError(pub InputError);

/// An invalid `--param` argument.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ParamError {
    #[error("`{argument}` is not a parameter; write name=value or name=@file")]
    Syntax { argument: String },
    #[error(transparent)]
    Include(#[from] IncludeError),
}

impl ErrorCode for ParamError {
    fn error_code(&self) -> &'static str {
        "invalid_input"
    }
}

/// Resolves `value`: `@path` yields the contents of that file, relative to `base_dir`; `@@text` yields `@text`; any
/// other text is unchanged.
pub fn resolve_text_include(value: &str, base_dir: &Path) -> Result<Text, IncludeError> {
    match value.strip_prefix('@') {
        None => Ok(value.into()),
        Some(escaped) if escaped.starts_with('@') => Ok(escaped.into()),
        Some(path) => read_text(&base_dir.join(path), MAX_TEXT_BYTES).map(Text::from).map_err(IncludeError),
    }
}

/// Parses `name=value` or `name=@file`. The file is relative to the current directory.
pub fn parse_param(argument: &str) -> Result<(Text, Text), ParamError> {
    match argument.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => {
            Ok((normalize_nfc(name.trim()).into(), resolve_text_include(value, Path::new(""))?))
        }
        _ => Err(ParamError::Syntax { argument: argument.into() }),
    }
}
