//! One live call of a recorded program. It takes the same permit, reservations and journal records as any other call,
//! and is either forwarded in the program's protocol or translated.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use forkcast_core::{Api, CallError, CallSettings, FinishReason, Reply, Request, Text};
use forkcast_journal::{CallEnd, CallIntent, CallRole, ProgramResponse, RunFault};
use forkcast_llm::{Endpoint, discard_continuation, join_replies};
use forkcast_pipeline::DEFAULT_OUTPUT_TOKENS;
use forkcast_proxy::{
    ProgramConnection, ProgramRequest, RecordedResponse, Redactor, RequestEdits, ResponseHistory, ResponseMetrics,
    ResponseOrigin, Route, TranslatedStream, TranslationError, read_response,
};
use forkcast_tools::Secrets;
use parking_lot::Mutex;

use super::{CallOptions, EffectContext};
use crate::{
    interruption::{EffectError, Interruption},
    models::Model,
};

/// Reserved for a request with no output limit, unless the model's own maximum is known to be lower.
const MAX_OUTPUT_TOKENS: u32 = 128_000;
/// A translated stream that has no text for this long gets an event without content.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// What the calls of one execution of a program share.
pub(super) struct ProgramCallContext {
    pub scope: EffectContext,
    pub role: CallRole,
    /// The twin's own settings. Unset ones stay as the program sends them.
    pub settings: CallSettings,
    /// The twin's system prompt and replacements.
    pub prompt_edits: RequestEdits,
    pub history: Mutex<ResponseHistory>,
    /// The twin's model has refused a forwarded request, so later ones are translated at once.
    pub has_refused_forwarding: AtomicBool,
}

/// A request that no recording answers.
pub(super) struct LiveCall {
    /// The effect's name.
    pub name: Text,
    pub request: ProgramRequest,
    pub digest: u64,
    /// The most tokens that the provider can hold for a `previous_response_id`.
    pub stored_tokens: u64,
    pub connection: ProgramConnection,
    /// If true, the response is relayed unchanged, and so are errors. Otherwise forkcast retries the provider's faults.
    pub relays_errors: bool,
}

/// The durable result of a [`LiveCall`].
pub(super) struct LiveCallResult {
    pub end: CallEnd,
    pub response: Option<RecordedResponse>,
}

/// Sends each attempt of one call, and keeps the response of the latest.
pub(super) struct ProgramCallSender {
    context: Arc<ProgramCallContext>,
    /// As the program sent it.
    request: ProgramRequest,
    /// `None` if the request is translated.
    forwarded: Option<ForwardedRequest>,
    connection: ProgramConnection,
    /// Set for a twin's request that is translated and asks for server-sent events.
    translated_stream: Option<Mutex<TranslatedStream>>,
    relays_errors: bool,
    state: Mutex<SenderState>,
}

struct PreparedCall {
    /// For a forwarded call it holds only the model and the output tokens to reserve.
    model_request: Request,
    options: CallOptions,
    forwarded: Option<ForwardedRequest>,
}

struct ForwardedRequest {
    edits: RequestEdits,
    request: ProgramRequest,
    /// The output tokens of all choices. A lower grant must be written into the request.
    reserved_tokens: u32,
}

#[derive(Default)]
struct SenderState {
    response: Option<RecordedResponse>,
    /// The provider refused the form or a setting of the latest attempt.
    is_refused: bool,
}

