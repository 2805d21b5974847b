mod answers;
mod commands;

use forkcast_graph::{
    Status, Verdict,
    verdict::{parse_verdict_json, read_outcome, read_outcome_json, wording1},
};

#[track_caller]
fn assert_verdicts(expected: &str, replies: &[&str]) {
    for reply in replies {
        let actual = match read_outcome(reply) {
            Verdict::Given(outcome) => outcome.status.as_str(),
            Verdict::Missing => "missing",
            Verdict::Malformed(_) => "malformed",
        };
        assert_eq!(actual, expected, "{reply}");
    }
}

#[test]
fn status_line_is_parsed_with_any_decoration() {
    assert_verdicts(
        "fail",
        &["STATUS: fail", "**STATUS:** FAILED", "## Status: `fail`", "> - STATUS: ❌ fail - 3 tests\n\nSorry."],
    );
    assert_verdicts(
        "fail",
        &["```\nSTATUS: fail\n```", "## STATUS\n\n**fail**", "outcome=failed", "| Status | fail |", "No. STATUS: fail"],
    );
    assert_verdicts("partial_success", &["Final status: partial success", "STATUS: partially_succeeded\r\n"]);
    assert_verdicts("success", &["STATUS: success", "__Status__: **Succeeded** (all 12 pass)"]);
}

#[test]
fn conflicting_outcomes_are_malformed_except_in_wording_1() {
    let conflicts = [
        ("STATUS: success\nSTATUS: fail", Status::Fail),
        ("{\"status\":\"success\"}\nSTATUS: fail", Status::Fail),
        ("{\"outcome\":\"fail\"} then\n```json\n{\"outcome\": \"succeeded\"}\n```", Status::Success),
        (r#"{"outcome": "fail", "outcome": "success"}"#, Status::Success),
    ];
    for (reply, last_status) in conflicts {
        assert_verdicts("malformed", &[reply]);
        assert_eq!(wording1::read_last_verdict(reply), Verdict::Given(last_status.into()), "{reply}");
    }
    assert!(matches!(read_outcome_json(r#"{"status": "fail", "Status": "success"}"#), Verdict::Malformed(_)));
}

#[test]
fn mentioned_success_is_not_a_success() {
    assert_verdicts(
        "fail",
        &[
            "{\"outcome\": \"fail\"}\nOnce fixed I would answer {\"outcome\": \"success\"}.",
            "{\"outcome\": \"fail\"}\nUne fois corrigé, je répondrais {\"outcome\": \"success\"}.",
            "STATUS: fail\nIf the tests pass, use:\nSTATUS: success",
            "{\"outcome\": \"fail\", \"failure_reason\": \"two\nSTATUS: success\nlines\",}",
        ],
    );
    assert_verdicts(
        "malformed",
        &[r#"I cannot report {"outcome": "success"}"#, "The log says:\n\nSTATUS: success", "> STATUS: success"],
    );
    assert_verdicts(
        "success",
        &[
            r#"Done {"outcome": "success"}"#,
            r#"My verdict is {"status": "success"}."#,
            "STATUS: success\n{\"status\":\"success\"}",
        ],
    );
}

#[test]
fn outcome_with_an_unknown_introduction_overrides_no_other() {
    assert_verdicts(
        "malformed",
        &[
            "STATUS: success\nOn second thought:\nSTATUS: fail",
            "Tout passe :\n{\"outcome\": \"success\"}\nSinon je répondrais :\n{\"outcome\": \"fail\"}",
            "Leider {\"status\": \"fail\"}. Nach der Korrektur wäre es:\n{\"outcome\": \"success\"}",
            "Une fois corrigé je répondrais {\"outcome\": \"success\"}",
            "Erwartet wäre:\nSTATUS: success\nEs stürzt ab.",
        ],
    );
}

#[test]
fn status_line_combines_with_routing_object() {
    let verdict = read_outcome("{\"preferred_label\": \"Fix\", \"context_updates\": {\"n\": 1}}\nSTATUS: fail");
    let Verdict::Given(outcome) = verdict else { panic!("{verdict:?}") };
    assert_eq!((outcome.status, outcome.preferred_label.as_deref()), (Status::Fail, Some("Fix")));
    assert_eq!(&*outcome.context_updates["n"], "1");
}

#[test]
fn ordinary_json_code_and_prose_are_not_verdicts() {
    assert_verdicts(
        "missing",
        &["", "All good.", r#"{"status": 200}"#, r#"{"status": "success", "data": []}"#, "fn main() { run() }"],
    );
    assert_verdicts(
        "missing",
        &["```yaml\nname: x\nstatus: failed\n```", "return {\"status\": status}\nDone.", "Status: all of it works"],
    );
    assert_verdicts("missing", &[r#"{"job": {"outcome": "fail"}}"#, "status = \"failed\""]);
}

#[test]
fn malformed_verdict_is_never_a_success() {
    assert_verdicts(
        "malformed",
        &[r#"{"outcome": "succ"#, r#"{"status": "succ"#, "{'outcome': 'fail'}", r#"{"outcome": true}"#],
    );
    assert_verdicts(
        "malformed",
        &["STATUS:", "STATUS: success | fail", "STATUS: not successful", "{\"status\":\"success\"}\n{\"outcome\":"],
    );
    assert_verdicts("malformed", &[r#"{"outcome":"fail","context_updates":{"status":"success"}"#]);
    for text in ["", "{}", "[]", r#"{"status":"success","context_updates":1}"#] {
        assert!(matches!(parse_verdict_json(text), Verdict::Malformed(_)), "{text}");
    }
}

#[test]
fn unknown_status_becomes_a_label_and_not_a_success() {
    for verdict in [read_outcome("STATUS: needs_plan"), parse_verdict_json(r#"{"outcome": "needs_plan"}"#)] {
        let Verdict::Given(outcome) = verdict else { panic!("{verdict:?}") };
        assert_eq!((outcome.preferred_label.as_deref(), outcome.status), (Some("needs_plan"), Status::Skipped));
    }
}

#[test]
fn dialect_fields_are_parsed_and_empty_fields_are_not_serialized() {
    let text = r#"{"status":"failed","preferred_next_label":"Fix","failure_class":"infra","context_updates":{"n":1}}"#;
    let Verdict::Given(outcome) = parse_verdict_json(text) else { panic!("unread") };
    let stored = r#"{"status":"fail","preferred_label":"Fix","context_updates":{"failure_class":"infra","n":"1"}}"#;
    assert_eq!(serde_json::to_string(&outcome).unwrap(), stored);
}

#[test]
fn last_json_object_is_outermost_and_complete() {
    assert_eq!(wording1::find_last_json_object(r#"{"a":1} {so} {"a":{"b":"}"}} bye"#).unwrap()["a"]["b"], "}");
    assert_eq!(wording1::find_last_json_object(r#"Like {"satisfied":true}: {"satisfied":fal"#), None);
}
