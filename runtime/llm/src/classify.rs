//! Classifies a server's error by its error codes, else by its HTTP status, else by its message text.

mod overflow;

use reqwest::header::HeaderMap;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProviderErrorKind {
    RateLimited,
    Unavailable,
    Unauthorized,
    QuotaExhausted,
    /// The request alone exceeds the account's per-minute limit, so retrying cannot succeed.
    ExceedsRateLimit,
    /// A problem that only the account owner can fix.
    AccountProblem,
    NotFound,
    Redirect,
    TooLong,
    /// No request with these settings can succeed. Not evidence of the model's quality.
    BadSetting,
    /// The request's output limit is higher than the model allows.
    OutputLimit,
    /// Rejected by a content policy.
    Rejected,
    /// Any other client error.
    BadRequest,
}

/// Classifies the error codes that are more specific than their HTTP status, or that arrive inside a stream without
/// one.
fn classify_error_code(code: &str) -> Option<ProviderErrorKind> {
    Some(match code {
        "insufficient_quota" | "credit_balance_exhausted" | "organization_usage_limit_exceeded" => {
            ProviderErrorKind::QuotaExhausted
        }
        _ if code.starts_with("billing_") || code.contains("spend_limit_") => ProviderErrorKind::QuotaExhausted,
        "organization_on_hold" | "inference_geo_required" | "claude_code_key_creator_not_member" => {
            ProviderErrorKind::AccountProblem
        }
        "cmek_key_disabled" | "cmek_key_network_blocked" | "cmek_not_approved" => ProviderErrorKind::AccountProblem,
        "data_residency_mismatch" | "FAILED_PRECONDITION" | "PUP_LIMITED_DISABLED" => ProviderErrorKind::AccountProblem,
        "invalid_api_key" | "authentication_error" | "permission_error" | "API_KEY_INVALID" => {
            ProviderErrorKind::Unauthorized
        }
        "model_not_found" | "not_found_error" => ProviderErrorKind::NotFound,
        "context_length_exceeded" | "exceed_context_size_error" | "request_too_large" => ProviderErrorKind::TooLong,
        "string_above_max_length" | "string_too_long" => ProviderErrorKind::TooLong,
        "rate_limit_exceeded" | "rate_limit_error" => ProviderErrorKind::RateLimited,
        "overloaded_error" | "server_is_overloaded" | "provider_overloaded" => ProviderErrorKind::RateLimited,
        "unsupported_parameter" | "unsupported_value" | "unknown_parameter" => ProviderErrorKind::BadSetting,
        "invalid_prompt" | "refusal" | "content_filter" => ProviderErrorKind::Rejected,
        _ if is_content_policy_code(code) => ProviderErrorKind::Rejected,
        _ => return None,
    })
}

/// Whether `code` names a policy on a request's content, and not one on an account, a region or data retention.
fn is_content_policy_code(code: &str) -> bool {
    const SUBJECTS: [&str; 7] = ["content", "safety", "moderation", "usage", "cyber", "bio", "misalignment"];
    let subject = code.strip_suffix("_policy").or_else(|| code.strip_suffix("_policy_violation"));
    subject.is_some_and(|subject| subject.split('_').any(|word| SUBJECTS.contains(&word)))
}

/// Phrases that identify errors which otherwise look like an ordinary rate limit.
const RATE_LIMIT_PHRASES: [(ProviderErrorKind, &[&str]); 2] = [
    (ProviderErrorKind::ExceedsRateLimit, &["request too large"]),
    (ProviderErrorKind::QuotaExhausted, &["spending cap"]),
];

/// Phrases that identify the cause of a generic 400. The first match wins.
const BAD_REQUEST_PHRASES: [(ProviderErrorKind, &[&str]); 6] = [
    (ProviderErrorKind::QuotaExhausted, &["credit balance is too low", "api usage limits"]),
    (ProviderErrorKind::NotFound, &["not a valid model"]),
    (ProviderErrorKind::BadSetting, &["temperature"]),
    (ProviderErrorKind::OutputLimit, &["max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens"]),
    (ProviderErrorKind::BadSetting, &["effort", "thinking.type", "thinking level", "thinking_level", "thinking mode"]),
    (
        ProviderErrorKind::BadSetting,
        &["adaptive thinking", "support thinking", "support tools", "enable-auto-tool-choice"],
    ),
];

fn iter_error_details(error: &Value) -> impl Iterator<Item = &Value> {
    error["details"].as_array().into_iter().flatten()
}

/// Returns the message of `error`. OpenRouter's own message is only "Provider returned error", so the upstream message
/// in `metadata.raw` is appended.
pub(crate) fn extract_error_message(error: &Value) -> String {
    let top_level_message =
        error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    error["metadata"]["raw"].as_str().map(|raw| format!("{top_level_message}: {raw}")).unwrap_or(top_level_message)
}

