//! End-to-end tests of the web UI in a browser. Chromium is slow to start, so each test runs several checks.

mod gates;
mod job_list;
mod programs;
mod session;

use super::{webdriver::Browser, *};

fn start_signed_in_browser(server: &TestServer) -> Browser {
    let browser = Browser::start_driver();
    browser.open_url(&server.url);
    browser.fill_input("[name=token]", TOKEN);
    browser.click_element("button");
    browser.wait_for_text("main", "No jobs yet");
    browser
}

/// Loads the page of `job`, which is an API path.
fn open_job_page(server: &TestServer, browser: &Browser, job: &str) {
    browser.open_url(&format!("{}{}", server.url, to_page_path(job)));
}

#[test]
fn browser_controls_do_only_what_was_clicked() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let browser = start_signed_in_browser(&server);
    gates::check_double_clicks(&project, &server, &browser);
    gates::check_caps(&project, &server, &browser);
    gates::check_environment_consent(&project, &server, &browser);
    session::check_typed_answers(&project, server, &browser);
}

#[test]
fn browser_finds_jobs_and_workers_and_forks_a_recorded_program() {
    let project = TestProject::new(programs::call_tool_once);
    let server = TestServer::start_server(&project);
    let browser = start_signed_in_browser(&server);
    job_list::check_search(&project, &browser);
    job_list::check_private_workers(&project, &server, &browser);
    job_list::check_error_pages(&server, &browser);
    programs::check_timeline(&project, &server, &browser);
}

#[test]
fn browser_starts_a_run_answers_its_gate_forks_it_and_shows_the_comparison() {
    let project =
        TestProject::new(|request| MockResponse::from_text(format!("Written by {}. {XSS_PAYLOAD}", request.model)));
    let server = TestServer::start_server(&project);
    let browser = start_signed_in_browser(&server);
    let assert_html_escaped =
        || assert_eq!(browser.evaluate_script("document.querySelectorAll('main img, main script').length"), 0);

    browser.click_element("main a[href='/new']");
    browser.fill_input("[name=dot]", "digraph {");
    browser.click_element("button");
    browser.wait_for_text(".form-error", "error");
    assert_contains(&browser.take_console_errors().to_string(), &["400"]);
    browser.fill_input("[name=dot]", GATED_PIPELINE);
    browser.fill_input("[name=params]", "topic = tides");
    browser.click_element("button");

    browser.wait_for_text(".question", "Ship it?");
    browser.wait_for_text(".question", XSS_PAYLOAD);
    browser.wait_for_text("h1", "running");
    assert_eq!(browser.evaluate_script("document.querySelector('.node.waiting').dataset.node"), "gate");
    assert_html_escaped();
    browser.evaluate_script("document.querySelector('.step[data-node=draft]').open = true");
    browser.click_element(".question [value=Y]");
    browser.wait_for_text("h1", "success");
    browser.wait_for_text(".step[data-node=draft] .message", XSS_PAYLOAD);
    assert_contains(&project.get_prompts()[0], &["about tides"]);

    browser.click_element(".node[data-node=polish]");
    browser.click_element(".step[data-node=polish] button");
    browser.fill_input("[name=twins]", TWINS);
    browser.click_element("button");
    browser.wait_for_text(".verdict h2", "large is better than small on big");
    browser.wait_for_text("h1", "success");
    browser.click_element(".tabs a[href$=cases]");
    browser.wait_for_text(".case .shared", "The twins start just before polish@1");
    browser.wait_for_text(".case .column:nth-child(2)", &format!("Written by large. {XSS_PAYLOAD}"));
    assert_html_escaped();

    project.run_cli("report --html report.html").assert_exit_code(0);
    browser.open_url(&format!("file://{}", project.get_path("report.html").display()));
    browser.wait_for_text(".verdict h2", "large is better than small on big");
    browser.wait_for_text(".case .column", XSS_PAYLOAD);
    assert_html_escaped();
    assert_eq!(browser.take_console_errors(), json!([]));
}
