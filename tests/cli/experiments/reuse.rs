use super::*;

fn count_reused_runs(result: &Value) -> usize {
    result["runs"].as_array().unwrap().iter().filter(|run| run.get("reused").is_some()).count()
}

#[test]
fn a_new_twin_makes_only_its_own_calls_in_another_directory() {
    let project = create_project(classify_number);
    let first = project.run_json(&format!("{COMPARE_PROMPTS} --logs-root cache"), 0);
    // Only the job's directory is restored, into another checkout.
    project.write_file("new.md", "Parity of $number");
    project.run_shell("mkdir ../other; cp *.md *.csv *.toml ../other; mv cache ../other/restored; rm -r .forkcast");
    let run_elsewhere = |line: &str| {
        let output = project.build_command(line).arg("--json").current_dir(project.get_external_path("other")).output();
        ProcessOutput::from(output.unwrap()).assert_exit_code(0).parse_json()
    };
    let line = format!("{COMPARE_PROMPTS} --prompt new.md");
    let second = run_elsewhere(&format!("{line} --reuse restored"));
    let new_prompts = project.get_prompts().split_off(16);
    assert!(
        new_prompts.len() == 8 && new_prompts.iter().all(|prompt| prompt.starts_with("Parity of")),
        "{new_prompts:?}"
    );
    assert_contains(
        second["notes"].as_str().unwrap(),
        &["reused 16 of 24 runs", " old", "8 runs not reused: the twin is new"],
    );
    assert_eq!(second["usage"]["turns"], 8);
    assert_eq!(second["twins"].as_array().unwrap()[..2], first["twins"].as_array().unwrap()[..]);

    project.run_shell("rm -r ../other/restored");
    run_elsewhere("verify last");
    let replayed = run_elsewhere(&format!("{line} --replay last"));
    assert_eq!(get_deterministic_fields(&replayed), get_deterministic_fields(&second));
    let third = run_elsewhere(&format!("{line} --reuse {}", second["job"].as_str().unwrap()));
    assert_eq!(third["runs"][0]["reused"], second["runs"][0]["reused"]);
    assert_eq!((&third["runs"][0]["reused"]["job"], project.server.get_stats().requests), (&first["job"], 24));
}

#[test]
fn each_change_invalidates_exactly_the_calls_that_it_affects() {
    let project = create_project(classify_number);
    project.write_file("twins.toml", "[scores.clear]\njudge = \"Clear?\"\nmodel = \"lab/large\"\n");
    let line = format!("{COMPARE_PROMPTS} --twins twins.toml");
    project.run_json(&format!("{line} --logs-root ../first"), 0);
    project.run_shell("mkdir ../clean; cp *.* ../clean");
    let second_provider = "printf '[prices.\"lab/other\"]\\ninput=1\\noutput=1\\n' >> forkcast.toml";
    // The edit, then the calls under test and the judge calls that it costs.
    for (edit, expected_counts) in [
        ("true", [0, 0]),
        (second_provider, [0, 0]),
        ("sed -i '/api_key_env/a max_concurrency = 2' forkcast.toml", [0, 0]),
        ("sed -i 's/guess/try/' bad.md", [8, 8]),
        ("sed -i 's/^3,/33,/' cases.csv", [2, 2]),
        ("sed -i '1a 99,odd' cases.csv", [2, 2]),
        ("echo 3,odd >> cases.csv", [2, 2]),
        ("sed -i 's/^3,odd/3,even/' cases.csv", [0, 2]),
        ("sed -i 's/Clear/Plain/' twins.toml", [0, 16]),
        ("sed -i '1i repeats = 2' twins.toml", [16, 16]),
        ("printf '[budget.run]\\nturns = 5\\n' >> twins.toml", [16, 16]),
        ("sed -i '1s/small/large/' forkcast.toml", [16, 16]),
        ("sed -i '1a temperature = 0.5' forkcast.toml", [16, 16]),
        ("sed -i '/api_key_env/a context_window = 99999' forkcast.toml", [16, 16]),
        ("sed -i 's/input = 10.0/input = 11.0/' forkcast.toml", [0, 16]),
    ] {
        project.run_shell(&format!("cp ../clean/* .; {edit}"));
        let (result, requests) = run_with_requests(&project, &format!("{line} --reuse ../first"));
        let judge_count = requests.iter().filter(|request| request.system.contains("You judge")).count();
        assert_eq!([requests.len() - judge_count, judge_count], expected_counts, "{edit}: {}", result["notes"]);
        assert_eq!(result["compared_runs"], result["planned_runs"], "{edit}");
    }
}

