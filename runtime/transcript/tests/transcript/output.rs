use forkcast_transcript::{
    CatalystMessage, EventCase, LogEvent, PayloadContent, StreamPayload, UserDelay, escape_csv_cell, write_event_log,
    write_xes,
};
use serde_json::json;

use crate::build_conversation;

fn build_twin_case() -> EventCase {
    let mut chat = build_conversation("u:a#=1<\"2 call:find result:r b:b u:c call:transfer result:r");
    chat.messages[3].timestamp = Some("2026-03-31T14:05:00Z".parse().unwrap());
    EventCase {
        case_id: "t".into(),
        bot_label: Some("docs".into()),
        catalyst: Some(CatalystMessage::new(chat.id.clone(), &chat.messages[4])),
        events: LogEvent::from_entries(&chat.messages),
    }
}

#[test]
fn event_log_adds_start_and_end_rows_to_each_case() {
    let mut csv = Vec::new();
    write_event_log(&mut csv, [build_twin_case()]).unwrap();
    let rows = [
        ("0,t,-1,System,START-DIALOGUE-SYSTEM", ""),
        ("1,t,0,human,\"'=1<\"\"2\"", ""),
        ("2,t,1,ai,BOT-MESSAGE", "find"),
        ("3,t,2,human,USER-MESSAGE", ""),
        ("4,t,3,ai,transfer", "transfer"),
        ("5,t,99999,System,END-DIALOGUE-SYSTEM", ""),
    ];
    let expected =
        rows.map(|(start, tool)| format!("{start},2026-03-31T14:05:00.000000,docs,{tool},c,c-4,USER-MESSAGE,"));
    assert_eq!(String::from_utf8(csv).unwrap().lines().skip(1).collect::<Vec<_>>(), expected);
    assert_eq!(["-0.5", "-a", " =b", "c=d"].map(escape_csv_cell), ["-0.5", "'-a", "' =b", "c=d"]);
}

#[test]
fn xes_escapes_markup_characters() {
    let mut xes = Vec::new();
    write_xes(&mut xes, [build_twin_case()]).unwrap();
    let xes = String::from_utf8(xes).unwrap();
    assert_eq!(xes.matches("<event>").count(), 6);
    assert!(xes.contains(r#"<string key="concept:name" value="=1&#60;&#34;2"/>"#), "{xes}");
}

#[test]
fn twin_payloads_round_trip_with_stable_ids() {
    let chat = build_conversation("u:Hi b:Hello");
    let now = "2026-03-31T14:05:00.25Z".parse().unwrap();
    let round_trip = |payload: StreamPayload| StreamPayload::parse_text(&json!(payload).to_string()).unwrap();
    let opening = round_trip(StreamPayload::from_twin_conversation("run", &chat, "c-0", "docs", now));
    let [first, second] = [0, 1].map(|number| {
        round_trip(StreamPayload::from_twin_message("run", number, &chat.messages[number], UserDelay::default(), now))
    });
    assert!(opening.is_from_twin() && second.is_from_twin());
    let (PayloadContent::Conversation(opening), PayloadContent::Message(first), PayloadContent::Message(second)) =
        (opening.content, first.content, second.content)
    else {
        panic!("a conversation and two messages")
    };
    assert_eq!((&second.conversation_id, &second.parent_message_id), (&opening.id, &json!(first.id)));
    assert_eq!(first.id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    let entry = second.to_entry().unwrap().unwrap();
    assert_eq!((&entry.message, entry.timestamp), (&chat.messages[1].message, Some(now)));
}

#[test]
fn payloads_may_omit_optional_fields() {
    let parse = |kind, content| {
        StreamPayload::parse_text(&json!({"origin": "bot", "model_type": kind, "content": content}).to_string())
    };
    assert!(parse("conversation", json!({"id": 1, "meta": null})).is_ok());
    assert!(parse("touchpoint", json!({"id": 1, "message_id": "m", "activity": "A"})).is_ok());
    assert!(parse("touchpoint", json!({"activity": "A"})).unwrap_err().to_string().contains("message_id"));
    assert!(parse("invoice", json!({})).unwrap_err().to_string().contains("invoice"));
}
