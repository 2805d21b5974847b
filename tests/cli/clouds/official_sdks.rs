//! Compares forkcast's requests to the clouds with those of the official SDKs.

use super::{gateway::GatewayRequest, *};

/// The headers that select or authorize an API. The rest identify the client.
#[rustfmt::skip]
const COMPARED_HEADERS: [&str; 7] = [
    "anthropic-version", "api-key", "authorization", "content-type", "x-amz-security-token", "x-api-key", "x-goog-api-key",
];

/// Returns the parts of `request` that both clients must send alike.
fn summarize_request(request: &GatewayRequest) -> Value {
    let mut summary = json!({"path": request.path, "body": serde_json::from_str::<Value>(&request.body).unwrap()});
    for name in COMPARED_HEADERS {
        // A signature depends on the time, so the script recomputes it instead. Its scope is compared here.
        let value = request.headers.get(name).map(|value| match value.split_once(", SignedHeaders") {
            Some((credential, _)) => credential.replace(&request.headers["x-amz-date"][..8], "DATE"),
            None => value.clone(),
        });
        summary[name] = value.into();
    }
    summary
}

#[test]
#[ignore = "needs the official SDKs: set FORKCAST_SDK"]
fn urls_headers_and_bodies_equal_those_of_the_official_sdks() {
    let (project, gateway) = create_cloud_project();
    write_google_credentials(&project, &gateway);
    let url = &*gateway.url;
    let anthropic_url = format!("{url}/anthropic");
    let openai_url = format!("{url}/openai/v1");
    let azure = [("AZURE_OPENAI_ENDPOINT", url), ("AZURE_OPENAI_API_KEY", "azure-key-1")];
    let aws = [
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("AWS_SECRET_ACCESS_KEY", "aws-secret-1"),
        ("AWS_SESSION_TOKEN", "aws-session-1"),
    ];
    let aws_bearer = [("AWS_REGION", "eu-west-1"), ("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key-1")];
    let google = [("GOOGLE_CLOUD_PROJECT", "shop"), ("GOOGLE_CLOUD_LOCATION", "us-east5")];
    let profile_arn = "bedrock/arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-sonnet-5-5";
    let cases: [(&str, &str, &[_], &[_]); 13] = [
        ("azure_v1", "azure/production", &azure, &[]),
        ("azure_responses", "azure/gpt-6.1-terra", &azure, &[("OPENAI_API_VERSION", "2025-04-01-preview")]),
        ("azure_chat", "azure/gpt-4.1", &azure, &[("OPENAI_API_VERSION", "2024-10-21")]),
        (
            "azure_chat",
            "azure/gpt-4.1",
            &azure,
            &[("OPENAI_API_VERSION", "2024-10-21"), ("AZURE_OPENAI_AD_TOKEN", "entra-1")],
        ),
        (
            "foundry",
            "azure/claude-sonnet-5-5",
            &[("ANTHROPIC_FOUNDRY_API_KEY", "foundry-key-1")],
            &[("ANTHROPIC_FOUNDRY_BASE_URL", &*anthropic_url)],
        ),
        ("bedrock_runtime", "bedrock/global.anthropic.claude-sonnet-5-5", &aws, &[("ANTHROPIC_BEDROCK_BASE_URL", url)]),
        ("bedrock_runtime", profile_arn, &aws, &[("ANTHROPIC_BEDROCK_BASE_URL", url)]),
        (
            "bedrock_runtime",
            "bedrock/global.anthropic.claude-sonnet-5-5",
            &aws_bearer,
            &[("ANTHROPIC_BEDROCK_BASE_URL", url)],
        ),
        (
            "bedrock_mantle",
            "bedrock/anthropic.claude-sonnet-5-5",
            &aws,
            &[("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", &*anthropic_url)],
        ),
        ("bedrock_openai", "bedrock/openai.gpt-6.1-terra", &aws, &[("AWS_BEDROCK_BASE_URL", &*openai_url)]),
        ("bedrock_openai", "bedrock/openai.gpt-6.1-terra", &aws_bearer, &[("AWS_BEDROCK_BASE_URL", &*openai_url)]),
        ("vertex_claude", "vertex/claude-sonnet-5-5", &google, &[("ANTHROPIC_VERTEX_BASE_URL", url)]),
        ("vertex_gemini", "vertex/gemini-3.8-flash", &google, &[("GOOGLE_VERTEX_BASE_URL", url)]),
    ];
    let mut requests = Vec::new();
    let mut script_input = Vec::new();
    for (client, model, credentials, addresses) in cases {
        gateway.state.lock().unwrap().token_count = 0;
        let variables = [credentials, addresses].concat();
        run_with_variables(&project, &format!("doctor --model {model}"), &variables)
            .assert_exit_code(0)
            .assert_output_contains(&["tool round trip"]);
        let request = gateway.take_requests().pop().unwrap();
        let name = model.split_once('/').unwrap().1;
        script_input.push(json!({"client": client, "model": name, "variables": variables, "request": request}));
        requests.push(request);
    }

    project.write_file("cases.json", &json!(script_input).to_string());
    let mut script = build_python_command(&project, "send_with_sdks.py");
    script.arg(project.get_path("cases.json")).arg(url);
    let output = ProcessOutput::from(script.output().unwrap()).assert_exit_code(0);
    assert_eq!(output.stdout.trim(), "verified 4 signatures");
    let sdk_requests = gateway.take_requests();
    assert_eq!(sdk_requests.len(), requests.len());
    let mut differences = String::new();
    for (actual, expected) in requests.iter().map(summarize_request).zip(sdk_requests.iter().map(summarize_request)) {
        if actual != expected {
            differences += &format!("forkcast: {actual}\nSDK:      {expected}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}
