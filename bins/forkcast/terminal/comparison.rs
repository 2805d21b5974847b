//! Renders a comparison of twins: the verdicts, followed by the supporting tables.

use std::collections::{BTreeMap, BTreeSet};

use forkcast_analysis::{ScoreSummary, TwinSummary};
use forkcast_report::{
    JobResult, ScoreFormat, TwinBreakdown, format_cost, format_duration, format_run_errors, truncate_line,
};

use super::create_table;

const LINE_WIDTH: usize = 100;
const MAX_PASS_K: usize = 8;
const MAX_CONFUSION_ROWS: usize = 10;
const MAX_DISAGREEMENT_ROWS: usize = 20;
const EMPTY_CELL: &str = "-";

pub(super) fn render_comparison(result: &JobResult) -> String {
    let mut scores: Vec<&str> = Vec::new();
    for score in result.twins.iter().flat_map(|twin| &twin.scores) {
        if !scores.contains(&&*score.score) {
            scores.push(&score.score);
        }
    }
    let sections = [
        Some(result.verdicts.iter().map(|verdict| wrap_sentences(verdict)).collect::<Vec<_>>().join("\n")),
        Some(Vec::from_iter(result.breakdown.iter().filter_map(TwinBreakdown::describe_changed_files)).join("\n")),
        Some(format_run_errors(result).join("\n")),
        render_disagreements(result),
        result.twins.iter().any(|twin| twin.runs > 0).then(|| render_twin_means(result, &scores)),
        render_secondary_scores(result),
        render_replaced_scores(result),
        render_confusion_table(result),
        render_pass_k(result),
        render_stop_reasons(result),
        render_rounds(result, &scores),
        describe_critics(result),
    ];
    sections.into_iter().flatten().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn render_disagreements(result: &JobResult) -> Option<String> {
    let disagreements = &result.agreement.as_ref()?.disagreements;
    let rows = disagreements.iter().take(MAX_DISAGREEMENT_ROWS).map(|row| {
        let reason = truncate_line(row.reason.as_deref().unwrap_or(EMPTY_CELL), 80);
        vec![truncate_line(&row.id, 36), row.run.clone(), row.score.to_string(), row.label.to_string(), reason]
    });
    let mut title = "Disagreements".to_owned();
    if disagreements.len() > MAX_DISAGREEMENT_ROWS {
        title += &format!(" (the first {MAX_DISAGREEMENT_ROWS} of {}; --json has all)", disagreements.len());
    }
    render_section(&title, &["conversation", "run", "score", "label", "the judge's reason"], rows)
}

fn render_twin_means(result: &JobResult, scores: &[&str]) -> String {
    let formats = Vec::from_iter(scores.iter().map(|name| ScoreFormat::from_means(&result.twins, name)));
    let rows = result.twins.iter().map(|twin| {
        let score = |(name, format): (&&str, &ScoreFormat)| {
            let summary = twin.scores.iter().find(|score| score.score == **name);
            summary.map_or(EMPTY_CELL.into(), |score| {
                let [mean, low, high] = [score.mean, score.low, score.high].map(|value| format.format_value(value));
                format!("{mean} [{low}, {high}]")
            })
        };
        let spending = [
            if twin.runs == 0 { EMPTY_CELL.into() } else { format_cost(twin.mean_cost_usd) },
            twin.mean_tokens.map_or(EMPTY_CELL.into(), |tokens| format!("{tokens:.0}")),
            twin.mean_latency_ms.map_or(EMPTY_CELL.into(), |latency| format_duration(latency as u64)),
        ];
        [twin.twin.clone(), twin.runs.to_string()]
            .into_iter()
            .chain(scores.iter().zip(&formats).map(score))
            .chain(spending)
            .collect()
    });
    let header = [&["twin", "runs"], scores, &["cost/run", "tokens/run", "latency"]].concat();
    let title = if scores.is_empty() { "Means" } else { "Means, with 95% intervals" };
    let labelled_score = result.twins.iter().flat_map(|twin| &twin.scores).find(|score| score.labelled_cases.is_some());
    let correction = labelled_score.map(|score| format!("; labels correct {}", score.score)).unwrap_or_default();
    let mut roles = result.runs.iter().flat_map(|run| run.usage.by_role.keys());
    let title_suffix =
        if roles.any(|role| !role.is_under_test()) { "; spending is without judges and simulators" } else { "" };
    render_section(&format!("{title}{correction}{title_suffix}"), &header, rows).unwrap_or_default()
}

fn render_secondary_scores(result: &JobResult) -> Option<String> {
    let rows = result.comparison.iter().filter(|row| !row.primary && row.cases > 0).map(|row| {
        let [low, high] = row.get_clamped_interval();
        let format = ScoreFormat::from_comparison(row);
        let [difference, low, high] = [row.difference, low, high].map(|value| format.format_signed(value));
        let difference = format!("{difference} [{low}, {high}]");
        let p = if row.adjusted_p < 0.001 { "<0.001".into() } else { format!("{:.3}", row.adjusted_p) };
        let [twin, control, score] = [&row.twin, &row.control, &row.score].map(String::clone);
        vec![twin, control, score, difference, p, row.verdict.to_string(), row.left_out.to_string()]
    });
    let header = ["twin", "against", "score", "difference", "p", "verdict", "pairs left out"];
    let sections = render_section("Other scores", &header, rows).into_iter().chain(result.list_secondary_caveats());
    sections.reduce(|text, line| format!("{text}\n{line}"))
}

fn render_replaced_scores(result: &JobResult) -> Option<String> {
    let mut values = BTreeMap::<(&str, &str), Vec<f64>>::new();
    for run in &result.runs {
        for (score, value) in &run.replaced_scores {
            values.entry((score, &run.twin)).or_default().push(*value);
        }
    }
    let rows = values.iter().map(|((score, twin), values)| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        vec![score.to_string(), twin.to_string(), values.len().to_string(), format_decimal(Some(&mean))]
    });
    let title = "Replaced scores, which have no verdict; `report --twins` with their definitions restores them free";
    render_section(title, &["score", "twin", "runs", "mean"], rows)
}

