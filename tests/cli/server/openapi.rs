//! Real responses against the schemas that the server publishes.

use std::{cell::RefCell, collections::BTreeSet};

use super::{
    json_schema::{Violation, validate_json},
    *,
};

const CRITIC_PIPELINE: &str = "digraph review {
    mode=free_flow; start [shape=Mdiamond]; exit [shape=Msquare]; node [tools=none]
    write [prompt=\"TASK write\", max_rounds=1]; check [type=critic, prompt=\"TASK check\"]
    start -> write -> exit; check -> write [feedback=true]
}";

/// Sends requests, and validates each response against its operation's schema.
struct ValidatingClient {
    server: TestServer,
    document: Value,
    /// The method and path of each operation whose successful response was validated.
    validated_operations: RefCell<BTreeSet<(String, String)>>,
}

impl ValidatingClient {
    fn new(server: TestServer) -> Self {
        let document = server.get_json("/openapi.json");
        Self { server, document, validated_operations: RefCell::default() }
    }

    /// Returns how `body` violates the schema of `response_key`, if it does.
    fn find_violation(&self, method: &str, route: &str, response_key: &str, body: &Value) -> Option<Violation> {
        let content = self.document["paths"][route][method]["responses"][response_key]["content"].as_object().unwrap();
        let schema = &content.values().next().unwrap()["schema"];
        assert!(schema.get("type").or(schema.get("$ref")).is_some(), "{method} {route} has the schema {schema}");
        validate_json(&self.document, schema, body).err()
    }

    /// Requests `path`, which matches `route`, and returns the validated body. It is a POST if `body` is given.
    #[track_caller]
    fn send_request(&self, route: &str, path: &str, body: Option<Value>, status: u16) -> Value {
        let (method, request) = match body {
            Some(body) => ("post", self.server.build_request(Method::POST, path).json(&body)),
            None => ("get", self.server.build_request(Method::GET, path)),
        };
        let response = request.send().unwrap();
        assert_eq!(response.status(), status, "{path}");
        let content_type = response.headers()["content-type"].to_str().unwrap();
        let media_type = content_type.split(';').next().unwrap().to_owned();
        let response_key = if status == 200 { "2XX" } else { "default" };
        let content = &self.document["paths"][route][method]["responses"][response_key]["content"];
        assert!(content.get(&media_type).is_some(), "{path} sent {media_type}, and documents {content}");
        let text = response.text().unwrap();
        let body = if media_type == "application/json" { serde_json::from_str(&text).unwrap() } else { json!(text) };
        assert_eq!(self.find_violation(method, route, response_key, &body), None, "{path}: {body}");
        if status == 200 {
            self.validated_operations.borrow_mut().insert((method.into(), route.into()));
        }
        body
    }

    /// Like `send_request`, with `job_id` in place of `{id}`.
    #[track_caller]
    fn get_route(&self, route: &str, job_id: &str) -> Value {
        self.send_request(route, &route.replace("{id}", job_id), None, 200)
    }

    /// Like `get_route` for a POST. Returns the `id` of the response.
    #[track_caller]
    fn post_route(&self, route: &str, job_id: &str, body: Value) -> String {
        self.send_request(route, &route.replace("{id}", job_id), Some(body), 200)["id"].as_str().unwrap().into()
    }

    /// Waits until the job has `status`, and returns its validated result.
    #[track_caller]
    fn wait_for_result(&self, job_id: &str, status: &str) -> Value {
        self.server.wait_for_status(&format!("/pipelines/{job_id}"), status);
        self.get_route("/pipelines/{id}", job_id)
    }
}

