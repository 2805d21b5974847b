//! Parses DOT statements.

use std::collections::HashMap;

use forkcast_analysis::normalize_nfc;
use forkcast_core::Text;

use super::{
    Attribute, Attributes, Dot, DotEdge, DotNode, MAX_SOURCE_BYTES,
    lexer::{DotToken, Lexer, ParseResult, build_syntax_error},
};
use crate::{
    diagnostic::{Diagnostic, Span},
    names,
};

const MAX_NODES: usize = 100_000;
const MAX_EDGES: usize = 500_000;
/// Both attribute limits apply after defaults are expanded, because expansion lets a small file consume much memory or
/// time.
const MAX_ATTRIBUTES: usize = 2_000_000;
const MAX_ATTRIBUTE_BYTES: usize = 64 << 20;
const MAX_NESTING: usize = 64;

const QUOTING_FIX: &str = "write `key=\"value\"`, with any quote inside the value as `\\\"`";

pub fn parse_dot(source: &str) -> ParseResult<Dot> {
    check_limit(source.len(), MAX_SOURCE_BYTES, "bytes", Span::default())?;
    let mut parser = DotParser {
        tokens: Lexer::new(source),
        dot: Dot::default(),
        node_indices: HashMap::new(),
        attribute_count: 0,
        attribute_bytes: 0,
    };
    parser.parse_file()?;
    Ok(parser.dot)
}

fn check_limit(count: usize, limit: usize, unit: &str, span: Span) -> ParseResult<()> {
    if count <= limit {
        return Ok(());
    }
    let diagnostic = Diagnostic::error("limit", format!("the pipeline has more than {limit} {unit}"));
    Err(Box::new(diagnostic.with_fix("split it into child pipelines").with_span(span)))
}

struct DotParser<'a> {
    tokens: Lexer<'a>,
    dot: Dot,
    node_indices: HashMap<Text, usize>,
    attribute_count: usize,
    attribute_bytes: usize,
}

/// The attributes, defaults and member nodes of a graph or subgraph block.
#[derive(Default)]
struct BlockScope {
    depth: usize,
    attributes: Attributes,
    node_defaults: Attributes,
    edge_defaults: Attributes,
    members: Vec<usize>,
}

/// One side of `->`: a node, or all nodes of a subgraph.
struct EdgeEndpoint {
    nodes: Vec<usize>,
    span: Span,
}

impl<'a> DotParser<'a> {
    fn parse_file(&mut self) -> ParseResult<()> {
        const FIX: &str = "a pipeline is one `digraph name { … }`";
        match self.tokens.parse_name()? {
            Some(word) if word.is_keyword("digraph") => {}
            Some(word) => {
                return Err(build_syntax_error(
                    word.span,
                    format!("expected `digraph`, found `{:.30}`", word.text),
                    FIX,
                ));
            }
            None => return Err(self.tokens.build_expected_error("`digraph`", FIX)),
        }
        self.dot.name = self.tokens.parse_name()?.map(|word| word.text.into()).unwrap_or_default();
        let mut scope = BlockScope::default();
        self.parse_block(&mut scope)?;
        self.dot.attributes = scope.attributes;
        self.tokens.consume_symbol(";");
        if self.tokens.peek_remaining_input().is_empty() {
            Ok(())
        } else {
            Err(self.tokens.build_expected_error("the end of the file", FIX))
        }
    }

    fn parse_block(&mut self, scope: &mut BlockScope) -> ParseResult<()> {
        let opening = self.tokens.get_current_span();
        if !self.tokens.consume_symbol("{") {
            return Err(self.tokens.build_expected_error("`{`", "put a name with spaces in quotes"));
        }
        while !self.tokens.consume_symbol("}") {
            if self.tokens.peek_remaining_input().is_empty() {
                return Err(build_syntax_error(opening, "this `{` is never closed", "add the missing `}`"));
            }
            if !self.tokens.consume_symbol(";") && !self.tokens.consume_symbol(",") {
                self.parse_statement(scope)?;
            }
        }
        Ok(())
    }

