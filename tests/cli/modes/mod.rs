//! Modes, experiments, reports and plans.

mod critics;
mod example;
mod experiment;
mod plan;
mod recorded;
mod reflection;
mod scores;
mod sharing;
mod siblings;

use crate::support::*;

const APPROVING_REVIEW: &str = r#"{"satisfied": true, "issues": []}"#;
const REJECTING_REVIEW: &str = r#"{"satisfied": false, "issues": ["the end is missing"], "score": 0.5}"#;
const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.jsonl --twins twins.toml";

/// Returns the draft in `request`, if it is a critic's request.
fn find_reviewed_draft(request: &ReceivedRequest) -> Option<&str> {
    request.messages[0].text.split("<draft>\n").nth(1)?.split("\n</draft>").next()
}

fn is_review(request: &ReceivedRequest) -> bool {
    request.system.contains("You review")
}

/// Counts the revision requests in the writer's thread, which equals the round number.
fn count_revisions(request: &ReceivedRequest) -> usize {
    request.messages.iter().filter(|message| message.text.contains("Revise your result")).count()
}

/// Builds the reply `TASK.ROUND` from the request's task name and round number.
fn build_draft(request: &ReceivedRequest) -> MockResponse {
    MockResponse::from_text(format!("{}.{}", get_task_name(request), count_revisions(request)))
}

/// Formats the first run's stop reason, output and rounds, as in `max_rounds write.1 write0 write1`.
fn format_run_summary(result: &Value) -> String {
    let (run, text) = (&result["runs"][0], |value: &Value| value.as_str().unwrap().to_owned());
    let rounds =
        run["rounds"].as_array().unwrap().iter().map(|round| text(&round["node"]) + &round["round"].to_string());
    [text(&run["stop"]), text(&run["output"])].into_iter().chain(rounds).collect::<Vec<_>>().join(" ")
}
