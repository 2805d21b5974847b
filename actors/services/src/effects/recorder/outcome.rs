//! Turns an ended execution into its outcome, or into the interruption that keeps a fault from being scored.

use forkcast_core::{Text, truncate_middle};
use forkcast_journal::{CallEnd, CallResult, Event, ProgramOutcome, RunFault, Spend};
use forkcast_tools::{CommandInterruption, workspace::replace_path};

use super::{
    ProgramSource,
    diagnosis::{describe_exit, describe_missing_calls},
    input::MAX_RECORDED_INPUT_BYTES,
    process::ProcessExit,
    session::{RecorderSession, StopCause},
    setup_monitor::SetupFault,
};
use crate::{
    budget::ResourceUsage,
    effects::{EffectContext, to_milliseconds},
    interruption::Interruption,
};

const MAX_STDERR_BYTES: usize = 16 << 10;
/// How often a program is executed again because it gave up on a call that forkcast had delayed.
const MAX_RESTARTS: u32 = 5;

impl RecorderSession {
    /// `name` is that of the execution's effect in `effect_scope`.
    pub fn into_outcome(mut self, effect_scope: &EffectContext, name: &str) -> Result<ProgramOutcome, Interruption> {
        self.update_clocks();
        let exit = match self.exit.take().expect("the program has ended") {
            Ok(exit) => exit,
            Err(error) => {
                let message = format!("{error}. Check the command, and that the program is installed");
                effect_scope.check_interruption(name, CommandInterruption::from_io_error(&error, &message).as_ref())?;
                return Err(Interruption::Void(RunFault::Program, message));
            }
        };
        self.inspect_setup(&exit);
        let outcome = self.classify_exit(&exit, effect_scope, name);
        let Some(SetupFault { fault, cause }) = self.setup_monitor.first_fault.take() else { return outcome };
        match outcome {
            Ok(_) if matches!(self.execution.source, ProgramSource::Check(_)) => {
                Err(Interruption::Diverged(format!("a twin cannot reach the recording's state, so none ran: {cause}")))
            }
            Ok(mut outcome) => {
                outcome.notes.insert(0, cause);
                Ok(ProgramOutcome { fault: Some(fault), ..outcome })
            }
            Err(Interruption::Diverged(symptom)) => Err(Interruption::Diverged(format!("{cause}\n{symptom}"))),
            Err(Interruption::Void(_, symptom)) => Err(Interruption::Void(fault, format!("{cause}\n{symptom}"))),
            Err(interruption) => Err(interruption),
        }
    }

    /// Completes `setup_monitor`, once the program has ended.
    fn inspect_setup(&mut self, exit: &ProcessExit) {
        let monitor = &mut self.setup_monitor;
        monitor.collect_stale_paths();
        let has_failed = exit.output.exit_code.is_some_and(|code| code != 0);
        monitor.collect_denials(monitor.has_tool_calls || has_failed);
        let source = self.execution.source.get_prefix().map(|prefix| &prefix.source);
        if self.is_compared && source.is_some_and(|source| source.has_terminal && !source.input.trim().is_empty()) {
            monitor.add_caveat("the input that was typed during the recording was repeated".into());
        }
        if self.is_compared && self.first_refusal.is_some() {
            monitor.add_caveat("the proxy refused a request".into());
        }
        if exit.has_exhausted_input {
            let remedy = format!(
                "Record again, and end typed input with Ctrl-D, or pass piped input over {} MiB as a file",
                MAX_RECORDED_INPUT_BYTES >> 20
            );
            let description = "the program read more standard input than was recorded".into();
            monitor.add_difference(description, Some(RunFault::Program), &remedy);
        }
    }

    fn classify_exit(
        &mut self,
        exit: &ProcessExit,
        effect_scope: &EffectContext,
        name: &str,
    ) -> Result<ProgramOutcome, Interruption> {
        let mut outcome = self.build_outcome(exit);
        let mut ending = describe_exit(exit);
        let mut has_failed = false;
        match self.stop_cause.take() {
            Some(StopCause::Interrupted(interruption)) => return Err(interruption),
            Some(StopCause::Verified) => return Ok(outcome),
            Some(StopCause::Exhausted(exhaustion)) => outcome.exhaustion = Some(exhaustion),
            Some(StopCause::Failed(cause)) => {
                outcome.exit_code = None;
                outcome.notes.insert(0, cause);
                has_failed = true;
            }
            Some(StopCause::Idle) => {
                let timeout = humantime::format_duration(self.scope.get_config().spec.settings.record.get_timeout());
                ending = format!(
                    "was killed after {timeout} without a model call (`timeout` under [record] in forkcast.toml sets \
                     that limit)"
                );
                outcome.timed_out = true;
            }
            None => self.check_interruptions(exit, effect_scope, name)?,
        }
        if self.execution.sandbox.is_some() && outcome.exhaustion.is_none() {
            let checked = self.sandbox_errors.check_exit(exit);
            match checked {
                Err(Interruption::Void(_, advice)) if !self.execution.source.allows_live_calls() => {
                    ending = format!("{ending}, and {advice}. It ended");
                }
                checked => checked?,
            }
        }
        if outcome.exhaustion.is_none() && !has_failed {
            self.check_calls(exit, &ending)?;
            if !exit.output.is_success() {
                outcome.notes.insert(0, format!("the program {ending}"));
            }
        }
        self.scope.meter.add_usage(ResourceUsage { time: self.own_time, ..ResourceUsage::default() });
        outcome.latency_ms = to_milliseconds(self.scope.get_usage().time);
        Ok(outcome)
    }

