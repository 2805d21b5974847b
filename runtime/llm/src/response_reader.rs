//! Reads the body of a successful response into a reply, or into the error that says why it is none.

use std::time::Duration;

use forkcast_core::{CallError, FinishReason, Message, Reply, Request};
use futures::{Stream, StreamExt};

use crate::{
    decoder::{DecodeError, MAX_REPLY_BYTES, ResponseDecoder},
    error_builder::CallErrorBuilder,
    reply_builder::{MAX_TOOL_CALLS, ReplyBuilder},
    wire,
};

/// How long to wait for a finished stream to end, so that its connection can be reused.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);

/// Reads `chunks`, the body of the response to `request`, and passes the reply's text to `on_text` as it arrives.
pub(crate) async fn read_reply(
    request: &Request,
    content_type: &str,
    mut chunks: impl Stream<Item = reqwest::Result<impl AsRef<[u8]>>> + Unpin,
    error_builder: &CallErrorBuilder<'_>,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<Reply, CallError> {
    if content_type.starts_with("text/html") {
        return Err(CallError::Blocked(error_builder.format_unreadable_reply("a web page")));
    }
    let api = error_builder.provider.api;
    let mut decoder = ResponseDecoder::with_builder(api, content_type, ReplyBuilder::new(on_text));
    while !decoder.builder.is_stream_closed {
        let result = match chunks.next().await {
            Some(Ok(chunk)) => decoder.push_chunk(chunk.as_ref()),
            // The reply is complete and billed; at worst its usage is missing.
            Some(Err(_)) if decoder.builder.finish.is_some() => break,
            Some(Err(error)) => return Err(error_builder.build_transport_error(error)),
            None => break,
        };
        result.map_err(|error| convert_decode_error(error, &decoder.builder, error_builder))?;
    }
    if decoder.builder.is_stream_closed {
        _ = tokio::time::timeout(CLOSE_TIMEOUT, chunks.count()).await;
    }
    decoder.end_body().map_err(|error| convert_decode_error(error, &decoder.builder, error_builder))?;

    let mut builder = decoder.builder;
    wire::detect_unreported_truncation(api, request, &mut builder);
    let has_text = builder.has_text();
    let has_reasoning_text = builder.has_reasoning_text();
    let is_tool_call_reported = builder.is_tool_call_reported;
    let mut reply = builder.into_reply(request).ok_or_else(|| build_incomplete_error(error_builder))?;
    if reply.finish == FinishReason::Complete
        && reply.message.text.trim().is_empty()
        && reply.message.tool_calls.is_empty()
    {
        match reply.usage {
            // Nothing shows that the model ran. Gateways send this when their upstream fails.
            None if !has_text => {
                return Err(error_builder.build_interrupted_error("sent an empty reply with no token usage"));
            }
            // Reasoning used the whole output limit, and the server did not report the truncation.
            Some(usage) if usage.output >= request.max_output_tokens.into() => reply.finish = FinishReason::Truncated,
            // A server's reasoning parser does this when it misses the end of the reasoning.
            _ if has_reasoning_text => {
                return Err(error_builder.build_interrupted_error("sent reasoning and no answer"));
            }
            // A model that ends its turn generates at least a stop token. After a tool result, some servers count none.
            Some(usage) if usage.output == 0 && !has_text && !ends_with_tool_result(request) => {
                return Err(error_builder.build_interrupted_error("sent an empty reply with no output tokens"));
            }
            _ => {}
        }
    }
    // The server's tool call parser dropped the call.
    if is_tool_call_reported
        && reply.finish == FinishReason::Complete
        && reply.message.tool_calls.is_empty()
        && (!request.tools.is_empty() || reply.message.text.trim().is_empty())
    {
        return Err(error_builder.build_interrupted_error("reported a tool call and sent none"));
    }
    Ok(reply)
}

fn ends_with_tool_result(request: &Request) -> bool {
    let last_message = request.messages.iter().rfind(|message| !matches!(message, Message::Image(_)));
    matches!(last_message, Some(Message::Tool(_)))
}

fn build_incomplete_error(error_builder: &CallErrorBuilder) -> CallError {
    error_builder.build_interrupted_error("broke off its reply without saying why it stopped")
}

fn convert_decode_error(error: DecodeError, builder: &ReplyBuilder, error_builder: &CallErrorBuilder) -> CallError {
    match error {
        DecodeError::Malformed(error) => CallError::Interrupted(error_builder.format_unreadable_reply(&error.to_string())),
        DecodeError::Reported(error) => {
            error_builder.build_in_band_error(&error, builder.has_started || builder.usage.is_some())
        }
        DecodeError::Incomplete => build_incomplete_error(error_builder),
        DecodeError::TooLarge => error_builder.build_interrupted_error(&format!(
            "sent more than {} MiB or {MAX_TOOL_CALLS} tool calls. If it ignores the output limit, set max_tokens_field",
            MAX_REPLY_BYTES >> 20
        )),
    }
}
