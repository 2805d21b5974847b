//! Resolves a node's type and parses the settings specific to that type.

use std::{collections::BTreeMap, time::Duration};

use forkcast_core::{Text, find_closest_match};

use super::{BuildContext, attribute_reader::AttributeReader};
use crate::{
    Diagnostic, DotNode, ManagerSettings, NodeKind, Severity,
    names::{self, SHAPES, TYPE_ALIASES},
};

fn lookup_type(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(entry, _)| entry.eq_ignore_ascii_case(name.trim())).map(|(_, node_type)| *node_type)
}

fn find_built_in_type(name: &str) -> Option<&'static str> {
    let mut types = SHAPES.iter().map(|(_, node_type)| *node_type);
    types.find(|entry| entry.eq_ignore_ascii_case(name.trim())).or_else(|| lookup_type(TYPE_ALIASES, name))
}

fn find_first_attribute<'a>(node: &'a DotNode, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| node.attributes.get(name))
}

/// Returns each node's type, resolved from its `type` attribute, else its shape, or from its id for start and exit
/// nodes.
pub fn resolve_node_types<'a>(nodes: &'a [DotNode], handler_types: &[String]) -> Vec<&'a str> {
    let has_prompt_or_command =
        |node| find_first_attribute(node, names::PROMPT).or(find_first_attribute(node, names::COMMAND)).is_some();
    let resolve_type = |node: &'a DotNode| match find_first_attribute(node, names::TYPE) {
        Some(custom) if handler_types.iter().any(|name| name == custom) => custom,
        declared => declared.and_then(find_built_in_type).unwrap_or_else(|| {
            match node.attributes.get("shape").and_then(|shape| lookup_type(SHAPES, shape)).unwrap_or("codergen") {
                "conditional" if find_first_attribute(node, names::PROMPT).is_some() => "prompt",
                "codergen" if has_prompt_or_command(node) && find_first_attribute(node, names::PROMPT).is_none() => {
                    "tool"
                }
                shape_type => shape_type,
            }
        }),
    };
    let mut types: Vec<_> = nodes.iter().map(resolve_type).collect();
    let (has_start, has_exit) = (types.contains(&"start"), types.contains(&"exit"));
    for (node, node_type) in nodes.iter().zip(&mut types) {
        let is_named = |name: &str| node.id.eq_ignore_ascii_case(name);
        if !has_start && is_named("start") {
            *node_type = "start";
        } else if (is_named("exit") || is_named("end"))
            && (!has_exit || (*node_type == "codergen" && !has_prompt_or_command(node)))
        {
            *node_type = "exit";
        }
    }
    types
}

pub fn warn_unknown_type_and_shape(reader: &mut AttributeReader, node_type: &str, handler_types: &[String]) {
    let (declared, shape) = (reader.find_attribute(names::TYPE), reader.find_attribute(&["shape"]));
    if let Some((_, declared)) = declared {
        if *declared.value == *node_type || find_built_in_type(&declared.value).is_some() {
            return;
        }
        let known = SHAPES.iter().chain(TYPE_ALIASES).map(|(_, name)| *name).chain(handler_types.iter().map(|n| &**n));
        let fix = find_closest_match(&declared.value, known)
            .map_or("remove it, or register a handler for it".into(), |name| format!("did you mean `{name}`?"));
        let message = format!("no handler has the type `{:.60}`, so the node runs as `{node_type}`", declared.value);
        reader.report_diagnostic(Diagnostic::warning("type_known", message).with_fix(fix).with_span(declared.span));
    }
    if let Some((_, shape)) =
        shape.filter(|(_, shape)| node_type == "codergen" && lookup_type(SHAPES, &shape.value).is_none())
    {
        let name = find_closest_match(&shape.value, SHAPES.iter().map(|(name, _)| *name)).unwrap_or("box");
        let message = format!("the shape `{:.60}` has no meaning, so the node calls a model", shape.value);
        reader.report_diagnostic(
            Diagnostic::warning("shape_known", message)
                .with_fix(format!("did you mean `{name}`?"))
                .with_span(shape.span),
        );
    }
}

