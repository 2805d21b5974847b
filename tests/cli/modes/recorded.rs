//! Constrained mode's requests, against a recorded job. If this fails, users' stored jobs no longer replay.

use std::path::Path;

use forkcast_journal::{Event, JobDir, StoredJob};

use crate::support::*;

/// Returns each request's digest and text, each response and each step, sorted by effect key. The digests cover the
/// threads.
fn read_calls_and_steps(dir: &Path) -> Vec<(String, String)> {
    let mut events = Vec::new();
    let job = StoredJob::open_job(JobDir::from_path(dir.into())).unwrap();
    let visit = |_, record: forkcast_journal::Record| {
        let content = match record.event {
            Event::CallStarted(call) => json!([call.digest, call.model, call.system, call.earlier, call.latest]),
            Event::CallFinished(call) => json!([call.end, call.spend]),
            Event::StepFinished(step) => json!(forkcast_journal::Step { latency_ms: 0, thread: None, ..*step }),
            _ => return,
        };
        events.push((record.key.to_string(), content.to_string()));
    };
    job.reader.follow(0, visit).unwrap();
    events.sort();
    events
}

#[test]
fn a_recorded_constrained_job_replays_bit_for_bit() {
    let project = TestProject::new(echo_request);
    project.write_file("p.dot", include_str!("../../recorded/constrained/p.dot"));
    project.write_file("old/journal.jsonl", include_str!("../../recorded/constrained/journal.jsonl"));
    let recorded = project.run_cli("show old --json").parse_json();

    let replay = project.run_json("run p.dot --param source=checkout --replay old --logs-root new", 0);
    assert_eq!(get_path(&replay), "start split entities relations merge render polish exit");
    assert_eq!(get_deterministic_fields(&replay), get_deterministic_fields(&recorded));
    assert_eq!(replay["runs"][0]["usage"], recorded["runs"][0]["usage"]);
    assert_eq!(read_calls_and_steps(&project.get_path("new")), read_calls_and_steps(&project.get_path("old")));
    assert_eq!(project.server.get_stats().requests, 0);

    project
        .run_cli("run p.dot --param source=refund --replay old")
        .assert_exit_code(1)
        .assert_output_contains(&["differs from the replayed job"]);
}
