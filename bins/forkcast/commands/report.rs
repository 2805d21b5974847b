use std::{
    io::Write,
    path::{Path, PathBuf},
};

use forkcast_actors::{LaunchError, change_scores, check_rescored_twins};
use forkcast_config::{TwinsFile, normalize_nfc, suggest_name};
use forkcast_core::Text;
use forkcast_journal::{JobKind, StoredJob};
use forkcast_report::{CiReport, Gate, JobResult, LabelSample};

use crate::{
    CliExitCode,
    error::{CommandError, Result, UsageError},
    flags::SessionFlags,
    foreground,
    gate_flags::GateFlags,
    output::{check_output, create_output},
    project::find_job,
    terminal,
};

#[derive(clap::Args)]
pub struct ReportArgs {
    #[arg(default_value = "last")]
    job: String,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a summary for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Also write the checks as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Compare every other twin with this one; calls no model and does not change the job
    #[arg(long, value_name = "TWIN")]
    control: Option<String>,
    /// Score the finished runs again by this file's [scores]; only changed scores are paid for
    #[arg(long, value_name = "FILE")]
    twins: Option<PathBuf>,
    /// Correct the primary score by the labels in this file from `export --sample`; does not change the job
    #[arg(long, value_name = "FILE", conflicts_with = "twins")]
    labels: Option<PathBuf>,
    #[command(flatten)]
    gate: GateFlags,
    #[command(flatten)]
    session: SessionFlags,
}

impl ReportArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let dir = find_job(&self.job)?;
        let dir = if self.twins.is_some() { dir.copy_if_shared()? } else { dir };
        let (brief, options) = (self.session.build_brief()?, self.session.build_options());
        let stored = StoredJob::open_job(dir.clone())?;
        let twins = self.twins.as_deref().map(TwinsFile::load_overlay).transpose()?;
        // Validate the flags before any model call is made.
        let scores = twins.as_ref().unwrap_or(&stored.spec.twins).scores.clone();
        let mut reported_twins = TwinsFile { scores, ..stored.spec.twins.clone() };
        for name in self.apply_control(&mut reported_twins)? {
            terminal::print_stderr(&format!(
                "warning: the pairwise score `{name}` is left out, because it was judged against another control"
            ));
        }
        self.gate.check_twins(&reported_twins)?;
        self.check_outputs(&stored)?;
        let mut needs_rescoring = false;
        if let Some(twins) = twins {
            for warning in check_rescored_twins(&stored.spec, &twins)? {
                terminal::print_stderr(&format!("warning: {warning}"));
            }
            needs_rescoring = change_scores(&dir, twins.scores, &brief, &options).await?;
        }
        let mut job = if needs_rescoring { foreground::resume_job(dir, &brief, options).await? } else { stored };
        self.apply_control(&mut job.spec.twins)?;
        let result = match &self.labels {
            Some(path) => JobResult::from_labels(&job, &LabelSample::from_job(&job)?.read_label_file(path)?)?,
            None => JobResult::of(&job)?,
        };
        let gate = self.gate.build_gate();
        self.write_outputs(&job, &result, &gate)?;

        let print_result = match (json, result.kind) {
            (true, _) => terminal::print_json(&result),
            (false, JobKind::Run) => {
                terminal::print_stdout(&result.runs.iter().map(terminal::render_run_details).collect::<String>())
            }
            (false, _) => terminal::print_stdout(&terminal::render_result(&result)),
        };
        if !json {
            terminal::print_stderr(&terminal::render_job_summary(&result));
        }
        // The exit status reflects the job's result only if this command rescored it or sets a condition.
        let exit = if needs_rescoring || !gate.is_empty() {
            CliExitCode::from_result(&result, &job.spec, &gate)
        } else {
            CliExitCode::Success
        };
        Ok(exit.apply_print_result(print_result, &result.job))
    }

    /// Makes the twin of `--control` every other twin's control in `file`, which is not stored. If that changes a
    /// control, removes the pairwise scores and returns their names.
    fn apply_control(&self, file: &mut TwinsFile) -> Result<Vec<Text>> {
        let Some(name) = self.control.as_deref().map(normalize_nfc) else { return Ok(Vec::new()) };
        let Some(control) = file.find_twin(&name).map(|twin| twin.name.clone()) else {
            let names = Vec::from_iter(file.twins.iter().map(|twin| &*twin.name));
            return Err(UsageError::UnknownControl { name: name.to_string(), hint: suggest_name(&name, &names) }.into());
        };
        let mut has_changed = false;
        for twin in &mut file.twins {
            let new_control = (twin.name != control).then(|| control.clone());
            has_changed |= twin.control != new_control;
            twin.control = new_control;
        }
        file.control = control;
        let mut scores = file.scores.iter().enumerate();
        if let Some((_, score)) =
            scores.find(|(index, score)| has_changed && score.is_pairwise && (*index == 0 || score.guard))
        {
            return Err(LaunchError::InvalidOption(format!(
                "--control cannot change the control of the pairwise score `{}`, which decides the verdict. Set \
                 `control` in the twins file, and repeat the job's command with `--reuse`",
                score.name
            ))
            .into());
        }
        Ok(file.scores.extract_if(.., |score| has_changed && score.is_pairwise).map(|score| score.name).collect())
    }

    fn check_outputs(&self, job: &StoredJob) -> Result<()> {
        let paths = Vec::from_iter([&self.html, &self.markdown, &self.junit].into_iter().flatten());
        for (index, path) in paths.iter().enumerate() {
            check_output(path, &[self.twins.as_slice(), self.labels.as_slice()].concat(), Some(job))?;
            if paths[..index].contains(path) {
                return Err(UsageError::RepeatedOutput { path: path.into() }.into());
            }
        }
        Ok(())
    }

    /// If `gate` is empty, the files show the conditions that the job was started with.
    fn write_outputs(&self, job: &StoredJob, result: &JobResult, gate: &Gate) -> Result<()> {
        if let Some(path) = &self.html {
            write_output(job, path, &forkcast_server::render_report(job, result)?)?;
        }
        let gate = if gate.is_empty() { &Gate::from_spec(&job.spec) } else { gate };
        let secrets = forkcast_services::collect_secrets(&job.spec);
        let report = CiReport::new(job, result, gate, &secrets);
        if let Some(path) = &self.markdown {
            write_output(job, path, &report.render_markdown()?)?;
        }
        if let Some(path) = &self.junit {
            write_output(job, path, &report.render_junit()?)?;
        }
        Ok(())
    }
}

fn write_output(job: &StoredJob, path: &Path, text: &str) -> Result<()> {
    create_output(job, path)?.write_all(text.as_bytes()).map_err(CommandError::map_write_error(path))?;
    terminal::print_stderr(&format!("wrote {}", path.display()));
    Ok(())
}
