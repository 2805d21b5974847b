//! A recorded program's timeline, and the jobs that it starts.

use super::*;

const PROGRAM_TWINS: &str =
    "[twins.same]\n[twins.large]\nmodel = 'lab/large'\n[scores.fixed]\nmatches = 'by large|mine'";

/// Answers the agent's first call with a tool call, and any other request as `echo_request` does.
pub(super) fn call_tool_once(request: &ReceivedRequest) -> MockResponse {
    match request.get_last_text() {
        "ledger" => MockResponse::from_tool_call("append", json!({"word": XSS_PAYLOAD})),
        _ => echo_request(request),
    }
}

pub(super) fn check_timeline(project: &TestProject, server: &TestServer, browser: &Browser) {
    let url = project.server.get_base_url();
    let provider = format!("[providers.openai]\napi = 'openai-chat'\nbase_url = '{url}'\napi_key_env = 'LAB_KEY'\n");
    project.append_file("forkcast.toml", &provider).write_file("twins.toml", PROGRAM_TWINS);
    project.write_file("agent.py", include_str!("../../programs/agent.py"));
    let recording = server.submit_job("/recordings", json!({"command": ["python3", "-S", "agent.py", "ledger"]}));
    server.wait_for_status(&recording, "success");
    let start_from_timeline = |link_selector: &str, fill_form: &dyn Fn()| {
        open_job_page(server, browser, &recording);
        browser.click_element(link_selector);
        browser.wait_for_text("form", "python3 -S agent.py ledger");
        fill_form();
        browser.click_element("form button");
        browser.wait_for_text("h1", "success");
        server.get_json("/pipelines/last")
    };

    open_job_page(server, browser, &recording);
    browser.wait_for_text("#call-1 .tool", "→ memory=</div>");
    browser.wait_for_text("#call-2 .message", "by small");
    assert_eq!(browser.evaluate_script("document.querySelectorAll('main img, main script').length"), 0);

    let fork = start_from_timeline("#call-2 a[href*=fork]", &|| {});
    assert_eq!(fork["runs"][1]["first_live_call"], 2);
    assert_contains(fork["runs"][1]["output"].as_str().unwrap(), &["by large"]);

    // The reply is text, although `@` names a file in a twins file.
    let edit = start_from_timeline("#call-2 a[href*=reply]", &|| {
        browser.wait_for_script("document.querySelector('[name=reply]').value.includes('by small')");
        browser.fill_input("[name=reply]", "@twins.toml is mine");
    });
    let runs = edit["runs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run["twin"].as_str().unwrap())), ["same", "same-edited"]);
    assert_eq!(runs[1]["output"].as_str().unwrap().trim(), "@twins.toml is mine");

    let bisect = start_from_timeline("a[href$=bisect]", &|| browser.fill_input("[name=max_runs]", "2"));
    assert!((1..=2).contains(&bisect["bisect"][0]["run_count"].as_u64().unwrap()), "{bisect}");

    let outside_file = "[twins.a]\nsystem = '@../secret.txt'\n[scores.any]\nmatches = '.'";
    server.post_json(&format!("{recording}/bisect"), json!({"twins": outside_file}), 403);
    server.post_json(&format!("{recording}/bisect"), json!({"twins": PROGRAM_TWINS, "max_runs": 0}), 400);
}
