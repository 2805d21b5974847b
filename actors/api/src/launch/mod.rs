//! Validates a user's request and starts the job. A request rejected here has incurred no cost and left no files.

mod bisect;
mod error;
pub mod experiment;
mod files;
mod fork;
mod fork_twins;
mod preflight;
mod prepared;
mod program;
mod program_checks;
mod redaction;
pub mod rescore;
mod resume;
mod reuse;
mod score;
mod transcripts;
mod watch;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use bisect::{BisectRequest, DEFAULT_MAX_RUNS};
pub use error::LaunchError;
pub use fork::ForkPoint;
use forkcast_cluster::plan_placement;
use forkcast_config::{Settings, TwinConfig, TwinsFile};
use forkcast_core::Caps;
use forkcast_engine::JobHandle;
use forkcast_graph::Mode;
use forkcast_journal::{
    Fork, JobBudget, JobDir, JobKind, JobSpec, JobSummary, JournalError, JournalWriter, ModelChoice, Params, StoredJob,
    create_private_directory, replace_json, to_directory_name,
};
use forkcast_pipeline::{JobConfig, JobPlan, Pipeline, SourceFileMap, prompts};
use forkcast_services::{Options, chaos};
use forkcast_tools::recover_transaction;
use futures::future::BoxFuture;
use prepared::PreparedJob;
pub use redaction::check_score_secrets;
pub use rescore::{change_scores, check_rescored_twins};
pub use resume::resume;
pub use watch::WatchJob;

const DEFAULT_CONCURRENCY: usize = 64;
const MAX_RUNS: usize = 10_000_000;

/// Settings common to every kind of job, corresponding to the command-line flags.
#[derive(Clone, Default)]
pub struct Brief {
    /// The directory that contains forkcast.toml and `.forkcast`. Relative paths are resolved against it.
    pub project: PathBuf,
    /// The workspace, if it is not the project.
    pub cwd: Option<PathBuf>,
    pub logs_root: Option<PathBuf>,
    pub params: Params,
    pub models: ModelChoice,
    pub mode: Option<Mode>,
    pub caps: Caps,
    pub dry_run: bool,
    /// The field of an experiment's cases that outputs must equal, in place of `expected`.
    pub expected_column: Option<String>,
    /// The job whose recorded results are replayed.
    pub replay: Option<String>,
    /// File contents by absolute path, used instead of reading the disk.
    pub files: SourceFileMap,
}

/// A job that is configured but not yet started.
pub struct NewJob {
    pub spec: JobSpec,
    pub forks: Vec<Fork>,
    pub dir: JobDir,
    /// The pipelines that the twins run, with their warnings.
    pub pipelines: Vec<Pipeline>,
    /// Conversations that must be labelled before their forks are known. The job keeps a copy.
    pub unlabelled: Vec<forkcast_transcript::Conversation>,
    /// What was read, if the job was created from transcripts.
    pub import_summary: Option<forkcast_transcript::ImportSummary>,
    project: PathBuf,
    /// Where the forks' `workspace` trees are stored. `None` means that the user's directory is snapshotted.
    source_files: Option<files::SourceFiles>,
}

impl NewJob {
    /// Creates a job with no pipeline and no forks.
    pub fn new(kind: JobKind, mut twins: TwinsFile, brief: &Brief) -> Result<Self, LaunchError> {
        if twins.import.selected_id.is_some() && kind != JobKind::Conversations {
            return Err(LaunchError::InvalidOption(
                "--conversation selects among saved transcripts, and this job reads none. Remove it".into(),
            ));
        }
        if !twins.import.filters.is_empty() && !matches!(kind, JobKind::Conversations | JobKind::Watch) {
            return Err(LaunchError::InvalidOption(
                "--where selects among transcripts, and this job reads none. Remove it".into(),
            ));
        }
        let settings = Settings::load_project(&brief.project)?;
        let cwd = brief.project.join(brief.cwd.as_deref().unwrap_or(Path::new("")));
        let cwd =
            cwd.canonicalize().ok().filter(|cwd| cwd.is_dir()).ok_or_else(|| {
                LaunchError::InvalidOption(format!("{} is not a directory. Check --cwd", cwd.display()))
            })?;
        let replayed = brief
            .replay
            .as_ref()
            .map(|job| JobDir::find_job(&brief.project, job).and_then(StoredJob::open_job))
            .transpose()?;
        let now = jiff::Timestamp::now();
        let id = format!(
            "{}-{:03}{:03x}",
            now.strftime("%Y%m%d-%H%M%S"),
            now.subsec_millisecond(),
            rand::random_range(0..0x1000)
        );
        let dir = JobDir::resolve_new_directory(&brief.project, &id, brief.logs_root.as_deref())?;
        if cwd.starts_with(dir.path()) {
            return Err(LaunchError::InvalidOption(format!(
                "--logs-root {} holds the workspace. Give the job a directory of its own",
                dir.path().display()
            )));
        }
        let spec = JobSpec {
            id,
            kind,
            wording: replayed.as_ref().map_or(prompts::PROMPT_VERSION, |job| job.spec.wording),
            cwd,
            project: brief.project.canonicalize().ok(),
            hidden: vec![dir.path().into()],
            models: brief
                .models
                .clone()
                .with_fallback(replayed.as_ref().map(|job| job.spec.models.clone()).unwrap_or_default()),
            mode: brief.mode,
            budget: JobBudget::new(brief.caps.with_fallback(twins.budget).with_fallback(settings.budget)),
            concurrency: DEFAULT_CONCURRENCY,
            dry_run: brief.dry_run,
            replay: replayed.map(|job| job.dir.path().into()),
            files: brief.files.clone(),
            notes: std::mem::take(&mut twins.notes),
            settings,
            twins,
            ..JobSpec::default()
        };
        Ok(Self {
            spec,
            forks: Vec::new(),
            dir,
            pipelines: Vec::new(),
            unlabelled: Vec::new(),
            import_summary: None,
            project: brief.project.clone(),
            source_files: None,
        })
    }

