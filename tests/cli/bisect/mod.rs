//! `forkcast bisect`, for each kind of history.

mod conversations;
mod pipelines;
mod programs;
mod workers;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use crate::support::*;

const TWINS: &str = "[twins.current]\n[twins.large]\nmodel = \"lab/large\"\n[scores.right]\nmatches = \"^fine\"\n";

/// Creates a project whose `script` is told whether the source run is still being recorded. Clear the returned flag
/// once it has been.
fn create_project(
    script: impl Fn(&ReceivedRequest, bool) -> MockResponse + Send + Sync + 'static,
) -> (TestProject, Arc<AtomicBool>) {
    let is_recording = Arc::new(AtomicBool::new(true));
    let flag = is_recording.clone();
    let project = TestProject::new(move |request| script(request, flag.load(Ordering::SeqCst)));
    project.write_file("twins.toml", TWINS);
    (project, is_recording)
}

/// Replies `LOST` if `makes_mistake`, or if the request shows an earlier mistake.
fn propagate_mistake(request: &ReceivedRequest, makes_mistake: bool) -> MockResponse {
    let is_lost = makes_mistake || request.get_all_text().contains("LOST");
    MockResponse::from_text(if is_lost { "LOST the thread" } else { "fine so far" })
}

#[track_caller]
fn assert_found(search: &Value, step: impl Into<Value>) {
    let step = step.into();
    assert_eq!([&search["outcome"], &search["step"]], [&json!("found"), &step], "{}", search["summary"]);
    assert_eq!([&search["low"], &search["high"]], [&step, &step]);
    assert!(search["probability"].as_f64().unwrap() >= 0.95, "{}", search["summary"]);
}

/// Asserts that `search` claims no step because of the caveat `code`, and gives the range from `low` to `high`.
#[track_caller]
fn assert_confounded(search: &Value, code: &str, low: impl Into<Value>, high: impl Into<Value>) {
    assert_eq!([&search["outcome"], &search["probability"]], [&json!("undecided"), &Value::Null], "{search}");
    let (low, high): (Value, Value) = (low.into(), high.into());
    assert_eq!([&search["low"], &search["high"]], [&low, &high]);
    assert!(list_caveat_codes(search).contains(&&json!(code)), "{search}");
}

/// Runs the `fork_command` of `search` in Bash, and returns its result.
#[track_caller]
fn run_fork_command(project: &TestProject, search: &Value) -> Value {
    let (binary, command) = (env!("CARGO_BIN_EXE_forkcast"), search["fork_command"].as_str().unwrap());
    let output = project.run_shell(&format!("forkcast() {{ '{binary}' \"$@\" --json; }}\n{command}"));
    serde_json::from_str(&output).unwrap()
}

/// Writes `agent.py`, which makes `call_count` calls in one conversation and fails unless the last reply is `fine`.
fn write_agent(project: &TestProject, call_count: usize) {
    let url = project.server.get_base_url();
    let provider =
        format!("[providers.openai]\napi = \"openai-chat\"\nbase_url = \"{url}\"\napi_key_env = \"LAB_KEY\"\n");
    let agent = include_str!("../../bench/bisect_agent.py");
    project.append_file("forkcast.toml", &provider);
    project.write_file("agent.py", &agent.replace("STEP_COUNT = 20", &format!("STEP_COUNT = {call_count}")));
}

fn list_caveat_codes(search: &Value) -> Vec<&Value> {
    search["caveats"].as_array().unwrap().iter().map(|caveat| &caveat["code"]).collect()
}

/// Returns the fork of each run of `result`, which names the probe's source and step.
fn list_probes(result: &Value) -> Vec<&Value> {
    result["runs"].as_array().unwrap().iter().map(|run| &run["fork"]).collect()
}

/// Returns the number of steps that the probes of `search` reran. An exact replay reruns none.
fn count_rerun_steps(search: &Value) -> u64 {
    let steps = search["steps"].as_array().unwrap().iter().rev();
    let count_probes = |step: &Value| step["passed"].as_u64().unwrap() + step["failed"].as_u64().unwrap();
    steps.zip(1..).map(|(step, rerun_count)| count_probes(step) * rerun_count).sum()
}
