//! Appends each fork to the journal once, however often its trigger is seen.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use forkcast_core::{Message, Text};
use forkcast_ingest::MessageGap;
use forkcast_journal::{Event, Fork, JobState, Record};
use forkcast_services::{Interruption, ServiceHandles};
use forkcast_transcript::{Conversation, ConversationEntry, TriggerSet};

use super::{ForkEngineEvent, ForkEventCallback, forks::build_fork};

pub(super) struct ForkRecorder {
    services: Arc<ServiceHandles>,
    report: ForkEventCallback,
    pub triggers: TriggerSet,
    /// Indexes into the job's forks, keyed by conversation ID.
    fork_indexes: HashMap<Text, Vec<usize>>,
    pub fork_count: usize,
}

impl ForkRecorder {
    pub fn new(
        services: Arc<ServiceHandles>,
        report: ForkEventCallback,
        state: &JobState,
    ) -> Result<Self, Interruption> {
        let triggers =
            TriggerSet::new(&services.config.spec.twins).map_err(|error| Interruption::Diverged(error.to_string()))?;
        let mut forks = HashMap::<Text, Vec<usize>>::new();
        for (index, fork) in state.forks.iter().enumerate() {
            let conversation = fork.id.rsplit_once('@').map_or(&*fork.id, |(conversation, _)| conversation);
            forks.entry(conversation.into()).or_default().push(index);
        }
        Ok(Self { services, report, triggers, fork_indexes: forks, fork_count: state.forks.len() })
    }

    /// Whether a trigger matches `entry`, regardless of the preceding messages.
    pub fn matches_trigger(&self, entry: &ConversationEntry) -> bool {
        self.triggers.matches_entry(entry)
    }

    pub fn is_trigger(&self, touchpoint: &Text) -> bool {
        self.matches_trigger(&ConversationEntry {
            touchpoint: Some(touchpoint.clone()),
            ..ConversationEntry::new("", Message::new_assistant(""))
        })
    }

    pub fn is_in_sample(&self, conversation: &Text) -> bool {
        let messages = vec![create_placeholder_question()];
        self.triggers.sample_cut(&Conversation { messages, ..Conversation::new(conversation.clone()) }).is_some()
    }

    pub fn is_below_fork_limit(&self, conversation: &str) -> bool {
        let limit = self.services.config.spec.twins.max_forks_per_conversation;
        limit == 0 || self.fork_indexes.get(conversation).is_none_or(|forks| forks.len() < limit)
    }

    pub async fn read_last_forked_conversation(
        &self,
        conversation: &str,
    ) -> Result<Option<Conversation>, Interruption> {
        let Some(&index) = self.fork_indexes.get(conversation).and_then(|forks| forks.last()) else { return Ok(None) };
        let fork = self.services.journal.read_fork(index).await?;
        let source = fork.conversation.as_ref().map(|prefix| Conversation::clone(&prefix.source));
        Ok(source.map(|source| Conversation { expected: fork.expected.clone(), ..source }))
    }

    /// Records a fork at every new cut of `conversation`. If it `has_ended` without a fork, it may be sampled.
    pub async fn record_new_forks(
        &mut self,
        conversation: &Conversation,
        gaps: &[MessageGap],
        has_ended: bool,
    ) -> Result<(), Interruption> {
        let services = &self.services;
        let mut cuts = Vec::new();
        for &index in self.fork_indexes.get(&conversation.id).into_iter().flatten() {
            cuts.extend(
                services.journal.read_fork(index).await?.conversation.as_ref().map(|prefix| prefix.cut.clone()),
            );
        }
        let source = LazyLock::new(|| Arc::new(conversation.clone()));
        for cut in self.triggers.find_new_cuts(conversation, cuts, has_ended) {
            let fork = Fork { workspace: services.config.spec.workspace.clone(), ..build_fork(&source, cut, gaps) };
            services.journal.append_record(Record::from_job_event(Event::Forked(fork.into())));
            self.fork_indexes.entry(conversation.id.clone()).or_default().push(self.fork_count);
            self.fork_count += 1;
            (self.report)(ForkEngineEvent::Forked(self.fork_count));
            // Backpressure: waiting for the Journal keeps a burst from filling its mailbox.
            services.journal.get_progress().await?;
        }
        Ok(())
    }
}

fn create_placeholder_question() -> ConversationEntry {
    ConversationEntry::new("", Message::User("?".into()))
}
