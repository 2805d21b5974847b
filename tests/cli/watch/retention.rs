//! What a long-running watch retains, and what expires.

use forkcast_ingest::{POSTED_FILE, PostError, append_posted_lines};

use super::*;

/// Runs a watch with `input` on stdin, retaining 1 MiB of the source.
fn run_watch(project: &TestProject, input: &str) -> ProcessOutput {
    let stdin = project.get_external_path("stdin");
    fs::write(&stdin, input).unwrap();
    let mut command = project.build_command(&format!("{WATCH_STDIN_COMMAND} --logs-root job --json"));
    command.env("FORKCAST_KEEP_MIB", "1").stdin(fs::File::open(&stdin).unwrap());
    ProcessOutput::from(command.output().unwrap()).assert_exit_code(0)
}

/// Generates about `kib` KiB of conversations that never fork.
fn generate_non_forking_conversations(name: &str, kib: usize) -> String {
    join_lines(
        &(0..kib)
            .map(|number| format_message_payload(&format!("{name}{number}-"), 0, &"Fine. ".repeat(150)))
            .collect::<Vec<_>>(),
    )
}

#[test]
fn a_corrupt_read_model_is_rebuilt_and_unforked_messages_expire() {
    let project = create_watch_project(echo_request, "", "");
    let (feed, stream) = (|input: &str| run_watch(&project, input), project.get_path("job/stream"));
    let openings = ["a", "b", "c", "old"].map(|id| format_message_payload(id, 0, &format!("Person {id}")));
    feed(
        &(join_lines(&openings)
            + &join_lines(&[format_touchpoint_payload("never")])
            + &generate_non_forking_conversations("x", 100)),
    );

    let intact = feed(&join_lines(&[format_touchpoint_payload("a0")]));
    assert!(!intact.stderr.contains("rebuilding"), "{}", intact.stderr);
    fs::remove_dir_all(stream.join("index")).unwrap();
    feed(&join_lines(&[format_touchpoint_payload("b0")])).assert_output_contains(&["rebuilding"]);
    let corrupt_bytes: Vec<u8> = fs::read(stream.join("index/db")).unwrap().iter().map(|byte| byte ^ 0x55).collect();
    fs::write(stream.join("index/db"), corrupt_bytes).unwrap();
    fs::write(stream.join("checkpoint.json"), "{").unwrap();
    assert_eq!(
        get_fork_names(
            &feed(&join_lines(&[format_touchpoint_payload("c0")])).assert_output_contains(&["rebuilding"]).parse_json()
        ),
        ["a@1", "b@1", "c@1"]
    );

    feed(&generate_non_forking_conversations("y", 1500));
    let result = feed(&join_lines(&[format_touchpoint_payload("old0")])).parse_json();
    assert_eq!(get_fork_names(&result).len(), 3);
    assert_contains(get_notes(&result), &["1 trigger(s) wait for their message, and 1 expired"]);
    assert_eq!(project.run_shell("grep -Rl 'Person old' job | wc -l").trim(), "0");
    assert!(!project.read_file("job/journal.jsonl").contains("Fine."));
}

#[test]
fn a_conversation_whose_first_messages_expired_forks_once_at_each_trigger() {
    let project =
        create_watch_project(echo_request, "max_forks_per_conversation = 0", "[[triggers]]\npattern = \"^Person\"");
    let format_turn = |number, text| {
        format_message_payload("named", number, text)
            + "\n"
            + &format_row("unnamed", ["user", "assistant"][number % 2], text)
    };
    run_watch(
        &project,
        &(format_turn(0, "Hello") + &format_turn(1, "Hi") + &generate_non_forking_conversations("x", 600)),
    );
    run_watch(&project, &(format_turn(2, "Person 1") + &format_turn(3, "No")));
    run_watch(&project, &generate_non_forking_conversations("y", 600));
    assert_eq!(project.run_shell("grep -Rl Hello job/stream | wc -l").trim(), "0");

    let result = run_watch(&project, &format_turn(4, "Person 2")).parse_json();
    assert_eq!(get_fork_names(&result), ["named@3", "unnamed@3", "named@5", "unnamed@5"]);
    let last = project.server.get_requests().pop().unwrap();
    assert_eq!(
        Vec::from_iter(last.messages.iter().map(|message| &message.text)),
        ["Hello", "Hi", "Person 1", "No", "Person 2"]
    );
}

#[test]
fn posted_messages_are_removed_from_their_file_once_read_and_none_is_lost() {
    let project = create_watch_project(echo_request, "", "[[triggers]]\npattern = \"^Person\"");
    let (file, dir) = (project.get_path("job").join(POSTED_FILE), JobDir::from_path(project.get_path("job")));
    assert!(matches!(append_posted_lines(&dir, ""), Err(PostError::Unsupported)));
    dir.create_job().unwrap();
    project.write_file(&format!("job/{POSTED_FILE}"), "");
    let line = format!("watch --twins twins.toml --logs-root job --source job/{POSTED_FILE}");
    let wait_until_empty = || wait_until("the file to be emptied", || file.metadata().unwrap().len() == 0);

    let watch = project.spawn_cli(&line);
    append_posted_lines(&dir, &(format_row("a", "user", "Hello") + &format_row("a", "assistant", "Hi"))).unwrap();
    wait_until_empty();
    (0..100).for_each(|number| {
        append_posted_lines(&dir, &generate_non_forking_conversations(&format!("x{number}-"), 10)).unwrap()
    });
    wait_until_empty();
    watch.kill_process();
    append_posted_lines(&dir, &format_row("a", "user", "Person A")).unwrap();
    let watch = project.spawn_cli(&line);
    wait_for_scored_runs(&project, 2);
    assert_contains(get_notes(&interrupt_watch(watch)), &["1003 entries read"]);
    assert_eq!(find_request_history(&project, "Person A"), ["Hello", "Hi", "Person A"]);

    fs::File::options().write(true).open(&file).unwrap().set_len(2 << 30).unwrap();
    assert!(matches!(append_posted_lines(&dir, ""), Err(PostError::BacklogFull(2048))));
}
