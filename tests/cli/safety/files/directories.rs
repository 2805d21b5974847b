//! `rm`, `--logs-root`, output flags, and the permissions of a job's files.

use super::*;

fn list_tree(project: &TestProject, directory: &str) -> String {
    project.run_shell(&format!("find {directory} | LC_ALL=C sort | xargs"))
}

#[test]
fn rm_refuses_what_is_not_a_job() {
    let project = TestProject::new(echo_request);
    project
        .write_pipeline(&build_node_chain(1))
        .write_file("diary/journal.jsonl", "{\"day\": 1}\n")
        .write_file("journal.jsonl", "{}\n");
    run_in_project(&project, "run p.dot").assert_exit_code(0);
    let expected = list_tree(&project, ".");
    for name in ["", " ", "diary", ".", ".forkcast/jobs"] {
        for command in ["rm", "cancel", "resume"] {
            ProcessOutput::from(build_command(&project, "project", command).arg(name).output().unwrap())
                .assert_exit_code(2);
        }
    }
    run_in_project(&project, "rm last diary").assert_exit_code(2).assert_output_contains(&["no job `diary`"]);
    run_in_project(&project, "run p.dot --logs-root diary")
        .assert_exit_code(2)
        .assert_output_contains(&["journal.jsonl exists"]);
    assert_eq!(list_tree(&project, "."), expected);
}

#[test]
fn rm_keeps_what_the_user_saved_in_the_jobs_directory() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(2));
    run_in_project(&project, "run p.dot --logs-root results").assert_exit_code(0);
    run_in_project(&project, "report results --html results/report.html").assert_exit_code(0);
    project
        .write_file("results/analysis.ipynb", DECOY)
        .write_file("results/n1/notes.md", DECOY)
        .run_shell("cp -r results/n2 results/saved");

    let before = list_tree(&project, ".");
    run_in_project(&project, "rm results --dry-run")
        .assert_exit_code(0)
        .assert_output_contains(&["delete results/journal.jsonl", "keep results/analysis.ipynb"]);
    assert_eq!(list_tree(&project, "."), before);
    run_in_project(&project, "rm results").assert_exit_code(0).assert_output_contains(&["kept results/n1/notes.md"]);
    assert_eq!(
        list_tree(&project, "results .forkcast/jobs"),
        ".forkcast/jobs results results/analysis.ipynb results/n1 results/n1/notes.md results/report.html results/saved \
         results/saved/prompt.md results/saved/response.md results/saved/status.json\n"
    );
}

#[test]
fn a_job_in_the_users_directory_is_private_and_rm_deletes_all_its_files() {
    let project =
        create_script_project("echo $1 > result.txt", &format!("{ONE_TWIN}[workspace]\ncopy = [\"work.sh\"]"));
    project
        .write_file("shared-run/mine.txt", DECOY)
        .write_file("shared-experiment/mine.txt", DECOY)
        .run_shell("mkdir empty");
    let run_with_open_umask = |line: &str| {
        let mut command = project.build_program_command("sh");
        command.args(["-c", &format!("umask 0; exec \"$0\" {line}"), env!("CARGO_BIN_EXE_forkcast")]);
        ProcessOutput::from(command.env("HOME", project.get_external_path("home")).output().unwrap())
            .assert_exit_code(0)
    };
    for (line, directory) in [("run p.dot --param who=me", "shared-run"), (EXPERIMENT_COMMAND, "shared-experiment")] {
        let invariants = InvariantChecker::capture_baseline(&project);
        let result = run_with_open_umask(&format!("{line} --logs-root {directory} --json")).parse_json();
        let readable = project.run_shell(&format!("find {directory} -mindepth 1 -maxdepth 1 -perm /077"));
        assert_eq!(readable, format!("{directory}/mine.txt\n"));
        invariants.assert_invariants(&result, line);
        run_in_project(&project, &format!("rm {directory}")).assert_exit_code(0);
        assert_eq!(list_tree(&project, directory), format!("{directory} {directory}/mine.txt\n"));
    }
    for flags in ["", "--logs-root empty", "--logs-root new/job"] {
        let result = run_with_open_umask(&format!("{EXPERIMENT_COMMAND} {flags} --json")).parse_json();
        assert_eq!(project.run_shell(&format!("find {} -maxdepth 0 -perm 700", result["logs_dir"])).lines().count(), 1);
    }
}

#[test]
fn a_stage_never_overwrites_the_users_file() {
    let project = TestProject::new(echo_request);
    project
        .write_pipeline(&build_node_chain(2))
        .write_file("stages/n2/prompt.md", DECOY)
        .write_file("drafts/summary.new", DECOY);
    run_in_project(&project, "run p.dot --logs-root stages")
        .assert_exit_code(2)
        .assert_output_contains(&["stages/n2 exists"]);
    run_in_project(&project, "run p.dot --logs-root drafts")
        .assert_exit_code(2)
        .assert_output_contains(&["summary.new exists"]);
    project.write_file("demo/report.html", DECOY);
    run_in_project(&project, "demo --model lab/small --logs-root demo")
        .assert_exit_code(2)
        .assert_output_contains(&["report.html exists"]);
    assert_eq!(project.server.get_stats().requests, 0);
    assert_eq!(list_tree(&project, "stages"), "stages stages/n2 stages/n2/prompt.md\n");

    run_in_project(&project, "run p.dot --logs-root job --budget-turns 1").assert_exit_code(3);
    run_in_project(&project, "run p.dot --logs-root job/store")
        .assert_exit_code(2)
        .assert_output_contains(&["already holds a job"]);
    project.write_file("job/n2/prompt.md", DECOY);
    run_in_project(&project, "resume job --budget-turns 9")
        .assert_exit_code(0)
        .assert_output_contains(&["prompt.md was not written by this job"]);
    run_in_project(&project, "rm job").assert_exit_code(0);
    assert_eq!(project.read_file("job/n2/prompt.md"), DECOY);
}

