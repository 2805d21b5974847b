//! Live conversations, assembled from the log only when one is about to fork.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use forkcast_config::ImportSettings;
use forkcast_core::Text;
use forkcast_journal::GapCause;
use forkcast_transcript::{Conversation, ConversationEntry};

use crate::{
    gaps::{ExpiredCounts, MessageGap, find_entry_key},
    index::{CorruptIndexError, IndexKey, Postings, SegmentIndex},
    item::{EntryError, SourceItem},
    retention::Retention,
    segments::{CLASSIFICATION_FRAME, ENTRY_FRAME, MALFORMED_FRAME, SegmentLog, SegmentSpan},
};

/// A conversation assembled from the log, with the gaps where messages are missing.
pub struct LiveConversation {
    pub conversation: Conversation,
    pub gaps: Vec<MessageGap>,
}

/// The log of a live source, and its index.
pub struct ReadModel {
    pub log: SegmentLog,
    retention: Retention,
    import: ImportSettings,
    index_path: PathBuf,
    /// Opened on first use.
    index: Option<SegmentIndex>,
    active: Postings,
    /// Whether the active segment holds any frame other than commit markers.
    has_items: bool,
    expired: ExpiredCounts,
}

impl ReadModel {
    pub(crate) fn open_directory(directory: &Path, import: ImportSettings, retention: Retention) -> io::Result<Self> {
        let (log, index_path) = (SegmentLog::open_directory(directory)?, directory.join("index"));
        let expired = ExpiredCounts::new(directory, retention.bytes);
        let mut model = Self {
            log,
            retention,
            import,
            index_path,
            index: None,
            active: Postings::new(),
            has_items: false,
            expired,
        };
        (model.active, model.has_items) = model.read_postings(model.log.active)?;
        // A dummy lookup, so that a corrupt index is rebuilt now and not while a trigger is pending.
        model.find_items(IndexKey(0), 0)?;
        Ok(model)
    }

    /// Adds an entry to the log's batch, unless it is malformed.
    pub(crate) fn push_entry(&mut self, entry: &[u8]) -> Result<(u64, SourceItem), EntryError> {
        let item = SourceItem::parse_payload(entry, &self.import)?;
        Ok((self.push_item(ENTRY_FRAME, entry, &item), item))
    }

    /// Records that a malformed `entry` arrived, under the key of the conversation that it belongs to.
    pub(crate) fn push_malformed(&mut self, entry: &[u8]) {
        if let Some(key) = find_entry_key(entry) {
            self.push_item(MALFORMED_FRAME, &key.0.to_le_bytes(), &SourceItem::Malformed(key));
        }
    }

    /// Adds the classifier's `label` for the text with `digest` to the log's batch.
    pub fn push_classification(&mut self, digest: u64, label: Option<Text>) {
        let body = [&digest.to_le_bytes(), label.as_deref().unwrap_or_default().as_bytes()].concat();
        self.push_item(CLASSIFICATION_FRAME, &body, &SourceItem::Classification(digest, label));
    }

    fn push_item(&mut self, kind: u8, body: &[u8], item: &SourceItem) -> u64 {
        let position = self.log.push_frame(kind, body);
        self.active.extend(item.list_keys().into_iter().map(|key| (key, position)));
        self.has_items = true;
        position
    }

    /// Returns the item at `position`, if any, and the position of the next frame.
    pub fn read_item(&self, position: u64) -> io::Result<(Option<SourceItem>, u64)> {
        let Some(frame) = self.log.read_frame(position)? else {
            tracing::warn!("the job's stream directory is damaged at byte {position}; some entries there are lost");
            return Ok((None, self.log.find_next_segment_start(position)));
        };
        let item = match frame.kind {
            ENTRY_FRAME => SourceItem::parse_payload(&frame.body, &self.import).ok(),
            CLASSIFICATION_FRAME => frame.body.split_first_chunk().map(|(digest, label)| {
                let label = (!label.is_empty()).then(|| String::from_utf8_lossy(label).into());
                SourceItem::Classification(u64::from_le_bytes(*digest), label)
            }),
            MALFORMED_FRAME => {
                frame.body.first_chunk().map(|key| SourceItem::Malformed(IndexKey(u64::from_le_bytes(*key))))
            }
            _ => None,
        };
        Ok((item, frame.end))
    }

    /// Seals the active segment if it is full or old. Returns whether it did.
    pub fn seal_if_due(&mut self) -> io::Result<bool> {
        let span = self.log.active;
        let is_old = self.has_items && self.log.get_active_age() >= self.retention.get_max_segment_age();
        if !is_old && span.bytes < self.retention.get_max_segment_bytes() {
            return Ok(false);
        }
        let postings = std::mem::take(&mut self.active);
        self.access_index(|index, _| index.add_segment(span, &postings))?;
        self.has_items = false;
        self.log.seal_active_segment().map(|()| true)
    }

