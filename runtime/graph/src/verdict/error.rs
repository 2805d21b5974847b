//! The reasons why a text yields no answer.
//!
//! Models read these messages in retry prompts, and journals store them. Rewording one changes request digests, so
//! recorded jobs would no longer replay.

use forkcast_core::Text;

/// Why a model's reply or a command's output is not one usable answer. "It" in a message is that text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AnswerError {
    // Any answer.
    #[error("it has two different answers")]
    ConflictingAnswers,
    #[error("its only answer is a quotation or an example")]
    OnlyMentioned,
    #[error("its JSON is invalid or incomplete")]
    IncompleteJson,

    // A score, an approval or a name.
    #[error("{number} out of {denominator} is not on the range [{lowest}, {highest}]")]
    DenominatorMismatch { number: f64, denominator: f64, lowest: f64, highest: f64 },
    #[error("{value} is outside the range [{lowest}, {highest}]")]
    OutOfRange { value: f64, lowest: f64, highest: f64 },
    #[error("its scale ends at {stated_highest}, and the range at {highest}")]
    ScaleMismatch { stated_highest: String, highest: f64 },
    #[error("its yes or no is qualified")]
    QualifiedYesNo,
    #[error("`{excerpt}` is not a score")]
    NotScore { excerpt: String },
    #[error("`{excerpt}` is not one number")]
    NotNumber { excerpt: String },
    #[error("`{excerpt}` is not true or false")]
    NotBoolean { excerpt: String },
    #[error("its approval may cover only one point of the review")]
    PartialApproval,
    #[error("`{excerpt}` is not one of the names")]
    UnknownName { excerpt: String },

    // A node's outcome.
    #[error("the verdict is not valid JSON")]
    InvalidVerdictJson,
    /// [`Self::InvalidVerdictJson`] as jobs whose `wording` is 1 report it.
    #[error("the verdict is not valid JSON: {cause}")]
    InvalidVerdictJsonV1 { cause: String },
    #[error("the verdict is not a JSON object: {cause}")]
    VerdictNotObject { cause: String },
    #[error("\"{key}\" has two different values")]
    ConflictingValues { key: &'static str },
    #[error("the verdict has no \"status\"")]
    MissingStatus,
    #[error("{excerpt} is not a status")]
    InvalidStatusValue { excerpt: String },
    #[error("`{excerpt}` is not one status")]
    InvalidStatusLine { excerpt: String },
    #[error("`{word}` is neither a status nor the label of an edge")]
    UnknownOutcome { word: Text },
    #[error("\"context_updates\" is not an object")]
    ContextUpdatesNotObject,
    #[error("its `report_outcome` call did not count")]
    RejectedReport,

    // A command's output.
    #[error("its JSON is invalid")]
    InvalidJson,
    #[error("its JSON reports a failure but no `score`")]
    FailureWithoutScore,
    #[error("both `{key}` and `{other_key}` could be the score; name exactly one `score`")]
    ConflictingScoreKeys { key: String, other_key: String },
    #[error("`{key}` is best when it is low; print a `score`, or set `better = \"lower\"`")]
    LowerIsBetterKey { key: String },
    #[error("`{excerpt}` is not one finite number")]
    NotFiniteNumber { excerpt: String },
    /// The output has a score, and `line` casts doubt on it.
    #[error("`{line:.100}` makes it ambiguous")]
    ConflictingLine { line: String },
    /// The output has no score, and `line` casts doubt on the exit status.
    #[error("`{line:.100}` is ambiguous")]
    AmbiguousLine { line: String },
    #[error("both `{line:.100}` and the tests could be the score")]
    ScoreBesideTests { line: String },
    #[error("it is too long, and its middle was not read")]
    TruncatedOutput,
}

impl From<AnswerError> for Text {
    fn from(error: AnswerError) -> Self {
        error.to_string().into()
    }
}

/// Why a command that ran to completion has no score.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CommandScoreError {
    #[error(
        "the command's output holds no readable score: {0}. Print the score alone on the last line, or discard the \
         output to use the exit status"
    )]
    Unreadable(AnswerError),
    #[error("the command failed but printed the best value, {value}")]
    FailedWithBestValue { value: f64 },
    #[error("the command exited with status 0 but reported `{line:.100}`. In a pipeline, use `set -o pipefail`")]
    SucceededWithFailures { line: String },
    /// The score has `better = "lower"`, so an exit status is not enough.
    #[error("the command printed no number, and an exit status cannot say how low it is. Print one last")]
    MissingNumber,
}

/// Returns the first 60 characters of `text`. A reply can yield an error per clause, so none holds the whole text.
pub(super) fn take_excerpt(text: &str) -> String {
    text.chars().take(60).collect()
}
