use std::collections::BTreeMap;

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use forkcast_core::McpServerSettings;
use forkcast_tools::{McpClient, McpError, Secrets, ToolOutput};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::*;

/// A server with two pages of tools. It never answers notifications, or calls of `slow`.
fn handle_request(request: &Value) -> Option<Value> {
    let parameters = &request["params"];
    let tool = |name: &str| json!({"name": name, "inputSchema": {"type": "object"}});
    let text = |text: &Value, failed: bool| json!({"content": [{"type": "text", "text": text}], "isError": failed});
    let result = match (request["method"].as_str()?, parameters["name"].as_str()) {
        ("initialize", _) => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "test", "version": "1"},
        }),
        ("tools/list", _) if parameters["cursor"] == "2" => json!({"tools": [tool("say_it"), tool(&"x".repeat(70))]}),
        ("tools/list", _) => json!({"tools": [tool("slow"), tool("say.it")], "nextCursor": "2"}),
        ("tools/call", Some("say.it")) => text(&parameters["arguments"]["text"], false),
        ("tools/call", Some("say_it")) => text(&json!("refused"), true),
        _ => return None,
    };
    Some(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
}

/// The same tools in version 2026-07-28 alone, where each request names the version.
fn handle_request_without_handshake(request: &Value) -> Option<Value> {
    if request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] != "2026-07-28" {
        let error = json!({"code": -32601, "message": "only 2026-07-28 is spoken here"});
        return Some(json!({"jsonrpc": "2.0", "id": request.get("id")?, "error": error}));
    }
    let discovered = json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}});
    let mut result =
        if request["method"] == "server/discover" { discovered } else { handle_request(request)?["result"].take() };
    (result["resultType"], result["ttlMs"], result["cacheScope"]) = (json!("complete"), json!(0), json!("private"));
    Some(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
}

/// Serves `handler` on a loopback port, and returns a script that relays its stdio to that port.
async fn start_relay(handler: fn(&Value) -> Option<Value>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let (input, mut output) = listener.accept().await.unwrap().0.into_split();
            let mut lines = BufReader::new(input).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                if let Some(reply) = handler(&serde_json::from_str(&line).unwrap()) {
                    output.write_all(format!("{reply}\n").as_bytes()).await.unwrap();
                }
            }
        }
    });
    format!("exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&3 & cat >&3")
}

async fn connect_to_server(server: McpServerSettings, cwd: &Path) -> Result<McpClient, McpError> {
    let (servers, cwd) = (BTreeMap::from([("lab".to_owned(), server)]), cwd.to_owned());
    tokio::spawn(async move { McpClient::connect_servers(&servers, &cwd, &Secrets::new(["LAB"])).await }).await.unwrap()
}

fn build_script_server(script: &str) -> McpServerSettings {
    McpServerSettings { command: Some(["bash", "-c", script].map(String::from).into()), ..Default::default() }
}

