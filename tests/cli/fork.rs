//! Forking a run: the twins' initial state, files and scores, and adopting the winner.

use std::sync::atomic::Ordering;

use crate::{
    agent::{build_shell_call, build_write_call, ends_with_tool_result},
    support::*,
};

#[test]
fn twins_start_from_the_same_history_and_are_compared_on_score_and_cost() {
    let project = TestProject::new(|request| match (&*request.model, get_task_name(request)) {
        ("judge", _) => MockResponse::from_text(
            json!({"reason": "so", "score": u8::from(request.get_last_text().contains("30 days"))}).to_string(),
        ),
        ("large", "n3") => MockResponse::from_text("Within 30 days."),
        _ => echo_request(request),
    });
    project
        .write_pipeline(&format!("default_fidelity=full; node [tools=none]\n{}", build_node_chain(3)))
        .run_json("run p.dot --logs-root source", 0);
    project.write_file(
        "twins.toml",
        r#"repeats = 6
        [twins.current]
        [twins.upgraded]
        model = "lab/large"
        [scores.helpful]
        judge = "Does it name the window?"
        model = "lab/judge"
        [scores.window]
        matches = "30 days"
        [scores.words]
        command = "wc -w"
        range = [0, 100]
        better = "lower""#,
    );
    let invariants = InvariantChecker::capture_baseline(&project);
    let command = "fork source --at n2 --twins twins.toml";
    let result = project.run_json(command, 0);

    let requests = project.server.get_requests();
    let first_requests: Vec<&ReceivedRequest> =
        requests[3..].iter().filter(|request| request.get_last_text() == "TASK n2").collect();
    assert_eq!(first_requests.len(), 12);
    assert!(first_requests.iter().all(|request| request.get_all_text() == requests[1].get_all_text()));
    assert!(
        requests.iter().filter(|request| request.model == "judge").all(|request| !request.body.contains("upgraded"))
    );

    let row = &result["comparison"][0];
    assert_eq!(
        [&row["twin"], &row["control"], &row["score"], &row["verdict"]],
        ["upgraded", "current", "helpful", "better"]
    );
    assert!(
        row["difference"] == 1.0
            && row["low"].as_f64() < row["high"].as_f64()
            && row["cost_ratio"].as_f64() > Some(5.0),
        "{row}"
    );
    let upgraded = &result["runs"][1];
    assert_eq!(upgraded["scores"], json!({"helpful": 1.0, "window": 1.0, "words": 3.0}));
    assert_eq!(
        (&upgraded["usage"]["by_role"]["pipeline"]["turns"], &upgraded["usage"]["turns"]),
        (&json!(2), &json!(3))
    );
    invariants.assert_invariants(&result, command);

    project.run_cli("rm source").assert_exit_code(0);
    let job = result["job"].as_str().unwrap();
    project
        .run_cli(&format!("show {job}"))
        .assert_exit_code(0)
        .assert_output_contains(&["upgraded", "cost/run", "latency", "better"]);
    project
        .run_cli(&format!("show {job} --run upgraded-1"))
        .assert_exit_code(0)
        .assert_output_contains(&["Within 30 days."]);
    assert_eq!(project.read_file(&format!(".forkcast/jobs/{job}/twins/upgraded-1/n3/response.md")), "Within 30 days.");
}

#[test]
fn one_twin_runs_first_to_warm_the_prompt_cache_for_a_long_history() {
    let barrier = std::sync::Barrier::new(3);
    let has_answered = std::sync::atomic::AtomicBool::new(false);
    let project = TestProject::new(move |request| {
        match request.index {
            0 | 1 => return MockResponse::from_text("word ".repeat(1000)),
            2 => std::thread::sleep(std::time::Duration::from_millis(100)),
            _ if !has_answered.load(Ordering::SeqCst) => return MockResponse::new_empty(),
            _ => drop(barrier.wait()),
        }
        has_answered.store(true, Ordering::SeqCst);
        echo_request(request)
    });
    project.write_pipeline(&format!("default_fidelity=full\n{}", build_node_chain(2))).run_json("run p.dot", 0);
    project.write_file("twins.toml", "repeats = 4\n[twins.a]");
    assert_eq!(project.run_json("fork last --at n2 --twins twins.toml", 0)["stops"], json!({"a": {"completed": 4}}));
}

