//! Recognizes the summary lines of test runners: pytest, unittest, cargo, go, jest, vitest, mocha, node, RSpec,
//! Maven, PHPUnit, dotnet, CTest, XCTest and TAP.

use std::sync::LazyLock;

use regex::Regex;

static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    let formats = [
        r"[= ]*[0-9]+ (passed|failed|passing|failing|skipped|xfailed|xpassed|deselected|errors? in\b.*)($|,| in | =| \([0-9.]+m?s?\))",
        r"Ran [0-9]+ tests? (in|across) ",
        r"not ok [0-9]+",
        r"Executed [0-9]+ tests?, with ",
        r"FAILED \((failures|errors)=",
        r"test result: (ok|FAILED)",
        r"Summary \[.*\] +[0-9]+ tests? run",
        r"(ok|FAIL|\?)\s+\S+\s+([0-9.]+s|\(cached\)|\[)",
        r"(Tests|Test Suites|Test Files):?\s+[0-9]+ (passed|failed|skipped)",
        r"[#ℹ] (tests|pass|fail) [0-9]+$",
        r"[0-9]+ (examples?|runs|tests?), [0-9]+ (failures?|assertions)",
        r"(\[\w+\] )?Tests run: [0-9]+",
        r"OK \([0-9]+ tests?",
        r"(Passed|Failed)! +- Failed:",
        r"[0-9]+% tests passed",
    ];
    Regex::new(&format!(r"^(?:{})", formats.join("|"))).expect("the pattern is valid")
});
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^0 passed|^not ok [^#]*$|\b[1-9][0-9]* (tests? )?(failed|failing|failures?|errors?)\b|\bFAIL(ED)?\b|\b(fail|Failures:|Errors:|Failed:) +[1-9]";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether the trimmed `line` is part of a test runner's summary.
pub fn is_summary(line: &str) -> bool {
    SUMMARY.is_match(line)
}

/// Whether the trimmed `line` is a summary that counts a failed test.
pub fn is_failure_summary(line: &str) -> bool {
    is_summary(line) && FAILURE.is_match(line)
}
