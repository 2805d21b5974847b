//! A state restored from snapshots equals the state built from the whole journal.

use std::{fs, path::Path};

use forkcast_config::TwinConfig;
use forkcast_graph::Outcome;
use forkcast_journal::{
    Event, Fork, JobDir, JobSpec, JobStop, JournalError, JournalWriter, ReadExtent, Reader, Record, RunId, RunScores,
    RunSnapshot, SavedWorkspace, Step, StoredJob,
};
use serde_json::{Value, json};

const FORK_COUNT: usize = 1000;
const SCORED_RUN_COUNT: u32 = 300;
const OPEN_RUN: RunId = RunId(SCORED_RUN_COUNT + 1);
const REPEATED_TEXT: &str = "a text that is long enough to be stored once and referenced by all later lines";

fn append_event(writer: &mut JournalWriter, run: RunId, event: Event) {
    writer.append_record(&Record::new(Some(run), "node@1".into(), event)).unwrap();
    writer.flush_records().unwrap();
}

fn append_step(writer: &mut JournalWriter, run: RunId) {
    append_event(writer, run, Event::StepStarted { node: "node".into() });
    append_event(writer, run, Event::StepFinished(Step::new("node".into(), Outcome::fail(REPEATED_TEXT)).into()));
}

fn build_run_snapshot(step_count: u64) -> RunSnapshot {
    RunSnapshot { step_count, latency_ms: 7, state_json: "{}".into() }
}

/// Writes more than 1 MiB of scored runs, skips one run, and leaves `OPEN_RUN` one step after its snapshot.
fn write_job(directory: &Path, id: &str) -> (JobDir, JournalWriter) {
    let dir = JobDir::from_path(directory.into());
    let mut spec = JobSpec { id: id.into(), ..JobSpec::default() };
    spec.twins.twins = vec![TwinConfig::default(); 2];
    let mut writer = JournalWriter::create_journal(&dir, spec, vec![Fork::default(); FORK_COUNT]).unwrap();
    for run in (0..SCORED_RUN_COUNT).map(RunId) {
        append_step(&mut writer, run);
        let padding = Event::ActionFinished { result: json!(vec![1234567; 500]), latency_ms: 0 };
        append_event(&mut writer, run, padding);
        append_event(&mut writer, run, Event::RunFinished(Box::default()));
        let scores = RunScores { scores: [("correct".into(), 1.0)].into(), ..RunScores::default() };
        append_event(&mut writer, run, Event::RunScored(scores.into()));
    }
    append_event(&mut writer, OPEN_RUN, Event::WorkspaceSaved(SavedWorkspace::default()));
    append_step(&mut writer, OPEN_RUN);
    append_step(&mut writer, OPEN_RUN);
    writer.set_run_snapshot(OPEN_RUN, build_run_snapshot(2));
    append_step(&mut writer, OPEN_RUN);
    (dir, writer)
}

fn write_stopped_job(directory: &Path, id: &str) -> JobDir {
    let (dir, mut writer) = write_job(directory, id);
    writer.append_record(&Record::from_job_event(Event::JobStopped(JobStop::new_cancelled()))).unwrap();
    writer.flush_records().unwrap();
    writer.close_journal();
    dir
}

fn assert_state_matches_journal(writer: &mut JournalWriter, dir: &JobDir) {
    let actual: Value = serde_json::to_value(writer.load_complete_state().unwrap()).unwrap();
    assert_eq!(actual, serde_json::to_value(StoredJob::open_job(dir.clone()).unwrap().state).unwrap());
}

fn damage_journal(dir: &JobDir, text: &str) {
    let journal = fs::read_to_string(dir.get_journal_path()).unwrap();
    assert!(journal.contains(text));
    fs::write(dir.get_journal_path(), journal.replacen(text, &text.to_uppercase(), 1)).unwrap();
}

#[test]
fn resume_loads_only_unscored_runs_until_a_scored_one_is_needed() {
    let directory = tempfile::tempdir().unwrap();
    let dir = write_stopped_job(directory.path(), "job");
    let mut writer = JournalWriter::open_for_resume(&dir).unwrap();
    let state = writer.state();
    assert_eq!(writer.resumed_from, fs::metadata(dir.get_journal_path()).unwrap().len());
    assert_eq!(Vec::from_iter(state.runs.keys()), [&OPEN_RUN]);
    assert_eq!(Vec::from_iter(state.iter_unscored_runs()), [RunId(SCORED_RUN_COUNT), OPEN_RUN]);
    assert_eq!(state.scored_counts_by_twin, [(0, 150), (1, 150)].into());
    assert_eq!(state.finished_forks.0, 150);
    assert!(state.readable_scores.contains("correct"));

    let index = writer.locate_run_log(Some(OPEN_RUN), ReadExtent::ToContinue).unwrap();
    assert_eq!(index.snapshot, Some(build_run_snapshot(2)));
    let records = Reader::open(&dir.get_journal_path()).unwrap().read_records(&index.offsets).unwrap();
    let events = Vec::from_iter(records.into_iter().map(|record| record.event));
    assert!(matches!(events[..], [Event::WorkspaceSaved(_), Event::StepFinished(_)]), "{events:?}");
    writer.locate_fork(151).unwrap();
    assert!(!writer.state().is_complete());

    assert_eq!(writer.locate_run_log(Some(RunId(3)), ReadExtent::Whole).unwrap().offsets.len(), 5);
    assert_eq!(writer.locate_run_log(Some(OPEN_RUN), ReadExtent::AllSteps).unwrap().offsets.len(), 4);
    assert_state_matches_journal(&mut writer, &dir);
}

