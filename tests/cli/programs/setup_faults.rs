//! Differences between a twin's setup and the recording's, which must not become scores.

use std::time::Duration;

use super::*;

const EXPERIMENT: &str = "--json experiment --cases cases.jsonl --twins twins.toml -- python3 -S probe.py";

#[test]
fn a_withheld_variable_or_file_is_not_scored_and_env_cannot_copy_a_provider_key() {
    let project = create_project(call_tool_twice);
    project.write_file("../policy.txt", "refunds").write_file("cases.jsonl", "{}").write_file(
        "twins.toml",
        r#"twins.variable.env = { PROBE = "os.environ['SEARCH_API_KEY']" }
        twins.file.env = { PROBE = "open('../policy.txt')" }
        twins.copy.env = { PROBE = "os.environ['COPY'] == os.environ['OPENAI_API_KEY']", COPY = "$KEY_COPY" }"#,
    );
    write_program(&project, "probe.py", "run_agent('task'); print(eval(os.environ['PROBE']))");
    let mut command = project.build_command(EXPERIMENT);
    let output = command.env("SEARCH_API_KEY", "search-7c1f09a2b6d4").env("KEY_COPY", API_KEY).output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    let runs = result["runs"].as_array().unwrap();
    assert_eq!([&runs[0]["fault"], &runs[1]["fault"], &runs[2]["output"]], ["sandbox", "sandbox", "True"]);
}

#[test]
fn a_program_that_survives_its_timeout_during_a_retry_is_executed_again() {
    let project = create_project(|request| match request.index {
        0 => MockResponse::from_error(503, "busy").with_delay(Duration::from_secs(5)),
        _ => MockResponse::from_text("answered"),
    });
    project.write_file("cases.jsonl", "{}").write_file("twins.toml", "[twins.a]\n");
    let body = "socket.setdefaulttimeout(4)\ntry: print(run_agent('task'))\nexcept OSError: print('fallback')";
    write_program(&project, "probe.py", body);
    assert_eq!(list_outputs(&project.run_cli(EXPERIMENT).assert_exit_code(0).parse_json()), ["answered"]);
    assert_eq!(count_requests(&project), 2);
}
