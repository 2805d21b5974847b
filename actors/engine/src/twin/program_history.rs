//! A twin that executes a program again: recorded replies drive it to the fork point, and its later calls are live.

use std::sync::Arc;

use forkcast_config::TwinConfig;
use forkcast_core::Caps;
use forkcast_journal::{
    CallRole, JobKind, PROGRAM_EFFECT_KEY, ProgramOutcome, ProgramPrefix, ProgramSpec, RunEnd, RunFault, RunId,
    RunStatus, StopReason,
};
use forkcast_pipeline::{JobConfig, expand_argument};
use forkcast_services::{EffectKind, Interruption, ProgramExecution, ProgramSource};
use forkcast_tools::Program;
use futures::future::BoxFuture;
use ractor::ActorCell;

use super::history::{History, TwinRun};
use crate::{caches::TwinCaches, judge::ScoringInput};

pub(super) struct ProgramHistory {
    program: ProgramSpec,
    twin: TwinConfig,
    caps: Caps,
}

impl ProgramHistory {
    pub fn new(config: &JobConfig, program: &ProgramSpec, run: RunId, fork: &forkcast_journal::Fork) -> Self {
        let mut twin = config.spec.get_twin(run).clone();
        // The exact replay of a bisect job executes the source's program, whichever twin probes.
        if fork.probe.is_some() && fork.program.as_ref().is_some_and(|prefix| prefix.step > prefix.count_steps()) {
            twin.program.command = None;
            twin.program.env.clear();
            twin.params.clear();
        }
        Self { program: program.clone(), caps: twin.run_budget.with_fallback(config.spec.settings.run_budget), twin }
    }

    async fn continue_program(
        &self,
        run: &TwinRun,
        caches: &TwinCaches,
        parent: &ActorCell,
    ) -> Result<RunEnd, Interruption> {
        let outcome = loop {
            match Box::pin(self.run_program_effect(run, caches, parent)).await {
                Err(Interruption::Killed) => run.scope.reload_effect_log().await?,
                outcome => break outcome?,
            }
        };
        check_probe_prefix(run, &outcome)?;
        run.workspace.snapshot_if_dirty().await?;
        let is_success = outcome.exit_code == Some(0) && outcome.exhaustion.is_none() && outcome.fault.is_none();
        let stop = match outcome.exhaustion {
            Some(_) if outcome.fault.is_none() => StopReason::BudgetExhausted,
            None if is_success => StopReason::Completed,
            _ => StopReason::Error,
        };
        let cap_note = outcome.exhaustion.map(|exhaustion| exhaustion.cause.to_string());
        let difference_note = (!outcome.setup_differences.is_empty())
            .then(|| format!("its setup differed from yours: {}", outcome.setup_differences.join("; ")));
        Ok(RunEnd {
            status: if is_success { RunStatus::Success } else { RunStatus::Fail },
            stop,
            notes: cap_note.into_iter().chain(outcome.notes).chain(difference_note).collect::<Vec<_>>().join("\n"),
            output: outcome.stdout.trim_end_matches(['\r', '\n']).into(),
            workspace: run.workspace.get_latest_tree(),
            latency_ms: outcome.latency_ms,
            first_live_call: outcome.first_live_call,
            void: outcome.fault.is_some(),
            fault: outcome.fault,
            setup_differences: outcome.setup_differences,
            ..RunEnd::default()
        })
    }

    /// Executes the program, unless its outcome is recorded.
    async fn run_program_effect(
        &self,
        run: &TwinRun,
        caches: &TwinCaches,
        parent: &ActorCell,
    ) -> Result<ProgramOutcome, Interruption> {
        let scope = &run.scope;
        let replayed = scope.get_resources().replayed.as_ref();
        if let Some(replayed) = replayed.filter(|_| scope.get_config().spec.kind == JobKind::Run) {
            let source = replayed.job.read_program_recording(run.id)?;
            let prefix = Arc::new(ProgramPrefix { step: source.count_steps() + 1, source });
            let outcome = self.execute_program(run, &self.twin, ProgramSource::Replay(prefix), parent).await?;
            scope.copy_replayed_calls(PROGRAM_EFFECT_KEY);
            return Ok(outcome);
        }
        scope.copy_replayed_calls(PROGRAM_EFFECT_KEY);

        let source = match run.fork.program.clone() {
            Some(prefix) if self.twin.program.changes_process() => ProgramSource::ChangedFork(prefix),
            Some(prefix) => ProgramSource::Fork(prefix),
            None => ProgramSource::None,
        };
        // In a bisect job, the first exact replay checks the whole recording, and so every later probe's prefix.
        let is_checked = run.fork.probe.as_ref().is_some_and(|probe| probe.source.is_none());
        let has_started = scope.has_result(PROGRAM_EFFECT_KEY) || scope.count_unfinished_starts(PROGRAM_EFFECT_KEY) > 0;
        let needs_check = !is_checked && !has_started;
        if let Some(prefix) = run.fork.program.clone().filter(|_| needs_check) {
            let source_twin = TwinConfig::default();
            let check = self.execute_program(run, &source_twin, ProgramSource::Check(prefix), parent);
            caches.check_fork_once(&run.fork.id, Box::pin(check)).await?;
        }
        // The Recorder applies the run's time cap, which must not count the time for which forkcast delays calls.
        let execute = Box::pin(self.execute_program(run, &self.twin, source, parent));
        let effect_scope = scope.clone().without_caps();
        match effect_scope
            .run_effect(PROGRAM_EFFECT_KEY, &self.describe_effect(run), EffectKind::Mutating, execute)
            .await
        {
            Ok(outcome) => Ok(outcome),
            Err(error) => Err(Interruption::new_paused(error.into_cause()?)),
        }
    }

