//! Checks on published data sets, which are not in this repository. `FORKCAST_DATA` names a directory that contains
//! `conversations/dt-chat` (github.com/caio-bernardo/dt-chat) and `conversations/tau-bench`
//! (github.com/sierra-research/tau-bench). Run them with `cargo test --test cli public_data -- --ignored`.

use std::{collections::HashSet, path::Path};

use super::*;

fn fork_data_set(project: &TestProject, data: &str, twins: &str) -> Value {
    let data_directory =
        std::env::var_os("FORKCAST_DATA").expect("set FORKCAST_DATA to the directory that contains the data sets");
    let mut command =
        project.write_file("twins.toml", twins).build_command("fork --twins twins.toml --json --budget-tokens 1000M");
    ProcessOutput::from(command.arg(Path::new(&data_directory).join("conversations").join(data)).output().unwrap())
        .assert_exit_code(0)
        .parse_json()
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn dt_chat_forks_at_each_request_for_a_human() {
    for (limit, fork_count) in [(1, 143), (0, 267)] {
        let project = TestProject::new(echo_request);
        let twins = format!("max_forks_per_conversation = {limit}\n[twins.a]\n[user]\nmax_exchanges = 1");
        assert_eq!(
            fork_data_set(&project, "dt-chat/labelled.jsonl", &twins)["stops"],
            json!({"a": {"max_exchanges": fork_count}})
        );
        assert_eq!(get_model_requests(&project, "small").len(), fork_count);
    }
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn tau_bench_forks_at_transfers_with_its_own_tools_and_personas() {
    for protocol in PROTOCOLS {
        let project = set_protocol(protocol, TestProject::new(echo_request));
        let twins = "[twins.a]\n[[triggers]]\ntool = \"transfer_to_human_agents\"\n[user]\nmodel = \"lab/user\"\nmax_exchanges = 2";
        let result = fork_data_set(&project, "tau-bench/trajectories.jsonl", twins);
        assert_eq!(result["stops"], json!({"a": {"max_exchanges": 32}}));
        assert_eq!(collect_run_field(&result, "/case").as_array().unwrap().iter().collect::<HashSet<_>>().len(), 10);

        let (bot, user) = (get_model_requests(&project, "small"), get_model_requests(&project, "user"));
        assert_eq!((bot.len(), user.len()), (64, 32));
        assert!(bot.iter().all(|request| request.tools.iter().any(|tool| tool == "transfer_to_human_agents")));
        assert!(!user.iter().any(is_persona_request));
        assert_eq!(user.iter().map(|request| &request.system).collect::<HashSet<_>>().len(), 10);
    }
}
