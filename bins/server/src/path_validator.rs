//! Restricts the paths in a request to the project's files, excluding `.env*` and `.git`. Paths are checked before they
//! are read.

use std::path::{Component, Path, PathBuf};

use forkcast_actors::LaunchError;
use forkcast_config::{MAX_TEXT_BYTES, TwinsFile, list_files_recursively, read_records, read_text};
use forkcast_core::{Text, normalize_path};
use forkcast_graph::Extensions;
use forkcast_pipeline::{Pipeline, SourceFileMap};
use toml::Value;

use crate::api_error::{ApiError, ApiErrorKind};

/// The keys of a twins file whose values are paths even without an `@`.
const PATH_KEYS: [&str; 5] = ["pipeline", "knowledge", "catalogue", "user_catalogue", "bot_catalogue"];

pub struct PathValidator<'a> {
    project: &'a Path,
    /// The validated pipelines and prompts. The job uses these copies instead of reading the files again.
    pub files: SourceFileMap,
}

impl<'a> PathValidator<'a> {
    pub fn new(project: &'a Path) -> Self {
        Self { project, files: SourceFileMap::new() }
    }

    /// Returns `path` as a normalized absolute path, if it is permitted both lexically and after resolving symbolic
    /// links.
    pub fn check_path(&self, path: impl AsRef<Path>) -> Result<PathBuf, ApiError> {
        let joined_path = self.project.join(&path);
        let normalized_path = normalize_path(&joined_path);
        let is_allowed = |path: &Path| {
            // For a path that does not exist yet, check its nearest existing ancestor.
            let canonical_path =
                path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).map(Path::canonicalize);
            canonical_path.is_some_and(|canonical_path| {
                canonical_path.is_ok_and(|canonical_path| {
                    self.is_permitted(&canonical_path) && (canonical_path.is_file() || canonical_path.is_dir())
                })
            })
        };
        if self.is_permitted(&normalized_path) && is_allowed(&normalized_path) && is_allowed(&joined_path) {
            return Ok(normalized_path);
        }
        let path = path.as_ref().display();
        let message = format!(
            "{path} is outside the project, or is a protected path (`.env*`, `.git`), so a request cannot reference it"
        );
        Err(ApiError::new(ApiErrorKind::ForbiddenPath, message))
    }

    fn is_permitted(&self, path: &Path) -> bool {
        let is_secret = |part: Component| {
            let name = part.as_os_str().to_string_lossy().to_lowercase();
            name.starts_with(".env") || name == ".git"
        };
        path.strip_prefix(self.project).is_ok_and(|relative_path| !relative_path.components().any(is_secret))
    }

    /// Checks `path` and, if it is a directory, every file under it.
    pub fn check_tree(&self, path: impl AsRef<Path>) -> Result<PathBuf, ApiError> {
        let path = self.check_path(path)?;
        if path.is_dir() {
            list_files_recursively(&path)?.into_iter().try_for_each(|file| self.check_path(file).map(drop))?;
        }
        Ok(path)
    }

    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Text, ApiError> {
        Ok(read_text(&self.check_path(path)?, MAX_TEXT_BYTES)?.into())
    }

    /// Validates and loads a pipeline, its included prompts and its child pipelines.
    pub fn add_pipeline(&mut self, path: PathBuf, source: Text) -> Result<(), ApiError> {
        let extensions = Extensions::default();
        self.files.insert(path.clone(), source);
        let (mut pending_paths, mut seen) = (vec![path.clone()], std::collections::HashSet::from([path]));
        while let Some(path) = pending_paths.pop() {
            let (source, mut include_error) = (self.files[&path].clone(), None);
            let mut include = |name: &str| {
                let included = normalize_path(&path.with_file_name("").join(name));
                let text =
                    self.read_file(&included).map_err(|error| include_error.insert(error).report.error.clone())?;
                self.files.insert(included, text.clone());
                Ok::<_, String>(text.to_string())
            };
            forkcast_graph::load_pipeline(&source, &mut include, &extensions);
            include_error.map_or(Ok(()), Err)?;
            for child in
                Pipeline::compile_source(&path, &self.files, &extensions).map_err(LaunchError::from)?.list_child_paths()
            {
                if child.strip_prefix(self.project).is_ok_and(|name| name.to_string_lossy().contains('$')) {
                    return Err(ApiError::new_invalid_request(
                        "a submitted `dot_file` cannot hold a variable, which could name any file",
                    ));
                }
                if self.check_path(&child)?.is_file() && seen.insert(child.clone()) {
                    self.files.insert(child.clone(), self.read_file(&child)?);
                    pending_paths.push(child);
                }
            }
        }
        Ok(())
    }

    /// Parses the twins file `text`, whose paths are relative to `directory`, and loads its pipelines.
    pub fn load_twins(&mut self, text: &str, directory: &Path) -> Result<TwinsFile, ApiError> {
        let table = toml::from_str(text)
            .map_err(|error| ApiError::new_invalid_request(format!("the twins are not TOML: {error}")))?;
        self.check_referenced_paths(directory, "", &Value::Table(table))?;
        let twins = TwinsFile::parse_text(text, directory)?;
        twins.workspace.copy.iter().try_for_each(|path| self.check_path(path).map(drop))?;
        for path in twins.twins.iter().filter_map(|twin| twin.pipeline.clone()) {
            self.add_pipeline(path.clone(), self.read_file(path)?)?;
        }
        Ok(twins)
    }

    fn check_referenced_paths(&self, directory: &Path, key: &str, value: &Value) -> Result<(), ApiError> {
        match value {
            Value::Table(table) => {
                table.iter().try_for_each(|(key, value)| self.check_referenced_paths(directory, key, value))
            }
            Value::Array(values) => {
                values.iter().try_for_each(|value| self.check_referenced_paths(directory, key, value))
            }
            Value::String(text) => {
                if let Some(name) = text.strip_prefix('@').filter(|name| !name.starts_with('@')) {
                    self.check_path(directory.join(name))?;
                }
                if PATH_KEYS.contains(&key) {
                    let name = text.trim().strip_prefix('@').unwrap_or(text.trim());
                    let home_path = name
                        .strip_prefix("~/")
                        .and_then(|relative_path| Some(std::env::home_dir()?.join(relative_path)));
                    self.check_tree(home_path.unwrap_or_else(|| directory.join(name)))?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Checks the cases file at `path` and every file that its cases reference.
    pub fn check_cases(&self, path: &str) -> Result<PathBuf, ApiError> {
        let path = self.check_path(path)?;
        for record in read_records(&path, &["id", "expected", "expected_file"])? {
            for (key, name) in record?.value.as_object().into_iter().flatten() {
                if let Some(name) = name.as_str().filter(|_| key.to_lowercase().ends_with("_file")) {
                    self.check_path(path.with_file_name("").join(name.replace('\\', "/")))?;
                }
            }
        }
        Ok(path)
    }
}
