//! A fault of a provider, of the machine or of forkcast's own defaults is never scored as a twin's quality.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use rustix::process::Signal;

use crate::support::*;

pub(super) const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.jsonl --twins twins.toml";
pub(super) const WRITE_NODE: &str = r#"write [prompt="TASK $topic", tools=none]; start -> write -> exit"#;
pub(super) const TWO_MODELS: &str = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n";
pub(super) const PASS_SCORE: &str = "[scores.pass]\nmatches = \"Done\"\n";

pub(super) fn write_experiment(project: &TestProject, pipeline: &str, twins: &[&str], case_count: usize) {
    let cases: String = (0..case_count).map(|index| format!("{{\"topic\": \"case{index}\"}}\n")).collect();
    project.write_pipeline(pipeline).write_file("cases.jsonl", &cases).write_file("twins.toml", &twins.concat());
}

fn write_conversations(project: &TestProject, twins: &[&str], case_count: usize) {
    let build_chat = |index| json!({"id": index, "messages": [{"role": "user", "content": "A person, please."}]});
    let chats: String = (0..case_count).map(|index| format!("{}\n", build_chat(index))).collect();
    let settings = "[[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 1\n";
    project.write_file("chats.jsonl", &chats).write_file("twins.toml", &(twins.concat() + settings));
}

pub(super) fn create_error(status: u16, message: &str) -> MockResponse {
    MockResponse::from_error(status, json!({"error": {"message": message}}))
}

fn get_runs(result: &Value) -> &[Value] {
    result["runs"].as_array().unwrap()
}

#[track_caller]
pub(super) fn assert_all_pass(result: &Value) {
    assert_eq!(get_runs(result).len(), result["planned_runs"]);
    for run in get_runs(result) {
        assert_eq!(run["scores"]["pass"], 1.0, "{run}");
    }
    assert_eq!(result["comparison"][0]["difference"], 0.0, "{}", result["comparison"]);
}

#[test]
fn unrecognized_client_error_for_every_call_pauses_the_job() {
    for (status, flags) in [(400, ""), (422, ""), (400, "--workers 2")] {
        let is_repaired = Arc::new(AtomicBool::new(false));
        let project = TestProject::new({
            let is_repaired = is_repaired.clone();
            move |request| match request.model == "large" && !is_repaired.load(SeqCst) {
                true => create_error(status, "System role not supported"),
                false => MockResponse::from_text("Done."),
            }
        });
        write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], 30);
        for command in [&format!("{EXPERIMENT_COMMAND} {flags} --concurrency 2"), "resume last"] {
            let paused = project.run_json(command, 3);
            assert_eq!(paused["status"], "paused");
            assert_contains(paused["notes"].as_str().unwrap(), &["System role not supported"]);
            assert!(get_runs(&paused).len() < 30, "the job continued to run the other twin");
            assert!(get_runs(&paused).iter().all(|run| run["twin"] == "small" || run["scores"] == json!({})));
        }
        is_repaired.store(true, SeqCst);
        assert_all_pass(&project.run_json("resume last", 0));
    }
}

#[test]
fn client_error_for_one_case_leaves_that_run_unscored() {
    for (case_count, message) in [(4, "Unpaired surrogate"), (20, "Unpaired surrogate after `best effort`")] {
        let project = TestProject::new(move |request| match (&*request.model, get_task_name(request)) {
            ("large", "case1") => create_error(400, message),
            _ => MockResponse::from_text("Done."),
        });
        write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], case_count);
        let invariants = InvariantChecker::capture_baseline(&project);
        let result = match case_count {
            4 => {
                project.run_json(EXPERIMENT_COMMAND, 3);
                project.run_json("resume last", 0)
            }
            _ => project.run_json(EXPERIMENT_COMMAND, 0),
        };
        let rejected = &result["runs"][3];
        assert_eq!([&rejected["fault"], &rejected["scores"]], [&json!("request_rejected"), &json!({})]);
        assert_contains(rejected["notes"].as_str().unwrap(), &["Unpaired surrogate"]);
        assert_eq!(result["comparison"][0]["cases"], case_count - 1);
        invariants.assert_invariants(&result, EXPERIMENT_COMMAND);
    }
}

