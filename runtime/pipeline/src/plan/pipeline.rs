//! Estimates one run of a pipeline.

use std::{cell::Cell, collections::BTreeSet, path::PathBuf};

use forkcast_config::ScoreKind;
use forkcast_core::{Request, Text};
use forkcast_graph::{Context, Fidelity, Mode, Node, NodeId, NodeKind, ToolSelection};
use forkcast_journal::{CallRole, Fork, JobKind, Params};
use serde::Serialize;

use super::{
    RunEstimate,
    expected::{
        AGENT_TURN_COUNT, AGENT_TURN_TOKENS, CRITIC_PROMPT_TOKENS, REPLY_TOKENS, SHORT_REPLY_TOKENS,
        STAGE_HEADING_TOKENS,
    },
    spend_bound::{ModelCaller, SpendBound, SpendEstimate},
    tokens::{estimate_request_tokens, estimate_tokens},
    visits::{self, RunExtent},
};
use crate::{
    agent_tools::get_built_in_tools,
    error::PipelineError,
    keys::escape_key_segment,
    limits::{DEFAULT_MAX_TURNS, MAX_FINDINGS_BYTES},
    preamble::{build_preamble, compute_max_preamble_bytes},
    prompts::AGENT_SYSTEM_PROMPT,
    resolved_pipeline::ResolvedPipeline,
    run_state::RunState,
};

/// The assumed maximum size of a `$name` whose value is known only at run time, such as a command's output.
const MAX_RUNTIME_VALUE_BYTES: u64 = 128 << 10;
/// Children are listed each time that they are used, so nesting can multiply them.
const MAX_LISTED_NODES: usize = 100_000;

/// A node that calls a model.
#[derive(Serialize)]
pub struct NodePlan {
    /// `parent/child` inside a child pipeline.
    pub node: String,
    pub model: Option<Text>,
    pub max_output_tokens: u64,
    /// Several where its incoming edges differ; none for a critic or a `verbatim` node, which get no preamble.
    pub fidelity: Vec<String>,
    /// `all`, `none`, or their names.
    pub tools: String,
    pub max_visits: u64,
    /// The nodes whose feedback it gets in this mode.
    pub reviewers: Vec<Text>,
    /// The node that it reviews, for a critic.
    pub reviews: Option<Text>,
}

/// `fork` is `None` for a pipeline that writes a bot's reply.
pub(super) fn estimate_pipeline(
    pipeline: &ResolvedPipeline,
    fork: Option<&Fork>,
) -> Result<RunEstimate, PipelineError> {
    let mut estimate = RunEstimate { judge_input_tokens: (0, Some(0)), ..RunEstimate::default() };
    let mut estimator = PipelineEstimator::new(pipeline, Vec::new());
    if let Some(fork) = fork {
        estimator.apply_fork(fork);
    }
    estimate.spend = estimator.estimate_nodes([1, 1], &mut estimate)?;
    Ok(estimate)
}

struct PipelineEstimator<'a> {
    pipeline: &'a ResolvedPipeline,
    context: Context,
    /// The paths of the enclosing pipelines and of this one.
    ancestor_paths: Vec<PathBuf>,
    extent: RunExtent,
    /// The state before the first planned node.
    initial_state: RunState,
    /// The model nodes that no other planned model node must precede.
    first_model_nodes: BTreeSet<NodeId>,
    /// The tokens of `expected`, if the output must equal it.
    answer_tokens: Option<u64>,
}

impl<'a> PipelineEstimator<'a> {
    fn new(pipeline: &'a ResolvedPipeline, mut ancestor_paths: Vec<PathBuf>) -> Self {
        ancestor_paths.push(pipeline.pipeline.path.clone());
        let context = pipeline.build_initial_context();
        let extent = RunExtent { first: pipeline.get_graph().start, last: None };
        let mut initial_state = RunState::default();
        initial_state.context.extend(context.clone());
        let first_model_nodes = visits::find_first_model_nodes(pipeline.get_graph(), extent.first);
        Self { pipeline, context, ancestor_paths, extent, initial_state, first_model_nodes, answer_tokens: None }
    }

