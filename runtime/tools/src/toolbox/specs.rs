//! What the model is told about each tool. This text is part of every agent request.

use forkcast_core::ToolSpec;
use serde_json::{Value, json};

pub fn list_tool_specs() -> Vec<ToolSpec> {
    let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let file_path = field("string", "Relative to the workspace");
    vec![
        build_spec(
            "read_file",
            "Read a text file. Each line is shown as `NUMBER | text`.",
            &["file_path"],
            json!({
                "file_path": file_path,
                "offset": field("integer", "The first line to show, counted from 1"),
                "limit": field("integer", "How many lines to show (default 2000)"),
            }),
        ),
        build_spec(
            "write_file",
            "Create or replace a file, and any missing folders above it.",
            &["file_path", "content"],
            json!({"file_path": file_path, "content": field("string", "The whole file")}),
        ),
        build_spec(
            "edit_file",
            "Replace exact text in a file. The text must occur once, unless replace_all is set.",
            &["file_path", "old_string", "new_string"],
            json!({
                "file_path": file_path,
                "old_string": field("string", "The text as it stands, without line numbers"),
                "new_string": field("string", "The text to put in its place"),
                "replace_all": field("boolean", "Replace every occurrence"),
            }),
        ),
        build_spec(
            "glob",
            "List the files whose paths match a pattern, except those that git ignores.",
            &["pattern"],
            json!({
                "pattern": field("string", "Such as `src/**/*.rs`. Without a slash it matches names at any depth"),
                "path": field("string", "The folder to search (default: the workspace)"),
            }),
        ),
        build_spec(
            "grep",
            "Find the lines that match a regular expression, except in files that git ignores.",
            &["pattern"],
            json!({
                "pattern": field("string", "A regular expression"),
                "path": field("string", "The file or folder to search (default: the workspace)"),
                "glob_filter": field("string", "Search only files that match, such as `*.py`"),
                "case_insensitive": field("boolean", "Ignore letter case"),
                "max_results": field("integer", "Default 100"),
            }),
        ),
        build_spec(
            "shell",
            "Run a bash command in the workspace. It can write there and in $TMPDIR, but not in /tmp. \
             Each call is a new shell, and background processes end with the call.",
            &["command"],
            json!({
                "command": field("string", "The command"),
                "timeout_ms": field(
                    "integer",
                    &format!("Default {}, at most {}", super::DEFAULT_TIMEOUT_MS, super::MAX_TIMEOUT_MS),
                ),
            }),
        ),
    ]
}

fn build_spec(name: &str, description: &str, required: &[&str], properties: Value) -> ToolSpec {
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    ToolSpec { name: name.into(), description: description.into(), parameters }
}
