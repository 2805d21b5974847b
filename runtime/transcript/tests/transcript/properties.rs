use forkcast_core::Message;
use forkcast_transcript::{build_history, to_atif_trajectory, to_native_record};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::{build_conversation, format_script, parse_conversation, read_scripts};

fn generate_scripts() -> impl Strategy<Value = String> {
    let words = vec!["u:Hi", "u:", "u:é#Help", "b:Olá", "b:", "call:a", "call:b", "result:R", "result:"];
    vec(select(words), 1..12).prop_map(|words| words.join(" "))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn arbitrary_conversation_round_trips_through_export(script in generate_scripts()) {
        let logged = build_conversation(&script);
        prop_assert_eq!(parse_conversation(&to_native_record(&logged)), logged);
    }

    #[test]
    fn arbitrary_conversation_round_trips_through_atif(script in generate_scripts()) {
        let logged = build_conversation(&format!("u:Hi {script}"));
        let trajectory = to_atif_trajectory(&logged, "agent", 1).to_string();
        prop_assert_eq!(read_scripts("a.json", &trajectory, &Default::default()), (vec![format_script(&logged)], vec![]));
    }

    #[test]
    fn each_tool_call_is_immediately_followed_by_its_result(script in generate_scripts()) {
        let mut open = Vec::new();
        for message in build_history(&build_conversation(&script).messages) {
            match message {
                Message::Tool(result) => prop_assert_eq!(open.pop(), Some(result.call_id)),
                _ if !open.is_empty() => prop_assert!(false, "a call has no result"),
                Message::Assistant(bot) => open.extend(bot.tool_calls.into_iter().rev().map(|call| call.id)),
                Message::Image(_) => prop_assert!(false, "the script has no image"),
                Message::User(text) => prop_assert!(!text.is_empty()),
            }
        }
        prop_assert!(open.is_empty());
    }
}
