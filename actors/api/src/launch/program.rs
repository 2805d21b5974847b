//! Jobs that record a program, fork a recording at one of its calls, or run a program for each case.

use std::{cell::RefCell, collections::BTreeSet, path::Path, sync::Arc};

use forkcast_analysis::format_count;
use forkcast_config::{TwinConfig, TwinsFile};
use forkcast_core::{ExcludedPath, Text};
use forkcast_journal::{
    Event, JobDir, JobKind, JobSpec, JournalError, PROGRAM_ORIGINALS_DIRECTORY, ProgramCallState, ProgramPrefix,
    ProgramSpec, Record, RunId, StoredJob,
};
use forkcast_pipeline::{JobConfig, expand_argument};
use forkcast_services::copy_relative_path;
use forkcast_tools::workspace::{IgnoredBaseline, list_empty_directories, list_ignored_paths};
use regex::Regex;

use super::{
    Brief, ForkPoint, LaunchError, NewJob,
    fork::{link_source_files, read_source_fork},
};

/// After one of these, an argument is a script, whose `$name` may be its own variable.
const SCRIPT_FLAGS: [&str; 4] = ["-c", "-lc", "-ec", "-e"];
/// The providers that a program reaches through its SDK's usual variables.
const PROXIED_PROVIDERS: [&str; 4] = ["openai", "anthropic", "gemini", "openrouter"];

impl NewJob {
    /// Creates a job that runs `command` once in the user's workspace, and records its model calls.
    pub fn record_program(command: Vec<String>, brief: &Brief) -> Result<Self, LaunchError> {
        let mut job = Self::new_plain_run(brief)?;
        job.set_program(command)?;
        if let Some(path) = &job.spec.replay {
            let replayed = JobDir::from_path(path.clone()).read_spec()?;
            let Some(recorded) = replayed.program.filter(|_| replayed.kind == JobKind::Run) else {
                let message =
                    format!("job {} is not a recording. Pass --replay a job of `forkcast record`", replayed.id);
                return Err(LaunchError::InvalidJobState(message));
            };
            job.spec.program = job.spec.program.take().map(|program| ProgramSpec {
                directory: recorded.directory,
                empty_directories: recorded.empty_directories,
                ignored_paths: recorded.ignored_paths.into_iter().chain(list_environments(&program)).collect(),
                ..program
            });
        }
        Ok(job)
    }

    /// Creates an experiment that runs `command` for each case and twin. `$name` in an argument is the case's field.
    pub fn new_program_experiment(
        command: Vec<String>,
        cases: &Path,
        twins: TwinsFile,
        brief: &Brief,
    ) -> Result<Self, LaunchError> {
        let mut job = Self::new(JobKind::Experiment, twins, brief)?;
        job.set_program(command)?;
        job.add_cases(Some(cases), &job.collect_variables(), brief)?;
        job.check_arguments()?;
        // An ignored cases file is hidden only now.
        let spec = &mut job.spec;
        if let Some(program) = &mut spec.program {
            program.ignored_paths.retain(|path| !spec.hidden.contains(&spec.cwd.join(path)));
        }
        Ok(job)
    }

    /// Like [`NewJob::fork_program`], at the call that the user's `--at` names.
    pub(super) fn fork_program_at(
        source: &StoredJob,
        run: RunId,
        (at, until): (&ForkPoint, Option<&str>),
        twins: TwinsFile,
        brief: &Brief,
    ) -> Result<Self, LaunchError> {
        if until.is_some() {
            return Err(LaunchError::InvalidOption("--until names a node, and a program has none. Remove it".into()));
        }
        let recording = source.read_program_recording(run)?;
        let is_last_call_open = recording.calls[recording.find_prefix_length(recording.count_steps())..]
            .iter()
            .any(|call| call.state != ProgramCallState::Metadata);
        let last_step = recording.count_steps() + usize::from(is_last_call_open);
        match at.node.parse() {
            Ok(step) if (1..=last_step).contains(&step) && at.visit.is_none() => {
                Self::fork_program(source, run, step, twins, brief)
            }
            _ if last_step == 0 => Err(LaunchError::InvalidForkPoint("that run made no model call to fork at".into())),
            _ => Err(LaunchError::InvalidForkPoint(format!(
                "that run made {}, so --at must be a number from 1 to {last_step}. `forkcast show {}` lists them",
                format_count(last_step as u64, "call"),
                source.spec.id
            ))),
        }
    }

