//! The job index and the summaries behind it.

use super::*;

#[test]
fn a_search_finds_verdicts_and_shared_parameters_and_follows_changes() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", &ONE_NODE_PIPELINE.replace("$topic", "$topic $tone"));
    project.write_file("cases.csv", &format!("topic\n{}", String::from_iter((0..8).map(|case| format!("t{case}\n")))));
    project.write_file("twins.toml", &TWINS.replace("repeats = 8", ""));
    let result = project.run_json("experiment p.dot --cases cases.csv --twins twins.toml --param tone=dry", 0);
    let server = TestServer::start_server(&project);
    let count_matches = |query: &str| server.get_json(&format!("/pipelines?{query}"))["total"].clone();
    let listed = &server.get_json("/pipelines")["jobs"][0];
    assert_eq!((&listed["params"], &listed["verdict"]["label"]), (&json!({"tone": "dry"}), &json!("better")));
    assert_contains(&server.get_text("/"), &["large is better than small on big"]);
    assert_eq!(["search=TONE%3Ddry+better", "search=worse", "status=fail"].map(count_matches), [1, 0, 0]);

    project
        .write_file("scores.toml", "[scores.little]\nmatches = 'by small'")
        .run_json("report --twins scores.toml", 0);
    assert_eq!(count_matches("search=large+is+worse"), 1);

    // A summary from before `details` existed.
    let summary_path = format!(".forkcast/jobs/{}/summary.json", result["job"].as_str().unwrap());
    let mut summary: Value = serde_json::from_str(&project.read_file(&summary_path)).unwrap();
    summary.as_object_mut().unwrap().remove("details").unwrap();
    project.write_file(&summary_path, &summary.to_string());
    assert_eq!(count_matches("search=dry+worse"), 1);
    project.run_json("rm last", 0);
    assert_eq!(count_matches("status=all"), 0);
}

#[test]
fn the_first_view_of_a_large_job_has_its_verdict_and_the_second_is_complete() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let padding = String::from_iter((0..350_000).map(|number| format!("{number} ")));
    project.write_file("p.dot", ONE_NODE_PIPELINE).write_file("twins.toml", TWINS);
    project.write_file("cases.jsonl", &json!({"topic": "tides", "padding": padding}).to_string());
    let job = get_job_path(&project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml", 0));

    let claim = "large is better than small on big";
    assert_contains(&server.get_text(&to_page_path(&job)), &[claim, "id=\"preview\"", "data-refresh-ms=\"1\""]);
    assert_contains(&server.get_text(&to_page_path(&job)), &[claim, "id=\"differences\""]);
}

#[test]
fn the_list_shows_a_verdict_as_stored_labels_correct_it() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", ONE_NODE_PIPELINE).write_file("twins.toml", &TWINS.replace("repeats = 8", ""));
    project.write_file("cases.csv", &format!("topic\n{}", String::from_iter((0..12).map(|case| format!("t{case}\n")))));
    let result = project.run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    let server = TestServer::start_server(&project);
    let get_listed_verdict = || server.get_json("/pipelines")["jobs"][0]["verdict"]["label"].clone();
    assert_eq!(get_listed_verdict(), "better");

    project.run_cli("export --sample 12 -o sample.csv").assert_exit_code(0);
    let mut stored_labels = String::new();
    for row in csv::Reader::from_path(project.get_path("sample.csv")).unwrap().deserialize() {
        let row: std::collections::HashMap<String, String> = row.unwrap();
        let label = u8::from(row.values().any(|cell| cell.contains("by small")));
        stored_labels += &format!("{}\n", json!({"sample_id": row["sample_id"], "label": label}));
    }
    let job_id = result["job"].as_str().unwrap();
    project.write_file(&format!(".forkcast/jobs/{job_id}/sample-labels.jsonl"), &stored_labels);
    assert_eq!(get_listed_verdict(), "worse");
    assert_eq!(project.run_json("ls", 0)["jobs"][0]["verdict"], Value::Null);
}
