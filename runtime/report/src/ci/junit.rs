//! JUnit XML: one test case for the job's status, and one for each check of the gate. Without a gate, one for each
//! comparison.

use forkcast_analysis::{Comparison, Verdict};
use forkcast_journal::{JobStatus, JournalError};

use super::CiReport;

struct TestCase {
    class_name: String,
    name: String,
    outcome: TestOutcome,
    output: String,
}

enum TestOutcome {
    Passed,
    Failed(String),
    Error(String),
    Skipped(String),
}

impl CiReport<'_> {
    /// Renders one test suite, which has a failure or an error if the gate fails.
    pub fn render_junit(&self) -> Result<String, JournalError> {
        let cases = self.list_test_cases()?;
        let count_cases =
            |is_match: fn(&TestOutcome) -> bool| cases.iter().filter(|case| is_match(&case.outcome)).count();
        let attributes = format!(
            r#"name="forkcast: {}" tests="{}" failures="{}" errors="{}" time="{:.3}""#,
            self.escape_xml(&self.result.name),
            cases.len(),
            count_cases(|outcome| matches!(outcome, TestOutcome::Failed(_))),
            count_cases(|outcome| matches!(outcome, TestOutcome::Error(_))),
            self.result.usage.working_ms as f64 / 1000.0
        );
        let skipped_count = count_cases(|outcome| matches!(outcome, TestOutcome::Skipped(_)));
        let mut xml = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {attributes}>\n  <testsuite {attributes} \
             skipped=\"{skipped_count}\">\n"
        );
        for case in &cases {
            let (class_name, name) = (self.escape_xml(&case.class_name), self.escape_xml(&case.name));
            xml += &format!("    <testcase classname=\"{class_name}\" name=\"{name}\">\n");
            let element = match &case.outcome {
                TestOutcome::Passed => None,
                TestOutcome::Failed(message) => Some(("failure", message)),
                TestOutcome::Error(message) => Some(("error", message)),
                TestOutcome::Skipped(message) => Some(("skipped", message)),
            };
            if let Some((tag, message)) = element {
                xml += &format!("      <{tag} message=\"{}\"/>\n", self.escape_xml(message));
            }
            if !case.output.is_empty() {
                xml += &format!("      <system-out>{}</system-out>\n", self.escape_xml(&case.output));
            }
            xml += "    </testcase>\n";
        }
        Ok(xml + "  </testsuite>\n</testsuites>\n")
    }

    fn list_test_cases(&self) -> Result<Vec<TestCase>, JournalError> {
        let result = self.result;
        let mut cases = vec![TestCase {
            class_name: "forkcast".into(),
            name: "the job succeeded".into(),
            outcome: match result.status {
                JobStatus::Success | JobStatus::PartialSuccess => TestOutcome::Passed,
                status => TestOutcome::Error(format!("job {} has the status {status}", result.job)),
            },
            output: result.notes.clone(),
        }];
        for check in &self.checks {
            let row = result.comparison.iter().find(|row| row.twin == check.twin && row.score == check.score);
            cases.push(TestCase {
                class_name: check.twin.clone(),
                name: format!("{}: {}", check.score, check.flag),
                outcome: check.failure.clone().map_or(TestOutcome::Passed, TestOutcome::Failed),
                output: row.map(|row| self.describe_comparison(row)).transpose()?.unwrap_or_default(),
            });
        }
        for row in result.comparison.iter().filter(|_| self.checks.is_empty()) {
            cases.push(TestCase {
                class_name: row.twin.clone(),
                name: format!("{}: against {}", row.score, row.control),
                outcome: match row.verdict {
                    Verdict::Better | Verdict::NoWorse => TestOutcome::Passed,
                    Verdict::Worse => TestOutcome::Failed(row.format_sentence()),
                    Verdict::Undecided => TestOutcome::Skipped(row.format_sentence()),
                },
                output: self.describe_comparison(row)?,
            });
        }
        Ok(cases)
    }

    fn describe_comparison(&self, row: &Comparison) -> Result<String, JournalError> {
        let mut text = row.format_sentence();
        for example in self.find_regressions(row)?.examples {
            text += &format!("\n\nworse than {} in case {}", row.control, example.run.case);
            for (label, excerpt) in self.list_excerpts(&example) {
                text += &format!("\n{label}: {excerpt}");
            }
        }
        Ok(text)
    }

    /// Returns `text` redacted and escaped for an attribute or an element. XML 1.0 cannot hold most control characters.
    fn escape_xml(&self, text: &str) -> String {
        let mut escaped = String::new();
        for character in self.secrets.redact_shared_text(text).chars() {
            match character {
                '&' | '<' | '>' | '"' | '\t' | '\n' | '\r' => escaped += &format!("&#{};", u32::from(character)),
                '\0'..' ' | '\u{FFFE}' | '\u{FFFF}' => escaped.push(char::REPLACEMENT_CHARACTER),
                _ => escaped.push(character),
            }
        }
        escaped
    }
}
