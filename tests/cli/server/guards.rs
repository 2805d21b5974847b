//! Authentication, origin checks and path validation.

use std::os::unix::fs::symlink;

use super::*;

const SECRET: &str = "the combination is 31-17-42";

#[test]
fn every_route_and_page_needs_the_token() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", ONE_NODE_PIPELINE).run_json("run p.dot", 0);
    let server = TestServer::start_server(&project);
    let document = server.get_json("/openapi.json");
    let routes = document["paths"].as_object().unwrap().keys().map(|path| path.replace("{id}", "last"));
    for path in routes.chain(["/", "/new", "/cluster", "/jobs/last", "/?token=open", "/nowhere"].map(String::from)) {
        for method in [Method::GET, Method::POST] {
            let request =
                || server.build_anonymous_request(method.clone(), &path).json(&json!({"dot": ONE_NODE_PIPELINE}));
            assert_response_status(request(), 401);
            assert_response_status(request().bearer_auth(&TOKEN[1..]), 401);
            assert_response_status(request().header("Authorization", "Bearer "), 401);
        }
    }
    assert_eq!(project.get_prompts().len(), 1);
    assert!(!server.process.read_output().concat().contains("sesame"));
}

#[test]
fn a_generated_token_is_printed_in_a_link_that_sets_no_cookie() {
    let project = TestProject::new(echo_request);
    let start = || TestServer::from_command(project.build_command("serve --listen 0 --json").env("FORKCAST_TOKEN", ""));
    let server = start();
    assert!(server.link.starts_with("http://127.0.0.1:"));
    assert_ne!(server.link.split_once("token=").unwrap().1, start().link.split_once("token=").unwrap().1);
    assert_response_status(server.build_anonymous_request(Method::GET, "/?token="), 401);

    let page = server.client.get(&server.link).send().unwrap();
    assert_eq!(page.status(), 200);
    assert!(!page.headers().contains_key("set-cookie"));
    assert_contains(
        page.headers()["content-security-policy"].to_str().unwrap(),
        &["default-src 'none'", "script-src 'self';"],
    );
    assert_contains(&page.text().unwrap(), &["No jobs yet"]);
}

#[test]
fn other_origins_and_hosts_and_oversized_bodies_are_rejected() {
    let project = TestProject::new(echo_request);
    let command = "serve --listen 0 --json --allow-host team.example";
    let server = TestServer::from_command(project.build_command(command).env("FORKCAST_TOKEN", TOKEN));
    let submit = || server.build_request(Method::POST, "/pipelines").json(&json!({"dot": ONE_NODE_PIPELINE}));
    for origin in ["http://other.example", "null", "http://127.0.0.1:1"] {
        assert_response_status(submit().header("Origin", origin), 403);
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:80", "192.0.2.1"] {
        assert_response_status(submit().header("Host", host).header("Origin", format!("http://{host}")), 403);
    }
    let oversized_request = server.build_request(Method::POST, "/pipelines").body(vec![b' '; (16 << 20) + 1]);
    assert_contains(&assert_response_status(oversized_request, 413), &["16 MiB"]);
    assert_eq!(server.get_json("/pipelines")["total"], 0);

    assert_response_status(submit().header("Origin", &server.url), 200);
    assert_response_status(submit().header("Host", "team.example").header("Origin", "https://team.example"), 200);
}

#[test]
fn submitted_paths_cannot_escape_the_project_or_read_its_keys() {
    let project = TestProject::new(echo_request);
    let outside = project.get_external_path("secret.txt");
    std::fs::write(&outside, SECRET).unwrap();
    project.write_file(".env", SECRET).write_file("kb/fine.md", "fine").write_file("p.dot", ONE_NODE_PIPELINE);
    symlink(&outside, project.get_path("kb/link.md")).unwrap();
    symlink(project.get_external_path(""), project.get_path("up")).unwrap();
    symlink(project.get_path(".env"), project.get_path("alias")).unwrap();
    let server = TestServer::from_command(
        project
            .build_command("serve --listen 0 --json")
            .env("FORKCAST_TOKEN", TOKEN)
            .env("HOME", project.get_external_path("")),
    );
    let assert_forbidden =
        |route: &str, body: Value| assert!(!server.post_json(route, body, 403).to_string().contains(SECRET));
    let with_node =
        |attributes: String| ONE_NODE_PIPELINE.replace("prompt=\"TASK only $topic\", tools=none", &attributes);
    let with_twin = |lines: String| json!({"file": "p.dot", "twins": format!("[twins.a]\n{lines}")});

    for path in
        ["../secret.txt", outside.to_str().unwrap(), "kb/link.md", "up/secret.txt", ".env", "kb/../.env", "alias"]
    {
        let dot_with_include = with_node(format!("prompt=\"@{path}\""));
        project
            .write_file("child.dot", &dot_with_include)
            .write_file("cases.csv", &format!("id,topic_file\na,{path}\n"));
        assert_forbidden("/pipelines", json!({"file": path}));
        assert_forbidden("/pipelines", json!({"dot": dot_with_include}));
        assert_forbidden("/pipelines", json!({"dot": ONE_NODE_PIPELINE, "cwd": path}));
        for child in [path, "child.dot"] {
            assert_forbidden("/pipelines", json!({"dot": with_node(format!("type=pipeline, dot_file=\"{child}\""))}));
        }
        for cases in [path, "cases.csv"] {
            assert_forbidden("/experiments", json!({"file": "p.dot", "twins": TWINS, "cases_file": cases}));
        }
        assert_forbidden("/experiments", json!({"file": "p.dot", "twins_file": path}));
        assert_forbidden("/forks", json!({"transcripts": [path], "twins": TWINS}));
        let keys = ["system = '@", "params.x = '@", "pipeline = '", "knowledge = '", "[classifier]\ncatalogue = '"];
        for key in keys.into_iter().chain(["[workspace]\ncopy = '"].into_iter().filter(|_| path == ".env")) {
            assert_forbidden("/experiments", with_twin(format!("{key}{path}'")));
        }
    }
    for line in ["knowledge = ['kb']", "knowledge = '~/secret.txt'", "pipeline = 'child.dot'"] {
        assert_forbidden("/experiments", with_twin(line.into()));
    }
    server.post_json("/pipelines", json!({"dot": with_node("type=pipeline, dot_file=\"$any\"".into())}), 400);
    assert_eq!((server.get_json("/pipelines")["total"].as_u64(), project.get_prompts().len()), (Some(0), 0));

    project.run_json(&format!("run p.dot --logs-root {}", project.get_external_path("elsewhere").display()), 0);
    assert_response_status(server.build_request(Method::GET, "/pipelines/..%2Felsewhere"), 404);
}

#[test]
fn the_token_is_absent_from_command_environments_and_journals() {
    let project = TestProject::new(echo_request);
    project.write_pipeline("look [shape=parallelogram, tool_command=\"env\"]; start -> look -> exit");
    let server = TestServer::start_server(&project);
    let job = server.submit_job("/pipelines", json!({"file": "p.dot"}));
    server.wait_for_status(&job, "success");
    let recorded = server.get_text(&format!("{job}/events"));
    assert!(recorded.contains("PATH=") && !recorded.contains("FORKCAST_TOKEN") && !recorded.contains("sesame"));
}
