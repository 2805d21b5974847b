//! `forkcast doctor`.

use super::*;
use crate::support::redis::RedisServer;

#[test]
fn every_model_of_the_project_is_called_and_each_failure_names_its_fix() {
    let project = TestProject::new(|request| match &*request.model {
        "missing" => MockResponse::from_error(404, json!({"error": {"message": "no such model"}})),
        "toolless" => MockResponse::from_text("I have no tools."),
        "forgetful" if request.messages.len() > 1 => {
            MockResponse::from_error(400, json!({"error": {"message": "bad role"}}))
        }
        _ => answer_with_tool_round_trip(request),
    });
    project.write_pipeline("a [prompt=x, llm_model=\"lab/large\"]; b [prompt=y]; start -> a -> b -> exit");
    let twins = "[twins.a]\nmodel = 'lab/missing'\n[twins.b]\nmodel = 'lab/toolless'\n[twins.c]\nmodel = 'lab/forgetful'\n\
                 [scores.good]\njudge = 'Good?'\nmodel = 'groq/any'\n";
    project
        .write_file("models.toml", twins)
        .write_file("pyproject.toml", "[project]\n")
        .write_file("chart.dot", "digraph { a -> b }");
    let report = run_with_variables(&project, "doctor --json", &[]).assert_exit_code(1).parse_json();
    let checks = report["checks"].as_array().unwrap();
    let names = Vec::from_iter(checks.iter().map(|check| check["name"].as_str().unwrap()));
    let expected = [
        ("lab/small", "ok", "tool round trip"),
        ("lab/missing", "failed", "Check the model's name"),
        ("lab/toolless", "warning", "did not call the tool"),
        ("lab/forgetful", "failed", "the request with the tool's result failed"),
        ("groq/any", "failed", "GROQ_API_KEY"),
        ("lab/large", "ok", "cost $0.0"),
    ];
    assert_eq!(names[expected.len()..], ["prices", "sandbox", "git", "redis"]);
    for (check, (name, status, substring)) in checks.iter().zip(expected) {
        assert_eq!([&check["name"], &check["status"]], [name, status]);
        assert_contains(check["message"].as_str().unwrap(), &[substring]);
    }
    assert_eq!(project.server.get_requests().len(), 8);
    assert!(!project.get_path(".forkcast").exists());
}

#[test]
fn missing_programs_and_an_unreachable_broker_are_reported() {
    let project = TestProject::new(answer_with_tool_round_trip);
    let redis = RedisServer::start_server("");
    let line = format!("doctor --broker {}", redis.get_url());
    run_with_variables(&project, &line, &[])
        .assert_exit_code(0)
        .assert_output_contains(&["connected to", "git version"]);
    drop(redis);
    run_with_variables(&project, &line, &[]).assert_exit_code(1).assert_output_contains(&["FAILED   redis"]);
    run_with_variables(&project, "doctor", &[("PATH", "/nonexistent")])
        .assert_exit_code(1)
        .assert_output_contains(&["FAILED   git", "warning  redis"]);
}
