//! Keeps the mask out of the user's files. A model that read `[redacted]` would otherwise write it over the secret.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::Value;

use super::Secrets;

const MAX_SCANNED_FILE_BYTES: u64 = 16 << 20;

/// A tool call or a script could write the mask in place of a secret.
#[derive(Debug, thiserror::Error)]
#[error(
    "refused, because `{}` stands for a secret value and must not be written to a file. \
     Edit only the text around it, or refer to the secret by its environment variable",
    Secrets::MASK
)]
pub(crate) struct MaskWriteError;

impl Secrets {
    /// Records whether the job's inputs were redacted, so that every agent may have read the mask.
    pub fn with_masked_inputs(self, has_masked_inputs: bool) -> Self {
        Self { has_masked_inputs, ..self }
    }

    /// A copy for one agent's tools, which remembers whether it has shown that agent the mask.
    pub fn track_masks(&self) -> Self {
        Self { has_shown_mask: Some(Arc::new(AtomicBool::new(self.has_masked_inputs))), ..self.clone() }
    }

    /// Refuses a tool call whose `arguments_json` could write the mask in place of a secret.
    pub(crate) fn check_arguments(&self, cwd: &Path, arguments_json: &str) -> Result<(), MaskWriteError> {
        if !arguments_json.contains(Self::MASK) {
            return Ok(());
        }
        let arguments: Value = serde_json::from_str(arguments_json).unwrap_or_default();
        let values = arguments.as_object().into_iter().flat_map(|fields| fields.values());
        self.check_mask(cwd, values.filter_map(Value::as_str).collect())
    }

    /// Refuses a `script` that, with the variables in `env`, could write the mask in place of a secret.
    pub(crate) fn check_script(
        &self,
        cwd: &Path,
        script: &str,
        env: &[(String, String)],
    ) -> Result<(), MaskWriteError> {
        if script.contains(Self::MASK) || env.iter().any(|(_, value)| value.contains(Self::MASK)) {
            return self.check_mask(cwd, vec![script]);
        }
        Ok(())
    }

    /// The mask is ordinary text unless it was shown in place of a secret, or `texts` name a file that holds one.
    fn check_mask(&self, cwd: &Path, texts: Vec<&str>) -> Result<(), MaskWriteError> {
        let is_separator = |character: char| character.is_whitespace() || "\"'`<>|;&()=,".contains(character);
        let mut paths = texts.iter().flat_map(|text| text.split(is_separator).chain([*text]));
        let has_shown_mask = self.has_shown_mask.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
        if !has_shown_mask && !paths.any(|path| self.has_secret_in_file(&cwd.join(path))) {
            return Ok(());
        }
        Err(MaskWriteError)
    }

    fn has_secret_in_file(&self, path: &Path) -> bool {
        let is_scannable = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SCANNED_FILE_BYTES);
        is_scannable && std::fs::read(path).is_ok_and(|bytes| self.is_match(&String::from_utf8_lossy(&bytes)))
    }
}
