//! The text that a score reads, and its comparison with a case's `expected`.

use forkcast_analysis::{AnswerMatch, match_contained_answer, match_whole_answer};
use forkcast_config::{Score, ScoreFieldError, ScoreKind};
use forkcast_core::Text;
use forkcast_services::EffectError;

/// Returns the part of `output` that `score` reads. The inner error gives the score its worst value, and the outer one
/// leaves it unscored.
pub(super) fn select_scored_text(
    score: &Score,
    output: &Text,
    expected: Option<&str>,
) -> Result<Result<Text, ScoreFieldError>, EffectError> {
    let is_bare_answer = || {
        let expected = expected.map(|expected| score.select_expected_text(expected, output));
        expected.is_some_and(|expected| match_whole_answer(output, &expected) != AnswerMatch::Different)
    };
    match score.select_scored_text(output) {
        Err(error @ ScoreFieldError::Ambiguous { .. }) => Err(EffectError::Failed(error.to_string().into())),
        Err(ScoreFieldError::NotJson) if is_bare_answer() => {
            Err(EffectError::Failed("the output is the expected value itself, and not JSON with that `field`".into()))
        }
        selection => Ok(selection),
    }
}

/// Whether `output` satisfies `score`, which is `equals` or `contains`. Fails if that depends on how a notation is read.
pub(super) fn is_expected_answer(score: &Score, output: &str, expected: &str) -> Result<bool, EffectError> {
    let is_contains = score.kind == ScoreKind::Contains;
    if is_contains && expected.trim().is_empty() {
        return Err(EffectError::Failed("the case's `expected` is blank".into()));
    }
    let cause = match if is_contains {
        match_contained_answer(output, expected)
    } else {
        match_whole_answer(output, expected)
    } {
        AnswerMatch::Same => return Ok(true),
        AnswerMatch::Different => return Ok(false),
        AnswerMatch::InDigitGroups => {
            "`expected` is one group of a number such as `5 100`, which may also be two numbers"
        }
        AnswerMatch::OnlyMentioned => {
            "the output has `expected` only after a negation or as the number of a step. Ask for the answer alone, or \
             use a judge"
        }
        AnswerMatch::OtherNotation => {
            "the output may be `expected` in another notation. Ask for one format in the prompt, or list every accepted \
             answer in `expected`"
        }
    };
    Err(EffectError::Failed(cause.into()))
}
