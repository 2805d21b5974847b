//! Everything that is derived from a job's journal for users and their tools.
//!
//! - `result`: the result object, [`JobResult`], with its comparison.
//! - `listing`: a job's entry in a list. `checkpoint`: a run's state. `error_report`: an error as JSON.
//! - `export`: JSONL, CSV, event logs and samples to label. `views`: stage directories and `checkpoint.json`.
//! - `gate`: the conditions of `--require`, `--min` and `--fail-if-worse`. `ci`: Markdown and JUnit reports.
//! - `failures`: failed runs with their cases.
//! - `events`, `format`: events, costs and durations as text.
//! - `legacy_text`: facts that version 1 jobs stored only as text.

pub use call_table::render_call_table;
pub use checkpoint::Checkpoint;
pub use ci::CiReport;
pub use error_report::ErrorReport;
pub use events::{describe_event, describe_loop_stop, get_unapproved_warning};
pub use export::{BlindRun, ExportError, ExportFormat, export_job, export_sample};
pub use failures::RunExample;
pub use format::{ScoreFormat, format_cost, format_duration, redact_output, truncate_line};
pub use gate::{Gate, GateCheck};
pub use legacy_text::is_named_after_file;
pub use listing::{JobListing, JobOverview, rank_verdicts, read_labelled_verdict, summarize_job};
pub use result::{
    Agreement, CallReport, ChangedFile, ConfusionCell, Disagreement, FailureCause, JobResult, JobUsage, OpenQuestion,
    RoundResult, RoundSummary, RunResult, RunUsage, ScoredRun, SpendingReport, TwinBreakdown, UsageReport,
    bisect::{BisectGroup, BisectResult, StepProbes, get_probe_result, read_searches, render_bisect_results},
    build_conditions, build_design, compute_interim_comparisons, describe_in_doubt, format_run_errors,
    get_history_loss, has_run_failed,
    labels::{
        LabelCell, LabelError, LabelSample, Labels, SampleItem, get_labels_path, read_label_cells, read_stored_labels,
    },
    list_open_questions, list_unsettled_questions, load_run_state, parse_truth_values, read_call_reports,
    read_scored_runs,
};
pub use views::{ViewUpdater, write_views};

mod call_table;
mod checkpoint;
mod ci;
mod error_report;
mod events;
mod export;
mod failures;
mod format;
mod gate;
mod legacy_text;
mod listing;
mod result;
mod views;
