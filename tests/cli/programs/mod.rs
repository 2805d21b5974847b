//! Recorded programs: `record`, its replay, forks at a call, and experiments.

mod denials;
mod faults;
mod forks;
mod ignored_files;
mod input;
mod isolation;
mod pipelines;
mod recording;
mod resume;
mod setup_faults;

use crate::support::*;

const RECORD: &str = "record -- python3 -S agent.py task";
const TWO_MODELS: &str = "[twins.same]\n[twins.large]\nmodel = \"lab/large\"\n[scores.large]\nmatches = \"^large\"\n";

/// Calls `append` twice, with the model's name and the turn as the word, and then reports the last tool result.
fn call_tool_twice(request: &ReceivedRequest) -> MockResponse {
    let results: Vec<_> = request.messages.iter().filter(|message| message.tool_result.is_some()).collect();
    match results[..] {
        [_, last] => {
            MockResponse::from_text(format!("{}: {}", request.model, last.text.split(" in /").next().unwrap()))
        }
        _ => MockResponse::from_tool_call("append", json!({"word": format!("{}{}", request.model, results.len() + 1)})),
    }
}

/// Creates a project with `agent.py`, whose provider `openai` answers with `script`.
fn create_project(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> TestProject {
    let project = TestProject::new(script);
    let url = project.server.get_base_url();
    let settings = format!(
        "[providers.openai]\napi = \"openai-chat\"\nbase_url = \"{url}\"\napi_key_env = \"LAB_KEY\"\n\
         [prices.\"openai/small\"]\ninput = 1.0\noutput = 2.0\n"
    );
    project.append_file("forkcast.toml", &settings).write_file("agent.py", include_str!("agent.py"));
    project.write_file("ledger.txt", "start ").write_file("twins.toml", TWO_MODELS);
    project
}

/// Writes `name`, a program that runs `body` with the functions of `agent.py` in scope.
fn write_program(project: &TestProject, name: &str, body: &str) {
    project.write_file(name, &format!("import sys\nsys.dont_write_bytecode = True\nfrom agent import *\n{body}\n"));
}

/// Runs `line` with `--json` before the program's arguments, and returns the result.
#[track_caller]
fn run_program_json(project: &TestProject, line: &str, code: i32) -> Value {
    project.run_cli(&format!("--json {line}")).assert_exit_code(code).parse_json()
}

fn list_outputs(result: &Value) -> Vec<&str> {
    result["runs"].as_array().unwrap().iter().map(|run| run["output"].as_str().unwrap()).collect()
}

/// Returns the field `name` of each run in `result`.
fn list_run_fields(result: &Value, name: &str) -> Value {
    result["runs"].as_array().unwrap().iter().map(|run| run[name].clone()).collect()
}

fn count_requests(project: &TestProject) -> usize {
    project.server.get_requests().len()
}
