use super::*;

const FORK_COMMAND: &str = "fork chats.jsonl --twins twins.toml";

fn is_classifier_request(request: &ReceivedRequest) -> bool {
    request.system.starts_with("You label")
}

/// Answers classifier and bot requests. As a classifier, `lab/large` never returns the escalation label.
fn answer_request(request: &ReceivedRequest) -> MockResponse {
    match is_classifier_request(request) {
        true if request.get_last_text().contains("manager") && request.model != "large" => {
            MockResponse::from_text("**Escalation**")
        }
        true => MockResponse::from_text("chat"),
        false => echo_request(request),
    }
}

fn create_classifier_project(settings: &str) -> TestProject {
    let project = create_watch_project(
        answer_request,
        "",
        &format!("[[triggers]]\ntouchpoint = \"escalation\"\n[classifier]\n{settings}"),
    );
    let labels = json!([
        {"label": "escalation", "description": "Wants a person", "pattern": "(?i)real person|manager, now"},
        {"label": "chat", "description": "Anything else", "pattern": "."},
    ]);
    let chats =
        [("a", "A real person, please"), ("b", "Your manager, please"), ("c", "Your manager, now"), ("d", "Thanks")];
    project.write_file("chats.jsonl", &chats.map(|(id, last)| format_transcript(id, &["Hello", "Hi", last])).concat());
    project.write_file("labels.json", &labels.to_string());
    project
}

fn count_classifier_requests(project: &TestProject) -> usize {
    project.server.get_requests().into_iter().filter(is_classifier_request).count()
}

#[test]
fn patterns_label_transcripts_and_twins_without_model_calls() {
    let project = create_classifier_project("catalogue = \"labels.json\"");
    project
        .run_cli("plan chats.jsonl --twins twins.toml")
        .assert_exit_code(0)
        .assert_output_contains(&["2 forks", "Your manager, now"]);
    let result = project.run_json(FORK_COMMAND, 0);
    assert_eq!(get_fork_names(&result), ["a@3", "c@3"]);
    assert_eq!(result["runs"][0]["messages"][0]["touchpoint"], "chat");
    assert_eq!(count_classifier_requests(&project), 0);
}

#[test]
fn the_majority_wins_and_the_earlier_method_breaks_a_tie() {
    let get_forks_with_methods = |methods| {
        get_fork_names(
            &create_classifier_project(&format!("user_catalogue = \"labels.json\"\n{methods}"))
                .run_json(FORK_COMMAND, 0),
        )
        .join(" ")
    };
    assert_eq!(
        get_forks_with_methods("methods = [\"regex\", \"model\"]\nmodels = [\"lab/small\", \"lab/large\"]"),
        "c@3"
    );
    assert_eq!(get_forks_with_methods("methods = [\"model\", \"regex\"]"), "b@3 c@3");
}

#[test]
fn each_text_is_classified_once_and_the_job_resumes_without_the_input_files() {
    let project = create_classifier_project("user_catalogue = \"labels.json\"\nmodel = \"lab/small\"");
    let invariants = InvariantChecker::capture_baseline(&project);
    assert_eq!(project.run_json(&format!("{FORK_COMMAND} --budget-turns 3"), 3)["status"], "budget_exhausted");

    fs::rename(project.get_path("chats.jsonl"), project.get_external_path("chats.jsonl")).unwrap();
    let result = project.run_json("resume --budget-turns 100", 0);
    fs::rename(project.get_external_path("chats.jsonl"), project.get_path("chats.jsonl")).unwrap();
    assert_eq!((get_fork_names(&result), count_classifier_requests(&project)), (vec!["b@3", "c@3"], 5));
    assert_contains(&project.find_request("Thanks").system, &["escalation: Wants a person", "chat: Anything else"]);
    invariants.assert_invariants(&result, FORK_COMMAND);
}

#[test]
fn labels_that_match_no_trigger_are_listed() {
    let project = create_classifier_project("user_catalogue = \"labels.json\"\nmodel = \"lab/large\"");
    project
        .run_cli(FORK_COMMAND)
        .assert_exit_code(1)
        .assert_output_contains(&["no trigger matches the 4 conversation", "chat (8)"]);
}

#[test]
fn a_watch_classifies_each_text_once_and_keeps_no_label_in_memory() {
    let project = create_classifier_project("user_catalogue = \"labels.json\"\nmodel = \"lab/small\"");
    let (invariants, line) = (InvariantChecker::capture_baseline(&project), "watch --twins twins.toml --source -");
    let format_chat = |id, last| {
        [
            format_message_payload(id, 0, "Hello"),
            format_message_payload(id, 1, "Hi"),
            format_message_payload(id, 2, last),
        ]
        .join("\n")
            + "\n"
    };
    let input = format_chat("a", "Your manager") + &format_chat("b", "Thanks") + &format_chat("c", "Bye");
    run_with_stdin(&project, &format!("{line} --budget-turns 2"), &input).assert_exit_code(3);
    run_with_stdin(&project, &format!("{line} --budget-turns 100"), &input).assert_exit_code(0);

    let result = run_with_stdin(&project, line, &format_chat("d", "Your manager")).assert_exit_code(0).parse_json();
    assert_eq!((get_fork_names(&result), count_classifier_requests(&project)), (vec!["a@3", "d@3"], 4));
    assert!(open_last_job(&project).unwrap().state.shared.lines.is_empty());
    invariants.assert_invariants(&result, line);
}

