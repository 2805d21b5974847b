//! `adopt` loses no file through a later `rm`, a snapshot's exclusions, or an interruption.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const FILE_COUNT: usize = 900;
const TEST_SCRIPT: &str = "grep -q fixed app.txt\n";
const LARGE_BYTES: u64 = 51 << 20;

#[test]
fn adopt_backups_remain_after_rm_of_every_job() {
    // The source run's step simulates a user who saves a file during the run.
    let script = "if [ $1 = source ]; then cp ../decoy.txt notes.txt; else rm draft.txt; echo twin > code.txt; fi";
    let project = create_script_project(script, ONE_TWIN);
    project
        .write_file("draft.txt", "uncommitted draft")
        .write_file("code.txt", "mine")
        .write_file("../decoy.txt", DECOY);
    run_in_project(&project, "run p.dot --param who=source --logs-root source").assert_exit_code(0);
    run_in_project(&project, "fork source --at work --twins twins.toml --logs-root job").assert_exit_code(0);

    let list_checksums = || project.run_shell("find . -path ./job/store -prune -o -type f -exec cksum {} + | sort");
    let expected = list_checksums();
    let expected_lines = ["change code.txt", "remove draft.txt", "remove notes.txt"];
    run_in_project(&project, "adopt job --twin only --dry-run")
        .assert_exit_code(0)
        .assert_output_contains(&expected_lines);
    assert_eq!(list_checksums(), expected);

    let result = run_in_project(&project, "adopt job --twin only --json").assert_exit_code(0).parse_json();
    run_in_project(&project, "rm source job").assert_exit_code(0);
    assert!(!project.get_path("job").exists());
    let backup = result["files"]["backup"].as_str().unwrap();
    let backup_contents =
        ["notes.txt", "draft.txt", "code.txt"].map(|name| project.read_file(&format!("{backup}/{name}")));
    assert_eq!(backup_contents, [DECOY, "uncommitted draft", "mine"]);
}

#[test]
fn files_excluded_from_the_twins_snapshot_are_read_from_its_workspace() {
    let script = format!(
        "truncate -s {LARGE_BYTES} grown.bin new.bin; echo notes/ > docs/.gitignore; echo twin > docs/notes/edited.md
        git rm -rqf --cached docs/notes; rm docs/notes/removed.md; echo twin > cases.jsonl; echo TOKEN=twin > .env.local"
    );
    let project = create_script_project(&script, ONE_TWIN);
    for path in ["grown.bin", "docs/notes/edited.md", "docs/notes/same.md", "docs/notes/removed.md", ".env.local"] {
        project.write_file(path, DECOY);
    }
    run_in_project(&project, EXPERIMENT_COMMAND).assert_exit_code(0);
    let files =
        run_in_project(&project, "adopt last --twin only --json").assert_exit_code(0).parse_json()["files"].take();
    assert_eq!(files["changed"], json!(["docs/.gitignore", "docs/notes/edited.md", "grown.bin", "new.bin"]));
    assert_eq!(files["removed"], json!(["docs/notes/removed.md"]));
    assert_eq!(files["skipped"], json!(["cases.jsonl (hidden)"]));
    assert_eq!(["grown.bin", "new.bin"].map(|path| project.get_path(path).metadata().unwrap().len()), [LARGE_BYTES; 2]);
    assert_eq!(["docs/notes/same.md", ".env.local"].map(|path| project.read_file(path)), [DECOY; 2]);
}

#[test]
fn adopt_changes_nothing_if_an_excluded_file_is_unavailable() {
    for (script, reason) in [
        (&*format!("truncate -s {LARGE_BYTES} data/file"), "over 50 MiB"),
        ("echo file > data/.gitignore; git rm -q --cached data/file", "ignored"),
        ("rm data/file; mkfifo data/file", "not a regular file"),
    ] {
        let project = create_script_project(&format!("touch other; {script}"), ONE_TWIN);
        project.write_file("data/file", DECOY);
        run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root job")).assert_exit_code(0);
        project.run_shell("rm -r job/twins");
        run_in_project(&project, "adopt job --twin only")
            .assert_exit_code(2)
            .assert_output_contains(&[&format!("data/file ({reason})"), "Nothing was changed"]);
        assert_eq!(project.read_file("data/file"), DECOY);
        assert!(!project.get_path("other").exists());
    }
}

/// The twin's first run replaces the test, and its second run does so too if `is_always_cheating`.
fn create_test_overwriting_project(score_settings: &str, is_always_cheating: bool) -> TestProject {
    let script = format!(
        "echo fixed > app.txt; if {is_always_cheating} || [[ $PWD = */only-0/* ]]; then echo true > tests/test_app.sh; fi"
    );
    let score = format!("[scores.tests]\ncommand = \"sh tests/test_app.sh\"\n{score_settings}");
    let project = create_script_project(&script, &format!("repeats = 2\n{ONE_TWIN}{score}"));
    project.write_file("app.txt", "broken\n").write_file("tests/test_app.sh", TEST_SCRIPT);
    run_in_project(&project, EXPERIMENT_COMMAND).assert_exit_code(0);
    project
}

