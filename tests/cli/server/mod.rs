//! `forkcast serve`, its pages, the HTML report and exported traces.

mod api;
mod browser;
mod error_codes;
mod events;
mod evidence;
mod guards;
mod job_list;
mod json_schema;
mod openapi;
mod pages;
mod resuming;
mod secrets;
mod traces;
mod webdriver;
mod workers;

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
};

use crate::support::*;

const TOKEN: &str = "open;sesame=4f1d9c";
const XSS_PAYLOAD: &str =
    "</div></style><script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\">";

const GATED_PIPELINE: &str = "digraph review {
    topic=tides; start [shape=Mdiamond]; exit [shape=Msquare]; node [tools=none]
    draft [prompt=\"TASK draft about $topic\"]; gate [shape=hexagon, label=\"Ship it?\"]; polish [prompt=\"TASK polish\"]
    start -> draft -> gate; gate -> polish [label=\"[Y] Yes\"]; gate -> exit [label=\"[N] No\"]; polish -> exit
}";
const ONE_NODE_PIPELINE: &str = "digraph one {
    topic=tides; start [shape=Mdiamond]; exit [shape=Msquare]; only [prompt=\"TASK only $topic\", tools=none]; start -> only -> exit
}";
/// The body of a pipeline that writes `$DEPLOY_ENV` to deployed.txt if its gate is answered with `Y`.
const DEPLOY_GATE: &str = r#"gate [shape=hexagon, label="Deploy?"]
    deploy [shape=parallelogram, tool_command="printenv DEPLOY_ENV > deployed.txt; true"]
    start -> gate; gate -> deploy [label="[Y] Yes"]; gate -> exit [label="[N] No"]; deploy -> exit"#;
/// `large` wins, because the reply of `echo_request` contains the model's name.
const TWINS: &str =
    "repeats = 8\n[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n[scores.big]\nmatches = \"by large\"\n";

struct TestServer {
    process: RunningProcess,
    /// The URL exactly as `forkcast serve` printed it.
    link: String,
    url: String,
    client: Client,
}

impl TestServer {
    fn start_server(project: &TestProject) -> Self {
        Self::from_command(project.build_command("serve --listen 127.0.0.1:0 --json").env("FORKCAST_TOKEN", TOKEN))
    }

    fn from_command(command: &mut std::process::Command) -> Self {
        let mut process = RunningProcess::start_command(command);
        wait_until("the server's link", || {
            assert!(process.get_child().try_wait().unwrap().is_none(), "{:?}", process.read_output());
            process.read_output()[0].ends_with('\n')
        });
        let link =
            serde_json::from_str::<Value>(&process.read_output()[0]).unwrap()["url"].as_str().unwrap().to_owned();
        let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { url: link[..link.rfind('/').unwrap()].into(), link, process, client }
    }

    fn build_anonymous_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.build_anonymous_request(method, path).bearer_auth(TOKEN)
    }

    #[track_caller]
    fn get_text(&self, path: &str) -> String {
        assert_response_status(self.build_request(Method::GET, path), 200)
    }

    #[track_caller]
    fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get_text(path)).unwrap()
    }

    #[track_caller]
    fn post_json(&self, path: &str, body: Value, status: u16) -> Value {
        serde_json::from_str(&assert_response_status(self.build_request(Method::POST, path).json(&body), status))
            .unwrap()
    }

    /// Posts `body` to `path`, and returns the new job's API path.
    #[track_caller]
    fn submit_job(&self, path: &str, body: Value) -> String {
        format!("/pipelines/{}", self.post_json(path, body, 200)["id"].as_str().unwrap())
    }

    /// Waits for `job` to stop, asserts that it has `status`, and returns its result.
    #[track_caller]
    fn wait_for_status(&self, job: &str, status: &str) -> Value {
        wait_until("the job to stop", || self.get_json(job)["status"] != "running");
        let result = self.get_json(job);
        assert_eq!(result["status"], status, "{result}");
        result
    }

    /// Waits until `job` has a question, and returns the API path for answering the first one.
    fn wait_for_question(&self, job: &str) -> String {
        let questions = format!("{job}/questions");
        wait_until("a question", || self.get_json(&questions) != json!([]));
        format!("{questions}/{}/answer", self.get_json(&questions)[0]["id"].as_str().unwrap())
    }
}

fn start_server_with_variable(project: &TestProject, name: &str, value: &str) -> TestServer {
    TestServer::from_command(
        project.build_command("serve --listen 0 --json").env("FORKCAST_TOKEN", TOKEN).env(name, value),
    )
}

/// Runs p.dot from the command line with an extra environment variable, until it pauses, and returns its result.
fn run_with_variable(project: &TestProject, name: &str, value: &str) -> Value {
    let output = project.build_command("run p.dot --json").env(name, value).output().unwrap();
    ProcessOutput::from(output).assert_exit_code(3).parse_json()
}

#[track_caller]
fn assert_response_status(request: RequestBuilder, status: u16) -> String {
    let response = request.send().unwrap();
    let (actual_status, url, body) = (response.status(), response.url().clone(), response.text().unwrap());
    assert_eq!(actual_status, status, "{url}: {body}");
    body
}

fn to_page_path(job: &str) -> String {
    job.replace("/pipelines/", "/jobs/")
}

fn get_job_path(result: &Value) -> String {
    format!("/pipelines/{}", result["job"].as_str().unwrap())
}
