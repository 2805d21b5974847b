use forkcast_graph::{
    Condition, Context, Extensions, NodeKind, Outcome, Route, expand_command, expand_template, render_diagnostics,
    render_svg, verdict,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::{load_body, load_graph, load_with_extensions};

/// Returns a strategy that concatenates random entries of the space-separated `tokens`.
fn generate_token_sequence(tokens: &'static str) -> impl Strategy<Value = String> {
    let tokens: Vec<_> = tokens.split(' ').chain([" ", "\n", "\r", "é", "\"", "\\"]).collect();
    vec(select(tokens), 0..24).prop_map(|tokens| tokens.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_yields_a_graph_or_a_renderable_error(body in generate_token_sequence("a start exit -> [ ] { } = , ; : + node subgraph // /* */ shape=component")) {
        let source = format!("digraph {{ start -> exit {body} }}");
        let loaded = load_with_extensions(&source, &Extensions::default());
        let text = render_diagnostics(&loaded.diagnostics, "f", &source, false);
        prop_assert_eq!(loaded.graph.is_none(), text.starts_with("error"));
    }

    #[test]
    fn any_stylesheet_loads_or_reports_a_stylesheet_error(sheet in generate_token_sequence("* # . a { } : ; , ' model /* */")) {
        let loaded = load_body(&format!("model_stylesheet={sheet:?} start -> exit"));
        prop_assert!(loaded.graph.is_some() || loaded.diagnostics[0].rule == "stylesheet_syntax");
    }

    #[test]
    fn negation_inverts_any_condition(text in generate_token_sequence("a outcome = != < 1 && || ! ( ) ' contains matches")) {
        if let (Ok(plain), Ok(negated)) = (Condition::parse_expression(&text), Condition::parse_expression(&format!("!({text})"))) {
            let holds = |condition: Condition| condition.evaluate_expression(&Outcome::success(), &Context::new());
            prop_assert_ne!(holds(plain), holds(negated));
        }
    }

    #[test]
    fn reply_without_success_keyword_is_never_a_success(reply in generate_token_sequence("{ } : , \"status\" \"outcome\" \"fail\" STATUS: status fail_ ** ``` ： x")) {
        prop_assert!(!matches!(verdict::read_outcome(&reply), verdict::Verdict::Given(outcome) if outcome.status.is_success()));
    }

    #[test]
    fn score_is_always_within_its_range(text in generate_token_sequence("{ } [ : , \" ' \\ \"score\" Score: <score> </score> 1 7 -3 0,5 / % e9 nan yes ** ``` ： é")) {
        let range = [1.0, 5.0];
        if let verdict::ParsedAnswer::Answer(value) = verdict::read_score(&text, range, "") {
            prop_assert!((1.0..=5.0).contains(&value));
        }
        let output = verdict::CapturedOutput { kind: Default::default(), succeeded: true, stdout: &text, stderr: "" };
        let scale = verdict::ScoreScale { name: "quality", range, better: Default::default() };
        if let Ok(score) = verdict::read_command_score(output, scale) {
            prop_assert!((1.0..=5.0).contains(&score.value));
        }
    }

    #[test]
    fn value_is_never_interpolated_into_a_command(text in generate_token_sequence("$v ${v} $ $( ( ) ` ' << <<- EOF 'EOF' # v= eval [[ -eq")) {
        prop_assert!(!expand_command(&text, &|name| (name == "v").then(|| "VALUE!".into())).0.contains("VALUE!"));
        prop_assert_eq!(expand_template(&text, &|_| None), text.replace("$$", "$"));
    }

    #[test]
    fn edge_selection_is_by_condition_weight_and_id(edges in vec((0..3_u8, -2..3_i32, 0..5_u8), 1..7)) {
        let written = edges.iter().map(|&(kind, weight, to)| {
            let condition = ["outcome=success", "", "outcome=fail"][kind as usize];
            format!("start -> n{to} [condition=\"{condition}\", weight={weight}] n{to} -> exit;")
        });
        let graph = load_graph(&written.collect::<String>());
        let expected = edges.iter().filter(|edge| edge.0 < 2).map(|&(kind, weight, to)| (kind, -weight, format!("n{to}"))).min();
        let chosen = match graph.select_route(graph.start, &Outcome::success(), &Context::new()) {
            Route::Edge(edge) => Some(graph[graph[edge].to].id.to_string()),
            _ => None,
        };
        prop_assert_eq!(chosen, expected.map(|(_, _, id)| id));
    }

    #[test]
    fn failure_never_routes_to_the_exit_or_a_success_edge(edges in vec((0..4_usize, 0..3_u8, any::<bool>()), 1..6), label in 0..3_u8) {
        let written = edges.iter().map(|&(kind, label, to_exit)| {
            let condition = ["outcome=success", "", "outcome=fail", "outcome!=success"][kind];
            format!("a -> {} [condition=\"{condition}\", label=l{label}]", if to_exit { "exit" } else { "b" })
        });
        let graph = load_graph(&format!("start -> a; start -> b -> exit; {}", written.collect::<String>()));
        let failure = Outcome { preferred_label: Some(format!("l{label}").into()), ..Outcome::fail("no") };
        if let Route::Edge(edge) = graph.select_route(graph.find_node("a").unwrap(), &failure, &Context::new()) {
            prop_assert_eq!(&*graph[graph[edge].to].id, "b");
            prop_assert_ne!(graph[edge].condition.as_ref().map(Condition::as_str), Some("outcome=success"));
        }
    }

    #[test]
    fn any_topology_renders_and_its_dry_run_terminates(edges in vec((0..8_u8, 0..8_u8), 0..16), shapes in vec(select(vec!["box", "component", "tripleoctagon"]), 8)) {
        let nodes = shapes.iter().enumerate().map(|(n, shape)| format!("n{n} [shape={shape}] n{n} -> n{};", n + 1));
        let body: String = nodes.chain(edges.iter().map(|(from, to)| format!("n{from} -> n{to};"))).collect();
        let graph = load_graph(&format!("start -> n0; n8 -> exit; {body}"));
        prop_assert!(!render_svg(&graph).contains("NaN"));
        let (mut at, mut visits) = (graph.start, vec![0; graph.nodes.len()]);
        while let Some(edge) = graph.select_dry_run_edge(at, &|node| visits[node.to_index()]) {
            visits[at.to_index()] += 1;
            // Each of the 8 nodes is routed towards a join at most twice.
            prop_assert!(visits[at.to_index()] <= 1 + 2 * 8);
            at = graph[edge].to;
        }
        prop_assert_eq!(&graph[at].kind, &NodeKind::Exit);
    }
}
