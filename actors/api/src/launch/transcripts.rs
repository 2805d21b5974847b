//! Jobs that fork saved conversations.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::Arc,
};

use forkcast_config::{InputError, RetrievalStyle, ScoreKind, Trigger, TriggerKind, TwinsFile, suggest_name};
use forkcast_engine::{Labeller, build_fork, classifier, format_no_forks_error};
use forkcast_journal::{JobDir, JobKind, StoredJob};
use forkcast_services::Options;
use forkcast_transcript::{Conversation, ConversationInventory, TriggerSet, read_conversations};

use super::{Brief, ForkPoint, LaunchError, NewJob};

/// An error that affects a whole file would otherwise be reported for every record.
const MAX_REPORTED_ERRORS: usize = 10;

impl ForkPoint {
    /// Replaces the triggers of `twins` with the model turn that this point numbers.
    pub fn apply_to_twins(&self, twins: &mut TwinsFile) -> Result<(), LaunchError> {
        let turn = self.node.trim().parse().ok().filter(|turn| *turn > 0 && self.visit.is_none()).ok_or_else(|| {
            LaunchError::InvalidForkPoint(format!(
                "for conversations, --at takes the number of a model turn, from 1, and not `{}`. To fork at a tool's \
                 call, add `[[triggers]]` with `tool` and `at = \"call\"` to the twins file",
                self.node
            ))
        })?;
        twins.triggers = vec![Trigger::from_turn(turn)];
        twins.sample = 0.0;
        Ok(())
    }
}

impl NewJob {
    /// Creates a job that forks the conversations in the files and directories `paths`. `report` is called for the
    /// first 10 records or files that are skipped.
    pub fn from_transcripts(
        paths: &[PathBuf],
        twins: TwinsFile,
        brief: &Brief,
        options: &Options,
        mut report: impl FnMut(&InputError),
    ) -> Result<Self, LaunchError> {
        let (mut skipped_count, mut first) = (0, None);
        let mut reader = read_conversations(paths, &twins.import)?;
        let conversations = reader.by_ref().filter_map(|read| {
            read.map_err(|error| {
                skipped_count += 1;
                if skipped_count <= MAX_REPORTED_ERRORS {
                    report(&error);
                }
                first.get_or_insert(error);
            })
            .ok()
        });
        let name = paths.first().and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
        let name = if paths.len() > 1 { format!("{name} and {} more", paths.len() - 1) } else { name.into() };
        let mut job = Self::from_conversations(&name, conversations, twins, brief, options)?;
        job.import_summary = Some(reader.summary().clone());
        job.spec.inputs.extend(paths.iter().filter_map(|path| path.canonicalize().ok()));
        job.spec
            .notes
            .extend(first.map(|first| format!("{skipped_count} record(s) or file(s) left out, first {first}")));
        Ok(job)
    }

