//! The behaviour of each API route.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use rustix::process::Signal;

use super::*;

#[test]
fn a_submitted_pipeline_runs_to_its_gate_is_answered_and_is_forked() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let job = server
        .submit_job("/pipelines", json!({"dot": GATED_PIPELINE, "params": {"topic": "@tides"}, "budget": {"cost": 2}}));
    let answer_route = server.wait_for_question(&job);
    assert_contains(project.find_request("TASK draft").get_last_text(), &["about @tides"]);
    let question = &server.get_json(&format!("{job}/questions"))[0];
    assert_eq!((&question["text"], &question["options"][0]["key"]), (&json!("Ship it?"), &json!("Y")));
    assert_eq!(server.get_json(&format!("{job}/checkpoint"))["completed_nodes"], json!(["start", "draft"]));
    assert_eq!(server.get_json(&format!("{job}/context"))["last_stage"], "draft");
    assert_contains(&server.get_text(&format!("{job}/graph")), &["<svg", "data-node=\"polish\""]);

    assert_contains(&server.post_json(&answer_route, json!({"answer": "maybe"}), 400).to_string(), &["Y, N"]);
    server.post_json(&answer_route, json!({"answer": "yes"}), 200);
    server.post_json(&answer_route, json!({"answer": "no"}), 404);
    let result = server.wait_for_status(&job, "success");
    assert_eq!((get_path(&result), &result["budget"]["cost"]), ("start draft gate polish exit".into(), &json!(2.0)));
    assert_eq!(result, project.run_json("show", 0));

    let fork = server.submit_job(&format!("{job}/fork"), json!({"at": "polish", "twins": TWINS}));
    assert_eq!(server.wait_for_status(&fork, "success")["comparison"][0]["verdict"], "better");
    assert_contains(&server.get_text(&format!("{fork}/report")), &["large is better than small on big"]);
    let listing = server.get_json("/pipelines?limit=1");
    assert_eq!(
        (&listing["total"], &listing["jobs"][0]["kind"], &listing["jobs"][1]),
        (&json!(2), &json!("fork"), &Value::Null)
    );
}

#[test]
fn experiments_and_saved_conversations_load_from_project_files() {
    let project = TestProject::new(echo_request);
    let chat = json!({"id": "c1", "messages": [{"role": "user", "content": "A person, please"}]});
    project.write_file("flows/one.dot", &ONE_NODE_PIPELINE.replace("TASK only $topic", "@../prompt.md"));
    project.write_file("prompt.md", "TASK only $topic").write_file("cases.csv", "id,topic\na,owls\nb,ferns\n");
    project.write_file("chats/c1.jsonl", &chat.to_string());
    project.write_file("twins.toml", &format!("{TWINS}[[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 1"));
    let server = TestServer::start_server(&project);

    let body = json!({"file": "flows/one.dot", "cases_file": "cases.csv", "twins": TWINS});
    assert_eq!(server.wait_for_status(&server.submit_job("/experiments", body), "success")["planned_runs"], 32);
    assert_eq!(project.get_prompts().iter().filter(|prompt| prompt.contains("TASK only ferns")).count(), 16);

    let job = server.submit_job("/forks", json!({"transcripts": ["chats"], "twins_file": "twins.toml"}));
    assert_contains(&server.wait_for_status(&job, "success")["runs"][1]["output"].to_string(), &["by large"]);
}

#[test]
fn posted_messages_fork_in_a_watch() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let twins = "[twins.only]\n[[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 1";
    let job = server.submit_job("/watches", json!({"twins": twins}));
    let build_message = |role: &str, content: &str| json!({"conversation_id": "c1", "role": role, "content": content});
    let post =
        |messages: Value, status| server.post_json(&format!("{job}/messages"), json!({"messages": messages}), status);

    assert_contains(
        &post(json!([build_message("user", "a lost person"), {"role": 7}]), 400).to_string(),
        &["message 2"],
    );
    post(json!([build_message("user", "Hello"), build_message("assistant", "Yes?")]), 200);
    post(json!([build_message("user", "A person, please")]), 200);
    wait_until("the twin", || server.get_json(&job)["runs"][0]["status"] == "success");
    let texts: Vec<String> = project.find_request("person").messages.into_iter().map(|message| message.text).collect();
    assert_eq!(texts, ["Hello", "Yes?", "A person, please"]);
    assert_eq!(server.post_json(&format!("{job}/cancel"), json!({}), 200)["status"], "cancelled");
    assert!(!server.get_json(&job)["notes"].to_string().contains("malformed"), "{}", server.get_json(&job));

    let run = server.submit_job("/pipelines", json!({"dot": ONE_NODE_PIPELINE}));
    server.post_json(&format!("{run}/messages"), json!({"messages": []}), 409);
}

