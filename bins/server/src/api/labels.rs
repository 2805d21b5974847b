//! Stores the labels of a job's blind sample.

use std::sync::Arc;

use forkcast_report::{LabelSample, read_stored_labels};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    responses::{JsonResult, respond_with_json},
    route::PathParams,
};
use crate::{ServerState, run_blocking};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelRequest {
    /// As `forkcast export --sample` writes it.
    sample_id: String,
    /// `yes`, `no`, or a number in the primary score's range. Without it, the run's label is removed.
    #[serde(default)]
    label: String,
}

/// The job's labels after the request.
#[derive(Serialize, JsonSchema)]
pub struct StoredLabels {
    /// The number of runs that have a label.
    label_count: usize,
}

pub async fn store_label(
    app: Arc<ServerState>,
    path_params: PathParams,
    request: LabelRequest,
) -> JsonResult<StoredLabels> {
    run_blocking(move || {
        let snapshot = app.job_cache.get_recent_snapshot(&app.find_job(&path_params.id)?)?;
        let sample = LabelSample::from_result(&snapshot.job, &snapshot.result)?;
        sample.store_label(&snapshot.job, &request.sample_id, &request.label)?;
        respond_with_json(&StoredLabels { label_count: read_stored_labels(&snapshot.job.dir)?.len() })
    })
    .await
}
