//! `export --format atif` of pipelines and recorded programs.

use crate::support::*;

/// Returns the trajectories of the last job.
fn export_trajectories(project: &TestProject) -> Vec<Value> {
    let output = project.run_cli("export last --format atif").assert_exit_code(0);
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Lists the sources of the steps of `trajectory`, with `*` for copied context and `+` for each result.
fn format_steps(trajectory: &Value) -> String {
    let format_step = |step: &Value| {
        let copied_mark = if step["is_copied_context"] == true { "*" } else { "" };
        let result_marks = "+".repeat(step["observation"]["results"].as_array().map_or(0, Vec::len));
        format!("{copied_mark}{}{result_marks}", step["source"].as_str().unwrap())
    };
    let steps = trajectory["steps"].as_array().unwrap().iter().filter(|step| step["source"] != "system");
    Vec::from_iter(steps.map(format_step)).join(" ")
}

/// Runs a pipeline in which `a` and `c` share a thread, and `b` has its own.
pub(super) fn run_two_thread_pipeline(project: &TestProject) -> Value {
    project.write_pipeline(
        r#"node [tools=none]; a [prompt="TASK a", fidelity=full, thread_id=t]; b [prompt="TASK b"]
        c [prompt="TASK c", fidelity=full, thread_id=t]; start -> a -> c -> b -> exit"#,
    );
    project.run_json("run p.dot", 0)
}

#[test]
fn pipeline_run_has_a_trajectory_for_each_thread() {
    let project = super::create_project(echo_request);
    run_two_thread_pipeline(&project);
    let trajectories = export_trajectories(&project);
    assert_eq!(Vec::from_iter(trajectories.iter().map(format_steps)), ["user agent user agent", "user agent"]);
    let reply = trajectories[0]["steps"].as_array().unwrap().last().unwrap();
    assert!(reply["metrics"]["prompt_tokens"].as_u64() > Some(0) && reply["model_name"].is_string(), "{reply}");

    project.write_file("twins.toml", "[twins.a]\n");
    project.run_json("fork last --at c --twins twins.toml", 0);
    assert_eq!(format_steps(&export_trajectories(&project)[0]), "*user *agent user agent");
}

#[test]
fn recorded_program_and_its_twin_have_one_trajectory() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 | 3 => MockResponse::from_tool_call("append", json!({"word": "w"})),
        _ => MockResponse::from_text("Done."),
    });
    let url = project.server.get_base_url();
    let provider =
        format!("[providers.openai]\napi = \"openai-chat\"\nbase_url = \"{url}\"\napi_key_env = \"LAB_KEY\"\n");
    project.append_file("forkcast.toml", &provider).write_file("agent.py", include_str!("../programs/agent.py"));
    project.write_file("twins.toml", "[twins.a]\n");
    project.run_cli("record -- python3 -S agent.py task").assert_exit_code(0);
    let trajectories = export_trajectories(&project);
    assert_eq!(Vec::from_iter(trajectories.iter().map(format_steps)), ["user agent+ agent+ agent"]);
    assert_eq!(trajectories[0]["steps"][0]["message"], "Be thorough.");

    project.run_json("fork last --at 2 --twins twins.toml", 0);
    assert_eq!(Vec::from_iter(export_trajectories(&project).iter().map(format_steps)), ["*user *agent+ agent+ agent"]);
}
