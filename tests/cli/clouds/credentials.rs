//! Each built-in provider's URL and credentials, and tokens that expire.

use super::*;

/// Prints another token each time that it runs.
const TOKEN_SCRIPT: &str = "echo \"$*\" >> ../calls; echo issued-token-$(wc -l < ../calls)";

#[test]
fn each_provider_gets_its_path_and_key_header() {
    let (project, gateway) = create_cloud_project();
    let url = &gateway.url;
    let tables = format!(
        "[providers.bedrock]\nbase_url = '{url}'\n\
         [providers.vertex]\nbase_url = '{url}'\nproject = 'shop'\napi_key_env = 'LAB_KEY'\n\
         [providers.gateway]\nbase_url = '{url}/v1'\napi_key_env = 'LAB_KEY'\n\
         [providers.deployment]\nbase_url = '{url}/openai/deployments/d?api-version=2024-10-21'\napi_key_env = 'LAB_KEY'\n"
    );
    project.append_file("forkcast.toml", &tables);
    let v1_url = format!("{url}/v1");
    let mut variables = vec![("AZURE_OPENAI_ENDPOINT", &**url), ("GROQ_BASE_URL", url), ("DEEPSEEK_BASE_URL", url)];
    variables.extend(["OPENAI_BASE_URL", "MISTRAL_BASE_URL", "XAI_BASE_URL"].map(|name| (name, &*v1_url)));
    let key_variables = "AZURE_OPENAI_API_KEY AWS_BEARER_TOKEN_BEDROCK DEEPSEEK_API_KEY GROQ_API_KEY MISTRAL_API_KEY \
                         OPENAI_API_KEY XAI_API_KEY";
    variables.extend(key_variables.split(' ').map(|name| (name, API_KEY)));
    let cases = [
        ("azure/production", "/openai/v1/responses", "api-key"),
        ("azure/DeepSeek-V4", "/openai/v1/chat/completions", "api-key"),
        ("azure/claude-sonnet-5-5", "/anthropic/v1/messages", "x-api-key"),
        ("bedrock/anthropic.claude-sonnet-5-5", "/anthropic/v1/messages", "authorization"),
        (
            "bedrock/us.anthropic.claude-opus-4-6-v1:0",
            "/model/us.anthropic.claude-opus-4-6-v1:0/invoke-with-response-stream",
            "authorization",
        ),
        ("bedrock/openai.gpt-6.1-terra", "/openai/v1/responses", "authorization"),
        ("bedrock/qwen.qwen3-32b", "/v1/chat/completions", "authorization"),
        (
            "vertex/gemini-3.8-flash",
            "/v1beta1/projects/shop/locations/global/publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
            "authorization",
        ),
        (
            "vertex/claude-sonnet-5-5",
            "/v1/projects/shop/locations/global/publishers/anthropic/models/claude-sonnet-5-5:streamRawPredict",
            "authorization",
        ),
        (
            "vertex/zai-org/glm-5.2-maas",
            "/v1/projects/shop/locations/global/endpoints/openapi/chat/completions",
            "authorization",
        ),
        ("deepseek/deepseek-v4-pro", "/chat/completions", "authorization"),
        ("groq/openai/gpt-oss-120b", "/openai/v1/chat/completions", "authorization"),
        ("mistral/mistral-large-4", "/v1/chat/completions", "authorization"),
        ("xai/grok-4.7", "/v1/chat/completions", "authorization"),
        ("openai/gpt-6.1-terra", "/v1/responses", "authorization"),
        ("openai/gpt-5.4", "/v1/chat/completions", "authorization"),
        ("gateway/openai/gpt-5.6-sol", "/v1/responses", "authorization"),
        ("deployment/any", "/openai/deployments/d/chat/completions?api-version=2024-10-21", "api-key"),
    ];
    // One process, so that models of one provider must not share the wrong endpoint.
    let flags: String = cases.iter().map(|(model, ..)| format!(" --model {model}")).collect();
    let output = run_with_variables(&project, &format!("doctor{flags}"), &variables).assert_exit_code(0);
    assert_eq!(output.stdout.matches("tool round trip").count(), cases.len(), "{}", output.stdout);
    let requests = gateway.take_requests();
    for (model, path, header) in cases {
        let name = model.split_once('/').unwrap().1;
        let names_model = |text: &str| text.contains(&format!("\"model\":\"{name}\""));
        let request =
            requests.iter().find(|request| request.path == path && (path.contains(name) || names_model(&request.body)));
        let request = request.unwrap_or_else(|| panic!("no request for {model} at {path}"));
        let scheme = if header == "authorization" { "Bearer " } else { "" };
        assert_eq!(request.headers[header], format!("{scheme}{API_KEY}"), "{model}");
        assert_eq!(request.headers.contains_key("authorization"), header == "authorization", "{model}");
        assert_eq!(request.body.contains("bedrock-2023-05-31"), name.contains("opus-4-6"), "{model}");
    }
}

