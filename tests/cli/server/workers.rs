//! Jobs with local workers, run by the server.

use super::*;

#[test]
fn the_server_resumes_a_job_with_workers_when_forkcast_is_not_on_the_path() {
    let project = TestProject::new(echo_request);
    project
        .write_file("p.dot", GATED_PIPELINE)
        .write_file("cases.jsonl", "{}")
        .write_file("twins.toml", "[twins.only]\n");
    let paused = project
        .run_cli("experiment p.dot --cases cases.jsonl --twins twins.toml --param topic=tides --workers 1 --json")
        .parse_json();
    assert_eq!(paused["status"], "paused");

    let path = std::env::var_os("PATH").unwrap();
    let directories = std::env::split_paths(&path).filter(|directory| !directory.join("forkcast").exists());
    let mut command = project.build_command("serve --listen 0 --json");
    let server = TestServer::from_command(
        command.env("FORKCAST_TOKEN", TOKEN).env("PATH", std::env::join_paths(directories).unwrap()),
    );
    let job = get_job_path(&paused);
    server.post_json(
        &server.wait_for_question(&job),
        json!({"answer": "Y", "resume": true, "accept_environment": true}),
        200,
    );
    server.wait_for_status(&job, "success");
    project.find_request("TASK polish");
}

#[test]
fn a_job_on_a_broker_with_a_password_shows_its_workers_and_is_resumed() {
    let project = TestProject::new(echo_request);
    project
        .write_file("p.dot", GATED_PIPELINE)
        .write_file("twins.toml", "[twins.only]\n")
        .write_file("cases.jsonl", "{}");
    let redis = redis::RedisServer::start_server("--requirepass 7c1e5a90b3d2");
    let url = redis.get_url().replace("//", "//:7c1e5a90b3d2@");
    let _worker = project.spawn_cli(&format!("worker --broker {url}"));
    let experiment = project.spawn_cli(&format!(
        "experiment p.dot --cases cases.jsonl --twins twins.toml --broker {url} --on-human-gate wait"
    ));

    let server_without_password = TestServer::start_server(&project);
    wait_until("the worker", || server_without_password.get_json("/workers")[0]["workers"][0].is_object());
    let cluster = &server_without_password.get_json("/workers")[0];
    assert_eq!((&cluster["broker"], &cluster["error"]), (&json!(redis.get_url()), &Value::Null));
    let job = format!("/pipelines/{}", cluster["jobs"][0].as_str().unwrap());
    let answer_route = server_without_password.wait_for_question(&job);
    server_without_password.post_json(&format!("{job}/cancel"), json!({}), 200);
    experiment.wait_for_exit().assert_exit_code(3);

    let mut command = project.build_command(&format!("serve --listen 0 --json --broker {url}"));
    let server = TestServer::from_command(command.env("FORKCAST_TOKEN", TOKEN));
    server.post_json(&answer_route, json!({"choice": "Y", "resume": true}), 200);
    server.wait_for_status(&job, "success");
    project.find_request("TASK polish");
}
