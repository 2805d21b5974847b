use forkcast_core::SandboxSettings;
use forkcast_tools::{Secrets, Toolbox};
use serde_json::{Value, json};

use super::*;

async fn call_tool(workspace: &Path, name: &'static str, arguments: Value) -> Result<String, String> {
    let tools = Toolbox::new(workspace, vec![workspace.join("cases")], SandboxSettings::default(), Secrets::default());
    // Spawned, to show that the future is `Send`.
    let output = tokio::spawn(async move { tools.call_tool(name, &arguments.to_string()).await }).await.unwrap();
    if output.is_error { Err(output.text) } else { Ok(output.text) }
}

#[tokio::test]
async fn writes_edits_and_reads_in_pages() {
    let workspace = create_directory_with_files(&[]);
    let root = workspace.path();
    let written =
        call_tool(root, "write_file", json!({"file_path": root.join("a/b"), "content": "one\ntwo\ntwo\n"})).await;
    assert_eq!(written.unwrap(), "Wrote 12 bytes to a/b");
    let edit = |all| json!({"file_path": "a/b", "old_string": "two", "new_string": "2", "replace_all": all});
    assert!(call_tool(root, "edit_file", edit(false)).await.unwrap_err().contains("occurs 2 times"));
    call_tool(root, "edit_file", edit(true)).await.unwrap();
    assert_eq!(read_file(root, "a/b"), "one\n2\n2\n");
    let page = call_tool(root, "read_file", json!({"file_path": "a/b", "offset": 2, "limit": 1})).await;
    assert_eq!(page.unwrap(), "2 | 2\n[3 lines in all; continue with offset 3]");
}

#[tokio::test]
async fn bom_and_crlf_are_hidden_on_read_and_preserved_on_edit() {
    let workspace = create_directory_with_files(&[("a", "\u{feff}one\r\ntwo\r\n")]);
    let root = workspace.path();
    assert_eq!(call_tool(root, "read_file", json!({"file_path": "a"})).await.unwrap(), "1 | one\n2 | two\n");
    call_tool(root, "edit_file", json!({"file_path": "a", "old_string": "one\ntwo", "new_string": "1\n2"}))
        .await
        .unwrap();
    assert_eq!(read_file(root, "a"), "\u{feff}1\r\n2\r\n");

    write_files(root, &[("mixed", "a\nb\nc\r\nd\n")]);
    call_tool(root, "edit_file", json!({"file_path": "mixed", "old_string": "c\nd", "new_string": "3\n4"}))
        .await
        .unwrap();
    assert_eq!(read_file(root, "mixed"), "a\nb\n3\r\n4\n");
}

#[tokio::test]
async fn nothing_outside_or_hidden_is_read_or_written() {
    let private = ["outside/file", "work/cases/c1", "work/.env", "work/app/.env", "work/.forkcast/jobs/1/journal"];
    let project = create_directory_with_files(&private.map(|path| (path, "private")));
    let root = &project.path().join("work");
    run_script(
        root,
        "ln -s ../outside out; ln -s ../outside/new dangling; ln -s .env keys; ln -s cases c; ln -s loop loop",
    );
    let before = checksum_directory(project.path());
    let absolute = project.path().join("outside/file");
    let outside = ["../outside/file", absolute.to_str().unwrap(), "out/file", "out/new", "new/../../outside/file"];
    let hidden = ["dangling", "loop", "keys", "c/c1", "cases/new", ".env", "app/.env", ".forkcast/jobs/1/journal"];
    for path in outside.into_iter().chain(hidden) {
        let arguments = json!({"file_path": path, "content": "x", "old_string": "private", "new_string": "x"});
        for tool in ["read_file", "write_file", "edit_file"] {
            assert!(call_tool(root, tool, arguments.clone()).await.is_err(), "{tool} {path}");
        }
        assert!(call_tool(root, "grep", json!({"pattern": "p", "path": path})).await.is_err(), "{path}");
    }
    assert_eq!(call_tool(root, "grep", json!({"pattern": "private"})).await.unwrap(), "[no lines match]");
    assert_eq!(call_tool(root, "glob", json!({"pattern": "*/*"})).await.unwrap(), "[no files match]");
    assert_eq!(checksum_directory(project.path()), before);
}

#[tokio::test]
async fn searches_are_sorted_and_skip_ignored_files() {
    let files =
        [("src/b.rs", "x\nHit"), ("src/a.rs", "hit"), ("z.txt", "hit"), ("src/made.rs", "hit"), ("bin", "hit\0")];
    let workspace = create_directory_with_files(&files);
    let root = workspace.path();
    write_files(root, &[(".gitignore", "made.rs")]);
    for arguments in
        [json!({"pattern": "**/*.rs"}), json!({"pattern": "./src/*"}), json!({"pattern": "*", "path": "src"})]
    {
        assert_eq!(call_tool(root, "glob", arguments).await.unwrap(), "src/a.rs\nsrc/b.rs\n");
    }
    assert_eq!(call_tool(root, "grep", json!({"pattern": "hit"})).await.unwrap(), "src/a.rs:1:hit\nz.txt:1:hit\n");
    let narrowed = json!({"pattern": "hit", "glob_filter": "*.rs", "case_insensitive": true});
    assert_eq!(call_tool(root, "grep", narrowed).await.unwrap(), "src/a.rs:1:hit\nsrc/b.rs:2:Hit\n");
    assert!(
        call_tool(root, "grep", json!({"pattern": "hit", "max_results": 1}))
            .await
            .unwrap()
            .contains("more lines match")
    );
}

#[tokio::test]
async fn invalid_calls_return_descriptive_errors() {
    let workspace = create_directory_with_files(&[("binary", "\0"), ("folder/a", "")]);
    run_script(workspace.path(), "mkfifo pipe");
    for (tool, arguments, expected) in [
        ("read_file", json!({}), "missing field `file_path`"),
        ("read_file", json!({"file_path": "binary"}), "binary file"),
        ("read_file", json!({"file_path": "pipe"}), "not a regular file"),
        ("read_file", json!({"file_path": "folder"}), "not a regular file"),
        ("grep", json!({"pattern": "("}), "Invalid pattern"),
        ("shell", json!("ls"), "Invalid arguments"),
        ("fly", json!({}), "no tool named `fly`"),
    ] {
        let error = call_tool(workspace.path(), tool, arguments).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
