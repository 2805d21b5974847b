//! The logs of agents: Claude Code, Codex, ChatGPT, ATIF and Inspect.

use forkcast_config::{ImportSettings, TwinsFile};
use forkcast_transcript::{TriggerSet, to_native_record};
use serde_json::{Value, json};

use crate::{format_script, inputs::build_zip, join_lines, parse_conversation, read_files, read_scripts};

fn build_claude_row(uuid: &str, parent: Option<&str>, reply_id: Option<&str>, content: Value) -> Value {
    let role = if reply_id.is_some() { "assistant" } else { "user" };
    let message = json!({"role": role, "id": reply_id, "content": content});
    json!({"type": role, "uuid": uuid, "parentUuid": parent, "isSidechain": false, "sessionId": "s", "message": message})
}

#[test]
fn claude_code_log_gives_its_main_thread() {
    let build_call = |id| json!([{"type": "tool_use", "id": id, "name": id, "input": {}}]);
    let build_result = |id, text| json!([{"type": "tool_result", "tool_use_id": id, "content": text}]);
    let mut sidechain = build_claude_row("9", None, None, json!("Sub-task"));
    sidechain["isSidechain"] = true.into();
    let mut rows = vec![
        json!({"type": "summary", "summary": "Title", "leafUuid": "8"}),
        build_claude_row("1", None, None, json!("Hi")),
        build_claude_row("x", Some("1"), Some("m0"), json!("Rewound")),
        build_claude_row("2", Some("1"), Some("m1"), json!([{"type": "text", "text": "Wait"}])),
        build_claude_row("3", Some("2"), Some("m1"), build_call("a")),
        build_claude_row("4", Some("3"), Some("m1"), build_call("b")),
        build_claude_row("5", Some("4"), None, build_result("b", "B")),
        build_claude_row("6", Some("3"), None, build_result("a", "A")),
        json!({"type": "system", "subtype": "compact_boundary", "uuid": "7", "parentUuid": null, "logicalParentUuid": "6"}),
        build_claude_row("8", Some("7"), Some("m2"), json!("Done")),
        sidechain,
    ];
    let (scripts, errors) = read_scripts("s.jsonl", &join_lines(&rows), &ImportSettings::default());
    assert_eq!((scripts, errors), (vec!["u:Hi b:Wait+call:a{}+call:b{} result:A result:B b:Done".into()], vec![]));
    rows.remove(3);
    let (scripts, errors) = read_scripts("s.jsonl", &join_lines(&rows), &ImportSettings::default());
    assert!(scripts.is_empty() && errors[0].contains("the message `2` is missing"), "{errors:?}");
}

#[test]
fn claude_code_ide_context_is_split_from_the_prompt() {
    let blocks =
        ["<ide_opened_file>a.py</ide_opened_file>", "Fix it"].map(|text| json!({"type": "text", "text": text}));
    let log = join_lines(&[build_claude_row("1", None, None, json!(blocks))]);
    let (conversations, _) = read_files(&[("s.jsonl", log.as_bytes())], &ImportSettings::default());
    assert_eq!(Vec::from_iter(conversations[0].messages.iter().map(|entry| entry.is_injected)), [true, false]);
}

#[test]
fn claude_code_rows_that_the_user_did_not_type_are_not_user_turns() {
    let queued_prompt = json!({"type": "queued_command", "commandMode": "prompt", "prompt": "Stop"});
    let specifications = [
        (json!({"isMeta": true}), "<local-command-caveat>Disregard</local-command-caveat>"),
        (json!({}), "<command-name>/model</command-name>"),
        (json!({}), "<local-command-stdout>Set</local-command-stdout>"),
        (json!({}), "<command-name>/review</command-name>"),
        (json!({"isMeta": true}), "Skill"),
        (json!({"type": "assistant", "message": {"role": "assistant", "content": "One"}}), ""),
        (json!({"isCompactSummary": true}), "Summary"),
        (json!({"type": "attachment", "attachment": queued_prompt, "message": null}), ""),
        (json!({"type": "assistant", "message": {"role": "assistant", "content": "Two"}}), ""),
        (json!({"origin": {"kind": "task-notification"}}), "Stopped"),
    ];
    let mut rows = Vec::new();
    for (index, (fields, text)) in specifications.into_iter().enumerate() {
        let parent = index.checked_sub(1).map(|parent| parent.to_string());
        let mut row = build_claude_row(&index.to_string(), parent.as_deref(), None, json!(text));
        row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        rows.push(row);
    }
    let (conversations, errors) = read_files(&[("s.jsonl", join_lines(&rows).as_bytes())], &ImportSettings::default());
    let [conversation] = &conversations[..] else { panic!("{errors:?}") };
    assert_eq!(
        format_script(conversation),
        "u:<command-name>/review</command-name> u:Skill b:One u:Stop b:Two u:Stopped"
    );
    assert_eq!(&parse_conversation(&to_native_record(conversation)), conversation);

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("twins.toml");
    std::fs::write(&path, "max_forks_per_conversation = 0\n[twins.a]\n[[triggers]]\npattern = '.'").unwrap();
    let cuts = TriggerSet::new(&TwinsFile::load_file(&path).unwrap()).unwrap().find_cuts(conversation);
    assert_eq!(Vec::from_iter(cuts.iter().map(|cut| (cut.catalyst, cut.end))), [(0, 2), (3, 4)]);
}

