//! Jobs on workers without faults: equivalence to a single process, and worker permissions.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{
    job_fixture::{JobFixture, WorkloadKind},
    processes::*,
};
use crate::support::{redis::RedisServer, *};

#[test]
fn four_workers_give_the_runs_and_scores_of_one_process_with_and_without_chaos() {
    for (seed, workload) in WorkloadKind::ALL.into_iter().enumerate() {
        let fixture = JobFixture::with_repeats(workload, 2);
        let result = fixture
            .assert_matches_baseline(|| fixture.project.run_json(&format!("{} --workers 4", fixture.command), 0));
        assert_eq!(result["usage"]["turns"], fixture.call_count, "{workload:?}");
        let result = fixture.assert_matches_baseline(|| {
            fixture.project.run_json(&format!("{} --workers 2 --chaos {seed}", fixture.command), 0)
        });
        assert!(result["chaos"]["injected"].as_u64() > Some(0), "{workload:?}");
    }
}

#[test]
fn a_worker_uses_its_own_key_and_endpoint_and_respects_its_concurrency() {
    let (fixture, redis) = (JobFixture::with_repeats(WorkloadKind::Chain, 4), RedisServer::start_server(""));
    let _workers = [(); 2].map(|()| start_worker(&fixture.project, &redis, "--concurrency 1"));
    let unused_server = ModelServer::start_server(echo_request);
    let settings = fixture
        .project
        .read_file("forkcast.toml")
        .replace(&fixture.project.server.get_base_url(), &unused_server.get_base_url());
    fixture.project.write_file("forkcast.toml", &settings);
    let (port, initial_count) = (redis.port.to_string(), fixture.count_requests());
    let traffic = RunningProcess::start_command(std::process::Command::new("redis-cli").args(["-p", &port, "monitor"]));
    wait_until("Redis to be watched", || traffic.read_output()[0].contains("OK"));

    let (start_times, overlap_window) =
        (std::sync::Mutex::new(Vec::<std::time::Instant>::new()), Duration::from_millis(20));
    fixture.set_interceptor(move |request| {
        let mut start_times = start_times.lock().unwrap();
        start_times.retain(|start_time| start_time.elapsed() < overlap_window);
        start_times.push(std::time::Instant::now());
        let too_many = MockResponse::from_error(400, "more calls at once than two workers of concurrency 1 may make");
        Some(if start_times.len() > 2 {
            too_many
        } else {
            super::job_fixture::answer_request(request).with_delay(2 * overlap_window)
        })
    });
    fixture.assert_matches_baseline(|| {
        fixture.project.run_json(&format!("{} --broker {}", fixture.command, redis.get_url()), 0)
    });
    assert_eq!(unused_server.get_stats().requests, 0);
    let requests = fixture.project.server.get_requests();
    assert!(requests[initial_count..].iter().all(|request| request.headers["authorization"].ends_with(WORKER_KEY)));
    let [traffic, _] = traffic.read_output();
    assert!(traffic.contains("TASK n2"));
    for secret in [API_KEY, WORKER_KEY, &unused_server.get_base_url()] {
        assert!(!traffic.contains(secret), "{secret} went through the broker");
    }
    assert_queues_are_empty(&redis);
}

#[test]
fn a_jobs_own_workers_share_its_providers_limit() {
    let project = TestProject::new(|request| echo_request(request).with_delay(Duration::from_millis(100)));
    let settings =
        project.read_file("forkcast.toml").replace("[providers.lab]", "[providers.lab]\nmax_concurrency = 2");
    project
        .write_file("forkcast.toml", &settings)
        .write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(1)));
    project.write_file("cases.jsonl", "{\"id\": \"one\"}").write_file("twins.toml", "repeats = 12\n[twins.only]");
    project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --workers 2 --concurrency 8", 0);
    let stats = project.server.get_stats();
    assert!(stats.requests == 12 && stats.peak_concurrency <= 2, "{} at once", stats.peak_concurrency);
}

#[test]
fn one_cap_applies_across_workers_and_a_resume_restarts_them() {
    let fixture = JobFixture::with_repeats(WorkloadKind::Chain, 4);
    fixture.assert_matches_baseline(|| {
        let initial_count = fixture.count_requests();
        let paused = fixture.project.run_json(&format!("{} --workers 3 --budget-turns 11", fixture.command), 3);
        assert_eq!((&paused["status"], fixture.count_requests() - initial_count), (&json!("budget_exhausted"), 11));
        let mut resumed = fixture.project.build_command("resume last --budget-turns 99");
        ProcessOutput::from(resumed.env("PATH", "").output().unwrap())
            .assert_exit_code(2)
            .assert_output_contains(&["redis-server", "apt install"]);
        let result = fixture.project.run_json("resume last --budget-turns 99", 0);
        assert_eq!(result["usage"]["turns"], fixture.call_count);
        result
    });
}

