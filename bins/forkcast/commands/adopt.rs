use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use forkcast_actors::{AdoptError, AdoptionReport, Brief, NewJob};
use forkcast_journal::{RunId, RunSelector, RunStatus, StoredJob};
use serde_json::json;

use crate::{
    CliExitCode, error::Result, flags::SessionFlags, foreground, foreground::ShutdownSignals, project::find_job,
    terminal,
};

#[derive(clap::Args)]
pub struct AdoptArgs {
    job: String,
    /// A twin, whose best run is taken; or one run, such as `larger-2`
    #[arg(long, value_name = "NAME")]
    twin: String,
    /// List what would change, and change nothing
    #[arg(long, conflicts_with = "should_continue")]
    dry_run: bool,
    /// Then run on from where the twin stopped, with its settings, in your files
    #[arg(long = "continue")]
    should_continue: bool,
    /// The directory of the job that continues
    #[arg(long, value_name = "DIR", requires = "should_continue")]
    logs_root: Option<PathBuf>,
    #[command(flatten)]
    session: SessionFlags,
}

impl AdoptArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let dir = find_job(&self.job)?;
        let job = StoredJob::open_job(if self.dry_run { dir } else { dir.copy_if_shared()? })?;
        let run = match forkcast_actors::select_run_to_adopt(&job, &self.twin) {
            Err(AdoptError::NeedsRunName { reason, run_argument }) if self.dry_run => {
                terminal::print_stderr(&format!("warning: {reason}, so adopting it needs --twin {run_argument}"));
                job.find_run(&self.twin)?
            }
            run => run?,
        };
        let brief = Brief { logs_root: self.logs_root, ..self.session.build_brief()? };
        let options = self.session.build_options();
        let continuation =
            self.should_continue.then(|| NewJob::new_continuation(&job, run, &brief, &options)).transpose()?;
        if let Some(continuation) = &continuation {
            continuation.check_stage_directories()?;
        }

        let mut is_interrupted = false;
        let outcome = if self.dry_run {
            AdoptionReport::build_preview(&job, run).await
        } else {
            let mut signals = ShutdownSignals::install_handlers()?;
            let _watchdog = RecoveryWatchdog::spawn_process(&job.spec.cwd);
            let mut adoption = std::pin::pin!(forkcast_actors::adopt_run(&job, run));
            loop {
                tokio::select! {
                    outcome = &mut adoption => break outcome,
                    _ = signals.receive_signal() => {
                        terminal::print_stderr("interrupted: completing the adoption first");
                        is_interrupted = true;
                    }
                }
            }
        };
        let adopted = outcome?;

        print_warnings(&job, &self.twin, run)?;
        let name = job.spec.format_run_name(run);
        let text = format_changes(&name, &adopted, self.dry_run);
        match continuation {
            Some(continuation) if !is_interrupted => {
                terminal::print_stderr(&text);
                foreground::run_and_print(continuation, options, json).await
            }
            continuation => {
                let result = json!({"job": job.spec.id, "run": name, "dry_run": self.dry_run, "files": adopted});
                let exit = super::print_response(json, &result, &text)?;
                if continuation.is_none() {
                    return Ok(exit);
                }
                terminal::print_stderr("the run was not continued. Repeat the command to continue it");
                Ok(CliExitCode::Resumable)
            }
        }
    }
}

/// Warns if `adopted_run` failed, and for each run selected by `name` that modified files used by a score's command.
fn print_warnings(job: &StoredJob, name: &str, adopted_run: RunId) -> Result<()> {
    if let Some(end) = job.read_run_end(adopted_run)?.filter(|end| end.status == RunStatus::Fail) {
        terminal::print_stderr(&format!("warning: {} failed: {}", job.spec.format_run_name(adopted_run), end.notes));
    }
    let is_twin = matches!(job.resolve_name(name)?, RunSelector::Twin(_));
    for run in job.select_runs(Some(name))? {
        for (score, paths) in job.read_run_scores(run)?.unwrap_or_default().changed_score_files {
            let consequence = if is_twin && run != adopted_run { ", so it was not chosen" } else { "" };
            terminal::print_stderr(&format!(
                "warning: {} changed {}, which the command of score `{score}` runs{consequence}",
                job.spec.format_run_name(run),
                paths.join(", ")
            ));
        }
    }
    Ok(())
}

fn format_changes(run_name: &str, adopted: &AdoptionReport, dry_run: bool) -> String {
    let file_count = terminal::format_count((adopted.changed.len() + adopted.removed.len()) as u64, "file");
    let (heading, verbs) = match dry_run {
        true => ("would adopt", ["change", "remove", "skip"]),
        false => ("adopted", ["changed", "removed", "skipped"]),
    };
    let mut lines = vec![format!("{heading} {run_name}: {file_count}")];
    for (verb, paths) in verbs.into_iter().zip([&adopted.changed, &adopted.removed, &adopted.skipped]) {
        lines.extend(paths.iter().map(|path| format!("  {verb} {path}")));
    }
    lines.extend(
        adopted.backup.iter().map(|backup| format!("what they held is in {}", terminal::format_relative_path(backup))),
    );
    lines.join("\n")
}

/// A process that completes the adoption at once if this one is killed. Every command first recovers an interrupted
/// adoption in its directory, so it waits for its stdin to close and then runs `ls` there.
struct RecoveryWatchdog(Child);

impl RecoveryWatchdog {
    /// Spawns the watchdog in `directory`. Returns `None` on failure; the user's next command then performs the
    /// recovery.
    fn spawn_process(directory: &Path) -> Option<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"read -r line; exec "$0" ls"#]).arg(std::env::current_exe().ok()?);
        command.current_dir(directory).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(Self)
    }
}

impl Drop for RecoveryWatchdog {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
