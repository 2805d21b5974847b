//! Denials of the sandbox whose errors a program hides.

use super::*;

/// Runs the statement in `$START`, `$TOOL` or `$EXIT` before, between or after two calls, and hides its error.
const PROGRAM: &str = "def attempt(name):\n    try: exec(os.environ.get(name, ''))\n    except OSError: pass\n\
    attempt('START'); run_agent('first'); attempt('TOOL'); print(run_agent('second')); attempt('EXIT')";
const SCORE: &str = "[scores.ok]\nmatches = \"second\"\n";

/// Returns the project, and a statement that connects to its model server.
fn create_probing_project() -> (TestProject, String) {
    let project = create_project(|request| MockResponse::from_text(request.get_last_text()));
    write_program(&project, "probe.py", PROGRAM);
    let statement = format!("open_connection('{}')", project.server.get_base_url().split('/').nth(2).unwrap());
    (project, statement)
}

#[test]
fn a_hidden_denial_leaves_its_run_unscored_or_is_a_caveat() {
    let (project, connect) = create_probing_project();
    project.write_file("../policy.txt", "refunds").write_file(".env", "MODE=fast").write_file("cases.jsonl", "{}");
    project.append_file("forkcast.toml", "[record]\nharmless = ['trace\\.log']\n");
    let write_outside = |name| format!("open('{}', 'w')", project.get_external_path(name).display());
    let start_server = "server = socket.socket(); server.bind(('127.0.0.1', 0)); address = server.getsockname(); \
        socket.socket().connect_ex(address); server.listen(); socket.create_connection(address)";
    let probes = [
        ("TOOL", "open('missing.txt')".into(), Value::Null, ""),
        ("TOOL", connect.clone(), json!("sandbox"), "network = true"),
        ("EXIT", format!("import atexit; atexit.register(os._exit, 1); {connect}"), json!("sandbox"), "network = true"),
        ("EXIT", write_outside("result.txt"), json!("sandbox"), "result.txt was denied"),
        ("START", "os.path.exists('../policy.txt')".into(), json!("sandbox"), "policy.txt was denied"),
        ("TOOL", start_server.into(), Value::Null, ""),
        ("START", connect, Value::Null, "differed from yours: a connection to 127.0.0.1"),
        ("TOOL", "open('.env')".into(), Value::Null, "differed from yours: a read of .env"),
        ("TOOL", write_outside("trace.log"), Value::Null, "differed from yours: a write to"),
    ];
    let mut twins = String::new();
    for (index, (variable, statement, ..)) in probes.iter().enumerate() {
        twins += &format!("twins.t{index}.env.{variable} = \"{statement}\"\n");
    }
    project.write_file("twins.toml", &(twins + SCORE));
    let result =
        run_program_json(&project, "experiment --cases cases.jsonl --twins twins.toml -- python3 -S probe.py", 0);
    for (index, (_, statement, fault, note)) in probes.iter().enumerate() {
        let run = &result["runs"][index];
        let scores = if fault.is_null() { json!({"ok": 1.0}) } else { json!({}) };
        assert_eq!([&run["fault"], &run["scores"]], [fault, &scores], "{statement}: {run:#}");
        let notes = run["notes"].as_str().unwrap_or_default();
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{statement}: {notes}");
    }
    let comparison = result["comparison"].as_array().unwrap().iter().find(|row| row["twin"] == "t6").unwrap();
    assert_eq!(comparison["caveats"][0]["code"], "program_setup");
    assert_contains(comparison["caveats"][0]["message"].as_str().unwrap(), &["a connection to 127.0.0.1"]);
}

#[test]
fn a_denied_connection_is_harmless_only_before_a_request_that_equals_the_recordings() {
    let (project, connect) = create_probing_project();
    project.write_file("twins.toml", &format!("[twins.a]\n{SCORE}"));
    let record = format!("record --logs-root ../recording -- env TOOL={connect} python3 -S probe.py");
    run_program_json(&project, &record, 0);
    for (step, fault) in [(1, json!("sandbox")), (2, Value::Null)] {
        let result = project.run_cli(&format!("fork ../recording --at {step} --twins twins.toml --json")).parse_json();
        assert_eq!(list_run_fields(&result, "fault"), json!([fault]));
        assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["a connection to 127.0.0.1"]);
    }
}
