//! The crate against real processes, the real sandbox and real git.

mod adopt;
mod files;
mod mcp;
#[cfg(target_os = "linux")]
mod sandbox;
mod shell;
mod snapshots;

use std::{fs, path::Path, process::Command, time::Duration};

use tempfile::TempDir;

fn create_directory_with_files(files: &[(&str, &str)]) -> TempDir {
    let directory = TempDir::new().unwrap();
    write_files(directory.path(), files);
    directory
}

fn write_files(root: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
}

fn read_file(root: &Path, path: &str) -> String {
    fs::read_to_string(root.join(path)).unwrap()
}

/// Runs `script` in `directory` without the developer's git configuration, and asserts that it succeeds.
fn run_script(directory: &Path, script: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-ec", script]).current_dir(directory).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    let output = command.env("GIT_CONFIG_NOSYSTEM", "1").env("LC_ALL", "C").output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

const COMMIT_ALL: &str = "git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm all";

/// Every path with a checksum of its content.
fn checksum_directory(directory: &Path) -> String {
    run_script(directory, "find . | sort; find . -type f -exec cksum {} + | sort")
}

async fn wait_until(description: &str, condition: impl Fn() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("timed out waiting for {description}");
}

/// Waits for a script to write a process id to the file `pid`.
async fn wait_for_pid(directory: &Path) -> String {
    wait_until("a pid", || fs::read_to_string(directory.join("pid")).is_ok_and(|pid| pid.ends_with('\n'))).await;
    read_file(directory, "pid").trim().to_owned()
}

fn is_running(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    !state.is_empty() && !state.contains(&b'Z')
}

/// Returns a command that reruns this test in a child process, or `None` if this is that process.
fn build_rerun_command() -> Option<Command> {
    std::env::var_os("IS_RERUN").is_none().then(|| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]).env("IS_RERUN", "1");
        command
    })
}

/// Reruns this test in a child process with `variables`, asserts that it passes and returns true. Returns false in that
/// child.
fn rerun_with_env(variables: &[(&str, &str)]) -> bool {
    let Some(mut command) = build_rerun_command() else { return false };
    let report = String::from_utf8(command.envs(variables.iter().copied()).output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
    true
}
