//! The state of one execution of a program: its proxy, its tasks, its clocks and the reason for ending it.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, TcpListener},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use forkcast_core::Text;
use forkcast_journal::{CapExhaustion, JobKind, ProgramRecording};
use forkcast_proxy::{
    ProgramConnection, ProgramRequest, ProxyServer, RequestEdits, RequestEncoder, RequestError, RequestKey,
    RequestMatcher, RequestRedactor, Responder,
};
use forkcast_tools::get_running_time;
use futures::FutureExt;
use ractor::ActorRef;
use regex::Regex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    ProgramExecution, ProgramSource, RecorderActor, RecorderMessage,
    delivery::{DELIVERY_INTERVAL, DeliveryQueue},
    diagnosis::SandboxErrors,
    input::ProgramInput,
    process::{ProcessExit, ProgramProcess, build_environment},
    setup_monitor::SetupMonitor,
    table::ReplayTable,
    withheld::WithheldResources,
};
use crate::{
    effects::{EffectContext, program_call::ProgramCallContext},
    interruption::Interruption,
    journal::ReadExtent,
    supervision::send_message,
};

const TICK_INTERVAL: Duration = Duration::from_millis(100);

/// Why forkcast ends a program.
pub(super) enum StopCause {
    Interrupted(Interruption),
    Exhausted(CapExhaustion),
    /// Its twin has failed, for this reason.
    Failed(String),
    /// It reached `[record] timeout`.
    Idle,
    /// It has made every call that [`ProgramSource::Check`] expects.
    Verified,
}

/// A request of the program that has no answer yet.
pub(super) struct PendingRequest {
    pub request: ProgramRequest,
    /// `request` as it is stored and compared.
    pub redacted: ProgramRequest,
    pub key: RequestKey,
    pub responder: Responder,
}

/// A live call in flight.
pub(super) struct InFlightCall {
    pub key: RequestKey,
    pub connection: ProgramConnection,
}

pub(super) struct RecorderSession {
    /// Its keys start with the execution's name.
    pub scope: EffectContext,
    pub execution: Arc<ProgramExecution>,
    pub myself: ActorRef<RecorderMessage>,
    pub server: ProxyServer,
    pub call_context: Arc<ProgramCallContext>,
    /// Whether the run is scored, so that no fault of a provider may reach the program.
    pub is_compared: bool,
    pub matcher: RequestMatcher,
    pub encoder: RequestEncoder,
    pub redactor: RequestRedactor,
    pub source_calls: ReplayTable,
    /// The calls that earlier executions of this run recorded.
    pub own_calls: ReplayTable,
    pub delivery: DeliveryQueue,
    /// Unknown requests that wait while `own_calls` has pending ones.
    pub deferred_requests: Vec<PendingRequest>,
    /// Requests that are never answered, as in the recording or because the program is being ended.
    pub ignored_requests: Vec<Responder>,
    pub open_calls: HashMap<Text, InFlightCall>,
    /// The names of this execution's calls whose error went to the program. A retry continues under the same name.
    pub failed_calls: HashMap<RequestKey, Vec<Text>>,
    /// The number of requests in the journal.
    pub request_count: usize,
    /// The number of model calls that this execution has made.
    pub call_count: usize,
    pub first_live_call: Option<usize>,
    pub skipped_calls: Vec<usize>,
    /// The twin's `reply`, until it is used.
    pub reply: Option<Text>,
    /// The most input and output tokens of any call so far.
    pub max_call_tokens: u64,
    /// `None` before the first live call of a twin that sets `replace`.
    pub has_replaced_text: Option<bool>,
    /// The program closed the connection of a call whose response forkcast had yet to send.
    pub has_undelivered_response: bool,
    pub first_refusal: Option<RequestError>,
    pub sandbox_errors: SandboxErrors,
    pub setup_monitor: SetupMonitor,
    /// The time since the fork point in which no call was in flight.
    pub own_time: Duration,
    pub last_request_at: Instant,
    pub stop_cause: Option<StopCause>,
    pub exit: Option<io::Result<ProcessExit>>,
    /// The time in which no call was in flight, since the last one.
    idle_time: Duration,
    clock_updated_at: Duration,
    kill_token: CancellationToken,
    tasks: JoinSet<()>,
}

