//! Builds a [`Graph`] from a [`Dot`]. Every attribute is parsed here, once.

mod attribute_reader;
mod gate;
mod kind;
mod node;
mod settings;

use std::{
    borrow::Cow,
    cell::LazyCell,
    collections::{HashMap, HashSet},
};

use attribute_reader::{AttributeOwner, AttributeReader};
use forkcast_analysis::normalize_nfc;
use forkcast_core::{Text, find_closest_match};

use self::settings::{AgentSettings, FailurePolicy, ModelName};
use crate::{
    Condition, Diagnostic, Dot, DotEdge, Edge, FeedbackEdge, Graph, NodeId, Span, condition,
    diagnostic::DiagnosticCollector, names, template, topology,
};

const DEFAULT_MAX_VISITS: u32 = 100;
const MAX_ID_BYTES: usize = 200;
/// Limit on regexes per pipeline. Each may take up to 1 MiB when compiled.
const MAX_PATTERNS: usize = 256;
/// Limit on typo suggestions per pipeline. Each one scans every node id.
const MAX_SUGGESTIONS: usize = 20;

/// Graph-level defaults, caches and counters used while building nodes and edges.
struct BuildContext<'a> {
    handler_types: &'a [String],
    by_id: HashMap<Text, NodeId>,
    model: ModelName,
    recovery: FailurePolicy,
    agent: AgentSettings,
    max_visits: u32,
    child_dot_file: Option<Text>,
    child_workdir: Option<Text>,
    conditions: HashMap<Text, Condition>,
    pattern_count: usize,
    suggestion_count: usize,
}

/// Builds the graph for `dot`. Returns `None` after an error that leaves no graph to lint.
pub fn build_graph(dot: &Dot, handler_types: &[String], diagnostics: &mut DiagnosticCollector) -> Option<Graph> {
    let by_id = build_node_index(dot, diagnostics)?;
    let types = kind::resolve_node_types(&dot.nodes, handler_types);
    let start = check_start_and_exit(dot, &types, diagnostics);
    for attributes in &dot.subgraphs {
        AttributeReader::new(AttributeOwner::Graph, Span::default(), attributes, diagnostics)
            .warn_unread_attributes("a subgraph", |_| false);
    }
    let reader = &mut AttributeReader::new(AttributeOwner::Graph, Span::default(), &dot.attributes, diagnostics);
    let mut build_context = BuildContext {
        handler_types,
        by_id,
        model: ModelName { model: reader.read_name(names::MODEL), provider: reader.read_name(names::PROVIDER) },
        recovery: FailurePolicy::default().with_overrides(reader, &["default_max_retries", "default_max_retry"]),
        agent: AgentSettings::default().with_overrides(reader),
        max_visits: reader.read_positive_integer(&["max_node_visits"]).unwrap_or(DEFAULT_MAX_VISITS),
        child_dot_file: reader.read_text(names::DOT_FILE),
        child_workdir: reader.read_text(names::WORKDIR),
        conditions: HashMap::new(),
        pattern_count: 0,
        suggestion_count: 0,
    };
    let mut graph = build_empty_graph(dot, reader, &mut build_context);
    let nodes = dot.nodes.iter().zip(types);
    graph.nodes = nodes
        .map(|(element, node_type)| node::build_node(element, node_type, &mut build_context, diagnostics))
        .collect();
    for element in &dot.edges {
        add_edge(&mut graph, element, &mut build_context, diagnostics);
    }
    graph.start = start?;
    topology::build_topology(&mut graph, build_context.by_id)
        .map_err(|error| diagnostics.push_diagnostic(*error))
        .ok()?;
    Some(graph)
}