#[test]
fn each_access_to_an_omitted_part_loads_the_complete_state() {
    let accesses: [fn(&mut JournalWriter); 4] = [
        |writer| assert!(writer.locate_fork(FORK_COUNT - 1).unwrap() > 0),
        |writer| append_event(writer, RunId(0), Event::Published),
        |writer| writer.append_record(&Record::from_job_event(Event::ScoresChanged(Vec::new()))).unwrap(),
        |writer| assert_eq!(writer.locate_run_log(Some(OPEN_RUN), ReadExtent::Whole).unwrap().offsets.len(), 7),
    ];
    for access in accesses {
        let directory = tempfile::tempdir().unwrap();
        let dir = write_stopped_job(directory.path(), "job");
        let mut writer = JournalWriter::open_for_resume(&dir).unwrap();
        access(&mut writer);
        writer.flush_records().unwrap();
        assert!(writer.state().is_complete());
        assert_state_matches_journal(&mut writer, &dir);
    }
}

#[test]
fn resume_after_a_crash_applies_the_records_after_the_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let (dir, writer) = write_job(directory.path(), "job");
    let expected = writer.state().clone();
    drop(writer);
    let mut writer = JournalWriter::open_for_resume(&dir).unwrap();
    assert!((1..300_000).contains(&(expected.end_offset - writer.resumed_from)));
    assert!(writer.state().iter_unscored_runs().eq(expected.iter_unscored_runs()));
    assert_eq!(writer.state().finished_forks, expected.finished_forks);
    assert_state_matches_journal(&mut writer, &dir);
}

#[test]
fn unusable_snapshots_fall_back_to_the_journal() {
    let faults: [fn(&Path); 4] = [
        |job| fs::remove_dir_all(job.join("snapshots")).unwrap(),
        |job| {
            fs::write(job.join("snapshots/db"), [0x5a; 50_000]).unwrap();
            fs::write(job.join("snapshots/index.sled/db"), [0x5a; 50_000]).unwrap();
        },
        |job| {
            let journal = fs::read(job.join("journal.jsonl")).unwrap();
            fs::write(job.join("journal.jsonl"), &journal[..journal.len() / 2]).unwrap();
        },
        |job| {
            let other = tempfile::tempdir().unwrap();
            fs::copy(write_stopped_job(other.path(), "two").get_journal_path(), job.join("journal.jsonl")).unwrap();
        },
    ];
    for inject_fault in faults {
        let directory = tempfile::tempdir().unwrap();
        let dir = write_stopped_job(directory.path(), "one");
        inject_fault(directory.path());
        let mut writer = JournalWriter::open_for_resume(&dir).unwrap();
        assert_eq!(writer.resumed_from, 0);
        assert_eq!(writer.locate_run_log(Some(OPEN_RUN), ReadExtent::ToContinue).unwrap().snapshot, None);
        assert_state_matches_journal(&mut writer, &dir);
    }
}

#[test]
fn run_snapshot_with_another_step_count_is_ignored() {
    let directory = tempfile::tempdir().unwrap();
    let (_, mut writer) = write_job(directory.path(), "job");
    writer.set_run_snapshot(OPEN_RUN, build_run_snapshot(4));
    let index = writer.locate_run_log(Some(OPEN_RUN), ReadExtent::ToContinue).unwrap();
    assert_eq!(index.snapshot, Some(build_run_snapshot(2)));
}

#[test]
fn damage_before_the_tail_is_found_by_the_full_check_and_through_references() {
    let directory = tempfile::tempdir().unwrap();
    let dir = write_stopped_job(directory.path(), "job");
    let verification = dir.verify_journal().unwrap();
    assert_eq!(verification.event_count, 1 + FORK_COUNT as u64 + 5 * u64::from(SCORED_RUN_COUNT) + 8);
    damage_journal(&dir, "stored once");

    let mut writer = JournalWriter::open_for_resume(&dir).unwrap();
    let offsets = writer.locate_run_log(Some(OPEN_RUN), ReadExtent::ToContinue).unwrap().offsets;
    let read_error = Reader::open(&dir.get_journal_path()).unwrap().read_records(&offsets).unwrap_err();
    for error in [read_error, dir.verify_journal().unwrap_err()] {
        let JournalError::Damaged { location, .. } = error else { panic!("{error}") };
        assert!(location.starts_with(&format!("line {} ", FORK_COUNT + 3)), "{location}");
    }
}
