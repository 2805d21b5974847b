//! The facts about a run, other than its scores, from which caveats are derived.

use std::collections::{BTreeMap, BTreeSet};

use forkcast_core::Omission;

use super::Observation;

/// What happened in one run that may make its score or cost misleading.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunConditions {
    /// The run's status is `fail`.
    pub has_failed: bool,
    /// Infrastructure ended the run, so its cost says nothing about the twin.
    pub is_void: bool,
    /// The limit that ended the run, if any.
    pub cutoff: Option<Cutoff>,
    /// A model invented at least one tool result.
    pub has_invented_results: bool,
    /// The environment's state may not be the one that the conversation implies.
    pub has_environment_mismatch: bool,
    /// The run's own call caused an internal error in the environment.
    pub has_environment_error: bool,
    /// The scores whose value was final before the run received any tool result.
    pub scores_fixed_before_invention: Vec<String>,
    /// How a program's setup differed from the user's own, as by a connection that the sandbox denied.
    pub setup_differences: Vec<String>,
    /// What the history before the fork point lacks.
    pub history_loss: Option<HistoryLoss>,
    /// The images and settings that a model under test was not sent.
    pub omissions: BTreeSet<Omission>,
    /// By score name: the files that the run changed and the score's command runs.
    pub changed_score_files: BTreeMap<String, Vec<String>>,
    /// The scores that have the worst value because their command reached its timeout.
    pub timed_out_scores: Vec<String>,
}

/// A limit that ends a run early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cutoff {
    /// The conversation reached `max_exchanges`.
    MaxExchanges,
    /// The run reached a run or node cap.
    Budget,
    /// A node or command reached its timeout, even if the run went on.
    Timeout,
}

impl Cutoff {
    /// Whether this limit ended `run` and not `partner`, which had the chance to reach it.
    pub(super) fn is_exclusive_to(self, run: &Observation, partner: &Observation) -> bool {
        let partner = &partner.conditions;
        let is_comparable = match self {
            // With a low limit, every conversation that does not fail reaches it.
            Self::MaxExchanges => partner.cutoff.is_none() && !partner.has_failed,
            Self::Budget | Self::Timeout => partner.cutoff != Some(self),
        };
        run.conditions.cutoff == Some(self) && is_comparable && !run.conditions.is_void && !partner.is_void
    }
}

/// Why a live conversation's history lacks messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryLoss {
    /// Its first messages expired before it forked.
    Expiry,
    /// One of its entries was malformed.
    MalformedEntry,
    /// A malformed entry that names no conversation arrived while it was in progress.
    Possible,
}
