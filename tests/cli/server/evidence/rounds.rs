//! A feedback loop at a node that is not the pipeline's last.

use super::*;

const FINDING: &str = "Name the <b>colour</b>";

fn respond_by_node(request: &ReceivedRequest) -> MockResponse {
    MockResponse::from_text(match get_task_name(request) {
        "check" if request.get_last_text().contains("red fox") => json!({"satisfied": true, "issues": []}).to_string(),
        "check" => json!({"satisfied": false, "issues": [FINDING]}).to_string(),
        "publish" => "Published.".into(),
        "easy" => "The red fox".into(),
        _ if request.messages.len() == 1 => "The very quick fox".into(),
        _ => "The bright red fox".into(),
    })
}

pub fn check_rounds(browser: &Browser) {
    let project = TestProject::new(respond_by_node);
    project.write_pipeline(
        "node [tools=none]; write [prompt=\"TASK $kind\"]; check [type=critic, prompt=\"TASK check\"]\n\
         publish [prompt=\"TASK publish\"]; start -> write -> publish -> exit; check -> write [feedback=true]",
    );
    project.write_file("cases.csv", "id,kind\na,hard\nb,easy\n");
    project
        .write_file("twins.toml", "[twins.once]\n[twins.looping]\nmode = 'free_flow'\n[scores.red]\nmatches = 'red'");
    let result = project.run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    let round = &result["breakdown"][1]["rounds"][1];
    let pages = JobPages::new(browser, &project);
    pages.check_page_and_report("", || {
        assert_eq!(list_texts(browser, "#twins td.number b"), ["0.00", "0.00"]);
        assert_eq!(list_texts(browser, "#rounds-write .axis-title")[0], "red of the draft at write");
        let cells = list_texts(browser, "#rounds-write tbody tr:nth-child(2) .number");
        assert_eq!(cells[..3], ["1", "1 of 2", "1.00"]);
        let [cost, token_count] = [3, 4].map(|index| cells[index].replace(['$', ','], "").parse::<f64>().unwrap());
        assert!((cost / round["cost_usd"].as_f64().unwrap() - 1.0).abs() < 0.01, "{cost}");
        assert_eq!(token_count, round["total_tokens"].as_f64().unwrap().round());
    });
    pages.check_page_and_report("/cases?all=true", || {
        expand_details(browser);
        let expected_revision = format!("check objected to round 0 - {FINDING} The very quick bright red fox");
        assert_eq!(read_text(browser, ".revision:has(ins)"), expected_revision);
        assert_eq!(list_texts(browser, ".revision :is(del, ins)"), ["very quick", "bright red"]);
    });
}
