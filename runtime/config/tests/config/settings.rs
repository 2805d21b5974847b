use std::time::Duration;

use forkcast_config::{InputError, Settings};

use crate::{assert_error_contains, create_temp_dir_with_files};

fn load_settings_layers(layers: &[&str]) -> Result<Settings, InputError> {
    let mut settings = Settings::default();
    for text in layers {
        let directory = create_temp_dir_with_files(&[("forkcast.toml", text), ("critic.md", "Be strict.")]);
        settings.merge_file(&directory.path().join("forkcast.toml"))?;
    }
    Ok(settings)
}

#[test]
fn project_settings_override_user_settings() {
    let user = r#"
        model = "lab/large"
        temperature = 1
        budget = { cost = 5, tokens = "2M" }
        sandbox.allow_unsandboxed = true
        providers.lab = { base_url = "https://lab.example/v1", api_key_env = "LAB_KEY" }
        prices."lab/small" = { input = 1, output = 2.5 }
    "#;
    let project = r#"
        model = "lab/small"
        budget = { cost = 1, run.time = 90 }
        providers.lab = { api = "anthropic", base_url = "http://127.0.0.1:8080", timeout = "2m" }
        roles.critic = { system = "@critic.md", model = "lab/large" }
        mcp.files = { command = ["serve"], timeout = 30, env.API_KEY = "$MY_KEY" }
    "#;
    let settings = load_settings_layers(&[user, project]).unwrap();
    assert_eq!((settings.defaults.model.as_deref(), settings.defaults.temperature), (Some("lab/small"), Some(1.0)));
    assert_eq!((settings.budget.cost_usd, settings.budget.tokens), (Some(1.0), Some(2_000_000)));
    assert_eq!(settings.run_budget.time, Some(Duration::from_secs(90)));
    assert_eq!(settings.providers["lab"].api_key_env, None, "a key must not follow to another file's URL");
    assert_eq!(settings.prices["lab/small"].output, 2.5);
    assert_eq!(settings.roles["critic"].system.as_deref(), Some("Be strict."));
    assert!(settings.sandbox.allow_unsandboxed);
    assert_eq!(serde_json::from_str::<Settings>(&serde_json::to_string(&settings).unwrap()).unwrap(), settings);
}

#[test]
fn unknown_key_error_has_line_and_suggestion() {
    let error = load_settings_layers(&["model = \"a/b\"\n\n[providers.lab]\nbase_ulr = \"x\"\n"]).unwrap_err();
    for part in ["unknown key `base_ulr`; did you mean `base_url`?", "forkcast.toml:4:1", "4 | base_ulr = \"x\""] {
        assert_error_contains(&error, part);
    }
}

#[test]
fn literal_secret_is_rejected_and_not_echoed() {
    for text in [
        "providers.lab.api_key = \"hunter-2\"",
        "providers.lab.api_key_env = \"hunter-2\"",
        "providers.lab.api_key_env = \"gsk_hunter2Xq7LmN4pR8sT1vW5\"",
        "providers.lab.base_url = \"https://hunter-2@lab.example\"",
        "providers.lab.base_url = \"https://me:hunter-2@lab.example\"",
        "providers.lab.base_url = \"https://lab.example?key=hunter-2\"",
        "mcp.files = { command = [\"serve\"], env.GITHUB_TOKEN = \"hunter-2\" }",
        "api_key = \"hunter-2",
    ] {
        let error = load_settings_layers(&[text]).unwrap_err().to_string();
        assert!(error.contains("forkcast.toml:1") && !error.contains("hunter"), "{error}");
    }
}

#[test]
fn invalid_settings_are_rejected() {
    for (text, expected) in [
        ("temperature = nan", "a number from 0 to 2"),
        ("on_length = \"acept\"", "did you mean `accept`?"),
        ("budget.cost = -1", "not a cost"),
        ("budget.cost = inf", "not a cost"),
        ("budget.run.tokens = -5", "not a count of tokens"),
        ("prices.\"a/b\" = { input = 1 }", "missing field `output`"),
        ("providers.a.api = \"openai\"", "openai-chat"),
        ("providers.a.command = \"claude -p\"", "a list of a program"),
        ("providers.a.base_url = \"localhost:8080\"", "starts with http://"),
        ("providers.a.timeout = 0", "longer than 0"),
        ("mcp.a = {}", "needs one of `command`, `url`"),
        (&format!("model = {}", "[".repeat(9999)), "not valid TOML"),
    ] {
        assert_error_contains(load_settings_layers(&[text]).unwrap_err(), expected);
    }
}
