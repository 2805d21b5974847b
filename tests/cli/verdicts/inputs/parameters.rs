//! A parameter without a value is an error before any call.

use crate::{
    conversations::{FORK_COMMAND, create_conversation_project, get_model_requests},
    support::*,
};

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.csv --twins twins.toml";

fn create_project(pipeline: &str) -> TestProject {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!("node [tools=none]\n{pipeline}"));
    project
        .write_file("cases.csv", "shop,query\nAcme,Open today?\n")
        .write_file("twins.toml", "[twins.a]\n[twins.b]\n");
    project
}

#[track_caller]
fn assert_refused(project: &TestProject, command: &str, substrings: &[&str]) {
    let request_count = project.server.get_requests().len();
    project.run_cli(command).assert_exit_code(2).assert_output_contains(substrings);
    assert_eq!(project.server.get_requests().len(), request_count);
}

#[test]
fn run_experiment_and_plan_refuse_an_unset_parameter() {
    for pipeline in [
        r#"a [prompt="At $shop: $question"]; start -> a -> exit"#,
        r#"a [prompt="Answer the question at $shop"]; b [prompt="Check ${question}"]; start -> a -> b -> exit"#,
        r#"a [prompt="At $shop\n```json\n[\"$question\"]\n```"]; start -> a -> exit"#,
        r#"goal="Answer $question"; a [prompt="At $shop"]; start -> a -> exit"#,
        r#"a [shape=folder, dot_file="child.dot"]; start -> a -> exit"#,
    ] {
        let project = create_project(pipeline);
        project.write_file("child.dot", r#"digraph { start -> inner -> exit; inner [prompt="$shop $question"] }"#);
        assert_refused(&project, EXPERIMENT_COMMAND, &["`$question`", "`shop`"]);
        assert_refused(&project, &EXPERIMENT_COMMAND.replace("experiment", "plan"), &["`$question`"]);
        assert_refused(&project, "run p.dot --param shop=Acme", &["`$question`", "--param question="]);
        project.run_cli("plan p.dot").assert_exit_code(0).assert_output_contains(&["cannot run yet"]);
        project.run_json(&format!("{EXPERIMENT_COMMAND} --param question=Why?"), 0);
        assert_contains(project.get_prompts().last().unwrap(), &["Why?"]);
    }
}

#[test]
fn an_ambiguous_name_is_refused_if_no_case_field_is_used_and_so_is_an_empty_goal() {
    for name in ["$QUESTION", "`$question`", "$goal"] {
        let project = create_project(&format!("a [prompt=\"Answer {name}\"]; start -> a -> exit"));
        assert_refused(&project, EXPERIMENT_COMMAND, &[name, "has no value"]);
    }
}

#[test]
fn ambiguous_name_is_refused_although_another_parameter_is_used() {
    for (prompt, name) in [
        ("At $shop: $query, again $QUERY", "`$QUERY`"),
        ("At $shop: $QUESTION", "`$QUESTION`"),
        ("At $shop: $query `$question`", "`$question`"),
        ("At $shop run `search $question`", "`$question`"),
        ("At $shop answer $query && $question", "`$question`"),
    ] {
        let project = create_project(&format!("a [prompt=\"{prompt}\"]; start -> a -> exit"));
        assert_refused(&project, EXPERIMENT_COMMAND, &[name, "has no value"]);
    }
}

#[test]
fn program_variables_are_sent_beside_parameters() {
    const LITERAL: &str = "Print $env:PATH, $HOME, $BUILD_DIR and `$this`. Run `rm $target`.";
    let project = create_project(&format!("a [prompt=\"$shop $query {LITERAL}\"]; start -> a -> exit"));
    project.run_json(EXPERIMENT_COMMAND, 0);
    assert_contains(project.get_prompts().last().unwrap(), &[&format!("Acme Open today? {LITERAL}")]);
}

#[test]
fn each_twin_needs_the_parameters_of_its_own_prompts() {
    let project = create_project(r#"a [prompt="At $shop"]; start -> a -> exit"#);
    project.run_json("run p.dot --param shop=Acme --logs-root ../source", 0);
    for setting in ["system = \"Be $tone.\"", "nodes.a.prompt = \"Be $tone at $shop.\""] {
        project
            .write_file("twins.toml", &format!("[twins.a]\n{setting}\nparams.tone = \"dry\"\n[twins.b]\n{setting}\n"));
        assert_refused(&project, EXPERIMENT_COMMAND, &["`$tone`", "twin `b`"]);
        assert_refused(&project, "fork ../source --at a --twins twins.toml", &["`$tone`", "twin `b`"]);
        project.run_json("fork ../source --at a --twins twins.toml --param tone=warm", 0);
    }
}

#[test]
fn literal_dollar_signs_and_context_keys_are_not_parameters() {
    const LITERAL: &str = "It is $5 in $HOME, or $cost + 1$ there. Run `rm $target`.\nfor f in *; do wc $f; done";
    let project = TestProject::new(|_| {
        MockResponse::from_text(r#"{"outcome": "success", "context_updates": {"tone": "dry", "size": "XL"}}"#)
    });
    project.write_pipeline(&format!(
        "a [prompt=\"Set the key tone.\"]; t [shape=parallelogram, tool_command=\"echo $FORKCAST_RUN\"]\n\
         b [prompt=\"TASK b $tone ${{context.size}} ${{tool.output}} $last_stage $$price {LITERAL}\"]\n\
         start -> a -> t -> b -> exit"
    ));
    project.run_json("run p.dot", 0);
    assert_contains(
        project.find_request("TASK b").get_last_text(),
        &[&format!("TASK b dry XL main-0 a $price {LITERAL}")],
    );
}

#[test]
fn a_bots_pipeline_and_system_prompt_need_their_parameters() {
    let pipeline_bot =
        create_conversation_project("[twins.a]\npipeline = \"p.dot\"\nknowledge = [\"shop\"]", 1, echo_request);
    pipeline_bot
        .write_file("shop/faq.md", "Open.")
        .write_pipeline(r#"a [prompt="$message $passages_shops"]; start -> a -> exit"#);
    for command in [FORK_COMMAND, "plan chats.jsonl --twins twins.toml"] {
        assert_refused(&pipeline_bot, command, &["`$passages_shops`", "did you mean `passages_shop`?"]);
    }

    const TWIN: &str = "[twins.a]\nsystem = \"Work for $shop, rated $$$, at $5.\"";
    assert_refused(
        &create_conversation_project(TWIN, 1, echo_request),
        FORK_COMMAND,
        &["`$shop`", "`params` of twin `a`"],
    );
    let model_bot = create_conversation_project(&format!("{TWIN}\nparams.shop = \"Acme\""), 1, echo_request);
    model_bot.run_json(FORK_COMMAND, 0);
    assert_eq!(get_model_requests(&model_bot, "small")[0].system, "Work for Acme, rated $$$, at $5.");
}
