//! A job's own copy of the saved conversations whose forks are known only once they are labelled.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Seek, SeekFrom, Write},
    path::PathBuf,
};

use forkcast_journal::{JobDir, JournalError};
use forkcast_transcript::Conversation;
use serde_json::{Deserializer, StreamDeserializer, de::IoRead};

use crate::get_stream_directory;

fn get_unlabelled_path(dir: &JobDir) -> PathBuf {
    get_stream_directory(dir).join("unlabelled.jsonl")
}

/// Whether [`save_unlabelled`] has stored any conversations for the job `dir`.
pub fn has_unlabelled_conversations(dir: &JobDir) -> bool {
    get_unlabelled_path(dir).exists()
}

/// Saves the job's copy of `conversations`. Call it before creating the journal, so that no job exists without its
/// input.
pub fn save_unlabelled_conversations(dir: &JobDir, conversations: Vec<Conversation>) -> Result<(), JournalError> {
    if conversations.is_empty() {
        return Ok(());
    }
    let directory = get_stream_directory(dir);
    let path = get_unlabelled_path(dir);
    let write = || -> io::Result<()> {
        fs::create_dir_all(&directory)?;
        let mut file = BufWriter::new(File::create(&path)?);
        for conversation in conversations {
            serde_json::to_writer(&mut file, &conversation)?;
            file.write_all(b"\n")?;
        }
        file.into_inner()?.sync_data()?;
        File::open(&directory)?.sync_all()
    };
    write().map_err(JournalError::map_io_error(&path))
}

/// Reads the conversations that [`save_unlabelled`] stored.
pub struct UnlabelledReader {
    path: PathBuf,
    start_offset: u64,
    conversations: StreamDeserializer<'static, IoRead<BufReader<File>>, Conversation>,
}

impl UnlabelledReader {
    /// `start_offset` is 0 or an earlier result of [`Self::get_offset`].
    pub fn open_directory(dir: &JobDir, start_offset: u64) -> Result<Self, JournalError> {
        let path = get_unlabelled_path(dir);
        let mut file = File::open(&path).map_err(JournalError::map_io_error(&path))?;
        file.seek(SeekFrom::Start(start_offset)).map_err(JournalError::map_io_error(&path))?;
        Ok(Self { path, start_offset, conversations: Deserializer::from_reader(BufReader::new(file)).into_iter() })
    }

    /// Reads conversations until they total `min_message_count` messages. The batch is empty at the end of the file.
    pub fn read_batch(&mut self, min_message_count: usize) -> Result<Vec<Conversation>, JournalError> {
        let mut batch = Vec::new();
        let mut message_count = 0;
        while message_count < min_message_count
            && let Some(parsed) = self.conversations.next()
        {
            let conversation = parsed.map_err(|error| JournalError::map_io_error(&self.path)(error.into()))?;
            message_count += conversation.messages.len();
            batch.push(conversation);
        }
        Ok(batch)
    }

    /// Returns the byte offset after the latest batch.
    pub fn get_offset(&self) -> u64 {
        self.start_offset + self.conversations.byte_offset() as u64
    }
}
