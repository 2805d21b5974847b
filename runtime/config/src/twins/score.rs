//! `[scores.NAME]`: how a run's result is scored.

use std::{path::Path, time::Duration};

pub use forkcast_analysis::ScoreDirection;
use forkcast_core::{CallSettings, Text, strip_code_fence};
use forkcast_graph::{AnswerError, ParsedAnswer, verdict::read_json_field};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::TwinsFile;
use crate::{
    calls::{CALL_KEYS, read_auxiliary_settings_and_fields},
    files::{get_field, parse_json_with_exact_fields, to_plain_text},
    toml_item::{Result, TomlItem},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub name: Text,
    pub kind: ScoreKind,
    /// The minimum and maximum value.
    pub range: [f64; 2],
    #[serde(default)]
    pub better: ScoreDirection,
    /// The non-inferiority margin: the largest regression that still counts as no worse.
    pub margin: Option<f64>,
    /// If true, a twin that is worse on this score is never reported as better.
    #[serde(default)]
    pub guard: bool,
    /// For a command: patterns of the files that are restored from the fork point before it runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<Text>,
    /// The path of the field that is scored instead of the whole output, which must then be JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Text>,
    /// For a judge: whether it compares each run with its control's, and not with a scale.
    #[serde(default, rename = "pairwise", skip_serializing_if = "std::ops::Not::not")]
    pub is_pairwise: bool,
}

/// Why an output has no value for a score's `field`.
#[derive(Debug, thiserror::Error)]
pub enum ScoreFieldError {
    #[error("the output is not JSON")]
    NotJson,
    #[error("the output has no field `{0}`")]
    MissingField(Text),
    /// Unlike the others, this leaves the run unscored.
    #[error("the output has no single value for the field `{field}`: {cause}")]
    Ambiguous { field: Text, cause: AnswerError },
}

/// Why the twins of a job cannot have a pairwise score.
#[derive(Debug, thiserror::Error)]
pub enum PairwiseError {
    #[error("the score `{score}` is `pairwise`, and there is no other twin to compare with. Put another score first")]
    SingleTwin { score: Text },
    #[error(
        "the score `{score}` is `pairwise`, and the twin `{twin}` both has a control and is one. Give every twin the \
         same control"
    )]
    ChainedControls { score: Text, twin: Text },
}

impl TwinsFile {
    /// Checks that every pairwise score has one meaning for each run: a comparison with its control, or a control's tie.
    pub fn check_pairwise_scores(&self) -> std::result::Result<(), PairwiseError> {
        let Some(index) = self.scores.iter().position(|score| score.is_pairwise) else { return Ok(()) };
        let score = self.scores[index].name.clone();
        if index == 0 && self.twins.len() < 2 {
            return Err(PairwiseError::SingleTwin { score });
        }
        let mut controls = self.twins.iter().filter_map(|twin| self.find_twin(twin.control.as_deref()?));
        match controls.find(|control| control.control.is_some()) {
            Some(control) => Err(PairwiseError::ChainedControls { score, twin: control.name.clone() }),
            None => Ok(()),
        }
    }
}

/// The compiled `protect` patterns of a score, in `.gitignore` syntax.
#[derive(Clone, Debug)]
pub struct ProtectedPaths(Gitignore);

impl ProtectedPaths {
    fn compile_patterns(patterns: &[Text]) -> std::result::Result<Self, ignore::Error> {
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        for pattern in patterns {
            // `.gitignore` syntax anchors a pattern with `/`, and `./` would match nothing.
            builder
                .add_line(None, pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern))?;
        }
        builder.build().map(Self)
    }

    /// Whether the file at `path`, relative to the workspace, is protected.
    pub fn contains_path(&self, path: impl AsRef<Path>) -> bool {
        path.as_ref().is_relative() && self.0.matched_path_or_any_parents(path, false).is_ignore()
    }
}

impl Score {
    /// The value of a pairwise score for a tie, and for every run of a control.
    pub const PAIRWISE_TIE: f64 = 0.5;

