use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::*;
use crate::support::redis::RedisServer;

const PERSISTENCE_FLAGS: &str = "--appendonly yes --appendfsync always";

pub fn add_stream_entries(redis: &RedisServer, stream: &str, payloads: &[String]) {
    payloads.iter().for_each(|payload| drop(redis.run_redis_cli(&["XADD", stream, "*", "payload", payload])));
}

pub fn format_watch_command(redis: &RedisServer) -> String {
    format!("watch --twins twins.toml --source {}", redis.get_url())
}

/// Waits until the consumer group has received and acknowledged every entry of both streams.
pub fn wait_until_read(redis: &RedisServer) {
    let is_read = |stream| {
        let group = redis.run_redis_cli(&["XINFO", "GROUPS", stream]);
        group.contains("name\nfork_engine\n") && group.contains("pending\n0\n") && group.contains("lag\n0\n")
    };
    wait_until("the streams to be read", || is_read("msg_channel") && is_read("tp_channel"));
}

fn read_published_entries(redis: &RedisServer, stream: &str) -> Vec<Value> {
    let entries = redis.run_redis_cli(&["XRANGE", stream, "-", "+"]);
    let payloads = entries.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    payloads.filter(|payload| payload["origin"] == "twin_bancobot").collect()
}

fn restart_redis(redis: &mut RedisServer) {
    redis.restart_server();
    wait_until("Redis to load its data", || redis.run_redis_cli(&["DBSIZE"]).trim().parse::<u64>().is_ok());
}

#[test]
fn every_trigger_forks_once_despite_bad_entries_and_restarts_of_redis_and_forkcast() {
    let mut redis = RedisServer::start_server(PERSISTENCE_FLAGS);
    let project = create_watch_project(echo_request, "max_forks_per_conversation = 0", "");
    let (invariants, line) = (InvariantChecker::capture_baseline(&project), format_watch_command(&redis));

    // These entries are added before forkcast starts, and the first two are delivered to a consumer that never
    // acknowledges them.
    add_stream_entries(
        &redis,
        "msg_channel",
        &[
            format_message_payload("a", 0, "Hello"),
            format_message_payload("a", 1, "Hi"),
            format_message_payload("a", 1, "Hi"),
            format_message_payload("a", 2, "Person A"),
        ],
    );
    redis.run_redis_cli(&["XGROUP", "CREATE", "msg_channel", "fork_engine", "0-0"]);
    redis.run_redis_cli(&["XREADGROUP", "GROUP", "fork_engine", "dead", "COUNT", "2", "STREAMS", "msg_channel", ">"]);
    add_stream_entries(
        &redis,
        "tp_channel",
        &[
            format_touchpoint_payload("a2"),
            format_touchpoint_payload("a2"),
            format_touchpoint_payload("never"),
            format_touchpoint_payload("b2"),
        ],
    );
    let watch = project.spawn_cli(&line);
    wait_for_scored_runs(&project, 2);
    add_stream_entries(
        &redis,
        "msg_channel",
        &["{".into(), format_payload("message", json!({"id": "x"})), format_message_payload("b", 0, "Early")],
    );
    redis.run_redis_cli(&["XADD", "tp_channel", "*", "other", "field"]);
    wait_until_read(&redis);

    restart_redis(&mut redis);
    add_stream_entries(&redis, "msg_channel", &[format_message_payload("b", 1, "Yes?")]);
    wait_until_read(&redis);
    watch.kill_process();

    add_stream_entries(&redis, "msg_channel", &[format_message_payload("b", 2, "Person B")]);
    add_stream_entries(&redis, "tp_channel", &[format_touchpoint_payload("a2")]);
    let watch = project.spawn_cli(&line);
    wait_for_scored_runs(&project, 4);
    wait_until("four twins to be published", || read_published_entries(&redis, "msg_channel").len() == 8);
    let twins = read_published_entries(&redis, "msg_channel");
    add_stream_entries(
        &redis,
        "tp_channel",
        &twins
            .iter()
            .map(|twin| format_touchpoint_payload(twin["content"]["id"].as_str().unwrap()))
            .collect::<Vec<_>>(),
    );
    wait_until_read(&redis);

    let result = interrupt_watch(watch);
    assert_eq!(get_fork_names(&result), ["a@3", "b@3"]);
    assert_eq!(find_request_history(&project, "Person A"), ["Hello", "Hi", "Person A"]);
    assert_eq!(find_request_history(&project, "Person B"), ["Early", "Yes?", "Person B"]);
    assert_contains(get_notes(&result), &["3 malformed", "1 trigger(s) wait"]);
    let malformed_entries =
        fs::read_to_string(Path::new(result["logs_dir"].as_str().unwrap()).join("stream/malformed.jsonl"));
    assert_contains(&malformed_entries.unwrap(), &["not valid JSON", "conversation_id", "no `payload` field"]);
    assert_eq!(read_published_entries(&redis, "msg_channel"), twins);
    invariants.assert_invariants(&with_success_status(result), &line);
}

