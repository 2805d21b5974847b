//! Handlers that start a job. Each responds with the job's id.

use std::sync::Arc;

use forkcast_actors::{BisectRequest, DEFAULT_MAX_RUNS, NewJob};
use forkcast_config::{TwinConfig, TwinsFile};
use forkcast_journal::BisectSettings;
use forkcast_services::Options;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    requests::{JobSettings, PipelineSource, TwinsSource},
    responses::{JsonResult, StartedJob, respond_with_json},
    route::PathParams,
};
use crate::{ServerState, api_error::ApiError, path_validator::PathValidator, run_blocking};

const MAX_BISECT_RUNS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    #[serde(flatten)]
    pipeline: PipelineSource,
    #[serde(flatten)]
    settings: JobSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordingRequest {
    /// The program and its arguments.
    command: Vec<String>,
    #[serde(flatten)]
    settings: JobSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    /// NODE, or NODE@VISIT if it ran more than once. For a program, the number of a call, as text.
    at: String,
    /// The twins stop after this node.
    until: Option<String>,
    /// Which of the job's runs to fork, if it has several.
    run: Option<String>,
    /// For a program: plain text that stands in for the model's reply at that call. The twins are then the file's
    /// control, and a copy of it with this reply.
    reply: Option<String>,
    #[serde(flatten)]
    twins: TwinsSource,
    #[serde(flatten)]
    settings: JobSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobBisectRequest {
    /// The run to bisect, or the twin whose failed runs to bisect. The default is the job's control.
    run: Option<String>,
    /// The twin that the probes run as. The default is the run's own twin, or else the control.
    twin: Option<String>,
    /// The most probes for each run, from 1 to 10,000.
    max_runs: Option<usize>,
    #[serde(flatten)]
    twins: TwinsSource,
    #[serde(flatten)]
    settings: JobSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExperimentRequest {
    #[serde(flatten)]
    pipeline: PipelineSource,
    /// In place of a pipeline: a program and its arguments. It needs `cases_file`.
    command: Option<Vec<String>>,
    /// A cases file among the project's files. With none, `params` are the one case.
    cases_file: Option<String>,
    #[serde(flatten)]
    twins: TwinsSource,
    #[serde(flatten)]
    settings: JobSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TranscriptForkRequest {
    /// Files and directories of conversations, among the project's files.
    transcripts: Vec<String>,
    #[serde(flatten)]
    twins: TwinsSource,
    #[serde(flatten)]
    settings: JobSettings,
}

async fn launch_job(
    app: Arc<ServerState>,
    build_job: impl FnOnce(&ServerState, PathValidator) -> Result<NewJob, ApiError> + Send + 'static,
) -> JsonResult<StartedJob> {
    let shared_app = app.clone();
    let job = run_blocking(move || build_job(&shared_app, PathValidator::new(&shared_app.project))).await?;
    respond_with_json(&StartedJob { id: app.start_job(job).await? })
}

/// Names `job` after its graph if `is_inline` is set. All inline pipelines would otherwise have the same name.
fn apply_graph_name(mut job: NewJob, is_inline: bool) -> NewJob {
    if is_inline && !job.pipelines[0].graph.name.is_empty() {
        job.spec.name = job.pipelines[0].graph.name.to_string();
    }
    job
}

pub async fn start_run(app: Arc<ServerState>, _: PathParams, request: RunRequest) -> JsonResult<StartedJob> {
    launch_job(app, move |_, mut validator| {
        let (is_text, path) = (request.pipeline.is_text(), request.pipeline.load_pipeline(&mut validator)?);
        Ok(apply_graph_name(
            NewJob::run(&path, &request.settings.into_brief(validator)?, &Options::default())?,
            is_text,
        ))
    })
    .await
}

pub async fn start_recording(
    app: Arc<ServerState>,
    _: PathParams,
    request: RecordingRequest,
) -> JsonResult<StartedJob> {
    launch_job(app, move |_, validator| {
        Ok(NewJob::record_program(request.command, &request.settings.into_brief(validator)?)?)
    })
    .await
}

pub async fn start_fork(app: Arc<ServerState>, target: PathParams, request: ForkRequest) -> JsonResult<StartedJob> {
    launch_job(app, move |app, mut validator| {
        let source = app.job_cache.get_current_snapshot(&app.find_job(&target.id)?)?;
        if request.run.is_none() && source.result.runs.len() > 1 {
            return Err(ApiError::new_invalid_request("the job has several runs. Set `run` to the one to fork"));
        }
        let (run, Ok(at)) = (source.job.find_single_run(request.run.as_deref())?, request.at.parse());
        let mut twins = request.twins.load_twins(&mut validator)?;
        if let Some(reply) = &request.reply {
            if source.job.spec.program.is_none() || reply.trim().is_empty() {
                return Err(ApiError::new_invalid_request("`reply` needs a recorded program, and must not be blank"));
            }
            compare_reply_with_control(&mut twins, reply);
        }
        let brief = request.settings.into_brief(validator)?;
        Ok(NewJob::fork(&source.job, run, (&at, request.until.as_deref()), twins, &brief, &Options::default())?)
    })
    .await
}

/// Replaces the twins of `file` with its control and a copy of that which gives `reply` at the fork point.
fn compare_reply_with_control(file: &mut TwinsFile, reply: &str) {
    let control = TwinConfig { control: None, ..file.find_twin(&file.control).cloned().unwrap_or_default() };
    let mut edited = control.clone();
    edited.name = format!("{}-edited", control.name).into();
    edited.control = Some(control.name.clone());
    edited.program.reply = Some(reply.into());
    file.twins = vec![control, edited];
}

pub async fn start_bisect(
    app: Arc<ServerState>,
    target: PathParams,
    request: JobBisectRequest,
) -> JsonResult<StartedJob> {
    launch_job(app, move |app, mut validator| {
        let source = app.job_cache.get_current_snapshot(&app.find_job(&target.id)?)?;
        let max_runs = request.max_runs.unwrap_or(DEFAULT_MAX_RUNS);
        if !(1..=MAX_BISECT_RUNS).contains(&max_runs) {
            return Err(ApiError::new_invalid_request(format!("`max_runs` must be from 1 to {MAX_BISECT_RUNS}")));
        }
        let fork_arguments = vec!["--twins".into(), request.twins.get_file_name().into()];
        let bisect = BisectRequest {
            twins: request.twins.load_twins(&mut validator)?,
            twin: request.twin,
            settings: BisectSettings { max_runs, fork_arguments },
        };
        let brief = request.settings.into_brief(validator)?;
        Ok(NewJob::bisect_job(&source.job, request.run.as_deref(), bisect, &brief, &Options::default())?)
    })
    .await
}

pub async fn start_experiment(
    app: Arc<ServerState>,
    _: PathParams,
    request: ExperimentRequest,
) -> JsonResult<StartedJob> {
    launch_job(app, move |_, mut validator| {
        let cases = request.cases_file.map(|file| validator.check_cases(&file)).transpose()?;
        if let Some(command) = request.command {
            let cases = cases.filter(|_| !request.pipeline.is_set());
            let cases = cases
                .ok_or_else(|| ApiError::new_invalid_request("give `command` with `cases_file`, and no pipeline"))?;
            let twins = request.twins.load_twins(&mut validator)?;
            return Ok(NewJob::new_program_experiment(
                command,
                &cases,
                twins,
                &request.settings.into_brief(validator)?,
            )?);
        }
        let (is_text, path) = (request.pipeline.is_text(), request.pipeline.load_pipeline(&mut validator)?);
        let (twins, brief) = (request.twins.load_twins(&mut validator)?, request.settings.into_brief(validator)?);
        Ok(apply_graph_name(
            NewJob::new_experiment(&path, cases.as_deref(), twins, &brief, &Options::default())?,
            is_text,
        ))
    })
    .await
}

pub async fn start_transcript_fork(
    app: Arc<ServerState>,
    _: PathParams,
    request: TranscriptForkRequest,
) -> JsonResult<StartedJob> {
    launch_job(app, move |_, mut validator| {
        let paths = request.transcripts.iter().map(|path| validator.check_tree(path)).collect::<Result<Vec<_>, _>>()?;
        let (twins, brief) = (request.twins.load_twins(&mut validator)?, request.settings.into_brief(validator)?);
        let mut first_skipped = None;
        let mut job = NewJob::from_transcripts(&paths, twins, &brief, &Options::default(), |error| {
            first_skipped.get_or_insert_with(|| format!("the first record that was left out: {error}"));
        })?;
        job.spec.notes.extend(first_skipped);
        Ok(job)
    })
    .await
}
