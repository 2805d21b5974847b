//! Provider faults that resemble a twin's own failure, and requests that fail on every resume.

use std::{collections::HashSet, sync::Mutex};

use super::infrastructure::*;
use crate::support::*;

fn create_completion(text: &str, finish_reason: &str, usage: [u64; 2]) -> MockResponse {
    let body = json!({
        "choices": [{"message": {"content": text}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]},
    });
    MockResponse::from_raw(200, "application/json", body.to_string())
}

/// The twin `large` gets `get_answer(request)`, or a passing reply for `None`.
fn create_project(
    case_count: usize,
    get_answer: impl Fn(&ReceivedRequest) -> Option<MockResponse> + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(move |request| {
        (request.model == "large")
            .then(|| get_answer(request))
            .flatten()
            .unwrap_or_else(|| MockResponse::from_text("Done."))
    });
    write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], case_count);
    project
}

#[test]
fn transient_fault_that_resembles_a_reply_or_a_refusal_is_retried() {
    let create_coded_error =
        |status, code| MockResponse::from_error(status, json!({"error": {"code": code, "message": "No."}}));
    for fault in [
        create_completion("Do", "network_error", [20, 1]),
        create_completion("Do", "ERROR", [20, 1]),
        create_completion("Do", "cancelled", [20, 1]),
        create_completion("", "stop", [0, 0]),
        create_completion("", "stop", [20, 0]),
        create_completion("", "tool_calls", [20, 9]),
        MockResponse::new_empty().with_reasoning("Done."),
        create_coded_error(429, "throttling_policy"),
        create_coded_error(503, "content_filter"),
    ] {
        let failed_tasks = Mutex::new(HashSet::new());
        let project = create_project(2, move |request| {
            failed_tasks.lock().unwrap().insert(get_task_name(request).to_owned()).then(|| fault.clone())
        });
        assert_all_pass(&project.run_json(EXPERIMENT_COMMAND, 0));
        assert_eq!(project.server.get_stats().requests, 6);
    }
}

#[test]
fn limit_of_a_proxy_or_an_account_pauses_the_job() {
    for fault in [
        MockResponse::from_raw(413, "text/html", "<html>413 Request Entity Too Large</html>"),
        MockResponse::from_error(413, json!({"error": {"message": "Payload too large"}})),
        MockResponse::from_error(403, json!({"error": {"code": "organization_policy", "message": "Not allowed."}})),
        MockResponse::from_error(400, json!({"error": {"code": "retention_policy", "message": "Not allowed."}})),
        MockResponse::from_error(400, json!({"error": {"code": "invalid_prompt", "message": "Invalid request"}})),
        MockResponse::from_error(
            400,
            json!({"error": {"code": "string_above_max_length", "param": "input[2].call_id", "message": "Too long."}}),
        ),
    ] {
        let paused = create_project(8, move |_| Some(fault.clone())).run_json(EXPERIMENT_COMMAND, 3);
        assert_eq!(paused["comparison"][0]["cases"], 0);
    }
}

#[test]
fn only_a_context_overflow_is_scored_among_errors_that_mention_the_context_window() {
    let format_overflow = |input_tokens: u32, output_tokens: u32| {
        format!(
            "This model's maximum context length is 8192 tokens. However, you requested {} tokens \
             ({input_tokens} in the messages, {output_tokens} in the completion).",
            input_tokens + output_tokens
        )
    };
    for message in [
        "max_tokens must be less than the context window".to_owned(),
        "The 1M context window is not available for this account".to_owned(),
        format_overflow(20, 100_000),
    ] {
        let paused = create_project(8, move |_| Some(create_error(400, &message))).run_json(EXPERIMENT_COMMAND, 3);
        assert_eq!(paused["comparison"][0]["cases"], 0);
    }
    let overflow = format_overflow(200_000, 100);
    let result = create_project(8, move |_| Some(create_error(400, &overflow))).run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["comparison"][0]["verdict"], "worse");
}

