//! Inherited environment variables point a twin's commands neither to the user's files nor to another twin's.

use super::*;

const TWO_TWINS: &str = "[twins.a]\nparams = { who = \"a\" }\n[twins.b]\nparams = { who = \"b\" }\n";

#[test]
fn twins_do_not_share_an_inherited_build_directory() {
    let append = "mkdir -p $CARGO_TARGET_DIR; echo $1 >> $CARGO_TARGET_DIR/built";
    let score = "[scores.own]\ncommand = 'test \"$(cat $CARGO_TARGET_DIR/built)-0\" = $FORKCAST_RUN'";
    let project = create_script_project(append, &format!("{TWO_TWINS}{score}"));
    let shared = project.get_external_path("shared-target");
    let run_with_target = |line: &str| {
        let output = build_command(&project, "project", line).env("CARGO_TARGET_DIR", &shared).output().unwrap();
        ProcessOutput::from(output).assert_exit_code(0).parse_json()
    };
    let result = run_with_target(&format!("{EXPERIMENT_COMMAND} --json"));
    assert_eq!([0, 1].map(|index| result["runs"][index]["scores"]["own"].as_f64()), [Some(1.0); 2]);
    assert!(!shared.exists());
    run_in_project(&project, "adopt last --twin a").assert_exit_code(0).assert_output_contains(&["0 files"]);

    run_with_target("run p.dot --param who=user --json");
    assert_eq!(std::fs::read_to_string(shared.join("built")).unwrap(), "user\n");
}

#[test]
fn a_twins_agent_can_write_to_its_build_directory() {
    let project = TestProject::new(|request| match crate::conversations::ends_with_tool_result(request) {
        true => MockResponse::from_text(request.get_last_text()),
        false => MockResponse::from_tool_call(
            "shell",
            json!({"command": "mkdir -p $CARGO_TARGET_DIR/debug && touch $CARGO_TARGET_DIR/debug/app"}),
        ),
    });
    let score = "[scores.built]\ncommand = 'test -f $CARGO_TARGET_DIR/debug/app'";
    project.write_file("twins.toml", &format!("{ONE_TWIN}{score}")).write_file("cases.jsonl", "{}\n");
    project.write_pipeline(r#"build [prompt="TASK build"]; start -> build -> exit"#);
    let mut command = build_command(&project, "project", &format!("{EXPERIMENT_COMMAND} --json"));
    let output = command.env("CARGO_TARGET_DIR", project.get_external_path("shared-target")).output().unwrap();
    let result = ProcessOutput::from(output).assert_exit_code(0).parse_json();
    assert_eq!(result["runs"][0]["scores"]["built"], 1.0, "{result}");
}

#[test]
fn a_search_path_in_the_project_resolves_to_the_twins_copy() {
    let score =
        "[scores.own]\ncommand = 'test $(cat ${PYTHONPATH%:*}/app.py)-0 = $FORKCAST_RUN -a -d ${PYTHONPATH#*:}'";
    let project = create_script_project("echo $1 > src/app.py", &format!("{TWO_TWINS}{score}"));
    project.write_file("src/app.py", "user").write_file(".gitignore", "vendor\n").write_file("vendor/library.py", "");
    let search_path =
        std::env::join_paths(["src", "vendor"].map(|name| project.get_path(name).canonicalize().unwrap()));
    let mut command = build_command(&project, "project", &format!("{EXPERIMENT_COMMAND} --json"));
    let result = ProcessOutput::from(command.env("PYTHONPATH", search_path.unwrap()).output().unwrap())
        .assert_exit_code(0)
        .parse_json();
    assert_eq!([0, 1].map(|index| result["runs"][index]["scores"]["own"].as_f64()), [Some(1.0); 2]);
}
