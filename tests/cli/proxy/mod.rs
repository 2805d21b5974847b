//! What the proxy changes in a program's streams, and when the program receives them.

mod streams;
mod usage;

use crate::support::*;

/// Writes `client.py`, and adds the provider `name`, a Chat server at `base_url`.
fn configure_project(project: &TestProject, name: &str, base_url: &str) {
    let provider =
        format!("[providers.{name}]\napi = \"openai-chat\"\nbase_url = \"{base_url}\"\napi_key_env = \"LAB_KEY\"\n");
    project.append_file("forkcast.toml", &provider).write_file("client.py", include_str!("client.py"));
}

/// Runs `line` with `--json` before the program's arguments, asserts that it succeeds, and returns the result.
#[track_caller]
fn run_client(project: &TestProject, line: &str) -> Value {
    project.run_cli(&format!("--json {line}")).assert_exit_code(0).parse_json()
}