#[test]
fn a_twin_waits_for_a_worker_of_its_queue_and_version() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Chain), RedisServer::start_server(""));
    fixture.project.write_file(
        "twins.toml",
        &fixture.project.read_file("twins.toml").replace("[twins.large]", "[twins.large]\nqueue = \"gpu\""),
    );
    let default_worker = start_worker(&fixture.project, &redis, "");
    let gpu = json!({"worker": {"queues": ["gpu"], "allows_commands": true, "concurrency": 1, "running": 0}});
    for (name, role) in [("old-worker", gpu), ("old-job", json!("coordinator"))] {
        let member = json!({"name": name, "version": "0.0.1", "role": role}).to_string();
        redis.run_redis_cli(&["set", &format!("forkcast:member:{name}"), &member, "ex", "600"]);
        redis.run_redis_cli(&["sadd", "forkcast:members", name]);
    }
    fixture.assert_matches_baseline(|| {
        let initial_count = fixture.count_requests();
        let job = fixture.project.spawn_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
        wait_for_stderr(&job, "no worker serves the queue `gpu` (worker old-worker runs forkcast 0.0.1");
        wait_for_stderr(&default_worker, "refusing job old-job: it comes from forkcast 0.0.1");
        assert!(fixture.project.server.get_requests()[initial_count..].iter().all(|request| request.model != "large"));
        let _gpu = start_worker(&fixture.project, &redis, "--queue gpu");
        job.wait_for_exit().assert_exit_code(0).parse_json()
    });
}

#[test]
fn files_and_commands_require_allow_commands_and_files_transfer_in_both_directions() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Files), RedisServer::start_server(""));
    let project = &fixture.project;
    project.write_file(".gitignore", "cache/\n").write_file("cache/model.bin", "ignored, and copied");
    project.append_file("twins.toml", "[workspace]\ncopy = [\"cache\"]\nsetup = \"test -s cache/model.bin\"\n");
    let _restricted_worker = start_worker(project, &redis, "");
    let result = fixture.assert_matches_baseline(|| {
        let paused = project.run_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
        paused
            .assert_exit_code(3)
            .assert_output_contains(&["no worker of the queue `default` allows that", "--allow-commands"]);
        let _command_worker = start_worker(project, &redis, "--allow-commands");
        project.run_json("resume last", 0)
    });
    assert_eq!(result["usage"]["turns"], fixture.call_count);
    let job = result["job"].as_str().unwrap();
    assert!(!project.get_path(format!(".forkcast/jobs/{job}/twins/large-0/workspace")).exists());
    project.run_cli(&format!("show {job} --run large")).assert_exit_code(0).assert_output_contains(&["made.txt"]);
    project.write_file("made.txt", "by small\n").run_cli(&format!("adopt {job} --twin large")).assert_exit_code(0);
    assert_eq!(project.read_file("made.txt"), "by large\n");
    assert_queues_are_empty(&redis);
}

#[test]
fn a_gate_on_a_worker_is_answered_at_the_job() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"node [tools=none]; a [prompt="TASK a"]; gate [shape=hexagon, label="Go on?"]; b [prompt="TASK b"]
        start -> a -> gate; gate -> b [label="[Y] Yes"]; gate -> exit [label="[N] No"]; b -> exit"#,
    );
    project
        .write_file("twins.toml", "[twins.only]\n")
        .run_json("run p.dot --on-human-gate auto-approve --logs-root source", 0);
    let (invariants, command) = (InvariantChecker::capture_baseline(&project), "fork source --at a --twins twins.toml");
    project.run_cli(&format!("{command} --workers 1")).assert_exit_code(3).assert_output_contains(&["Go on?"]);
    project.run_cli("answer last N").assert_exit_code(0);
    let result = project.run_json("resume last", 0);
    assert_eq!(get_path(&result), "start a gate exit");
    invariants.assert_invariants(&result, command);
}

#[test]
fn a_worker_configuration_error_pauses_the_job_and_names_the_worker() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Chain), RedisServer::start_server(""));
    fixture.assert_matches_baseline(|| {
        let broker = format!("--broker {}", redis.get_url());
        let mut keyless =
            spawn_worker_command(build_worker_command(&fixture.project, &broker).env_remove("WORKER_KEY"));
        let pid_marker = format!(":{}: ", keyless.get_child().id());
        fixture
            .project
            .run_cli(&format!("{} {broker}", fixture.command))
            .assert_exit_code(3)
            .assert_output_contains(&["on worker", &pid_marker, "WORKER_KEY"]);
        keyless.send_signal(Signal::TERM);
        keyless.wait_for_exit().assert_exit_code(0);
        let _worker = start_worker(&fixture.project, &redis, "");
        fixture.project.run_json("resume last", 0)
    });
}

