//! The exchanges of one twin, from the fork to a stop.

use std::{sync::Arc, time::Duration};

use forkcast_config::ScoreKind;
use forkcast_core::{Caps, Message, Text};
use forkcast_journal::{CapLevel, Continuation, Fork, RunEnd, RunFault, RunId, RunStatus, StopReason};
use forkcast_pipeline::{JobConfig, is_version_1};
use forkcast_services::{EffectContext, Interruption, Workspace};
use forkcast_transcript::{ContinuationKind, ConversationEntry};
use jiff::{SignedDuration, Timestamp};
use ractor::ActorCell;

use super::{
    ConversationError,
    bot::{BotContext, BotHandle, BotTurn},
    cache::{ConversationCache, ForkContext, build_shared_history, get_fork_prefix},
    environment::Environment,
    persona, prompts,
    run_cap::CapUsage,
    simulated_user::SimulatedUserHandle,
};
use crate::{
    classifier::{Labeller, label_twin_messages},
    judge::{FORK_MARKER, ScoringInput},
};

/// Simulated time per bot message. It is constant, so that the simulated clock does not depend on provider latency.
const BOT_DELAY: SignedDuration = SignedDuration::from_secs(1);

/// Runs one twin's conversation. `scope` covers the whole run and has no caps: the caps apply to the exchanges, but not
/// to persona inference or labelling.
pub async fn run_conversation(
    scope: &EffectContext,
    cache: &Arc<ConversationCache>,
    labeller: Option<&Arc<Labeller>>,
    run: RunId,
    fork: &Arc<Fork>,
    workspace: &Arc<Workspace>,
    myself: &ActorCell,
) -> Result<RunEnd, Interruption> {
    let config = &scope.get_services().config;
    let (spec, twin) = (&config.spec, config.spec.get_twin(run));
    let fork_context = cache.get_fork_context(config, spec.get_coordinates(run).fork, fork);
    let clock = fork_context
        .get_prefix()
        .get_shared_messages()
        .iter()
        .rev()
        .find_map(|entry| entry.timestamp)
        .unwrap_or_default();
    let mut conversation_loop = ConversationLoop {
        scope,
        run,
        fork_context: &fork_context,
        clock,
        continuation: Continuation::default(),
        endpoint_time: Duration::ZERO,
    };
    let pipeline =
        twin.pipeline.as_ref().map(|path| config.get_pipeline(path)).transpose().map_err(Interruption::new_diverged)?;
    let mode = pipeline.as_ref().map(|pipeline| config.resolve_mode(twin, &pipeline.graph)).unwrap_or_default();
    if spec.dry_run {
        conversation_loop.add_bot_entry(ConversationEntry::new("", Message::new_assistant("[dry run]")));
        return Ok(RunEnd {
            mode,
            ..conversation_loop.into_run_end(StopReason::Completed, "dry run: no model was called".into())
        });
    }

    // The server starts first, so that nothing is paid for if it cannot.
    let environment = match &spec.twins.environment {
        Some(settings) => {
            Box::pin(Environment::start_server(scope, settings, run, fork, workspace)).await.map(Arc::new).map(Some)
        }
        None => Ok(None),
    };
    if let Err(ConversationError::Interrupted(interruption)) = environment {
        return Err(interruption);
    }
    Box::pin(persona::infer_persona_if_first_run(scope, run, &fork_context)).await?;
    // A pipeline's own caps apply to one execution, and a conversation has many.
    let caps = twin.run_budget.with_fallback(spec.settings.run_budget);
    let capped = scope.create_child("chat").with_meter(CapLevel::Run, caps);
    let bot_context = BotContext {
        run,
        scope: capped.create_child("bot").with_meter(CapLevel::Node, Caps::default()),
        simulator: capped.create_child("tools"),
        endpoint: scope.create_child("endpoint"),
        caps,
        cache: cache.clone(),
        fork_context: fork_context.clone(),
        workspace: workspace.clone(),
        environment: None,
    };
    let bot_scope = bot_context.scope.clone();
    let result = match environment {
        Ok(environment) => {
            let bot_context = BotContext { environment, ..bot_context };
            conversation_loop.run_to_stop(bot_context, capped.create_child("user"), myself).await
        }
        Err(error) => Err(error),
    };
    let is_simulator_call = matches!(result, Err(ConversationError::SimulatorExhausted(_)));
    let mut fault = matches!(result, Err(ConversationError::Unscored(..))).then_some(RunFault::Endpoint);
    let (stop, mut notes) = match result {
        Ok(stop) => (stop, String::new()),
        Err(ConversationError::Stopped(stop, cause) | ConversationError::Unscored(stop, cause)) => {
            (stop, cause.to_string())
        }
        Err(ConversationError::SimulatorExhausted(cause)) => (StopReason::BudgetExhausted, cause.to_string()),
        Err(ConversationError::Interrupted(interruption)) => return Err(interruption),
    };
    let mut usage = CapUsage { caps, bot: bot_scope.get_usage(), total: capped.get_usage(), is_simulator_call };
    usage.bot.time += conversation_loop.endpoint_time;
    usage.total.time += conversation_loop.endpoint_time;
    if stop == StopReason::BudgetExhausted && !is_version_1(&config.spec) && !usage.is_caused_by_bot() {
        fault = Some(RunFault::SimulatorSpending);
        notes += ", mainly by the simulated user or the tool simulator, so the run is not scored. Raise `[budget.run]`";
    }
    if let Some(labeller) = labeller {
        Box::pin(label_twin_messages(labeller, scope, &mut conversation_loop.continuation.messages, myself)).await?;
    }
    if let Some(problem) = conversation_loop.continuation.environment_problems.first() {
        let remedy = "The run is not scored. Repair the server, or list text that may differ in `[environment] ignore`";
        notes = format!("{notes}\n{problem}\n{remedy}").trim_start().to_owned();
        fault = fault.or(Some(RunFault::EnvironmentMismatch));
    }
    let end = conversation_loop.into_run_end(stop, notes);
    let fault = fault.or(end.fault);
    Ok(RunEnd { mode, latency_ms: usage.bot.time.as_millis() as u64, void: fault.is_some(), fault, ..end })
}

