//! Traces: how calls become conversations, in every span format.

use forkcast_config::ImportSettings;
use forkcast_transcript::{SpanBatch, ThreadTracker};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Map, Value, json};

use crate::{format_script, join_lines, parse_conversation, read_files, read_scripts};

const START_SECONDS: u64 = 1_800_000_000;

/// One model call. Its `script` has words such as `s:text`, `u:text` and `b:text`, of which the last is the output.
#[derive(Clone, Debug)]
struct Call {
    conversation: Option<String>,
    trace: String,
    number: u64,
    script: String,
}

fn build_calls(conversation: Option<&str>, scripts: &[&str]) -> Vec<Call> {
    let build_call = |(number, script): (u64, &&str)| Call {
        conversation: conversation.map(Into::into),
        trace: format!("t{number}"),
        number,
        script: (*script).into(),
    };
    (0..).zip(scripts).map(build_call).collect()
}

impl Call {
    /// Returns the input messages and the output message.
    fn split_messages(&self) -> (Vec<Value>, Value) {
        let build_message = |word: &str| {
            let role = if word.starts_with('s') {
                "system"
            } else if word.starts_with('u') {
                "user"
            } else {
                "assistant"
            };
            json!({"role": role, "content": word[2..]})
        };
        let mut messages: Vec<Value> = self.script.split(' ').map(build_message).collect();
        let output = messages.pop().unwrap();
        (messages, output)
    }

    fn to_genai_span(&self) -> Value {
        let convert = |message: &Value| json!({"role": message["role"], "parts": [{"type": "text", "content": message["content"]}]});
        let (input, output) = self.split_messages();
        let mut attributes = vec![
            ("gen_ai.input.messages", Value::from_iter(input.iter().map(convert)).to_string()),
            ("gen_ai.output.messages", json!([convert(&output)]).to_string()),
            ("gen_ai.request.model", format!("m{}", self.number)),
        ];
        attributes.extend(self.conversation.clone().map(|id| ("gen_ai.conversation.id", id)));
        let attributes =
            Value::from_iter(attributes.iter().map(|(key, text)| json!({"key": key, "value": {"stringValue": text}})));
        let start = format!("{}000000000", START_SECONDS + self.number);
        json!({"traceId": self.trace, "spanId": format!("s{}", self.number), "startTimeUnixNano": start, "attributes": attributes})
    }

    fn to_openinference_span(&self) -> Value {
        let (input, output) = self.split_messages();
        let mut attributes = Map::new();
        for (prefix, messages) in [("llm.input_messages", input), ("llm.output_messages", vec![output])] {
            for (index, message) in messages.iter().enumerate() {
                attributes.extend(
                    ["role", "content"].map(|name| (format!("{prefix}.{index}.message.{name}"), message[name].clone())),
                );
            }
        }
        attributes.insert("session.id".into(), json!(self.conversation));
        attributes.insert("llm.model_name".into(), format!("m{}", self.number).into());
        attributes.sort_keys();
        let context = json!({"trace_id": self.trace, "span_id": format!("s{}", self.number)});
        json!({"context": context, "start_time": START_SECONDS + self.number, "attributes": attributes})
    }

    fn to_langfuse_row(&self) -> Value {
        let (input, output) = self.split_messages();
        json!({"id": self.number, "type": "GENERATION", "traceId": self.trace, "sessionId": self.conversation,
            "model": format!("m{}", self.number), "startTime": START_SECONDS + self.number,
            "input": json!(input).to_string(), "output": output})
    }

    fn to_langsmith_run(&self) -> Value {
        let (input, output) = self.split_messages();
        let metadata = json!({"thread_id": self.conversation, "ls_model_name": format!("m{}", self.number)});
        json!({"id": self.number, "run_type": "llm", "trace_id": self.trace, "session_id": "project",
            "start_time": START_SECONDS + self.number, "extra": json!({"metadata": metadata}).to_string(),
            "inputs": json!({"messages": input}).to_string(), "outputs": {"choices": [{"message": output}]}})
    }
}

