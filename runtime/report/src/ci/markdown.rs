//! A summary in GitHub Flavored Markdown.

use forkcast_analysis::{Comparison, format_count};
use forkcast_journal::JournalError;

use super::CiReport;
use crate::{
    format::{ScoreFormat, format_cost},
    result::format_run_errors,
};

/// A GitHub comment holds 65,536 characters. Examples that would exceed this length are omitted.
const MAX_SUMMARY_BYTES: usize = 60_000;

impl CiReport<'_> {
    /// Renders the checks, the verdicts, the means and some runs that got worse.
    pub fn render_markdown(&self) -> Result<String, JournalError> {
        let result = self.result;
        let spending = &result.usage.spending.total;
        let mut sections = vec![
            format!("## forkcast: {}", self.escape_markdown(&result.name)),
            self.render_checks(),
            self.render_list(result.verdicts.iter().cloned().chain(result.list_secondary_caveats())),
            self.render_means(),
            self.render_comparisons(),
            self.render_list(format_run_errors(result).into_iter().chain(result.notes.lines().map(String::from))),
            format!(
                "Job {}: {}, {}, {}.",
                self.escape_markdown(&result.job),
                result.status,
                format_count(spending.turns, "call"),
                spending.cost_usd.map_or("cost unknown".into(), |usd| self.escape_markdown(&format_cost(Some(usd))))
            ),
        ];
        sections.retain(|section| !section.is_empty());
        let mut text = sections.join("\n\n") + "\n";
        for row in result.comparison.iter().filter(|row| row.primary) {
            let details = self.render_regressions(row)?;
            if text.len() + details.len() > MAX_SUMMARY_BYTES {
                text += "\nFurther examples are omitted. `forkcast show --failed` lists them.\n";
                break;
            }
            text += &details;
        }
        Ok(text)
    }

    fn render_checks(&self) -> String {
        if self.result.status.is_resumable() || self.result.status == forkcast_journal::JobStatus::Running {
            return format!("**Unfinished:** the job's status is {}.", self.result.status);
        }
        let failures =
            self.checks.iter().filter_map(|check| Some(format!("{}: {}", check.flag, check.failure.as_ref()?)));
        match self.render_list(failures) {
            _ if self.result.status == forkcast_journal::JobStatus::Fail => {
                "**Failed:** no run could be scored.".into()
            }
            _ if self.checks.is_empty() => String::new(),
            list if list.is_empty() => format!("**Passed** {}.", format_count(self.checks.len() as u64, "check")),
            list => format!("**Failed:**\n\n{list}"),
        }
    }

    fn render_means(&self) -> String {
        let scores = &self.job.spec.twins.scores;
        let mut header = vec!["twin".to_owned(), "runs".into()];
        header.extend(scores.iter().map(|score| format!("{} (95% interval)", score.name)));
        header.push("cost per run".into());
        let mut rows = vec![header];
        let formats =
            Vec::from_iter(scores.iter().map(|score| ScoreFormat::from_means(&self.result.twins, &score.name)));
        for twin in &self.result.twins {
            let mut row = vec![twin.twin.clone(), twin.runs.to_string()];
            for (score, format) in scores.iter().zip(&formats) {
                let summary = twin.scores.iter().find(|summary| *summary.score == *score.name);
                row.push(summary.map_or("-".into(), |summary| {
                    let [mean, low, high] =
                        [summary.mean, summary.low, summary.high].map(|value| format.format_value(value));
                    format!("{mean} ({low} to {high})")
                }));
            }
            row.push(format_cost(twin.mean_cost_usd));
            rows.push(row);
        }
        self.render_table(&rows)
    }

    fn render_comparisons(&self) -> String {
        let mut rows =
            vec![["twin", "control", "score", "difference (95% interval)", "verdict"].map(String::from).to_vec()];
        for row in self.result.comparison.iter().filter(|row| row.cases > 0) {
            let [low, high] = row.get_clamped_interval();
            let format = ScoreFormat::from_comparison(row);
            let [difference, low, high] = [row.difference, low, high].map(|value| format.format_signed(value));
            let difference = format!("{difference} ({low} to {high})");
            rows.push(vec![
                row.twin.clone(),
                row.control.clone(),
                row.score.clone(),
                difference,
                row.verdict.to_string(),
            ]);
        }
        self.render_table(&rows)
    }

    fn render_regressions(&self, row: &Comparison) -> Result<String, JournalError> {
        let regressions = self.find_regressions(row)?;
        if regressions.run_count == 0 {
            return Ok(String::new());
        }
        let title = format!(
            "{} {} worse than {} in {}",
            row.twin,
            if row.correction.is_some() { "was labelled" } else { "scored" },
            row.control,
            format_count(regressions.run_count as u64, "run")
        );
        let mut text = format!("\n<details><summary>{}</summary>\n\n", self.escape_markdown(&title));
        for example in &regressions.examples {
            text += &format!("- case <code>{}</code>\n", self.escape_markdown(&example.run.case));
            for (label, excerpt) in self.list_excerpts(example) {
                text += &format!("  - {label}: <code>{}</code>\n", self.escape_markdown(&excerpt));
            }
        }
        Ok(text + "\n</details>\n")
    }

    fn render_list(&self, items: impl Iterator<Item = String>) -> String {
        Vec::from_iter(items.map(|item| format!("- {}", self.escape_markdown(&item)))).join("\n")
    }

    /// `rows` begins with the header. A table with no other row is empty.
    fn render_table(&self, rows: &[Vec<String>]) -> String {
        if rows.len() < 2 {
            return String::new();
        }
        let mut lines = Vec::new();
        for row in rows {
            lines
                .push(format!("| {} |", Vec::from_iter(row.iter().map(|cell| self.escape_markdown(cell))).join(" | ")));
        }
        lines.insert(1, "|---".repeat(rows[0].len()) + "|");
        lines.join("\n")
    }

    /// Returns `text` redacted and on one line, with a character reference for each character that could start markup
    /// or a link. Unlike backslashes, references work in HTML blocks too.
    fn escape_markdown(&self, text: &str) -> String {
        let text = self.secrets.redact_shared_text(text);
        let mut escaped = String::new();
        for (index, character) in text.char_indices() {
            let (before, after) = (&text[..index], &text[index + character.len_utf8()..]);
            let is_inside_word = before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
            let is_special = match character {
                '&' | '<' | '>' | '|' | '`' | '*' | '[' | ']' | '\\' | '~' | '$' | '#' | '@' => true,
                '_' => !is_inside_word,
                ':' => after.starts_with('/'),
                '.' => before.ends_with("www"),
                _ => false,
            };
            if is_special {
                escaped += &format!("&#{};", u32::from(character));
            } else {
                escaped.push(if character.is_control() { ' ' } else { character });
            }
            // GitHub finds mentions and issue numbers after it has decoded references. A zero-width space prevents that.
            if matches!(character, '@' | '#') {
                escaped += "&#8203;";
            }
        }
        escaped
    }
}
