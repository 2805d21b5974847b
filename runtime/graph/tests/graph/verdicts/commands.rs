//! The score in a command's output.

use forkcast_analysis::ScoreDirection;
use forkcast_graph::verdict::{CapturedOutput, CommandKind, ScoreScale, read_command_score};

const SUCCESS: CapturedOutput = CapturedOutput { kind: CommandKind::Other, succeeded: true, stdout: "", stderr: "" };
const FAILURE: CapturedOutput = CapturedOutput { succeeded: false, ..SUCCESS };
const SCALE: ScoreScale = ScoreScale { name: "quality", range: [0.0, 1.0], better: ScoreDirection::Higher };

#[track_caller]
fn assert_scores(template: CapturedOutput, expected: Option<f64>, outputs: &[&str]) {
    let mut mismatches = Vec::new();
    for stdout in outputs {
        let score = read_command_score(CapturedOutput { stdout, ..template }, SCALE);
        if score.as_ref().ok().map(|score| score.value) != expected {
            mismatches.push((stdout, score));
        }
    }
    assert!(mismatches.is_empty(), "expected {expected:?}: {mismatches:#?}");
}

#[test]
fn printed_number_is_the_score() {
    let outputs = [
        "checking\r\n 0.25\r\n\r\n",
        "0.1\n0.25",
        "25%",
        "0,25",
        "1/4",
        "2.5e-1",
        "\x1b[32m0.25\x1b[0m\n",
        "10%\r0.25",
        "accuracy: 0.25",
        "Accuracy = 25% (1/4)",
        "quality: 0.25",
        "precision: 0.5\nrecall: 0.1\nscore: 0.25",
        "0.25\ndone",
        "0.25\nDone in 1.5s",
        "0.25\nDeprecationWarning: removed in version 3.1",
        "{\"score\": 0.25}\ndone",
        r#"{"recall": 0.5, "score": 0.25}"#,
        r#"{"total": 100, "quality": 0.25}"#,
        r#"{"f1": 0.25, "elapsed": 0.9}"#,
        "{'score': 0.25}",
        "result: {\"score\": \"0.25\"}",
        "{\"old\": 1}\n{\n  \"note\": \"x\",\n  \"score\": 0.25\n}\n",
        "1 passed, 3 failed in 0.1s\nscore: 0.25",
    ];
    assert_scores(SUCCESS, Some(0.25), &outputs);
    assert_scores(SUCCESS, Some(0.0), &["False", "no", "FAIL", "Result: incorrect", "FAILED: expected 3"]);
    assert_scores(FAILURE, Some(0.25), &["0.25", r#"{"score": 0.25}"#]);
}

#[test]
fn ambiguous_output_is_not_a_score() {
    let outputs = [
        "3",
        "-0.5",
        "1,000",
        "nan",
        "-inf",
        "None",
        "score: NaN",
        r#"{"f1": NaN}"#,
        r#"{"score": null}"#,
        r#"{"score": 0, "score": 1}"#,
        r#"{"total": 100, "passed": 0}"#,
        r#"{"total": 1, "passed": 0}"#,
        r#"{"metrics": {"f1": 0.2}}"#,
        r#"{"status": "failed"}"#,
        r#"{"score": 0.2"#,
        "[0.2, 0.3]",
        "precision: 0.5\nrecall: 0.1",
        "0.3\n0.9\ndone",
        "1\nError: cannot open the data",
        "The accuracy is 0.12",
        "Genauigkeit: 0,12",
        "2 of 10 correct",
        "matches: 0",
        "Test 1: PASS\nTest 2: FAIL\nTest 3: PASS",
        "✗ adds\n✓ subtracts",
        "case 1: wrong\ncase 2: ok",
        "Some tests did not pass.",
        "Time Limit Exceeded",
        "(False, 'no total')",
        r#"{"status": "rejected"}"#,
        r#"{"violations": 1}"#,
        "1 failed, 2 passed in 0.12s",
    ];
    assert_scores(SUCCESS, None, &outputs);
    assert_scores(CapturedOutput { stderr: "accuracy: 0.12", ..SUCCESS }, None, &[""]);
    assert_scores(FAILURE, None, &["1"]);
}

#[test]
fn failed_command_without_a_final_score_has_the_worst_value() {
    assert_scores(FAILURE, Some(0.0), &["", "3", "nan", "0.9\n1 failed", r#"{"total": 100, "passed": 0}"#]);
    assert_scores(CapturedOutput { stderr: "Traceback (most recent call last):", ..FAILURE }, Some(0.0), &["0.9"]);
}

#[test]
fn test_summaries_and_logs_are_scored_by_exit_status() {
    let outputs = [
        "...  [100%]\n3 passed in 0.12s\n",
        "0.5\nTOTAL 120 30 75%\n===== 3 passed, 1 xfailed, 2 warnings in 0.12s =====",
        "running 2 tests\ntest result: ok. 2 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s",
        "Test Suites: 1 passed, 1 total\nTests:       3 passed, 3 total\nSnapshots:   0 total\nTime:        0.5 s",
        "PASS\ncoverage: 80.0% of statements\nok  \texample.com/sum\t0.002s",
        "Ran 3 tests in 0.001s\n\nOK",
        "  3 passing (12ms)",
        "# tests 3\n# pass 3\n# fail 0\n# duration_ms 51.2",
        "3 examples, 0 failures",
        "Success: no issues found in 12 source files",
        "All 3 checks passed",
        "10/10 correct",
        "errors: 0",
        "[1/3] Compiling sum v0.1.0\nFinished in 0.31s",
        "fn main() {\n}",
        "",
    ];
    assert_scores(SUCCESS, Some(1.0), &outputs);
    assert_scores(FAILURE, Some(0.0), &outputs);
    let unittest = CapturedOutput { kind: CommandKind::TestRunner, stderr: "Ran 1 test in 0.000s\n\nOK", ..SUCCESS };
    assert_scores(unittest, Some(1.0), &["0", "accuracy: 0.5"]);
    assert_scores(CapturedOutput { kind: CommandKind::Filter, ..SUCCESS }, Some(1.0), &["It costs 19.90 in Paris."]);
}

#[test]
fn numbers_of_an_object_are_measures() {
    let output = CapturedOutput { stdout: r#"{"note": "x", "score": 0.5, "ok": true}"#, ..SUCCESS };
    assert_eq!(read_command_score(output, SCALE).unwrap().measures, [("score".into(), 0.5), ("ok".into(), 1.0)]);
}

/// Journals store these messages and models read them, so they must not change.
#[test]
fn score_errors_render_their_stored_text() {
    let render = |stdout, succeeded| {
        let output = CapturedOutput { kind: CommandKind::Other, succeeded, stdout, stderr: "" };
        read_command_score(output, SCALE).unwrap_err().to_string()
    };
    assert_eq!(render("1", false), "the command failed but printed the best value, 1");
    assert_eq!(
        render("4", true),
        "the command's output holds no readable score: 4 is outside the range [0, 1]. Print the score alone on the last \
         line, or discard the output to use the exit status"
    );
}