async fn assert_tools_work(mcp: &McpClient) {
    let names: Vec<_> = mcp.list_tool_specs().iter().map(|spec| spec.name.to_string()).collect();
    assert_eq!(names, ["lab__say_it", "lab__say_it_2", "lab__slow", &format!("lab__{}", "x".repeat(59))]);
    assert_eq!(mcp.list_tool_specs()[0].parameters, json!({"type": "object"}));
    let output = mcp.call_tool("lab__say_it", r#"{"text": "olá token-0123456789"}"#).await.unwrap();
    assert_eq!(output, ToolOutput { text: "olá [redacted]".into(), ..ToolOutput::default() });
    assert_eq!(
        mcp.call_tool("lab__say_it_2", "").await.unwrap(),
        ToolOutput { text: "refused".into(), is_error: true, ..ToolOutput::default() }
    );
    assert!(mcp.call_tool("lab__say_it", "[").await.unwrap().text.starts_with("Invalid arguments"));
}

#[tokio::test]
async fn works_over_stdio_and_terminates_the_server_on_drop() {
    if rerun_with_env(&[("LAB", "sk-0123456789"), ("MINE", "token-0123456789")]) {
        return;
    }
    let relay = start_relay(handle_request).await;
    let mut server = build_script_server(&format!(
        "echo $LAB$TOKEN > seen; sleep 100 & echo $! > pid; {relay}; sleep 0.2; : > saved"
    ));
    server.env.insert("TOKEN".into(), "$MINE".into());
    server.timeout = Some(Duration::from_secs(3));
    let cwd = create_directory_with_files(&[]);
    let mcp = connect_to_server(server, cwd.path()).await.unwrap();
    assert_tools_work(&mcp).await;
    assert_eq!(read_file(cwd.path(), "seen"), "token-0123456789\n");

    assert!(mcp.call_tool("lab__slow", "{}").await.unwrap().text.contains("`timeout` of 3s"));
    drop(mcp);
    let pid = wait_for_pid(cwd.path()).await;
    wait_until("the server's end", || !is_running(&pid)).await;
    assert!(cwd.path().join("saved").exists(), "it had no time to end by itself");
}

#[tokio::test]
async fn exited_server_is_restarted() {
    let cwd = create_directory_with_files(&[]);
    let mcp = connect_to_server(
        build_script_server(&format!("echo $$ > pid; {}", start_relay(handle_request).await)),
        cwd.path(),
    )
    .await
    .unwrap();
    let end = async { run_script(cwd.path(), &format!("kill -KILL -- -{}", wait_for_pid(cwd.path()).await)) };
    let (interrupted_call, _) = tokio::join!(mcp.call_tool("lab__slow", "{}"), end);
    assert!(matches!(interrupted_call, Err(McpError::Unavailable { .. })), "{interrupted_call:?}");
    assert_eq!(mcp.call_tool("lab__say_it", r#"{"text": "back"}"#).await.unwrap().text, "back");
}

#[tokio::test]
async fn connects_to_a_server_without_a_handshake() {
    let mcp =
        connect_to_server(build_script_server(&start_relay(handle_request_without_handshake).await), Path::new("."))
            .await
            .unwrap();
    assert_eq!(mcp.call_tool("lab__say_it", r#"{"text": "new"}"#).await.unwrap().text, "new");
}

#[tokio::test]
async fn works_over_http_with_a_token() {
    if rerun_with_env(&[("MINE", "token-0123456789"), ("NO_PROXY", "127.0.0.1")]) {
        return;
    }
    let handle = async |headers: HeaderMap, Json(request): Json<Value>| {
        if headers.get("authorization").is_none_or(|value| value != "Bearer token-0123456789") {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        handle_request(&request).map_or(StatusCode::ACCEPTED.into_response(), |reply| Json(reply).into_response())
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server =
        McpServerSettings { url: Some(format!("http://{}/", listener.local_addr().unwrap())), ..Default::default() };
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", axum::routing::post(handle))).into_future());

    let error = connect_to_server(server.clone(), Path::new(".")).await.err().unwrap().to_string();
    assert!(error.contains("401") && !error.contains("rmcp::"), "{error}");
    let build_header_server =
        |value: &str| McpServerSettings { headers: [("Authorization".into(), value.into())].into(), ..server.clone() };
    let header_server = build_header_server("Bearer $MINE");
    assert!(header_server.list_key_variables().eq(["MINE"]));
    assert_tools_work(&connect_to_server(header_server, Path::new(".")).await.unwrap()).await;
    let error = connect_to_server(build_header_server("$NOT_SET"), Path::new(".")).await.err().unwrap().to_string();
    assert!(error.contains("Authorization") && error.contains("NOT_SET"), "{error}");
    let server = McpServerSettings { bearer_token_env: Some("MINE".into()), ..server };
    assert_tools_work(&connect_to_server(server, Path::new(".")).await.unwrap()).await;
}

#[tokio::test]
async fn unavailable_server_error_includes_the_cause() {
    for (server, expected) in [
        (McpServerSettings::default(), "give either a `command`"),
        (build_script_server("echo no such module >&2"), "no such module"),
        (
            McpServerSettings { timeout: Some(Duration::from_millis(50)), ..build_script_server("sleep 100") },
            "`timeout` of 50ms",
        ),
        (
            McpServerSettings { env: [("A".into(), "$NOT_SET".into())].into(), ..build_script_server(":") },
            "NOT_SET is not set",
        ),
    ] {
        let error = connect_to_server(server, Path::new(".")).await.err().unwrap().to_string();
        assert!(error.contains(expected) && error.contains("[mcp.lab]"), "{error}");
    }
}