    async fn execute_program(
        &self,
        run: &TwinRun,
        twin: &TwinConfig,
        source: ProgramSource,
        parent: &ActorCell,
    ) -> Result<ProgramOutcome, Interruption> {
        let spec = &run.scope.get_config().spec;
        let directory = Box::pin(run.workspace.prepare_program_directory(&self.program)).await?;
        let copy_root = directory.sandbox.is_some().then(|| directory.root.clone());
        let mut env = directory.env.clone();
        env.push(("FORKCAST_RUN".into(), spec.format_run_name(run.id)));
        env.push(("FORKCAST_CASE".into(), run.fork.case.to_string()));
        let mut twin = twin.clone();
        twin.settings.model = spec.models.forced.clone().or(twin.settings.model);
        twin.program.env = self.program.env.clone().into_iter().chain(twin.program.env).collect();
        twin.system = twin.system.as_ref().map(|system| expand_parameters(system, run, &twin).into());
        let execution = ProgramExecution {
            program: Program::Argv(self.expand_command(run, &twin)),
            cwd: directory.root.clone(),
            env,
            sandbox: directory.sandbox.clone(),
            stale_path_detector: directory.stale_path_detector.clone(),
            copy_root,
            canonical_root: self.program.directory.clone(),
            source,
            role: CallRole::Pipeline,
            twin,
            input: String::new(),
            shares_standard_streams: run.scope.get_resources().options.shares_standard_streams,
            timeout: None,
        };
        let is_check = matches!(execution.source, ProgramSource::Check(_));
        let outcome = tokio::select! {
            outcome = run.scope.execute_program(PROGRAM_EFFECT_KEY, execution, parent) => outcome,
            never = directory.send_heartbeats() => never,
        };
        Box::pin(run.workspace.release_program_directory(directory, outcome.is_ok() && !is_check)).await?;
        outcome
    }

    fn expand_command(&self, run: &TwinRun, twin: &TwinConfig) -> Vec<String> {
        let command = twin.program.command.as_ref().unwrap_or(&self.program.command);
        command.iter().map(|argument| expand_parameters(argument, run, twin)).collect()
    }

    /// A replay compares this text, so it has everything that decides the program's calls.
    fn describe_effect(&self, run: &TwinRun) -> String {
        let twin = &self.twin;
        let settings = serde_json::json!([twin.settings, twin.system, twin.program]).to_string();
        let is_unchanged = twin.settings == Default::default() && twin.system.is_none() && twin.program.is_empty();
        let command = self.expand_command(run, twin).join(" ");
        if is_unchanged { command } else { format!("{command}\n{settings}") }
    }
}

impl History for ProgramHistory {
    fn get_run_caps(&self) -> Caps {
        self.caps
    }

    fn execute_run<'a>(
        &'a self,
        run: &'a TwinRun,
        caches: &'a TwinCaches,
        twin: &'a ActorCell,
    ) -> BoxFuture<'a, Result<RunEnd, Interruption>> {
        Box::pin(self.continue_program(run, caches, twin))
    }

    fn can_time_out(&self) -> bool {
        true
    }

    fn keeps_workspace(&self) -> bool {
        true
    }

    /// The task is the shared command, since a twin's own would tell a judge which twin it reads.
    fn build_scoring_input(&self, run: &TwinRun, end: RunEnd) -> ScoringInput {
        run.build_scoring_input(end, self.expand_command(run, &TwinConfig::default()).join(" ").into())
    }
}

/// A twin with `command` or `env` can go live before its fork point. A bisect probe then says nothing about its step.
fn check_probe_prefix(run: &TwinRun, outcome: &ProgramOutcome) -> Result<(), Interruption> {
    let (Some(prefix), Some(call)) = (&run.fork.program, outcome.first_live_call) else { return Ok(()) };
    if run.fork.probe.is_none() || call >= prefix.step || outcome.skipped_calls.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "the twin's `command` or `env` changes call {call}, so it cannot rerun from a later step. Compare it with \
         `forkcast fork --at {call}`"
    );
    Err(Interruption::Void(RunFault::Diverged, cause))
}

fn expand_parameters(text: &str, run: &TwinRun, twin: &TwinConfig) -> String {
    expand_argument(text, &|name| twin.params.get(name).or(run.fork.params.get(name)).cloned())
}