    fn build_outcome(&self, exit: &ProcessExit) -> ProgramOutcome {
        let canonicalize = |text: &str| match self.get_path_mapping() {
            Some((copy_root, canonical_root)) => Text::from(replace_path(text, copy_root, canonical_root)),
            None => text.into(),
        };
        let mut notes =
            Vec::from_iter(self.first_refusal.as_ref().map(|error| format!("a request was refused: {error}")));
        if exit.has_left_processes {
            notes.push("the program left processes running, which were killed. Make it wait for them".into());
        }
        if self.has_replaced_text == Some(false) {
            notes.push("the twin's `replace` changed no system prompt".into());
        }
        let step = self.execution.source.get_prefix().map(|prefix| prefix.step);
        if let Some(call) = self.first_live_call.filter(|call| Some(*call) < step && !self.skipped_calls.is_empty()) {
            notes.push(format!("it went live at call {call}, its first request that differs from the recording"));
        }
        ProgramOutcome {
            exit_code: exit.output.exit_code,
            timed_out: exit.output.timed_out,
            stdout: canonicalize(&exit.output.stdout),
            stderr: canonicalize(&truncate_middle(&exit.output.stderr, MAX_STDERR_BYTES)),
            first_live_call: self.first_live_call.filter(|_| step.is_some()),
            skipped_calls: self.skipped_calls.iter().copied().chain(self.source_calls.iter_pending()).collect(),
            notes,
            setup_differences: self.setup_monitor.differences.iter().cloned().collect(),
            ..ProgramOutcome::default()
        }
    }

    /// Fails if the machine, or a delay that forkcast caused, ended the program.
    fn check_interruptions(
        &self,
        exit: &ProcessExit,
        effect_scope: &EffectContext,
        name: &str,
    ) -> Result<(), Interruption> {
        let interruption = CommandInterruption::from_output(&exit.output);
        if !self.is_compared && interruption == Some(CommandInterruption::Killed) && exit.output.signal.is_some() {
            return Err(Interruption::Paused(format!(
                "the program {}. Its calls so far are recorded",
                describe_exit(exit)
            )));
        }
        effect_scope.check_interruption(name, interruption.as_ref())?;
        if !self.has_undelivered_response {
            Ok(())
        } else if effect_scope.reserve_repeat(name, "abandoned", MAX_RESTARTS) {
            Err(Interruption::Killed)
        } else {
            let cause = "the program kept giving up on calls that the provider had not answered yet. Raise its timeout";
            Err(Interruption::Void(RunFault::Program, cause.into()))
        }
    }

    /// Fails unless the program made the calls that it had to make, and at least one.
    fn check_calls(&self, exit: &ProcessExit, ending: &str) -> Result<(), Interruption> {
        let must_repeat = match self.execution.source {
            ProgramSource::Check(_) | ProgramSource::Replay(_) => true,
            ProgramSource::Fork(_) => self.first_live_call.is_none(),
            ProgramSource::None | ProgramSource::ChangedFork(_) => false,
        };
        let is_before_step = |index: &usize| match self.execution.source.get_prefix() {
            Some(prefix) => self.source_calls.get_call_number(*index) <= prefix.step,
            None => false,
        };
        let is_expected = |index: &usize| {
            let entry = &self.source_calls.calls[*index];
            entry.is_pending || (!entry.is_shared && entry.call.is_numbered())
        };
        if let Some(index) = (0..self.source_calls.calls.len()).find(is_expected).filter(is_before_step)
            && must_repeat
        {
            return Err(self.build_divergence(&format!(
                "it {ending} before call {}. It runs in the sandbox, without .env files, the network, key-like \
                 variables or your home directory; [sandbox] in forkcast.toml can grant them",
                self.source_calls.get_call_number(index)
            )));
        }
        if self.call_count == 0 && self.first_live_call.is_none() {
            let cause = describe_missing_calls(ending, self.first_refusal.as_ref());
            // It may have called a provider directly, so its cost must not read as zero.
            let unknown_spend = Spend { unpriced_turns: 1, ..Spend::default() };
            let end = CallEnd::Rejected("the program made no call through the proxy".into());
            self.scope.record_event("unmetered", Event::CallFinished(CallResult::new(end, unknown_spend)));
            return Err(Interruption::Void(RunFault::Program, cause));
        }
        match &self.first_refusal {
            Some(refusal) if self.is_compared && !exit.output.is_success() => {
                Err(Interruption::Void(RunFault::Program, format!("the program {ending} after a refusal: {refusal}")))
            }
            _ => Ok(()),
        }
    }
}
