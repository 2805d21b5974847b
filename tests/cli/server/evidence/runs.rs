//! A plain run with long texts, and one with more journal lines than a page holds.

use super::*;

const TURN_COUNTS: [usize; 2] = [50, 45];
const TOOL_CALLS_PER_TURN: usize = 5;

pub fn check_long_texts(browser: &Browser) {
    let lines: String = (0..3000).map(|number| format!("line {number} é\n")).collect();
    let project = TestProject::new(move |_| MockResponse::from_text(format!("{lines}The reply's end.")));
    project.write_pipeline(
        "test [shape=parallelogram, tool_command=\"seq -f 'test_%g passed' 2000; echo test_last FAILED\"]\n\
         write [prompt=\"TASK write\", tools=none]; start -> write -> test -> exit",
    );
    project.run_json("run p.dot", 0);
    let pages = JobPages::new(browser, &project);
    pages.check_page_and_report("", || {
        expand_details(browser);
        let command_output = read_text(browser, ".step[data-node=test]");
        assert_contains(&command_output, &["test_1 passed", "in the middle"]);
        assert!(read_text(browser, ".step[data-node=test] .tail").ends_with("test_last FAILED"));
        assert!(!command_output.contains("test_500 "));
        assert_contains(&read_text(browser, "#output"), &["line 0 ", "The reply's end."]);
    });
    for (selector, expected_text) in [(".step[data-node=test]", "test_500 passed"), ("#output", "line 1000 é")] {
        pages.open_page("");
        expand_details(browser);
        browser.click_element(&format!("{selector} .gap a"));
        browser.wait_for_text("#whole", expected_text);
    }
}

fn respond_with_tool_calls(request: &ReceivedRequest) -> MockResponse {
    let turn = request.messages.len() / (TOOL_CALLS_PER_TURN + 1) + 1;
    if turn == TURN_COUNTS[usize::from(get_task_name(request) == "n2")] {
        return MockResponse::from_text("Done.");
    }
    let mut response = MockResponse::from_text("Reading.");
    for index in 0..TOOL_CALLS_PER_TURN {
        let arguments = json!({"file_path": "notes.txt", "offset": turn * TOOL_CALLS_PER_TURN + index, "limit": 1});
        response = response.with_tool_call("read_file", arguments);
    }
    response
}

pub fn check_steps_across_pages(browser: &Browser) {
    let project = TestProject::new(respond_with_tool_calls);
    project.write_file("notes.txt", &(0..300).map(|number| format!("{number}\n")).collect::<String>());
    let result = project.write_pipeline(&build_node_chain(2)).run_json("run p.dot", 0);
    let pages = JobPages::new(browser, &project);
    pages.check_page_and_report("", || {
        expand_details(browser);
        assert_eq!(list_texts(browser, ".step > summary > b")[..2], ["n1", "n2"]);
        assert!(!read_text(browser, ".step > summary").contains("Scoring"));
        assert_contains(&read_text(browser, ".step[data-node=n1]"), &["50 model calls", "earlier model calls"]);
        let costs = list_texts(browser, ".step > summary > small");
        let total_cost: f64 = costs.iter().map(|cost| cost[1..].parse::<f64>().unwrap()).sum();
        assert!((total_cost / result["usage"]["cost_usd"].as_f64().unwrap() - 1.0).abs() < 0.01, "{costs:?}");
    });
    pages.open_page("?page=1");
    expand_details(browser);
    let first_step = read_text(browser, ".step[data-node=n1]");
    assert_contains(&first_step, &["50 model calls", "later model calls"]);
    assert!(!first_step.contains("No reply was recorded"));
}