fn build_otlp_request(calls: &[Call]) -> Value {
    json!({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": Value::from_iter(calls.iter().map(Call::to_genai_span))}]}]})
}

fn write_every_format(calls: &[Call]) -> [String; 4] {
    [
        format!("{:#}", build_otlp_request(calls)),
        Value::from_iter(calls.iter().map(Call::to_openinference_span)).to_string(),
        join_lines(&Vec::from_iter(calls.iter().map(Call::to_langfuse_row))),
        join_lines(&Vec::from_iter(calls.iter().map(Call::to_langsmith_run))),
    ]
}

#[test]
fn calls_are_joined_into_their_conversations() {
    let cases: [(Option<&str>, &[&str], &[&str]); 6] = [
        // A sub-agent in the middle, and a title generator at the end.
        (
            Some("c"),
            &["s:S u:1 b:2", "s:X u:a b:b u:c b:d u:e b:f", "s:S u:1 b:2 u:3 b:4", "s:T u:1 b:t"],
            &["s:S u:1 b:2 u:3 b:4"],
        ),
        // A retry.
        (Some("c"), &["s:S u:1 b:bad", "s:S u:1 b:2"], &["s:S u:1 b:2"]),
        // A sliding window.
        (Some("c"), &["u:1 b:2", "u:1 b:2 u:3 b:4", "u:3 b:4 u:5 b:6"], &["u:1 b:2 u:3 b:4 u:5 b:6"]),
        // The same agent starts afresh.
        (Some("c"), &["s:S u:1 b:2", "s:S u:3 b:4"], &["s:S u:1 b:2", "s:S u:3 b:4"]),
        // Without an id, only a whole history links two traces.
        (None, &["u:1 b:2", "u:1 b:x", "u:1 b:2 u:3 b:4"], &["u:1 b:2 u:3 b:4", "u:1 b:x"]),
        (None, &["u:1 b:2 u:3 b:4", "u:3 b:4 u:5 b:6"], &["u:3 b:4 u:5 b:6", "u:1 b:2 u:3 b:4"]),
    ];
    for (conversation, scripts, expected) in cases {
        for text in write_every_format(&build_calls(conversation, scripts)) {
            let (read, errors) = read_scripts("spans.json", &text, &ImportSettings::default());
            assert_eq!(read, expected, "{errors:?}\n{text}");
        }
    }
}

#[test]
fn unusable_spans_say_what_they_lack() {
    let build_span = |attributes: Value| json!({"trace_id": "t", "span_id": "s", "attributes": attributes}).to_string();
    let result = json!([{"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "R"}]}]);
    for (attributes, expected) in [
        (json!({"http.method": "GET"}), "none of a model call"),
        (json!({"gen_ai.operation.name": "chat"}), "no message content"),
        (json!({"gen_ai.input.messages": [{"role": "user", "parts": []}]}), "no message content"),
        (json!({"gen_ai.input.messages": r#"[{"role": "user", "parts": [{"type": "text"}]}]"#}), "no message content"),
        (
            json!({"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "__REDACTED__"}),
            "no message content",
        ),
        (json!({"gen_ai.input.messages": r#"[{"role": "user", "par"#}), "cut short"),
        (
            json!({"llm.input_messages.7.message.role": "user", "llm.input_messages.7.message.content": "Hi"}),
            "cut short",
        ),
        (json!({"gen_ai.input.messages": result}), "history that is not in the log"),
    ] {
        let (scripts, errors) = read_scripts("spans.json", &build_span(attributes), &ImportSettings::default());
        assert!(
            scripts.is_empty() && errors.len() == 1 && errors[0].contains(expected),
            "{expected}: {scripts:?} {errors:?}"
        );
    }
}

#[test]
fn output_without_a_role_is_the_reply() {
    let call = json!({"id": "c", "function": {"name": "find", "arguments": "{}"}});
    let state = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]);
    for (output, expected) in [
        (json!({"content": "Hello"}), "u:Hi b:Hello"),
        (json!({"completion": "Hello", "stop_reason": "end"}), "u:Hi b:Hello"),
        (json!({"output": {"text": "Hello"}}), "u:Hi b:Hello"),
        (json!({"parts": [{"text": "Hello"}]}), "u:Hi b:Hello"),
        (json!([{"type": "text", "text": "Hello"}]), "u:Hi b:Hello"),
        (json!({"choices": [{"text": "Hello"}]}), "u:Hi b:Hello"),
        (json!({"messages": state}), "u:Hi b:Hello"),
        (json!([call]), "u:Hi call:find{} result:No result was recorded."),
        (json!({"text": "Wait", "toolCalls": [call]}), "u:Hi b:Wait+call:find{} result:No result was recorded."),
        (json!({"message": "Hello", "intent": "greet"}), r#"u:Hi b:{"message":"Hello","intent":"greet"}"#),
        (json!({"output": {"label": 1}}), r#"u:Hi b:{"label":1}"#),
        (json!(42), "u:Hi b:42"),
        (json!({"output": null}), "u:Hi"),
        (json!({"error": "Timeout"}), "u:Hi"),
    ] {
        for output in [output.to_string().into(), output] {
            let row = json!({"id": 1, "type": "GENERATION", "traceId": "t", "input": "Hi", "output": output});
            let (scripts, errors) = read_scripts("t.jsonl", &row.to_string(), &ImportSettings::default());
            assert_eq!(scripts, [expected], "{row}\n{errors:?}");
        }
    }
}

#[test]
fn request_with_too_many_spans_is_refused() {
    let wrap_field = |tag: u8, body: Vec<u8>| {
        let mut field = vec![tag];
        prost::encode_length_delimiter(body.len(), &mut field).unwrap();
        [field, body].concat()
    };
    let protobuf = wrap_field(0x0a, wrap_field(0x12, [0x12, 0].repeat(100_001)));
    let json = format!(r#"{{"resourceSpans": [{{"scopeSpans": [{{"spans": [{}{{}}]}}]}}]}}"#, "{},".repeat(100_000));
    let import = ImportSettings::default();
    for batch in [SpanBatch::from_protobuf(&protobuf, &import), SpanBatch::from_json(json.as_bytes(), &import)] {
        assert!(batch.err().unwrap().to_string().contains("limit of 100000 spans"));
    }
}

#[test]
fn messages_are_read_from_nested_typed_values() {
    let wrap_text = |key: &str, text: &str| json!({"key": key, "value": {"stringValue": text}});
    let message = json!({"kvlistValue": {"values": [wrap_text("role", "user"), wrap_text("content", "Hi")]}});
    let attributes = json!([
        {"key": "gen_ai.input.messages", "value": {"arrayValue": {"values": [message]}}},
        {"key": "is_live", "value": {"boolValue": true}}, {"key": "tags", "value": {"arrayValue": {}}}, {"key": "unset"}]);
    let span = json!({"traceId": "t", "spanId": "s", "attributes": attributes});
    let import = ImportSettings { filters: vec!["is_live=true".parse().unwrap()], ..ImportSettings::default() };
    assert_eq!(read_scripts("s.json", &span.to_string(), &import), (vec!["u:Hi".into()], vec![]));
}

#[test]
fn torn_line_costs_only_its_own_span() {
    let calls = [build_calls(Some("a"), &["u:1 b:2"]), build_calls(Some("b"), &["u:0 b:0", "u:3 b:4"])];
    let [first, second] = [&calls[0][0], &calls[1][1]].map(|call| call.to_genai_span().to_string());
    let (scripts, errors) =
        read_scripts("s.jsonl", &format!("{first}\n{}\n{second}", &first[..40]), &ImportSettings::default());
    assert_eq!(scripts, ["u:1 b:2", "u:3 b:4"]);
    assert!(errors.len() == 1 && errors[0].starts_with("s.jsonl:2: not valid JSON"), "{errors:?}");
}

#[test]
fn api_log_follows_previous_response_ids() {
    let build_record = |id: &str, previous: Option<&str>| {
        let output =
            json!([{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": id}]}]);
        json!({"request": {"input": id, "previous_response_id": previous}, "response": {"id": id, "object": "response", "output": output}})
    };
    let log = join_lines(&[
        build_record("1", None),
        build_record("2", None),
        build_record("3", Some("1")),
        build_record("4", Some("0")),
    ]);
    let (scripts, errors) = read_scripts("log.jsonl", &log, &ImportSettings::default());
    assert_eq!(scripts, ["u:1 b:1 u:3 b:3", "u:2 b:2"]);
    assert!(errors.len() == 1 && errors[0].starts_with("log.jsonl:4: the call continues"), "{errors:?}");
}

#[test]
fn live_conversation_keeps_its_id_across_traces_retries_and_restarts() {
    let import = ImportSettings::default();
    let calls = build_calls(None, &["u:1 b:2", "u:1 b:x", "u:1 b:2 u:3 b:4"]);
    let send_call = |tracker: &mut ThreadTracker, index: usize| {
        let body = build_otlp_request(&calls[index..=index]).to_string();
        let records = tracker.convert_batches(vec![SpanBatch::from_json(body.as_bytes(), &import).unwrap()], 0).records;
        let conversation = parse_conversation(&records[0]);
        format!("{} {}", conversation.id, format_script(&conversation))
    };
    let mut tracker = ThreadTracker::default();
    assert_eq!([0, 1, 0].map(|index| send_call(&mut tracker, index)), ["t0 u:1 b:2", "t1 u:1 b:x", "t0 u:1 b:2"]);
    let mut restarted = ThreadTracker::default();
    for link in tracker.take_new_links() {
        restarted.restore_link(link);
    }
    assert_eq!(send_call(&mut restarted, 2), "t0 u:1 b:2 u:3 b:4");
}

/// Generates the calls of up to three conversations in any order, and the script of each conversation.
fn generate_calls() -> impl Strategy<Value = (Vec<Call>, Vec<String>)> {
    vec(vec(r#"[ab"\\\]}é]{1,3}"#, 1..8), 1..4).prop_flat_map(|conversations| {
        let mut calls = Vec::new();
        let mut scripts = Vec::new();
        for (index, texts) in conversations.iter().enumerate() {
            let mut script = "s:S".to_owned();
            for (turn, text) in texts.iter().enumerate() {
                script += &format!(" u:{text} b:{text}");
                let number = (turn * 4 + index) as u64;
                calls.push(Call {
                    conversation: Some(index.to_string()),
                    trace: "t".into(),
                    number,
                    script: script.clone(),
                });
            }
            scripts.push(script);
        }
        (Just(calls).prop_shuffle(), Just(scripts))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn interleaved_calls_give_each_conversation_its_own_messages_models_and_times((calls, scripts) in generate_calls()) {
        for text in write_every_format(&calls) {
            let (mut conversations, errors) = read_files(&[("spans.json", text.as_bytes())], &ImportSettings::default());
            conversations.sort_by_key(|conversation| conversation.id.clone());
            prop_assert_eq!((Vec::from_iter(conversations.iter().map(format_script)), errors), (scripts.clone(), vec![]));
            for (index, conversation) in conversations.iter().enumerate() {
                for (turn, reply) in conversation.messages.iter().skip(1).step_by(2).enumerate() {
                    let number = (turn * 4 + index) as u64;
                    prop_assert_eq!(reply.model.clone(), Some(format!("m{number}").into()));
                    prop_assert_eq!(reply.timestamp.unwrap().as_second() as u64, START_SECONDS + number);
                }
            }
        }
    }

    #[test]
    fn truncated_file_gives_only_prefixes_of_its_conversations((calls, scripts) in generate_calls(), fraction in 0.0..1.0) {
        for text in write_every_format(&calls) {
            let bytes = &text.as_bytes()[..(text.len() as f64 * fraction) as usize];
            for conversation in read_files(&[("spans.json", bytes)], &ImportSettings::default()).0 {
                prop_assert!(scripts[conversation.id.parse::<usize>().unwrap()].starts_with(&format_script(&conversation)));
            }
        }
    }
}
