//! What `resume` of a recording does to the user's files.

use super::*;

/// Fails unless both of its changes are undone before it starts again.
const PROGRAM: &str = "os.remove('inbox/task.txt'); open('output/report', 'x'); print(run_agent('task'))";

fn write_files(project: &TestProject) {
    project.write_file("inbox/task.txt", "").write_file("notes.txt", "mine").write_file("drafts/old.txt", "");
    project.run_shell("mkdir output");
    write_program(project, "program.py", PROGRAM);
}

fn assert_user_changes_are_kept(project: &TestProject) {
    assert_eq!([project.read_file("ledger.txt"), project.read_file("renamed.txt")], ["start small1 small2 ", "mine"]);
    assert!(!project.get_path("notes.txt").exists() && !project.get_path("drafts").exists());
}

#[test]
fn each_resume_and_each_twin_keeps_what_the_user_renamed_or_deleted() {
    let project = create_project(call_tool_twice);
    write_files(&project);
    project.run_cli("record --budget-turns 1 -- python3 -S program.py").assert_exit_code(3);
    project.run_shell("sleep 0.1 && mv notes.txt renamed.txt && rm -r drafts && touch inbox/later.txt");
    project.run_json("resume --budget-turns 2", 3);
    project.run_json("resume --budget-turns 9", 0);
    assert_user_changes_are_kept(&project);

    project.write_file("twins.toml", "[twins.a]\n[scores.files]\ncommand = \"test -e renamed.txt -a ! -e drafts\"\n");
    assert_eq!(project.run_json("fork last --at 3 --twins twins.toml", 0)["runs"][0]["scores"]["files"], 1.0);
}

#[test]
fn a_resume_after_a_kill_restores_only_what_the_program_deleted() {
    let project = create_project(|request| match request.index {
        1 => MockResponse::new_hanging(),
        _ => call_tool_twice(request),
    });
    write_files(&project);
    let process = RunningProcess::start_command(&mut project.build_command("record -- python3 -S program.py"));
    project.server.wait_for_requests(2);
    process.kill_process();
    project.run_shell("sleep 0.3 && mv notes.txt renamed.txt && rm -r drafts");
    project.run_cli("resume").assert_exit_code(0).assert_output_contains(&["stay deleted", "notes.txt"]);
    assert_user_changes_are_kept(&project);
}
