//! Experiments: prompts and a CSV, reuse, gates, expected cost and failures.

mod failures;
mod gates;
mod plan;
mod prompts;
mod reuse;

use crate::support::*;

const COMPARE_PROMPTS: &str = "experiment --prompt good.md --prompt bad.md --cases cases.csv --expected label";
const CASE_COUNT: u64 = 8;

/// Answers `even` or `odd` for the number that ends the prompt. A prompt with `BAD` always gets `even`.
fn classify_number(request: &ReceivedRequest) -> MockResponse {
    if request.system.contains("You judge") {
        return MockResponse::from_text(r#"{"reason": "It names a parity.", "score": 1}"#);
    }
    let text = request.get_last_text();
    let number: u64 = text.split_whitespace().last().and_then(|word| word.parse().ok()).unwrap_or_default();
    MockResponse::from_text(if text.contains("BAD") || number.is_multiple_of(2) { "even" } else { "odd" })
}

fn build_cases(case_count: u64) -> String {
    let rows = (0..case_count).map(|number| format!("{number},{}\n", ["even", "odd"][number as usize % 2]));
    format!("number,label\n{}", rows.collect::<String>())
}

fn create_project(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> TestProject {
    let project = TestProject::new(script);
    project
        .write_file("good.md", "Name the parity of $number\n")
        .write_file("bad.md", "BAD guess for $number\n")
        .write_file("cases.csv", &build_cases(CASE_COUNT));
    project
}

/// Runs `line`, which must succeed. Returns its result and the requests that it sent.
#[track_caller]
fn run_with_requests(project: &TestProject, line: &str) -> (Value, Vec<ReceivedRequest>) {
    let earlier_count = project.server.get_requests().len();
    let result = project.run_json(line, 0);
    (result, project.server.get_requests().split_off(earlier_count))
}

fn list_field(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
