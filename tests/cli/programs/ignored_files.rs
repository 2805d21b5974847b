//! The state in which twins see the files that git ignores.

use super::*;

const FORK: &str = "fork ../recording --at 2 --twins twins.toml";

/// Creates a project whose model repeats the request's last message.
fn create_echo_project() -> TestProject {
    let project = create_project(|request| MockResponse::from_text(request.get_last_text()));
    project.write_file(".gitignore", "*.bin\n*.log\ndata/\n.venv/\nnode_modules/\n");
    project.write_file("twins.toml", "[twins.a]\n");
    project
}

fn record_program(project: &TestProject, body: &str) -> Value {
    write_program(project, "program.py", body);
    run_program_json(project, "record --logs-root ../recording -- python3 -S program.py", 0)
}

#[test]
fn twins_start_from_the_ignored_files_as_the_recording_found_them() {
    let project = create_echo_project();
    project.write_file("data/a/b/stock", "70").write_file("data/a/removed", "kept").write_file("data/c/limit", "5");
    project.write_file("data/tracked", "").write_file("unused.log", "old");
    project.write_file(".venv/pyvenv.cfg", "").write_file(".venv/lib/module.py", "VALUE = 1");
    project.run_shell("mkdir empty && truncate -s 17M large.bin && git init -q && git add -f data/tracked");
    let body = "sys.dont_write_bytecode = False; sys.path.append('.venv/lib'); import module\n\
        run_agent('first'); run_agent('second')\n\
        print(Path('data/a/b/stock').read_text(), os.path.getsize('large.bin') >> 20, Path('data/a/removed').read_text(),\n\
            sorted(os.listdir('data')), os.listdir('data/a/b'), os.path.exists('new.log'))\n\
        Path('data/a/b/stock').write_text('10'); os.truncate('large.bin', 1); os.remove('data/a/removed')\n\
        for name in ['data/new', 'data/a/b/new', 'new.log', 'empty/new']: Path(name).write_text('')";
    let expected = "70 17 kept ['a', 'c', 'tracked'] ['stock'] False";
    assert_eq!(list_outputs(&record_program(&project, body)), [expected]);
    assert!(project.get_path(".venv/lib/__pycache__").exists());
    let replay = run_program_json(&project, "record --replay ../recording -- python3 -S program.py", 0);
    assert_eq!(list_outputs(&replay), [expected]);

    project.write_file("unused.log", "new").write_file(".venv/lib/later.py", "");
    let score = "[scores.files]\ncommand = \"grep -q 5 data/c/limit && grep -q 10 data/a/b/stock\"\n";
    for (workspace, flags) in [("", "--workers 1"), ("[workspace]\ncopy = [\"data/a\"]\n", "")] {
        project.write_file("twins.toml", &format!("[twins.a]\n{score}{workspace}"));
        let result = project.run_json(&format!("{FORK} {flags}"), 0);
        assert_eq!(list_outputs(&result), [expected]);
        assert_eq!(result["runs"][0]["scores"], json!({"files": 1.0}), "{result:#}");
    }
    assert_eq!([project.read_file("data/a/b/stock"), project.read_file("data/new")], ["10", ""]);
}

