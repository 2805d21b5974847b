//! The commands that inspect and control jobs, and that validate files.

use crate::support::*;

#[test]
fn validate_reports_the_source_location_and_strict_fails_on_warnings() {
    let project = TestProject::new(echo_request);
    project
        .write_pipeline(&build_node_chain(1))
        .write_file("twins.toml", "[twins.a]")
        .run_cli("validate p.dot twins.toml forkcast.toml --strict")
        .assert_exit_code(0);
    project
        .write_pipeline(&format!("orphan [prompt=x]\n{}", build_node_chain(1)))
        .run_cli("validate p.dot")
        .assert_exit_code(0)
        .assert_output_contains(&["p.dot:3", "orphan"]);
    assert_eq!(project.run_json("validate p.dot --strict", 2)["files"][0]["diagnostics"][0]["node"], "orphan");
    project.run_cli("validate nowhere/forkcast.toml").assert_exit_code(2);
    project
        .write_file("twins.toml", "[twins.a]\nmodle = \"x\"")
        .run_cli("validate twins.toml")
        .assert_exit_code(2)
        .assert_output_contains(&["modle", "`model`"]);
}

#[test]
fn jobs_are_found_by_id_prefix_and_directory_and_git_ignores_them() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(1)).run_shell("git init -q; git add -A");
    let initial_status = project.run_shell("git status --porcelain");
    let ids = ["", "--logs-root elsewhere"]
        .map(|flags| project.run_json(&format!("run p.dot {flags}"), 0)["job"].as_str().unwrap().to_owned());
    assert_eq!(project.run_shell("git status --porcelain"), initial_status);
    for (name, id) in
        [(&ids[0][..ids[0].len() - 2], &ids[0]), ("last", &ids[1]), ("elsewhere", &ids[1]), (&ids[1], &ids[1])]
    {
        assert_eq!(project.run_json(&format!("show {name}"), 0)["job"], **id);
    }
    project.run_cli("show 2").assert_exit_code(2).assert_output_contains(&["2 jobs begin with"]);
    project
        .run_cli("run p.dot --logs-root elsewhere")
        .assert_exit_code(2)
        .assert_output_contains(&["already holds a job"]);
    project.run_cli("rm last").assert_exit_code(0);
    assert!(!project.get_path("elsewhere").exists());
    assert_eq!(project.run_json("ls", 0)["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn rm_preserves_a_directory_that_contains_user_files() {
    let project = TestProject::new(echo_request);
    project
        .write_file("notes/mine.txt", "mine")
        .write_pipeline(&build_node_chain(1))
        .run_json("run p.dot --logs-root notes", 0);
    project.run_cli("rm notes").assert_exit_code(0);
    assert_eq!(project.read_file("notes/mine.txt"), "mine");
}

#[test]
fn the_workspace_need_not_be_the_current_directory() {
    let project = TestProject::new(echo_request);
    project.write_file("site/.keep", "").write_file("flows/ask.md", "TASK from-file");
    project.write_file("flows/p.dot", r#"digraph { start -> ask -> mark -> exit; ask [prompt="@ask.md"]; mark [shape=parallelogram, script="touch here"] }"#);
    project.run_json("run flows/p.dot --cwd site", 0);
    assert!(project.get_path("site/here").exists());
    project.find_request("TASK from-file");
}

#[test]
fn cancel_stops_a_live_job_which_can_still_be_resumed() {
    let project =
        TestProject::new(
            |request| if request.index == 0 { MockResponse::new_hanging() } else { echo_request(request) },
        );
    let running = project.write_pipeline(&build_node_chain(1)).spawn_cli("run p.dot");
    project.server.wait_for_requests(1);
    project.run_cli("rm last").assert_exit_code(2).assert_output_contains(&["another process"]);
    assert_eq!(project.run_json("cancel last", 0)["status"], "cancelled");
    assert_eq!(running.wait_for_exit().assert_exit_code(3).parse_json()["status"], "cancelled");
    project.run_json("resume last", 0);
}

#[test]
fn terminal_escapes_are_removed_and_node_names_cannot_overwrite_job_files() {
    let project = TestProject::new(|_| MockResponse::from_text("\u{1b}]0;title\u{7}hello"));
    project.write_pipeline(r#"start -> snapshots -> "journal.jsonl" -> exit"#);
    assert!(!project.run_cli("run p.dot --logs-root deep/job").assert_exit_code(0).stdout.contains('\u{1b}'));
    assert_eq!(get_path(&project.run_json("show deep/job", 0)), "start snapshots journal.jsonl exit");
}

#[test]
fn graph_draws_a_file_or_a_job_and_completions_name_the_commands() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(r#"a [label="<b> & co"]; start -> a -> exit"#).run_json("run p.dot --dry-run", 0);
    let svg = project
        .run_cli("graph p.dot")
        .assert_exit_code(0)
        .assert_output_contains(&["<svg", "&lt;b&gt; &amp; co"])
        .stdout;
    assert_eq!(project.run_cli("graph last").assert_exit_code(0).stdout, svg);
    project.run_cli("completions bash").assert_exit_code(0).assert_output_contains(&["resume", "--budget-tokens"]);
}

#[test]
fn a_closed_or_full_stdout_does_not_hide_the_jobs_exit_status() {
    let project = TestProject::new(echo_request);
    let get_exit_code = |line: &str, stdout: std::process::Stdio| {
        project.build_command(line).stdout(stdout).output().unwrap().status.code()
    };
    let create_closed_pipe = || std::io::pipe().unwrap().1.into();
    project.write_pipeline("fails [shape=parallelogram, script=false]; start -> fails -> exit");
    assert_eq!(get_exit_code("run p.dot --json", create_closed_pipe()), Some(1));
    assert_eq!(get_exit_code("validate missing.dot", create_closed_pipe()), Some(2));

    project.write_pipeline(&build_node_chain(100));
    assert_eq!(get_exit_code("run p.dot", std::fs::File::create("/dev/full").unwrap().into()), Some(1));
    for line in ["logs last", "export last --format csv", "export last --format event-log"] {
        assert_eq!(get_exit_code(line, create_closed_pipe()), Some(0), "{line}");
    }
    project.run_cli("logs last --run mian").assert_exit_code(2).assert_output_contains(&["Its twins are main"]);
}

#[test]
fn report_writes_a_self_contained_page_and_never_overwrites_the_journal() {
    let project = TestProject::new(|request| MockResponse::from_text(format!("<script>{}</script>", request.model)));
    project.write_pipeline(&build_node_chain(1)).run_json("run p.dot", 0);
    project.write_file(
        "twins.toml",
        "repeats = 4\n[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n[scores.big]\nmatches = \"large\"\n",
    );
    let result = project.run_json("fork last --at n1 --twins twins.toml --logs-root job", 0);
    assert_eq!(project.run_json("report last --html page.html", 0)["comparison"], result["comparison"]);
    let page = project.read_file("page.html");
    assert_contains(&page, &["large is better than small on big.", "&lt;script&gt;large"]);
    assert!(
        !["<script", "<link", "src=", "href="].iter().any(|external_reference| page.contains(external_reference)),
        "{page}"
    );

    project.run_cli("report job --html job/journal.jsonl").assert_exit_code(2).assert_output_contains(&["own journal"]);
    project
        .run_cli("report job --html nowhere/page.html")
        .assert_exit_code(2)
        .assert_output_contains(&["cannot write nowhere/page.html"]);
}

#[test]
fn twins_at_a_gate_are_distinguished_and_an_answered_question_is_hidden() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        "gate [shape=hexagon]; n [prompt=x]; start -> gate; gate -> n [label=Yes]; gate -> exit [label=No]; n -> exit",
    );
    project.run_json("run p.dot --on-human-gate auto-approve", 0);
    project.write_file("twins.toml", "[twins.a]\n[twins.b]\n[scores.any]\nmatches = \".\"\n");
    project.run_cli("fork last --at gate --twins twins.toml").assert_exit_code(3).assert_output_contains(&[
        "There is no verdict until",
        "2 questions wait",
        "-0 asks",
    ]);
    project.run_cli("answer last no --run b-0").assert_exit_code(0).assert_output_contains(&["in b-0"]);
    assert_eq!(project.run_json("show last", 0)["questions"][0]["run"], "a-0");
    project.run_cli("answer last yes").assert_exit_code(0);
    project
        .run_cli("answer last no")
        .assert_exit_code(2)
        .assert_output_contains(&["already answered. To change an answer"]);
    let answered = project.run_json("show last", 0);
    assert_eq!(
        (&answered["questions"], &answered["notes"]),
        (&Value::Null, &json!("every question has its answer, which a resume will take"))
    );
    assert_eq!(get_path(&project.run_json("resume last", 0)), "start gate n exit");
}

#[test]
fn the_console_names_each_twin_and_each_gate_gets_its_full_timeout() {
    use std::io::Write;
    let project = TestProject::new(echo_request);
    project.write_pipeline(
        "gate [shape=hexagon, timeout=\"3s\", human.default_choice=exit]; n [prompt=x]\n\
         start -> gate; gate -> n [label=Yes]; gate -> exit [label=No]; n -> exit",
    );
    project.write_file("twins.toml", "[twins.a]\n[twins.b]\n").write_file("cases.jsonl", "{\"id\": 1}");
    let mut command =
        project.build_command("experiment p.dot --cases cases.jsonl --twins twins.toml --on-human-gate console --json");
    let mut running = RunningProcess::start_command(command.stdin(std::process::Stdio::piped()));
    wait_until("the second question", || running.read_output()[1].matches("[?]").count() == 2);
    running.get_child().stdin.take().unwrap().write_all(b"yes\n").unwrap();
    running.wait_for_exit().assert_exit_code(0).assert_output_contains(&["by a-0", "by b-0", "no longer pending"]);
    assert_eq!(project.server.get_stats().requests, 1, "one gate timed out, and the other was answered");
}
