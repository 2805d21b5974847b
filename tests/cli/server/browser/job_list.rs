//! The list of jobs, the workers, and error pages.

use super::*;

pub(super) fn check_search(project: &TestProject, browser: &Browser) {
    project.write_file("one.dot", ONE_NODE_PIPELINE).write_file("gated.dot", GATED_PIPELINE);
    let owls = project.run_json("run one.dot --param topic=Owls", 0);
    project.run_json("run one.dot --param topic=ferns --dry-run", 0);
    project.run_json("run gated.dot", 3);
    let wait_for_only_row = |text: &str| {
        browser.wait_for_text("#search small", "1 job");
        browser.wait_for_text("a.job:only-child", text);
    };
    browser.click_element(".top a.brand");
    browser.click_element("[name=search]");
    // The keys reach the field only if each update leaves the focus in it.
    browser.press_keys("one.dot ");
    browser.wait_for_text("#search small", "2 jobs");
    browser.press_keys("owls");
    wait_for_only_row("topic=Owls");
    wait_for_only_row(owls["job"].as_str().unwrap());
    browser.fill_input("[name=search]", "ferns");
    wait_for_only_row("dry run");

    browser.fill_input("[name=search]", ".dot");
    browser.click_element("[name=status]");
    browser.press_keys("W\u{e007}");
    wait_for_only_row("waiting for an answer");
    browser.set_viewport(390, 800);
    assert_eq!(browser.evaluate_script("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.set_viewport(1280, 1000);
}

pub(super) fn check_private_workers(project: &TestProject, server: &TestServer, browser: &Browser) {
    project
        .write_file("gated.dot", GATED_PIPELINE)
        .write_file("one.toml", "[twins.only]")
        .write_file("one.jsonl", "{}");
    let experiment =
        project.spawn_cli("experiment gated.dot --cases one.jsonl --twins one.toml --workers 2 --on-human-gate wait");
    browser.click_element(".top a[href='/cluster']");
    browser.wait_for_text("main", "Private workers");
    browser.wait_for_script("document.querySelectorAll('tbody tr').length === 2");
    server.post_json(&server.wait_for_question("/pipelines/last"), json!({"choice": "N"}), 200);
    experiment.wait_for_exit().assert_exit_code(0);
}

pub(super) fn check_error_pages(server: &TestServer, browser: &Browser) {
    let cases = [
        ("/nope", "There is no page at this address."),
        ("/?page=x", "This address has an invalid part or parameter."),
        ("/jobs/missing", "there is no job missing here."),
    ];
    for (path, expected_message) in cases {
        browser.open_url(&format!("{}{path}", server.url));
        browser.wait_for_text("#error-message", expected_message);
        assert_eq!(browser.evaluate_script("document.querySelector('#error-message').innerText"), expected_message);
    }
}