struct ConversationLoop<'a> {
    scope: &'a EffectContext,
    run: RunId,
    fork_context: &'a ForkContext,
    clock: Timestamp,
    continuation: Continuation,
    /// The time that an `http` bot took for its replies.
    endpoint_time: Duration,
}

impl ConversationLoop<'_> {
    /// Runs the exchanges, and then stops the environment, unless the run was interrupted or had an outage.
    async fn run_to_stop(
        &mut self,
        bot_context: BotContext,
        user_scope: EffectContext,
        myself: &ActorCell,
    ) -> Result<StopReason, ConversationError> {
        let environment = bot_context.environment.clone();
        // A run that starts from the wrong state is not scored, so no reply is paid for.
        let result = if environment.as_ref().is_some_and(|environment| environment.has_prefix_mismatch) {
            Ok(StopReason::Error)
        } else {
            self.run_exchanges(bot_context, user_scope, myself).await
        };
        if let Some(environment) = environment
            && !matches!(result, Err(ConversationError::Interrupted(_) | ConversationError::Unscored(..)))
        {
            self.continuation.environment_problems = Box::pin(environment.stop_server()).await?;
            self.continuation.environment_error_count = environment.count_internal_errors().await;
        }
        result
    }

    async fn run_exchanges(
        &mut self,
        bot_context: BotContext,
        user_scope: EffectContext,
        myself: &ActorCell,
    ) -> Result<StopReason, ConversationError> {
        let continuation_kind = self.fork_context.get_prefix().cut.continuation;
        if continuation_kind == ContinuationKind::Empty {
            return Ok(StopReason::Completed);
        }
        let bot = BotHandle::spawn_actor(bot_context, myself).await?;
        let first_reply = self.request_bot_reply(&bot, 1, None).await?;
        if continuation_kind == ContinuationKind::SingleReply {
            return Ok(StopReason::Completed);
        }
        let mut bot_reply = join_texts(self.fork_context.unanswered_bot_text.iter().chain([&first_reply]));
        let max_exchanges = self.scope.get_config().spec.twins.user.max_exchanges;
        if max_exchanges == 1 {
            return Ok(StopReason::MaxExchanges);
        }
        let persona = persona::wait_for_persona(self.scope, self.run, self.fork_context).await?;
        self.continuation.inferred_persona = self.fork_context.persona.get_persona().cloned();
        let user = SimulatedUserHandle::spawn_actor(user_scope, self.fork_context, &persona, myself).await?;
        for exchange in 2..=max_exchanges {
            let reply = user.request_reply(exchange, bot_reply).await?;
            let Some(text) = reply.text else { return Ok(StopReason::UserDone) };
            self.add_user_message(exchange, text.clone());
            bot_reply = self.request_bot_reply(&bot, exchange, Some(text)).await?;
            if reply.ends_chat {
                return Ok(StopReason::UserDone);
            }
        }
        Ok(StopReason::MaxExchanges)
    }

    /// Requests the bot's turn, and returns the text that the user sees.
    async fn request_bot_reply(
        &mut self,
        bot: &BotHandle,
        exchange: u32,
        user_message: Option<Text>,
    ) -> Result<Text, ConversationError> {
        let (BotTurn { entries, simulated_results, endpoint_time }, result) =
            bot.request_reply(exchange, user_message).await?;
        let bot_reply = join_texts(iter_bot_replies(&entries));
        self.endpoint_time += endpoint_time;
        self.continuation.invented_results += simulated_results;
        entries.into_iter().for_each(|entry| self.add_bot_entry(entry));
        result.map(|()| bot_reply)
    }

    fn add_bot_entry(&mut self, entry: ConversationEntry) {
        self.clock = self.clock.checked_add(BOT_DELAY).unwrap_or(self.clock);
        self.add_entry(entry);
    }

    fn add_user_message(&mut self, exchange: u32, text: Text) {
        let spec = &self.scope.get_config().spec;
        let key = format!("{}/{}/{exchange}", self.fork_context.fork.id, spec.get_coordinates(self.run).repeat);
        let timesim = self.fork_context.get_prefix().source.timesim.clone().unwrap_or_default();
        let delay = timesim.sample_delay(spec.twins.seed, &key, &text);
        self.clock = delay.add_to_timestamp(self.clock);
        self.continuation.delays.push(delay);
        self.add_entry(ConversationEntry::new("", Message::User(text)));
    }

    fn add_entry(&mut self, entry: ConversationEntry) {
        let id =
            format!("{}-{}", self.scope.get_config().spec.format_run_name(self.run), self.continuation.messages.len());
        self.continuation.messages.push(ConversationEntry { id: id.into(), timestamp: Some(self.clock), ..entry });
    }

    fn into_run_end(self, stop: StopReason, notes: String) -> RunEnd {
        let scored_replies = iter_bot_replies(self.fork_context.get_prefix().get_scored_messages());
        let last_reply = scored_replies.chain(iter_bot_replies(&self.continuation.messages)).last().cloned();
        let status = match stop {
            StopReason::BotError | StopReason::SimulatorError | StopReason::Error => RunStatus::Fail,
            StopReason::BudgetExhausted if last_reply.is_none() => RunStatus::Fail,
            StopReason::BudgetExhausted => RunStatus::PartialSuccess,
            _ => RunStatus::Success,
        };
        RunEnd {
            status,
            stop,
            notes,
            void: stop == StopReason::SimulatorError,
            fault: (stop == StopReason::SimulatorError).then_some(RunFault::Simulator),
            output: last_reply.unwrap_or_default(),
            conversation: Some(self.continuation),
            ..RunEnd::default()
        }
    }
}

