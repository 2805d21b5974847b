//! A verdict does not silently rest on an outdated checker or on duplicate cases.

use super::infrastructure::*;
use crate::support::*;

#[test]
fn rescoring_is_refused_after_a_checker_is_edited_or_added() {
    const RESCORE_COMMAND: &str = "report last --twins twins.toml";
    let project = TestProject::new(|_| MockResponse::from_text("Done."));
    let score = "[scores.pass]\ncommand = \"sh check.sh\"\n";
    write_experiment(&project, WRITE_NODE, &[TWO_MODELS, score], 1);
    project.write_file("check.sh", "sh rubric.sh\n").write_file("rubric.sh", "grep -q Done\n");
    assert_all_pass(&project.run_json(EXPERIMENT_COMMAND, 0));
    assert_all_pass(&project.write_file("notes.txt", "Unrelated.\n").run_json(RESCORE_COMMAND, 0));

    project.write_file("rubric.sh", "grep -q Finished\n");
    project.run_cli(RESCORE_COMMAND).assert_exit_code(2).assert_output_contains(&["rubric.sh", "--reuse"]);
    let repeated = project.run_json(&format!("{EXPERIMENT_COMMAND} --reuse last"), 0);
    assert_eq!(repeated["runs"][0]["scores"]["pass"], 0.0);

    project.write_file("grade.sh", "true\n").write_file("twins.toml", &score.replace("check.sh", "grade.sh"));
    project.run_cli(RESCORE_COMMAND).assert_exit_code(2).assert_output_contains(&["grade.sh", "--reuse"]);
}

#[test]
fn duplicate_cases_are_a_caveat_of_the_verdict() {
    let project =
        TestProject::new(|request| MockResponse::from_text(if request.model == "large" { "Done." } else { "No." }));
    write_experiment(&project, WRITE_NODE, &[TWO_MODELS, PASS_SCORE], 8);
    assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["comparison"][0]["caveats"], json!([]));

    project.write_file("cases.jsonl", &"{\"topic\": \"same\"}\n".repeat(8));
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    let comparison = &result["comparison"][0];
    assert_eq!(comparison["verdict"], "better");
    assert_eq!(comparison["caveats"][0]["code"], "duplicate_cases");
    assert_contains(comparison["caveats"][0]["message"].as_str().unwrap(), &["8 cases have only 1 distinct input,"]);
}
