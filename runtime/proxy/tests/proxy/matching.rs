//! Request matching, and the description of a difference.

use forkcast_proxy::{ProgramRequest, RequestMatcher};
use regex::Regex;
use serde_json::{Value, json};

use crate::{CHAT, GEMINI, build_request};

fn build_chat(texts: &[&str]) -> ProgramRequest {
    let messages: Vec<Value> = texts.iter().map(|text| json!({"role": "user", "content": text})).collect();
    build_request(CHAT, json!({"messages": messages}))
}

#[test]
fn only_formatting_labels_paths_and_ignored_text_are_disregarded() {
    let mut matcher = RequestMatcher::new(&[Regex::new(r"request-\d+").unwrap()], &["/w/app", "/w/app/.copy/1"]);
    for (recorded, actual, is_equal) in [
        (r#""messages": [{"a": "é", "b": 1}], "n": 1"#, r#""n":1,"messages":[ {"b":1,"a":"\u00e9"} ]"#, true),
        (r#""messages": ["/w/app/a.py"]"#, r#""messages": ["/w/app/.copy/1/a.py"]"#, true),
        (r#""messages": ["request-1"]"#, r#""messages": ["request-22"]"#, true),
        (r#""prompt_cache_key": "a""#, r#""prompt_cache_key": "b""#, true),
        (r#""messages": ["\ud800"]"#, r#""messages": ["\ud800"]"#, true),
        (r#""messages": ["\ud800"]"#, r#""messages": ["\ud801"]"#, false),
        (r#""messages": ["a", "b"]"#, r#""messages": ["b", "a"]"#, false),
        (r#""messages": ["a"]"#, r#""messages": "a""#, false),
        (r#""messages": ["a"]"#, r#""messages": ["a "]"#, false),
        (r#""messages": [{"user": "a"}]"#, r#""messages": [{"user": "b"}]"#, false),
        (r#""messages": [100000000000000000000001]"#, r#""messages": [100000000000000000000002]"#, false),
        (r#""stream": true"#, r#""stream": false"#, false),
    ] {
        let [recorded, actual] = [recorded, actual]
            .map(|fields| ProgramRequest::parse_post(CHAT, format!(r#"{{"model": "m", {fields}}}"#)).unwrap());
        assert_eq!(matcher.compute_key(&recorded) == matcher.compute_key(&actual), is_equal, "{actual:?}");
        assert_eq!(matcher.find_difference(&actual, [recorded]).is_none(), is_equal, "{actual:?}");
    }
}

#[test]
fn a_gemini_request_matches_by_model_but_not_by_call_id() {
    let mut matcher = RequestMatcher::new(&[], &[]);
    let mut compute_key = |uri: &str, id: &str| {
        let body = json!({"contents": [{"parts": [{"functionCall": {"id": id, "name": "read"}}]}]});
        matcher.compute_key(&build_request(uri, body))
    };
    assert_eq!(compute_key(GEMINI, "a"), compute_key(GEMINI, "b"));
    assert_ne!(compute_key(GEMINI, "a"), compute_key("/gemini/v1beta/models/other:generateContent", "a"));
}

#[test]
fn a_difference_is_located_in_the_most_similar_request() {
    let recorded = [build_chat(&["a"]), build_chat(&["a", "Order request-17."]), build_chat(&["a", "b", "c"])];
    let actual = build_chat(&["a", "Order request-204."]);
    let difference = RequestMatcher::new(&[], &[]).find_difference(&actual, recorded.into_iter().rev()).unwrap();
    assert_eq!(difference.index, 1);
    assert_eq!(
        difference.to_string(),
        "at messages[1].content, the recording has \"Order request-17.\" and the program sent \"Order request-204.\". \
         If that text does not affect the reply, add 'request-\\d+' to `ignore` under [record] in forkcast.toml"
    );
}

#[test]
fn a_suggested_pattern_covers_a_third_execution_but_not_the_rest_of_the_text() {
    for executions in [
        ["Now: 2027-01-09T21:10:07.51Z", "Now: 2027-01-09T21:10:59.3Z", "Now: 2028-12-31T01:02:03.456Z"],
        ["run 3f2a9c1e-1234-4b7d", "run 0b1c77aa-5678-4e0f", "run 99887766-abcd-4000"],
        ["in /tmp/tmpa8x_k2/out", "in /tmp/tmpq0zz7m/out", "in /tmp/tmp_b_c3d/out"],
        ["3 passed in 0.12s, pid 41", "3 passed in 0.3s, pid 977", "3 passed in 10.07s, pid 5"],
        ["é\n17 ms", "é\n9 ms", "é\n120 ms"],
    ] {
        let [first, second, third] = executions.map(|text| build_chat(&[&format!("{text} for order 114")]));
        let difference = RequestMatcher::new(&[], &[]).find_difference(&second, [first.clone()]).unwrap();
        let pattern = difference.ignore_pattern.unwrap_or_else(|| panic!("no pattern for {executions:?}"));
        let mut matcher = RequestMatcher::new(&[Regex::new(&pattern).unwrap()], &[]);
        let other_order = build_chat(&[&format!("{} for order 115", executions[0])]);
        let keys = [first, second, third, other_order].map(|request| matcher.compute_key(&request));
        assert!(keys[0] == keys[1] && keys[0] == keys[2] && keys[0] != keys[3], "{pattern}");
    }
}

#[test]
fn a_number_gets_a_pattern_with_its_field_and_changed_prose_gets_none() {
    let [first, second] = [1.5, 22.25].map(|seconds| build_request(GEMINI, json!({"contents": [{"took": seconds}]})));
    let mut matcher = RequestMatcher::new(&[], &[]);
    let pattern = matcher.find_difference(&second, [first.clone()]).unwrap().ignore_pattern.unwrap();
    assert_eq!(pattern, r#"took":\d+\.\d+"#);
    assert_eq!(RequestMatcher::new(&[Regex::new(&pattern).unwrap()], &[]).find_difference(&second, [first]), None);
    let difference = matcher.find_difference(&build_chat(&["Be brief"]), [build_chat(&["Be thorough"])]).unwrap();
    assert_eq!(difference.ignore_pattern, None);
}
