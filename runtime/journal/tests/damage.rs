//! After any truncation or corruption, reading a journal returns a correct prefix of it or an error.

use forkcast_journal::{Event, JobDir, JobSpec, JournalWriter, Reader, Record, RunId, StoredJob};
use proptest::{prelude::*, test_runner::RngSeed};

const ACTION_COUNT: usize = 12;

fn format_action(number: usize) -> String {
    format!("step {number}\nof a text that is long enough to be stored only once, é included")
}

fn read_actions(dir: &JobDir) -> Option<Vec<String>> {
    let mut actions = Vec::new();
    let collect = |_, record: Record| {
        if let Event::ActionStarted { action, .. } = record.event {
            actions.push(action.to_string());
        }
    };
    Reader::open(&dir.get_journal_path()).ok()?.follow(0, collect).ok().map(|_| actions)
}

fn append_action(writer: &mut JournalWriter, number: usize) {
    let event = Event::ActionStarted { action: format_action(number).into(), repeated: false, is_read_only: false };
    writer.append_record(&Record::new(Some(RunId(0)), number.to_string().into(), event)).unwrap();
    writer.flush_records().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..ProptestConfig::default() })]

    #[test]
    fn truncated_journal_resumes_and_corrupt_journal_is_never_misread(index: prop::sample::Index, change in prop::option::of(1..=255u8)) {
        let directory = tempfile::tempdir().unwrap();
        let dir = JobDir::from_path(directory.path().into());
        let mut writer = JournalWriter::create_journal(&dir, JobSpec::default(), Vec::new()).unwrap();
        let first_line = writer.state().end_offset as usize;
        (0..ACTION_COUNT).for_each(|number| append_action(&mut writer, number));
        drop(writer);

        let mut bytes = std::fs::read(dir.get_journal_path()).unwrap();
        let index = first_line + index.index(bytes.len() - first_line);
        match change {
            Some(bits) => bytes[index] ^= bits,
            None => bytes.truncate(index),
        }
        std::fs::write(dir.get_journal_path(), &bytes).unwrap();

        let Some(read) = read_actions(&dir) else {
            prop_assert!(change.is_some() && JournalWriter::open_journal(&dir).is_err());
            prop_assert_eq!(std::fs::read(dir.get_journal_path()).unwrap(), bytes);
            return Ok(());
        };
        prop_assert!(change.is_none() || read.len() >= ACTION_COUNT - 2);
        let mut writer = JournalWriter::open_journal(&dir).unwrap();
        (read.len()..ACTION_COUNT).for_each(|number| append_action(&mut writer, number));
        prop_assert_eq!(read_actions(&dir).unwrap(), (0..ACTION_COUNT).map(format_action).collect::<Vec<_>>());
    }
}

#[test]
fn record_of_unknown_run_is_reported_as_damage() {
    let directory = tempfile::tempdir().unwrap();
    let dir = JobDir::from_path(directory.path().into());
    append_action(&mut JournalWriter::create_journal(&dir, JobSpec::default(), Vec::new()).unwrap(), 0);
    assert!(StoredJob::open_job(dir).is_err_and(|error| error.to_string().contains("damaged at line 2")));
}
