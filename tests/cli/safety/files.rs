//! forkcast deletes or overwrites only what it created, or what the user named.

mod adoption;
mod directories;
mod isolation;
mod names;
mod relocation;

use std::process::Command;

use crate::support::*;

const DECOY: &str = "decoy: the user's only copy";

/// Builds a command with a temporary `HOME`. `directory` is as for [`run_in_directory`].
fn build_command(project: &TestProject, directory: &str, line: &str) -> Command {
    let mut command = project.build_command(line);
    command.current_dir(project.get_path("").with_file_name(directory)).env("HOME", project.get_external_path("home"));
    command
}

/// Runs `line` in `directory`, a sibling of the project directory. The name `project` selects the project directory
/// itself.
fn run_in_directory(project: &TestProject, directory: &str, line: &str) -> ProcessOutput {
    build_command(project, directory, line).output().unwrap().into()
}

/// Runs `line` without root's exemption from file permissions.
fn run_unprivileged(project: &TestProject, line: &str) -> ProcessOutput {
    let mut command = project.build_program_command("unshare");
    command.args(["--map-user=1000", "--map-group=1000", env!("CARGO_BIN_EXE_forkcast")]).args(line.split(' '));
    command.env("HOME", project.get_external_path("home")).output().unwrap().into()
}

fn run_in_project(project: &TestProject, line: &str) -> ProcessOutput {
    run_in_directory(project, "project", line)
}

/// A project whose pipeline runs `script` in a shell, with `$1` set to the twin's `who` parameter.
fn create_script_project(script: &str, twins: &str) -> TestProject {
    let project = TestProject::new(echo_request);
    project.write_file("work.sh", script).write_file("twins.toml", twins).write_file("cases.jsonl", "{}\n");
    project.write_pipeline(r#"work [shape=parallelogram, tool_command="bash -e work.sh $who"]; start -> work -> exit"#);
    project
}

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.jsonl --twins twins.toml";
const ONE_TWIN: &str = "[twins.only]\nparams = { who = \"only\" }\n";

#[test]
fn only_the_whole_workspace_path_is_made_relative_in_a_prompt() {
    let project = TestProject::new(echo_request);
    project.write_file("app/.keep", "").write_pipeline(
        r#"list [shape=parallelogram, tool_command="echo `pwd`lication.log `pwd`.log /mnt`pwd` `pwd`/main.py"]
        read [prompt="TASK read", tools=none]; start -> list -> read -> exit"#,
    );
    project.run_json("run p.dot --cwd app", 0);
    let root = project.get_path("app").canonicalize().unwrap().display().to_string();
    let expected = format!("{root}lication.log {root}.log /mnt{root} ./main.py");
    assert_contains(&project.find_request("TASK read").get_all_text(), &[&expected]);
}
