use std::collections::HashSet;

use forkcast_journal::{JobKind, StoredJob};
use forkcast_report::{JobResult, RunExample, RunResult, has_run_failed};
use forkcast_tools::workspace::SnapshotStore;
use forkcast_transcript::ConversationEntry;

use crate::{CliExitCode, error::Result, project::open_job, terminal};

/// Further runs are available through `--run` and `export`.
const MAX_RUNS_LISTED: usize = 12;

#[derive(clap::Args)]
pub struct ShowArgs {
    #[arg(default_value = "last")]
    job: String,
    /// One run in full, or a twin's best, with its diff; this also writes its stage directories
    #[arg(long, visible_alias = "twin", value_name = "RUN | TWIN")]
    run: Option<String>,
    /// Every run without the best primary score, or with --twin that twin's: input, expected, output and reasons
    #[arg(long)]
    failed: bool,
}

impl ShowArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let job = open_job(&self.job)?;
        let mut result = JobResult::of(&job)?;
        if self.failed {
            return print_failed_runs(&job, result, self.run.as_deref(), json);
        }
        let selected_run = self.run.as_deref().map(|name| job.find_run(name)).transpose()?;
        for run in result.runs.iter_mut().filter(|run| Some(run.id) == selected_run) {
            run.calls = forkcast_report::read_call_reports(&job, run.id)?;
        }
        let stages = selected_run
            .filter(|_| job.spec.kind.runs_pipelines() && job.spec.program.is_none())
            .map(|run| forkcast_report::write_views(&job, run))
            .transpose()?;
        if json {
            result.runs.retain(|run| selected_run.is_none_or(|selected_run| run.id == selected_run));
            terminal::print_json(&result)?;
            return Ok(CliExitCode::Success);
        }

        let mut text = format!(
            "job     {} ({} {})\nin      {}\n",
            result.job,
            result.kind,
            result.name,
            terminal::format_relative_path(&result.logs_dir)
        );
        let listed_runs: Vec<&RunResult> =
            result.runs.iter().filter(|run| selected_run.is_none_or(|selected_run| run.id == selected_run)).collect();
        for run in listed_runs.iter().take(MAX_RUNS_LISTED) {
            text += &format!("\n{}", terminal::render_run_details(run));
            if let Some(directory) = &stages {
                text += &format!("stages  {}\n", terminal::format_relative_path(directory));
            }
            if selected_run.is_some() || result.kind == JobKind::Run {
                text += &forkcast_report::render_call_table(&run.calls);
                text += &format!("\n{}\n", render_output(&job, run)?);
            }
            text += &render_diff(&job, run, selected_run.is_some()).await?;
        }
        if listed_runs.len() > MAX_RUNS_LISTED {
            text += &format!(
                "\nand {} more; --run shows any one\n",
                terminal::format_count((listed_runs.len() - MAX_RUNS_LISTED) as u64, "run")
            );
        }
        if selected_run.is_none() && result.kind != JobKind::Run {
            text += &format!("\n{}\n", terminal::render_result(&result).trim_end());
        }
        terminal::print_stdout(&(text + &terminal::render_job_summary(&result)))?;
        Ok(CliExitCode::Success)
    }
}

/// Prints the failed runs among those that `name` selects. The JSON is the result object with only those `runs`.
fn print_failed_runs(job: &StoredJob, mut result: JobResult, name: Option<&str>, json: bool) -> Result<CliExitCode> {
    let selected_ids: HashSet<_> = job.select_runs(name)?.into_iter().collect();
    let primary_score = job.spec.twins.scores.first();
    let mut runs = std::mem::take(&mut result.runs);
    runs.retain(|run| selected_ids.contains(&run.id) && has_run_failed(run, primary_score));
    let examples = runs.iter().map(|run| RunExample::read_case(job, run)).collect::<Result<Vec<_>, _>>()?;
    if json {
        let mut value = serde_json::json!(result);
        value["runs"] = serde_json::json!(examples);
        terminal::print_json(&value)?;
        return Ok(CliExitCode::Success);
    }
    let mut text: String = examples.iter().map(terminal::render_run_example).collect();
    text += &format!(
        "{} of {} {}",
        terminal::format_thousands(runs.len() as u64),
        terminal::format_count(selected_ids.len() as u64, "run"),
        primary_score.map_or("failed".into(), |score| format!("lack the best value of `{}`", score.name))
    );
    terminal::print_stdout(&text)?;
    Ok(CliExitCode::Success)
}

/// Renders the output of `run`. A conversation is rendered from the first message that the twin answered.
fn render_output(job: &StoredJob, run: &RunResult) -> Result<String> {
    let Some((prefix, twin_conversation)) = job.read_fork(run.id)?.conversation.zip(run.conversation.as_ref()) else {
        return Ok(run.output.to_string());
    };
    let format_line = |entry: &ConversationEntry| {
        let speaker = if entry.is_from_user() {
            "user"
        } else if entry.has_visible_text() {
            "bot"
        } else {
            "tool"
        };
        let calls = entry.get_tool_calls().iter().map(|call| format!(" {}({})", call.name, call.arguments));
        format!("{speaker:<8}{}{}", entry.message.get_text(), calls.collect::<String>())
    };
    Ok(Vec::from_iter(
        prefix.get_shared_messages().last().into_iter().chain(&twin_conversation.messages).map(format_line),
    )
    .join("\n"))
}

/// Renders the changes that `run` made to its workspace: the whole diff if `full_diff` is set, otherwise a diffstat.
async fn render_diff(job: &StoredJob, run: &RunResult, full_diff: bool) -> Result<String> {
    let Some((before, after)) = job.read_fork(run.id)?.workspace.zip(job.read_last_tree(run.id)?) else {
        return Ok(String::new());
    };
    let store = SnapshotStore::new(job.dir.get_store_path());
    let diff = if full_diff {
        store.diff_trees(&before, &after).await?
    } else {
        store.compute_diff_stat(&before, &after).await?
    };
    Ok(forkcast_services::collect_secrets(&job.spec).redact_text(&diff).into_owned())
}