    /// Creates a job that runs the pipeline at `path` once, in the user's workspace.
    pub fn run(path: &Path, brief: &Brief, options: &Options) -> Result<Self, LaunchError> {
        let mut job = Self::new_plain_run(brief)?;
        job.store_pipelines(Some(path), options)?;
        Ok(job)
    }

    /// Creates a job with one twin and one fork, both named `main`.
    fn new_plain_run(brief: &Brief) -> Result<Self, LaunchError> {
        let twins = build_single_twin_file(TwinConfig { name: "main".into(), ..TwinConfig::default() });
        let mut job = Self::new(JobKind::Run, twins, brief)?;
        let params = brief.params.clone();
        job.forks.push(Fork { id: "main".into(), case: "main".into(), params, ..Fork::default() });
        Ok(job)
    }

    /// Stores the job's pipeline and the twins' own, with all that they include.
    pub fn store_pipelines(&mut self, path: Option<&Path>, options: &Options) -> Result<(), LaunchError> {
        let JobSpec { pipeline, twins, files, name, .. } = &mut self.spec;
        if let Some(path) = path {
            *name = path.file_name().unwrap_or_default().to_string_lossy().into();
            *pipeline = Some(path.into());
        }
        for path in pipeline.iter_mut().chain(twins.twins.iter_mut().filter_map(|twin| twin.pipeline.as_mut())) {
            *path = self.project.join(&path);
            if self.pipelines.iter().all(|known| known.path != *path) {
                self.pipelines.push(Pipeline::load_with_children(path, files, &options.extensions)?);
            }
        }
        Ok(())
    }

    /// Returns an error if `--logs-root` already has an entry where a plain run would create a stage's directory.
    pub fn check_stage_directories(&self) -> Result<(), JournalError> {
        if self.spec.kind != JobKind::Run {
            return Ok(());
        }
        let nodes = self.pipelines.iter().flat_map(|pipeline| &pipeline.graph.nodes);
        self.dir.require_absent(nodes.map(|node| to_directory_name(&node.id)))?;
        let entries = std::fs::read_dir(self.dir.path()).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let is_iteration =
            |name: &str| name.strip_prefix("iteration.").is_some_and(|index| index.parse::<u32>().is_ok());
        self.dir.require_absent(entries.filter(|name| is_iteration(&name.to_string_lossy())))
    }

