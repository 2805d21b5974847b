use forkcast_config::ImportSettings;
use forkcast_transcript::{
    Conversation, ConversationInventory, ParsedLine, build_history, read_line, to_native_record, to_openai_messages,
};
use serde_json::json;

use crate::{build_conversation, parse_conversation, read_files};

#[test]
fn every_format_gives_the_same_history() {
    let openai = json!({"messages": [
        {"role": "system", "content": "S"}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": null, "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "R"}, {"role": "assistant", "content": "Olá"}]});
    let anthropic = json!([{"system": [{"type": "text", "text": "S"}], "messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "…"}, {"type": "tool_use", "id": "t", "name": "find", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "R"}]}]},
        {"role": "assistant", "content": "Olá"}]}]);
    let sharegpt = json!({"conversations": [
        {"from": "system", "value": "S"}, {"from": "human", "value": "Hi"},
        {"from": "function_call", "value": "{\"name\": \"find\", \"arguments\": {}}"},
        {"from": "observation", "value": "R"}, {"from": "gpt", "value": "Olá"}]});
    let csv = "\u{feff}Export\r\n\r\nConversation ID;Role;Text;Tool calls\r\n7;System;S;\r\n7;User;Hi;\r\n\
               7;Bot;;{\"name\": \"find\"}\r\n7;Tool;R;\r\n7;Bot;Olá;\r\n";
    let utf16 = format!("\u{feff}{openai}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bare = openai["messages"].to_string();
    let texts = [openai.to_string(), format!("{anthropic:#}"), format!("{sharegpt:#}"), csv.into(), bare];
    let expected = build_history(&build_conversation("u:Hi call:find result:R b:Olá").messages);
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let (conversations, errors) = read_files(&[("log.json", &bytes)], &ImportSettings::default());
        assert_eq!((conversations.len(), errors), (1, vec![]));
        assert_eq!(
            (conversations[0].system.as_deref(), &build_history(&conversations[0].messages)),
            (Some("S"), &expected)
        );
    }
}

#[test]
fn tau_bench_and_dt_chat_fields_are_mapped_by_default() {
    let tau = parse_conversation(&json!({"task_id": 4, "trial": 1, "info": {"task": {"instruction": "You are Mia."}},
        "traj": [{"role": "user", "content": "Hi"}]}));
    assert_eq!((&*tau.id, &*tau.case, tau.persona.as_deref()), ("4-1", "4", Some("You are Mia.")));
    let chat =
        parse_conversation(&json!({"thread_id": "t", "messages": [{"type": "ai", "content": "Oi", "message_id": "m",
        "simulated_timestamp": "2026-08-02T07:01:50.05", "rag_datasources": ["cards"]}]}));
    let entry = json!({"id": "m", "message": {"assistant": {"text": "Oi"}}, "timestamp": "2026-08-02T07:01:50.05Z", "tool_source": "cards"});
    assert_eq!((&*chat.id, json!(chat.messages)), ("t", json!([entry])));
    assert_eq!(
        [parse_conversation(&to_native_record(&tau)), parse_conversation(&to_native_record(&chat))],
        [tau, chat]
    );
}

#[test]
fn invalid_records_are_reported_and_skipped() {
    let good = |text| json!({"id": "a", "messages": [{"role": "user", "content": text}]}).to_string();
    let (first, second) = (good("1"), good("2"));
    let lines: [&[u8]; 8] = [
        b"{\"id\": \"cut",
        first.as_bytes(),
        b"",
        b"{\"id\": \"caf\xe9\"}",
        br#"{"messages": [{"role": "narrator", "content": "x"}]}"#,
        br#"{"messages": [{"role": "user", "content": "x", "timestamp": "01/02/2024"}]}"#,
        first.as_bytes(),
        second.as_bytes(),
    ];
    let import = ImportSettings { persona: Some("who".into()), ..ImportSettings::default() };
    let (conversations, errors) = read_files(&[("a.jsonl", &lines.join(&b'\n')), ("b.md", b"x")], &import);
    assert_eq!(conversations.iter().map(|it| (&*it.id, &*it.case)).collect::<Vec<_>>(), [("a", "a"), ("a~2", "a")]);
    let expected = [
        "a.jsonl:1: not valid JSON",
        "a.jsonl:4: this is not UTF-8",
        "a.jsonl:5: message 1: the role `narrator`",
        "a.jsonl:6: message 1: the time \"01/02/2024\"",
        "a.jsonl:7: skipped, as it repeats",
        "a.jsonl: no record has `who`",
        "b.md: skipped",
    ];
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    assert!(errors.iter().zip(expected).all(|(error, start)| error.starts_with(start)), "{errors:#?}");
}