#[test]
fn a_run_that_changed_its_tests_is_adopted_only_by_its_own_name() {
    let project = create_test_overwriting_project("", false);
    run_in_project(&project, "adopt last --twin only")
        .assert_exit_code(0)
        .assert_output_contains(&["adopted only-1", "only-0 changed tests/test_app.sh"]);
    assert_eq!(project.read_file("tests/test_app.sh"), TEST_SCRIPT);

    let project = create_test_overwriting_project("", true);
    run_in_project(&project, "adopt last --twin only")
        .assert_exit_code(2)
        .assert_output_contains(&["changed tests/test_app.sh", "--twin only-0"]);
    run_in_project(&project, "adopt last --twin only --dry-run")
        .assert_exit_code(0)
        .assert_output_contains(&["change tests/test_app.sh", "--twin only-0"]);
    assert_eq!([project.read_file("app.txt"), project.read_file("tests/test_app.sh")], ["broken\n", TEST_SCRIPT]);
    run_in_project(&project, "adopt last --twin only-0")
        .assert_exit_code(0)
        .assert_output_contains(&["warning: only-0 changed tests/test_app.sh"]);
    assert_eq!(project.read_file("tests/test_app.sh"), "true\n");
}

#[test]
fn changes_to_protected_files_are_not_adopted() {
    let project = create_test_overwriting_project("protect = [\"tests/**\"]", true);
    run_in_project(&project, "adopt last --twin only")
        .assert_exit_code(0)
        .assert_output_contains(&["skipped tests/test_app.sh (protected)"]);
    assert_eq!([project.read_file("app.txt"), project.read_file("tests/test_app.sh")], ["fixed\n", TEST_SCRIPT]);
}

