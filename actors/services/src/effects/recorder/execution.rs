//! What the Recorder executes, and the effect that makes its outcome durable.

use std::{path::PathBuf, sync::Arc, time::Duration};

use forkcast_config::TwinConfig;
use forkcast_journal::{CallIntent, CallResult, CallRole, Event, ProgramOutcome, ProgramPrefix, Spend};
use forkcast_tools::{
    Program, Sandbox,
    workspace::{StalePathDetector, replace_path},
};
use ractor::ActorCell;

use super::{RecorderActor, RecorderMessage};
use crate::{effects::EffectContext, interruption::Interruption, supervision::ChildActor};

/// A program to run behind the proxy.
pub struct ProgramExecution {
    pub program: Program,
    pub cwd: PathBuf,
    /// Added to the inherited environment, after the proxy's variables.
    pub env: Vec<(String, String)>,
    /// `None` runs it with the user's own permissions.
    pub sandbox: Option<Sandbox>,
    /// Set for a twin. `sandbox` reports to its access log.
    pub stale_path_detector: Option<Arc<StalePathDetector>>,
    /// The workspace's root, if that is a copy.
    pub copy_root: Option<PathBuf>,
    /// The path that stands for `copy_root` in stored requests, in those sent upstream, and in the output.
    pub canonical_root: PathBuf,
    pub source: ProgramSource,
    pub role: CallRole,
    /// Its `settings`, `system` and `program` change the environment and the live calls.
    pub twin: TwinConfig,
    /// The standard input, unless it comes from `source` or from this process.
    pub input: String,
    /// See `Options::shares_standard_streams`.
    pub shares_standard_streams: bool,
    /// The limit on the whole execution.
    pub timeout: Option<Duration>,
}

impl ProgramExecution {
    /// Makes the paths in `text` that lead into the user's directory lead into the run's copy.
    pub(super) fn localize_paths(&self, text: &str) -> String {
        match &self.copy_root {
            Some(root) => replace_path(text, &self.canonical_root.to_string_lossy(), &root.to_string_lossy()),
            None => text.into(),
        }
    }
}

/// The recording that answers a program's first calls.
#[derive(Clone, Default)]
pub enum ProgramSource {
    /// Every call is live.
    #[default]
    None,
    /// The calls before the fork point are replayed, and the program must make them.
    Fork(Arc<ProgramPrefix>),
    /// Like `Fork`, for a changed program, which is live from its first differing request.
    ChangedFork(Arc<ProgramPrefix>),
    /// The program is ended once it has made every call up to and including the fork point's. None is live.
    Check(Arc<ProgramPrefix>),
    /// The program must make exactly the recorded calls. None is live.
    Replay(Arc<ProgramPrefix>),
}

impl ProgramSource {
    pub(super) fn get_prefix(&self) -> Option<&ProgramPrefix> {
        match self {
            Self::None => None,
            Self::Fork(prefix) | Self::ChangedFork(prefix) | Self::Check(prefix) | Self::Replay(prefix) => Some(prefix),
        }
    }

    pub(super) fn allows_live_calls(&self) -> bool {
        !matches!(self, Self::Check(_) | Self::Replay(_))
    }
}

impl EffectContext {
    /// Runs `execution` under a Recorder that `parent` supervises, with its calls recorded under `name/`. Calls that an
    /// earlier execution recorded there are replayed. The outcome itself is not recorded.
    pub async fn execute_program(
        &self,
        name: &str,
        execution: ProgramExecution,
        parent: &ActorCell,
    ) -> Result<ProgramOutcome, Interruption> {
        self.require_consent()?;
        let actor = RecorderActor { scope: self.clone(), name: name.into(), execution: execution.into() };
        let recorder = ChildActor::spawn_child(actor, (), parent).await?;
        let outcome = recorder.send_request(RecorderMessage::Execute).await?;
        outcome.inspect_err(|interruption| self.get_services().pause_unless_local(interruption))
    }

    /// In a replay, records the source run's calls under `name/` as this run's, at no cost.
    pub fn copy_replayed_calls(&self, name: &str) {
        let Some(source) = self.shared.replay_source.as_ref().filter(|source| source.is_replay) else { return };
        let prefix = self.build_key(&format!("{name}/"));
        let effect_log = self.get_effect_log();
        for record in source.program_records.iter().filter(|record| record.key.starts_with(&*prefix)) {
            let event = match &record.event {
                _ if effect_log.effects.contains_key(&record.key) => continue,
                Event::CallStarted(intent) => {
                    Event::CallStarted(CallIntent { reserved: Spend::default(), ..intent.clone() })
                }
                Event::CallFinished(result) => Event::CallFinished(CallResult { borrowed: true, ..result.clone() }),
                event => event.clone(),
            };
            self.append_event(&record.key, event);
        }
    }
}
