//! Traces and logs that the real frameworks write from a mock model, and Harbor's check of the export.

use std::path::PathBuf;

use forkcast_model_server::Role;

use super::{
    TWINS,
    atif::run_two_thread_pipeline,
    create_project,
    otlp::{find_free_address, finish_watch, start_watch},
};
use crate::{conversations::build_conversation, support::*};

/// Runs the script `name` of this directory with the Python of `environment`, and returns its output. `environment` is
/// a variable that names a directory with a `venv`.
fn run_script(project: &TestProject, environment: &str, name: &str, arguments: &[&str]) -> String {
    let directory = std::env::var_os(environment).unwrap_or_else(|| panic!("{environment} is not set"));
    let mut command =
        project.build_program_command(&PathBuf::from(directory).join("venv/bin/python").to_string_lossy());
    command.arg("-B").arg(format!("{}/tests/cli/traces/{name}", env!("CARGO_MANIFEST_DIR"))).args(arguments);
    // Otherwise LiteLLM downloads its price list.
    command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    ProcessOutput::from(command.output().unwrap()).assert_exit_code(0).stdout
}

/// Returns what `plan` says of the import of `path`, and the lines of its preview up to the pattern `trigger`.
fn read_preview(project: &TestProject, path: &str, trigger: &str) -> (Value, Vec<String>) {
    project.write_file("twins.toml", &format!("{TWINS}[[triggers]]\npattern = \"{trigger}\"\n"));
    let mut plan = project.run_json(&format!("plan {path} --twins twins.toml"), 0);
    let format_line = |line: &Value| format!("{}: {}", line["role"].as_str().unwrap(), line["text"].as_str().unwrap());
    let lines = plan["import"]["preview"]["messages"].as_array().unwrap().iter().map(format_line).collect();
    (plan["import"].take(), lines)
}

#[test]
#[ignore = "needs the Python packages in FORKCAST_SDK"]
fn pydantic_ai_and_openinference_are_forked_live() {
    let project = create_project(|request| match request.get_last_text() {
        "Where is A7?" => MockResponse::from_tool_call("find_order", json!({"order": "A7"})),
        _ => MockResponse::from_text("Sorry."),
    });
    let address = find_free_address();
    let watch = start_watch(&project, address, "");
    let frameworks = ["pydantic-ai", "openinference"];
    for framework in frameworks {
        let arguments = [framework, &project.server.get_base_url(), &format!("http://{address}/v1/traces")];
        run_script(&project, "FORKCAST_SDK", "traced_bot.py", &arguments);
    }
    assert_eq!(finish_watch(&project, watch, 4)["runs"].as_array().unwrap().len(), 4);
    let requests: Vec<_> = project.server.get_requests().into_iter().filter(|request| request.model == "a").collect();
    assert_eq!(requests.len(), frameworks.len());
    for (request, framework) in requests.iter().zip(frameworks) {
        assert_eq!(
            (request.system.as_str(), &request.tools[..]),
            ("You track orders.", &["find_order".to_owned()][..])
        );
        let messages: Vec<_> = request.messages.iter().map(|message| (message.role, message.text.as_str())).collect();
        let catalyst = format!("Person, {framework}");
        let expected = [
            (Role::User, "Where is A7?"),
            (Role::Assistant, ""),
            (Role::Tool, "A7 is late"),
            (Role::Assistant, "Sorry."),
            (Role::User, catalyst.as_str()),
        ];
        assert_eq!(messages, expected);
    }
}

#[test]
#[ignore = "needs the Python packages in FORKCAST_SDK"]
fn mini_swe_agent_trajectory_is_read() {
    let project = create_project(|request| {
        let command =
            if request.messages.len() == 1 { "echo one" } else { "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" };
        MockResponse::from_tool_call("bash", json!({"command": command}))
    });
    run_script(
        &project,
        "FORKCAST_SDK",
        "write_mini_trajectory.py",
        &[&project.server.get_base_url(), "run.traj.json"],
    );
    let (import, lines) = read_preview(&project, "run.traj.json", "^List");
    assert_eq!(
        json!([import["formats"], import["model_turns"], import["tool_calls"]]),
        json!([{"swe-agent": 1}, 2, 2])
    );
    assert_eq!(lines, ["system: You use a shell.", "tools: bash", "user: List it."]);
}

#[test]
#[ignore = "needs inspect-ai and harbor in FORKCAST_EVALS"]
fn inspect_logs_are_read_and_harbor_accepts_the_export() {
    let project = create_project(echo_request);
    project.write_file("chats.jsonl", &build_conversation("c1").to_string());
    project.run_json("fork chats.jsonl --twins twins.toml", 0);
    let export_last_job = || project.run_cli("export last --format atif").assert_exit_code(0).stdout;
    let conversations = export_last_job();
    run_two_thread_pipeline(&project);
    project.write_file("runs.jsonl", &(conversations + &export_last_job()));
    let sources = run_script(&project, "FORKCAST_EVALS", "validate_atif.py", &["runs.jsonl"]);
    assert!(sources.starts_with(&"system user agent agent user agent\n".repeat(2)), "{sources}");
    assert_eq!(sources.lines().count(), 4);

    run_script(&project, "FORKCAST_EVALS", "write_inspect_log.py", &["logs"]);
    for path in ["logs/eval", "logs/log.json"] {
        let (import, lines) = read_preview(&project, path, "^Where");
        assert_eq!(
            json!([import["formats"], import["model_turns"], import["tool_calls"]]),
            json!([{"inspect": 1}, 2, 1])
        );
        assert_eq!(lines, ["system: You track orders.", "tools: find_order", "user: Where is A7?"]);
    }
}
