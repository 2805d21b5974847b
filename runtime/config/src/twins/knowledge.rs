//! A twin's `knowledge` and `retrieval`: the documents that its bot may search.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

use crate::{
    InputError, MAX_TEXT_BYTES, canonicalize_path,
    files::list_files_recursively,
    normalize_nfc, read_text,
    toml_item::{Result, TomlItem},
};

/// Total size limit for all collections, because a job stores them.
const MAX_KNOWLEDGE_BYTES: usize = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Document {
    /// The document's path relative to its collection.
    pub name: Text,
    pub text: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetrievalSettings {
    pub style: RetrievalStyle,
    pub top_k: usize,
    pub ranking: Ranking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RetrievalStyle {
    /// The top-ranked passages are inserted into the prompt.
    Inject,
    /// The bot gets one search tool for each collection.
    Tools,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranking {
    Bm25,
    Embeddings,
    Both,
}

impl Default for RetrievalSettings {
    fn default() -> Self {
        Self { style: RetrievalStyle::Inject, top_k: 4, ranking: Ranking::Bm25 }
    }
}

/// Reads a `retrieval` table, or a string as shorthand for its `style`.
pub(super) fn read_retrieval(item: TomlItem) -> Result<RetrievalSettings> {
    let defaults = RetrievalSettings::default();
    let read_style = |style: TomlItem| {
        let chosen = style.read_choice(&[("inject", RetrievalStyle::Inject), ("tools", RetrievalStyle::Tools)]);
        chosen.map(|style| style.unwrap_or(defaults.style))
    };
    if item.as_str().is_some() {
        return Ok(RetrievalSettings { style: read_style(item)?, ..defaults });
    }
    let [style, top_k, ranking] = item.read_fields(["style", "top_k", "ranking"])?;
    let rankings = [("bm25", Ranking::Bm25), ("embeddings", Ranking::Embeddings), ("both", Ranking::Both)];
    Ok(RetrievalSettings {
        style: read_style(style)?,
        top_k: top_k.read_integer(1..=1000)?.map_or(defaults.top_k, |count| count as usize),
        ranking: ranking.read_choice(&rankings)?.unwrap_or(defaults.ranking),
    })
}

/// Loads document collections, each once even if several twins reference it.
#[derive(Default)]
pub(super) struct CollectionLoader {
    pub(super) collections: BTreeMap<Text, Vec<Document>>,
    pub(super) notes: Vec<String>,
    name_by_path: HashMap<PathBuf, Text>,
    total_bytes: usize,
}

/// Why a knowledge collection cannot be loaded.
#[derive(Debug, thiserror::Error)]
enum CollectionError {
    #[error(transparent)]
    Unreadable(#[from] InputError),
    #[error("the collections hold more than the limit of {} MiB; use smaller directories", MAX_KNOWLEDGE_BYTES >> 20)]
    TooLarge,
    #[error(
        "{} holds no text documents{}",
        path.display(),
        first_note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default()
    )]
    NoDocuments { path: PathBuf, first_note: Option<String> },
}

impl CollectionLoader {
    /// Loads the collections in a twin's `knowledge` list and returns their names.
    pub(super) fn load_collections(&mut self, list: TomlItem) -> Result<Vec<Text>> {
        let mut names = Vec::new();
        for item in list.list_items() {
            let Some(path) = item.read_path()? else { continue };
            let name = self.load_collection(&path).map_err(|cause| item.build_error(cause))?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn load_collection(&mut self, path: &Path) -> std::result::Result<Text, CollectionError> {
        let canonical_path = canonicalize_path(path)?;
        if let Some(name) = self.name_by_path.get(&canonical_path) {
            return Ok(name.clone());
        }
        let documents = self.read_documents(path)?;
        let stem = normalize_path_name(Path::new(canonical_path.file_stem().unwrap_or_default()));
        let mut name = stem.clone();
        for suffix in 2.. {
            if !self.collections.contains_key(&name) {
                break;
            }
            name = format!("{stem}_{suffix}").into();
        }
        self.collections.insert(name.clone(), documents);
        self.name_by_path.insert(canonical_path, name.clone());
        Ok(name)
    }

    fn read_documents(&mut self, root: &Path) -> std::result::Result<Vec<Document>, CollectionError> {
        let directory = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
        let initial_note_count = self.notes.len();
        let mut documents = Vec::new();
        for file in list_files_recursively(root)? {
            match read_text(&file, MAX_TEXT_BYTES) {
                Err(error) => self.notes.push(format!("skipped {error}")),
                Ok(text) if text.starts_with("%PDF-") => {
                    self.notes.push(format!("skipped {}: convert a PDF to text first", file.display()));
                }
                Ok(text) if text.trim().is_empty() => self.notes.push(format!("skipped {}: empty", file.display())),
                Ok(text) => {
                    self.total_bytes += text.len();
                    let name = normalize_path_name(file.strip_prefix(directory).unwrap_or(&file));
                    documents.push(Document { name, text: text.into() });
                }
            }
            if self.total_bytes > MAX_KNOWLEDGE_BYTES {
                return Err(CollectionError::TooLarge);
            }
        }
        if documents.is_empty() {
            let first_note = self.notes.get(initial_note_count).cloned();
            return Err(CollectionError::NoDocuments { path: root.into(), first_note });
        }
        documents.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(documents)
    }
}

/// Returns `path` in Unicode NFC. macOS stores file names decomposed, which would make prompts differ between machines.
fn normalize_path_name(path: &Path) -> Text {
    normalize_nfc(&path.to_string_lossy()).into()
}
