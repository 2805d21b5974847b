//! Typed, validated access to the values of a TOML file, with errors that point at the source location.

use std::{
    cell::Cell,
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use forkcast_analysis::{fold_text, normalize_nfc};
use forkcast_core::Text;
use forkcast_graph::parse_duration;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{
    error::{InputError, suggest_name},
    values::resolve_text_include,
};

/// Total size limit for the `@path` includes of one file. A job stores one copy per reference.
const MAX_INCLUDED_BYTES: usize = 256 << 20;

pub(crate) type Result<T> = std::result::Result<T, InputError>;

pub(crate) struct TomlFile<'a> {
    path: &'a Path,
    text: &'a str,
    base_dir: &'a Path,
    root: Spanned<DeValue<'a>>,
    included_bytes: Cell<usize>,
}

impl<'a> TomlFile<'a> {
    pub(crate) fn parse_text(path: &'a Path, text: &'a str, base_dir: &'a Path) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| {
            InputError::from_span(
                path,
                text,
                error.span().unwrap_or_default(),
                format!("not valid TOML: {}", error.message()),
            )
        })?;
        Ok(Self {
            path,
            text,
            base_dir,
            root: Spanned::new(0..0, DeValue::Table(table.into_inner())),
            included_bytes: Cell::new(0),
        })
    }

    pub(crate) fn get_root_item(&self) -> TomlItem<'_> {
        TomlItem { file: self, key: "", key_span: (0, 0), value: Some(&self.root) }
    }
}

/// A key of a TOML file and its value. If the key is absent, scalar readers return `None` and tables and lists are
/// empty.
#[derive(Clone, Copy)]
pub(crate) struct TomlItem<'a> {
    file: &'a TomlFile<'a>,
    pub(crate) key: &'a str,
    /// Byte range of the key, or of the parent table's key if this key is absent.
    key_span: (usize, usize),
    value: Option<&'a Spanned<DeValue<'a>>>,
}

impl<'a> TomlItem<'a> {
    pub(crate) fn is_set(self) -> bool {
        self.value.is_some()
    }