    /// Plans only the part of the pipeline that the twins of `fork` run.
    fn apply_fork(&mut self, fork: &Fork) {
        let (graph, spec) = (self.pipeline.get_graph(), &self.pipeline.config.spec);
        let has_equals_score = spec.twins.scores.iter().any(|score| matches!(score.kind, ScoreKind::Equals));
        self.answer_tokens = fork.expected.as_deref().filter(|_| has_equals_score).map(estimate_tokens);
        // The id of such a fork is the key of its first step, `NODE@VISIT`.
        let Some((node_key, _)) = fork.id.rsplit_once('@').filter(|_| spec.kind == JobKind::Fork) else { return };
        let Some(first) = graph.iter_node_ids().find(|&id| escape_key_segment(&graph[id].id) == node_key) else {
            return;
        };
        self.extent = RunExtent { first, last: spec.until.as_ref().and_then(|node| graph.find_node(node)) };
        self.first_model_nodes = visits::find_first_model_nodes(graph, first);
        self.initial_state = RunState::from_source_steps(&fork.steps);
        self.initial_state.context.extend(self.context.clone());
    }

    /// Estimates one execution of the pipeline. `execution_counts` is how often the run executes it: in one pass, and
    /// in the worst case.
    fn estimate_nodes(
        &self,
        execution_counts: [u64; 2],
        estimate: &mut RunEstimate,
    ) -> Result<SpendEstimate, PipelineError> {
        let graph = self.pipeline.get_graph();
        let mut total = SpendEstimate::default();
        for (id, visits) in graph
            .iter_node_ids()
            .zip(visits::count_visits(graph, self.extent))
            .filter(|(_, [_, max_visits])| *max_visits > 0)
        {
            let (node, attempts) = (&graph[id], [1, 1 + u64::from(graph[id].max_retries)]);
            let visits_per_run = [0, 1].map(|case| visits[case].saturating_mul(execution_counts[case]));
            let attempt = match &node.kind {
                NodeKind::Child { dot_file, parameters, .. } => {
                    self.estimate_child(node, (dot_file, parameters), visits_per_run, estimate)?
                }
                NodeKind::Manager(manager) if let Some(dot_file) = &manager.dot_file => {
                    self.estimate_child(node, (dot_file, &manager.parameters), visits_per_run, estimate)?
                }
                _ if node.calls_model() => self.estimate_model_node(id, visits_per_run, estimate),
                _ => continue,
            };
            total = total + attempt.multiply_by_count(attempts).clamp_to_caps(node.caps).multiply_by_count(visits);
        }
        Ok(total)
    }

    fn estimate_child(
        &self,
        node: &Node,
        (file, parameters): (&str, &Params),
        execution_counts: [u64; 2],
        estimate: &mut RunEstimate,
    ) -> Result<SpendEstimate, PipelineError> {
        let (config, path) = (
            &self.pipeline.config,
            self.pipeline.pipeline.resolve_path(&self.pipeline.expand_template(file, &self.context)),
        );
        if !config.spec.files.contains_key(&path)
            || self.ancestor_paths.contains(&path)
            || estimate.nodes.len() > MAX_LISTED_NODES
        {
            estimate
                .notes
                .push(format!("what `{}` runs is not known before the run, so only the caps bound it", node.id));
            return Ok(SpendEstimate { worst_case: SpendBound::UNBOUNDED, ..SpendEstimate::default() });
        }
        let pipeline = self.pipeline.resolve_child(node, config.get_pipeline(&path)?, parameters, &self.context)?;
        Ok(PipelineEstimator::new(&pipeline, self.ancestor_paths.clone())
            .estimate_nodes(execution_counts, estimate)?
            .clamp_to_caps(pipeline.get_graph().caps))
    }