    /// Forks these conversations, whose ids must differ, at the triggers of `twins`. Those that a model must
    /// label first go to `unlabelled`, and fork once the job runs.
    pub fn from_conversations(
        name: &str,
        conversations: impl IntoIterator<Item = Conversation>,
        twins: TwinsFile,
        brief: &Brief,
        options: &Options,
    ) -> Result<Self, LaunchError> {
        let triggers = TriggerSet::new(&twins).map_err(|error| LaunchError::InvalidTwins(error.to_string()))?;
        classifier::check_embedding_support(&twins)?;
        let labeller = twins.classifier.as_ref().filter(|_| triggers.uses_touchpoints()).map(Labeller::new);
        let mut job = Self::new(JobKind::Conversations, twins, brief)?;
        job.spec.name = name.into();
        job.store_pipelines(None, options)?;

        let (mut inventory, mut kept) = (ConversationInventory::default(), Vec::new());
        let selected_id = job.spec.twins.import.selected_id.clone();
        let mut selected_count = 0;
        for mut conversation in conversations {
            let mut is_labelled = true;
            match &labeller {
                Some(slow) if slow.should_cache_labels() => {
                    is_labelled = !conversation.messages.iter().any(|entry| slow.needs_label(entry))
                }
                Some(quick) => quick.label_by_pattern(&mut conversation.messages),
                None => {}
            }
            inventory.add_conversation(&conversation);
            if selected_id.as_ref().is_some_and(|id| **id != *conversation.id) {
                continue;
            }
            selected_count += 1;
            if !is_labelled {
                job.unlabelled.push(conversation);
                continue;
            }
            let cuts = triggers.find_cuts(&conversation);
            kept.extend((!cuts.is_empty()).then_some((conversation, cuts)));
        }
        if kept.is_empty() && job.unlabelled.is_empty() {
            return Err(LaunchError::NothingToFork(match selected_id {
                Some(id) if selected_count == 0 => {
                    format!(
                        "no conversation in {name} has the id `{id}`. `forkcast plan` without --conversation lists the ids"
                    )
                }
                Some(id) => {
                    format!("the conversation `{id}` has no such fork point. Pass `--at N` with one of its model turns")
                }
                None => format_no_forks_error(name, &job.spec.twins, &inventory),
            }));
        }
        let (all, unmatched) = (selected_count, selected_count - kept.len() - job.unlabelled.len());
        job.spec.notes.extend((unmatched > 0).then(|| match job.spec.twins.triggers[..] {
            [Trigger { kind: TriggerKind::Turn(turn), .. }] => {
                format!("{unmatched} of the {all} conversations have fewer than {turn} model turns, and do not fork")
            }
            _ => format!("no trigger matches {unmatched} of the {all} conversations"),
        }));
        let tools = inventory.infer_tool_specs();
        let all = kept.iter_mut().map(|(conversation, _)| conversation).chain(&mut job.unlabelled);
        all.filter(|conversation| conversation.tools.is_empty()).for_each(|bare| bare.tools = tools.clone());
        let all = kept.iter().map(|(conversation, _)| conversation).chain(&job.unlabelled);
        // An environment's tools are unknown until its server starts.
        if job.spec.twins.environment.is_none() {
            job.spec.notes.extend(list_unknown_tool_warnings(&job.spec.twins, all));
        }
        for (conversation, cuts) in kept {
            let conversation = Arc::new(conversation);
            job.forks.extend(cuts.into_iter().map(|cut| build_fork(&conversation, cut, &[])));
        }
        job.copy_replayed_continuations()?;
        Ok(job)
    }

    /// A replayed job may have simulated a user after a cut that needs none.
    fn copy_replayed_continuations(&mut self) -> Result<(), LaunchError> {
        let Some(path) = &self.spec.replay else { return Ok(()) };
        let replayed = StoredJob::open_job(JobDir::from_path(path.clone()))?;
        let offsets: HashMap<_, _> = replayed.state.forks.iter().map(|fork| (&fork.id, fork.offset)).collect();
        for fork in &mut self.forks {
            if let Some(prefix) = fork.conversation.as_mut().filter(|prefix| !prefix.cut.continuation.is_dialogue())
                && let Some(&offset) = offsets.get(&fork.id)
                && let Some(recorded) = replayed.reader.read_fork(offset)?.conversation
            {
                prefix.cut.continuation = recorded.cut.continuation;
            }
        }
        Ok(())
    }
}

/// Warns of tool names that no bot is offered. A misspelt name would leave a fixture unused, or give every twin a
/// perfect `not_called` score.
fn list_unknown_tool_warnings<'a>(file: &'a TwinsFile, sources: impl Iterator<Item = &'a Conversation>) -> Vec<String> {
    let twin_tools = file.twins.iter().filter_map(|twin| twin.tools.as_ref());
    let lists = sources.map(|source| &source.tools).chain(twin_tools);
    let offered: BTreeSet<&str> = lists.flat_map(|tools| tools.iter()).map(|tool| &*tool.name).collect();
    let offered = Vec::from_iter(offered);
    let searches = file.twins.iter().any(|twin| twin.retrieval.style == RetrievalStyle::Tools);
    let score_tools = file.scores.iter().filter_map(|score| match &score.kind {
        ScoreKind::Called(tool) | ScoreKind::NotCalled(tool) => Some((format!("the score `{}`", score.name), &**tool)),
        _ => None,
    });
    let named = score_tools.chain(file.tools.keys().map(|tool| ("`[tools]`".into(), tool.as_str())));
    let unknown = named.filter(|(_, tool)| !(offered.contains(tool) || searches && tool.starts_with("search_")));
    let note = |(location, tool)| {
        let fix = if offered.is_empty() { "give the twins `tools`".into() } else { suggest_name(tool, &offered) };
        format!("{location} names the tool `{tool}`, which no bot is offered: {fix}")
    };
    unknown.map(note).collect()
}
