//! `record`, `record --replay`, and what `show` says of a recording.

use super::*;

const OUTPUT: &str = "small: memory=small1,small2 file=start small1 small2";

#[test]
fn a_recording_is_metered_listed_and_replayed_without_repeating_effects() {
    let project = create_project(call_tool_twice);
    let result = run_program_json(&project, RECORD, 0);
    assert_eq!(list_outputs(&result), [OUTPUT]);
    assert_eq!(result["usage"]["total_tokens"], project.server.get_stats().count_total_tokens());
    assert!(result["usage"]["cost_usd"].as_f64().unwrap() > 0.0);
    let calls = result["runs"][0]["calls"].as_array().unwrap();
    let tools: Vec<_> = calls.iter().map(|call| json!([call["number"], call["tools"]])).collect();
    assert_eq!(json!(tools), json!([[1, ["append"]], [2, ["append"]], [3, []]]));
    assert_eq!(project.server.get_requests()[0].headers["authorization"], format!("Bearer {API_KEY}"));
    project.run_cli("show").assert_output_contains(&["call  model", "   2  openai/small", "append", OUTPUT]);

    project.run_cli("report --html ../report.html").assert_exit_code(0);
    assert_contains(&project.read_file("../report.html"), &["Be thorough.", OUTPUT]);

    let job = result["job"].as_str().unwrap();
    let replay = run_program_json(&project, &format!("record --replay {job} -- python3 -S agent.py task"), 0);
    assert_eq!(list_outputs(&replay), [OUTPUT]);
    assert_eq!(replay["usage"]["total_tokens"], 0);
    let changed = project.run_cli(&format!("record --replay {job} -- python3 -S agent.py other"));
    changed.assert_exit_code(1).assert_output_contains(&["the replay diverged: at call 1", "task", "other"]);
    project.write_file("agent.py", "pass");
    let early_exit = project.run_cli(&format!("record --replay {job} -- python3 -S agent.py task"));
    early_exit.assert_exit_code(1).assert_output_contains(&["exited with status 0 before call 1"]);
    assert_eq!(count_requests(&project), 3);
    assert_eq!(project.read_file("ledger.txt"), "start small1 small2 ");
    project.run_cli(&format!("rm {job}")).assert_exit_code(0);
    assert!(!project.get_path(format!(".forkcast/jobs/{job}")).exists());
}

#[test]
fn a_providers_error_reaches_the_program_with_its_status_and_without_the_key() {
    let project =
        create_project(|_| MockResponse::from_error(401, json!({"error": {"message": format!("bad {API_KEY}")}})));
    let result = run_program_json(&project, RECORD, 1);
    assert_contains(result["notes"].as_str().unwrap(), &["exited with status 1", "status 401", "bad [redacted]"]);
    assert_eq!(count_requests(&project), 1);
    project.run_shell(&format!("! grep -r {API_KEY} .forkcast"));
}

#[test]
fn an_error_with_status_200_reaches_the_program_without_the_key() {
    let project = create_project(|request| {
        let error = json!({"error": {"message": format!("bad {API_KEY}")}});
        match request.index {
            0 => MockResponse::from_raw(200, "application/json", error.to_string()),
            _ => MockResponse::from_raw(200, "text/event-stream", format!("data: {error}\n\n")),
        }
    });
    let body = "for is_streamed in [False, True]:\n    \
        request = dict(model='small', stream=is_streamed, messages=[dict(role='user', content='task')])\n    \
        print(b'bad [redacted]' in send_request(json.dumps(request).encode())[1])";
    write_program(&project, "errors.py", body);
    assert_eq!(list_outputs(&run_program_json(&project, "record -- python3 -S errors.py", 0)), ["True\nTrue"]);
}

#[test]
fn bad_programs_and_requests_get_their_cause_and_fix() {
    let project = create_project(call_tool_twice);
    project.append_file("forkcast.toml", "[record]\ntimeout = \"2s\"\n");
    write_program(&project, "malformed.py", "send_request(b'{')");
    write_program(&project, "oversized.py", "try: send_request(b' ' * (65 << 20))\nexcept OSError: pass");
    write_program(&project, "hang.py", "run_agent('task'); time.sleep(600)");
    write_program(&project, "child.py", "run_agent('task')\nif os.fork() == 0: time.sleep(600)");
    for (command, code, expected) in [
        ("no-such-program", 2, &["cannot start `no-such-program`", "Install it"][..]),
        ("./agent.py", 2, &["not executable", "interpreter"]),
        ("true", 1, &["made no model call", "OPENAI_BASE_URL", "cost unknown"]),
        ("python3 -S malformed.py", 1, &["not a JSON object"]),
        ("python3 -S oversized.py", 1, &["exceeds 64 MiB"]),
        ("python3 -S hang.py", 1, &["killed after 2s without a model call", "[record]", "3 turns"]),
        ("python3 -S child.py", 0, &["left processes running"]),
    ] {
        project.run_cli(&format!("record -- {command}")).assert_exit_code(code).assert_output_contains(expected);
    }
}
