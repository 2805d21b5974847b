//! Broker data loss, coordinator crashes, passwords and TLS.

use std::process::Command;

use super::{
    job_fixture::{JobFixture, WorkloadKind},
    processes::*,
};
use crate::support::{redis::RedisServer, *};

const PASSWORD_VARIABLE: &str = "FORKCAST_BROKER_PASSWORD";

#[test]
fn a_job_completes_after_redis_is_restarted_empty_or_flushed() {
    let (fixture, mut redis) = (JobFixture::with_repeats(WorkloadKind::Chain, 3), RedisServer::start_server(""));
    let _workers = [(); 2].map(|()| start_worker(&fixture.project, &redis, "--concurrency 2"));
    for should_restart in [true, false] {
        fixture.override_responses(vec![None, None, None, None, None, Some(MockResponse::new_hanging())]);
        fixture.assert_matches_baseline(|| {
            let initial_count = fixture.count_requests();
            let job = fixture.project.spawn_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
            fixture.wait_for_requests(initial_count, 6);
            if should_restart {
                redis.restart_server()
            } else {
                drop(redis.run_redis_cli(&["flushall"]))
            }
            job.wait_for_exit().assert_exit_code(0).assert_output_contains(&["Reconnecting"]).parse_json()
        });
    }
}

#[test]
fn a_killed_coordinator_is_resumed_on_its_broker_once_the_password_is_given_again() {
    const PASSWORD: &str = "p%41ss/w@rd-93c1";
    let (fixture, redis) = (
        JobFixture::with_repeats(WorkloadKind::Branches, 2),
        RedisServer::start_server(&format!("--requirepass {PASSWORD}")),
    );
    let (project, broker) = (&fixture.project, format!("--broker {}", redis.get_url()));
    ProcessOutput::from(build_worker_command(project, &broker).output().unwrap())
        .assert_exit_code(2)
        .assert_output_contains(&[PASSWORD_VARIABLE]);
    let _worker = spawn_worker_command(
        build_worker_command(project, &format!("{broker} --allow-commands")).env(PASSWORD_VARIABLE, PASSWORD),
    );
    fixture.override_responses(vec![None, None, None, Some(MockResponse::new_hanging())]);
    let result = fixture.assert_matches_baseline(|| {
        let (initial_count, encoded_password) = (fixture.count_requests(), "p%2541ss%2Fw%40rd-93c1");
        let job = project
            .spawn_cli(&format!("{} --broker redis://:{encoded_password}@127.0.0.1:{}", fixture.command, redis.port));
        fixture.wait_for_requests(initial_count, 4);
        job.kill_process();
        project
            .run_cli("resume last")
            .assert_exit_code(2)
            .assert_output_contains(&[&redis.get_url(), PASSWORD_VARIABLE]);
        let resumed = project.build_command("resume last --json").env(PASSWORD_VARIABLE, PASSWORD).output().unwrap();
        ProcessOutput::from(resumed).assert_exit_code(0).parse_json()
    });
    assert_eq!(project.run_shell(&format!("grep -rl rd-93c1 {} || true", result["logs_dir"])), "");
}

#[test]
fn a_broker_can_use_tls_and_its_certificate_is_verified() {
    let fixture = JobFixture::new(WorkloadKind::Chain);
    let (project, (_redis, address)) = (&fixture.project, start_tls_redis(&fixture.project, "--requirepass secret"));
    let broker = format!("--broker rediss://:secret@{address}");
    let with_test_ca = |mut command: Command| {
        command.env("SSL_CERT_FILE", project.get_external_path("ca.pem"));
        command
    };
    let _worker =
        spawn_worker_command(&mut with_test_ca(build_worker_command(project, &format!("{broker} --wait-for-broker"))));
    let line = format!("{} {broker} --json", fixture.command);
    assert!(
        !project.run_cli(&line).assert_exit_code(2).assert_output_contains(&["certificate"]).stderr.contains("secret")
    );
    fixture.assert_matches_baseline(|| {
        ProcessOutput::from(with_test_ca(project.build_command(&line)).output().unwrap())
            .assert_exit_code(0)
            .parse_json()
    });
}

#[test]
fn a_full_disk_at_the_coordinator_stops_its_workers_calls() {
    let (fixture, redis) = (JobFixture::with_repeats(WorkloadKind::Chain, 8), RedisServer::start_server(""));
    let _worker = start_worker(&fixture.project, &redis, "--concurrency 4");
    fixture.assert_matches_baseline(|| {
        let (initial_count, forkcast) = (fixture.count_requests(), env!("CARGO_BIN_EXE_forkcast"));
        let limited_command =
            format!("(ulimit -f 24; exec {forkcast} {} --broker {})", fixture.command, redis.get_url());
        assert_contains(
            &fixture.project.run_shell(&format!("{limited_command} 2>&1 || echo exit $?")),
            &["disk is full", "exit 3"],
        );
        assert!((1..fixture.call_count as usize).contains(&(fixture.count_requests() - initial_count)));
        fixture.project.run_json("resume last", 0)
    });
}

#[test]
fn an_unusable_broker_is_rejected_before_a_job_is_created() {
    let fixture = JobFixture::new(WorkloadKind::Chain);
    let stopped_url = RedisServer::start_server("").get_url();
    let count_jobs = || fixture.project.run_json("ls", 0)["jobs"].as_array().unwrap().len();
    let initial_count = count_jobs();
    for url in [&stopped_url, "not-a-url"] {
        fixture
            .project
            .run_cli(&format!("{} --broker {url}", fixture.command))
            .assert_exit_code(2)
            .assert_output_contains(&["cannot use Redis"]);
        fixture
            .project
            .run_cli(&format!("worker --broker {url}"))
            .assert_exit_code(2)
            .assert_output_contains(&["cannot use Redis"]);
    }
    assert_eq!(count_jobs(), initial_count);
}