impl RecorderSession {
    /// Loads the recorded calls, and starts the proxy and the program.
    pub async fn start_session(actor: &RecorderActor, myself: ActorRef<RecorderMessage>) -> Result<Self, Interruption> {
        let execution = actor.execution.clone();
        let scope = actor.scope.create_child(&actor.name);
        let spec = &actor.scope.get_config().spec;
        let mut recording = ProgramRecording::default();
        if execution.source.allows_live_calls() {
            let log = scope.get_services().journal.read_run_log(scope.get_run_id(), ReadExtent::ToContinue).await?;
            recording = ProgramRecording::from_records(log.records, scope.prefix());
        }

        let ignore: Vec<Regex> = spec.settings.record.ignore.iter().map(compile_pattern).collect::<Result<_, _>>()?;
        let roots = execution.copy_root.iter().chain([&execution.canonical_root]);
        let mut matcher = RequestMatcher::new(&ignore, &roots.filter_map(|root| root.to_str()).collect::<Vec<_>>());
        let own_calls = ReplayTable::new(&recording.calls, recording.calls.len(), &mut matcher)?;
        let mut source_calls = ReplayTable::default();
        if let Some(prefix) = execution.source.get_prefix() {
            let shared_calls =
                if execution.source.allows_live_calls() { prefix.get_shared_calls() } else { &prefix.source.calls };
            source_calls = ReplayTable::new(&prefix.source.calls, shared_calls.len(), &mut matcher)?;
        }
        let source_order = source_calls.iter_pending().map(|index| source_calls.calls[index].call.completion_index);
        let own_order = own_calls.iter_pending().map(|index| own_calls.calls[index].call.completion_index);
        let delivery = DeliveryQueue::new(source_order.chain(own_order.map(|index| source_calls.calls.len() + index)));

        let (server, mut events) = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(ProxyServer::start_server)
            .map_err(|error| Interruption::Paused(format!("cannot start the proxy on 127.0.0.1: {error}")))?;
        let process = ProgramProcess {
            scope: scope.clone(),
            execution: execution.clone(),
            env: build_environment(&scope, &execution, &server),
            proxy_port: server.get_port(),
            input: ProgramInput::new(&scope, &execution, &recording),
            kill_token: CancellationToken::new(),
        };
        let sandbox_errors = SandboxErrors::new(WithheldResources::new(&scope, &execution, &process.env));
        let harmless_patterns = spec.settings.record.harmless.iter().map(compile_pattern).collect::<Result<_, _>>()?;
        let mut session = Self {
            setup_monitor: SetupMonitor::new(&execution, harmless_patterns, &spec.cwd),
            call_context: create_call_context(&scope, &execution)?.into(),
            is_compared: spec.kind != JobKind::Run,
            request_count: recording.calls.len(),
            reply: execution.twin.program.reply.clone(),
            kill_token: process.kill_token.clone(),
            myself: myself.clone(),
            scope,
            execution,
            server,
            matcher,
            source_calls,
            own_calls,
            delivery,
            encoder: RequestEncoder::default(),
            redactor: RequestRedactor::default(),
            deferred_requests: Vec::new(),
            ignored_requests: Vec::new(),
            open_calls: HashMap::new(),
            failed_calls: HashMap::new(),
            call_count: 0,
            first_live_call: None,
            skipped_calls: Vec::new(),
            max_call_tokens: 0,
            has_replaced_text: None,
            has_undelivered_response: false,
            first_refusal: None,
            sandbox_errors,
            own_time: Duration::ZERO,
            last_request_at: Instant::now(),
            stop_cause: None,
            exit: None,
            idle_time: Duration::ZERO,
            clock_updated_at: get_running_time(),
            tasks: JoinSet::new(),
        };
        session.inspect_recorded_calls(&recording.calls);
        myself.send_after(TICK_INTERVAL, || RecorderMessage::Tick);
        session.spawn_task(async move {
            let on_listener = |listener| send_message(&myself, RecorderMessage::ListenerCreated(listener));
            let mut running = std::pin::pin!(process.run_process(on_listener));
            loop {
                // The events come first, so that a request of the program is handled before its exit.
                tokio::select! {
                    biased;
                    Some(event) = events.recv() => send_message(&myself, RecorderMessage::Proxy(event.into())),
                    exit = &mut running => return RecorderMessage::ProcessEnded(exit),
                }
            }
        });
        Ok(session)
    }