    /// The value of a run whose model gave no usable reply, whatever an earlier stage wrote.
    pub fn get_worst_value(&self) -> f64 {
        self.better.select_worst_value(self.range)
    }

    /// Returns the part of `output` that this score reads: its `field`, or all of it.
    pub fn select_scored_text(&self, output: &Text) -> std::result::Result<Text, ScoreFieldError> {
        let Some(field) = &self.field else { return Ok(output.clone()) };
        let paths = [field.to_string()];
        let select_field = |record: &serde_json::Value| get_field(record, field).map(to_plain_text);
        if let Ok(record) = parse_json_with_exact_fields(strip_code_fence(output), &paths) {
            return select_field(&record).ok_or_else(|| ScoreFieldError::MissingField(field.clone()));
        }
        let key = field.rsplit(['.', '[', ']']).find(|name| name.contains(char::is_alphabetic)).unwrap_or(field);
        match read_json_field(output, key, |json| select_field(&parse_json_with_exact_fields(json, &paths).ok()?)) {
            ParsedAnswer::Answer(text) => Ok(text),
            ParsedAnswer::Missing => Err(ScoreFieldError::NotJson),
            ParsedAnswer::Invalid(cause) => Err(ScoreFieldError::Ambiguous { field: field.clone(), cause }),
        }
    }

    /// Returns what `scored_text` is compared with: the `field` of `expected` if that is the whole expected object, or
    /// else all of `expected`.
    pub fn select_expected_text(&self, expected: &str, scored_text: &str) -> Text {
        let field =
            self.field.as_ref().filter(|_| expected.trim_start().starts_with('{') && !scored_text.starts_with('{'));
        let Some(field) = field else { return expected.into() };
        let record = parse_json_with_exact_fields(expected, &[field.to_string()]).unwrap_or_default();
        match get_field(&record, field) {
            // A list that is not nested would mean a list of accepted answers.
            Some(value) if value.is_array() => format!("[{value}]").into(),
            Some(value) => to_plain_text(value),
            None => expected.into(),
        }
    }

    /// Whether `value` reaches the best end of the range, up to rounding.
    pub fn is_best_value(&self, value: f64) -> bool {
        let gain = (value - self.get_worst_value()) * self.better.to_sign();
        gain >= (self.range[1] - self.range[0]) * (1.0 - 1e-9)
    }

