//! Checks, before the first call, that every model is named and has an API key and, if required, a price, and that
//! every parameter has a value.

mod parameters;
mod placeholders;

use std::{collections::BTreeMap, sync::Arc};

use forkcast_config::{ClassifierMethod, LiveTool, RetrievalStyle, ScoreKind, ToolSettings, TwinConfig, suggest_name};
use forkcast_core::{CallSettings, PriceTier, Text, ToolSpec};
use forkcast_engine::conversation;
use forkcast_graph::{Mode, Node, NodeKind, ToolSelection};
use forkcast_journal::Fork;
use forkcast_pipeline::{JobConfig, Pipeline};
use forkcast_transcript::ContinuationKind;
pub(super) use parameters::check_parameters;

use super::prepared::PreparedJob;
use crate::LaunchError;

/// The resources that a job requires, as found by the preflight checks.
#[derive(Default)]
pub(super) struct JobRequirements {
    /// Whether any node, tool or score can read or modify files.
    pub uses_files: bool,
    pub notes: Vec<String>,
    /// The listed rates of each model that has them.
    pub comparison_prices: BTreeMap<Text, Vec<PriceTier>>,
    /// Each model, and whether a run's or node's cost cap applies to it.
    pub models: BTreeMap<Text, bool>,
    /// A description of the first caller that needs a model and has none configured.
    caller_without_model: Option<String>,
}