impl ProgramCallContext {
    /// Makes `call`, and returns once its result is synced.
    ///
    /// Forwarding keeps every field of the request, so it comes first. But a twin's model may refuse a field that the
    /// program's own accepts. The request is then translated, which adapts it to that model.
    pub async fn execute_live_call(self: Arc<Self>, call: LiveCall) -> Result<LiveCallResult, EffectError> {
        let LiveCall { name, request, digest, stored_tokens, connection, relays_errors } = call;
        let scope = &self.scope;
        let key = scope.build_key(&name);
        if let Some(CallEnd::Exhausted(exhaustion)) = scope.get_recorded_call(&key) {
            return Err(EffectError::Exhausted(exhaustion));
        }
        let program_model = Text::from(request.format_model_id());
        let is_generation = matches!(request.get_route(), Route::Generate(_));
        let model_name = self.settings.model.clone().filter(|_| is_generation).unwrap_or(program_model.clone());
        let model = scope.get_services().get_model_client(&model_name);
        let endpoint = model.get_endpoint().await.map_err(Interruption::new_paused)?;
        let can_adapt = || model_name != program_model && request.decode_request(&self.history.lock()).is_ok();
        // A relayed refusal would already have reached the program.
        let needs_adaptation = (relays_errors || self.has_refused_forwarding.load(Ordering::Relaxed)) && can_adapt();
        let mut endpoint =
            endpoint.filter(|endpoint| !needs_adaptation && self.can_forward(&request, &model, endpoint));
        let intent = self.build_intent(&request, model_name.clone(), digest);
        loop {
            let PreparedCall { model_request, options, forwarded } = self
                .prepare_call(&request, &model, endpoint, stored_tokens, relays_errors)
                .map_err(convert_translation_error)?;
            // An open stream could not relay the status of an error.
            let translated_stream = match forwarded.is_none() && !relays_errors {
                true => TranslatedStream::new(&request, &connection).map(Mutex::new),
                false => None,
            };
            let sender = ProgramCallSender {
                context: self.clone(),
                request: request.clone(),
                forwarded,
                connection: connection.clone(),
                translated_stream,
                relays_errors,
                state: Mutex::default(),
            };
            let end = scope.call_until_final(&key, &intent, &model_request, &options, Some(&sender)).await;
            let is_refused = end.is_err() && !relays_errors && sender.state.lock().is_refused;
            if is_refused && endpoint.take().is_some() && can_adapt() {
                self.has_refused_forwarding.store(true, Ordering::Relaxed);
                continue;
            }
            return match end? {
                CallEnd::Exhausted(exhaustion) => Err(EffectError::Exhausted(exhaustion)),
                CallEnd::Answered(Reply { finish: FinishReason::Truncated, .. })
                    if options.has_default_output_limit && !relays_errors =>
                {
                    let cause =
                        "a reply was cut at forkcast's default output limit. Set the twin's `max_output_tokens`";
                    Err(Interruption::Void(RunFault::DefaultOutputLimit, cause.into()).into())
                }
                end => Ok(LiveCallResult { response: sender.into_response(&end), end }),
            };
        }
    }

    /// Edits `request` for `endpoint`, or translates it if that is `None`.
    fn prepare_call(
        &self,
        request: &ProgramRequest,
        model: &Model,
        endpoint: Option<&Endpoint>,
        stored_tokens: u64,
        relays_errors: bool,
    ) -> Result<PreparedCall, TranslationError> {
        let mut options = CallOptions::default();
        let Some(endpoint) = endpoint else {
            let model_request = self.translate_request(request, model, &mut options)?;
            return Ok(PreparedCall { model_request, options, forwarded: None });
        };
        let edited = self.edit_request(request, model, endpoint, relays_errors)?;
        let stored_tokens = if request.get_previous_response_id().is_some() { stored_tokens } else { 0 };
        let context_window = model.info.get_context_window().filter(|_| request.has_unbounded_input());
        let input_bound = edited.request.compute_token_bound() + stored_tokens;
        options.input_bound = Some(input_bound.max(context_window.unwrap_or(0)));
        let max_output_tokens = edited.reserved_tokens;
        let model_request = Request { model: model.info.name.clone(), max_output_tokens, ..Request::default() };
        Ok(PreparedCall { model_request, options, forwarded: Some(edited) })
    }

    /// Forwards a request that is not billed.
    pub async fn fetch_metadata(&self, request: &ProgramRequest) -> Result<RecordedResponse, Interruption> {
        let model_name = format!("{}/{}", request.get_provider(), request.get_model().unwrap_or("models"));
        let model = self.scope.get_services().get_model_client(&model_name.into());
        let Some(endpoint) = model.get_endpoint().await.map_err(Interruption::new_paused)? else {
            let message = format!("the provider `{}` answers only model calls", request.get_provider());
            return Ok(RecordedResponse::from_error(request.get_api(), 404, "not_found", &message));
        };
        Ok(match forward_to_endpoint(endpoint, &model, request).await {
            Ok(upstream) => read_response(request, upstream, &|json| self.get_secrets().redact_json(json)).await.0,
            Err(error) => self.build_error_response(request, &error),
        })
    }