#[test]
fn an_expired_token_is_replaced_and_no_token_is_stored() {
    for model in ["azure/production", "vertex/gemini-3.8-flash", "gateway/small"] {
        let (project, gateway) = create_cloud_project();
        gateway.state.lock().unwrap().max_token_uses = Some(2);
        install_program(&project, "az", TOKEN_SCRIPT);
        install_program(&project, "print-token", TOKEN_SCRIPT);
        write_google_credentials(&project, &gateway);
        let table = format!("[providers.gateway]\nbase_url = '{}/v1'\ntoken_command = ['print-token']\n", gateway.url);
        project.append_file("forkcast.toml", &table);
        project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(3)));
        let url = &*gateway.url;
        let variables =
            [("AZURE_OPENAI_ENDPOINT", url), ("GOOGLE_VERTEX_BASE_URL", url), ("GOOGLE_CLOUD_PROJECT", "shop")];
        let line = format!("run p.dot --json --model {model}");
        let result = run_with_variables(&project, &line, &variables).assert_exit_code(0).parse_json();
        assert_eq!(result["usage"]["turns"], 3);
        let tokens =
            Vec::from_iter(gateway.take_requests().iter().map(|request| request.headers["authorization"].clone()));
        assert_eq!(tokens, [1, 1, 1, 2].map(|index| format!("Bearer issued-token-{index}")), "{model}");

        // The gateway now refuses every token, and quotes it in the error.
        gateway.state.lock().unwrap().max_token_uses = Some(0);
        let output =
            run_with_variables(&project, &line, &variables).assert_exit_code(3).assert_output_contains(&["expired"]);
        assert_eq!(gateway.take_requests().len(), 2);
        assert_not_disclosed(&project, &output, "issued-token");
    }
}

#[test]
fn bedrock_signs_with_the_keys_of_the_aws_cli_and_retries_an_exception_in_the_stream() {
    let (project, gateway) = create_cloud_project();
    gateway.state.lock().unwrap().bedrock_exception = Some("throttlingException");
    let keys = json!({"Version": 1, "AccessKeyId": "ASIAEXAMPLE", "SecretAccessKey": "secret-2481", "SessionToken": "session-2481"});
    install_program(&project, "aws", &format!("test \"$1 $2\" = 'configure export-credentials' && echo '{keys}'"));
    project.append_file(
        "forkcast.toml",
        &format!("[providers.bedrock]\nregion = 'eu-west-1'\nbase_url = '{}'\n", gateway.url),
    );
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(1)));
    let output =
        run_with_variables(&project, "run p.dot --json --model bedrock/global.anthropic.claude-sonnet-5-5", &[]);
    let result = output.assert_exit_code(0).parse_json();
    assert_contains(result["runs"][0]["output"].as_str().unwrap(), &["TASK n1"]);
    assert_eq!(result["usage"]["in_doubt"]["turns"], 0);
    let requests = gateway.take_requests();
    assert_eq!(requests.len(), 2);
    assert_contains(
        &requests[1].headers["authorization"],
        &["Credential=ASIAEXAMPLE/", "/eu-west-1/bedrock/aws4_request"],
    );
    assert_eq!(requests[1].headers["x-amz-security-token"], "session-2481");
}

#[test]
fn missing_cloud_settings_and_credentials_are_named_before_any_call() {
    let (project, gateway) = create_cloud_project();
    project.write_pipeline(&build_node_chain(1));
    install_program(&project, "az", "echo 'Please log in' >&2; exit 1");
    install_program(&project, "aws", "echo 'not JSON'");
    let url = &*gateway.url;
    let cases: [(&str, &[_], &str, &[&str]); 7] = [
        ("azure/m", &[], "invalid_provider_setting", &["AZURE_OPENAI_ENDPOINT"]),
        ("azure/m", &[("AZURE_OPENAI_ENDPOINT", url)], "missing_api_key", &["Please log in", "AZURE_OPENAI_API_KEY"]),
        ("bedrock/m", &[], "invalid_provider_setting", &["AWS_REGION"]),
        ("bedrock/m", &[("AWS_REGION", "EU (Ireland)")], "invalid_provider_setting", &["AWS_REGION may have only"]),
        (
            "bedrock/m",
            &[("AWS_REGION", "eu-west-1"), ("AWS_BEDROCK_BASE_URL", url)],
            "missing_api_key",
            &["AWS_ACCESS_KEY_ID"],
        ),
        ("vertex/m", &[], "invalid_provider_setting", &["GOOGLE_CLOUD_PROJECT"]),
        (
            "vertex/m",
            &[("GOOGLE_CLOUD_PROJECT", "shop"), ("GOOGLE_VERTEX_BASE_URL", url)],
            "missing_api_key",
            &["gcloud auth"],
        ),
    ];
    for (model, variables, error_code, substrings) in cases {
        let output = run_with_variables(&project, &format!("run p.dot --json --model {model}"), variables);
        assert_eq!(
            output.assert_exit_code(2).assert_output_contains(substrings).parse_json()["error_code"],
            error_code
        );
    }
    assert!(gateway.take_requests().is_empty());
}
