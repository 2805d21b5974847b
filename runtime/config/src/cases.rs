//! An experiment's cases, from JSONL, a JSON array or CSV.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    InputError, MAX_TEXT_BYTES, Records, canonicalize_path, fold_text, normalize_nfc, read_records,
    read_records_with_exact_fields, read_text, to_plain_text,
};

/// Size limit for all cases, including the files they reference, because a job stores them all.
const MAX_TOTAL_BYTES: usize = 1 << 30;
/// Memory overhead of one field, in addition to its name and text.
const FIELD_BYTES: usize = 64;
const MAX_CASES: usize = 1_000_000;
const KNOWN_COLUMNS: [&str; 3] = ["id", "expected", "expected_file"];

/// One input of an experiment: pipeline parameters and an optional expected output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    pub id: Text,
    /// For scores only: never shown to a model under test.
    pub expected: Option<Text>,
    pub params: BTreeMap<Text, Text>,
}

/// Why a record is not a valid case.
#[derive(Debug, thiserror::Error)]
enum CaseError {
    #[error("a case must be an object, like {{\"id\": \"c1\", \"question\": \"…\"}}")]
    NotObject,
    #[error("`{name}` is given twice; keep either `{name}` or `{name}_file`")]
    DuplicateField { name: String },
    #[error("the id `{id}` is also on line {line}; give each case its own")]
    DuplicateId { id: Text, line: usize },
    #[error("`{key}`: {cause}")]
    UnreadableFile { key: String, cause: InputError },
    #[error("`{key}`: `{name}` is outside the cases file's directory; move it there")]
    FileOutsideDirectory { key: String, name: String },
    #[error("past the limit of {MAX_CASES} cases or 1 GiB; split the experiment")]
    LimitExceeded,
}

/// Reads the cases in `path`. A case without an `id` gets its 1-based position as its id.
pub fn read_cases(path: &Path) -> Result<Vec<Case>, InputError> {
    parse_cases(path, read_records_with_exact_fields(path, &KNOWN_COLUMNS, vec!["*".into()])?)
}

/// Like [`read_cases`], but rounds long JSON numbers to `f64`, as the requests of jobs whose `wording` is 1 have them.
pub fn read_rounded_cases(path: &Path) -> Result<Vec<Case>, InputError> {
    parse_cases(path, read_records(path, &KNOWN_COLUMNS)?)
}

fn parse_cases(path: &Path, records: Records) -> Result<Vec<Case>, InputError> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut cases = Vec::new();
    let mut line_by_id = HashMap::new();
    let mut total_bytes = 0;
    for record in records {
        let record = record?;
        let at_line = |cause: CaseError| InputError::from_line(path, record.line, cause);
        let case = read_case(&record.value, cases.len() + 1, directory).map_err(at_line)?;
        if let Some(line) = line_by_id.insert(case.id.clone(), record.line) {
            return Err(at_line(CaseError::DuplicateId { id: case.id, line }));
        }
        total_bytes += case.params.iter().map(|(name, text)| FIELD_BYTES + name.len() + text.len()).sum::<usize>();
        total_bytes += case.expected.as_deref().map_or(0, str::len);
        if total_bytes > MAX_TOTAL_BYTES || cases.len() == MAX_CASES {
            return Err(at_line(CaseError::LimitExceeded));
        }
        cases.push(case);
    }
    if cases.is_empty() {
        return Err(InputError::from_file(
            path,
            "has no cases; write a JSON object on each line, or CSV with a header",
        ));
    }
    Ok(cases)
}

fn read_case(record: &Value, position: usize, directory: &Path) -> Result<Case, CaseError> {
    let fields = record.as_object().ok_or(CaseError::NotObject)?;
    let mut params = BTreeMap::<Text, Text>::new();
    for (key, value) in fields {
        let (key, text) = (normalize_nfc(key), to_plain_text(value));
        let file_key_parts = key.rsplit_once('_').filter(|(_, suffix)| suffix.eq_ignore_ascii_case("file"));
        let (name, text) = match file_key_parts {
            Some(_) if text.is_empty() => continue,
            Some((name, _)) => (name, read_referenced_file(directory, &key, &text)?),
            None => (&*key, text),
        };
        // Reserved names match case-insensitively; otherwise `Expected` would reach the model as a parameter.
        let name = ["id", "expected"].into_iter().find(|reserved| *reserved == fold_text(name)).unwrap_or(name);
        let slot = params.entry(name.into()).or_default();
        if slot.is_empty() {
            *slot = text;
        } else if !text.is_empty() {
            return Err(CaseError::DuplicateField { name: name.into() });
        }
    }
    let mut take_param = |name: &str| params.remove(name).filter(|text| !text.trim().is_empty());
    let id = take_param("id").map_or_else(|| position.to_string().into(), |id| normalize_nfc(id.trim()).into());
    Ok(Case { id, expected: take_param("expected"), params })
}

/// Reads the file `name` that the field `key` refers to, relative to `directory`. A cases file is untrusted, so paths
/// outside `directory` are rejected.
fn read_referenced_file(directory: &Path, key: &str, name: &str) -> Result<Text, CaseError> {
    let to_case_error = |cause| CaseError::UnreadableFile { key: key.into(), cause };
    let path = canonicalize_path(&directory.join(name.replace('\\', "/"))).map_err(to_case_error)?;
    if !path.starts_with(canonicalize_path(directory).map_err(to_case_error)?) {
        return Err(CaseError::FileOutsideDirectory { key: key.into(), name: name.into() });
    }
    read_text(&path, MAX_TEXT_BYTES).map(Text::from).map_err(to_case_error)
}
