//! Cases side by side: which ones disagree and in what, their diffs, and their shared history.

use super::*;

const TWINS: &str = "[twins.a]\nparams.variant = 'a'\n[twins.b]\nparams.variant = 'b'\n[twins.c]\nparams.variant = 'c'\n\
                     [scores.good]\njudge = 'TASK judge'\n[scores.polite]\nmatches = 'please'\n";

/// A prompt names its case and its twin, as in `TASK files-b`.
fn respond_by_case(request: &ReceivedRequest) -> MockResponse {
    if is_judge_request(request) {
        return match request.get_last_text() {
            text if text.contains("Did unscored-a") => MockResponse::from_text("I cannot tell."),
            text if text.contains("Did unscored-c") => build_judge_response(0.0, "Wrong."),
            _ => build_judge_response(1.0, "Right."),
        };
    }
    let run_command = |command: &str| MockResponse::from_tool_call("shell", json!({"command": command}));
    match (get_task_name(request), request.messages.len()) {
        ("files-a", 1) => run_command("echo 'SELECT 1;' > query.sql"),
        ("files-b", 1) => run_command("seq 1 500 > numbers.txt"),
        ("tone-b", _) => MockResponse::from_text("Did it, please."),
        (task, _) => MockResponse::from_text(format!("Did {task}.")),
    }
}

pub fn check_disagreements(browser: &Browser) {
    let project = TestProject::new(respond_by_case);
    project.write_file("twins.toml", TWINS).write_file("query.sql", "-- a/b testing\nSELECT 1;\n");
    project.write_file("cases.csv", "id,kind\nunscored,unscored\nfiles,files\ntone,tone\nsame,same\n");
    project.write_pipeline("work [prompt=\"TASK $kind-$variant\"]; start -> work -> exit");
    project.run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    let pages = JobPages::new(browser, &project);
    pages.check_page_and_report("/cases", || {
        let mut summaries = list_texts(browser, ".case:not(.agrees) > summary");
        summaries.sort();
        let expected_summaries = [
            "files 1.00 1.00 1.00 Differs in changed files",
            "tone 1.00 1.00 1.00 Differs in polite 0.00 1.00 0.00",
            "unscored – 1.00 0.00",
        ];
        assert_eq!(summaries, expected_summaries);
    });
    pages.check_page_and_report("", || {
        assert_contains(&read_text(browser, ".verdict:first-child .caveat"), &["caveat", "score"]);
        assert!(!read_text(browser, "main").contains('`'));
    });

    pages.open_page("/cases");
    expand_details(browser);
    assert_eq!(list_texts(browser, ".code del"), ["--- a/b testing"]);
    let added_lines = list_texts(browser, ".code ins");
    assert_eq!([added_lines.first().unwrap(), added_lines.last().unwrap()], ["+1", "+500"]);
    assert!(added_lines.len() < 500);
    browser.click_element(".code .gap a");
    browser.wait_for_text("#whole", "+250");
}

pub fn check_long_conversation(browser: &Browser) {
    let project = TestProject::new(echo_request);
    let build_message = |index: usize| {
        let text = if index == 6 { "I want a person.\n".into() } else { format!("Message {index}.\n") };
        let role = ["user", "assistant"][index % 2];
        json!({"role": role, "content": text.repeat(30)})
    };
    let conversation = json!({"id": "chat", "messages": Vec::from_iter((0..20).map(build_message))});
    project.write_file("chats.jsonl", &conversation.to_string()).write_file(
        "twins.toml",
        "[twins.small]\n[twins.large]\nmodel = 'lab/large'\n\
         [[triggers]]\npattern = 'person'\nrewind = 1\n[user]\nmax_exchanges = 1\n",
    );
    project.run_json("fork chats.jsonl --twins twins.toml", 0);
    JobPages::new(browser, &project).check_page_and_report("/cases", || {
        assert_contains(&read_text(browser, ".shared"), &["Message 4.", "catalyst", "I want a person."]);
        assert_columns_in_view(browser);
    });
}
