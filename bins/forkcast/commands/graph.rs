use std::path::{Path, PathBuf};

use forkcast_graph::Extensions;
use forkcast_journal::{JobState, StoredJob};
use forkcast_pipeline::{Pipeline, SourceFileMap};
use serde_json::json;

use crate::{
    CliExitCode,
    error::{CommandError, Result},
    output::check_output,
    project::find_job,
};

#[derive(clap::Args)]
pub struct GraphArgs {
    #[arg(value_name = "FILE.dot | JOB")]
    source: String,
    /// Write the SVG here and not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl GraphArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let (path, extensions) = (Path::new(&self.source), Extensions::default());
        let mut files = SourceFileMap::new();
        let mut job = None;
        let pipeline = if path.is_file() || (path.extension().is_some() && !path.is_dir()) {
            Pipeline::load_with_children(path, &mut files, &extensions)
        } else {
            // The pipeline is in the first event, so the rest of the journal need not be read.
            let spec = &job.insert(StoredJob::from_state(find_job(&self.source)?, JobState::default())?).spec;
            let path = spec.pipeline.as_ref().ok_or_else(|| CommandError::NoPipeline { job: spec.id.clone() })?;
            Pipeline::compile_source(path, &spec.files, &extensions)
        };
        let svg = forkcast_graph::render_svg(&pipeline?.graph);
        match self.output {
            None => super::print_response(json, &json!({"svg": svg}), &svg),
            Some(output) => {
                check_output(&output, &Vec::from_iter(files.into_keys()), job.as_ref())?;
                std::fs::write(&output, svg).map_err(CommandError::map_write_error(&output))?;
                super::print_response(json, &json!({"file": output}), "")
            }
        }
    }
}