#[test]
fn content_policy_refusal_is_the_twins_own_failure() {
    let project = TestProject::new(|request| match &*request.model {
        "large" => MockResponse::from_error(400, json!({"error": {"code": "content_filter", "message": "Filtered."}})),
        _ => MockResponse::from_text("Done."),
    });
    write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], 8);
    assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["comparison"][0]["verdict"], "worse");
}

#[test]
fn lost_calls_do_not_count_against_run_caps() {
    let failures =
        [MockResponse::new_interrupted("Do"), create_error(502, "Bad gateway"), create_error(504, "Gateway timeout")];
    for failure in failures {
        let failure_count = AtomicUsize::new(0);
        let project = TestProject::new(move |request| {
            match request.model == "large" && failure_count.fetch_add(1, SeqCst).is_multiple_of(3) {
                true => failure.clone(),
                false => MockResponse::from_text("Done."),
            }
        });
        project.append_file("forkcast.toml", "[budget.run]\ntokens = 15000\nturns = 1\n");
        write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], 12);
        let result = project.run_json(EXPERIMENT_COMMAND, 0);
        assert_all_pass(&result);
        assert!(result["usage"]["in_doubt"]["total_tokens"].as_u64().unwrap() >= 4 * 15000);
    }
}

#[test]
fn calls_interrupted_by_sigkill_do_not_count_against_run_caps() {
    let project = TestProject::new(|request| {
        if request.index < 8 { MockResponse::new_hanging() } else { MockResponse::from_text("Done.") }
    });
    project.append_file("forkcast.toml", "[budget.run]\ntokens = 15000\n");
    write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], 4);
    let job = project.spawn_cli(EXPERIMENT_COMMAND);
    project.server.wait_for_requests(8);
    job.kill_process();
    assert_all_pass(&project.run_json("resume last", 0));
}

#[test]
fn lost_attempts_do_not_count_against_a_timeout_or_latency() {
    let project = TestProject::new(|request| match request.index {
        0..3 => MockResponse::new_interrupted("Do").with_delay(Duration::from_secs(2)),
        _ => MockResponse::from_text("Done."),
    });
    project.write_pipeline(&format!("node [timeout=\"5s\"]; {WRITE_NODE}"));
    let result = project.run_json("run p.dot --param topic=tides", 0);
    assert!(result["runs"][0]["latency_ms"].as_u64().unwrap() < 5000);
    assert_eq!(project.server.get_stats().requests, 4);
}

#[test]
fn time_spent_stopped_does_not_count_against_a_timeout_or_latency() {
    let is_released = Arc::new(AtomicBool::new(false));
    let project = TestProject::new({
        let is_released = is_released.clone();
        move |_| {
            wait_until("the process to continue", || is_released.load(SeqCst));
            MockResponse::from_text("Done.").with_delay(Duration::from_millis(200))
        }
    });
    project.write_pipeline(
        r#"node [timeout="4s"]; split [shape=component]; join [shape=tripleoctagon]; write [prompt="Write.", tools=none]
        wait [shape=parallelogram, tool_command="touch ../started; until [ -e ../released ]; do sleep 0.05; done; sleep 0.2"]
        start -> split; split -> write -> join; split -> wait -> join; join -> exit"#,
    );
    let mut job = project.spawn_cli("run p.dot");
    project.server.wait_for_requests(1);
    wait_until("the command to start", || project.get_external_path("started").exists());
    job.send_signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(5));
    job.send_signal(Signal::CONT);
    is_released.store(true, SeqCst);
    project.write_file("../released", "");
    let result = job.wait_for_exit().assert_exit_code(0).parse_json();
    assert_eq!(result["status"], "success", "{}", result["notes"]);
    assert!(result["runs"][0]["latency_ms"].as_u64().unwrap() < 4000);
}