    /// Creates a job whose twins replay the calls of `run` before the one numbered `step`, and are live from there.
    pub fn fork_program(
        source: &StoredJob,
        run: RunId,
        step: usize,
        twins: TwinsFile,
        brief: &Brief,
    ) -> Result<Self, LaunchError> {
        let stored = &source.spec;
        let Some(mut program) = stored.program.clone() else {
            return Err(LaunchError::InvalidJobState(format!("job {} ran no program", stored.id)));
        };
        if stored.replay.is_some() {
            return Err(LaunchError::InvalidJobState(format!(
                "job {} is a replay. Fork the job it replayed",
                stored.id
            )));
        }
        reject_dry_run(brief.dry_run)?;
        let mut job = Self::inherit_from_source(source, run, JobKind::Fork, twins, brief)?;
        let source_twin = stored.get_twin(run);
        program.command = source_twin.program.command.clone().unwrap_or(program.command);
        program.env.extend(source_twin.program.env.clone());
        let records = source.read_records(Some(run))?;
        for twin in &mut job.spec.twins.twins {
            check_replacements(twin, &records)?;
            twin.settings = twin.settings.with_fallback(&source_twin.settings);
            if twin.system.is_none() {
                twin.system = source_twin.system.clone();
                twin.program.replace.splice(0..0, source_twin.program.replace.clone());
            }
            twin.run_budget = twin.run_budget.with_fallback(source_twin.run_budget);
        }

        let mut fork = read_source_fork(source, run, brief)?;
        fork.program = Some(Arc::new(ProgramPrefix { source: source.read_program_recording(run)?, step }));
        job.source_files = Some(link_source_files(&mut fork, source, run, &[])?);
        if stored.kind == JobKind::Run {
            fork.workspace = Some(source.read_initial_tree(run)?.ok_or_else(|| build_missing_files_error(&records))?);
        }
        program.originals_directory = Some(source.dir.path().join(PROGRAM_ORIGINALS_DIRECTORY));
        job.spec.name = format!("{} at call {step}", stored.name);
        job.spec.program = Some(program);
        job.forks.push(fork.to_program_call_fork(step));
        Ok(job)
    }

    fn set_program(&mut self, command: Vec<String>) -> Result<(), LaunchError> {
        reject_dry_run(self.spec.dry_run)?;
        let spec = &mut self.spec;
        let script = command.iter().skip(1).find(|argument| !argument.is_empty() && spec.cwd.join(argument).is_file());
        let Some(name) = script.or(command.first()) else {
            return Err(LaunchError::InvalidOption("the command is empty. Write it after `--`".into()));
        };
        spec.name = Path::new(name).file_name().unwrap_or_default().to_string_lossy().into();
        let ignored_paths =
            list_ignored_paths(&spec.cwd, &spec.hidden).map_err(JournalError::map_io_error(&spec.cwd))?;
        let empty_directories =
            list_empty_directories(&spec.cwd, &spec.hidden).map_err(JournalError::map_io_error(&spec.cwd))?;
        spec.program = Some(ProgramSpec {
            command,
            directory: spec.cwd.clone(),
            ignored_paths,
            empty_directories,
            ..ProgramSpec::default()
        });
        Ok(())
    }

    /// Returns the commands of the job and of its twins.
    pub(super) fn list_commands(&self) -> impl Iterator<Item = &Vec<String>> {
        let twin_commands = self.spec.twins.twins.iter().filter_map(|twin| twin.program.command.as_ref());
        self.spec.program.iter().map(|program| &program.command).chain(twin_commands)
    }

