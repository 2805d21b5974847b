//! A run that is interrupted or moved goes on from the same files, or is not scored.

use std::fs;

use rustix::process::Signal;

use crate::{support::*, verdicts::infrastructure::*};

const COMMAND_NODE: &str = r#"work [shape=parallelogram, tool_command=". ./work.sh"]; start -> work -> exit"#;
const PARALLEL_NODES: &str = r#"split [shape=component]; join [shape=tripleoctagon]
    left [shape=parallelogram, tool_command=". ./left.sh"]; right [shape=parallelogram, tool_command=". ./right.sh"]
    start -> split; split -> left -> join; split -> right -> join; join -> exit"#;
const GATED_NODES: &str = r#"work [shape=parallelogram, tool_command=". ./work.sh"]; gate [shape=hexagon, label="Go on?"]
    start -> work -> gate; gate -> exit [label="Yes"]"#;

/// One run, whose score is the exit status of `check_script`. Git ignores `build`.
fn create_project(pipeline: &str, check_script: &str) -> TestProject {
    let project = TestProject::new(|_| MockResponse::from_text("Done."));
    write_experiment(&project, pipeline, &["[twins.only]\n[scores.pass]\ncommand = \"bash -e check.sh\"\n"], 1);
    project.write_file(".gitignore", "build\n").write_file("check.sh", check_script);
    project
}

/// A command that creates the marker `name` and blocks, on its first execution only.
fn build_blocking_command(project: &TestProject, name: &str) -> String {
    format!("if mkdir {} 2> /dev/null; then sleep 600; fi", project.get_external_path(name).display())
}

/// Starts the experiment in `job`, sends `signal` once `is_ready` holds, and returns the result of a resume.
fn interrupt_and_resume(project: &TestProject, flags: &str, signal: Signal, is_ready: impl Fn() -> bool) -> Value {
    let mut job = project.spawn_cli(&format!("{EXPERIMENT_COMMAND} --logs-root job {flags}"));
    wait_until("the commands to start", is_ready);
    job.send_signal(signal);
    job.wait_for_exit();
    project.run_cli("resume job --json").parse_json()
}

fn has_finished_step(project: &TestProject, node: &str) -> bool {
    let journal = fs::read_to_string(project.get_path("job/journal.jsonl")).unwrap_or_default();
    journal.contains(&format!("\"step_finished\":{{\"node\":\"{node}\""))
}

#[track_caller]
fn assert_passes(result: &Value) {
    assert_eq!(result["runs"][0]["scores"]["pass"], 1.0, "{result}");
}

#[track_caller]
fn assert_files_lost(result: &Value, reason: &str) {
    let run = &result["runs"][0];
    assert_eq!([&run["fault"], &run["scores"]], [&json!("files_lost"), &json!({})], "{result}");
    assert_contains(&run.to_string(), &[reason]);
}

#[test]
fn interrupted_parallel_commands_are_undone_together() {
    for (signal, flags) in [(Signal::INT, ""), (Signal::KILL, ""), (Signal::INT, "--workers 1")] {
        let project = create_project(PARALLEL_NODES, "test \"$(sort log | xargs)\" = 'left right'");
        for side in ["left", "right"] {
            project.write_file(
                &format!("{side}.sh"),
                &format!("echo {side} >> log; {}", build_blocking_command(&project, side)),
            );
        }
        let is_ready = || project.get_external_path("left").exists() && project.get_external_path("right").exists();
        assert_passes(&interrupt_and_resume(&project, flags, signal, is_ready));
    }
}

#[test]
fn interrupted_command_whose_sibling_finished_is_scored_only_if_no_file_changed() {
    for (command, flags) in [("echo line >> log", ""), ("echo line >> log", "--workers 1"), ("true", "")] {
        let project = create_project(PARALLEL_NODES, "test ! -e log");
        project.write_file("left.sh", &format!("{command}; {}", build_blocking_command(&project, "left")));
        project.write_file(
            "right.sh",
            &format!("until test -e {}; do sleep 0.05; done", project.get_external_path("left").display()),
        );
        let result = interrupt_and_resume(&project, flags, Signal::INT, || has_finished_step(&project, "right"));
        if command == "true" { assert_passes(&result) } else { assert_files_lost(&result, "parallel branch") }
    }
}

#[test]
fn interrupted_command_has_its_ignored_files_and_commits_undone() {
    let check_script = "test \"$(cat build/seed build/log | xargs)\" = 'seed line line'\n\
                        test $(git rev-list --count HEAD) = 2";
    let project = create_project(COMMAND_NODE, check_script);
    project.append_file("twins.toml", "[workspace]\nsetup = \"mkdir build; echo seed > build/seed\"\n");
    let changes = "echo line | tee -a build/seed >> build/log; git commit -q --allow-empty -m work";
    project.write_file("work.sh", &format!("{changes}; {}", build_blocking_command(&project, "started")));
    assert_passes(&interrupt_and_resume(&project, "", Signal::KILL, || project.get_external_path("started").exists()));
}

#[test]
fn interrupted_program_has_its_changes_undone() {
    let pipeline = r#"write [prompt="Write.", model="script/any"]; start -> write -> exit"#;
    let project = create_project(pipeline, "test $(wc -l < log) = 1");
    project.append_file("forkcast.toml", "\n[providers.script]\ncommand = [\"bash\", \"work.sh\"]\n");
    project.write_file(
        "work.sh",
        &format!("echo line >> log; {}; echo Done.", build_blocking_command(&project, "started")),
    );
    assert_passes(&interrupt_and_resume(&project, "", Signal::KILL, || project.get_external_path("started").exists()));
}

#[test]
fn omitted_files_follow_a_run_to_its_next_worker_and_to_rescoring() {
    let check_script = "build/link\ngrep -q MODE .env\ntest -d empty\ntest ! -e build/old\n\
                        test \"$(cat build/root)\" = \"$PWD\"\ntest $(git rev-list --count HEAD) = 2";
    let project = create_project(GATED_NODES, check_script);
    project.append_file("twins.toml", "[workspace]\nsetup = \"mkdir build; touch build/old; pwd > build/root\"\n");
    project.write_file(
        "work.sh",
        "echo true > build/app; chmod +x build/app; ln -s $PWD/build/app build/link; touch build/CACHEDIR.TAG
        rm build/old; mkdir empty; echo MODE=test > .env; git commit -q --allow-empty -m work",
    );
    project.run_json(&format!("{EXPERIMENT_COMMAND} --workers 1"), 3);
    assert_passes(&project.run_json("resume last --on-human-gate auto-approve", 0));
    project.write_file("twins.toml", "[twins.only]\n[scores.pass]\ncommand = \"bash -eu check.sh\"\n");
    assert_passes(&project.run_json("report --twins twins.toml", 0));
}

#[test]
fn run_that_moves_without_an_oversized_ignored_file_is_not_scored() {
    let load_node = r#"load [shape=parallelogram, tool_command="test -e build/large"]; load -> exit"#;
    let pipeline = format!("{}; {load_node}", GATED_NODES.replace("gate -> exit", "gate -> load"));
    let project = create_project(&pipeline, "test -e build/large");
    project.write_file("work.sh", "mkdir build; dd if=/dev/null of=build/large bs=1048576 seek=300");
    project.run_json(&format!("{EXPERIMENT_COMMAND} --workers 1"), 3);
    assert_files_lost(&project.run_cli("resume last --on-human-gate auto-approve --json").parse_json(), "build/large");
}
