//! Answers and resumes: each has the effect that was asked for, or none.

use rustix::process::Signal;

use super::*;

#[test]
fn a_job_continues_in_another_environment_only_with_consent() {
    let project = TestProject::new(echo_request);
    let paused = run_with_variable(project.write_pipeline(DEPLOY_GATE), "DEPLOY_ENV", "staging");
    let job = get_job_path(&paused);
    let variables = project.run_shell("cat .forkcast/jobs/*/.variables");
    assert!(variables.contains("DEPLOY_ENV") && !variables.contains("staging") && !variables.contains(API_KEY));

    let server = start_server_with_variable(&project, "DEPLOY_ENV", "production");
    let answer_route = server.wait_for_question(&job);
    let requests =
        [(answer_route.clone(), json!({"choice": "Y", "resume": true})), (format!("{job}/resume"), json!({}))];
    for (route, body) in requests {
        let error = server.post_json(&route, body, 409);
        assert_eq!(error["error_code"], "environment_differs");
        assert_contains(&error.to_string(), &["(changed: DEPLOY_ENV)"]);
    }
    assert_eq!(server.wait_for_status(&job, "paused")["questions"][0]["stage"], "gate");

    server.post_json(&answer_route, json!({"choice": "Y", "resume": true, "accept_environment": true}), 200);
    server.wait_for_status(&job, "success");
    assert_eq!(project.read_file("deployed.txt"), "production\n");
}

#[test]
fn a_restarted_server_with_another_environment_leaves_its_jobs_interrupted() {
    let project = TestProject::new(echo_request);
    let mut server = start_server_with_variable(project.write_pipeline(DEPLOY_GATE), "DEPLOY_ENV", "staging");
    let job = server.submit_job("/pipelines", json!({"file": "p.dot"}));
    server.wait_for_question(&job);
    server.process.send_signal(Signal::KILL);
    server.process.wait_for_exit();

    let server = TestServer::start_server(&project);
    assert_eq!(server.get_json(&job)["status"], "interrupted");
    assert_contains(&server.process.read_output()[1], &["cannot resume", "missing: DEPLOY_ENV"]);
}

#[test]
fn a_rejected_answer_is_not_stored_and_a_question_takes_one_answer() {
    let project = TestProject::new(echo_request);
    let job = get_job_path(&project.write_file("p.dot", GATED_PIPELINE).run_json("run p.dot", 3));
    let server = start_server_with_variable(&project, "LAB_KEY", "");
    let route = server.wait_for_question(&job);
    let rejected_answers = [
        (json!({"choice": "Y", "resume": true, "accept_environment": true}), "missing_api_key"),
        (json!({"text": "Y"}), "invalid_answer"),
        (json!({"choice": "Yes"}), "invalid_answer"),
        (json!({"choice": "Y", "text": "with a remark"}), "invalid_answer"),
        (json!({"answer": "Y", "choice": "N"}), "invalid_request"),
    ];
    for (body, expected_code) in rejected_answers {
        assert_eq!(server.post_json(&route, body, 400)["error_code"], expected_code);
        assert_eq!(server.get_json("/pipelines")["jobs"][0]["open_questions"], 1);
    }

    let requests = ["Y", "N"].map(|key| server.build_request(Method::POST, &route).json(&json!({"choice": key})));
    let threads = requests.map(|request| std::thread::spawn(move || request.send().unwrap().status().as_u16()));
    let mut statuses = threads.map(|thread| thread.join().unwrap());
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 404]);
    assert_eq!(server.get_json("/pipelines?status=waiting")["total"], 0);
}
