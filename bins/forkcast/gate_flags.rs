//! The flags that turn a comparison into an exit status.

use clap::{Args, ValueEnum};
use forkcast_config::{TwinsFile, suggest_name};
use forkcast_core::ErrorCode;
use forkcast_journal::{RequiredVerdict, Requirements, ScoreMinimum};
use forkcast_report::Gate;

use crate::error::{Result, UsageError};

#[derive(Args, Default)]
pub struct GateFlags {
    /// Exit 1 if a twin is significantly worse than its control
    #[arg(long)]
    fail_if_worse: bool,
    /// Exit 1 unless every twin has this verdict, or a better one, on the primary score
    #[arg(long, value_name = "VERDICT")]
    require: Option<VerdictFlag>,
    /// Exit 1 unless every twin's mean of this score is at least as good; may be repeated
    #[arg(long = "min", value_name = "SCORE=VALUE", value_parser = parse_minimum)]
    minimums: Vec<ScoreMinimum>,
}

#[derive(Clone, Copy, ValueEnum)]
enum VerdictFlag {
    Better,
    #[value(alias = "no_worse")]
    NoWorse,
}

/// A value of `--min` that cannot be checked.
#[derive(Debug, thiserror::Error)]
enum MinimumError {
    #[error("expected SCORE=VALUE with a finite number, such as correct=0.9")]
    Syntax,
    #[error("--min names the score `{score}`, which the job lacks: {hint}")]
    UnknownScore { score: String, hint: String },
    #[error("--min {score}={value} is outside the range of that score, {low} to {high}")]
    OutOfRange { score: String, value: f64, low: f64, high: f64 },
}

impl ErrorCode for MinimumError {
    fn error_code(&self) -> &'static str {
        "invalid_usage"
    }
}

fn parse_minimum(text: &str) -> Result<ScoreMinimum, MinimumError> {
    let (score, value) = text.rsplit_once('=').ok_or(MinimumError::Syntax)?;
    let value = value.trim().parse().ok().filter(|value: &f64| value.is_finite()).ok_or(MinimumError::Syntax)?;
    Ok(ScoreMinimum { score: score.trim().into(), value })
}

/// Checks that `twins` can produce a verdict. Without one, `flag` would have no effect and a CI check on it would
/// always pass.
pub fn require_verdict(flag: &'static str, twins: &TwinsFile) -> Result<(), UsageError> {
    if twins.twins.len() < 2 {
        return Err(UsageError::SingleTwin { flag });
    }
    if twins.scores.is_empty() {
        return Err(UsageError::MissingScore { flag });
    }
    Ok(())
}

impl GateFlags {
    pub fn build_gate(&self) -> Gate {
        let verdict = self.require.map(|flag| match flag {
            VerdictFlag::Better => RequiredVerdict::Better,
            VerdictFlag::NoWorse => RequiredVerdict::NoWorse,
        });
        Gate {
            fail_if_worse: self.fail_if_worse,
            requirements: Requirements { verdict, minimums: self.minimums.clone() },
        }
    }

    /// Checks that each flag can be evaluated for `twins`. One that cannot would always pass or always fail.
    pub fn check_twins(&self, twins: &TwinsFile) -> Result<()> {
        if self.fail_if_worse {
            require_verdict("--fail-if-worse", twins)?;
        }
        if self.require.is_some() {
            require_verdict("--require", twins)?;
        }
        for ScoreMinimum { score, value } in &self.minimums {
            let Some(definition) = twins.scores.iter().find(|definition| definition.name == *score) else {
                let names = Vec::from_iter(twins.scores.iter().map(|definition| &*definition.name));
                let hint = if names.is_empty() { "it has no scores".into() } else { suggest_name(score, &names) };
                return Err(MinimumError::UnknownScore { score: score.to_string(), hint }.into());
            };
            let [low, high] = definition.range;
            if !(low..=high).contains(value) {
                return Err(MinimumError::OutOfRange { score: score.to_string(), value: *value, low, high }.into());
            }
        }
        Ok(())
    }
}
