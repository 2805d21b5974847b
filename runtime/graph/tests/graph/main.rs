//! Tests named `spec_11_…` follow the checklist in section 11 of the Attractor specification.

mod commands;
mod conditions;
mod lints;
mod manual;
mod parsing;
mod properties;
mod routing;
mod settings;
mod verdicts;

use forkcast_graph::{Context, Extensions, Graph, LoadResult, Node, load_pipeline};

fn load_with_extensions(source: &str, extensions: &Extensions) -> LoadResult {
    let mut read = |path: &str| if path == "plan.md" { Ok("\u{feff}Plan\r\nit".into()) } else { Err("no such file") };
    load_pipeline(source, &mut read, extensions)
}

/// Loads a digraph whose statements are `body`. The `start` and `exit` nodes are recognized by id.
fn load_body(body: &str) -> LoadResult {
    load_with_extensions(&format!("digraph test {{ {body} }}"), &Extensions::default())
}

#[track_caller]
fn load_graph(body: &str) -> Graph {
    let LoadResult { graph, diagnostics } = load_body(body);
    graph.unwrap_or_else(|| panic!("{diagnostics:#?}"))
}

fn get_node<'a>(graph: &'a Graph, id: &str) -> &'a Node {
    &graph[graph.find_node(id).unwrap()]
}

fn build_context(pairs: &[(&str, &str)]) -> Context {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}
