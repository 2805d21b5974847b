//! Records, replays and forks one agent on each library.

use forkcast_model_server::Role;

use super::{
    create_project, list_outputs,
    responses::{SOURCE_REASONING, TWIN_REASONING, build_call_response, build_text_response},
    run_program_json, write_twins,
};
use crate::support::*;

const EVERY_PROVIDER: &[&str] = &["openai", "responses", "anthropic", "gemini"];

/// Answers `Add N` with a call of `add`, after a handoff if that is the only tool, and then repeats the result. The model
/// `twin` adds ten times as much.
fn add_amount(request: &ReceivedRequest) -> MockResponse {
    let is_twin = request.model == "twin";
    let task = request.messages.iter().rfind(|message| message.role == Role::User).unwrap();
    let amount = task.text.strip_prefix("Add ").unwrap().parse::<u32>().unwrap() * if is_twin { 10 } else { 1 };
    match request.tools[0].as_str() {
        _ if request.get_last_text().starts_with("memory=") => build_text_response(request, request.get_last_text()),
        "add" => build_call_response(request, "add", json!({"amount": amount})),
        handoff => build_call_response(request, handoff, json!({})),
    }
}

fn format_totals(totals: [u32; 4]) -> String {
    totals.map(|total| format!("memory={total} file={total}")).join("\n")
}

/// An agent that runs the four tasks of `ledger.py`.
struct Agent {
    command: &'static str,
    calls_per_task: usize,
    /// The first live call. It follows the second task's tool call, and precedes the third's.
    fork_point: usize,
    twin_providers: &'static [&'static str],
    ledger_file: &'static str,
}

