//! An experiment with more twins than a chart holds, small scores, long names and long inputs.

use super::*;

const WINNER: &str = "tenth_twin_with_a_name_that_is_much_wider_than_the_screen_of_a_phone";
const CASE_IDS: [&str; 2] = ["customer-support-ticket-2026-000117", "customer-support-ticket-2026-000118"];

fn run_experiment() -> TestProject {
    let project = TestProject::new(|request| match is_judge_request(request) {
        true if request.get_last_text().contains("by large") => build_judge_response(0.004, XSS_PAYLOAD),
        true => build_judge_response(0.001, "It misses the refund."),
        false => MockResponse::from_text(format!("Written by {}.", request.model)),
    });
    let twins: String = (1..10).map(|number| format!("[twins.t{number}]\n")).collect();
    let twins = format!("{twins}[twins.{WINNER}]\nmodel = 'lab/large'\n[scores.good]\njudge = 'TASK judge'\n");
    let text = "A long line of the ticket.\n".repeat(40);
    let cases = CASE_IDS.map(|id| json!({"id": id, "a": text, "b": text, "c": text, "d": text, "e": text}).to_string());
    project.write_file("twins.toml", &twins).write_file("cases.jsonl", &cases.join("\n"));
    project.write_pipeline("ask [prompt=\"TASK ask $a $b $c $d $e\", tools=none]; start -> ask -> exit");
    project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml", 0);
    project
}

#[track_caller]
fn assert_page_fits_width(browser: &Browser) {
    let width = browser.evaluate_script("document.documentElement.scrollWidth");
    assert!(width.as_u64().unwrap() <= 390, "{} is {width} px wide", browser.evaluate_script("location.href"));
}

pub fn check_many_twins(browser: &Browser) {
    let project = run_experiment();
    project.run_cli("report").assert_output_contains(&["0.0010 [", "0.0040 ["]);
    let pages = JobPages::new(browser, &project);
    pages.check_page_and_report("", || {
        assert_eq!(list_texts(browser, "#twins td.number b"), [["0.0010"; 9].as_slice(), &["0.0040"]].concat());
        assert_contains(&read_text(browser, "#twins"), &[WINNER]);
        assert_eq!(list_texts(browser, "#differences .who .twin").last().unwrap(), WINNER);
        let legend = list_texts(browser, "#value .legend .twin");
        assert_eq!([&*legend[0], &*legend[7]], ["t1", WINNER]);
        let colours = "new Set([...document.querySelectorAll('#value circle')].map(dot => getComputedStyle(dot).fill))";
        assert_eq!(browser.evaluate_script(&format!("{colours}.size")), 8);
    });
    pages.check_page_and_report("/cases", || {
        assert_eq!(list_texts(browser, ".case > summary > b"), CASE_IDS);
        assert_columns_in_view(browser);
        assert_eq!(read_text(browser, "#column-0 .score"), "good 0.0010 It misses the refund.");
        assert_eq!(read_text(browser, "#column-9 .score"), format!("good 0.0040 {XSS_PAYLOAD}"));
    });
    pages.open_page("/runs");
    assert_contains(&read_text(browser, "#runs"), &[CASE_IDS[0], CASE_IDS[1], "0.0010 It misses the refund."]);

    browser.set_viewport(390, 800);
    for suffix in ["", "/cases", "/runs", "/runs/9", "/labels?cases=2"] {
        pages.open_page(suffix);
        assert_page_fits_width(browser);
    }
    browser.open_url(&pages.report_url);
    assert_page_fits_width(browser);
}
