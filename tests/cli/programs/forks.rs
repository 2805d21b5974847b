//! Twins of a recording, and experiments on a program.

use super::*;

#[test]
fn twins_continue_from_the_sources_memory_and_files() {
    let project = create_project(call_tool_twice);
    project.append_file(
        "twins.toml",
        "[scores.ledger]\ncommand = \"grep -q large2 ledger.txt && grep -q task $FORKCAST_TRANSCRIPT\"\n",
    );
    run_program_json(&project, RECORD, 0);
    let command = "fork .forkcast/source --at 2 --twins twins.toml";
    project.run_shell("cp -R .forkcast/jobs/2* .forkcast/source");
    assert_eq!(project.run_json("plan last --at 2 --twins twins.toml", 0)["expected"]["turns"], 2 * 2);
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(command, 0);
    let expected = [
        "small: memory=small1,small2 file=start small1 small2",
        "large: memory=small1,large2 file=start small1 large2",
    ];
    assert_eq!(list_outputs(&result), expected);
    assert_eq!(result["runs"][0]["scores"], json!({"large": 0.0, "ledger": 0.0}));
    assert_eq!(result["runs"][1]["scores"], json!({"large": 1.0, "ledger": 1.0}));
    assert_eq!(result["runs"][1]["first_live_call"], 2);
    assert_eq!(count_requests(&project), 3 + 2 * 2);
    assert!(project.server.get_requests().iter().all(|request| !request.body.contains("/twins/")));
    invariants.assert_invariants(&result, command);

    let job = result["job"].as_str().unwrap();
    project.write_file("../again.toml", "[twins.again]\n");
    let again = project.run_json(&format!("fork {job} --run large-0 --at 3 --twins ../again.toml"), 0);
    assert_eq!(list_outputs(&again), expected[1..]);
    project.run_cli(&format!("show {job} --run large")).assert_output_contains(&["1  openai/small", "2  lab/large"]);
    project.run_cli(&format!("export {job}")).assert_exit_code(0).assert_output_contains(&[expected[1]]);
    project.run_cli(&format!("report {job} --html ../report.html")).assert_exit_code(0);
    project.run_cli(&format!("adopt {job} --twin large")).assert_exit_code(0);
    assert_eq!(project.read_file("ledger.txt"), "start small1 large2 ");
}

#[test]
fn each_setting_of_a_twin_changes_what_it_names() {
    let project = create_project(call_tool_twice);
    let url = project.server.get_base_url();
    project.append_file("forkcast.toml", &format!("[providers.other]\napi = \"anthropic\"\nbase_url = \"{url}\"\n"));
    project.write_file(
        "twins.toml",
        r#"twins.system.system = "Be kind."
        twins.replace.replace = [{ pattern = "thor+ough", with = "brief" }]
        twins.protocol.model = "other/large"
        twins.reply.reply = "The total is 114."
        twins.env.env = { AGENT_SUFFIX = " flagged" }
        twins.command.command = ["python3", "-S", "agent.py", "another"]"#,
    );
    run_program_json(&project, RECORD, 0);
    let result = project.run_json("fork last --at 3 --twins twins.toml", 0);
    let runs = result["runs"].as_array().unwrap();
    let first_live_calls: Vec<_> = runs.iter().map(|run| &run["first_live_call"]).collect();
    assert_eq!(json!(first_live_calls), json!([3, 3, 3, 3, 2, 1]));
    assert_contains(runs[4]["notes"].as_str().unwrap(), &["went live at call 2"]);
    assert_eq!(
        list_outputs(&result)[2..4],
        ["large: memory=small1,small2 file=start small1 small2", "The total is 114."]
    );
    let requests = &project.server.get_requests()[3..];
    let count = |predicate: fn(&ReceivedRequest) -> bool| requests.iter().filter(|request| predicate(request)).count();
    assert_eq!(count(|request| request.system == "Be kind."), 1);
    assert_eq!(count(|request| request.system == "Be brief."), 1);
    assert_eq!(count(|request| request.path.ends_with("/messages")), 1);
    assert_eq!(count(|request| request.body.contains("flagged")), 2);
    assert_eq!(count(|request| request.body.contains("another")), 3);
    assert_eq!(requests.len(), 8);
}

