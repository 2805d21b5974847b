//! Readers for text files, directories, and JSON or CSV records.
//!
//! - `text`, `directory`: a decoded file, and the files below a directory
//! - `record`: format detection, and field lookup
//! - `json`, `json_records`: one JSON value, and the records of a JSON or JSONL file
//! - `csv_header`, `csv_rows`: a CSV file's delimiter and header, and its records

mod csv_header;
mod csv_rows;
mod directory;
mod json;
mod json_records;
mod record;
mod text;

pub use directory::list_files_recursively;
pub use json::{JsonError, parse_json, parse_json_with_exact_fields};
pub use record::{
    MAX_RECORD_BYTES, Record, Records, find_first_field, get_field, read_records, read_records_from_file,
    read_records_with_exact_fields, to_plain_text,
};
pub(crate) use text::canonicalize_path;
pub use text::{MAX_TEXT_BYTES, open_file, read_text};