    /// Estimates the job's work and cost. It makes the checks of `start` that need no API key, and starts nothing.
    pub fn build_plan(self, options: Options) -> BoxFuture<'static, Result<JobPlan, LaunchError>> {
        Box::pin(self.check_and_estimate(options))
    }

    async fn check_and_estimate(self, options: Options) -> Result<JobPlan, LaunchError> {
        let job = PreparedJob::new(JobSpec { dry_run: true, ..self.spec }, self.dir, options, self.pipelines)?;
        preflight::check_job(&job, &self.forks).await?;
        let mut notes = job.config.spec.notes.clone();
        if let Err(error) = preflight::check_parameters(&job.config, &self.forks) {
            // A pipeline can be planned before its inputs exist.
            if !job.config.spec.kind.runs_pipelines() || self.forks.iter().any(|fork| !fork.params.is_empty()) {
                return Err(error);
            }
            notes.push(format!("it cannot run yet: {error}"));
        }
        Ok(JobPlan::new(&Arc::new(job.config), &self.forks, self.unlabelled.len(), notes)?)
    }

    /// Runs the preflight checks, creates the job directory and journal, and spawns the job.
    pub fn start(self, options: Options) -> BoxFuture<'static, Result<JobHandle, LaunchError>> {
        Box::pin(self.create_and_spawn(options))
    }

    async fn create_and_spawn(self, mut options: Options) -> Result<JobHandle, LaunchError> {
        self.check_stage_directories()?;
        let Self { mut spec, mut forks, dir, pipelines, project, source_files, unlabelled, .. } =
            self.redact_inputs(&options)?;
        chaos::check_fail_point()?;
        if forks.len().saturating_mul(spec.count_runs_per_fork()) > MAX_RUNS {
            return Err(LaunchError::TooManyRuns { limit: MAX_RUNS });
        }
        let reuse_source = reuse::ReuseSource::open_job(&mut spec, &project, &options.extensions)?;
        recover_files(&spec.cwd)?;
        plan_placement(&mut spec, &mut options)?;
        let mut job = PreparedJob::new(spec, dir.clone(), options, pipelines)?;
        let requirements = preflight::check_job(&job, &forks).await?;
        job.config.spec.notes.extend(requirements.notes);
        job.config.spec.comparison_prices = requirements.comparison_prices;
        let program_models = program::list_provider_models(&job.config.spec);
        let models = requirements.models.keys().chain(&program_models);
        job.config.spec.endpoint_digests = reuse::compute_endpoint_digests(&job.config, models);
        job.connect_workers().await?;
        let PreparedJob { config, resources, .. } = &mut job;

        let created_directory = dir.create_job()?;
        let lock = dir.acquire_lock()?;
        let create = async {
            if requirements.uses_files && config.spec.kind != JobKind::Run {
                files::store_initial_files(config, &resources.store, &mut forks, source_files).await?;
            } else {
                forks.iter_mut().for_each(|fork| (fork.workspace, fork.source_end) = (None, None));
            }
            if config.spec.kind == JobKind::Watch || !unlabelled.is_empty() {
                let stream_directory = forkcast_ingest::get_stream_directory(&dir);
                create_private_directory(&stream_directory).map_err(JournalError::map_io_error(&stream_directory))?;
            }
            if reuse_source.is_some() && !unlabelled.is_empty() {
                config
                    .spec
                    .notes
                    .push("no run is reused for the conversations that a classifier must label first".into());
            }
            forkcast_ingest::save_unlabelled_conversations(&dir, unlabelled)?;
            let reuse_plan = reuse_source.as_ref().map(|source| source.select_runs(config, &forks)).transpose()?;
            config.spec.notes.extend(reuse_plan.as_ref().map(|plan| plan.note.clone()));
            let mut writer = JournalWriter::create_journal(&dir, config.spec.clone(), forks)?;
            if let Some(plan) = reuse_plan {
                Box::pin(plan.copy_runs(config, resources, &mut writer)).await?;
            }
            Ok::<_, LaunchError>(writer)
        };
        let writer = create.await.inspect_err(|_| dir.remove_unstarted_job(created_directory))?;
        let spec = &config.spec;
        dir.save_summary(&JobSummary::from_state(spec, writer.state()))?;
        replace_json(&dir.path().join("manifest.json"), &build_manifest(config))?;
        if let Err(error) = dir.register_in_project(&project, &spec.id) {
            tracing::debug!(%error, "the job can be found only by its directory");
        }
        Ok(job.spawn_actors(writer, lock).await)
    }
}

/// Completes an adoption that a killed process left unfinished in `directory`, before anything reads the files.
pub fn recover_files(directory: &Path) -> Result<(), LaunchError> {
    if let Some(recovery) = recover_transaction(directory)? {
        tracing::warn!("{recovery}");
    }
    Ok(())
}

fn build_single_twin_file(twin: TwinConfig) -> TwinsFile {
    TwinsFile { control: twin.name.clone(), twins: vec![TwinConfig { control: None, ..twin }], ..TwinsFile::default() }
}

fn build_manifest(config: &JobConfig) -> serde_json::Value {
    let spec = &config.spec;
    let pipeline = spec.pipeline.as_ref().and_then(|path| config.get_pipeline(path).ok());
    serde_json::json!({
        "id": spec.id,
        "kind": spec.kind,
        "name": pipeline.as_ref().map_or(&*spec.name, |pipeline| &pipeline.graph.name),
        "goal": pipeline.as_ref().map(|pipeline| &pipeline.graph.goal),
        "pipeline": spec.pipeline,
        "source": spec.source,
        "cwd": spec.cwd,
        "started_at": jiff::Timestamp::now(),
        "format": forkcast_journal::FORMAT_VERSION,
        "forkcast": env!("CARGO_PKG_VERSION"),
    })
}

/// Overrides the endpoints, prices and sandbox permissions in `stored` with those in `current`, so that a user can
/// correct them. Model call settings stay as stored.
fn apply_current_endpoints(stored: &mut Settings, current: Settings) {
    stored.providers.extend(current.providers);
    stored.prices.extend(current.prices);
    stored.record.merge_settings(current.record);
    stored.mcp.iter_mut().for_each(|(name, server)| *server = current.mcp.get(name).unwrap_or(server).clone());
    if current.sandbox != Default::default() {
        stored.sandbox = current.sandbox;
    }
}
