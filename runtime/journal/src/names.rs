//! Resolves the names that users give for twins and runs. An ambiguous name is an error.

use forkcast_config::Score;

use crate::{JournalError, RunId, RunStatus, stored_job::StoredJob};

/// Prefixes that say whether a name is a twin's or a run's.
const TWIN_PREFIX: &str = "twin:";
const RUN_PREFIX: &str = "run:";
const MAX_LISTED_RUNS: usize = 6;

/// What a name refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunSelector {
    /// One run.
    Run(RunId),
    /// Every run of the twin with this index.
    Twin(usize),
}

/// Orders the runs of one twin; the greatest is the best. Fields are compared in order.
#[derive(Default, PartialEq, PartialOrd)]
struct RunRank {
    is_finished: bool,
    has_unchanged_score_files: bool,
    primary_score: Option<f64>,
    has_not_failed: bool,
    other_scores: Vec<Option<f64>>,
}

impl StoredJob {
    /// Resolves `name`, which is a twin's name, a run's name, `twin:NAME` or `run:NAME`.
    pub fn resolve_name(&self, name: &str) -> Result<RunSelector, JournalError> {
        let find_twin = |name: &str| self.spec.twins.twins.iter().position(|twin| *twin.name == *name);
        let find_run = |name: &str| self.state.runs.keys().copied().find(|&run| self.spec.format_run_name(run) == name);
        let twin = name.strip_prefix(TWIN_PREFIX).and_then(find_twin).or_else(|| find_twin(name));
        let run = name.strip_prefix(RUN_PREFIX).and_then(find_run).or_else(|| find_run(name));
        match (twin, run) {
            (Some(twin), None) => Ok(RunSelector::Twin(twin)),
            (None, Some(run)) => Ok(RunSelector::Run(run)),
            (Some(_), Some(run)) => Err(JournalError::Ambiguous(format!(
                "`{name}` is ambiguous: it is a twin, and also a run of twin `{}`. Write `{TWIN_PREFIX}{name}` for the \
                 twin, or `{RUN_PREFIX}{name}` for the run",
                self.spec.get_twin(run).name
            ))),
            (None, None) => {
                let twins: Vec<&str> = self.spec.twins.twins.iter().map(|twin| &*twin.name).collect();
                Err(JournalError::NotFound(format!(
                    "job {} has no run or twin `{name}`. Its twins are {}. Its runs begin with {}",
                    self.spec.id,
                    twins.join(", "),
                    self.format_run_names(&self.select_runs(None)?)
                )))
            }
        }
    }

    /// The run called `name`, or the best run of the twin called `name`.
    pub fn find_run(&self, name: &str) -> Result<RunId, JournalError> {
        let runs = self.select_runs(Some(name))?;
        let mut best_run = runs[0];
        let mut best_rank = RunRank::default();
        for run in runs {
            let rank = self.rank_run(run)?;
            if rank > best_rank {
                best_run = run;
                best_rank = rank;
            }
        }
        Ok(best_run)
    }

    /// The run called `name`, the only run of the twin called `name`, or without a name the job's only run.
    pub fn find_single_run(&self, name: Option<&str>) -> Result<RunId, JournalError> {
        let runs = self.select_runs(name)?;
        if let [run] = runs[..] {
            return Ok(run);
        }
        let owner = name.map_or_else(|| format!("job {}", self.spec.id), |name| format!("twin `{name}`"));
        Err(JournalError::Ambiguous(format!(
            "{owner} has {} runs. Choose one with --run, such as {}",
            runs.len(),
            self.format_run_names(&runs)
        )))
    }

    /// The started runs that `name` refers to, or all of them without a name. The list is never empty.
    pub fn select_runs(&self, name: Option<&str>) -> Result<Vec<RunId>, JournalError> {
        let mut runs: Vec<RunId> = self.state.runs.keys().copied().collect();
        if runs.is_empty() {
            return Err(JournalError::NotFound(format!("job {} has no runs yet", self.spec.id)));
        }
        let Some(name) = name else { return Ok(runs) };
        match self.resolve_name(name)? {
            RunSelector::Run(run) => runs = vec![run],
            RunSelector::Twin(twin) => runs.retain(|&run| self.spec.get_coordinates(run).twin == twin),
        }
        if runs.is_empty() {
            return Err(JournalError::NotFound(format!("no run of `{name}` has started in job {}", self.spec.id)));
        }
        Ok(runs)
    }

    /// The name that selects `run` on the command line: its own, with `run:` in front if a twin has that name too.
    pub fn format_run_argument(&self, run: RunId) -> String {
        let name = self.spec.format_run_name(run);
        if self.spec.twins.find_twin(&name).is_some() { format!("{RUN_PREFIX}{name}") } else { name }
    }

    fn format_run_names(&self, runs: &[RunId]) -> String {
        let names: Vec<String> = runs.iter().take(MAX_LISTED_RUNS).map(|&run| self.format_run_argument(run)).collect();
        names.join(", ")
    }

    fn rank_run(&self, run: RunId) -> Result<RunRank, JournalError> {
        let Some(end) = self.read_run_end(run)? else { return Ok(RunRank::default()) };
        let recorded = self.read_run_scores(run)?.unwrap_or_default();
        let to_gain = |score: &Score| recorded.scores.get(&score.name).map(|value| value * score.better.to_sign());
        let mut gains = self.spec.twins.scores.iter().map(to_gain);
        Ok(RunRank {
            is_finished: true,
            has_unchanged_score_files: recorded.changed_score_files.is_empty(),
            primary_score: gains.next().flatten(),
            has_not_failed: end.status != RunStatus::Fail,
            other_scores: gains.collect(),
        })
    }
}