fn render_confusion_table(result: &JobResult) -> Option<String> {
    let mistakes = Vec::from_iter(result.confusion.iter().filter(|cell| !cell.is_correct));
    let rows = mistakes.iter().take(MAX_CONFUSION_ROWS).map(|cell| {
        let counts =
            cell.run_counts.iter().map(|count| if *count == 0 { EMPTY_CELL.into() } else { count.to_string() });
        [cell.expected.to_string(), cell.answer.to_string()].into_iter().chain(counts).collect()
    });
    let header =
        Vec::from_iter(["expected", "answered"].into_iter().chain(result.twins.iter().map(|twin| &*twin.twin)));
    let mut title = "Confusion table: runs with each wrong answer".to_owned();
    if mistakes.len() > MAX_CONFUSION_ROWS {
        title += &format!(" (the commonest {MAX_CONFUSION_ROWS} of {}; --json has all)", mistakes.len());
    }
    render_section(&title, &header, rows)
}

fn render_pass_k(result: &JobResult) -> Option<String> {
    let scores = result.twins.iter().flat_map(|twin| twin.scores.iter().map(move |score| (twin, score)));
    let repeated: Vec<(&TwinSummary, &ScoreSummary)> = scores.filter(|(_, score)| !score.pass_k.is_empty()).collect();
    let max_k = repeated.iter().map(|(_, score)| score.pass_k.len()).max()?.min(MAX_PASS_K);
    let columns: Vec<String> = (1..=max_k).map(|k| format!("pass^{k}")).collect();
    let rows = repeated.iter().map(|(twin, score)| {
        let probabilities = (0..max_k).map(|k| format_decimal(score.pass_k.get(k)));
        [twin.twin.clone(), score.score.clone()].into_iter().chain(probabilities).collect()
    });
    let header: Vec<&str> = ["twin", "score"].into_iter().chain(columns.iter().map(String::as_str)).collect();
    render_section("The chance that k repeats all get the best score", &header, rows)
}

