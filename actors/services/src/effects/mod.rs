//! Durable effects. Each call, command and question in a step has a key. After a crash the step runs again from its
//! start, and any effect with a result in the journal is not repeated.

mod action;
mod attempt;
mod call;
mod command_interruption;
mod continuation;
mod disk_space;
mod log;
mod open_actions;
mod output_limit;
mod program_call;
mod question;
mod recorded_command;
mod recorder;
mod replay_source;
mod timeouts;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64},
};

pub use action::EffectKind;
pub use call::CallOptions;
use forkcast_core::{Caps, Text};
use forkcast_journal::{CapLevel, Event, Record, RunEnd, RunId};
use forkcast_pipeline::JobConfig;
pub use log::EffectLog;
use parking_lot::Mutex;
pub use recorded_command::{CommandRecording, to_shell_output};
pub use recorder::{ProgramExecution, ProgramSource};
use replay_source::ReplaySource;
use tracing::Span;

use crate::{
    budget::{Meter, ResourceUsage},
    handles::{JobResources, ServiceHandles, WorkspaceMirror},
    interruption::Interruption,
    journal::ReadExtent,
};

/// The context in which effects run: a key prefix within a run, and the meters that they count against.
#[derive(Clone)]
pub struct EffectContext {
    shared: Arc<SharedEffectState>,
    /// Empty, or ending in `/`.
    prefix: Text,
    meter: Arc<Meter>,
    pub span: Span,
}

struct SharedEffectState {
    services: Arc<ServiceHandles>,
    run: Option<RunId>,
    effect_log: Mutex<Arc<EffectLog>>,
    replay_source: Option<ReplaySource>,
    /// Whether the run has made a call. After that, its requests share no prefix with its siblings' that is worth a
    /// cache warm-up.
    has_called: AtomicBool,
    finished_change_count: AtomicU64,
    /// Set on a worker, once the run has a copy of its files there.
    mirror: OnceLock<Arc<dyn WorkspaceMirror>>,
}

impl EffectContext {
    /// Opens the root context of `run`, or of the job's own work if `run` is `None`. `leader` is a finished run whose
    /// results this one reuses while its requests are identical.
    pub async fn open_for_run(
        services: Arc<ServiceHandles>,
        run: Option<RunId>,
        leader: Option<RunId>,
        caps: Caps,
    ) -> Result<Self, Interruption> {
        let log = services.journal.read_run_log(run, ReadExtent::ToContinue).await?;
        let charged = log.charged;
        let effect_log = EffectLog::from_run_log(log, &services.config);
        let finished_ms = effect_log.sum_step_latency_ms();
        let usage = ResourceUsage {
            spend: charged,
            time: effect_log.compute_usage("").time + std::time::Duration::from_millis(finished_ms),
        };
        let replay_source = ReplaySource::find_for_run(&services, run, leader).await?;
        let span = services.span.clone();
        let shared = Arc::new(SharedEffectState {
            services,
            run,
            effect_log: Mutex::new(effect_log.into()),
            has_called: false.into(),
            finished_change_count: 0.into(),
            replay_source,
            mirror: OnceLock::new(),
        });
        Ok(Self { shared, prefix: Text::default(), meter: Meter::new(CapLevel::Run, caps, usage, None), span })
    }

    /// Returns a context whose keys are prefixed with `name/`.
    pub fn create_child(&self, name: &str) -> Self {
        Self { prefix: format!("{}{name}/", self.prefix).into(), ..self.clone() }
    }

    /// Adds a meter with `caps`, initialised with the usage recorded under this context's prefix.
    pub fn with_meter(self, level: CapLevel, caps: Caps) -> Self {
        let usage = self.get_effect_log().compute_usage(&self.prefix);
        Self { meter: Meter::new(level, caps, usage, Some(self.meter)), ..self }
    }

    /// Adds a time cap of `timeout`, if it is set.
    pub fn with_timeout(self, timeout: Option<std::time::Duration>) -> Self {
        if timeout.is_none() {
            self
        } else {
            self.with_meter(CapLevel::Attempt, Caps { time: timeout, ..Caps::default() })
        }
    }

