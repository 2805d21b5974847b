//! Scans a live source: appends a batch to the log, scans it for triggers, syncs it, and acknowledges it.
//!
//! A restart rescans everything after the last checkpoint. `ForkRecorder` makes that idempotent.

use std::{
    collections::{HashMap, HashSet},
    io,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use forkcast_core::Text;
use forkcast_ingest::{
    LiveConversation, LiveStore, MessageGap, Retention, ScanCheckpoint, SourceItem, SourceLocation, SourceReader,
    get_stream_directory,
};
use forkcast_journal::{Event, JobDir, JournalError, Record, get_unix_time_ms};
use forkcast_services::{Interruption, ServiceHandles};
use forkcast_transcript::{Conversation, ConversationEntry, ConversationInventory};

use super::{CompletedRead, ScanAction, convert_source_error, fork_recorder::ForkRecorder};
use crate::classifier::{ClassifierHandle, hash_entry};

const BATCH_SIZE: usize = 1000;
/// Smaller than `BATCH_SIZE`, because a batch's forks wait for all of its labels.
const SLOW_CLASSIFIER_BATCH_SIZE: usize = 32;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// Limit on touchpoints that wait for their message, and on conversations that wait to be sampled.
const MAX_PENDING: usize = 100_000;
/// A conversation with no message for this long is considered ended, and can be sampled.
const IDLE_TIMEOUT_MS: u64 = 10 * 60 * 1000;
const POSTED_FILE_TRUNCATE_BYTES: u64 = 256 << 10;

pub(super) struct LiveScanner {
    services: Arc<ServiceHandles>,
    /// `None` if no trigger depends on labels.
    classifier: Option<ClassifierHandle>,
    fork_recorder: ForkRecorder,
    store: LiveStore,
    batch_size: usize,
    /// `None` once the rescan has finished and the source is being read.
    rescan: Option<RescanState>,
    checkpoint_interval: Duration,
    checkpointed_at: Instant,
    /// The fork count at the last checkpoint. `None` if the classifier has been called since.
    journaled_fork_count: Option<usize>,
}

/// The scan of the log since its checkpoint, which precedes the first read of the source.
struct RescanState {
    remaining_positions: Range<u64>,
    reader: SourceReader,
}

impl LiveScanner {
    pub fn open_source(
        services: Arc<ServiceHandles>,
        classifier: Option<ClassifierHandle>,
        fork_recorder: ForkRecorder,
        location: &SourceLocation,
    ) -> Result<Self, Interruption> {
        let config = &services.config;
        let retention = Retention::from_environment().map_err(Interruption::new_paused)?;
        let store =
            LiveStore::open_directory(get_stream_directory(&config.dir), config.spec.twins.import.clone(), retention)
                .map_err(map_storage_error(&config.dir))?;
        let log = &store.model.log;
        let resources = services.resources.clone();
        let rescan = RescanState {
            remaining_positions: store.checkpoint.examined.max(log.get_start_position())..log.get_end_position(),
            reader: SourceReader::open_source(
                location,
                &config.dir,
                &config.spec.id,
                &config.spec.twins.import,
                store.get_source_position(),
                Arc::new(move |entry| resources.secrets.redact_entry(entry)),
            ),
        };
        let classifier = classifier.filter(|_| fork_recorder.triggers.uses_touchpoints());
        let should_cache_labels =
            classifier.as_ref().is_some_and(|classifier| classifier.labeller().should_cache_labels());
        Ok(Self {
            services,
            classifier,
            fork_recorder,
            store,
            batch_size: if should_cache_labels { SLOW_CLASSIFIER_BATCH_SIZE } else { BATCH_SIZE },
            rescan: Some(rescan),
            checkpoint_interval: CHECKPOINT_INTERVAL.min(retention.get_max_segment_age()),
            checkpointed_at: Instant::now(),
            journaled_fork_count: None,
        })
    }

    pub fn format_notes(&self) -> String {
        self.store.format_notes()
    }

    /// Scans the next batch of the log since its checkpoint. After the last one, starts to read the source.
    pub async fn rescan_next_batch(&mut self) -> Result<ScanAction, Interruption> {
        let mut rescan = self.rescan.take().expect("`ScanStored` is sent only while the rescan is incomplete");
        let positions = &mut rescan.remaining_positions;
        if positions.is_empty() {
            self.checkpointed_at = Instant::now();
            return Ok(ScanAction::Read { reader: rescan.reader, batch_size: self.batch_size });
        }
        let mut items = Vec::new();
        while !positions.is_empty() && items.len() < self.batch_size {
            let (item, next_position) =
                self.store.model.read_item(positions.start).map_err(map_storage_error(&self.services.config.dir))?;
            items.extend(item.map(|item| (positions.start, item)));
            positions.start = next_position;
        }
        self.rescan = Some(rescan);
        self.scan_items(items).await?;
        tokio::task::yield_now().await;
        Ok(ScanAction::ScanStored)
    }

    /// Stores, scans and acknowledges one batch of the source.
    pub async fn handle_read(&mut self, read: CompletedRead) -> Result<ScanAction, Interruption> {
        let CompletedRead { mut reader, batch } = read;
        let Some(batch) = batch.map_err(convert_source_error)? else { return self.finish_scan().await };
        // There is no await until the entries are in the log, because stdin cannot deliver them again.
        let entries = batch.into_entries();
        let is_idle = entries.is_empty();
        if !is_idle {
            let secrets = &self.services.resources.secrets;
            let redacted = entries.into_iter().map(|entry| entry.map(|entry| secrets.redact_entry(entry)));
            let items = self
                .store
                .append_entries(redacted, reader.get_position())
                .map_err(map_storage_error(&self.services.config.dir))?;
            self.scan_items(items).await?;
            self.store.model.log.sync_segment().await.map_err(map_storage_error(&self.services.config.dir))?;
            reader.acknowledge_batch().await.map_err(convert_source_error)?;
        }
        // Truncation costs a sync, so it happens only when the source is idle or the file is large.
        if (is_idle || self.store.get_source_position().offset > POSTED_FILE_TRUNCATE_BYTES)
            && reader.truncate_consumed_input().map_err(map_storage_error(&self.services.config.dir))?
        {
            self.store
                .append_entries([], reader.get_position())
                .map_err(map_storage_error(&self.services.config.dir))?;
        }
        self.maintain_store().await?;
        Ok(ScanAction::Read { reader, batch_size: self.batch_size })
    }

    /// Seals the active segment and writes a checkpoint, if either is due.
    pub async fn maintain_store(&mut self) -> Result<(), Interruption> {
        // A checkpoint states that the whole log has been scanned.
        if self.rescan.is_some() {
            return Ok(());
        }
        if self.store.model.seal_if_due().map_err(map_storage_error(&self.services.config.dir))?
            || self.checkpointed_at.elapsed() >= self.checkpoint_interval
        {
            self.write_checkpoint(get_unix_time_ms().saturating_sub(IDLE_TIMEOUT_MS)).await?;
            self.checkpointed_at = Instant::now();
        }
        Ok(())
    }

    async fn finish_scan(&mut self) -> Result<ScanAction, Interruption> {
        self.write_checkpoint(u64::MAX).await?;
        if self.store.has_only_malformed_entries() {
            let cause = "no entry could be read. Each line must be one JSON message or conversation";
            return Err(Interruption::Diverged(cause.into()));
        }
        Ok(ScanAction::End)
    }

    async fn scan_items(&mut self, mut items: Vec<(u64, SourceItem)>) -> Result<(), Interruption> {
        self.label_entries(items.iter_mut().flat_map(|(_, item)| item.entries_mut()).collect()).await?;
        let (mut triggers, forks_before) = (HashMap::new(), self.fork_recorder.fork_count);
        // Collected first, so that each conversation is assembled once, with all of the batch's triggers for it.
        let mut candidates = Vec::new();
        for (position, item) in items {
            candidates.extend(
                self.find_fork_candidate(position, item, &mut triggers)
                    .map_err(map_storage_error(&self.services.config.dir))?,
            );
        }
        let mut assembled = HashSet::new();
        for item in candidates {
            match item {
                SourceItem::Complete(conversation) => self.fork_conversation(conversation, &[], true).await?,
                SourceItem::Partial(part) if assembled.insert(part.id.clone()) => {
                    self.fork_live_conversation(&part.id, &triggers, false).await?
                }
                _ => {}
            }
        }
        if self.fork_recorder.fork_count > forks_before {
            self.services.resources.chaos.inject_panic("fork_engine");
        }
        Ok(())
    }

    /// Returns the conversation, or part of one, that `item` may cause to fork. Touchpoints whose message has arrived
    /// are added to `triggers`.
    fn find_fork_candidate(
        &mut self,
        position: u64,
        item: SourceItem,
        triggers: &mut HashMap<Text, Text>,
    ) -> io::Result<Option<SourceItem>> {
        let ScanCheckpoint { waiting, sampling, .. } = &mut self.store.checkpoint;
        match &item {
            SourceItem::Complete(_) => Ok(Some(item)),
            SourceItem::Partial(part) => {
                let has_capacity = sampling.len() < MAX_PENDING || sampling.contains_key(&part.id);
                if self.services.config.spec.twins.sample > 0.0
                    && has_capacity
                    && self.fork_recorder.is_in_sample(&part.id)
                {
                    sampling.insert(part.id.clone(), get_unix_time_ms());
                }
                let mut is_due = false;
                for entry in &part.messages {
                    let matched = waiting.remove(&entry.id).map(|(label, _)| (entry.id.clone(), label));
                    is_due |= matched.is_some() || self.fork_recorder.matches_trigger(entry);
                    triggers.extend(matched);
                }
                Ok(is_due.then_some(item))
            }
            SourceItem::Touchpoint { message, label } if self.fork_recorder.is_trigger(label) => {
                let found = self.store.model.find_message(message)?;
                match &found {
                    Some(_) => drop(triggers.insert(message.clone(), label.clone())),
                    None => drop(waiting.insert(message.clone(), (label.clone(), position))),
                }
                if waiting.len() > MAX_PENDING {
                    let mut positions: Vec<u64> = waiting.values().map(|(_, position)| *position).collect();
                    self.store.checkpoint.expire_before(*positions.select_nth_unstable(MAX_PENDING / 10).1);
                }
                Ok(found)
            }
            SourceItem::Ignored(id) => Ok(waiting.remove(id).and(None)),
            SourceItem::Touchpoint { .. } | SourceItem::Classification(..) | SourceItem::Malformed(_) => Ok(None),
        }
    }

    async fn fork_live_conversation(
        &mut self,
        id: &Text,
        triggers: &HashMap<Text, Text>,
        has_ended: bool,
    ) -> Result<(), Interruption> {
        if !self.fork_recorder.is_below_fork_limit(id) {
            return Ok(());
        }
        let forked = if self.store.model.log.get_start_position() > 0 {
            self.fork_recorder.read_last_forked_conversation(id).await?
        } else {
            None
        };
        let LiveConversation { mut conversation, gaps } = self
            .store
            .model
            .assemble_conversation(id, triggers, forked)
            .map_err(map_storage_error(&self.services.config.dir))?;
        self.label_entries(conversation.messages.iter_mut().collect()).await?;
        self.fork_conversation(conversation, &gaps, has_ended).await
    }

    async fn fork_conversation(
        &mut self,
        mut conversation: Conversation,
        gaps: &[MessageGap],
        has_ended: bool,
    ) -> Result<(), Interruption> {
        if conversation.tools.is_empty() && conversation.messages.iter().any(|entry| !entry.get_tool_calls().is_empty())
        {
            let mut inventory = ConversationInventory::default();
            inventory.add_conversation(&conversation);
            conversation.tools = inventory.infer_tool_specs();
        }
        self.fork_recorder.record_new_forks(&conversation, gaps, has_ended).await
    }

    /// Labels `entries`. A slow classifier's results are cached in the log, so it sees each text once per retention
    /// period.
    async fn label_entries(&mut self, mut entries: Vec<&mut ConversationEntry>) -> Result<(), Interruption> {
        let Some(classifier) = &self.classifier else { return Ok(()) };
        entries.retain(|entry| classifier.labeller().needs_label(entry));
        if !classifier.labeller().should_cache_labels() {
            return classifier.label_source_entries(&mut entries).await;
        }
        let mut unseen = Vec::new();
        for entry in entries {
            match self
                .store
                .model
                .find_classification(hash_entry(entry))
                .map_err(map_storage_error(&self.services.config.dir))?
            {
                Some(label) => entry.touchpoint = label,
                None => unseen.push(entry),
            }
        }
        if unseen.is_empty() {
            return Ok(());
        }
        self.journaled_fork_count = None;
        classifier.label_source_entries(&mut unseen).await?;
        for entry in unseen {
            self.store.model.push_classification(hash_entry(entry), entry.touchpoint.clone());
        }
        self.store.write_batch().map_err(map_storage_error(&self.services.config.dir))
    }

    /// Samples the conversations that have been idle since before `ended_ms`, then saves the checkpoint.
    async fn write_checkpoint(&mut self, ended_ms: u64) -> Result<(), Interruption> {
        let ended: Vec<_> =
            self.store.checkpoint.sampling.extract_if(.., |_, last_message_ms| *last_message_ms < ended_ms).collect();
        for (id, _) in ended {
            self.fork_live_conversation(&id, &HashMap::new(), true).await?;
        }
        self.store.model.log.sync_segment().await.map_err(map_storage_error(&self.services.config.dir))?;
        self.store.checkpoint.examined = self.store.model.log.get_end_position();
        if self.journaled_fork_count.replace(self.fork_recorder.fork_count) != Some(self.fork_recorder.fork_count) {
            self.services
                .journal
                .commit_record(Record::from_job_event(Event::Examined(self.store.checkpoint.examined)))
                .await?;
        }
        self.store.save_checkpoint().map_err(map_storage_error(&self.services.config.dir))
    }
}

fn map_storage_error(dir: &JobDir) -> impl FnOnce(io::Error) -> Interruption {
    move |error| JournalError::map_io_error(&get_stream_directory(dir))(error).into()
}
