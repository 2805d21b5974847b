//! Commands that are killed, or that lack processes, file descriptors or disk space.

mod restored_files;

use super::infrastructure::*;
use crate::{agent::ends_with_tool_result, support::*};

const AGENT_NODE: &str = r#"write [prompt="TASK $topic"]; start -> write -> exit"#;
const LOG_SCORE: &str = "[scores.pass]\ncommand = \"test $(wc -l < log) = 1 && test -e out\"\n";

fn create_command_project(script: &str) -> TestProject {
    let project = TestProject::new(|_| MockResponse::from_text("Done."));
    let pipeline = r#"work [shape=parallelogram, tool_command=". ./work.sh"]; start -> work -> exit"#;
    write_experiment(&project, pipeline, &[TWO_MODELS, LOG_SCORE], 1);
    project.write_file("work.sh", script);
    project
}

#[test]
fn killed_command_is_rerun_from_its_initial_files() {
    for (kill, flags) in
        [("kill -KILL $$", ""), ("sh -c 'kill -TERM $$' || exit", ""), ("kill -KILL $$", "--workers 2")]
    {
        let project = create_command_project("");
        let marker = project.get_external_path("killed").display().to_string();
        project.write_file("work.sh", &format!("echo line >> log; if mkdir {marker}; then {kill}; fi; touch out"));
        assert_all_pass(&project.run_json(&format!("{EXPERIMENT_COMMAND} {flags}"), 0));
        assert!(project.get_external_path("killed").exists());
    }
}

#[test]
fn killed_shell_call_runs_again_without_reaching_the_model() {
    let command = "echo line >> log; if mkdir $TMPDIR/killed; then kill -KILL $$; fi; touch out";
    let project = TestProject::new(move |request| match ends_with_tool_result(request) {
        true => MockResponse::from_text("Done."),
        false => MockResponse::from_tool_call("shell", json!({"command": command})),
    });
    write_experiment(&project, AGENT_NODE, &[TWO_MODELS, LOG_SCORE], 1);
    assert_all_pass(&project.run_json(EXPERIMENT_COMMAND, 0));
    assert_eq!(project.server.get_stats().requests, 4);
}

#[test]
fn command_that_crashes_or_is_always_killed_is_the_twins_failure() {
    for (signal, attempt_count) in [("SEGV", 1), ("KILL", 3)] {
        let project = create_command_project("");
        let attempts = project.get_external_path("attempts").display().to_string();
        project.write_file("work.sh", &format!("echo >> {attempts}; ulimit -c 0; kill -{signal} $$"));
        let result = project.run_json(EXPERIMENT_COMMAND, 0);
        assert_eq!([&result["runs"][1]["status"], &result["runs"][1]["scores"]["pass"]], [&json!("fail"), &json!(0.0)]);
        assert_eq!(project.read_file("../attempts").len(), 2 * attempt_count);
    }
}

#[test]
fn shell_that_cannot_fork_pauses_the_job_twice_and_is_then_not_scored() {
    // Root is exempt from `ulimit -u`, so the script prints bash's message itself.
    let project = create_command_project(
        "case $FORKCAST_RUN in large*) echo 'bash: fork: Resource temporarily unavailable' >&2; exit 254;; esac",
    );
    assert_contains(project.run_json(EXPERIMENT_COMMAND, 3)["notes"].as_str().unwrap(), &["ulimit -u"]);
    project.run_json("resume last --concurrency 1", 3);
    let result = project.run_json("resume last --concurrency 1", 0);
    assert_eq!([&result["runs"][1]["fault"], &result["runs"][1]["scores"]], [&json!("out_of_resources"), &json!({})]);
}

#[cfg(target_os = "linux")]
#[test]
fn tool_call_without_file_descriptors_runs_again_on_resume() {
    use std::sync::{Arc, OnceLock};

    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let pid = Arc::new(OnceLock::new());
    let project = TestProject::new({
        let pid = pid.clone();
        move |request| match request.messages.len() {
            1 => MockResponse::from_tool_call("read_file", json!({"path": "p.dot"})),
            3 => {
                if request.index == 1 {
                    let limit = Rlimit { current: Some(0), maximum: Some(0) };
                    prlimit(Some(*pid.wait()), Resource::Nofile, limit).unwrap();
                }
                MockResponse::from_tool_call("read_file", json!({"path": "p.dot"}))
            }
            _ => MockResponse::from_text(if request.get_all_text().contains("os error") { "Failed." } else { "Done." }),
        }
    });
    write_experiment(&project, AGENT_NODE, &[TWO_MODELS, PASS_SCORE], 1);
    let mut job = project.spawn_cli(&format!("{EXPERIMENT_COMMAND} --concurrency 1"));
    pid.set(Pid::from_child(job.get_child())).unwrap();
    job.wait_for_exit();
    assert_all_pass(&project.run_json("resume last", 0));
}

#[test]
fn command_that_fails_silently_on_a_full_disk_is_rerun() {
    let project = create_command_project(
        "echo line >> log; head -c 12M /dev/zero > $TMPDIR/big 2> /dev/null && touch out; sleep 1; rm $TMPDIR/big",
    );
    let script = format!(
        "mkdir ../disk; mount -t tmpfs -o size=8m tmpfs ../disk; export TMPDIR=$(realpath ../disk)
        \"$0\" {EXPERIMENT_COMMAND} --concurrency 1 --json > ../paused.json || test $? = 3
        mount -t tmpfs -o remount,size=512m tmpfs ../disk
        \"$0\" resume last --concurrency 1 --json"
    );
    let mut command = project.build_program_command("unshare");
    command.args(["--map-root-user", "--mount", "bash", "-ec", &script, env!("CARGO_BIN_EXE_forkcast")]);
    assert_all_pass(&ProcessOutput::from(command.output().unwrap()).assert_exit_code(0).parse_json());
    assert_contains(&project.read_file("../paused.json"), &["filled up"]);
}