    fn parse_statement(&mut self, scope: &mut BlockScope) -> ParseResult<()> {
        let word = self.tokens.parse_name()?;
        let is_keyword = |keyword| word.as_ref().is_some_and(|word| word.is_keyword(keyword));
        if is_keyword("graph") || is_keyword("node") || is_keyword("edge") {
            if !self.tokens.peek_remaining_input().starts_with('[') {
                return Err(self
                    .tokens
                    .build_expected_error("`[`", "`graph`, `node` and `edge` are keywords: quote such an id"));
            }
            let mut attributes = if is_keyword("graph") {
                self.parse_attribute_lists(normalize_name)?
            } else {
                self.parse_attribute_lists(normalize_attribute_key)?
            };
            for attribute in attributes.0.values_mut() {
                attribute.inherited = !is_keyword("graph");
            }
            match (is_keyword("node"), is_keyword("edge")) {
                (true, _) => scope.node_defaults.merge_from(&attributes),
                (_, true) => scope.edge_defaults.merge_from(&attributes),
                _ => scope.attributes.merge_from(&attributes),
            }
            return Ok(());
        }
        if let Some(key) = word.as_ref().filter(|_| self.tokens.peek_remaining_input().starts_with('=')) {
            return self.parse_assignment(key, normalize_name, &mut scope.attributes);
        }
        let is_node = word.is_some() && !is_keyword("subgraph");
        let first = self.parse_endpoint(word, scope)?;
        if self.tokens.peek_remaining_input().starts_with("->") {
            self.parse_edges(first, scope)
        } else if is_node {
            self.parse_node_declaration(first.nodes[0], first.span, scope)
        } else {
            Ok(())
        }
    }

    fn parse_endpoint(&mut self, word: Option<DotToken<'a>>, scope: &mut BlockScope) -> ParseResult<EdgeEndpoint> {
        match word {
            Some(word) if word.is_keyword("subgraph") => {
                self.tokens.parse_name()?;
                self.parse_subgraph(scope)
            }
            Some(word) => {
                // A port only affects where a drawing attaches the edge, so it is skipped.
                while self.tokens.consume_symbol(":") {
                    self.tokens.parse_name()?;
                }
                Ok(EdgeEndpoint { nodes: vec![self.get_or_insert_node(&word, scope)?], span: word.span })
            }
            None if self.tokens.peek_remaining_input().starts_with('{') => self.parse_subgraph(scope),
            None => Err(self.tokens.build_expected_error("a node's id", "write `id [key=\"value\"]` or `from -> to`")),
        }
    }

    fn parse_subgraph(&mut self, outer: &mut BlockScope) -> ParseResult<EdgeEndpoint> {
        let span = self.tokens.get_current_span();
        check_limit(outer.depth + 1, MAX_NESTING, "levels of subgraphs", span)?;
        self.count_attribute_copies(1, (outer.node_defaults.0.len() + outer.edge_defaults.0.len(), 0), span)?;
        let mut scope = BlockScope {
            depth: outer.depth + 1,
            node_defaults: outer.node_defaults.clone(),
            edge_defaults: outer.edge_defaults.clone(),
            ..BlockScope::default()
        };
        self.parse_block(&mut scope)?;
        let mut seen = std::collections::HashSet::new();
        scope.members.retain(|&member| seen.insert(member));
        if let Some(class) =
            scope.attributes.get("label").map(derive_class_from_label).filter(|class| !class.is_empty())
        {
            self.count_attribute_copies(scope.members.len(), (1, class.len()), span)?;
            for &member in &scope.members {
                self.dot.nodes[member].subgraph_classes.push(class.clone());
            }
        }
        outer.members.extend(&scope.members);
        self.dot.subgraphs.push(scope.attributes);
        Ok(EdgeEndpoint { nodes: scope.members, span })
    }

    fn get_or_insert_node(&mut self, word: &DotToken<'_>, scope: &mut BlockScope) -> ParseResult<usize> {
        let id = normalize_name(&word.text);
        if let Some(&node_index) = self.node_indices.get(&id) {
            return Ok(node_index);
        }
        let node_index = self.dot.nodes.len();
        check_limit(node_index + 1, MAX_NODES, "nodes", word.span)?;
        self.count_attribute_copies(1, measure_attributes(&scope.node_defaults), word.span)?;
        self.node_indices.insert(id.clone(), node_index);
        let attributes = scope.node_defaults.clone();
        self.dot.nodes.push(DotNode {
            id,
            attributes,
            subgraph_classes: Vec::new(),
            undeclared: true,
            span: word.span,
        });
        scope.members.push(node_index);
        Ok(node_index)
    }

    fn parse_node_declaration(&mut self, node_index: usize, span: Span, scope: &mut BlockScope) -> ParseResult<()> {
        let mut attributes = self.parse_attribute_lists(normalize_attribute_key)?;
        self.count_attribute_copies(1, measure_attributes(&attributes), span)?;
        let node = &mut self.dot.nodes[node_index];
        let mut inherited = (0, 0);
        if std::mem::take(&mut node.undeclared) && node.span != span {
            node.span = span;
            node.attributes.merge_from(&scope.node_defaults);
            inherited = measure_attributes(&scope.node_defaults);
        }
        if node.attributes.0.is_empty() {
            std::mem::swap(&mut node.attributes, &mut attributes);
        }
        node.attributes.0.extend(attributes.0);
        scope.members.push(node_index);
        self.count_attribute_copies(1, inherited, span)
    }

