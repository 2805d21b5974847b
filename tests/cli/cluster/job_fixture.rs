//! Small jobs of every kind on a deterministic model server, each with the result of a fault-free baseline execution.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{
    agent::{build_write_call, ends_with_tool_result},
    support::*,
};

#[derive(Clone, Copy, Debug)]
pub enum WorkloadKind {
    /// Sequential model calls, with no files.
    Chain,
    /// Parallel branches, one of them a tool loop, and a judge.
    Branches,
    /// An agent that writes files, a command that reads them, and a command score.
    Files,
    /// An experiment whose free-flow twin has a critic and branches that exchange drafts, and shares its first draft
    /// with the other twin.
    FreeFlow,
    /// A labelled conversation with an inferred persona, a bot's tool loop and a judge.
    Conversation,
}

impl WorkloadKind {
    pub const ALL: [Self; 5] = [Self::Chain, Self::Branches, Self::Files, Self::FreeFlow, Self::Conversation];
}

type RequestInterceptor = Box<dyn FnMut(&ReceivedRequest) -> Option<MockResponse> + Send>;

/// A project, a job command and the expected result of that job.
pub struct JobFixture {
    pub project: TestProject,
    /// The command line that starts the job.
    pub command: String,
    expected: Value,
    /// The number of model calls in the baseline execution.
    pub call_count: u64,
    interceptor: Arc<Mutex<RequestInterceptor>>,
}

const JUDGE_SCORE: &str = "[scores.even]\njudge = \"Is it even?\"\nmodel = \"lab/judge\"\n";

/// A deterministic model for every role.
pub fn answer_request(request: &ReceivedRequest) -> MockResponse {
    let tool_result_count = request.messages.iter().filter(|message| message.tool_result.is_some()).count();
    match (&*request.model, get_task_name(request)) {
        ("judge", _) => {
            let checksum: u32 = request.get_all_text().bytes().map(u32::from).sum();
            MockResponse::from_text(json!({"reason": "counted", "score": checksum % 2}).to_string())
        }
        _ if request.system.contains("You review") => {
            let is_revised = request.messages[0].text.contains("Revised");
            MockResponse::from_text(
                json!({"satisfied": is_revised, "issues": if is_revised { vec![] } else { vec!["short"] }}).to_string(),
            )
        }
        _ if request.get_last_text().contains("Revise your result") => {
            MockResponse::from_text(format!("Revised by {}.", request.model))
        }
        _ if request.tools == ["find_order"] && !ends_with_tool_result(request) => {
            MockResponse::from_tool_call("find_order", json!({"order": tool_result_count}))
        }
        (_, "loop") if tool_result_count < 2 => {
            MockResponse::from_tool_call(&format!("unknown{tool_result_count}"), json!({}))
        }
        (model, "edit") if !ends_with_tool_result(request) => build_write_call("made.txt", &format!("by {model}\n")),
        (_, "edit") if tool_result_count == 1 => {
            MockResponse::from_tool_call("read_file", json!({"file_path": "made.txt"}))
        }
        _ => echo_request(request),
    }
}

impl JobFixture {
    pub fn new(workload: WorkloadKind) -> Self {
        Self::with_repeats(workload, 1)
    }

