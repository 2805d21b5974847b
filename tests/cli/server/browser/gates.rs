//! Gates, and the controls that cancel and resume a job.

use super::*;

const TWO_GATES: &str = r#"tests [shape=hexagon, label="Tests look fine?"]; release [shape=hexagon, label="Deploy to production?"]
    deploy [prompt="TASK deploy", tools=none]; start -> tests; deploy -> exit
    tests -> release [label="[Y] Yes"]; tests -> exit [label="[N] No"]
    release -> deploy [label="[Y] Yes"]; release -> exit [label="[N] No"]"#;

/// Clicks Yes on the second gate in the same instant in which it appears.
const CLICK_ON_APPEARANCE: &str = "new MutationObserver((_, observer) => {
    if (!document.querySelector('.question h2')?.innerText.includes('Deploy')) return;
    observer.disconnect();
    document.querySelector('.question [value=Y]').click();
    window.hasClicked = true;
}).observe(document.body, {childList: true, subtree: true})";

pub(super) fn check_double_clicks(project: &TestProject, server: &TestServer, browser: &Browser) {
    project.write_pipeline(TWO_GATES);
    let job = server.submit_job("/pipelines", json!({"file": "p.dot", "budget": {"cost": 5, "turns": 1}}));
    open_job_page(server, browser, &job);
    browser.wait_for_text(".question", "Tests look fine?");
    browser.evaluate_script(CLICK_ON_APPEARANCE);
    browser.click_element(".question [value=Y]");
    browser.wait_for_script("window.hasClicked");
    browser.send_second_click(".question [value=Y]");
    // The step was open while it ran, and the server now renders it closed.
    assert_eq!(browser.evaluate_script("document.querySelector('.step[data-node=tests]').open"), true);

    browser.click_element("#cancel button");
    browser.wait_for_text("h1", "cancelled");
    browser.send_second_click("#resume button");
    browser.fill_input("#resume [name='budget.turns']", "many");
    browser.click_element("#resume button");
    browser.wait_for_text("#resume .form-error", "many is not a count of turns");
    let result = server.wait_for_status(&job, "cancelled");
    assert_eq!(result["questions"][0]["stage"], "release");
    assert!(!project.get_prompts().concat().contains("TASK deploy"));

    browser.fill_input("#resume [name='budget.turns']", "7");
    browser.click_element("#resume button");
    browser.wait_for_text("h1", "running");
    browser.click_element(".question [value=Y]");
    assert_eq!(server.wait_for_status(&job, "success")["budget"]["turns"], 7);
    project.find_request("TASK deploy");
}

pub(super) fn check_caps(project: &TestProject, server: &TestServer, browser: &Browser) {
    project.write_pipeline(&format!("node [tools=none]; {}", build_node_chain(2)));
    open_job_page(server, browser, &get_job_path(&project.run_json("run p.dot --budget-turns 1", 3)));
    browser.wait_for_text("#heading", "Resume with a higher turn cap");
    browser.wait_for_text(".spend", "of 1 turn");
    browser.wait_for_text(".spend", "$0.0");
    browser.fill_input("#resume [name='budget.turns']", "2");
    browser.click_element("#resume button");
    browser.wait_for_text("h1", "success");
}

pub(super) fn check_environment_consent(project: &TestProject, server: &TestServer, browser: &Browser) {
    project.write_pipeline(DEPLOY_GATE);
    let job = get_job_path(&run_with_variable(project, "DEPLOY_ENV", "staging"));
    open_job_page(server, browser, &job);
    browser.wait_for_text(".environment", "DEPLOY_ENV");
    browser.wait_for_text("#cancel", "Cancel");
    let page_text = browser.evaluate_script("document.body.innerText").to_string();
    assert!(!page_text.contains('`') && !page_text.contains("forkcast answer"), "{page_text}");

    browser.click_element(".question [value=Y]");
    browser.wait_for_text("#heading", "every question has its answer");
    browser.click_element("#resume button");
    browser.wait_for_script("document.activeElement.name === 'accept_environment'");
    server.wait_for_status(&job, "paused");
    browser.click_element("[name=accept_environment]");
    browser.click_element("#resume button");
    browser.wait_for_text("h1", "success");
}
