//! Programs on the official SDKs and on agent frameworks. Their sources are in `tests/sdk`.
//!
//! `FORKCAST_SDK` names a directory with `venv` and `node_modules`, installed from that directory's `requirements.txt` and
//! `package.json`.

mod agents;
mod real_servers;
mod responses;

use std::path::PathBuf;

use forkcast_model_server::Protocol;

use crate::support::*;

/// The providers that a program's SDKs reach by default, and one for each protocol that a twin can use.
const PROVIDERS: [(&str, Protocol); 4] = [
    ("openai", Protocol::OpenAiChat),
    ("responses", Protocol::OpenAiResponses),
    ("anthropic", Protocol::Anthropic),
    ("gemini", Protocol::Gemini),
];

/// Keeps the libraries from contacting anything but the proxy.
const OFFLINE_VARIABLES: [(&str, &str); 7] = [
    ("DO_NOT_TRACK", "1"),
    ("LANGSMITH_TRACING", "false"),
    ("OTEL_SDK_DISABLED", "true"),
    ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True"),
    ("HF_HUB_OFFLINE", "1"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

fn get_sdk_directory() -> PathBuf {
    std::env::var_os("FORKCAST_SDK").expect("FORKCAST_SDK is set").into()
}

/// Creates a project with the programs of `tests/sdk`, whose providers answer with `script`.
fn create_project(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> TestProject {
    let project = TestProject::new(script);
    configure_providers(&project, &project.server.get_base_url());
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() {
            std::fs::copy(&path, project.get_path(path.file_name().unwrap())).unwrap();
        }
    }
    for name in ["venv", "node_modules"] {
        std::os::unix::fs::symlink(get_sdk_directory().join(name), project.get_path(name)).unwrap();
    }
    project.write_file(".gitignore", "venv\nnode_modules\n__pycache__\n");
    project
}

/// Writes a forkcast.toml in which every provider is at `base_url`.
fn configure_providers(project: &TestProject, base_url: &str) {
    project.write_file("forkcast.toml", &format!("[sandbox]\nreadable = [{:?}]\n", get_sdk_directory()));
    for (name, protocol) in PROVIDERS {
        let api = protocol.as_str();
        let table =
            format!("[providers.{name}]\napi = \"{api}\"\nbase_url = \"{base_url}\"\napi_key_env = \"LAB_KEY\"\n");
        project.append_file("forkcast.toml", &table);
    }
}

/// Runs `line` with `--json`, asserts that it succeeds, and returns the result.
#[track_caller]
fn run_program_json(project: &TestProject, line: &str) -> Value {
    let mut command = project.build_command(&format!("--json {line}"));
    // Python finds `sitecustomize.py` in the project.
    let output = command.envs(OFFLINE_VARIABLES).env("PYTHONPATH", ".").output().unwrap();
    ProcessOutput::from(output).assert_exit_code(0).parse_json()
}

/// Writes a twins file with a twin for each of `providers`, named after it, whose model is `twin`.
fn write_twins(project: &TestProject, providers: &[&str], settings: &str) {
    let twins = providers.iter().map(|name| format!("[twins.{name}]\nmodel = \"{name}/twin\"\n{settings}\n"));
    project.write_file("twins.toml", &format!("repeats = 1\n{}", String::from_iter(twins)));
}

fn list_outputs(result: &Value) -> Vec<&str> {
    result["runs"].as_array().unwrap().iter().map(|run| run["output"].as_str().unwrap().trim()).collect()
}