fn render_stop_reasons(result: &JobResult) -> Option<String> {
    let reasons: BTreeSet<_> = result.stops.values().flat_map(|stops| stops.keys()).collect();
    let is_fully_valid = |twin: &TwinBreakdown| twin.valid_rate.is_none_or(|rate| rate == 1.0);
    if reasons.iter().all(|stop| **stop == Default::default()) && result.breakdown.iter().all(is_fully_valid) {
        return None;
    }
    let has_loop = result.breakdown.iter().any(|twin| twin.converged_rate.is_some());
    let rows = result.breakdown.iter().map(|twin| {
        let rates = [twin.valid_rate].into_iter().chain(has_loop.then_some(twin.converged_rate));
        let rates = rates.map(|rate| rate.map_or(EMPTY_CELL.into(), |rate| format!("{:.0}%", rate * 100.0)));
        let counts = reasons.iter().map(|stop| result.stops.get(&twin.twin).and_then(|stops| stops.get(stop)));
        let counts = counts.map(|runs| runs.map_or(EMPTY_CELL.into(), ToString::to_string));
        [twin.twin.to_string()].into_iter().chain(rates).chain(counts).collect()
    });
    let names: Vec<String> = reasons.iter().map(ToString::to_string).collect();
    let header = ["twin", "valid"].into_iter().chain(has_loop.then_some("converged"));
    render_section("How the runs stopped", &header.chain(names.iter().map(String::as_str)).collect::<Vec<_>>(), rows)
}

fn render_rounds(result: &JobResult, scores: &[&str]) -> Option<String> {
    let rounds = result.breakdown.iter().flat_map(|twin| twin.rounds.iter().map(move |round| (twin, round)));
    let rows = rounds.map(|(twin, round)| {
        let names =
            [&twin.twin, &round.node].map(|name| if round.round == 0 { name.to_string() } else { String::new() });
        let usage_cells = [
            format_cost(round.cost_usd),
            format!("{:.0}", round.total_tokens),
            format_duration(round.latency_ms as u64),
        ];
        let key_cells = names.into_iter().chain([round.round.to_string(), round.reached.to_string()]);
        key_cells.chain(scores.iter().map(|name| format_decimal(round.scores.get(*name)))).chain(usage_cells).collect()
    });
    let header = [&["twin", "node", "round", "reached"], scores, &["cost", "tokens", "latency"]].concat();
    render_section(
        "Had each loop stopped at this round: its drafts' mean scores, and the node's spending so far",
        &header,
        rows,
    )
}

fn describe_critics(result: &JobResult) -> Option<String> {
    let describe_twin = |twin: &TwinBreakdown| {
        twin.critic_is_generator.map(|is_same| match is_same {
            true => {
                format!("In {}, critic and generator were the same model, so they may share blind spots.", twin.twin)
            }
            false => format!("In {}, critic and generator were different models.", twin.twin),
        })
    };
    result.breakdown.iter().filter_map(describe_twin).reduce(|text, line| format!("{text}\n{line}"))
}

/// Renders a titled table. Returns `None` if `rows` is empty.
fn render_section(title: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Option<String> {
    let mut table = create_table(header);
    table.add_rows(rows);
    (!table.is_empty()).then(|| format!("{title}\n  {}", table.trim_fmt().replace('\n', "\n  ")))
}

fn format_decimal(value: Option<&f64>) -> String {
    value.map_or(EMPTY_CELL.into(), |value| ScoreFormat::from_values([*value]).format_value(*value))
}

/// Breaks only between sentences, so that a claim can be searched for and quoted whole.
fn wrap_sentences(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for sentence in text.split_inclusive(". ") {
        match lines.last_mut() {
            Some(line) if line.len() + sentence.len() <= LINE_WIDTH => line.push_str(sentence),
            _ => lines.push(sentence.into()),
        }
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n  ")
}
