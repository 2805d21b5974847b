//! The price list, providers' own cost figures, and models with no price.

use super::*;

const TWINS: &str = "repeats = 2\n[twins.first]\n[twins.second]\n[scores.any]\nmatches = '.'\n";

/// A Chat Completions reply of 100 input and 10 output tokens, for which the provider reports `cost_usd`.
fn answer_with_cost(cost_usd: f64) -> MockResponse {
    let choice = json!({"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "cost": cost_usd});
    MockResponse::from_raw(200, "application/json", json!({"choices": [choice], "usage": usage}).to_string())
}

fn build_price_list(input_rate: f64) -> String {
    let model =
        json!({"id": "new", "match": {"equals": "new"}, "prices": {"input_mtok": input_rate, "output_mtok": 30}});
    json!([{"id": "openai", "name": "OpenAI", "api_pattern": "openai", "models": [model]}]).to_string()
}

#[track_caller]
fn assert_usd(actual: &Value, expected: f64) {
    assert!((actual.as_f64().unwrap() - expected).abs() < 1e-9, "{actual} is not {expected}");
}

#[test]
fn the_built_in_list_has_a_date_and_prices_every_built_in_provider() {
    let project = TestProject::new(echo_request);
    let listed =
        "openai/gpt-6.1-terra deepseek/deepseek-v4-pro groq/openai/gpt-oss-120b mistral/mistral-large-4 xai/grok-4.7";
    let line = format!("prices --json {listed} ollama/qwen3 ollama/gpt-oss:120b-cloud ollama/glm-5:cloud");
    let report = run_with_variables(&project, &line, &[]).assert_exit_code(0).parse_json();
    assert!(report["date"].as_str().unwrap() >= "2027-01-07");
    let models = report["models"].as_array().unwrap();
    let expected_tiers = json!([
        {"min_input_tokens": 0, "input": 1.0, "output": 5.0},
        {"min_input_tokens": 272_001, "input": 2.0, "output": 7.5},
    ]);
    assert_eq!(models[0]["tiers"], expected_tiers);
    assert!(models[..5].iter().all(|model| model["tiers"][0]["input"].as_f64() > Some(0.0)), "{report}");
    assert_eq!(models[5]["tiers"][0]["output"], 0.0);
    assert!(models[6..].iter().all(|model| model["tiers"].is_null()), "{report}");
    run_with_variables(&project, "prices ollama/qwen3", &[("OLLAMA_HOST", "https://ollama.com")])
        .assert_output_contains(&["Price list: 20", "the price of `ollama/qwen3` is unknown"]);
}

#[test]
fn a_refreshed_list_is_used_and_does_not_reprice_a_paused_comparison() {
    let project = TestProject::new(|_| answer_with_usage("Done.", 100, 0, 10));
    let gateway = MockGateway::start_server(project.server.get_base_url());
    let base_url = project.server.get_base_url();
    let variables = [("OPENAI_API_KEY", API_KEY), ("OPENAI_BASE_URL", &base_url)];
    let refresh_list = |list: String| {
        gateway.state.lock().unwrap().price_list = list;
        run_with_variables(&project, &format!("prices openai/new --refresh --url {}/prices", gateway.url), &[])
    };
    refresh_list(build_price_list(7.0)).assert_exit_code(0).assert_output_contains(&["downloaded", " 7 "]);
    for invalid_list in ["<html>", "[]"] {
        refresh_list(invalid_list.into()).assert_exit_code(2).assert_output_contains(&["not a price list"]);
    }

    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(1)));
    project.write_file("twins.toml", &TWINS.replace("[twins.second]", "[twins.second]\nsystem = 'Be brief.'"));
    project.write_file("cases.csv", "id\none\n");
    let line = "experiment p.dot --cases cases.csv --twins twins.toml --model openai/new --budget-turns 1";
    run_with_variables(&project, line, &variables).assert_exit_code(3);
    refresh_list(build_price_list(70.0)).assert_exit_code(0);
    let result = run_with_variables(&project, "resume last --budget-turns 9 --json", &variables)
        .assert_exit_code(0)
        .parse_json();
    assert_usd(&result["usage"]["cost_usd"], 0.001 + 3.0 * 0.0073);
    assert_eq!(result["runs"].as_array().unwrap().len(), 4);
    for run in result["runs"].as_array().unwrap() {
        assert_usd(&run["usage"]["cost_usd"], 0.001);
    }

    project.write_file("../home/.config/forkcast/prices.json", "{");
    let line = "run p.dot --json --model openai/gpt-5.4";
    let result = run_with_variables(&project, line, &variables).assert_exit_code(0).parse_json();
    assert_contains(result["notes"].as_str().unwrap(), &["prices.json", "built-in price list", "prices --refresh"]);
}

#[test]
fn the_job_pays_the_providers_figure_and_identical_twins_cost_the_same() {
    let project = TestProject::new(|request| answer_with_cost(0.001 * (request.index + 1) as f64));
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(1)));
    project.write_file("twins.toml", TWINS).write_file("cases.csv", "id\none\n");
    let result = project.run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    let request_count = project.server.get_requests().len();
    assert_usd(&result["usage"]["cost_usd"], 0.001 * (1..=request_count).sum::<usize>() as f64);
    for run in result["runs"].as_array().unwrap() {
        assert_usd(&run["usage"]["cost_usd"], 0.000_12);
    }
}

#[test]
fn a_figure_above_the_listed_price_raises_later_reservations_and_the_cap_holds() {
    let project = TestProject::new(|_| answer_with_cost(0.3));
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(9)));
    let result = project.run_json("run p.dot --budget-cost 1", 3);
    assert_usd(&result["usage"]["cost_usd"], 0.9);
    assert_contains(result["notes"].as_str().unwrap(), &["more than their price allowed"]);
}

#[test]
fn the_default_cap_bounds_a_model_with_no_price_and_reports_no_cost() {
    // 16,000 output tokens count as $1.20.
    let project =
        TestProject::new(|request| answer_with_usage("Done.", 10, 0, request.max_output_tokens.unwrap().min(16_000)));
    project.write_pipeline(&format!("node [tools=none, fidelity=truncate]\n{}", build_node_chain(25)));
    let result = project.run_json("run p.dot --model lab/unpriced", 3);
    assert_eq!(project.server.get_requests().len(), 21);
    assert_eq!(result["usage"]["cost_usd"], Value::Null);
    assert_contains(
        result["notes"].as_str().unwrap(),
        &["cap of 25 USD", "assumes $15", "$75", "[prices.\"lab/unpriced\"]"],
    );
    assert_eq!(project.run_json("resume last --budget-cost 50", 0)["usage"]["cost_usd"], Value::Null);

    project.append_file("forkcast.toml", "[prices.'lab/free']\ninput = 0\noutput = 0\n");
    assert_eq!(project.run_json("run p.dot --model lab/free", 0)["usage"]["cost_usd"], 0.0);
}
