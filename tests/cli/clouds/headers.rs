//! A provider's `headers` and `extra_body`.

use super::*;

const TEAM_ID: &str = "team-7f3a91c2";
const GATEWAY_KEY: &str = "gw-51d0e6b4a8";

#[test]
fn headers_and_extra_fields_are_sent_and_header_secrets_are_redacted() {
    let project = TestProject::new(|request| match request.index {
        0 => MockResponse::from_text(format!("{:?}", request.headers)),
        _ => MockResponse::from_error(401, json!({"error": {"message": format!("{:?}", request.headers)}})),
    });
    let table = "[providers.anthropic]\nheaders = { x-team = 'id=$TEAM_ID', X-Tier = 'gold' }\n\
                 extra_body = { top_k = 20, metadata = { user_id = 'a', plan = 'b' } }\n\
                 [roles.writer]\nextra_body = { metadata = { user_id = 'c' } }\n";
    project.append_file("forkcast.toml", table);
    project.write_pipeline(&format!("node [tools=none, role=writer]\n{}", build_node_chain(2)));
    let custom_headers =
        format!("anthropic-workspace-id: wrkspc_1\r\nx-tier: free\nx-gateway-key: Bearer {GATEWAY_KEY}\n");
    let base_url = project.server.get_base_url();
    let variables = [
        ("TEAM_ID", TEAM_ID),
        ("ANTHROPIC_API_KEY", "sk-ant-multi-workspace-5f2d8c1e"),
        ("ANTHROPIC_BASE_URL", &base_url),
        ("ANTHROPIC_CUSTOM_HEADERS", &custom_headers),
    ];
    let line = "run p.dot --model anthropic/claude-haiku-4-5";
    run_with_variables(&project, line, &variables[1..])
        .assert_exit_code(2)
        .assert_output_contains(&["x-team", "TEAM_ID"]);
    let output = run_with_variables(&project, line, &variables).assert_exit_code(3);

    let request = &project.server.get_requests()[0];
    assert_eq!(request.rejection, None);
    assert_eq!(request.headers["x-team"], format!("id={TEAM_ID}"));
    assert_eq!(request.headers["x-tier"], "gold");
    assert_eq!(request.headers["anthropic-workspace-id"], "wrkspc_1");
    // The current version has no `top_k`.
    assert_eq!(request.headers["anthropic-version"], "2023-06-01");
    let body: Value = serde_json::from_str(&request.body).unwrap();
    assert_eq!(body["top_k"], 20);
    assert_eq!(body["metadata"], json!({"user_id": "c", "plan": "b"}));
    for secret in [TEAM_ID, GATEWAY_KEY] {
        assert_not_disclosed(&project, &output, secret);
    }
    run_with_variables(&project, line, &variables[..3]).assert_output_contains(&["anthropic-workspace-id is required"]);
}

#[test]
fn a_request_past_the_context_window_never_reaches_a_server_that_truncates() {
    let project = TestProject::new(echo_request);
    let table = format!("[providers.local]\nbase_url = '{}'\ncontext_window = 4096\n", project.server.get_base_url());
    project.append_file("forkcast.toml", &table);
    project.write_pipeline(&format!("a [tools=none, prompt=\"{}\"]; start -> a -> exit", "word ".repeat(9000)));
    let output = project.run_cli("run p.dot --model local/truncating").assert_output_contains(&["context_window"]);
    assert_ne!(output.code, 0);
    assert_eq!(project.server.get_requests().len(), 0);
}

#[test]
fn invalid_provider_tables_are_refused_without_quoting_a_secret() {
    let project = TestProject::new(echo_request);
    for (table, expected) in [
        (format!("[providers.openai]\nheaders = {{ Authorization = 'Bearer {GATEWAY_KEY}' }}"), "`$NAME`"),
        (format!("[mcp.a]\nurl = 'http://127.0.0.1'\nheaders = {{ x-api-key = '{GATEWAY_KEY}' }}"), "`$NAME`"),
        ("[mcp.a]\ncommand = ['a']\nheaders = { a = 'b' }".into(), "no effect without `url`"),
        ("[providers.openai]\nextra_body = [1]".into(), "a table"),
        ("[providers.openai]\nregion = 'eu'".into(), "`bedrock` or `vertex`"),
        ("[providers.openai]\ntoken_command = ['a']\napi_key_env = 'A'".into(), "token_command"),
        ("[models.small]\ntemperature = 1".into(), "lab/small"),
    ] {
        let output = project.write_file("forkcast.toml", &table).run_cli("validate forkcast.toml");
        let output = output.assert_exit_code(2).assert_output_contains(&[expected]);
        assert!(!output.stderr.contains(GATEWAY_KEY), "{}", output.stderr);
    }
}
