//! Budget caps, checked against the model server's counters.

use std::time::Duration;

use crate::support::*;

#[test]
fn four_hundred_twins_use_most_of_a_token_cap_and_never_more() {
    const CAP: u64 = 20_000;
    let project = TestProject::new(|request| {
        MockResponse::from_text(format!("#{} {}", request.index, "word ".repeat(80)))
            .with_delay(Duration::from_millis(20))
    });
    project
        .write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(1)))
        .run_json("run p.dot --logs-root source", 0);
    project.write_file(
        "twins.toml",
        "repeats = 200\n[twins.a]\nmax_output_tokens = 128\n[twins.b]\nmax_output_tokens = 128\nmodel = \"lab/large\"",
    );
    let (invariants, initial_tokens) =
        (InvariantChecker::capture_baseline(&project), project.server.get_stats().count_total_tokens());

    let command = "fork source --at n1 --twins twins.toml --concurrency 64";
    let paused = project.run_json(&format!("{command} --budget-tokens {CAP}"), 3);
    let stats = project.server.get_stats();
    assert_eq!(paused["status"], "budget_exhausted");
    assert!((CAP * 9 / 10..=CAP).contains(&(stats.count_total_tokens() - initial_tokens)), "{stats:?}");
    assert_eq!(paused["usage"]["total_tokens"], stats.count_total_tokens() - initial_tokens);
    assert!((8..=64).contains(&stats.peak_concurrency), "{stats:?}");

    let finished = project.run_json("resume last --budget-tokens 1M", 0);
    assert_eq!(finished["stops"], json!({"a": {"completed": 200}, "b": {"completed": 200}}));
    invariants.assert_invariants(&finished, command);
}

#[test]
fn a_reply_truncated_by_the_job_cap_is_retried_on_resume() {
    let project = TestProject::new(|_| MockResponse::from_text("word ".repeat(2000)));
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(1)));
    project
        .run_cli("run p.dot --budget-tokens 1000")
        .assert_exit_code(3)
        .assert_output_contains(&["cap of 1000 tokens", "--budget-tokens"]);
    assert!(project.server.get_requests()[0].max_output_tokens.unwrap() < 1000);
    assert_eq!(project.run_json("resume last --budget-tokens 100000", 0)["runs"][0]["output"], "word ".repeat(2000));
    assert_eq!(project.server.get_requests()[1].max_output_tokens, Some(16_384));
}

#[test]
fn a_cost_cap_is_enforced_and_requires_a_price() {
    let project = TestProject::new(|_| MockResponse::from_text("word ".repeat(400)));
    project.write_pipeline(&format!("node [tools=none, fidelity=truncate]\n{}", build_node_chain(30)));
    project
        .run_cli("run p.dot --model lab/unpriced --budget-cost 1")
        .assert_exit_code(2)
        .assert_output_contains(&["price of `lab/unpriced` is unknown", "[prices."]);
    assert_eq!(project.server.get_stats().requests, 0);

    let charged_cost = project.run_json("run p.dot --budget-cost 0.01", 3)["usage"]["cost_usd"].as_f64().unwrap();
    let stats = project.server.get_stats();
    let expected_cost = (stats.input_tokens + 2 * stats.output_tokens) as f64 / 1e6;
    assert!(
        (charged_cost - expected_cost).abs() < 1e-9 && (0.009..=0.01).contains(&expected_cost),
        "{charged_cost} {expected_cost}"
    );

    let unpriced = project.run_json("run p.dot --model lab/unpriced", 0);
    assert_eq!(unpriced["usage"]["cost_usd"], Value::Null);
    assert_eq!(unpriced["budget"], json!({"tokens": 10_000_000, "cost": 25.0, "turns": null, "time": null}));
}

#[test]
fn every_attempt_is_a_turn_and_an_interrupted_stream_is_charged_its_reservation() {
    let project = TestProject::new(|request| match request.index {
        0 => MockResponse::from_error(429, "slow down").with_header("retry-after-ms", "1"),
        1 => MockResponse::new_interrupted("half an ans"),
        _ => echo_request(request),
    });
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(3)));
    let paused = project.run_json("run p.dot --budget-turns 4", 3);
    assert_eq!((project.server.get_stats().requests, get_path(&paused)), (4, "start n1 n2".into()));
    assert_eq!(paused["usage"]["in_doubt"]["output_tokens"], 16_384);
    assert_eq!(paused["runs"][0]["usage"]["turns"], 2);
}

#[test]
fn the_time_cap_cancels_a_call_in_flight() {
    let project =
        TestProject::new(
            |request| if request.index == 0 { MockResponse::new_hanging() } else { echo_request(request) },
        );
    project
        .write_pipeline(&build_node_chain(1))
        .run_cli("run p.dot --budget-time 1s")
        .assert_exit_code(3)
        .assert_output_contains(&["cap of 1s", "--budget-time"]);
    project.run_json("resume last", 3);
    assert_eq!(project.run_json("show last", 0)["status"], "budget_exhausted");
    assert_eq!(project.server.get_stats().requests, 1);
    project.run_json("resume last --budget-time 10m", 0);
}