#[test]
fn a_failing_twin_scores_worst_and_an_unparsable_judge_reply_excludes_the_pair() {
    let project = TestProject::new(|request| match (&*request.model, get_task_name(request)) {
        ("judge", _) => MockResponse::from_text("Hard to say."),
        ("broken", "n2") => MockResponse::new_empty(),
        _ => echo_request(request),
    });
    project
        .write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(2)))
        .run_json("run p.dot --logs-root source", 0);
    project
        .write_file("twins.toml", "[twins.a]\n[twins.b]\nmodel = \"lab/broken\"\n[scores.spoke]\nmatches = \"Reply\"");
    assert_eq!(project.run_json("fork source --at n1 --twins twins.toml", 0)["runs"][1]["scores"]["spoke"], 0.0);
    project.write_file("twins.toml", "[twins.a]\n[twins.b]\n[scores.good]\njudge = \"Good?\"\nmodel = \"lab/judge\"");
    let result = project
        .run_cli("fork source --at n1 --twins twins.toml --json")
        .assert_exit_code(1)
        .assert_output_contains(&["no run could be scored"])
        .parse_json();
    assert_eq!(result["runs"][0]["scores"], json!({}));
}

#[test]
fn a_fork_point_must_name_one_visit_and_moves_out_of_a_branch() {
    let project = TestProject::new(echo_request);
    project.write_file("twins.toml", "[twins.a]\n[twins.b]").write_pipeline(
        r#"node [tools=none]; work [prompt="TASK work"]; split [shape=component]; join [shape=tripleoctagon]; x [prompt="TASK x"]; y [prompt="TASK y"]
        start -> work; work -> work [loop_restart=true]; work -> split [condition="internal.loop_restart_count=1"]
        split -> x -> join; split -> y -> join -> exit"#,
    );
    project.run_json("run p.dot --logs-root source", 0);
    let fork = |at: &str| project.run_cli(&format!("fork source --twins twins.toml --json --at {at}"));
    fork("wrok").assert_exit_code(2).assert_output_contains(&["`work`"]);
    fork("work").assert_exit_code(2).assert_output_contains(&["ran 2 times", "work@2"]);
    fork("work@3").assert_exit_code(2).assert_output_contains(&["work@1 to work@2"]);
    assert_eq!(fork("work@2 --until work").assert_exit_code(0).parse_json()["usage"]["turns"], 2);
    assert_eq!(
        fork("y").assert_exit_code(0).assert_output_contains(&["moved back to the fan-out `split`"]).parse_json()["usage"]
            ["turns"],
        4
    );
    project.write_file("twins.toml", "[twins.a]\nnodes = { wrk = { prompt = \"x\" } }");
    fork("x").assert_exit_code(2).assert_output_contains(&["`wrk`", "`work`"]);
}

/// Creates a repository whose run writes `notes.txt`, then wrong code with `lab/small` or correct code with
/// `lab/large`.
fn create_coding_project() -> TestProject {
    let project = TestProject::new(|request| match (&*request.model, ends_with_tool_result(request)) {
        (_, true) => echo_request(request),
        ("large", _) => build_write_call("code.txt", "right"),
        ("wild", _) => build_shell_call(
            "echo wild > code.txt; git add -A; git commit -qm wild && git reset -q --hard HEAD~1 && git remote && echo reset > reset.txt",
        ),
        _ => build_write_call("code.txt", "wrong")
            .with_tool_call("write_file", json!({"file_path": "debris.txt", "content": "x"})),
    });
    project.write_file(".gitignore", "cache/\n").write_file("cache/data", "cached").write_file("code.txt", "none").write_pipeline(
        r#"prepare [shape=parallelogram, tool_command="echo prepared >> notes.txt"]; code [prompt="TASK code"]
        test [shape=parallelogram, tool_command="grep -q right code.txt"]; ship [shape=parallelogram, tool_command="touch shipped"]
        start -> prepare -> code -> test -> ship -> exit"#,
    );
    project.write_file(
        "twins.toml",
        r#"[twins.small]
        [twins.large]
        model = "lab/large"
        [twins.wild]
        model = "lab/wild"
        [scores.passes]
        command = "grep -q right code.txt"
        [workspace]
        copy = ["cache"]
        setup = "cp cache/data cache/built""#,
    );
    project.run_shell("git init -q; git add -A; git -c user.name=a -c user.email=a@example.org commit -qm first");
    project.run_json("run p.dot", 1);
    project
}

