use super::*;

/// Runs `forkcast plan` without an API key, and asserts that it sent no request and created no file.
fn run_plan(project: &TestProject, arguments: &str) -> Value {
    let (files, request_count) = (project.run_shell("find . | sort"), project.server.get_stats().requests);
    let output = project.build_command(&format!("plan {arguments} --json")).env_remove("LAB_KEY").output().unwrap();
    assert_eq!((project.run_shell("find . | sort"), project.server.get_stats().requests), (files, request_count));
    ProcessOutput::from(output).assert_exit_code(0).parse_json()
}

fn get_turn_estimates(plan: &Value) -> [&Value; 3] {
    ["one_pass", "worst_case", "at_most"].map(|case| &plan[case]["turns"])
}

#[test]
fn a_run_that_exhausts_every_loop_round_and_limit_stays_within_the_worst_case() {
    let project = TestProject::new(|request| match request.messages.len() {
        _ if is_review(request) => MockResponse::from_text(REJECTING_REVIEW),
        _ if request.get_last_text().contains("no readable verdict") => {
            MockResponse::from_text(r#"{"outcome": "fail"}"#)
        }
        length => MockResponse::from_text(format!("{length} {}", "word ".repeat(30))),
    });
    project.write_pipeline(
        "graph [mode=free_flow, max_tokens=50, default_max_retry=0]; node [tools=none]\n\
         write [prompt=\"Write\", goal_gate=true, retry_target=write, max_visits=3, llm_model=\"lab/large\"]\n\
         check [type=critic, prompt=\"Check\"]; check -> write [feedback=true]; start -> write -> exit",
    );
    let plan = run_plan(&project, "p.dot --budget-turns 20");
    // Three visits of three drafts, each with a second request for its verdict and a review.
    assert_eq!(get_turn_estimates(&plan), [2, 27, 20]);
    let nodes = plan["twins"][0]["nodes"].as_array().unwrap().iter();
    let listed: Value =
        nodes.map(|node| json!([node["node"], node["model"], node["fidelity"], node["tools"]])).collect();
    assert_eq!(listed, json!([["write", "lab/large", ["compact"], "none"], ["check", "lab/large", [], "none"]]));

    let usage = &project.run_json("run p.dot", 1)["usage"];
    assert_eq!(usage["turns"], 27);
    for metric in ["total_tokens", "cost_usd"] {
        assert!(usage[metric].as_f64().unwrap() <= plan["worst_case"][metric].as_f64().unwrap(), "{usage} {plan}");
    }
}

#[test]
fn an_experiment_counts_cases_twins_repeats_children_and_judges() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        "graph [default_max_retry=0]; node [tools=none]; split [shape=component]; merge [shape=tripleoctagon]\n\
         a [prompt=\"$q\"]; b [shape=folder, dot_file=\"child.dot\"]\n\
         start -> split -> a -> merge -> exit; split -> b -> merge",
    );
    project.write_file(
        "child.dot",
        "digraph { default_max_retry=0; start -> work -> exit; work [prompt=x, max_agent_turns=5] }",
    );
    project.write_file("cases.jsonl", "{\"q\": 1}\n{\"q\": 2}\n{\"q\": 3}\n");
    let twins = "repeats = 2\n[twins.a]\n[twins.b]\nmodel = \"lab/new\"\nbudget = { turns = 4 }\n[scores.good]\njudge = \"Good?\"\n";
    let plan = run_plan(project.write_file("twins.toml", twins), "p.dot --twins twins.toml --cases cases.jsonl");
    assert_eq!((&plan["runs"], &plan["twins"][0]["nodes"][1]["node"]), (&json!(12), &json!("b/work")));
    assert_eq!(get_turn_estimates(&plan), [12 * 3, 6 * (2 + 10 + 3) + 6 * (4 + 3), 132]);
    assert_eq!(json!([plan["worst_case"]["total_tokens"], plan["at_most"]["total_tokens"]]), json!([null, 10_000_000]));
    assert_eq!(plan["at_most"]["cost_usd"], Value::Null);
    project.run_cli("plan p.dot --twins twins.toml").assert_exit_code(0).assert_output_contains(&[
        "b/work",
        "no bound",
        "price of `lab/new` is unknown",
    ]);

    project.append_file("twins.toml", "[twins.c]\nnodes = { wrok = { prompt = \"y\" } }\n");
    project.run_cli("plan p.dot --twins twins.toml").assert_exit_code(2).assert_output_contains(&["wrok", "work"]);
}

#[test]
fn transcripts_show_their_cut_points_and_cases() {
    let project = TestProject::new(echo_request);
    let format_chat = |id, case, last| {
        let turns = [("user", "Hi"), ("assistant", "Hello"), ("user", last), ("assistant", "No")];
        format!(
            "{}\n",
            json!({"id": id, "task": case, "messages": turns.map(|(role, text)| json!({"role": role, "content": text}))})
        )
    };
    project.write_file(
        "chats.jsonl",
        &[format_chat("x", 1, "A person!"), format_chat("y", 1, "a person"), format_chat("z", 2, "Thanks")].concat(),
    );
    let twins = "[twins.a]\n[twins.b]\n[[triggers]]\npattern = \"person\"\n[import]\ncase = \"task\"\n\
                 [user]\npersona = \"Brisk\"\nmax_exchanges = 3\n";
    let plan = run_plan(project.write_file("twins.toml", twins), "chats.jsonl --twins twins.toml");
    let cut = &plan["cuts"][0];
    assert_eq!(
        json!([plan["cases"], plan["runs"], cut["shared_messages"], cut["last_message"]]),
        json!([1, 4, 3, "A person!"])
    );
    assert_eq!(get_turn_estimates(&plan), [4 * (3 + 2), 4 * (3 + 6), 36]);
    let usage = &project.run_json("fork chats.jsonl --twins twins.toml", 0)["usage"];
    assert_eq!(usage["turns"], plan["one_pass"]["turns"]);
    project.run_cli("plan chats.jsonl").assert_exit_code(2).assert_output_contains(&["--twins"]);
}
