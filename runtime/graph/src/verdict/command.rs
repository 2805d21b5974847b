//! Extracts a score or an approval from a command's exit status and output.

use std::{borrow::Cow, sync::LazyLock};

use forkcast_analysis::{OutputScore, ScoreDirection, fold_text};
use forkcast_core::{find_truncated_tail, strip_bom};
use regex::Regex;
use serde_json::Value;

use super::{
    answer::{AnswerStatement, ParsedAnswer, resolve_statements},
    compile_regex,
    error::{AnswerError, CommandScoreError, take_excerpt},
    json::{JsonObjectMatch, find_objects, mask_objects},
    log_line::{self, METRIC_NAMES},
    number::{Quantity, parse_boolean},
    questions::read_approval,
    test_summary::{is_failure_summary, is_summary},
};

static ANSI_ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|\(B)"));
static METRIC_LABEL: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(&format!(r"^((final|overall|total|mean|average|test|f1)[ _-])?({METRIC_NAMES})$")));
/// JSON keys whose value is good when it is zero or false.
static PROBLEM_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(^|_)(errors?|failed|failures?|warnings?|wrong|mismatch(es)?|returncode)(_|$)|",
        r"^((num|n|has)_)?(violations?|issues|problems|mistakes|hallucinat(ed|ions?))(_count)?$"
    ))
});
static CRASH_REPORT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)^Traceback \(most recent|panicked at|^panic: |^\w*(Error|Exception)\b"));

/// How a command's output is interpreted, inferred from its command line.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CommandKind {
    /// It ends with a test runner, so numbers that the tests print are not scores.
    TestRunner,
    /// It only selects lines of its input, such as `grep Paris`, so numbers within sentences are not scores.
    Filter,
    #[default]
    Other,
}

/// The output of a command that ran to completion.
#[derive(Clone, Copy, Debug)]
pub struct CapturedOutput<'a> {
    pub kind: CommandKind,
    /// Whether the exit status was 0.
    pub succeeded: bool,
    pub stdout: &'a str,
    pub stderr: &'a str,
}

/// The settings of the score that a command measures.
#[derive(Clone, Copy, Debug)]
pub struct ScoreScale<'a> {
    /// The command may use it as a label or a JSON key.
    pub name: &'a str,
    pub range: [f64; 2],
    pub better: ScoreDirection,
}

/// `text` without terminal colour and cursor sequences.
pub fn strip_ansi(text: &str) -> Cow<'_, str> {
    ANSI_ESCAPE.replace_all(text, "")
}