    pub(crate) fn as_str(self) -> Option<&'a str> {
        self.value?.get_ref().as_str()
    }

    /// Returns an error located at the value, or at the key if the value is a table or is absent.
    pub(crate) fn build_error(self, cause: impl Display) -> InputError {
        let span = self.value.filter(|value| !value.get_ref().is_table()).map(Spanned::span);
        InputError::from_span(self.file.path, self.file.text, span.unwrap_or(self.key_span.0..self.key_span.1), cause)
    }

    /// Returns the error "`key` must be `expected`".
    pub(crate) fn build_type_error(self, expected: &str) -> InputError {
        self.build_error(format!("`{}` must be {expected}", self.key))
    }

    /// Fails if this key is set. For a key that has no effect without `prerequisite`.
    pub(crate) fn reject_if_set(self, prerequisite: &str) -> Result<()> {
        if self.is_set() {
            Err(self.build_error(format!("`{}` has no effect without {prerequisite}", self.key)))
        } else {
            Ok(())
        }
    }

    /// Returns the entries of this table, in file order.
    pub(crate) fn read_entries(self) -> Result<Vec<Self>> {
        let Some(value) = self.value else { return Ok(Vec::new()) };
        let table = value.get_ref().as_table().ok_or_else(|| self.build_type_error("a table of keys and values"))?;
        let entries = table.iter().map(|(key, value)| Self {
            key: key.get_ref(),
            key_span: (key.span().start, key.span().end),
            value: Some(value),
            ..self
        });
        Ok(entries.collect())
    }

    /// Applies `read` to each entry of a table with user-defined keys.
    pub(crate) fn read_map<K: From<String>, T, M: FromIterator<(K, T)>>(
        self,
        read: impl Fn(Self) -> Result<T>,
    ) -> Result<M> {
        self.read_entries()?
            .into_iter()
            .map(|entry| Ok((normalize_nfc(entry.key).into_owned().into(), read(entry)?)))
            .collect()
    }

    /// Returns the items for `keys`. Fails if the table has any other key.
    pub(crate) fn read_fields<const N: usize>(self, keys: [&'static str; N]) -> Result<[Self; N]> {
        self.reject_unknown_keys(&keys)?;
        self.select_fields(keys)
    }

    /// Returns the items for `keys`, ignoring any other key of the table.
    pub(crate) fn select_fields<const N: usize>(self, keys: [&'static str; N]) -> Result<[Self; N]> {
        let entries = self.read_entries()?;
        let find = |key| entries.iter().find(|entry| entry.key == key).copied();
        Ok(keys.map(|key| find(key).unwrap_or(Self { key, value: None, ..self })))
    }

    pub(crate) fn reject_unknown_keys(self, keys: &[&str]) -> Result<()> {
        let Some(unknown) = self.read_entries()?.into_iter().find(|entry| !keys.contains(&entry.key)) else {
            return Ok(());
        };
        let cause = format!("unknown key `{}`; {}", unknown.key, suggest_name(unknown.key, keys));
        Err(Self { value: None, ..unknown }.build_error(cause))
    }

    /// Returns the items of this list. A single value is treated as a one-item list.
    pub(crate) fn list_items(self) -> Vec<Self> {
        let Some(items) = self.value.and_then(|value| value.get_ref().as_array()) else {
            return self.value.map(|_| self).into_iter().collect();
        };
        let item = |value: &'a Spanned<_>| Self {
            key_span: (value.span().start, value.span().end),
            value: Some(value),
            ..self
        };
        items.iter().map(item).collect()
    }

    /// Fails if this table or list has more than `limit` entries.
    pub(crate) fn check_max_len(self, limit: usize) -> Result<Self> {
        let count = match self.value.map(Spanned::get_ref) {
            Some(DeValue::Table(table)) => table.len(),
            Some(DeValue::Array(items)) => items.len(),
            _ => 0,
        };
        let cause = || format!("`{}` has more than the limit of {limit} entries; remove some", self.key);
        if count > limit { Err(Self { value: None, ..self }.build_error(cause())) } else { Ok(self) }
    }

    /// Applies `read` to each item of this list.
    pub(crate) fn read_list<T>(self, read: impl Fn(Self) -> Result<Option<T>>) -> Result<Vec<T>> {
        self.list_items().into_iter().filter_map(|item| read(item).transpose()).collect()
    }

    /// Deserializes the value with serde.
    pub(crate) fn deserialize_value<T: DeserializeOwned>(self) -> Result<Option<T>> {
        let read = self.value.map(|value| T::deserialize(value.clone().into_deserializer()));
        read.transpose().map_err(|error| {
            let span = error.span().unwrap_or(self.key_span.0..self.key_span.1);
            InputError::from_span(
                self.file.path,
                self.file.text,
                span,
                format!("in `{}`: {}", self.key, error.message()),
            )
        })
    }

    fn deserialize_validated<T: DeserializeOwned>(
        self,
        expected: &str,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>> {
        self.deserialize_value()
            .ok()
            .filter(|value| value.iter().all(is_valid))
            .ok_or_else(|| self.build_type_error(expected))
    }

    pub(crate) fn read_bool(self) -> Result<Option<bool>> {
        self.deserialize_validated("true or false, without quotes", |_| true)
    }

    pub(crate) fn read_integer(self, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        self.deserialize_validated(&format!("a whole number from {} to {}", range.start(), range.end()), |n| {
            range.contains(n)
        })
    }

    pub(crate) fn read_float(self, range: RangeInclusive<f64>) -> Result<Option<f64>> {
        self.deserialize_validated(&format!("a number from {} to {}", range.start(), range.end()), |n| {
            range.contains(n)
        })
    }

    /// Reads a non-blank name, path or URL. A leading `@` is not treated as an include.
    pub(crate) fn read_name<T: From<&'a str>>(self) -> Result<Option<T>> {
        let name = self.as_str().map(str::trim).filter(|name| !name.is_empty());
        self.value
            .map(|_| name.map(T::from).ok_or_else(|| self.build_type_error("text in quotes, and not empty")))
            .transpose()
    }

    /// Reads a path relative to the TOML file and makes it absolute. A leading `@` is optional and ignored.
    pub(crate) fn read_path(self) -> Result<Option<PathBuf>> {
        let Some(path) = self.read_name::<&str>()?.map(|path| path.strip_prefix('@').unwrap_or(path)) else {
            return Ok(None);
        };
        let home_path =
            path.strip_prefix("~/").and_then(|relative_path| Some(std::env::home_dir()?.join(relative_path)));
        let path = std::path::absolute(home_path.unwrap_or_else(|| self.file.base_dir.join(path)));
        path.map(Some).map_err(|error| self.build_error(error))
    }

    /// Reads a string, or the contents of the file if the string is `@path`.
    pub(crate) fn read_text(self) -> Result<Option<Text>> {
        let read = |_| {
            let raw_value = self.as_str().ok_or_else(|| self.build_type_error("text in quotes"))?;
            let text = resolve_text_include(raw_value, self.file.base_dir).map_err(|cause| self.build_error(cause))?;
            self.file.included_bytes.update(|bytes| bytes + text.len());
            if self.file.included_bytes.get() > MAX_INCLUDED_BYTES {
                let limit = MAX_INCLUDED_BYTES >> 20;
                return Err(
                    self.build_error(format!("with this, the file's texts pass the limit of {limit} MiB; split it"))
                );
            }
            Ok(text)
        };
        self.value.map(read).transpose()
    }

    /// Like [`Self::read_text`], but rejects blank text and strips trailing newlines.
    pub(crate) fn read_non_blank_text(self) -> Result<Option<Text>> {
        match self.read_text()? {
            Some(text) if text.trim().is_empty() => Err(self.build_error(format!("`{}` is empty", self.key))),
            text => Ok(text.map(|text| text.trim_end_matches('\n').into())),
        }
    }

    /// Reads a string as text, and any other value as its JSON encoding.
    pub(crate) fn read_value_as_text(self) -> Result<Option<Text>> {
        match self.value.map(Spanned::get_ref) {
            None | Some(DeValue::String(_)) => self.read_text(),
            Some(DeValue::Datetime(time)) => Ok(Some(time.to_string().into())),
            Some(_) => Ok(self.deserialize_value::<serde_json::Value>()?.map(|value| value.to_string().into())),
        }
    }

    /// Reads JSON from a string, an `@path` include or a TOML value.
    pub(crate) fn read_json(self) -> Result<Option<serde_json::Value>> {
        self.read_value_as_text()?
            .map(|text| crate::files::parse_json(&text).map_err(|cause| self.build_error(cause)))
            .transpose()
    }

    pub(crate) fn read_regex(self) -> Result<Option<Text>> {
        self.read_non_blank_text()?
            .map(|pattern| validate_regex(&pattern).map_err(|cause| self.build_error(cause)))
            .transpose()
    }

    /// Reads a number or string with `parse`, the parser of the equivalent command-line flag.
    pub(crate) fn parse_with<T, E: Display>(self, parse: fn(&str) -> std::result::Result<T, E>) -> Result<Option<T>> {
        self.read_value_as_text()?.map(|text| parse(&text).map_err(|cause| self.build_error(cause))).transpose()
    }

    pub(crate) fn read_timeout(self) -> Result<Option<Duration>> {
        match self.parse_with(parse_duration)? {
            Some(Duration::ZERO) => Err(self.build_type_error("longer than 0")),
            timeout => Ok(timeout),
        }
    }

    /// Returns the value in `choices` whose name matches this string, case-insensitively.
    pub(crate) fn read_choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(raw_value) = self.read_name::<&str>()? else { return Ok(None) };
        let word = fold_text(raw_value).replace(['-', ' '], "_");
        let chosen = choices.iter().find(|(name, _)| *name == word).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.build_error(format!("`{}` cannot be `{raw_value}`; {}", self.key, suggest_name(raw_value, &names)))
        })?;
        Ok(Some(chosen.1))
    }

    /// Checks that this table sets exactly one of `alternatives`.
    pub(crate) fn require_exactly_one(self, alternatives: &[Self]) -> Result<()> {
        let mut set = alternatives.iter().filter(|alternative| alternative.is_set());
        match (set.next(), set.next()) {
            (Some(_), None) => Ok(()),
            (Some(first), Some(second)) => {
                Err(second
                    .build_error(format!("`{}` has both `{}` and `{}`; keep one", self.key, first.key, second.key)))
            }
            (None, _) => {
                let keys: Vec<_> = alternatives.iter().map(|alternative| alternative.key).collect();
                Err(self.build_error(format!("`{}` needs one of `{}`", self.key, keys.join("`, `"))))
            }
        }
    }
}

/// A pattern that does not compile.
#[derive(Debug, thiserror::Error)]
#[error("not a valid regex: {}", summarize_regex_error(.0))]
pub(crate) struct InvalidRegexError(regex::Error);

/// Returns the last line of `error`. The lines above it repeat the pattern, which the snippet shows.
fn summarize_regex_error(error: &regex::Error) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}

/// Returns `pattern` in Unicode NFC if it compiles as a regex.
pub(crate) fn validate_regex(pattern: &str) -> std::result::Result<Text, InvalidRegexError> {
    let pattern = normalize_nfc(pattern);
    regex::Regex::new(&pattern).map_err(InvalidRegexError)?;
    Ok(pattern.into())
}
