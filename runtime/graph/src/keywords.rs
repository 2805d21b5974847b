//! Enum settings whose value is one of a fixed set of keywords.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{given}` is not one of {}", allowed.join(", "))]
pub struct UnknownKeywordError {
    pub given: String,
    pub allowed: &'static [&'static str],
}

/// Defines an enum and its serde, `FromStr` and `Display` implementations from one list of keywords.
macro_rules! keyword_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident = $word:literal $(| $alias:literal)*),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            $($(#[$meta])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl FromStr for $name {
            type Err = UnknownKeywordError;

            fn from_str(word: &str) -> Result<Self, UnknownKeywordError> {
                match word.trim().to_ascii_lowercase().replace('-', "_").as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err(UnknownKeywordError { given: word.into(), allowed: &[$($word),+] }),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

keyword_enum! {
    /// Whether feedback edges carry messages.
    Mode { #[default] Constrained = "constrained", FreeFlow = "free_flow" }
}

keyword_enum! {
    /// How much of a run's history a model node is given.
    Fidelity {
        Full = "full",
        Truncate = "truncate" | "none",
        #[default]
        Compact = "compact",
        SummaryLow = "summary:low",
        SummaryMedium = "summary:medium" | "summary",
        SummaryHigh = "summary:high",
    }
}

keyword_enum! {
    JoinPolicy { #[default] WaitAll = "wait_all", FirstSuccess = "first_success" }
}

keyword_enum! {
    /// How a failed branch affects its fan-out.
    ErrorPolicy { #[default] Continue = "continue", FailFast = "fail_fast", Ignore = "ignore" }
}

keyword_enum! {
    /// What happens to the run after a failure that no edge or retry target handles.
    OnFailure { #[default] Fail = "fail", Continue = "continue" }
}

keyword_enum! {
    CriticInputScope { #[default] Both = "both", Draft = "draft", Source = "source" }
}

keyword_enum! {
    /// The result of a feedback loop whose budget is exhausted.
    OnExhaustion { #[default] LastRound = "last_round", Invalid = "invalid" }
}