    /// Removes all caps, for work that the run's caps do not cover, such as scoring.
    pub fn without_caps(self) -> Self {
        Self { meter: Meter::new(CapLevel::Run, Caps::default(), ResourceUsage::default(), None), ..self }
    }

    pub fn get_usage(&self) -> ResourceUsage {
        self.meter.get_usage()
    }

    pub fn get_services(&self) -> &Arc<ServiceHandles> {
        &self.shared.services
    }

    pub fn get_config(&self) -> &JobConfig {
        &self.shared.services.config
    }

    /// Whether a run's or a node's cap on turns, tokens or cost applies to this context's calls.
    pub fn has_spend_cap(&self) -> bool {
        self.meter.has_spend_cap()
    }

    pub fn get_resources(&self) -> &JobResources {
        &self.shared.services.resources
    }

    pub fn get_run_id(&self) -> Option<RunId> {
        self.shared.run
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether an earlier execution recorded anything under this context's prefix.
    pub fn has_recorded_effects(&self) -> bool {
        let effect_log = self.get_effect_log();
        (self.prefix.is_empty() && effect_log.run_snapshot.is_some())
            || effect_log.effects.keys().chain(effect_log.steps.keys()).any(|key| key.starts_with(&*self.prefix))
    }

    /// Returns the effect log as of the run's start or the last `reload_effect_log`.
    pub fn get_effect_log(&self) -> Arc<EffectLog> {
        self.shared.effect_log.lock().clone()
    }

    /// In a replay, the end of the source run.
    pub fn get_replayed_end(&self) -> Option<&RunEnd> {
        self.shared.replay_source.as_ref().filter(|replay_source| replay_source.is_replay)?.get_end()
    }

    /// In a replay, the end of the source run if a fault ended it. Its last call may have no result to replay.
    pub fn get_replayed_fault(&self) -> Option<RunEnd> {
        self.get_replayed_end().filter(|end| end.void).cloned()
    }

    /// Reads the effect log again. Call it before repeating a crashed actor's work.
    pub async fn reload_effect_log(&self) -> Result<(), Interruption> {
        let log = self.get_services().journal.read_run_log(self.get_run_id(), ReadExtent::ToContinue).await?;
        *self.shared.effect_log.lock() = EffectLog::from_run_log(log, self.get_config()).into();
        Ok(())
    }

    /// Appends `event` under `name`. It is durable no later than the next effect's intent.
    pub fn record_event(&self, name: &str, event: Event) {
        self.append_event(&self.build_key(name), event);
    }

    pub fn set_mirror(&self, mirror: Arc<dyn WorkspaceMirror>) {
        self.shared.mirror.get_or_init(|| mirror);
    }

    /// On a worker, uploads the files after an effect and before its result is recorded: any process that continues
    /// from the result needs them.
    async fn sync_mirror(&self) -> Result<(), Interruption> {
        let Some(mirror) = self.shared.mirror.get() else { return Ok(()) };
        mirror.upload_workspace().await.map(drop)
    }

    /// A worker uses its machine's files and programs only if it was started with consent.
    pub fn require_consent(&self) -> Result<(), Interruption> {
        self.get_resources().host.require_consent()
    }

    /// Call it while a run waits for another. On a worker, the run is returned to the coordinator once `waited` is too
    /// long, so that waiting runs cannot fill every slot.
    pub fn release_slot_after(&self, waited: std::time::Duration) -> Result<(), Interruption> {
        self.get_resources().host.check_wait_time(waited)
    }

    /// Lets chaos testing panic the current actor at `phase` of the effect `key`.
    fn inject_panic(&self, key: &str, phase: &str) {
        self.get_resources().chaos.inject_effect_panic(self.get_run_id(), key, phase);
    }

    fn build_key(&self, name: &str) -> Text {
        [&self.prefix, name].concat().into()
    }

    fn append_event(&self, key: &Text, event: Event) {
        self.get_services().journal.append_record(Record::new(self.get_run_id(), key.clone(), event));
    }

    async fn commit_event(&self, key: &Text, event: Event) -> Result<(), Interruption> {
        self.get_services().journal.commit_record(Record::new(self.get_run_id(), key.clone(), event)).await
    }
}

fn to_milliseconds(duration: std::time::Duration) -> u64 {
    duration.as_millis() as u64
}
