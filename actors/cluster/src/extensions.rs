//! Checks that a job never runs without its Rust API extensions, which exist only in the caller's process.

use forkcast_journal::JobSpec;
use forkcast_pipeline::Pipeline;
use forkcast_services::Options;

use crate::error::ClusterError;

/// Returns the value for `JobSpec::extensions`. Transforms have no names, so they are numbered.
pub fn list_extensions(spec: &JobSpec, options: &Options) -> Vec<String> {
    if !spec.kind.runs_pipelines() {
        return Vec::new();
    }
    let mut extensions: Vec<String> = options.list_handler_names().map(|name| format!("handler `{name}`")).collect();
    extensions.sort();
    extensions.extend((1..=options.extensions.transforms.len()).map(|number| format!("transform {number}")));
    extensions
}

/// Refuses a job that would run without one of its extensions: on workers, or resumed with other `options`.
pub fn check_extensions(spec: &JobSpec, options: &Options) -> Result<(), ClusterError> {
    let mut extensions = list_extensions(spec, options);
    if let Some(missing) = spec.extensions.iter().find(|stored| !extensions.contains(stored)) {
        return Err(ClusterError::MissingExtension { job: spec.id.clone(), extension: missing.clone() });
    }
    if spec.workers.is_none() && spec.broker.is_none() {
        return Ok(());
    }
    // The coordinator has linted the stored pipelines, but a child pipeline may be written during the run.
    let pipeline_paths = spec.twins.twins.iter().filter_map(|twin| spec.get_pipeline_path(twin));
    let mut pipelines =
        pipeline_paths.flat_map(|path| Pipeline::compile_source(path, &spec.files, &options.extensions));
    if !options.extensions.lints.is_empty() && pipelines.any(|pipeline| pipeline.list_child_paths().next().is_some()) {
        extensions.push("lints for child pipelines".into());
    }
    if extensions.is_empty() {
        return Ok(());
    }
    Err(ClusterError::ExtensionsOnWorkers(extensions))
}
