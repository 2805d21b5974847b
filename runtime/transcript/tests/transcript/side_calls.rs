//! Sub-agents and side calls are told from the conversation, in files and as they arrive.

use forkcast_config::ImportSettings;
use forkcast_transcript::{SpanBatch, ThreadTracker};
use serde_json::{Value, json};

use crate::{format_script, join_lines, parse_conversation, read_scripts};

/// Builds the export request of one call, whose parent span is not in it. `script` has words such as `trace:ID`,
/// `id:CONVERSATION`, `tool:NAME`, `s:text`, `u:text`, `b:text`, `call:ARGUMENT` and `result:text`.
fn build_request(number: usize, script: &str) -> Value {
    let mut span = json!({"traceId": "t", "spanId": number.to_string(), "parentSpanId": "root",
        "startTimeUnixNano": 1_800_000_000 + number, "attributes": {}});
    let mut messages = Vec::new();
    let mut tools = Vec::new();
    for word in script.split(' ') {
        match word.split_once(':').unwrap() {
            ("trace", id) => span["traceId"] = id.into(),
            ("id", id) => span["attributes"]["session.id"] = id.into(),
            ("tool", name) => tools.push(json!({"name": name})),
            ("s", text) => messages.push(json!({"role": "system", "content": text})),
            ("u", text) => messages.push(json!({"role": "user", "content": text})),
            ("b", text) => messages.push(json!({"role": "assistant", "content": text})),
            ("call", text) => {
                messages
                    .push(json!({"role": "assistant", "tool_calls": [{"id": "c", "name": "f", "args": {"a": text}}]}));
            }
            (_, text) => messages.push(json!({"role": "tool", "tool_call_id": "c", "content": text})),
        }
    }
    span["attributes"]["gen_ai.output.messages"] = json!([messages.pop()]);
    span["attributes"]["gen_ai.input.messages"] = messages.into();
    span["attributes"]["gen_ai.tool.definitions"] = tools.into();
    json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
}

fn decode_request(request: &Value) -> SpanBatch {
    SpanBatch::from_json(request.to_string().as_bytes(), &ImportSettings::default()).unwrap()
}

/// Sends `requests` to a tracker, `batch_size` at a time, and returns the last script of each conversation.
fn receive_requests(requests: &[Value], batch_size: usize) -> Vec<String> {
    let mut tracker = ThreadTracker::default();
    let mut records = Vec::new();
    for chunk in requests.chunks(batch_size) {
        records.extend(tracker.convert_batches(chunk.iter().map(decode_request).collect(), 0).records);
    }
    records.extend(tracker.convert_batches(Vec::new(), 60_000).records);
    let scripts_by_id: std::collections::BTreeMap<_, _> =
        records.iter().map(parse_conversation).map(|read| (read.id.clone(), format_script(&read))).collect();
    scripts_by_id.into_values().collect()
}

#[test]
fn only_the_conversation_is_read_in_any_batching() {
    const WAITING: &str = r#"s:Shop u:Where-is-A7 call:f{"a":"Find-A7"} result:No result was recorded."#;
    const ANSWERED: &str = "s:Shop u:Where-is-A7 b:It-is-late";
    const TWO_TURNS: &str = "s:Shop u:Where-is-A7 b:It-is-late u:Why b:Snow";
    let cases: [(&[&str], &str); 11] = [
        // The trace ends while a sub-agent runs.
        (
            &["s:Shop u:Where-is-A7 call:Find-A7", "s:Sub u:Find-A7 call:x", "s:Sub u:Find-A7 call:x result:R b:Found"],
            WAITING,
        ),
        (&["s:Shop u:Where-is-A7 call:Find-A7", "s:Shop u:Find-A7 call:x result:R b:Found"], WAITING),
        // A router answers with a tool call.
        (&["tool:f s:Route u:Where-is-A7 call:orders", "tool:g s:Shop u:Where-is-A7 b:It-is-late"], ANSWERED),
        // A title generator runs before or after the bot, in its trace or session or in neither.
        (&["s:Title u:Where-is-A7 b:T", "tool:g s:Shop u:Where-is-A7 b:It-is-late"], ANSWERED),
        (&["id:c tool:g s:Shop u:Where-is-A7 b:It-is-late", "id:c trace:u s:Title u:Text b:T"], ANSWERED),
        (&["s:Shop u:Where-is-A7 b:It-is-late", "s:Title u:Where-is-A7/It-is-late b:T"], ANSWERED),
        (&["s:Shop u:Where-is-A7 b:It-is-late", "trace:u s:Title u:Where-is-A7/It-is-late b:T"], ANSWERED),
        (&["id:c tool:g s:Shop u:Where-is-A7 b:It-is-late", "trace:u s:Title u:For/Where-is-A7 b:T"], ANSWERED),
        // It repeats the history, and adds its instruction.
        (&["s:Shop u:Where-is-A7 b:It-is-late", "s:Title u:Where-is-A7 b:It-is-late u:Name-it b:T"], ANSWERED),
        // Only the second turn tells the two apart.
        (
            &[
                "id:c s:Title u:Where-is-A7 b:T",
                "id:c s:Shop u:Where-is-A7 b:It-is-late",
                "id:c trace:u s:Shop u:Where-is-A7 b:It-is-late u:Why b:Snow",
            ],
            TWO_TURNS,
        ),
        // Another agent takes the second turn.
        (
            &["id:c s:Greet u:Where-is-A7 b:It-is-late", "id:c trace:u s:Shop u:Where-is-A7 b:It-is-late u:Why b:Snow"],
            TWO_TURNS,
        ),
    ];
    for (scripts, expected) in cases {
        let requests = Vec::from_iter(scripts.iter().enumerate().map(|(number, script)| build_request(number, script)));
        let (read, errors) = read_scripts("spans.jsonl", &join_lines(&requests), &ImportSettings::default());
        assert_eq!(read, [expected], "{scripts:?} {errors:?}");
        for batch_size in [1, requests.len()] {
            assert_eq!(receive_requests(&requests, batch_size), [expected], "{scripts:?} in batches of {batch_size}");
        }
    }
}

