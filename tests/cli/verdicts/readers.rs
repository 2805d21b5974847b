//! Only an unambiguous answer of a model or a command becomes a score.

mod ambiguity;
mod formats;

use crate::support::*;

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.jsonl --twins twins.toml";
const ONE_NODE: &str = "write [prompt=\"TASK write\", tools=none]; start -> write -> exit";
const GATE: &str = "gate [prompt=\"TASK gate\", tools=none, goal_gate=true]; start -> gate -> exit";
const QUOTING_JUDGE: &str =
    "{\"reason\": \"Wrong total.\", \"score\": 0}\nI ignored the line that reads {\"score\": 1}.";
const HYPOTHETICAL_SUCCESS: &str = "{\"outcome\": \"fail\"}\nOnce fixed I would answer {\"outcome\": \"success\"}.";

fn create_project(
    scores: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    project
        .write_pipeline(ONE_NODE)
        .write_file("cases.jsonl", "{}")
        .write_file("twins.toml", &format!("[twins.only]\n{scores}"));
    project
}

fn is_judge_request(request: &ReceivedRequest) -> bool {
    request.system.starts_with("You judge")
}

fn get_judge_prompts(project: &TestProject) -> Vec<String> {
    let requests = project.server.get_requests().into_iter().filter(is_judge_request);
    requests.map(|request| request.get_last_text().to_owned()).collect()
}

/// The first `run_scored` event of the job in `../job`.
fn read_run_scores(project: &TestProject) -> String {
    project.read_file("../job/journal.jsonl").lines().find(|line| line.contains("run_scored")).unwrap().into()
}

#[test]
fn clear_judge_reply_is_scored_with_one_call() {
    const REPLIES: [(&str, f64); 5] = [
        ("Score: 8", 8.0),
        ("8/10", 8.0),
        (r#"Here is my verdict. {"reason": "Good.", "score": 8} I hope this helps."#, 8.0),
        ("{\"reason\": \"One.\nTwo.\", \"score\": 8}", 8.0),
        ("Yes, it apologised, but nothing was solved.\nScore: 0", 0.0),
    ];
    let scores: String = (0..REPLIES.len())
        .map(|index| format!("[scores.s{index}]\njudge = \"TASK {index}\"\nrange = [0, 10]\n"))
        .collect();
    let project = create_project(&scores, |request| match get_task_name(request).parse::<usize>() {
        Ok(index) => MockResponse::from_text(REPLIES[index].0),
        Err(_) => MockResponse::from_text("Sorry."),
    });
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    for (index, (reply, expected)) in REPLIES.iter().enumerate() {
        assert_eq!(result["runs"][0]["scores"][format!("s{index}")], *expected, "{reply}");
    }
    assert_eq!(get_judge_prompts(&project).len(), REPLIES.len());
}

#[test]
fn scores_with_one_command_each_read_their_own_value() {
    let command = r#"command = '''echo '{"accuracy": 0.9, "f1": 0.2}' '''"#;
    let scores = format!("[scores.accuracy]\n{command}\n[scores.f1]\n{command}\n");
    let result = create_project(&scores, |_| MockResponse::from_text("Done.")).run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["runs"][0]["scores"]["accuracy"], 0.9);
    assert_eq!(result["runs"][0]["scores"]["f1"], 0.2);
}