#[test]
fn a_job_is_cancelled_and_resumed_under_a_new_cap() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let job = server.submit_job("/pipelines", json!({"dot": GATED_PIPELINE, "budget": {"turns": 1}}));
    let (answer_route, resume) = (server.wait_for_question(&job), format!("{job}/resume"));
    server.post_json(&resume, json!({}), 409);
    assert_response_status(server.build_request(Method::POST, &format!("{job}/cancel")), 200);
    server.wait_for_status(&job, "cancelled");

    server.post_json(&answer_route, json!({"answer": "Y", "resume": true}), 200);
    server.wait_for_status(&job, "budget_exhausted");
    server.post_json(&resume, json!({"budget": {"turns": "2"}}), 200);
    assert_eq!(server.wait_for_status(&job, "success")["usage"]["turns"], 2);
}

#[test]
fn a_live_job_from_the_command_line_is_shown_and_answered() {
    let project = TestProject::new(echo_request);
    let running = project.write_file("p.dot", GATED_PIPELINE).spawn_cli("run p.dot --on-human-gate wait");
    let server = TestServer::start_server(&project);
    wait_until("the job", || server.get_json("/pipelines")["jobs"][0]["status"] == "running");
    server.post_json(&server.wait_for_question("/pipelines/last"), json!({"answer": "N"}), 200);
    assert_eq!(get_path(&running.wait_for_exit().assert_exit_code(0).parse_json()), "start draft gate exit");
}

#[test]
fn after_a_restart_the_server_resumes_only_its_own_jobs() {
    for signal in [Signal::KILL, Signal::TERM] {
        let has_hung = AtomicBool::new(false);
        let project = TestProject::new(move |request| match get_task_name(request) {
            "polish" if !has_hung.swap(true, Ordering::SeqCst) => MockResponse::new_hanging(),
            _ => echo_request(request),
        });
        let cli_job = project.write_file("p.dot", GATED_PIPELINE).spawn_cli("run p.dot --on-human-gate wait");
        let mut server = TestServer::start_server(&project);
        wait_until("the job", || server.get_json("/pipelines")["total"] == 1);
        server.wait_for_question("/pipelines/last");
        cli_job.kill_process();
        let cli_job = get_job_path(&server.get_json("/pipelines/last"));

        let job = server.submit_job("/pipelines", json!({"dot": GATED_PIPELINE, "params": {"topic": "own"}}));
        server.post_json(&server.wait_for_question(&job), json!({"answer": "Y"}), 200);
        project.server.wait_for_requests(3);
        server.process.send_signal(signal);
        server.process.wait_for_exit();

        let server = TestServer::start_server(&project);
        assert_eq!(get_path(&server.wait_for_status(&job, "success")), "start draft gate polish exit");
        project.find_request("TASK draft about own");
        server.wait_for_status(&cli_job, "interrupted");
    }
}

#[test]
fn a_corrupt_job_does_not_break_the_job_list() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", ONE_NODE_PIPELINE);
    let (corrupt, intact) = (project.run_json("run p.dot", 0), project.run_json("run p.dot", 0));
    let job_directory = PathBuf::from(corrupt["logs_dir"].as_str().unwrap());
    std::fs::write(job_directory.join("journal.jsonl"), "rubbish\nmore rubbish\n").unwrap();
    std::fs::write(job_directory.join(".served"), "").unwrap();
    std::fs::remove_file(job_directory.join("summary.json")).unwrap();

    let server = TestServer::start_server(&project);
    let jobs = &server.get_json("/pipelines")["jobs"];
    assert_eq!(jobs[0]["status"], "success");
    assert_contains(&jobs[1]["error"].to_string(), &["is damaged"]);
    assert_contains(&server.get_text("/"), &["is damaged", &to_page_path(&get_job_path(&intact))]);
    assert_contains(
        &assert_response_status(server.build_request(Method::GET, &to_page_path(&get_job_path(&corrupt))), 409),
        &["is damaged"],
    );
}

