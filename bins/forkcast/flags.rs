//! Flags that several commands share.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::{Args, ValueEnum};
use forkcast_actors::Brief;
use forkcast_config::{TwinsFile, parse_cost, parse_duration, parse_param, parse_tokens};
use forkcast_core::{Caps, Text};
use forkcast_graph::Mode;
use forkcast_journal::{JobSpec, ModelChoice};
use forkcast_services::{Gates, Options};

use crate::{
    error::{Result, UsageError},
    gate_flags::{GateFlags, require_verdict},
    import_flags::ImportFlags,
    project::get_project_directory,
    terminal::ConsoleInterviewer,
};

/// For starting a job and for resuming one.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Models, budget and execution")]
pub struct SessionFlags {
    /// The model where nothing names one, as provider/model; with --prompt, each model to compare
    #[arg(long, value_name = "MODEL")]
    pub model: Vec<Text>,
    /// The model for everything
    #[arg(long, value_name = "MODEL")]
    force_model: Option<Text>,
    /// The job's cap on tokens [default without a cost cap: 10M]
    #[arg(long, value_name = "N", value_parser = parse_tokens)]
    budget_tokens: Option<u64>,
    /// The job's cap on cost [default without a token cap: 25]
    #[arg(long, value_name = "USD", value_parser = parse_cost)]
    budget_cost: Option<f64>,
    /// The job's cap on model calls
    #[arg(long, value_name = "N")]
    budget_turns: Option<u64>,
    /// The job's cap on working time, such as 10m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    budget_time: Option<Duration>,
    /// Who answers human gates [default: console on a terminal, else pause]
    #[arg(long, value_name = "HOW")]
    on_human_gate: Option<OnHumanGate>,
    /// Runs in flight [default: 64, or with workers, as many as they take]
    #[arg(long, value_name = "N")]
    concurrency: Option<std::num::NonZeroUsize>,
    /// Inject faults, on the schedule that this seed gives
    #[arg(long, value_name = "SEED")]
    chaos: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnHumanGate {
    Console,
    Pause,
    /// Stay alive until `forkcast answer`
    Wait,
    AutoApprove,
    Fail,
}

impl SessionFlags {
    pub fn build_brief(&self) -> Result<Brief> {
        if self.model.len() > 1 {
            return Err(UsageError::SeveralModels { count: self.model.len() }.into());
        }
        Ok(Brief {
            project: get_project_directory()?,
            models: ModelChoice { default: self.model.first().cloned(), forced: self.force_model.clone() },
            caps: Caps {
                tokens: self.budget_tokens,
                cost_usd: self.budget_cost,
                turns: self.budget_turns,
                time: self.budget_time,
            },
            ..Brief::default()
        })
    }

