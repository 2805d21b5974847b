//! Inputs that could merge two customers, lose a turn or a call, or replace the main agent with a sub-agent.

use forkcast_config::ImportSettings;
use serde_json::{Value, json};

use crate::{join_lines, read_files, read_scripts};

/// Builds a Langfuse generation of `model`. `texts` are the system prompt, the user's message, and then replies.
fn build_generation(number: u64, model: &str, texts: &[&str]) -> Value {
    let roles = ["system", "user", "assistant", "assistant"];
    let mut input = Vec::from_iter(roles.iter().zip(texts).map(|(role, text)| json!({"role": role, "content": text})));
    let output = input.pop();
    json!({"id": number, "type": "GENERATION", "traceId": "t", "model": model, "startTime": 1_800_000_000 + number,
        "input": input, "output": output})
}

#[test]
fn rows_that_would_be_misread_are_refused() {
    let build_rows = |build_row: fn(&str) -> Value| join_lines(&["A", "B"].map(build_row));
    for (text, expected) in [
        ("name,role,content\nAlice,user,1\nBob,user,2".to_owned(), "`name` could be one"),
        ("from,role,content\n+1,user,1\n+9,bot,2\n+2,user,3".into(), "`from` could be one"),
        ("turn,role,content\n1,user,a\n2,bot,b\n1,user,c".into(), "`turn` decreases"),
        ("chat,id,role,content\nA,1,user,a\nA,2,bot,b\nB,1,user,c".into(), "`chat` could be one"),
        (build_rows(|id| json!({"role": "user", "text": "Hi", "user": {"id": id}})), "`user.id` could be one"),
        (build_rows(|id| json!({"role": "user", "text": "Hi", "a": {"b": {"session": id}}})), "`a.b.session` could"),
        ("chat_id,turn,role,content\nA,2,bot,b\nA,1,user,a".into(), "out of order by their numbers"),
        ("chat_id,time,role,content\nA,90,user,c\nA,10,user,a\nA,20,bot,b".into(), "out of order by their times"),
        ("chat_id,role,message,response\n1,user,Hi,Hello".into(), "has a `response`"),
        ("chat_id,role,message,answer\n1,user,Hi,Hello".into(), "has a `answer`"),
        ("user_id,chat_id,role,content\nA,1,user,a\nA,1,bot,b\nB,1,user,c".into(), "several values of `user_id`"),
        ("chat_id,id,parent_id,role,content\nA,1,,user,a\nA,2,1,bot,b\nA,3,1,bot,c".into(), "have the parent `1`"),
        (
            json!({"messages": [{"role": "bot", "text": "b", "time": 20}, {"role": "user", "text": "a", "time": 10}]})
                .to_string(),
            "newest first",
        ),
        (json!({"messages": [{"sender": {"type": "user"}, "text": "News"}]}).to_string(), "may be your staff"),
    ] {
        let (scripts, errors) = read_scripts("log.json", &text, &ImportSettings::default());
        assert!(scripts.is_empty() && errors[0].contains(expected), "{text}\n{scripts:?} {errors:?}");
    }
}

#[test]
fn reply_beside_the_messages_is_kept_once() {
    let [question, answer] =
        [("user", "Hi"), ("assistant", "Hello")].map(|(role, text)| json!({"role": role, "content": text}));
    for record in [
        json!({"messages": [question], "response": "Hello"}),
        json!({"messages": [question], "response": {"content": "Hello"}}),
        json!({"messages": [question, answer], "output": "Hello"}),
    ] {
        assert_eq!(read_scripts("log.json", &record.to_string(), &ImportSettings::default()).0, ["u:Hi b:Hello"]);
    }
}

#[test]
fn rows_keep_the_blocks_and_flags_that_they_hold_as_text() {
    let build_row = |role, blocks: Value| json!({"chat_id": 1, "role": role, "content": blocks.to_string()});
    let rows = [
        json!({"chat_id": 1, "role": "user", "content": "Context", "is_injected": "TRUE"}),
        build_row("user", json!([{"type": "text", "text": "Hi"}])),
        build_row("bot", json!([{"toolUse": {"toolUseId": "c", "name": "f", "input": {}}}])),
        build_row("user", json!([{"type": "tool_result", "tool_use_id": "c", "content": "R"}])),
        build_row("bot", json!([{"label": "city", "text": "Oslo"}])),
    ];
    let (read, errors) = read_files(&[("log.jsonl", join_lines(&rows).as_bytes())], &ImportSettings::default());
    let [conversation] = &read[..] else { panic!("{errors:?}") };
    let expected = r#"u:Context u:Hi call:f{} result:R b:[{"label":"city","text":"Oslo"}]"#;
    assert_eq!(crate::format_script(conversation), expected);
    assert!(conversation.messages[0].is_injected);
}

