//! A recorded program's standard input.

use super::*;

/// Answers each line, and asks again after a reply of the model `large`.
const CHAT: &str = "assert sys.stdin.isatty()\n\
    while (line := input('> ')) != 'quit':\n    print(reply := run_agent(line))\n    if 'large' in reply: input('sure? ')";

/// Runs `line` on a terminal, types each of `lines` at a prompt, and returns what the terminal showed.
#[track_caller]
fn run_on_terminal(project: &TestProject, line: &str, lines: &[&str], code: i32) -> String {
    let mut command = project.build_program_command("python3");
    command.args(["-S", "-c", include_str!("terminal.py"), &json!(lines).to_string(), env!("CARGO_BIN_EXE_forkcast")]);
    ProcessOutput::from(command.args(line.split(' ')).output().unwrap()).assert_exit_code(code).stdout
}

#[test]
fn typed_input_is_recorded_and_fed_to_a_resume_a_replay_and_twins() {
    let project = create_project(|request| MockResponse::from_text(format!("{} read", request.model)));
    write_program(&project, "chat.py", CHAT);
    let record = "record --logs-root ../recording --budget-turns 1 -- python3 -S chat.py";
    assert_contains(&run_on_terminal(&project, record, &["one\n", "two\n"], 3), &["small read"]);
    // The first two prompts are those of the recorded lines.
    let shown = run_on_terminal(&project, "resume ../recording --budget-turns 9", &["", "", "quit\n"], 0);
    assert_eq!(shown.matches("small read").count(), 2, "{shown}");
    assert_eq!(project.get_prompts(), ["one", "two"]);

    let expected = "> small read\n> small read\n> ";
    let replay = run_program_json(&project, "record --replay ../recording -- python3 -S chat.py", 0);
    assert_eq!(list_outputs(&replay), [expected]);
    let result = project.run_json("fork ../recording --at 2 --twins twins.toml", 0);
    assert_eq!(list_outputs(&result)[0], expected);
    assert_eq!(list_run_fields(&result, "fault"), json!([null, "program"]));
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["typed during the recording"]);
    assert_contains(result["runs"][1]["notes"].as_str().unwrap(), &["more standard input than was recorded"]);
}

#[test]
fn a_twin_gets_piped_input_that_is_not_utf8_unchanged() {
    let project = create_project(|request| MockResponse::from_text(request.get_last_text()));
    write_program(&project, "piped.py", "run_agent('task'); print(sys.stdin.buffer.read().hex())");
    project.write_file("twins.toml", "[twins.a]\n");
    // Latin-1 text, the UTF-8 of the code point that escapes 0xE9, and an incomplete character.
    std::fs::write(project.get_external_path("input"), b"caf\xe9 \xf4\x8f\xbf\xa9\xc3").unwrap();
    let mut command = project.build_command("record -- python3 -S piped.py");
    command.stdin(std::fs::File::open(project.get_external_path("input")).unwrap());
    ProcessOutput::from(command.output().unwrap()).assert_exit_code(0);
    assert_eq!(list_outputs(&project.run_json("fork last --at 1 --twins twins.toml", 0)), ["636166e920f48fbfa9c3"]);
}

#[test]
fn piped_input_that_the_program_has_yet_to_read_is_recorded_for_a_resume_and_twins() {
    let project = create_project(|request| MockResponse::from_text(request.get_last_text()));
    write_program(&project, "piped.py", "print(run_agent(input()), run_agent('next'), len(sys.stdin.read()))");
    project.write_file("../input", &format!("tâche 7\n{}", "é".repeat(200_000)));
    let mut command = project.build_command("record --budget-turns 1 -- python3 -S piped.py");
    command.stdin(std::fs::File::open(project.get_external_path("input")).unwrap());
    ProcessOutput::from(command.output().unwrap()).assert_exit_code(3);
    let expected = "tâche 7 next 200000";
    assert_eq!(list_outputs(&project.run_json("resume --budget-turns 9", 0)), [expected]);
    assert_eq!(list_outputs(&project.run_json("fork last --at 2 --twins twins.toml", 0)), [expected; 2]);
}
