//! Reads and decodes text files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use crate::{InputError, error::get_line_number, fold_text};

/// The limit for a settings file, a prompt or a document.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

pub(super) const INVALID_UTF8_MESSAGE: &str = "this is not UTF-8 text; save the file as UTF-8";
const NUL_CHARACTER_MESSAGE: &str =
    "this is not UTF-8 text, as it has a NUL character; remove that, or save the file as UTF-8";

/// Reads at most `max_bytes` of `path` and normalizes line endings to `\n`. Decodes as UTF-8 unless a byte-order mark
/// specifies another encoding.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String, InputError> {
    let mut bytes = Vec::new();
    open_file(path)?
        .take(max_bytes.saturating_add(1))
        .read_to_end(&mut bytes)
        .map_err(|error| build_read_error(path, &error))?;
    decode_text(path, &bytes, max_bytes)
}

pub(super) fn decode_text(path: &Path, bytes: &[u8], max_bytes: u64) -> Result<String, InputError> {
    if bytes.len() as u64 > max_bytes {
        return Err(InputError::from_file(path, format_size_limit_error(max_bytes)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let (invalid_char, cause) =
        if malformed { (char::REPLACEMENT_CHARACTER, INVALID_UTF8_MESSAGE) } else { ('\0', NUL_CHARACTER_MESSAGE) };
    match text.find(invalid_char) {
        Some(offset) => Err(InputError::from_line(path, get_line_number(&text, offset), cause)),
        None => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

/// Opens `path` for reading. The error names an existing file whose name differs only in case or Unicode form.
pub fn open_file(path: &Path) -> Result<File, InputError> {
    File::open(path).map_err(|error| build_read_error(path, &error))
}

pub(super) fn build_read_error(path: &Path, error: &dyn std::error::Error) -> InputError {
    let hint = find_equivalent_file_name(path).map(|name| {
        format!("; `{name}` is there, which differs in letter case or in how its accents are stored, so copy that name")
    });
    InputError::from_file(path, format!("cannot be read: {error}{}", hint.unwrap_or_default()))
}

/// Returns the existing name that differs from the missing component of `path` only in case or Unicode normalization,
/// which macOS would have matched. The file is not opened, because callers validate paths as written.
fn find_equivalent_file_name(path: &Path) -> Option<String> {
    let path = std::path::absolute(path).ok()?;
    let missing = path.ancestors().take_while(|ancestor| ancestor.symlink_metadata().is_err()).last()?;
    let folded_name = fold_text(missing.file_name()?.to_str()?);
    let mut names = missing.parent()?.read_dir().ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names.find(|name| fold_text(name) == folded_name)
}

pub(crate) fn canonicalize_path(path: &Path) -> Result<PathBuf, InputError> {
    path.canonicalize().map_err(|error| build_read_error(path, &error))
}

pub(super) fn format_size_limit_error(max_bytes: u64) -> String {
    let limit = if max_bytes >= 1 << 20 { format!("{} MiB", max_bytes >> 20) } else { format!("{max_bytes} bytes") };
    format!("larger than the limit of {limit}; split it or shorten it")
}