    /// Estimates one attempt at the model node `id`, with its critics.
    fn estimate_model_node(&self, id: NodeId, visits: [u64; 2], estimate: &mut RunEstimate) -> SpendEstimate {
        let (pipeline, graph, node) = (self.pipeline, self.pipeline.get_graph(), &self.pipeline.get_graph()[id]);
        let writer =
            ModelCaller::new(&pipeline.config, pipeline.resolve_call_settings(node), CallRole::Pipeline, estimate);
        let incoming_edges = graph.get_incoming_edges(id).iter().copied().map(Some);
        let is_jumped_to = graph.get_incoming_edges(id).is_empty() || visits[1] > 1;
        let fidelities: Vec<Fidelity> = (incoming_edges.chain(is_jumped_to.then_some(None)))
            .filter(|_| !node.verbatim)
            .map(|via| graph.resolve_fidelity(id, via))
            .collect();
        let reviewers: BTreeSet<NodeId> =
            graph.list_reviewers(id).filter(|_| pipeline.mode == Mode::FreeFlow).collect();
        let draft_count = if reviewers.is_empty() { 1 } else { 1 + u64::from(node.max_rounds) };
        estimate.nodes.push(NodePlan {
            fidelity: Vec::from_iter(fidelities.iter().map(ToString::to_string).collect::<BTreeSet<_>>()),
            reviewers: reviewers.iter().map(|&reviewer| graph[reviewer].id.clone()).collect(),
            ..self.build_node_plan(node, &writer, has_tools(node, &writer), visits[1])
        });
        if !reviewers.is_empty() {
            estimate.scored_round_counts[0] = estimate.scored_round_counts[0].saturating_add(visits[0]);
            estimate.scored_round_counts[1] =
                estimate.scored_round_counts[1].saturating_add(visits[1].saturating_mul(draft_count));
        }
        let output_tokens = estimate.judge_input_tokens.0.max(writer.estimate_quoted_tokens());
        estimate.judge_input_tokens = (output_tokens, Some(output_tokens));
        estimate.calls_tools |= has_tools(node, &writer);

        let expected_input = self.estimate_input_tokens(id, fidelities.first().copied());
        let is_last_node =
            graph.get_outgoing_edges(id).iter().all(|&edge| graph[graph[edge].to].kind == NodeKind::Exit);
        // A reply ends with a stop token.
        let reply_tokens = self.answer_tokens.filter(|_| is_last_node).map_or(REPLY_TOKENS, |tokens| tokens + 1);
        estimate.expected_work_tokens = reply_tokens.min(writer.output_tokens);
        if has_tools(node, &writer) {
            let turn_count = AGENT_TURN_COUNT.min(node.max_agent_turns.unwrap_or(DEFAULT_MAX_TURNS).into());
            let fixed =
                Request { system: AGENT_SYSTEM_PROMPT.into(), tools: get_built_in_tools(), ..Request::default() };
            let mean_input =
                expected_input + estimate_request_tokens(&fixed) + turn_count.saturating_sub(1) * AGENT_TURN_TOKENS / 2;
            estimate.expected += writer.estimate_expected_call(mean_input, REPLY_TOKENS) * turn_count * visits[0];
        } else {
            estimate.expected += writer.estimate_expected_call(expected_input, reply_tokens) * visits[0];
        }

        let preamble =
            fidelities.iter().map(|&fidelity| compute_max_preamble_bytes(pipeline, fidelity)).max().unwrap_or(0);
        let source = self.measure_prompt_bytes(node).map(|bytes| bytes + preamble as u64);
        let (mut reviews, mut feedback) = (SpendEstimate::default(), 0);
        for reviewer in reviewers.iter().map(|&reviewer| &graph[reviewer]) {
            feedback += match reviewer.kind {
                NodeKind::Critic { .. } => MAX_FINDINGS_BYTES as u64,
                _ => ModelCaller::new(
                    &pipeline.config,
                    pipeline.resolve_call_settings(reviewer),
                    CallRole::Pipeline,
                    estimate,
                )
                .estimate_quoted_tokens(),
            };
            if reviewer.kind == (NodeKind::Critic { command: None }) {
                let critic = ModelCaller::new(
                    &pipeline.config,
                    pipeline.resolve_critic_settings(reviewer, node),
                    CallRole::Critic,
                    estimate,
                );
                let reads_files =
                    has_tools(reviewer, &critic) && (has_tools(node, &writer) || writer.model.is_program());
                let plan = self.build_node_plan(reviewer, &critic, reads_files, visits[1].saturating_mul(draft_count));
                let tools = if reads_files { "read only".into() } else { plan.tools };
                estimate.nodes.push(NodePlan { reviews: Some(node.id.clone()), tools, ..plan });
                let review_input =
                    expected_input + reply_tokens + CRITIC_PROMPT_TOKENS + estimate_tokens(&reviewer.prompt);
                estimate.expected += critic.estimate_expected_call(review_input, SHORT_REPLY_TOKENS) * visits[0];
                let critic_prompt_bytes = self.measure_prompt_bytes(reviewer);
                let input =
                    [0, 1].map(|case| source[case] + critic_prompt_bytes[case] + writer.estimate_quoted_tokens());
                reviews = reviews
                    + estimate_response(reviewer, &critic, reads_files, input[0], Some(input[1]))
                        .clamp_to_caps(reviewer.caps);
            }
        }
        // An unparsable verdict is requested once more, and each response stays in the conversation.
        let responses = if node.verbatim { draft_count } else { 2 * draft_count };
        // With a schema, the verdict is a response of its own.
        let responses = responses + if writer.schema_tokens > 0 { draft_count } else { 0 };
        let history =
            ((responses - 1) * writer.output_tokens).saturating_add((draft_count - 1).saturating_mul(feedback));
        let max_input = (!fidelities.contains(&Fidelity::Full)).then(|| source[1].saturating_add(history));
        let response = estimate_response(node, &writer, has_tools(node, &writer), source[0], max_input);
        response.multiply_by_count([1, responses]) + reviews.multiply_by_count([1, draft_count])
    }

