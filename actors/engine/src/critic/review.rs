//! A critic's review. Only a complete verdict with `satisfied: true` counts as approval.

use std::sync::{Arc, LazyLock};

use forkcast_config::{get_field, to_plain_text};
use forkcast_graph::{Approval, ParsedAnswer, read_approval, verdict::wording1};
use serde_json::{Value, json};

/// The format that the review prompt asks for.
pub(super) static REVIEW_SCHEMA: LazyLock<Arc<Value>> = LazyLock::new(|| {
    Arc::new(json!({
        "type": "object",
        "properties": {
            "satisfied": {"type": "boolean"},
            "issues": {"type": "array", "items": {"type": "string"}},
            "score": {"type": "number"},
        },
        "required": ["satisfied", "issues", "score"],
    }))
});

#[derive(Clone, Debug, PartialEq)]
pub struct Review {
    pub satisfied: bool,
    /// The feedback sent to the writer if `satisfied` is false.
    pub findings: String,
    pub score: Option<f64>,
}

impl Review {
    /// A reply without exactly one readable verdict on `draft` is an objection, and its text is the findings.
    pub fn parse_reply(reply: &str, draft: &str, was_truncated: bool) -> Self {
        let approval = match read_approval(reply, draft) {
            ParsedAnswer::Answer(approval) if !was_truncated => Some(approval),
            _ => None,
        };
        Self::from_approval(reply, approval)
    }

    /// Like `parse`, for a job whose `wording` is 1: the reply's last JSON object is its verdict.
    pub fn parse_last_object(reply: &str, was_truncated: bool) -> Self {
        let details =
            wording1::find_last_json_object(reply).filter(|_| !was_truncated).map(Value::Object).unwrap_or_default();
        let is_satisfied = get_field(&details, "satisfied").and_then(parse_boolean);
        Self::from_approval(reply, is_satisfied.map(|is_satisfied| Approval { is_satisfied, details }))
    }

    fn from_approval(reply: &str, approval: Option<Approval>) -> Self {
        let Some(Approval { is_satisfied: satisfied, details: verdict }) = approval else {
            return Self::from_objection(reply.trim().into());
        };
        let issues = match get_field(&verdict, "issues") {
            Some(Value::Array(issues)) => issues.iter().collect(),
            single => Vec::from_iter(single),
        };
        let issue_lines: Vec<String> = issues.into_iter().map(|issue| format!("- {}", to_plain_text(issue))).collect();
        Self {
            satisfied,
            findings: if issue_lines.is_empty() { reply.trim().into() } else { issue_lines.join("\n") },
            score: get_field(&verdict, "score").and_then(Value::as_f64).filter(|score| (0.0..=1.0).contains(score)),
        }
    }

    pub fn from_objection(findings: String) -> Self {
        Self { satisfied: false, findings, score: None }
    }
}

fn parse_boolean(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::Review;

    #[test]
    fn only_a_complete_verdict_approves() {
        let approvals = [
            r#"{"satisfied": true}"#,
            "Looks right.\r\n```json\r\n{\"Satisfied\": \"True\", \"issues\": []}\r\n```",
            r#"**Verdict:** `{"satisfied": true, "score": 0.9}`."#,
        ];
        for reply in approvals {
            assert!(Review::parse_reply(reply, "", false).satisfied, "{reply}");
            assert!(!Review::parse_reply(reply, "", true).satisfied, "cut short: {reply}");
        }
        let objections = [
            "",
            "This cannot be APPROVED",
            r#"{"satisfied": "not true"}"#,
            r#"{"satisfied": 1}"#,
            r#"{"issues": []}"#,
            r#"{"draft": {"satisfied": true}}"#,
            r#"I would say {"satisfied": true}, but: {"satisfied": false}"#,
            r#"{"satisfied": false, "satisfied": true}"#,
            "{\"satisfied\": false}\nOnce fixed I would answer {\"satisfied\": true}.",
            r#"Like {"satisfied": true}. Mine: {"satisfied": fal"#,
        ];
        for reply in objections {
            assert!(!Review::parse_reply(reply, "", false).satisfied, "{reply}");
        }
    }

    #[test]
    fn formats_issues_as_findings() {
        let review =
            Review::parse_reply(r#"{"satisfied": false, "issues": ["no end", {"at": 3}], "score": 0.25}"#, "", false);
        assert_eq!((&*review.findings, review.score), ("- no end\n- {\"at\":3}", Some(0.25)));
        assert_eq!(Review::parse_reply(r#"{"satisfied": false, "score": 7}"#, "", false).score, None);
    }
}
