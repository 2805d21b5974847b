//! Reads a file of labels, as a spreadsheet or a script saves it.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use forkcast_config::{InputError, get_field, read_records, to_plain_text};

use super::{LabelError, LabelSample, Labels};

const ID_COLUMN: &str = "sample_id";
const LABEL_COLUMN: &str = "label";
/// On a range that reaches this value, labels that are all 0 or 1 are more likely to mean no and yes.
const MIN_GRADED_MAXIMUM: f64 = 3.0;

/// One label of a file, as it is written there.
pub struct LabelCell {
    pub line: usize,
    pub sample_id: String,
    /// Never blank.
    pub text: String,
}

/// Why a file's labels cannot be used.
#[derive(Debug, thiserror::Error)]
enum LabelFileError {
    #[error("has no column `{0}`; use the file that `forkcast export --sample N` wrote")]
    MissingColumn(&'static str),
    #[error("has no labels; fill in the column `{LABEL_COLUMN}`")]
    NoLabels,
    #[error("has no rows; use the file that `forkcast export --sample N` wrote")]
    NoRows,
    #[error("this row has a label and no `{ID_COLUMN}`; restore the id, or remove the row")]
    MissingId,
    #[error("line {other_line} has another label for the sample_id `{sample_id}`; keep one")]
    ConflictingLabels { sample_id: String, other_line: usize },
    #[error(
        "every label is 0 or 1, and the score's range is {} to {}; label on that scale, or write `yes` and `no` for its \
         ends", .range[0], .range[1]
    )]
    AmbiguousScale { range: [f64; 2] },
}

/// Returns the labels in the CSV or JSONL file at `path`. Rows whose label is blank are omitted.
pub fn read_label_cells(path: &Path) -> Result<Vec<LabelCell>, InputError> {
    let mut cells = Vec::new();
    let mut missing_columns = vec![ID_COLUMN, LABEL_COLUMN];
    let mut records = read_records(path, &[ID_COLUMN])?.peekable();
    if records.peek().is_none() {
        return Err(InputError::from_file(path, LabelFileError::NoRows));
    }
    for record in records {
        let record = record?;
        missing_columns.retain(|column| get_field(&record.value, column).is_none());
        let [sample_id, text] = [ID_COLUMN, LABEL_COLUMN]
            .map(|column| get_field(&record.value, column).map(to_plain_text).unwrap_or_default().trim().to_owned());
        if !text.is_empty() {
            cells.push(LabelCell { line: record.line, sample_id: sample_id.to_lowercase(), text });
        }
    }
    match missing_columns.first() {
        Some(column) => Err(InputError::from_file(path, LabelFileError::MissingColumn(column))),
        None => Ok(cells),
    }
}

impl LabelSample {
    /// Reads the labels in the file at `path`. Fails unless it has one, and all are valid for this sample.
    pub fn read_label_file(&self, path: &Path) -> Result<Labels, InputError> {
        let range = self.score.range;
        let sample_ids = HashSet::<&str>::from_iter(self.items.iter().map(|item| &*item.sample_id));
        let cells = read_label_cells(path)?;
        let mut labels = Labels::new();
        let mut lines_by_id = HashMap::new();
        for LabelCell { line, sample_id, text } in &cells {
            if sample_id.is_empty() {
                return Err(InputError::from_line(path, *line, LabelFileError::MissingId));
            }
            if !sample_ids.contains(&**sample_id) {
                return Err(InputError::from_line(path, *line, self.create_unknown_id_error(sample_id)));
            }
            let value = parse_label(text, range).map_err(|cause| InputError::from_line(path, *line, cause))?;
            let other_line = *lines_by_id.entry(sample_id).or_insert(*line);
            if labels.insert(sample_id.clone(), value).is_some_and(|other| other != value) {
                let cause = LabelFileError::ConflictingLabels { sample_id: sample_id.clone(), other_line };
                return Err(InputError::from_line(path, *line, cause));
            }
        }
        if labels.is_empty() {
            return Err(InputError::from_file(path, LabelFileError::NoLabels));
        }
        let is_binary = labels.values().all(|value| [0.0, 1.0].contains(value));
        let has_numeric_one = cells.iter().any(|cell| parse_number(&cell.text) == Some(1.0));
        if range[1] >= MIN_GRADED_MAXIMUM && is_binary && has_numeric_one {
            return Err(InputError::from_file(path, LabelFileError::AmbiguousScale { range }));
        }
        Ok(labels)
    }
}

/// Parses a number within `range`, or a word for yes or no, which are its top and its bottom.
pub fn parse_label(text: &str, range: [f64; 2]) -> Result<f64, LabelError> {
    let value = match &*text.trim().to_lowercase() {
        "yes" | "y" | "true" => Some(range[1]),
        "no" | "n" | "false" => Some(range[0]),
        number => parse_number(number),
    };
    value
        .filter(|value| (range[0]..=range[1]).contains(value))
        .ok_or_else(|| LabelError::InvalidLabel { text: text.into(), range })
}

/// Parses a number with a decimal point or a decimal comma. `1,000` could be either of two numbers, so it is neither.
fn parse_number(text: &str) -> Option<f64> {
    let is_ambiguous = text.split_once(',').is_some_and(|(whole, fraction)| fraction.len() == 3 && whole != "0");
    text.replacen(',', ".", 1).parse().ok().filter(|_| !is_ambiguous)
}