#[test]
fn a_reply_that_violates_the_twins_schema_fails_the_run_before_the_program_can_use_it() {
    let project = create_project(|request| {
        MockResponse::from_text(if request.model == "large" { r#"{"total": "many"}"# } else { r#"{"total": 7}"# })
    });
    let schema = r#"schema = { type = "object", properties = { total = { type = "integer" } }, required = ["total"] }"#;
    let twins = format!("[twins.valid]\n{schema}\n[twins.invalid]\nmodel = \"lab/large\"\n{schema}\n");
    project.write_file("twins.toml", &format!("{twins}[scores.total]\nmatches = \"total\"\n"));
    project.write_file("cases.jsonl", "{}");
    let result =
        run_program_json(&project, "experiment --cases cases.jsonl --twins twins.toml -- python3 -S agent.py task", 0);
    assert_eq!(list_outputs(&result), [r#"{"total": 7}"#, ""]);
    assert_eq!(list_run_fields(&result, "scores"), json!([{"total": 1.0}, {"total": 0.0}]));
    assert_contains(result["runs"][1]["notes"].as_str().unwrap(), &["does not match `schema` at `$/total`"]);
}

#[test]
fn the_plan_of_an_experiment_does_not_count_unknown_calls_as_none() {
    let project = create_project(call_tool_twice);
    project.write_file("cases.jsonl", "{}");
    let command = "plan --cases cases.jsonl --twins twins.toml -- python3 -S agent.py task";
    let output = project.run_cli(command).assert_exit_code(0).assert_output_contains(&["calls are unknown", "--pilot"]);
    assert!(!output.stdout.contains(" 0 calls"), "{}", output.stdout);
    let expected = &run_program_json(&project, command, 0)["expected"];
    assert_eq!([&expected["turns"], &expected["total_tokens"], &expected["cost_usd"]], [&Value::Null; 3]);
}

#[test]
fn a_request_that_the_twins_model_refuses_is_translated() {
    let project = create_project(|request| match request.model == "large" && request.body.contains("\"strict\"") {
        true => MockResponse::from_error(400, json!({"error": {"message": "Unknown field"}})),
        false => call_tool_twice(request),
    });
    let agent =
        project.read_file("agent.py").replace("\"name\": \"append\",", "\"name\": \"append\", \"strict\": False,");
    project.write_file("agent.py", &agent).write_file("cases.jsonl", "{}");
    let result =
        run_program_json(&project, "experiment --cases cases.jsonl --twins twins.toml -- python3 -S agent.py task", 0);
    assert_eq!(list_outputs(&result)[1], "large: memory=large1,large2 file=start large1 large2");
    assert_eq!(result["runs"][1]["usage"]["turns"], 3);
    assert_eq!(count_requests(&project), 3 + 1 + 3);
}

#[test]
fn a_differing_prefix_stops_the_fork_before_any_payment_until_it_is_ignored() {
    let project = create_project(call_tool_twice);
    write_program(&project, "clock.py", "os.environ['AGENT_SUFFIX'] = ' request-{now}'; print(run_agent('task'))");
    project.append_file("twins.toml", "[twins.changed]\nenv = { FEATURE = \"on\" }\n");
    let job = run_program_json(&project, "record -- python3 -S clock.py", 0)["job"].clone();
    let command = format!("fork {} --at 3 --twins twins.toml", job.as_str().unwrap());
    project.run_cli(&command).assert_exit_code(1).assert_output_contains(&["at call 2", "request-", "ignore"]);
    assert_eq!(count_requests(&project), 3);
    project.append_file("forkcast.toml", "[record]\nignore = ['request-\\d+']\n");
    project.run_json(&command, 0);
    assert_eq!(count_requests(&project), 6);
}

#[test]
fn concurrent_replies_are_replayed_in_their_recorded_order() {
    let project = create_project(|request| {
        let delay_ms = if request.get_last_text() == "slow" { 400 } else { 0 };
        MockResponse::from_text(request.get_last_text()).with_delay(std::time::Duration::from_millis(delay_ms))
    });
    let body = "from concurrent.futures import ThreadPoolExecutor, as_completed\n\
        pool = ThreadPoolExecutor()\n\
        slow = pool.submit(run_agent, 'slow'); time.sleep(0.1)\n\
        print(run_agent(' '.join(done.result() for done in as_completed([slow, pool.submit(run_agent, 'fast')]))))";
    write_program(&project, "race.py", body);
    run_program_json(&project, "record -- python3 -S race.py", 0);
    assert_eq!(list_outputs(&project.run_json("fork last --at 3 --twins twins.toml", 0)), ["fast slow"; 2]);
}

#[test]
fn an_experiment_passes_each_field_as_one_argument_and_gives_equal_twins_equal_cost() {
    let project = create_project(call_tool_twice);
    let task = "it's $(touch ../leak) \"x\"; $HOME";
    project.write_file("cases.jsonl", &format!("{}\n{}\n", json!({"task": task}), json!({"task": "two"})));
    project.write_file("twins.toml", "[twins.a]\n[twins.a-much-longer-name]\n[scores.ok]\nmatches = \"small2\"\n");
    let command = "experiment --cases cases.jsonl --twins twins.toml --workers 2 -- python3 -S agent.py $task";
    let result = run_program_json(&project, command, 0);
    assert_eq!(list_outputs(&result), ["small: memory=small1,small2 file=start small1 small2"; 4]);
    assert_eq!(result["runs"][0]["usage"], result["runs"][1]["usage"]);
    assert_eq!(project.get_prompts().iter().filter(|prompt| *prompt == task).count(), 2);
    assert_eq!(project.read_file("ledger.txt"), "start ");
}

#[test]
fn unusable_forks_and_experiments_are_refused_before_any_call() {
    let project = create_project(call_tool_twice);
    run_program_json(&project, RECORD, 0);
    project.write_file("cases.jsonl", "{\"task\": \"one\"}").write_pipeline("start -> exit");
    let experiment = "experiment --cases cases.jsonl --twins twins.toml";
    let fork = "fork last --twins twins.toml --at";
    for (twin, command, expected) in [
        ("", format!("{fork} 4"), "from 1 to 3"),
        ("", format!("{fork} code"), "from 1 to 3"),
        ("", format!("{fork} 2 --dry-run"), "no dry run"),
        ("mode = \"free_flow\"", format!("{fork} 2"), "no effect on a program"),
        ("replace = [{ pattern = \"absent\", with = \"\" }]", format!("{fork} 2"), "no system prompt"),
        ("command = [\"no-such-program\"]", format!("{fork} 2"), "cannot start"),
        ("command = \"python3 agent.py\"", format!("{fork} 2"), "a list of a program"),
        ("", format!("{experiment} -- python3 agent.py $tsak"), "`task`"),
        ("reply = \"Hi\"", format!("{experiment} p.dot"), "are for programs"),
    ] {
        project.write_file("twins.toml", &format!("[twins.a]\n{twin}\n"));
        project.run_cli(&command).assert_exit_code(2).assert_output_contains(&[expected]);
    }
    assert_eq!(count_requests(&project), 3);
}
