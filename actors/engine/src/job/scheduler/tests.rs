use forkcast_config::TwinConfig;
use forkcast_journal::{Event, Fork, JobDir, JobSpec, JournalWriter, Record};

use super::*;

const TWIN_COUNT: u32 = 2;
const NO_LEADERS: [Option<usize>; 2] = [None, None];

/// Returns the state of a job with `fork_count` forks of two twins, in which `scored_runs` have their scores.
fn build_state(fork_count: usize, scored_runs: &[u32]) -> JobState {
    let directory = tempfile::tempdir().unwrap();
    let mut spec = JobSpec::default();
    spec.twins.twins = vec![TwinConfig::default(); TWIN_COUNT as usize];
    let dir = JobDir::from_path(directory.path().into());
    let mut writer = JournalWriter::create_journal(&dir, spec, vec![Fork::default(); fork_count]).unwrap();
    for &run in scored_runs {
        writer.append_record(&Record::new(Some(RunId(run)), "".into(), Event::RunScored(Box::default()))).unwrap();
    }
    writer.state().clone()
}

fn build_scheduler(state: &JobState, concurrency: usize, leaders: [Option<usize>; 2]) -> RunScheduler {
    RunScheduler::from_state(state, concurrency, leaders.into())
}

fn take_run_ids(scheduler: &mut RunScheduler, max_in_flight: usize) -> Vec<u32> {
    std::iter::from_fn(|| scheduler.take_next_assignment(max_in_flight)).map(|assignment| assignment.run.0).collect()
}

#[test]
fn runs_start_in_order_up_to_the_lower_concurrency_limit() {
    let mut scheduler = build_scheduler(&build_state(3, &[]), 3, NO_LEADERS);
    assert_eq!(take_run_ids(&mut scheduler, 2), [0, 1]);
    assert_eq!(take_run_ids(&mut scheduler, usize::MAX), [2]);
    scheduler.release_run(RunId(1), true);
    assert_eq!(take_run_ids(&mut scheduler, usize::MAX), [3]);
}

#[test]
fn resume_starts_the_unscored_runs_before_new_ones() {
    let mut scheduler = build_scheduler(&build_state(3, &[0, 3]), 9, NO_LEADERS);
    assert_eq!(take_run_ids(&mut scheduler, usize::MAX), [1, 2, 4, 5]);
}

#[test]
fn follower_starts_once_its_leader_is_scored() {
    let mut scheduler = build_scheduler(&build_state(2, &[]), 9, [Some(1), None]);
    assert_eq!(take_run_ids(&mut scheduler, usize::MAX), [1, 3]);
    scheduler.release_run(RunId(1), false);
    assert!(scheduler.take_next_assignment(usize::MAX).is_none());
    scheduler.release_run(RunId(3), true);
    let assignment = scheduler.take_next_assignment(usize::MAX).unwrap();
    assert_eq!((assignment.run, assignment.leader), (RunId(2), Some(RunId(3))));
}

#[test]
fn interrupted_run_leaves_the_scheduler_exhausted_but_incomplete() {
    let mut scheduler = build_scheduler(&build_state(1, &[]), 9, NO_LEADERS);
    assert_eq!(take_run_ids(&mut scheduler, usize::MAX), [0, 1]);
    scheduler.release_run(RunId(0), true);
    assert!(!scheduler.is_exhausted());
    scheduler.release_run(RunId(1), false);
    assert!(scheduler.is_exhausted());
    assert!(!scheduler.is_complete());
}

#[test]
fn new_forks_add_runs_up_to_the_fork_limit() {
    let mut scheduler = build_scheduler(&build_state(1, &[0, 1]), 9, NO_LEADERS);
    assert!(scheduler.is_complete());
    scheduler.fork_limit = Some(2);
    scheduler.set_fork_count(3);
    assert_eq!(take_run_ids(&mut scheduler, usize::MAX), [2, 3]);
    scheduler.release_run(RunId(2), true);
    assert!(!scheduler.is_decided());
    scheduler.release_run(RunId(3), true);
    assert!(scheduler.is_decided());
}

#[test]
fn retired_twin_has_no_runs_and_leads_no_follower_until_it_is_reinstated() {
    let mut scheduler = build_scheduler(&build_state(4, &[0, 1]), 9, [None, Some(0)]);
    scheduler.run_set.apply_retirement(Retirement { first_fork: 1, twins: vec![0] });
    scheduler.run_set.apply_retirement(Retirement { first_fork: 3, twins: Vec::new() });
    assert_eq!(scheduler.count_planned_runs(), 6);
    assert_eq!(take_run_ids(&mut scheduler, usize::MAX), [3, 5, 6]);
}
