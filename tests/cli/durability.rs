//! Process kills, journal corruption, interrupts, a full disk, and replay.

mod snapshots;

use std::{fs, io::Write, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rustix::process::Signal;

use crate::support::*;

fn write_full_fidelity_chain(project: &TestProject, node_count: usize) {
    project.write_pipeline(&format!("default_fidelity=full; node [tools=none]\n{}", build_node_chain(node_count)));
}

#[test]
fn twenty_kills_repeat_only_the_calls_in_flight_and_preserve_the_thread() {
    const KILL_COUNT: usize = 20;
    let project = TestProject::new(|request| echo_request(request).with_delay(Duration::from_millis(4)));
    write_full_fidelity_chain(&project, 100);
    let (invariants, source) = (InvariantChecker::capture_baseline(&project), project.read_file("p.dot"));
    let mut rng = SmallRng::seed_from_u64(7);
    let mut snapshots_used = 0;
    for kill in 0..KILL_COUNT {
        let request_count = project.server.get_stats().requests as usize;
        let running = project.spawn_cli(if kill == 0 { "run p.dot --logs-root job" } else { "resume job" });
        project.server.wait_for_requests(request_count + rng.random_range(1..=3));
        std::thread::sleep(Duration::from_micros(rng.random_range(0..8000)));
        running.kill_process();
        let job_state = project.run_json("show job", 0);
        assert_eq!(job_state["status"], "interrupted");
        snapshots_used += usize::from(job_state["resumed_from"] != 0);
        match kill % 7 {
            0 => fs::remove_file(project.get_path("p.dot")).unwrap_or_default(),
            2 => write!(
                fs::File::options().append(true).open(project.get_path("job/journal.jsonl")).unwrap(),
                "{{\"crc\":\"12"
            )
            .unwrap(),
            4 => drop(project.run_shell(
                "find job/snapshots -type f -exec sh -c 'head -c 999 /dev/urandom > \"$0\"' {} \\; || true",
            )),
            _ => {}
        }
    }
    let result = project.run_json("resume job", 0);
    assert!(snapshots_used > 0);

    let requests = project.server.get_requests();
    assert!((100..=100 + KILL_COUNT).contains(&requests.len()), "{} requests", requests.len());
    let last = requests.last().unwrap();
    assert_eq!(last.messages.len(), 199);
    for (node, exchange) in (1..100).zip(last.messages.chunks(2)) {
        assert_eq!(exchange[0].text, format!("TASK n{node}"));
        assert_contains(&exchange[1].text, &[&format!("to n{node},")]);
        assert_eq!(project.read_file(&format!("job/n{node}/response.md")), exchange[1].text);
    }
    project.write_file("p.dot", &source);
    invariants.assert_invariants(&result, "run p.dot");
}

#[test]
fn resume_starts_from_a_snapshot_and_rebuilds_one_that_is_ahead_or_missing() {
    let project = TestProject::new(echo_request);
    write_full_fidelity_chain(&project, 12);
    project.run_json("run p.dot --logs-root job --budget-turns 2", 3);
    let early_journal = project.read_file("job/journal.jsonl");
    assert_eq!(project.run_json("resume job --budget-turns 4", 3)["resumed_from"], early_journal.len());
    project.write_file("job/journal.jsonl", &early_journal);
    let rebuilt = project.run_json("resume job --budget-turns 3", 3);
    assert_eq!((&rebuilt["resumed_from"], &rebuilt["usage"]["turns"]), (&json!(0), &json!(3)));
    fs::remove_dir_all(project.get_path("job/snapshots")).unwrap();
    assert_eq!(project.run_json("resume job --budget-turns 99", 0)["resumed_from"], 0);
}

#[test]
fn corruption_before_the_last_line_is_reported_and_the_journal_is_unchanged() {
    let project = TestProject::new(echo_request);
    write_full_fidelity_chain(&project, 3);
    project.run_json("run p.dot --logs-root job --budget-turns 2", 3);
    let corrupt_journal = project.read_file("job/journal.jsonl").replacen("Reply", "Repl?", 1);
    let line = corrupt_journal.lines().position(|line| line.contains("Repl?")).unwrap() + 1;
    project
        .write_file("job/journal.jsonl", &corrupt_journal)
        .run_cli("resume job --budget-turns 9")
        .assert_exit_code(2)
        .assert_output_contains(&["damaged", &format!("line {line} ")]);
    assert_eq!(project.read_file("job/journal.jsonl"), corrupt_journal);
    assert_eq!(project.server.get_stats().requests, 2);
}

#[test]
fn a_job_of_a_newer_format_is_rejected_and_not_modified() {
    let project = TestProject::new(echo_request);
    write_full_fidelity_chain(&project, 2);
    project.run_json("run p.dot --logs-root job --budget-turns 1", 3);
    let newer =
        project.read_file("job/journal.jsonl").replacen("\"format\":2", "\"format\":3", 1) + "a line of another kind";
    project.write_file("job/journal.jsonl", &newer);
    for command in ["show", "resume", "cancel"] {
        project
            .run_cli(&format!("{command} job"))
            .assert_exit_code(2)
            .assert_output_contains(&["format 3", "Upgrade forkcast"]);
    }
    assert_eq!(project.read_file("job/journal.jsonl"), newer);
}

#[test]
fn ctrl_c_leaves_a_resumable_job_that_others_can_watch_but_not_write() {
    let project =
        TestProject::new(
            |request| if request.index == 1 { MockResponse::new_hanging() } else { echo_request(request) },
        );
    write_full_fidelity_chain(&project, 3);
    let invariants = InvariantChecker::capture_baseline(&project);
    let mut running = project.spawn_cli("run p.dot");
    project.server.wait_for_requests(2);
    let log_follower = RunningProcess::start_command(&mut project.build_command("logs last -f"));
    assert_eq!(project.run_json("ls", 0)["jobs"][0]["status"], "running");
    assert_eq!(get_path(&project.run_json("show last", 0)), "start n1");
    project.run_cli("resume last").assert_exit_code(2).assert_output_contains(&["another process"]);
    wait_until("the log to be followed", || log_follower.read_output()[0].contains("n2@1/turn0"));

    running.send_signal(Signal::INT);
    let stopped = running.wait_for_exit().assert_exit_code(3).assert_output_contains(&["forkcast resume"]).parse_json();
    assert_eq!((&stopped["status"], &stopped["usage"]["in_doubt"]["turns"]), (&json!("interrupted"), &json!(1)));
    log_follower.wait_for_exit().assert_exit_code(0).assert_output_contains(&["job stopped: interrupted"]);
    invariants.assert_invariants(&project.run_json("resume last", 0), "run p.dot");
}

#[test]
fn a_journal_that_cannot_grow_stops_the_job_and_loses_nothing() {
    let project = TestProject::new(echo_request);
    write_full_fidelity_chain(&project, 40);
    let invariants = InvariantChecker::capture_baseline(&project);
    let script = format!(
        "LAB_KEY={API_KEY} bash -c 'ulimit -f 20; exec \"$0\" run p.dot' {} 2>&1 || echo exit $?",
        env!("CARGO_BIN_EXE_forkcast")
    );
    assert_contains(&project.run_shell(&script), &["disk is full", "Free some space", "exit 3"]);
    assert!((1..40).contains(&project.server.get_stats().requests));
    invariants.assert_invariants(&project.run_json("resume last", 0), "run p.dot");
    assert!(project.server.get_stats().requests <= 41);
}

#[test]
fn a_replay_calls_no_model_runs_no_command_and_writes_the_same_bytes() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"a [prompt="TASK a on $topic", fidelity=truncate]; b [prompt="TASK b"]
        count [shape=parallelogram, tool_command="echo ran >> runs; date +%N"]
        start -> a -> count -> b -> exit"#,
    );
    project.run_json("run p.dot --param topic=cats --logs-root first", 0);
    let replay = ProcessOutput::from(
        project
            .build_command("run p.dot --param topic=cats --logs-root second --replay first --json")
            .env_remove("LAB_KEY")
            .output()
            .unwrap(),
    );
    assert_eq!(replay.assert_exit_code(0).parse_json()["usage"]["turns"], 0);
    assert_eq!((project.server.get_stats().requests, project.read_file("runs")), (2, "ran\n".into()));
    for file in ["a/prompt.md", "a/response.md", "count/response.md", "b/prompt.md", "b/response.md"] {
        assert_eq!(project.read_file(&format!("first/{file}")), project.read_file(&format!("second/{file}")));
    }
    project
        .run_cli("run p.dot --param topic=dogs --replay first")
        .assert_exit_code(1)
        .assert_output_contains(&["-TASK a on cats", "+TASK a on dogs"]);
    assert_eq!(project.server.get_stats().requests, 2);
}

