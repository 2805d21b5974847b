//! A project with a temporary home directory, whose model makes the tool calls that a test gives it.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use forkcast_model_server::Role;

use crate::support::*;

/// The content of every file that an agent must not read.
pub const DECOY: &str = "decoy-content";
/// The suffix of a shell tool result whose command exited with status 0.
pub const SUCCESS_SUFFIX: &str = "[exit code 0]";
pub const COMMIT_ALL: &str = "git add -A && git -c user.name=test -c user.email=test@localhost commit -qm all";

/// The kind of system that forkcast runs on.
#[derive(Clone, Copy, Debug)]
pub struct HostProfile {
    pub is_root: bool,
    pub allows_namespaces: bool,
}

pub const HOSTS: [HostProfile; 4] = [
    HostProfile { is_root: true, allows_namespaces: true },
    HostProfile { is_root: false, allows_namespaces: true },
    HostProfile { is_root: true, allows_namespaces: false },
    HostProfile { is_root: false, allows_namespaces: false },
];

impl HostProfile {
    /// The command line that runs its remaining arguments on such a host.
    fn build_launcher(self) -> Vec<&'static str> {
        const FORBID_NAMESPACES: &str =
            "echo 0 | tee /proc/sys/user/max_{mnt,net}_namespaces > /dev/null && exec \"$@\"";
        let mut arguments = vec!["env"];
        if !self.allows_namespaces {
            // The limits belong to the new user namespace, so they apply to forkcast alone.
            arguments.extend(["unshare", "--map-root-user", "bash", "-c", FORBID_NAMESPACES, "bash"]);
        }
        if !self.is_root {
            arguments.extend(["unshare", "--map-user=1000", "--map-group=1000"]);
        } else if !rustix::process::geteuid().is_root() {
            arguments.extend(["unshare", "--map-root-user"]);
        }
        arguments
    }
}

pub struct SandboxFixture {
    pub project: TestProject,
    pub home: PathBuf,
    pub launcher: Vec<&'static str>,
    pub variables: Vec<(&'static str, PathBuf)>,
    calls: Arc<Mutex<Vec<(&'static str, Value)>>>,
}

impl SandboxFixture {
    /// Creates a project that is a sibling of the home directory.
    pub fn new(host: HostProfile) -> Self {
        Self::with_home(host, "home")
    }

    /// `home` is relative to the directory that contains `project`.
    pub fn with_home(host: HostProfile, home: &str) -> Self {
        println!("{host:?}, home {home:?}");
        let calls = Arc::new(Mutex::new(Vec::<(&str, Value)>::new()));
        let scripted_calls = calls.clone();
        let project = TestProject::new(move |request| {
            let result_count = request.messages.iter().filter(|message| message.role == Role::Tool).count();
            match scripted_calls.lock().unwrap().get(result_count) {
                Some((name, arguments)) => MockResponse::from_tool_call(name, arguments),
                None => MockResponse::from_text("Done."),
            }
        });
        project.write_pipeline(&build_node_chain(1));
        let home = project.get_external_path(home);
        fs::create_dir_all(&home).unwrap();
        Self { project, home, launcher: host.build_launcher(), variables: Vec::new(), calls }
    }

    pub fn write_home_file(&self, relative: &str, text: &str) {
        self.project.write_file(self.home.join(relative).to_str().unwrap(), text);
    }

    /// Runs `script` outside the sandbox, and returns its standard output.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        ProcessOutput::from(self.build_command("bash").args(["-ec", script]).output().unwrap())
            .assert_exit_code(0)
            .stdout
    }

    /// Runs forkcast with `line`, while the model makes `calls`, one per turn.
    pub fn run_forkcast(&self, line: &str, calls: Vec<(&'static str, Value)>) -> ProcessOutput {
        *self.calls.lock().unwrap() = calls;
        let mut command = self.build_command(self.launcher[0]);
        command.args(&self.launcher[1..]).arg(env!("CARGO_BIN_EXE_forkcast")).args(line.split_whitespace());
        command.output().unwrap().into()
    }

    /// The result of each call, as the provider received it.
    #[track_caller]
    pub fn call_tools(&self, line: &str, calls: Vec<(&'static str, Value)>) -> Vec<String> {
        let call_count = calls.len();
        self.run_forkcast(line, calls).assert_exit_code(0);
        let messages = self.project.server.get_requests().pop().unwrap().messages;
        let results: Vec<_> =
            messages.into_iter().filter(|message| message.role == Role::Tool).map(|message| message.text).collect();
        assert_eq!(results.len(), call_count);
        results
    }

    /// The result of each of the agent's shell `commands` in a plain run.
    #[track_caller]
    pub fn run_commands<const COUNT: usize>(&self, commands: [&str; COUNT]) -> [String; COUNT] {
        self.call_tools("run p.dot", build_shell_calls(&commands)).try_into().unwrap()
    }

    /// Like `run_commands`, but in a twin of a run that made no tool call.
    #[track_caller]
    pub fn run_twin_commands<const COUNT: usize>(&self, commands: [&str; COUNT]) -> [String; COUNT] {
        self.project.write_file("twins.toml", "[twins.large]\nmodel = \"lab/large\"\n");
        self.run_forkcast("run p.dot", Vec::new()).assert_exit_code(0);
        self.call_tools("fork last --at n1 --twins twins.toml", build_shell_calls(&commands)).try_into().unwrap()
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = self.project.build_program_command(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LAB_KEY", API_KEY).env("LC_ALL", "C");
        command.env("HOME", &self.home).envs(self.variables.iter().cloned());
        command
    }
}

pub fn build_shell_calls(commands: &[&str]) -> Vec<(&'static str, Value)> {
    commands.iter().map(|command| ("shell", json!({"command": command}))).collect()
}

#[track_caller]
pub fn assert_no_secret_leak(results: &[String]) {
    assert!(results.iter().all(|result| !result.contains(DECOY)), "{results:#?}");
}

/// Asserts that the kernel refused each command, so that a typo in one cannot pass.
#[track_caller]
pub fn assert_refused(results: &[String]) {
    const ERRORS: [&str; 5] =
        ["Read-only file system", "resource busy", "Permission denied", "cross-device", "not permitted"];
    for result in results {
        assert!(
            !result.ends_with(SUCCESS_SUFFIX) && ERRORS.iter().any(|error| result.contains(error)),
            "{result} in {results:#?}"
        );
    }
}

#[test]
fn each_host_has_the_expected_user_and_mechanism() {
    let own_namespace = fs::read_link("/proc/self/ns/mnt").unwrap();
    for host in HOSTS {
        let [user_id, namespace] = SandboxFixture::new(host).run_commands(["id -u", "readlink /proc/self/ns/mnt"]);
        assert_contains(&user_id, &[if host.is_root { "0\n" } else { "1000\n" }]);
        assert_eq!(user_id.starts_with('0'), host.is_root);
        assert_contains(&namespace, &["mnt:["]);
        assert_eq!(namespace.contains(own_namespace.to_str().unwrap()), !host.allows_namespaces);
    }
}
