//! `record = true` on a pipeline's command node and on a provider that is a program.

use super::*;

#[test]
fn a_recorded_command_node_is_metered_capped_resumed_and_forked() {
    let project = create_project(|request| MockResponse::from_text(request.get_last_text()));
    write_program(&project, "two.py", "print(run_agent('one'), run_agent('two'))");
    project.write_pipeline(
        r#"agent [shape=parallelogram, tool_command="python3 -S two.py", record=true]; start -> agent -> exit"#,
    );
    let invariants = InvariantChecker::capture_baseline(&project);
    project.run_json("run p.dot --budget-turns 1", 3);
    let result = project.run_json("resume --budget-turns 2", 0);
    assert_eq!(project.get_prompts(), ["one", "two"]);
    assert_eq!(result["usage"]["total_tokens"], project.server.get_stats().count_total_tokens());
    invariants.assert_invariants(&result, "run p.dot");

    project.run_json(&format!("fork {} --at agent --twins twins.toml", result["job"].as_str().unwrap()), 0);
    assert_eq!(project.server.get_requests().iter().filter(|request| request.model == "large").count(), 2);
}

#[test]
fn a_recorded_provider_is_metered_under_a_cost_cap() {
    let project = create_project(|_| MockResponse::from_text("from the inner model"));
    write_program(&project, "answer.py", "print(run_agent(sys.stdin.read()))");
    project.append_file(
        "forkcast.toml",
        "[providers.cli]\ncommand = [\"python3\", \"-S\", \"answer.py\"]\nrecord = true\n",
    );
    project.write_pipeline(r#"ask [prompt="Hello", llm_model="cli/agent"]; start -> ask -> exit"#);
    let result = project.run_json("run p.dot --budget-cost 1", 0);
    assert_eq!(list_outputs(&result), ["from the inner model"]);
    assert_eq!(result["usage"]["total_tokens"], project.server.get_stats().count_total_tokens());
    assert!(result["usage"]["cost_usd"].as_f64().unwrap() > 0.0);
    assert_eq!(list_outputs(&project.run_json("run p.dot --replay last", 0)), ["from the inner model"]);
    assert_eq!(count_requests(&project), 1);
}