pub(crate) fn classify_error(status: Option<u16>, headers: &HeaderMap, error: &Value) -> ProviderErrorKind {
    let error_text =
        format!("{} {}", error["param"].as_str().unwrap_or(""), extract_error_message(error)).to_lowercase();
    let classify_by_phrase = |table: &[(ProviderErrorKind, &[&str])]| {
        table.iter().find(|(_, phrases)| phrases.iter().any(|phrase| error_text.contains(phrase))).map(|entry| entry.0)
    };
    // OpenAI and Anthropic start the message with the path of the tool whose schema they reject.
    let is_tool_schema_error =
        error_text.trim_start().starts_with("tools") || error_text.contains("function_declarations");
    let status_kind = classify_by_status(status, error);
    let code_kind = classify_by_code(error)
        .filter(|kind| *kind != ProviderErrorKind::Rejected || can_be_content_refusal(status, error));
    let kind = match code_kind.or(status_kind) {
        Some(ProviderErrorKind::Rejected | ProviderErrorKind::TooLong) if is_validation_error(error, &error_text) => {
            ProviderErrorKind::BadRequest
        }
        Some(ProviderErrorKind::RateLimited) => {
            classify_by_phrase(&RATE_LIMIT_PHRASES).unwrap_or(ProviderErrorKind::RateLimited)
        }
        Some(ProviderErrorKind::TooLong) | None if overflow::is_output_limit_too_high(&error_text) => {
            ProviderErrorKind::OutputLimit
        }
        Some(kind) => kind,
        None if is_html(error) => ProviderErrorKind::BadRequest,
        None if is_tool_schema_error => ProviderErrorKind::BadSetting,
        None if overflow::is_context_overflow(&error_text) => ProviderErrorKind::TooLong,
        None => classify_by_phrase(&BAD_REQUEST_PHRASES).unwrap_or(ProviderErrorKind::BadRequest),
    };
    match (kind, headers.get("x-should-retry").map(|value| value.as_bytes())) {
        (ProviderErrorKind::RateLimited | ProviderErrorKind::Unavailable, Some(b"false")) => {
            ProviderErrorKind::AccountProblem
        }
        (ProviderErrorKind::BadRequest, Some(b"true")) => ProviderErrorKind::Unavailable,
        _ => kind,
    }
}

/// Whether `error` can be a content refusal. Refusals are scored, so a refusal code is ignored if `status` indicates an
/// outage, a rate limit or an account policy.
fn can_be_content_refusal(status: Option<u16>, error: &Value) -> bool {
    match status.or_else(|| error["code"].as_u64()?.try_into().ok()) {
        None | Some(400 | 422 | 451) => true,
        Some(403) => !error["code"].as_str().is_some_and(|code| code.ends_with("_policy") && !code.contains("content")),
        Some(_) => false,
    }
}

/// Whether `error` has the code of a refusal or an overflow, but reports an invalid request. OpenRouter uses
/// `invalid_prompt` for any schema violation, and OpenAI limits the length of ids and tool descriptions too.
fn is_validation_error(error: &Value, error_text: &str) -> bool {
    let has_code = |code: &str| error["code"] == code || error["type"] == code;
    if has_code("invalid_prompt") {
        return !["flagged", "policy", "policies", "safety"].iter().any(|word| error_text.contains(word));
    }
    let path = error["param"].as_str().or_else(|| error_text.split('\'').nth(1)).unwrap_or_default();
    let field = path.rsplit('.').next().unwrap_or(path);
    let is_message_text = ["content", "text", "input", "output", "instructions", "prompt"].contains(&field);
    (has_code("string_above_max_length") || has_code("string_too_long")) && !is_message_text
}

fn classify_by_code(error: &Value) -> Option<ProviderErrorKind> {
    let is_daily_quota_exhausted = iter_error_details(error)
        .flat_map(|detail| detail["violations"].as_array().into_iter().flatten())
        .any(|violation| violation["quotaId"].as_str().is_some_and(|quota| quota.contains("PerDay")));
    if is_daily_quota_exhausted {
        return Some(ProviderErrorKind::QuotaExhausted);
    }
    // Most specific first.
    let fields = ["/details/error_code", "/metadata/error_type", "/code", "/type", "/status"];
    let codes = fields.into_iter().filter_map(|field| error.pointer(field));
    codes
        .chain(iter_error_details(error).map(|detail| &detail["reason"]))
        .filter_map(Value::as_str)
        .find_map(classify_error_code)
}

fn is_html(error: &Value) -> bool {
    error.as_str().is_some_and(|body| body.trim_start().starts_with('<'))
}

/// Classifies by HTTP status. Returns `None` for a generic bad request.
fn classify_by_status(status: Option<u16>, error: &Value) -> Option<ProviderErrorKind> {
    let status_in_body = error["code"].as_u64().filter(|code| (400..600).contains(code));
    let assumed_status = if error["type"] == "invalid_request_error" { 400 } else { 500 };
    Some(match status.map(u64::from).or(status_in_body).unwrap_or(assumed_status) {
        300..=399 => ProviderErrorKind::Redirect,
        // OpenRouter's moderation rejects the content, not the API key.
        403 if error["metadata"]["reasons"].is_array() => ProviderErrorKind::Rejected,
        // A firewall's HTML page concerns one request, not the model.
        403 if is_html(error) => return None,
        401 | 403 | 407 => ProviderErrorKind::Unauthorized,
        402 => ProviderErrorKind::QuotaExhausted,
        404 | 405 | 410 | 501 => ProviderErrorKind::NotFound,
        429 | 529 => ProviderErrorKind::RateLimited,
        408 | 409 | 500.. => ProviderErrorKind::Unavailable,
        _ => return None,
    })
}