#[test]
fn each_twin_gets_the_files_at_the_fork_point_and_cannot_modify_the_users_repository() {
    let project = create_coding_project();
    project.write_file("notes.txt", "edited since");
    let invariants = InvariantChecker::capture_baseline(&project);
    let command = format!(
        "fork {} --at code --until code --twins twins.toml",
        project.run_json("show last", 0)["job"].as_str().unwrap()
    );
    let result = project.run_json(&command, 0);
    let file = |run: usize, name: &str| {
        std::fs::read_to_string(format!("{}/{name}", result["runs"][run]["workspace"].as_str().unwrap())).ok()
    };
    let read_from_all_runs = |name: &str| [0, 1, 2].map(|run| file(run, name).unwrap_or_default());
    assert_eq!(read_from_all_runs("notes.txt"), ["prepared\n"; 3]);
    assert_eq!(read_from_all_runs("cache/built"), ["cached"; 3]);
    assert_eq!(read_from_all_runs("code.txt"), ["wrong", "right", "none"]);
    assert_eq!(
        (read_from_all_runs("debris.txt"), read_from_all_runs("reset.txt")),
        (["x", "", ""].map(String::from), ["", "", "reset\n"].map(String::from))
    );
    assert_eq!([0, 1, 2].map(|run| result["runs"][run]["scores"]["passes"].clone()), [0.0, 1.0, 0.0]);
    project.run_cli("show last --run large").assert_exit_code(0).assert_output_contains(&[
        "-none",
        "+right",
        "workspace",
    ]);
    invariants.assert_invariants(&result, &command);
}

#[test]
fn adopt_applies_the_winners_files_and_continues_but_rejects_a_conflict() {
    let project = create_coding_project();
    let job =
        project.run_json("fork last --at code --until code --twins twins.toml", 0)["job"].as_str().unwrap().to_owned();
    project
        .write_file("code.txt", "my own idea")
        .run_cli("adopt last --twin large")
        .assert_exit_code(1)
        .assert_output_contains(&["code.txt", "Nothing was changed"]);
    assert!(project.get_path("debris.txt").exists());

    project.write_file("code.txt", "wrong").write_file("mine.txt", "mine");
    let requests = project.server.get_stats().requests;
    assert_eq!(
        get_path(&project.run_json(&format!("adopt {job} --twin large --continue"), 0)),
        "start prepare code test ship exit"
    );
    assert_eq!(
        [project.read_file("code.txt"), project.read_file("mine.txt"), project.read_file("notes.txt")],
        ["right", "mine", "prepared\n"]
    );
    assert!(project.get_path("shipped").exists() && !project.get_path("debris.txt").exists());
    assert_eq!(project.server.get_stats().requests, requests);
}

#[test]
fn adopt_accepts_a_failed_run_only_by_name_and_can_replace_an_earlier_adoption() {
    let project = create_coding_project();
    project.run_json("fork last --at code --until test --twins twins.toml", 0);
    project.run_cli("adopt last --twin large").assert_exit_code(0);
    project
        .run_cli("adopt last --twin small")
        .assert_exit_code(2)
        .assert_output_contains(&["failed", "--twin small-0"]);
    assert_eq!(project.read_file("code.txt"), "right");
    project.run_cli("adopt last --twin small-0").assert_exit_code(0);
    assert_eq!(project.read_file("code.txt"), "wrong");
}

#[test]
fn adopt_preserves_user_edits_made_while_the_source_was_paused() {
    let project = TestProject::new(|request| {
        if ends_with_tool_result(request) {
            echo_request(request)
        } else {
            build_write_call("code.txt", &request.model)
        }
    });
    project
        .write_file("notes.md", "old")
        .write_file("twins.toml", "[twins.large]\nmodel = \"lab/large\"")
        .write_pipeline(
            r#"code [prompt="TASK code"]; gate [shape=hexagon]; build [shape=parallelogram, tool_command="touch built"]
        start -> code -> gate; gate -> build [label=Go]; build -> exit"#,
        );
    project.run_json("run p.dot", 3);
    project.write_file("notes.md", "new").write_file("mine.txt", "mine").run_cli("answer last go").assert_exit_code(0);
    project.run_json("resume last", 0);
    project
        .run_cli("fork last --at build --until code --twins twins.toml")
        .assert_exit_code(2)
        .assert_output_contains(&["never stop"]);
    project.run_json("fork last --at code --until code --twins twins.toml", 0);
    let files = project.run_json("adopt last --twin large", 0)["files"].take();
    assert_eq!((&files["changed"], &files["removed"]), (&json!(["code.txt"]), &json!(["built"])));
    assert_eq!(["code.txt", "notes.md", "mine.txt"].map(|file| project.read_file(file)), ["large", "new", "mine"]);
    assert_eq!(project.read_file(&format!("{}/code.txt", files["backup"].as_str().unwrap())), "small");
}

