//! Scores a Mermaid flowchart against the expected one, with the measures of github.com/Colinho22/maestro.
//!
//! - `reply` locates the flowchart in a text, `syntax` parses a statement, and `flowchart` assembles the statements.
//! - `labels` matches labels by string similarity.

mod flowchart;
mod labels;
mod reply;
mod syntax;

use std::{
    collections::{BTreeMap, HashSet},
    hash::Hash,
};

pub use flowchart::DiagramError;
use flowchart::{Flowchart, normalize_reply, parse_flowchart};
use labels::{are_similar, lemmatize_label};
use syntax::EdgeStyle;

use crate::{OutputScore, text::fold_text};

/// The value is `entity_id_f1`. An output that does not parse scores 0; an `expected` that does not is an error.
pub fn score_diagram(output: &str, expected: &str) -> Result<OutputScore, DiagramError> {
    let (output, expected) = (normalize_reply(output), normalize_reply(expected)?);
    let expected_chart = parse_flowchart(&expected)?;
    let parsed = output.as_deref().ok().and_then(|output| parse_flowchart(output).ok());
    let mut measures = vec![("parses".to_owned(), f64::from(parsed.is_some()))];
    let actual_chart = parsed.unwrap_or_default();
    let charts = [&actual_chart, &expected_chart];
    let [actual_entities, expected_entities] = charts.map(collect_entities);
    let ids = count_overlap([&actual_entities, &expected_entities].map(|entities| entities.keys().collect()));
    let relaxed = count_overlap(charts.map(|chart| iter_relations(chart).map(|edge| (edge.0, edge.1)).collect()));
    let strict = count_overlap(charts.map(|chart| iter_relations(chart).collect()));
    let attachments = charts.map(|chart| {
        let attached = chart.edges.iter().filter(|edge| edge.2 == EdgeStyle::Attachment);
        attached.map(|edge| (edge.0.min(edge.1), edge.0.max(edge.1))).collect()
    });
    for (name, [match_count, actual_count, expected_value]) in [
        ("entity_id", ids),
        ("entity_name", match_labels(&actual_entities, &expected_entities, fold_text)),
        ("entity_lemma", match_labels(&actual_entities, &expected_entities, lemmatize_label)),
        ("relation_relaxed", relaxed),
        ("relation_strict", strict),
        ("container", count_overlap(charts.map(|chart| chart.subgraphs.iter().collect()))),
        ("attachment", count_overlap(attachments)),
    ] {
        // If no item of a kind is expected or present, the score is 1, unless the diagram is empty.
        let empty_score = f64::from(actual_count + expected_value == 0 && !actual_entities.is_empty());
        let ratio = |numerator: usize, denominator: usize| {
            if denominator == 0 { empty_score } else { numerator as f64 / denominator as f64 }
        };
        let ratios = [
            ("precision", ratio(match_count, actual_count)),
            ("recall", ratio(match_count, expected_value)),
            ("f1", ratio(2 * match_count, actual_count + expected_value)),
        ];
        measures.extend(ratios.map(|(kind, value)| (format!("{name}_{kind}"), value)));
    }
    let mislabelled = actual_entities
        .iter()
        .filter(|(id, label)| {
            expected_entities.get(*id).is_some_and(|expected_value| !are_similar(label, expected_value))
        })
        .count();
    let mut defined = HashSet::new();
    let redefined = actual_chart.nodes.iter().filter(|(id, label)| label.is_some() && !defined.insert(id)).count();
    let counts = [
        ("missing_entities", ids[2] - ids[0]),
        ("extra_entities", ids[1] - ids[0]),
        ("false_entities", mislabelled),
        ("duplicate_entities", redefined),
        ("missing_relations", relaxed[2] - relaxed[0]),
        ("extra_relations", relaxed[1] - relaxed[0]),
        ("false_relations", relaxed[0].saturating_sub(strict[0])),
        ("duplicate_relations", iter_relations(&actual_chart).count() - relaxed[1]),
    ];
    measures.extend(counts.map(|(name, count)| (name.to_owned(), count as f64)));
    Ok(OutputScore { value: (2 * ids[0]) as f64 / (ids[1] + ids[2]).max(1) as f64, measures })
}

/// Maps each node id to its last label, or to the id itself if it has none.
type EntityLabels<'a> = BTreeMap<&'a str, &'a str>;

fn collect_entities<'a>(chart: &Flowchart<'a>) -> EntityLabels<'a> {
    let mut entities = EntityLabels::new();
    for (id, label) in &chart.nodes {
        let current_label = entities.entry(id).or_insert(id);
        *current_label = label.unwrap_or(current_label);
    }
    entities
}

fn iter_relations<'a>(chart: &'a Flowchart) -> impl Iterator<Item = (&'a str, &'a str, EdgeStyle)> {
    chart.edges.iter().copied().filter(|edge| matches!(edge.2, EdgeStyle::Solid | EdgeStyle::Dotted))
}

/// Returns the sizes of the intersection, of `actual` and of `expected`.
fn count_overlap<T: Eq + Hash>([actual, expected]: [HashSet<T>; 2]) -> [usize; 3] {
    [actual.intersection(&expected).count(), actual.len(), expected.len()]
}

fn match_labels(
    actual_entities: &EntityLabels,
    expected_entities: &EntityLabels,
    simplify: fn(&str) -> String,
) -> [usize; 3] {
    let [actual, expected] = [actual_entities, expected_entities]
        .map(|entities| Vec::from_iter(entities.values().map(|label| simplify(label))));
    [labels::count_matches(&actual, &expected), actual.len(), expected.len()]
}
