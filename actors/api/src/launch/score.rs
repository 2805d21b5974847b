//! Jobs that score saved conversations as they are.

use std::path::PathBuf;

use forkcast_config::{InputError, Trigger, TwinConfig, TwinsFile, to_plain_text};
use forkcast_core::Text;
use forkcast_engine::build_replay_fork;
use forkcast_report::parse_truth_values;
use forkcast_services::Options;
use forkcast_transcript::Conversation;

use super::{Brief, LaunchError, NewJob};

/// The name of a scoring job's only twin.
const TWIN_NAME: &str = "recorded";

impl NewJob {
    /// Creates a job that gives each conversation in `paths` the scores of `twins`, and calls no model under test. If
    /// `twins.import.truth` is set, the first score is compared with that field. `report` is called for the first
    /// records or files that are skipped.
    pub fn score_transcripts(
        paths: &[PathBuf],
        twins: TwinsFile,
        brief: &Brief,
        options: &Options,
        report: impl FnMut(&InputError),
    ) -> Result<Self, LaunchError> {
        if twins.scores.is_empty() {
            return Err(LaunchError::InvalidTwins(
                "the twins file has no scores. Add a table like `[scores.NAME]`".into(),
            ));
        }
        let twins = TwinsFile {
            twins: vec![TwinConfig { name: TWIN_NAME.into(), ..TwinConfig::default() }],
            control: TWIN_NAME.into(),
            repeats: 1,
            // This trigger gives one fork for each conversation that has a model turn.
            triggers: vec![Trigger::from_turn(1)],
            sample: 0.0,
            classifier: None,
            collections: Default::default(),
            ..twins
        };
        let mut job = Self::from_transcripts(paths, twins, brief, options, report)?;
        job.spec.scores_transcripts = true;
        let prefixes = std::mem::take(&mut job.forks).into_iter().filter_map(|fork| fork.conversation);
        let mut conversations = Vec::from_iter(prefixes.map(|prefix| std::sync::Arc::unwrap_or_clone(prefix.source)));
        if let Some(field) = &job.spec.twins.import.truth {
            check_truth_values(&conversations, field, job.spec.twins.scores[0].range)?;
            remove_copies_of_truth(&mut conversations, |conversation| &mut conversation.expected);
            remove_copies_of_truth(&mut conversations, |conversation| &mut conversation.persona);
            reject_nested_truth(&conversations, field, "expected", |conversation| conversation.expected.as_deref())?;
            reject_nested_truth(&conversations, field, "persona", |conversation| conversation.persona.as_deref())?;
        }
        job.forks = conversations.into_iter().map(|conversation| build_replay_fork(&conversation.into())).collect();
        Ok(job)
    }
}

/// Fails unless some conversation has a label, and every label is a value in `range`.
fn check_truth_values(conversations: &[Conversation], field: &str, range: [f64; 2]) -> Result<(), LaunchError> {
    let labelled = Vec::from_iter(conversations.iter().filter(|conversation| conversation.truth.is_some()));
    if labelled.is_empty() {
        return Err(LaunchError::InvalidOption(format!(
            "no conversation has the field `{field}`, which --truth names"
        )));
    }
    let texts = Vec::from_iter(labelled.iter().filter_map(|conversation| conversation.truth.as_deref()));
    for (conversation, value) in labelled.iter().zip(parse_truth_values(&texts, range)) {
        if let Err(cause) = value {
            return Err(LaunchError::InvalidCases(format!(
                "in `{field}` of conversation `{}`, {cause}",
                conversation.id
            )));
        }
    }
    Ok(())
}

/// Fails if the field that `[import] import_key` selects is JSON that contains each conversation's label, as `expected`
/// does under `--truth expected.solved`. Clearing it would also remove the parts that a judge needs.
fn reject_nested_truth(
    conversations: &[Conversation],
    truth_path: &str,
    import_key: &str,
    get_text: fn(&Conversation) -> Option<&str>,
) -> Result<(), LaunchError> {
    let mut subpaths = vec![truth_path];
    subpaths.extend(truth_path.match_indices(['.', '[']).map(|(index, _)| &truth_path[index..]));
    for conversation in conversations {
        let Some(truth) = conversation.truth.as_deref() else { continue };
        let text = get_text(conversation).unwrap_or_default();
        let record: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let mut values = subpaths.iter().filter_map(|path| forkcast_config::get_field(&record, path));
        if !values.any(|value| to_plain_text(value).trim() == truth) {
            return Ok(());
        }
    }
    Err(LaunchError::InvalidOption(format!(
        "the label `{truth_path}` is inside each conversation's `{import_key}`, which scores read. Set `{import_key}` \
         under `[import]` in the twins file to a path that excludes the label"
    )))
}

/// Clears a field that scores read if it was imported from the labels, as `expected` is under `--truth expected`. Paths
/// have aliases, so the values are compared.
fn remove_copies_of_truth(conversations: &mut [Conversation], get_field: fn(&mut Conversation) -> &mut Option<Text>) {
    let is_copy = conversations.iter_mut().all(|conversation| {
        let truth = conversation.truth.clone();
        truth.is_none() || *get_field(conversation) == truth
    });
    for conversation in conversations.iter_mut().filter(|_| is_copy) {
        *get_field(conversation) = None;
    }
}
