//! Forks at model turns, their storage, and the transcript that score commands get.

use std::sync::Arc;

use forkcast_actors::{Brief, NewJob};
use forkcast_config::{Trigger, TwinsFile};
use forkcast_engine::{build_probe_fork, build_replay_fork};
use forkcast_journal::{JobDir, JobSpec, JournalWriter, StoredJob};
use forkcast_services::Options;

use super::*;

fn create_project(twins: &str) -> TestProject {
    let project = TestProject::new(|request| match &*request.model {
        "user" => MockResponse::from_text("[END]"),
        "judge" => MockResponse::from_text(r#"{"score": 1}"#),
        _ => MockResponse::from_text("Anything else?"),
    });
    project
        .write_file("chats.jsonl", &build_conversation("c1").to_string())
        .write_file("twins.toml", &format!("[twins.a]\n{twins}"));
    project
}

#[test]
fn a_fork_at_a_turn_shares_exactly_the_earlier_messages() {
    let history = [
        "User: How long do I have to return order c1?",
        "calls: find_order",
        "Tool: delivered on Monday",
        "Assistant: It was delivered.",
        "User: Get me a person.",
        "calls: transfer",
        "Tool: you are third in line",
    ];
    let at_call = "[[triggers]]\ntool = 'transfer'\nat = 'call'\n";
    let cases = [
        ("--at 2", format!("{at_call}[user]\nmodel = 'lab/user'"), 3, "user_done"),
        ("--at 4", "[user]\nmodel = 'lab/user'".into(), 7, "completed"),
        ("--at 4", "[user]\nmodel = 'lab/user'\npersona = 'Brisk.'".into(), 7, "user_done"),
        ("", at_call.into(), 5, "completed"),
        ("", format!("{at_call}rewind = 1\n[user]\nmodel = 'lab/user'\npersona = 'Brisk.'"), 3, "user_done"),
    ];
    for (index, (flags, settings, shared_count, stop)) in cases.into_iter().enumerate() {
        let project = set_protocol(PROTOCOLS[index % 2], create_project(&settings));
        let result = project.run_json(&format!("{FORK_COMMAND} {flags}"), 0);
        assert_eq!(result["runs"][0]["stop"], stop, "{flags} {settings}");
        let requests = get_model_requests(&project, "small");
        assert_eq!((format_message_lines(&requests[0]), requests.len()), (to_strings(&history[..shared_count]), 1));
        assert_eq!(get_model_requests(&project, "user").is_empty(), stop == "completed");
    }
}

fn to_strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

#[test]
fn a_fork_inside_a_reply_keeps_its_start_for_the_user_and_injects_passages() {
    let project = create_project("knowledge = ['help']\n[user]\nmodel = 'lab/user'\npersona = 'Brisk.'");
    let mut conversation = build_conversation("c1");
    conversation["messages"][2]["content"] = json!("Let me look.");
    project.write_file("chats.jsonl", &conversation.to_string());
    project.write_file("help/returns.md", "You can return an order within 45 days.");
    project.run_json(&format!("{FORK_COMMAND} --at 2"), 0);
    assert_contains(get_model_requests(&project, "small")[0].get_last_text(), &["45 days", "return order c1"]);
    assert_eq!(get_model_requests(&project, "user")[0].get_last_text(), "Let me look.\n\nAnything else?");
}

#[test]
fn an_opening_greeting_is_the_first_turn() {
    let project = set_protocol("anthropic", create_project(""));
    let conversation = json!({"id": "c1", "messages": [{"role": "assistant", "content": "Welcome!"}]});
    project.write_file("chats.jsonl", &conversation.to_string()).run_json(&format!("{FORK_COMMAND} --at 1"), 0);
    assert_contains(get_model_requests(&project, "small")[0].get_last_text(), &["You write first"]);
    project.run_cli("report last --html report.html").assert_exit_code(0);
}

#[test]
fn a_missing_or_unusable_fork_point_is_explained() {
    let project = create_project("");
    project.write_file("chats.jsonl", &project.read_file("chats.jsonl").replace("touchpoint", "other"));
    let cases = [
        ("", "pass `--at N`"),
        ("--at 5", "has 5 model turns"),
        ("--at 0", "number of a model turn"),
        ("--at refund", "number of a model turn"),
    ];
    for (flags, expected) in cases {
        let output = project.run_cli(&format!("{FORK_COMMAND} {flags}")).assert_exit_code(2);
        assert!(!output.assert_output_contains(&[expected]).stderr.contains("HUMANO"));
    }
    let plan = project.run_json("plan chats.jsonl --twins twins.toml --at 2", 0);
    assert_eq!(plan["cuts"][0]["shared_messages"], 3);
}

fn build_long_conversation(exchange_count: usize) -> Value {
    let messages = (0..exchange_count).flat_map(|index| {
        ["user", "assistant"].map(|role| json!({"role": role, "content": format!("Message {index} of the {role}.{}", format!(" {role}{index}").repeat(20))}))
    });
    json!({"id": "long", "messages": Value::from_iter(messages)})
}

#[test]
fn storage_grows_linearly_with_a_conversation_that_forks_at_every_turn() {
    let settings =
        "[[triggers]]\npattern = '.'\n[user]\nmodel = 'lab/user'\n[scores.ok]\njudge = 'OK?'\nmodel = 'lab/judge'";
    let [short_bytes, long_bytes] = [6, 60].map(|exchange_count| {
        let project = create_project(settings);
        project
            .write_file("twins.toml", &format!("max_forks_per_conversation = 0\n{}", project.read_file("twins.toml")))
            .write_file("chats.jsonl", &build_long_conversation(exchange_count).to_string())
            .run_json(&format!("{FORK_COMMAND} --logs-root job"), 0);
        let lengths = get_model_requests(&project, "small").into_iter().map(|request| request.messages.len());
        assert_eq!(lengths.sum::<usize>(), exchange_count * exchange_count);
        let judge_requests = get_model_requests(&project, "judge");
        assert!(judge_requests.iter().all(|request| request.get_last_text().contains("Message 0 of the user")));
        project.run_shell("find job -type f -exec cat {} + | wc -c").trim().parse::<usize>().unwrap()
    });
    assert!(long_bytes <= 12 * short_bytes, "{short_bytes} bytes, then {long_bytes}");
}

/// Builds the job that forks `chats.jsonl` at its first turn.
fn build_job(project: &TestProject) -> NewJob {
    let mut twins = TwinsFile::load_file(&project.get_path("twins.toml")).unwrap();
    twins.triggers = vec![Trigger::from_turn(1)];
    let brief = Brief { project: project.get_path(""), ..Brief::default() };
    let paths = [project.get_path("chats.jsonl")];
    NewJob::from_transcripts(&paths, twins, &brief, &Options::default(), |error| panic!("{error}")).unwrap()
}

#[test]
fn forks_of_a_growing_conversation_read_back_whole() {
    let project = create_project("");
    let job = build_job(project.write_file("chats.jsonl", &build_long_conversation(20).to_string()));
    let whole = &job.forks[0].conversation.as_ref().unwrap().source;
    let sources = [4, 10, 10, 40, 6, 40].map(|message_count| {
        let mut source = Arc::unwrap_or_clone(whole.clone());
        source.messages.truncate(message_count);
        source.messages[3].touchpoint = (message_count == 6).then(|| "late label".into());
        Arc::new(source)
    });
    let directory = JobDir::from_path(project.get_path("job"));
    directory.create_job().unwrap();
    let forks = sources.iter().map(build_replay_fork).collect();
    JournalWriter::create_journal(&directory, JobSpec { twins: job.spec.twins.clone(), ..job.spec }, forks).unwrap();

    let stored = StoredJob::open_job(directory).unwrap();
    let read_source = |offset| stored.reader.read_fork(offset).unwrap().conversation.unwrap().source;
    assert_eq!(Vec::from_iter(stored.state.forks.iter().map(|fork| read_source(fork.offset))), sources);
    assert_eq!(project.read_file("job/journal.jsonl").matches("Message 0 of the user").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn probe_and_replay_forks_are_scored_on_the_whole_conversation() {
    let project = create_project("[scores.looked]\ncalled = 'find_order'\n[scores.said]\nmatches = 'AFTERWARDS'");
    project.write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("api_key_env = \"LAB_KEY\"\n", ""));
    let mut job = build_job(&project);
    let source = job.forks[0].conversation.as_ref().unwrap().source.clone();
    assert!(build_probe_fork(&source, 5, &job.spec.twins).is_none());
    job.forks = vec![build_replay_fork(&source), build_probe_fork(&source, 3, &job.spec.twins).unwrap()];
    job.start(Options::default()).await.unwrap().wait().await.unwrap();

    let scores = collect_run_field(&project.run_json("show last", 0), "/scores");
    assert_eq!(scores, json!([{"looked": 1.0, "said": 1.0}, {"looked": 1.0, "said": 0.0}]));
    assert_eq!(project.server.get_stats().requests, 1);
}

#[test]
fn a_score_command_gets_the_runs_name_and_messages() {
    let project = create_project("");
    let score = format!(
        "[scores.saved]\ncommand = '[[ $FORKCAST_TRANSCRIPT != $PWD/* ]] && cp $FORKCAST_TRANSCRIPT {}/$FORKCAST_RUN.json'",
        project.get_path("").display()
    );
    project.append_file("twins.toml", &score).write_pipeline("draft [prompt=\"TASK draft\"]\nstart -> draft -> exit");
    let read_messages = || serde_json::from_str::<Vec<Value>>(&project.read_file("a-0.json")).unwrap();
    let reply = json!({"role": "assistant", "content": "Anything else?"});

    project.run_json(&format!("{FORK_COMMAND} --at 4"), 0);
    let messages = read_messages();
    assert!(messages[..7].iter().all(|message| message["shared"] == true));
    assert_eq!((&messages[6]["content"], &messages[7..]), (&json!("you are third in line"), &[reply.clone()][..]));

    project.write_file("cases.jsonl", r#"{"id": "one"}"#);
    project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml", 0);
    let messages = read_messages();
    assert_contains(messages[0]["content"].as_str().unwrap(), &["TASK draft"]);
    assert_eq!(messages[1..], [reply]);
    project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --replay last", 0);
}