#[test]
fn codex_rollout_omits_events_and_rolled_back_turns() {
    let build_line = |kind, payload| json!({"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload});
    let build_message = |role, text| {
        build_line(
            "response_item",
            json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}),
        )
    };
    let lines = [
        build_line("session_meta", json!({"id": "s", "base_instructions": {"text": "S"}})),
        build_message("user", "Hi"),
        build_line("event_msg", json!({"type": "user_message", "message": "Hi"})),
        build_line("response_item", json!({"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "P"})),
        build_line("response_item", json!({"type": "custom_tool_call_output", "call_id": "c", "output": "R"})),
        build_message("user", "Oops"),
        build_message("assistant", "What?"),
        build_message("user", "<subagent_notification>Done</subagent_notification>"),
        build_line("event_msg", json!({"type": "thread_rolled_back", "num_turns": 1})),
    ];
    let (scripts, _) = read_scripts("r.jsonl", &join_lines(&lines), &ImportSettings::default());
    assert_eq!(scripts, [r#"s:S u:Hi call:patch{"input":"P"} result:R"#]);
}

#[test]
fn chatgpt_export_gives_the_current_branch() {
    let build_node = |parent, role, text| json!({"parent": parent, "message": {"author": {"role": role}, "content": {"content_type": "text", "parts": [text]}}});
    let export = json!([{"title": "T", "current_node": "3", "mapping": {
        "3": build_node("2", "assistant", "New"), "old": build_node("2", "assistant", "Old"),
        "2": build_node("1", "user", "Hi"), "1": build_node("root", "system", ""), "root": {"parent": null, "message": null}}}]);
    assert_eq!(
        read_scripts("conversations.json", &export.to_string(), &ImportSettings::default()),
        (vec!["u:Hi b:New".into()], vec![])
    );
}

#[test]
fn atif_continuation_is_joined_only_from_the_same_directory() {
    let build_file = |text, next| {
        let steps = json!([{"source": "user", "message": "Hi", "is_copied_context": true}, {"source": "agent", "message": text}]);
        json!({"schema_version": "ATIF-v1.7", "steps": steps, "continued_trajectory_ref": next}).to_string()
    };
    let (first, second) = (build_file("1", Some("trajectory.cont-1.json")), build_file("2", None));
    let files = [("trajectory.json", first.as_bytes()), ("trajectory.cont-1.json", second.as_bytes())];
    let (conversations, _) = read_files(&files, &ImportSettings::default());
    assert_eq!(Vec::from_iter(conversations.iter().map(format_script)), ["u:Hi b:1 b:2"]);
    let escaping = build_file("1", Some("../other.json"));
    let files = [("a/trajectory.json", escaping.as_bytes()), ("other.json", second.as_bytes())];
    assert!(read_files(&files, &ImportSettings::default()).1[0].contains("continues in `../other.json`"));
}

#[test]
fn inspect_sample_has_its_attachments_resolved() {
    let sample = json!({"id": 3, "epoch": 2, "target": "4", "attachments": {"h": "Hi"}, "messages": [
        {"role": "user", "content": "attachment://h"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": "add", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "c", "function": "add", "content": "", "error": {"type": "timeout", "message": "Late"}}]});
    let log = build_zip(&[
        ("header.json", br#"{"eval": {"task": "sums"}}"#),
        ("samples/3_epoch_2.json", sample.to_string().as_bytes()),
    ]);
    let (conversations, _) = read_files(&[("log.eval", &log)], &ImportSettings::default());
    let read = &conversations[0];
    assert_eq!((&*read.id, &*read.case, read.expected.as_deref()), ("sums-3-2", "sums-3", Some("4")));
    assert_eq!(format_script(read), "u:Hi call:add{} result:Late");
}