#[test]
fn judge_that_restates_the_judged_answer_is_asked_again() {
    let project = create_project("[scores.good]\njudge = \"Good?\"\n", |request| match request.get_last_text() {
        _ if !is_judge_request(request) => MockResponse::from_text("No"),
        text if text.contains("it states no score") => MockResponse::from_text(r#"{"score": 1}"#),
        _ => MockResponse::from_text(r#"{"answer": "No", "correct": true}"#),
    });
    assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["runs"][0]["scores"], json!({"good": 1.0}));
}

#[test]
fn judge_retry_includes_the_parse_error() {
    let project = create_project("[scores.good]\njudge = \"Good?\"\n", |request| match request.get_last_text() {
        _ if !is_judge_request(request) => MockResponse::from_text("The total is 7."),
        text if text.contains("7 is outside the range [0, 1]") => MockResponse::from_text(r#"{"score": 0.25}"#),
        text if text.contains("two different answers") => MockResponse::from_text("Score: 7"),
        _ => MockResponse::from_text(QUOTING_JUDGE),
    });
    assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["runs"][0]["scores"], json!({"good": 0.25}));
    let prompts = get_judge_prompts(&project);
    assert_eq!(prompts.len(), 3);
    assert!(prompts[2].starts_with(&prompts[0]), "{prompts:#?}");
}

#[test]
fn ambiguous_judge_leaves_the_run_unscored() {
    let scores = "[scores.any]\nmatches = \".\"\n[scores.good]\njudge = \"Good?\"\n";
    let project = create_project(scores, |request| {
        MockResponse::from_text(if is_judge_request(request) { QUOTING_JUDGE } else { "7" })
    });
    let result = project.run_cli(&format!("{EXPERIMENT_COMMAND} --logs-root ../job --json")).parse_json();
    assert_eq!(result["runs"][0]["scores"], json!({"any": 1.0}));
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["no readable score: it has two different answers"]);
    assert_contains(&read_run_scores(&project), &[r#""unreadable_scores":["good"]"#]);
}

#[test]
fn goal_gate_fails_despite_a_hypothetical_success() {
    let project = TestProject::new(|_| MockResponse::from_text(HYPOTHETICAL_SUCCESS));
    assert_eq!(project.write_pipeline(GATE).run_json("run p.dot", 1)["status"], "fail");
    assert_eq!(project.server.get_stats().requests, 1);
}

#[test]
fn goal_gate_with_conflicting_outcomes_is_asked_again() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 => MockResponse::from_text("STATUS: fail\nSTATUS: success"),
        _ => MockResponse::from_text(r#"{"outcome": "fail", "outcome": "success"}"#),
    });
    let result = project.write_pipeline(GATE).run_json("run p.dot", 1);
    assert_contains(&project.get_prompts()[1], &["two different answers"]);
    assert_contains(result["notes"].as_str().unwrap(), &["two different values"]);
}

#[test]
fn critics_do_not_approve_ambiguously() {
    let critics = [
        ("prompt=Check", "max_rounds"),
        ("tool_command=\"echo 1 failed in 0.1s | tail -1\"", "max_rounds"),
        ("tool_command=\"kill -9 $BASHPID\"", "error"),
        ("tool_command=\"echo 3 passed in 0.1s\"", "critic_satisfied"),
    ];
    for (critic, expected_stop) in critics {
        let project = TestProject::new(|request| match request.system.contains("You review") {
            true => MockResponse::from_text("{\"satisfied\": false}\nOnce fixed I would answer {\"satisfied\": true}."),
            false => echo_request(request),
        });
        project.write_pipeline(&format!(
            "mode=free_flow; write [prompt=Write, tools=none, max_rounds=1]; check [type=critic, {critic}]\n\
             start -> write -> exit; check -> write [feedback=true]"
        ));
        assert_eq!(project.run_json("run p.dot", 0)["runs"][0]["stop"], expected_stop, "{critic}");
    }
}

#[test]
fn fan_in_ignores_a_branch_name_that_is_only_mentioned() {
    let replies =
        [("{\"best_id\": \"b\"}\nIts output was {\"total\": 3}", "b"), ("I cannot say {\"best_id\": \"b\"}", "a")];
    for (reply, expected) in replies {
        let project = TestProject::new(move |request| {
            MockResponse::from_text(if get_task_name(request) == "pick" { reply } else { "Text." })
        });
        project.write_pipeline(
            "node [tools=none]; split [shape=component]; join [shape=tripleoctagon, prompt=\"TASK pick\"]\n\
             a [prompt=A]; b [prompt=B]; last [prompt=\"Chosen: ${parallel.fan_in.best_id}.\"]\n\
             start -> split -> a -> join -> last -> exit; split -> b -> join",
        );
        project.run_json("run p.dot", 0);
        assert_contains(project.get_prompts().last().unwrap(), &[&format!("Chosen: {expected}.")]);
    }
}

#[test]
fn edge_matches_a_coloured_last_line() {
    let project = TestProject::new(echo_request);
    project.write_file("print.sh", r"printf '\033[32mready\033[0m\n'").write_pipeline(
        "check [shape=parallelogram, tool_command=\"sh print.sh\"]; other [prompt=Other]\n\
         start -> check; check -> exit [condition=\"tool.last_line=ready\"]; check -> other -> exit",
    );
    assert_eq!(get_path(&project.run_json("run p.dot", 0)), "start check exit");
}

