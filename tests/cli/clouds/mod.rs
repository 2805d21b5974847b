//! Providers' URLs, headers and credentials, prices, and `doctor`. Every server is a mock on the loopback address.

mod credentials;
mod doctor;
mod example_models;
mod gateway;
mod headers;
mod official_sdks;
mod prices;

use std::{path::Path, process::Command};

use forkcast_model_server::Role;
use gateway::MockGateway;

use crate::support::*;

/// A project whose model calls each tool once and then repeats the result, and a gateway in front of that model.
fn create_cloud_project() -> (TestProject, MockGateway) {
    let project = TestProject::new(answer_with_tool_round_trip);
    let gateway = MockGateway::start_server(project.server.get_base_url());
    (project, gateway)
}

fn answer_with_tool_round_trip(request: &ReceivedRequest) -> MockResponse {
    let has_tool_result = request.messages.last().is_some_and(|message| message.role == Role::Tool);
    if request.tools == ["get_code"] && !has_tool_result {
        return MockResponse::from_tool_call("get_code", json!({"item": "door"}));
    }
    MockResponse::from_text(format!("I read: {}", request.get_last_text()))
}

/// Clears the environment of `command`, so that no real credential, cloud CLI configuration or metadata server is used.
fn isolate_command(project: &TestProject, command: &mut Command, variables: &[(&str, &str)]) {
    command.env_clear().env("HOME", project.get_external_path("home")).env("LAB_KEY", API_KEY);
    command.env("PATH", format!("{}:/usr/bin:/bin", project.get_external_path("bin").display()));
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_GCE_CHECK", "true");
    // Google's library asks the metadata server only if this variable is unset.
    command.env("GOOGLE_APPLICATION_CREDENTIALS", project.get_external_path("google.json"));
    command.envs(variables.iter().copied());
}

/// Runs the `forkcast` command `line` with `variables` as its only provider settings.
fn run_with_variables(project: &TestProject, line: &str, variables: &[(&str, &str)]) -> ProcessOutput {
    let mut command = project.build_command(line);
    isolate_command(project, &mut command, variables);
    command.output().unwrap().into()
}

/// Puts a shell script named `name` on the `PATH` of `run_with_variables`.
fn install_program(project: &TestProject, name: &str, script: &str) {
    project.write_file(&format!("../bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
    project.run_shell(&format!("chmod +x ../bin/{name}"));
}

/// Writes Application Default Credentials whose token endpoint is `gateway`.
fn write_google_credentials(project: &TestProject, gateway: &MockGateway) {
    let credentials = json!({
        "type": "authorized_user",
        "client_id": "client",
        "client_secret": "secret",
        "refresh_token": "refresh",
        "token_uri": format!("{}/token", gateway.url),
    });
    project.write_file("../google.json", &credentials.to_string());
}

/// Builds a command that runs `script`, a file of this directory, with the providers' official SDKs.
fn build_python_command(project: &TestProject, script: &str) -> Command {
    let sdk_directory = std::env::var("FORKCAST_SDK").expect("FORKCAST_SDK names the directory of the SDKs");
    let mut command = Command::new(Path::new(&sdk_directory).join("venv/bin/python"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/clouds").join(script));
    isolate_command(project, &mut command, &[]);
    command
}

/// Asserts that `secret` is neither in `output` nor in any file of the project's jobs.
#[track_caller]
fn assert_not_disclosed(project: &TestProject, output: &ProcessOutput, secret: &str) {
    assert!(!output.stdout.contains(secret) && !output.stderr.contains(secret), "{}{}", output.stdout, output.stderr);
    assert_eq!(project.run_shell(&format!("test -d .forkcast; grep -rlF '{secret}' .forkcast || true")), "");
}