#[test]
fn runs_whose_shell_command_hit_a_full_disk_are_retried() {
    let project = TestProject::new(|request| match crate::agent::ends_with_tool_result(request) {
        true => MockResponse::from_text("Done."),
        // The command frees the space again and succeeds, so only its message shows the fault.
        false => MockResponse::from_tool_call(
            "shell",
            json!({"command": "echo line >> log; head -c 12M /dev/zero > big && echo built > out; rm big"}),
        ),
    });
    let score = "[scores.pass]\ncommand = \"test -e out && test $(wc -l < log) = 1\"\n";
    write_experiment(&project, r#"write [prompt="TASK $topic"]; start -> write -> exit"#, &[TWO_MODELS, score], 1);
    let script = format!(
        "mkdir ../disk; mount -t tmpfs -o size=8m tmpfs ../disk
        \"$0\" {EXPERIMENT_COMMAND} --logs-root ../disk/job --json > ../paused.json || test $? = 3
        mount -t tmpfs -o remount,size=512m tmpfs ../disk
        \"$0\" resume ../disk/job --json"
    );
    let mut command = project.build_program_command("unshare");
    command.args(["--map-root-user", "--mount", "bash", "-ec", &script, env!("CARGO_BIN_EXE_forkcast")]);
    let resumed = ProcessOutput::from(command.output().unwrap()).assert_exit_code(0).parse_json();
    let paused: Value = serde_json::from_str(&project.read_file("../paused.json")).unwrap();
    assert_eq!(paused["status"], "paused");
    assert!(get_runs(&paused).iter().all(|run| run["scores"] == json!({})), "{paused}");
    assert_all_pass(&resumed);
}

#[test]
fn interrupted_command_restarts_from_its_initial_files() {
    for fail_point in ["after-action@1", "after-action@2", "after-action@3"] {
        let project = TestProject::new(|_| MockResponse::from_text("Done."));
        let pipeline = r#"node [shape=parallelogram]; a [tool_command="echo a >> log"]; b [tool_command="echo b >> log"]
            start -> a -> b -> exit"#;
        let settings = "[workspace]\nsetup = \"echo s > log\"\n\
                        [scores.pass]\ncommand = \"echo c >> log; test $(tr -d '\\\\n' < log) = sabc\"\n";
        write_experiment(&project, pipeline, &[TWO_MODELS, settings], 1);
        let mut command = project.build_command(&format!("{EXPERIMENT_COMMAND} --concurrency 1"));
        ProcessOutput::from(command.env("FORKCAST_FAIL_POINT", fail_point).output().unwrap()).assert_exit_code(137);
        assert_all_pass(&project.run_json("resume last", 0));
    }
}

#[test]
fn default_output_limit_fits_a_reasoning_model() {
    let project = TestProject::new(|request| match &*request.model {
        "large" => MockResponse::from_text("Done.").with_reasoning(&"think ".repeat(6000)),
        _ => MockResponse::from_text("Done."),
    });
    write_conversations(&project, &[TWO_MODELS, PASS_SCORE], 8);
    assert_all_pass(&project.run_json("fork chats.jsonl --twins twins.toml", 0));
}

#[test]
fn truncation_is_scored_at_the_users_output_limit_but_not_at_the_default_limit() {
    let project = TestProject::new(|request| match &*request.model {
        "large" => MockResponse::new_truncated("Let me think"),
        _ => MockResponse::from_text("Done."),
    });
    write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], 8);
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["comparison"][0]["verdict"], "undecided");
    assert_eq!(result["runs"][1]["fault"], "default_output_limit");
    assert_contains(result["runs"][1]["notes"].as_str().unwrap(), &["max_output_tokens"]);
    invariants.assert_invariants(&result, EXPERIMENT_COMMAND);

    project.write_file("twins.toml", &[TWO_MODELS, "on_length = \"accept\"\n", PASS_SCORE].concat());
    assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["runs"][1]["fault"], "default_output_limit");
    project.write_file("twins.toml", &[TWO_MODELS, "max_output_tokens = 500\n", PASS_SCORE].concat());
    assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["comparison"][0]["verdict"], "worse");
}

#[test]
fn default_output_limit_is_lowered_for_a_server_that_refuses_it() {
    let refusals: [fn(u64) -> String; 2] = [
        |_| "Invalid max_tokens value, the valid range of max_tokens is [1, 4096]".into(),
        |limit| format!("This model's maximum context length is 8192 tokens. You requested {limit} in the completion"),
    ];
    for refusal in refusals {
        let project = TestProject::new(move |request| match request.max_output_tokens.unwrap() {
            limit if limit > 4096 && request.model == "large" => create_error(400, &refusal(limit)),
            _ => MockResponse::from_text("Done."),
        });
        write_conversations(&project, &[TWO_MODELS, PASS_SCORE], 8);
        assert_all_pass(&project.run_json("fork chats.jsonl --twins twins.toml", 0));
    }
}

