//! A job stays attached to its project when the project is copied or moved.

use std::{fs, os::unix::fs::symlink};

use forkcast_journal::{Event, JobDir, JobSpec, JournalWriter, Reader};

use super::*;
use crate::conversations;

const LOGS_ROOT_FLAGS: [&str; 3] = ["", "--logs-root out/results", "--logs-root ../outside"];

/// Converts the project's last job to format 1, which has no `project` field and uses an absolute symlink.
fn convert_to_format_1(project: &TestProject) {
    rewrite_spec(project, |spec| JobSpec { project: None, inputs: Vec::new(), ..spec });
}

/// Replaces the last job's spec with the result of `convert`, and makes the job's link absolute.
fn rewrite_spec(project: &TestProject, convert: impl FnOnce(JobSpec) -> JobSpec) {
    let dir = JobDir::find_job(&project.get_path(""), "last").unwrap();
    let mut records = Vec::new();
    Reader::open(&dir.get_journal_path()).unwrap().follow(0, |_, record| records.push(record)).unwrap();
    let Event::JobStarted(spec) = records.remove(0).event else { panic!("the journal does not begin with its job") };
    let entry = project.get_path(".forkcast/jobs").join(&spec.id);
    if entry.is_symlink() {
        fs::remove_file(&entry).unwrap();
        symlink(dir.path(), entry).unwrap();
    }
    fs::remove_file(dir.get_journal_path()).unwrap();
    let mut writer = JournalWriter::create_journal(&dir, convert(*spec), Vec::new()).unwrap();
    for record in &records {
        writer.append_record(record).unwrap();
    }
    writer.flush_records().unwrap();
}

/// Calls `test` with each location of a job's directory, in the present format and in format 1.
fn for_each_layout(test: impl Fn(&str, &dyn Fn(&TestProject))) {
    for flags in LOGS_ROOT_FLAGS {
        test(flags, &|_| {});
        test(flags, &convert_to_format_1);
    }
}

#[test]
fn adopt_and_rm_in_a_copy_do_not_modify_the_original() {
    for_each_layout(|flags, convert| {
        let project = create_script_project("echo $1 > result.txt", ONE_TWIN);
        run_in_project(&project, &format!("{EXPERIMENT_COMMAND} {flags}")).assert_exit_code(0);
        convert(&project);
        project.run_shell("cp -a . ../copy; cp -a . ../second-copy");
        let list_checksums = || project.run_shell("cd ..; find project outside* -type f -exec cksum {} + 2>&1 | sort");
        let expected = list_checksums();
        run_in_directory(&project, "copy", "adopt last --twin only").assert_exit_code(0);
        assert_eq!(project.read_file("../copy/result.txt"), "only\n", "{flags}");
        for copy in ["copy", "second-copy"] {
            run_in_directory(&project, copy, "rm last").assert_exit_code(0);
            assert_eq!(run_in_directory(&project, copy, "ls --json").parse_json()["jobs"], json!([]), "{flags}");
        }
        assert_eq!(list_checksums(), expected, "{flags}");
    });
}

#[test]
fn a_run_resumes_in_a_copied_or_moved_project() {
    for_each_layout(|flags, convert| {
        let project = TestProject::new(echo_request);
        project.write_file("site/.keep", "").write_file("../shared.md", "TASK shared").write_pipeline(
            r#"gate [shape=hexagon]; ask [prompt="@../shared.md", tools=none]; mark [shape=parallelogram, script="touch marked"]
            start -> gate; gate -> ask [label=Go]; ask -> mark -> exit"#,
        );
        run_in_project(&project, &format!("run p.dot --cwd site {flags}")).assert_exit_code(3);
        convert(&project);
        project.run_shell("mkdir ../elsewhere; cp -a . ../elsewhere/copy");
        let resume = "resume last --on-human-gate auto-approve";
        run_in_directory(&project, "elsewhere/copy", resume).assert_exit_code(0);
        assert!(project.get_external_path("elsewhere/copy/site/marked").exists(), "{flags}");
        assert!(!project.get_path("site/marked").exists(), "{flags}");

        fs::rename(project.get_path(""), project.get_external_path("moved")).unwrap();
        run_in_directory(&project, "moved", resume).assert_exit_code(0);
        assert!(project.get_external_path("moved/site/marked").exists(), "{flags}");
        assert_eq!(project.get_prompts().iter().filter(|prompt| prompt.contains("TASK shared")).count(), 2);
    });
}

