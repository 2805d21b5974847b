//! The inputs of each score, and how failures are scored.

use super::*;

const TWO_TWINS: &str = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n";

fn create_single_case_project(
    body: &str,
    twins: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    project
        .write_pipeline(body)
        .write_file("cases.jsonl", r#"{"question": "How far is Lyon?", "tone": "warm"}"#)
        .write_file("twins.toml", twins);
    project
}

fn is_judge_request(request: &ReceivedRequest) -> bool {
    request.system.contains("You judge")
}

#[test]
fn a_judge_sees_the_inputs_and_each_round_the_tool_calls_so_far() {
    let body = "write [prompt=\"TASK write $question\", max_rounds=1]; check [type=critic, prompt=Check]\n\
                start -> write -> exit; check -> write [feedback=true]";
    let twins = "[twins.free]\nmode = \"free_flow\"\nparams.tone = \"dry\"\n[scores.good]\njudge = \"Good?\"\n\
                 [scores.writes]\ncalled = \"write_file\"\n[scores.reads]\ncalled = \"read_file\"\n";
    let project =
        create_single_case_project(body, twins, |request| match (request.messages.len(), count_revisions(request)) {
            _ if is_judge_request(request) => MockResponse::from_text(r#"{"score": 1}"#),
            (1, _) if is_review(request) => MockResponse::from_tool_call("read_file", json!({"path": "p.dot"})),
            _ if is_review(request) => MockResponse::from_text(REJECTING_REVIEW),
            (1, 0) => MockResponse::from_tool_call("shell", json!({"command": "ls /x/twins/free-0/workspace"})),
            (5, 1) => MockResponse::from_tool_call("write_file", json!({"path": "km.txt", "content": "465"})),
            _ => MockResponse::from_text("Done."),
        });
    let invariants = InvariantChecker::capture_baseline(&project);
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    let run = &result["runs"][0];
    assert_eq!(run["scores"], json!({"good": 1.0, "writes": 1.0, "reads": 0.0}), "a critic's calls are not the twin's");
    assert_eq!(run["rounds"][0]["scores"]["writes"], 0.0);

    let judge_requests: Vec<_> = project.server.get_requests().into_iter().filter(is_judge_request).collect();
    // The final output is scored before the first round.
    let [last, first] = &judge_requests[..] else { panic!("{:#?}", project.get_prompts()) };
    assert_contains(first.get_last_text(), &["question: How far is Lyon?", "shell {", "Done."]);
    assert_contains(last.get_last_text(), &["shell {", "km.txt"]);
    assert!(
        !["km.txt", "free-0", "warm"].iter().any(|text| first.get_last_text().contains(text)),
        "{}",
        first.get_last_text()
    );
    invariants.assert_invariants(&result, EXPERIMENT_COMMAND);
}

#[test]
fn a_judge_receives_branches_in_declaration_order_regardless_of_timing() {
    let body = "split [shape=component]; join [shape=tripleoctagon]; slow [prompt=\"TASK slow\"]; quick [prompt=\"TASK quick\"]\n\
                start -> split -> slow -> join -> exit; split -> quick -> join";
    let project = create_single_case_project(body, "[twins.only]\n[scores.good]\njudge = \"Good?\"\n", |request| {
        let delay = std::time::Duration::from_millis(if get_task_name(request) == "slow" { 200 } else { 0 });
        match request.messages.len() {
            1 if !is_judge_request(request) => {
                MockResponse::from_tool_call("glob", json!({"pattern": get_task_name(request)})).with_delay(delay)
            }
            _ => MockResponse::from_text("yes"),
        }
    });
    project.run_json(EXPERIMENT_COMMAND, 0);
    assert_contains(project.find_request("Good?").get_last_text(), &["\"slow\"}\nglob {\"pattern\":\"quick\""]);
}

#[test]
fn an_unscorable_text_is_not_judged_again_and_the_report_gives_the_reason() {
    let body = "node [tools=none]; write [prompt=\"$question\"]; check [type=critic, prompt=Check]\n\
                start -> write -> exit; check -> write [feedback=true]";
    let twins = "[twins.free]\nmode = \"free_flow\"\n[scores.any]\nmatches = \".\"\n[scores.good]\njudge = \"Good?\"\n";
    let project = create_single_case_project(body, twins, |request| {
        MockResponse::from_text(if is_review(request) { APPROVING_REVIEW } else { "Hm." })
    });
    project
        .run_cli(EXPERIMENT_COMMAND)
        .assert_exit_code(0)
        .assert_output_contains(&["In 1 run of free: good: the judge's reply holds no readable score"]);
    assert_eq!(project.server.get_requests().iter().filter(|request| is_judge_request(request)).count(), 3);
}

#[test]
fn a_failing_score_command_never_improves_a_score() {
    let twins = r#"[twins.only]
        [scores]
        crashes = { command = "exit 1", better = "lower", range = [0, 60] }
        hangs = { command = "echo 5; sleep 60", timeout = "300ms", range = [1, 5] }
        passes = { command = "true", range = [1, 5] }
        says_nothing = { command = "true", better = "lower" }
        bytes = { command = "wc -c", better = "lower", range = [0, 60] }
        too_many = { command = "wc -c", better = "lower" }"#;
    let project = create_single_case_project(&build_node_chain(1), twins, |_| MockResponse::from_text("Far."));
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["runs"][0]["scores"], json!({"crashes": 60.0, "hangs": 1.0, "passes": 5.0, "bytes": 4.0}));
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["says_nothing: the command printed no number"]);
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["too_many: ", "4 is outside the range [0, 1]"]);
}

