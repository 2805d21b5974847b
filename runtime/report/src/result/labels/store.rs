//! The labels that are stored with a job: an append-only file beside the journal, so that storing one needs no lock.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use forkcast_journal::{JobDir, JournalError, LABELS_FILE, StoredJob, build_private_file_options};
use serde::{Deserialize, Serialize};

use super::{LabelError, LabelSample, Labels, parse_label};

/// One line of the file. It replaces any earlier line with the same `sample_id`.
#[derive(Serialize, Deserialize)]
struct StoredLabel {
    sample_id: String,
    /// `None` removes the label.
    label: Option<f64>,
}

/// Returns the path of the file that stores the labels of the job in `dir`. The file only grows.
pub fn get_labels_path(dir: &JobDir) -> PathBuf {
    dir.path().join(LABELS_FILE)
}

/// Returns the labels that are stored with the job in `dir`, including those for an earlier primary score.
pub fn read_stored_labels(dir: &JobDir) -> Result<Labels, JournalError> {
    let path = get_labels_path(dir);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(JournalError::map_io_error(&path))?,
    };
    let mut labels = Labels::new();
    // A crash can truncate a line, whose label was then never acknowledged.
    for line in bytes.split(|byte| *byte == b'\n') {
        match serde_json::from_slice(line) {
            Ok(StoredLabel { sample_id, label: Some(value) }) => drop(labels.insert(sample_id, value)),
            Ok(StoredLabel { sample_id, label: None }) => drop(labels.remove(&sample_id)),
            Err(_) => {}
        }
    }
    Ok(labels)
}

impl LabelSample {
    /// Durably stores `label` for the run `sample_id` of `job`. A blank `label` removes the stored one.
    pub fn store_label(&self, job: &StoredJob, sample_id: &str, label: &str) -> Result<(), LabelError> {
        if self.items.iter().all(|item| item.sample_id != sample_id) {
            return Err(self.create_unknown_id_error(sample_id));
        }
        let label = (!label.trim().is_empty()).then(|| parse_label(label, self.score.range)).transpose()?;
        // The leading line break ends a truncated line.
        let line = format!("\n{}", serde_json::json!(StoredLabel { sample_id: sample_id.into(), label }));
        let path = get_labels_path(&job.dir);
        let append_line = || {
            let mut file = build_private_file_options().append(true).open(&path)?;
            file.write_all(line.as_bytes())?;
            file.sync_data()
        };
        Ok(append_line().map_err(JournalError::map_io_error(&path))?)
    }
}