    /// Compiles `protect`. If a pattern is invalid, which parsing a twins file rules out, no path is protected.
    pub fn compile_protected_paths(&self) -> ProtectedPaths {
        ProtectedPaths::compile_patterns(&self.protect).unwrap_or_else(|_| ProtectedPaths(Gitignore::empty()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScoreKind {
    Judge {
        question: Text,
        settings: CallSettings,
        context: Option<Text>,
    },
    /// A validated regex.
    Matches(Text),
    Called(Text),
    NotCalled(Text),
    Command {
        command: Text,
        timeout: Duration,
    },
    /// The output equals the case's `expected`.
    Equals,
    /// The output contains the case's `expected`.
    Contains,
    Diagram {
        measure: DiagramMeasure,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiagramMeasure {
    #[default]
    EntityId,
    EntityName,
    EntityLemma,
    RelationRelaxed,
    RelationStrict,
    Container,
    Attachment,
}

const MEASURES: [(&str, DiagramMeasure); 7] = [
    ("entity_id", DiagramMeasure::EntityId),
    ("entity_name", DiagramMeasure::EntityName),
    ("entity_lemma", DiagramMeasure::EntityLemma),
    ("relation_relaxed", DiagramMeasure::RelationRelaxed),
    ("relation_strict", DiagramMeasure::RelationStrict),
    ("container", DiagramMeasure::Container),
    ("attachment", DiagramMeasure::Attachment),
];

pub(super) fn read_score(table: TomlItem) -> Result<Score> {
    #[rustfmt::skip]
    let (settings, [
        judge, matches, called, not_called, command, equals, contains, diagram,
        context, timeout, range, better, margin, guard, protect, field, pairwise,
    ]) = read_auxiliary_settings_and_fields(table, [
        "judge", "matches", "called", "not_called", "command", "equals", "contains", "diagram",
        "context", "timeout", "range", "better", "margin", "guard", "protect", "field", "pairwise",
    ])?;
    table.require_exactly_one(&[judge, matches, called, not_called, command, equals, contains, diagram])?;
    if !judge.is_set() {
        table
            .select_fields(CALL_KEYS)?
            .into_iter()
            .chain([context, pairwise])
            .try_for_each(|item| item.reject_if_set("`judge`"))?;
    }
    let is_pairwise = pairwise.read_bool()?.unwrap_or(false);
    if let Some(item) = [range, better].into_iter().find(|item| is_pairwise && item.is_set()) {
        return Err(
            item.build_error(format!("a `pairwise` score is a share of wins from 0 to 1, so remove `{}`", item.key))
        );
    }
    if called.is_set() || not_called.is_set() {
        field.reject_if_set("a score that reads the output")?;
    }
    if !command.is_set() {
        timeout.reject_if_set("`command`")?;
        protect.reject_if_set("`command`")?;
    }

    let kind = if let Some(question) = judge.read_non_blank_text()? {
        ScoreKind::Judge { question, settings, context: context.read_text()? }
    } else if let Some(pattern) = matches.read_regex()? {
        ScoreKind::Matches(pattern)
    } else if let Some(tool) = called.read_name()? {
        ScoreKind::Called(tool)
    } else if let Some(tool) = not_called.read_name()? {
        ScoreKind::NotCalled(tool)
    } else if let Some(command) = command.read_non_blank_text()? {
        ScoreKind::Command { command, timeout: timeout.read_timeout()?.unwrap_or(Duration::from_secs(600)) }
    } else if is_expected_comparison(equals) {
        ScoreKind::Equals
    } else if is_expected_comparison(contains) {
        ScoreKind::Contains
    } else if is_expected_comparison(diagram) {
        ScoreKind::Diagram { measure: DiagramMeasure::default() }
    } else if let Some(measure) = diagram.read_choice(&MEASURES)? {
        ScoreKind::Diagram { measure }
    } else {
        let item = if equals.is_set() { equals } else { contains };
        return Err(
            item.build_type_error("`true`: it compares with each case's `expected`. For a fixed text, use `matches`")
        );
    };

    let [low, high] = match range.deserialize_value::<Vec<f64>>().as_ref().map(Option::as_deref) {
        Ok(None) => [0.0, 1.0],
        Ok(Some(&[low, high])) if low < high && (high - low).is_finite() => [low, high],
        _ => return Err(range.build_type_error("two numbers, the lower first, like [1, 5]")),
    };
    Ok(Score {
        name: table.key.into(),
        kind,
        range: [low, high],
        better: better
            .read_choice(&[("higher", ScoreDirection::Higher), ("lower", ScoreDirection::Lower)])?
            .unwrap_or_default(),
        margin: margin.read_float(0.0..=if is_pairwise { Score::PAIRWISE_TIE } else { high - low })?,
        guard: guard.read_bool()?.unwrap_or(false),
        protect: protect.read_list(read_protect_pattern)?,
        field: field.read_name()?,
        is_pairwise,
    })
}

fn read_protect_pattern(item: TomlItem) -> Result<Option<Text>> {
    let Some(pattern) = item.read_name::<Text>()? else { return Ok(None) };
    if pattern.starts_with(['/', '~', '#']) || pattern.split('/').any(|part| part == "..") {
        return Err(item.build_type_error("a glob relative to the project directory, like \"tests/**\""));
    }
    match ProtectedPaths::compile_patterns(std::slice::from_ref(&pattern)) {
        Ok(_) => Ok(Some(pattern)),
        Err(error) => Err(item.build_error(format!("`protect` has an invalid glob: {error}"))),
    }
}

fn is_expected_comparison(item: TomlItem) -> bool {
    item.as_str().map_or_else(|| item.read_bool() == Ok(Some(true)), |word| matches!(word, "expected" | "$expected"))
}