/// Reads a command's score, which is always within `scale.range`. The error says why the output gives none.
pub fn read_command_score(output: CapturedOutput, scale: ScoreScale) -> Result<OutputScore, CommandScoreError> {
    let (stdout, stderr) = (normalize_output(output.stdout), normalize_output(output.stderr));
    let worst = to_score(scale.better.select_worst_value(scale.range));
    let has_summary = split_lines(&stdout).chain(split_lines(&stderr)).any(is_summary);
    let is_test_run = output.kind == CommandKind::TestRunner && has_summary;
    let final_answer = if is_test_run { None } else { read_final_answer(&stdout, scale) };

    if !output.succeeded {
        // A script may report a score and fail below a threshold, but a number before a crash is only progress.
        return match final_answer.filter(|_| !CRASH_REPORT.is_match(&stderr)) {
            Some(Ok(score)) if scale.better == ScoreDirection::Higher && score.value == scale.range[1] => {
                Err(CommandScoreError::FailedWithBestValue { value: score.value })
            }
            Some(Ok(score)) => Ok(score),
            _ => Ok(worst),
        };
    }
    if let Some(answer) = final_answer {
        return answer.map_err(CommandScoreError::Unreadable);
    }
    if !is_test_run && find_truncated_tail(&stdout).is_some() {
        return Err(CommandScoreError::Unreadable(AnswerError::TruncatedOutput));
    }
    if !is_test_run {
        // What precedes a test runner's summary was printed by the tests.
        let summary = split_lines(&stdout).rfind(|line| is_summary(line));
        let rest = summary.and_then(|line| stdout.rsplit_once(line)).map_or(&*stdout, |(_, rest)| rest);
        match resolve_statements(&find_statements(rest, scale), |left, right| left.value == right.value) {
            ParsedAnswer::Answer(score) => return Ok(score),
            ParsedAnswer::Invalid(problem) => return Err(CommandScoreError::Unreadable(problem)),
            ParsedAnswer::Missing => {}
        }
    }
    if !is_test_run && find_truncated_tail(&stderr).is_some() {
        return Err(CommandScoreError::Unreadable(AnswerError::TruncatedOutput));
    }
    if let Some(line) = split_lines(&stdout).chain(split_lines(&stderr)).find(|line| is_failure_summary(line)) {
        return Err(CommandScoreError::SucceededWithFailures { line: line.into() });
    }
    if has_summary
        && !is_test_run
        && let Some(line) = split_lines(&stdout).find(|line| is_named_score(line, scale))
    {
        return Err(CommandScoreError::Unreadable(AnswerError::ScoreBesideTests { line: line.into() }));
    }
    if !has_summary && output.kind != CommandKind::Filter {
        let last_line = split_lines(&stdout).rfind(|line| !log_line::is_completion_notice(line)).unwrap_or_default();
        if log_line::is_failure_verdict(last_line) {
            return Ok(worst);
        }
        if let Some(line) = find_ambiguous_line(&stdout, &stderr, last_line, scale) {
            return Err(CommandScoreError::Unreadable(AnswerError::AmbiguousLine { line: line.into() }));
        }
    }
    match scale.better {
        ScoreDirection::Higher => Ok(to_score(scale.range[1])),
        ScoreDirection::Lower => Err(CommandScoreError::MissingNumber),
    }
}

/// Finds a line that keeps an exit status of 0 from being the score.
fn find_ambiguous_line<'a>(stdout: &'a str, stderr: &'a str, last_line: &'a str, scale: ScoreScale) -> Option<&'a str> {
    let failed_test = split_lines(stdout).find(|line| log_line::is_failed_test(line));
    if failed_test.is_some() || log_line::is_success_verdict(last_line) {
        return failed_test;
    }
    // In a pipeline, a program that crashed leaves only its message, and the last program's exit status.
    let is_answer_or_crash = |line: &&str| {
        Quantity::parse_text(line).is_some() || log_line::is_failure_verdict(line) || log_line::is_error_message(line)
    };
    split_lines(stdout)
        .rfind(|line| log_line::may_contain_score(line))
        .or(log_line::may_report_failure(last_line).then_some(last_line))
        .or_else(|| split_lines(stderr).find(|line| split_metric(line, scale).is_some()))
        .or_else(|| split_lines(stderr).next_back().filter(|line| stdout.is_empty() && is_answer_or_crash(line)))
}

/// Whether a command critic approves of `draft`: it succeeded, and its output does not say otherwise.
pub fn read_command_approval(output: CapturedOutput, draft: &str) -> bool {
    let (stdout, stderr) = (normalize_output(output.stdout), normalize_output(output.stderr));
    let mut lines = split_lines(&stdout).chain(split_lines(&stderr));
    let has_failed_tests = lines.any(|line| is_failure_summary(line) && !draft.contains(line));
    let has_objection =
        matches!(read_approval(&stdout, draft), ParsedAnswer::Answer(approval) if !approval.is_satisfied);
    output.succeeded && !has_failed_tests && !has_objection
}

fn normalize_output(text: &str) -> String {
    strip_ansi(strip_bom(text)).replace('\r', "\n").trim_end().into()
}

fn split_lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

fn to_score(value: f64) -> OutputScore {
    OutputScore { value, measures: Vec::new() }
}

