//! A difference of format is a match or leaves the run unscored.

use super::{EXPERIMENT_COMMAND, ONE_NODE, create_project};
use crate::support::*;

const MATCH: Option<f64> = Some(1.0);
const DIFFERENT: Option<f64> = Some(0.0);
const UNSCORED: Option<f64> = None;

/// The case's `expected` as JSON, the reply, and the value of each score.
type FormatRow = (&'static str, &'static str, &'static [Option<f64>]);

/// Runs one case for each row, with a score for each item of `settings`.
#[track_caller]
fn assert_rows(settings: &[&str], rows: &'static [FormatRow]) {
    let scores = settings.iter().enumerate().map(|(index, setting)| format!("[scores.s{index}]\n{setting}\n"));
    let project = create_project(&String::from_iter(scores), move |request| {
        MockResponse::from_text(rows[get_task_name(request).parse::<usize>().unwrap()].1)
    });
    let cases =
        rows.iter().enumerate().map(|(index, row)| format!("{{\"index\": {index}, \"expected\": {}}}\n", row.0));
    project
        .write_pipeline(&ONE_NODE.replace("TASK write", "TASK $index"))
        .write_file("cases.jsonl", &String::from_iter(cases));
    let result = project.run_cli(&format!("{EXPERIMENT_COMMAND} --json")).parse_json();
    let mut mismatches = Vec::new();
    for (run, (answer, reply, expected)) in rows.iter().enumerate() {
        let scores = &result["runs"][run]["scores"];
        let actual = Vec::from_iter((0..settings.len()).map(|index| scores[format!("s{index}")].as_f64()));
        if actual != *expected {
            mismatches.push(format!("{reply:?} against {answer}: expected {expected:?}, got {actual:?}"));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn field_is_read_from_json_in_any_notation() {
    assert_rows(
        &["equals = true\nfield = 'label'"],
        &[
            (r#"{"a": 1}"#, r#"{"label": {"a": 1.0}}"#, &[MATCH]),
            (r#"{"label": [1, 2.5]}"#, r#"{"label": [1e0, 2.50]}"#, &[MATCH]),
            (r#"{"a": 1}"#, r#"{"label": {"a": 1.5}}"#, &[DIFFERENT]),
            (r#"{"a": 1}"#, r#"{"label": {"a": "1"}}"#, &[UNSCORED]),
            (r#""billing""#, "Here is the label:\n```json\n{\"label\": \"billing\"}\n```\nAnything else?", &[MATCH]),
            (r#""billing""#, r#"Sure. {"label": "billing"} I hope this helps."#, &[MATCH]),
            (r#""billing""#, r#"Sure. {"label": "refund"} I hope this helps."#, &[DIFFERENT]),
            (r#""billing""#, "{'label': 'billing',}", &[MATCH]),
            (r#""billing""#, "{\"label\": \"refund\"}\nOr else:\n{\"label\": \"billing\"}", &[UNSCORED]),
            (r#""billing""#, r#"I cannot say {"label": "billing"}"#, &[UNSCORED]),
            (r#""billing""#, r#"{"label": "billing", "reason": "It is"#, &[UNSCORED]),
            (r#""billing""#, "Label: billing", &[UNSCORED]),
            (r#""billing""#, "billing", &[UNSCORED]),
            (r#""billing""#, "I do not know.", &[DIFFERENT]),
            (r#""billing""#, r#"{"label": null}"#, &[DIFFERENT]),
        ],
    );
}

#[test]
fn answer_in_another_format_is_never_scored_as_wrong() {
    assert_rows(
        &["equals = true", "contains = true"],
        &[
            (r#""Paris""#, "**Paris**.", &[MATCH, MATCH]),
            (r#""Paris""#, "```\nParis\n```", &[MATCH, MATCH]),
            (r#""Paris""#, "Answer: \"Paris\"", &[MATCH, MATCH]),
            (r#""Paris.""#, "Paris", &[MATCH, MATCH]),
            (r#""Paris""#, "Not Paris.", &[DIFFERENT, UNSCORED]),
            (r#""spam""#, "It isn't **spam**.", &[DIFFERENT, UNSCORED]),
            (r#""spam""#, "Not ham but spam.", &[DIFFERENT, MATCH]),
            ("2", "Step 2: add them to get 7.", &[DIFFERENT, UNSCORED]),
            ("2", "Step 2: add them to get 2.", &[DIFFERENT, MATCH]),
            ("42", "Forty-two", &[UNSCORED, UNSCORED]),
            ("42", "forty-three", &[DIFFERENT, DIFFERENT]),
            ("1205", "one thousand two hundred and five", &[UNSCORED, UNSCORED]),
            ("42", "٤٢", &[UNSCORED, UNSCORED]),
            ("0.5", "½", &[UNSCORED, UNSCORED]),
            ("1.5", "1½", &[UNSCORED, UNSCORED]),
            (r#""14:30""#, "2:30 PM", &[UNSCORED, UNSCORED]),
            (r#""14:30""#, "2:30 AM", &[DIFFERENT, DIFFERENT]),
            (r#""Paris""#, r#"{"city": "Paris"}"#, &[UNSCORED, MATCH]),
            (r#""Paris""#, "**Lyon**.", &[DIFFERENT, DIFFERENT]),
            (r#""B""#, "(B)", &[UNSCORED, MATCH]),
            (r#""B""#, "B) Paris", &[UNSCORED, MATCH]),
            (r#""B""#, "C) Lyon", &[DIFFERENT, DIFFERENT]),
            (r#""B""#, "The answer is B.", &[MATCH, MATCH]),
            (r#""A""#, "It is a dog, so C.", &[DIFFERENT, DIFFERENT]),
            (r#""A""#, "A dog barks, so C.", &[DIFFERENT, UNSCORED]),
            (r#""A""#, "It is a dog, so A is right.", &[DIFFERENT, MATCH]),
            (r#""Paris""#, "Paris<|im_end|>", &[MATCH, MATCH]),
            (r#""Paris""#, "<city>Paris</city>", &[UNSCORED, MATCH]),
            (r#""top_up""#, r"top\_up", &[MATCH, MATCH]),
            (r#""x+1""#, "x + 1", &[UNSCORED, DIFFERENT]),
            ("70000", r"\boxed{\$70{,}000}", &[MATCH, MATCH]),
            ("400", r"\boxed{1{,}400}", &[DIFFERENT, DIFFERENT]),
            ("1400", "1.400", &[UNSCORED, UNSCORED]),
            ("1.4", "1400", &[DIFFERENT, DIFFERENT]),
            ("1500000", "1.5 million", &[UNSCORED, UNSCORED]),
            ("0.5", r"\dfrac{1}{2}", &[UNSCORED, UNSCORED]),
            ("-5", "-$5", &[UNSCORED, UNSCORED]),
            ("4", r"$\boxed{4}$", &[MATCH, MATCH]),
            ("4", "four", &[UNSCORED, UNSCORED]),
            ("4", "4 kg", &[UNSCORED, MATCH]),
            ("4", "five", &[DIFFERENT, DIFFERENT]),
            ("19.9", "$19.90", &[MATCH, MATCH]),
            ("1400.5", "1.400,50", &[MATCH, MATCH]),
            (r#""1,400""#, "1400", &[MATCH, MATCH]),
            (r#""19.90""#, "19.9", &[UNSCORED, UNSCORED]),
            (r#""007""#, "7", &[UNSCORED, UNSCORED]),
            ("0.5", "50%", &[UNSCORED, UNSCORED]),
            (r#""1/2""#, "0.5", &[UNSCORED, UNSCORED]),
            ("true", "Yes.", &[UNSCORED, UNSCORED]),
            (r#""yes""#, "No, that is not true.", &[DIFFERENT, DIFFERENT]),
            (r#""card_arrival""#, "Card arrival", &[UNSCORED, UNSCORED]),
            (r#""red, green""#, "red,green", &[UNSCORED, UNSCORED]),
            (r#""2024-01-05""#, "January 5, 2024", &[UNSCORED, UNSCORED]),
            (r#""2024-01-05""#, "January 6, 2024", &[DIFFERENT, DIFFERENT]),
            (r#"{"a": 1, "b": "“É”"}"#, "```json\n{\"b\": \"“\\u00c9”\", \"a\": 1.0}\n```", &[MATCH, MATCH]),
            (r#"{"a": 1, "b": 2}"#, r#"It is {"b": 2, "a": 1}."#, &[UNSCORED, MATCH]),
            (r#"{"a": true}"#, "{'a': True}", &[UNSCORED, UNSCORED]),
        ],
    );
}

#[test]
fn pattern_matches_despite_typography_and_line_endings() {
    assert_rows(
        &[r#"matches = "^I can't\\ngo$""#, r"matches = '^[\x00-\x7f]*$'"],
        &[("1", "I can’t\r\ngo\n", &[MATCH, DIFFERENT]), ("1", "I can\ngo", &[DIFFERENT, MATCH])],
    );
}
