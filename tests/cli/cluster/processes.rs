//! Starts a real Redis server, and workers that share only that server with the job.

use std::{net::TcpListener, process::Command};

use crate::support::{redis::RedisServer, *};

pub const WORKER_KEY: &str = "sk-worker-0c7e41b9d2a85f63";

/// Starts Redis with TLS, and returns it with its TLS address. The CA certificate is `ca.pem`, next to the project
/// directory.
pub fn start_tls_redis(project: &TestProject, arguments: &str) -> (RedisServer, String) {
    let directory = project.get_external_path("").display().to_string();
    project.run_shell(&format!(
        "cd {directory}; new='openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
        $new -subj /CN=authority -keyout ca.key -out ca.pem
        $new -subj /CN=broker -keyout tls.key -out tls.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let redis = RedisServer::start_server(&format!(
        "--tls-port {port} --tls-cert-file {directory}/tls.pem --tls-key-file {directory}/tls.key --tls-auth-clients no \
         {arguments}"
    ));
    (redis, format!("127.0.0.1:{port}"))
}

/// Builds a `worker` command that runs in a separate directory and uses the project's model server with the key in
/// `WORKER_KEY`.
pub fn build_worker_command(project: &TestProject, arguments: &str) -> Command {
    let worker_directory = project.get_external_path("worker");
    if !worker_directory.exists() {
        std::fs::create_dir(&worker_directory).unwrap();
        let settings = project.read_file("forkcast.toml").replace("LAB_KEY", "WORKER_KEY");
        std::fs::write(worker_directory.join("forkcast.toml"), settings).unwrap();
    }
    let mut command = project.build_command(&format!("worker --scratch scratch {arguments}"));
    command.current_dir(worker_directory).env("WORKER_KEY", WORKER_KEY);
    command
}

/// Spawns `command`, and returns once the worker prints that it is serving.
pub fn spawn_worker_command(command: &mut Command) -> RunningProcess {
    let mut worker = RunningProcess::start_command(command);
    wait_until("a worker to start", || {
        assert!(worker.get_child().try_wait().unwrap().is_none(), "{:?}", worker.read_output());
        worker.read_output()[0].contains("serves")
    });
    worker
}

pub fn start_worker(project: &TestProject, redis: &RedisServer, arguments: &str) -> RunningProcess {
    spawn_worker_command(&mut build_worker_command(project, &format!("--broker {} {arguments}", redis.get_url())))
}

pub fn wait_for_stderr(process: &RunningProcess, substring: &str) {
    wait_until(substring, || process.read_output()[1].contains(substring));
}

pub fn assert_queues_are_empty(redis: &RedisServer) {
    for key in redis.run_redis_cli(&["keys", "forkcast:queue:*"]).split_whitespace() {
        assert_eq!(redis.run_redis_cli(&["xlen", key]).trim(), "0", "{key}");
        assert_eq!(redis.run_redis_cli(&["xpending", key, "workers"]).lines().next(), Some("0"), "{key}");
    }
    assert_eq!(redis.run_redis_cli(&["keys", "forkcast:parcel:*"]).trim(), "");
}

/// Returns the PIDs of the children of `parent` whose command line matches `pattern`.
pub fn find_child_pids(parent: &mut RunningProcess, pattern: &str) -> Vec<String> {
    let parent = parent.get_child().id().to_string();
    let output = Command::new("pgrep").args(["-P", &parent, "-f", pattern]).output().unwrap();
    ProcessOutput::from(output).stdout.split_whitespace().map(Into::into).collect()
}

pub fn is_alive(pid: &str) -> bool {
    let state = ProcessOutput::from(Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap()).stdout;
    !state.trim().is_empty() && !state.trim().starts_with('Z')
}
