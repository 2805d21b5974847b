//! Reads conversations from files and directories, with one importer for each format.
//!
//! | Module | Purpose |
//! |---|---|
//! | `importer` | The interface of a format, and the sample by which it is recognised |
//! | `generic`, `logs`, `spans` | The importers: plain JSON and CSV, agents' logs, and traces |
//! | `dialect` | Messages as providers and frameworks write them |
//! | `input`, `archive`, `scanner` | Compressed files, ZIP archives, and JSON of any size |
//! | `fields` | Field lookup |
//! | `selection`, `summary` | `--where`, and the counts that `plan` shows |

mod archive;
mod dialect;
mod fields;
mod generic;
mod importer;
mod input;
mod logs;
mod scanner;
mod selection;
mod spans;
mod summary;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    hash::{Hash, Hasher},
    path::{Path, PathBuf},
};

pub(crate) use dialect::{Speaker, read_plain_text};
use forkcast_config::{
    ImportSettings, InputError, get_field, list_files_recursively, normalize_nfc, suggest_name, to_plain_text,
};
use forkcast_core::Text;
pub use generic::{CONVERSATION_ID_FIELDS, ParsedLine, read_line};
pub use spans::{SpanBatch, ThreadLink, ThreadTracker, TrackerOutput};
pub use summary::{ImportSummary, SkipCounts, SkipReason};

use self::{
    archive::Archive,
    importer::{FileSample, ImportedConversation, ImportedStream, Importer},
    input::{InputFile, ZIP_MAGIC, has_extension, strip_compression_extension},
};
use crate::{Conversation, TranscriptError};

/// Every format, in the order in which recognition tries them.
static IMPORTERS: [&dyn Importer; 12] = [
    &logs::InspectImporter,
    &logs::AtifImporter,
    &logs::ClaudeCodeImporter,
    &logs::CodexImporter,
    &logs::ChatGptImporter,
    &logs::SweAgentImporter,
    &spans::SpanImporter(&spans::LangSmithFormat),
    &spans::SpanImporter(&spans::LangfuseFormat),
    &spans::SpanImporter(&spans::OtelFormat::OpenInference),
    &spans::SpanImporter(&spans::OtelFormat::GenAi),
    &spans::SpanImporter(&spans::ApiLogFormat),
    &generic::GenericImporter,
];

/// The extensions read from a directory or an archive. A file named explicitly may have any extension.
const EXTENSIONS: [&str; 10] = ["json", "jsonl", "ndjson", "csv", "tsv", "traj", "eval", "yaml", "yml", "zip"];
/// How many of a field's values the error for an unmatched `--where` lists.
const MAX_LISTED_VALUES: usize = 10;

/// Returns the names that `--input-format` takes.
pub fn list_format_names() -> Vec<&'static str> {
    IMPORTERS.iter().map(|importer| importer.get_name()).collect()
}

/// Returns a reader of the files and directories `paths`. Fails only if one cannot be listed, or if `import` names an
/// unknown format.
pub fn read_conversations(paths: &[PathBuf], import: &ImportSettings) -> Result<ConversationReader, InputError> {
    let first_path = paths.first().cloned().unwrap_or_default();
    if let Some(name) = import.format.as_deref().filter(|name| !list_format_names().contains(name)) {
        let cause = format!("the format `{name}` is unknown; {}", suggest_name(name, &list_format_names()));
        return Err(InputError::from_file(&first_path, cause));
    }
    let mut files = Vec::new();
    for path in paths {
        if path.exists() && !path.is_dir() {
            files.push(Ok(path.clone()));
            continue;
        }
        files.extend(list_files_recursively(path)?.into_iter().map(|file| check_extension(&file).map(|()| file)));
    }
    // An ATIF trajectory must be read before the files of its continuations and sub-agents.
    files.sort_by_cached_key(|file| {
        let name = file.as_ref().map(|path| path.to_string_lossy()).unwrap_or_default();
        (name.contains(".cont-"), !name.ends_with("trajectory.json"))
    });
    Ok(ConversationReader {
        files: files.into(),
        import: import.clone(),
        archive: None,
        current_file: None,
        linked_files: HashSet::new(),
        hashes_by_id: HashMap::new(),
        stems: HashMap::new(),
        summary: ImportSummary::default(),
        unmatched_values: Some(vec![BTreeSet::new(); import.filters.len()]),
        first_path,
    })
}

fn check_extension(path: &Path) -> Result<(), InputError> {
    if has_extension(&strip_compression_extension(path), &EXTENSIONS) {
        return Ok(());
    }
    Err(InputError::from_file(path, format!("skipped, as its extension is not one of .{}", EXTENSIONS.join(", ."))))
}

