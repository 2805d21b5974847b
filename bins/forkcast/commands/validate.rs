use std::path::{Path, PathBuf};

use forkcast_config::{Settings, TwinsFile};
use forkcast_graph::{Diagnostic, Extensions, Severity};
use forkcast_pipeline::{Pipeline, SourceFileMap};
use serde_json::json;

use crate::{CliExitCode, error::Result, terminal};

#[derive(clap::Args)]
pub struct ValidateArgs {
    /// Pipelines, twins files, or a forkcast.toml
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

impl ValidateArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let mut reports = Vec::new();
        let mut all_valid = true;
        for path in &self.files {
            let diagnostics = check_file(path).unwrap_or_else(|error| {
                terminal::print_stderr(&format!("error: {error}"));
                vec![Diagnostic::error("file", error.to_string())]
            });
            let count =
                |severity| diagnostics.iter().filter(|diagnostic| diagnostic.severity == severity).count() as u64;
            let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
            let valid = errors == 0 && !(self.strict && warnings > 0);
            all_valid &= valid;
            if !json {
                let summary = format!(
                    "{}, {}",
                    terminal::format_count(errors, "error"),
                    terminal::format_count(warnings, "warning")
                );
                terminal::print_stdout(&format!(
                    "{}: {}",
                    path.display(),
                    if errors + warnings == 0 { "ok" } else { &summary }
                ))?;
            }
            reports.push(json!({"file": path, "valid": valid, "diagnostics": diagnostics}));
        }
        super::print_response(json, &json!({"valid": all_valid, "files": reports}), "")?;
        Ok(if all_valid { CliExitCode::Success } else { CliExitCode::BadInput })
    }
}

fn check_file(path: &Path) -> Result<Vec<Diagnostic>> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return check_pipeline(path);
    }
    if path.ends_with("forkcast.toml") {
        Settings::default().merge_file(path)?;
        return Ok(Vec::new());
    }
    // `--prompt`, `score` and `report --twins` take a file without twins, but one that sets nothing is a mistake.
    let mut twins = TwinsFile::load_overlay(path)?;
    if twins == TwinsFile::default() {
        twins = TwinsFile::load_file(path)?;
    }
    let pipelines = twins.twins.iter().filter_map(|twin| twin.pipeline.as_deref()).map(check_pipeline);
    Ok(pipelines.collect::<Result<Vec<_>, _>>()?.concat())
}

fn check_pipeline(path: &Path) -> Result<Vec<Diagnostic>> {
    let (source, loaded) = Pipeline::check_file(path, &mut SourceFileMap::new(), &Extensions::default())?;
    if !loaded.diagnostics.is_empty() {
        terminal::print_diagnostics(&loaded.diagnostics, path, &source);
    }
    Ok(loaded.diagnostics)
}
