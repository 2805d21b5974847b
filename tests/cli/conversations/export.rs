use super::*;

const FORMULA: &str = "=SUM(1,2) \"quoted\"\nand <more>";

fn create_finished_project() -> TestProject {
    let twins = "[twins.a]\n[twins.b]\nmodel = \"lab/large\"\n[scores.sums]\nmatches = \"SUM\"";
    let project = add_persona(create_conversation_project(twins, 2, |_| MockResponse::from_text(FORMULA)));
    project.run_json(FORK_COMMAND, 0);
    project
}

fn export_jsonl(project: &TestProject) -> Vec<Value> {
    project
        .run_cli("export last --format jsonl")
        .assert_exit_code(0)
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

fn export_csv_rows(project: &TestProject, format: &str) -> Vec<std::collections::HashMap<String, String>> {
    let text = project.run_cli(&format!("export last --format {format}")).assert_exit_code(0).stdout;
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn jsonl_export_has_verification_fields_and_can_be_forked_again() {
    let project = create_finished_project();
    let rows = export_jsonl(&project);
    assert_eq!(
        (&rows[1]["twin"], &rows[1]["scores"]["sums"], &rows[1]["usage"]["turns"]),
        (&json!("b"), &json!(1.0), &json!(3))
    );
    assert_eq!(
        (&rows[1]["served_models"], &rows[1]["simulator_and_judge_models"]),
        (&json!(["large"]), &json!(["user"]))
    );
    assert_eq!(rows[1]["request_digests"].as_array().unwrap().len(), 3);
    assert_eq!(rows[1]["messages"][6]["id"], rows[1]["first_own_message"]);
    assert_eq!(rows[1]["messages"][6]["content"], FORMULA);

    let get_hashes = |project: &TestProject| {
        export_jsonl(project)
            .remove(0)
            .as_object()
            .map(|row| (row["case_hash"].clone(), row["request_digests"].clone()))
    };
    let before = get_hashes(&project).unwrap();
    assert_eq!(before, get_hashes(&create_finished_project()).unwrap());
    assert_eq!(project.run_json("export last -o out.jsonl", 0)["runs"], 2);
    assert_eq!(project.run_json("fork out.jsonl --twins twins.toml", 0)["planned_runs"], 4);

    project
        .write_file("chats.jsonl", &project.read_file("chats.jsonl").replace("Monday", "Friday"))
        .run_json(FORK_COMMAND, 0);
    let after = get_hashes(&project).unwrap();
    assert!(before.0 != after.0 && before.1 != after.1);
}

#[test]
fn csv_export_escapes_formulas() {
    let rows = export_csv_rows(&create_finished_project(), "csv");
    assert_eq!(rows.len(), 2);
    let cells = ["twin", "case", "score.sums", "turns", "served_models", "output"].map(|column| &*rows[0][column]);
    assert_eq!(cells, ["a", "c1", "1.0", "3", "small", &format!("'{FORMULA}")]);
}

#[test]
fn the_event_log_has_the_source_and_each_twin_from_its_start() {
    let project = create_finished_project();
    let rows = export_csv_rows(&project, "event-log");
    let format_activities = |label: &str| {
        let matching_rows = rows.iter().filter(|row| row["bot_label"] == label);
        matching_rows.map(|row| row["activity"].split('-').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(format_activities(""), "START USER BOT escalation BOT END");
    assert_eq!(format_activities("b"), "START USER BOT escalation BOT USER BOT END");
    let last = rows.last().unwrap();
    assert_eq!(
        [&last["catalyst_case_id"], &last["catalyst_activity"], &last["internal_id"]],
        ["c1", "escalation", "99999"]
    );

    project.run_cli("export last -o log.xes").assert_exit_code(0).assert_output_contains(&["2 runs"]);
    assert_eq!(project.read_file("log.xes").matches("<event>").count(), rows.len());
}

#[test]
fn a_pipeline_exports_its_steps_and_its_hash() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(2)).run_json("run p.dot --param topic=tea --logs-root job", 0);
    let row = export_jsonl(&project).remove(0);
    assert_eq!(row["pipeline_hash"], forkcast_transcript::compute_fingerprint(&project.read_file("p.dot")));
    assert_eq!(row["params"], json!({"topic": "tea"}));
    let events = export_csv_rows(&project, "event-log");
    assert_eq!([&events[2]["activity"], &events[2]["actor"], &events[3]["activity"]], ["n1", "ai", "n2"]);

    project.run_cli("export job -o job/journal.jsonl").assert_exit_code(2).assert_output_contains(&["own journal"]);
    project
        .run_cli("export job -o nowhere/out.csv")
        .assert_exit_code(2)
        .assert_output_contains(&["cannot write nowhere/out.csv"]);
}
