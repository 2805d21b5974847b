//! Processes that a worker starts for a job: MCP servers, command providers and live tools.

use super::processes::*;
use crate::{
    agent::ends_with_tool_result,
    support::{redis::RedisServer, *},
};

/// An MCP server script whose only tool returns the script's first argument.
const MCP_SERVER: &str = r#"while read -r line; do
    case $line in
        *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sky","version":"1"}}';;
        *tools/list*) reply='"result":{"tools":[{"name":"today","inputSchema":{"type":"object"}}]}';;
        *tools/call*) reply='"result":{"content":[{"type":"text","text":"'$1'"}]}';;
        *) reply='"error":{"code":-32601,"message":"unknown"}';;
    esac
    [[ $line =~ \"id\":[0-9]+ ]] && echo "{\"jsonrpc\":\"2.0\",$BASH_REMATCH,$reply}"
done"#;

/// Returns the settings of an MCP server and a command provider, whose outputs both include `owner`.
fn format_program_settings(owner: &str) -> String {
    format!(
        "[mcp.sky]\ncommand = [\"bash\", \"sky.sh\", \"{owner} sky\"]\n\
         [providers.tool]\ncommand = [\"bash\", \"-c\", \"cat > heard.txt; echo {owner} program\"]\n"
    )
}

#[test]
fn private_workers_use_the_jobs_programs_and_broker_workers_use_their_own() {
    let project = TestProject::new(|request| match ends_with_tool_result(request) {
        true => MockResponse::from_text(format!("I saw {}", request.get_last_text())),
        false => MockResponse::from_tool_call("sky__today", "{}"),
    });
    project.write_pipeline(
        "look [prompt=Look]; tell [prompt=Tell, llm_model=\"tool/any\"]; start -> look -> tell -> exit",
    );
    let scores = "[scores.job]\ncommand = \"grep -q 'job sky' heard.txt\"\n\
                  [scores.worker]\ncommand = \"grep -q 'worker sky' heard.txt\"\n";
    project.write_file("twins.toml", &format!("[twins.only]\n{scores}")).write_file("cases.jsonl", "{\"id\": \"one\"}");
    let (redis, line) = (RedisServer::start_server(""), "experiment p.dot --cases cases.jsonl --twins twins.toml");
    let unconfigured_worker = start_worker(&project, &redis, "--allow-commands");
    project.write_file("sky.sh", MCP_SERVER).append_file("forkcast.toml", &format_program_settings("job"));
    let get_outcome = |result: &Value| json!([result["runs"][0]["output"], result["runs"][0]["scores"]]);

    let private = project.run_json(&format!("{line} --workers 1"), 0);
    assert_eq!(get_outcome(&private), json!(["job program", {"job": 1.0, "worker": 0.0}]));

    let invariants = InvariantChecker::capture_baseline(&project);
    project
        .run_cli(&format!("{line} --broker {}", redis.get_url()))
        .assert_exit_code(3)
        .assert_output_contains(&["Add [mcp.sky] to the worker's"]);
    unconfigured_worker.kill_process();
    let settings = project.get_external_path("worker/forkcast.toml");
    std::fs::write(&settings, std::fs::read_to_string(&settings).unwrap() + &format_program_settings("worker"))
        .unwrap();
    let _configured_worker = start_worker(&project, &redis, "--allow-commands");
    let shared = project.run_json("resume last", 0);
    assert_eq!(get_outcome(&shared), json!(["worker program", {"job": 0.0, "worker": 1.0}]));
    invariants.assert_invariants(&shared, line);
}

#[test]
fn a_brokers_worker_runs_a_live_tool_in_the_twins_copy_and_needs_no_mcp_server_for_a_conversation() {
    let project = TestProject::new(|request| match ends_with_tool_result(request) {
        true => MockResponse::from_text(request.get_last_text()),
        false => MockResponse::from_tool_call("where", "{}"),
    });
    let twins = "[twins.only]\ntools = \"@tools.json\"\n[tools.where]\nlive = true\ncommand = \"cat marker.txt\"\n\
                 [[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 1";
    project.write_file("twins.toml", twins).write_file("tools.json", r#"[{"name": "where"}]"#);
    project.write_file("chats.jsonl", r#"{"messages": [{"role": "user", "content": "A person"}]}"#);
    project.write_file("marker.txt", "from the project");
    let (redis, line) = (RedisServer::start_server(""), "fork chats.jsonl --twins twins.toml");
    let _restricted_worker = start_worker(&project, &redis, "");
    project.append_file("forkcast.toml", &format_program_settings("job"));
    let get_output = |result: Value| result["runs"][0]["output"].as_str().unwrap().trim().to_owned();

    assert_eq!(get_output(project.run_json(&format!("{line} --workers 1"), 0)), "from the project");
    project
        .run_cli(&format!("{line} --broker {}", redis.get_url()))
        .assert_exit_code(3)
        .assert_output_contains(&["--allow-commands"]);
    let _command_worker = start_worker(&project, &redis, "--allow-commands");
    assert_eq!(get_output(project.run_json("resume last", 0)), "from the project");
}