    /// Runs `task` until the session ends, and sends its result to the actor.
    pub fn spawn_task(&mut self, task: impl Future<Output = RecorderMessage> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        let myself = self.myself.clone();
        self.tasks.spawn(async move {
            let message = AssertUnwindSafe(Box::pin(task)).catch_unwind().await;
            send_message(&myself, message.unwrap_or_else(RecorderMessage::TaskPanicked));
        });
    }

    /// Whether the program has ended, and every call that it may be billed for has its result.
    pub fn has_ended(&self) -> bool {
        self.exit.is_some() && self.open_calls.is_empty()
    }

    /// Kills the program. Of two interruptions, the more severe one is reported.
    pub fn stop_program(&mut self, cause: StopCause) {
        self.kill_token.cancel();
        self.stop_cause = Some(match (self.stop_cause.take(), cause) {
            (Some(StopCause::Interrupted(earlier)), StopCause::Interrupted(later)) => {
                StopCause::Interrupted(later.select_more_severe(Some(earlier)))
            }
            (earlier, cause) => earlier.unwrap_or(cause),
        });
    }

    /// Adds the time since the last update. Call it before `open_calls` changes.
    pub fn update_clocks(&mut self) {
        let now = get_running_time();
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.clock_updated_at, now));
        if self.open_calls.is_empty() {
            self.idle_time += elapsed;
            if self.first_live_call.is_some() || matches!(self.execution.source, ProgramSource::None) {
                self.own_time += elapsed;
            }
        }
    }

    /// Restarts `[record] timeout`.
    pub fn record_activity(&mut self) {
        self.update_clocks();
        self.idle_time = Duration::ZERO;
        self.last_request_at = Instant::now();
    }

    pub fn handle_tick(&mut self) {
        self.update_clocks();
        self.delivery.send_due_response();
        self.release_deferred_requests();
        if self.exit.is_none() {
            if self.idle_time >= self.scope.get_config().spec.settings.record.get_timeout() {
                self.stop_program(StopCause::Idle);
            } else if let Err(exhaustion) = self.scope.meter.check_time_with_untimed(self.own_time) {
                self.stop_program(StopCause::Exhausted(exhaustion));
            }
        }
        let interval = if self.delivery.is_empty() { TICK_INTERVAL } else { DELIVERY_INTERVAL };
        self.myself.send_after(interval, || RecorderMessage::Tick);
    }
}

fn create_call_context(
    scope: &EffectContext,
    execution: &ProgramExecution,
) -> Result<ProgramCallContext, Interruption> {
    let twin = &execution.twin;
    let mut prompt_edits = RequestEdits { system: twin.system.clone(), ..RequestEdits::default() };
    for replacement in &twin.program.replace {
        prompt_edits.replacements.push((compile_pattern(&replacement.pattern)?, replacement.with.to_string()));
    }
    let settings = twin.settings.clone();
    Ok(ProgramCallContext {
        scope: scope.clone(),
        role: execution.role,
        settings,
        prompt_edits,
        history: Default::default(),
        has_refused_forwarding: false.into(),
    })
}

/// A pattern from a file is already valid, but the Rust API can set any text.
fn compile_pattern(pattern: &Text) -> Result<Regex, Interruption> {
    Regex::new(pattern).map_err(Interruption::new_diverged)
}
