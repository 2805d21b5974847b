//! Remaps a job's paths when its project is copied or moved.
//!
//! The journal has absolute paths and is never rewritten, so they are mapped each time that it is read.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
    process::Command,
};

use crate::{
    JobKind, JobSpec, JournalError,
    job_dir::{JOBS_DIRECTORY, JobDir},
    lookup::is_listed_in,
};

/// Where a job was when it began. Output that it recorded has these paths.
pub struct RecordedLocation {
    /// The user's files.
    pub cwd: PathBuf,
    /// The job's directory.
    pub dir: JobDir,
}

impl RecordedLocation {
    pub(crate) fn from_spec(spec: &JobSpec) -> Self {
        Self { cwd: spec.cwd.clone(), dir: JobDir::from_path(spec.hidden.first().cloned().unwrap_or_default()) }
    }
}

/// A directory's path when the job began, and its path now.
struct PathMapping {
    old: PathBuf,
    new: PathBuf,
}

impl PathMapping {
    fn map_descendant_path(&self, path: &Path) -> Option<PathBuf> {
        let relative = path.strip_prefix(&self.old).ok()?;
        Some(self.new.components().chain(relative.components()).collect())
    }

    /// This mapping, then those of the parent directories for as long as the names removed are equal: a project in
    /// `repo/evals` that is now in `copy/evals` has moved together with `repo`.
    fn list_ancestor_mappings(&self) -> Vec<Self> {
        let mut mappings = Vec::new();
        for (old, new) in self.old.ancestors().zip(self.new.ancestors()) {
            mappings.push(Self { old: old.into(), new: new.into() });
            if old.file_name() != new.file_name() {
                break;
            }
        }
        mappings
    }

    /// Maps `path`. A path outside the project is mapped only if the mapped path exists.
    fn map_path(&self, path: &Path) -> PathBuf {
        let map_outside = || {
            let mapped = self.list_ancestor_mappings().iter().find_map(|mapping| mapping.map_descendant_path(path));
            mapped.filter(|mapped| mapped.exists())
        };
        self.map_descendant_path(path).or_else(map_outside).unwrap_or_else(|| path.into())
    }

    /// Where the relative path from the old project to `path` leads from the new one.
    fn map_relative_path(&self, path: &Path) -> Option<PathBuf> {
        let mut ancestors = self.old.ancestors().zip(self.new.ancestors());
        ancestors.find_map(|(old, new)| Self { old: old.into(), new: new.into() }.map_descendant_path(path))
    }

    fn apply_to_spec(&self, spec: &mut JobSpec) {
        spec.project = Some(self.new.clone());
        spec.cwd = self.map_path(&spec.cwd);
        for path in spec.replay.iter_mut().chain(&mut spec.inputs) {
            *path = self.map_path(path);
        }
        // The original's cases and jobs stay hidden too.
        let mapped: Vec<PathBuf> = spec.hidden.iter().map(|path| self.map_path(path)).collect();
        spec.hidden.retain(|path| path.exists() && !mapped.contains(path));
        spec.hidden.splice(0..0, mapped);
        if let Some(source) = spec.source.as_mut().filter(|source| source.starts_with('/')) {
            *source = self.map_path(Path::new(source)).to_string_lossy().into();
        }

        let twin_pipelines = spec.twins.twins.iter_mut().filter_map(|twin| twin.pipeline.as_mut());
        for path in spec.pipeline.iter_mut().chain(twin_pipelines) {
            *path = self.map_descendant_path(path).unwrap_or_else(|| path.clone());
        }
        // A pipeline finds its includes by relative or absolute paths, so each file is stored under both keys. A watch
        // is identified by its files, and must equal one that is built in the new project.
        let mut files = BTreeMap::new();
        for (path, text) in &spec.files {
            if let Some(mapped) = self.map_descendant_path(path) {
                files.insert(mapped, text.clone());
            } else if let Some(mapped) = self.map_relative_path(path) {
                files.entry(mapped).or_insert_with(|| text.clone());
            }
        }
        let old_prefix = format!("{}/", self.old.display());
        let has_absolute_include = spec.files.values().any(|text| text.contains(&old_prefix));
        for (path, text) in std::mem::take(&mut spec.files) {
            if spec.kind != JobKind::Watch || has_absolute_include || !path.starts_with(&self.old) {
                files.entry(path).or_insert(text);
            }
        }
        spec.files = files;
    }
}

impl JobDir {
    /// The job's spec, with its paths in the project as that is located now.
    pub fn read_spec(&self) -> Result<JobSpec, JournalError> {
        let mut spec = self.read_recorded_spec()?;
        self.relocate_spec(&mut spec);
        Ok(spec)
    }

    pub(crate) fn relocate_spec(&self, spec: &mut JobSpec) {
        let Some(directory) = self.get_directory_mapping(spec) else { return };
        // A watch of posted messages reads a file in its own directory.
        let internal_source = spec.source.as_ref().and_then(|source| directory.map_descendant_path(Path::new(source)));
        if let Some(project) = self.find_project_mapping(spec, &directory).filter(|found| found.old != found.new) {
            project.apply_to_spec(spec);
        }
        if let Some(source) = internal_source.filter(|_| directory.old != directory.new) {
            spec.source = Some(source.to_string_lossy().into());
        }
        if !spec.hidden.contains(&directory.new) {
            spec.hidden.push(directory.new);
        }
    }

