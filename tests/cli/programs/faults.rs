//! Caps, crashes and provider faults while programs run.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const OUTPUT: &str = "small: memory=small1,small2 file=start small1 small2";
const EXPERIMENT: &str = "experiment --cases cases.jsonl --twins twins.toml";

/// Like `call_tool_twice`, but the request with `index` gets no answer.
fn create_hanging_project(index: usize) -> TestProject {
    create_project(
        move |request| if request.index == index { MockResponse::new_hanging() } else { call_tool_twice(request) },
    )
}

#[test]
fn killing_forkcast_repeats_only_the_call_in_flight_and_keeps_later_edits() {
    let project = create_hanging_project(2);
    let process = RunningProcess::start_command(&mut project.build_command(RECORD));
    project.server.wait_for_requests(3);
    process.kill_process();
    project.write_file("notes.txt", "mine").run_shell("touch -d '1 minute' notes.txt");
    assert_eq!(list_outputs(&project.run_json("resume", 0)), [OUTPUT]);
    assert_eq!(count_requests(&project), 4);
    assert_eq!([project.read_file("ledger.txt"), project.read_file("notes.txt")], ["start small1 small2 ", "mine"]);
}

#[test]
fn killing_a_program_repeats_no_call() {
    let project = create_project(call_tool_twice);
    let marker = project.get_external_path("markers/killed");
    project.write_file("../markers/empty", "").append_file("forkcast.toml", "[sandbox]\nwritable = [\"../markers\"]\n");
    let body = format!(
        "output = run_agent('task')\nif not os.path.exists({marker:?}): open({marker:?}, 'w'); os.kill(os.getpid(), 9)\n\
         print(output)"
    );
    write_program(&project, "killed.py", &body);
    project.run_cli("record -- python3 -S killed.py").assert_exit_code(3).assert_output_contains(&["signal 9"]);
    assert_eq!(list_outputs(&project.run_json("resume", 0)), [OUTPUT]);
    assert_eq!(count_requests(&project), 3);

    std::fs::remove_file(&marker).unwrap();
    project.write_file("twins.toml", "[twins.a]\n");
    assert_eq!(list_outputs(&project.run_json("fork last --at 2 --twins twins.toml", 0)), [OUTPUT]);
    assert!(marker.exists());
    assert_eq!(count_requests(&project), 5);
}

#[test]
fn restarts_after_broken_streams_do_not_count_as_kills() {
    let broken_stream = "data: {\"choices\": [{\"index\": 0, \"delta\": {\"content\": \"lost\"}}]}\n\n";
    let project = create_project(move |request| match request.index {
        0 | 2 => MockResponse::from_raw(200, "text/event-stream", broken_stream),
        _ => MockResponse::from_text("answered"),
    });
    let marker = project.get_external_path("markers/killed");
    project.write_file("../markers/empty", "").append_file("forkcast.toml", "[sandbox]\nwritable = [\"../markers\"]\n");
    project.write_file("cases.jsonl", "{}").write_file("twins.toml", "[twins.a]\n");
    let body = format!(
        "for prompt in 'ab': send_request(json.dumps(dict(model='small', max_tokens=100, stream=True, \
         messages=[dict(role='user', content=prompt)])).encode())\n\
         if not os.path.exists({marker:?}): open({marker:?}, 'w'); os.kill(os.getpid(), 9)\n\
         print('done')"
    );
    write_program(&project, "killed.py", &body);
    assert_eq!(
        list_outputs(&run_program_json(&project, &format!("{EXPERIMENT} -- python3 -S killed.py"), 0)),
        ["done"]
    );
    assert!(marker.exists());
    assert_eq!(count_requests(&project), 4);
}

#[test]
fn a_resume_that_would_pay_again_pauses_until_the_difference_is_ignored() {
    let project = create_project(call_tool_twice);
    write_program(&project, "clock.py", "print(run_agent(f'request-{time.time_ns()}'))");
    project.run_cli("record --budget-turns 2 -- python3 -S clock.py").assert_exit_code(3);
    project.run_cli("resume --budget-turns 9").assert_exit_code(3).assert_output_contains(&["at call 1", "ignore"]);
    project.append_file("forkcast.toml", "[record]\nignore = ['request-\\d+']\n");
    assert_eq!(list_outputs(&project.run_json("resume", 0)), [OUTPUT]);
    assert_eq!(count_requests(&project), 3);
}

