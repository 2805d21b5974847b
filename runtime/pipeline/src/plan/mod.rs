//! Estimates what a job would do and cost, without API keys, model calls or file writes.
//!
//! - `spend_bound`: upper bounds on spending, and their arithmetic.
//! - `expected`, `tokens`: the likely spending, and the token counts that it rests on.
//! - `visits`: how often each node can run. `pipeline`, `conversation`: the bounds of one run.

mod conversation;
mod expected;
mod pipeline;
mod program;
mod spend_bound;
mod tokens;
mod visits;

use std::{collections::HashSet, sync::Arc};

pub use expected::ExpectedSpend;
use expected::{JUDGE_PROMPT_TOKENS, SHORT_REPLY_TOKENS};
use forkcast_analysis::compute_detectable_difference;
use forkcast_config::ScoreKind;
use forkcast_core::{Caps, Text};
use forkcast_graph::Mode;
use forkcast_journal::{CallRole, Fork, JobKind};
pub use pipeline::NodePlan;
use serde::Serialize;
use spend_bound::ModelCaller;
pub use spend_bound::{BudgetReport, SpendBound, SpendEstimate};
use tokens::estimate_tokens;

use crate::{
    config::JobConfig,
    error::PipelineError,
    example_models::NO_MODEL_MESSAGE,
    limits::{JUDGE_ATTEMPTS, MAX_SHOWN_CALLS_BYTES},
    prompts::format_judge_inputs,
    resolved_pipeline::ResolvedPipeline,
};

