//! Scoring on workers that are interrupted, replaced or disconnected.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    thread,
};

use rustix::process::Signal;

use super::processes::*;
use crate::{
    agent::{build_write_call, ends_with_tool_result},
    support::{redis::RedisServer, *},
};

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.jsonl --twins twins.toml";
const FREE_FLOW_TWIN: &str = "[twins.free]\nmode = \"free_flow\"\n";

/// A writer saves versions 1, 2 and 3 of `work.txt` in three rounds. The critic accepts the third.
fn create_free_flow_project() -> TestProject {
    let project = TestProject::new(|request| {
        let version = 1 + request.messages.iter().filter(|message| message.text.contains("Revise your")).count();
        if request.system.contains("You review") {
            let is_satisfied = request.get_all_text().contains("Version 3");
            let issues = if is_satisfied { vec![] } else { vec!["too old"] };
            MockResponse::from_text(json!({"satisfied": is_satisfied, "issues": issues}).to_string())
        } else if ends_with_tool_result(request) {
            MockResponse::from_text(format!("Version {version}"))
        } else {
            build_write_call("work.txt", &format!("{version}\n"))
        }
    });
    project.write_file("cases.jsonl", "{}").write_pipeline(
        "write [prompt=\"TASK write\"]; check [type=critic, prompt=\"Right?\", tools=none]
        check -> write [feedback=true]; start -> write -> exit",
    );
    project
}

fn write_score(project: &TestProject, command: &str) {
    project.write_file(
        "twins.toml",
        &format!("{FREE_FLOW_TWIN}[scores.version]\ncommand = '{command}'\nrange = [0, 9]\n"),
    );
}

#[track_caller]
fn assert_each_round_is_scored_on_its_own_files(result: &Value) {
    let run = &result["runs"][0];
    let rounds: Vec<_> = run["rounds"].as_array().unwrap().iter().map(|round| &round["scores"]["version"]).collect();
    assert_eq!(rounds, [1.0, 2.0, 3.0], "{run}");
    assert_eq!(run["scores"]["version"], 3.0);
}

#[test]
fn a_free_flow_job_that_was_interrupted_while_scoring_resumes() {
    let project = create_free_flow_project();
    let marker = project.get_external_path("scoring");
    write_score(&project, &format!("test -e {0} || (touch {0}; sleep 3); cat work.txt", marker.display()));
    let mut job = project.spawn_cli(&format!("{EXPERIMENT_COMMAND} --workers 1"));
    wait_until("scoring to start", || marker.exists());
    job.send_signal(Signal::INT);
    assert_eq!(job.wait_for_exit().parse_json()["status"], "interrupted");

    let call_count = project.get_prompts().len();
    assert_each_round_is_scored_on_its_own_files(&project.run_json("resume last", 0));
    assert_eq!(project.get_prompts().len(), call_count);
}

#[test]
fn a_free_flow_job_is_rescored_on_new_workers() {
    let project = create_free_flow_project();
    write_score(&project, "echo 0");
    project.run_json(&format!("{EXPERIMENT_COMMAND} --workers 1"), 0);
    write_score(&project, "cat work.txt");
    assert_each_round_is_scored_on_its_own_files(&project.run_json("report --twins twins.toml", 0));
}

/// Forwards to `redis` until a worker reports a run's end, and drops that report. Returns its URL, and a receiver
/// that gets a message at that moment.
fn start_proxy_that_drops_run_end(redis: &RedisServer) -> (String, mpsc::Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (sender, dropped) = mpsc::channel();
    let port = redis.port;
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            let mut server_output = server.try_clone().unwrap();
            let mut client_input = client.try_clone().unwrap();
            thread::spawn(move || std::io::copy(&mut server_output, &mut client_input));
            let sender = sender.clone();
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    if String::from_utf8_lossy(&buffer[..length]).contains("\"Ended\"") {
                        sender.send(()).ok();
                        return;
                    }
                    server.write_all(&buffer[..length]).ok();
                }
            });
        }
    });
    (url, dropped)
}

#[test]
fn a_run_whose_worker_crashes_after_scoring_it_is_scored_once() {
    let project = TestProject::new(echo_request);
    project.write_file("cases.jsonl", "{}");
    let redis = RedisServer::start_server("");
    // The worker removes these files between recording the scores and reporting the end, which separates the two.
    let command = "cd $FORKCAST_ARTIFACTS; seq 5000 | xargs touch; echo 1";
    project
        .write_pipeline(&build_node_chain(1))
        .write_file("twins.toml", &format!("[twins.only]\n[scores.one]\ncommand = '{command}'\n"));
    let (proxy_url, dropped) = start_proxy_that_drops_run_end(&redis);
    let first_worker =
        spawn_worker_command(&mut build_worker_command(&project, &format!("--broker {proxy_url} --allow-commands")));
    let job = project.spawn_cli(&format!("{EXPERIMENT_COMMAND} --logs-root job --broker {}", redis.get_url()));
    wait_until("the worker to report the run's end", || dropped.try_recv().is_ok());
    first_worker.kill_process();
    let count_scores = || project.read_file("job/journal.jsonl").matches("\"run_scored\"").count();
    wait_until("the first scores", || count_scores() == 1);

    let _second_worker = start_worker(&project, &redis, "--allow-commands");
    let result =
        job.wait_for_exit().assert_exit_code(0).assert_output_contains(&["missed its heartbeats"]).parse_json();
    assert_eq!(result["runs"][0]["scores"]["one"], 1.0);
    assert_eq!(count_scores(), 1);
}
