//! Renders a pipeline as SVG.

mod layout;

use forkcast_analysis::normalize_nfc;

use self::layout::{Layout, LayoutBox, LayoutEdge};
use crate::{Graph, Node, NodeKind};

const LINE_HEIGHT: f64 = 16.0;
const LINE_COLUMNS: usize = 26;
const MAX_LINES: usize = 3;

/// Each entry is a selector, a property, a CSS variable name and its default. Each `var()` is preceded by a plain
/// declaration for viewers that do not support CSS variables.
const COLOURS: [(&str, &str, &str, &str); 13] = [
    (".paper", "fill", "background", "#ffffff"),
    (".shape", "stroke", "border", "#64748b"),
    (".shape", "fill", "node", "#f1f5f9"),
    (".shape.model", "fill", "model", "#e0e7ff"),
    (".shape.tool", "fill", "tool", "#dcfce7"),
    (".shape.human", "fill", "human", "#fef3c7"),
    (".shape.critic", "fill", "critic", "#f3e8ff"),
    ("text", "fill", "text", "#0f172a"),
    (".caption text", "fill", "caption", "#475569"),
    (".edge", "stroke", "edge", "#94a3b8"),
    (".edge.failure", "stroke", "failure", "#e57373"),
    (".edge.feedback", "stroke", "feedback", "#a855f7"),
    (".caption rect", "fill", "background", "#ffffff"),
];

struct EdgeStyle {
    class: &'static str,
    lines: Vec<String>,
    is_bidirectional: bool,
}

/// Renders `graph` as SVG. Each node is a `<g class="node" data-node="id">`, and every colour is a `--graph-*` CSS
/// variable.
pub fn render_svg(graph: &Graph) -> String {
    let labels: Vec<_> = graph.nodes.iter().map(|node| wrap_text(&node.label)).collect();
    let (links, arrows) = collect_edges(graph);
    let sizes = graph.nodes.iter().zip(&labels).map(|(node, lines)| {
        let text = estimate_text_size(lines, 7.6);
        let polygon_padding = if is_polygon(node) { 20.0 } else { 0.0 };
        LayoutBox { width: (text.width + 28.0 + polygon_padding).max(72.0), height: text.height + 20.0, ..text }
    });
    let layout = layout::compute_layout(sizes.collect(), &links, graph.start.to_index());
    let (width, height) = (layout.width.ceil(), layout.height.ceil());
    let title = escape_xml(if graph.label.is_empty() { &graph.name } else { &graph.label });
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"pipeline\" role=\"img\" aria-label=\"Pipeline {title}\" \
         width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">\n<style>{}</style>\n\
         <rect class=\"paper\" width=\"100%\" height=\"100%\"/>\n",
        render_stylesheet()
    );
    for ((arrow, (route, _)), ports) in arrows.iter().zip(&layout.routes).zip(compute_ports(&layout)) {
        svg += &render_edge(&layout, route, ports, arrow);
    }
    for (arrow, (_, label)) in arrows.iter().zip(&layout.routes).filter(|(arrow, _)| !arrow.lines.is_empty()) {
        let cell = layout.cells[*label];
        svg += &format!(
            "<g class=\"caption\"><rect {}/>{}</g>\n",
            format_rect_attributes(cell, 4.0),
            render_text(cell, &arrow.lines)
        );
    }
    for ((node, lines), &cell) in graph.nodes.iter().zip(&labels).zip(&layout.cells) {
        let (id, kind) = (escape_xml(&node.id), escape_xml(node.kind.get_type_name()));
        let (shape, text) = (render_shape(node, cell), render_text(cell, lines));
        svg += &format!("<g class=\"node\" data-node=\"{id}\"><title>{id} ({kind})</title>{shape}{text}</g>\n");
    }
    svg + "</svg>\n"
}

fn render_stylesheet() -> String {
    let colours = COLOURS.map(|(selector, property, name, colour)| {
        format!(".pipeline {selector}{{{property}:{colour};{property}:var(--graph-{name},{colour})}}")
    });
    let fixed = ".pipeline text{font-size:13px;font-family:system-ui,sans-serif;text-anchor:middle}\
        .pipeline .caption text{font-size:11px}.pipeline .shape{stroke-width:1.2}.pipeline .gate{stroke-width:3}\
        .pipeline .edge{fill:none;stroke-width:1.4;stroke-linejoin:round}.pipeline .feedback .line{stroke-dasharray:5 4}";
    colours.concat() + fixed
}

