use crate::{CliExitCode, error::Result, project::find_job};

#[derive(clap::Args)]
pub struct VerifyArgs {
    job: String,
}

impl VerifyArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let verification = find_job(&self.job)?.verify_journal()?;
        let mut text = format!("{}: all {} events are intact", verification.job, verification.event_count);
        if verification.torn_byte_count > 0 {
            text += &format!(". A resume drops the incomplete last line ({} bytes)", verification.torn_byte_count);
        }
        super::print_response(json, &serde_json::json!(verification), &text)
    }
}
