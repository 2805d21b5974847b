//! The steps of a saved conversation: its model turns.

use std::path::PathBuf;

use forkcast_config::{InputError, Trigger};
use forkcast_core::Message;
use forkcast_engine::build_replay_fork;
use forkcast_journal::{BisectSource, SourceStep, StepName};
use forkcast_services::Options;
use forkcast_transcript::{Conversation, list_model_turns};

use super::{BisectRequest, push_replay};
use crate::launch::{Brief, LaunchError, NewJob};

impl NewJob {
    /// Creates a job that bisects each conversation in the files and directories `paths`. `report` is called for the
    /// first records or files that are skipped.
    pub fn bisect_transcripts(
        paths: &[PathBuf],
        request: BisectRequest,
        brief: &Brief,
        options: &Options,
        report: impl FnMut(&InputError),
    ) -> Result<Self, LaunchError> {
        let mut twins = request.select_twin(None, brief)?;
        // This trigger gives one fork for each conversation that has a model turn.
        twins.triggers = vec![Trigger::from_turn(1)];
        twins.sample = 0.0;
        let mut job = Self::from_transcripts(paths, twins, brief, options, report)?;
        let path_arguments = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy().into_owned()));
        let first_forks = std::mem::take(&mut job.forks);
        for prefix in first_forks.iter().filter_map(|fork| fork.conversation.as_ref()) {
            let conversation = &prefix.source;
            let source = BisectSource {
                name: conversation.id.clone(),
                fork_arguments: [&path_arguments[..], &[format!("--conversation={}", conversation.id)]].concat(),
                steps: list_steps(conversation),
                ..BisectSource::default()
            };
            push_replay(&mut job.forks, build_replay_fork(conversation), source);
        }
        job.finish_bisect(&job.spec.name.clone(), request.settings);
        Ok(job)
    }
}

fn list_steps(conversation: &Conversation) -> Vec<SourceStep> {
    let build_step = |(index, start): (usize, usize)| {
        let turn =
            conversation.messages[start..].iter().take_while(|entry| matches!(entry.message, Message::Assistant(_)));
        let first_call = turn.flat_map(|entry| entry.get_tool_calls()).next();
        SourceStep {
            name: StepName::Number(index + 1),
            group: first_call.map(|call| call.name.clone()),
            call_count: 0,
            node_start: None,
        }
    };
    list_model_turns(&conversation.messages).into_iter().enumerate().map(build_step).collect()
}