#[test]
fn invalid_rows_discard_their_whole_conversation() {
    let by_task = ImportSettings { case: Some("task".into()), ..ImportSettings::default() };
    for (rows, import, expected_count, expected) in [
        (
            "chat_id,role,text\na,user,1\na,clerk,2\na,clerk,3\nb,user,4",
            &ImportSettings::default(),
            1,
            "all of the conversation `a`",
        ),
        ("id,role,text\n1,user,Hi\n2,bot,Hello", &ImportSettings::default(), 0, "add a `conversation_id`"),
        ("role,text,time\nuser,c,3\nbot,b,2\nuser,a,1", &ImportSettings::default(), 0, "newest first"),
        ("chat_id,role,text,task\na,user,1,\nb,user,2,t\nb,bot,3,", &by_task, 1, "has no `task`"),
    ] {
        let (conversations, errors) = read_files(&[("log.csv", rows.as_bytes())], import);
        assert!(
            conversations.len() == expected_count && errors.len() == 1 && errors[0].contains(expected),
            "{rows}: {errors:?}"
        );
    }
}

#[test]
fn conversation_with_missing_or_split_rows_is_skipped() {
    let row = |id: &str, text: &str| json!({"chat_id": id, "role": "user", "text": text}).to_string();
    let torn = [row("a", "1"), "{\"chat_id\": \"a\", \"ro".into(), row("a", "3"), row("b", "4")].join("\n");
    let (conversations, errors) =
        read_files(&[("1.jsonl", torn.as_bytes()), ("2.jsonl", row("b", "5").as_bytes())], &ImportSettings::default());
    assert_eq!(Vec::from_iter(conversations.iter().map(|it| &*it.id)), ["b"]);
    assert!(errors[1].contains("all of the conversation `a`") && errors[2].contains("join the files"), "{errors:?}");
}

#[test]
fn role_is_detected_among_name_and_channel_fields() {
    for rows in ["Sender,Sender Type,Message Body\nMia,Customer,Hi", "speaker,sender_type,text\ncustomer,bot,Hi"] {
        let (conversations, _) = read_files(&[("c.csv", rows.as_bytes())], &ImportSettings::default());
        assert_eq!(conversations, [build_conversation("u:Hi")], "{rows}");
    }
}

#[test]
fn files_with_equal_names_are_separate_cases() {
    let chat = |text| json!({"messages": [{"role": "user", "content": text}]}).to_string();
    let files = [("a/chat.json", chat("1")), ("b/chat.json", chat("2"))];
    let (conversations, _) =
        read_files(&files.each_ref().map(|(name, text)| (*name, text.as_bytes())), &ImportSettings::default());
    assert_eq!(conversations.iter().map(|it| &*it.case).collect::<Vec<_>>(), ["chat-1", "chat~2-1"]);
}

#[test]
fn help_desk_and_langchain_exports_are_read() {
    let messages = json!([{"author": {"type": "contact"}, "body": "Hi"}, {"type": "ai", "data": {"content": "Hello"}}]);
    let export = json!({"conversations": [{"id": "c", "messages": messages}]}).to_string();
    assert_eq!(
        read_files(&[("all.json", export.as_bytes())], &ImportSettings::default()),
        (vec![build_conversation("u:Hi b:Hello")], vec![])
    );
}

