//! The conditions that a comparison must meet for exit status 0.

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

/// The values of `--require` and `--min`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirements {
    /// The verdict that every compared twin needs on the primary score.
    pub verdict: Option<RequiredVerdict>,
    /// The means that every twin needs, controls included.
    pub minimums: Vec<ScoreMinimum>,
}

/// The least favourable verdict that passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequiredVerdict {
    Better,
    NoWorse,
}

/// The worst mean of `score` that passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScoreMinimum {
    pub score: Text,
    pub value: f64,
}
