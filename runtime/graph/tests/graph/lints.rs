use forkcast_graph::Severity;

use crate::load_body;

/// Returns the rule of each diagnostic for `body`, with a `!` suffix for an error.
fn collect_rule_names(body: &str) -> Vec<String> {
    load_body(body)
        .diagnostics
        .iter()
        .map(|diagnostic| format!("{}{}", diagnostic.rule, if diagnostic.is_error() { "!" } else { "" }))
        .collect()
}

#[test]
fn spec_11_2_requires_exactly_one_start_node() {
    assert_eq!(collect_rule_names("a [prompt=p] a -> exit"), ["start_node!"]);
    assert!(collect_rule_names("a [shape=Mdiamond] b [shape=Mdiamond] {a b} -> exit").contains(&"start_node!".into()));
}

#[test]
fn spec_11_2_an_exit_node_is_required_and_several_are_allowed() {
    assert_eq!(collect_rule_names("a [prompt=p] start -> a -> a"), ["terminal_node!"]);
    assert!(collect_rule_names("a [shape=Msquare] b [shape=Msquare] start -> {a b} [label=x]").is_empty());
}

#[test]
fn spec_11_2_start_has_no_incoming_edges() {
    assert_eq!(collect_rule_names("a [prompt=p] start -> a -> exit; a -> start [label=x]"), ["start_no_incoming!"]);
}

#[test]
fn spec_11_2_exit_has_no_outgoing_edges() {
    assert_eq!(collect_rule_names("a [prompt=p] start -> a -> exit -> a"), ["exit_no_outgoing!"]);
}

#[test]
fn spec_11_2_all_nodes_are_reachable() {
    assert_eq!(collect_rule_names("a [prompt=p] start -> exit; a -> exit"), ["reachability"]);
    assert!(collect_rule_names("a [prompt=p] start [retry_target=a] start -> exit; a -> exit").is_empty());
}

#[test]
fn spec_11_2_edges_reference_valid_nodes() {
    assert_eq!(collect_rule_names("start -> typo -> exit"), ["edge_target_exists"]);
}

#[test]
fn spec_11_2_codergen_nodes_have_a_prompt() {
    assert_eq!(collect_rule_names("a [shape=box] start -> a -> exit"), ["prompt_on_llm_nodes"]);
}

#[test]
fn spec_11_2_conditions_parse() {
    assert_eq!(collect_rule_names(r#"start -> exit [condition="outcome is success"]"#), ["condition_syntax!"]);
}

#[test]
fn spec_11_2_an_error_rejects_the_graph_and_a_warning_does_not() {
    assert!(load_body("start -> exit -> start").graph.is_none());
    assert!(load_body("start -> undeclared -> exit").graph.is_some());
}

#[test]
fn spec_11_2_diagnostics_have_rule_severity_location_and_message() {
    let diagnostics = load_body("a [prompt=p, max_retrys=2] start -> a -> exit [weight=heavy]").diagnostics;
    assert_eq!((diagnostics[0].rule, diagnostics[0].severity), ("attribute_value", Severity::Error));
    assert_eq!(diagnostics[0].edge, Some(("start".into(), "a".into())));
    assert!(diagnostics[0].message.contains("heavy"));
    assert_eq!(
        (diagnostics[1].node.as_deref(), diagnostics[1].fix.as_deref()),
        (Some("a"), Some("did you mean `max_retries`?"))
    );
}

#[test]
fn each_invalid_statement_triggers_its_rule() {
    for (statement, rule) in [
        ("a [type=nope]", "type_known"),
        ("a [shape=hexagn]", "shape_known"),
        ("a [fidelity=ful]", "fidelity_valid"),
        ("a [retry_target=b]", "retry_target_exists"),
        ("a [goal_gate=true]", "goal_gate_has_retry"),
        ("a [goal_gate=true, retry_target=a, auto_status=true]", "unused_attribute"),
        ("a [shape=house, dot_file=c, manager.actions=steer]", "unused_attribute"),
        ("a [duration=1s]", "unused_attribute"),
        ("a [shape=parallelogram]", "required_attribute!"),
        ("a [shape=house]", "manager_child"),
        ("a [shape=hexagon, default_choice=Z]", "default_choice"),
        ("a [model=\"gpt-5\", provider=anthropic]", "provider_model"),
        ("a [budget_cost=NaN]", "attribute_value!"),
        ("a -> exit [condition=\"outcome=sucess\"]", "condition_typo"),
        ("b [label=B] a -> b -> exit", "ambiguous_edges"),
        ("b [label=B] a -> b [label=x]", "dead_end"),
        ("\"../b\" [label=B] a -> \"../b\" -> exit [label=x]", "node_id!"),
        ("model_stylesheet=\"* { model }\"", "stylesheet_syntax!"),
        ("model_stylesheet=\"#b { model: m }\"", "unused_attribute"),
        ("stall_timeout=5", "unknown_attribute"),
    ] {
        assert_eq!(collect_rule_names(&format!("a [label=A] start -> a -> exit; {statement}")), [rule], "{statement}");
    }
    assert_eq!(collect_rule_names("a [label=A] exit; start -> a -> a"), ["exit_reachable!", "reachability"]);
}

#[test]
fn invalid_feedback_edges_report_a_reason() {
    let pipeline =
        "node [label=x] a; b; draft; split [shape=component] merge [shape=tripleoctagon] review [type=critic]
        start -> split -> {a b} -> merge -> draft -> exit; edge [feedback=true] review -> draft;";
    assert!(collect_rule_names(&format!("{pipeline} a -> b [dir=both]")).is_empty());
    for (edge, reason) in [
        ("draft -> review", "leads to the critic"),
        ("review -> merge", "writes no draft to revise"),
        ("review -> a [dir=both]", "cannot receive"),
        ("draft -> draft", "cannot review itself"),
        ("draft -> a", "neither a critic"),
        ("review -> exit [feedback=false]", "never walks"),
    ] {
        let diagnostics = load_body(&format!("{pipeline} {edge}")).diagnostics;
        assert!(diagnostics[0].is_error() && diagnostics[0].message.contains(reason), "{edge}: {diagnostics:?}");
    }
}
