//! A run's state, built by applying its steps in order. Live runs, resume, replay and fork all use `apply_step`.

mod history;
mod snapshot;

use std::collections::{BTreeMap, HashMap};

use forkcast_core::{Message, SharedPrefixVec, Text};
use forkcast_graph::{Context, Outcome};
use forkcast_journal::{Branch, Round, RunStatus, Stage, Step, StepOutput, StopReason, TokenMeasurement};
use history::StageHistory;
use serde::{Deserialize, Serialize};

const LAST_RESPONSE_BYTES: usize = 200;

/// The state of a pipeline run. Increment `SNAPSHOT_VERSION` when its meaning changes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunState {
    pub context: Context,
    /// Every visit so far, those in finished branches included.
    pub history: StageHistory,
    pub retries: BTreeMap<Text, u32>,
    /// The indexes in `history` of the outputs passed to the next node: one, or one for each branch.
    pub handoff_indexes: Vec<usize>,
    pub threads: HashMap<Text, ChatThread>,
    pub latest_thread: Option<Text>,
    /// For each node, its visit count and the index in `history` of its latest visit.
    visits: HashMap<Text, (u32, usize)>,
    pub last_step: Option<LastStep>,
    pub iteration: u32,
    /// Read only at the end of a run, so a snapshot omits them.
    #[serde(skip)]
    pub rounds: Vec<Round>,
    /// The last loop's stop reason, or `BudgetExhausted` if any step had it.
    pub stop: StopReason,
    /// Whether the latest stage with an output or a stop reason got no usable reply from its model.
    pub model_failed: bool,
    /// Whether an actor in a branch or a child pipeline crashed repeatedly.
    pub has_crash_loop: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChatThread {
    #[serde(with = "snapshot::as_sequence")]
    pub messages: SharedPrefixVec<Message>,
    pub measured: Option<TokenMeasurement>,
    /// The length of `history` as of the thread's last turn.
    pub seen_stage_count: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastStep {
    pub node: Text,
    pub outcome: Outcome,
    pub branches: Vec<Branch>,
    pub ends_run: bool,
}

impl RunState {
    /// Builds the state from a source run's `steps`. Their rounds and stop reasons belong to the source run and are
    /// discarded.
    pub fn from_source_steps(steps: &[Step]) -> Self {
        Self { model_failed: false, ..Self::from_probe_steps(steps) }
    }

    /// Like `from_source_steps`, for a probe. It is scored as a whole run, so an earlier failure of the model counts.
    pub fn from_probe_steps(steps: &[Step]) -> Self {
        let mut state = Self::default();
        for step in steps {
            state.apply_step(step.clone());
        }
        state.history.share_prefix();
        for thread in state.threads.values_mut() {
            thread.messages.share_prefix();
        }
        Self { rounds: Vec::new(), stop: StopReason::Completed, has_crash_loop: false, ..state }
    }

    pub fn list_visited_nodes(&self) -> Vec<Text> {
        self.history.iter().map(|stage| stage.node.clone()).collect()
    }

    pub fn get_final_stop(&self, status: RunStatus) -> StopReason {
        if status == RunStatus::Fail && self.model_failed { StopReason::Error } else { self.stop }
    }

    pub fn count_visits(&self, node: &str) -> u32 {
        self.visits.get(node).map_or(0, |(count, _)| *count)
    }

    /// Each visited node's latest stage, in the order of those visits.
    pub fn iter_latest_stages(&self) -> impl Iterator<Item = &Stage> {
        let mut indexes: Vec<usize> = self.visits.values().map(|(_, index)| *index).collect();
        indexes.sort_unstable();
        indexes.into_iter().map(|index| &self.history[index])
    }

    pub fn iter_handoff_outputs(&self) -> impl Iterator<Item = (&Stage, &Text)> {
        self.handoff_indexes
            .iter()
            .map(|&index| &self.history[index])
            .filter_map(|stage| Some((stage, stage.output.as_ref()?.get_text())))
    }

    pub fn find_last_reply_since(&self, index: usize) -> Option<&Text> {
        self.history.iter_from(index).rev().find_map(|stage| match &stage.output {
            Some(StepOutput::Model(reply)) => Some(reply),
            _ => None,
        })
    }

    /// Returns the initial state of a branch or child, which reports only what it adds.
    pub fn clone_for_branch(&self) -> Self {
        let mut branch_state = Self { context: self.context.clone(), iteration: self.iteration, ..Self::default() };
        (branch_state.history, branch_state.handoff_indexes) = (self.history.clone(), self.handoff_indexes.clone());
        (branch_state.threads, branch_state.latest_thread) = (self.threads.clone(), self.latest_thread.clone());
        branch_state.visits = self.visits.clone();
        branch_state
    }

    /// Sets the context values that `node` reads before it runs.
    pub fn enter_node(&mut self, node: &Text, iteration: u32) {
        self.set_context_value("current_node", node.clone());
        if std::mem::replace(&mut self.iteration, iteration) != iteration {
            self.set_context_value("internal.loop_restart_count", iteration.to_string().into());
        }
    }

    pub fn apply_step(&mut self, mut step: Step) {
        self.enter_node(&step.node, step.iteration);
        self.apply_context(&step);
        if step.output.is_some() || step.stop.is_some() {
            self.model_failed = step.stop == Some(StopReason::Error);
        }
        if let Some(stop) = step.stop.filter(|stop| *stop == StopReason::BudgetExhausted || !step.rounds.is_empty()) {
            self.stop = if self.stop == StopReason::BudgetExhausted { self.stop } else { stop };
        }
        self.has_crash_loop |= step.broke_down;
        if let Some(update) = step.thread.take() {
            let thread = self.threads.entry(update.key.clone()).or_default();
            if update.replaces {
                thread.messages = SharedPrefixVec::default();
            }
            thread.messages.extend(update.messages.or_else(|| step.build_single_exchange()).unwrap_or_default());
            (thread.measured, thread.seen_stage_count) = (update.measured, self.history.len() + 1);
            self.latest_thread = Some(update.key);
        }
        self.rounds.extend(step.rounds);

        // A fan-in's reply may only name the best branch, so the branches' outputs are passed on with it.
        let is_fan_in = step.outcome.context_updates.contains_key("parallel.fan_in.best_id");
        if !step.branches.is_empty() || (step.output.is_some() && !is_fan_in) {
            self.handoff_indexes.clear();
        }
        let index = self.history.len();
        let note = step.outcome.failure_reason.clone().or_else(|| step.outcome.notes.clone());
        self.handoff_indexes.extend(step.output.is_some().then_some(index));
        self.push_stage(Stage { node: step.node.clone(), status: step.outcome.status, note, output: step.output });
        for branch in &step.branches {
            self.push_branch(branch);
        }
        self.last_step =
            Some(LastStep { node: step.node, outcome: step.outcome, branches: step.branches, ends_run: step.ends_run });
    }

    fn apply_context(&mut self, step: &Step) {
        let is_model_output = matches!(step.output, Some(StepOutput::Model(_)));
        let updates =
            step.outcome.context_updates.iter().filter(|(key, _)| !(is_model_output && key.starts_with("graph.")));
        self.context.extend(updates.map(|(key, value)| (key.clone(), value.clone())));
        self.set_context_value("outcome", step.outcome.status.as_str().into());
        self.set_context_value("preferred_label", step.outcome.preferred_label.clone().unwrap_or_default());
        if let Some(StepOutput::Model(reply)) = &step.output {
            self.set_context_value("last_stage", step.node.clone());
            self.set_context_value("last_response", reply[..reply.floor_char_boundary(LAST_RESPONSE_BYTES)].into());
        }
        if step.retries > 0 || self.retries.contains_key(&step.node) {
            self.retries.insert(step.node.clone(), step.retries);
            self.set_context_value(&format!("internal.retry_count.{}", step.node), step.retries.to_string().into());
        }
    }

    /// A branch passes on its last model reply, and also its last output if a command ran after that reply.
    fn push_branch(&mut self, branch: &Branch) {
        let start = self.history.len();
        let reply = branch.stages.iter().rposition(|stage| matches!(stage.output, Some(StepOutput::Model(_))));
        let last = branch.stages.iter().rposition(|stage| stage.output.is_some()).filter(|last| Some(*last) != reply);
        self.handoff_indexes.extend([reply, last].into_iter().flatten().map(|offset| start + offset));
        for stage in &branch.stages {
            self.push_stage(stage.clone());
        }
    }

    fn push_stage(&mut self, stage: Stage) {
        let visit = self.visits.entry(stage.node.clone()).or_default();
        *visit = (visit.0 + 1, self.history.len());
        self.history.push_stage(stage);
    }

    fn set_context_value(&mut self, key: &str, value: Text) {
        match self.context.get_mut(key) {
            Some(slot) => *slot = value,
            None => drop(self.context.insert(key.into(), value)),
        }
    }
}

/// Whether the context key `key` is set by the engine to describe the latest step, as opposed to a value that a stage
/// shared.
pub fn is_internal_key(key: &str) -> bool {
    const INTERNAL_KEYS: [&str; 8] = [
        "outcome",
        "preferred_label",
        "current_node",
        "last_stage",
        "last_response",
        "tool_stdout",
        "tool_stderr",
        "parallel.results",
    ];
    INTERNAL_KEYS.contains(&key)
        || ["graph.", "internal.", "tool.", "command."].iter().any(|prefix| key.starts_with(prefix))
}
