//! A comparison says what a model was not sent.

use crate::support::*;

fn list_caveat_codes(result: &Value) -> Vec<&str> {
    let caveats = result["comparison"][0]["caveats"].as_array().unwrap();
    caveats.iter().map(|caveat| caveat["code"].as_str().unwrap()).collect()
}

#[test]
fn note_for_a_replaced_effort_names_the_effort_that_is_sent() {
    let project = TestProject::new(echo_request);
    let settings = project.read_file("forkcast.toml").replace("small", "gemini-3.8-flash");
    project.write_file("forkcast.toml", &format!("reasoning_effort = \"none\"\n{settings}"));
    let result = project.write_pipeline(&build_node_chain(1)).run_json("run p.dot", 0);
    assert_eq!(project.server.get_requests()[0].parse_body()["reasoning_effort"], "low");
    assert_contains(result["notes"].as_str().unwrap(), &["runs at `low` instead"]);
}

#[test]
fn imported_image_is_sent_in_every_protocol_and_a_dropped_one_has_a_caveat() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,aGVsbG8="}});
    let conversation = json!({"id": "photo", "messages": [
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, image]},
        {"role": "assistant", "content": "A dog."},
        {"role": "user", "content": "That is wrong."},
    ]});
    let twins = "[twins.vision]\n[twins.text]\nmodel = 'lab/no-images'\n[user]\nmax_exchanges = 1\n\
                 [[triggers]]\npattern = 'wrong'\nrewind = 1\n[scores.correct]\nmatches = 'cat'\n";
    for protocol in forkcast_model_server::Protocol::ALL {
        let project = TestProject::new(|_| MockResponse::from_text("A cat."));
        project
            .write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("openai-chat", protocol.as_str()));
        project.write_file("chats.jsonl", &conversation.to_string()).write_file("twins.toml", twins);
        let result = project.run_json("fork chats.jsonl --twins twins.toml", 0);
        assert!(list_caveat_codes(&result).contains(&"dropped_images"), "{protocol:?}: {result}");
        let requests = project.server.get_requests();
        let find_accepted_request = |model: &str| {
            requests.iter().find(|request| request.model == model && request.rejection.is_none()).unwrap()
        };
        let images = &find_accepted_request("small").messages[0].images;
        assert!(images.len() == 1 && images[0].ends_with("aGVsbG8="), "{protocol:?}: {images:?}");
        assert_contains(&find_accepted_request("no-images").body, &["[An image was omitted.]"]);
    }
}

#[test]
fn twins_that_differ_only_in_a_refused_setting_have_a_note_and_a_caveat() {
    let project = TestProject::new(echo_request);
    project.write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("small", "claude-sonnet-5-5"));
    project.write_pipeline(&build_node_chain(1)).write_file("cases.csv", "id\na\nb\n");
    project.write_file("twins.toml", "[twins.default]\n[twins.cold]\ntemperature = 0\n[scores.s]\nmatches = 'Reply'\n");
    let result = project.run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    assert_eq!((list_caveat_codes(&result), project.server.get_stats().rejected), (vec!["unsupported_setting"], 0));
    assert_contains(
        result["verdicts"][0].as_str().unwrap(),
        &["`temperature`", "ran with its default or another value", "2 of 2 runs of cold and 0 of default"],
    );
    assert_contains(result["notes"].as_str().unwrap(), &["does not accept this `temperature`"]);
}
