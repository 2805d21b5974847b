//! Public files that other tools wrote, under `FORKCAST_DATA`.

use std::path::PathBuf;

use forkcast_config::ImportSettings;
use forkcast_core::Message;
use forkcast_transcript::{Conversation, build_history, read_conversations};

use crate::parse_import;

/// For each sample: the start of its path, its format, its shape, and the end of its last message.
///
/// A shape has `S` for a system prompt, the number of tool definitions, and then `U` for a user's message, `A` and a
/// `c` for each call for a reply, and `T` for a result that was recorded, or `?` for one that was not.
#[rustfmt::skip]
const SAMPLES: [(&str, &str, &str, &str); 25] = [
    ("atif/openhands", "atif", "S6 U Ac T Ac ?", "No result was recorded."),
    ("atif/terminus_2_hello-world-context-summarization-linear-history.trajectory.json", "atif", "0 U A U A U A U U A U A U A U A U A U", "New Terminal Output:"),
    ("claude-code/claude-code-with", "claude-code", "0 U Ac T A", ""),
    ("claude-code/compaction", "claude-code", "0 U A U A", ""),
    ("claude-code/tool_call", "claude-code", "0 U Ac T A", ""),
    ("codex/", "codex", "S0 U U Accc T T T Acc T T Ac T Acc T T A", ""),
    ("inspect/2025", "inspect", "1 U A", ""),
    ("inspect/log", "inspect", "2 U Ac T Ac T Ac T Ac T Ac T A", "done"),
    ("langfuse/langgraph", "langfuse", "1 U U Ac T A", ""),
    ("langfuse/microsoft", "langfuse", "S1 U Ac T A", "around 23°C."),
    ("langfuse/openai", "langfuse", "S1 U Ac T A", ""),
    ("langsmith/langsmith_js", "langsmith", "0 U A", "assist you today?"),
    ("langsmith/langsmith_py", "langsmith", "0 U A", "assist you today?"),
    ("mini-swe-agent/github", "generic", "S0 U A U A U A U A U A U A U A U A U A U A U", ""),
    ("mini-swe-agent/local", "generic", "S0 U A U A", ""),
    ("openai-responses/test_agent", "api-log", "S1 U Ac T A", ""),
    ("openai-responses/test_openai_responses_model", "api-log", "1 U Ac T A", ""),
    ("openai-responses/test_openai_responses_thinking", "api-log", "S1 U Ac T A", ""),
    ("openinference/claude", "openinference", "0 U Acc T T Ac T A", ""),
    ("openinference/openai", "openinference", "S2 U Ac T A", ""),
    ("otel-genai/openai", "otel-genai", "S2 U Ac T Ac T A", ""),
    ("otel-genai/pydantic", "otel-genai", "S1 U Ac T A", ""),
    ("otel-genai/tempo", "otel-genai", "S10 U Ac T A", ""),
    ("swe-agent/6e44b9", "swe-agent", "S0 U Ac T Ac T Ac T Ac T", ""),
    ("swe-agent/function", "swe-agent", "S0 U Ac T Ac T Ac T Ac T Ac T", ""),
];

fn get_data_path(relative_path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FORKCAST_DATA").expect("FORKCAST_DATA names the public data")).join(relative_path)
}

fn format_shape(conversation: &Conversation) -> String {
    let mut shape = format!("{}{}", if conversation.system.is_some() { "S" } else { "" }, conversation.tools.len());
    for message in build_history(&conversation.messages) {
        shape += &match message {
            Message::User(_) | Message::Image(_) => " U".into(),
            Message::Assistant(reply) => format!(" A{}", "c".repeat(reply.tool_calls.len())),
            Message::Tool(result) => if &*result.text == "No result was recorded." { " ?" } else { " T" }.into(),
        };
    }
    shape
}

#[test]
#[ignore = "needs the public data in FORKCAST_DATA"]
fn every_sample_trace_gives_its_messages_and_calls() {
    let files = forkcast_config::list_files_recursively(&get_data_path("traces")).unwrap();
    let mut failures = Vec::new();
    for (start, format, shape, ending) in SAMPLES {
        let path = files.iter().find(|path| path.to_string_lossy().contains(&format!("traces/{start}"))).unwrap();
        let mut reader = read_conversations(std::slice::from_ref(path), &ImportSettings::default()).unwrap();
        let read: Vec<_> = reader.by_ref().collect();
        let [Ok(conversation)] = &read[..] else {
            failures
                .push(format!("{start}: {:?}", Vec::from_iter(read.iter().map(|it| it.as_ref().map(format_shape)))));
            continue;
        };
        let last_text = build_history(&conversation.messages).pop().unwrap().get_text().clone();
        let actual = (Vec::from_iter(reader.summary().formats.keys().copied()), format_shape(conversation));
        if actual != (vec![format], shape.into()) || !last_text.trim_end().ends_with(ending) {
            failures.push(format!("{start}: {actual:?}, ending {last_text:.200}"));
        }
        let is_trace =
            ["langfuse", "langsmith", "openinference", "otel-genai", "claude-code", "codex"].contains(&format);
        let mut replies = conversation.messages.iter().filter(|entry| matches!(entry.message, Message::Assistant(_)));
        if is_trace && !replies.all(|entry| entry.model.is_some() && entry.timestamp.is_some()) {
            failures.push(format!("{start}: a reply lacks its model or time"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let all = read_conversations(&[get_data_path("traces")], &ImportSettings::default()).unwrap();
    assert_eq!(all.flatten().count(), SAMPLES.len());
}

#[test]
#[ignore = "needs the public data in FORKCAST_DATA"]
fn abcd_is_read_with_a_mapping() {
    let paths = [get_data_path("conversations/abcd/abcd_sample.json")];
    let error = read_conversations(&paths, &ImportSettings::default()).unwrap().next().unwrap().unwrap_err();
    assert!(error.cause.ends_with("messages = \"original\"\nrole = \"0\"\ncontent = \"1\""), "{error}");
    for (layout, greeting) in
        [("messages = 'original'\nrole = 0\ncontent = '1'", "Hi!"), ("messages = 'delexed'", "hi!")]
    {
        let import = parse_import(&format!("{layout}\nconversation_id = 'convo_id'\nroles = {{ action = 'skip' }}"));
        let conversations: Vec<_> = read_conversations(&paths, &import).unwrap().map(Result::unwrap).collect();
        assert_eq!((conversations.len(), &*conversations[0].id), (3, "3592"));
        assert_eq!(&**conversations[0].messages[0].message.get_text(), greeting);
        assert!(format_shape(&conversations[0]).starts_with("0 A A U A U A U A U U U A U"));
    }
}
