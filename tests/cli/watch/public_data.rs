//! Third-party traffic and labelled questions, from the directory that `FORKCAST_DATA` names.

use std::path::PathBuf;

use super::{
    redis::{add_stream_entries, format_watch_command, wait_until_read},
    *,
};
use crate::support::redis::RedisServer;

fn get_data_path(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FORKCAST_DATA").expect("FORKCAST_DATA is set")).join(path)
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn captured_traffic_forks_once_even_when_delivered_twice() {
    let capture: Value =
        serde_json::from_slice(&fs::read(get_data_path("conversations/dt-chat/redis-capture.json")).unwrap()).unwrap();
    let (project, redis) =
        (create_watch_project(echo_request, "max_forks_per_conversation = 0", ""), RedisServer::start_server(""));
    let watch = project.spawn_cli(&format_watch_command(&redis));
    for stream in ["tp_channel", "msg_channel", "msg_channel", "tp_channel"] {
        add_stream_entries(
            &redis,
            stream,
            &capture[stream].as_array().unwrap().iter().map(Value::to_string).collect::<Vec<_>>(),
        );
    }
    wait_for_scored_runs(&project, 2);
    wait_until_read(&redis);
    let result = interrupt_watch(watch);
    assert_eq!(get_fork_names(&result), ["b8311c69-2433-43ab-8c7a-1fa558e07ac7@6"]);
    assert!(!get_notes(&result).contains("malformed"), "{}", get_notes(&result));
    assert!(
        find_request_history(&project, "CUSTOMER5")
            .ends_with(&["BOT0", "CUSTOMER1", "BOT2", "CUSTOMER3", "BOT4", "CUSTOMER5"].map(String::from))
    );
}

#[cfg(feature = "embedded")]
#[test]
#[ignore = "needs FORKCAST_DATA, and downloads the embedding model"]
fn embeddings_reach_80_percent_accuracy_with_ten_examples_per_label() {
    let read_rows = |name| {
        csv::Reader::from_path(get_data_path(name)).unwrap().into_deserialize::<(String, String)>().map(Result::unwrap)
    };
    let mut examples = std::collections::BTreeMap::<String, Vec<String>>::new();
    read_rows("intents/train.csv").for_each(|(text, label)| examples.entry(label).or_default().push(text));
    let catalogue: Value =
        examples.iter().map(|(label, texts)| json!({"label": label, "examples": texts[..10]})).collect();
    let questions: Vec<_> = read_rows("intents/test.csv").step_by(4).collect();

    // Every label is a trigger, so the one conversation forks and its labels are in the journal.
    let triggers: String = examples.keys().map(|label| format!("[[triggers]]\ntouchpoint = \"{label}\"\n")).collect();
    let project =
        create_watch_project(echo_request, "", &format!("{triggers}[classifier]\nuser_catalogue = \"labels.json\""));
    let messages: Value = questions.iter().map(|(text, _)| json!({"role": "user", "content": text})).collect();
    project
        .write_file("labels.json", &catalogue.to_string())
        .write_file("chats.json", &json!({"messages": messages}).to_string());
    project.run_json("fork chats.json --twins twins.toml", 0);

    let labelled = open_last_job(&project)
        .unwrap()
        .read_fork(forkcast_journal::RunId(0))
        .unwrap()
        .conversation
        .unwrap()
        .source
        .messages
        .clone();
    let correct_count = labelled
        .iter()
        .zip(&questions)
        .filter(|(entry, (_, label))| entry.touchpoint.as_deref() == Some(label))
        .count();
    println!("{correct_count} of {} are right", questions.len());
    assert!(correct_count * 5 >= questions.len() * 4);
}