    /// Deletes expired segments. Call it only after the whole log has been scanned.
    pub(crate) fn delete_expired_segments(&mut self) -> io::Result<()> {
        while let Some(span) = self.log.find_expired_segment(self.retention.age, self.retention.bytes)? {
            self.expired.add_counts(span.start, &self.count_messages(span)?)?;
            self.log.delete_segment(span)?;
            self.access_index(|index, _| index.remove_segment(span))?;
        }
        Ok(())
    }

    /// Counts the distinct messages in the segment `span` per conversation, including malformed ones.
    fn count_messages(&self, span: SegmentSpan) -> io::Result<HashMap<IndexKey, u32>> {
        let mut counts = HashMap::new();
        let mut seen = HashSet::new();
        self.visit_items(span, |_, item| match item {
            SourceItem::Partial(part) => {
                let key = IndexKey::from_conversation_id(&part.id);
                let is_new = |entry: &&ConversationEntry| {
                    entry.id.is_empty() || seen.insert((key, IndexKey::from_message_id(&entry.id)))
                };
                *counts.entry(key).or_default() += part.messages.iter().filter(is_new).count() as u32;
            }
            SourceItem::Malformed(key) => *counts.entry(key).or_default() += 1,
            _ => {}
        })?;
        Ok(counts)
    }

    /// Returns the item that contains the message `id`.
    pub fn find_message(&mut self, id: &Text) -> io::Result<Option<SourceItem>> {
        let contains_message = |item: &SourceItem| match item {
            SourceItem::Partial(part) => part.messages.iter().any(|entry| entry.id == *id),
            SourceItem::Ignored(ignored_id) => ignored_id == id,
            _ => false,
        };
        Ok(self.find_items(IndexKey::from_message_id(id), 0)?.into_iter().map(|(_, item)| item).find(contains_message))
    }

    /// `None` if the classifier has not seen this text, and `Some(None)` if it gave no label.
    pub fn find_classification(&mut self, digest: u64) -> io::Result<Option<Option<Text>>> {
        Ok(self.find_items(IndexKey(digest), 0)?.into_iter().find_map(|(_, item)| match item {
            SourceItem::Classification(_, label) => Some(label),
            _ => None,
        }))
    }

    /// Assembles the conversation `id` in order of arrival, without duplicates. `triggers` maps message IDs to
    /// touchpoints, and takes precedence over other labels. `forked`, the conversation as an earlier fork stored it,
    /// supplies leading messages that have expired.
    pub fn assemble_conversation(
        &mut self,
        id: &Text,
        triggers: &HashMap<Text, Text>,
        forked: Option<Conversation>,
    ) -> io::Result<LiveConversation> {
        let (mut parts, mut seen) = (Vec::new(), HashSet::new());
        let found = self.find_items(IndexKey::from_conversation_id(id), 0)?;
        let first_position = found.first().map_or(0, |(position, _)| *position);
        let touchpoints_from = first_position.saturating_sub(self.retention.get_max_segment_bytes());
        let mut message_positions = Vec::new();
        let mut malformed = Vec::new();
        for (position, item) in found {
            let SourceItem::Partial(mut part) = item else {
                malformed
                    .extend(matches!(item, SourceItem::Malformed(_)).then_some((position, GapCause::MalformedEntry)));
                continue;
            };
            let is_duplicate =
                part.messages.last().is_some_and(|last| !last.id.is_empty() && !seen.insert(last.id.clone()));
            if part.id != *id || is_duplicate {
                continue;
            }
            for entry in part.messages.iter_mut().filter(|entry| !entry.id.is_empty()) {
                entry.touchpoint = match triggers.get(&entry.id).cloned().or(entry.touchpoint.take()) {
                    None => self.find_touchpoint(&entry.id, touchpoints_from)?,
                    known => known,
                };
            }
            message_positions.extend(std::iter::repeat_n(position, part.messages.len()));
            parts.push(part);
        }
        let start = forked.and_then(|forked| restore_expired_prefix(forked, &parts));
        let mut conversation = start.unwrap_or_else(|| Conversation::new(id.clone()));
        let restored_count = conversation.messages.len();
        if let Err(cause) = parts.into_iter().try_for_each(|part| conversation.merge_part(part)) {
            tracing::warn!("the end of `{id}` is left out: {cause}");
        }

        // A first message from the bot suggests that the user's opening one was lost.
        let has_opening = conversation.messages.first().is_some_and(ConversationEntry::is_from_user);
        let from = if has_opening { first_position } else { 0 };
        let unattributed =
            self.find_positions(IndexKey::UNATTRIBUTED, from)?.into_iter().find(|position| *position >= from);
        malformed.extend(unattributed.map(|position| (position, GapCause::UnattributedEntry)));
        let mut gaps = Vec::new();
        for (position, cause) in malformed {
            let message_index = restored_count + message_positions.partition_point(|message| *message < position);
            gaps.push(MessageGap { cause, message_index });
        }
        if self.log.get_start_position() > 0
            && self.expired.get_count(IndexKey::from_conversation_id(id))? as usize > restored_count
        {
            gaps.push(MessageGap { cause: GapCause::Expiry, message_index: restored_count });
        }
        Ok(LiveConversation { conversation, gaps })
    }