    /// Returns the likely tokens of the system prompt, the preamble and the prompt of the node `id`.
    fn estimate_input_tokens(&self, id: NodeId, fidelity: Option<Fidelity>) -> u64 {
        let (pipeline, context) = (self.pipeline, &self.initial_state.context);
        let node = &pipeline.get_graph()[id];
        let mut text = pipeline.render_prompt(node, context);
        text.extend(pipeline.get_system_prompt(node).map(|system| pipeline.expand_template(system, context)));
        let Some(fidelity) = fidelity else { return estimate_tokens(&text) };
        text += &build_preamble(pipeline, &self.initial_state, fidelity);
        let quotes_earlier_reply = fidelity != Fidelity::Truncate && !self.first_model_nodes.contains(&id);
        estimate_tokens(&text) + if quotes_earlier_reply { REPLY_TOKENS + STAGE_HEADING_TOKENS } else { 0 }
    }

    fn build_node_plan(&self, node: &Node, caller: &ModelCaller, has_tools: bool, max_visits: u64) -> NodePlan {
        let parent_prefix: String = self.pipeline.parent_nodes.iter().map(|parent| format!("{parent}/")).collect();
        NodePlan {
            node: parent_prefix + &node.id,
            model: Some(caller.model.name.clone()).filter(|name| !name.is_empty()),
            max_output_tokens: caller.output_tokens,
            fidelity: Vec::new(),
            tools: match &node.tools {
                _ if caller.model.is_program() => "the program's own".into(),
                _ if !has_tools => "none".into(),
                ToolSelection::Only(names) => names.join(", "),
                _ => "all".into(),
            },
            max_visits,
            reviewers: Vec::new(),
            reviews: None,
        }
    }

    /// Returns the size of the node's prompt plus system prompt: with the known values only, and in the worst case.
    fn measure_prompt_bytes(&self, node: &Node) -> [u64; 2] {
        let system =
            self.pipeline.get_system_prompt(node).map(|system| self.pipeline.expand_template(system, &self.context));
        let text = self.pipeline.render_prompt(node, &self.context) + &system.unwrap_or_default();
        let runtime_value_count = Cell::new(0);
        let unexpanded = [Some(self.pipeline.get_prompt_template(node)), self.pipeline.get_system_prompt(node)];
        for template in unexpanded.into_iter().flatten() {
            forkcast_graph::expand_template(template, &|name| {
                runtime_value_count
                    .set(runtime_value_count.get() + u64::from(name != "goal" && !self.context.contains_key(name)));
                None
            });
        }
        [text.len() as u64, text.len() as u64 + runtime_value_count.get() * MAX_RUNTIME_VALUE_BYTES]
    }
}

fn has_tools(node: &Node, caller: &ModelCaller) -> bool {
    caller.model.supports_tools() && node.tools != ToolSelection::None
}

/// Estimates one response: a single call, or a tool loop whose input only the model's context window limits.
fn estimate_response(
    node: &Node,
    caller: &ModelCaller,
    has_tools: bool,
    input: u64,
    max_input: Option<u64>,
) -> SpendEstimate {
    if !has_tools {
        return SpendEstimate {
            one_pass: caller.estimate_calls(1, Some(input)),
            worst_case: caller.estimate_calls(1, max_input),
        };
    }
    let tools = Request { model: caller.model.name.clone(), tools: get_built_in_tools(), ..Request::default() }
        .compute_input_token_bound();
    let turns = node.max_agent_turns.unwrap_or(DEFAULT_MAX_TURNS);
    SpendEstimate {
        one_pass: caller.estimate_calls(1, Some(input + tools)),
        worst_case: caller.estimate_calls(turns.into(), None),
    }
}
