//! Classifies a line of a command's output that is neither a score nor a test runner's summary.

use std::sync::LazyLock;

use forkcast_analysis::fold_text;
use regex::Regex;

use super::compile_regex;

/// Labels that name a score, as alternatives of a regular expression.
pub const METRIC_NAMES: &str = "score|accuracy|acc|f1|precision|recall|similarity|reward|grade|rating|result|bleu|\
    rouge|auc|pass[ _]rate|loss|wer|mse|rmse|mae";

/// Labels of numbers that are never a score.
static DIAGNOSTIC_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let words = "time|elapsed|duration|took|seed|pid|port|version|snapshots|exit";
    compile_regex(&format!(r"(^|[ _])(({words})([ _]|$)|line( \d+)?$)"))
});
static LABELLED_VALUE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^[^\w{]*(\w[\w @-]{0,39}?)\W{0,2}[:=：]\s*(.+)$"));
/// Durations, sizes, versions, times of day, dates, progress indicators, exit statuses and zero counts of problems.
static DIAGNOSTIC_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?i)[0-9][0-9.,]* ?(ns|µs|ms|s|secs?|seconds?|min|minutes?|[kmg]i?b)\b|\d+(\.\d+){2,}|^1\.\.\d+$|",
        r"(\bv|version |python ?|node |seed |exit )\d[\d.]*|\d+:\d\d[\d:.,]*|\d+/\d+/\d+|\[ *\d+(%| ?/ ?\d+)\]|",
        r"\b(errors?|warnings?|failures?|failed|issues?|problems?) ?[:=] ?0\b[^.,]?"
    ))
});
static POSSIBLE_SCORE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        // A decimal, a fraction or a percentage.
        r"\d[.,]\d|(^|[\s:=])\.\d|\de-\d|\d ?(/|out of|of) ?\d|\d ?%",
        &format!(r"\b({METRIC_NAMES}|scored)\b\W*(is |of |was )?(\d|nan|none|null|n/a|inf)"),
        // A count of correct answers or points.
        r"\d (correct|right|points?|stars?|passed (out )?of)\b|\bcorrect\W+\d",
        // An integer after a label, as a Python value such as `tensor(0.)` or `(0, 10)`, or as `wc` prints it.
        r"[:=：]\s*-?\d+\W*$|^\w+\s+-?\d+$|^([\w.]+\()?\W*\d+(, \d+)*\W*$|^\d+ \S+\.\w+$",
    ];
    compile_regex(&format!("(?i){}", patterns.join("|")))
});
static FRACTION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b([0-9]+) ?(?:/|out of|of) ?([0-9]+)\b|\b100 ?%"));
static FAILURE_VERDICT: LazyLock<Regex> = LazyLock::new(|| {
    let words = "fail|failed|failure|incorrect|wrong|mismatch|not ok";
    compile_regex(&format!(r"(?i)^\W*((result|status|verdict|outcome|tests?|check)\W+)?({words})\W*($|[:,-] *[^\d\s])"))
});
static SUCCESS_VERDICT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^\W*(PASS(ED)?\b[^\d]{0,2}($|[^\d\s])|(?i:all( \w+){0,2} passed)\W*$)"));
static FAILURE_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?i)\b(fail|failed|incorrect|wrong|mismatch|invalid|no match|not ok)\b|[❌✗✘]|",
        r"\b[1-9]\d* (errors?|failures?)\b|",
        r"\b(did|does|do)( not|n't) (pass|match)\b|\bnot equal\b|\bdiffers from\b| differ$|\blimit exceeded\W*$|",
        r"^\W*((result|status|verdict)\W+)?(rejected|bad|ko|not found|segmentation fault)\W*$|",
        r"^[\[(](true, )*false\b|",
        r"(\b(pass(ed)?|ok|correct|valid|match(es)?|success)\W*[:=]\W*(false|no)|^np\.false_)\W*$"
    ))
});
/// A failure word that is counted as zero or negated: `0 failed`, `fail: 0`, `no tests failed`.
static ABSENT_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "fail|failed|incorrect|wrong|mismatch|invalid";
    compile_regex(&format!(r"(?i)\b(0|no|none|nothing|not|expected)( \w+)? ({words})\b|\b({words})\W+(0|false|none)\b"))
});
/// The line of one test that passed, whose name may have a failure word.
static PASSED_TEST: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^[✓✔✅]|^ok \d|(\.\.\.|:) (ok|OK|PASS(ED)?)$"));
static FAILED_TEST: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"^\W*FAIL(ED)?\b|^[1-9]\d* failed\b|^[❌✗✘]|(:|\.\.\.) *FAIL(ED)?$|",
        r"(?i:^(test|case|check).*(:|\.\.\.| -) *(fail|failed|wrong|incorrect)\W*$)"
    ))
});
static ERROR_MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?i)^([\w.]*(error|exception)(:\s*[^\d\s]|$)|([-+]?(nan|inf|infinity)|null|none|undefined|n/a)$)|",
        r": (command )?not found$|: no module named |no such file or directory$"
    ))
});
static COMPLETION_NOTICE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)^\W*(done|finished|complete|completed)\b"));