fn collect_edges(graph: &Graph) -> (Vec<LayoutEdge>, Vec<EdgeStyle>) {
    let flow_edges = graph.edges.iter().map(|edge| {
        let caption = edge.label.as_deref().or(edge.condition.as_ref().map(|condition| condition.as_str()));
        let lines = wrap_text(&caption.unwrap_or_default().replace("context.", ""));
        let is_for_failure = edge.condition.as_ref().is_some_and(|condition| condition.is_for_failure());
        let link = LayoutEdge {
            from: edge.from.to_index(),
            to: edge.to.to_index(),
            label: estimate_text_size(&lines, 6.6),
            is_downward: true,
        };
        (
            link,
            EdgeStyle { class: if is_for_failure { "edge failure" } else { "edge" }, lines, is_bidirectional: false },
        )
    });
    let feedback = graph.feedback.iter().map(|edge| {
        let link = LayoutEdge {
            from: edge.from.to_index(),
            to: edge.to.to_index(),
            label: LayoutBox::default(),
            is_downward: false,
        };
        (link, EdgeStyle { class: "edge feedback", lines: Vec::new(), is_bidirectional: edge.is_bidirectional })
    });
    flow_edges.chain(feedback).unzip()
}

/// Returns the x coordinates where each route attaches to its first and last node. Ports on one side of a node are
/// evenly spaced, in the order of the routes' next cells.
fn compute_ports(layout: &Layout) -> Vec<[f64; 2]> {
    let mut ends = Vec::new();
    for (index, (route, _)) in layout.routes.iter().enumerate() {
        for (end, node, next) in [(0, route[0], route[1]), (1, route[route.len() - 1], route[route.len() - 2])] {
            let next = layout.cells[next];
            ends.push(((node, next.row > layout.cells[node].row), next.x, index, end));
        }
    }
    ends.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let mut ports = vec![[0.0; 2]; layout.routes.len()];
    for side in ends.chunk_by(|a, b| a.0 == b.0) {
        let node = layout.cells[side[0].0.0];
        let step = ((node.width - 28.0) / side.len() as f64).min(20.0);
        for (port_index, &(_, _, index, end)) in side.iter().enumerate() {
            ports[index][end] = node.x + step * (port_index as f64 - (side.len() - 1) as f64 / 2.0);
        }
    }
    ports
}

fn render_edge(layout: &Layout, route: &[usize], ports: [f64; 2], arrow: &EdgeStyle) -> String {
    let cells: Vec<_> = route.iter().map(|&cell| layout.cells[cell]).collect();
    let (first, last) = (cells[0], cells[cells.len() - 1]);
    // 1 is downwards, -1 is upwards.
    let (start_direction, end_direction) =
        ((cells[1].y - first.y).signum(), (last.y - cells[cells.len() - 2].y).signum());
    let row_boundary = |cell: LayoutBox, side: f64| cell.y + side * layout.row_heights[cell.row] / 2.0;
    let curve = |(x0, y0): (f64, f64), (x, y): (f64, f64)| {
        format!("C{x0:.1} {0:.1} {x:.1} {0:.1} {x:.1} {y:.1}", (y0 + y) / 2.0)
    };
    let (tail, tip) = (first.y + start_direction * first.height / 2.0, last.y - end_direction * last.height / 2.0);
    let mut position = (ports[0], row_boundary(first, start_direction));
    let mut path = format!("M{:.1} {tail:.1}V{:.1}", position.0, position.1);
    if first.row == last.row {
        // Curve below the row, passing through the label if there is one.
        let turn = cells[1];
        let x = if arrow.lines.is_empty() { (ports[0] + ports[1]) / 2.0 } else { turn.x };
        path += &format!(
            "Q{0:.1} {1:.1} {x:.1} {1:.1}Q{2:.1} {1:.1} {2:.1} {3:.1}",
            ports[0],
            row_boundary(turn, -1.0) - 2.0,
            ports[1],
            position.1
        );
    } else {
        // Skip an unlabelled waypoint between two rows of nodes, to draw one smooth curve instead of two tight ones.
        for &cell in cells[1..cells.len() - 1]
            .iter()
            .filter(|cell| cell.row.is_multiple_of(2) || layout.row_heights[cell.row] > 0.0)
        {
            path += &format!(
                "{}V{:.1}",
                curve(position, (cell.x, row_boundary(cell, -start_direction))),
                row_boundary(cell, start_direction)
            );
            position = (cell.x, row_boundary(cell, start_direction));
        }
        path += &curve(position, (ports[1], row_boundary(last, -end_direction) - end_direction * 5.0));
    }
    let arrowhead = |x: f64, y: f64, direction: f64| {
        format!("M{:.1} {:.1}l4 {2}l4 {3}", x - 4.0, y - direction * 7.0, direction * 6.0, direction * -6.0)
    };
    let arrowheads = arrowhead(ports[1], tip, end_direction)
        + &if arrow.is_bidirectional { arrowhead(ports[0], tail, -start_direction) } else { String::new() };
    format!("<g class=\"{}\"><path class=\"line\" d=\"{path}V{tip:.1}\"/><path d=\"{arrowheads}\"/></g>\n", arrow.class)
}

