//! `error_code` in `--json` output and in HTTP responses, and its table in the manual.

use std::{collections::BTreeSet, fs, net::TcpListener, path::Path};

use super::*;

const MANUAL: &str = include_str!("../../../docs/errors.md");

#[track_caller]
fn assert_error_code(body: &Value, expected_code: &str) {
    assert_eq!(body["error_code"], expected_code, "{body}");
    assert!(body["error"].as_str().is_some_and(|message| !message.is_empty()), "{body}");
}

#[test]
fn command_errors_have_a_code() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", GATED_PIPELINE).write_file("broken.dot", "digraph { a -> }");
    project.write_file("twins.toml", "[twins.only]\n").write_file("broken.toml", "[twins");
    project.run_json("run p.dot --logs-root logs", 3);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let serve_on_used_port = format!("serve --listen {}", listener.local_addr().unwrap());
    let cases = [
        ("unknown-command", "invalid_usage"),
        ("run p.dot --budget-cost lots", "invalid_usage"),
        ("export", "invalid_usage"),
        ("fork last --twins twins.toml", "invalid_usage"),
        ("fork last --at draft --twins twins.toml --fail-if-worse", "invalid_usage"),
        ("fork last --at draft --twins broken.toml", "invalid_input"),
        ("run broken.dot", "invalid_pipeline"),
        ("run p.dot --logs-root logs", "job_exists"),
        ("show missing", "not_found"),
        ("logs --run missing", "not_found"),
        ("answer last Y --at missing", "not_found"),
        ("answer last maybe", "invalid_answer"),
        ("export -o p.dot", "path_conflict"),
        ("init", "path_conflict"),
        ("export -o missing/runs.csv", "io_error"),
        (&serve_on_used_port, "address_unavailable"),
    ];
    for (line, expected_code) in cases {
        let output = project.run_cli(&format!("{line} --json")).assert_exit_code(2);
        assert!(output.stderr.starts_with("error: "), "{line}: {}", output.stderr);
        assert_error_code(&output.parse_json(), expected_code);
    }

    project.write_file("logs/journal.jsonl", "rubbish\nmore rubbish\n");
    fs::remove_file(project.get_path("logs/summary.json")).unwrap();
    assert_error_code(&project.run_json("show logs", 2), "journal_damaged");
    assert_error_code(&project.run_json("ls", 0)["jobs"][0], "journal_damaged");
}

#[test]
fn verify_counts_the_events_and_names_a_damaged_line() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", ONE_NODE_PIPELINE).run_json("run p.dot --logs-root logs", 0);
    let journal = project.read_file("logs/journal.jsonl");
    assert_eq!(project.run_json("verify logs", 0)["event_count"], journal.lines().count());

    project.write_file("logs/journal.jsonl", &journal.replacen("call_started", "call_st?rted", 1));
    let failure = project.run_json("verify logs", 2);
    assert_error_code(&failure, "journal_damaged");
    assert_contains(failure["error"].as_str().unwrap(), &["damaged at line"]);
}

#[test]
fn http_errors_have_a_code() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let job = server.submit_job("/pipelines", json!({"dot": GATED_PIPELINE}));
    let answer_path = server.wait_for_question(&job);
    let build_get = |path: &str| server.build_request(Method::GET, path);
    let build_post = |path: &str, body: Value| server.build_request(Method::POST, path).json(&body);
    let cases = [
        (build_get("/pipelines?limit=many"), 400, "invalid_request"),
        (build_post("/pipelines", json!({})), 400, "invalid_request"),
        (server.build_request(Method::POST, "/pipelines").body(vec![0xFF]), 400, "invalid_request"),
        (build_post("/pipelines", json!({"file": "missing.dot"})), 400, "invalid_input"),
        (build_post("/pipelines", json!({"dot": "digraph { a -> }"})), 400, "invalid_pipeline"),
        (build_post(&answer_path, json!({"answer": "maybe"})), 400, "invalid_answer"),
        (server.build_anonymous_request(Method::GET, "/pipelines"), 401, "unauthorized"),
        (build_get("/pipelines").header("Host", "other.example"), 403, "forbidden_host"),
        (build_get("/pipelines").header("Origin", "http://other.example"), 403, "forbidden_origin"),
        (build_post("/pipelines", json!({"file": ".env"})), 403, "forbidden_path"),
        (build_get("/nowhere"), 404, "not_found"),
        (build_get("/pipelines/missing"), 404, "not_found"),
        (server.build_request(Method::DELETE, "/pipelines"), 405, "method_not_allowed"),
        (build_post(&format!("{job}/resume"), json!({})), 409, "job_busy"),
        (build_post(&format!("{job}/messages"), json!({"messages": []})), 409, "messages_unsupported"),
        (server.build_request(Method::POST, "/pipelines").body(vec![b' '; (16 << 20) + 1]), 413, "body_too_large"),
    ];
    for (request, status, expected_code) in cases {
        assert_error_code(&serde_json::from_str(&assert_response_status(request, status)).unwrap(), expected_code);
    }
}

/// Adds the lowercase string literals of every `ErrorCode` implementation under `path` to `codes`.
fn collect_error_codes(path: &Path, codes: &mut BTreeSet<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            collect_error_codes(&entry.unwrap().path(), codes);
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        for rest in fs::read_to_string(path).unwrap().split("ErrorCode for ").skip(1) {
            let (implementation, _) = rest.split_once("\n}").unwrap();
            for line in implementation.lines().filter(|line| !line.trim_start().starts_with(['#', '/'])) {
                let literals = line.split('"').skip(1).step_by(2);
                codes.extend(literals.filter(|literal| !literal.contains(char::is_uppercase)).map(String::from));
            }
        }
    }
}

#[test]
fn the_manual_lists_exactly_the_codes_in_the_source() {
    let mut source_codes = BTreeSet::new();
    for directory in ["bins", "actors", "runtime"] {
        collect_error_codes(&Path::new(env!("CARGO_MANIFEST_DIR")).join(directory), &mut source_codes);
    }
    let first_cells = MANUAL.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    let documented_codes: BTreeSet<String> = first_cells.map(|(code, _)| code.into()).collect();
    let differences = Vec::from_iter(source_codes.symmetric_difference(&documented_codes));
    assert!(differences.is_empty(), "docs/errors.md and the source differ in these codes: {differences:?}");
}