#[test]
fn invalid_requests_return_the_cause_and_start_no_job() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let cases = [
        (json!({}), "either `dot`"),
        (json!({"dot": "digraph { a -> }"}), "error"),
        (json!({"dot": ONE_NODE_PIPELINE, "parms": {}}), "parms"),
        (json!({"dot": ONE_NODE_PIPELINE, "mode": "loose"}), "free_flow"),
        (json!({"dot": ONE_NODE_PIPELINE, "budget": {"cost": -1}}), "not a cost"),
        (json!({"dot": ONE_NODE_PIPELINE, "model": "nobody/model"}), "nobody"),
        (json!({"file": "missing.dot"}), "cannot be read"),
    ];
    for (body, cause) in cases {
        assert_contains(server.post_json("/pipelines", body, 400)["error"].as_str().unwrap(), &[cause]);
    }
    assert_contains(
        &assert_response_status(server.build_request(Method::GET, "/pipelines?limit=many"), 400),
        &["{\"error\":"],
    );
    assert_contains(&assert_response_status(server.build_request(Method::GET, "/nowhere"), 404), &["openapi.json"]);
    assert_eq!(server.get_json("/pipelines")["total"], 0);
}

#[test]
fn the_openapi_document_has_each_routes_own_fields() {
    let project = TestProject::new(echo_request);
    let document = TestServer::start_server(&project).get_json("/openapi.json");
    let schema =
        &document["paths"]["/pipelines/{id}/fork"]["post"]["requestBody"]["content"]["application/json"]["schema"];
    assert_eq!(schema["required"], json!(["at"]));
    assert!(["twins", "params", "budget"].iter().all(|field| schema["properties"][field].is_object()), "{schema}");
    let manual = include_str!("../../../docs/server.md");
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            assert_contains(manual, &[&format!("`{} {path}`", method.to_uppercase())]);
        }
    }
}

#[test]
fn a_clusters_workers_are_listed_without_its_password() {
    let project = TestProject::new(echo_request);
    let mut cluster = project.spawn_cli("cluster --workers 2");
    wait_until("the cluster", || cluster.read_output()[0].ends_with('\n'));
    let url = serde_json::from_str::<Value>(&cluster.read_output()[0]).unwrap()["url"].as_str().unwrap().to_owned();
    let server = TestServer::from_command(
        project.build_command(&format!("serve --listen 0 --json --broker {url}")).env("FORKCAST_TOKEN", TOKEN),
    );
    let (listing, page) = (server.get_json("/workers"), server.get_text("/cluster"));
    cluster.send_signal(Signal::TERM);
    cluster.wait_for_exit();

    assert_eq!(listing[0]["workers"].as_array().unwrap().len(), 2, "{listing}");
    assert_contains(&page, &[listing[0]["workers"][1]["name"].as_str().unwrap()]);
    let password = reqwest::Url::parse(&url).unwrap().password().unwrap().to_owned();
    assert!(!format!("{listing}{page}").contains(&password));
    assert!(server.get_json("/workers")[0]["error"].is_string());
}

#[test]
fn an_ambiguous_run_name_is_refused_until_it_is_qualified() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", ONE_NODE_PIPELINE).write_file("cases.jsonl", "{}");
    project.write_file("twins.toml", "repeats = 3\n[twins.prompt]\n[twins.prompt-2]\nmodel = \"lab/large\"");
    let job = get_job_path(
        &project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --param topic=tides", 0),
    );
    let server = TestServer::start_server(&project);
    let expected_substrings = ["ambiguous", "twin:prompt-2", "run:prompt-2"];
    for route in ["checkpoint", "context", "graph"] {
        assert_contains(
            &assert_response_status(server.build_request(Method::GET, &format!("{job}/{route}?run=prompt-2")), 409),
            &expected_substrings,
        );
    }
    let fork = json!({"run": "prompt-2", "at": "only", "twins": TWINS});
    assert_contains(&server.post_json(&format!("{job}/fork"), fork, 409).to_string(), &expected_substrings);
    assert_contains(&server.get_text(&format!("{job}/context?run=twin:prompt-2")), &["by large"]);
    assert_contains(&server.get_text(&format!("{job}/context?run=run:prompt-2")), &["by small"]);
}
