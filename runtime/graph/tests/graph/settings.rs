use std::{sync::Arc, time::Duration};

use forkcast_graph::{Diagnostic, Dot, DotEdge, DotNode, Extensions, Graph, NodeKind, ToolSelection, expand_template};

use crate::{get_node, load_body, load_graph, load_with_extensions};

/// Returns the models of `a`, `b` (class x), `c` (class x) and `d` (shape tab).
fn resolve_node_models(stylesheet: &str, extra_statements: &str) -> [String; 4] {
    let nodes = "a; b [class=x] c [class=x] d [shape=tab] start -> a -> b -> c -> d -> exit";
    let graph = load_graph(&format!("model_stylesheet={stylesheet:?} {nodes} {extra_statements}"));
    ["a", "b", "c", "d"].map(|id| get_node(&graph, id).settings.model.as_deref().unwrap_or("-").into())
}

#[test]
fn spec_11_10_the_stylesheet_is_parsed_from_the_graph() {
    assert_eq!(resolve_node_models("/* all */ * { llm_model: m; llm_provider: \"lab\"; }", ""), ["lab/m"; 4]);
}

#[test]
fn spec_11_10_selector_matches_by_shape() {
    assert_eq!(resolve_node_models("box { llm_model: m }", ""), ["m", "m", "m", "-"]);
}

#[test]
fn spec_11_10_selector_matches_by_class() {
    assert_eq!(resolve_node_models(".x { llm_model: m }", ""), ["-", "m", "m", "-"]);
}

#[test]
fn spec_11_10_selector_matches_by_id() {
    assert_eq!(resolve_node_models("#a, #d { llm_model: m }", ""), ["m", "-", "-", "m"]);
}

#[test]
fn spec_11_10_specificity_is_universal_shape_class_id() {
    let sheet = "#c { model: id } .x { model: early } .x { model: class } box { model: shape } * { model: all }";
    assert_eq!(resolve_node_models(sheet, ""), ["shape", "class", "id", "all"]);
}

#[test]
fn spec_11_10_node_attributes_override_the_stylesheet() {
    assert_eq!(resolve_node_models("#a { llm_model: m }", "a [model=own]")[0], "own");
}

#[test]
fn provider_prefix_is_added_only_if_explicit_or_inferable() {
    let node_statements = r#"a [model="claude-x"] b [model=m, provider=google] c [model="lab/gpt-5"] d [model="x/y", provider=openrouter]"#;
    assert_eq!(
        resolve_node_models("", node_statements),
        ["anthropic/claude-x", "gemini/m", "lab/gpt-5", "openrouter/x/y"]
    );
}

fn create_goal_suffix_transform(suffix: &'static str) -> impl Fn(&mut Dot) {
    move |dot| {
        let goal = format!("{}{suffix}", dot.attributes.get("goal").unwrap_or_default());
        dot.attributes.set("goal", &goal);
    }
}

#[test]
fn spec_11_11_transforms_run_between_parsing_and_validation() {
    let add_exit = |dot: &mut Dot| {
        dot.nodes.push(DotNode::new("exit"));
        dot.edges.push(DotEdge::new("start", "exit"));
    };
    assert!(load_body("start").graph.is_none());
    let extensions = Extensions { transforms: vec![Arc::new(add_exit)], ..Extensions::default() };
    assert_eq!(load_with_extensions("digraph { start }", &extensions).graph.unwrap().edges.len(), 1);
}

#[test]
fn spec_11_11_a_transform_modifies_the_graph() {
    let extensions =
        Extensions { transforms: vec![Arc::new(create_goal_suffix_transform("!"))], ..Extensions::default() };
    assert_eq!(&*load_with_extensions("digraph { goal=go start -> exit }", &extensions).graph.unwrap().goal, "go!");
}

#[test]
fn spec_11_11_goal_is_expanded_in_prompts() {
    let graph = load_graph(r#"goal="earn $goal" a [prompt="$goal. ${goal}s $goals $$goal $5"] start -> a -> exit"#);
    let prompt = expand_template(&get_node(&graph, "a").prompt, &|name| (name == "goal").then(|| graph.goal.clone()));
    assert_eq!(prompt, "earn $goal. earn $goals $goals $goal $5");
}

#[test]
fn spec_11_11_custom_transforms_run_in_order() {
    let extensions = Extensions {
        transforms: vec![Arc::new(create_goal_suffix_transform("1")), Arc::new(create_goal_suffix_transform("2"))],
        ..Extensions::default()
    };
    assert_eq!(&*load_with_extensions("digraph { start -> exit }", &extensions).graph.unwrap().goal, "12");
}

#[test]
fn custom_lints_and_handler_types_are_applied() {
    let source = "digraph { a [type=mail, to=me] start -> a -> exit }";
    let mut extensions = Extensions { handler_types: vec!["mail".into()], ..Extensions::default() };
    let loaded = load_with_extensions(source, &extensions);
    assert_eq!(loaded.diagnostics, []);
    assert_eq!(get_node(&loaded.graph.unwrap(), "a").kind, NodeKind::Custom { handler: "mail".into() });
    extensions.lints.push(Arc::new(|_: &Graph| vec![Diagnostic::error("house_rule", "no mail")]));
    assert!(load_with_extensions(source, &extensions).graph.is_none());
}

#[test]
fn tab_and_a_diamond_with_a_prompt_are_single_calls() {
    let graph = load_graph("a [shape=tab] b [shape=diamond, prompt=p] c; start -> a -> b -> c -> exit");
    let read = |id| (get_node(&graph, id).kind.clone(), get_node(&graph, id).tools.clone());
    assert_eq!(
        ["a", "b", "c"].map(read),
        [ToolSelection::None, ToolSelection::None, ToolSelection::All].map(|tools| (NodeKind::Agent, tools))
    );
}

#[test]
fn backoff_grows_to_its_maximum_and_applies_jitter() {
    let graph = load_graph("a [retry_policy=patient] start -> a -> exit");
    let backoff = get_node(&graph, "a").backoff;
    assert_eq!([1, 2, 3, u32::MAX].map(|retry| backoff.compute_delay(retry, 0.5).as_secs()), [2, 6, 18, 60]);
    assert_eq!((backoff.compute_delay(1, 0.0), get_node(&graph, "a").max_retries), (Duration::from_secs(1), 2));
    let constant = crate::load_graph("a [retry_policy=linear, retry_jitter=false] start -> a -> exit");
    assert_eq!([1, 2].map(|retry| get_node(&constant, "a").backoff.compute_delay(retry, 0.9).as_millis()), [500, 500]);
}

#[test]
fn graph_attribute_that_a_prompt_uses_is_a_parameter() {
    let loaded = load_body(r#"audience=kids a [prompt="for $audience"] start -> a -> exit"#);
    assert_eq!(loaded.diagnostics, []);
    assert_eq!(&*loaded.graph.unwrap().parameters["audience"], "kids");
}
