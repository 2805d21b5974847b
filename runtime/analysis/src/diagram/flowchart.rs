//! A reply's flowchart as nodes, subgraphs and edges.

use std::collections::HashSet;

use forkcast_core::strip_bom;

use super::{
    reply,
    syntax::{self, EdgeStyle, FlowchartLink, FlowchartNode, Statement},
};
use crate::normalize_nfc;

const MAX_BYTES: usize = 1 << 20;
const MAX_NODES: usize = 1_000;
const MAX_EDGES: usize = 10_000;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DiagramError {
    #[error("there is no Mermaid flowchart with a node; begin one with a line such as `flowchart LR`")]
    NoFlowchart,
    #[error("line {0} of the flowchart is not valid Mermaid; check its brackets, quotes, arrows and `end`s")]
    Syntax(usize),
    #[error("the flowchart is over 1 MiB, 1,000 nodes, 10,000 edges or 64 levels of subgraphs; split it")]
    TooLarge,
}

#[derive(Default)]
pub struct Flowchart<'a> {
    /// Every occurrence of a node, in source order.
    pub nodes: Vec<FlowchartNode<'a>>,
    pub subgraphs: HashSet<&'a str>,
    pub edges: Vec<(&'a str, &'a str, EdgeStyle)>,
}

/// Prepares `reply` for [`parse_flowchart`]: Unicode NFC, no byte order mark, and `\n` line endings.
pub fn normalize_reply(reply: &str) -> Result<String, DiagramError> {
    if reply.len() > MAX_BYTES {
        return Err(DiagramError::TooLarge);
    }
    Ok(normalize_nfc(strip_bom(reply)).replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn parse_flowchart(reply: &str) -> Result<Flowchart<'_>, DiagramError> {
    let body = reply::find_flowchart_body(reply).ok_or(DiagramError::NoFlowchart)?;
    let consumed_text = |rest: &str| &body.text[..body.text.len() - rest.len()];
    let syntax_error = |rest: &str| DiagramError::Syntax(1 + consumed_text(rest).matches('\n').count());
    let (mut chart, mut edge_ids, mut input) = (Flowchart::default(), HashSet::new(), body.text);
    // The start positions of the subgraphs that are still open.
    let mut open_subgraphs = Vec::new();
    loop {
        input = input.trim_start_matches(|character: char| character.is_whitespace() || character == ';');
        let start = input;
        if reply::is_at_end(start) {
            break;
        }
        match syntax::parse_statement(&mut input) {
            Ok(Statement::Subgraph(_)) if open_subgraphs.len() == MAX_DEPTH => return Err(DiagramError::TooLarge),
            Ok(Statement::Subgraph(id)) => {
                chart.subgraphs.insert(id);
                open_subgraphs.push(start);
            }
            Ok(Statement::End) => _ = open_subgraphs.pop().ok_or_else(|| syntax_error(start))?,
            Ok(Statement::Ignored) => {}
            Ok(Statement::Chain(sources, links)) => {
                edge_ids.extend(links.iter().filter_map(|link| link.id));
                chart.add_chain(sources, links)?;
            }
            Err(_) => {
                let starts_line = consumed_text(start).trim_end_matches([' ', '\t']).ends_with('\n');
                if !body.is_fenced && starts_line && reply::is_prose(start) {
                    break;
                }
                return Err(syntax_error(start));
            }
        }
    }
    if let Some(unclosed) = open_subgraphs.pop() {
        return Err(syntax_error(unclosed));
    }
    // `e1@{ animate: true }` looks like a node.
    chart.nodes.retain(|(id, _)| !edge_ids.contains(id) && !chart.subgraphs.contains(id));
    match chart.nodes.iter().map(|(id, _)| id).collect::<HashSet<_>>().len() {
        0 => Err(DiagramError::NoFlowchart),
        1..=MAX_NODES => Ok(chart),
        _ => Err(DiagramError::TooLarge),
    }
}

impl<'a> Flowchart<'a> {
    fn add_chain(
        &mut self,
        mut sources: Vec<FlowchartNode<'a>>,
        links: Vec<FlowchartLink<'a>>,
    ) -> Result<(), DiagramError> {
        self.nodes.extend(&sources);
        for FlowchartLink { style: line, targets, .. } in links {
            if self.edges.len() + sources.len() * targets.len() > MAX_EDGES {
                return Err(DiagramError::TooLarge);
            }
            self.edges.extend(sources.iter().flat_map(|from| targets.iter().map(move |to| (from.0, to.0, line))));
            self.nodes.extend(&targets);
            sources = targets;
        }
        Ok(())
    }
}
