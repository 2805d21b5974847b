//! Pipelines with the files that they include, read once and compiled once.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use forkcast_core::{Text, normalize_path};
use forkcast_graph::{Diagnostic, Extensions, Graph, LoadResult, NodeKind};
use parking_lot::Mutex;

use crate::{error::PipelineError, limits::MAX_FILES};

/// File contents by absolute path.
pub type SourceFileMap = BTreeMap<PathBuf, Text>;
type ReadPredicate<'a> = &'a dyn Fn(&Path) -> bool;

pub struct Pipeline {
    pub path: PathBuf,
    pub source: Text,
    pub graph: Graph,
    pub warnings: Vec<Diagnostic>,
}

impl Pipeline {
    /// Parses and checks the file at `path`, adding it and the prompts that it includes to `files`.
    pub fn check_file(
        path: &Path,
        files: &mut SourceFileMap,
        extensions: &Extensions,
    ) -> Result<(Text, LoadResult), PipelineError> {
        Self::check_file_filtered(path, files, extensions, &|_| true)
    }

    /// Like `check_file`, but fails if the pipeline has errors. Also adds the child pipelines that already exist to
    /// `files`.
    pub fn load_with_children(
        path: &Path,
        files: &mut SourceFileMap,
        extensions: &Extensions,
    ) -> Result<Self, PipelineError> {
        Self::load_with_children_filtered(path, files, extensions, &|_| true)
    }

    fn check_file_filtered(
        path: &Path,
        files: &mut SourceFileMap,
        extensions: &Extensions,
        may_read: ReadPredicate,
    ) -> Result<(Text, LoadResult), PipelineError> {
        let mut read = |path: PathBuf| {
            if !files.contains_key(&path) {
                if !may_read(&path) {
                    return Err(PipelineError::NotReadable(path));
                }
                let text = forkcast_config::read_text(&path, forkcast_config::MAX_TEXT_BYTES)?;
                files.insert(path.clone(), text.into());
            }
            Ok(files[&path].clone())
        };
        load_graph(path, &mut read, extensions)
    }

    pub fn load_with_children_filtered(
        path: &Path,
        files: &mut SourceFileMap,
        extensions: &Extensions,
        may_read: ReadPredicate,
    ) -> Result<Self, PipelineError> {
        let pipeline = Self::from_loaded(path, Self::check_file_filtered(path, files, extensions, may_read)?)?;
        for child in pipeline.list_child_paths().collect::<Vec<_>>() {
            if files.len() > MAX_FILES {
                return Err(PipelineError::TooManyFiles(path.into()));
            }
            if !files.contains_key(&child) && child.is_file() {
                Self::load_with_children_filtered(&child, files, extensions, may_read)?;
            }
        }
        Ok(pipeline)
    }

    /// Compiles a pipeline from `files` alone.
    pub fn compile_source(path: &Path, files: &SourceFileMap, extensions: &Extensions) -> Result<Self, PipelineError> {
        let mut read = |path: PathBuf| files.get(&path).cloned().ok_or(PipelineError::NotStored(path));
        Self::from_loaded(path, load_graph(path, &mut read, extensions)?)
    }

    fn from_loaded(path: &Path, (source, loaded): (Text, LoadResult)) -> Result<Self, PipelineError> {
        match loaded.graph {
            Some(graph) => Ok(Self { path: path.into(), source, graph, warnings: loaded.diagnostics }),
            None => {
                let diagnostics =
                    forkcast_graph::render_diagnostics(&loaded.diagnostics, &path.to_string_lossy(), &source, false);
                Err(PipelineError::Invalid { path: path.into(), diagnostics })
            }
        }
    }

    /// Resolves `name` relative to this pipeline's directory.
    pub fn resolve_path(&self, name: &str) -> PathBuf {
        resolve_sibling_path(&self.path, name)
    }

    pub fn list_child_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.graph.nodes.iter().filter_map(|node| match &node.kind {
            NodeKind::Child { dot_file, .. } => Some(self.resolve_path(dot_file)),
            NodeKind::Manager(manager) => manager.dot_file.as_ref().map(|dot_file| self.resolve_path(dot_file)),
            _ => None,
        })
    }
}

fn load_graph(
    path: &Path,
    read: &mut dyn FnMut(PathBuf) -> Result<Text, PipelineError>,
    extensions: &Extensions,
) -> Result<(Text, LoadResult), PipelineError> {
    let source = read(path.into())?;
    let loaded = forkcast_graph::load_pipeline(
        &source,
        &mut |name| {
            read(resolve_sibling_path(path, name)).map(|text| text.to_string()).map_err(|error| error.to_string())
        },
        extensions,
    );
    Ok((source, loaded))
}

/// Resolves `name` lexically, because a stored job's files need not exist on disk.
fn resolve_sibling_path(pipeline: &Path, name: &str) -> PathBuf {
    normalize_path(&pipeline.parent().unwrap_or(pipeline).join(name))
}

/// Compiled pipelines by path.
#[derive(Default)]
pub struct PipelineCache(Mutex<HashMap<PathBuf, Arc<Pipeline>>>);

impl PipelineCache {
    pub fn add_pipeline(&mut self, pipeline: Pipeline) {
        self.0.get_mut().insert(pipeline.path.clone(), pipeline.into());
    }

    pub fn get_or_compile(
        &self,
        path: &Path,
        files: &SourceFileMap,
        extensions: &Extensions,
    ) -> Result<Arc<Pipeline>, PipelineError> {
        let mut compiled = self.0.lock();
        if !compiled.contains_key(path) {
            compiled.insert(path.into(), Pipeline::compile_source(path, files, extensions)?.into());
        }
        Ok(compiled[path].clone())
    }
}