#[test]
fn twins_that_finish_while_redis_is_down_are_published_once_after_a_kill() {
    let may_answer = Arc::new(AtomicBool::new(false));
    let gate = may_answer.clone();
    let script = move |request: &ReceivedRequest| {
        wait_until("the test to release the response", || gate.load(Ordering::SeqCst));
        echo_request(request)
    };
    let (project, redis) = (create_watch_project(script, "", ""), RedisServer::start_server(""));
    let (invariants, line) = (InvariantChecker::capture_baseline(&project), format_watch_command(&redis));
    let opening = format_payload("conversation", json!({"id": "a", "meta": {"persona": "Hurried"}}));
    add_stream_entries(&redis, "msg_channel", &[opening, format_message_payload("a", 0, "Person A")]);
    add_stream_entries(&redis, "tp_channel", &[format_touchpoint_payload("a0")]);
    let watch = project.spawn_cli(&line);
    project.server.wait_for_requests(2);
    wait_until_read(&redis);
    redis.run_redis_cli(&["SHUTDOWN", "NOSAVE"]);
    may_answer.store(true, Ordering::SeqCst);
    wait_for_scored_runs(&project, 2);
    watch.kill_process();

    let mut redis = redis;
    redis.restart_server();
    let watch = project.spawn_cli("resume");
    wait_until("both twins", || read_published_entries(&redis, "msg_channel").len() == 4);
    let (result, twins) = (interrupt_watch(watch), read_published_entries(&redis, "msg_channel"));
    let [opening, reply] = [&twins[0]["content"], &twins[1]["content"]];
    assert_eq!(opening["meta"], json!({"persona": "Hurried", "catalyst_message_id": "a0", "bot_label": "small"}));
    assert_eq!([&reply["conversation_id"], &reply["type"]], [&opening["id"], &json!("ai")]);
    assert_eq!(reply["content"], result["runs"][0]["messages"][0]["message"]["assistant"]["text"]);

    // Truncates the journal to simulate a crash between publishing and recording the publication.
    let journal = open_last_job(&project).unwrap().dir.get_journal_path();
    let text = fs::read_to_string(&journal).unwrap();
    fs::write(&journal, &text[..=text[..text.find("\"published\"").unwrap()].rfind('\n').unwrap()]).unwrap();
    let watch = project.spawn_cli(&line);
    wait_until("both publications to be recorded", || {
        open_last_job(&project).unwrap().state.runs.values().all(|run| run.is_published)
    });
    let result = interrupt_watch(watch);
    assert_eq!(read_published_entries(&redis, "msg_channel"), twins);
    invariants.assert_invariants(&with_success_status(result), &line);
}