/// Returns a graph with the graph-level settings of `dot` and no nodes or edges.
fn build_empty_graph(dot: &Dot, reader: &mut AttributeReader, build_context: &mut BuildContext) -> Graph {
    reader.find_attribute(&["model_stylesheet"]);
    let mut graph = Graph {
        name: dot.name.clone(),
        goal: reader.read_text(&["goal"]).unwrap_or_default(),
        label: reader.read_text(&["label"]).unwrap_or_default(),
        mode: reader.read_keyword(&["mode"]).unwrap_or_default(),
        caps: settings::read_caps(reader),
        settings: settings::read_call_settings(reader, &ModelName::default()),
        default_fidelity: settings::read_fidelity(reader, &["default_fidelity", "context_fidelity_default"])
            .unwrap_or_default(),
        resume_fidelity: settings::read_fidelity(reader, &["resume_fidelity"]),
        default_thread: reader.read_text(&["default_thread_id", "default_thread", "context_thread_default"]),
        retry_target: build_context.resolve_target(reader, "retry_target"),
        fallback_retry_target: build_context.resolve_target(reader, "fallback_retry_target"),
        attributes: dot.attributes.to_value_map(),
        parameters: Default::default(),
        nodes: Vec::new(),
        edges: Vec::with_capacity(dot.edges.len()),
        feedback: Vec::new(),
        start: NodeId(0),
        topology: Default::default(),
    };
    let custom_attributes = reader.list_unread_attributes().into_iter().filter(|(key, _)| !names::is_supported(key));
    graph.parameters = custom_attributes.map(|(key, attribute)| (key.clone(), attribute.value.clone())).collect();
    let variables = LazyCell::new(|| collect_variable_names(dot));
    reader.warn_unread_attributes("the graph", |key| graph.parameters.contains_key(key) && variables.contains(key));
    graph
}

/// Returns each `$name` that the pipeline references, both in full and as its first dotted segment.
fn collect_variable_names(dot: &Dot) -> HashSet<Cow<'_, str>> {
    let attributes = dot.nodes.iter().map(|node| &node.attributes).chain([&dot.attributes]);
    let mut seen = HashSet::new();
    let texts = attributes
        .flat_map(|attribute_map| attribute_map.0.values())
        .map(|attribute| &*attribute.value)
        .filter(|text| seen.insert(text.as_ptr()));
    let names = texts.flat_map(template::find_variable_names).map(|name| name.strip_prefix("graph.").unwrap_or(name));
    names.flat_map(|name| [name, name.split('.').next().unwrap_or(name)]).map(normalize_nfc).collect()
}

fn build_node_index(dot: &Dot, diagnostics: &mut DiagnosticCollector) -> Option<HashMap<Text, NodeId>> {
    let (mut by_id, mut are_ids_valid) = (HashMap::with_capacity(dot.nodes.len()), true);
    for (position, node) in (0..).zip(&dot.nodes) {
        let id = &*node.id;
        let is_unsafe = |c: char| c.is_control() || c == '/' || c == '\\';
        if matches!(id, "" | "." | "..") || id.len() > MAX_ID_BYTES || id.contains(is_unsafe) {
            let truncated_id = format!("{id:.60}");
            let error =
                Diagnostic::error("node_id", format!("the id {truncated_id:?} cannot name the node's directory"));
            let fix = format!("use 1 to {MAX_ID_BYTES} bytes with no slash; put other text in `label`");
            diagnostics.push_diagnostic(error.with_fix(fix).with_node(id).with_span(node.span));
            are_ids_valid = false;
        }
        if by_id.insert(node.id.clone(), NodeId(position)).is_some() {
            let error = Diagnostic::error("node_id", format!("two nodes have the id `{}`", node.id));
            diagnostics.push_diagnostic(error.with_fix("make the transform add it once").with_node(&node.id));
        }
    }
    are_ids_valid.then_some(by_id)
}

fn check_start_and_exit(dot: &Dot, types: &[&str], diagnostics: &mut DiagnosticCollector) -> Option<NodeId> {
    if !types.contains(&"exit") {
        let error = Diagnostic::error("terminal_node", "the pipeline has no exit node");
        diagnostics.push_diagnostic(error.with_fix("add `exit [shape=Msquare]` and an edge to it"));
    }
    let mut starts = (0..types.len()).filter(|&position| types[position] == "start");
    let Some(start) = starts.next() else {
        let error = Diagnostic::error("start_node", "the pipeline has no start node");
        diagnostics.push_diagnostic(error.with_fix("add `start [shape=Mdiamond]` and an edge from it"));
        return None;
    };
    for other in starts.map(|position| &dot.nodes[position]) {
        let message = format!("`{}` is a second start node, after `{}`", other.id, dot.nodes[start].id);
        diagnostics.push_diagnostic(
            Diagnostic::error("start_node", message).with_fix("keep one").with_node(&other.id).with_span(other.span),
        );
    }
    Some(NodeId(start as u32))
}

