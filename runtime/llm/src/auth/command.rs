//! Runs a program that prints credentials.

use std::process::Stdio;

use forkcast_core::truncate_middle;
use tokio::process::Command;

use super::CredentialError;

const MAX_STDERR_BYTES: usize = 600;

/// Runs `arguments` without a shell or `withheld_variables`, and returns its stdout. Dropping the future kills it.
pub(super) async fn read_command_output(
    arguments: &[impl AsRef<str>],
    withheld_variables: &[String],
) -> Result<String, CredentialError> {
    let program = arguments[0].as_ref().to_owned();
    let mut command = Command::new(&program);
    command.args(arguments[1..].iter().map(AsRef::as_ref)).stdin(Stdio::null()).kill_on_drop(true);
    for variable in withheld_variables {
        command.env_remove(variable);
    }
    match command.output().await {
        Err(cause) => Err(CredentialError::StartCommand { program, cause: cause.into() }),
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Ok(output) => {
            let stderr = format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
            Err(CredentialError::CommandFailed { program, stderr: truncate_middle(&stderr, MAX_STDERR_BYTES).into() })
        }
    }
}