    fn parse_edges(&mut self, first: EdgeEndpoint, scope: &mut BlockScope) -> ParseResult<()> {
        let mut endpoints = vec![first];
        while self.tokens.consume_symbol("->") {
            let word = self.tokens.parse_name()?;
            endpoints.push(self.parse_endpoint(word, scope)?);
        }
        let mut attributes = scope.edge_defaults.clone();
        attributes.0.extend(self.parse_attribute_lists(normalize_attribute_key)?.0);
        for pair in endpoints.windows(2) {
            let span = Span { start: pair[0].span.start, end: pair[1].span.end };
            let count = pair[0].nodes.len() * pair[1].nodes.len();
            check_limit(self.dot.edges.len() + count, MAX_EDGES, "edges", span)?;
            self.count_attribute_copies(count.max(1), measure_attributes(&attributes), span)?;
            for &from in &pair[0].nodes {
                for &to in &pair[1].nodes {
                    let (from, to) = (self.dot.nodes[from].id.clone(), self.dot.nodes[to].id.clone());
                    self.dot.edges.push(DotEdge { from, to, attributes: attributes.clone(), span });
                }
            }
        }
        Ok(())
    }

    fn parse_attribute_lists(&mut self, normalize_key: fn(&str) -> Text) -> ParseResult<Attributes> {
        let mut attributes = Attributes::default();
        while self.tokens.consume_symbol("[") {
            while !self.tokens.consume_symbol("]") {
                if !self.tokens.consume_symbol(",") && !self.tokens.consume_symbol(";") {
                    let key = self
                        .tokens
                        .parse_name()?
                        .ok_or_else(|| self.tokens.build_expected_error("a key or `]`", QUOTING_FIX))?;
                    self.parse_assignment(&key, normalize_key, &mut attributes)?;
                }
            }
        }
        Ok(attributes)
    }

    fn parse_assignment(
        &mut self,
        key: &DotToken<'_>,
        normalize_key: fn(&str) -> Text,
        attributes: &mut Attributes,
    ) -> ParseResult<()> {
        if self.tokens.peek_remaining_input().starts_with("->") {
            return Err(build_syntax_error(key.span, "an edge starts inside `[…]`", "add the missing `]` before it"));
        }
        if !self.tokens.consume_symbol("=") {
            let fix = format!("{QUOTING_FIX}; or add a missing `]` before it");
            return Err(build_syntax_error(key.span, format!("expected `=` after `{:.30}`", key.text), &fix));
        }
        let value =
            self.tokens.parse_value()?.ok_or_else(|| self.tokens.build_expected_error("a value", QUOTING_FIX))?;
        let span = Span { start: key.span.start, end: value.span.end };
        attributes.0.insert(normalize_key(&key.text), Attribute { value: value.text.into(), span, inherited: false });
        check_limit(attributes.0.len(), MAX_ATTRIBUTES, "attributes", span)
    }

    fn count_attribute_copies(&mut self, copies: usize, (count, bytes): (usize, usize), span: Span) -> ParseResult<()> {
        self.attribute_count += copies * count;
        self.attribute_bytes += copies * bytes;
        check_limit(self.attribute_count, MAX_ATTRIBUTES, "attributes, with defaults applied", span)?;
        check_limit(self.attribute_bytes, MAX_ATTRIBUTE_BYTES, "bytes of attributes, with defaults applied", span)
    }
}

/// Returns the number of `attributes` and their total size in bytes.
fn measure_attributes(attributes: &Attributes) -> (usize, usize) {
    (attributes.0.len(), attributes.0.iter().map(|(key, attribute)| key.len() + attribute.value.len()).sum())
}

fn normalize_name(name: &str) -> Text {
    normalize_nfc(name).into()
}

/// Lowercases a supported attribute key, so `Prompt` becomes `prompt`. Not applied to graph attributes, where `MODEL`
/// may be the default for a user-defined `$MODEL`.
fn normalize_attribute_key(key: &str) -> Text {
    let lower = key.contains(|c: char| c.is_ascii_uppercase()).then(|| key.to_ascii_lowercase());
    lower.filter(|lower| names::is_supported(lower)).map_or_else(|| normalize_name(key), Text::from)
}

fn derive_class_from_label(label: &str) -> Text {
    let lowered = label.trim().to_lowercase().replace(' ', "-");
    normalize_nfc(&lowered).chars().filter(|&c| c.is_alphanumeric() || c == '-').collect::<String>().into()
}
