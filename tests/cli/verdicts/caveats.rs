//! A verdict is shown with its caveats, and is withheld if a caveat could reverse it.

mod conversations;
mod experiments;
mod live;

use crate::support::*;

/// The control `small` and the twin `large`.
const TWINS: &str = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n";
/// A score that passes a reply containing `solved`.
const SCORE: &str = "[scores.solved]\nmatches = \"solved\"\n";

fn get_case_number(request: &ReceivedRequest) -> usize {
    get_task_name(request).parse().unwrap()
}

/// Returns the reply `solved` if `is_solved`, and otherwise a reply of the same length.
fn build_reply(is_solved: bool) -> MockResponse {
    MockResponse::from_text(if is_solved { "solved" } else { "failed" })
}

/// Checks the first comparison's `verdict` and caveat `codes`, and that the last job's sentence in `--json`, its
/// terminal report and its HTML report all show each caveat.
#[track_caller]
fn assert_verdict(project: &TestProject, result: &Value, verdict: &str, codes: &[&str]) {
    let row = &result["comparison"][0];
    let caveats = row["caveats"].as_array().unwrap();
    let actual_codes = Vec::from_iter(caveats.iter().map(|caveat| caveat["code"].as_str().unwrap()));
    assert_eq!((row["verdict"].as_str().unwrap(), &actual_codes[..]), (verdict, codes), "{}", result["verdicts"]);
    let messages = Vec::from_iter(caveats.iter().map(|caveat| caveat["message"].as_str().unwrap()));
    assert_contains(result["verdicts"][0].as_str().unwrap(), &messages);
    let job = result["logs_dir"].as_str().unwrap();
    project.run_cli(&format!("report {job}")).assert_exit_code(0).assert_output_contains(&messages);
    project.run_cli(&format!("report {job} --html ../report.html")).assert_exit_code(0);
    let page = project.read_file("../report.html").replace("<code>", "`").replace("</code>", "`");
    assert_contains(&page, &messages);
}