/// Builds the [`NodeKind`] for `node_type` from the attributes of `node`.
pub fn parse_node_kind(
    reader: &mut AttributeReader,
    node: &DotNode,
    node_type: &str,
    build_context: &mut BuildContext,
) -> NodeKind {
    let require_attribute = |reader: &mut AttributeReader, names: &[&str]| {
        reader.read_text(names).unwrap_or_else(|| {
            let message = format!("`{}` is a `{node_type}` node with no `{}`", node.id, names[0]);
            let error = Diagnostic::error("required_attribute", message);
            reader.report_diagnostic(error.with_fix(format!("add `{}=\"…\"`, or give it another shape", names[0])));
            Text::default()
        })
    };
    match node_type {
        "start" => NodeKind::Start,
        "exit" => NodeKind::Exit,
        custom if build_context.handler_types.iter().any(|name| name == custom) => {
            NodeKind::Custom { handler: custom.into() }
        }
        "conditional" => NodeKind::Conditional,
        "tool" => NodeKind::Tool { command: require_attribute(reader, names::COMMAND) },
        "critic" => NodeKind::Critic { command: reader.read_text(names::COMMAND) },
        "wait.human" => parse_human_gate(reader),
        "parallel" => NodeKind::Parallel {
            join: None,
            join_policy: reader
                .read_keyword_with_severity(&["join_policy"], Severity::Warning, "attribute_value")
                .unwrap_or_default(),
            error_policy: reader
                .read_keyword_with_severity(&["error_policy"], Severity::Warning, "attribute_value")
                .unwrap_or_default(),
            max_parallel: reader.read_positive_integer(&["max_parallel"]).unwrap_or(4) as usize,
        },
        "parallel.fan_in" => NodeKind::FanIn,
        "wait" => {
            require_attribute(reader, &["duration"]);
            NodeKind::Wait { duration: reader.read_duration("duration").unwrap_or_default() }
        }
        "pipeline" => NodeKind::Child {
            dot_file: require_attribute(reader, names::DOT_FILE),
            workdir: reader.read_text(names::WORKDIR),
            parameters: collect_child_parameters(node),
        },
        "stack.manager_loop" => NodeKind::Manager(Box::new(parse_manager_settings(reader, node, build_context))),
        _ => NodeKind::Agent,
    }
}

fn parse_human_gate(reader: &mut AttributeReader) -> NodeKind {
    let free_text = reader.parse_with(&["mode", "question_type"], "choice, yes_no or freeform", |mode| {
        match mode.to_ascii_lowercase().as_str() {
            "freeform" | "free_text" | "interview" => Some(true),
            "choice" | "multiple_choice" | "yes_no" | "confirmation" => Some(false),
            _ => None,
        }
    });
    NodeKind::Human {
        default_choice: reader.read_text(&["human.default_choice", "default_choice"]),
        free_text: reader.read_bool("freeform").or(free_text).unwrap_or(false),
    }
}

fn parse_manager_settings(
    reader: &mut AttributeReader,
    node: &DotNode,
    build_context: &mut BuildContext,
) -> ManagerSettings {
    const ACTIONS: [&str; 3] = ["observe", "steer", "wait"];
    let actions =
        reader.parse_with(&["manager.actions"], "some of observe, steer and wait, with commas between", |list| {
            let action_names = || list.split(',').map(str::trim);
            action_names()
                .all(|name| ACTIONS.contains(&name))
                .then(|| ACTIONS.map(|action| action_names().any(|name| name == action)))
        });
    let [_, steer, wait] = actions.unwrap_or([true, false, true]);
    if steer {
        let warning = Diagnostic::warning("unused_attribute", "a manager does not steer its child");
        reader.report_diagnostic(warning.with_fix("remove `steer` from `manager.actions`"));
    }
    let dot_file = reader.read_text(names::DOT_FILE).or_else(|| build_context.child_dot_file.clone());
    let autostart = reader.read_bool("stack.child_autostart").unwrap_or(true);
    if dot_file.is_none() && autostart {
        let warning = Diagnostic::warning("manager_child", format!("`{}` has no child pipeline to supervise", node.id));
        reader.report_diagnostic(warning.with_fix("add `stack.child_dotfile=\"child.dot\"`"));
    }
    ManagerSettings {
        dot_file: dot_file.filter(|_| autostart),
        workdir: reader.read_text(names::WORKDIR).or_else(|| build_context.child_workdir.clone()),
        parameters: collect_child_parameters(node),
        poll_interval: reader.read_duration("manager.poll_interval").unwrap_or(Duration::from_secs(45)),
        max_cycles: reader.read_positive_integer(&["manager.max_cycles"]).unwrap_or(1000),
        stop_condition: build_context.parse_condition(reader, "manager.stop_condition"),
        wait,
    }
}

fn collect_child_parameters(node: &DotNode) -> BTreeMap<Text, Text> {
    let attributes = node.attributes.0.iter();
    attributes
        .filter_map(|(key, attribute)| Some((key.strip_prefix("context.")?.into(), attribute.value.clone())))
        .collect()
}