#[derive(Serialize)]
pub struct JobPlan {
    pub kind: JobKind,
    pub name: String,
    pub cases: usize,
    pub repeats: u32,
    pub runs: usize,
    /// Where conversations fork.
    pub cuts: Vec<ForkPointPlan>,
    pub twins: Vec<TwinPlan>,
    /// The likely spending of the whole job, whatever its caps.
    pub expected: ExpectedSpend,
    /// The difference in the primary score that gets a verdict in about 80% of jobs, if each run has the best or the
    /// worst value. `None` without a comparison, or if no result can be significant.
    pub detectable_difference: Option<f64>,
    /// How many twins are compared with a control on a score.
    pub comparisons: usize,
    /// The bounds for all runs and their judges, limited by the run and node caps.
    #[serde(flatten)]
    pub total: SpendEstimate,
    /// The job's caps.
    pub budget: BudgetReport,
    /// The worst case, limited by the job's caps.
    pub at_most: SpendBound,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct TwinPlan {
    pub twin: Text,
    /// Set for a twin that runs a pipeline.
    pub mode: Option<Mode>,
    pub nodes: Vec<NodePlan>,
    pub models: Vec<Text>,
    /// The estimate for one run of the longest case, with its judges.
    #[serde(flatten)]
    pub run: SpendEstimate,
    pub run_budget: BudgetReport,
    /// The likely spending of one run of the planned case, with its judges.
    #[serde(skip)]
    expected: ExpectedSpend,
}

#[derive(Serialize)]
pub struct ForkPointPlan {
    pub conversation: Text,
    pub case: Text,
    /// How many of the conversation's `messages` the twins receive.
    pub shared_messages: usize,
    pub messages: usize,
    pub trigger: Text,
    /// The user's message that the twins answer.
    pub last_message: Text,
}

/// The estimate for one run, excluding scoring.
#[derive(Default)]
struct RunEstimate {
    spend: SpendEstimate,
    expected: ExpectedSpend,
    /// The likely tokens of the run's output shown to a judge.
    expected_work_tokens: u64,
    nodes: Vec<NodePlan>,
    models: Vec<Text>,
    notes: Vec<String>,
    /// The number of loop drafts to be scored: in one pass, and in the worst case.
    scored_round_counts: [u64; 2],
    /// The maximum tokens of the run's output shown to a judge: in one pass, and in the worst case if that is bounded.
    judge_input_tokens: (u64, Option<u64>),
    /// Whether the run makes tool calls, which a judge is also shown.
    calls_tools: bool,
}

impl JobPlan {
    /// `unlabelled` counts the conversations whose forks are not known yet. `notes` come before the plan's own.
    pub fn new(
        config: &Arc<JobConfig>,
        forks: &[Fork],
        unlabelled_count: usize,
        mut notes: Vec<String>,
    ) -> Result<Self, PipelineError> {
        let largest_fork = forks.iter().max_by_key(|fork| measure_input_bytes(fork));
        let (spec, empty_fork) = (&config.spec, Fork::default());
        let mut twins = Vec::new();
        for twin in 0..spec.twins.twins.len() {
            twins.push(plan_twin(config, twin, largest_fork.unwrap_or(&empty_fork), &mut notes)?);
        }
        if unlabelled_count > 0 {
            notes.push(format!(
                "{unlabelled_count} conversation(s) must be labelled first, so their forks are not counted"
            ));
        }
        if spec.twins.classifier.is_some() {
            notes.push("any calls of the classifier come on top, within the job's caps".into());
        }
        let mut seen = HashSet::new();
        notes.retain(|note| seen.insert(note.clone()));

        let runs_per_twin = forks.len() as u64 * u64::from(spec.twins.repeats);
        let total = twins.iter().map(|twin| twin.run).sum::<SpendEstimate>().multiply_by_count([runs_per_twin; 2]);
        let mut expected = ExpectedSpend::default();
        for (fork, fork_count) in expected::select_representative_forks(forks, twins.len()) {
            for twin in 0..twins.len() {
                let run_count = fork_count * u64::from(spec.twins.repeats);
                expected += plan_twin(config, twin, fork, &mut Vec::new())?.expected * run_count;
            }
        }
        let cases = forks.iter().map(|fork| &fork.case).collect::<HashSet<_>>().len();
        let primary_score = spec.twins.scores.first();
        let comparisons =
            spec.twins.twins.iter().filter(|twin| primary_score.is_some() && twin.control.is_some()).count();
        let detectable_difference = primary_score.filter(|_| comparisons > 0).and_then(|score| {
            Some(
                compute_detectable_difference(cases, spec.twins.repeats, comparisons)?
                    * (score.range[1] - score.range[0]),
            )
        });
        Ok(Self {
            expected,
            detectable_difference,
            comparisons,
            kind: spec.kind,
            name: spec.name.clone(),
            cases,
            repeats: spec.twins.repeats,
            runs: forks.len() * spec.count_runs_per_fork(),
            cuts: forks.iter().filter_map(plan_fork_point).collect(),
            twins,
            total,
            budget: spec.budget.caps.into(),
            at_most: total.worst_case.clamp_to_caps(spec.budget.caps),
            notes,
        })
    }
}

/// Returns the one-pass bound for one run of each twin. A pipeline that cannot be planned counts as zero; its run
/// reports the error.
pub fn estimate_one_pass(config: &Arc<JobConfig>, fork: &Fork) -> SpendBound {
    let plans = (0..config.spec.twins.twins.len()).flat_map(|twin| plan_twin(config, twin, fork, &mut Vec::new()));
    plans.map(|plan| plan.run).sum::<SpendEstimate>().one_pass
}

fn plan_twin(
    config: &Arc<JobConfig>,
    index: usize,
    fork: &Fork,
    notes: &mut Vec<String>,
) -> Result<TwinPlan, PipelineError> {
    let (spec, twin) = (&config.spec, &config.spec.twins.twins[index]);
    let has_pipeline = twin.pipeline.is_some() || spec.pipeline.is_some();
    let resolved_pipeline =
        has_pipeline.then(|| ResolvedPipeline::from_twin(config, index, &fork.params)).transpose()?;
    let (mut estimate, caps) = match resolved_pipeline.as_ref().filter(|_| spec.kind.runs_pipelines()) {
        Some(resolved_pipeline) => {
            (pipeline::estimate_pipeline(resolved_pipeline, Some(fork))?, resolved_pipeline.get_run_caps())
        }
        None if spec.program.is_some() => {
            (program::estimate_program(config, twin, fork), twin.run_budget.with_fallback(spec.settings.run_budget))
        }
        None => (
            conversation::estimate_conversation(config, twin, resolved_pipeline.clone(), fork)?,
            twin.run_budget.with_fallback(spec.settings.run_budget),
        ),
    };
    let goal = resolved_pipeline.as_ref().map(ResolvedPipeline::render_goal).unwrap_or_default();
    let judge_inputs = format_judge_inputs(&fork.params, &spec.twins.twins, &goal);
    let task_texts = [&*goal, &judge_inputs, fork.expected.as_deref().unwrap_or_default()];
    let task_bytes: usize = task_texts.iter().map(|text| text.len()).sum();
    let mut run = estimate.spend.clamp_to_caps(caps);
    for score in &spec.twins.scores {
        let ScoreKind::Judge { question, settings, context } = &score.kind else { continue };
        // A pairwise judge reads two outputs, in both orders, and no round. The control's output is assumed to be as long.
        let (work_count, request_counts) = match score.is_pairwise {
            true if twin.control.is_none() => continue,
            true => (2, [2; 2]),
            false => (1, estimate.scored_round_counts.map(|rounds| rounds.saturating_add(1))),
        };
        let judge = ModelCaller::new(config, config.resolve_settings(settings), CallRole::Judge, &mut estimate);
        let fixed_tokens = (task_bytes + question.len() + context.as_deref().map_or(0, str::len)) as u64;
        let judge_texts = task_texts.into_iter().chain([&**question, context.as_deref().unwrap_or_default()]);
        let expected_input = judge_texts.map(estimate_tokens).sum::<u64>() + work_count * estimate.expected_work_tokens;
        estimate.expected +=
            judge.estimate_expected_call(expected_input + JUDGE_PROMPT_TOKENS, SHORT_REPLY_TOKENS) * request_counts[0];
        let (output_tokens, max_output_tokens) = estimate.judge_input_tokens;
        let tool_call_bytes = if estimate.calls_tools { MAX_SHOWN_CALLS_BYTES as u64 } else { 0 };
        let judge_estimate = SpendEstimate {
            one_pass: judge.estimate_calls(1, Some(fixed_tokens + work_count * output_tokens)),
            worst_case: judge.estimate_calls(
                JUDGE_ATTEMPTS.into(),
                max_output_tokens.map(|output_tokens| fixed_tokens + work_count * (output_tokens + tool_call_bytes)),
            ),
        };
        run = run + judge_estimate.multiply_by_count(request_counts);
    }
    notes.append(&mut estimate.notes);
    notes.extend(estimate.models.iter().filter_map(|model| build_model_note(config, model, caps)));
    estimate.models.retain(|model| !model.is_empty());
    Ok(TwinPlan {
        twin: twin.name.clone(),
        mode: resolved_pipeline.map(|resolved_pipeline| resolved_pipeline.mode),
        nodes: estimate.nodes,
        models: estimate.models,
        run,
        run_budget: caps.into(),
        expected: estimate.expected,
    })
}

fn build_model_note(config: &JobConfig, name: &Text, run_caps: Caps) -> Option<String> {
    let model = config.get_model(name);
    if name.is_empty() {
        Some(NO_MODEL_MESSAGE.into())
    } else if model.is_program() {
        Some(format!("`{name}` is a program, whose tokens and cost are not counted"))
    } else if model.is_priced() {
        model.build_price_note()
    } else if run_caps.cost_usd.is_some() || config.spec.budget.requires_prices() {
        Some(model.format_missing_price_error())
    } else {
        model.build_price_note()
    }
}

/// Returns the size of the parameters, the expected answer and the messages of `fork`.
pub fn measure_input_bytes(fork: &Fork) -> usize {
    let message_tokens = fork
        .conversation
        .iter()
        .flat_map(|prefix| prefix.get_shared_messages())
        .map(|entry| entry.message.compute_token_bound());
    fork.params.values().chain(&fork.expected).map(|text| text.len()).sum::<usize>()
        + message_tokens.sum::<u64>() as usize
}

fn plan_fork_point(fork: &Fork) -> Option<ForkPointPlan> {
    let prefix = fork.conversation.as_ref()?;
    Some(ForkPointPlan {
        conversation: prefix.source.id.clone(),
        case: fork.case.clone(),
        shared_messages: prefix.cut.end,
        messages: prefix.source.messages.len(),
        trigger: prefix.cut.reason.clone(),
        last_message: prefix
            .get_shared_messages()
            .last()
            .map(|entry| entry.message.get_text().clone())
            .unwrap_or_default(),
    })
}
