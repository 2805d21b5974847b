//! Outputs too large for the context, stored as plain files in the run's `artifacts` directory, which commands can also
//! access.

use std::{fs, io, path::PathBuf};

use forkcast_journal::to_directory_name;
use serde::{Serialize, de::DeserializeOwned};

/// The artifact store of one run.
pub struct Artifacts(pub PathBuf);

impl Artifacts {
    /// Writes `value` as JSON to the artifact `id` and syncs it to disk.
    pub fn store(&self, id: &str, value: &impl Serialize) -> io::Result<()> {
        let file = fs::File::create(self.get_path(id))?;
        io::Write::write_all(&mut &file, &serde_json::to_vec(value)?)?;
        file.sync_data()
    }

    /// Reads the artifact `id` and deserializes it from JSON.
    pub fn read_artifact<T: DeserializeOwned>(&self, id: &str) -> io::Result<T> {
        Ok(serde_json::from_slice(&fs::read(self.get_path(id))?)?)
    }

    /// Returns the path of the file that stores the artifact `id`.
    pub fn get_path(&self, id: &str) -> PathBuf {
        self.0.join(format!("{}.json", to_directory_name(id)))
    }
}