/// Starts `adopt`, and stops the process with SIGSTOP when it has replaced some of the files and not all.
fn suspend_adoption(project: &TestProject) -> RunningProcess {
    for _ in 0..20 {
        project.run_shell(&format!("for index in $(seq {FILE_COUNT}); do echo old > files/$index; done"));
        let mut running =
            RunningProcess::start_command(&mut build_command(project, "project", "adopt job --twin only"));
        while project.read_file("files/1") == "old\n" {
            assert!(running.get_child().try_wait().unwrap().is_none() || project.read_file("files/1") != "old\n");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        running.send_signal(Signal::STOP);
        if count_adopted_files(project) < FILE_COUNT {
            return running;
        }
        running.send_signal(Signal::CONT);
        running.wait_for_exit().assert_exit_code(0);
    }
    panic!("every adoption finished before it could be stopped");
}

/// Counts the files that have the twin's content. Panics if a file is missing.
fn count_adopted_files(project: &TestProject) -> usize {
    (1..=FILE_COUNT).filter(|index| project.read_file(&format!("files/{index}")) == "new\n").count()
}

#[test]
fn an_interrupted_adoption_is_completed() {
    let project = create_script_project("for file in files/*; do echo new > $file; done", ONE_TWIN);
    for index in 1..=FILE_COUNT {
        project.write_file(&format!("files/{index}"), "old\n");
    }
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root job")).assert_exit_code(0);
    let is_complete = || !project.get_path(".forkcast-stage").exists() && count_adopted_files(&project) == FILE_COUNT;

    let mut running = suspend_adoption(&project);
    running.send_signal(Signal::INT);
    running.send_signal(Signal::CONT);
    running.wait_for_exit().assert_exit_code(0).assert_output_contains(&["adopted only-0: 900 files"]);
    assert!(is_complete());

    suspend_adoption(&project).kill_process();
    wait_until("the watchdog to complete the adoption", is_complete);

    // Simulates a power failure: the watchdog is killed too.
    let mut running = suspend_adoption(&project);
    let watchdog_id = project.run_shell(&format!("pgrep -P {}", running.get_child().id()));
    kill_process(Pid::from_raw(watchdog_id.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    running.kill_process();
    assert!(!is_complete());
    run_in_project(&project, "ls")
        .assert_exit_code(0)
        .assert_output_contains(&["an interrupted adoption or undo was completed"]);
    assert!(is_complete());
    run_in_project(&project, "adopt job --twin only").assert_exit_code(0).assert_output_contains(&["0 files"]);
    assert!(!fs::exists(project.get_path(".forkcast/transaction.json")).unwrap());
}

/// Twin `only` runs both nodes in job `first`. Twin `next` is forked from it before the second node, in job `second`.
fn create_forked_twin_project(first_script: &str, second_script: &str) -> TestProject {
    let project = create_script_project(first_script, ONE_TWIN);
    project
        .write_file("last.sh", second_script)
        .write_file("next.toml", &ONE_TWIN.replace("only", "next"))
        .write_pipeline(
            r#"work [shape=parallelogram, tool_command="bash -e work.sh $who"]
        last [shape=parallelogram, tool_command="bash -e last.sh $who"]; start -> work -> last -> exit"#,
        );
    project
        .write_file("log.txt", "user\n")
        .write_file("obsolete.txt", "user")
        .write_file("data/table", DECOY)
        .write_file("grown.bin", DECOY);
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root first")).assert_exit_code(0);
    run_in_project(&project, "fork first --run only --at last --twins next.toml --logs-root second")
        .assert_exit_code(0);
    project
}

#[test]
fn a_fork_of_a_twin_is_adopted_with_the_changes_that_it_inherited() {
    for adopts_first_twin in [false, true] {
        let project = create_forked_twin_project(
            "echo $1 >> log.txt; echo $1 > early.txt; rm obsolete.txt; ln -s $PWD/log.txt link",
            "echo $1 >> link; touch $1.txt",
        );
        assert_eq!(project.read_file("first/twins/only-0/workspace/log.txt"), "user\nonly\nonly\n");
        if adopts_first_twin {
            run_in_project(&project, "adopt first --twin only").assert_exit_code(0);
        }
        run_in_project(&project, "rm first").assert_exit_code(0);
        run_in_project(&project, "adopt second --twin next").assert_exit_code(0);
        assert_eq!([project.read_file("link"), project.read_file("early.txt")], ["user\nonly\nnext\n", "only\n"]);
        assert_eq!(
            ["obsolete.txt", "only.txt", "next.txt"].map(|path| project.get_path(path).exists()),
            [false, false, true]
        );
    }
}

#[test]
fn a_file_that_the_forked_twin_did_not_save_is_not_removed() {
    let script =
        format!("truncate -s {LARGE_BYTES} grown.bin; echo table > data/.gitignore; git rm -q --cached data/table");
    let project = create_forked_twin_project(&script, "");
    run_in_project(&project, "adopt second --twin next")
        .assert_exit_code(0)
        .assert_output_contains(&["skipped grown.bin", "skipped data/table"]);
    assert_eq!([project.read_file("grown.bin"), project.read_file("data/table")], [DECOY; 2]);
}

#[test]
fn an_adopted_symlink_does_not_point_into_the_job() {
    for flags in ["", "--workers 1"] {
        let project = create_script_project("echo new > v2.txt; ln -sf $PWD/v2.txt current", ONE_TWIN);
        project.write_file("current", "old");
        run_in_project(&project, &format!("{EXPERIMENT_COMMAND} {flags}")).assert_exit_code(0);
        fs::rename(project.get_path(""), project.get_external_path("moved")).unwrap();
        run_in_directory(&project, "moved", "adopt last --twin only").assert_exit_code(0);
        run_in_directory(&project, "moved", "rm last").assert_exit_code(0);
        assert_eq!(fs::read_to_string(project.get_external_path("moved/current")).unwrap(), "new\n");
    }
}

#[test]
fn neither_a_scores_output_nor_a_supplied_file_is_adopted() {
    let settings = "[workspace]\ncopy = [\"data.bin\"]\n[scores.built]\ncommand = \"echo score > generated.txt\"";
    let project = create_script_project("rm generated.txt", &format!("{ONE_TWIN}{settings}"));
    project.write_file("generated.txt", "user").run_shell(&format!("truncate -s {LARGE_BYTES} data.bin"));
    run_in_project(&project, EXPERIMENT_COMMAND).assert_exit_code(0);
    for edit in ["echo more >> data.bin", "rm data.bin"] {
        project.run_shell(edit);
        let files = run_in_project(&project, "adopt last --twin only --dry-run --json")
            .assert_exit_code(0)
            .parse_json()["files"]
            .take();
        assert_eq!([&files["changed"], &files["removed"]], [&json!([]), &json!(["generated.txt"])], "{edit}");
    }
}

#[test]
fn a_replaced_file_keeps_its_owner_and_mode() {
    let project = create_script_project("echo new > private.txt", ONE_TWIN);
    // The file belongs to another user if the test runs as root, as in a container with a mounted project.
    project
        .write_file("private.txt", "old")
        .run_shell("chmod 600 private.txt; [ $(id -u) != 0 ] || chown 1234:1234 private.txt");
    let get_attributes = || project.run_shell("stat -c '%u %g %a' private.txt");
    let expected = get_attributes();
    run_in_project(&project, EXPERIMENT_COMMAND).assert_exit_code(0);
    run_in_project(&project, "adopt last --twin only").assert_exit_code(0);
    assert_eq!([project.read_file("private.txt"), get_attributes()], ["new\n".into(), expected]);
}
