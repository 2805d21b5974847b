//! Each request that continues a paused Gemini reply is reserved and charged.

use crate::support::*;

const PART_COUNT: u64 = 10;
const TOKENS_PER_PART: u64 = 1005;

fn answer_in_parts(request: &ReceivedRequest) -> MockResponse {
    let index: u64 = request.parse_body()["continuationToken"].as_str().map_or(0, |token| token.parse().unwrap());
    let chunk = json!({
        "candidates": [{
            "content": {"parts": [{"text": index.to_string()}]},
            "finishReason": if index + 1 < PART_COUNT { "CONTINUATION" } else { "STOP" },
            "continuationToken": (index + 1).to_string(),
        }],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 5},
    });
    MockResponse::from_raw(200, "text/event-stream", format!("data: {chunk}\n\n"))
}

fn create_gemini_project() -> TestProject {
    let project = TestProject::new(answer_in_parts);
    project.write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("openai-chat", "gemini"));
    project.write_pipeline(&build_node_chain(1));
    project
}

fn count_billed_tokens(project: &TestProject) -> u64 {
    project.server.get_requests().len() as u64 * TOKENS_PER_PART
}

#[test]
fn continuations_pause_at_the_job_cap_and_complete_after_a_resume() {
    let project = create_gemini_project();
    let paused = project.run_json("run p.dot --budget-tokens 8000", 3);
    let billed_tokens = count_billed_tokens(&project);
    assert!((2 * TOKENS_PER_PART..=8000).contains(&billed_tokens), "{billed_tokens}");
    assert_eq!(paused["usage"]["total_tokens"], billed_tokens);
    let resumed = project.run_json("resume last --budget-tokens 100000", 0);
    assert_eq!(resumed["usage"]["total_tokens"], billed_tokens + PART_COUNT * TOKENS_PER_PART);
    assert_contains(&resumed.to_string(), &["0123456789"]);
}

#[test]
fn continuations_stop_at_the_run_cap() {
    let project = create_gemini_project();
    project.append_file("forkcast.toml", "[budget.run]\ntokens = 8000\n");
    project.run_cli("run p.dot --json").assert_output_contains(&["budget_exhausted"]);
    let billed_tokens = count_billed_tokens(&project);
    assert!((2 * TOKENS_PER_PART..=8000).contains(&billed_tokens), "{billed_tokens}");
}