#[test]
fn an_address_from_the_environment_is_an_input() {
    let project = create_project(classify_number);
    let other_server = ModelServer::start_server(classify_number);
    for (server, flags, expected_count) in
        [(&project.server, "", 0), (&project.server, "--reuse last", 16), (&other_server, "--reuse last", 0)]
    {
        let mut command = project.build_command(&format!("{COMPARE_PROMPTS} --model openai/gpt-4o --json {flags}"));
        let output = command.env("OPENAI_API_KEY", API_KEY).env("OPENAI_BASE_URL", server.get_base_url()).output();
        assert_eq!(
            count_reused_runs(&ProcessOutput::from(output.unwrap()).assert_exit_code(0).parse_json()),
            expected_count
        );
    }
}

#[test]
fn a_header_variable_is_an_input_unless_it_is_a_credential() {
    let project = create_project(classify_number);
    project.write_file("cases.csv", &build_cases(1));
    project.append_file("forkcast.toml", "[providers.lab.headers]\nx-route = \"$ROUTE\"\nx-auth = \"$GATEWAY\"\n");
    for (route, credential, flags, expected_count) in [
        ("stable", "first-4f9a1c7e", "", 0),
        ("stable", "second-8b2d6e3a", "--reuse last", 2),
        ("canary", "second-8b2d6e3a", "--reuse last", 0),
    ] {
        let mut command = project.build_command(&format!("{COMPARE_PROMPTS} --json {flags}"));
        let output = command.env("ROUTE", route).env("GATEWAY", credential).output();
        let result = ProcessOutput::from(output.unwrap()).assert_exit_code(0).parse_json();
        assert_eq!(count_reused_runs(&result), expected_count, "{route} {credential}");
    }
}

#[test]
fn an_identical_twin_gets_its_own_runs_and_equal_cost() {
    let project = create_project(classify_number);
    let line = "experiment --prompt good.md --cases cases.csv --expected label";
    project.run_json(line, 0);
    let (result, requests) = run_with_requests(&project, &format!("{line} --prompt good.md --reuse last"));
    assert_eq!((requests.len(), count_reused_runs(&result)), (8, 8));
    let row = &result["comparison"][0];
    assert_eq!(
        json!([row["twin"], row["verdict"], row["cost_ratio"], row["cheaper"]]),
        json!(["good_2", "undecided", 1.0, false])
    );
}

#[test]
fn only_runs_that_use_files_depend_on_the_workspace() {
    let project = create_project(classify_number);
    project
        .write_file("cases.csv", &build_cases(2))
        .write_file("data.txt", "first\n")
        .write_file("prompt.txt", "Say $number");
    project.write_pipeline(
        "a [prompt=\"@prompt.txt\", tools=none]; start -> a -> copy -> exit\n\
         copy [shape=parallelogram, tool_command=\"cp data.txt copy.txt\"]",
    );
    project.write_file("plain.dot", "digraph { start -> a -> exit; a [prompt=\"Plain $number\", tools=none] }");
    let twins = "[twins.files]\n[twins.plain]\npipeline = \"plain.dot\"\n[scores.same]\ncommand = \"cmp -s data.txt copy.txt\"\n";
    project.write_file("twins.toml", twins);
    let line = "experiment p.dot --cases cases.csv --twins twins.toml";
    project.run_json(&format!("{line} --logs-root ../first"), 0);

    project.append_file("twins.toml", "[twins.large]\nmodel = \"lab/large\"\n");
    let (result, requests) = run_with_requests(&project, &format!("{line} --reuse ../first"));
    assert!(requests.len() == 2 && requests.iter().all(|request| request.model == "large"), "{}", result["notes"]);
    assert_eq!(
        list_field(&result["runs"], "scores").as_array().unwrap()[..2],
        [json!({"same": 1.0}), json!({"same": 0.0})]
    );
    project.run_shell("rm -r ../first");
    project.run_cli("show last --twin files").assert_exit_code(0).assert_output_contains(&["+first"]);

    for (file, text) in [("data.txt", "second\n"), ("prompt.txt", "Tell $number")] {
        let (result, requests) = run_with_requests(project.write_file(file, text), &format!("{line} --reuse last"));
        assert!(requests.len() == 4 && count_reused_runs(&result) == 2, "{file}: {}", result["notes"]);
    }
}

