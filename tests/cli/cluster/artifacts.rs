//! `$FORKCAST_ARTIFACTS` on workers.

use crate::support::*;

#[test]
fn artifacts_transfer_to_a_runs_next_worker_and_are_stored_in_the_job() {
    let project = TestProject::new(echo_request);
    project.write_file("cases.jsonl", "{}").write_file("twins.toml", "[twins.only]\n").write_pipeline(
        r#"save [shape=parallelogram, tool_command="cd $FORKCAST_ARTIFACTS; echo built | tee build.log > draft.log"]
        gate [shape=hexagon, label="Go on?"]
        load [shape=parallelogram, tool_command="cd $FORKCAST_ARTIFACTS; rm draft.log; cat build.log"]
        tell [prompt="TASK tell $tool_stdout", tools=none]
        start -> save -> gate; gate -> load [label="Yes"]; load -> tell -> exit"#,
    );
    let line = "experiment p.dot --cases cases.jsonl --twins twins.toml --workers 1 --logs-root job --json";
    assert_eq!(project.run_cli(line).parse_json()["status"], "paused");
    project.run_json("resume job --on-human-gate auto-approve", 0);
    project.find_request("TASK tell built");
    assert_eq!(project.read_file("job/twins/only-0/artifacts/build.log"), "built\n");
    assert!(!project.get_path("job/twins/only-0/artifacts/draft.log").exists());
}
