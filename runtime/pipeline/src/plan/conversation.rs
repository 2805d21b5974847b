//! Estimates one twin's run of a conversation, assuming that it reaches `max_exchanges`.

use forkcast_config::{RetrievalStyle, TwinConfig};
use forkcast_core::Request;
use forkcast_journal::{CallRole, Fork};

use super::{
    RunEstimate,
    expected::{CHAT_REPLY_TOKENS, EXCHANGE_COUNT, PASSAGE_TOKENS, SHORT_REPLY_TOKENS, SIMULATOR_PROMPT_TOKENS},
    pipeline,
    spend_bound::{ModelCaller, SpendBound, SpendEstimate},
    tokens::{estimate_request_tokens, estimate_tokens},
};
use crate::{
    config::JobConfig,
    error::PipelineError,
    limits::{MAX_TURNS_PER_REPLY, SIMULATOR_ATTEMPTS},
    resolved_pipeline::ResolvedPipeline,
};

/// An upper bound on the size of a retrieved passage with its heading.
const MAX_PASSAGE_BYTES: u64 = 1500;

/// `bot_pipeline` is set for a bot that runs a pipeline for each reply.
pub(super) fn estimate_conversation(
    config: &JobConfig,
    twin: &TwinConfig,
    bot_pipeline: Option<ResolvedPipeline>,
    fork: &Fork,
) -> Result<RunEstimate, PipelineError> {
    let (user, mut estimate) = (&config.spec.twins.user, RunEstimate::default());
    let Some(prefix) = &fork.conversation else { return Ok(estimate) };
    let (exchanges, attempts) =
        (u64::from(prefix.count_max_replies(user.max_exchanges)), u64::from(SIMULATOR_ATTEMPTS));
    let system = twin.system.as_ref().or(prefix.source.system.as_ref()).cloned().unwrap_or_default();
    let tools = twin.tools.clone().unwrap_or_else(|| prefix.source.tools.clone());
    let messages = prefix.get_shared_messages().iter().map(|entry| entry.message.clone()).collect();
    let request = Request { system, tools: tools.clone(), messages, ..Request::default() };
    let initial_tokens = request.compute_input_token_bound();
    let expected_exchanges = exchanges.min(EXCHANGE_COUNT);
    let message_tokens: u64 = request.messages.iter().map(|message| estimate_tokens(message.get_text())).sum();
    let mean_growth = (expected_exchanges - 1) * (CHAT_REPLY_TOKENS + SHORT_REPLY_TOKENS) / 2;
    let passage_bytes = twin.knowledge.len() as u64 * twin.retrieval.top_k as u64 * MAX_PASSAGE_BYTES;

    let mut reply_tokens = 0;
    let mut uses_tools = false;
    let simulator = (exchanges > 1)
        .then(|| ModelCaller::new(config, config.resolve_settings(&user.settings), CallRole::Simulator, &mut estimate));
    let user_tokens = simulator.as_ref().map_or(0, |user| user.output_tokens);
    // The mean history length is its length at the middle exchange.
    let mean_history =
        |reply_tokens: u64| initial_tokens + (exchanges - 1) * (reply_tokens + user_tokens + passage_bytes) / 2;
    let reply = if let Some(mut bot_pipeline) = bot_pipeline {
        bot_pipeline
            .params
            .insert("conversation".into(), build_placeholder_text(initial_tokens, message_tokens).into());
        let models = std::mem::take(&mut estimate.models);
        estimate = pipeline::estimate_pipeline(&bot_pipeline, None)?;
        estimate.models.extend(models.into_iter().filter(|model| !estimate.models.contains(model)).collect::<Vec<_>>());
        (reply_tokens, estimate.scored_round_counts) = (estimate.judge_input_tokens.0, [0, 0]);
        estimate.spend
    } else if twin.http.is_some() {
        estimate.notes.push(format!("`{}` is an endpoint, whose own spending is not counted", twin.name));
        SpendEstimate { one_pass: SpendBound::UNPRICED, worst_case: SpendBound::UNPRICED }
    } else {
        let bot = ModelCaller::new(config, config.resolve_settings(&twin.settings), CallRole::Bot, &mut estimate);
        let searches = !twin.knowledge.is_empty() && twin.retrieval.style == RetrievalStyle::Tools;
        (reply_tokens, uses_tools) = (
            bot.output_tokens,
            bot.model.supports_tools() && (searches || !tools.is_empty() || config.spec.twins.environment.is_some()),
        );
        let passage_tokens = passage_bytes / MAX_PASSAGE_BYTES * PASSAGE_TOKENS;
        let expected_input = estimate_request_tokens(&request) + mean_growth + passage_tokens;
        estimate.expected = bot.estimate_expected_call(expected_input, CHAT_REPLY_TOKENS);
        let one_pass = bot.estimate_calls(1, Some(mean_history(reply_tokens) + passage_bytes));
        let mut worst_case = if uses_tools { bot.estimate_calls(MAX_TURNS_PER_REPLY.into(), None) } else { one_pass };
        if uses_tools && !tools.is_empty() {
            let tool_simulator =
                ModelCaller::new(config, config.get_tool_simulator_settings(), CallRole::Simulator, &mut estimate);
            worst_case = worst_case + tool_simulator.estimate_calls(u64::from(MAX_TURNS_PER_REPLY) * attempts, None);
            estimate
                .notes
                .push("the worst case has a model invent one tool result a turn; a turn may need several".into());
        }
        SpendEstimate { one_pass, worst_case }
    };

    estimate.spend = reply.multiply_by_count([exchanges; 2]);
    estimate.expected = estimate.expected * expected_exchanges;
    estimate.expected_work_tokens = message_tokens + 2 * mean_growth + CHAT_REPLY_TOKENS;
    if let Some(simulator) = simulator {
        let persona = prefix.source.persona.as_ref().or(user.persona.as_ref());
        let persona_tokens = persona.map_or(user_tokens, |persona| persona.len() as u64);
        let answer = simulator.estimate_calls(1, Some(mean_history(reply_tokens) + reply_tokens + persona_tokens));
        let expected_input = SIMULATOR_PROMPT_TOKENS + message_tokens + mean_growth + CHAT_REPLY_TOKENS;
        estimate.expected += simulator.estimate_expected_call(expected_input, SHORT_REPLY_TOKENS)
            * expected_exchanges.min(exchanges - 1);
        let answer_count = exchanges - 1 + u64::from(persona.is_none());
        estimate.spend = estimate.spend
            + SpendEstimate { one_pass: answer, worst_case: answer }
                .multiply_by_count([answer_count, answer_count * attempts]);
    }
    let transcript_tokens = initial_tokens + exchanges * (reply_tokens + user_tokens);
    estimate.judge_input_tokens = (transcript_tokens, (!uses_tools).then_some(transcript_tokens));
    Ok(estimate)
}

/// Returns a stand-in for a conversation: a text of `byte_count` bytes that has about `token_count` tokens.
fn build_placeholder_text(byte_count: u64, token_count: u64) -> String {
    let words = "a ".repeat(token_count.min(byte_count / 2) as usize);
    let padding = " ".repeat(byte_count as usize - words.len());
    words + &padding
}
