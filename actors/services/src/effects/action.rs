//! Effects other than model calls: commands, tools, waits, and choices that depend on timing.

use std::{sync::atomic::Ordering, time::Duration};

use forkcast_core::Text;
use forkcast_journal::{CapExhaustion, Event, JobKind};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{EffectContext, disk_space::DiskMonitor, replay_source, to_milliseconds};
use crate::{
    budget::ResourceUsage,
    chaos::exit_at_fail_point,
    interruption::{EffectError, Interruption},
};

/// Whether an effect's intent must be durable before the effect runs.
#[derive(Clone, Copy, PartialEq)]
pub enum EffectKind {
    /// Safe to repeat, so it runs without waiting for its intent to be synced.
    Idempotent,
    /// May modify external state, so its intent is synced to the journal first.
    Mutating,
}

impl EffectContext {
    /// Whether the action `name` has a recorded result, or the job is a replay, so that the action will not run.
    pub fn has_result(&self, name: &str) -> bool {
        self.get_resources().replayed.is_some() || self.get_recorded_result(&self.build_key(name)).is_some()
    }

    /// Returns how many times the action `name` started without recording a result. Each start may have had its side
    /// effect.
    pub fn count_unfinished_starts(&self, name: &str) -> u32 {
        self.get_effect_log()
            .effects
            .get(&self.build_key(name))
            .filter(|effect| effect.result.is_none())
            .map_or(0, |effect| effect.start_count)
    }

    /// How many actions that may change files have finished in this execution of the run.
    pub fn count_finished_changes(&self) -> u64 {
        self.shared.finished_change_count.load(Ordering::SeqCst)
    }

    /// Runs `work` unless a result is recorded for `name`. `description` is shown in logs and compared on replay.
    pub async fn run_effect<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        description: &str,
        kind: EffectKind,
        work: impl Future<Output = Result<T, Interruption>>,
    ) -> Result<T, EffectError> {
        let key = self.build_key(name);
        let stored_result = match self.get_recorded_result(&key) {
            None if self.get_resources().replayed.is_some() => Some(
                self.replay_result(&key, description)?
                    .ok_or_else(|| replay_source::build_missing_result_error(&key))?,
            ),
            recorded => recorded,
        };
        if let Some(result) = stored_result {
            return decode_result::<Result<T, CapExhaustion>>(&key, result)?.map_err(EffectError::Exhausted);
        }
        if self.get_services().pause_token.is_cancelled() {
            return Err(Interruption::Draining.into());
        }
        self.inject_panic(&key, "before the intent");
        let repeated = kind == EffectKind::Mutating && self.count_unfinished_starts(name) > 0;
        let intent =
            Event::ActionStarted { action: description.into(), repeated, is_read_only: kind == EffectKind::Idempotent };
        match kind {
            EffectKind::Idempotent => self.append_event(&key, intent),
            EffectKind::Mutating => self.commit_event(&key, intent).await?,
        }
        exit_at_fail_point("before-action");
        let mut timer = self.meter.start_timer();
        let mut disk = self.monitor_disk(kind == EffectKind::Mutating);
        let outcome = match &mut disk {
            Some(disk) => timer.run_within_caps(Box::pin(disk.sample_disk_space(Box::pin(work)))).await,
            None => timer.run_within_caps(Box::pin(work)).await,
        };
        let result = match outcome {
            Ok(value) => Ok(value?),
            Err(exhaustion) => Err(exhaustion),
        };
        let encoded = encode_result(&result);
        if let Some(disk) = disk {
            disk.check_result(&encoded)?;
        }
        if kind == EffectKind::Mutating {
            self.sync_mirror().await?;
            self.shared.finished_change_count.fetch_add(1, Ordering::SeqCst);
        }
        exit_at_fail_point("after-action");
        timer.charge_time();
        self.append_event(
            &key,
            Event::ActionFinished { result: encoded, latency_ms: to_milliseconds(timer.get_latency()) },
        );
        self.inject_panic(&key, "after the result");
        result.map_err(EffectError::Exhausted)
    }

    /// Sleeps for `duration`. A completed sleep is skipped on resume and in a replay.
    pub async fn sleep_durably(&self, name: &str, duration: Duration) -> Result<(), EffectError> {
        self.run_effect(
            name,
            "wait",
            EffectKind::Idempotent,
            self.get_services().run_until_paused(tokio::time::sleep(duration)),
        )
        .await
    }

    /// Records a `value` that depends on timing or a crash, so that every later execution uses the same one.
    pub fn record_value<T: Serialize>(&self, name: &str, description: &str, value: &T) {
        self.record_event(
            name,
            Event::ActionStarted { action: description.into(), repeated: false, is_read_only: true },
        );
        self.record_event(
            name,
            Event::ActionFinished { result: encode_result(&Ok::<_, CapExhaustion>(value)), latency_ms: 0 },
        );
    }

    /// Returns the value that `record_value` stored under `name`, in this job or in the replayed job.
    pub fn get_recorded_value<T: DeserializeOwned>(
        &self,
        name: &str,
        description: &str,
    ) -> Result<Option<T>, Interruption> {
        let key = self.build_key(name);
        let stored_value = match self.get_recorded_result(&key) {
            None => self.replay_result(&key, description)?,
            recorded => recorded,
        };
        Ok(stored_value
            .map(|value| decode_result::<Result<T, CapExhaustion>>(&key, value))
            .transpose()?
            .and_then(Result::ok))
    }

    /// A plain run has no verdict to protect, and its own files cannot be restored for a second attempt.
    fn monitor_disk(&self, may_write: bool) -> Option<DiskMonitor> {
        (may_write && self.get_config().spec.kind != JobKind::Run).then(|| DiskMonitor::new(self.get_config()))
    }

    fn get_recorded_result(&self, key: &str) -> Option<Value> {
        self.get_effect_log().effects.get(key)?.result.clone()
    }

    fn replay_result(&self, key: &Text, description: &str) -> Result<Option<Value>, Interruption> {
        let source_effect = self
            .shared
            .replay_source
            .as_ref()
            .filter(|source| source.is_replay)
            .and_then(|source| source.get_effect(key));
        let Some((effect, action, result)) =
            source_effect.and_then(|effect| Some((effect, effect.action.as_ref()?, effect.result.as_ref()?)))
        else {
            return Ok(None);
        };
        if **action != *description {
            return Err(replay_source::build_divergence_error(key, action, description));
        }
        let latency_ms = effect.timing.1;
        self.meter.add_usage(ResourceUsage { time: Duration::from_millis(latency_ms), ..ResourceUsage::default() });
        self.append_event(key, Event::ActionStarted { action: action.clone(), repeated: false, is_read_only: true });
        self.append_event(key, Event::ActionFinished { result: result.clone(), latency_ms });
        Ok(Some(result.clone()))
    }
}

fn encode_result(result: &impl Serialize) -> Value {
    serde_json::to_value(result).expect("results are plain data")
}

fn decode_result<T: DeserializeOwned>(key: &str, result: Value) -> Result<T, Interruption> {
    serde_json::from_value(result)
        .map_err(|error| Interruption::Diverged(format!("the result recorded for `{key}` is of another kind: {error}")))
}
