//! Prevents a command that the operating system interrupted from being scored as its twin's failure.

use forkcast_journal::{JobKind, RunFault};
use forkcast_tools::CommandInterruption;

use super::EffectContext;
use crate::interruption::Interruption;

/// The maximum number of times that an interrupted action is repeated.
const MAX_REPEATS: u32 = 2;
const REPEAT_DESCRIPTION: &str = "the decision to repeat an interrupted command";

impl EffectContext {
    /// Records that the action `name` will be repeated because of `cause`. Returns false, and records nothing, if
    /// `max_repeats` are recorded already. Starts with any other cause, such as a resume, do not count.
    pub(super) fn reserve_repeat(&self, name: &str, cause: &str, max_repeats: u32) -> bool {
        let effect_log = self.get_effect_log();
        let mut repeat_names = (1..=max_repeats).map(|number| format!("{name}.{cause}{number}"));
        let is_unused = |repeat_name: &String| !effect_log.effects.contains_key(&self.build_key(repeat_name));
        let Some(repeat_name) = repeat_names.find(is_unused) else { return false };
        self.record_value(&repeat_name, REPEAT_DESCRIPTION, &cause);
        true
    }

    /// Fails if the result of the action `name` must be discarded because of `interruption`. A command that is killed
    /// at every attempt is the cause itself, so its last result stands.
    pub fn check_interruption(
        &self,
        name: &str,
        interruption: Option<&CommandInterruption>,
    ) -> Result<(), Interruption> {
        // A plain run has no verdict to protect, and its files cannot be restored for a second attempt.
        let Some(interruption) = interruption.filter(|_| self.get_config().spec.kind != JobKind::Run) else {
            return Ok(());
        };
        let can_repeat = self.reserve_repeat(name, "killed", MAX_REPEATS);
        match interruption {
            CommandInterruption::Killed if can_repeat => Err(Interruption::Killed),
            CommandInterruption::Killed => Ok(()),
            CommandInterruption::OutOfResources(message) if can_repeat => Err(Interruption::Paused(format!(
                "a command or tool ran out of processes, file descriptors or memory ({message}), so its result was \
                 discarded. Raise `ulimit -u` and `ulimit -n`, or resume with a lower --concurrency"
            ))),
            CommandInterruption::OutOfResources(message) => Err(Interruption::Void(
                RunFault::OutOfResources,
                format!("a command or tool kept running out of processes, file descriptors or memory ({message})"),
            )),
        }
    }
}