    /// Describes `request` for the journal, with the twin's system prompt.
    pub fn build_intent(&self, request: &ProgramRequest, model: Text, digest: u64) -> CallIntent {
        let latest = request.decode_latest_messages();
        let intent = CallIntent {
            role: self.role,
            model,
            reserved: Default::default(),
            digest,
            system: self.prompt_edits.edit_system(&latest.system).into(),
            earlier: latest.earlier_count,
            latest: latest.messages,
        };
        self.get_secrets().redact_value(intent).expect("an intent is plain data")
    }

    fn build_error_response(&self, request: &ProgramRequest, error: &CallError) -> RecordedResponse {
        RecordedResponse::from_call_error(request, error, &self.get_secrets().redact_text(&error.to_string()))
    }

    fn get_secrets(&self) -> &Secrets {
        &self.scope.get_resources().secrets
    }

    fn can_forward(&self, request: &ProgramRequest, model: &Model, endpoint: &Endpoint) -> bool {
        let Route::Generate(program_api) = request.get_route() else { return true };
        let is_openai = |api| matches!(api, Api::OpenAiChat | Api::OpenAiResponses);
        let is_same_provider = *model.info.provider == *request.get_provider();
        let effort =
            RequestEdits { reasoning_effort: self.settings.reasoning_effort.clone(), ..RequestEdits::default() };
        let needs_encoder =
            self.settings.schema.is_some() || self.settings.extra_body.is_some() || !effort.is_applicable(program_api);
        !needs_encoder
            && endpoint
                .get_forwarding_api()
                .is_some_and(|api| api == program_api || (is_same_provider && is_openai(api) && is_openai(program_api)))
    }

    fn edit_request(
        &self,
        request: &ProgramRequest,
        model: &Model,
        endpoint: &Endpoint,
        relays_errors: bool,
    ) -> Result<ForwardedRequest, TranslationError> {
        if !matches!(request.get_route(), Route::Generate(_)) {
            return Ok(ForwardedRequest {
                edits: RequestEdits::default(),
                request: request.clone(),
                reserved_tokens: 0,
            });
        }
        let model_name = forkcast_core::split_model_id(&model.info.name).map(|(_, name)| name);
        // A recording's body is changed only if its usage would be unknown. Twins always ask, so that their costs do not
        // depend on which of them calls first.
        let quirks = &model.stream_quirks;
        let needs_usage_option =
            !relays_errors || endpoint.needs_usage_option() || quirks.omits_usage.load(Ordering::Relaxed);
        let edits = RequestEdits {
            requests_usage: needs_usage_option
                && request.lacks_usage_option()
                && !quirks.rejects_usage_option.load(Ordering::Relaxed),
            model: model_name.filter(|name| request.get_model() != Some(name)).map(Text::from),
            output_limit: self.settings.max_output_tokens,
            max_tokens_field: endpoint.get_max_tokens_field(),
            temperature: self.settings.temperature,
            reasoning_effort: self.settings.reasoning_effort.clone(),
            ..self.prompt_edits.clone()
        };
        let request = request.apply_edits(&edits, &self.history.lock())?;
        let context_window = model.info.get_context_window().and_then(|tokens| u32::try_from(tokens).ok());
        let model_limit = model.info.facts.max_output_tokens.or(context_window).unwrap_or(u32::MAX);
        let output_limit = request.get_output_limit().unwrap_or(model_limit.min(MAX_OUTPUT_TOKENS));
        Ok(ForwardedRequest {
            reserved_tokens: output_limit.saturating_mul(request.get_choice_count()),
            edits,
            request,
        })
    }

    fn translate_request(
        &self,
        request: &ProgramRequest,
        model: &Model,
        options: &mut CallOptions,
    ) -> Result<Request, TranslationError> {
        let decoded = request.decode_request(&self.history.lock())?;
        if !decoded.tools.is_empty() && !model.info.supports_tools() {
            return Err(TranslationError::Unsupported { feature: format!("tools, which `{}` lacks", model.info.name) });
        }
        let program_limit = Some(decoded.max_output_tokens).filter(|limit| *limit > 0);
        let settings = CallSettings {
            max_output_tokens: self.settings.max_output_tokens.or(program_limit),
            ..self.settings.clone()
        };
        let output_limit = self.scope.get_config().get_output_limit(&model.info, &settings, CallRole::Pipeline);
        options.has_default_output_limit = output_limit.is_default;
        Ok(Request {
            model: model.info.name.clone(),
            system: self.prompt_edits.edit_system(&decoded.system).into(),
            max_output_tokens: output_limit.tokens,
            temperature: settings.temperature.or(decoded.temperature),
            reasoning_effort: settings.reasoning_effort.or(decoded.reasoning_effort.clone()),
            schema: settings.schema.or(decoded.schema.clone()),
            extra_body: settings.extra_body,
            ..decoded
        })
    }
}