#[test]
fn a_providers_faults_do_not_reach_a_twin() {
    let has_failed = [const { AtomicBool::new(false) }; 2];
    let project = create_project(move |request| match request.messages.len() {
        1 if !has_failed[0].swap(true, Ordering::Relaxed) => MockResponse::from_error(503, "busy"),
        3 if !has_failed[1].swap(true, Ordering::Relaxed) => MockResponse::from_raw(200, "application/json", "{\"cho"),
        _ => call_tool_twice(request),
    });
    project.write_file("cases.jsonl", "{}").write_file("twins.toml", "[twins.a]\n[twins.b]\n");
    let result = run_program_json(&project, &format!("{EXPERIMENT} -- python3 -S agent.py task"), 0);
    assert_eq!(list_outputs(&result), [OUTPUT; 2]);
    assert_eq!(result["runs"][0]["usage"], result["runs"][1]["usage"]);
    assert_eq!(count_requests(&project), 8);
}

/// Like `call_tool_twice`, with replies that are long enough for the check that each is stored once.
fn call_tool_twice_with_long_replies(request: &ReceivedRequest) -> MockResponse {
    let results: Vec<_> = request.messages.iter().filter(|message| message.tool_result.is_some()).collect();
    if let [_, last] = results[..] {
        return MockResponse::from_text(format!("{}: {}", request.model, last.text));
    }
    let word = format!("{}{}", request.model, results.len() + 1);
    let text =
        format!("{word} is the \"word\" to append.\nThe program sends this reply back, with é escaped as Python does.");
    MockResponse::from_text(text).with_tool_call("append", json!({"word": word}))
}

#[test]
fn the_invariants_hold_under_chaos() {
    for seed in get_seeds(2) {
        let project = create_project(call_tool_twice_with_long_replies);
        project
            .run_cli(&format!("record --chaos {seed} --logs-root ../source -- python3 -S agent.py task"))
            .assert_exit_code(0);
        assert_eq!(project.read_file("ledger.txt"), "start small1 small2 ");
        project.write_file("twins.toml", &format!("repeats = 2\n{TWO_MODELS}"));
        let command = "fork ../source --at 2 --twins twins.toml";
        let invariants = InvariantChecker::capture_baseline(&project);
        let result = project.run_json(&format!("{command} --chaos {seed}"), 0);
        let directory = project.get_path("").canonicalize().unwrap();
        let outputs = [OUTPUT, "large: memory=small1,large2 file=start small1 large2"].repeat(2);
        let expected: Vec<_> = outputs.iter().map(|output| format!("{output} in {}", directory.display())).collect();
        assert_eq!(list_outputs(&result), expected);
        invariants.assert_invariants(&result, command);
    }
}

#[test]
fn sixty_four_programs_with_concurrent_unlimited_calls_stay_within_the_cap() {
    const TOKEN_CAP: u64 = 20_000;
    let project = create_project(|_| MockResponse::from_text("word ".repeat(200)));
    let script = r#"request='{"model": "small", "messages": [{"role": "user", "content": "hi"}]}'
        for call in 1 2 3; do
            curl -s -H "Authorization: Bearer $OPENAI_API_KEY" --json "$request" "$OPENAI_BASE_URL/chat/completions" &
        done; wait"#;
    project.write_file("calls.sh", script).write_file("cases.jsonl", "{}");
    project.write_file("twins.toml", &(0..64).map(|index| format!("[twins.t{index}]\n")).collect::<String>());
    let result = run_program_json(&project, &format!("{EXPERIMENT} --budget-tokens {TOKEN_CAP} -- sh calls.sh"), 3);
    assert_eq!(result["status"], "budget_exhausted");
    let served = project.server.get_stats().count_total_tokens();
    assert!((TOKEN_CAP / 2..=TOKEN_CAP).contains(&served), "{served} tokens were served");
}

#[test]
fn a_program_gets_no_error_at_a_cap() {
    let project = create_project(call_tool_twice);
    // The child leaves the process group, so it survives to report whether its call ended while the program still ran.
    let body = "run_agent('task'); program_id = os.getpid()\n\
        if os.fork() > 0: os.wait(); sys.exit()\n\
        os.setsid()\n\
        try: run_agent('task')\n\
        finally: Path('../partial').write_text(str(os.getppid() == program_id)); os.rename('../partial', '../result')";
    write_program(&project, "capped.py", body);
    project.run_cli("record --budget-turns 3 -- python3 -S capped.py").assert_exit_code(3);
    wait_until("the child's result", || project.get_external_path("result").exists());
    assert_eq!(project.read_file("../result"), "False");
}

#[test]
fn a_runs_own_cap_ends_its_program() {
    let project = create_project(call_tool_twice);
    project.write_file("cases.jsonl", "{}").write_file("twins.toml", "[twins.a]\nbudget = { turns = 2 }\n");
    let result = run_program_json(&project, &format!("{EXPERIMENT} -- python3 -S agent.py task"), 0);
    assert_eq!(result["runs"][0]["stop"], "budget_exhausted");
    assert_eq!(count_requests(&project), 2);
}
