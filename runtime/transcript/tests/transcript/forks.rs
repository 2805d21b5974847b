use std::path::Path;

use forkcast_config::TwinsFile;
use forkcast_core::{Message, ToolCall};
use forkcast_transcript::{
    Conversation, TimeSimulation, TriggerSet, UserReply, build_user_view, find_recorded_result_v1,
};

use crate::build_conversation;

fn parse_triggers(settings: &str) -> TriggerSet {
    TriggerSet::new(&TwinsFile::parse_text(&format!("twins.a = {{}}\n{settings}"), Path::new("")).unwrap()).unwrap()
}

/// Each cut's catalyst and end.
fn find_cut_indexes(settings: &str, script: &str) -> Vec<(usize, usize)> {
    parse_triggers(settings).find_cuts(&build_conversation(script)).iter().map(|cut| (cut.catalyst, cut.end)).collect()
}

#[test]
fn default_touchpoint_matches_in_any_form_and_forks_once() {
    let script = "b:Oi u:a#solicitac\u{327}a\u{303}o_direta_de_humano b:b u:c#SOLICITAÇÃO_DIRETA_DE_HUMANO";
    assert_eq!(find_cut_indexes("", script), [(1, 2)]);
    assert_eq!(find_cut_indexes("max_forks_per_conversation = 0", script), [(1, 2), (3, 4)]);
}

#[test]
fn tool_trigger_forks_at_preceding_user_message_and_rewinds() {
    let script = "b:Hi u:1 b:a u:2 b:b u:3 call:transfer result:ok call:transfer";
    for (rewind, end) in [("0", 6), ("1", 4), ("9", 2), ("'start'", 2)] {
        let settings =
            format!("max_forks_per_conversation = 0\ntriggers = [{{ tool = 'transfer', rewind = {rewind} }}]");
        assert_eq!(find_cut_indexes(&settings, script), [(6, end)]);
    }
    assert_eq!(find_cut_indexes("triggers = [{ tool = 'transfer' }]", "call:transfer u:1"), []);
}

#[test]
fn pattern_matches_only_user_messages_and_never_splits_call_from_result() {
    let settings = "triggers = [{ pattern = 'você' }]";
    assert_eq!(find_cut_indexes(settings, "u:1 b:você u:voce\u{302}"), [(2, 3)]);
    assert_eq!(find_cut_indexes(settings, "u:1 call:find u:você result:ok"), [(2, 1)]);
}

#[test]
fn sampling_selects_a_seeded_fraction() {
    let chat = build_conversation("u:1 b:a u:2 b:b");
    let ends = |settings| {
        let triggers = parse_triggers(settings);
        let end = |id: u32| triggers.find_cuts(&Conversation { id: id.to_string().into(), ..chat.clone() }).pop();
        (0..1000).map(|id| end(id).map(|cut| cut.end)).collect::<Vec<_>>()
    };
    let sampled = ends("sample = 0.2");
    assert!((160..240).contains(&sampled.iter().flatten().count()));
    assert!(sampled.contains(&Some(1)) && sampled.contains(&Some(3)));
    assert_eq!(sampled, ends("sample = 0.2"));
    assert_ne!(sampled, ends("sample = 0.2\nseed = 1"));
}