#[test]
fn models_that_find_no_label_outvote_one_that_does_and_unusable_replies_are_counted() {
    let script = |request: &ReceivedRequest| match &*request.model {
        _ if !is_classifier_request(request) => echo_request(request),
        "eager" => MockResponse::from_text("escalation"),
        "wordy" => MockResponse::from_text("That may well be an escalation"),
        _ => MockResponse::from_text(if request.get_last_text().contains("person") { "escalation" } else { "NONE" }),
    };
    let voters = "models = [\"lab/eager\", \"lab/wordy\", \"lab/small\", \"lab/large\"]";
    let tables =
        format!("[[triggers]]\ntouchpoint = \"escalation\"\n[classifier]\nuser_catalogue = \"labels.csv\"\n{voters}");
    let project = create_watch_project(script, "", &tables);
    project.write_file("labels.csv", "label,description\nescalation,Wants a person\n");
    let result = project
        .write_file("chats.jsonl", &(format_transcript("a", &["A person"]) + &format_transcript("b", &["Thanks"])))
        .run_json(FORK_COMMAND, 0);
    assert_eq!(get_fork_names(&result), ["a@1"]);
    assert_contains(get_notes(&result), &["2 of the classifier's calls gave no label", "`lab/wordy`", "may well be"]);
}

#[test]
fn twins_are_labelled_concurrently_by_classifier_actors_that_survive_a_crash() {
    let barrier = RequestBarrier::default();
    let script = move |request: &ReceivedRequest| {
        if is_classifier_request(request) {
            barrier.wait_for_two_requests();
        }
        answer_request(request)
    };
    let project =
        create_watch_project(script, "", "[classifier]\nbot_catalogue = \"labels.csv\"\nmodel = \"lab/small\"");
    project.write_file("labels.csv", "label,description\nchat,Anything\n");
    // The input needs no label, so only a twin's Classifier can reach the fail point.
    project.write_file("chats.jsonl", &format_transcript("a", &["A person!"]));
    let mut command = project.build_command(&format!("{FORK_COMMAND} --json"));
    command.envs([("FORKCAST_FAIL_POINT", "classifier"), ("FORKCAST_LOG", "forkcast=debug")]);
    let output = ProcessOutput::from(command.output().unwrap());
    let result = output.assert_exit_code(0).assert_output_contains(&["restarting"]).parse_json();
    for run_index in 0..2 {
        assert_eq!(result["runs"][run_index]["messages"][0]["touchpoint"], "chat");
    }
    assert_eq!((count_classifier_requests(&project), project.server.get_requests().len()), (2, 4));
}

#[test]
fn a_crash_of_the_classifier_or_of_its_calls_loses_no_fork() {
    let project = create_classifier_project("catalogue = \"labels.json\"\nmodel = \"lab/small\"");
    for (fail_point, flags) in [("classifier", ""), ("", "--chaos 1"), ("", "--chaos 2")] {
        let invariants = InvariantChecker::capture_baseline(&project);
        let mut command = project.build_command(&format!("{FORK_COMMAND} {flags} --json"));
        command.envs([("FORKCAST_FAIL_POINT", fail_point), ("FORKCAST_LOG", "forkcast=debug")]);
        let result = ProcessOutput::from(command.output().unwrap())
            .assert_exit_code(0)
            .assert_output_contains(&["restarting"])
            .parse_json();
        assert_eq!(get_fork_names(&result), ["b@3", "c@3"]);
        invariants.assert_invariants(&result, FORK_COMMAND);
    }
}

#[cfg(feature = "embedded")]
#[test]
fn an_embedding_model_that_cannot_be_loaded_is_refused_before_any_call() {
    let project = create_classifier_project(
        "catalogue = \"labels.json\"\nmethods = [\"embeddings\"]\nembedding_model = \"./empty\"",
    );
    // Only the twins' own messages need labels, after they are paid for.
    project.write_file(
        "twins.toml",
        &project.read_file("twins.toml").replace("touchpoint = \"escalation", "pattern = \"person"),
    );
    project
        .write_file("empty/readme.txt", "")
        .run_cli(FORK_COMMAND)
        .assert_exit_code(2)
        .assert_output_contains(&["for the classifier", "empty"]);
    assert_eq!(project.server.get_stats().requests, 0);
}
