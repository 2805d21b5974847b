use forkcast_graph::{Choice, Fidelity, Graph, NodeKind, Outcome, Route, Status};

use crate::{build_context, get_node, load_graph};

/// Returns the id of the node that follows `from`, or the reason that the run fails.
fn select_next_node_id(graph: &Graph, from: &str, outcome: &Outcome) -> String {
    match graph.select_route(graph.find_node(from).unwrap(), outcome, &build_context(&[("n", "1")])) {
        Route::Edge(edge) => graph[graph[edge].to].id.to_string(),
        Route::Jump(node) => graph[node].id.to_string(),
        Route::Fail(reason) => reason,
    }
}

fn route_from_node_a(edges: &str, outcome: impl Into<Outcome>) -> String {
    select_next_node_id(
        &load_graph(&format!("start -> a; start -> x [label=x] {{x y z}} -> exit; {edges}")),
        "a",
        &outcome.into(),
    )
}

fn build_outcome_with_preferences(label: &str, ids: &[&str]) -> Outcome {
    Outcome {
        preferred_label: Some(label.into()),
        suggested_next_ids: ids.iter().map(|&id| id.into()).collect(),
        ..Outcome::success()
    }
}

#[test]
fn edge_selection_1_condition_overrides_label_and_weight() {
    assert_eq!(
        route_from_node_a(
            r#"a -> x [weight=9, label=go] a -> y [condition="n=1"]"#,
            build_outcome_with_preferences("go", &["x"])
        ),
        "y"
    );
}

#[test]
fn edge_selection_2_preferred_label_overrides_suggested_ids() {
    assert_eq!(
        route_from_node_a(
            r#"a -> x [weight=9] a -> y [label="[G] Go on"]"#,
            build_outcome_with_preferences(" go ON", &["x"])
        ),
        "y"
    );
}

#[test]
fn edge_selection_3_suggested_ids_override_weight() {
    assert_eq!(
        route_from_node_a(
            "a -> x [weight=9] a -> y; a -> z",
            build_outcome_with_preferences("other", &["gone", "z", "y"])
        ),
        "z"
    );
}

#[test]
fn edge_selection_4_weight_overrides_order() {
    assert_eq!(route_from_node_a("a -> x; a -> y [weight=1]", Status::Success), "y");
}

#[test]
fn edge_selection_5_ties_are_broken_by_target_id() {
    assert_eq!(route_from_node_a("a -> z; a -> x; a -> y", Status::Success), "x");
}

