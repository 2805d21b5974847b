//! Detects a CSV file's delimiter and header row, skipping any title rows above the header.

use std::cmp::Reverse;

use csv::StringRecord;

use crate::normalize_nfc;

/// Number of leading rows that detection inspects.
const SAMPLE_ROWS: usize = 50;
const MAX_NAME_BYTES: usize = 200;

pub(super) struct CsvHeader {
    pub delimiter: u8,
    /// Index of the header among the non-empty rows.
    pub index: usize,
    pub row: StringRecord,
    has_known_column: bool,
    /// Whether the header has rows below it and all of them have the same number of cells as it does.
    has_uniform_width: bool,
    same_width_row_count: usize,
}

/// Tries tab, semicolon and comma as the delimiter of `text` and returns the most plausible header.
pub(super) fn detect_header(text: &str, known_columns: &[&str]) -> Option<CsvHeader> {
    let headers =
        b"\t;,".iter().copied().filter_map(|delimiter| detect_header_with_delimiter(text, delimiter, known_columns));
    headers.max_by_key(|CsvHeader { row, index, has_known_column, has_uniform_width, same_width_row_count, .. }| {
        (
            *has_known_column,
            get_row_width(row) > 1,
            *has_uniform_width,
            is_column_name_row(row),
            *same_width_row_count,
            Reverse(*index),
            row.len(),
        )
    })
}

fn detect_header_with_delimiter(text: &str, delimiter: u8, known_columns: &[&str]) -> Option<CsvHeader> {
    let rows = create_csv_reader(text.as_bytes(), delimiter).into_records().flatten();
    let mut rows: Vec<_> = rows.filter(|row| get_row_width(row) > 0).take(SAMPLE_ROWS).collect();
    let known_column_row = find_header_by_known_column(&rows, known_columns);
    let index = known_column_row.or_else(|| find_header_by_width(text, &rows))?;
    let same_width_row_count =
        rows[index..].iter().filter(|row| row.len() > 1 && row.len() == rows[index].len()).count();
    let has_uniform_width = same_width_row_count > 1 && same_width_row_count == rows.len() - index;
    Some(CsvHeader {
        delimiter,
        index,
        row: rows.swap_remove(index),
        has_known_column: known_column_row.is_some(),
        has_uniform_width,
        same_width_row_count,
    })
}

/// Returns the index of a row that contains one of `known_columns`, if every row above it could be a title.
fn find_header_by_known_column(rows: &[StringRecord], known_columns: &[&str]) -> Option<usize> {
    let has_known_column =
        |row: &StringRecord| row.iter().any(|cell| known_columns.contains(&&*normalize_column_name(cell)));
    let known_column_row = rows.iter().position(|row| has_known_column(row) && get_row_width(row) > 1);
    known_column_row.or_else(|| rows.iter().position(has_known_column)).filter(|&index| {
        let is_title =
            |above: &StringRecord| get_row_width(above) < get_row_width(&rows[index]) || above.iter().any(has_space);
        rows[..index].iter().all(is_title)
    })
}

/// Returns the header's index, judged by row widths. A title is narrower than the table, but so is a header above rows
/// with unquoted commas. An ambiguous row is treated as the header: the rows below it are then rejected with an error,
/// whereas treating it as a title would silently drop a case.
fn find_header_by_width(text: &str, rows: &[StringRecord]) -> Option<usize> {
    let mut widths: Vec<_> = rows.iter().map(get_row_width).collect();
    widths.sort_unstable();
    let median_width = *widths.get(widths.len() / 2)?;
    let is_comment =
        |row: &StringRecord| get_row_width(row) == 1 && (row[0].starts_with("# ") || row[0].starts_with("sep="));
    let first = rows.iter().position(|row| !is_comment(row))?;
    let is_header =
        |row: &StringRecord| get_row_width(row) >= median_width || (get_row_width(row) > 1 && is_column_name_row(row));
    let wide_row_index = first + rows[first..].iter().position(is_header)?;
    let first_row = &rows[first];
    if let Some(next) = rows.get(first + 1).filter(|_| median_width == 1 && get_row_width(first_row) == 1) {
        let has_blank_line_between = get_row_position(text, next).1 > get_row_position(text, first_row).1 + 1;
        return Some(
            first + usize::from(has_blank_line_between && has_space(&first_row[0]) && is_column_name_row(next)),
        );
    }
    let is_prose = rows[wide_row_index].iter().any(|cell| cell.starts_with(' '));
    let is_one_word = !has_space(&first_row[0])
        && (first_row[0].starts_with(char::is_lowercase) || !is_column_name_row(&rows[wide_row_index]));
    Some(if is_column_name_row(first_row) && (is_prose || is_one_word) { first } else { wide_row_index })
}

pub(super) fn create_csv_reader<R: std::io::Read>(source: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(source)
}

/// Returns the number of cells in `row`, excluding trailing blank cells.
pub(super) fn get_row_width(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

fn has_space(cell: &str) -> bool {
    cell.trim().contains(' ')
}

/// Whether every non-blank cell of `row` is a plausible column name.
pub(super) fn is_column_name_row(row: &StringRecord) -> bool {
    row.iter().map(str::trim).filter(|cell| !cell.is_empty()).all(|cell| {
        let is_plain = |c: char| !c.is_ascii() || c.is_alphanumeric() || " _-.".contains(c);
        let has_valid_start = cell.starts_with(|c: char| c.is_alphabetic() || c == '_');
        cell.len() <= MAX_NAME_BYTES && has_valid_start && !cell.ends_with('.') && cell.chars().all(is_plain)
    })
}

/// Converts `Customer Name` to `customer_name`. An identifier such as `customerName` is returned unchanged.
pub(super) fn normalize_column_name(cell: &str) -> String {
    let cell = normalize_nfc(cell.trim());
    let is_identifier = cell.starts_with(char::is_lowercase) && !cell.contains(char::is_whitespace);
    if is_identifier { cell.into() } else { cell.to_lowercase().split_whitespace().collect::<Vec<_>>().join("_") }
}

/// Returns the byte offset and line number of `row` in `text`, skipping the preceding blank lines that the CSV reader's
/// position includes.
pub(super) fn get_row_position(text: &str, row: &StringRecord) -> (usize, usize) {
    let (start, line) = row.position().map_or((0, 1), |position| (position.byte() as usize, position.line() as usize));
    let blank_lines = text.as_bytes()[start..].iter().take_while(|&&byte| byte == b'\n').count();
    (start + blank_lines, line + blank_lines)
}
