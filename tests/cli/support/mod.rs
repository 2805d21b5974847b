//! A temporary project that runs the `forkcast` binary, and scripts for the model server.

mod barrier;
mod billing;
mod fairness;
mod invariants;
pub mod redis;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

pub use barrier::RequestBarrier;
pub use billing::{MockPromptCache, answer_with_usage};
pub use forkcast_model_server::{MockResponse, ModelServer, ReceivedRequest};
pub use invariants::{InvariantChecker, get_deterministic_fields};
pub use serde_json::{Value, json};
use tempfile::TempDir;

/// The fake API key that every command receives in `LAB_KEY`.
pub const API_KEY: &str = "sk-lab-5f2d8c1e9b7a4d36";

/// The variables that commands inherit, by prefix. They locate programs, caches and certificates; none is a key or a URL.
const INHERITED_PREFIXES: [&str; 12] = [
    "PATH",
    "HOME",
    "LANG",
    "TMPDIR",
    "CARGO_HOME",
    "RUSTUP_",
    "PYENV_",
    "SSL_CERT_",
    "HF_HOME",
    "HF_HUB_",
    "RUST_BACKTRACE",
    "PYTHONDONTWRITEBYTECODE",
];

/// A temporary directory with a forkcast.toml whose default model, `lab/small`, is served by `server`.
pub struct TestProject {
    root: TempDir,
    pub server: ModelServer,
}

/// The exit code and captured output of a process. `code` is -1 if a signal ended the process.
pub struct ProcessOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl TestProject {
    /// Creates the project and starts a model server that answers each request with `script`.
    pub fn new(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> Self {
        let project = Self { root: tempfile::tempdir().unwrap(), server: ModelServer::start_server(script) };
        let url = project.server.get_base_url();
        project.write_file(
            "forkcast.toml",
            &format!(
                "model = \"lab/small\"\n\
                 [providers.lab]\napi = \"openai-chat\"\nbase_url = \"{url}\"\napi_key_env = \"LAB_KEY\"\n\
                 [prices.\"lab/small\"]\ninput = 1.0\noutput = 2.0\n\
                 [prices.\"lab/large\"]\ninput = 10.0\noutput = 20.0\n"
            ),
        );
        project
    }

    /// Returns the absolute path of `relative` inside the project directory.
    pub fn get_path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("project").join(relative)
    }

    /// Returns the path of `name` next to the project directory, for files that must not be part of the project.
    pub fn get_external_path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write_file(&self, relative: &str, text: &str) -> &Self {
        let path = self.get_path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn append_file(&self, relative: &str, text: &str) -> &Self {
        self.write_file(relative, &(self.read_file(relative) + text))
    }

    pub fn read_file(&self, relative: &str) -> String {
        fs::read_to_string(self.get_path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    /// Writes `p.dot`, a graph with a `start` node, an `exit` node and the statements in `body`.
    pub fn write_pipeline(&self, body: &str) -> &Self {
        self.write_file("p.dot", &format!("digraph p {{\nstart [shape=Mdiamond]; exit [shape=Msquare]\n{body}\n}}\n"))
    }

    /// Builds a `forkcast` command whose arguments are `line` split at whitespace.
    pub fn build_command(&self, line: &str) -> Command {
        let mut command = self.build_program_command(env!("CARGO_BIN_EXE_forkcast"));
        command.args(line.split_whitespace());
        command
    }

    /// Builds a command that runs `program` in the project directory, in a clean environment with `LAB_KEY`.
    pub fn build_program_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear();
        let is_inherited = |name: &str| INHERITED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        command.envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
        command.current_dir(self.get_path("")).stdin(Stdio::null());
        command.env("LAB_KEY", API_KEY).env("XDG_CONFIG_HOME", self.get_external_path("config"));
        command
    }

    pub fn run_cli(&self, line: &str) -> ProcessOutput {
        self.build_command(line).output().unwrap().into()
    }

    /// Runs `line` with `--json`, asserts that it exits with `code`, and returns its parsed stdout.
    #[track_caller]
    pub fn run_json(&self, line: &str, code: i32) -> Value {
        self.run_cli(&format!("{line} --json")).assert_exit_code(code).parse_json()
    }

    /// Starts `line` with `--json`.
    pub fn spawn_cli(&self, line: &str) -> RunningProcess {
        RunningProcess::start_command(&mut self.build_command(&format!("{line} --json")))
    }

    /// Runs `script` with Bash in the project directory, asserts that it succeeds, and returns its stdout.
    pub fn run_shell(&self, script: &str) -> String {
        let output = self.build_program_command("bash").args(["-ec", script]).output().unwrap();
        ProcessOutput::from(output).assert_exit_code(0).stdout
    }

    /// Returns the text of the last message of each request received so far.
    pub fn get_prompts(&self) -> Vec<String> {
        self.server.get_requests().iter().map(|request| request.get_last_text().to_owned()).collect()
    }

    /// Returns the request whose last message contains `text`. Panics unless exactly one does.
    #[track_caller]
    pub fn find_request(&self, text: &str) -> ReceivedRequest {
        let mut matching = self.server.get_requests();
        matching.retain(|request| request.get_last_text().contains(text));
        assert_eq!(matching.len(), 1, "requests with {text:?} among {:#?}", self.get_prompts());
        matching.remove(0)
    }
}

/// A child process and the files that capture its stdout and stderr. Killed on drop, so that a failing test leaks no
/// process.
pub struct RunningProcess(Option<Child>, [tempfile::NamedTempFile; 2]);

impl RunningProcess {
    pub fn start_command(command: &mut Command) -> Self {
        let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        Self(
            Some(command.stdout(files[0].reopen().unwrap()).stderr(files[1].reopen().unwrap()).spawn().unwrap()),
            files,
        )
    }

    pub fn get_child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn send_signal(&mut self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(self.get_child()), signal).unwrap();
    }

    /// Returns `[stdout, stderr]` as written so far.
    pub fn read_output(&self) -> [String; 2] {
        self.1.each_ref().map(|file| fs::read_to_string(file.path()).unwrap())
    }

    pub fn wait_for_exit(mut self) -> ProcessOutput {
        wait_until("forkcast to exit", || self.get_child().try_wait().unwrap().is_some());
        let code = self.get_child().wait().unwrap().code().unwrap_or(-1);
        let [stdout, stderr] = self.read_output();
        ProcessOutput { code, stdout, stderr }
    }

    /// Kills the process with SIGKILL by dropping it.
    pub fn kill_process(self) {}
}

impl Drop for RunningProcess {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }
}

