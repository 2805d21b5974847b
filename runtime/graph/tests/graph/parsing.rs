use forkcast_graph::{Dot, Extensions, NodeKind, expand_template, render_diagnostics, render_svg};

use crate::{get_node, load_body, load_graph, load_with_extensions};

#[test]
fn spec_11_1_accepts_the_supported_subset() {
    let graph = load_graph("graph [goal=g]; node [shape=box]; edge [weight=1]; a [prompt=p]; start -> a; a -> exit;");
    assert_eq!((&*graph.name, graph.nodes.len(), graph.edges.len()), ("test", 3, 2));
    for invalid_source in
        ["graph g { a -- b }", "strict digraph { }", "digraph { a -- b }", "digraph {} digraph {}", ""]
    {
        assert_eq!(Dot::parse(invalid_source).unwrap_err().rule, "syntax", "{invalid_source}");
    }
}

#[test]
fn spec_11_1_graph_attributes_are_extracted() {
    let graph = load_graph(r#"graph [goal="Ship it", model_stylesheet="* { model: m }"] label=Release start -> exit"#);
    assert_eq!((&*graph.goal, &*graph.label), ("Ship it", "Release"));
    assert_eq!(&*graph.attributes["model_stylesheet"], "* { model: m }");
}

#[test]
fn spec_11_1_node_attributes_span_lines() {
    let graph =
        load_graph("a [\n label=A,\n prompt=\"one\ntwo\\nthree \\\nfour\"\n max_retries=2\n] start -> a -> exit");
    assert_eq!((&*get_node(&graph, "a").prompt, get_node(&graph, "a").max_retries), ("one\ntwo\nthree four", 2));
}

#[test]
fn spec_11_1_edge_attributes_are_parsed() {
    let edge = load_graph(r#"start -> exit [label=Go, condition="outcome=success", weight=-3]"#).edges.remove(0);
    assert_eq!((edge.label.as_deref(), edge.weight), (Some("Go"), -3));
    assert_eq!(edge.condition.unwrap().as_str(), "outcome=success");
}

#[test]
fn spec_11_1_chained_edges_yield_one_edge_per_pair() {
    let dot = Dot::parse("digraph { a->b->{c d} [label=x] }").unwrap();
    let edges: Vec<_> =
        dot.edges.iter().map(|e| format!("{}{}{}", e.from, e.to, e.attributes.get("label").unwrap())).collect();
    assert_eq!(edges, ["abx", "bcx", "bdx"]);
}

#[test]
fn spec_11_1_defaults_apply_to_later_declarations() {
    let graph =
        load_graph("a; start -> a; node [max_retries=2] edge [weight=5] b; c [max_retries=1] a -> b -> c -> exit");
    assert_eq!(["a", "b", "c"].map(|id| get_node(&graph, id).max_retries), [0, 2, 1]);
    assert_eq!((graph.edges[0].weight, graph.edges[1].weight), (0, 5));
}

#[test]
fn spec_11_1_subgraphs_are_flattened() {
    let graph = load_graph(r#"subgraph s { node [thread_id=t] a; label="Loop A!" } b; start -> a -> b -> exit"#);
    let (a, b) = (get_node(&graph, "a"), get_node(&graph, "b"));
    assert_eq!((a.thread_id.as_deref(), a.subgraph_class.as_deref()), (Some("t"), Some("loop-a")));
    assert_eq!((b.thread_id.as_deref(), &*graph.label), (None, ""));
}

#[test]
fn spec_11_1_class_merges_in_the_stylesheet() {
    let graph =
        load_graph(r#"model_stylesheet=".x { model: m } .y { temperature: 0.5 }" a [class="x, y"] start -> a -> exit"#);
    let settings = &get_node(&graph, "a").settings;
    assert_eq!((settings.model.as_deref(), settings.temperature), (Some("m"), Some(0.5)));
}

#[test]
fn spec_11_1_quoted_and_unquoted_values_agree() {
    let graph = load_graph(
        r#"a [timeout=90 fidelity=summary:low] "b" ["timeout"="1m 30s", fidelity="summary:low"] start->a->b->exit"#,
    );
    let read = |id| (get_node(&graph, id).timeout.unwrap().as_secs(), get_node(&graph, id).fidelity.unwrap().as_str());
    assert_eq!([read("a"), read("b")], [(90, "summary:low"); 2]);
}

#[test]
fn spec_11_1_comments_are_stripped_but_not_from_strings() {
    let graph = load_graph("// x -> y\n a [/* label=no */ prompt=\"http://x /* y */\"] start -> a /* -> z */ -> exit");
    assert_eq!((graph.nodes.len(), &*get_node(&graph, "a").prompt), (3, "http://x /* y */"));
}

#[test]
fn bom_and_crlf_are_accepted() {
    let source = "\u{feff}DiGraph {\r\n caf\u{e9} [prompt=\"a\r\nb\\\r\nc\"]\r\n Start -> cafe\u{301} -> END\r\n}\r\n";
    let loaded = load_with_extensions(source, &Extensions::default());
    assert_eq!(loaded.diagnostics, []);
    assert_eq!(&*get_node(&loaded.graph.unwrap(), "caf\u{e9}").prompt, "a\nbc");
}

#[test]
fn prompts_are_included_from_files() {
    let graph = load_graph(r#"a [prompt="@plan.md"] b [prompt="@team, look"] start -> a -> b -> exit"#);
    assert_eq!(["a", "b"].map(|id| &*get_node(&graph, id).prompt), ["Plan\nit", "@team, look"]);
    assert_eq!(load_body(r#"a [prompt="@gone.md"] start -> a -> exit"#).diagnostics[0].rule, "prompt_file");
}

#[test]
fn syntax_error_shows_its_line_and_its_fix() {
    let source = "digraph {\n  a [prompt=\"never closed]\n}";
    let text =
        render_diagnostics(&load_with_extensions(source, &Extensions::default()).diagnostics, "p.dot", source, false);
    assert!(text.contains("p.dot:2:13") && text.contains("never ends") && text.contains("help: close it"), "{text}");
}

#[test]
fn limits_reject_deeply_nested_and_oversized_files() {
    let node_ids: String = (0..1000).map(|n| format!("n{n} ")).collect();
    let patterns: String = (0..257).map(|n| format!("start -> exit [condition=\"a matches {n}\"]")).collect();
    for (body, expected_unit) in [
        ("{".repeat(10_000), "levels"),
        (format!("{{{node_ids}}} -> {{{node_ids}}}"), "edges"),
        (" ".repeat(17 << 20), "bytes"),
        (format!("node [label={}] {node_ids}", "x".repeat(70_000)), "bytes of attributes"),
        (patterns, "patterns"),
    ] {
        let first = &load_body(&body).diagnostics[0];
        assert!(first.rule == "limit" && first.message.contains(expected_unit), "{first:?}");
    }
}

#[test]
fn diagnostics_are_deduplicated_and_capped_but_keep_the_error() {
    let nodes: String = (0..1500).map(|n| format!("n{n} -> ")).collect();
    let inherited = load_body(&format!("node [label=x colour=red timeot=1] start -> {nodes} exit"));
    assert_eq!(inherited.diagnostics.iter().filter(|diagnostic| diagnostic.rule == "unknown_attribute").count(), 2);
    let orphans: String = (0..1500).map(|n| format!("n{n} [label=x] ")).collect();
    let over_limit = load_body(&format!("{orphans} start -> exit -> start"));
    assert!(over_limit.graph.is_none() && over_limit.diagnostics.len() == 1002, "{}", over_limit.diagnostics.len());
}

#[test]
fn letter_case_and_unicode_normalization_are_ignored() {
    let graph = load_graph(
        "model_stylesheet=\"#cafe\u{301} { Model: m } .e\u{301} { temperature: 1 } // done\" budget_tokens=50k MODEL=mine
         caf\u{e9} [Prompt=\" @plan.md \", CLASS=\u{e9}] start -> caf\u{e9} -> exit",
    );
    let cafe = get_node(&graph, "cafe\u{301}");
    assert_eq!(
        (&*cafe.prompt, cafe.settings.model.as_deref(), cafe.settings.temperature),
        ("Plan\nit", Some("m"), Some(1.0))
    );
    assert_eq!((graph.caps.tokens, &*graph.parameters["MODEL"]), (Some(50_000), "mine"));
    let svgs = ["\u{e9}", "e\u{301}"]
        .map(|label| render_svg(&crate::load_graph(&format!("start [label={label}] start -> exit"))));
    assert_eq!(svgs[0], svgs[1]);
    let lookup = |name: &str| ["regi\u{e3}o", "goal"].contains(&name).then(|| "X".into());
    assert_eq!(
        expand_template("$regi\u{e3}o, $regia\u{303}o. ${regia\u{303}o} $goal请 $regi", &lookup),
        "X, X. X X请 $regi"
    );
}

#[test]
fn long_chain_does_not_overflow_the_stack() {
    let chain: String = (0..10_000).map(|n| format!("n{n} -> ")).collect();
    let graph = load_graph(&format!("start -> {chain} exit"));
    assert_eq!(
        (graph.count_model_nodes_to_exit(graph.start), &get_node(&graph, "exit").kind),
        (10_000, &NodeKind::Exit)
    );
}

#[test]
fn svg_identifies_each_node_and_escapes_text() {
    let markup =
        render_svg(&load_graph(r#""a\"b" [label="<script>&"] start -> "a\"b" -> "a\"b" -> exit [label="</g>"]"#));
    assert_eq!(markup.matches("<g class=\"node\"").count(), 3);
    assert!(markup.contains("data-node=\"a&quot;b\"") && markup.contains("&lt;script&gt;&amp;"));
    assert_eq!(markup.matches("<g ").count(), markup.matches("</g>").count());
}