#[test]
fn the_environment_names_the_streams_and_the_password_is_never_stored_or_shown() {
    const PASSWORD: &str = "open-sesame-41";
    let (project, redis) = (create_watch_project(echo_request, "", ""), RedisServer::start_server(""));
    add_stream_entries(&redis, "said", &[format_message_payload("a", 0, "Person A")]);
    add_stream_entries(&redis, "meant", &[format_touchpoint_payload("a0")]);
    redis.run_redis_cli(&["CONFIG", "SET", "requirepass", PASSWORD]);
    let command = |line: &str| {
        let mut command = project.build_command(line);
        command.envs([("MSG_CHANNEL", "said"), ("TOUCHPOINT_CHANNEL", "meant")]).env_remove("REDIS_PASSWORD");
        command
    };
    let line =
        |password| format!("watch --twins twins.toml --json --source redis://:{password}@127.0.0.1:{}", redis.port);
    let wrong_password_output =
        RunningProcess::start_command(&mut command(&line("open-sesame-40"))).wait_for_exit().assert_exit_code(2);

    let mut watch = RunningProcess::start_command(&mut command(&line(PASSWORD)));
    wait_for_scored_runs(&project, 2);
    watch.send_signal(Signal::INT);
    let first = watch.wait_for_exit().assert_exit_code(3);
    let no_password_output = RunningProcess::start_command(&mut command("resume"))
        .wait_for_exit()
        .assert_exit_code(3)
        .assert_output_contains(&["REDIS_PASSWORD"]);

    project
        .run_cli("resume")
        .assert_exit_code(3)
        .assert_output_contains(&["MSG_CHANNEL=said and TOUCHPOINT_CHANNEL=meant"]);

    let watch = RunningProcess::start_command(command("resume --json").env("REDIS_PASSWORD", PASSWORD));
    redis.run_redis_cli(&["-a", PASSWORD, "XADD", "said", "*", "payload", &format_message_payload("b", 0, "Person B")]);
    redis.run_redis_cli(&["-a", PASSWORD, "XADD", "meant", "*", "payload", &format_touchpoint_payload("b0")]);
    wait_for_scored_runs(&project, 4);
    assert_eq!(get_fork_names(&interrupt_watch(watch)), ["a@1", "b@1"]);
    assert_eq!(redis.run_redis_cli(&["-a", PASSWORD, "XLEN", "said"]).trim(), "10");
    for finished in [wrong_password_output, first, no_password_output] {
        assert!(!(finished.stdout + &finished.stderr).contains("sesame"));
    }
    assert_eq!(project.run_shell("grep -Rl sesame . | wc -l").trim(), "0");
}

#[test]
fn a_watch_over_tls_runs_on_workers_and_resumes_after_a_kill() {
    let project = create_watch_project(echo_request, "", "");
    let (redis, url) = crate::cluster::start_tls_redis(&project, "");
    let (invariants, line) =
        (InvariantChecker::capture_baseline(&project), format!("watch --twins twins.toml --source rediss://{url}"));
    project.run_cli(&line).assert_exit_code(2).assert_output_contains(&["certificate"]);
    let start = || {
        let mut command = project.build_command(&format!("{line} --workers 2 --json"));
        RunningProcess::start_command(
            command
                .env("SSL_CERT_FILE", project.get_external_path("ca.pem"))
                .env("TMPDIR", project.get_external_path("")),
        )
    };
    let escalate = |id: &str| {
        add_stream_entries(&redis, "msg_channel", &[format_message_payload(id, 0, &format!("Person {id}"))]);
        add_stream_entries(&redis, "tp_channel", &[format_touchpoint_payload(&format!("{id}0"))]);
    };

    let watch = start();
    escalate("a");
    wait_until("two twins to be published", || read_published_entries(&redis, "msg_channel").len() == 4);
    watch.kill_process();
    let watch = start();
    escalate("b");
    wait_until("four twins to be published", || read_published_entries(&redis, "msg_channel").len() == 8);
    let result = interrupt_watch(watch);
    assert_eq!((get_fork_names(&result), project.get_prompts().len()), (vec!["a@1", "b@1"], 4));
    invariants.assert_invariants(&with_success_status(result), WATCH_STDIN_COMMAND);
}
