//! `schema` on nodes and twins, `field` on scores, and the formats of judges and critics.

use crate::support::*;

const SCHEMA: &str =
    r#"{"type": "object", "properties": {"status": {"enum": ["shipped", "lost"]}}, "required": ["status"]}"#;

#[test]
fn a_twins_reply_is_validated_and_scored_by_its_field() {
    let project = TestProject::new(|request| match (&*request.model, get_task_name(request)) {
        _ if request.get_last_text().contains("<work>") => MockResponse::from_text(r#"{"reason": "Yes.", "score": 1}"#),
        ("small", _) => MockResponse::from_text("It has shipped."),
        (_, "fenced") => MockResponse::from_text("```json\n{\"status\": \"shipped\"}\n```"),
        _ => MockResponse::from_text(r#"{"status": "eaten"}"#),
    });
    project
        .write_pipeline("ask [prompt=\"TASK $task\"]; start -> ask -> exit")
        .write_file("status.schema.json", SCHEMA);
    project.write_file("cases.csv", "id,task,expected\na,fenced,shipped\nb,invalid,eaten\n").write_file(
        "twins.toml",
        "[twins.plain]\n[twins.typed]\nmodel = 'lab/large'\nschema = '@status.schema.json'\n\
         [scores.correct]\nequals = true\nfield = 'status'\n[scores.clear]\njudge = 'Is it clear?'\nfield = 'status'\n",
    );
    let result = project.run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    let runs = result["runs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run["scores"]["correct"].as_f64().unwrap())), [0.0, 1.0, 0.0, 0.0]);
    assert_eq!(runs[1]["output"], r#"{"status": "shipped"}"#);
    assert_contains(&runs[0].to_string(), &["correct: the output is not JSON"]);
    assert_contains(&runs[3].to_string(), &["does not match `schema` at `$/status`"]);
    for request in project.server.get_requests().iter().filter(|request| !request.get_last_text().contains("<work>")) {
        let is_typed = request.model == "large";
        assert_eq!(request.get_reply_schema().is_some(), is_typed);
        assert_eq!(request.tools.contains(&"report_outcome".into()), !is_typed);
    }
    let judge = project.find_request("<work>\nshipped\n</work>");
    assert_eq!(judge.get_reply_schema().unwrap()["required"], json!(["reason", "score"]));
}

#[test]
fn field_is_compared_with_the_same_field_of_an_expected_object() {
    let project = TestProject::new(|_| MockResponse::from_text(r#"{"status": "shipped"}"#));
    let values = [r#""shipped""#, r#""lost""#, r#"["shipped", "lost"]"#];
    let cases = values.map(|value| format!("{{\"task\": \"a\", \"expected\": {{\"status\": {value}}}}}\n"));
    project
        .write_pipeline("ask [prompt=\"TASK $task\"]; start -> ask -> exit")
        .write_file("cases.jsonl", &cases.concat())
        .write_file("twins.toml", "[twins.plain]\n[scores.correct]\nequals = true\nfield = 'status'\n");
    let result = project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml", 0);
    let runs = result["runs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run["scores"]["correct"].as_f64().unwrap())), [1.0, 0.0, 0.0]);
}

#[test]
fn a_node_with_a_schema_gives_its_verdict_in_a_separate_turn() {
    let project = TestProject::new(|request| match request.get_reply_schema() {
        Some(_) => MockResponse::from_text(r#"{"status": "lost"}"#),
        None => MockResponse::from_text(r#"{"status": "success"}"#),
    });
    project.write_file("status.schema.json", SCHEMA);
    project.write_pipeline(
        "ask [prompt=Track, tools=none, goal_gate=true, schema=\"@status.schema.json\"]; start -> ask -> exit",
    );
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json("run p.dot", 0);
    assert_eq!(result["runs"][0]["output"], r#"{"status": "lost"}"#);
    assert_eq!(Vec::from_iter(project.get_prompts().iter().map(|prompt| prompt.contains("verdict"))), [false, true]);
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn a_critic_gets_its_own_format_and_not_the_graphs_schema() {
    let project = TestProject::new(|request| match request.get_last_text().contains("<draft>") {
        true => MockResponse::from_text(r#"{"satisfied": true, "issues": [], "score": 1}"#),
        false => MockResponse::from_text(r#"{"status": "lost"}"#),
    });
    project.write_file("status.schema.json", SCHEMA).write_pipeline(
        "schema=\"@status.schema.json\"; mode=free_flow; ask [prompt=Track, tools=none]\n\
         check [type=critic, prompt=Review]; start -> ask -> exit; check -> ask [feedback=true]",
    );
    project.run_json("run p.dot", 0);
    assert_eq!(project.find_request("<draft>").get_reply_schema().unwrap()["required"][0], "satisfied");
}

#[test]
fn an_unusable_schema_is_refused_before_any_call() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(1)).write_file("cases.csv", "id\na\n");
    for (table, expected) in [
        ("[twins.b]\nschema = 'status.json'", "put `@` before the path"),
        ("[twins.b]\nschema = { type = 'objekt' }", "not a valid JSON Schema"),
        ("[twins.b]\nschema = { status = 'shipped' }", "accepts every reply"),
        ("[scores.s]\njudge = 'Good?'\nschema = { type = 'object' }", "Set it on a twin or a node"),
    ] {
        project.write_file("twins.toml", &format!("[twins.a]\n{table}\n"));
        let output = project.run_cli("experiment p.dot --cases cases.csv --twins twins.toml");
        output.assert_exit_code(2).assert_output_contains(&["twins.toml:", expected]);
    }
    assert_eq!(project.server.get_stats().requests, 0);
}
