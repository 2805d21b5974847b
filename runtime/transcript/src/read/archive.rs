//! ZIP archives, which are read as directories. An Inspect log is one too.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use forkcast_config::InputError;
use zip::ZipArchive;

use super::input::{ExpansionBudget, InputFile, build_read_error};

const MAX_ENTRIES: usize = 1_000_000;

/// An open archive, and the entries that have not been extracted yet.
pub(super) struct Archive {
    path: PathBuf,
    zip: ZipArchive<File>,
    budget: ExpansionBudget,
    /// In the archive's order, reversed.
    remaining_names: Vec<String>,
}

impl Archive {
    pub fn open_input(input: &InputFile) -> Result<Self, InputError> {
        Self::open_file(&input.path, &input.file).map_err(|error| build_read_error(&input.path, error))
    }

    fn open_file(path: &Path, file: &File) -> io::Result<Self> {
        let budget = ExpansionBudget::from_file(file)?;
        let zip = ZipArchive::new(file.try_clone()?)?;
        if zip.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has more than the limit of {MAX_ENTRIES} entries; split it")));
        }
        let mut remaining_names = zip.file_names().map(|name| name.map(String::from)).collect::<Result<Vec<_>, _>>()?;
        remaining_names.retain(|name| !name.ends_with('/') && !name.starts_with("__MACOSX/"));
        remaining_names.reverse();
        Ok(Self { path: path.to_owned(), zip, budget, remaining_names })
    }

    pub fn has_entry(&self, name: &str) -> bool {
        self.remaining_names.iter().any(|entry| entry == name)
    }

    /// Keeps only the entries whose names satisfy `predicate`.
    pub fn retain_entries(&mut self, predicate: impl Fn(&str) -> bool) {
        self.remaining_names.retain(|name| predicate(name));
    }

    /// Extracts the entry `name` to an unnamed temporary file, so that its name never reaches the file system.
    pub fn extract_entry(&mut self, name: &str) -> Result<InputFile, InputError> {
        let path = PathBuf::from(format!("{}/{name}", self.path.display()));
        let entry = self.zip.by_name(name).map_err(|error| build_read_error(&path, error))?;
        let file = self.budget.copy_to_temporary_file(entry).map_err(|error| build_read_error(&path, error))?;
        Ok(InputFile { path, stem: "".into(), file })
    }
}

impl Iterator for Archive {
    type Item = Result<InputFile, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let name = self.remaining_names.pop()?;
        let entry = self.extract_entry(&name);
        if entry.is_err() && self.budget.is_exhausted() {
            self.remaining_names.clear();
        }
        Some(entry)
    }
}
