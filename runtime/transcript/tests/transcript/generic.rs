//! The generic format reads what is unambiguous, and refuses the rest with the settings that resolve it.

use forkcast_config::ImportSettings;
use forkcast_transcript::{ParsedLine, read_line};
use serde_json::json;

use crate::{join_lines, parse_import, read_scripts};

#[test]
fn unambiguous_files_are_read_as_written() {
    let bedrock = json!({"system": [{"text": "S"}], "messages": [
        {"role": "user", "content": [{"text": "Hi"}, {"cachePoint": {"type": "default"}}]},
        {"role": "assistant", "content": [{"reasoningContent": {}}, {"toolUse": {"toolUseId": "t", "name": "find", "input": {"q": 1}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "t", "content": [{"json": {"n": 2}}]}}]}]});
    let gemini = json!({"systemInstruction": {"parts": [{"text": "S"}]}, "contents": [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"text": "Hm", "thought": true}, {"thoughtSignature": "x", "functionCall": {"name": "find", "args": {"q": 1}}}]},
        {"role": "user", "parts": [{"text": null, "function_response": {"name": "find", "response": {"n": 2}}}]}]});
    let responses = json!([
        {"role": "developer", "content": "S"}, {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "find", "arguments": "{\"q\":1}"},
        {"type": "function_call_output", "call_id": "c", "output": "{\"n\":2}"}]);
    let serialize = |class: &str, kwargs| json!({"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", class], "kwargs": kwargs});
    let langchain = json!([
        serialize("SystemMessage", json!({"content": "S"})),
        serialize("HumanMessage", json!({"content": "Hi"})),
        serialize("AIMessage", json!({"content": "", "tool_calls": [{"id": "c", "name": "find", "args": {"q": 1}}]})),
        serialize("ToolMessage", json!({"content": "{\"n\":2}", "tool_call_id": "c"}))
    ]);
    let image = json!({"messages": [{"role": "user", "content": [
        {"type": "text", "text": "Hi"}, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}]}]});
    let tool_use = r#"s:S u:Hi call:find{"q":1} result:{"n":2}"#;
    let mut cases = vec![
        (bedrock.to_string(), vec![tool_use]),
        (gemini.to_string(), vec![tool_use]),
        (responses.to_string(), vec![tool_use]),
        (json!({"input": responses}).to_string(), vec![tool_use]),
        (langchain.to_string(), vec![tool_use]),
        (image.to_string(), vec!["image:data:image/png;base64,AAAA u:Hi"]),
        ("role,content\nuser,\"Hi\" she said\nbot,\"A \"\"B\"\", C\"".into(), vec![r#"u:"Hi" she said b:A "B", C"#]),
        ("role,name,text,private\nuser,Mia,Hi,\nagent,Bo,Rude,TRUE\nagent,Bo,Hello,false".into(), vec!["u:Hi b:Hello"]),
    ];
    let rows = ["1", "2"].map(|id| json!({"conversation_id": id, "role": "user", "content": id}));
    cases.push((json!({"messages": rows}).to_string(), vec!["u:1", "u:2"]));
    for column in ["conv_id", "threadId", "sessionId", "Conversation-ID"] {
        cases.push((format!("{column},role,content\nA,user,1\nB,user,2"), vec!["u:1", "u:2"]));
    }
    for (text, expected) in cases {
        let (scripts, errors) = read_scripts("log.json", &text, &ImportSettings::default());
        assert_eq!(scripts, expected, "{text}\n{errors:?}");
        assert_eq!(errors, [""; 0], "{text}");
    }
}

#[test]
fn ambiguous_file_is_refused_with_settings_that_read_it() {
    let build_row = |id, kind, text, is_private| json!({"conversation_id": id, "sender": {"type": kind}, "content": text, "private": is_private});
    let help_desk = join_lines(&[
        build_row(1, "contact", "Hi", false),
        build_row(1, "user", "Rude", true),
        build_row(1, "user", "Hello", false),
        build_row(2, "user", "News", false),
    ]);
    let dialogue =
        json!({"turns": [{"speaker": "USER", "utterance": "Hi"}, {"speaker": "SYSTEM", "utterance": "Hello"}]});
    let nested =
        json!({"dialog": {"lines": [{"who": "customer", "said": "Good morning"}, {"who": "agent", "said": "Hello"}]}});
    let block = json!({"messages": [{"role": "user", "content": [{"text": "Hi"}, {"hologram": {}}]}]});
    for (text, expected) in [
        ("booking,role,content\nA,user,1\nB,user,2".to_owned(), vec!["u:1", "u:2"]),
        (
            join_lines(&["A", "B"].map(|id| json!({"role": "user", "text": id, "meta": {"thread": id}}))),
            vec!["u:A", "u:B"],
        ),
        ("id,role,text\n1,user,Hi\n2,bot,Hello".into(), vec!["u:Hi b:Hello"]),
        ("session_id,chat_id,role,text\ns,A,user,1\ns,B,user,2".into(), vec!["u:1", "u:2"]),
        ("role,text\nuser,Hi\nclerk,Hm".into(), vec!["u:Hi"]),
        (dialogue.to_string(), vec!["u:Hi b:Hello"]),
        (help_desk, vec!["u:Hi b:Hello", "b:News"]),
        (nested.to_string(), vec!["u:Good morning b:Hello"]),
        (block.to_string(), vec!["u:Hi"]),
    ] {
        let (scripts, errors) = read_scripts("log.json", &text, &ImportSettings::default());
        assert!(scripts.is_empty() && errors.len() == 1, "{text}\n{scripts:?} {errors:?}");
        let lines = errors[0].split_once("\n[import]\n").unwrap_or_else(|| panic!("{errors:?}")).1;
        let (scripts, errors) = read_scripts("log.json", &text, &parse_import(lines));
        assert_eq!(scripts, expected, "{lines}\n{errors:?}");
    }
}

#[test]
fn cell_with_two_readings_is_refused() {
    let (scripts, errors) =
        read_scripts("log.csv", "role,content\nuser,\"Hi\" and \"bye\"\nbot,Hello", &ImportSettings::default());
    assert!(scripts.is_empty() && errors[0].starts_with("log.csv:2: cell 2 has a quote"), "{scripts:?} {errors:?}");
}

#[test]
fn filters_select_whole_conversations() {
    let records = [0.0, 1.0].map(|reward| json!({"reward": reward, "messages": [{"role": "user", "content": reward}]}));
    let rows = "chat_id,role,text,tag\na,user,1,\na,bot,2,Bad\nb,user,3,";
    let read = |text: &str, filter: &str| {
        read_scripts(
            "log.json",
            text,
            &ImportSettings { filters: vec![filter.parse().unwrap()], ..ImportSettings::default() },
        )
    };
    assert_eq!(read(&join_lines(&records), "reward=0").0, ["u:0.0"]);
    assert_eq!(read(rows, "tag=bad").0, ["u:1 b:2"]);
    assert_eq!(read(rows, "id=b").0, ["u:3"]);
    assert!(read(&join_lines(&records), "reward=2").1[0].ends_with("`reward` has values such as `0.0`, `1.0`"));
    assert!(read(rows, "tags=bad").1[0].ends_with("none has the field `tags`"));
}

#[test]
fn live_line_uses_the_mapping_and_refuses_ambiguous_speakers() {
    let line = json!({"room": 7, "speaker": "SYSTEM", "text": "Hello"}).to_string();
    let error = read_line(&line, &parse_import("conversation_id = 'room'")).unwrap_err();
    assert!(error.to_string().contains("may be the bot"), "{error}");
    let import = parse_import("conversation_id = 'room'\nroles = { system = 'assistant' }");
    let Ok(ParsedLine::Part(part)) = read_line(&line, &import) else { panic!("{line}") };
    assert_eq!((&*part.id, crate::format_script(&part).as_str()), ("7", "b:Hello"));
}
