//! A job's persistent storage.
//!
//! - `spec`, `event`, `step`, `conversation`, `program`, `spend`: the stored types. Changing them changes the format.
//! - `requirements`, `reuse`: the stored conditions of `--require` and `--min`, and a reused run's origin.
//! - `line`, `deduplication`: one event as a checksummed line, with repeated text replaced by references.
//! - `conversation_delta`: stores a conversation once for all its forks.
//! - `writer`, `reader`, `block_cache`, `verified_ranges`: the append-only log. `verification`: its full check.
//! - `state`: the spend totals and index built from the events; `state_cache` and `snapshots` cache them in sled.
//! - `run_set`: which runs the job has, as forks add them and retirements remove them. `bisect`: probes.
//! - `program_records`: a recorded program's calls, from a run's records.
//! - `stored_job`: a whole job, opened for reading. `names`: its twins and runs by name.
//! - `job_dir`, `creation`, `summary`, `inbox`: the job's directory, its summary, and messages from other processes.
//! - `environment`: whether a process has the variables with which the job last ran.
//! - `directory_name`, `run_paths`: the directories of stages and runs.
//! - `lookup`, `relocation`: finding a job, also after its project has moved.
//! - `inventory`, `private`: which files are the job's own, and their permissions.

mod bisect;
mod block_cache;
mod conversation;
mod conversation_delta;
mod creation;
mod deduplication;
mod directory_name;
mod environment;
mod error;
mod event;
mod inbox;
mod inventory;
mod job_dir;
mod line;
mod lookup;
mod names;
mod private;
mod program;
mod program_records;
mod reader;
mod relocation;
mod requirements;
mod reuse;
mod run_paths;
mod run_set;
mod snapshots;
mod spec;
mod spend;
mod state;
mod state_cache;
mod step;
mod stored_job;
mod summary;
mod verification;
mod verified_ranges;
mod writer;

pub use bisect::*;
pub use conversation::*;
pub use directory_name::to_directory_name;
pub use environment::EnvironmentDifference;
pub use error::JournalError;
pub use event::*;
pub use inbox::InboxMessage;
pub use inventory::{
    DEMO_NAME, DEMO_REPORT, JobFileInventory, LABELS_FILE, STAGE_FILES, WORKERS_FILE, get_stage_directory,
};
pub use job_dir::{JobDir, JobLock};
pub use names::RunSelector;
pub use private::{build_private_file_options, create_private_directory, replace_file, replace_json};
pub use program::*;
pub use program_records::ProgramOutcome;
pub use reader::Reader;
pub use relocation::{RecordedLocation, canonicalize_existing_prefix};
pub use requirements::{RequiredVerdict, Requirements, ScoreMinimum};
pub use run_paths::{get_run_directory, get_workspace_path, list_workspace_paths};
pub use run_set::{Retirement, RunSet};
pub use spec::*;
pub use spend::{CallRole, Overrun, Spend};
pub use state::{ForkEntry, JobState, RunEntry, RunSnapshot};
pub use step::*;
pub use stored_job::StoredJob;
pub use summary::{JobDetails, JobSummary, VerdictSummary};
pub use verification::JournalVerification;
pub use writer::{JournalWriter, ReadExtent, RunLogIndex};

/// The version of everything in `journal.jsonl`. Format 2 only adds fields and variants, so format 1 is read as it is.
pub const FORMAT_VERSION: u32 = 2;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Returns the current time in milliseconds since the Unix epoch.
pub fn get_unix_time_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond().unsigned_abs()
}