fn add_edge(
    graph: &mut Graph,
    dot_edge: &DotEdge,
    build_context: &mut BuildContext,
    diagnostics: &mut DiagnosticCollector,
) {
    let span = dot_edge.span;
    let reader = &mut AttributeReader::new(
        AttributeOwner::Edge(&dot_edge.from, &dot_edge.to),
        span,
        &dot_edge.attributes,
        diagnostics,
    );
    let (Some(&from), Some(&to)) = (build_context.by_id.get(&dot_edge.from), build_context.by_id.get(&dot_edge.to))
    else {
        let message = format!("the edge `{} -> {}` has an end that is no node", dot_edge.from, dot_edge.to);
        return reader.report_diagnostic(
            Diagnostic::error("edge_target_exists", message).with_fix("make the transform add the node"),
        );
    };
    if reader.read_bool("feedback") == Some(true) {
        let is_bidirectional = reader.read_text(&["dir"]).is_some_and(|dir| dir.eq_ignore_ascii_case("both"));
        graph.feedback.push(FeedbackEdge { from, to, is_bidirectional, span });
        return reader.warn_unread_attributes("a feedback edge", |_| false);
    }
    graph.edges.push(Edge {
        from,
        to,
        label: reader.read_text(&["label"]),
        condition: build_context.parse_condition(reader, "condition"),
        weight: reader.parse_with(&["weight"], "a whole number", parse_weight).unwrap_or(0),
        fidelity: settings::read_fidelity(reader, &["fidelity"]),
        thread_id: reader.read_text(&["thread_id"]),
        loop_restart: reader.read_bool("loop_restart").unwrap_or(false),
        free_text: reader.read_bool("freeform").unwrap_or(false),
        span,
    });
    reader.warn_unread_attributes("an edge", |_| false);
}

impl BuildContext<'_> {
    fn resolve_target(&mut self, reader: &mut AttributeReader, name: &str) -> Option<NodeId> {
        let (_, attribute) = reader.find_attribute(&[name])?;
        let id = normalize_nfc(attribute.value.trim());
        let target = self.by_id.get(&*id).copied();
        if target.is_none() {
            self.suggestion_count += 1;
            let ids = self.by_id.keys().map(|id| &**id).take_while(|_| self.suggestion_count <= MAX_SUGGESTIONS);
            let fix =
                find_closest_match(&id, ids).map_or("give a node's id".into(), |id| format!("did you mean `{id}`?"));
            let warning =
                Diagnostic::warning("retry_target_exists", format!("`{name}` names `{id:.60}`, which is no node"));
            reader.report_diagnostic(warning.with_fix(fix).with_span(attribute.span));
        }
        target
    }

    fn parse_condition(&mut self, reader: &mut AttributeReader, name: &str) -> Option<Condition> {
        let (_, attribute) = reader.find_attribute(&[name])?;
        if let Some(cached) = self.conditions.get(&attribute.value) {
            return Some(cached.clone());
        }
        if self.pattern_count > MAX_PATTERNS {
            return None;
        }
        let report = |cause: &_| {
            let error = Diagnostic::error("condition_syntax", format!("in this condition, {cause}"));
            let fix = "a clause is a key, one of = != < <= > >= contains matches, and a value";
            reader.report_diagnostic(error.with_fix(fix).with_span(attribute.span));
        };
        let parsed = Condition::parse_expression(&attribute.value).inspect_err(report);
        // A rejected condition may have compiled its patterns before failing, so they count towards the limit.
        let estimate_pattern_count = |_| attribute.value.matches("matches").take(condition::MAX_PATTERNS).count();
        self.pattern_count += parsed.as_ref().map_or_else(estimate_pattern_count, Condition::count_patterns);
        if self.pattern_count > MAX_PATTERNS {
            let error = Diagnostic::error("limit", format!("the pipeline has more than {MAX_PATTERNS} patterns"));
            reader.report_diagnostic(error.with_fix("compare with `=` or `contains`").with_span(attribute.span));
        }
        let condition = parsed.ok()?;
        self.conditions.insert(attribute.value.clone(), condition.clone());
        Some(condition)
    }
}

/// Parses a whole number, which other engines may write as `2.0`.
fn parse_weight(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}
