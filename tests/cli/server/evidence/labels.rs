//! Blind labelling by keyboard, for a judge that prefers the wrong twin.

use super::*;

const CASE_COUNT: usize = 14;
const SAMPLE_CASE_COUNT: usize = 12;
const ENTER_KEY: char = '\u{E007}';

fn run_experiment() -> TestProject {
    let project = TestProject::new(|request| match is_judge_request(request) {
        true => build_judge_response(f64::from(request.get_last_text().contains("Eloquent")), "It reads well."),
        false if request.model == "large" => MockResponse::from_text(format!("Eloquent, and wrong. {XSS_PAYLOAD}")),
        false => MockResponse::from_text("Terse, and right."),
    });
    let rows: String = (0..CASE_COUNT).map(|number| format!("c{number},question {number}\n")).collect();
    project.write_file("cases.csv", &format!("id,question\n{rows}")).write_file(
        "twins.toml",
        "[twins.baseline]\n[twins.verbose]\nmodel = 'lab/large'\n[scores.good]\njudge = 'TASK judge'\n",
    );
    project.write_pipeline("ask [prompt=\"TASK ask $question\", tools=none]; start -> ask -> exit");
    project.run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    project
}

fn wait_for_run(browser: &Browser, number: usize) {
    browser.wait_for_text(".progress", &format!("Run {number} of {}", 2 * SAMPLE_CASE_COUNT));
}

pub fn check_labelling(browser: &Browser) {
    let project = run_experiment();
    let pages = JobPages::new(browser, &project);
    pages.open_page("");
    assert_contains(&read_text(browser, ".verdict h2"), &["verbose is better than baseline"]);
    browser.click_element(".tabs a[href$=labels]");
    browser.fill_input("[name=cases]", &SAMPLE_CASE_COUNT.to_string());
    browser.click_element("#sample-size button");

    wait_for_run(browser, 1);
    browser.press_keys(&format!("7{ENTER_KEY}"));
    browser.wait_for_text("form:has([inputmode]) .form-error", "from 0 to 1");
    browser.fill_input("input[name=label]", &format!("0.5{ENTER_KEY}"));
    wait_for_run(browser, 2);
    browser.press_keys("u");
    for number in 1..=2 * SAMPLE_CASE_COUNT {
        wait_for_run(browser, number);
        let markup = browser.evaluate_script("document.querySelector('main').innerHTML");
        for hidden_text in ["baseline", "verbose", "lab/large", "It reads well", "95%", "<img"] {
            assert!(!markup.as_str().unwrap().contains(hidden_text), "{hidden_text}: {markup}");
        }
        browser.press_keys(if read_text(browser, "#blind-output").contains("right") { "y" } else { "n" });
    }
    browser.wait_for_text("#labelled", "All 24 runs");
    let expected_substrings = ["verbose is worse than baseline", "labels of 12 cases"];
    assert_contains(&read_text(browser, ".verdict"), &expected_substrings);

    let result = project.run_json("report", 0);
    assert_eq!(result["comparison"][0]["verdict"], "worse");
    let csv = project.run_cli("export --format csv").assert_exit_code(0).stdout;
    assert_contains(&csv, &[",reason.good", ",It reads well."]);
    let labelled_runs = result["runs"].as_array().unwrap().iter().filter(|run| run["label"].is_number());
    let labels = Vec::from_iter(labelled_runs.map(|run| (run["twin"] == "baseline", run["label"] == 1.0)));
    assert_eq!(labels, [(true, true), (false, false)].repeat(SAMPLE_CASE_COUNT));
    JobPages::new(browser, &project).check_page_and_report("", || {
        assert_contains(&read_text(browser, ".verdict"), &expected_substrings);
    });
}