impl Agent {
    fn new(command: &'static str, twin_providers: &'static [&'static str]) -> Self {
        Self { command, calls_per_task: 2, fork_point: 4, twin_providers, ledger_file: "ledger.txt" }
    }

    fn assert_forkable(self) -> Vec<ReceivedRequest> {
        let Self { command, calls_per_task, fork_point, twin_providers, ledger_file } = self;
        let project = create_project(add_amount);
        let call_count = 4 * calls_per_task;
        let recording = run_program_json(&project, &format!("record --logs-root ../recording -- {command}"));
        assert_eq!(list_outputs(&recording), [format_totals([1, 3, 6, 10])]);
        assert_eq!(recording["runs"][0]["calls"].as_array().unwrap().len(), call_count);
        let billed_tokens: u64 = project.server.get_requests().iter().map(|request| request.input_tokens).sum();
        assert_eq!(recording["usage"]["input_tokens"], billed_tokens);

        let replay = run_program_json(&project, &format!("record --replay ../recording -- {command}"));
        assert_eq!(list_outputs(&replay), list_outputs(&recording));
        assert_eq!(project.server.get_requests().len(), call_count);

        write_twins(&project, twin_providers, r#"replace = [{ pattern = "thorough", with = "brief" }]"#);
        let fork = run_program_json(&project, &format!("fork ../recording --at {fork_point} --twins twins.toml"));
        assert_eq!(list_outputs(&fork), vec![format_totals([1, 3, 33, 73]); twin_providers.len()], "{fork:#}");
        assert_eq!(project.read_file(ledger_file), "1\n2\n3\n4\n");
        let twin_requests = project.server.get_requests().split_off(call_count);
        assert_eq!(twin_requests.len(), twin_providers.len() * (call_count - fork_point + 1));
        for request in &twin_requests {
            assert_eq!((&*request.model, &request.rejection), ("twin", &None), "{}", request.body);
            assert!(
                request.system.starts_with("Be brief.") && !request.body.contains(SOURCE_REASONING),
                "{}",
                request.body
            );
        }
        twin_requests
    }
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn openai_chat_forks_onto_every_protocol() {
    assert_official_sdk_forks("venv/bin/python openai_chat.py");
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn openai_responses_forks_onto_every_protocol() {
    assert_official_sdk_forks("venv/bin/python openai_responses.py");
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn anthropic_forks_onto_every_protocol() {
    assert_official_sdk_forks("venv/bin/python anthropic_messages.py");
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn google_genai_forks_onto_every_protocol() {
    assert_official_sdk_forks("venv/bin/python google_genai.py");
}

/// Also asserts that each twin's model gets its own reasoning back with the result of its tool call.
fn assert_official_sdk_forks(command: &'static str) {
    let requests = Agent::new(command, EVERY_PROVIDER).assert_forkable();
    let last_requests: Vec<_> = requests.iter().filter(|request| request.get_last_text().ends_with("=73")).collect();
    assert_eq!(last_requests.len(), EVERY_PROVIDER.len());
    for request in last_requests {
        let last_turn = &request.messages[request.messages.len() - 2];
        assert_eq!(last_turn.reasoning, [TWIN_REASONING], "{}", request.body);
    }
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn the_openai_agents_sdk_forks_after_a_handoff() {
    let agent = Agent::new("venv/bin/python agents_handoff.py", &["anthropic"]);
    Agent { calls_per_task: 3, fork_point: 6, ..agent }.assert_forkable();
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn langgraph_forks_with_parallel_branches() {
    let agent = Agent::new("venv/bin/python langgraph_branches.py", &["gemini"]);
    Agent { calls_per_task: 4, fork_point: 9, ledger_file: "left.txt", ..agent }.assert_forkable();
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn pydantic_ai_forks() {
    Agent::new("venv/bin/python pydantic_agent.py", &["responses"]).assert_forkable();
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn the_vercel_ai_sdk_forks_onto_every_protocol() {
    Agent::new("node vercel_agent.mts", EVERY_PROVIDER).assert_forkable();
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn a_history_that_the_provider_stores_is_rebuilt_for_each_twin() {
    let project = create_project(|request| {
        build_text_response(request, &format!("{} saw {}", request.model, request.messages.len()))
    });
    run_program_json(&project, "record -- venv/bin/python response_chain.py");
    write_twins(&project, &["responses", "anthropic"], "");
    let fork = run_program_json(&project, "fork last --at 3 --twins twins.toml");
    assert_eq!(list_outputs(&fork), ["source saw 1\nsource saw 1\ntwin saw 5\ntwin saw 7"; 2]);
    let expected_text = "\nAdd 1\nsource saw 1\nAdd 2\nsource saw 1\nAdd 3\ntwin saw 5\nAdd 4";
    let requests = project.server.get_requests();
    assert_eq!(requests.iter().filter(|request| request.get_all_text() == expected_text).count(), 2);
}

#[test]
#[ignore = "needs FORKCAST_SDK"]
fn mini_swe_agent_forks_from_the_files_that_it_had_written() {
    let project = create_project(|request| {
        let command = match request.messages.iter().filter(|message| message.role == Role::Tool).count() {
            0 | 1 => format!("echo {} >> notes.txt; cat notes.txt", request.model),
            _ => "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT".into(),
        };
        build_call_response(request, "bash", json!({"command": command}))
    });
    project.write_file("notes.txt", "start\n");
    let settings = "MSWEA_CONFIGURED=true MSWEA_COST_TRACKING=ignore_errors";
    let model = "-m openai/source -c mini.yaml -c model.context_window=100000";
    let command = format!("env {settings} venv/bin/mini {model} -t notes -y --exit-immediately -o trajectory.json");
    run_program_json(&project, &format!("record -- {command}"));
    assert_eq!(project.read_file("notes.txt"), "start\nsource\nsource\n");

    write_twins(&project, &["anthropic"], "");
    project.append_file(
        "twins.toml",
        "[scores.files]\ncommand = \"echo start source twin | xargs -n 1 | cmp - notes.txt\"\n",
    );
    let fork = run_program_json(&project, "fork last --at 2 --twins twins.toml");
    assert_eq!(fork["runs"][0]["scores"]["files"], 1.0, "{fork:#}");
    assert_contains(project.server.get_requests().last().unwrap().get_last_text(), &[r"start\nsource\ntwin\n"]);
    assert_eq!(project.read_file("notes.txt"), "start\nsource\nsource\n");
}