fn iter_bot_replies(entries: &[ConversationEntry]) -> impl Iterator<Item = &Text> {
    entries
        .iter()
        .filter(|entry| entry.has_visible_text() && !entry.is_from_user())
        .map(|entry| entry.message.get_text())
}

fn join_texts<'t>(texts: impl Iterator<Item = &'t Text>) -> Text {
    match texts.collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        ref several => several.iter().map(|text| &***text).collect::<Vec<_>>().join("\n\n").into(),
    }
}

/// Builds the input to the scores. It excludes the system prompt and retrieved text, which would reveal the twin to a
/// judge.
pub fn build_scoring_input(
    config: &JobConfig,
    end: RunEnd,
    fork: Arc<Fork>,
    workspace: Arc<Workspace>,
) -> ScoringInput {
    let (prefix, continuation) =
        (get_fork_prefix(&fork), end.conversation.as_ref().map_or(&[][..], |continuation| &continuation.messages));
    let has_judge = config.spec.twins.scores.iter().any(|score| matches!(score.kind, ScoreKind::Judge { .. }));
    let transcript = has_judge.then(|| {
        let before = prompts::render_transcript(&build_shared_history(config, prefix));
        let after = prompts::render_transcript(continuation.iter().map(|entry| &entry.message));
        match prefix.scores_shared_messages {
            true => [FORK_MARKER, &before, &after].concat().into(),
            false => [&before, FORK_MARKER, &after].concat().into(),
        }
    });
    let task = prompts::build_judge_task(prefix.source.persona.as_deref()).into();
    let output = join_texts(iter_bot_replies(prefix.get_scored_messages()).chain(iter_bot_replies(continuation)));
    ScoringInput { output, transcript, task, end, fork, workspace }
}
