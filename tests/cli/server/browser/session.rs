//! What a page keeps when its server stops or its session expires.

use super::*;

const FREE_TEXT_GATE: &str = r#"gate [shape=hexagon]; fix [prompt="TASK fix", tools=none]; start -> gate
    gate -> exit [label="[D] Done"]; gate -> fix [label="Revise", freeform=true]; fix -> gate"#;

/// Restarts `server`, and so must come last.
pub(super) fn check_typed_answers(project: &TestProject, server: TestServer, browser: &Browser) {
    let job = get_job_path(&project.write_pipeline(FREE_TEXT_GATE).run_json("run p.dot", 3));
    open_job_page(&server, browser, &job);
    browser.fill_input(".question textarea", "exit");
    let command_line = format!("serve --json --listen {}", server.url.trim_start_matches("http://"));
    drop(server);
    browser.wait_for_text("#offline", "does not answer");
    browser.click_element(".question [value=R]");
    browser.wait_for_text(".question", "The server does not answer");

    let server = TestServer::from_command(project.build_command(&command_line).env("FORKCAST_TOKEN", TOKEN));
    browser.fill_input("#session [name=token]", "wrong");
    browser.click_element("#session button");
    browser.wait_for_text("#session", "not this server's token");
    browser.fill_input("#session [name=token]", TOKEN);
    browser.click_element("#session button");
    browser.wait_for_script("!document.querySelector('.sign-in')");
    browser.click_element(".question [value=R]");
    browser.wait_for_text(".question .subject", "to fix");
    assert_eq!(server.get_json(&format!("{job}/context"))["human.gate.text"], "exit");

    // The printed link, opened in the same tab, also leads back to the page and its text.
    browser.fill_input(".question textarea", "d");
    browser.evaluate_script("localStorage.setItem('forkcast.session', 'expired')");
    browser.wait_for_text("#session", "needs its token");
    browser.open_url(reqwest::Url::parse_with_params(&server.url, [("token", TOKEN)]).unwrap().as_str());
    browser.wait_for_script("document.querySelector('.question textarea').value === 'd'");
    browser.click_element(".question [value=R]");
    browser.wait_for_script("document.querySelectorAll('.step[data-node=gate]').length === 3");
    assert_eq!(server.get_json(&format!("{job}/context"))["human.gate.text"], "d");
    browser.click_element(".question [value=D]");
    assert_eq!(get_path(&server.wait_for_status(&job, "success")), "start gate fix gate fix gate exit");
}
