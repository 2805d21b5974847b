//! The spend totals and index built from a job's events. It stores offsets and no message text, so it stays small.
//!
//! Snapshots store it with bincode: no `skip_serializing_if`, no `serde_json::Value`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

use crate::{
    CallRole, Event, JobBudget, JobKind, JobStop, ModelChoice, Overrun, Params, ProbePosition, Record, RunId,
    RunScores, RunSet, Spend, Step,
};

/// A partial state has the offsets of this many forks that have not started.
const UPCOMING_FORK_COUNT: usize = 512;
/// Limits on `JobState::shared_params`, which every summary repeats.
const MAX_SHARED_PARAMS: usize = 20;
const MAX_SHARED_PARAM_BYTES: usize = 1000;

/// A job's totals, and the offsets of its records.
///
/// After `JournalWriter::open_for_resume`, the writer's state is *partial*: `forks` is empty, `runs` lacks the runs that
/// an earlier process scored, and `lines` lacks finished steps. All other fields are exact. Every other source of a
/// `JobState` gives a complete one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobState {
    pub end_offset: u64,
    pub started_at: u64,
    pub last_at: u64,
    pub budget: JobBudget,
    pub resumed_from: u64,
    /// The job's models, or those of the latest resume.
    pub models: ModelChoice,
    pub models_changed: bool,
    /// `None` while the job runs, and after a crash.
    pub stop: Option<JobStop>,
    /// Everything that the job paid for, `in_doubt` included and `reserved` not.
    pub paid: Spend,
    pub in_doubt: Spend,
    /// The reservations of calls that have no result yet.
    pub reserved: Spend,
    pub overrun: Overrun,
    pub forks: Vec<ForkEntry>,
    /// The parameters that every fork has with the same value, truncated.
    pub shared_params: Params,
    /// The runs that the job has planned so far.
    pub run_set: RunSet,
    /// `Some` in a partial state: by fork index, the offsets of the forks that a resume needs first.
    partial_fork_offsets: Option<BTreeMap<usize, u64>>,
    pub runs: BTreeMap<RunId, RunEntry>,
    /// One more than the highest run id that has a record.
    pub started_run_count: u32,
    /// The planned runs below `started_run_count` that have no scores.
    unscored_runs: BTreeSet<RunId>,
    /// The number of scored runs of each twin that has any, by twin index.
    pub scored_counts_by_twin: BTreeMap<usize, usize>,
    /// The names of the scores for which a scorer has given a value, and did not time out.
    pub readable_scores: BTreeSet<Text>,
    /// Work that belongs to no one run, such as classifying.
    pub shared: RunEntry,
    /// The latest `Event::Examined`.
    pub examined: u64,
    /// A watch has no end, so the `lines` of its `shared` work reach back only to `examined`.
    is_watch: bool,
    /// How many runs have ended.
    pub finished_runs: usize,
    /// How many forks have all their runs scored, and what the job paid for those.
    pub finished_forks: (usize, Spend),
    /// By index, the forks that have both scored and unscored runs.
    fork_progress: BTreeMap<usize, ForkProgress>,
    /// The journal offset of each unanswered question.
    pub questions: BTreeMap<(Option<RunId>, Text), u64>,
    /// The journal offset of the scores that replace the spec's.
    pub scores_changed: Option<u64>,
    /// The number of commands that a resume ran again.
    pub repeated_actions: u64,
    worked_ms: u64,
    effects_in_flight: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForkEntry {
    pub id: Text,
    pub case: Text,
    /// The source's nodes up to the fork.
    pub path: Vec<Text>,
    /// Set in a bisect job.
    pub probe: Option<ProbePosition>,
    pub offset: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct ForkProgress {
    scored_count: usize,
    /// What the job paid for the scored runs.
    paid: Spend,
}

/// A pipeline run's state after its first `step_count` top-level steps. A resume applies only the later steps to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSnapshot {
    pub step_count: u64,
    /// The sum of those steps' `latency_ms`.
    pub latency_ms: u64,
    /// The state as JSON, because its types skip empty fields, which bincode cannot decode.
    pub state_json: Text,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunEntry {
    /// The offset of each of the run's lines.
    pub lines: Vec<u64>,
    /// The offsets of the top-level steps, until the run ends.
    step_offsets: Vec<u64>,
    /// The number of top-level steps.
    pub(crate) step_count: u64,
    /// The offset of the latest workspace snapshot.
    workspace_offset: Option<u64>,
    /// The value of `workspace_offset` when the latest top-level step finished, until the run ends.
    step_workspace_offset: Option<u64>,
    /// Whether earlier offsets were dropped from `lines` and `step_offsets`. Set only in a partial state.
    pub(crate) is_trimmed: bool,
    /// Lines before this index belong to finished steps.
    unfinished_from: usize,
    open_calls: HashMap<Text, Spend>,
    open_actions: u64,
    /// What counts against the run's own caps.
    pub charged: Spend,
    /// What the run would have cost alone, with no faults.
    pub by_role: HashMap<CallRole, Spend>,
    /// A call in `by_role` is priced at a cache rate, as format 1 did, so the run's cost cannot be compared.
    pub has_cache_rate: bool,
    /// Whether a reply of a model under test reported no usage, so that the tokens in `by_role` are not measured.
    pub has_unreported_usage: bool,
    /// What any request of the models under test left out.
    pub omissions: BTreeSet<forkcast_core::Omission>,
    /// What the job paid for it.
    pub paid: Spend,
    pub end: Option<u64>,
    pub scored: Option<u64>,
    pub is_published: bool,
}

impl RunEntry {
    /// Returns the offsets of the lines needed to continue the run, in order.
    pub fn list_resume_offsets(&self) -> Vec<u64> {
        self.list_resume_offsets_since(0)
    }

    /// Like `list_resume_offsets`, without the finished steps before `start_offset`.
    pub(crate) fn list_resume_offsets_since(&self, start_offset: u64) -> Vec<u64> {
        let mut offsets = self.get_step_offsets_since(start_offset).to_vec();
        if let Some(workspace_offset) = self.step_workspace_offset {
            offsets.insert(offsets.partition_point(|offset| *offset < workspace_offset), workspace_offset);
        }
        offsets.extend(&self.lines[self.unfinished_from..]);
        offsets
    }

    fn get_step_offsets_since(&self, start_offset: u64) -> &[u64] {
        &self.step_offsets[self.step_offsets.partition_point(|offset| *offset < start_offset)..]
    }

    /// Returns a copy with only the offsets that `list_resume_offsets_since(start_offset)` needs.
    pub(crate) fn clone_trimmed(&self, start_offset: u64) -> Self {
        Self {
            lines: self.lines[self.unfinished_from..].to_vec(),
            unfinished_from: 0,
            omissions: self.omissions.clone(),
            step_offsets: self.get_step_offsets_since(start_offset).to_vec(),
            is_trimmed: self.is_trimmed || self.unfinished_from > 0,
            open_calls: self.open_calls.clone(),
            by_role: self.by_role.clone(),
            ..*self
        }
    }

    pub fn sum_spend_under_test(&self) -> Spend {
        self.by_role.iter().filter(|(role, _)| role.is_under_test()).map(|(_, spend)| *spend).sum()
    }
}

impl JobState {
    /// Returns the entry of `run`, or of the job's shared work if `run` is `None`.
    pub fn get_run_entry(&self, run: Option<RunId>) -> Option<&RunEntry> {
        run.map_or(Some(&self.shared), |run| self.runs.get(&run))
    }

    /// Returns the runs below `started_run_count` that have no scores, in order.
    pub fn iter_unscored_runs(&self) -> impl Iterator<Item = RunId> {
        self.unscored_runs.iter().copied()
    }

    /// Whether `run` has its scores.
    pub fn is_run_scored(&self, run: RunId) -> bool {
        run.0 < self.started_run_count && self.run_set.contains_run(run) && !self.unscored_runs.contains(&run)
    }

    /// Whether any run of the forks so far has no scores.
    pub fn has_runs_left(&self) -> bool {
        !self.unscored_runs.is_empty() || self.run_set.iter_runs_from(self.started_run_count).next().is_some()
    }

    /// Whether the state has every run, fork and offset.
    pub fn is_complete(&self) -> bool {
        self.partial_fork_offsets.is_none()
    }

    /// Whether `run` has records that this partial state omits entirely.
    pub(crate) fn omits_run(&self, run: RunId) -> bool {
        !self.is_complete() && !self.runs.contains_key(&run) && self.is_run_scored(run)
    }

    /// Returns false if `record` changes something that this partial state omits.
    pub(crate) fn can_apply(&self, record: &Record) -> bool {
        match record.event {
            Event::ScoresChanged(_) | Event::Forked(_) => self.is_complete(),
            _ => !record.run.is_some_and(|run| self.omits_run(run)),
        }
    }

    pub(crate) fn get_fork_offset(&self, index: usize) -> Option<u64> {
        match &self.partial_fork_offsets {
            Some(offsets) => offsets.get(&index).copied(),
            None => self.forks.get(index).map(|fork| fork.offset),
        }
    }

    /// Returns a partial copy with no entry in `runs`. `self` is unchanged afterwards.
    pub(crate) fn clone_without_runs(&mut self) -> Self {
        let get_fork_index = |run: u32| self.run_set.get_fork_index(RunId(run));
        let next_fork = get_fork_index(self.started_run_count);
        let unfinished_forks = self.iter_unscored_runs().map(|run| get_fork_index(run.0));
        // The cost forecast reads fork 0.
        let needed_forks = [0].into_iter().chain(unfinished_forks).chain(next_fork..next_fork + UPCOMING_FORK_COUNT);
        let offsets = needed_forks.filter_map(|index| Some((index, self.get_fork_offset(index)?))).collect();
        // The collections that grow with the job are moved out while the rest is cloned.
        let forks = std::mem::take(&mut self.forks);
        let runs = std::mem::take(&mut self.runs);
        let shared_lines = std::mem::take(&mut self.shared.lines);
        let mut partial = Self { partial_fork_offsets: Some(offsets), ..self.clone() };
        partial.shared.is_trimmed |= !shared_lines.is_empty();
        partial.shared.unfinished_from = 0;
        self.forks = forks;
        self.runs = runs;
        self.shared.lines = shared_lines;
        partial
    }

    /// A `run` outside the planned runs is damage, which `StoredJob` reports.
    fn record_run_start(&mut self, run: RunId) {
        if run.0 >= self.started_run_count && self.run_set.contains_run(run) {
            let later_runs = self.run_set.iter_runs_from(self.started_run_count);
            self.unscored_runs.extend(later_runs.take_while(|later| *later <= run));
            self.started_run_count = run.0.saturating_add(1);
        }
    }

    fn record_scores(&mut self, run: RunId, scores: &RunScores, paid: Spend) {
        if !scores.has_skipped_scorers {
            let names = scores.scores.keys().filter(|name| !scores.timed_out_scores.contains(name));
            self.readable_scores.extend(names.cloned());
        }
        if !self.unscored_runs.remove(&run) {
            return;
        }
        *self.scored_counts_by_twin.entry(self.run_set.get_twin_index(run)).or_default() += 1;
        let fork_index = self.run_set.get_fork_index(run);
        let progress = self.fork_progress.entry(fork_index).or_default();
        progress.scored_count += 1;
        progress.paid += paid;
        if progress.scored_count == self.run_set.count_runs_in_fork(fork_index) {
            self.finished_forks = (self.finished_forks.0 + 1, self.finished_forks.1 + progress.paid);
            self.fork_progress.remove(&fork_index);
        }
    }

    /// Returns the working time up to `now`, excluding time when no process ran or the job only waited for an answer.
    pub fn get_working_ms(&self, now: u64) -> u64 {
        let is_working = self.stop.is_none() && (self.questions.is_empty() || self.effects_in_flight > 0);
        self.worked_ms.saturating_add(if is_working { now.saturating_sub(self.last_at) } else { 0 })
    }

    pub(crate) fn apply_record(&mut self, record: &Record, bytes: Range<u64>) {
        if !matches!(record.event, Event::JobStarted(_) | Event::JobResumed { .. }) {
            self.worked_ms = self.get_working_ms(record.at);
        }
        self.end_offset = bytes.end;
        self.last_at = record.at;
        match &record.event {
            Event::JobStarted(spec) => {
                (self.started_at, self.budget, self.is_watch) = (record.at, spec.budget, spec.kind == JobKind::Watch);
                self.models = spec.models.clone();
                self.run_set = RunSet::from_spec(spec);
            }
            Event::JobResumed { budget, models, resumed_from } => {
                self.models_changed |= std::mem::replace(&mut self.models, models.clone()) != *models;
                (self.budget, self.resumed_from, self.stop) = (*budget, *resumed_from, None);
                self.abandon_open_calls();
            }
            Event::JobStopped(stop) => {
                self.stop = Some(stop.clone());
                self.abandon_open_calls();
            }
            Event::ClockTicked => {}
            Event::Examined(position) => {
                self.examined = *position;
                if self.is_watch {
                    self.shared.lines = Vec::new();
                }
            }
            Event::ScoresChanged(_) => {
                (self.scores_changed, self.finished_forks) = (Some(bytes.start), Default::default());
                self.fork_progress.clear();
                self.readable_scores.clear();
                self.scored_counts_by_twin.clear();
                for (id, run) in &mut self.runs {
                    run.scored = None;
                    self.unscored_runs.insert(*id);
                }
            }
            Event::Forked(fork) => {
                self.update_shared_params(&fork.params);
                let path = fork.steps.iter().flat_map(Step::iter_nodes).cloned().collect();
                self.forks.push(ForkEntry {
                    id: fork.id.clone(),
                    case: fork.case.clone(),
                    path,
                    probe: fork.probe.as_ref().map(|probe| probe.position),
                    offset: bytes.start,
                });
                self.run_set.set_fork_count(self.run_set.fork_count() + 1);
            }
            Event::TwinsRetired(retirement) => self.run_set.apply_retirement(retirement.clone()),
            _ => self.apply_to_run(record, bytes.start),
        }
    }

    fn update_shared_params(&mut self, fork_params: &Params) {
        fn truncate_value(value: &str) -> &str {
            &value[..value.floor_char_boundary(MAX_SHARED_PARAM_BYTES)]
        }
        if self.run_set.fork_count() > 0 {
            self.shared_params
                .retain(|name, shared| fork_params.get(name).is_some_and(|value| truncate_value(value) == &**shared));
            return;
        }
        for (name, value) in fork_params.iter().take(MAX_SHARED_PARAMS) {
            self.shared_params.insert(name.clone(), truncate_value(value).into());
        }
    }

    fn apply_to_run(&mut self, record: &Record, offset: u64) {
        let run = match record.run {
            Some(run) => {
                self.record_run_start(run);
                self.runs.entry(run).or_default()
            }
            None => &mut self.shared,
        };
        run.lines.push(offset);
        let (mut abandoned, mut ended_actions) = (Spend::default(), 0);
        match &record.event {
            Event::CallStarted(intent) => {
                self.reserved += intent.reserved;
                self.effects_in_flight += 1;
                abandoned = run.open_calls.insert(record.key.clone(), intent.reserved).unwrap_or_default();
            }
            Event::CallFinished(result) => {
                if let Some(reserved) = run.open_calls.remove(&record.key) {
                    self.reserved -= reserved;
                    if !result.borrowed {
                        self.overrun.record_call(reserved, result.spend);
                    }
                    self.effects_in_flight = self.effects_in_flight.saturating_sub(1);
                }
                run.charged += result.get_run_charge();
                if result.end.is_final() {
                    *run.by_role.entry(result.role).or_default() += result.get_run_spend();
                    run.omissions.extend(result.get_tested_omissions());
                    run.has_unreported_usage |= result.is_tested_usage_unreported();
                    run.has_cache_rate |= result.spend.cached_tokens > 0 && result.run_spend.is_none();
                }
                if !result.borrowed {
                    self.paid += result.spend;
                    run.paid += result.spend;
                }
                if result.is_in_doubt() {
                    self.in_doubt += result.spend;
                }
            }
            Event::ActionStarted { repeated, .. } => {
                self.effects_in_flight += 1;
                run.open_actions += 1;
                self.repeated_actions += u64::from(*repeated);
            }
            Event::ActionFinished { .. } => ended_actions = run.open_actions.min(1),
            Event::QuestionAsked(_) => drop(self.questions.insert((record.run, record.key.clone()), offset)),
            Event::QuestionAnswered(_) => drop(self.questions.remove(&(record.run, record.key.clone()))),
            Event::WorkspaceSaved(_) => run.workspace_offset = Some(offset),
            Event::StepFinished(_) if !record.key.contains('/') => {
                run.step_offsets.push(offset);
                run.step_count += 1;
                run.step_workspace_offset = run.workspace_offset;
                run.unfinished_from = run.lines.len();
                (abandoned, ended_actions) =
                    (std::mem::take(&mut run.open_calls).into_values().sum(), run.open_actions);
                self.questions.retain(|(run_id, _), _| *run_id != record.run);
            }
            Event::RunFinished(_) => {
                self.finished_runs += usize::from(run.end.replace(offset).is_none());
                run.step_offsets = Vec::new();
                run.step_workspace_offset = None;
                run.unfinished_from = run.lines.len() - 1;
                (abandoned, ended_actions) =
                    (std::mem::take(&mut run.open_calls).into_values().sum(), run.open_actions);
            }
            Event::RunScored(_) => run.scored = Some(offset),
            Event::Published => run.is_published = true,
            _ => {}
        }
        run.open_actions -= ended_actions;
        let paid = run.paid;
        if let (Some(run), Event::RunScored(scores)) = (record.run, &record.event) {
            self.record_scores(run, scores, paid);
        }
        self.effects_in_flight = self.effects_in_flight.saturating_sub(ended_actions);
        self.charge_as_in_doubt(abandoned);
    }

    fn abandon_open_calls(&mut self) {
        for run in self.runs.values_mut().chain([&mut self.shared]) {
            run.open_calls.clear();
            run.open_actions = 0;
        }
        self.charge_as_in_doubt(self.reserved);
        self.effects_in_flight = 0;
    }

    /// Charges reservations whose calls will never have a result.
    fn charge_as_in_doubt(&mut self, reservations: Spend) {
        self.reserved -= reservations;
        self.paid += reservations;
        self.in_doubt += reservations;
        self.effects_in_flight = self.effects_in_flight.saturating_sub(reservations.turns);
    }
}
