//! The evidence for a verdict, in a browser: on the server's pages and in the one-file report.

mod bisect;
mod cases;
mod comparison;
mod labels;
mod rounds;
mod runs;

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{webdriver::Browser, *};

/// Starting Chromium is costly, so the checks share one session. One that fails does not stop the others.
#[test]
fn pages_and_reports_show_the_evidence_for_a_verdict() {
    let browser = Browser::start_driver();
    let checks: &[fn(&Browser)] = &[
        comparison::check_many_twins,
        cases::check_disagreements,
        cases::check_long_conversation,
        rounds::check_rounds,
        runs::check_long_texts,
        runs::check_steps_across_pages,
        bisect::check_pass_rates,
        labels::check_labelling,
    ];
    let mut failure_count = 0;
    for check in checks {
        browser.set_viewport(1280, 1000);
        failure_count += usize::from(catch_unwind(AssertUnwindSafe(|| check(&browser))).is_err());
    }
    assert_eq!(failure_count, 0, "each failed check has its panic message above");
}

/// The latest job of a project, with a server that `browser` has signed in to, and its report.
struct JobPages<'a> {
    browser: &'a Browser,
    server: TestServer,
    report_url: String,
}

impl<'a> JobPages<'a> {
    fn new(browser: &'a Browser, project: &TestProject) -> Self {
        let report_path = project.get_external_path("report.html");
        project.run_cli(&format!("report --html {}", report_path.display())).assert_exit_code(0);
        let server = TestServer::start_server(project);
        browser.open_url(&server.url);
        browser.fill_input("[name=token]", TOKEN);
        browser.click_element("button");
        browser.wait_for_text("h1", "Jobs");
        Self { browser, server, report_url: format!("file://{}", report_path.display()) }
    }

    /// Opens the job's page at `suffix`, and waits for its content.
    fn open_page(&self, suffix: &str) {
        self.browser.open_url(&format!("{}/jobs/last{suffix}", self.server.url));
        self.browser.wait_for_text("#heading", "Spent");
    }

    /// Calls `check` on the job's page at `suffix`, and then on the report.
    fn check_page_and_report(&self, suffix: &str, check: impl Fn()) {
        self.open_page(suffix);
        check();
        self.browser.open_url(&self.report_url);
        check();
    }
}

/// Returns the visible text of each element that matches `selector`, with every run of whitespace as one space.
#[track_caller]
fn list_texts(browser: &Browser, selector: &str) -> Vec<String> {
    let elements = format!("[...document.querySelectorAll({})]", json!(selector));
    let texts =
        browser.evaluate_script(&format!("{elements}.map(node => node.innerText.replace(/\\s+/g, ' ').trim())"));
    serde_json::from_value(texts).unwrap()
}

/// Returns the texts of `list_texts`, one a line.
#[track_caller]
fn read_text(browser: &Browser, selector: &str) -> String {
    list_texts(browser, selector).join("\n")
}

fn expand_details(browser: &Browser) {
    browser.evaluate_script("document.querySelectorAll('details').forEach(details => details.open = true)");
}

/// Asserts that the columns of the first case begin in the same screen of 600 px as its heading.
#[track_caller]
fn assert_columns_in_view(browser: &Browser) {
    let get_top = |selector: &str| format!("document.querySelector('{selector}').getBoundingClientRect().top");
    let offset = browser.evaluate_script(&format!("{} - {}", get_top(".case .columns"), get_top(".case")));
    assert!((1.0..600.0).contains(&offset.as_f64().unwrap()), "the columns begin {offset} px down");
}

fn is_judge_request(request: &ReceivedRequest) -> bool {
    request.get_last_text().contains("TASK judge")
}

fn build_judge_response(score: f64, reason: &str) -> MockResponse {
    MockResponse::from_text(json!({"reason": reason, "score": score}).to_string())
}
