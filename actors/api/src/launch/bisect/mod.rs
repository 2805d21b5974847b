//! Jobs that search for the step at which a failed run was lost.
//!
//! - `pipeline`, `program`, `conversation`: the steps of each kind of history. `files`: the trees at those steps.

mod conversation;
mod files;
mod pipeline;
mod program;

pub(super) use files::store_step_trees;
use forkcast_analysis::format_count;
use forkcast_config::{TwinConfig, TwinsFile, suggest_name};
use forkcast_journal::{
    BisectSettings, BisectSource, Fork, JobDir, JobKind, ProbePosition, RunId, StopReason, StoredJob,
    list_workspace_paths,
};
use forkcast_services::Options;

use super::{Brief, LaunchError, NewJob};

/// The default of `--max-runs`.
pub const DEFAULT_MAX_RUNS: usize = 100;

/// What `forkcast bisect` takes besides its sources.
pub struct BisectRequest {
    /// Its first score decides whether a probe passes.
    pub twins: TwinsFile,
    /// The twin that the probes run as. By default the source run's own, or else the control.
    pub twin: Option<String>,
    /// The cap on probes, and the end of the suggested `fork` command.
    pub settings: BisectSettings,
}

impl BisectRequest {
    /// Returns the twins file with only the twin that probes. `source_twin` is the twin of the source runs, if any.
    fn select_twin(&self, source_twin: Option<&str>, brief: &Brief) -> Result<TwinsFile, LaunchError> {
        if brief.dry_run {
            return Err(LaunchError::InvalidOption("a dry run has no scores, so bisect cannot use --dry-run".into()));
        }
        if self.twins.scores.is_empty() {
            return Err(LaunchError::InvalidTwins(
                "bisect needs a score that says whether a rerun passed. Add `[scores.NAME]` to the twins file".into(),
            ));
        }
        let own_name = source_twin.filter(|name| self.twins.find_twin(name).is_some());
        let name = self.twin.as_deref().or(own_name).unwrap_or(&self.twins.control);
        let twin = self.twins.find_twin(name).ok_or_else(|| {
            let names = Vec::from_iter(self.twins.twins.iter().map(|twin| &*twin.name));
            LaunchError::InvalidOption(format!("the twins file has no twin `{name}`: {}", suggest_name(name, &names)))
        })?;
        let mut twin = TwinConfig { control: None, ..twin.clone() };
        if source_twin == Some(name) {
            // The source job has stored that twin's pipeline.
            twin.pipeline = None;
        }
        Ok(TwinsFile { control: twin.name.clone(), twins: vec![twin], repeats: 1, ..self.twins.clone() })
    }
}

impl NewJob {
    /// Creates a job that bisects the failed runs of `source`. `run_name` names a run or a twin, and defaults to the
    /// source's control.
    pub fn bisect_job(
        source: &StoredJob,
        run_name: Option<&str>,
        request: BisectRequest,
        brief: &Brief,
        options: &Options,
    ) -> Result<Self, LaunchError> {
        let id = &source.spec.id;
        if source.spec.bisect.is_some() && run_name.is_none() {
            let source_name = source.spec.source.as_deref().unwrap_or("TRANSCRIPTS");
            return Err(LaunchError::InvalidJobState(format!(
                "job {id} is itself a bisect. To search again, name its source: `forkcast bisect {source_name}`"
            )));
        }
        if !source.spec.kind.runs_pipelines() {
            return Err(LaunchError::InvalidJobState(format!(
                "job {id} holds simulated conversations. Write them to a file with `forkcast export {id} -o FILE.jsonl`, \
                 and bisect that"
            )));
        }
        if let Some(until) = &source.spec.until {
            return Err(LaunchError::InvalidJobState(format!(
                "the runs of job {id} were stopped by `--until {until}`. Bisect a run that reached its end"
            )));
        }
        let candidates =
            source.select_runs(Some(run_name.unwrap_or(&format!("twin:{}", source.spec.twins.control))))?;
        let source_twin = &source.spec.get_twin(candidates[0]).name;
        let twins = request.select_twin(Some(source_twin), brief)?;
        let runs = select_failed_runs(source, &candidates, &twins)?;
        let mut job = match source.spec.program {
            Some(_) => program::create_job(source, &runs, twins, brief)?,
            None => pipeline::create_job(source, &runs, twins, brief, options)?,
        };
        if source.spec.twins.twins.len() > 1 && run_name.is_none() {
            job.spec
                .notes
                .push(format!("only runs of the control `{source_twin}` are bisected; --run names another twin"));
        }
        if let Some(twin) = request.twins.twins.iter().find(|twin| twin.pipeline.is_some()) {
            job.spec.notes.push(format!(
                "a fork goes on in its source's pipeline, so remove `pipeline` from twin `{}` and any other before you \
                 run the `fork` command",
                twin.name
            ));
        }
        if runs.len() < candidates.len() {
            let skipped = format_count((candidates.len() - runs.len()) as u64, "run");
            job.spec.notes.push(format!("left out: {skipped} that passed, did not finish, or ended in a fault"));
        }
        job.finish_bisect(&source.spec.name, request.settings);
        Ok(job)
    }

