//! Reads CSV records delimited by commas, semicolons or tabs, with optional title rows above the header.

use std::{collections::HashSet, io::Cursor, path::Path};

use csv::StringRecord;
use forkcast_core::strip_bom;
use serde_json::{Map, Value};

use super::{
    MAX_TEXT_BYTES, Record, Records,
    csv_header::{self, create_csv_reader, get_row_position, get_row_width, is_column_name_row, normalize_column_name},
    text::format_size_limit_error,
};
use crate::{InputError, fold_text};

/// Column limit. Every row allocates one field per column, even if it has fewer cells.
const MAX_COLUMNS: usize = 1000;

/// Why a header or a row is invalid.
#[derive(Debug, thiserror::Error)]
enum CsvError {
    #[error("the header has more than the limit of {MAX_COLUMNS} columns; remove some")]
    TooManyColumns,
    #[error(
        "`{name:.60}` is not the name of a column; begin with JSON, or with a header row that has commas, semicolons \
         or tabs between its names"
    )]
    InvalidColumnName { name: String },
    #[error("two columns are named `{name:.60}`; rename one")]
    DuplicateColumn { name: String },
    #[error("a quote opens in this row and never closes; write a quote inside a cell as \"\"")]
    UnclosedQuote,
    #[error(
        "cell {position} has a quote that neither ends it nor is doubled; put quotes around the cell, and write each \
         quote inside it as \"\""
    )]
    StrayQuote { position: usize },
    #[error(
        "this row has {cell_count} cells and the header {column_count}; put quotes around a cell's text, or remove \
         any title above the header"
    )]
    TooManyCells { cell_count: usize, column_count: usize },
}

pub(super) fn read_csv_records(path: &Path, text: String, known_columns: &[&str]) -> Result<Records, InputError> {
    // Limit the line length: the CSV reader allocates eight bytes per cell, even an empty one.
    if let Some(index) = text.lines().position(|line| line.len() as u64 > MAX_TEXT_BYTES) {
        return Err(InputError::from_line(path, index + 1, format_size_limit_error(MAX_TEXT_BYTES)));
    }
    let header = csv_header::detect_header(&text, known_columns)
        .ok_or_else(|| InputError::from_file(path, "has no header row"))?;
    let names = parse_column_names(&header.row)
        .map_err(|cause| InputError::from_line(path, get_row_position(&text, &header.row).1, cause))?;
    let path = path.to_owned();
    let delimiter = char::from(header.delimiter);
    let mut rows = create_csv_reader(Cursor::new(text), header.delimiter).into_records();
    rows.by_ref().flatten().filter(|row| get_row_width(row) > 0).nth(header.index);
    // Concatenated files repeat the header and its byte-order mark.
    let is_header = move |row: &StringRecord| row.len() > 1 && row.iter().map(strip_bom).eq(&header.row);
    Ok(Box::new(std::iter::from_fn(move || {
        // The text is valid and in memory, and rows may have any width, so the reader itself cannot fail.
        let row = rows.by_ref().flatten().find(|row| get_row_width(row) > 0 && !is_header(row))?;
        let text = rows.reader().get_ref().get_ref();
        let (start, line) = get_row_position(text, &row);
        let row_source = text.get(start..rows.reader().position().byte() as usize).unwrap_or_default();
        let value = convert_row_to_object(&names, &row, row_source, delimiter)
            .map_err(|cause| InputError::from_line(&path, line, cause));
        Some(value.map(|value| Record { line, value }))
    })))
}

fn parse_column_names(header: &StringRecord) -> Result<Vec<String>, CsvError> {
    if get_row_width(header) > MAX_COLUMNS {
        return Err(CsvError::TooManyColumns);
    }
    if get_row_width(header) == 1 && !is_column_name_row(header) {
        return Err(CsvError::InvalidColumnName { name: header[0].into() });
    }
    let names: Vec<String> = header.iter().take(MAX_COLUMNS).map(normalize_column_name).collect();
    let mut seen = HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(fold_text(name))) {
        Some(name) => Err(CsvError::DuplicateColumn { name: name.clone() }),
        None => Ok(names),
    }
}

fn convert_row_to_object(
    names: &[String],
    row: &StringRecord,
    row_source: &str,
    delimiter: char,
) -> Result<Value, CsvError> {
    if row_source.trim_end().contains('\n') && row_source.matches('"').count() % 2 == 1 {
        return Err(CsvError::UnclosedQuote);
    }
    if get_row_width(row) > names.len() {
        return Err(CsvError::TooManyCells { cell_count: row.len(), column_count: names.len() });
    }
    let cells = restore_quotes(row, row_source, delimiter)?;
    let cells = names.iter().zip(cells.into_iter().chain(std::iter::repeat("")));
    let named_cells = cells.filter(|(name, _)| !name.is_empty());
    Ok(named_cells.map(|(name, cell)| (name.clone(), cell.trim().into())).collect::<Map<_, _>>().into())
}

/// Returns the cells of `row`. The CSV reader drops the quotes of a cell such as `"Hi" she said`, so that cell is taken
/// from `row_source` as written. It is an error if it also ends with a quote or spans lines, as it then has two readings.
fn restore_quotes<'r>(row: &'r StringRecord, row_source: &'r str, delimiter: char) -> Result<Vec<&'r str>, CsvError> {
    let mut cells: Vec<&str> = row.iter().collect();
    let mut rest = row_source;
    for (index, cell) in cells.iter_mut().enumerate() {
        let quoted_length = measure_quoted_prefix(rest);
        let length = rest[quoted_length..].find(delimiter).map_or(rest.len(), |offset| quoted_length + offset);
        if quoted_length > 0 && !rest[quoted_length..length].trim().is_empty() {
            *cell = rest[..length].trim_end();
            if cell.ends_with('"') || cell.contains('\n') {
                return Err(CsvError::StrayQuote { position: index + 1 });
            }
        }
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    Ok(cells)
}

/// Returns the length of the quoted string that `source` starts with, including its quotes, or 0 if there is none.
fn measure_quoted_prefix(source: &str) -> usize {
    let mut length = 0;
    // A doubled quote is the same as two adjacent quoted strings.
    while let Some(body) = source[length..].strip_prefix('"') {
        length = body.find('"').map_or(source.len(), |offset| length + offset + 2);
    }
    length
}