#[test]
fn version_1_recorded_result_is_the_one_nearest_after_the_cut() {
    let chat = build_conversation("u:1 call:find result:old u:2 call:find result:new u:3");
    let text = |end, arguments: &str| {
        let call = ToolCall { id: "x".into(), name: "find".into(), arguments: arguments.into() };
        find_recorded_result_v1(&chat.messages, end, &call).map(|result| &*result.text)
    };
    assert_eq!([text(1, "{ }"), text(4, "{}"), text(7, "{}")], [Some("old"), Some("new"), Some("new")]);
    assert_eq!(text(1, r#"{"id": 2}"#), None);
}

#[test]
fn user_view_swaps_user_and_assistant_roles() {
    let chat = build_conversation("u:Hi b:Wait call:find result:private b:Found");
    let view = build_user_view(chat.messages.iter().map(|entry| &entry.message));
    assert!(matches!(view[0], Message::User(_)));
    assert_eq!(view[1..], [Message::new_assistant("Hi"), Message::new_user("Wait\n\nFound")]);
}

#[test]
fn only_a_last_line_ends_a_version_1_chat() {
    for (reply, text, ends) in [
        ("Thanks!\r\n**[END]**\n", Some("Thanks!"), true),
        ("[end]", None, true),
        ("What does [END] mean?", Some("What does [END] mean?"), false),
        ("<think>\n[END]\n</think> quitar a fatura", Some("quitar a fatura"), false),
        ("<think>cut short\n[END]", None, false),
    ] {
        assert_eq!(UserReply::parse_v1(reply), UserReply { text: text.map(Into::into), ends_chat: ends });
    }
}

#[test]
fn end_marker_is_recognised_in_every_spelling() {
    let markers = [
        "[END]",
        "[end].",
        "[ End ]",
        "**[END]**",
        "`[END]`",
        "\"[END]\"",
        r"\[END\]",
        "[[END]]",
        "【END】",
        "<END>",
        "(END)",
        "[/END]",
        "[END OF CHAT]",
        "[END_CONVERSATION]",
        "[END",
        "\nEND",
        "\n```\n[END]\n```",
        "[END] [END]",
    ];
    for marker in markers {
        assert_eq!(UserReply::parse_text(marker), UserReply { text: None, ends_chat: true }, "{marker}");
        for reply in [format!("Thanks. {marker}"), format!("Thanks.\r\n{marker}\n")] {
            assert_eq!(
                UserReply::parse_text(&reply),
                UserReply { text: Some("Thanks.".into()), ends_chat: true },
                "{reply}"
            );
        }
    }
    assert_eq!(UserReply::parse_text("Thanks [END] bye"), UserReply { text: Some("Thanks".into()), ends_chat: true });
    for reply in [
        "What does [END] mean?",
        "It says: [end] of file",
        "When does it END",
        "At the (end) of May.",
        "The [endless] wait",
    ] {
        assert_eq!(UserReply::parse_text(reply), UserReply { text: Some(reply.into()), ends_chat: false });
    }
}

#[test]
fn simulated_time_is_seeded_and_within_its_ranges() {
    let delay = |key: u32| TimeSimulation::default().sample_delay(7, &key.to_string(), &"word ".repeat(40));
    let delays: Vec<_> = (0..2000).map(delay).collect();
    assert!(
        delays.iter().all(|it| (2.0..=10.0).contains(&it.thinking_time) && (50.0..=75.0).contains(&it.typing_time))
    );
    assert!((70..130).contains(&delays.iter().filter(|it| it.pause_time >= 60.0).count()));
    assert_eq!(delays[5], delay(5));
    assert_eq!(
        TimeSimulation { typing_speed_wpm: 0.0, ..TimeSimulation::default() }.sample_delay(7, "k", "word").typing_time,
        0.0
    );
}

#[test]
fn model_turns_never_split_a_reply_or_a_call_from_its_result() {
    for (script, expected) in [
        ("b:Hi u:1 call:find result:ok b:a", vec![0, 2, 4]),
        ("u:1 b:Wait call:find result:ok b:a b:b", vec![1, 4]),
        ("u:1 call:find u:2 b:Wait result:ok b:a", vec![1, 5]),
        ("u:1 call:lost u:2 b:a", vec![1, 3]),
    ] {
        assert_eq!(forkcast_transcript::list_model_turns(&build_conversation(script).messages), expected, "{script}");
    }
}

#[test]
fn call_trigger_forks_before_the_turn_and_rewinds_by_turns() {
    let script = "u:1 call:find result:ok b:Wait call:refund result:ok";
    for (rewind, end) in [("0", 3), ("1", 1), ("9", 1), ("'start'", 1)] {
        let settings = format!("triggers = [{{ tool = 'refund', at = 'call', rewind = {rewind} }}]");
        assert_eq!(find_cut_indexes(&settings, script), [(4, end)]);
    }
}

#[test]
fn a_user_is_simulated_unless_a_finished_agent_task_has_none_left() {
    for (trigger, script, has_ended, expected) in [
        ("tool = 'refund'", "u:1 call:refund result:ok", true, false),
        ("tool = 'refund'", "u:1 call:refund result:ok", false, true),
        ("tool = 'refund'", "u:1 b:a u:2 call:refund result:ok", true, true),
        ("pattern = '1'", "u:1 b:a", true, true),
        ("turn = 1", "u:1 b:a u:2 b:b", true, true),
        ("turn = 2", "u:1 b:a u:2 b:b", true, false),
    ] {
        let triggers = parse_triggers(&format!("triggers = [{{ {trigger} }}]"));
        let cuts = triggers.find_new_cuts(&build_conversation(script), Vec::new(), has_ended);
        assert_eq!(cuts[0].continuation.is_dialogue(), expected, "{trigger}: {script}");
    }
}