#[test]
fn second_message_list_is_refused_until_one_is_named() {
    let [earlier, messages] = ["Earlier", "Hi"].map(|text| json!([{"role": "user", "content": text}]));
    for (record, expected_path) in [
        (json!({"history": earlier, "messages": messages}), "`history`"),
        (json!({"history": [["Question", "Answer"]], "messages": messages}), "`history`"),
        (json!({"context": {"previous": earlier.to_string()}, "messages": messages}), "`context.previous`"),
    ] {
        let (scripts, errors) = read_scripts("log.json", &record.to_string(), &ImportSettings::default());
        assert!(scripts.is_empty() && errors[0].contains(expected_path), "{scripts:?} {errors:?}");
        let import = crate::parse_import("messages = 'messages'");
        assert_eq!(read_scripts("log.json", &record.to_string(), &import).0, ["u:Hi"]);
    }
    let record = json!({"history": [], "prompt": messages, "messages": messages});
    assert_eq!(read_scripts("log.json", &record.to_string(), &ImportSettings::default()).0, ["u:Hi"]);
}

#[test]
fn vercel_tool_parts_are_calls_and_results() {
    let parts = json!([
        {"type": "step-start"},
        {"type": "tool-find", "toolCallId": "1", "state": "output-available", "input": {"q": 1}, "output": "R"},
        {"type": "dynamic-tool", "toolName": "send", "toolCallId": "2", "state": "output-error", "errorText": "E"},
        {"type": "step-start"},
        {"type": "text", "text": "Done"},
        {"type": "tool-find", "toolCallId": "3", "state": "input-streaming"},
    ]);
    let record = json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "parts": parts}]});
    let (scripts, errors) = read_scripts("log.json", &record.to_string(), &ImportSettings::default());
    assert_eq!(scripts, [r#"u:Hi call:find{"q":1}+call:send{} result:R result:E b:Done"#], "{errors:?}");
}

#[test]
fn repeated_ids_become_unique() {
    for (ids, expected) in [(["c", "c", "c~2"], ["c", "c~2", "c~2~2"]), (["c~2", "c", "c"], ["c~2", "c", "c~3"])] {
        let build_record =
            |(index, id): (usize, &str)| json!({"id": id, "messages": [{"role": "user", "content": index}]});
        let text = join_lines(&Vec::from_iter(ids.into_iter().enumerate().map(build_record)));
        let (conversations, _) = read_files(&[("log.jsonl", text.as_bytes())], &ImportSettings::default());
        assert_eq!(Vec::from_iter(conversations.iter().map(|conversation| &*conversation.id)), expected);
    }
}

#[test]
fn calls_keep_their_arguments_and_results() {
    let call = json!({"id": "c", "name": "find", "parameters": {"q": 1}, "result": "R"});
    let record = json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "toolCalls": [call]}]});
    let table = "role,content,tool_name,arguments\nuser,Hi,,\nassistant,,find,\"{\"\"q\"\":1}\"\ntool,R,find,";
    for text in [record.to_string(), table.to_owned()] {
        let (scripts, errors) = read_scripts("log.json", &text, &ImportSettings::default());
        assert_eq!(scripts, [r#"u:Hi call:find{"q":1} result:R"#], "{errors:?}");
    }
}

#[test]
fn sub_agent_does_not_replace_the_main_agent() {
    let main_call = build_generation(1, "large", &["S", "1", "2"]);
    let moderated = join_lines(&[main_call.clone(), build_generation(2, "small", &["Moderate", "1", "2", "Safe"])]);
    assert_eq!(read_scripts("t.jsonl", &moderated, &ImportSettings::default()).0, ["s:S u:1 b:2"]);

    let titled = join_lines(&[main_call, build_generation(2, "small", &["Title", "Text", "T"])]);
    let (scripts, errors) = read_scripts("t.jsonl", &titled, &ImportSettings::default());
    assert!(scripts.is_empty() && errors[0].contains("--where"), "{scripts:?} {errors:?}");
    let import = ImportSettings { filters: vec!["model=large".parse().unwrap()], ..ImportSettings::default() };
    assert_eq!(read_scripts("t.jsonl", &titled, &import).0, ["s:S u:1 b:2"]);
}