/// An iterator over conversations. Each error is a skipped record, file or `[import]` field; iteration continues after
/// it.
pub struct ConversationReader {
    files: VecDeque<Result<PathBuf, InputError>>,
    first_path: PathBuf,
    import: ImportSettings,
    /// The archive whose entries are read before the next file.
    archive: Option<Archive>,
    current_file: Option<ConversationFile>,
    /// The canonical paths of files that were read as part of another's conversation.
    linked_files: HashSet<PathBuf>,
    /// For each id, a hash of each conversation that had it. An id that was generated for a repeat has none.
    hashes_by_id: HashMap<Text, HashSet<u64>>,
    /// For each file name without its extension, the number of each file that had it.
    stems: HashMap<String, HashMap<PathBuf, usize>>,
    summary: ImportSummary,
    /// For each filter, some values of its field. `None` once a conversation has been selected.
    unmatched_values: Option<Vec<BTreeSet<Text>>>,
}

struct ConversationFile {
    path: PathBuf,
    conversations: ImportedStream,
    /// The `[import]` paths that no conversation has matched yet. One record may lack a field, but a path that all lack
    /// is a typo.
    unmatched_import: ImportSettings,
}

impl Iterator for ConversationReader {
    type Item = Result<Conversation, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let read = self.read_next_conversation().transpose().or_else(|| self.take_filter_error().map(Err))?;
        match &read {
            Ok(conversation) => self.summary.add_conversation(conversation),
            Err(_) => self.summary.left_out.add_count(SkipReason::Refused, 1),
        }
        Some(read)
    }
}

impl ConversationReader {
    /// The formats and counts of everything that has been yielded so far.
    pub fn summary(&self) -> &ImportSummary {
        &self.summary
    }

    fn read_next_conversation(&mut self) -> Result<Option<Conversation>, InputError> {
        loop {
            let Some(file) = &mut self.current_file else {
                let Some(input) = self.open_next_input()? else { return Ok(None) };
                self.start_file(input)?;
                continue;
            };
            let Some(imported) = file.conversations.next().transpose()? else {
                let unmatched = std::mem::take(&mut file.unmatched_import);
                let path = std::mem::take(&mut file.path);
                self.current_file = None;
                let Some(field) = unmatched.persona.or(unmatched.expected) else { continue };
                let cause = format!("no record has `{field}`, which `[import]` names; check that path");
                return Err(InputError::from_file(&path, cause));
            };
            file.unmatched_import.persona.take_if(|path| get_field(&imported.record, path).is_some());
            file.unmatched_import.expected.take_if(|path| get_field(&imported.record, path).is_some());
            let (path, line) = (file.path.clone(), imported.line);
            let accepted =
                self.accept_conversation(imported).map_err(|cause| InputError::from_line(&path, line, cause))?;
            if accepted.is_some() {
                return Ok(accepted);
            }
        }
    }

    fn open_next_input(&mut self) -> Result<Option<InputFile>, InputError> {
        if let Some(entry) = self.archive.as_mut().and_then(Iterator::next).transpose()? {
            if strip_compression_extension(&entry.path) != entry.path {
                return Err(InputError::from_file(&entry.path, "is a compressed file within an archive; extract it"));
            }
            return Ok(Some(InputFile { stem: make_unique_stem(&entry.path, &mut self.stems), ..entry }));
        }
        self.archive = None;
        while let Some(path) = self.files.pop_front().transpose()? {
            if !path.canonicalize().is_ok_and(|path| self.linked_files.contains(&path)) {
                return InputFile::open_path(&path, make_unique_stem(&path, &mut self.stems)).map(Some);
            }
        }
        Ok(None)
    }

    /// Selects the importer for `input`, or starts on its entries if it is an archive.
    fn start_file(&mut self, input: InputFile) -> Result<(), InputError> {
        let sample = FileSample::from_input(&input)?;
        let is_zip = sample.text.as_bytes().starts_with(ZIP_MAGIC);
        if is_zip {
            let mut archive = Archive::open_input(&input)?;
            if !logs::is_inspect_archive(&archive) {
                if self.archive.is_some() {
                    return Err(InputError::from_file(&input.path, "is an archive within an archive; extract it"));
                }
                archive.retain_entries(|name| check_extension(Path::new(name)).is_ok());
                self.archive = Some(archive);
                return Ok(());
            }
        }
        let name = self.import.format.as_deref().or(self.import.has_layout().then_some("generic")).filter(|_| !is_zip);
        let is_match = |importer: &&&dyn Importer| match name {
            Some(name) => importer.get_name() == name,
            None => importer.recognizes_file(&sample),
        };
        let importer = IMPORTERS.iter().find(is_match).expect("the name was checked, and `generic` takes any file");
        let path = input.path.clone();
        let mut conversations = importer.read_file(input, &self.import)?.peekable();
        if conversations.peek().is_none() {
            return Err(InputError::from_file(&path, "contains no conversations"));
        }
        *self.summary.formats.entry(importer.get_name()).or_default() += 1;
        let unmatched_import = self.import.clone();
        self.current_file = Some(ConversationFile { path, conversations: Box::new(conversations), unmatched_import });
        Ok(())
    }

