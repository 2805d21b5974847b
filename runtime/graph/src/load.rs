//! Loads pipeline source into a validated graph: parse, transform, build, lint.

use std::{collections::HashMap, fmt::Display, sync::Arc};

use forkcast_core::{Text, strip_bom};

use crate::{
    Diagnostic, Dot, Graph, build, diagnostic::DiagnosticCollector, dot::MAX_SOURCE_BYTES, lint, names, stylesheet,
};

const MAX_INCLUDED_BYTES: usize = 256 << 20;

/// Why an `@file` include cannot be used. `E` is the error of the caller's `read` function.
#[derive(Debug, thiserror::Error)]
enum IncludeError<E> {
    #[error("{0}")]
    Unreadable(E),
    #[error("it is empty")]
    Empty,
    #[error("it has more than {MAX_SOURCE_BYTES} bytes")]
    TooLarge,
    #[error("the included files have more than {} MiB together", MAX_INCLUDED_BYTES >> 20)]
    TotalTooLarge,
}

/// Edits a pipeline after its stylesheet is applied and before it is checked.
pub trait Transform: Send + Sync {
    fn apply(&self, dot: &mut Dot);
}

/// A user-defined check. An error diagnostic rejects the pipeline.
pub trait Lint: Send + Sync {
    fn check(&self, graph: &Graph) -> Vec<Diagnostic>;
}

impl<F: Fn(&mut Dot) + Send + Sync> Transform for F {
    fn apply(&self, dot: &mut Dot) {
        self(dot);
    }
}

impl<F: Fn(&Graph) -> Vec<Diagnostic> + Send + Sync> Lint for F {
    fn check(&self, graph: &Graph) -> Vec<Diagnostic> {
        self(graph)
    }
}

/// User-defined transforms, lints and handler types, applied when a pipeline is loaded.
#[derive(Clone, Default)]
pub struct Extensions {
    /// Run in this order.
    pub transforms: Vec<Arc<dyn Transform>>,
    pub lints: Vec<Arc<dyn Lint>>,
    /// The `type` values that have a custom handler. Listing a built-in type overrides it, except for `start` and
    /// `exit`.
    pub handler_types: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct LoadResult {
    /// `None` if any diagnostic is an error.
    pub graph: Option<Graph>,
    /// Errors first, then in source order.
    pub diagnostics: Vec<Diagnostic>,
}

/// Parses and validates `source`. `read` is called once per `@file` include, with the path as written.
pub fn load_pipeline<E: Display>(
    source: &str,
    read: &mut dyn FnMut(&str) -> Result<String, E>,
    extensions: &Extensions,
) -> LoadResult {
    let mut dot = match Dot::parse(source) {
        Ok(dot) => dot,
        Err(error) => return LoadResult { graph: None, diagnostics: vec![*error] },
    };
    let mut diagnostics = DiagnosticCollector::default();
    stylesheet::apply_stylesheet(&mut dot, &mut diagnostics);
    for transform in &extensions.transforms {
        transform.apply(&mut dot);
    }
    include_files(&mut dot, read, &mut diagnostics);
    let graph = build::build_graph(&dot, &extensions.handler_types, &mut diagnostics);
    if let Some(graph) = &graph {
        lint::lint_graph(graph, &mut diagnostics);
        diagnostics.push_diagnostics(extensions.lints.iter().flat_map(|lint| lint.check(graph)));
    }
    let diagnostics = diagnostics.into_sorted();
    LoadResult { graph: graph.filter(|_| !diagnostics.iter().any(Diagnostic::is_error)), diagnostics }
}

fn include_files<E: Display>(
    dot: &mut Dot,
    read: &mut dyn FnMut(&str) -> Result<String, E>,
    diagnostics: &mut DiagnosticCollector,
) {
    let mut files: HashMap<String, Result<Text, IncludeError<E>>> = HashMap::new();
    let mut included_bytes = 0;
    let mut read = |path: &str| {
        if included_bytes > MAX_INCLUDED_BYTES {
            return Err(IncludeError::TotalTooLarge);
        }
        let text = read(path).map_err(IncludeError::Unreadable)?;
        included_bytes += text.len();
        if included_bytes > MAX_INCLUDED_BYTES {
            return Err(IncludeError::TotalTooLarge);
        }
        normalize_included_text(&text)
    };
    let is_json = |key: &str| ["schema", "extra_body"].contains(&key);
    let graph_attributes = dot.attributes.0.iter_mut().filter(|(key, _)| &***key == "goal" || is_json(key));
    let graph_attributes = graph_attributes.map(|(_, attribute)| (None, attribute));
    let prompts = dot.nodes.iter_mut().flat_map(|node| {
        let id = &node.id;
        let prompts = node.attributes.0.iter_mut().filter(|(key, _)| names::PROMPT.contains(&&***key) || is_json(key));
        prompts.map(move |(_, prompt)| (Some(id), prompt))
    });
    for (node, attribute) in graph_attributes.chain(prompts) {
        let Some(path) = attribute.value.trim().strip_prefix('@').filter(|path| is_path(path)) else { continue };
        match files.entry(path.into()).or_insert_with(|| read(path)) {
            Ok(text) => attribute.value = text.clone(),
            Err(cause) => {
                let error = Diagnostic::error("prompt_file", format!("cannot use `{path:.200}`: {cause}"))
                    .with_fix("give the file's path relative to the pipeline's directory")
                    .with_span(attribute.span);
                diagnostics.push_diagnostic(Diagnostic { node: node.map(|id| id.to_string()), ..error });
            }
        }
    }
}

/// "@alice, please review" is a prompt; "@my prompts/plan.md" is a file.
fn is_path(text: &str) -> bool {
    let has_extension = || {
        text.rsplit_once('.').is_some_and(|(_, extension)| ["md", "txt", "json"].contains(&&*extension.to_lowercase()))
    };
    !text.is_empty() && !text.contains('\n') && (!text.contains(' ') || has_extension())
}

fn normalize_included_text<E>(text: &str) -> Result<Text, IncludeError<E>> {
    let text = strip_bom(text);
    if text.len() > MAX_SOURCE_BYTES {
        Err(IncludeError::TooLarge)
    } else if text.trim().is_empty() {
        Err(IncludeError::Empty)
    } else {
        Ok(text.replace("\r\n", "\n").into())
    }
}