#[test]
fn a_runs_cap_ends_that_run_which_is_still_scored() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(4))).run_json("run p.dot", 0);
    project.write_file(
        "twins.toml",
        "[twins.free]\n[twins.capped]\nbudget = { turns = 2 }\n[scores.spoke]\nmatches = \"Reply\"",
    );
    let result = project.run_json("fork last --at n1 --twins twins.toml", 0);
    let capped = &result["runs"][1];
    assert_eq!(result["stops"], json!({"free": {"completed": 1}, "capped": {"budget_exhausted": 1}}));
    assert_eq!(
        (&capped["status"], &capped["usage"]["turns"], &capped["scores"]["spoke"]),
        (&json!("fail"), &json!(2), &json!(1.0))
    );
    assert_eq!(project.server.get_stats().requests, 4 + 4 + 2);
}

#[test]
fn a_nodes_cap_and_timeout_fail_the_node_and_the_run_continues() {
    let project = TestProject::new(|request| match get_task_name(request) {
        "search" => MockResponse::from_tool_call("glob", json!({"pattern": format!("*.{}", request.index)})),
        "slow" => MockResponse::new_hanging(),
        _ => echo_request(request),
    });
    project.write_pipeline(
        r#"search [prompt="TASK search", budget_turns=3]; slow [prompt="TASK slow", timeout="300ms"]; rescue [prompt="TASK rescue"]
        start -> search; search -> slow [condition="outcome=fail"]; slow -> rescue [condition="outcome=fail"]; rescue -> exit"#,
    );
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json("run p.dot", 0);
    assert_eq!(project.server.get_stats().requests, 5);
    assert_contains(
        project.find_request("TASK rescue").get_last_text(),
        &["the node's cap of 3 turns", "timed out after 300ms"],
    );
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn a_job_that_pauses_has_spent_its_cap_on_complete_pairs() {
    for cap in ["--budget-turns 40", "--budget-tokens 40000"] {
        let project =
            TestProject::new(|_| MockResponse::from_text("word ".repeat(400)).with_delay(Duration::from_millis(10)));
        let cases: String = (0..30).map(|case| format!("{}\n", json!({"id": case}))).collect();
        project
            .write_pipeline(&format!("node [tools=none, max_tokens=600]\n{}", build_node_chain(3)))
            .write_file("cases.jsonl", &cases);
        project.write_file("twins.toml", "[twins.a]\n[twins.b]\n[scores.spoke]\nmatches = \"word\"");
        let paused = project.run_json(&format!("experiment p.dot --cases cases.jsonl --twins twins.toml {cap}"), 3);
        let pair_count = paused["comparison"][0]["cases"].as_u64().unwrap();
        assert!(
            pair_count >= 5 && paused["usage"]["turns"].as_u64().unwrap() <= (pair_count + 1) * 6,
            "{cap}: {pair_count} pairs"
        );
    }
}

#[test]
fn neither_a_cheap_twin_nor_a_waiting_gate_lets_more_cases_start_than_the_cap_can_finish() {
    let project = TestProject::new(|request| echo_request(request).with_delay(Duration::from_millis(5)));
    let cases: String = (0..100).map(|case| format!("{}\n", json!({"id": case}))).collect();
    project
        .write_pipeline(&build_node_chain(1))
        .write_file("short.dot", &project.read_file("p.dot"))
        .write_file("cases.jsonl", &cases);
    project.write_file(
        "twins.toml",
        "[twins.a]\npipeline = \"short.dot\"\n[twins.b]\n[scores.spoke]\nmatches = \"Reply\"",
    );
    let experiment = "experiment p.dot --cases cases.jsonl --twins twins.toml --budget-turns 55";
    assert_eq!(project.write_pipeline(&build_node_chain(10)).run_json(experiment, 3)["comparison"][0]["cases"], 5);

    project.write_pipeline(r#"a [prompt=a]; gate [shape=hexagon]; b [prompt=b]; start -> a -> gate -> b -> exit"#);
    let paused = project.run_json(experiment, 3);
    assert_eq!((&paused["status"], &paused["usage"]["turns"]), (&json!("paused"), &json!(55 / 3 * 2)));
}

#[test]
fn a_call_that_timed_out_is_in_doubt() {
    let project = TestProject::new(|_| MockResponse::new_hanging());
    project.write_pipeline(&format!("node [timeout=\"50ms\"]; {}", build_node_chain(1)));
    let usage = project.run_json("run p.dot", 1)["usage"].clone();
    assert_eq!((&usage["in_doubt"]["turns"], &usage["in_doubt"]["total_tokens"]), (&json!(1), &usage["total_tokens"]));
}

#[test]
fn gate_wait_time_is_not_charged_after_a_cancelled_command() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"split [shape=component, join_policy=first_success]; join [shape=tripleoctagon]; gate [shape=hexagon]
        quick [shape=parallelogram, tool_command="until test -e begun; do sleep 0.01; done"]
        slow [shape=parallelogram, tool_command="touch begun; sleep 600"]
        start -> split -> quick -> join -> gate -> exit; split -> slow -> join"#,
    );
    let _running = project.spawn_cli("run p.dot --on-human-gate wait --logs-root job");
    let show = || project.run_cli("show job --json").parse_json();
    wait_until("the gate to ask", || show()["questions"][0].is_object());
    let working_ms = show()["usage"]["working_ms"].clone();
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!(show()["usage"]["working_ms"], working_ms);
}