impl ProgramCallSender {
    /// Sends one request. If it is forwarded, `request` holds only the model and the granted output tokens.
    /// `paused_reply` is the reply that a translated request continues.
    pub async fn send_request(
        &self,
        model: &Model,
        request: &Request,
        paused_reply: Option<&Reply>,
    ) -> Result<Reply, CallError> {
        self.state.lock().response = None;
        let result = match &self.forwarded {
            Some(forwarded) => self.forward_request(forwarded, model, request.max_output_tokens).await,
            None => self.send_translated_request(model, request, paused_reply).await,
        };
        self.state.lock().is_refused =
            matches!(result, Err(CallError::BadRequest(_) | CallError::BadSetting(_) | CallError::OutputLimit(_)));
        if let Err(error) = &result {
            self.state.lock().response.get_or_insert_with(|| self.context.build_error_response(&self.request, error));
        }
        result
    }

    /// Whether the latest attempt's error goes to the program. A fault that chaos testing injected does not.
    pub fn has_error_for_program(&self) -> bool {
        self.relays_errors && self.state.lock().response.is_some()
    }

    /// Returns the latest attempt's response, as the journal stores it.
    pub fn encode_response(&self) -> Option<Box<ProgramResponse>> {
        let http = serde_json::to_value(self.state.lock().response.as_ref()?).expect("a response is plain data");
        Some(Box::new(ProgramResponse { http, is_translated: self.forwarded.is_none() }))
    }

    async fn forward_request(
        &self,
        forwarded: &ForwardedRequest,
        model: &Model,
        granted_tokens: u32,
    ) -> Result<Reply, CallError> {
        let endpoint = model.get_endpoint().await.ok().flatten().expect("the endpoint was connected for this call");
        let mut request = forwarded.request.clone();
        let mut edits = forwarded.edits.clone();
        if granted_tokens < forwarded.reserved_tokens {
            // The model may reject a limit above its own maximum, which is rarely known.
            let ceiling = request.get_output_limit().unwrap_or(DEFAULT_OUTPUT_TOKENS);
            edits.output_limit = Some((granted_tokens / request.get_choice_count().max(1)).clamp(1, ceiling.max(1)));
            request = self.apply_edits(&edits)?;
        }
        let (mut response, mut metering) = self.exchange_request(endpoint, model, &request).await?;
        if edits.requests_usage && is_usage_option_refusal(&response) {
            model.stream_quirks.rejects_usage_option.store(true, Ordering::Relaxed);
            request = self.apply_edits(&RequestEdits { requests_usage: false, ..edits })?;
            (response, metering) = self.exchange_request(endpoint, model, &request).await?;
        }
        self.state.lock().response = Some(response.clone());
        let ResponseMetrics { usage, reply, is_interrupted } = metering;
        if !response.is_success() {
            let body = response.get_body().unwrap_or_default();
            Err(endpoint.classify_status(&model.info.name, response.get_status(), &response.get_headers(), &body))
        } else if is_interrupted {
            Err(CallError::Interrupted(format!("`{}` sent an incomplete or unreadable reply", model.info.name)))
        } else {
            if usage.is_none() && request.lacks_usage_option() {
                model.stream_quirks.omits_usage.store(true, Ordering::Relaxed);
            }
            // The program receives the continuation token, and sends the next request itself.
            let reply = Reply { usage, continuation_token: None, ..reply.unwrap_or_default() };
            Ok(self.context.get_secrets().redact_value(reply).expect("a reply is plain data"))
        }
    }

    fn apply_edits(&self, edits: &RequestEdits) -> Result<ProgramRequest, CallError> {
        let edited = self.request.apply_edits(edits, &self.context.history.lock());
        edited.map_err(|error| CallError::BadRequest(error.to_string()))
    }