impl From<Output> for ProcessOutput {
    fn from(output: Output) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl ProcessOutput {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_output_contains(self, substrings: &[&str]) -> Self {
        assert_contains(&format!("{}{}", self.stdout, self.stderr), substrings);
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}\n{}", self.stdout, self.stderr))
    }
}

#[track_caller]
pub fn assert_contains(text: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(text.contains(substring), "{substring:?} is not in:\n{text}");
    }
}

/// Polls `condition` until it returns true. Panics after 300 seconds with a message that includes `description`.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < Duration::from_secs(300), "timed out after 300 s waiting for {description}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Returns the seeds of a fault-injection test. `FORKCAST_SEEDS` is a count or `FIRST..END`, and defaults to
/// `default_count`.
pub fn get_seeds(default_count: usize) -> std::ops::Range<usize> {
    let text = std::env::var("FORKCAST_SEEDS").unwrap_or_else(|_| default_count.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Formats the nodes that the first run in `result` visited, as in `start a exit`.
pub fn get_path(result: &Value) -> String {
    result["runs"][0]["path"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node.as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Returns the word after the last `TASK` in the last user message that has one. Test prompts are written as `TASK
/// name`.
pub fn get_task_name(request: &ReceivedRequest) -> &str {
    let user_message = request
        .messages
        .iter()
        .rfind(|message| message.role == forkcast_model_server::Role::User && message.text.contains("TASK "));
    user_message.and_then(|message| message.text.rsplit("TASK ").next()?.split_whitespace().next()).unwrap_or_default()
}

/// Returns a reply that depends only on `request` and is long enough for the journal to deduplicate.
pub fn echo_request(request: &ReceivedRequest) -> MockResponse {
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hash::hash(&(&request.model, request.get_all_text()), &mut hasher);
    let digest = std::hash::Hasher::finish(&hasher);
    MockResponse::from_text(format!(
        "Reply {digest:016x} by {} to {}, in enough words to count as a real message.",
        request.model,
        get_task_name(request)
    ))
}

/// Returns DOT statements that link `count` nodes, named `n1`, `n2` and so on, in sequence from `start` to `exit`.
pub fn build_node_chain(count: usize) -> String {
    let nodes: String = (1..=count).map(|node| format!("n{node} [prompt=\"TASK n{node}\"]\n")).collect();
    let edges: String = (1..=count).map(|node| format!("n{node} -> ")).collect();
    format!("{nodes}start -> {edges}exit")
}