    pub fn build_options(&self) -> Options {
        let default_mode = if std::io::stdin().is_terminal() { OnHumanGate::Console } else { OnHumanGate::Pause };
        let mut options = Options::default();
        options.gates = match self.on_human_gate.unwrap_or(default_mode) {
            OnHumanGate::Console => Gates::Ask(Arc::new(ConsoleInterviewer::default())),
            OnHumanGate::Pause => Gates::Pause,
            OnHumanGate::Wait => Gates::Wait,
            OnHumanGate::AutoApprove => Gates::AutoApprove,
            OnHumanGate::Fail => Gates::Fail,
        };
        options.concurrency = self.concurrency.map(Into::into);
        options.chaos = self.chaos;
        options.forkcast = std::env::current_exe().ok();
        options
    }
}

/// For starting a job.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "The job")]
pub struct JobFlags {
    /// The directory that agents and commands work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// A value for $NAME; NAME=@FILE takes it from a file
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(Text, Text)>,
    /// The job's directory [default: .forkcast/jobs/<id>]
    #[arg(long, value_name = "DIR")]
    pub logs_root: Option<PathBuf>,
    /// constrained or free_flow; overrides the graph's mode
    #[arg(long)]
    mode: Option<Mode>,
    /// Walk the graph with no model call and no command
    #[arg(long, conflicts_with = "replay")]
    dry_run: bool,
    /// Take every answer from this job; a request that differs is an error
    #[arg(long, value_name = "JOB")]
    replay: Option<String>,
    #[command(flatten)]
    pub session: SessionFlags,
}

impl JobFlags {
    pub fn build_brief(&self) -> Result<Brief> {
        Ok(Brief {
            cwd: self.cwd.clone(),
            logs_root: self.logs_root.clone(),
            params: self.params.iter().cloned().collect(),
            mode: self.mode,
            dry_run: self.dry_run,
            replay: self.replay.clone(),
            ..self.session.build_brief()?
        })
    }
}

/// For jobs that compare twins.
#[derive(Args)]
#[command(next_help_heading = "The comparison")]
pub struct ComparisonFlags {
    /// The twins file
    #[arg(long, value_name = "FILE")]
    pub twins: Option<PathBuf>,
    /// Take the runs of this job whose inputs are unchanged, and pay only for the rest
    #[arg(long, value_name = "JOB")]
    reuse: Option<String>,
    /// Look after every case, and stop once every twin has its verdict
    #[arg(long)]
    stop_when_decided: bool,
    #[command(flatten)]
    gate: GateFlags,
    /// Run the twins in this many local worker processes
    #[arg(long, value_name = "N", conflicts_with = "broker")]
    workers: Option<std::num::NonZeroUsize>,
    /// Run the twins on the workers of this Redis; its password may be in FORKCAST_BROKER_PASSWORD
    #[arg(long, value_name = "URL")]
    pub broker: Option<String>,
    #[command(flatten)]
    pub import: ImportFlags,
}

/// Records the twins file at `path` as an input of the job. Unless the twins' files come from another job, it is also
/// hidden from them: it holds the scores, and editing it must not change the workspace that `--reuse` compares.
pub fn add_twins_input(spec: &mut JobSpec, path: Option<&Path>) {
    let Some(path) = path.and_then(|path| path.canonicalize().ok()) else { return };
    if matches!(spec.kind, forkcast_journal::JobKind::Experiment | forkcast_journal::JobKind::Conversations) {
        spec.hidden.push(path.clone());
    }
    spec.inputs.push(path);
}

impl ComparisonFlags {
    pub fn load_twins(&self) -> Result<TwinsFile> {
        let twins =
            self.import.apply_to_twins(TwinsFile::load_file(self.twins.as_deref().ok_or(UsageError::MissingTwins)?)?);
        self.check_twins(&twins)?;
        Ok(twins)
    }

    /// Checks that the flags can take effect for `twins`.
    pub fn check_twins(&self, twins: &TwinsFile) -> Result<()> {
        self.gate.check_twins(twins)?;
        if self.stop_when_decided {
            require_verdict("--stop-when-decided", twins)?;
        }
        Ok(())
    }

    /// Returns the flags that differ from the resumed job's `spec` and therefore cannot take effect.
    pub fn list_ignored_flags(&self, spec: &JobSpec) -> Vec<&'static str> {
        let (gate, stored) = (self.gate.build_gate(), forkcast_report::Gate::from_spec(spec).requirements);
        let flags = [
            ("--stop-when-decided", self.stop_when_decided && !spec.stop_when_decided),
            ("--fail-if-worse", gate.fail_if_worse && !spec.fail_if_worse),
            ("--require", gate.requirements.verdict.is_some_and(|verdict| stored.verdict != Some(verdict))),
            ("--min", gate.requirements.minimums.iter().any(|minimum| !stored.minimums.contains(minimum))),
            ("--reuse", self.reuse.is_some()),
            ("--workers", self.workers.is_some_and(|workers| spec.workers != Some(workers.into()))),
            ("--broker", self.broker.is_some() && spec.broker.is_none()),
        ];
        flags.into_iter().filter_map(|(flag, differs)| differs.then_some(flag)).collect()
    }

    pub fn apply_to_spec(&self, spec: &mut JobSpec) {
        add_twins_input(spec, self.twins.as_deref());
        spec.reuse = self.reuse.clone();
        spec.stop_when_decided = self.stop_when_decided;
        let gate = self.gate.build_gate();
        spec.fail_if_worse = gate.fail_if_worse;
        spec.requirements = Some(gate.requirements).filter(|requirements| *requirements != Default::default());
        spec.workers = self.workers.map(Into::into);
        spec.broker = self.broker.clone();
    }
}