#[test]
fn the_journal_grows_with_new_text_only() {
    let measure_journal_size = |node_count| {
        let project = TestProject::new(|request| {
            MockResponse::from_text(format!("{} {}", get_task_name(request), "lorem ipsum ".repeat(40)))
        });
        write_full_fidelity_chain(&project, node_count);
        project.run_json("run p.dot --logs-root job", 0);
        project.read_file("job/journal.jsonl").len()
    };
    assert!(measure_journal_size(120) < 4 * measure_journal_size(30) * 11 / 10);
}

fn create_project_with_interrupted_command(attributes: &str) -> TestProject {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!(
        r#"deploy [shape=parallelogram, {attributes} tool_command="echo $$ >> starts; test $(wc -l < starts) -gt 1 || sleep 600"]
        start -> deploy -> exit"#
    ));
    let running = project.spawn_cli("run p.dot");
    wait_until("the command to start", || project.get_path("starts").metadata().is_ok_and(|file| file.len() > 0));
    running.kill_process();
    project
}

#[test]
fn an_interrupted_command_is_rerun_and_noted_in_the_result() {
    let project = create_project_with_interrupted_command("");
    assert_contains(project.run_json("resume last", 0)["notes"].as_str().unwrap(), &["ran again"]);
    assert_eq!(project.read_file("starts").lines().count(), 2);
}

#[test]
fn an_interrupted_non_idempotent_command_requires_confirmation() {
    let project = create_project_with_interrupted_command("idempotent=false,");
    project
        .run_cli("resume last --on-human-gate auto-approve")
        .assert_exit_code(3)
        .assert_output_contains(&["may have had its effect"]);
    project.run_cli("answer last D").assert_exit_code(0);
    project.run_json("resume last", 0);
    project.run_json("run p.dot --replay last", 0);
    assert_eq!(project.read_file("starts").lines().count(), 1);
}

#[test]
fn a_logs_root_is_rejected_if_the_job_would_overwrite_user_files() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(1)).write_file("out/snapshots/mine.snap", "mine");
    project
        .run_cli("run p.dot --logs-root out")
        .assert_exit_code(2)
        .assert_output_contains(&["snapshots exists", "--logs-root"]);
    assert_eq!(project.read_file("out/snapshots/mine.snap"), "mine");
}
