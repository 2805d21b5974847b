//! Resolving the names of twins, runs and jobs.

use super::*;

const COLLIDING_TWINS: &str = r#"repeats = 3
[twins.prompt]
params = { who = "first" }
[twins.prompt-2]
params = { who = "second" }"#;

#[test]
fn a_name_of_both_a_twin_and_a_run_is_refused_until_it_is_qualified() {
    let project = create_script_project("echo $1 > result.txt", COLLIDING_TWINS);
    run_in_project(&project, &format!("{EXPERIMENT_COMMAND} --logs-root job")).assert_exit_code(0);
    for line in [
        "adopt job --twin prompt-2",
        "adopt job --twin prompt-2 --dry-run",
        "show job --run prompt-2",
        "fork job --run prompt-2 --at work --twins twins.toml",
        "answer job yes --run prompt-2",
    ] {
        run_in_project(&project, line).assert_exit_code(2).assert_output_contains(&[
            "ambiguous",
            "twin:prompt-2",
            "run:prompt-2",
        ]);
    }
    assert!(!project.get_path("result.txt").exists());

    run_in_project(&project, "adopt job --twin twin:prompt-2")
        .assert_exit_code(0)
        .assert_output_contains(&["adopted prompt-2-0"]);
    assert_eq!(project.read_file("result.txt"), "second\n");
    run_in_project(&project, "adopt job --twin run:prompt-2").assert_exit_code(0);
    assert_eq!(project.read_file("result.txt"), "first\n");
    run_in_project(&project, "fork job --run prompt --at work --twins twins.toml")
        .assert_exit_code(2)
        .assert_output_contains(&["3 runs", "run:prompt-2"]);
}

#[test]
fn show_and_adopt_choose_the_same_run_of_a_twin() {
    let twins = format!("repeats = 3\n{ONE_TWIN}[scores.second]\ncommand = \"grep -q only-1 result.txt\"");
    let project = create_script_project("basename $(dirname $PWD) > result.txt", &twins);
    run_in_project(&project, EXPERIMENT_COMMAND).assert_exit_code(0);
    assert_eq!(
        run_in_project(&project, "show last --run only --json").assert_exit_code(0).parse_json()["runs"][0]["run"],
        "only-1"
    );
    assert_eq!(
        run_in_project(&project, "adopt last --twin only --json").assert_exit_code(0).parse_json()["run"],
        "only-1"
    );
}

#[test]
fn answer_does_not_choose_among_a_twins_waiting_runs() {
    let project = create_script_project("", &format!("repeats = 2\n{ONE_TWIN}"));
    project.write_pipeline("gate [shape=hexagon]; start -> gate; gate -> exit [label=Go]");
    run_in_project(&project, EXPERIMENT_COMMAND).assert_exit_code(3);
    run_in_project(&project, "answer last go --run only")
        .assert_exit_code(2)
        .assert_output_contains(&["only-0, only-1"]);
    run_in_project(&project, "answer last go --run only-1").assert_exit_code(0);
    run_in_project(&project, "answer last go --run only").assert_exit_code(0).assert_output_contains(&["in only-0"]);
}

#[test]
fn an_ambiguous_job_name_is_rejected() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(1)).write_file("2/notes.txt", DECOY);
    let first_id =
        run_in_project(&project, "run p.dot --logs-root last --json").assert_exit_code(0).parse_json()["job"].take();
    run_in_project(&project, "rm 2").assert_exit_code(2).assert_output_contains(&["ambiguous"]);
    run_in_project(&project, "run p.dot").assert_exit_code(0);
    run_in_project(&project, "rm last").assert_exit_code(2).assert_output_contains(&["ambiguous", "./last"]);
    assert_eq!(run_in_project(&project, "show ./last --json").assert_exit_code(0).parse_json()["job"], first_id);
}

#[test]
fn the_id_of_a_deleted_job_does_not_name_the_next_job_in_its_directory() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&build_node_chain(1));
    let old_id =
        run_in_project(&project, "run p.dot --logs-root job --json").assert_exit_code(0).parse_json()["job"].take();
    project.run_shell("rm -r job");
    run_in_project(&project, "run p.dot --logs-root job").assert_exit_code(0);
    run_in_project(&project, &format!("rm {}", old_id.as_str().unwrap()))
        .assert_exit_code(2)
        .assert_output_contains(&["there is no job"]);
    assert!(project.get_path("job/journal.jsonl").exists());
}
