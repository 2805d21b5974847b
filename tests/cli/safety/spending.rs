//! Stopping a job discards no paid call, and known spending is reported separately from spending in doubt.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use rustix::process::Signal;

use crate::support::*;

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.csv --twins twins.toml";

/// Writes an experiment of four runs with two calls each.
fn write_experiment(project: &TestProject) {
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(2)));
    project.write_file("cases.csv", "id\nfirst\nsecond\n").write_file("twins.toml", "[twins.a]\n[twins.b]\n");
}

fn wait_for_stop_notice(job: &RunningProcess) {
    wait_until("the job to start stopping", || job.read_output()[1].contains("stopping"));
}

#[test]
fn interrupt_terminate_and_cancel_let_calls_in_flight_finish() {
    for (signal, flags) in [(Some(Signal::INT), ""), (Some(Signal::TERM), "--workers 2"), (None, "")] {
        let is_released = Arc::new(AtomicBool::new(false));
        let project = TestProject::new({
            let is_released = is_released.clone();
            move |request| {
                wait_until("the stop to be requested", || is_released.load(SeqCst));
                echo_request(request).with_delay(std::time::Duration::from_millis(500))
            }
        });
        write_experiment(&project);
        let mut job = project.spawn_cli(&format!("{EXPERIMENT_COMMAND} {flags}"));
        project.server.wait_for_requests(4);
        let _cancel = match signal {
            Some(signal) => {
                job.send_signal(signal);
                wait_for_stop_notice(&job);
                None
            }
            None => {
                let cancel = project.spawn_cli("cancel last");
                let directory = forkcast_journal::JobDir::find_job(&project.get_path(""), "last").unwrap();
                wait_until("the cancel request", || !directory.read_messages().is_empty());
                Some(cancel)
            }
        };
        is_released.store(true, SeqCst);
        let stopped = job.wait_for_exit().assert_exit_code(3).parse_json();
        assert_eq!(stopped["usage"]["in_doubt"]["turns"], 0);
        assert_eq!(stopped["usage"]["total_tokens"], project.server.get_stats().count_total_tokens());
        project.run_json("resume last", 0);
        assert_eq!(project.server.get_stats().requests, 8);
    }
}

#[test]
fn second_interrupt_aborts_calls_and_reports_them_as_in_doubt() {
    let project = TestProject::new(|request| {
        if get_task_name(request) == "n2" { MockResponse::new_hanging() } else { echo_request(request) }
    });
    write_experiment(&project);
    let mut job = project.spawn_cli(EXPERIMENT_COMMAND);
    project.server.wait_for_requests(8);
    job.send_signal(Signal::INT);
    wait_for_stop_notice(&job);
    job.send_signal(Signal::INT);
    let usage = &job
        .wait_for_exit()
        .assert_exit_code(3)
        .assert_output_contains(&["interrupted: 4 turns", "in doubt: up to 4 turns"])
        .parse_json()["usage"];
    assert!(usage["known"]["cost_usd"].as_f64().unwrap() < 0.001, "{usage}");
    assert!(usage["in_doubt"]["cost_usd"].as_f64().unwrap() > 0.13, "{usage}");
}

#[test]
fn killed_job_shows_the_same_spending_in_the_list_and_in_its_result() {
    let project = TestProject::new(|request| {
        if get_task_name(request) == "n2" { MockResponse::new_hanging() } else { echo_request(request) }
    });
    write_experiment(&project);
    let job = project.spawn_cli(EXPERIMENT_COMMAND);
    project.server.wait_for_requests(8);
    job.kill_process();
    let (listed, shown) = (project.run_json("ls", 0), project.run_json("show last", 0));
    for part in ["known", "in_doubt"] {
        assert_eq!(listed["jobs"][0]["usage"][part], shown["usage"][part]);
        assert_eq!(shown["usage"][part]["turns"], 4);
    }
    project.run_cli("ls").assert_exit_code(0).assert_output_contains(&["in doubt", "up to $0.13"]);
}

#[test]
fn provider_that_bills_beyond_the_output_limit_raises_later_reservations() {
    let project = TestProject::new(|request| answer_with_usage("Done.", request.input_tokens, 0, 15_000));
    project.write_pipeline(
        r#"node [tools=none, max_output_tokens=100]; split [shape=component]; join [shape=tripleoctagon]
        start -> first -> split; split -> {a b c d e f g} -> join; join -> exit"#,
    );
    let mut command = "run p.dot --budget-tokens 50000";
    for _ in 0..2 {
        let result = project.run_json(command, 3);
        assert_eq!(project.server.get_stats().requests, 3);
        assert_eq!(result["usage"]["overrun"]["turns"], 3);
        assert!(result["usage"]["total_tokens"].as_u64().unwrap() <= 50_000);
        assert_contains(result["notes"].as_str().unwrap(), &["overrun", "44700 tokens"]);
        command = "resume last";
    }
    let result = project.run_json("run p.dot --budget-tokens 10000", 3);
    assert_contains(result["notes"].as_str().unwrap(), &["cap of 10000 tokens was exceeded"]);
}

#[test]
fn gateway_errors_are_in_doubt_and_other_server_errors_are_not() {
    for (status, in_doubt_count) in [(502, 1), (504, 1), (500, 0), (503, 0)] {
        let project = TestProject::new(move |request| {
            if request.index == 0 { MockResponse::from_error(status, "Error") } else { echo_request(request) }
        });
        project.write_pipeline(&build_node_chain(1));
        assert_eq!(project.run_json("run p.dot", 0)["usage"]["in_doubt"]["turns"], in_doubt_count, "HTTP {status}");
    }
}
