//! Injected faults in one process.

use super::job_fixture::{JobFixture, WorkloadKind};
use crate::support::*;

const KILLED_EXIT_CODE: i32 = 137;
const FAIL_POINT_VARIABLE: &str = "FORKCAST_FAIL_POINT";

fn run_with_fail_point(fixture: &JobFixture, point: &str, line: &str) -> ProcessOutput {
    fixture.project.build_command(&format!("{line} --json")).env(FAIL_POINT_VARIABLE, point).output().unwrap().into()
}

#[test]
fn seeded_chaos_changes_no_run_and_no_score() {
    let (mut injected, mut restarts) = (0, 0);
    let flags = std::env::var("FORKCAST_CHAOS_FLAGS").unwrap_or_default();
    for (index, workload) in WorkloadKind::ALL.into_iter().enumerate() {
        let workload_seeds: Vec<usize> = get_seeds(15).filter(|seed| seed % WorkloadKind::ALL.len() == index).collect();
        // The invariant checker reads every job in the project, so each project is used for at most 8 seeds.
        for seeds in workload_seeds.chunks(8) {
            let fixture = JobFixture::new(workload);
            for seed in seeds {
                println!("seed {seed}, {workload:?}");
                let result = fixture.assert_matches_baseline(|| {
                    let finished = fixture
                        .project
                        .run_cli(&format!("{} --chaos {seed} {flags} --json", fixture.command))
                        .assert_exit_code(0);
                    assert!(!finished.stderr.contains("panic"), "{}", finished.stderr);
                    finished.parse_json()
                });
                injected += result["chaos"]["injected"].as_u64().unwrap();
                restarts += result["chaos"]["restarts"].as_u64().unwrap();
            }
        }
    }
    println!("{injected} faults, {restarts} restarts");
    assert!(injected > restarts && restarts >= get_seeds(15).len() as u64);
}

#[test]
fn a_seed_reproduces_its_schedule() {
    let project = TestProject::new(echo_request);
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(70)));
    let count_injected_faults =
        |seed: u64| project.run_json(&format!("run p.dot --chaos {seed}"), 0)["chaos"]["injected"].clone();
    let first: Vec<Value> = (1..=3).map(count_injected_faults).collect();
    assert_eq!(first, (1..=3).map(count_injected_faults).collect::<Vec<_>>());
    assert!(first.iter().any(|injected| *injected != first[0]), "{first:?}");
}

#[test]
fn a_panic_in_any_actor_loses_only_the_calls_in_flight() {
    let cases = [
        (WorkloadKind::Branches, "journal@1 journal@17 budget@5 provider@3 pool@2 twin run@6 node@7 judge@2"),
        (WorkloadKind::FreeFlow, "exchange@2 critic@2 journal@30"),
        (WorkloadKind::Conversation, "bot@2 simulator journal@12"),
    ];
    for (workload, points) in cases {
        let fixture = JobFixture::new(workload);
        for point in points.split(' ') {
            let result = fixture.assert_matches_baseline(|| {
                let mut command = fixture.project.build_command(&format!("{} --json", fixture.command));
                let output =
                    command.env(FAIL_POINT_VARIABLE, point).env("FORKCAST_LOG", "forkcast=debug").output().unwrap();
                let actor = point.split('@').next().unwrap();
                ProcessOutput::from(output)
                    .assert_exit_code(0)
                    .assert_output_contains(&["restarting", &format!("a panic at `{actor}`")])
                    .parse_json()
            });
            let usage = &result["usage"];
            assert_eq!(
                usage["turns"].as_u64().unwrap() - usage["in_doubt"]["turns"].as_u64().unwrap(),
                fixture.call_count
            );
        }
    }
}

#[test]
fn a_crash_at_any_fail_point_is_resumed() {
    let fixture = JobFixture::new(WorkloadKind::Files);
    for point in "before-append after-append after-sync before-call after-call before-action after-action".split(' ') {
        fixture.assert_matches_baseline(|| {
            run_with_fail_point(&fixture, &format!("{point}@2"), &fixture.command).assert_exit_code(KILLED_EXIT_CODE);
            run_with_fail_point(&fixture, &format!("{point}@3"), "resume last").assert_exit_code(KILLED_EXIT_CODE);
            fixture.project.run_json("resume last", 0)
        });
    }
}

#[test]
fn a_job_that_crashes_after_every_few_appends_still_finishes() {
    let fixture = JobFixture::new(WorkloadKind::Branches);
    fixture.assert_matches_baseline(|| {
        run_with_fail_point(&fixture, "before-append@3", &fixture.command).assert_exit_code(KILLED_EXIT_CODE);
        let mut attempts = (1..200).map(|attempt| {
            run_with_fail_point(&fixture, &format!("after-append@{}", 1 + attempt % 5), "resume last --concurrency 1")
        });
        attempts.find(|attempt| attempt.code != KILLED_EXIT_CODE).unwrap().assert_exit_code(0).parse_json()
    });
}

#[test]
fn an_invalid_fail_point_is_rejected() {
    let fixture = JobFixture::new(WorkloadKind::Chain);
    let requests = fixture.count_requests();
    for point in ["before-cal", "after-call@0", "after-call@x"] {
        run_with_fail_point(&fixture, point, &fixture.command)
            .assert_exit_code(2)
            .assert_output_contains(&[FAIL_POINT_VARIABLE, "before-call"]);
    }
    assert_eq!(fixture.count_requests(), requests);
}

#[test]
fn rejected_hung_and_interrupted_responses_do_not_change_the_result() {
    let fixture = JobFixture::new(WorkloadKind::Branches);
    let settings =
        fixture.project.read_file("forkcast.toml").replace("[providers.lab]", "[providers.lab]\ntimeout = 2");
    fixture.project.write_file("forkcast.toml", &settings);
    let build_error = |status| Some(MockResponse::from_error(status, "not now").with_header("retry-after-ms", "1"));
    fixture.override_responses(vec![
        build_error(429),
        None,
        build_error(500),
        Some(MockResponse::new_hanging()),
        None,
        Some(MockResponse::new_interrupted("Half a")),
    ]);
    let result = fixture.assert_matches_baseline(|| fixture.project.run_json(&fixture.command, 0));
    assert!(result["usage"]["in_doubt"]["turns"].as_u64() >= Some(2));
}

#[test]
fn a_job_under_chaos_never_exceeds_its_cap() {
    let fixture = JobFixture::with_repeats(WorkloadKind::Chain, 3);
    for seed in 0..3 {
        fixture.assert_matches_baseline(|| {
            let initial_count = fixture.count_requests();
            let paused = fixture.project.run_json(&format!("{} --chaos {seed} --budget-turns 15", fixture.command), 3);
            assert_eq!(paused["status"], "budget_exhausted");
            assert!(fixture.count_requests() - initial_count <= 15);
            fixture.project.run_json("resume last --budget-turns 200", 0)
        });
    }
}