impl JobRequirements {
    fn add_model(&mut self, settings: CallSettings, cost_is_capped: bool, describe_caller: impl FnOnce() -> String) {
        for note in forkcast_pipeline::describe_unsupported_settings(&settings) {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        match settings.model {
            Some(model) => *self.models.entry(model).or_default() |= cost_is_capped,
            None => drop(self.caller_without_model.get_or_insert_with(describe_caller)),
        }
    }
}

/// Validates the job's models, scores and parameters, and returns what it requires.
pub(super) async fn check_job(job: &PreparedJob, forks: &[Fork]) -> Result<JobRequirements, LaunchError> {
    let config = &job.config;
    let spec = &config.spec;
    spec.twins.check_pairwise_scores().map_err(|error| LaunchError::InvalidTwins(error.to_string()))?;
    let mut requirements = JobRequirements::default();
    for twin in &spec.twins.twins {
        if let Some(path) = spec.get_pipeline_path(twin) {
            check_pipelines(config, twin, config.get_pipeline(path)?, &mut requirements)?;
        }
    }
    if !spec.kind.runs_pipelines() {
        check_conversations(config, forks, &mut requirements)?;
    }
    requirements.uses_files |= spec.program.is_some();
    for settings in super::program_checks::check_program(spec)? {
        requirements.add_model(settings, false, String::new);
    }
    for score in &spec.twins.scores {
        match &score.kind {
            ScoreKind::Judge { settings, .. } => {
                requirements
                    .add_model(config.resolve_settings(settings), false, || format!("the score `{}`", score.name))
            }
            ScoreKind::Command { .. } => requirements.uses_files = true,
            ScoreKind::Equals | ScoreKind::Contains | ScoreKind::Diagram { .. }
                if !forks.is_empty() && forks.iter().all(|fork| fork.expected.is_none()) =>
            {
                return Err(LaunchError::InvalidCases(format!(
                    "the score `{}` compares with `expected`, and no case has one",
                    score.name
                )));
            }
            _ => {}
        }
    }
    if spec.dry_run {
        return Ok(JobRequirements {
            notes: vec!["dry run: no model was called and no command was run".into()],
            ..JobRequirements::default()
        });
    }
    if let Some(caller) = &requirements.caller_without_model {
        return Err(LaunchError::MissingModel { caller: caller.clone() });
    }
    if spec.replay.is_some() {
        return Ok(JobRequirements::default());
    }
    // A resumed pipeline job has no `forks` here, and a resumed version 1 conversation job was never checked.
    if !forkcast_pipeline::is_version_1(&config.spec) {
        check_parameters(config, forks)?;
    }
    forkcast_engine::load_embeddings(job.caches.labeller.as_deref()).await?;
    // Workers bring their own keys, endpoints and embedding model.
    if spec.broker.is_none() && !spec.kind.runs_pipelines() {
        check_conversation_services(config, &job.caches.conversations).await?;
    }
    for (name, cost_is_capped) in &requirements.models {
        let model = config.get_model(name);
        if spec.broker.is_none() {
            job.resources.models.get_or_create(&model).connect_backend().await?;
        }
        // Each of its own calls is checked when it is made.
        if model.is_recorded() {
            continue;
        }
        if !model.is_priced() && (*cost_is_capped || spec.budget.requires_prices()) {
            return Err(LaunchError::MissingPrice(model.format_missing_price_error()));
        }
        requirements.comparison_prices.extend(model.comparison_tiers.clone().map(|tiers| (name.clone(), tiers)));
        let price_note = model.build_price_note().filter(|note| !requirements.notes.contains(note));
        requirements.notes.extend(price_note);
        if model.is_program() {
            requirements.notes.push(format!(
                "`{name}` is a program that reports no usage, so only the caps on turns and time hold for it"
            ));
        }
    }
    Ok(requirements)
}

/// Checks the models of the bots, the simulated user, the tool simulator and the classifier.
fn check_conversations(
    config: &JobConfig,
    forks: &[Fork],
    requirements: &mut JobRequirements,
) -> Result<(), LaunchError> {
    let file = &config.spec.twins;
    let is_capped =
        |twin: &TwinConfig| twin.run_budget.with_fallback(config.spec.settings.run_budget).cost_usd.is_some();
    let any_is_capped = file.twins.iter().any(is_capped);
    let has_no_configured_result =
        |tool: &ToolSpec| file.tools.get(&*tool.name).is_none_or(|set| *set == ToolSettings::default());
    let mut sources = forks.iter().filter_map(|fork| fork.conversation.as_ref());
    let sources_need_results = sources.any(|prefix| prefix.source.tools.iter().any(has_no_configured_result));
    requirements.uses_files |= file.tools.values().any(|tool| matches!(tool.live, Some(LiveTool::Command { .. })));
    requirements.uses_files |= file.environment.is_some();
    if config.spec.scores_transcripts {
        return Ok(());
    }
    let mut simulates_results = file.tool_simulator.model.is_some();
    for twin in file.twins.iter().filter(|twin| twin.pipeline.is_none()) {
        let name = &twin.name;
        if let Some(bot) = &twin.http {
            requirements.notes.push(format!(
                "`{name}` is an endpoint that reports no usage, so only `max_exchanges` and the caps on time hold for it"
            ));
            if !bot.request.to_string().replace("${", "$").contains("$messages") {
                requirements
                    .notes
                    .push(format!("`{name}` is not sent the history before the fork; `$messages` would send it"));
            }
            continue;
        }
        let settings = config.resolve_settings(&twin.settings);
        match settings.model.as_ref().filter(|model| !config.get_model(model).supports_tools()) {
            None => {
                simulates_results |=
                    twin.tools.as_ref().map_or(sources_need_results, |own| own.iter().any(has_no_configured_result))
            }
            Some(model) if twin.retrieval.style == RetrievalStyle::Tools => {
                return Err(LaunchError::InvalidTwins(format!(
                    "`{model}` takes no tools. Give twin `{name}` the retrieval style \"inject\""
                )));
            }
            Some(model) if twin.tools.as_ref().map_or(sources_need_results, |own| !own.is_empty()) => {
                requirements.notes.push(format!("`{model}` takes no tools, so twin `{name}` has none"));
            }
            Some(_) => {}
        }
        requirements.add_model(settings, is_capped(twin), || format!("twin `{name}`"));
    }
    if simulates_results {
        requirements.add_model(config.get_tool_simulator_settings(), any_is_capped, || "`[tool_simulator]`".into());
    }
    let is_single_reply = |fork: &Fork| {
        fork.conversation.as_ref().is_some_and(|prefix| prefix.cut.continuation == ContinuationKind::SingleReply)
    };
    // Without `forks`, they are found while the job runs.
    if file.user.max_exchanges > 1 && (forks.is_empty() || !forks.iter().all(is_single_reply)) {
        requirements
            .add_model(config.resolve_settings(&file.user.settings), any_is_capped, || "the simulated `[user]`".into());
    }
    let model_classifiers =
        file.classifier.iter().filter(|classifier| classifier.methods.contains(&ClassifierMethod::Model));
    for settings in model_classifiers.flat_map(|classifier| &classifier.models) {
        requirements.add_model(config.resolve_settings(settings), false, || "`[classifier]`".into());
    }
    Ok(())
}

/// Checks what conversations use besides chat models: variables in headers, and embeddings.
async fn check_conversation_services(
    config: &JobConfig,
    cache: &conversation::ConversationCache,
) -> Result<(), LaunchError> {
    let file = &config.spec.twins;
    for twin in &file.twins {
        let location = || format!("twin `{}`", twin.name);
        twin.http
            .as_ref()
            .map(|bot| conversation::build_header_map(&bot.headers))
            .transpose()
            .map_err(|cause| LaunchError::with_location(location(), cause))?;
        conversation::check_ranking(cache, twin.retrieval.ranking)
            .await
            .map_err(|cause| LaunchError::with_location(location(), cause))?;
    }
    for (name, tool) in &file.tools {
        if let Some(LiveTool::Url { headers, .. }) = &tool.live {
            conversation::build_header_map(headers)
                .map_err(|cause| LaunchError::with_location(format!("the tool `{name}`"), cause))?;
        }
    }
    Ok(())
}

/// Checks the pipeline `root` of `twin`, and the child pipelines stored with it.
fn check_pipelines(
    config: &JobConfig,
    twin: &TwinConfig,
    root: Arc<Pipeline>,
    requirements: &mut JobRequirements,
) -> Result<(), LaunchError> {
    let mode = config.resolve_mode(twin, &root.graph);
    let run_is_capped = config.resolve_run_caps(twin, &root.graph).cost_usd.is_some();
    let is_bot = !config.spec.kind.runs_pipelines();
    let mut pipelines = vec![root];
    let mut checked_count = 0;
    while let Some(pipeline) = pipelines.get(checked_count).cloned() {
        checked_count += 1;
        for child in pipeline.list_child_paths() {
            if !config.spec.files.contains_key(&child) {
                requirements.uses_files = true;
            } else if pipelines.iter().all(|known| known.path != child) {
                pipelines.push(config.get_pipeline(&child)?);
            }
        }
        let is_inactive = |node: &&Node| mode == Mode::Constrained && matches!(node.kind, NodeKind::Critic { .. });
        for node in pipeline.graph.nodes.iter().filter(|node| !is_inactive(node)) {
            requirements.uses_files |= matches!(
                node.kind,
                NodeKind::Tool { .. } | NodeKind::Custom { .. } | NodeKind::Critic { command: Some(_) }
            );
            if node.calls_model() {
                let settings = config.resolve_node_settings(twin, &pipeline.graph, node);
                // Such a critic takes the model of the node that it reviews.
                if settings.model.is_none() && matches!(node.kind, NodeKind::Critic { .. }) {
                    continue;
                }
                let model = settings.model.as_ref().map(|name| config.get_model(name));
                // Tools are disabled at run time in a bot's root pipeline, but not in its children.
                let has_tools = node.tools != ToolSelection::None && !(is_bot && checked_count == 1);
                if is_bot && has_tools {
                    let (node, file) = (&node.id, pipeline.path.display());
                    return Err(LaunchError::InvalidTwins(format!(
                        "a bot's pipeline gets no tools. Give `{node}` in {file} tools=\"none\""
                    )));
                }
                requirements.uses_files |=
                    model.is_some_and(|model| model.is_program() || (model.supports_tools() && has_tools));
                requirements.add_model(settings, run_is_capped || node.caps.cost_usd.is_some(), || {
                    format!("the node `{}`", node.id)
                });
            }
        }
    }

    let nodes = || pipelines.iter().flat_map(|pipeline| &pipeline.graph.nodes);
    let (ids, roles): (Vec<&str>, Vec<&str>) =
        (nodes().map(|node| &*node.id).collect(), nodes().filter_map(|node| node.role.as_deref()).collect());
    let overrides =
        twin.nodes.keys().map(|name| ("node", name, &ids)).chain(twin.roles.keys().map(|name| ("role", name, &roles)));
    match overrides.into_iter().find(|(_, name, known)| !known.contains(&name.as_str())) {
        Some((kind, name, known)) => Err(LaunchError::InvalidTwins(format!(
            "twin `{}` sets the {kind} `{name}`, which the pipeline lacks: {}",
            twin.name,
            suggest_name(name, known)
        ))),
        None => Ok(()),
    }
}
