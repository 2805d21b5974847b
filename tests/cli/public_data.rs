//! Third-party pipelines and an independent model server. `.ci/run` runs these tests with `--ignored`.
//!
//! `FORKCAST_DATA` names the data directory. `FORKCAST_LLAMA_SERVER` names a program that serves llama.cpp on the port
//! given as its argument.

use std::{net::TcpListener, path::PathBuf, process::Command};

use crate::{
    agent::{build_write_call, ends_with_tool_result},
    support::*,
};

fn list_pipelines() -> Vec<PathBuf> {
    let directory = PathBuf::from(std::env::var_os("FORKCAST_DATA").expect("FORKCAST_DATA is set")).join("pipelines");
    let mut files = forkcast_config::list_files_recursively(&directory).unwrap();
    files.retain(|file| {
        file.extension().is_some_and(|extension| ["dot", "gv", "fabro"].iter().any(|known| extension == *known))
    });
    files
}

fn find_pipeline(name: &str) -> String {
    list_pipelines().into_iter().find(|file| file.ends_with(name)).unwrap().to_str().unwrap().into()
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn nearly_every_public_pipeline_reaches_its_exit_in_a_dry_run_and_the_rest_are_refused_before_they_start() {
    let project = TestProject::new(echo_request);
    project.write_file("forkcast.toml", "");
    let files = list_pipelines();
    let mut rejected_count = 0;
    for file in &files {
        let finished = ProcessOutput::from(project.build_command("run --dry-run --json").arg(file).output().unwrap());
        if finished.code != 0 {
            rejected_count += 1;
            println!(
                "{}: {}",
                file.display(),
                finished.assert_exit_code(2).parse_json()["error"].as_str().unwrap().lines().next().unwrap()
            );
        }
    }
    println!("{} of {} reach their exit", files.len() - rejected_count, files.len());
    assert!(files.len() >= 177 && rejected_count * 20 <= files.len());
}

#[test]
#[ignore = "needs FORKCAST_DATA and pytest"]
fn the_convergence_loop_repeats_until_pytest_passes() {
    const TESTS: &str = "from word_counter import count_words\n\ndef test_empty():\n    assert count_words('') == 0\n";
    let code = |split: &str| {
        build_write_call("word_counter.py", &format!("def count_words(text):\n    return len(text.split({split}))\n"))
    };
    let project = TestProject::new(move |request| match request.get_last_text() {
        last if ends_with_tool_result(request) && last.contains("1 failed") => code(""),
        _ if ends_with_tool_result(request) => MockResponse::from_text("Done."),
        last if last.contains("gate_fail") => {
            MockResponse::from_tool_call("read_file", json!({"file_path": "test_output.txt"}))
        }
        _ => code("' '").with_tool_call("write_file", json!({"file_path": "test_word_counter.py", "content": TESTS})),
    });
    let result = project.run_json(&format!("run {}", find_pipeline("00-convergence-loop.dot")), 0);
    assert_eq!(get_path(&result), "start implement test_gate implement test_gate done");
    assert_contains(&project.read_file("test_output.txt"), &["1 passed"]);
}

const FIDELITY_PIPELINE: &str = "amplifier/examples/pipelines/07-fidelity-modes.dot";
const FIDELITY_PATH: &str =
    "start architect implement_auth implement_rate_limit implement_logging integration_test final_review done";
const SHORT_OUTPUT_SETTINGS: &str = "max_output_tokens = 12\non_length = \"accept\"\n";

#[test]
#[ignore = "needs FORKCAST_DATA and FORKCAST_LLAMA_SERVER"]
fn llama_cpp_runs_the_fidelity_pipeline_in_three_protocols_and_a_tool_call_in_two() {
    let server = LlamaServer::start_server();
    let port = server.port;
    for api in ["openai-chat", "openai-responses", "anthropic"] {
        let project = TestProject::new(echo_request);
        let provider = format!("[providers.llama]\napi = \"{api}\"\nbase_url = \"http://127.0.0.1:{port}/v1\"\n");
        project.write_file(
            "forkcast.toml",
            &format!("model = \"llama/smol\"\ntemperature = 0\n{SHORT_OUTPUT_SETTINGS}{provider}"),
        );
        // The built-in tools' descriptions would be most of each prompt, which this server reads on one thread.
        let pipeline = std::fs::read_to_string(find_pipeline(FIDELITY_PIPELINE)).unwrap();
        project.write_file("fidelity.dot", &pipeline.replace("rankdir=LR", "node [tools=none]"));
        let result = project.run_json("run fidelity.dot", 0);
        assert_eq!(
            (get_path(&result), &result["usage"]["in_doubt"]["turns"]),
            (FIDELITY_PATH.into(), &json!(0)),
            "{api}"
        );

        // Over Anthropic's protocol this chat template garbles the prompt, and the toy model then calls nothing.
        if api == "anthropic" {
            continue;
        }
        project.write_file("notes.txt", "The door code is 4711.\n");
        project.write_pipeline(r#"read [prompt="Call read_file on notes.txt. Use the tool.", tools="read_file", max_agent_turns=2, max_output_tokens=48]; start -> read -> exit"#).run_cli("run p.dot");
        let events = project.run_json("logs last", 0)["events"].take();
        let mut tool_results =
            events.as_array().unwrap().iter().map(|record| &record["event"]["call_started"]["latest"][0]["tool"]);
        assert!(tool_results.any(|result| result["name"] == "read_file"), "{api} made no call");
        project.run_cli("logs last").assert_output_contains(&["turn1  answered"]);
    }
}

#[cfg(feature = "embedded")]
#[test]
#[ignore = "needs FORKCAST_DATA"]
fn the_embedded_model_runs_the_fidelity_pipeline() {
    let project = TestProject::new(echo_request);
    project.write_file(
        "forkcast.toml",
        &format!("model = \"local/HuggingFaceTB/SmolLM2-135M-Instruct\"\n{SHORT_OUTPUT_SETTINGS}"),
    );
    let result = project.run_json(&format!("run {}", find_pipeline(FIDELITY_PIPELINE)), 0);
    assert_eq!((get_path(&result), &result["usage"]["cost_usd"]), (FIDELITY_PATH.into(), &json!(0.0)));
}

/// llama.cpp on a loopback port, until it is dropped.
pub struct LlamaServer {
    pub port: u16,
    _process: RunningProcess,
}

impl LlamaServer {
    pub fn start_server() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let program = std::env::var_os("FORKCAST_LLAMA_SERVER").expect("FORKCAST_LLAMA_SERVER is set");
        let mut server = RunningProcess::start_command(Command::new(program).arg(port.to_string()));
        // Its first start installs llama.cpp and converts the model, so there is no time limit.
        while !reqwest::blocking::get(format!("http://127.0.0.1:{port}/health"))
            .is_ok_and(|health| health.status().is_success())
        {
            assert!(server.get_child().try_wait().unwrap().is_none(), "{:?}", server.read_output());
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        Self { port, _process: server }
    }
}