    /// Returns the conversation with its final id and case, or `None` if `--where` does not select it.
    fn accept_conversation(&mut self, imported: ImportedConversation) -> Result<Option<Conversation>, TranscriptError> {
        let ImportedConversation { mut conversation, record, skipped, is_from_rows, linked_files, .. } = imported;
        self.linked_files.extend(linked_files.iter().filter_map(|path| path.canonicalize().ok()));
        if !selection::is_selected(&conversation, &record, &self.import) {
            self.summary.left_out.add_count(SkipReason::Filtered, 1);
            for (filter, values) in self.import.filters.iter().zip(self.unmatched_values.iter_mut().flatten()) {
                let value = selection::get_filter_value(filter, &conversation, &record);
                let has_capacity = values.len() < MAX_LISTED_VALUES;
                values.extend(value.filter(|_| has_capacity).map(|value| to_plain_text(&value)));
            }
            return Ok(None);
        }
        self.unmatched_values = None;
        selection::apply_import_fields(&mut conversation, &record, &self.import)?;
        let conversation = deduplicate_conversation(conversation, is_from_rows, &mut self.hashes_by_id)?;
        self.summary.left_out.add_counts(&skipped);
        Ok(Some(conversation))
    }

    /// Returns, once, the error for filters that rejected every conversation.
    fn take_filter_error(&mut self) -> Option<InputError> {
        let values = self.unmatched_values.take()?;
        let count = self.summary.left_out.0.get(&SkipReason::Filtered)?;
        let mut cause = format!("`--where` selects none of the {count} conversation(s)");
        for (filter, values) in self.import.filters.iter().zip(values) {
            let values: Vec<_> = values.iter().map(|value| format!("`{value:.40}`")).collect();
            cause += &match values.is_empty() {
                true => format!("; none has the field `{}`", filter.path),
                false => format!("; `{}` has values such as {}", filter.path, values.join(", ")),
            };
        }
        Some(InputError::from_file(&self.first_path, cause))
    }
}

/// Returns the stem used to name conversations that have no id. `a/chat.json` and `b/chat.json` need different stems,
/// or they would count as one case.
fn make_unique_stem(path: &Path, stems: &mut HashMap<String, HashMap<PathBuf, usize>>) -> Text {
    let stem = normalize_nfc(&strip_compression_extension(path).file_stem().unwrap_or_default().to_string_lossy())
        .into_owned();
    let duplicates = stems.entry(stem.clone()).or_default();
    let next = duplicates.len() + 1;
    match *duplicates.entry(path.canonicalize().unwrap_or_else(|_| path.into())).or_insert(next) {
        1 => stem.into(),
        number => format!("{stem}~{number}").into(),
    }
}

/// Gives a conversation with a repeated id a new id, as another trial of the same case. An exact copy is an error, so
/// that it does not count twice.
fn deduplicate_conversation(
    mut conversation: Conversation,
    is_from_rows: bool,
    ids: &mut HashMap<Text, HashSet<u64>>,
) -> Result<Conversation, TranscriptError> {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    conversation.case.hash(&mut hasher);
    for entry in &conversation.messages {
        entry.message.hash(&mut hasher);
    }
    let is_taken = ids.contains_key(&conversation.id);
    let duplicates = ids.entry(conversation.id.clone()).or_default();
    if !duplicates.insert(hasher.finish()) {
        return Err(TranscriptError::DuplicateConversation { id: conversation.id });
    }
    if duplicates.len() > 1 && is_from_rows {
        return Err(TranscriptError::SplitAcrossFiles { id: conversation.id });
    }
    if is_taken {
        let mut candidates =
            (duplicates.len().max(2)..).map(|number| Text::from(format!("{}~{number}", conversation.id)));
        conversation.id = candidates.find(|id| !ids.contains_key(id)).expect("the range is unbounded");
        ids.insert(conversation.id.clone(), HashSet::new());
    }
    Ok(conversation)
}
