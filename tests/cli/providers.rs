//! Each protocol through the binary, and the effect of each kind of provider error on a job.

mod continuations;
mod omissions;
mod structured;

use forkcast_model_server::Protocol;

use crate::support::*;

#[test]
fn a_tool_call_and_its_reasoning_round_trip_in_every_protocol() {
    for protocol in Protocol::ALL {
        let project = TestProject::new(|request| match request.index {
            0 => {
                MockResponse::from_tool_call("read_file", json!({"file_path": "fact.txt"})).with_reasoning("look first")
            }
            _ => MockResponse::from_text("done"),
        });
        project
            .write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("openai-chat", protocol.as_str()));
        let result = project
            .write_file("fact.txt", "owls hunt at night")
            .write_pipeline(&build_node_chain(1))
            .run_json("run p.dot", 0);
        let second = &project.server.get_requests()[1];
        assert_eq!((second.protocol, &second.rejection), (protocol, &None));
        assert_contains(second.get_last_text(), &["owls hunt at night"]);
        assert!(protocol == Protocol::OpenAiChat || second.messages[1].reasoning == ["look first"], "{protocol:?}");
        assert_eq!(result["usage"]["total_tokens"], project.server.get_stats().count_total_tokens());
    }
}

#[test]
fn configuration_errors_name_their_cause_and_fix_and_make_no_call() {
    let project = TestProject::new(echo_request);
    project
        .write_file("broken.dot", "digraph {\n  start -> a [prompt=\"open]\n}")
        .run_cli("run broken.dot")
        .assert_exit_code(2)
        .assert_output_contains(&["broken.dot:2", "\""]);
    project.write_pipeline(&build_node_chain(1));
    project
        .run_cli("run p.dot --model opnai/gpt-5")
        .assert_exit_code(2)
        .assert_output_contains(&["no provider named `opnai`", "did you mean `openai`"]);
    project
        .run_cli("run p.dot --model anthropic/claude-sonnet-4-5")
        .assert_exit_code(2)
        .assert_output_contains(&["ANTHROPIC_API_KEY"]);
    let settings = project.read_file("forkcast.toml");
    project
        .append_file("forkcast.toml", "[budget]\ntokns = 5\n")
        .run_cli("run p.dot")
        .assert_exit_code(2)
        .assert_output_contains(&["tokns", "tokens"]);
    project.write_file("forkcast.toml", &settings.replace("model = \"lab/small\"", ""));
    assert_contains(
        project.run_json("run p.dot", 2)["error"].as_str().unwrap(),
        &["no model is chosen", "--model", "forkcast.toml"],
    );
    assert_eq!(project.server.get_stats().requests, 0);
    assert!(!project.get_path(".forkcast").exists());
}

#[test]
fn an_unknown_model_or_a_rejected_key_pauses_immediately_and_is_resumable() {
    let project = TestProject::new(|request| match (&*request.model, request.index) {
        ("typo", _) => {
            MockResponse::from_error(404, json!({"error": {"code": "model_not_found", "message": "no model `typo`"}}))
        }
        (_, 2) => MockResponse::from_error(401, json!({"error": {"message": format!("bad key {API_KEY}")}})),
        _ => echo_request(request),
    });
    project.write_pipeline(&build_node_chain(2));
    assert_eq!(
        project
            .run_cli("run p.dot --model lab/typo --json")
            .assert_exit_code(3)
            .assert_output_contains(&["typo", "forkcast resume"])
            .parse_json()["status"],
        "paused"
    );
    let refused =
        project.run_cli("resume last --model lab/small").assert_exit_code(3).assert_output_contains(&["LAB_KEY"]);
    assert!(!refused.stderr.contains(API_KEY) && !project.run_cli("logs last --json").stdout.contains(API_KEY));
    assert_eq!(get_path(&project.run_json("resume last", 0)), "start n1 n2 exit");
    assert_eq!(project.server.get_stats().requests, 4);
}

#[test]
fn a_run_whose_model_a_resume_changed_still_replays() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(2));
    let invariants = InvariantChecker::capture_baseline(&project);
    project.run_json("run p.dot --budget-turns 1", 3);
    let result = project.run_json("resume last --budget-turns 2 --model lab/large", 0);
    assert_eq!(project.find_request("TASK n2").model, "large");
    project
        .run_cli("run p.dot --replay last --force-model lab/other")
        .assert_exit_code(1)
        .assert_output_contains(&["differs"]);
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn a_setting_that_the_model_rejects_pauses_the_job_and_fails_no_node() {
    let project = TestProject::new(|_| {
        MockResponse::from_error(400, json!({"error": {"message": "`temperature` is deprecated for this model."}}))
    });
    let result = project
        .write_pipeline(&build_node_chain(1))
        .run_cli("run p.dot --json")
        .assert_exit_code(3)
        .assert_output_contains(&["does not take one of its settings"])
        .parse_json();
    assert_eq!(get_path(&result), "start");
}

