//! Sources of live entries: Redis, a file, stdin or OTLP.

use std::{fs, io, path::PathBuf, time::Duration};

use forkcast_broker::{
    BrokerError, SOURCE_PASSWORD_VARIABLE, StreamConsumer, add_password, get_stream_names, is_permanent_error,
};
use forkcast_config::ImportSettings;
use forkcast_core::{Durability, write_atomically};
use forkcast_journal::{JobDir, JournalError};
use tokio::time::{Instant, sleep};

use crate::{
    get_stream_directory,
    lines::{FilePosition, FileTailer, StdinLines, read_stdin_lines},
    otlp::{EntryRedactor, OtlpError, OtlpReceiver},
    posted_messages,
};

const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// An idle file yields an empty batch after this long, so that its consumed input can be truncated.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);

/// Why a source cannot be read. The user can fix each cause and resume the job.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot read the source: {0}. Resume when it is readable")]
    UnreadableFile(io::Error),
    #[error("{0}. A job stores no password; give it in {SOURCE_PASSWORD_VARIABLE}")]
    RedisRefused(BrokerError),
    #[error(
        "this job watches other streams. Set MSG_CHANNEL={messages} and TOUCHPOINT_CHANNEL={touchpoints}, and resume"
    )]
    StreamNamesChanged { messages: String, touchpoints: String },
    #[error(transparent)]
    Otlp(#[from] OtlpError),
    #[error(transparent)]
    Storage(#[from] JournalError),
}

/// Where a watch reads its entries.
pub enum SourceLocation {
    /// The URL, including its password.
    Redis(String),
    /// The `otlp://` URL to listen at.
    Otlp(String),
    File(PathBuf),
    Stdin,
}

impl SourceLocation {
    /// Parses the value of `--source`. A Redis URL gets the password in the environment, if one is set.
    pub fn parse_text(source: &str) -> Self {
        match source {
            "-" => Self::Stdin,
            url if url.starts_with("otlp://") => Self::Otlp(url.into()),
            url if url.contains("://") => Self::Redis(add_env_password(url)),
            path => Self::File(path.into()),
        }
    }
}

fn add_env_password(url: &str) -> String {
    let password = std::env::var(SOURCE_PASSWORD_VARIABLE);
    password.map_or_else(|_| url.into(), |password| add_password(url, Some(&password)))
}

/// Stores the Redis stream names on the first call, and fails if they differ on a later one. They come from the
/// environment, so a `resume` from another shell could otherwise use different streams.
pub fn check_stream_names_unchanged(dir: &JobDir) -> Result<(), SourceError> {
    let directory = get_stream_directory(dir);
    let path = directory.join("streams.json");
    let current_names = get_stream_names();
    let original_names = fs::read(&path).ok().and_then(|json| serde_json::from_slice::<[String; 2]>(&json).ok());
    match original_names {
        Some(names) if names == current_names => Ok(()),
        Some([messages, touchpoints]) => Err(SourceError::StreamNamesChanged { messages, touchpoints }),
        None => {
            let json = serde_json::to_vec(&current_names).expect("a string array is serializable");
            let saved =
                fs::create_dir_all(&directory).and_then(|()| write_atomically(&path, &json, Durability::PowerLoss));
            Ok(saved.map_err(JournalError::map_io_error(&path))?)
        }
    }
}

/// The entries of one read. If it is dropped unconsumed, a newly opened reader returns the same entries again.
pub struct SourceBatch(BatchContent);

enum BatchContent {
    Payloads(Vec<Option<Vec<u8>>>),
    FileLines(Vec<Vec<u8>>),
    StdinLines(StdinLines),
}

impl SourceBatch {
    /// Returns the entries, each `None` if it has no payload. Lines of stdin cannot be read again afterwards.
    pub fn into_entries(self) -> Vec<Option<Vec<u8>>> {
        let lines = match self.0 {
            BatchContent::Payloads(payloads) => return payloads,
            BatchContent::FileLines(lines) => lines,
            BatchContent::StdinLines(lines) => lines.consume_lines(),
        };
        lines.into_iter().filter(|line| !line.trim_ascii().is_empty()).map(Some).collect()
    }
}

/// An open source.
pub struct SourceReader(ReaderKind);

enum ReaderKind {
    Redis {
        consumer: Box<StreamConsumer>,
        retrier: RedisRetrier,
    },
    File {
        tailer: FileTailer,
        /// Set if the file holds posted messages.
        posted_path: Option<PathBuf>,
    },
    Stdin,
    Otlp {
        url: String,
        directory: PathBuf,
        import: Box<ImportSettings>,
        redact_entry: EntryRedactor,
        /// Started by the first read, so that no request waits while the log is scanned again.
        receiver: Option<Box<OtlpReceiver>>,
    },
}

impl SourceReader {
    /// Opens `location` for the job `job_id` in `dir`. A file is read from `position`.
    pub fn open_source(
        location: &SourceLocation,
        dir: &JobDir,
        job_id: &str,
        import: &ImportSettings,
        position: FilePosition,
        redact_entry: EntryRedactor,
    ) -> Self {
        Self(match location {
            SourceLocation::Redis(url) => ReaderKind::Redis {
                consumer: StreamConsumer::new(url.clone(), format!("forkcast-{job_id}")).into(),
                retrier: RedisRetrier::default(),
            },
            SourceLocation::File(path) => ReaderKind::File {
                tailer: FileTailer::new(path.clone(), position),
                posted_path: posted_messages::find_posted_file(dir, path),
            },
            SourceLocation::Stdin => ReaderKind::Stdin,
            SourceLocation::Otlp(url) => ReaderKind::Otlp {
                url: url.clone(),
                directory: get_stream_directory(dir),
                import: import.clone().into(),
                redact_entry,
                receiver: None,
            },
        })
    }

    /// Waits for up to about `count` entries. The batch is empty if the source is idle, and `None` at its end.
    pub async fn read_batch(&mut self, count: usize) -> Result<Option<SourceBatch>, SourceError> {
        let content = match &mut self.0 {
            ReaderKind::Redis { consumer, retrier } => {
                let payloads = retrier.handle_result(consumer.read_payloads(count).await).await?;
                Some(BatchContent::Payloads(payloads.unwrap_or_default()))
            }
            ReaderKind::File { tailer, .. } => Some(BatchContent::FileLines(poll_file(tailer, count).await?)),
            ReaderKind::Stdin => read_stdin_lines(count).await.map(BatchContent::StdinLines),
            ReaderKind::Otlp { url, directory, import, redact_entry, receiver } => {
                let receiver = match receiver {
                    Some(receiver) => receiver,
                    None => receiver
                        .insert(OtlpReceiver::start_server(url, directory, import, redact_entry.clone()).await?.into()),
                };
                Some(BatchContent::FileLines(receiver.read_records().await?))
            }
        };
        Ok(content.map(SourceBatch))
    }

    /// Acknowledges the latest batch. Call it once that batch is durable.
    pub async fn acknowledge_batch(&mut self) -> Result<(), SourceError> {
        if let ReaderKind::Otlp { receiver: Some(receiver), .. } = &mut self.0 {
            receiver.acknowledge_requests()?;
        }
        let ReaderKind::Redis { consumer, retrier } = &mut self.0 else { return Ok(()) };
        retrier.handle_result(consumer.acknowledge_entries().await).await.map(drop)
    }

    /// Truncates the posted-messages file. Call it once everything read is durable. Returns whether the position
    /// changed.
    pub fn truncate_consumed_input(&mut self) -> io::Result<bool> {
        let ReaderKind::File { tailer, posted_path: Some(path) } = &mut self.0 else { return Ok(false) };
        let is_truncated =
            tailer.position.offset > 0 && posted_messages::truncate_if_consumed(path, tailer.position.offset)?;
        if is_truncated {
            *tailer = FileTailer::new(path.clone(), FilePosition::default());
        }
        Ok(is_truncated)
    }

    /// Returns the position after the latest batch. It is the default for a source that is not a file.
    pub fn get_position(&self) -> FilePosition {
        if let ReaderKind::File { tailer, .. } = &self.0 { tailer.position } else { FilePosition::default() }
    }
}

async fn poll_file(tailer: &mut FileTailer, count: usize) -> Result<Vec<Vec<u8>>, SourceError> {
    let idle_deadline = Instant::now() + IDLE_TIMEOUT;
    loop {
        let lines = tailer.read_lines(count).map_err(SourceError::UnreadableFile)?;
        if !lines.is_empty() || Instant::now() >= idle_deadline {
            return Ok(lines);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Tracks whether Redis is unreachable, so that each outage is logged once.
#[derive(Default)]
pub struct RedisRetrier {
    is_unreachable: bool,
}

impl RedisRetrier {
    /// Returns the value of `result`. After a transient error, sleeps and returns `None` so that the caller retries.
    pub async fn handle_result<T>(&mut self, result: Result<T, BrokerError>) -> Result<Option<T>, SourceError> {
        let was_unreachable = std::mem::replace(&mut self.is_unreachable, result.is_err());
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if is_permanent_error(&error) => Err(SourceError::RedisRefused(error)),
            Err(error) => {
                if !was_unreachable {
                    tracing::warn!("{error}. Trying again until it is back");
                }
                sleep(RECONNECT_DELAY).await;
                Ok(None)
            }
        }
    }
}