#[test]
fn few_shot_examples_and_times_do_not_select_the_conversation() {
    let read_calls = |scripts: &[&str]| {
        let requests = Vec::from_iter(scripts.iter().enumerate().map(|(number, script)| build_request(number, script)));
        read_scripts("spans.jsonl", &join_lines(&requests), &ImportSettings::default())
    };
    let classifier = "id:c s:Classify u:a b:1 u:b b:2 u:Hi b:3";
    let (scripts, errors) = read_calls(&[
        classifier,
        "id:c s:Shop u:Hi b:Hello",
        "id:c trace:u s:Classify u:a b:1 u:b b:2 u:Why b:4",
        "id:c trace:u s:Shop u:Hi b:Hello u:Why b:Snow",
    ]);
    assert_eq!(scripts, ["s:Shop u:Hi b:Hello u:Why b:Snow"], "{errors:?}");

    let (scripts, errors) = read_calls(&[classifier, "id:c tool:f s:Shop u:Hi b:Hello"]);
    assert!(scripts.is_empty() && errors[0].contains("--where"), "{scripts:?} {errors:?}");

    let (scripts, errors) = read_calls(&["id:c s:Shop s:10:00 u:a b:1", "id:c trace:u s:Shop s:10:05 u:b b:2"]);
    assert_eq!(scripts, ["s:Shop\n\n10:00 u:a b:1", "s:Shop\n\n10:05 u:b b:2"], "{errors:?}");
}

fn build_requests(scripts: &[&str]) -> Vec<Value> {
    Vec::from_iter(scripts.iter().enumerate().map(|(number, script)| build_request(number, script)))
}

#[test]
fn few_shot_call_beside_a_first_turn_is_refused_until_one_is_selected() {
    let mut requests = build_requests(&["id:c s:Classify u:a b:1 u:Hi b:2", "id:c s:Shop u:Hi b:Hello"]);
    let (scripts, errors) = read_scripts("spans.jsonl", &join_lines(&requests), &ImportSettings::default());
    assert!(scripts.is_empty() && errors[0].contains("--where"), "{scripts:?} {errors:?}");
    for batch_size in [1, 2] {
        assert_eq!(receive_requests(&requests, batch_size), [""; 0]);
    }

    requests[1]["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"]["agent"] = "shop".into();
    let import = ImportSettings { filters: vec!["agent=shop".parse().unwrap()], ..ImportSettings::default() };
    assert_eq!(read_scripts("spans.jsonl", &join_lines(&requests), &import).0, ["s:Shop u:Hi b:Hello"]);
}

#[test]
fn appended_instruction_is_not_a_user_turn() {
    let with_instructions = build_requests(&[
        "id:c s:Shop u:Hi b:Hello",
        "id:c s:Shop u:Hi b:Hello u:Suggest b:1",
        "id:c trace:u s:Shop u:Hi b:Hello u:Why b:Snow",
        "id:c trace:u s:Shop u:Hi b:Hello u:Why b:Snow u:Suggest b:2",
    ]);
    let mut first_turn = build_requests(&["s:Shop u:Hi b:Hello", "s:Shop u:Hi b:Hello u:Suggest b:1"]);
    first_turn[1] =
        serde_json::from_str(&first_turn[1].to_string().replace("Suggest", "Suggest follow-up questions")).unwrap();
    let single_trace = build_requests(&["id:c s:Shop u:Hi b:Hello", "id:c s:Shop u:Hi b:Hello u:Why b:Snow"]);
    for (requests, expected) in [
        (with_instructions, "s:Shop u:Hi b:Hello u:Why b:Snow"),
        (first_turn, "s:Shop u:Hi b:Hello"),
        (single_trace, "s:Shop u:Hi b:Hello u:Why b:Snow"),
    ] {
        let (scripts, errors) = read_scripts("spans.jsonl", &join_lines(&requests), &ImportSettings::default());
        assert_eq!(scripts, [expected], "{errors:?}");
        for batch_size in [1, requests.len()] {
            assert_eq!(receive_requests(&requests, batch_size), [expected], "in batches of {batch_size}");
        }
    }
}

#[test]
fn deferred_call_and_roles_survive_a_restart() {
    let mut tracker = ThreadTracker::default();
    let mut send_and_restart = |number: usize, script: &str, now_ms: u64| {
        let output = tracker.convert_batches(vec![decode_request(&build_request(number, script))], now_ms);
        if let Some(state) = tracker.take_changed_state() {
            tracker = ThreadTracker::default();
            tracker.restore_state(&state).unwrap();
        }
        Vec::from_iter(output.records.iter().map(|record| format_script(&parse_conversation(record))))
    };
    assert_eq!(send_and_restart(0, "trace:a s:Title u:One b:T", 0), [""; 0]);
    assert_eq!(send_and_restart(1, "trace:a tool:f s:Shop u:One b:1", 0), ["s:Shop u:One b:1"]);
    assert_eq!(send_and_restart(2, "trace:b s:Other u:Two b:2", 0), [""; 0]);
    assert_eq!(send_and_restart(3, "trace:c s:Title u:Three b:T", 60_000), ["s:Other u:Two b:2"]);
    assert_eq!(tracker.find_next_deadline_ms(), None);
}
