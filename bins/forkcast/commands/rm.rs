use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    CliExitCode,
    error::Result,
    project::{find_job, get_project_directory},
    terminal::{self, format_relative_path},
};

#[derive(clap::Args)]
pub struct RmArgs {
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    /// List what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

impl RmArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let project = get_project_directory()?;
        let dirs = self.jobs.iter().map(|job| find_job(job)).collect::<Result<BTreeSet<_>>>()?;
        let mut deleted_paths = Vec::new();
        let mut kept_paths = Vec::new();
        for dir in &dirs {
            if let Some(original) = dir.find_sharing_project() {
                terminal::print_stderr(&format!(
                    "the job also belongs to {}, so its directory stays",
                    original.display()
                ));
            }
            let inventory = dir.remove_job(&project, self.dry_run)?;
            deleted_paths.extend(inventory.own_paths);
            kept_paths.extend(inventory.other_paths);
        }

        let (heading, keep_label) = if self.dry_run { ("would remove", "keep") } else { ("removed", "kept") };
        let mut lines = vec![format!("{heading} {}", terminal::format_count(dirs.len() as u64, "job"))];
        if self.dry_run {
            lines.extend(deleted_paths.iter().map(|path| format!("  delete {}", format_relative_path(path))));
        }
        lines.extend(kept_paths.iter().map(|path| format!("  {keep_label} {}", format_relative_path(path))));
        // A user's file name need not be UTF-8, which JSON requires.
        let [deleted_paths, kept_paths] = [deleted_paths, kept_paths]
            .map(|paths| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>());
        let removed: Vec<_> = dirs.iter().map(|dir| dir.path()).collect();
        let result = json!({"removed": removed, "dry_run": self.dry_run, "deleted": deleted_paths, "kept": kept_paths});
        super::print_response(json, &result, &lines.join("\n"))
    }
}
