use std::{
    collections::HashMap,
    fs, io,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use clap::ValueEnum;
use forkcast_journal::StoredJob;
use forkcast_report::{ExportError, ExportFormat, LabelSample, export_job, export_sample, read_label_cells};
use forkcast_services::collect_secrets;
use serde_json::json;

use crate::{
    CliExitCode,
    error::{CommandError, Result, UsageError},
    output::{check_output, create_output},
    project::open_job,
    terminal::{self, format_count},
};

#[derive(clap::Args)]
pub struct ExportArgs {
    #[arg(default_value = "last")]
    job: String,
    /// [default: csv or xes if the file's name ends so, or else jsonl]
    #[arg(long, ignore_case = true)]
    format: Option<FormatFlag>,
    /// Write the runs of this many random cases as CSV to label, without their twins and scores
    #[arg(long, value_name = "N", conflicts_with = "format")]
    sample: Option<NonZeroUsize>,
    /// The file to write [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatFlag {
    /// One line for each run, with its whole conversation
    Jsonl,
    /// One row for each run
    Csv,
    /// The event log, for process mining
    Xes,
    /// The event log as CSV
    EventLog,
    /// One Harbor trajectory a line, for each thread of each finished run
    Atif,
}

impl ExportArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let job = open_job(&self.job)?;
        if json && self.output.is_none() {
            return Err(UsageError::JsonWithStdoutExport.into());
        }
        if let Some(case_count) = self.sample {
            return self.write_sample(&job, case_count.get(), json);
        }
        let run_count = self.write_job(&job)?;
        let unfinished_count = (job.state.runs.len() - run_count) as u64;
        if unfinished_count > 0 {
            terminal::print_stderr(&format!(
                "left out {} that had not finished",
                format_count(unfinished_count, "run")
            ));
        }
        let Some(path) = &self.output else { return Ok(CliExitCode::Success) };
        let message = format!("wrote {} to {}", format_count(run_count as u64, "run"), path.display());
        super::print_response(json, &json!({"job": job.spec.id, "file": path, "runs": run_count}), &message)
    }

    /// Writes `job` to the output file or stdout, and returns the number of runs written.
    fn write_job(&self, job: &StoredJob) -> Result<usize> {
        let secrets = collect_secrets(&job.spec);
        self.write_output(job, |out| export_job(job, self.select_format(), &secrets, out))
    }

    /// Writes the runs of `case_count` random cases, with the labels that the output file already has for them.
    fn write_sample(&self, job: &StoredJob, case_count: usize, json: bool) -> Result<CliExitCode> {
        let sample = LabelSample::from_job(job)?;
        let case_count = case_count.min(sample.count_cases());
        let labels = self.output.as_deref().map(|path| back_up_labels(job, path)).transpose()?.unwrap_or_default();
        let secrets = collect_secrets(&job.spec);
        self.write_output(job, |out| export_sample(job, &sample, case_count, &labels, &secrets, out))?;
        let Some(path) = &self.output else { return Ok(CliExitCode::Success) };
        let run_count = sample.list_items(case_count).len();
        let message = format!(
            "wrote {} of {} to {path}. Fill in `label` from the first row on, then run `forkcast report {} --labels {path}`",
            format_count(run_count as u64, "run"),
            format_count(case_count as u64, "case"),
            job.spec.id,
            path = path.display()
        );
        super::print_response(
            json,
            &json!({"job": job.spec.id, "file": path, "runs": run_count, "cases": case_count}),
            &message,
        )
    }

    /// Calls `write` with the output file or stdout.
    fn write_output<T>(
        &self,
        job: &StoredJob,
        write: impl FnOnce(&mut dyn io::Write) -> Result<T, ExportError>,
    ) -> Result<T> {
        let outcome = match &self.output {
            Some(path) => write(&mut create_output(job, path)?),
            None => write(&mut io::stdout().lock()),
        };
        outcome.map_err(|error| match (error, &self.output) {
            (ExportError::Journal(error), _) => error.into(),
            (ExportError::Write(cause), Some(path)) => CommandError::Write { path: path.clone(), cause }.into(),
            (ExportError::Write(cause), None) => cause.into(),
        })
    }

    fn select_format(&self) -> ExportFormat {
        let infer_from_extension = || FormatFlag::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok();
        match self.format.or_else(infer_from_extension) {
            None | Some(FormatFlag::Jsonl) => ExportFormat::Jsonl,
            Some(FormatFlag::Csv) => ExportFormat::Csv,
            Some(FormatFlag::Xes) => ExportFormat::Xes,
            Some(FormatFlag::EventLog) => ExportFormat::EventLog,
            Some(FormatFlag::Atif) => ExportFormat::Atif,
        }
    }
}

/// If the file at `path` may have labels, copies it to an unused name. Returns its labels by sample id.
fn back_up_labels(job: &StoredJob, path: &Path) -> Result<HashMap<String, String>> {
    check_output(path, &[], Some(job))?;
    if !path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
        return Ok(HashMap::new());
    }
    // A file that cannot be read may still hold someone's work.
    let cells = read_label_cells(path);
    if !cells.as_ref().is_ok_and(Vec::is_empty) {
        let mut backup_paths = (1..=u32::MAX).map(|number| path.with_added_extension(format!("{number}.bak")));
        let backup_path = backup_paths.find(|path| path.symlink_metadata().is_err()).expect("some number is unused");
        fs::copy(path, &backup_path).map_err(CommandError::map_write_error(&backup_path))?;
        terminal::print_stderr(&format!("kept a copy of {} as {}", path.display(), backup_path.display()));
    }
    Ok(cells.into_iter().flatten().map(|cell| (cell.sample_id, cell.text)).collect())
}