/// Reads a value or a JSON object that ends the output. It takes precedence over everything before it.
fn read_final_answer(stdout: &str, scale: ScoreScale) -> Option<Result<OutputScore, AnswerError>> {
    // The line after a truncation marker may have lost its start.
    let tail = find_truncated_tail(stdout).map(str::trim_start);
    let stdout = match tail {
        Some(tail) => &tail[tail.find('\n')?..],
        None => stdout,
    };
    let last_line = split_lines(stdout).next_back()?;
    if !last_line.ends_with('}') {
        return read_bare_value(last_line, scale).map(|value| value.map(to_score));
    }
    if tail.is_some() && !stdout.contains("\n{") {
        return None;
    }
    // Starting at the object's own line keeps an unbalanced quote in earlier output from hiding it.
    let text = if last_line.starts_with('{') { last_line } else { &stdout[stdout.rfind("\n{").unwrap_or(0)..] };
    let objects = find_objects(text);
    let object = objects.iter().rfind(|object| object.members.is_none()).or(objects.last())?;
    read_object(text, object, scale)
}

fn read_bare_value(line: &str, scale: ScoreScale) -> Option<Result<f64, AnswerError>> {
    if line.starts_with('[') {
        return None;
    }
    let parse_as_boolean = || parse_boolean(line).map(|is_true| Ok(scale.range[usize::from(is_true)]));
    Quantity::parse_text(line).map(|quantity| quantity.to_score(scale.range)).or_else(parse_as_boolean)
}

/// An object's value is its `score` member, the member named after the score, its only metric, or its only number.
fn read_object(text: &str, object: &JsonObjectMatch, scale: ScoreScale) -> Option<Result<OutputScore, AnswerError>> {
    let Some(members) = &object.members else {
        let opens_with_key = text[object.span.start + 1..].trim_start().starts_with(['"', '\'']);
        return opens_with_key.then_some(Err(AnswerError::InvalidJson));
    };
    let to_number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    let measures: Vec<_> = members.iter().filter_map(|(key, value)| Some((key.clone(), to_number(value)?))).collect();
    let find_members = |is_match: &dyn Fn(&str, &Value) -> bool| {
        let found: Vec<_> = members.iter().filter(|(key, value)| is_match(&fold_text(key), value)).collect();
        (!found.is_empty()).then_some(found)
    };
    let is_candidate = |key: &str, value: &Value| {
        let is_number = to_number(value).is_some() || (!value.is_object() && METRIC_LABEL.is_match(key));
        is_number && !log_line::is_diagnostic_label(key)
    };
    let named_candidates = find_members(&|key, _| key == "score")
        .or_else(|| find_members(&|key, _| key == fold_text(scale.name)))
        .or_else(|| find_members(&|key, value| value.is_number() && key != "result" && METRIC_LABEL.is_match(key)));
    let is_named = named_candidates.is_some();
    let candidates = named_candidates.or_else(|| find_members(&is_candidate));
    let Some(candidates) = candidates else {
        let reports_problem = |(key, value): &(String, Value)| {
            let Some(text) = value.as_str() else { return false };
            log_line::is_failure_verdict(text)
                || text.eq_ignore_ascii_case("false")
                || (key == "error" && !text.is_empty())
        };
        return members.iter().any(reports_problem).then_some(Err(AnswerError::FailureWithoutScore));
    };
    let (key, value) = candidates[0];
    if let Some((other_key, _)) = candidates.iter().find(|candidate| **candidate != candidates[0]) {
        return Some(Err(AnswerError::ConflictingScoreKeys { key: key.clone(), other_key: other_key.clone() }));
    }
    if scale.better == ScoreDirection::Higher
        && fold_text(key) != fold_text(scale.name)
        && PROBLEM_LABEL.is_match(&fold_text(key))
    {
        return Some(Err(AnswerError::LowerIsBetterKey { key: key.clone() }));
    }
    if let Some(number) = value.as_f64().filter(|_| !is_named)
        && let Some((other_key, _)) = members.iter().find(|(_, other)| is_conflicting_verdict(other, number, scale))
    {
        return Some(Err(AnswerError::ConflictingScoreKeys { key: key.clone(), other_key: other_key.clone() }));
    }
    let value = value.as_str().map_or_else(|| value.to_string(), String::from);
    Some(read_labelled_value(&value, scale).map(|value| OutputScore { value, measures }))
}