#[test]
fn output_flags_overwrite_neither_inputs_nor_job_files() {
    let project = TestProject::new(echo_request);
    project
        .write_pipeline(r#"ask [prompt="@ask.md", tools=none]; start -> ask -> exit"#)
        .write_file("ask.md", "TASK ask");
    project.write_file("cases.csv", "id\nfirst\n").write_file("system.md", "You are a careful assistant.\n");
    project.write_file("twins.toml", "[twins.a]\nsystem = \"@system.md\"\n").write_file(".env", "UNUSED=1\n");
    run_in_project(&project, "run p.dot --logs-root other").assert_exit_code(0);
    run_in_project(&project, "experiment p.dot --cases cases.csv --twins twins.toml --logs-root job")
        .assert_exit_code(0);
    project.run_shell("ln -s cases.csv symbolic.csv; ln job/journal.jsonl hard.jsonl");
    let list_checksums = || project.run_shell("find . -type f -exec cksum {} + | sort");
    let expected = list_checksums();
    let inputs = ["p.dot", "./ask.md", "cases.csv", "symbolic.csv", "twins.toml", "system.md", "forkcast.toml", ".env"];
    let job_files =
        ["hard.jsonl", "job/summary.json", "job/adopted.tree", "other/journal.jsonl", "other/ask/prompt.md"];
    for output in inputs.into_iter().chain(job_files) {
        for command in ["export job -o", "report job --html", "graph job -o"] {
            run_in_project(&project, &format!("{command} {output}"))
                .assert_exit_code(2)
                .assert_output_contains(&["Choose another file"]);
        }
    }
    for output in ["p.dot", "ask.md", "job/../p.dot", "job/journal.jsonl"] {
        run_in_project(&project, &format!("graph p.dot -o {output}"))
            .assert_exit_code(2)
            .assert_output_contains(&["Choose another file"]);
    }
    assert_eq!(list_checksums(), expected);

    for line in
        ["export job -o out.csv", "export job -o job/out.csv", "graph p.dot -o p.svg", "export job -o /dev/null"]
    {
        run_in_project(&project, line).assert_exit_code(0);
        run_in_project(&project, line).assert_exit_code(0);
    }
}

#[test]
fn export_does_not_overwrite_the_forked_conversations() {
    let project = TestProject::new(echo_request);
    let messages = [("user", "Hello"), ("assistant", "No."), ("user", "A person, please.")];
    for id in ["first", "second"] {
        let messages = messages.map(|(role, content)| json!({"role": role, "content": content}));
        project.write_file(&format!("chats/{id}.jsonl"), &json!({"id": id, "messages": messages}).to_string());
    }
    project.write_file("twins.toml", "[twins.a]\n[[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 1\n");
    let expected = project.read_file("chats/second.jsonl");
    for sources in ["chats", "chats/first.jsonl chats/second.jsonl"] {
        run_in_project(&project, &format!("fork {sources} --twins twins.toml")).assert_exit_code(0);
        run_in_project(&project, "export last -o chats/second.jsonl")
            .assert_exit_code(2)
            .assert_output_contains(&["is an input"]);
    }
    assert_eq!(project.read_file("chats/second.jsonl"), expected);
}

#[test]
fn rm_keeps_the_users_files_under_reserved_names() {
    let script = "mkdir $FORKCAST_ARTIFACTS/plots; echo job > $FORKCAST_ARTIFACTS/plots/job.png";
    let project = create_script_project(script, ONE_TWIN);
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root job")).assert_exit_code(0);
    let paths = [
        "job/artifacts/plot.png",
        "job/checkpoint.json",
        "job/inbox/2026-01.json",
        "job/posted.jsonl",
        "job/snapshots/screen.png",
        "job/store/shop.py",
        "job/stream/video.txt",
        "job/twins/only-0/artifacts/plots/mine.png",
    ];
    for path in paths {
        project.write_file(path, DECOY);
    }
    run_in_project(&project, "rm job").assert_exit_code(0).assert_output_contains(&["kept job/artifacts/plot.png"]);
    assert_eq!(project.run_shell("find job -type f | LC_ALL=C sort | xargs").trim(), paths.join(" "));
}

#[test]
fn files_saved_while_a_job_is_paused_survive_resume_and_rm() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        r#"node [shape=parallelogram]; gate [shape=hexagon]
        first [script="touch $FORKCAST_ARTIFACTS/first"]; last [script="touch $FORKCAST_ARTIFACTS/last"]
        start -> first -> gate; gate -> last [label=Go]; last -> exit"#,
    );
    run_in_project(&project, "run p.dot --logs-root job").assert_exit_code(3);
    project.write_file("job/artifacts/mine", DECOY).write_file("job/snapshots/mine", DECOY);
    run_in_project(&project, "answer job go").assert_exit_code(0);
    run_in_project(&project, "resume job").assert_exit_code(0);
    run_in_project(&project, "rm job").assert_exit_code(0);
    assert_eq!(list_tree(&project, "job"), "job job/artifacts job/artifacts/mine job/snapshots job/snapshots/mine\n");
}

#[test]
fn rm_deletes_a_twins_read_only_directories() {
    let project = create_script_project("mkdir -p cache/module; touch cache/module/file; chmod -R a-w cache", ONE_TWIN);
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root job")).assert_exit_code(0);
    run_unprivileged(&project, "rm job").assert_exit_code(0);
    assert!(!project.get_path("job").exists());
}