#[test]
fn live_lines_build_a_conversation() {
    let mut live = Conversation::new("c");
    for (role, text) in [("user", "Hi"), ("system", "too late"), ("assistant", "Hello")] {
        let line = json!({"conversation_id": "c", "role": role, "content": text}).to_string();
        let Ok(ParsedLine::Part(part)) = read_line(&line, &ImportSettings::default()) else { panic!("{line}") };
        live.merge_part(part).unwrap();
    }
    assert_eq!(live, build_conversation("u:Hi b:Hello"));
    let unnamed = read_line(r#"{"id": "m1", "role": "user", "content": "Hi"}"#, &ImportSettings::default());
    assert!(unnamed.unwrap_err().to_string().contains("conversation_id"));
}

#[test]
fn history_is_repaired_before_it_is_sent() {
    let logged = build_conversation("result:orphan u:Hi call:a call:b u:wait result:B b: b:Done");
    let call = |id, name| {
        let function = json!({"name": name, "arguments": "{}"});
        json!({"role": "assistant", "content": "", "tool_calls": [{"id": id, "type": "function", "function": function}]})
    };
    let expected = json!([
        {"role": "user", "content": "Hi"},
        call("fc0000000", "a"),
        {"role": "tool", "tool_call_id": "fc0000000", "name": "a", "content": "No result was recorded."},
        call("fc0000001", "b"),
        {"role": "tool", "tool_call_id": "fc0000001", "name": "b", "content": "B"},
        {"role": "user", "content": "wait"},
        {"role": "assistant", "content": "Done"},
    ]);
    assert_eq!(to_openai_messages(&build_history(&logged.messages)), expected);
}

#[test]
fn tools_are_inferred_from_all_their_calls() {
    let call = |arguments| json!({"role": "assistant", "tool_calls": [{"name": "book", "args": arguments}]});
    let mut inventory = ConversationInventory::default();
    inventory.add_conversation(&parse_conversation(
        &json!({"messages": [call(json!({"to": "A", "seats": []})), call(json!({"seats": [2]}))]}),
    ));
    inventory.add_conversation(&build_conversation("u:a#Help u:b#HELP"));
    let properties = json!({"to": {"type": "string"}, "seats": {"type": "array", "items": {"type": "number"}}});
    let schema = json!({"type": "object", "properties": properties, "required": ["seats"]});
    assert_eq!(inventory.infer_tool_specs()[0].parameters, schema);
    assert_eq!(inventory.to_string(), "touchpoints:\n  Help (2)\ntools:\n  book (2)");
}

#[test]
fn time_is_read_only_where_it_is_unambiguous() {
    let read = |time: &str| {
        let line = json!([{"role": "user", "content": "x", "timestamp": time}]).to_string();
        let ParsedLine::Complete(chat) = read_line(&line, &ImportSettings::default()).ok()? else { return None };
        Some(chat.messages[0].timestamp?.as_second())
    };
    for time in ["2026-03-31T11:05:00-03:00", "2026/03/31 14:05", "1774965900", "1774965900000"] {
        assert_eq!(read(time), Some(1_774_965_900), "{time}");
    }
    assert_eq!(["46112.5868", "03/04/2026 14:05", "1e300"].map(read), [None; 3]);
}

#[test]
fn long_expected_number_keeps_its_digits() {
    const NUMBER: &str = "123456789012345678901234";
    let messages = r#"[{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [{"name": "f", "args": {"expected": 1.00000000000000000001}}]}]"#;
    let nested_import = ImportSettings { expected: Some("info.answers[1]".into()), ..ImportSettings::default() };
    let dotted_import = ImportSettings { expected: Some("info.answer".into()), ..ImportSettings::default() };
    for (field, import) in [
        (format!(r#""Expected": {NUMBER}"#), ImportSettings::default()),
        (format!(r#""info": {{"answers": [0, {NUMBER}]}}"#), nested_import),
        (format!(r#""info.answer": {NUMBER}"#), dotted_import),
    ] {
        let record = format!(r#"{{"id": "c", {field}, "messages": {messages}}}"#);
        let Ok(ParsedLine::Complete(live)) = read_line(&record, &import) else { panic!("{record}") };
        assert_eq!(live.expected.as_deref(), Some(NUMBER));
        // A field of the same name inside a message is not the expected output, so it remains a number.
        assert_eq!(&*live.messages[1].get_tool_calls()[0].arguments, r#"{"expected":1.0}"#);
        for file in [record.clone(), format!("[{record}]"), format!(r#"{{"data": [{record}]}}"#)] {
            let (conversations, errors) = read_files(&[("chats.json", file.as_bytes())], &import);
            assert_eq!((conversations, errors), (vec![live.clone()], Vec::new()), "{file}");
        }
    }
}
