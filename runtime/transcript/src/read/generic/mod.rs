//! The generic format: JSON or CSV whose fields have the documented names, or those that `[import]` gives.
//!
//! - `record`: one record, which is a whole conversation or one message
//! - `rows`: conversations from one-message rows
//! - `id_column`: detects a column that could be a conversation's id
//! - `order`: detects messages that are not one history, oldest first
//! - `second_list`: detects a list of messages that would be dropped
//! - `layout`: suggests `[import]` settings for an unknown record

mod id_column;
mod layout;
mod order;
mod record;
mod rows;
mod second_list;

use forkcast_config::{ImportSettings, InputError, Records};
pub use record::{CONVERSATION_ID_FIELDS, ParsedLine, read_line};

use self::rows::RowAssembler;
use super::{
    dialect::{CONTENT_FIELDS, SPEAKER_FIELDS},
    importer::{FileSample, ImportedConversation, ImportedStream, Importer},
    input::InputFile,
};

pub(super) struct GenericImporter;

impl Importer for GenericImporter {
    fn get_name(&self) -> &'static str {
        "generic"
    }

    fn recognizes_file(&self, _: &FileSample) -> bool {
        true
    }

    fn read_file(&self, input: InputFile, import: &ImportSettings) -> Result<ImportedStream, InputError> {
        let mut columns = [&SPEAKER_FIELDS[..], &CONTENT_FIELDS, &CONVERSATION_ID_FIELDS].concat();
        columns.extend([&import.role, &import.content].into_iter().flatten().map(String::as_str));
        let settings = import.clone();
        let records =
            input.read_records(&columns, record::list_exact_paths(import))?.flat_map(move |read| match read {
                Ok(record) => record::unwrap_records(record, &settings).into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            });
        Ok(Box::new(GenericFile {
            records: Box::new(records.fuse()),
            rows: RowAssembler::new(input.path.clone(), input.stem.clone()),
            input,
            import: import.clone(),
            record_count: 0,
        }))
    }
}

/// Yields a file's whole conversations as it reads them, and then those that it assembled from rows.
struct GenericFile {
    input: InputFile,
    import: ImportSettings,
    records: Records,
    record_count: usize,
    rows: RowAssembler,
}

impl Iterator for GenericFile {
    type Item = Result<ImportedConversation, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        for read in self.records.by_ref() {
            self.record_count += 1;
            let record = match read {
                Ok(record) => record,
                Err(error) => {
                    self.rows.follows_unreadable_row = true;
                    return Some(Err(error));
                }
            };
            if let Some(rows) = record::find_wrapped_rows(&record.value, &self.import) {
                self.rows.add_wrapped_rows(rows, record.line, &self.import);
                continue;
            }
            if !record::is_single_message(&record.value, &self.import) {
                let line = record.line;
                let default_id = format!("{}-{}", self.input.stem, self.record_count).into();
                let imported = record::read_complete_conversation(record, &self.import, default_id);
                return Some(imported.map_err(|cause| InputError::from_line(&self.input.path, line, cause)));
            }
            if let Err(error) = self.rows.add_row(record, &self.import) {
                return Some(Err(error));
            }
        }
        self.rows.take_next_conversation(&self.import)
    }
}