#[test]
fn conversations_keep_their_persona_and_depend_on_their_documents() {
    let persona_count = std::sync::atomic::AtomicU32::new(0);
    let project = TestProject::new(move |request| match request.get_last_text() {
        text if text.starts_with("<chat>") => MockResponse::from_text(format!(
            "Persona {}",
            persona_count.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
        )),
        _ if request.system.starts_with("You play") => MockResponse::from_text("[END]"),
        _ => MockResponse::from_text("It ships today."),
    });
    let chat = json!({"id": "c1", "messages": [{"role": "user", "content": "Where is my order?"}]});
    project
        .write_file("chats.jsonl", &chat.to_string())
        .write_file("documents/order.md", "An order ships in two days.");
    project.write_file(
        "twins.toml",
        "[[triggers]]\npattern = \"order\"\n[twins.informed]\nknowledge = [\"documents\"]\n[twins.plain]\n",
    );
    let line = "fork chats.jsonl --twins twins.toml";
    project.run_json(line, 0);
    assert_eq!(run_with_requests(&project, &format!("{line} --reuse last")).1.len(), 0);

    project.write_file("documents/order.md", "An order ships in three days.");
    let (result, requests) = run_with_requests(&project, &format!("{line} --reuse last"));
    assert_eq!((requests.len(), count_reused_runs(&result)), (2, 1));
    assert_contains(&requests[0].get_all_text(), &["three days"]);
    assert_contains(&requests[1].system, &["Persona 0"]);
}

#[test]
fn fork_last_after_a_fork_takes_its_source_and_reuses_its_runs() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(3)));
    project.write_file("twins.toml", "[twins.a]\n[twins.b]\nmodel = \"lab/large\"\n");
    project.run_json("run p.dot", 0);
    project.run_json("fork last --at n3 --twins twins.toml", 0);
    project.append_file("twins.toml", "[twins.c]\nsystem = \"Be brief.\"\n");
    assert_eq!(project.run_json("plan last --at n2 --until n2 --twins twins.toml", 0)["expected"]["turns"], 3);
    let (result, requests) = run_with_requests(&project, "fork last --at n3 --twins twins.toml --reuse last");
    assert_eq!((requests.len(), count_reused_runs(&result)), (1, 2));
    let (result, requests) = run_with_requests(&project, "fork last --at n2 --twins twins.toml --reuse last");
    assert_eq!((requests.len(), count_reused_runs(&result)), (6, 0));
}

#[test]
fn report_recompares_for_free_and_loses_no_twin_or_score() {
    let project = create_project(classify_number);
    project.run_json(COMPARE_PROMPTS, 0);
    let row = &project.run_json("report --control bad", 0)["comparison"][0];
    assert_eq!(json!([row["twin"], row["control"], row["difference"]]), json!(["good", "bad", 0.5]));
    project.run_cli("report --control best").assert_exit_code(2).assert_output_contains(&["no twin `best`"]);

    let scores = "[scores.says_even]\nmatches = \"even\"\n";
    project.write_file("twins.toml", &format!("[twins.third]\n{scores}"));
    project.run_cli("report --twins twins.toml").assert_exit_code(2).assert_output_contains(&["`third`", "--reuse"]);
    project.write_file("twins.toml", &format!("[twins.good]\ntemperature = 1\n{scores}"));
    let output = project.run_cli("report --twins twins.toml").assert_exit_code(0);
    output.assert_output_contains(&["twin `good` with other settings", "Replaced scores"]);
    let run = &project.write_file("twins.toml", scores).run_json("report --twins twins.toml", 0)["runs"][2];
    assert_eq!(json!([run["scores"], run["replaced_scores"]]), json!([{"says_even": 0.0}, {"correct": 1.0}]));
    assert_eq!(project.server.get_stats().requests, 16);
}

