use std::{fs, path::PathBuf};

use serde_json::json;

use crate::{
    CliExitCode,
    error::{CommandError, Result},
};

const FILES: [(&str, &str); 4] = [
    ("forkcast.toml", include_str!("../../../docs/examples/starter/forkcast.toml")),
    ("pipeline.dot", include_str!("../../../docs/examples/starter/pipeline.dot")),
    ("twins.toml", include_str!("../../../docs/examples/starter/twins.toml")),
    ("cases.csv", include_str!("../../../docs/examples/starter/cases.csv")),
];

const NEXT_STEPS: &str = "Next:
  forkcast run pipeline.dot
  forkcast fork last --at write --twins twins.toml
These use a toy model that needs no key. Name a real one in forkcast.toml, and test it with `forkcast doctor`.";

#[derive(clap::Args)]
pub struct InitArgs {
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl InitArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        if let Some((name, _)) = FILES.iter().find(|(name, _)| self.dir.join(name).symlink_metadata().is_ok()) {
            return Err(CommandError::ProjectFileExists { path: self.dir.join(name) }.into());
        }
        let write = || FILES.iter().try_for_each(|(name, text)| fs::write(self.dir.join(name), text));
        fs::create_dir_all(&self.dir).and_then(|()| write()).map_err(CommandError::map_write_error(&self.dir))?;
        let names = FILES.map(|(name, _)| name);
        super::print_response(
            json,
            &json!({"dir": self.dir, "files": names}),
            &format!("Wrote {}.\n{NEXT_STEPS}", names.join(", ")),
        )
    }
}