    fn find_touchpoint(&mut self, id: &Text, from: u64) -> io::Result<Option<Text>> {
        Ok(self.find_items(IndexKey::from_touchpoint_message_id(id), from)?.into_iter().find_map(
            |(_, item)| match item {
                SourceItem::Touchpoint { message, label } if message == *id => Some(label),
                _ => None,
            },
        ))
    }

    /// Returns the items indexed under `key` in log order, starting at the segment that contains `from`.
    fn find_items(&mut self, key: IndexKey, from: u64) -> io::Result<Vec<(u64, SourceItem)>> {
        let positions = self.find_positions(key, from)?;
        let found = |position| Ok(self.read_item(position)?.0.map(|item| (position, item)));
        positions.into_iter().map(found).filter_map(io::Result::transpose).collect()
    }

    fn find_positions(&mut self, key: IndexKey, from: u64) -> io::Result<Vec<u64>> {
        let mut positions = Vec::new();
        if self.log.get_start_position() < self.log.active.start {
            let in_sealed = |index: &SegmentIndex, log: &SegmentLog| -> Result<Vec<_>, _> {
                let spans = log.iter_sealed_spans().filter(|span| span.start + span.bytes > from);
                spans.map(|span| index.find_positions(span, key)).collect()
            };
            positions = self.access_index(in_sealed)?.concat();
        }
        positions.extend(self.active.range((key, 0)..=(key, u64::MAX)).map(|(_, position)| position));
        Ok(positions)
    }

    /// Calls `work` with the index. If the index is corrupt, rebuilds it and calls `work` again.
    fn access_index<T>(
        &mut self,
        work: impl Fn(&SegmentIndex, &SegmentLog) -> Result<T, CorruptIndexError>,
    ) -> io::Result<T> {
        let index = self.index.take().map_or_else(|| SegmentIndex::open_database(&self.index_path), Ok);
        let (value, index) = match index.and_then(|index| Ok((work(&index, &self.log)?, index))) {
            Ok(done) => done,
            Err(cause) => {
                tracing::warn!("rebuilding the index of the job's stream directory: {cause}");
                let index = SegmentIndex::create_empty(&self.index_path).map_err(io::Error::other)?;
                for span in self.log.iter_sealed_spans() {
                    index.add_segment(span, &self.read_postings(span)?.0).map_err(io::Error::other)?;
                }
                (work(&index, &self.log).map_err(io::Error::other)?, index)
            }
        };
        self.index = Some(index);
        Ok(value)
    }

    /// Reads the postings of the segment `span` from the log. Also returns whether the segment has any item.
    fn read_postings(&self, span: SegmentSpan) -> io::Result<(Postings, bool)> {
        let mut postings = Postings::new();
        let mut has_items = false;
        self.visit_items(span, |position, item| {
            postings.extend(item.list_keys().into_iter().map(|key| (key, position)));
            has_items = true;
        })?;
        Ok((postings, has_items))
    }

    /// Calls `visit` with each item of the segment `span` and its position.
    fn visit_items(&self, span: SegmentSpan, mut visit: impl FnMut(u64, SourceItem)) -> io::Result<()> {
        let mut position = span.start;
        while position < span.start + span.bytes {
            let (item, next) = self.read_item(position)?;
            if let Some(item) = item {
                visit(position, item);
            }
            position = next;
        }
        Ok(())
    }
}

/// Returns the messages of `forked` that precede `kept`. Cuts are message indexes, so without them an old trigger would
/// look new.
fn restore_expired_prefix(mut forked: Conversation, kept: &[Conversation]) -> Option<Conversation> {
    let kept: Vec<&ConversationEntry> = kept.iter().flat_map(|part| &part.messages).collect();
    let is_same = |(old, kept): (&ConversationEntry, &&ConversationEntry)| match &*kept.id {
        "" => old.message == kept.message && old.timestamp == kept.timestamp,
        id => *old.id == *id,
    };
    let is_continued_by_kept =
        |rest: &[ConversationEntry]| rest.len() <= kept.len() && rest.iter().zip(&kept).all(is_same);
    let expired = (0..=forked.messages.len()).find(|&expired| is_continued_by_kept(&forked.messages[expired..]))?;
    forked.messages.truncate(expired);
    (expired > 0).then_some(forked)
}
