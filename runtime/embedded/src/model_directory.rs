//! A model's files, in the Hugging Face layout.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use candle_core::{DType, Device, safetensors::MmapedSafetensors};
use candle_nn::VarBuilder;
use forkcast_core::strip_bom;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokenizers::Tokenizer;

use crate::error::LoadError;

pub const CONFIG_FILE: &str = "config.json";
pub const TOKENIZER_FILE: &str = "tokenizer.json";
pub const WEIGHTS_FILE: &str = "model.safetensors";
pub const SHARD_INDEX_FILE: &str = "model.safetensors.index.json";
/// Several times the size of the largest tokenizer file in use.
const MAX_TEXT_BYTES: u64 = 128 << 20;

/// The architectures that a loader supports and the files that it reads.
pub struct ModelRequirements {
    pub model_types: &'static [&'static str],
    /// Besides the configuration, the tokenizer and the weights.
    pub optional_files: &'static [&'static str],
}

/// A directory that contains one model's files.
pub struct ModelDirectory {
    /// The repository name or path, as the user specified it.
    pub model: String,
    pub path: PathBuf,
}

impl ModelDirectory {
    pub fn check_requirements(&self, requirements: &ModelRequirements) -> Result<(), LoadError> {
        #[derive(Deserialize)]
        struct ArchitectureConfig {
            model_type: Option<String>,
            quantization_config: Option<IgnoredAny>,
        }
        let config: ArchitectureConfig = self.read_json(CONFIG_FILE)?;
        let model_type = config.model_type.unwrap_or_else(|| "untyped".into());
        let found = if config.quantization_config.is_some() { format!("quantised {model_type}") } else { model_type };
        if requirements.model_types.contains(&found.as_str()) {
            return Ok(());
        }
        Err(LoadError::Unsupported {
            model: self.model.clone(),
            found,
            supported: requirements.model_types.join(" or "),
        })
    }

    pub fn read_text(&self, file: &str) -> Result<Option<String>, LoadError> {
        let path = self.path.join(file);
        let mut text = String::new();
        match File::open(&path).and_then(|file| file.take(MAX_TEXT_BYTES).read_to_string(&mut text)) {
            Ok(bytes) if bytes as u64 == MAX_TEXT_BYTES => {
                Err(LoadError::from_read_error(path, "the file exceeds the limit of 128 MiB"))
            }
            Ok(_) => Ok(Some(strip_bom(&text).into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(LoadError::from_read_error(path, error)),
        }
    }

    pub fn read_optional_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>, LoadError> {
        let parsed = self.read_text(file)?.map(|text| serde_json::from_str(&text)).transpose();
        parsed.map_err(|error| LoadError::from_read_error(self.path.join(file), error))
    }

    pub fn read_json<T: DeserializeOwned>(&self, file: &str) -> Result<T, LoadError> {
        self.read_optional_json(file)?.ok_or_else(|| self.build_missing_file_error(file))
    }

    pub fn load_tokenizer(&self) -> Result<Tokenizer, LoadError> {
        let json = self.read_text(TOKENIZER_FILE)?.ok_or_else(|| self.build_missing_file_error(TOKENIZER_FILE))?;
        tokenizers::from_str(&json).map_err(|error| LoadError::from_read_error(self.path.join(TOKENIZER_FILE), error))
    }

    pub fn list_weight_files(&self) -> Result<BTreeSet<String>, LoadError> {
        #[derive(Deserialize)]
        struct ShardIndex {
            weight_map: BTreeMap<String, String>,
        }
        let Some(index) = self.read_optional_json::<ShardIndex>(SHARD_INDEX_FILE)? else {
            return Ok([WEIGHTS_FILE.into()].into());
        };
        let shards: BTreeSet<String> = index.weight_map.into_values().collect();
        match shards.iter().find(|shard| !is_plain_name(shard)) {
            Some(shard) => Err(LoadError::from_read_error(
                self.path.join(SHARD_INDEX_FILE),
                format!("`{shard}` is not a file name"),
            )),
            None => Ok(shards),
        }
    }

    /// Builds a network from the weights, as 32-bit floats.
    pub fn load_network<T>(&self, build: impl FnOnce(VarBuilder) -> candle_core::Result<T>) -> Result<T, LoadError> {
        let files = self.list_weight_files()?;
        if let Some(missing) = files.iter().find(|file| !self.path.join(file).is_file()) {
            return Err(self.build_missing_file_error(missing));
        }
        let paths: Vec<PathBuf> = files.iter().map(|file| self.path.join(file)).collect();
        // SAFETY: the files are mapped only while `build` copies them, and the cache never changes a file in place.
        let weights = unsafe { VarBuilder::from_mmaped_safetensors(&paths, DType::F32, &Device::Cpu) };
        weights.and_then(build).map_err(|error| LoadError::from_read_error(&self.path, error))
    }

    pub fn build_missing_file_error(&self, file: &str) -> LoadError {
        LoadError::Incomplete { model: self.model.clone(), file: file.into() }
    }

    pub fn new(model: &str, path: &Path) -> Self {
        Self { model: model.into(), path: path.into() }
    }
}

/// Whether the file at `path` is valid in the format that its extension names, if that is JSON or safetensors.
pub fn is_well_formed(path: &Path) -> bool {
    match path.extension().and_then(OsStr::to_str) {
        Some("json") => {
            fs::read_to_string(path).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(strip_bom(&text)).is_ok())
        }
        // SAFETY: the file is mapped only to read its header, and the cache never changes a file in place.
        Some("safetensors") => unsafe { MmapedSafetensors::new(path) }.is_ok(),
        _ => true,
    }
}

/// Whether `name` is safe as one segment of a path and of a URL.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}