#[test]
fn a_job_cannot_name_an_address_for_a_brokers_workers_to_call() {
    let fixture = JobFixture::new(WorkloadKind::Conversation);
    let bot = format!("[twins.remote.http]\nurl = \"{}\"\nreply = \"text\"\n", fixture.project.server.get_base_url());
    fixture.project.append_file("twins.toml", &bot);
    let redis = RedisServer::start_server("");
    let refused = fixture.project.run_cli(&format!("{} --broker {}", fixture.command, redis.get_url()));
    refused.assert_exit_code(2).assert_output_contains(&["twin `remote` names a URL", "--workers"]);
}

#[test]
fn large_knowledge_is_sent_to_a_worker_separately_from_heartbeats() {
    let (fixture, redis) = (JobFixture::new(WorkloadKind::Conversation), RedisServer::start_server(""));
    let project = &fixture.project;
    project.write_file("kb/orders.md", &format!("{}A person answers at nine.", "Filler.\n\n".repeat(120_000)));
    project.append_file("twins.toml", "[twins.informed]\nknowledge = [\"kb\"]\n");
    let _worker = start_worker(project, &redis, "");
    project.run_json(&format!("{} --broker {}", fixture.command, redis.get_url()), 0);
    assert!(project.get_prompts().iter().any(|prompt| prompt.contains("answers at nine")));
    assert_contains(&redis.run_redis_cli(&["info", "commandstats"]), &["cmdstat_lpop:"]);
    assert_queues_are_empty(&redis);
}

#[test]
fn a_watched_conversation_runs_on_workers() {
    let fixture = JobFixture::new(WorkloadKind::Conversation);
    let message = json!({"id": "m1", "conversation_id": "live", "content": "Get me a person.", "type": "human"});
    let payload = json!({"origin": "shop", "model_type": "message", "content": message});
    fixture.project.write_file("live.jsonl", &format!("{payload}\n"));
    let run_watch = |flags: &str| {
        let mut command = fixture.project.build_command(&format!("watch --twins twins.toml --source - --json {flags}"));
        let source = std::fs::File::open(fixture.project.get_path("live.jsonl")).unwrap();
        ProcessOutput::from(command.stdin(source).output().unwrap()).assert_exit_code(0).parse_json()
    };
    let expected = run_watch("");
    assert_eq!(expected["runs"].as_array().unwrap().len(), 2);
    for flags in ["--workers 2", "--workers 2 --chaos 1"] {
        assert_eq!(get_deterministic_fields(&run_watch(flags)), get_deterministic_fields(&expected));
    }
}

#[test]
fn a_cluster_restarts_its_workers_and_leaves_no_process_however_it_ends() {
    let fixture = JobFixture::new(WorkloadKind::Chain);
    for signal in [Signal::INT, Signal::KILL] {
        let mut command = fixture.project.build_command("cluster --workers 2 --json");
        let mut cluster = RunningProcess::start_command(command.env("TMPDIR", fixture.project.get_external_path("")));
        wait_for_stderr(&cluster, "2 workers, 0 of 128 runs in flight, 0 restarts");
        let url = serde_json::from_str::<Value>(&cluster.read_output()[0]).unwrap()["url"].as_str().unwrap().to_owned();
        let worker_pid = find_child_pids(&mut cluster, "worker").remove(0);
        kill_process(Pid::from_raw(worker_pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        wait_for_stderr(&cluster, "2 workers, 0 of 128 runs in flight, 1 restart");
        fixture.assert_matches_baseline(|| fixture.project.run_json(&format!("{} --broker {url}", fixture.command), 0));

        let processes = find_child_pids(&mut cluster, "worker|redis-server");
        assert_eq!(processes.len(), 3);
        cluster.send_signal(signal);
        cluster.wait_for_exit();
        wait_until("the cluster's processes to end", || !processes.iter().any(|process| is_alive(process)));
    }
}

#[test]
fn killing_a_job_stops_its_private_workers_and_its_resume_removes_their_files() {
    let fixture = JobFixture::new(WorkloadKind::Branches);
    fixture.override_responses(vec![None, None, Some(MockResponse::new_hanging())]);
    fixture.assert_matches_baseline(|| {
        let initial_count = fixture.count_requests();
        let mut command = fixture.project.build_command(&format!("{} --workers 2", fixture.command));
        let mut job = RunningProcess::start_command(command.env("TMPDIR", fixture.project.get_external_path("")));
        fixture.wait_for_requests(initial_count, 3);
        let processes = find_child_pids(&mut job, "worker|redis-server");
        assert_eq!(processes.len(), 3);
        job.kill_process();
        wait_until("the job's processes to end", || !processes.iter().any(|process| is_alive(process)));

        let get_directory_modes = || fixture.project.run_shell("find .. -maxdepth 1 -name 'forkcast-*' -printf %m");
        assert_eq!(get_directory_modes(), "700");
        let resumed = fixture
            .project
            .build_command("resume last --json")
            .env("TMPDIR", fixture.project.get_external_path(""))
            .output();
        assert_eq!(get_directory_modes(), "");
        ProcessOutput::from(resumed.unwrap()).assert_exit_code(0).parse_json()
    });
}
