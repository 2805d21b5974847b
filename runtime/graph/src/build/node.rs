//! Parses one node's attributes into a typed node.

use forkcast_analysis::normalize_nfc;
use forkcast_core::{CallSettings, Caps};

use super::{
    BuildContext,
    attribute_reader::{AttributeOwner, AttributeReader},
    gate, kind, settings,
    settings::AgentSettings,
};
use crate::{Diagnostic, DotNode, Node, NodeKind, ToolSelection, diagnostic::DiagnosticCollector, names};

pub fn build_node(
    dot_node: &DotNode,
    node_type: &str,
    build_context: &mut BuildContext,
    diagnostics: &mut DiagnosticCollector,
) -> Node {
    let id = &dot_node.id;
    let reader = &mut AttributeReader::new(AttributeOwner::Node(id), dot_node.span, &dot_node.attributes, diagnostics);
    kind::warn_unknown_type_and_shape(reader, node_type, build_context.handler_types);
    let kind = kind::parse_node_kind(reader, dot_node, node_type, build_context);
    let is_custom = matches!(kind, NodeKind::Custom { .. });
    let may_call_model =
        is_custom || matches!(kind, NodeKind::Agent | NodeKind::FanIn | NodeKind::Critic { command: None });
    let has_child = matches!(kind, NodeKind::Child { .. } | NodeKind::Manager(_));

    let label = reader.read_text(&["label"]);
    let takes_prompt = may_call_model || matches!(kind, NodeKind::Human { .. } | NodeKind::Manager(_));
    let prompt = if takes_prompt { reader.read_text(names::PROMPT) } else { None };
    check_prompt(reader, dot_node, &kind, prompt.is_some() || label.is_some());
    let label = label.unwrap_or_else(|| id.clone());

    let mut agent = build_context.agent.clone();
    if node_type == "prompt" {
        agent.tools = ToolSelection::None;
    }
    let mut settings = CallSettings::default();
    if may_call_model || matches!(kind, NodeKind::Critic { .. }) {
        agent = agent.with_overrides(reader);
        settings = settings::read_call_settings(reader, &build_context.model);
    }
    let AgentSettings { tools, max_agent_turns, tool_hooks, max_rounds, critic_sees, on_exhaustion } = agent;
    let recovery = build_context.recovery.with_overrides(reader, &["max_retries"]);
    let gate = gate::read_goal_gate(reader, build_context, may_call_model);
    let node = Node {
        id: id.clone(),
        prompt: prompt.unwrap_or_else(|| if kind == NodeKind::FanIn { "".into() } else { label.clone() }),
        label,
        settings,
        caps: if may_call_model || has_child || matches!(kind, NodeKind::Tool { .. } | NodeKind::Wait { .. }) {
            settings::read_caps(reader)
        } else {
            Caps::default()
        },
        is_recorded: matches!(kind, NodeKind::Tool { .. }) && reader.read_bool("record").unwrap_or(false),
        kind,
        role: reader.read_name(&["role"]).map(|role| normalize_nfc(&role).into()),
        fidelity: settings::read_fidelity(reader, &["fidelity"]),
        thread_id: reader.read_text(&["thread_id"]),
        subgraph_class: dot_node.subgraph_classes.first().cloned(),
        timeout: reader.read_duration("timeout").filter(|timeout| !timeout.is_zero()),
        max_retries: recovery.max_retries,
        backoff: recovery.backoff,
        retry_target: build_context.resolve_target(reader, "retry_target"),
        fallback_retry_target: build_context.resolve_target(reader, "fallback_retry_target"),
        on_failure: recovery.on_failure,
        goal_gate: gate.is_set,
        gate_condition: gate.condition,
        gate_criteria: gate.criteria,
        allow_partial: reader.read_bool("allow_partial").unwrap_or(false),
        max_visits: reader.read_positive_integer(&["max_visits"]).unwrap_or(build_context.max_visits),
        verbatim: reader.read_bool("verbatim").unwrap_or(false),
        idempotent: reader.read_bool("idempotent").unwrap_or(true),
        tools,
        max_agent_turns,
        tool_hooks,
        max_rounds,
        critic_sees,
        on_exhaustion,
        attributes: dot_node.attributes.to_value_map(),
        span: dot_node.span,
    };
    if reader.read_bool("auto_status") == Some(true) && node.goal_gate && node.calls_model() {
        let warning = Diagnostic::warning(
            "unused_attribute",
            "`auto_status` has no effect on a goal gate, which must give a verdict",
        );
        reader.report_diagnostic(warning.with_fix("remove `auto_status` or `goal_gate`"));
    }
    if !is_custom && !reader.list_unread_attributes().is_empty() {
        reader.warn_unread_attributes(&format!("a `{node_type}` node"), |key| has_child && key.starts_with("context."));
    }
    node
}

fn check_prompt(reader: &mut AttributeReader, dot_node: &DotNode, kind: &NodeKind, has_text: bool) {
    let id = &*dot_node.id;
    if *kind == NodeKind::Agent && dot_node.undeclared {
        let message = format!("`{id}` is never declared, so it calls a model with its id as the prompt");
        let fix = format!("correct the id, or add `{id} [prompt=\"…\"]`");
        reader.report_diagnostic(Diagnostic::warning("edge_target_exists", message).with_fix(fix));
    } else if matches!(kind, NodeKind::Agent | NodeKind::Critic { command: None }) && !has_text {
        let warning = Diagnostic::warning("prompt_on_llm_nodes", format!("`{id}` has no prompt and no label"));
        reader.report_diagnostic(warning.with_fix("add `prompt=\"…\"`"));
    }
}
