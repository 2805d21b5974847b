//! Tests of the import and export formats, fork triggers and the simulated user's view.

mod ambiguity;
mod forks;
mod formats;
mod generic;
mod inputs;
mod logs;
mod mutations;
mod output;
mod properties;
mod samples;
mod side_calls;
mod spans;

use forkcast_config::ImportSettings;
use forkcast_core::Message;
use forkcast_transcript::{Conversation, ParsedLine, build_history, read_conversations, read_line};
use serde_json::{Value, json};

/// Builds a conversation with one message for each word of `script`: `u:text`, `b:text`, `call:tool` or `result:text`,
/// with an optional `#touchpoint`.
fn build_conversation(script: &str) -> Conversation {
    let message = |word: &str| {
        let (word, touchpoint) = word.split_once('#').unwrap_or((word, ""));
        let mut message = match word.split_once(':').unwrap() {
            ("u", text) => json!({"role": "user", "content": text}),
            ("b", text) => json!({"role": "assistant", "content": text}),
            ("call", name) => json!({"role": "assistant", "tool_calls": [{"id": "same", "function": {"name": name}}]}),
            (_, text) => json!({"role": "tool", "tool_call_id": "same", "content": text}),
        };
        message["touchpoint"] = touchpoint.replace('_', " ").into();
        message
    };
    parse_conversation(&json!({"id": "c", "messages": Value::from_iter(script.split(' ').map(message))}))
}

fn parse_conversation(record: &Value) -> Conversation {
    match read_line(&record.to_string(), &ImportSettings::default()).unwrap() {
        ParsedLine::Complete(conversation) => conversation,
        other => panic!("not a whole conversation: {other:?}"),
    }
}

/// Reads a directory of `files`, and returns its conversations and errors.
fn read_files(files: &[(&str, &[u8])], import: &ImportSettings) -> (Vec<Conversation>, Vec<String>) {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::create_dir_all(directory.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    let (mut conversations, mut errors) = (Vec::new(), Vec::new());
    for read in read_conversations(&[directory.path().into()], import).unwrap() {
        match read {
            Ok(conversation) => conversations.push(conversation),
            Err(error) => errors.push(error.to_string().replace(&format!("{}/", directory.path().display()), "")),
        }
    }
    (conversations, errors)
}

/// Reads one file of `text`, and returns the script of each conversation, and the errors.
fn read_scripts(name: &str, text: &str, import: &ImportSettings) -> (Vec<String>, Vec<String>) {
    let (conversations, errors) = read_files(&[(name, text.as_bytes())], import);
    (conversations.iter().map(format_script).collect(), errors)
}

/// Describes what a twin gets of `conversation`, in the notation of [`build_conversation`], with `s:` for the system prompt.
fn format_script(conversation: &Conversation) -> String {
    let mut words = Vec::from_iter(conversation.system.iter().map(|text| format!("s:{text}")));
    for message in build_history(&conversation.messages) {
        words.push(match message {
            Message::User(text) => format!("u:{text}"),
            Message::Image(image) => format!("image:{}", image.to_url()),
            Message::Tool(result) => format!("result:{}", result.text),
            Message::Assistant(reply) => {
                let text = (!reply.text.is_empty()).then(|| format!("b:{}", reply.text));
                let calls = reply.tool_calls.iter().map(|call| format!("call:{}{}", call.name, call.arguments));
                Vec::from_iter(text.into_iter().chain(calls)).join("+")
            }
        });
    }
    words.join(" ")
}

/// Parses the TOML `lines` as the `[import]` table of a twins file.
fn parse_import(lines: &str) -> ImportSettings {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("twins.toml");
    std::fs::write(&path, format!("[twins.a]\n[import]\n{lines}")).unwrap();
    forkcast_config::TwinsFile::load_file(&path).unwrap().import
}

fn join_lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}
