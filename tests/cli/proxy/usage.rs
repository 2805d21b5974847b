//! Chat streams that do not ask for their usage.

use super::*;

fn create_project() -> TestProject {
    let project = TestProject::new(|request| MockResponse::from_text(request.get_last_text()));
    configure_project(&project, "openai", &project.server.get_base_url());
    project
}

/// Returns whether each request that the provider received had `stream_options`.
fn list_usage_options(project: &TestProject) -> Vec<bool> {
    project.server.get_requests().iter().map(|request| request.body.contains("stream_options")).collect()
}

#[test]
fn a_recording_asks_for_usage_only_after_a_stream_without_it_and_a_twin_always_asks() {
    let project = create_project();
    let recording = run_client(&project, "record -- python3 -S client.py chat small a b c");
    assert_eq!(recording["runs"][0]["output"], "a\nb\nc");
    assert_eq!(list_usage_options(&project), [false, true, true]);
    let calls = recording["runs"][0]["calls"].as_array().unwrap();
    assert_eq!(Vec::from_iter(calls.iter().map(|call| call["is_usage_unknown"] == true)), [true, false, false]);
    assert_eq!(recording["usage"]["in_doubt"]["turns"], 1);
    assert!(recording["usage"]["total_tokens"].as_u64().unwrap() >= project.server.get_stats().count_total_tokens());
    project.run_cli("show").assert_output_contains(&["   1  openai/small   unknown   unknown"]);

    project.write_file("twins.toml", "repeats = 1\n[twins.same]\n");
    let fork = run_client(&project, "fork last --at 3 --twins twins.toml");
    assert_eq!(fork["usage"]["in_doubt"]["turns"], 0);
    assert_eq!(list_usage_options(&project)[3..], [true]);
}

#[test]
fn a_server_that_refuses_the_option_gets_the_programs_own_request() {
    let project = create_project();
    let recording = run_client(&project, "record -- python3 -S client.py chat no-stream-options a b c");
    assert_eq!(recording["runs"][0]["output"], "a\nb\nc");
    assert_eq!(list_usage_options(&project), [false, true, false, false]);
    assert_eq!(recording["usage"]["in_doubt"]["turns"], 3);
}
