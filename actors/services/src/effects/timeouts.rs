//! Finds a run's timeouts in its journal records, wherever the pipeline went afterwards.

use forkcast_journal::{CallEnd, CapExhaustion, CapLevel, Event, Record};
use serde::Deserialize;

use super::EffectContext;
use crate::{interruption::Interruption, journal::ReadExtent};

impl EffectContext {
    /// Whether a call or command of the run reached a `timeout`, other than in an attempt that its node retried.
    pub async fn has_timed_out(&self) -> Result<bool, Interruption> {
        let is_timeout = |exhaustion: &CapExhaustion| exhaustion.level == CapLevel::Attempt;
        let mut timed_out_keys = Vec::new();
        for Record { key, event, .. } in
            self.get_services().journal.read_run_log(self.get_run_id(), ReadExtent::Whole).await?.records
        {
            let has_timed_out = match event {
                Event::CallFinished(result) => matches!(&result.end, CallEnd::Exhausted(cause) if is_timeout(cause)),
                Event::ActionFinished { result, .. } => {
                    result["Ok"]["timed_out"] == true
                        || CapExhaustion::deserialize(&result["Err"]).is_ok_and(|cause| is_timeout(&cause))
                }
                Event::StepRetried { .. } => {
                    let node_prefix = key.trim_end_matches(|character| character != '/');
                    timed_out_keys.retain(|earlier: &forkcast_core::Text| !earlier.starts_with(node_prefix));
                    false
                }
                _ => false,
            };
            if has_timed_out {
                timed_out_keys.push(key);
            }
        }
        Ok(!timed_out_keys.is_empty())
    }
}