    pub fn with_repeats(workload: WorkloadKind, repeats: u32) -> Self {
        let interceptor: Arc<Mutex<RequestInterceptor>> = Arc::new(Mutex::new(Box::new(|_| None)));
        let project = TestProject::new({
            let interceptor = interceptor.clone();
            move |request| interceptor.lock().unwrap()(request).unwrap_or_else(|| answer_request(request))
        });
        let twins = format!("repeats = {repeats}\n[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n");
        let prepare_fork = |body: &str, scores: &str| {
            project.write_pipeline(&format!("node [max_output_tokens=200]\n{body}"));
            project.write_file("twins.toml", &format!("{twins}{scores}")).run_json("run p.dot --logs-root source", 0);
            "fork source --at n1 --twins twins.toml"
        };
        let command = match workload {
            WorkloadKind::Chain => {
                prepare_fork(&format!("default_fidelity=full; node [tools=none]\n{}", build_node_chain(3)), JUDGE_SCORE)
            }
            WorkloadKind::Branches => prepare_fork(
                r#"n1 [shape=component]; join [shape=tripleoctagon, prompt="TASK join"]
                left [prompt="TASK loop"]; right [prompt="TASK right"]
                start -> n1; n1 -> left -> join; n1 -> right -> join; join -> exit"#,
                JUDGE_SCORE,
            ),
            WorkloadKind::Files => {
                project.write_file("given.txt", "from the user\n");
                prepare_fork(
                    r#"n1 [prompt="TASK edit"]; show [shape=parallelogram, tool_command="cat given.txt made.txt"]
                    tell [prompt="TASK tell"]; start -> n1 -> show -> tell -> exit"#,
                    "[scores.large]\ncommand = \"grep -q large made.txt\"\n",
                )
            }
            WorkloadKind::FreeFlow => {
                project.write_pipeline(
                    r#"node [tools=none, max_output_tokens=200]; write [prompt="TASK $topic"]
                    check [type=critic, prompt="Right?"]; check -> write [feedback=true]
                    split [shape=component]; merge [shape=tripleoctagon]; a [prompt="TASK a"]; b [prompt="TASK b"]
                    start -> write -> split; split -> a -> merge; split -> b -> merge; merge -> exit
                    a -> b [feedback=true, dir=both]"#,
                );
                project.write_file("cases.jsonl", "{\"topic\": \"cats\"}\n");
                let twins = format!("repeats = {repeats}\n[twins.plain]\n[twins.free]\nmode = \"free_flow\"\n");
                project.write_file("twins.toml", &format!("{twins}[scores.revised]\nmatches = \"Revised\"\n"));
                "experiment p.dot --cases cases.jsonl --twins twins.toml"
            }
            WorkloadKind::Conversation => {
                let call =
                    json!({"id": "1", "type": "function", "function": {"name": "find_order", "arguments": "{}"}});
                let messages = json!([
                    {"role": "user", "content": "Where is my order?"},
                    {"role": "assistant", "content": null, "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": "1", "content": "on its way"},
                    {"role": "assistant", "content": "On its way."},
                    {"role": "user", "content": "Get me a person."},
                ]);
                project.write_file("chats.jsonl", &json!({"id": "chat", "messages": messages}).to_string());
                project.write_file("labels.csv", "label,pattern\nescalation,person\n");
                let rules = "[classifier]\ncatalogue = \"labels.csv\"\n[[triggers]]\ntouchpoint = \"escalation\"\n";
                project.write_file("twins.toml", &format!("{twins}{JUDGE_SCORE}{rules}[user]\nmax_exchanges = 2\n"));
                "fork chats.jsonl --twins twins.toml"
            }
        };
        let baseline = project.run_json(command, 0);
        let call_count = baseline["usage"]["turns"].as_u64().unwrap();
        Self {
            project,
            command: command.into(),
            expected: get_deterministic_fields(&baseline),
            call_count,
            interceptor,
        }
    }

    /// Passes each later request to `script` first. If it returns `Some`, that response replaces the model's.
    pub fn set_interceptor(&self, script: impl FnMut(&ReceivedRequest) -> Option<MockResponse> + Send + 'static) {
        *self.interceptor.lock().unwrap() = Box::new(script);
    }

    /// Overrides the responses to the next requests with `answers`, in order. `None` keeps the model's response.
    pub fn override_responses(&self, answers: Vec<Option<MockResponse>>) {
        let mut answers = answers.into_iter();
        self.set_interceptor(move |_| answers.next().flatten());
    }

    /// Delays each of the model's responses by `delay`.
    pub fn set_response_delay(&self, delay: Duration) {
        self.set_interceptor(move |request| Some(answer_request(request).with_delay(delay)));
    }

    /// Blocks until `initial_count + count` requests have arrived.
    pub fn wait_for_requests(&self, initial_count: usize, count: usize) {
        self.project.server.wait_for_requests(initial_count + count);
    }

    pub fn count_requests(&self) -> usize {
        self.project.server.get_stats().requests as usize
    }

    /// Calls `run_job`, which must run the job to completion and return its result. Asserts that the result matches the
    /// baseline and that the invariants hold.
    #[track_caller]
    pub fn assert_matches_baseline(&self, run_job: impl FnOnce() -> Value) -> Value {
        let invariants = InvariantChecker::capture_baseline(&self.project);
        let result = run_job();
        assert_eq!(get_deterministic_fields(&result), self.expected, "{}", result["notes"]);
        invariants.assert_invariants(&result, &self.command);
        result
    }
}
