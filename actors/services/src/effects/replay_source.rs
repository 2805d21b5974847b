//! Results reused from another run: the corresponding run of a replayed job, or a sibling twin that made the same
//! requests.

use std::collections::HashSet;

use forkcast_journal::{CallIntent, Event, Record, RunEnd, RunId};

use super::log::{EffectLog, RecordedEffect};
use crate::{handles::ServiceHandles, interruption::Interruption, journal::ReadExtent};

/// The run whose recorded results can be reused.
pub(super) struct ReplaySource {
    effect_log: EffectLog,
    /// If true, every result must come from this source. Otherwise it is a sibling twin, and only its matching calls
    /// are reused.
    pub is_replay: bool,
    /// The records of the calls of recorded programs, in order.
    pub program_records: Vec<Record>,
}

impl ReplaySource {
    pub async fn find_for_run(
        services: &ServiceHandles,
        run: Option<RunId>,
        leader: Option<RunId>,
    ) -> Result<Option<Self>, Interruption> {
        let spec = &services.config.spec;
        let records = match (&services.resources.replayed, run) {
            (Some(replayed), Some(run)) => {
                let (coordinates, twin) = (spec.get_coordinates(run), &spec.get_twin(run).name);
                let fork = services.journal.read_fork(coordinates.fork).await?;
                let source = replayed.find_matching_run(&fork.id, twin, coordinates.repeat).ok_or_else(|| {
                    let repeat = coordinates.repeat;
                    Interruption::Diverged(format!(
                        "the replayed job has no repeat {repeat} of twin `{twin}` at `{}`",
                        fork.id
                    ))
                })?;
                replayed.job.read_records(Some(source))?
            }
            (Some(replayed), None) => replayed.job.read_records(None)?,
            (None, _) if leader.is_some() => services.journal.read_run_log(leader, ReadExtent::Whole).await?.records,
            (None, _) => return Ok(None),
        };
        let program_keys: HashSet<_> = records
            .iter()
            .filter(|record| matches!(record.event, Event::Program(_)))
            .map(|record| &record.key)
            .collect();
        let program_records = records.iter().filter(|record| program_keys.contains(&record.key)).cloned().collect();
        let effect_log = EffectLog::new(records, &services.config);
        Ok(Some(Self { effect_log, is_replay: spec.replay.is_some(), program_records }))
    }

    pub fn get_end(&self) -> Option<&RunEnd> {
        self.effect_log.end.as_ref()
    }

    pub fn get_effect(&self, key: &str) -> Option<&RecordedEffect> {
        self.effect_log.effects.get(key)
    }
}

pub(super) fn build_missing_result_error(key: &str) -> Interruption {
    Interruption::Diverged(format!(
        "the replayed job has no result for `{key}`: it went another way, or stopped before this"
    ))
}

pub(super) fn build_divergence_error(key: &str, recorded: &str, current: &str) -> Interruption {
    let diff = similar::TextDiff::from_lines(recorded, current);
    let diff = diff.unified_diff().missing_newline_hint(false).header("recorded", "now").to_string();
    Interruption::Diverged(format!("`{key}` differs from the replayed job:\n{diff}"))
}

pub(super) fn build_request_divergence_error(key: &str, recorded: &CallIntent, current: &CallIntent) -> Interruption {
    let describe = |intent: &CallIntent| {
        let latest: Vec<&str> = intent.latest.iter().map(|message| &**message.get_text()).collect();
        let CallIntent { model, system, earlier, digest, .. } = intent;
        format!(
            "model: {model}\ndigest of everything, tools and settings included: {digest:016x}\n\
             system: {system}\n({earlier} earlier messages)\n{}\n",
            latest.join("\n")
        )
    };
    build_divergence_error(key, &describe(recorded), &describe(current))
}