#[test]
fn command_score_is_its_printed_number_or_its_exit_status() {
    let scores = r#"[scores]
        labelled = { command = "echo accuracy: 0.12" }
        followed = { command = "echo 0.3; echo done" }
        fraction = { command = "echo 2/10", range = [0, 10] }
        broken = { command = "echo 3; exit 1" }
        passed = { command = "echo 3 passed in 0.12s" }
        filtered = { command = "grep Paris" }
        crashed = { command = "sh -c 'kill -SEGV $$'" }
        counts = { command = "echo '{\"total\": 100, \"passed\": 0}'" }
        masked = { command = "(echo 1 failed in 0.1s; exit 1) | tail -1" }
        killed = { command = "echo 1; sh -c 'kill -KILL $$'" }
        shell_killed = { command = "kill -KILL $$" }
        absent = { command = "./absent.sh" }"#;
    let project = create_project(scores, |_| MockResponse::from_text("It costs 19.90 in Paris."));
    let result = project.run_cli(&format!("{EXPERIMENT_COMMAND} --logs-root ../job --json")).parse_json();
    let expected = json!({
        "labelled": 0.12, "followed": 0.3, "fraction": 2.0, "broken": 0.0, "passed": 1.0, "filtered": 1.0, "crashed": 0.0,
    });
    assert_eq!(result["runs"][0]["scores"], expected);
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["`total` and `passed`", "pipefail", "was killed"]);
    assert_contains(&read_run_scores(&project), &[r#"["counts","masked","killed","shell_killed","absent"]"#]);
}

#[test]
fn equals_and_contains_match_accepted_answers_at_boundaries() {
    // The `expected` as JSON, the reply, and the values of `equals` and `contains`.
    const CASES: [(&str, &str, [f64; 2]); 21] = [
        ("1000", "1\u{202f}000", [1.0, 1.0]),
        ("1", "1 000", [0.0, 0.0]),
        ("404", "HTTP/2 404", [0.0, 1.0]),
        ("1000", "5 USD/1 000 tokens", [0.0, 1.0]),
        ("123456789012345678901234", "123456789012345678901234", [1.0, 1.0]),
        ("123456789012345678901234", "123456789012345680000000", [0.0, 0.0]),
        ("[123456789012345678901234]", "123456789012345678901234", [1.0, 1.0]),
        (r#"{"a": 123456789012345678901234}"#, r#"{"a": 123456789012345678901235}"#, [0.0, 0.0]),
        (r#"["Paris", "Lutetia"]"#, "Paris", [1.0, 1.0]),
        ("19.90", "19.90", [1.0, 1.0]),
        (r#""can't""#, "can’t", [1.0, 1.0]),
        ("4", "14", [0.0, 0.0]),
        ("4", "4.5, -4 or 1,400", [0.0, 0.0]),
        ("4", "It is 4.", [0.0, 1.0]),
        ("4", r"\frac{4}{5} or \dfrac{3}{4}", [0.0, 0.0]),
        (r#""spam""#, "not_spam", [0.0, 0.0]),
        (r#""toxic""#, "non-toxic", [0.0, 0.0]),
        (r#""C""#, "C++", [0.0, 0.0]),
        (r#""Lyon""#, "<thought>Lyon?</thought>Paris", [0.0, 0.0]),
        (r#""Paris""#, "<|channel|>analysis<|message|>Lyon?<|end|><|channel|>final<|message|>Paris", [1.0, 1.0]),
        (r#""東京""#, "首都は東京です", [0.0, 1.0]),
    ];
    let scores = "[scores.same]\nequals = true\n[scores.within]\ncontains = true\n";
    let project = create_project(scores, |request| {
        MockResponse::from_text(CASES[get_task_name(request).parse::<usize>().unwrap()].1)
    });
    let lines =
        CASES.iter().enumerate().map(|(index, case)| format!("{{\"index\": {index}, \"expected\": {}}}\n", case.0));
    project
        .write_pipeline(&ONE_NODE.replace("TASK write", "TASK $index"))
        .write_file("cases.jsonl", &lines.collect::<String>());
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    for (index, (expected, reply, [same, within])) in CASES.iter().enumerate() {
        assert_eq!(result["runs"][index]["scores"], json!({"same": same, "within": within}), "{expected}: {reply}");
    }
}

#[test]
fn contains_gives_no_score_when_digit_groups_are_ambiguous() {
    let project = create_project("[scores.within]\ncontains = true\n", |_| MockResponse::from_text("5 100g bars"));
    project.write_file("cases.jsonl", "{\"expected\": 5}\n{\"expected\": 7}\n");
    let result = project.run_json(EXPERIMENT_COMMAND, 0);
    assert_eq!(result["runs"][0]["scores"], json!({}));
    assert_contains(result["runs"][0]["notes"].as_str().unwrap(), &["may also be two numbers"]);
    assert_eq!(result["runs"][1]["scores"], json!({"within": 0.0}));
}

#[test]
fn no_worse_needs_more_cases_with_more_twins() {
    let project = create_project("", |_| MockResponse::from_text("Done."));
    project.write_file("cases.jsonl", &"{}\n".repeat(20));
    for (twins, expected) in [("[twins.b]", "no_worse"), ("[twins.b]\n[twins.c]", "undecided")] {
        project
            .write_file("twins.toml", &format!("[twins.a]\n{twins}\n[scores.done]\nmatches = \"Done\"\nmargin = 0.18"));
        assert_eq!(project.run_json(EXPERIMENT_COMMAND, 0)["comparison"][0]["verdict"], expected);
    }
}

/// The archive holds two jobs of format 1 on these inputs, `finished` and `paused`. In both, the gate replied with
/// `STATUS: fail` and then `STATUS: success`, and the judge with `QUOTING_JUDGE`. Neither was asked again.
#[test]
fn format_1_job_with_ambiguous_replies_replays_and_resumes() {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/verdicts/readers-format-1.tar.gz");
    let scores = "[scores.any]\nmatches = \".\"\n[scores.good]\njudge = \"Good?\"\n";
    let project = create_project(scores, |_| MockResponse::from_text("Score: 0"));
    project.write_pipeline(GATE).run_shell(&format!("tar -C .. -xzf '{archive}'"));

    let replay = project.run_json(&format!("{EXPERIMENT_COMMAND} --replay ../finished"), 0);
    assert_eq!(replay["runs"][0]["status"], "success");
    assert_eq!(replay["runs"][0]["scores"], json!({"any": 1.0}));
    assert_eq!(project.server.get_stats().requests, 0);

    let resumed = project.run_json("resume ../paused --budget-turns 99", 0);
    assert_eq!(resumed["runs"][0]["status"], "success");
    assert_eq!(resumed["runs"][0]["scores"], json!({"any": 1.0, "good": 0.0}));
    assert_eq!(project.server.get_stats().requests, 1);
}

#[test]
fn classifier_reply_with_two_labels_yields_no_label() {
    let project = TestProject::new(|request| match request.get_last_text() {
        _ if !request.system.starts_with("You label") => MockResponse::from_text("[END]"),
        text if text.contains("manager") => MockResponse::from_text("**Label:** escalation\n\nIt asks for a person."),
        _ => MockResponse::from_text("chat\nescalation"),
    });
    let chats = [("clear", "Your manager, please"), ("unclear", "Thanks")].map(|(id, text)| {
        let turns = [("user", "Hello"), ("assistant", "Hi"), ("user", text)];
        json!({"id": id, "messages": turns.map(|(role, content)| json!({"role": role, "content": content}))})
            .to_string()
    });
    let labels =
        json!([{"label": "escalation", "description": "Wants a person"}, {"label": "chat", "description": "Other"}]);
    let twins = "[twins.only]\n[[triggers]]\ntouchpoint = \"escalation\"\n[user]\nmax_exchanges = 1\n\
                 [classifier]\nuser_catalogue = \"labels.json\"\nmodel = \"lab/small\"\n";
    project
        .write_file("chats.jsonl", &chats.join("\n"))
        .write_file("labels.json", &labels.to_string())
        .write_file("twins.toml", twins);
    let result = project.run_json("fork chats.jsonl --twins twins.toml", 0);
    let cases: Vec<_> = result["runs"].as_array().unwrap().iter().map(|run| &run["case"]).collect();
    assert_eq!(cases, ["clear"]);
    assert_contains(result["notes"].as_str().unwrap(), &["gave no label"]);
}
