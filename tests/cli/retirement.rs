//! `--stop-when-decided` retires each twin at its own verdict.

use crate::support::*;

const COMMAND: &str = "experiment p.dot --cases cases.csv --twins twins.toml --stop-when-decided";
const CASE_COUNT: usize = 40;

/// `is_correct` takes a twin's name and a case's number.
fn create_project(twins: &[&str], is_correct: fn(&str, usize) -> bool) -> TestProject {
    let project = TestProject::new(move |request| {
        let (twin, number) = get_task_name(request).split_once(':').unwrap();
        MockResponse::from_text(if is_correct(twin, number.parse().unwrap()) { "right" } else { "wrong" })
    });
    let tables: String =
        twins.iter().map(|name| format!("[twins.{name}]\nparams = {{ name = \"{name}\" }}\n")).collect();
    let rows: String = (0..CASE_COUNT).map(|number| format!("c{number},{number}\n")).collect();
    project.write_pipeline("ask [prompt=\"TASK $name:$number\", tools=none]; start -> ask -> exit");
    project.write_file("cases.csv", &format!("id,number\n{rows}"));
    project.write_file("twins.toml", &format!("{tables}[scores.right]\nmatches = \"right\"\n"));
    project
}

fn count_requests(project: &TestProject, twin: &str) -> usize {
    project.get_prompts().iter().filter(|prompt| prompt.contains(&format!("TASK {twin}:"))).count()
}

#[test]
fn decided_twin_makes_no_further_calls_also_after_a_resume_and_in_a_replay() {
    let project = create_project(&["old", "bad", "same"], |twin, _| twin != "bad");
    let result = project.run_json(&format!("{COMMAND} --concurrency 1 --logs-root whole"), 0);
    // With two compared twins, the eleventh loss is the first at which the mean e-value exceeds 40.
    assert_eq!(["old", "bad", "same"].map(|twin| count_requests(&project, twin)), [CASE_COUNT, 11, CASE_COUNT]);
    assert_eq!([&result["comparison"][0]["verdict"], &result["comparison"][1]["verdict"]], ["worse", "undecided"]);
    assert_eq!([&result["planned_runs"], &result["compared_runs"]], [2 * CASE_COUNT + 11; 2]);
    assert_contains(result["notes"].as_str().unwrap(), &["retired at their verdicts: bad"]);

    project.run_json(&format!("{COMMAND} --concurrency 1 --budget-turns 50 --logs-root parts"), 3);
    for command in ["resume parts --budget-turns 1000".into(), format!("{COMMAND} --replay whole")] {
        assert_eq!(get_deterministic_fields(&project.run_json(&command, 0)), get_deterministic_fields(&result));
    }
    assert_eq!(count_requests(&project, "bad"), 2 * 11);
}

#[test]
fn twin_is_reinstated_if_the_cases_in_flight_undo_its_verdict() {
    // Eleven losses retire `late`. Its wins that are then in flight undo the verdict, and it ties from there on.
    let project = create_project(&["old", "late", "same"], |twin, number| match number {
        0..11 => twin != "late",
        11..20 => twin == "late",
        _ => true,
    });
    let result = project.run_json(&format!("{COMMAND} --concurrency 9"), 0);
    assert_eq!(result["comparison"][0]["verdict"], "undecided");
    project.find_request(&format!("TASK late:{}", CASE_COUNT - 1));
}