    /// Marks the job, whose forks are the exact replays of its source runs, as a bisect.
    fn finish_bisect(&mut self, source_name: &str, settings: BisectSettings) {
        self.spec.name = format!("bisect of {source_name}");
        self.spec.bisect = Some(settings);
    }
}

/// Returns those of `runs` that ended without a fault. Of several runs, those that have already passed the first score
/// of `twins` are omitted too.
fn select_failed_runs(source: &StoredJob, runs: &[RunId], twins: &TwinsFile) -> Result<Vec<RunId>, LaunchError> {
    let known_score = twins.scores.first().filter(|score| runs.len() > 1 && source.spec.twins.scores.contains(score));
    let mut failed_runs = Vec::new();
    let mut passed_count = 0;
    for &run in runs {
        let scores = source.read_run_scores(run)?.unwrap_or_default().scores;
        if known_score.is_some_and(|score| scores.get(&score.name).is_some_and(|value| score.is_best_value(*value))) {
            passed_count += 1;
        } else if source.read_run_end(run)?.is_some_and(|end| !end.void) {
            failed_runs.push(run);
        }
    }
    if failed_runs.is_empty() {
        let (id, twin) = (&source.spec.id, &source.spec.get_twin(runs[0]).name);
        return Err(LaunchError::NothingToFork(match passed_count {
            0 => format!("job {id} has no run that finished without a fault. `forkcast show {id}` says why"),
            _ => format!("no finished run of twin `{twin}` in job {id} failed. --run names another twin"),
        }));
    }
    Ok(failed_runs)
}

/// Returns the description of `run` of `job`, without its steps.
fn describe_source_run(job: &StoredJob, run: RunId, brief: &Brief) -> Result<BisectSource, LaunchError> {
    // The id of another project's job does not resolve here.
    let is_in_job_list =
        JobDir::find_job(&brief.project, &job.spec.id).is_ok_and(|found| found.path() == job.dir.path());
    let mut fork_arguments =
        vec![if is_in_job_list { job.spec.id.clone() } else { job.dir.path().to_string_lossy().into() }];
    let mut twin_directories = Vec::new();
    if job.spec.kind != JobKind::Run {
        twin_directories = list_workspace_paths(job, run);
        fork_arguments.push(format!("--run={}", job.format_run_argument(run)));
    }
    Ok(BisectSource {
        name: job.spec.format_run_name(run).into(),
        fork_arguments,
        twin_directories,
        has_reached_cap: job.read_run_end(run)?.is_some_and(|end| end.stop == StopReason::BudgetExhausted),
        steps: Vec::new(),
    })
}

/// Adds `fork` to `replays` as the first exact replay of `source`.
fn push_replay(replays: &mut Vec<Fork>, mut fork: Fork, source: BisectSource) {
    fork.id = source.format_fork_id(source.steps.len(), 0);
    let probe = fork.probe.get_or_insert_default();
    probe.position = ProbePosition { source: replays.len(), step: source.steps.len() };
    probe.source = Some(source);
    replays.push(fork);
}
