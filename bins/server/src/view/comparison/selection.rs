//! Selects the twins to show where not all of them fit: the best ones, with their controls.

use std::collections::HashMap;

use forkcast_analysis::{ScoreSummary, TwinSummary, Verdict};
use forkcast_config::{Score, TwinConfig};
use forkcast_report::{RunResult, TwinBreakdown};
use maud::{Html, html};

use crate::view::{ViewContext, components::*};

const MAX_TABLE_TWINS: usize = 50;
/// The CSS class of a twin that is in no chart, and so has no colour.
const UNCHARTED_CLASS: &str = "uncharted";

/// Twin indices, in the order of the twins file.
pub struct TwinSelection {
    in_tables: Vec<usize>,
    /// A twin's position here selects its colour.
    in_charts: Vec<usize>,
}

/// A twin with its results.
pub struct DisplayedTwin<'a> {
    pub twin: &'a TwinConfig,
    pub summary: &'a TwinSummary,
    pub breakdown: &'a TwinBreakdown,
    pub colour: String,
}

impl TwinSelection {
    pub fn new(context: ViewContext) -> Self {
        let twins_file = &context.job.spec.twins;
        let find_index = |name: &str| twins_file.twins.iter().position(|twin| *twin.name == *name);
        let mut selected = Vec::from_iter(find_index(&twins_file.control));
        for index in rank_twins(context).into_iter().take(MAX_TABLE_TWINS) {
            let control_index = twins_file.twins[index].control.as_deref().and_then(find_index);
            for candidate in [Some(index), control_index].into_iter().flatten() {
                if !selected.contains(&candidate) {
                    selected.push(candidate);
                }
            }
        }
        let take_sorted = |count: usize| {
            let mut indices = Vec::from_iter(selected.iter().copied().take(count));
            indices.sort_unstable();
            indices
        };
        Self { in_tables: take_sorted(MAX_TABLE_TWINS), in_charts: take_sorted(MAX_TWINS) }
    }

    pub fn list_table_twins<'a>(&self, context: ViewContext<'a>) -> Vec<DisplayedTwin<'a>> {
        self.in_tables.iter().map(|index| self.build_twin(context, *index)).collect()
    }

    pub fn list_charted_twins<'a>(&self, context: ViewContext<'a>) -> Vec<DisplayedTwin<'a>> {
        self.in_charts.iter().map(|index| self.build_twin(context, *index)).collect()
    }

    /// Whether the twin of `run` is in the charts.
    pub fn is_run_charted(&self, context: ViewContext, run: &RunResult) -> bool {
        self.in_charts.contains(&context.job.spec.get_coordinates(run.id).twin)
    }

    /// Returns the CSS class for the colour of the twin of `run`.
    pub fn get_run_colour(&self, context: ViewContext, run: &RunResult) -> String {
        self.get_colour(context.job.spec.get_coordinates(run.id).twin)
    }

    fn get_colour(&self, twin_index: usize) -> String {
        self.in_charts.binary_search(&twin_index).map_or_else(|_| UNCHARTED_CLASS.into(), get_twin_class)
    }

    fn build_twin<'a>(&self, context: ViewContext<'a>, index: usize) -> DisplayedTwin<'a> {
        DisplayedTwin {
            twin: &context.job.spec.twins.twins[index],
            summary: &context.result.twins[index],
            breakdown: &context.result.breakdown[index],
            colour: self.get_colour(index),
        }
    }
}

/// Returns all twin indices, the best first: by verdict, and then by mean primary score.
fn rank_twins(context: ViewContext) -> Vec<usize> {
    let primary_rows = context.result.comparison.iter().filter(|row| row.primary);
    let verdicts: HashMap<&str, Verdict> = primary_rows.map(|row| (&*row.twin, row.verdict)).collect();
    let get_gain = |twin: &TwinSummary| {
        let score = context.get_primary_score()?;
        Some(find_score_summary(twin, score)?.mean * score.better.to_sign())
    };
    let get_verdict = |twin: &TwinSummary| verdicts.get(&*twin.twin).copied().unwrap_or(Verdict::Undecided);
    let twins = &context.result.twins;
    let verdict_ranks = Vec::from_iter(twins.iter().map(|twin| get_verdict(twin).to_rank()));
    let gains = Vec::from_iter(twins.iter().map(|twin| get_gain(twin).unwrap_or(f64::NEG_INFINITY)));
    let mut indices = Vec::from_iter(0..twins.len());
    indices.sort_by(|&a, &b| verdict_ranks[a].cmp(&verdict_ranks[b]).then(gains[b].total_cmp(&gains[a])));
    indices
}

fn find_score_summary<'a>(twin: &'a TwinSummary, score: &Score) -> Option<&'a ScoreSummary> {
    twin.scores.iter().find(|summary| *summary.score == *score.name)
}

impl<'a> DisplayedTwin<'a> {
    pub fn render_name(&self) -> Html {
        render_twin_name(&self.twin.name, &self.colour)
    }

    /// Returns the twin's summary of `score`, unless none of its runs has that score.
    pub fn find_score(&self, score: &Score) -> Option<&'a ScoreSummary> {
        find_score_summary(self.summary, score)
    }
}

pub fn render_twin_legend<'a>(twins: impl Iterator<Item = &'a DisplayedTwin<'a>>) -> Html {
    html! { .legend { @for twin in twins { (twin.render_name()) } } }
}
