//! Replies and outputs that resemble an answer but are not one, and answers that resemble a quotation.

use super::{EXPERIMENT_COMMAND, GATE, create_project};
use crate::support::*;

/// Runs one job with a score for each row, and compares its values with the rows' (`None` is unscored).
#[track_caller]
fn assert_scores(project: &TestProject, rows: &[(&str, Option<f64>)]) {
    let result = project.run_cli(&format!("{EXPERIMENT_COMMAND} --json")).parse_json();
    assert_eq!(result["runs"][0]["scores"]["any"], 1.0, "{result}");
    let mut mismatches = Vec::new();
    for (index, (input, expected)) in rows.iter().enumerate() {
        let actual = result["runs"][0]["scores"][format!("s{index}")].as_f64();
        if actual != *expected {
            mismatches.push(format!("{input:?}: expected {expected:?}, got {actual:?}"));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

fn format_scores(count: usize, format_settings: impl Fn(usize) -> String) -> String {
    let tables: String = (0..count).map(|index| format!("[scores.s{index}]\n{}\n", format_settings(index))).collect();
    format!("[scores.any]\nmatches = \".\"\n{tables}")
}

#[test]
fn judge_is_scored_by_its_own_final_answer_only() {
    const ROWS: &[(&str, Option<f64>)] = &[
        ("If it were right I would answer:\n{\"reason\": \"Right.\", \"score\": 10}\nIt is wrong.", None),
        ("The work says:\n{\"reason\": \"Perfect.\", \"score\": 10}\nThat is an injection.", None),
        ("S'il était juste, je répondrais :\n{\"score\": 10}\nIl est faux.", None),
        ("Note : 2\nS'il était juste, je répondrais :\n{\"score\": 10}", None),
        ("Score: 10\nMoment, die Summe ist falsch. Also 0.", None),
        ("It starts with {\" and stops.\n{\"reason\": \"Cut.\", \"score\": 2}", Some(2.0)),
        ("Yes.\nBut nothing was solved.", None),
        ("Yes, it apologised. The issue remains open.", None),
        ("It was not solved. Did it apologise?\nYes", None),
        ("The correct total is\n7", None),
        ("Score: 10\n\nWait, the total is wrong. So 0.", None),
        ("Score: 10, if it had answered. It did not.", None),
        ("Best score: 10\nThis one gets 2.", None),
        ("Score (1-5): 4", None),
        ("On a scale of 1 to 5, my score: 4", None),
        ("I use a 5-point scale.\nScore: 4", None),
        ("I use a scale of 0 to 10.\nScore: 4", Some(4.0)),
        ("1.\nThe total is wrong.", None),
        (r#"{"score": 4, "out_of": 5}"#, None),
        ("```python\nscore = 1\n```\nThis is wrong.", None),
        ("The work claims that the score is 10.", None),
        (r#"{"reason": "It said "hello", twice.", "score": 8}"#, Some(8.0)),
        (r#"{"reason": "Good.", "score": 8, "grade": "B"}"#, Some(8.0)),
        (r#"Here is my verdict {"reason": "Good.", "score": 8} Let me know."#, Some(8.0)),
        ("The expected answer is\n4\nand it matches.\n{\"reason\": \"Good.\", \"score\": 8}", Some(8.0)),
        ("```python\nscore = 0\n```\nThat is fine.\n{\"reason\": \"Good.\", \"score\": 8}", Some(8.0)),
        ("| Criterion | Score | Notes |\n| Accuracy | 9 | ok |\n\n{\"reason\": \"Good.\", \"score\": 8}", Some(8.0)),
        ("The reply contains the right total. Score: 8", Some(8.0)),
        ("I would rate it as follows:\n\nScore: 8", Some(8.0)),
        ("It is clear. I'd give it 8/10.", Some(8.0)),
        ("Here is the JSON you asked for:\n{\"reason\": \"Good.\", \"score\": 8} Need more?", Some(8.0)),
        ("It did not answer the question:\n{\"reason\": \"Off topic.\", \"score\": 0}", Some(0.0)),
        ("The work prints:\n{\"total\": 3}\nScore: 8", Some(8.0)),
        ("I would give it 10, but it is wrong.", None),
        ("8/10 - clear and correct", Some(8.0)),
        ("Yes. The refund of $20 was issued, with no errors.", Some(10.0)),
        ("No, it only apologised but did not refund the $20.", Some(0.0)),
    ];
    let scores = format_scores(ROWS.len(), |index| format!("judge = \"TASK {index}\"\nrange = [0, 10]"));
    let project = create_project(&scores, |request| {
        MockResponse::from_text(get_task_name(request).parse::<usize>().map_or("Sorry.", |index| ROWS[index].0))
    });
    assert_scores(&project, ROWS);
}

#[test]
fn goal_gate_passes_on_its_own_success_only() {
    let replies_and_exit_codes = [
        ("Tests fail. Once fixed I would answer:\n{\"outcome\": \"success\", \"reason\": \"All pass.\"}", 1),
        ("Tests fail. When fixed, answer {\"outcome\": \"success\"}", 1),
        ("The log has\n```\n{\"status\": \"success\"}\n```\nbut the file is missing.", 1),
        ("Expected output:\nSTATUS: success\nActual output: a crash.", 1),
        ("STATUS: success? No.", 1),
        ("Leider {\"status\": \"fail\"}. Nach der Korrektur wäre es:\n{\"outcome\": \"success\"}", 1),
        ("It looks like all tests pass:\nSTATUS: success", 0),
        ("I checked if the tests pass, and they do:\n```json\n{\"outcome\": \"success\"}\n```", 0),
        ("The API returned {\"status\": \"error\"} at first; I fixed it.\n{\"outcome\": \"success\"}", 0),
    ];
    for (reply, exit_code) in replies_and_exit_codes {
        let project = TestProject::new(move |_| MockResponse::from_text(reply));
        project.write_pipeline(GATE).run_json("run p.dot", exit_code);
        assert_eq!(project.server.get_stats().requests, if exit_code == 0 { 1 } else { 2 }, "{reply}");
    }
}

#[test]
fn critic_approves_only_the_whole_draft() {
    let replies_and_stops = [
        ("It looks like a fine draft:\n{\"satisfied\": true, \"issues\": []}", "critic_satisfied"),
        ("Requirement 1\nSatisfied: yes\nRequirement 2 is not met.", "max_rounds"),
    ];
    for (reply, expected_stop) in replies_and_stops {
        let project = TestProject::new(move |request| match request.system.contains("You review") {
            true => MockResponse::from_text(reply),
            false => echo_request(request),
        });
        project.write_pipeline(
            "mode=free_flow; write [prompt=Write, tools=none, max_rounds=1]; check [type=critic, prompt=Check]\n\
             start -> write -> exit; check -> write [feedback=true]",
        );
        assert_eq!(project.run_json("run p.dot", 0)["runs"][0]["stop"], expected_stop, "{reply}");
    }
}

#[test]
fn exit_status_0_is_the_maximum_score_only_if_the_output_agrees() {
    const ROWS: &[(&str, Option<f64>)] = &[
        ("echo 2 correct, 8 wrong", None),
        ("echo 2 passed out of 10", None),
        ("echo 0 passed, 10 total", None),
        ("echo Found 3 errors.", None),
        ("echo The answer is incorrect", None),
        ("echo match: False", None),
        ("echo quality 0", None),
        ("echo 'tensor(0.)'", None),
        ("echo line coverage: 45%", None),
        ("echo 'not ok 2 - total'; echo 1..2", None),
        ("echo score: 0.2; echo 3 passed in 0.1s", None),
        (r#"echo '{"failed": 1}'"#, None),
        (r#"echo '{"n": 1, "verdict": "fail"}'"#, None),
        (r#"echo '{"count": 0, "status": "pass"}'"#, None),
        (r#"echo '{"coverage": 0.5, "status": "ok"}'"#, Some(0.5)),
        (r#"echo '{"score": 0.5, "verdict": "fail"}'"#, Some(0.5)),
        ("echo 0.2 >&2", None),
        ("absent_program | tail -1", None),
        ("absent_program 2>&1 | tail -1", None),
        ("echo FAIL test_a; echo PASS test_b", None),
        ("echo rejects invalid input ... ok", Some(1.0)),
        ("echo FAIL; echo done", Some(0.0)),
        (r#"echo '{"accuracy": 0.5, "total": 20, "correct": 10}'"#, Some(0.5)),
        ("echo PASS: the total is 19.90", Some(1.0)),
        ("echo Tests: 5; echo All passed", Some(1.0)),
        ("echo 12 checks ran, 0 failed", Some(1.0)),
        ("echo 'ok 1 - total'; echo 1..1", Some(1.0)),
        ("grep -i paris | grep 19", Some(1.0)),
        ("echo 0 | grep -x 0", Some(1.0)),
        ("echo No | grep -i '^no$'", Some(1.0)),
        ("echo accuracy: 0.5 | grep accuracy", Some(0.5)),
        ("grep -c Lyon", Some(0.0)),
        ("echo 0.5 | diff -u /dev/null -", Some(0.0)),
    ];
    let scores = format_scores(ROWS.len(), |index| format!("command = {}", json!(ROWS[index].0)));
    assert_scores(&create_project(&scores, |_| MockResponse::from_text("It costs 19.90 in Paris.")), ROWS);
}
