//! Workers that crash, are suspended or shut down.

use std::{sync::mpsc, time::Duration};

use rustix::process::Signal;

use super::{
    job_fixture::{JobFixture, WorkloadKind, answer_request},
    processes::*,
};
use crate::{
    agent::ends_with_tool_result,
    support::{redis::RedisServer, *},
};

#[test]
fn a_killed_workers_twins_resume_mid_step_with_their_files() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Files), RedisServer::start_server(""));
    let mut hang_count = 0;
    fixture.set_interceptor(move |request| {
        hang_count += usize::from(ends_with_tool_result(request));
        (ends_with_tool_result(request) && hang_count <= 2).then(MockResponse::new_hanging)
    });
    let result = fixture.assert_matches_baseline(|| {
        let (first_worker, initial_count) =
            (start_worker(&fixture.project, &redis, "--allow-commands"), fixture.count_requests());
        let job = fixture.project.spawn_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
        fixture.wait_for_requests(initial_count, 4);
        first_worker.kill_process();
        std::fs::remove_dir_all(fixture.project.get_external_path("worker")).unwrap();
        let _replacement_worker = start_worker(&fixture.project, &redis, "--allow-commands");
        job.wait_for_exit()
            .assert_exit_code(0)
            .assert_output_contains(&["missed its heartbeats; runs to reassign: 2"])
            .parse_json()
    });
    assert_eq!([&result["usage"]["turns"], &result["usage"]["in_doubt"]["turns"]], [fixture.call_count + 2, 2]);
    assert_queues_are_empty(&redis);
}

#[test]
fn a_result_from_a_worker_whose_lease_expired_is_rejected() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Chain), RedisServer::start_server(""));
    let (release, released) = mpsc::channel();
    let (mut is_first, (arrive, arrived)) = (true, mpsc::channel());
    fixture.set_interceptor(move |_| {
        std::mem::take(&mut is_first).then(|| {
            arrive.send(()).unwrap();
            released.recv().unwrap();
            MockResponse::from_text("A late answer, which must count for nothing.")
        })
    });
    fixture.assert_matches_baseline(|| {
        let mut suspended_worker = start_worker(&fixture.project, &redis, "--concurrency 1");
        let job = fixture.project.spawn_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
        arrived.recv().unwrap();
        suspended_worker.send_signal(Signal::STOP);
        release.send(()).unwrap();
        wait_for_stderr(&job, "missed its heartbeats");
        suspended_worker.send_signal(Signal::CONT);
        job.wait_for_exit().assert_exit_code(0).parse_json()
    });
    assert!(!fixture.project.run_cli("logs last").assert_exit_code(0).stdout.contains("late answer"));
}

#[test]
fn a_worker_releases_its_twins_on_sigterm_and_loses_no_call() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Chain), RedisServer::start_server(""));
    fixture.set_response_delay(Duration::from_millis(150));
    let result = fixture.assert_matches_baseline(|| {
        let (mut stopping_worker, initial_count) =
            (start_worker(&fixture.project, &redis, ""), fixture.count_requests());
        let job = fixture.project.spawn_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
        fixture.wait_for_requests(initial_count, 2);
        stopping_worker.send_signal(Signal::TERM);
        stopping_worker.wait_for_exit().assert_exit_code(0);
        let _replacement_worker = start_worker(&fixture.project, &redis, "");
        job.wait_for_exit().assert_exit_code(0).parse_json()
    });
    assert_eq!(result["usage"]["turns"], fixture.call_count);
}

#[test]
fn twins_waiting_for_a_crashed_workers_persona_release_a_slot_for_its_run() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Conversation), RedisServer::start_server(""));
    fixture.override_responses(vec![Some(MockResponse::new_hanging())]);
    fixture.assert_matches_baseline(|| {
        let (first_worker, initial_count) =
            (start_worker(&fixture.project, &redis, "--concurrency 1"), fixture.count_requests());
        let job = fixture.project.spawn_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
        fixture.wait_for_requests(initial_count, 1);
        let _second_worker = start_worker(&fixture.project, &redis, "--concurrency 1");
        first_worker.kill_process();
        job.wait_for_exit().assert_exit_code(0).parse_json()
    });
}

#[test]
fn workers_that_crash_at_effect_fail_points_lose_no_work() {
    let (fixture, redis) = (JobFixture::with_repeats(WorkloadKind::Files, 2), RedisServer::start_server(""));
    fixture.assert_matches_baseline(|| {
        let arguments = format!("--broker {} --allow-commands --concurrency 1", redis.get_url());
        let crashing_workers = ["before-call@2", "after-call@2", "before-action@2", "after-action@2"].map(|point| {
            spawn_worker_command(build_worker_command(&fixture.project, &arguments).env("FORKCAST_FAIL_POINT", point))
        });
        let job = fixture.project.spawn_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
        crashing_workers.into_iter().for_each(|worker| drop(worker.wait_for_exit().assert_exit_code(137)));
        let _replacement_worker = start_worker(&fixture.project, &redis, "--allow-commands");
        job.wait_for_exit().assert_exit_code(0).parse_json()
    });
}

#[test]
fn a_twin_that_repeatedly_kills_workers_fails_without_affecting_other_twins() {
    // The other twins' calls are slow enough to be in flight at each of the first worker crashes.
    let project = TestProject::new(|request| answer_request(request).with_delay(Duration::from_millis(500)));
    project.write_pipeline(
        r#"node [tools=none]; act [shape=parallelogram, tool_command="test $mood = calm || kill -9 $PPID"]
        say [prompt="TASK say"]; start -> act -> say -> exit"#,
    );
    project.run_json("run p.dot --param mood=calm --logs-root source", 0);
    project.write_file(
        "twins.toml",
        "[twins.a]\n[twins.b]\n[twins.killer]\nparams = { mood = \"wild\" }\n[scores.replied]\nmatches = \"Reply\"\n",
    );
    let result = project.run_json("fork source --at act --twins twins.toml --workers 1", 0);
    let runs = result["runs"].as_array().unwrap();
    assert_eq!(runs.iter().map(|run| &run["status"]).collect::<Vec<_>>(), ["success", "success", "fail"]);
    assert_contains(&runs[2].to_string(), &["lost 4 workers in a row"]);
    assert_eq!([&runs[0]["scores"], &runs[2]["scores"]], [&json!({"replied": 1.0}), &json!({})]);
}