#[test]
fn a_provider_that_stays_down_pauses_the_job_and_fails_no_node() {
    let project = TestProject::new(|request| {
        if request.index < 7 {
            MockResponse::from_error(503, "down").with_header("retry-after-ms", "1")
        } else {
            echo_request(request)
        }
    });
    let invariants = InvariantChecker::capture_baseline(project.write_pipeline(&build_node_chain(1)));
    assert_eq!(project.run_json("run p.dot", 3)["usage"]["turns"], 7);
    invariants.assert_invariants(&project.run_json("resume last", 0), "run p.dot");
}

#[test]
fn empty_truncated_and_refused_replies_are_never_success() {
    for (answer, cause) in [
        (MockResponse::new_empty as fn() -> MockResponse, "empty"),
        (|| MockResponse::new_truncated("STATUS: success"), "max_output_tokens"),
        (MockResponse::new_refusal, "refused"),
    ] {
        let project = TestProject::new(move |_| answer());
        let result = project.write_pipeline(&build_node_chain(1)).run_json("run p.dot", 1);
        assert_contains(result["notes"].as_str().unwrap(), &[cause]);
        assert_eq!(result["runs"][0]["stop"], "error");
    }
    let project = TestProject::new(|_| MockResponse::new_truncated("half"));
    project
        .write_pipeline(&format!("node [on_length=accept]\n{}", build_node_chain(1)))
        .run_json("run p.dot --logs-root job", 0);
    assert_contains(&project.read_file("job/n1/status.json"), &["cut at its output limit"]);
}

#[test]
fn a_key_echoed_in_a_reply_is_not_stored() {
    let project =
        TestProject::new(|request| MockResponse::from_text(format!("You sent {}", request.headers["authorization"])));
    let invariants = InvariantChecker::capture_baseline(project.write_pipeline(&build_node_chain(1)));
    invariants.assert_invariants(&project.run_json("run p.dot", 0), "run p.dot");
}

#[test]
fn a_program_can_be_the_model() {
    let project = TestProject::new(echo_request);
    project.append_file(
        "forkcast.toml",
        "[providers.cli]\ncommand = [\"bash\", \"-c\", \"cat >> heard.txt; echo I am $0\", \"{model}\"]\n",
    );
    let result = project
        .write_pipeline(&format!("default_fidelity=full\n{}", build_node_chain(2)))
        .run_json("run p.dot --model cli/agent", 0);
    assert_eq!((&result["runs"][0]["output"], &result["usage"]["cost_usd"]), (&json!("I am agent"), &Value::Null));
    assert_contains(result["notes"].as_str().unwrap(), &["caps on turns and time"]);
    assert_contains(&project.read_file("heard.txt"), &["TASK n1", "I am agent", "TASK n2"]);
}

#[cfg(feature = "embedded")]
#[test]
fn the_starter_project_runs_and_forks_on_the_embedded_model() {
    let project = TestProject::new(echo_request);
    std::fs::remove_file(project.get_path("forkcast.toml")).unwrap();
    project.run_cli("init").assert_exit_code(0);
    project.run_cli("init").assert_exit_code(2).assert_output_contains(&["exists already"]);
    project.write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("= 60", "= 6"));
    project.write_file("twins.toml", &project.read_file("twins.toml").replace("repeats = 4", "repeats = 1"));
    assert!(project.run_json("run pipeline.dot", 0)["usage"]["output_tokens"].as_u64().unwrap() > 2);
    assert_eq!(project.run_json("fork last --at write --twins twins.toml", 0)["comparison"][0]["twin"], "explicit");
}

#[cfg(feature = "embedded")]
#[test]
fn offline_mode_uses_the_hugging_face_cache_variables_and_sends_no_request() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(1));
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    hub.set_nonblocking(true).unwrap();
    // In order of precedence. Each run has one variable and all those after it.
    let variables = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "/hub"),
        ("XDG_CACHE_HOME", "/huggingface/hub"),
        ("HOME", "/.cache/huggingface/hub"),
    ];
    for (index, (name, suffix)) in variables.iter().enumerate() {
        let mut command = project.build_command("run p.dot --model local/shop/tiny");
        command.env_clear().env("HF_HUB_OFFLINE", "1");
        command.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
        command.envs(variables[..index].iter().map(|(name, _)| (name, "")));
        command.envs(variables[index..].iter().map(|(name, _)| (name, project.get_external_path(name))));
        let cache = project.get_external_path(name);
        let expected = format!("the cache at {}{suffix} has no config.json", cache.display());
        ProcessOutput::from(command.output().unwrap()).assert_exit_code(2).assert_output_contains(&[&expected]);
    }
    assert_eq!(hub.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_program_that_hangs_is_stopped_at_its_timeout() {
    let project = TestProject::new(echo_request);
    project
        .write_pipeline(&build_node_chain(1))
        .append_file("forkcast.toml", "[providers.slow]\ncommand = [\"sleep\", \"600\"]\ntimeout = \"50ms\"\n");
    project
        .run_cli("run p.dot --model slow/any")
        .assert_exit_code(3)
        .assert_output_contains(&["past the provider's `timeout`"]);
}
