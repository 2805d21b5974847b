//! A real Redis server on a free loopback port.

use std::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use super::{ProcessOutput, RunningProcess, wait_until};

pub struct RedisServer {
    pub port: u16,
    arguments: Vec<String>,
    data_directory: tempfile::TempDir,
    process: Option<RunningProcess>,
}

impl RedisServer {
    /// Starts `redis-server` with the extra `arguments`, such as `--appendonly yes`.
    pub fn start_server(arguments: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let arguments = arguments.split_whitespace().map(Into::into).collect();
        let mut redis = Self { port, arguments, data_directory: tempfile::tempdir().unwrap(), process: None };
        redis.restart_server();
        redis
    }

    /// Kills the server with SIGKILL and starts it again. Data survives only if `arguments` enable persistence.
    pub fn restart_server(&mut self) {
        self.process = None;
        assert!(
            Command::new("redis-server").arg("--version").output().is_ok(),
            "these tests need redis-server, which `tests/run` installs"
        );
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string()]).args(&self.arguments);
        self.process = Some(RunningProcess::start_command(command.current_dir(&self.data_directory)));
        wait_until("Redis to listen", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn get_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn run_redis_cli(&self, arguments: &[&str]) -> String {
        let output = Command::new("redis-cli").args(["-p", &self.port.to_string()]).args(arguments).output().unwrap();
        ProcessOutput::from(output).assert_exit_code(0).stdout
    }
}
