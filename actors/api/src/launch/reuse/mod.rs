//! `--reuse`: copies the finished runs of an earlier job whose inputs equal those of a new job's runs.
//!
//! The records are copied before the job starts, so the new job never depends on the earlier one. Scores are not
//! copied: the job scores every run, and finds the judges' replies among the copied records.
//!
//! - `fingerprint`: digests of everything that is known to affect a run before it starts.
//! - `matching`: which earlier run stands for which new one.
//! - `validity`: the checks that depend on what a run did, such as the models that it called.
//! - `records`, `files`: copying a run's journal records and its files.

mod files;
mod fingerprint;
mod matching;
mod records;
mod validity;

use std::{collections::BTreeMap, path::Path, time::Duration};

pub(super) use fingerprint::compute_endpoint_digests;
use forkcast_analysis::{format_count, format_thousands};
use forkcast_core::Text;
use forkcast_journal::{
    Event, Fork, JobDir, JobKind, JobSpec, JournalWriter, Reader, RunOrigin, StoredJob, get_unix_time_ms,
};
use forkcast_pipeline::JobConfig;
use forkcast_services::JobResources;
use matching::RunMatch;
use validity::{MissReason, RunValidator};

use super::LaunchError;

/// The job that `--reuse` names.
pub(super) struct ReuseSource {
    job: StoredJob,
    config: JobConfig,
}

/// The runs of a [`ReuseSource`] that a new job takes.
pub(super) struct ReusePlan<'a> {
    source: &'a ReuseSource,
    runs: Vec<ReusedRun>,
    /// For the user: how many runs are reused, their age, and why the others are not.
    pub note: String,
}

struct ReusedRun {
    run_match: RunMatch,
    origin: RunOrigin,
    uses_files: bool,
    /// The keys of the judge calls whose replies are still valid.
    judge_keys: Vec<Text>,
}

impl ReuseSource {
    /// Opens the job in `spec.reuse`, if there is one, and replaces that name with the job's id.
    pub fn open_job(
        spec: &mut JobSpec,
        project: &Path,
        extensions: &forkcast_graph::Extensions,
    ) -> Result<Option<Self>, LaunchError> {
        let Some(name) = &spec.reuse else { return Ok(None) };
        if !matches!(spec.kind, JobKind::Experiment | JobKind::Fork | JobKind::Conversations) {
            return Err(LaunchError::InvalidOption(format!("--reuse does not apply to a job of kind `{}`", spec.kind)));
        }
        if spec.dry_run || spec.replay.is_some() {
            return Err(LaunchError::InvalidOption(
                "--reuse cannot be combined with --dry-run or --replay, which pay for nothing".into(),
            ));
        }
        if spec.stop_when_decided {
            return Err(LaunchError::InvalidOption(
                "--reuse cannot be combined with --stop-when-decided, because a job completes every case that has a \
                 run. Leave one of them out"
                    .into(),
            ));
        }
        let job = StoredJob::open_job(JobDir::find_job(project, name)?)?;
        if job.spec.kind != spec.kind {
            return Err(LaunchError::InvalidJobState(format!(
                "--reuse needs a job of kind `{}`, and job {} has kind `{}`. `forkcast ls` lists the jobs",
                spec.kind, job.spec.id, job.spec.kind
            )));
        }
        spec.reuse = Some(job.spec.id.clone());
        // New runs are compared at the listed rates of the reused ones, even if the price list has changed.
        spec.comparison_prices = job.spec.comparison_prices.clone();
        let config = JobConfig::new(job.spec.clone(), job.dir.clone(), extensions.clone(), Vec::new());
        Ok(Some(Self { job, config }))
    }

    /// Selects the runs that the job with `config` and `forks` can take. The job's initial files must be stored.
    pub fn select_runs(&self, config: &JobConfig, forks: &[Fork]) -> Result<ReusePlan<'_>, LaunchError> {
        let mut miss_counts = BTreeMap::<MissReason, usize>::new();
        let mut runs = Vec::new();
        let validator = RunValidator::new(self, config)?;
        for candidate in matching::match_runs(self, config, forks)? {
            let checked = match candidate {
                Ok(run_match) => {
                    validator.check_run(run_match, &forks[config.spec.get_coordinates(run_match.run).fork])?
                }
                Err(reason) => Err(reason),
            };
            match checked {
                Ok(run) => runs.push(run),
                Err(reason) => *miss_counts.entry(reason).or_default() += 1,
            }
        }
        Ok(ReusePlan { source: self, note: describe_selection(&self.job.spec.id, &runs, &miss_counts), runs })
    }
}

impl ReusePlan<'_> {
    /// Copies the selected runs into the new job's directory and journal.
    pub async fn copy_runs(
        &self,
        config: &JobConfig,
        resources: &JobResources,
        writer: &mut JournalWriter,
    ) -> Result<(), LaunchError> {
        let spec = &config.spec;
        let reader = Reader::open(&config.dir.get_journal_path())?;
        let mut file_copier = files::RunFileCopier::new(&self.source.job, config, &resources.store);
        for fork_runs in self.runs.chunk_by(|first, second| {
            spec.get_coordinates(first.run_match.run).fork == spec.get_coordinates(second.run_match.run).fork
        }) {
            let first_match = fork_runs[0].run_match;
            let fork = reader.read_fork(writer.locate_fork(spec.get_coordinates(first_match.run).fork)?)?;
            // Every twin of a fork talks to one persona, which the fork's first run holds, reused or not.
            let first_run = records::get_first_run(spec, first_match.run);
            let mut persona_records = records::read_persona_records(&self.source.job, first_match.source_run)?;
            if first_match.run != first_run {
                for record in records::rewrite_records(std::mem::take(&mut persona_records), first_run) {
                    writer.append_record(&record)?;
                }
            }
            for run in fork_runs {
                let mut copied = std::mem::take(&mut persona_records);
                copied.extend(records::select_records(&self.source.job, run, fork.workspace.as_ref())?);
                if run.uses_files {
                    file_copier.copy_files(run.run_match, &copied, fork.workspace.as_deref()).await?;
                }
                writer.append_record(&records::build_origin_record(run))?;
                for record in records::rewrite_records(copied, run.run_match.run) {
                    writer.append_record(&record)?;
                    if let (Event::RunFinished(_), Some(observe)) = (&record.event, &resources.options.on_event) {
                        observe(&record);
                    }
                }
            }
            writer.flush_records()?;
        }
        Ok(())
    }
}

fn describe_selection(source_id: &str, runs: &[ReusedRun], miss_counts: &BTreeMap<MissReason, usize>) -> String {
    let run_count = runs.len() + miss_counts.values().sum::<usize>();
    let mut note = format!(
        "reused {} of {} from job {source_id}",
        format_thousands(runs.len() as u64),
        format_count(run_count as u64, "run")
    );
    if let Some(oldest) = runs.iter().map(|run| run.origin.finished_at).min() {
        let age = Duration::from_millis(get_unix_time_ms().saturating_sub(oldest));
        note += &format!("; the oldest is {} old", format_age(age));
    }
    for (reason, count) in miss_counts {
        note += &format!("\n{} not reused: {reason}", format_count(*count as u64, "run"));
    }
    note
}

fn format_age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ 0..120 => format_count(seconds, "second"),
        seconds @ 120..7200 => format_count(seconds / 60, "minute"),
        seconds @ 7200..172_800 => format_count(seconds / 3600, "hour"),
        seconds => format_count(seconds / 86_400, "day"),
    }
}
