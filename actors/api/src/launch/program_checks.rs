//! Checks, before anything runs, that a job's program can start and that its twins' settings apply to it.

use std::{os::unix::fs::PermissionsExt, path::Path};

use forkcast_config::TwinConfig;
use forkcast_core::CallSettings;
use forkcast_journal::{JobKind, JobSpec};
use forkcast_tools::check_sandbox;

use super::LaunchError;

/// Returns the settings of each model that replaces the program's own.
pub(super) fn check_program(spec: &JobSpec) -> Result<Vec<CallSettings>, LaunchError> {
    let twins = &spec.twins.twins;
    let Some(program) = &spec.program else {
        return match twins.iter().find(|twin| !twin.program.is_empty()) {
            Some(twin) => Err(LaunchError::InvalidTwins(format!(
                "twin `{}` sets `replace`, `env`, `command` or `reply`, which are for programs. Remove them, or fork a \
                 job of `forkcast record`",
                twin.name
            ))),
            None => Ok(Vec::new()),
        };
    };
    for twin in twins {
        if let Some(key) = find_unusable_key(twin) {
            let message = format!("twin `{}` sets `{key}`, which has no effect on a program. Remove it", twin.name);
            return Err(LaunchError::InvalidTwins(message));
        }
    }
    let is_executed_here =
        spec.broker.is_none() && !spec.dry_run && (spec.kind == JobKind::Run || spec.replay.is_none());
    if is_executed_here {
        if spec.kind != JobKind::Run || spec.replay.is_some() {
            check_sandbox(&spec.settings.sandbox)?;
        }
        for twin in twins.iter().filter(|twin| !twin.program.env.contains_key("PATH")) {
            check_executable(twin.program.command.as_ref().unwrap_or(&program.command), spec)?;
        }
    }
    let models = twins.iter().filter_map(|twin| spec.models.forced.clone().or(twin.settings.model.clone()));
    Ok(models.map(|model| CallSettings { model: Some(model), ..CallSettings::default() }).collect())
}

fn find_unusable_key(twin: &TwinConfig) -> Option<&'static str> {
    let keys = [
        ("pipeline", twin.pipeline.is_some()),
        ("mode", twin.mode.is_some()),
        ("nodes", !twin.nodes.is_empty()),
        ("roles", !twin.roles.is_empty()),
        ("tools", twin.tools.is_some()),
        ("knowledge", !twin.knowledge.is_empty()),
        ("http", twin.http.is_some()),
        ("on_length", twin.settings.on_length.is_some()),
    ];
    keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
}

fn check_executable(command: &[String], spec: &JobSpec) -> Result<(), LaunchError> {
    let name = command.first().map_or("", String::as_str);
    // A parameter can name the program, and a fork's snapshot or `[workspace] setup` can supply it.
    let may_appear_later = spec.kind == JobKind::Fork || spec.twins.workspace.setup.is_some();
    if name.contains('$') || (may_appear_later && name.contains('/') && Path::new(name).is_relative()) {
        return Ok(());
    }
    let search_path = std::env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
    let files: Vec<_> = std::env::split_paths(&search_path)
        .filter_map(|directory| spec.cwd.join(directory).join(name).metadata().ok().filter(|file| file.is_file()))
        .collect();
    let cause = if files.iter().any(|file| file.permissions().mode() & 0o111 != 0) {
        return Ok(());
    } else if !files.is_empty() || spec.cwd.join(name).is_file() {
        "it is not executable, or not on the PATH. Put its interpreter before it, or run `chmod +x` and give its path"
    } else if name.contains(' ') {
        "no program has that name. Write each argument as a word of its own, not all in one pair of quotes"
    } else {
        "there is no such program. Install it, or give its path"
    };
    Err(LaunchError::CannotStartProgram { name: name.into(), cause })
}