    /// Refuses a command that would run every case with a misspelt `$name`, or with one that a shell has emptied.
    fn check_arguments(&self) -> Result<(), LaunchError> {
        let twin_params = self.spec.twins.twins.iter().map(|twin| &twin.params);
        let params = self.forks.iter().map(|fork| &fork.params).chain(twin_params);
        let known_names: BTreeSet<&str> = params.flat_map(|params| params.keys().map(|name| &**name)).collect();
        let known_names = Vec::from_iter(known_names);
        for command in self.list_commands() {
            for [previous, argument] in command.array_windows().filter(|[flag, _]| !SCRIPT_FLAGS.contains(&&**flag)) {
                let names = RefCell::new(Vec::new());
                expand_argument(argument, &|name| {
                    let is_known = known_names.contains(&name);
                    names.borrow_mut().extend((!is_known).then(|| name.to_owned()));
                    is_known.then(Default::default)
                });
                let is_misspelt = |name: &String| !name.contains('.') && name.starts_with(char::is_lowercase);
                if let Some(name) = names.into_inner().into_iter().find(is_misspelt) {
                    return Err(LaunchError::InvalidCases(format!(
                        "the command uses `${name}`, which no case has: {}",
                        forkcast_config::suggest_name(&name, &known_names)
                    )));
                }
                if argument.is_empty() && !command.iter().any(|argument| argument.contains('$')) {
                    return Err(LaunchError::InvalidOption(format!(
                        "the argument after `{previous}` is empty. Write '$name' in single quotes, so that your shell \
                         does not expand it"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Stores in the job the initial state of its program's ignored paths: its source's, or else the present one.
pub(super) async fn store_ignored_state(config: &mut JobConfig) -> Result<(), LaunchError> {
    let directory = config.dir.path().join(PROGRAM_ORIGINALS_DIRECTORY);
    let spec = &mut config.spec;
    let Some(program) = &mut spec.program else { return Ok(()) };
    match program.originals_directory.replace(directory.clone()) {
        Some(source) => copy_relative_path(&source, Path::new("."), &directory).await.map_err(|error| {
            LaunchError::InvalidJobState(format!("cannot copy {}: {error}. Record again", source.display()))
        }),
        None => {
            let baseline = IgnoredBaseline::scan_workspace(&spec.cwd, &program.ignored_paths, &spec.hidden);
            let stored = baseline.and_then(|baseline| baseline.write_file(&directory));
            Ok(stored.map_err(JournalError::map_io_error(&directory))?)
        }
    }
}

/// Whether the twins of `config` start from the same ignored files as those of the earlier job `source` did.
pub(super) fn has_same_ignored_state(config: &JobConfig, source: &StoredJob) -> bool {
    let read_baseline = |dir: &JobDir| IgnoredBaseline::read_file(&dir.path().join(PROGRAM_ORIGINALS_DIRECTORY));
    match (read_baseline(&config.dir), read_baseline(&source.dir)) {
        (Ok(baseline), Ok(earlier)) => baseline == earlier || earlier.list_changed_paths(&config.spec.cwd).is_empty(),
        _ => config.spec.program.is_none(),
    }
}

/// Returns a model name for each provider that the job's program may call, whose own choice is unknown until it runs.
pub(super) fn list_provider_models(spec: &JobSpec) -> Vec<Text> {
    if spec.program.is_none() {
        return Vec::new();
    }
    let providers = spec.settings.providers.keys().map(|name| &**name).chain(PROXIED_PROVIDERS);
    providers.map(|provider| format!("{provider}/model").into()).collect()
}

/// The ignored directories of dependencies, which another checkout may have although the recording's did not.
fn list_environments(program: &ProgramSpec) -> Vec<std::path::PathBuf> {
    let is_environment = |path: &&std::path::PathBuf| {
        path.iter().any(|name| [".venv", "venv", "node_modules"].iter().any(|known| name == *known))
    };
    program.ignored_paths.iter().filter(is_environment).cloned().collect()
}

fn reject_dry_run(is_dry_run: bool) -> Result<(), LaunchError> {
    if is_dry_run {
        let message = "a program has no dry run, since only its model's replies decide what it does. Remove --dry-run";
        return Err(LaunchError::InvalidOption(message.into()));
    }
    Ok(())
}

/// Refuses a `replace` pattern that no system prompt in `records` has, since the twin would equal its control.
fn check_replacements(twin: &TwinConfig, records: &[Record]) -> Result<(), LaunchError> {
    let Some(first) = twin.program.replace.first().filter(|_| twin.system.is_none() && !twin.program.changes_process())
    else {
        return Ok(());
    };
    let is_match = |pattern: Regex| {
        records.iter().any(|record| matches!(&record.event, Event::CallStarted(call) if pattern.is_match(&call.system)))
    };
    if twin.program.replace.iter().flat_map(|replacement| Regex::new(&replacement.pattern)).any(is_match) {
        return Ok(());
    }
    Err(LaunchError::InvalidTwins(format!(
        "twin `{}` replaces `{}`, which no system prompt of that run has. Correct the regular expression",
        twin.name, first.pattern
    )))
}

fn build_missing_files_error(records: &[Record]) -> LaunchError {
    let cause = records.iter().find_map(|record| match &record.event {
        Event::WorkspaceSaved(saved) => Some(ExcludedPath::format_list(&saved.left_out, "; ")),
        _ => None,
    });
    LaunchError::InvalidForkPoint(format!("the program's initial files were not saved: {}", cause.unwrap_or_default()))
}
