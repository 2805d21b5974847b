//! Pipeline diagnostics and their rendering.

use std::{collections::HashSet, ops::Range};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;

/// Maximum number of diagnostics that [`render_diagnostics`] shows.
const MAX_RENDERED: usize = 100;
const MAX_DIAGNOSTICS: usize = 1000;

/// A byte range in the source. `0..0` for an element that a transform added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    Info,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub rule: &'static str,
    pub severity: Severity,
    pub message: String,
    pub fix: Option<String>,
    pub span: Option<Span>,
    pub node: Option<String>,
    /// The ids of the edge's source and target nodes.
    pub edge: Option<(String, String)>,
}

impl Diagnostic {
    pub fn new(severity: Severity, rule: &'static str, message: impl Into<String>) -> Self {
        Self { rule, severity, message: message.into(), fix: None, span: None, node: None, edge: None }
    }

    pub fn error(rule: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, rule, message)
    }

    pub fn warning(rule: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, rule, message)
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn with_span(self, span: Span) -> Self {
        Self { span: (span != Span::default()).then_some(span), ..self }
    }

    pub fn with_node(self, id: &str) -> Self {
        Self { node: Some(id.into()), ..self }
    }

    pub fn with_edge(self, from: &str, to: &str) -> Self {
        Self { edge: Some((from.into(), to.into())), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Collects up to `MAX_DIAGNOSTICS` diagnostics. Drops duplicates, because every node that inherits an invalid
/// attribute reports it.
#[derive(Default)]
pub(crate) struct DiagnosticCollector {
    diagnostics: Vec<Diagnostic>,
    reported: HashSet<(Span, String)>,
    visited_spans: HashSet<Span>,
    has_error: bool,
}

impl DiagnosticCollector {
    pub fn push_diagnostic(&mut self, diagnostic: Diagnostic) {
        // The first error is recorded even when the collector is full of warnings, because it rejects the pipeline.
        let has_capacity = !self.is_full() || (diagnostic.is_error() && !self.has_error);
        if has_capacity && diagnostic.span.is_none_or(|span| self.reported.insert((span, diagnostic.message.clone()))) {
            self.has_error |= diagnostic.is_error();
            self.diagnostics.push(diagnostic);
        }
    }

    pub fn push_diagnostics(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        for diagnostic in diagnostics {
            self.push_diagnostic(diagnostic);
        }
    }

    fn is_full(&self) -> bool {
        self.diagnostics.len() >= MAX_DIAGNOSTICS
    }

    /// Whether to build an expensive warning for `span`. Returns false if the collector is full or `span`, which
    /// several elements may inherit, was already checked.
    pub fn should_report(&mut self, span: Span) -> bool {
        !self.is_full() && (span == Span::default() || self.visited_spans.insert(span))
    }

    /// Returns the diagnostics sorted by severity, errors first, then by source position.
    pub fn into_sorted(mut self) -> Vec<Diagnostic> {
        if self.is_full() {
            let warning = Diagnostic::warning("limit", format!("checking stopped after {MAX_DIAGNOSTICS} findings"));
            self.diagnostics.push(warning.with_fix("correct these, and check again"));
        }
        self.diagnostics.sort_by_key(|diagnostic| (diagnostic.severity, diagnostic.span));
        self.diagnostics
    }
}

/// Renders `diagnostics` in compiler style, each with its line of `source`.
pub fn render_diagnostics(diagnostics: &[Diagnostic], file_name: &str, source: &str, colour: bool) -> String {
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    let mut text = String::new();
    for diagnostic in diagnostics.iter().take(MAX_RENDERED) {
        text += &renderer.render(&[build_annotation_group(diagnostic, file_name, source)]);
        text += "\n\n";
    }
    if diagnostics.len() > MAX_RENDERED {
        text += &format!("and {} more in {file_name}\n", diagnostics.len() - MAX_RENDERED);
    }
    text
}

fn build_annotation_group<'a>(diagnostic: &'a Diagnostic, file_name: &'a str, source: &'a str) -> Group<'a> {
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Info => Level::INFO,
    };
    let group = Group::with_title(level.primary_title(&diagnostic.message).id(diagnostic.rule));
    let group = match diagnostic.span.and_then(|span| extract_source_line(span, source)) {
        Some((line, text, highlight)) => group.element(
            Snippet::source(text).line_start(line).path(file_name).annotation(AnnotationKind::Primary.span(highlight)),
        ),
        None => group.element(annotate_snippets::Origin::path(file_name)),
    };
    group.elements(diagnostic.fix.iter().map(|fix| Level::HELP.message(fix)))
}

/// Returns the number and text of the line where `span` starts, and the range of that line that `span` covers.
fn extract_source_line(span: Span, source: &str) -> Option<(usize, &str, Range<usize>)> {
    let highlight = source.get(span.start..span.end)?.lines().next().unwrap_or_default();
    let before = &source[..span.start];
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line_end = source[span.start..].find('\n').map_or(source.len(), |length| span.start + length);
    let column = span.start - line_start;
    Some((before.matches('\n').count() + 1, &source[line_start..line_end], column..column + highlight.len()))
}