    /// A job's first hidden path is its own directory.
    fn get_directory_mapping(&self, spec: &JobSpec) -> Option<PathMapping> {
        Some(PathMapping { old: normalize_dot_segments(spec.hidden.first()?), new: self.path().canonicalize().ok()? })
    }

    fn find_project_mapping(&self, spec: &JobSpec, directory: &PathMapping) -> Option<PathMapping> {
        let current = self.get_project().and_then(|project| project.canonicalize().ok());
        let current = current.filter(|project| is_listed_in(project, &spec.id));
        let enclosing = directory.new.ancestors().find(|ancestor| is_listed_in(ancestor, &spec.id)).map(PathBuf::from);
        let listing_project = if self.get_list_entry().is_some() { current } else { enclosing.or(current) };
        let mut candidates = directory.list_ancestor_mappings().into_iter().skip(1);
        let Some(new) = listing_project else {
            // Only the job's directory was restored, into a checkout of the project.
            return candidates.find(|mapping| match &spec.project {
                Some(project) if *project != mapping.old => false,
                Some(_) => mapping.new.join("forkcast.toml").is_file() || has_pipeline(spec, mapping),
                None => has_pipeline(spec, mapping),
            });
        };
        let old = spec.project.clone().or_else(|| Some(candidates.find(|mapping| mapping.new == new)?.old));
        Some(PathMapping { old: old.or_else(|| infer_project(spec, &new))?, new })
    }

    /// If the job's directory is outside the project, a copy of the project shares it with the original. Returns that
    /// original, if the job was found in the copy's list.
    pub fn find_sharing_project(&self) -> Option<PathBuf> {
        self.get_list_entry().filter(|entry| entry.is_symlink())?;
        let spec = self.read_recorded_spec().ok()?;
        let PathMapping { old, new } = self.find_project_mapping(&spec, &self.get_directory_mapping(&spec)?)?;
        (old != new && !self.find_links(&old).is_empty()).then_some(old)
    }

    /// Call before changing the job. If it is shared with the project's original, the project gets its own copy.
    pub fn copy_if_shared(self) -> Result<Self, JournalError> {
        let Some(entry) = self.get_list_entry().filter(|_| self.find_sharing_project().is_some()) else {
            return Ok(self);
        };
        let project = self.get_project().expect("a listed job has a project");
        let id = entry.file_name().unwrap_or_default().to_string_lossy();
        let _lock = self.acquire_lock()?;
        let partial = Self::from_path(project.join(JOBS_DIRECTORY).with_file_name(format!("partial-{id}")));
        fs::remove_dir_all(partial.path()).ok();
        partial.create_job()?;
        let inventory = self.build_inventory()?;
        // A later stage may read an artifact, whoever wrote it.
        let artifacts = inventory.other_paths.into_iter().filter(|path| self.is_artifact(path));
        for path in inventory.own_paths.into_iter().chain(artifacts) {
            let relative = path.strip_prefix(self.path()).expect("it is in the job's directory");
            let destination = partial.path().join(relative);
            let copy = || {
                fs::create_dir_all(destination.parent().unwrap_or(&destination))?;
                let output = Command::new("cp").arg("-RPp").arg(&path).arg(&destination).output()?;
                let cause = String::from_utf8_lossy(&output.stderr);
                if output.status.success() { Ok(()) } else { Err(std::io::Error::other(cause.trim())) }
            };
            copy().map_err(JournalError::map_io_error(&destination))?;
        }
        fs::remove_file(entry)
            .and_then(|()| fs::rename(partial.path(), entry))
            .map_err(JournalError::map_io_error(entry))?;
        Self::find_job(project, &id)
    }
}

fn has_pipeline(spec: &JobSpec, mapping: &PathMapping) -> bool {
    spec.pipeline.as_ref().and_then(|path| mapping.map_descendant_path(path)).is_some_and(|path| path.is_file())
}

/// The project of a format-1 job whose directory is outside it: the one that still lists the job, or after a move the
/// one whose layout `new_project` has.
fn infer_project(spec: &JobSpec, new_project: &Path) -> Option<PathBuf> {
    let ancestors = || spec.cwd.ancestors().chain(spec.pipeline.iter().flat_map(|path| path.ancestors().skip(1)));
    let has_layout = |old: &&Path| {
        let mapping = PathMapping { old: old.into(), new: new_project.into() };
        !old.exists() && has_pipeline(spec, &mapping) && mapping.map_path(&spec.cwd).is_dir()
    };
    ancestors()
        .find(|old| is_listed_in(old, &spec.id))
        .or_else(|| ancestors().find(has_layout))
        .map(normalize_dot_segments)
}

/// `path` with the symbolic links in its existing part resolved, and with no `..`.
pub fn canonicalize_existing_prefix(path: &Path) -> PathBuf {
    let resolve = |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?));
    normalize_dot_segments(&path.ancestors().find_map(resolve).unwrap_or_else(|| path.into()))
}

fn normalize_dot_segments(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component != Component::ParentDir || !resolved.pop() {
            resolved.push(component);
        }
    }
    resolved
}