#[test]
fn no_matching_edge_error_lists_conditions_and_values() {
    let reason = route_from_node_a(r#"a -> x [condition="n=2"]"#, Status::Success);
    assert!(reason.contains("`n=2`") && reason.contains("n is \"1\""), "{reason}");
}

#[test]
fn failure_routes_to_a_matching_edge_else_edge_or_retry_target() {
    for (edges, expected) in [
        (r#"a [retry_target=z] a -> x; a -> y [condition="outcome=failed"]"#, "y"),
        (r#"a [retry_target=z] a -> x [condition="outcome=success"] a -> y"#, "y"),
        ("x [shape=diamond] a -> x", "x"),
        ("x [shape=tripleoctagon] a -> x", "x"),
        ("a [retry_target=z, fallback_retry_target=y] a -> x", "z"),
        ("a [retry_target=gone, fallback_retry_target=y] a -> x", "y"),
        ("a [goal_gate=true] a -> exit", "exit"),
        ("on_failure=continue a -> x", "x"),
        ("retry_target=z a -> x", "`a` failed: broke"),
        (r#"a -> exit [condition="outcome=fail"]"#, "`a` failed: broke"),
        ("on_failure=continue a -> exit", "`a` failed: broke"),
    ] {
        assert_eq!(route_from_node_a(edges, Outcome::fail("broke")), expected, "{edges}");
    }
}

#[test]
fn most_specific_outcome_edge_is_selected() {
    let edges = r#"a -> x [condition="outcome=fail"] a -> y [condition="outcome=retry"]"#;
    assert_eq!([Status::Fail, Status::Retry].map(|status| route_from_node_a(edges, status)), ["x", "y"]);
    let edges = r#"a -> x [condition="outcome=success"] a -> y [condition="outcome=needs_plan"]"#;
    assert_eq!(
        [
            route_from_node_a(edges, build_outcome_with_preferences("needs_plan", &[])),
            route_from_node_a(edges, Status::PartialSuccess)
        ],
        ["y", "x"]
    );
}

#[test]
fn gate_retry_target_overrides_graph_retry_target() {
    let graph = load_graph("retry_target=b a [fallback_retry_target=a] b [retry_target=exit] start -> a -> b -> exit");
    assert_eq!(
        ["a", "b"].map(|id| graph.find_gate_retry_target(graph.find_node(id).unwrap())),
        ["a", "b"].map(|id| graph.find_node(id))
    );
}

#[test]
fn human_answer_selects_the_matching_choice_or_none() {
    let graph =
        load_graph(r#"g [shape=hexagon] start -> g; g -> a [label=Abort] g -> b [label="[A] Approve"] {a b} -> exit"#);
    let choices = graph.list_choices(graph.find_node("g").unwrap());
    let route_answer = |answer| {
        Choice::find_by_answer(&choices, answer)
            .map(|choice| select_next_node_id(&graph, "g", &choice.build_outcome(answer)))
    };
    assert_eq!(["a", "APPROVE", "1", "abort"].map(|answer| route_answer(answer).unwrap()), ["b", "b", "a", "a"]);
    assert_eq!([route_answer("maybe"), route_answer("")], [None, None]);
}

#[test]
fn fidelity_and_thread_follow_their_precedence() {
    let graph = load_graph(
        "default_fidelity=none a [fidelity=full, thread_id=own] start -> a -> b [fidelity=summary, thread_id=edge] b -> exit",
    );
    let (a, b) = (graph.find_node("a").unwrap(), graph.find_node("b").unwrap());
    let cases =
        [(a, Some(graph.get_incoming_edges(a)[0])), (a, None), (b, Some(graph.get_incoming_edges(b)[0])), (b, None)];
    let fidelities = [Fidelity::SummaryMedium, Fidelity::Full, Fidelity::SummaryMedium, Fidelity::Truncate];
    assert_eq!(cases.map(|(node, via)| graph.resolve_fidelity(node, via)), fidelities);
    assert_eq!(
        cases.map(|(node, via)| graph.resolve_thread_key(node, via, Some(&"last".into())).to_string()),
        ["own", "own", "edge", "last"]
    );
}

#[test]
fn branches_end_at_their_nearest_common_join() {
    let wide: String = (0..1000).map(|n| format!("f -> b{n} -> j;")).collect();
    for branches in [
        &wide,
        "f -> a -> b -> c -> j; f -> d -> j",
        "f -> j; f -> a -> j",
        r#"f -> {a b} -> j; a -> exit [condition="skip=true"]"#,
        r#"f -> {a b} -> j; {a b} -> cleanup [condition="outcome=fail"] cleanup -> exit"#,
        "f -> a -> a2 -> a3 -> j; f -> b -> j; j -> a [label=again] j -> f [label=all]",
        "g [shape=component] k [shape=tripleoctagon] f -> g -> {a b} -> k -> j; f -> c -> j",
    ] {
        for shape in ["tripleoctagon", "box"] {
            let graph = load_graph(&format!("f [shape=component] j [shape={shape}] start -> f; j -> exit; {branches}"));
            let NodeKind::Parallel { join, .. } = get_node(&graph, "f").kind else { panic!("not a fan-out") };
            assert_eq!(join, graph.find_node("j"), "{shape}: {branches:.80}");
        }
    }
}

#[test]
fn dry_run_avoids_failure_edges_and_shortcuts_out_of_a_branch() {
    let graph = load_graph(
        r#"f [shape=component] j [shape=tripleoctagon] start -> p -> f -> {a b} -> j -> z -> exit
        p -> exit [condition="outcome=fail"] a -> exit [condition="skip=true"]"#,
    );
    let step = |id| &*graph[graph[graph.select_dry_run_edge(graph.find_node(id).unwrap(), &|_| 1).unwrap()].to].id;
    assert_eq!(["p", "a", "j"].map(step), ["f", "j", "z"]);
}

#[test]
fn verdict_instructions_list_fields_that_edges_depend_on() {
    let graph = load_graph(
        r#"d [shape=diamond] start -> plain -> a -> d; d -> exit [condition="context.ready=yes && tool.output=x"]
        d -> a [condition="outcome=needs_work"]"#,
    );
    assert_eq!(graph.build_verdict_instructions(graph.find_node("plain").unwrap(), true), None);
    let text = graph.build_verdict_instructions(graph.find_node("a").unwrap(), true).unwrap();
    assert!(["report_outcome", "\"needs_work\"", "\"ready\""].iter().all(|part| text.contains(part)), "{text}");
    assert!(!text.contains("tool.output"), "{text}");
}