#[test]
fn fail_if_worse_does_not_pass_without_a_verdict() {
    let project =
        create_single_case_project(&build_node_chain(1), TWO_TWINS, |request| MockResponse::from_text(&request.model));
    project
        .run_cli(&format!("{EXPERIMENT_COMMAND} --fail-if-worse"))
        .assert_exit_code(2)
        .assert_output_contains(&["needs a verdict"]);
    assert_eq!(project.server.get_stats().requests, 0);
    project.run_json(EXPERIMENT_COMMAND, 0);
    project.run_cli("report last --fail-if-worse").assert_exit_code(2).assert_output_contains(&["needs a verdict"]);

    project.append_file("twins.toml", "[scores.odd]\ncommand = \"grep -q small || echo nan\"\n");
    project
        .run_cli("report last --twins twins.toml --model lab/large")
        .assert_exit_code(2)
        .assert_output_contains(&["Give a judge its `model`"]);
    assert_eq!(project.run_json("report last", 0)["twins"][0]["runs"], 1, "a refused rescoring changed the job");
    project
        .run_cli("report last --twins twins.toml --fail-if-worse")
        .assert_exit_code(1)
        .assert_output_contains(&["large could not be compared"]);
}

#[test]
fn a_report_explains_twin_failures_and_ineffective_comparisons() {
    let twins =
        format!("{TWO_TWINS}params = {{ tone = \"dry\" }}\nmax_output_tokens = 7\n[scores.any]\nmatches = \".\"\n");
    let project = create_single_case_project(&build_node_chain(1), &twins, |request| match request.max_output_tokens {
        Some(7) => MockResponse::new_truncated("Far"),
        _ => echo_request(request),
    });
    project
        .run_cli(&format!("{EXPERIMENT_COMMAND} --force-model lab/small"))
        .assert_exit_code(0)
        .assert_output_contains(&[
            "In 1 run of large: `n1` failed: the reply was cut at 7 tokens",
            "no prompt uses `$tone`",
            "this compares no models",
        ]);
}

