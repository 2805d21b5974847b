//! `forkcast doctor`: checks a project's models with real calls, and the programs and kernel features that jobs need.

mod project_models;
mod round_trip;
mod system;

use std::path::PathBuf;

use forkcast_config::Settings;
use forkcast_core::Text;
use forkcast_journal::{JobDir, JobSpec};
use forkcast_pipeline::{JobConfig, NO_MODEL_MESSAGE};
use forkcast_services::{ModelRegistry, collect_secrets};
use futures::future::join_all;
use project_models::ProjectModels;
use serde::Serialize;
use serde_json::json;

use crate::{CliExitCode, error::Result, project::get_project_directory};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Pipelines and twins files whose models to test [default: those in this directory]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Test this model and not the project's; may be repeated
    #[arg(long = "model", value_name = "PROVIDER/MODEL")]
    models: Vec<Text>,
    /// Connect to this Redis, instead of looking for a redis-server to start
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum CheckStatus {
    Ok,
    /// Only some jobs are affected.
    Warning,
    Failed,
}

/// The result of one check. Unless `status` is `Ok`, `message` states the cause and the fix.
#[derive(Serialize)]
struct CheckResult {
    name: String,
    status: CheckStatus,
    message: String,
}

impl CheckResult {
    fn new(name: impl ToString, status: CheckStatus, message: impl ToString) -> Self {
        Self { name: name.to_string(), status, message: message.to_string() }
    }

    fn format_line(&self) -> String {
        let status = match self.status {
            CheckStatus::Ok => "ok",
            CheckStatus::Warning => "warning",
            CheckStatus::Failed => "FAILED",
        };
        format!("{status:<8} {}: {}", self.name, self.message)
    }
}

impl DoctorArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let directory = get_project_directory()?;
        let spec =
            JobSpec { settings: Settings::load_project(&directory)?, cwd: directory.clone(), ..JobSpec::default() };
        let config = JobConfig::new(spec, JobDir::from_path(directory.clone()), Default::default(), Vec::new());
        let mut checks = Vec::new();
        let mut models = ProjectModels::new(&config);
        let mut files = self.files;
        if self.models.is_empty() {
            models.add_project_defaults();
            if files.is_empty() {
                files = project_models::list_project_files(&directory)?;
            }
        }
        for model in self.models {
            models.add_named_model(model);
        }
        for path in files {
            if let Err(error) = models.add_file(&path) {
                checks.push(CheckResult::new(path.display(), CheckStatus::Failed, error));
            }
        }
        let calls = models.into_call_settings();
        if calls.is_empty() {
            checks.push(CheckResult::new("models", CheckStatus::Failed, NO_MODEL_MESSAGE));
        }

        let registry = ModelRegistry::default();
        let secrets = collect_secrets(&config.spec);
        let round_trips = calls.iter().map(|settings| round_trip::check_model(&config, &registry, settings, &secrets));
        checks.extend(join_all(round_trips).await);
        checks.push(system::check_price_list());
        checks.push(system::check_sandbox(&config.spec.settings.sandbox));
        checks.push(system::check_git());
        checks.push(system::check_redis(self.broker.as_deref()).await);
        for check in &mut checks {
            check.message = secrets.redact_text(&check.message).into_owned();
        }

        let is_healthy = checks.iter().all(|check| check.status != CheckStatus::Failed);
        let lines: Vec<String> = checks.iter().map(CheckResult::format_line).collect();
        super::print_response(json, &json!({"ok": is_healthy, "checks": checks}), &lines.join("\n"))?;
        Ok(if is_healthy { CliExitCode::Success } else { CliExitCode::Failed })
    }
}
