use forkcast_tools::{
    Secrets,
    shell::{self, MAX_OUTPUT_BYTES, Program, ShellOutput},
};

use super::*;

async fn run_shell_script(cwd: &Path, script: &str, configure: impl FnOnce(&mut shell::ShellCommand)) -> ShellOutput {
    let secrets = Secrets::default().with_values(["sk-0123456789".to_owned()]);
    let mut command = shell::ShellCommand::new(Program::Script(script.to_owned()), cwd, &secrets);
    configure(&mut command);
    shell::run_command(command).await.unwrap()
}

const START_GRANDCHILD: &str = r#"bash -c 'trap "" TERM; sleep 100 & echo $! > pid; wait' &"#;

#[tokio::test]
async fn passes_input_and_variables_and_redacts_both_streams() {
    let output =
        run_shell_script(create_directory_with_files(&[]).path(), r#"cat; echo "$TEXT" >&2; exit 3"#, |command| {
            command.stdin = Some("sk-0123456789 ".repeat(50_000).into());
            command.env = vec![("TEXT".into(), "$(date) sk-0123456789".into())];
        })
        .await;
    assert_eq!((output.exit_code, output.stderr.as_str()), (Some(3), "$(date) [redacted]\n"));
    assert!(output.stdout == "[redacted] ".repeat(50_000));
}

#[tokio::test]
async fn error_names_the_missing_program() {
    let secrets = Secrets::default();
    let command = shell::ShellCommand::new(Program::Argv(vec!["no-such-program".into()]), Path::new("."), &secrets);
    assert!(shell::run_command(command).await.unwrap_err().to_string().contains("`no-such-program`"));
}

#[tokio::test]
async fn long_output_keeps_its_first_and_last_lines() {
    let output = run_shell_script(
        create_directory_with_files(&[]).path(),
        "echo first; yes filler | head -c 21000000; echo last",
        |_| {},
    )
    .await;
    assert!(output.stdout.len() <= MAX_OUTPUT_BYTES && output.stdout.contains("bytes left out"));
    assert!(output.stdout.starts_with("first\nfiller\n") && output.stdout.ends_with("filler\nlast\n"));
}

#[tokio::test]
async fn timeout_kills_grandchildren_and_keeps_partial_output() {
    let cwd = create_directory_with_files(&[]);
    let script = format!("echo so far; {START_GRANDCHILD} wait");
    let output = run_shell_script(cwd.path(), &script, |command| command.timeout = Some(Duration::from_secs(2))).await;
    assert_eq!((output.timed_out, output.exit_code, output.stdout.as_str()), (true, None, "so far\n"));
    let pid = wait_for_pid(cwd.path()).await;
    wait_until("the grandchild's end", || !is_running(&pid)).await;
}

#[tokio::test]
async fn dropping_the_future_kills_grandchildren() {
    let cwd = create_directory_with_files(&[]);
    let script = format!("{START_GRANDCHILD} wait");
    let pid = tokio::select! {
        output = run_shell_script(cwd.path(), &script, |_| {}) => panic!("{output:?}"),
        pid = wait_for_pid(cwd.path()) => pid,
    };
    wait_until("the grandchild's end", || !is_running(&pid)).await;
}

#[tokio::test]
async fn background_child_keeps_running_without_blocking_the_call() {
    let cwd = create_directory_with_files(&[]);
    let script = "(until [ -e go ]; do sleep 0.05; done; echo late; touch done) & echo started";
    assert_eq!(run_shell_script(cwd.path(), script, |_| {}).await.stdout, "started\n");
    write_files(cwd.path(), &[("go", "")]);
    wait_until("the child's last step", || cwd.path().join("done").exists()).await;
}

#[tokio::test]
async fn children_exit_when_the_parent_process_is_killed() {
    let Some(mut parent) = build_rerun_command() else {
        run_shell_script(Path::new("."), &format!("{START_GRANDCHILD} wait"), |_| {}).await;
        return;
    };
    let cwd = create_directory_with_files(&[]);
    let mut parent = parent.current_dir(cwd.path()).stdout(std::process::Stdio::null()).spawn().unwrap();
    let pid = wait_for_pid(cwd.path()).await;
    assert!(is_running(&pid));
    parent.kill().unwrap();
    parent.wait().unwrap();
    wait_until("the grandchild's end", || !is_running(&pid)).await;
}
