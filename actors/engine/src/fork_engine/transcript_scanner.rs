//! Scans saved conversations whose forks are known only once they are labelled.

use std::sync::Arc;

use forkcast_ingest::UnlabelledReader;
use forkcast_journal::{Event, Record};
use forkcast_services::{Interruption, ServiceHandles};
use forkcast_transcript::ConversationInventory;

use super::{ScanAction, fork_recorder::ForkRecorder, forks::format_no_forks_error};
use crate::classifier::ClassifierHandle;

/// Number of messages that are labelled together before their conversations are forked.
const BATCH_MESSAGES: usize = 128;

pub(super) struct TranscriptScanner {
    services: Arc<ServiceHandles>,
    classifier: Option<ClassifierHandle>,
    fork_recorder: ForkRecorder,
    reader: UnlabelledReader,
    inventory: ConversationInventory,
}

impl TranscriptScanner {
    /// The conversations before byte `examined_offset` of the job's copy have already been scanned.
    pub fn open_files(
        services: Arc<ServiceHandles>,
        classifier: Option<ClassifierHandle>,
        fork_recorder: ForkRecorder,
        examined_offset: u64,
    ) -> Result<Self, Interruption> {
        // With no forks so far, rescans from the start: the error message summarizes all conversations.
        let start_offset = if fork_recorder.fork_count == 0 { 0 } else { examined_offset };
        let reader = UnlabelledReader::open_directory(&services.config.dir, start_offset)?;
        Ok(Self { services, classifier, fork_recorder, reader, inventory: ConversationInventory::default() })
    }

    /// Labels and forks the next batch of conversations.
    pub async fn scan_next_batch(&mut self) -> Result<ScanAction, Interruption> {
        let spec = &self.services.config.spec;
        let fork_count = self.fork_recorder.fork_count;
        // A job that stopped early labelled only part of its input, so its replay stops at the same fork count.
        let replayed = self.services.resources.replayed.as_ref().filter(|_| spec.stop_when_decided);
        if replayed.is_some_and(|replayed| fork_count >= replayed.job.state.forks.len().max(1)) {
            return Ok(ScanAction::End);
        }
        let mut batch = self.reader.read_batch(BATCH_MESSAGES)?;
        if batch.is_empty() {
            return match fork_count {
                0 => Err(Interruption::Diverged(format_no_forks_error(&spec.name, &spec.twins, &self.inventory))),
                _ => Ok(ScanAction::End),
            };
        }
        if let Some(classifier) = &self.classifier {
            let entries = batch.iter_mut().flat_map(|conversation| &mut conversation.messages);
            let mut unlabelled: Vec<_> = entries.filter(|entry| classifier.labeller().needs_label(entry)).collect();
            classifier.label_source_entries(&mut unlabelled).await?;
        }
        for conversation in &batch {
            self.inventory.add_conversation(conversation);
            self.fork_recorder.record_new_forks(conversation, &[], true).await?;
        }
        self.services.journal.append_record(Record::from_job_event(Event::Examined(self.reader.get_offset())));
        Ok(ScanAction::ScanStored)
    }
}