#[test]
fn a_symlink_into_the_workspace_resolves_to_the_twins_copy() {
    let project = TestProject::new(echo_request);
    project.write_file("data/log", "").write_file(
        "twins.toml",
        "[twins.a]\n[twins.b]\n[scores.lines]\ncommand = \"wc -l < data/log\"\nrange = [0, 9]",
    );
    project.run_shell("mkdir deep; ln -s \"$PWD/data\" deep/absolute; ln -s ../project/data around");
    project.write_pipeline(r#"add [shape=parallelogram, tool_command="echo >> deep/absolute/log; echo >> around/log"]; start -> add -> exit"#);
    project.run_json("run p.dot --logs-root source", 0);
    let (invariants, command) =
        (InvariantChecker::capture_baseline(&project), "fork source --at add --twins twins.toml");
    let result = project.run_json(command, 0);
    assert_eq!([0, 1].map(|run| result["runs"][run]["scores"]["lines"].clone()), [2.0, 2.0]);
    invariants.assert_invariants(&result, command);
}

#[test]
fn a_twin_is_not_scored_on_what_its_source_wrote() {
    let project =
        TestProject::new(
            |request| if request.model == "mute" { MockResponse::new_empty() } else { echo_request(request) },
        );
    project.write_pipeline(&format!(
        "on_failure=continue; node [tools=none]\n{}",
        build_node_chain(2).replace("-> exit", "-> tidy -> exit; tidy [shape=parallelogram, script=true]")
    ));
    project.run_json("run p.dot", 0);
    project.write_file("twins.toml", "[twins.mute]\nmodel = \"lab/mute\"\n[scores.spoke]\nmatches = \"Reply\"");
    assert_eq!(project.run_json("fork last --at n2 --twins twins.toml", 0)["runs"][0]["scores"]["spoke"], 0.0);
}

#[test]
fn a_pipeline_that_uses_no_files_creates_no_snapshot() {
    let project = TestProject::new(echo_request);
    project
        .write_file("twins.toml", "[twins.a]\n[twins.b]")
        .write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(1)))
        .run_json("run p.dot --logs-root source", 0);
    project.run_json("fork source --at n1 --twins twins.toml --logs-root fork", 0);
    assert!(["source/store", "fork/store", "fork/twins"].iter().all(|directory| !project.get_path(directory).exists()));
}

#[test]
fn twins_inherit_the_source_runs_settings_and_unused_overrides_are_rejected() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!("node [role=writer]; {}", build_node_chain(2)));
    project.append_file("forkcast.toml", "[roles.writer]\nsystem = \"Of the project.\"\n");
    project.write_file("twins.toml", "[twins.big]\nsystem = \"Of big.\"\nnodes.n2.model = \"lab/large\"\n");
    project
        .write_file("cases.jsonl", "{}")
        .run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --logs-root source", 0);
    let fork = "fork source --at n2 --twins twins.toml --concurrency 1";
    project
        .write_file("twins.toml", "[twins.same]\n[twins.other]\nmodel = \"lab/small\"\nsystem = \"Of other.\"\n")
        .run_json(fork, 0);
    let requests = project.server.get_requests();
    for (request, (model, system)) in requests[2..].iter().zip([("large", "Of big."), ("small", "Of other.")]) {
        assert_eq!((&*request.model, request.system.contains(system)), (model, true), "{}", request.system);
    }

    project
        .write_file("twins.toml", "[twins.late]\nnodes.n1.prompt = \"Anew\"\n")
        .run_cli(fork)
        .assert_exit_code(2)
        .assert_output_contains(&["would never run"]);
    project
        .write_file("twins.toml", "[twins.bot]\ntools = []\n")
        .run_cli(fork)
        .assert_exit_code(2)
        .assert_output_contains(&["for conversations"]);
    project.write_file("twins.toml", "[twins.early]\nnodes.n2.prompt = \"Anew\"\n");
    project
        .run_cli("fork source --at n1 --until n1 --twins twins.toml")
        .assert_exit_code(2)
        .assert_output_contains(&["would never run"]);
    assert_eq!(project.server.get_stats().requests, 4);

    project.write_file("twins.toml", "[twins.wide]\nroles.writer.model = \"lab/new\"\n").run_json(fork, 0);
    project.write_file("twins.toml", "[twins.dear]\nnodes.n2.model = \"lab/large\"\n");
    project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --force-model lab/cheap", 0);
    project.write_file("twins.toml", "[twins.same]\n").run_json("fork last --at n2 --twins twins.toml", 0);
    let models = Vec::from_iter(project.server.get_requests().split_off(4).into_iter().map(|request| request.model));
    assert_eq!(models, ["new", "cheap", "cheap", "cheap"]);
}