/// Whether `member` is a verdict such as `"fail"` that disagrees with `number` as the score.
fn is_conflicting_verdict(member: &Value, number: f64, scale: ScoreScale) -> bool {
    let Some(text) = member.as_str().map(fold_text) else { return false };
    let is_worst = number == scale.better.select_worst_value(scale.range);
    let is_best = number == scale.better.select_worst_value([scale.range[1], scale.range[0]]);
    // A count of problems can be anywhere in its range under either verdict.
    let is_problem_count = scale.better == ScoreDirection::Lower;
    if log_line::is_failure_verdict(&text) || ["error", "rejected", "invalid"].contains(&text.as_str()) {
        return if is_problem_count { is_best } else { !is_worst };
    }
    match text.as_str() {
        "pass" | "passed" | "correct" | "accepted" if !is_problem_count => !is_best,
        // The last three may only say that the checker ran.
        "pass" | "passed" | "correct" | "accepted" | "ok" | "success" | "succeeded" => is_worst,
        _ => false,
    }
}

fn read_labelled_value(text: &str, scale: ScoreScale) -> Result<f64, AnswerError> {
    // `0.75 (3/4)` repeats its value in parentheses.
    let value = text.split_once(" (").filter(|_| text.ends_with(')')).map_or(text, |(value, _)| value);
    read_bare_value(text, scale)
        .or_else(|| read_bare_value(value, scale))
        .unwrap_or_else(|| Err(AnswerError::NotFiniteNumber { excerpt: take_excerpt(text) }))
}

/// Splits `accuracy: 0.12` into its label and value, if the label names the score or a common metric.
fn split_metric<'a>(line: &'a str, scale: ScoreScale) -> Option<(String, &'a str)> {
    let (label, value) = log_line::split_label(line)?;
    let is_value = value.contains(char::is_numeric) || parse_boolean(value).is_some();
    (is_value && (label == fold_text(scale.name) || METRIC_LABEL.is_match(&label))).then_some((label, value))
}

/// Whether `line` has a value whose label is `score` or the score's name.
fn is_named_score(line: &str, scale: ScoreScale) -> bool {
    let is_name = |label: &str| ["score", "final score"].contains(&label) || label == fold_text(scale.name);
    !is_summary(line) && split_metric(line, scale).is_some_and(|(label, _)| is_name(&label))
}

/// Finds the scores in output that does not end with a bare one. A line labelled `score`, or with the score's name,
/// takes precedence over other numbers.
fn find_statements(stdout: &str, scale: ScoreScale) -> Vec<AnswerStatement<OutputScore>> {
    let objects = find_objects(stdout);
    let mut named = Vec::new();
    let mut others = Vec::new();
    for object in objects.iter().filter(|object| object.members.is_some()) {
        others.extend(read_object(stdout, object, scale));
    }
    let text = mask_objects(stdout, &objects);
    for line in split_lines(&text) {
        match split_metric(line, scale) {
            Some((_, value)) => {
                let values = if is_named_score(line, scale) { &mut named } else { &mut others };
                values.push(read_labelled_value(value, scale).map(to_score));
            }
            None => others.extend(read_bare_value(line, scale).map(|value| value.map(to_score))),
        }
    }
    if !others.is_empty()
        && let Some(line) = split_lines(&text).find(|line| {
            let is_read = split_metric(line, scale).is_some() || read_bare_value(line, scale).is_some();
            log_line::is_error_message(line)
                || log_line::is_failure_verdict(line)
                || (!is_read && log_line::may_contain_score(line))
        })
    {
        others.push(Err(AnswerError::ConflictingLine { line: line.into() }));
    }
    let values = if named.is_empty() { others } else { named };
    values.into_iter().map(|value| AnswerStatement { value, is_asserted: true }).collect()
}
