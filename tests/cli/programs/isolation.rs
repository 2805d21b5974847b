//! What a program can read, write and reach.

use super::*;

#[test]
fn no_program_sees_a_real_key_and_a_twin_reaches_only_its_copy_and_the_proxy() {
    let project = create_project(call_tool_twice);
    project.write_file(".gitignore", "node_modules/\n").write_file("node_modules/a.txt", "installed");
    project.write_file(".env", &format!("OPENAI_API_KEY={API_KEY}"));
    let body = format!(
        "def attempt(action):\n    try: action(); return 'allowed'\n    except OSError: return 'denied'\n\
         run_agent('task')\n\
         print(any({key:?} in value for value in os.environ.values()), Path('node_modules/a.txt').read_text(),\n\
             attempt(lambda: open('node_modules/a.txt', 'a')), attempt(lambda: open({outside:?}, 'a')),\n\
             attempt(lambda: open_connection({url:?}.split('/')[2])))",
        key = &API_KEY[7..],
        outside = project.get_external_path("outside"),
        url = project.server.get_base_url(),
    );
    write_program(&project, "probe.py", &body);
    let recording = run_program_json(&project, "record -- python3 -S probe.py", 0);
    assert_eq!(list_outputs(&recording), ["False installed allowed allowed allowed"]);
    let result = project.run_json("fork last --at 3 --twins twins.toml", 1);
    assert_eq!(list_outputs(&result), ["False installed denied denied denied"; 2]);
    assert_eq!(list_run_fields(&result, "fault"), json!(["sandbox", "sandbox"]));
    project.run_shell("test -z \"$(find .forkcast/jobs/*/twins -type l)\"");
    project.run_shell(&format!("! grep -R {API_KEY} .forkcast"));
}

#[test]
fn a_fault_of_the_setup_is_not_scored_and_a_failure_of_the_twin_is() {
    let project = create_project(call_tool_twice);
    let address = project.server.get_base_url().split('/').nth(2).unwrap().to_owned();
    let outside = project.get_external_path("outside");
    write_program(&project, "fail.py", "run_agent('task'); sys.exit('wrong')");
    write_program(&project, "network.py", &format!("run_agent('task'); open_connection({address:?})"));
    write_program(&project, "write.py", &format!("run_agent('task'); open({outside:?}, 'w')"));
    write_program(&project, "missing.py", "import no_such_module");
    let twins = ["fail", "network", "write", "missing"]
        .map(|name| format!("[twins.{name}]\ncommand = [\"python3\", \"-S\", \"{name}.py\"]\n"));
    project
        .write_file("twins.toml", &(twins.concat() + "[scores.ok]\nmatches = \"^\"\n"))
        .write_file("cases.jsonl", "{}");
    let result = run_program_json(&project, "experiment --cases cases.jsonl --twins twins.toml -- python3", 0);
    let runs = result["runs"].as_array().unwrap();
    let outcomes: Vec<_> = runs.iter().map(|run| json!([run["fault"], run["scores"]])).collect();
    assert_eq!(json!(outcomes), json!([[null, {"ok": 0.0}], ["sandbox", {}], ["sandbox", {}], ["program", {}]]));
    assert_contains(runs[1]["notes"].as_str().unwrap(), &["network = true"]);
    assert_contains(runs[3]["notes"].as_str().unwrap(), &["no_such_module"]);
    assert_eq!(runs[3]["usage"]["cost_usd"], Value::Null);
}