#[test]
fn every_route_responds_as_its_schema_says() {
    let project = TestProject::new(echo_request);
    let chat = json!({"id": "c1", "messages": [{"role": "user", "content": "A person, please"}]});
    let chat_twins = format!("{TWINS}[[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 1");
    project.write_file("chat.jsonl", &chat.to_string());
    let redis = redis::RedisServer::start_server("");
    let mut command = project.build_command(&format!("serve --listen 0 --json --broker {}", redis.get_url()));
    let client = ValidatingClient::new(TestServer::from_command(command.env("FORKCAST_TOKEN", TOKEN)));

    let run = client.post_route("/pipelines", "", json!({"dot": GATED_PIPELINE}));
    let answer_path = client.server.wait_for_question(&format!("/pipelines/{run}"));
    assert_eq!(client.get_route("/pipelines/{id}/questions", &run)[0]["stage"], "gate");
    assert_eq!(client.get_route("/pipelines/{id}", &run)["status"], "running");
    client.post_route("/pipelines/{id}/cancel", &run, json!({}));
    client.wait_for_result(&run, "cancelled");
    let answer_route = "/pipelines/{id}/questions/{qid}/answer";
    client.send_request(answer_route, &answer_path, Some(json!({"answer": "maybe"})), 400);
    client.send_request(answer_route, &answer_path, Some(json!({"answer": "Y"})), 200);
    client.post_route("/pipelines/{id}/resume", &run, json!({}));
    client.wait_for_result(&run, "success");
    for resource in ["events", "graph", "checkpoint", "context", "report"] {
        client.get_route(&format!("/pipelines/{{id}}/{resource}"), &run);
    }

    let fork = client.post_route("/pipelines/{id}/fork", &run, json!({"at": "polish", "twins": TWINS}));
    assert_eq!(client.wait_for_result(&fork, "success")["comparison"][0]["verdict"], "better");
    let sample = project.run_cli(&format!("export {fork} --sample 1")).assert_exit_code(0).stdout;
    let sample_id = sample.lines().nth(1).unwrap().split(',').next().unwrap();
    for (label, status) in [("maybe", 400), ("yes", 200)] {
        let body = json!({"sample_id": sample_id, "label": label});
        client.send_request("/pipelines/{id}/labels", &format!("/pipelines/{fork}/labels"), Some(body), status);
    }
    let experiment = client.post_route("/experiments", "", json!({"dot": CRITIC_PIPELINE, "twins": TWINS}));
    assert_eq!(client.wait_for_result(&experiment, "success")["runs"][0]["rounds"][0]["node"], "write");
    project.write_file("cases.jsonl", "{}");
    let call = r#"curl -sf -H "Authorization: Bearer $LAB_KEY" --json '{"model": "small", "messages": [{"role": "user", "content": "TASK one"}]}' "$FORKCAST_PROXY_URL/lab/v1/chat/completions""#;
    let recording = client.post_route("/recordings", "", json!({"command": ["sh", "-c", call]}));
    assert_eq!(client.wait_for_result(&recording, "success")["runs"][0]["calls"][0]["model"], "lab/small");
    let large_twin = "[twins.large]\nmodel = \"lab/large\"";
    let program_experiment = json!({"command": ["sh", "-c", call], "cases_file": "cases.jsonl", "twins": large_twin});
    for job in [
        client.post_route("/pipelines/{id}/fork", &recording, json!({"at": "1", "twins": large_twin})),
        client.post_route("/experiments", "", program_experiment),
    ] {
        assert_contains(client.wait_for_result(&job, "success")["runs"][0]["output"].as_str().unwrap(), &["by large"]);
    }
    let bisect = client.post_route("/pipelines/{id}/bisect", &recording, json!({"twins": TWINS, "max_runs": 2}));
    assert!(client.wait_for_result(&bisect, "success")["bisect"][0].is_object());
    let conversations = client.post_route("/forks", "", json!({"transcripts": ["chat.jsonl"], "twins": chat_twins}));
    assert!(client.wait_for_result(&conversations, "success")["runs"][0]["messages"][0].is_object());
    let watch = client.post_route("/watches", "", json!({"twins": chat_twins}));
    client.post_route("/pipelines/{id}/messages", &watch, json!({"messages": []}));
    client.post_route("/pipelines/{id}/cancel", &watch, json!({}));

    let _worker = project.spawn_cli(&format!("worker --broker {}", redis.get_url()));
    wait_until("the worker", || client.get_route("/workers", "")[0]["workers"][0].is_object());
    drop(redis);
    assert_eq!(client.get_route("/workers", "")[0]["error_code"], "broker_unavailable");

    project.write_file(&format!(".forkcast/jobs/{fork}/journal.jsonl"), "rubbish\nmore rubbish\n");
    std::fs::remove_file(project.get_path(format!(".forkcast/jobs/{fork}/summary.json"))).unwrap();
    let listing = client.get_route("/pipelines", "");
    let damaged_job = listing["jobs"].as_array().unwrap().iter().find(|job| job["id"] == fork).unwrap();
    assert_eq!(damaged_job["error_code"], "journal_damaged");
    client.get_route("/openapi.json", "");

    let mut documented_operations = BTreeSet::new();
    for (route, methods) in client.document["paths"].as_object().unwrap() {
        documented_operations.extend(methods.as_object().unwrap().keys().map(|method| (method.clone(), route.clone())));
    }
    assert_eq!(*client.validated_operations.borrow(), documented_operations);
}

#[test]
fn the_result_schema_rejects_missing_mistyped_and_unknown_fields() {
    let project = TestProject::new(echo_request);
    let result = project.write_file("p.dot", ONE_NODE_PIPELINE).run_json("run p.dot", 0);
    let client = ValidatingClient::new(TestServer::start_server(&project));
    let find_violation = |body: &Value| client.find_violation("get", "/pipelines/{id}", "2XX", body);
    assert_eq!(find_violation(&result), None);

    let mutations: [fn(&mut Value); 4] = [
        |result| result["status"] = json!("finished"),
        |result| result["runs"][0]["usage"]["turns"] = json!("1"),
        |result| result["runs"][0]["undocumented"] = json!(1),
        |result| drop(result["runs"][0].as_object_mut().unwrap().remove("stop")),
    ];
    for mutate in mutations {
        let mut mutated = result.clone();
        mutate(&mut mutated);
        assert!(find_violation(&mutated).is_some(), "{mutated}");
    }
}
