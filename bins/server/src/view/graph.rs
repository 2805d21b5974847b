//! Renders a run's pipeline with the visited nodes highlighted.

use std::collections::HashMap;

use forkcast_graph::Extensions;
use forkcast_journal::{JobSpec, RunId};
use forkcast_pipeline::Pipeline;
use maud::{Html, html};

use super::components::*;

/// Larger graphs are unreadable and are not rendered.
const MAX_NODES: usize = 400;
const NODE_TAG_PREFIX: &str = "<g class=\"node\" data-node=\"";

pub fn compile_run_pipeline(spec: &JobSpec, run: RunId) -> Option<Pipeline> {
    let path = spec.get_pipeline_path(spec.get_twin(run)).filter(|_| spec.kind.runs_pipelines())?;
    Pipeline::compile_source(path, &spec.files, &Extensions::default()).ok()
}

/// Renders `pipeline` as inline SVG. `states` maps each visited node to its CSS class.
pub fn render_graph(pipeline: &Pipeline, states: &HashMap<&str, String>) -> Html {
    let nodes = &pipeline.graph.nodes;
    if nodes.len() > MAX_NODES {
        return html! {};
    }
    // Remove the SVG's `<style>`, which the page's Content-Security-Policy blocks. The page's style sheet replaces it.
    let svg_source = forkcast_graph::render_svg(&pipeline.graph);
    let (opening, rest) = svg_source.split_once("<style>").unwrap_or_default();
    let mut fragments = rest.split_once("</style>").unwrap_or_default().1.split(NODE_TAG_PREFIX);
    let mut highlighted_svg = format!("{opening}{}", fragments.next().unwrap_or_default());
    for (node, fragment) in nodes.iter().zip(fragments) {
        let state = states.get(&*node.id).map(|state| format!(" reached {state}")).unwrap_or_default();
        highlighted_svg += &format!("<g class=\"node{state}\" data-node=\"{fragment}");
    }
    let body = html! {
        .card.graph {
            label.filter { input #actual-size type="checkbox"; " Actual size" }
            .canvas { (Html::from_already_escaped(highlighted_svg)) }
        }
    };
    render_section("graph", "Graph", "", body)
}
