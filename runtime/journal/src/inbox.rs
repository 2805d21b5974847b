//! The inbox through which other processes control a job without writing to its journal.

use std::{collections::BTreeMap, fs, path::PathBuf};

use forkcast_core::Text;
use serde::{Deserialize, Serialize};

use crate::{Answer, JournalError, RunId, create_private_directory, job_dir::JobDir, replace_json};

/// A request from another process to the one that runs the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InboxMessage {
    Cancel,
    Answer { run: Option<RunId>, key: Text, answer: Answer },
}

impl JobDir {
    pub fn post_message(&self, message: &InboxMessage) -> Result<(), JournalError> {
        let inbox = self.path().join("inbox");
        create_private_directory(&inbox).map_err(JournalError::map_io_error(&inbox))?;
        replace_json(
            &inbox.join(format!("{}-{}.json", jiff::Timestamp::now().as_nanosecond(), std::process::id())),
            message,
        )
    }

    /// Returns the inbox's messages, oldest first. A message stays until its handler discards it.
    pub fn read_messages(&self) -> Vec<InboxMessage> {
        self.read_inbox().into_values().collect()
    }

    /// Deletes the messages for which `should_discard` returns true.
    pub fn discard_messages(&self, should_discard: impl Fn(&InboxMessage) -> bool) {
        for (path, _) in self.read_inbox().iter().filter(|(_, message)| should_discard(message)) {
            fs::remove_file(path).ok();
        }
    }

    fn read_inbox(&self) -> BTreeMap<PathBuf, InboxMessage> {
        (fs::read_dir(self.path().join("inbox")).into_iter().flatten().flatten())
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
            .filter_map(|path| Some((path.clone(), serde_json::from_slice(&fs::read(path).ok()?).ok()?)))
            .collect()
    }
}