#[test]
fn a_twin_that_uses_a_changed_file_without_its_initial_state_is_not_scored() {
    let project = create_echo_project();
    project.write_file("data/a/edited", "old").write_file("data/b/removed", "");
    project.write_file("data/secret", API_KEY).write_file("data/prefix", "old").write_file("data/same", "");
    project.write_file("node_modules/a/patched.js", "old").write_file("node_modules/b/upgraded.js", "old");
    let body = "Path('data/prefix').read_text(); run_agent('first'); run_agent('second')\n\
        if 'PROBE' in os.environ: eval(os.environ['PROBE'])\n\
        else: Path('data/secret').write_text(''); Path('node_modules/a/patched.js').write_text('new')";
    record_program(&project, body);
    project.write_file("data/a/edited", "new");
    project.write_file("node_modules/b/upgraded.js", "new").run_shell("rm data/b/removed");

    let probes = [
        ("open('data/a/edited')", json!("files_lost"), "data/a/edited has changed"),
        ("os.path.exists('data/b/removed')", json!("files_lost"), "data/b/removed has changed"),
        ("os.listdir('data')", Value::Null, "data was listed with symbolic links"),
        ("open('data/secret')", json!("files_lost"), "data/secret has changed"),
        ("open('node_modules/a/patched.js')", json!("files_lost"), "patched.js has changed"),
        ("open('node_modules/b/upgraded.js')", Value::Null, "installed dependencies have changed"),
        ("open('data/same')", Value::Null, ""),
    ];
    let twins =
        probes.iter().enumerate().map(|(index, (probe, ..))| format!("twins.t{index}.env.PROBE = \"{probe}\"\n"));
    project.write_file("twins.toml", &String::from_iter(twins));
    let result = project.run_cli(&format!("{FORK} --json")).parse_json();
    for (index, (probe, fault, note)) in probes.iter().enumerate() {
        let run = &result["runs"][index];
        assert_eq!(run["fault"], *fault, "{probe}: {result:#}");
        assert_contains(run["notes"].as_str().unwrap_or_default(), &[note]);
    }

    let request_count = count_requests(&project);
    project.write_file("data/prefix", "new");
    project.run_cli(FORK).assert_exit_code(1).assert_output_contains(&["so none ran", "data/prefix has changed"]);
    assert_eq!(count_requests(&project), request_count);
}

#[test]
fn a_twin_finds_the_files_of_an_ignored_directory_except_hidden_ones() {
    let project = create_echo_project();
    project.write_file("data/first", "fact").write_file("data/a/second", "fact").write_file("data/a/key", API_KEY);
    project.write_file("data/cases.jsonl", "{\"expected\": \"fact\"}");
    let body = "run_agent('task'); os.system('grep -rl fact data | sort'); Path('data/a/second').write_text('twin')";
    write_program(&project, "program.py", body);
    let command = "experiment --cases data/cases.jsonl --twins twins.toml -- python3 -S program.py";
    let result = run_program_json(&project, command, 0);
    assert_eq!(list_outputs(&result), ["data/a/second\ndata/first"]);
    assert_eq!(project.read_file("data/a/second"), "fact");
    project.run_shell(&format!("! grep -R {API_KEY} .forkcast"));
}

#[test]
fn a_twin_follows_an_ignored_link_to_its_initial_target() {
    let project = create_echo_project();
    project.write_file("data/v1/fact", "old").write_file("data/v2/fact", "new").run_shell("ln -s v1 data/current");
    let body = "run_agent('first'); run_agent('second'); print(Path('data/current/fact').read_text())\n\
        os.remove('data/current'); os.symlink('v2', 'data/current')";
    record_program(&project, body);
    assert_eq!(list_outputs(&project.run_json(FORK, 0)), ["old"]);
}

#[test]
fn runs_are_reused_only_while_the_ignored_files_are_unchanged() {
    let project = create_echo_project();
    project.write_file("data/a/fact", "old").write_file("cases.jsonl", "{}");
    write_program(&project, "program.py", "print(run_agent(Path('data/a/fact').read_text()))");
    let run_experiment = |flags: &str| {
        let command = format!("experiment --cases cases.jsonl --twins twins.toml {flags} -- python3 -S program.py");
        run_program_json(&project, &command, 0)
    };
    run_experiment("");
    assert_eq!(list_outputs(&run_experiment("--reuse last")), ["old"]);
    project.write_file("data/a/fact", "new");
    assert_eq!(list_outputs(&run_experiment("--reuse last")), ["new"]);
    assert_eq!(project.get_prompts(), ["old", "new"]);
}