    /// Sends `request` and reads its response. The program receives a successful stream as it arrives.
    async fn exchange_request(
        &self,
        endpoint: &Endpoint,
        model: &Model,
        request: &ProgramRequest,
    ) -> Result<(RecordedResponse, ResponseMetrics), CallError> {
        let upstream = forward_to_endpoint(endpoint, model, request).await?;
        let secrets = self.context.get_secrets();
        let redact: Redactor = &|json| secrets.redact_json(json);
        Ok(if !upstream.status().is_success() {
            read_response(request, upstream, redact).await
        } else if self.relays_errors {
            self.connection.relay_response(request, upstream, redact).await
        } else {
            self.connection.stream_response(request, upstream, redact).await
        })
    }

    async fn send_translated_request(
        &self,
        model: &Model,
        request: &Request,
        paused_reply: Option<&Reply>,
    ) -> Result<Reply, CallError> {
        let reply = match &self.translated_stream {
            Some(stream) => self.stream_reply(stream, model, request).await?,
            None => model.complete_request(request, None, self.context.get_secrets(), &mut |_| {}).await?,
        };
        let mut joined_reply = match paused_reply {
            Some(start) => join_replies(start.clone(), reply.clone()),
            None => reply.clone(),
        };
        discard_continuation(&mut joined_reply);
        let response = match &self.translated_stream {
            Some(stream) => stream.lock().encode_response(&joined_reply),
            None => RecordedResponse::from_reply(&self.request, &joined_reply),
        };
        self.state.lock().response = Some(response.map_err(|error| CallError::Interrupted(error.to_string()))?);
        Ok(reply)
    }

    /// Sends the translated `request`, and writes its text to `stream` unless an earlier attempt has written any.
    async fn stream_reply(
        &self,
        stream: &Mutex<TranslatedStream>,
        model: &Model,
        request: &Request,
    ) -> Result<Reply, CallError> {
        let secrets = self.context.get_secrets();
        let revises_text = &model.stream_quirks.revises_text;
        let sends_text = stream.lock().get_sent_text().is_empty() && !revises_text.load(Ordering::Relaxed);
        let mut on_text = |text: &str| {
            if sends_text {
                stream.lock().send_text(&secrets.redact_text(text));
            }
        };
        let mut completion = std::pin::pin!(model.complete_request(request, None, secrets, &mut on_text));
        let reply = loop {
            match tokio::time::timeout(HEARTBEAT_INTERVAL, &mut completion).await {
                Ok(result) => break result?,
                Err(_) => stream.lock().send_heartbeat(),
            }
        };
        if sends_text && !reply.message.text.starts_with(stream.lock().get_sent_text()) {
            revises_text.store(true, Ordering::Relaxed);
        }
        Ok(reply)
    }

    /// Returns the latest attempt's response, and adds it to the history if it is an answer.
    fn into_response(self, end: &CallEnd) -> Option<RecordedResponse> {
        let response = self.state.into_inner().response?;
        if let CallEnd::Answered(reply) = end {
            let mut history = self.context.history.lock();
            history.add_response(&self.request, &response, ResponseOrigin::Live);
            if self.forwarded.is_none() {
                history.add_translated_reply(reply);
            }
        }
        Some(response)
    }
}

pub(super) fn convert_translation_error(error: TranslationError) -> Interruption {
    Interruption::Void(RunFault::Program, error.to_string())
}

async fn forward_to_endpoint(
    endpoint: &Endpoint,
    model: &Model,
    request: &ProgramRequest,
) -> Result<reqwest::Response, CallError> {
    let method = request.get_method().clone();
    let headers = request.get_headers().clone();
    endpoint.forward_request(&model.info.name, method, request.get_path(), headers, request.get_body().clone()).await
}

/// Whether `response` rejects the `stream_options` that forkcast added. Such a request is not billed.
fn is_usage_option_refusal(response: &RecordedResponse) -> bool {
    if !matches!(response.get_status(), 400 | 422) {
        return false;
    }
    let body = response.get_body().unwrap_or_default();
    let message = String::from_utf8_lossy(&body);
    message.contains("stream_options") || message.contains("include_usage")
}
