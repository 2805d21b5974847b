use forkcast_core::SandboxSettings;
use forkcast_tools::{
    Secrets, ToolOutput, Toolbox,
    workspace::{SnapshotStore, build_git_ceiling_env},
};
use serde_json::json;

use super::*;

async fn run_shell(tools: &Toolbox, command: &str) -> ToolOutput {
    tools.call_tool("shell", &json!({"command": command}).to_string()).await
}

fn create_toolbox(workspace: &Path, hidden: &[&Path]) -> Toolbox {
    let hidden = hidden.iter().map(|path| path.to_path_buf()).collect();
    Toolbox::new(workspace, hidden, SandboxSettings::default(), Secrets::default())
}

#[tokio::test]
async fn shell_writes_only_in_the_workspace_and_its_temporary_directory() {
    let project = create_directory_with_files(&[("work/a", ""), ("sibling/file", "theirs")]);
    let (sibling, tools) = (project.path().join("sibling"), create_toolbox(&project.path().join("work"), &[]));
    let before = checksum_directory(&sibling);
    for command in [
        "echo x > ../sibling/file",
        "touch ../sibling/new",
        "rm ../sibling/file",
        "mv ../sibling/file .",
        "ln -s ../sibling link; echo x > link/file",
        "ln ../sibling/file hard && echo x > hard",
    ] {
        assert!(run_shell(&tools, command).await.is_error, "{command}");
    }
    assert_eq!(checksum_directory(&sibling), before);
    assert!(!run_shell(&tools, "mkdir b && echo kept > b/c && cp b/c $TMPDIR/c 2> /dev/null").await.is_error);
    let output = run_shell(&tools, "cat $TMPDIR/c; echo $PWD/b ${PWD}shop $TMPDIR/c >&2").await;
    let workshop = project.path().canonicalize().unwrap().join("workshop");
    assert_eq!(output.text, format!("kept\n[stderr]\n./b {} $TMPDIR/c\n[exit code 0]", workshop.display()));
}

#[tokio::test]
async fn writable_setting_grants_additional_paths() {
    let (workspace, extra) = (create_directory_with_files(&[]), create_directory_with_files(&[]));
    let settings = SandboxSettings { writable: vec![extra.path().to_owned()], ..Default::default() };
    let tools = Toolbox::new(workspace.path(), vec![], settings, Secrets::default());
    run_shell(&tools, &format!("echo granted > {}/file", extra.path().display())).await;
    assert_eq!(read_file(extra.path(), "file"), "granted\n");
}

#[tokio::test]
async fn keys_are_unreadable() {
    let key = "sk-0123456789";
    let variables = [("LAB", key), ("COPY", "Bearer sk-0123456789"), ("GH_TOKEN", "other"), ("NPM_TOKEN", "passed")];
    if rerun_with_env(&variables) {
        return;
    }
    let workspace = create_directory_with_files(&[("notes", key)]);
    let settings = SandboxSettings { pass_env: vec!["NPM_TOKEN".into(), "LAB".into()], ..Default::default() };
    let tools = Toolbox::new(workspace.path(), vec![], settings, Secrets::new(["LAB"]));
    assert_eq!(run_shell(&tools, "echo $LAB$COPY$GH_TOKEN$NPM_TOKEN").await.text, "passed\n[exit code 0]");
    let output = run_shell(&tools, &format!("LC_ALL=C wc -c /proc/{}/environ", std::process::id())).await;
    assert!(output.is_error && output.text.contains("Permission denied"), "{output:?}");
    assert_eq!(tools.call_tool("read_file", r#"{"file_path": "notes"}"#).await.text, "1 | [redacted]\n");
}

#[tokio::test]
async fn hidden_paths_inside_the_workspace_are_masked() {
    let hidden = [".forkcast/jobs/1/journal", "logs/journal", "cases.jsonl", ".env", "app/.env"];
    let workspace = create_directory_with_files(&hidden.map(|path| (path, "private\n")));
    let root = workspace.path();
    write_files(root, &[(".env.example", "template\n")]);
    let tools = create_toolbox(root, &[&root.join("logs"), &root.join("cases.jsonl"), &root.join(".forkcast/jobs/1")]);
    let output = run_shell(&tools, &format!("cat {}", hidden.join(" "))).await;
    assert!(!output.text.contains("private") && output.text.contains("exit code 1"), "{output:?}");
    let output = run_shell(&tools, "cat .env cases.jsonl app/.env .env.example && ls -A logs .forkcast").await;
    assert_eq!(output.text, "template\n.forkcast:\n\nlogs:\n[exit code 0]");
    let before = checksum_directory(root);
    for command in ["echo x > .env", "echo x > logs/new", "rm cases.jsonl", "rm -rf .forkcast", "mv logs moved"] {
        assert!(run_shell(&tools, command).await.is_error, "{command}");
    }
    assert_eq!(checksum_directory(root), before);
}

#[tokio::test]
async fn twin_can_commit_but_cannot_access_the_rest_of_its_job() {
    let project =
        create_directory_with_files(&[("code", "old\n"), (".env", "private"), (".forkcast/jobs/1/journal", "private")]);
    let job = project.path().join(".forkcast/jobs/1");
    let store = SnapshotStore::new(job.join("store"));
    let tree = store.take_snapshot(project.path(), &[]).await.unwrap().tree;
    let (twin, sibling) = (job.join("twins/a"), job.join("twins/b"));
    store.checkout_tree(&tree, &twin).await.unwrap();
    store.checkout_tree(&tree, &sibling).await.unwrap();
    let tools = create_toolbox(&twin, &[&job]).with_env(build_git_ceiling_env(&twin));

    let output = run_shell(&tools, "echo new > code && git commit -qam change && git show HEAD~:code").await;
    assert_eq!(output.text, "old\n[exit code 0]");
    assert_eq!(read_file(&twin, "code"), "new\n");
    for command in ["cat ../../journal", "cat ../b/code", "echo x > ../b/code", "echo x > ../../../../../code"] {
        assert!(run_shell(&tools, command).await.is_error, "{command}");
    }
    assert!(!run_shell(&tools, "cat ../../../../../.env").await.text.contains("private"));
    assert_eq!(tools.call_tool("glob", r#"{"pattern": "*"}"#).await.text, "code\n");
}

#[tokio::test]
async fn background_processes_end_with_the_call_and_slow_commands_time_out() {
    let workspace = create_directory_with_files(&[]);
    let tools = create_toolbox(workspace.path(), &[]);
    assert!(!run_shell(&tools, "sleep 100 & echo $! > pid").await.is_error);
    let pid = wait_for_pid(workspace.path()).await;
    wait_until("the child's end", || !is_running(&pid)).await;
    let output = tools.call_tool("shell", r#"{"command": "sleep 100", "timeout_ms": 50}"#).await;
    assert!(output.is_error && output.text.starts_with("[timed out after 50 ms"), "{output:?}");
}
