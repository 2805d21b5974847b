use super::*;

const PLAN_PROMPTS: &str = "plan --prompt good.md --prompt bad.md --cases cases.csv --expected label";

#[test]
fn the_plan_leads_with_the_expected_cost_and_the_detectable_difference() {
    let project = create_project(classify_number);
    let text = project.run_cli(PLAN_PROMPTS).assert_exit_code(0).stdout;
    let positions =
        ["expected  about $", "cap       $25.00", "detects   a difference", "worst case"].map(|part| text.find(part));
    assert!(positions[0].is_some() && positions.is_sorted(), "{text}");
    let expected = &project.run_json(PLAN_PROMPTS, 0)["expected"];
    assert_eq!([&expected["turns"], &expected["output_tokens"]], [16, 32]);
    let cost_usd = (expected["input_tokens"].as_f64().unwrap() + 2.0 * 32.0) / 1e6;
    assert!((expected["cost_usd"].as_f64().unwrap() - cost_usd).abs() < 1e-12, "{expected}");

    project.write_file("cases.csv", &build_cases(5));
    project.run_cli(PLAN_PROMPTS).assert_output_contains(&["no result of 5 cases can be significant"]);
    assert_eq!(project.server.get_stats().requests, 0);
}

#[test]
fn the_expected_cost_includes_one_long_case_among_many_short_ones() {
    let project = create_project(classify_number);
    project.write_file("cases.csv", &format!("{}{}0,even\n", build_cases(401), "word ".repeat(20_000)));
    let input_tokens = project.run_json(PLAN_PROMPTS, 0)["expected"]["input_tokens"].as_u64().unwrap();
    // Each of the two twins reads the 20,000 words once.
    assert!((40_000..80_000).contains(&input_tokens), "{input_tokens}");
}

#[test]
fn a_pilot_measures_the_cost_and_is_reused() {
    let project = create_project(classify_number);
    project.write_file("cases.csv", &build_cases(30));
    let (plan, requests) = run_with_requests(&project, &format!("{PLAN_PROMPTS} --pilot 10"));
    assert_eq!([requests.len() as u64, plan["expected"]["turns"].as_u64().unwrap()], [20, 60]);
    assert!(requests.iter().any(|request| request.get_last_text().contains(" of 2")), "the sample is the file's start");

    let (result, requests) =
        run_with_requests(&project, &format!("{COMPARE_PROMPTS} --reuse {}", plan["pilot"]["job"].as_str().unwrap()));
    assert_eq!(requests.len(), 40);
    let real_cost = result["usage"]["cost_usd"].as_f64().unwrap() + plan["pilot"]["cost_usd"].as_f64().unwrap();
    let [low, estimate, high] = ["low", "cost_usd", "high"].map(|field| plan["expected"][field].as_f64().unwrap());
    assert!(
        (low..=high).contains(&real_cost) && (estimate / real_cost - 1.0).abs() < 0.05,
        "{real_cost} {}",
        plan["expected"]
    );
}

#[test]
fn a_pilot_accounts_for_a_long_case_outside_its_sample() {
    let project = create_project(classify_number);
    let cases = format!("number,label\n{}{},even\n", "2,even\n".repeat(200), "2".repeat(80_000));
    project.write_file("cases.csv", &cases);
    for case_count in [2, 5] {
        let expected = &project.run_json(&format!("{PLAN_PROMPTS} --pilot {case_count}"), 0)["expected"];
        // The long case alone has 20,000 tokens for each of the two twins.
        assert!((35_000..70_000).contains(&expected["input_tokens"].as_u64().unwrap()), "{expected}");
        assert_eq!(expected["turns"], 402);
    }
}

#[test]
fn a_job_at_its_cap_says_what_finishing_should_cost() {
    let project = create_project(classify_number);
    let paused = project.run_json(&format!("{COMPARE_PROMPTS} --budget-turns 6"), 3);
    let total_tokens = &project.run_json("resume last --budget-turns 16", 0)["usage"]["total_tokens"];
    assert_contains(
        paused["notes"].as_str().unwrap(),
        &["10 turns more", &format!("{total_tokens} tokens and 16 turns in all")],
    );
}

#[test]
#[ignore = "needs FORKCAST_DATA and FORKCAST_LLAMA_SERVER"]
fn expected_input_tokens_are_near_the_count_of_llama_cpp() {
    let server = crate::public_data::LlamaServer::start_server();
    let project = TestProject::new(echo_request);
    let provider = format!("[providers.llama]\nbase_url = \"http://127.0.0.1:{}/v1\"\n", server.port);
    project.write_file("forkcast.toml", &format!("max_output_tokens = 1\non_length = \"accept\"\n{provider}"));
    let data_directory = std::path::PathBuf::from(std::env::var_os("FORKCAST_DATA").expect("FORKCAST_DATA is set"));
    let queries = std::fs::read_to_string(data_directory.join("intents/test.csv")).unwrap();
    project.write_file("queries.csv", &Vec::from_iter(queries.lines().take(5)).join("\n"));
    project.write_file("p.md", "$text");
    let texts = [
        &include_str!("mod.rs")[..800],
        r#"[{"id": 48213907, "price": 17.25, "sku": "9f3a61c07be24d5"}, {"id": 1150, "price": 3.5, "sku": "07d1e"}]"#,
        "我的银行卡还没有收到，已经等了一个多星期了。请问什么时候可以送到？",
        "Моя банковская карта до сих пор не пришла. Когда её доставят?",
        "Meine Bankkarte ist immer noch nicht angekommen. Wann wird sie geliefert?",
    ];
    let mut files = vec!["queries.csv".to_owned()];
    for (index, text) in texts.iter().enumerate() {
        files.push(format!("{index}.jsonl"));
        project.write_file(&format!("{index}.jsonl"), &json!({"text": text}).to_string());
    }
    for file in files {
        let arguments = format!("--prompt p.md --model llama/smol --cases {file}");
        let estimate = project.run_json(&format!("plan {arguments}"), 0)["expected"]["input_tokens"].as_f64().unwrap();
        let count = project.run_json(&format!("experiment {arguments}"), 0)["usage"]["input_tokens"].as_f64().unwrap();
        println!("{file}: estimated {estimate}, counted {count}");
        assert!(estimate.max(count) / estimate.min(count) <= 1.5, "{file}");
    }
}