fn is_polygon(node: &Node) -> bool {
    node.is_diamond()
        || matches!(
            node.kind,
            NodeKind::Tool { .. } | NodeKind::Human { .. } | NodeKind::Parallel { .. } | NodeKind::FanIn
        )
}

fn render_shape(node: &Node, cell: LayoutBox) -> String {
    let colour = match node.kind {
        NodeKind::Critic { .. } => " critic",
        NodeKind::Tool { .. } => " tool",
        NodeKind::Human { .. } => " human",
        _ if node.calls_model() => " model",
        _ => "",
    };
    let class = format!("class=\"shape{colour}{}\"", if node.goal_gate { " gate" } else { "" });
    if !is_polygon(node) {
        let radius = if matches!(node.kind, NodeKind::Start | NodeKind::Exit) { cell.height / 2.0 } else { 6.0 };
        return format!("<rect {class} {}/>", format_rect_attributes(cell, radius));
    }
    // The inset of each side at the top, the middle and the bottom.
    let (left, right) = match node.kind {
        NodeKind::Tool { .. } => ([12.0, 6.0, 0.0], [0.0, 6.0, 12.0]),
        NodeKind::Parallel { .. } => ([14.0, 7.0, 0.0], [14.0, 7.0, 0.0]),
        NodeKind::FanIn => ([0.0, 7.0, 14.0], [0.0, 7.0, 14.0]),
        _ => ([14.0, 0.0, 14.0], [14.0, 0.0, 14.0]),
    };
    let point = |side: f64, inset: f64, level: usize| {
        format!(
            "{:.1},{:.1}",
            cell.x + side * (cell.width / 2.0 - inset),
            cell.y + (level as f64 - 1.0) * cell.height / 2.0
        )
    };
    let points = [
        [0, 1, 2].map(|level| point(-1.0, left[level], level)),
        [2, 1, 0].map(|level| point(1.0, right[level], level)),
    ];
    format!("<polygon {class} points=\"{}\"/>", points.concat().join(" "))
}

fn format_rect_attributes(LayoutBox { x, y, width, height, .. }: LayoutBox, radius: f64) -> String {
    let (left, top) = (x - width / 2.0, y - height / 2.0);
    format!("x=\"{left:.1}\" y=\"{top:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" rx=\"{radius}\"")
}

fn render_text(cell: LayoutBox, lines: &[String]) -> String {
    let first_baseline = cell.y - (lines.len() as f64 - 1.0) * LINE_HEIGHT / 2.0 + 4.0;
    let line = |(line_index, line): (usize, &String)| {
        format!(
            "<text x=\"{:.1}\" y=\"{:.1}\">{}</text>",
            cell.x,
            first_baseline + line_index as f64 * LINE_HEIGHT,
            escape_xml(line)
        )
    };
    lines.iter().enumerate().map(line).collect()
}

/// Estimates the size of `lines`. The exact size depends on the viewer's font.
fn estimate_text_size(lines: &[String], column_width: f64) -> LayoutBox {
    let columns = |character: char| match character {
        '\u{2e80}'.. => 1.8,
        'A'..='Z' | 'm' | 'w' => 1.2,
        _ => 1.0,
    };
    let widest = lines.iter().map(|line| line.chars().map(columns).sum()).fold(0.0, f64::max);
    LayoutBox { width: widest * column_width, height: lines.len() as f64 * LINE_HEIGHT, ..LayoutBox::default() }
}

fn wrap_text(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in normalize_nfc(text).split_whitespace() {
        let is_full = lines.len() == MAX_LINES;
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < LINE_COLUMNS => *line += &format!(" {word}"),
            Some(line) if is_full => {
                line.push('…');
                break;
            }
            _ if word.chars().count() > 2 * LINE_COLUMNS => lines.push(format!("{word:.*}…", 2 * LINE_COLUMNS)),
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// Escapes `text` for XML and removes the characters that XML forbids.
fn escape_xml(text: &str) -> String {
    let allowed = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "");
    allowed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