#[test]
fn truncation_at_the_default_output_limit_is_detected_under_any_finish_reason() {
    for answer in [
        create_completion("Let", "MAX_TOKENS", [20, 9]),
        create_completion("<think>Hm", "stop", [20, 16_384]),
        create_completion("Let", "stop", [20, 16_384]),
    ] {
        let result = create_project(2, move |_| Some(answer.clone())).run_json(EXPERIMENT_COMMAND, 0);
        assert_eq!(result["runs"][1]["fault"], "default_output_limit");
    }
}

#[test]
fn default_output_limit_is_lowered_when_a_server_quotes_the_total() {
    for (status, code, max_tokens) in [
        (400, "context_length_exceeded", 8192),
        (400, "context_length_exceeded", 2048),
        (413, "rate_limit_exceeded", 6000),
    ] {
        let project = create_project(2, move |request| {
            let total = request.max_output_tokens.unwrap() + 20;
            let message = format!("Request too large: the limit is {max_tokens} tokens, and you requested {total}");
            (total > max_tokens)
                .then(|| MockResponse::from_error(status, json!({"error": {"code": code, "message": message}})))
        });
        assert_all_pass(&project.run_json(EXPERIMENT_COMMAND, 0));
    }
}

#[test]
fn default_output_limit_is_lowered_when_a_server_quotes_no_count() {
    let project = create_project(2, |request| {
        let message = "Please reduce the length of the messages or completion.";
        (request.max_output_tokens.unwrap() > 4096).then(|| create_error(400, message))
    });
    assert_all_pass(&project.run_json(EXPERIMENT_COMMAND, 0));
}

#[test]
fn cached_tokens_that_a_gateway_excludes_from_the_input_count_are_charged_to_the_twin() {
    let project = create_project(2, |request| {
        let usage = match get_task_name(request) {
            "case0" => json!({"prompt_tokens": 40, "completion_tokens": 2}),
            _ => json!({"prompt_tokens": 10, "completion_tokens": 2, "cache_read_input_tokens": 30}),
        };
        let body = json!({"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}], "usage": usage});
        Some(MockResponse::from_raw(200, "application/json", body.to_string()))
    });
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["runs"][3]["usage"]["input_tokens"], 40);
    assert_eq!(result["runs"][3]["usage"]["cost_usd"], result["runs"][1]["usage"]["cost_usd"]);
}

#[test]
fn job_finishes_although_one_request_always_fails() {
    let server_error = create_error(500, "Internal error").with_header("retry-after-ms", "1");
    let firewall_page = MockResponse::from_raw(403, "text/html", "<html>Blocked</html>");
    for (fault, pause_count) in [(server_error, 2), (firewall_page, 1)] {
        let project = create_project(4, move |request| (get_task_name(request) == "case1").then(|| fault.clone()));
        project.run_json(EXPERIMENT_COMMAND, 3);
        for _ in 1..pause_count {
            project.run_json("resume last", 3);
        }
        let result = project.run_json("resume last", 0);
        assert_eq!(result["runs"][3]["fault"], "request_rejected");
        assert_eq!(result["comparison"][0]["cases"], 3);
    }
}

#[test]
fn outage_that_outlasts_several_resumes_discards_no_run() {
    let project = create_project(4, |request| {
        // `case1` reaches its attempt limit first, and pauses the job while the others are waiting.
        let wait_ms = if get_task_name(request) == "case1" { "1" } else { "40" };
        (get_task_name(request) != "case0").then(|| create_error(500, "Down").with_header("retry-after-ms", wait_ms))
    });
    project.run_json(EXPERIMENT_COMMAND, 3);
    for _ in 0..5 {
        let paused = project.run_json("resume last", 3);
        assert!(paused["runs"].as_array().unwrap().iter().all(|run| run["fault"].is_null()), "{paused}");
    }
}
