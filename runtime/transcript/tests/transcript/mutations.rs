//! The fuzzers' seed files reach every parser, and stay safe to read after random edits.

use std::{collections::BTreeSet, fs, path::PathBuf};

use forkcast_config::{ImportSettings, list_files_recursively};
use forkcast_transcript::{
    Conversation, SpanBatch, ThreadTracker, build_history, list_format_names, read_conversations, to_atif_trajectory,
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{format_script, parse_conversation, read_files};

fn list_seed_files(target: &str) -> Vec<PathBuf> {
    list_files_recursively(&PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/fuzz/seeds").join(target))
        .unwrap()
}

/// Returns the records of the OTLP request `body`, in either encoding.
fn convert_request(body: &[u8]) -> Vec<Value> {
    let import = ImportSettings::default();
    let batches = [SpanBatch::from_protobuf(body, &import), SpanBatch::from_json(body, &import)];
    ThreadTracker::default().convert_batches(batches.into_iter().flatten().collect(), 0).records
}

/// Appends the JSON pointer of `value`, which is at `pointer`, and of everything in it.
fn collect_pointers(value: &Value, pointer: String, pointers: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        collect_pointers(item, format!("{pointer}/{index}"), pointers);
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        collect_pointers(member, format!("{pointer}/{}", key.replace('/', "~1")), pointers);
    }
    pointers.push(pointer);
}

/// Applies `edits` to `seed`. Each replaces a value if `seed` is JSON, and otherwise a byte.
fn mutate_seed(mut seed: Vec<u8>, edits: &[(Index, Index)]) -> Vec<u8> {
    let parsed: Result<Value, _> = serde_json::Deserializer::from_slice(&seed).into_iter::<Value>().collect();
    let Ok(mut records) = parsed else {
        for (position, choice) in edits {
            *position.get_mut(&mut seed) = choice.index(256) as u8;
        }
        return seed;
    };
    for (position, choice) in edits {
        let mut pointers = Vec::new();
        collect_pointers(&records, String::new(), &mut pointers);
        pointers.pop();
        let copy = records.pointer(choice.get::<String>(&pointers)).cloned().unwrap();
        let replacements = [Value::Null, json!(-1), json!(""), json!([]), json!({}), copy.clone(), copy];
        *records.pointer_mut(position.get::<String>(&pointers)).unwrap() = choice.get::<Value>(&replacements).clone();
    }
    crate::join_lines(records.as_array().unwrap()).into_bytes()
}

#[test]
fn seed_files_cover_every_format_and_encoding() {
    let mut formats = BTreeSet::new();
    for path in list_seed_files("transcript") {
        let mut reader = read_conversations(std::slice::from_ref(&path), &ImportSettings::default()).unwrap();
        let conversations: Vec<Conversation> = reader.by_ref().map(Result::unwrap).collect();
        assert!(format_script(&conversations[0]).contains("u:Where is A7?"), "{}", path.display());
        formats.extend(reader.summary().formats.keys().copied());
    }
    assert_eq!(formats, BTreeSet::from_iter(list_format_names()));
    for path in list_seed_files("otlp") {
        let records = convert_request(&fs::read(&path).unwrap());
        assert!(format_script(&parse_conversation(&records[0])).contains("u:Where is A7?"), "{}", path.display());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn edited_file_gives_errors_or_usable_conversations(edits in vec(any::<(Index, Index)>(), 1..4)) {
        for path in list_seed_files("transcript") {
            let bytes = mutate_seed(fs::read(&path).unwrap(), &edits);
            let (conversations, errors) = read_files(&[("input.json", &bytes)], &ImportSettings::default());
            prop_assert!(!conversations.is_empty() || !errors.is_empty());
            prop_assert_eq!(BTreeSet::from_iter(conversations.iter().map(|read| &read.id)).len(), conversations.len());
            for conversation in conversations {
                prop_assert!(!conversation.messages.is_empty());
                build_history(&conversation.messages);
                to_atif_trajectory(&conversation, "agent", 0);
            }
        }
    }

    #[test]
    fn edited_request_gives_only_records_with_messages(edits in vec(any::<(Index, Index)>(), 1..4)) {
        for path in list_seed_files("otlp") {
            for record in convert_request(&mutate_seed(fs::read(&path).unwrap(), &edits)) {
                prop_assert!(record["messages"][0]["role"].is_string(), "{}", record);
            }
        }
    }
}
