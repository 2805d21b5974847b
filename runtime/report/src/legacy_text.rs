//! Recovers facts that version 1 jobs stored only as text.
//!
//! This is the only module that may match forkcast's own messages. The strings are stored data and never change. Each
//! function returns `false` for a newer job, which stores the fact in a typed field.

use forkcast_journal::{JobSpec, JobStop, RunEnd, RunStatus};
use forkcast_pipeline::is_version_1;

const TIMEOUT_MESSAGES: [&str; 3] =
    ["timed out after ", "the command timed out", "did not answer: operation timed out"];

/// The version 1 equivalent of `RunEnd::has_timed_out`.
pub(crate) fn has_timeout_note(spec: &JobSpec, end: &RunEnd) -> bool {
    is_version_1(spec) && end.status == RunStatus::Fail && TIMEOUT_MESSAGES.iter().any(|text| end.notes.contains(text))
}

/// The version 1 equivalent of `JobStop::is_for_question`.
pub(crate) fn has_question_note(spec: &JobSpec, stop: &JobStop) -> bool {
    is_version_1(spec) && stop.notes.contains(&format!("`forkcast answer {} ", spec.id))
}

/// Whether `path` is the first transcript file of a job that has no `JobSpec::inputs`. Such a job is named `FILE` or
/// `FILE and N more`.
pub fn is_named_after_file(spec: &JobSpec, path: &std::path::Path) -> bool {
    is_version_1(spec) && spec.inputs.is_empty() && path.ends_with(spec.name.split(" and ").next().unwrap_or_default())
}
