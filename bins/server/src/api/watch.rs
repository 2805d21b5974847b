//! Watch jobs fed over HTTP. Posted messages are appended to a file in the job's directory, which the watch follows.

use std::{fs, sync::Arc};

use forkcast_actors::{Brief, WatchJob};
use forkcast_ingest::POSTED_FILE;
use forkcast_journal::JobDir;
use forkcast_services::Options;
use forkcast_transcript::{StreamPayload, read_line};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    requests::{JobSettings, TwinsSource},
    responses::{AcceptedMessages, JsonResult, StartedJob, respond_with_json},
    route::PathParams,
};
use crate::{
    ServerState, api_error::ApiError, managed_jobs::ResumeSettings, path_validator::PathValidator, run_blocking,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchRequest {
    #[serde(flatten)]
    twins: TwinsSource,
    #[serde(flatten)]
    settings: JobSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PostMessagesRequest {
    /// Each is a message with `conversation_id`, `role` and `content`, a whole conversation, or a Redis payload.
    messages: Vec<Map<String, Value>>,
}

pub async fn start_watch(app: Arc<ServerState>, _: PathParams, request: WatchRequest) -> JsonResult<StartedJob> {
    let project = app.project.clone();
    let (twins, brief) = run_blocking(move || {
        let mut validator = PathValidator::new(&project);
        Ok((request.twins.load_twins(&mut validator)?, request.settings.into_brief(validator)?))
    })
    .await?;
    let directory = app.project.join(format!(".forkcast/watch/{:016x}", rand::random::<u64>()));
    let (source, brief) = (directory.join(POSTED_FILE), Brief { logs_root: Some(directory.clone()), ..brief });
    let starting = async {
        JobDir::from_path(directory.clone()).create_job()?;
        fs::write(&source, "")?;
        match WatchJob::find_or_create(&source.to_string_lossy(), twins, &brief, &mut Options::default()).await? {
            WatchJob::New(mut job) => {
                job.spec.name = "posted messages".into();
                app.start_job(*job).await
            }
            WatchJob::Existing(dir) => {
                app.resume_job(dir, ResumeSettings { caps: brief.caps, ..ResumeSettings::default() }).await
            }
        }
    };
    let id = starting.await.inspect_err(|_| drop(fs::remove_dir_all(&directory)))?;
    respond_with_json(&StartedJob { id })
}

/// Appends all of the messages or none, durably, before responding. A stopped watch reads them when it is resumed.
pub async fn post_messages(
    app: Arc<ServerState>,
    path_params: PathParams,
    request: PostMessagesRequest,
) -> JsonResult<AcceptedMessages> {
    run_blocking(move || {
        let dir = app.find_job(&path_params.id)?;
        let snapshot = app.job_cache.get_recent_snapshot(&dir)?;
        let secrets = forkcast_services::collect_secrets(&snapshot.job.spec);
        let mut lines = String::new();
        for (index, message) in request.messages.iter().enumerate() {
            let line = json!(message).to_string();
            let parse_result = match message.contains_key("model_type") {
                true => StreamPayload::parse_text(&line).map(drop),
                false => read_line(&line, &snapshot.job.spec.twins.import).map(drop),
            };
            parse_result.map_err(|cause| {
                ApiError::new_invalid_request(format!("message {}: {cause}. No messages were accepted", index + 1))
            })?;
            lines.extend([&secrets.redact_json(&line), "\n"]);
        }
        forkcast_ingest::append_posted_lines(&dir, &lines)?;
        respond_with_json(&AcceptedMessages { id: snapshot.result.job.clone(), accepted: request.messages.len() })
    })
    .await
}
