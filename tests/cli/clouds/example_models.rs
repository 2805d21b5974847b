//! The models that the manual, the examples and messages name exist, and the examples run on them.

use std::{collections::BTreeSet, fs, path::PathBuf};

use forkcast_pipeline::EXAMPLE_MODELS;
use regex::Regex;

use super::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const VENDOR_MODELS: [&str; 3] = ["anthropic/claude-sonnet-5-5", "openai/gpt-6.1-terra", "gemini/gemini-3.8-flash"];

/// Runs `line` with the project's model server as each vendor's API, asserts that it succeeds, and returns its result.
fn run_on_vendors(project: &TestProject, line: &str) -> Value {
    let base_url = project.server.get_base_url();
    let url_variables = ["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST"];
    let mut variables = Vec::from(url_variables.map(|name| (name, &*base_url)));
    variables.extend(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, API_KEY)));
    run_with_variables(project, &format!("{line} --json"), &variables).assert_exit_code(0).parse_json()
}

fn list_files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(_) if path.ends_with("tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| list_files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Returns what users can read of the file at `path`: in Rust source, neither the unit tests nor the comments.
fn read_user_facing_text(path: &Path) -> String {
    let text = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    if path.extension().is_none_or(|extension| extension != "rs") {
        return text;
    }
    // The command line's doc comments are its help text.
    let has_help_text = path.starts_with(Path::new(ROOT).join("bins/forkcast"));
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    lines.filter(|line| has_help_text || !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

#[test]
fn every_hosted_model_that_users_read_of_is_an_example_model_with_a_price() {
    let providers = "anthropic|azure|bedrock|deepseek|gemini|groq|mistral|openai|openrouter|vertex|xai";
    // A model's name has a digit, unlike a path or the prefix of a family such as `openai/gpt-…`.
    let model_pattern =
        Regex::new(&format!(r#"(?:^|[\s"'`=(])((?:{providers})/[a-z][\w./-]*-[\w.-]*\d(?:[\w.-]*\w)?)"#)).unwrap();
    let attribute_pattern = Regex::new(r#"model"?\s*[:=]\s*"?((?:claude|gpt|gemini)-[\w.-]+)"#).unwrap();
    let roots = ["README.md", "docs", "actors", "bins", "runtime"];
    let mut unknown_names = BTreeSet::new();
    let mut mention_count = 0;
    for path in roots.iter().flat_map(|root| list_files(Path::new(ROOT).join(root))) {
        let text = read_user_facing_text(&path);
        for found in model_pattern.captures_iter(&text).chain(attribute_pattern.captures_iter(&text)) {
            mention_count += 1;
            if !EXAMPLE_MODELS.iter().any(|model| *model == &found[1] || model.ends_with(&format!("/{}", &found[1]))) {
                unknown_names.insert(format!("{} in {}", &found[1], path.display()));
            }
        }
    }
    assert!(mention_count > 2 * EXAMPLE_MODELS.len(), "only {mention_count} model names were found");
    assert!(unknown_names.is_empty(), "not in EXAMPLE_MODELS: {unknown_names:#?}");

    let project = TestProject::new(echo_request);
    let report = run_with_variables(&project, &format!("prices --json {}", EXAMPLE_MODELS.join(" ")), &[]).parse_json();
    for model in report["models"].as_array().unwrap() {
        assert!(model["tiers"][0]["output"].as_f64() > Some(0.0), "{model}");
    }
}

#[test]
#[ignore = "needs genai-prices and litellm: set FORKCAST_SDK"]
fn no_example_model_is_marked_as_retired() {
    let project = TestProject::new(echo_request);
    let retired_models = ["anthropic/claude-sonnet-4-5", "openai/gpt-5", "gemini/gemini-2.0-flash"];
    let mut script = build_python_command(&project, "list_retired_models.py");
    let output = ProcessOutput::from(script.args(EXAMPLE_MODELS).args(retired_models).output().unwrap());
    assert_eq!(Vec::from_iter(output.assert_exit_code(0).stdout.lines()), retired_models);
}

#[test]
fn the_starter_project_runs_on_each_vendors_model_with_none_of_the_toys_settings() {
    let project = TestProject::new(|_| MockResponse::from_text("Returns within 30 days.").with_reasoning("Be brief."));
    fs::remove_file(project.get_path("forkcast.toml")).unwrap();
    project.run_cli("init").assert_exit_code(0);
    for model in VENDOR_MODELS {
        run_on_vendors(&project, &format!("run pipeline.dot --model {model}"));
        let result = run_on_vendors(&project, &format!("fork last --at write --twins twins.toml --model {model}"));
        assert!(result["usage"]["cost_usd"].as_f64() > Some(0.0), "{result}");
    }
    assert_eq!(project.server.get_stats().rejected, 0);
    for request in project.server.get_requests() {
        assert!(!request.body.contains("temperature") && request.max_output_tokens == Some(16_384), "{}", request.body);
    }
}

#[test]
fn the_other_examples_run_on_hosted_models_with_no_request_refused() {
    let project = TestProject::new(|request| match request.system.starts_with("You play") {
        true => MockResponse::from_text("[END]"),
        false => MockResponse::from_text(
            r#"{"score": 1, "approved": true, "outcome": "success", "preferred_label": "cards"}"#,
        ),
    });
    project.run_shell(&format!("cp -R '{ROOT}/docs/examples/support-bots' '{ROOT}/docs/examples/diagrams' ."));
    // The model server has no native Ollama API.
    project.append_file("forkcast.toml", "[providers.ollama]\napi = 'openai-chat'\n");
    let lines = [
        "fork support-bots/conversations.jsonl --twins support-bots/twins.toml",
        "experiment diagrams/diagram.dot --cases diagrams/cases/cases.jsonl --twins diagrams/twins.toml",
        "demo",
    ];
    for (line, model) in lines.into_iter().zip(VENDOR_MODELS) {
        let result = run_on_vendors(&project, &format!("{line} --model {model}"));
        assert!(result["usage"]["cost_usd"].as_f64() > Some(0.0), "{result}");
    }
    assert_eq!(project.server.get_stats().rejected, 0);
}