#[test]
fn a_workspace_above_the_project_moves_with_it() {
    let project = create_script_project("", ONE_TWIN);
    project.run_shell(
        "mkdir evals; mv cases.jsonl twins.toml p.dot forkcast.toml evals; echo 'touch result.txt' > work.sh",
    );
    run_in_directory(&project, "project/evals", &format!("{EXPERIMENT_COMMAND} --cwd ..")).assert_exit_code(0);
    project.run_shell("cp -a . ../copy");
    run_in_directory(&project, "copy/evals", "adopt last --twin only").assert_exit_code(0);
    assert!(project.get_external_path("copy/result.txt").exists() && !project.get_path("result.txt").exists());
}

#[test]
fn a_job_directory_follows_a_checkout_and_not_any_directory() {
    let project = create_script_project("touch result.txt", ONE_TWIN);
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root results")).assert_exit_code(0);
    project.run_shell("cp -a . ../checkout; rm -r ../checkout/.forkcast; mkdir ../archive; cp -a results ../archive");
    run_in_directory(&project, "checkout", "adopt results --twin only").assert_exit_code(0);
    assert!(project.get_external_path("checkout/result.txt").exists() && !project.get_path("result.txt").exists());
    run_in_project(&project, "adopt ../archive/results --twin only").assert_exit_code(0);
    assert!(project.get_path("result.txt").exists() && !project.get_external_path("archive/result.txt").exists());
}

#[test]
fn hidden_files_stay_hidden_in_a_copy() {
    let project = create_script_project("echo $1 > result.txt", ONE_TWIN);
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root results")).assert_exit_code(0);
    project.run_shell("cp -a . ../copy");
    run_in_directory(&project, "copy", "adopt last --twin only --continue --logs-root continued").assert_exit_code(0);
    let spec = JobDir::find_job(&project.get_external_path("copy"), "continued").unwrap().read_spec().unwrap();
    let copy = project.get_external_path("copy").canonicalize().unwrap();
    assert_eq!(spec.cwd, copy);
    assert!(["cases.jsonl", "results"].iter().all(|name| spec.hidden.contains(&copy.join(name))), "{:?}", spec.hidden);
}

#[test]
fn a_replay_follows_its_project_though_commands_printed_the_old_path() {
    let project = TestProject::new(echo_request);
    project.write_file("twins.toml", ONE_TWIN).write_file("cases.jsonl", "{}\n").write_pipeline(
        r#"list [shape=parallelogram, tool_command="echo `pwd`/main.py"]; read [prompt="TASK read", tools=none]
        start -> list -> read -> exit"#,
    );
    run_in_project(&project, "run p.dot --logs-root run").assert_exit_code(0);
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root experiment")).assert_exit_code(0);
    run_in_project(&project, "run p.dot --replay run --logs-root replay").assert_exit_code(0);
    fs::rename(project.get_path(""), project.get_external_path("moved")).unwrap();
    run_in_directory(&project, "moved", "run p.dot --replay run").assert_exit_code(0);
    run_in_directory(&project, "moved", &format!("{EXPERIMENT_COMMAND} --replay experiment")).assert_exit_code(0);
    run_in_directory(&project, "moved", "resume replay").assert_exit_code(0);
    assert_eq!(project.server.get_stats().requests, 2);
}

#[test]
fn a_job_survives_an_archive_that_drops_empty_directories() {
    let project = create_script_project("touch result.txt", ONE_TWIN);
    run_in_project(&project, EXPERIMENT_COMMAND).assert_exit_code(0);
    project.run_shell("find .forkcast -type d -empty -delete");
    run_in_project(&project, "adopt last --twin only").assert_exit_code(0);
    assert!(project.get_path("result.txt").exists());
}

#[test]
fn a_resumed_version_1_job_runs_live_tools_in_copies() {
    let twins = "[twins.a]\n[twins.b]\n[tools.transfer]\nlive = true\ncommand = \"./transfer.sh\"";
    for flags in LOGS_ROOT_FLAGS {
        let project =
            conversations::create_conversation_project(twins, 1, |request| match conversations::ends_with_tool_result(
                request,
            ) {
                true => MockResponse::from_text(request.get_last_text()),
                false => MockResponse::from_tool_call("transfer", "{}"),
            });
        project.write_file(".gitignore", "*.db\n").write_file("orders.db", "start\n");
        project.write_file("transfer.sh", "#!/bin/sh\necho $FORKCAST_RUN >> orders.db; cat orders.db");
        // The tool is not executable yet, which pauses the job.
        run_in_project(&project, &format!("{} {flags}", conversations::FORK_COMMAND)).assert_exit_code(3);
        rewrite_spec(&project, |spec| JobSpec { wording: 1, ..spec });
        project.run_shell("chmod +x transfer.sh");
        let result = run_in_project(&project, "resume last --json").assert_exit_code(0).parse_json();
        assert_eq!(
            conversations::collect_run_field(&result, "/output"),
            json!(["start\na-0\n", "start\nb-0\n"]),
            "{flags}"
        );
        assert_eq!(project.read_file("orders.db"), "start\n");
    }
}