#[test]
fn a_failed_revision_counts_as_a_failure_in_per_round_scores() {
    let body = "node [tools=none]; write [prompt=\"TASK $question\", max_rounds=1]; check [type=critic, prompt=Check]\n\
                start -> write -> exit; check -> write [feedback=true]";
    let twins = "[twins.free]\nmode = \"free_flow\"\n[scores.any]\nmatches = \".\"\n";
    let project =
        create_single_case_project(body, twins, |request| match (get_task_name(request), count_revisions(request)) {
            ("breaks", 1) => MockResponse::new_empty(),
            _ if is_review(request) => MockResponse::from_text(REJECTING_REVIEW),
            _ => build_draft(request),
        });
    let result = project
        .write_file("cases.jsonl", "{\"question\": \"breaks\"}\n{\"question\": \"holds\"}")
        .run_json(EXPERIMENT_COMMAND, 0);
    let rounds = &result["breakdown"][0]["rounds"];
    assert_eq!([&rounds[0]["scores"]["any"], &rounds[1]["scores"]["any"]], [1.0, 0.5]);
    assert_eq!(result["twins"][0]["scores"][0]["mean"], 0.5);
}

#[test]
fn failures_that_differ_only_in_what_they_quote_are_counted_together() {
    let body = "test [shape=parallelogram, script=\"echo the tests of this case have failed at $RANDOM >&2; false\"]\n\
                start -> test -> exit";
    let result =
        create_single_case_project(body, "repeats = 3\n[twins.only]\n", echo_request).run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["breakdown"][0]["troubles"][0]["runs"], 3);
}

#[test]
fn a_failing_scorer_is_reported_and_passes_no_twin() {
    let twins = format!("{TWO_TWINS}[scores.right]\ncommand = \"cat scoer.py\"\nmargin = 0.5\n");
    let project = create_single_case_project(&build_node_chain(1), &twins, echo_request);
    project.write_file("cases.jsonl", &"{}\n".repeat(20));
    let gated = project.run_cli(&format!("{EXPERIMENT_COMMAND} --fail-if-worse")).assert_exit_code(1);
    gated.assert_output_contains(&["undecided", "check that the score works", "scoer.py: No such file"]);

    project.write_file("twins.toml", &format!("{TWO_TWINS}[scores.right]\njudge = \"Right?\"\n"));
    project.run_cli("report last --twins twins.toml --html absent/report.html").assert_exit_code(2);
    assert_eq!(project.server.get_stats().requests, 40);
}

#[test]
fn a_copied_directory_excludes_case_files_and_env_files() {
    let twins = "[twins.only]\n[scores.files]\ncommand = \"ls -A data | wc -l\"\n[workspace]\ncopy = [\"data\"]\n";
    let project = create_single_case_project(&build_node_chain(1), twins, echo_request);
    project
        .write_file("data/cases.jsonl", r#"{"expected": "42"}"#)
        .write_file("data/fixture.txt", "")
        .write_file("data/.env", "KEY=1");
    let result = project.run_json("experiment p.dot --cases data/cases.jsonl --twins twins.toml", 0);
    assert_eq!(result["runs"][0]["scores"]["files"], 1.0);
}

#[test]
fn runs_that_finish_out_of_order_are_not_compared_yet() {
    let body = "a [prompt=\"TASK $kind\"]; gate [shape=hexagon]; start -> a; gate -> exit\n\
                a -> gate [condition=\"kind=hard\"]; a -> exit";
    let project =
        create_single_case_project(body, &format!("{TWO_TWINS}[scores.spoke]\nmatches = \".\"\n"), echo_request);
    project.write_file(
        "cases.jsonl",
        &["easy", "easy", "hard", "easy"].map(|kind| json!({"kind": kind}).to_string()).join("\n"),
    );
    let paused = project.run_json(EXPERIMENT_COMMAND, 3);
    assert_eq!((&paused["comparison"][0]["cases"], &paused["twins"][0]["runs"]), (&json!(2), &json!(2)));
    project.run_cli("report last").assert_output_contains(&["the first 4 of 8 runs"]);
    assert_eq!(project.run_json("resume last --on-human-gate auto-approve", 0)["comparison"][0]["cases"], 4);
}

#[test]
fn a_column_fills_its_variable_in_the_letter_case_of_the_header() {
    let project = create_single_case_project(
        "ask [prompt=\"Say: $Question\"]; start -> ask -> exit",
        "[twins.only]\n",
        echo_request,
    );
    project
        .write_file("cases.csv", "id,Question\nfirst,why?\n")
        .run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    assert_contains(&project.get_prompts()[0], &["Say: why?"]);
}
