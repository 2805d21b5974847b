//! Other tools' traces and pipelines: what `plan` shows of them, the OTLP receiver, and the ATIF export.

mod atif;
mod otlp;
mod producers;

use crate::{conversations::build_conversation, support::*};

/// Two twins that each reply once, after a user's message that starts with `Person` or `Get me`.
const TWINS: &str = "[twins.a]\nmodel = \"lab/a\"\n[twins.b]\n[user]\nmax_exchanges = 1\n[[triggers]]\npattern = \"^(Person|Get me)\"\n";

fn create_project(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> TestProject {
    let project = TestProject::new(script);
    project.write_file("twins.toml", TWINS);
    project
}

#[test]
fn plan_shows_what_was_read_and_what_was_left_out() {
    let project = create_project(echo_request);
    project.write_file("chats.jsonl", &format!("{}\n{}\n", build_conversation("c1"), build_conversation("c2")));
    project.run_cli("plan chats.jsonl --twins twins.toml --where id=c2").assert_exit_code(0).assert_output_contains(&[
        "read as generic (1 file): 1 conversation, 2 user turns, 4 model turns, 2 tool calls",
        "left out: conversations that --where does not select (1)",
        "system     The logged prompt.",
        "call       find_order {\"order\":\"c2\"}",
        "tool       delivered on Monday",
    ]);
    project
        .run_cli("fork chats.jsonl --twins twins.toml --input-format atif")
        .assert_exit_code(2)
        .assert_output_contains(&["not a record of the format `atif`"]);
}

#[test]
fn atif_export_forks_again_with_the_same_history() {
    let project = create_project(echo_request);
    project.write_file("chats.jsonl", &build_conversation("c1").to_string());
    project.run_json("fork chats.jsonl --twins twins.toml", 0);
    project.run_cli("export last --format atif -o runs.jsonl").assert_exit_code(0);
    let [source, exported] =
        ["chats.jsonl", "runs.jsonl"].map(|file| project.run_json(&format!("plan {file} --twins twins.toml"), 0));
    assert_eq!(
        (&exported["import"]["formats"], &exported["import"]["conversations"]),
        (&json!({"atif": 1}), &json!(2))
    );
    assert_eq!(exported["import"]["preview"]["messages"], source["import"]["preview"]["messages"]);
}

#[test]
fn goal_gate_may_be_a_condition_or_criteria() {
    let project = TestProject::new(|_| {
        MockResponse::from_text(r#"{"status": "success", "context_updates": {"quality": "low"}}"#)
    });
    for (gate, exit_code, instruction) in [
        ("quality = low", 0, r#""quality", compared with "low""#),
        ("context.quality = high", 1, r#""quality", compared with "high""#),
        ("Output contains a summary", 0, "only if this holds: Output contains a summary"),
    ] {
        project.write_pipeline(&format!(
            r#"check [prompt="Check.", tools=none, goal_gate="{gate}"]; start -> check -> exit [weight=2.0]"#
        ));
        project.run_json("run p.dot", exit_code);
        assert_contains(&project.server.get_requests().last().unwrap().get_all_text(), &[instruction]);
    }
    project.write_pipeline(r#"check [prompt="Check.", goal_gate=ture]; start -> check -> exit [weight=2.5]"#);
    project
        .run_cli("validate p.dot")
        .assert_output_contains(&["`goal_gate` cannot be `ture`", "`weight` cannot be `2.5`"]);
}