#[test]
fn workers_score_reused_runs_and_execute_only_new_ones() {
    let project = create_project(classify_number);
    let scores = "[scores.clear]\njudge = \"Clear?\"\n[scores.even]\ncommand = \"grep -qf pattern.txt\"\n";
    project
        .write_file("twins.toml", scores)
        .write_file("pattern.txt", "even\n")
        .write_file("cases.csv", &build_cases(2));
    let line = format!("{COMPARE_PROMPTS} --twins twins.toml --workers 2");
    let first = project.run_json(&line, 0);
    project.write_file("new.md", "Parity of $number");
    let (second, requests) = run_with_requests(&project, &format!("{line} --prompt new.md --reuse last"));
    assert_eq!((requests.len(), count_reused_runs(&second)), (2 + 2, 4));
    assert_eq!(second["twins"].as_array().unwrap()[..2], first["twins"].as_array().unwrap()[..]);
    assert_eq!(second["twins"][2]["scores"], first["twins"][0]["scores"]);
}

#[test]
fn a_programs_runs_are_reused_until_its_files_or_its_command_change() {
    const PROGRAM: &str = "curl -sS \"$OPENAI_BASE_URL/chat/completions\" -H \"Authorization: Bearer $OPENAI_API_KEY\" \
        -H 'Content-Type: application/json' \
        -d '{\"model\": \"small\", \"messages\": [{\"role\": \"user\", \"content\": \"Parity of '$1'\"}]}' > reply.json\n";
    let project = create_project(classify_number);
    let provider = format!(
        "[providers.openai]\napi = \"openai-chat\"\nbase_url = \"{}\"\napi_key_env = \"LAB_KEY\"\n",
        project.server.get_base_url()
    );
    project
        .append_file("forkcast.toml", &provider)
        .write_file("agent.sh", PROGRAM)
        .write_file("cases.csv", &build_cases(2));
    project.write_file("twins.toml", "[twins.a]\n[scores.even]\ncommand = \"grep -q even reply.json\"\n");
    // The edit and the program's further arguments, then the calls and the reused runs.
    for (index, (edit, arguments, expected_counts)) in [
        ("true", "", [2, 0]),
        ("true", "", [0, 2]),
        ("printf '[twins.b]\\nmodel = \"lab/large\"\\n' >> twins.toml", "", [2, 2]),
        ("echo true >> agent.sh", "", [4, 0]),
        ("true", "--verbose", [4, 0]),
    ]
    .into_iter()
    .enumerate()
    {
        project.run_shell(edit);
        let earlier_count = project.server.get_requests().len();
        let reuse = if index == 0 { "" } else { "--reuse last" };
        let line = format!(
            "experiment --json --cases cases.csv --twins twins.toml {reuse} -- sh agent.sh $number {arguments}"
        );
        let result = project.run_cli(&line).assert_exit_code(0).parse_json();
        let counts = [project.server.get_requests().len() - earlier_count, count_reused_runs(&result)];
        assert_eq!(counts, expected_counts, "{edit} {arguments}: {}", result["notes"]);
        assert_eq!(result["twins"][0]["scores"][0]["mean"], 0.5, "{edit}");
    }
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn banking77_is_compared_in_one_command_and_a_new_twin_makes_one_call_for_each_row() {
    let path = std::path::PathBuf::from(std::env::var_os("FORKCAST_DATA").unwrap()).join("intents/test.csv");
    let project = TestProject::new(|_| MockResponse::from_text("card_arrival"));
    // Every 40th row is one row of each of the 77 intents.
    let mut cases = csv::Writer::from_path(project.get_path("cases.csv")).unwrap();
    cases.write_record(["text", "category"]).unwrap();
    for row in csv::Reader::from_path(path).unwrap().records().step_by(40) {
        cases.write_record(&row.unwrap()).unwrap();
    }
    cases.flush().unwrap();
    for name in ["a", "b", "c"] {
        project.write_file(&format!("{name}.md"), &format!("Prompt {name}: $text"));
    }
    let line =
        "experiment --prompt a.md b.md c.md --model lab/small --model lab/large --cases cases.csv --expected category";
    let (first, requests) = run_with_requests(&project, line);
    assert_eq!((requests.len(), first["twins"][5]["scores"][0]["mean"].as_f64()), (6 * 77, Some(1.0 / 77.0)));
    project.write_file("twins.toml", "[twins.cold]\ntemperature = 0\n");
    let (_, requests) = run_with_requests(&project, &format!("{line} --twins twins.toml --reuse last"));
    assert_eq!(
        Vec::from_iter(requests.iter().map(|request| request.parse_body()["temperature"].as_f64())),
        [Some(0.0); 77]
    );
}
