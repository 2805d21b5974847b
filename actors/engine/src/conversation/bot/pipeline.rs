//! A bot that executes a pipeline for each reply.

use std::{collections::BTreeSet, sync::Arc};

use forkcast_config::TwinConfig;
use forkcast_core::{Message, Text};
use forkcast_graph::ToolSelection;
use forkcast_journal::{Params, RunStatus, StopReason};
use forkcast_pipeline::{JobConfig, Pipeline, ResolvedPipeline, RunBounds, RunState};
use forkcast_services::Interruption;
use ractor::ActorCell;

use super::{BotContext, BotTurn};
use crate::{
    conversation::{ConversationError, knowledge, prompts},
    execution::RunContext,
    run::{RunActor, RunCompletion},
};

/// Returns the names of the parameters that `generate_reply` passes to the pipeline of `twin`.
pub fn list_bot_parameters(config: &JobConfig, twin: &TwinConfig) -> BTreeSet<Text> {
    let passage_names = knowledge::map_passage_parameters(config, &twin.knowledge).into_keys();
    ["conversation", "message", "system", "passages"].map(Text::from).into_iter().chain(passage_names).collect()
}

pub(super) async fn generate_reply(
    context: &BotContext,
    name: &str,
    messages_since_fork: &[Message],
    turn: &mut BotTurn,
    myself: &ActorCell,
) -> Result<(), ConversationError> {
    let mut params = Params::from([
        ("conversation".into(), prompts::render_transcript(context.iter_messages(messages_since_fork)).into()),
        ("message".into(), context.get_last_message(messages_since_fork)),
        ("system".into(), context.build_system_prompt()),
    ]);
    let (query, mut all_passages) = (knowledge::build_query(context.iter_messages(messages_since_fork)), Vec::new());
    let mut passages_by_collection = Vec::new();
    for (index, collection) in context.get_twin().knowledge.iter().enumerate() {
        let name = format!("{name}/search{index}");
        let found = knowledge::search_collections(context, &name, std::slice::from_ref(collection), &query).await?;
        passages_by_collection.push(Text::from(prompts::format_passages(&found)));
        all_passages.extend(found);
    }
    for (name, index) in knowledge::map_passage_parameters(context.scope.get_config(), &context.get_twin().knowledge) {
        params.insert(name, passages_by_collection[index].clone());
    }
    params.insert("passages".into(), prompts::format_passages(&all_passages).into());

    let pipeline = resolve_pipeline(context, &params)?;
    let bounds = RunBounds::from_graph(pipeline.get_graph(), false);
    let mut run_state = RunState::default();
    run_state.context = pipeline.build_initial_context();
    let run_context = RunContext {
        pipeline: pipeline.into(),
        workspace: context.workspace.clone(),
        scope: context.scope.create_child(name),
        branch_handle: None,
    };
    let RunCompletion { state: run_state, termination: ending, has_crash_loop: broke_down } =
        RunActor::run_to_completion(run_context, bounds, run_state, myself).await?;
    let stop = match (ending.status, run_state.find_last_reply_since(0)) {
        _ if broke_down => StopReason::SimulatorError,
        (RunStatus::Fail, _) if run_state.get_final_stop(ending.status) == StopReason::BudgetExhausted => {
            StopReason::BudgetExhausted
        }
        (RunStatus::Fail, _) => StopReason::BotError,
        (_, None) => {
            return Err(ConversationError::Stopped(
                StopReason::BotError,
                "the pipeline ended with no model's reply".into(),
            ));
        }
        (_, Some(text)) => {
            turn.add_message(Message::new_assistant(text.clone()), knowledge::join_collection_names(&all_passages));
            return Ok(());
        }
    };
    Err(ConversationError::Stopped(stop, ending.notes.into()))
}

/// Resolves the twin's pipeline with all tools disabled, because untrusted customer input reaches its models.
fn resolve_pipeline(context: &BotContext, params: &Params) -> Result<ResolvedPipeline, Interruption> {
    let config = &context.scope.get_services().config;
    let mut pipeline = ResolvedPipeline::from_twin(config, config.spec.get_coordinates(context.run).twin, params)
        .map_err(Interruption::new_diverged)?;
    let mut pipelines = context.cache.pipelines.lock();
    let without_tools = pipelines.entry(pipeline.twin_index).or_insert_with(|| {
        let Pipeline { path, source, graph, .. } = &*pipeline.pipeline;
        let mut graph = graph.clone();
        graph.nodes.iter_mut().for_each(|node| node.tools = ToolSelection::None);
        Arc::new(Pipeline { path: path.clone(), source: source.clone(), graph, warnings: Vec::new() })
    });
    pipeline.pipeline = without_tools.clone();
    Ok(pipeline)
}