#[test]
fn identical_twins_cost_the_same_under_a_prompt_cache() {
    let cache = MockPromptCache::default();
    let project = TestProject::new(move |request| cache.answer_request(request, "Done."));
    project.write_file(
        "forkcast.toml",
        &project.read_file("forkcast.toml").replace("output = 2.0", "output = 2.0\ncache_read = 0.1"),
    );
    let pipeline = format!(r#"write [prompt="$topic {}", tools=none]; start -> write -> exit"#, "word ".repeat(2400));
    write_experiment(&project, &pipeline, &["[twins.first]\n[twins.second]\n", PASS_SCORE], 80);
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(&format!("{EXPERIMENT_COMMAND} --concurrency 1"), 0);
    assert!(result["runs"][1]["usage"]["cached_tokens"].as_u64().unwrap() > 2000);
    assert_eq!(result["twins"][0]["mean_cost_usd"], result["twins"][1]["mean_cost_usd"]);
    assert!(!result["verdicts"][0].as_str().unwrap().contains("cheaper"), "{}", result["verdicts"]);
    let list_cost: f64 = get_runs(&result).iter().map(|run| run["usage"]["cost_usd"].as_f64().unwrap()).sum();
    assert!(result["usage"]["cost_usd"].as_f64().unwrap() < 0.6 * list_cost, "the job is charged the cache rate");
    invariants.assert_invariants(&result, EXPERIMENT_COMMAND);
}

#[test]
fn reply_without_usage_has_no_cost_to_compare() {
    let project = TestProject::new(|request| match &*request.model {
        "small" => MockResponse::from_text("Done.").without_usage(),
        _ => MockResponse::from_text("Done."),
    });
    project.append_file("forkcast.toml", "[budget.run]\ntokens = 15000\n");
    write_experiment(&project, &format!("node [tools=none]\n{}", build_node_chain(2)), &[TWO_MODELS, PASS_SCORE], 80);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_all_pass(&result);
    assert_eq!(result["runs"][0]["usage"]["cost_usd"], Value::Null);
    assert_eq!(result["comparison"][0]["token_ratio"], Value::Null);
    assert!(!result["verdicts"][0].as_str().unwrap().contains("cheaper"), "{}", result["verdicts"]);
}

#[test]
fn critic_command_that_cannot_start_leaves_its_run_unscored() {
    let project = TestProject::new(|_| MockResponse::from_text("Done."));
    let pipeline =
        format!(r#"{WRITE_NODE}; check [type=critic, tool_command="./missing"]; check -> write [feedback=true]"#);
    write_experiment(&project, &pipeline, &["[twins.once]\n[twins.revised]\nmode = \"free_flow\"\n", PASS_SCORE], 2);
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["runs"][1]["fault"], "critic_command");
    assert_contains(result["runs"][1]["notes"].as_str().unwrap(), &["`check` gave no review", "127"]);
    assert_eq!(result["comparison"][0]["cases"], 0);
    invariants.assert_invariants(&result, EXPERIMENT_COMMAND);
}

#[test]
fn judge_with_only_unparsable_replies_pauses_the_job_after_a_few_runs() {
    let project = TestProject::new(|request| match &*request.model {
        "vague" => MockResponse::from_text("It has its merits."),
        "clear" => MockResponse::from_text(r#"{"score": 1}"#),
        _ => MockResponse::from_text("Done."),
    });
    let format_judge_score = |model| format!("[scores.pass]\njudge = \"Is it done?\"\nmodel = \"lab/{model}\"\n");
    write_experiment(&project, WRITE_NODE, &[TWO_MODELS, &format_judge_score("vague")], 30);
    let count_generations = || project.server.get_requests().iter().filter(|request| request.system.is_empty()).count();
    let paused = project.run_json(EXPERIMENT_COMMAND, 3);
    assert_contains(paused["notes"].as_str().unwrap(), &["`pass`", "--twins FILE"]);
    assert!(count_generations() <= 12, "{} runs were paid for", count_generations());

    project.write_file("twins.toml", &[TWO_MODELS, &format_judge_score("clear")].concat());
    assert_all_pass(&project.run_json("report last --twins twins.toml", 0));
    assert_eq!(count_generations(), 60);
}