/// Splits `accuracy: 0.12` into its label, in lower case, and its value.
pub fn split_label(line: &str) -> Option<(String, &str)> {
    let captures = LABELLED_VALUE.captures(line)?;
    Some((fold_text(&captures[1]), captures.get(2)?.as_str()))
}

/// Whether the lower-case `label` names a duration, a version or the like.
pub fn is_diagnostic_label(label: &str) -> bool {
    DIAGNOSTIC_LABEL.is_match(label)
}

/// Whether `line` is a verdict such as `FAIL` or `Result: incorrect`.
pub fn is_failure_verdict(line: &str) -> bool {
    FAILURE_VERDICT.is_match(line)
}

/// Whether `line` is a verdict such as `PASS: the total is 19.90`, with no metric and no failure.
pub fn is_success_verdict(line: &str) -> bool {
    let names_metric =
        || METRIC_NAMES.split('|').any(|name| fold_text(line).split([' ', ':', '=']).any(|word| word == name));
    SUCCESS_VERDICT.is_match(line) && !may_report_failure(line) && !names_metric()
}

/// Whether `line` is an exception, the shell's message for a missing program, or a missing value such as `nan`.
pub fn is_error_message(line: &str) -> bool {
    ERROR_MESSAGE.is_match(line)
}

/// Whether `line` may say that the check failed, which an exit status of 0 must not override.
pub fn may_report_failure(line: &str) -> bool {
    let has_failure_phrase = || FAILURE_PHRASE.is_match(&ABSENT_FAILURE.replace_all(line, ""));
    is_error_message(line) || (!PASSED_TEST.is_match(line) && has_failure_phrase())
}

/// Whether `line` reports a failed test, such as `FAIL test_total`.
pub fn is_failed_test(line: &str) -> bool {
    FAILED_TEST.is_match(line) && may_report_failure(line)
}

/// Whether `line` only says that the command has ended, such as `Done in 1.5s`.
pub fn is_completion_notice(line: &str) -> bool {
    COMPLETION_NOTICE.is_match(line) && !may_report_failure(line)
}

/// Whether `line` has a number that could be a score below the best, which the exit status must not override.
pub fn may_contain_score(line: &str) -> bool {
    if split_label(line).is_some_and(|(label, _)| is_diagnostic_label(&label)) {
        return false;
    }
    let line = DIAGNOSTIC_NUMBER.replace_all(line, " ");
    let line = FRACTION.replace_all(&line, |captures: &regex::Captures| {
        let is_complete = captures.get(1).map(|part| part.as_str()) == captures.get(2).map(|part| part.as_str());
        if is_complete { String::new() } else { captures[0].to_owned() }
    });
    POSSIBLE_SCORE.is_match(&line)
}
