//! Errors in logged conversations and stream payloads.

use std::fmt;

use forkcast_config::{JsonError, ToolSpecError};
use forkcast_core::{ErrorCode, Text};
use serde_json::Value;

/// Number of field names that a missing-field error lists.
const MAX_LISTED_FIELDS: usize = 12;
/// Precedes the settings that resolve an error.
const IN_IMPORT: &str = "in the twins file:\n[import]\n";

/// Why a record, a row or a payload yields no conversation or message.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TranscriptError {
    // A record.
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error("not a known payload: {cause}")]
    UnknownPayload { cause: String },
    #[error(
        "neither a conversation with `messages`, nor a message with a `role` and `content`{fields}. Name its fields \
         {IN_IMPORT}{import_lines}"
    )]
    UnknownRecord { fields: PresentFields, import_lines: String },
    #[error("this is not a record of the format `{format}`: it has no `{field}`")]
    WrongFormat { format: &'static str, field: &'static str },
    #[error("this record has no `{path}`, which `[import]` names as its `{key}`{fields}")]
    MissingMappedField { key: &'static str, path: String, fields: PresentFields },
    #[error(
        "`{path:.60}` is a second list of messages, which would be lost; join the lists, oldest first. To read only \
         one, name it {IN_IMPORT}messages = \"FIELD\""
    )]
    SecondMessageList { path: String },
    #[error("this conversation has no messages")]
    NoMessages,
    #[error("the conversation has more than the limit of {limit} messages; split it")]
    TooManyMessages { limit: usize },
    #[error("this conversation has no `{path}`, which `[import]` names as its case")]
    MissingCase { path: String },
    #[error(
        "the rows of conversation `{id}` have the conflicting labels `{first}` and `{second}` in the field that \
         --truth names; keep one label for each conversation, and leave its other rows blank"
    )]
    ConflictingLabels { id: Text, first: Text, second: Text },
    #[error("`tools`: {0}")]
    ToolsJson(JsonError),
    #[error("`tools`: {0}")]
    InvalidTools(ToolSpecError),
    #[error("`timesim`: {cause}")]
    InvalidTimeSimulation { cause: String },
    /// An error in the message at the 1-based `position` of a conversation.
    #[error("message {position}: {cause}")]
    InMessage { position: usize, cause: Box<Self> },

    // A message.
    #[error("a message needs a `role`{0}. Name the speaker's field {IN_IMPORT}role = \"FIELD\"")]
    MissingRole(PresentFields),
    #[error(
        "the role `{role:.60}` is unknown. Map it to user, assistant, system, tool or skip {IN_IMPORT}roles = \
         {{ {role:?} = \"skip\" }}"
    )]
    UnknownRole { role: String },
    #[error(
        "`{label}` may be the bot, whose turns would be lost as system messages. Map it to assistant, or to system or \
         skip, {IN_IMPORT}roles = {{ {label:?} = \"assistant\" }}"
    )]
    AmbiguousSystem { label: Text },
    #[error(
        "`{staff}` may be your staff and not the customer. Map it to assistant or to user {IN_IMPORT}roles = \
         {{ {staff:?} = \"assistant\" }}"
    )]
    AmbiguousUser { staff: Text },
    #[error("a message needs its text in `content`{0}. Name the text's field {IN_IMPORT}content = \"FIELD\"")]
    MissingContent(PresentFields),
    #[error("the content block `{kind:.60}` is unknown. To leave it out, write {IN_IMPORT}skip_blocks = [{kind:?}]")]
    UnknownBlock { kind: String },
    #[error("`{field:.60}` holds tool calls in an unknown form; write them as `tool_calls`, as OpenAI does")]
    UnknownToolField { field: String },
    #[error("a tool call is {0}")]
    ToolCallJson(JsonError),
    #[error("a tool call needs a `name`")]
    MissingToolName,
    #[error(
        "a user's message has a `{field}`, which would be lost; write the reply as a message of its own. To leave it \
         out, name the text's field {IN_IMPORT}content = \"FIELD\""
    )]
    ReplyInUserMessage { field: &'static str },
    #[error("the time {json} is invalid or ambiguous; use ISO 8601, such as 2026-03-31T14:05:00Z")]
    InvalidTimestamp { json: String },

    // One-message rows.
    #[error(
        "a message on a line of its own needs a `conversation_id`. Name its field {IN_IMPORT}conversation_id = \"FIELD\""
    )]
    MissingConversationId,
    #[error(
        "the rows have no `conversation_id`, and `{column:.60}` could be one. Name it, or write `false` if the file is \
         one conversation, {IN_IMPORT}conversation_id = {column:?}"
    )]
    UnexplainedColumn { column: String },
    #[error(
        "the rows have no `conversation_id`, and `{column}` decreases, so they may be several conversations; add a \
         `conversation_id`. If the file is one conversation, say so {IN_IMPORT}conversation_id = false"
    )]
    RestartedCounter { column: &'static str },
    #[error("this line has no `{path}`, so `--where` cannot select its conversation; add that field to every line")]
    MissingFilterField { path: String },
    #[error("this message's conversation id is blank; fill it in on every row")]
    BlankConversationId,
    #[error("the row before this one cannot be read")]
    PreviousRowUnreadable,
    /// An error in one row, which discards the conversation `id`.
    #[error("all of the conversation `{id:.60}` is left out: {cause}")]
    InRow { id: Text, cause: Box<Self> },
    #[error(
        "every row has a distinct `id`, so rows cannot be grouped; add a `conversation_id`. If the file is one conversation, say so {IN_IMPORT}conversation_id = false"
    )]
    UngroupedRows,
    #[error("the messages of `{id:.60}` are newest first; sort them oldest first")]
    ReverseChronological { id: Text },
    #[error(
        "the rows of `{id:.60}` are out of order by their {field}; sort them oldest first, or give each conversation its \
         own id"
    )]
    UnorderedRows { id: Text, field: &'static str },
    #[error(
        "the user's rows have several values of `{field}`, so they may be different customers'; give each conversation \
         its own id. If they are one conversation, name its id's field {IN_IMPORT}conversation_id = \"FIELD\""
    )]
    SeveralCustomers { field: &'static str },
    #[error(
        "several messages have the parent `{parent_id:.60}`, as after an edit or a regenerated reply; export one \
         branch, or remove the parent field if they are consecutive messages"
    )]
    BranchedMessages { parent_id: Text },

    // Traces and agents' logs.
    #[error("holds spans, but none of a model call; export the traces with their model spans")]
    NoModelCalls,
    #[error(
        "the model calls have no message content; turn on content capture, such as \
         OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and turn off any masking"
    )]
    ContentNotCaptured,
    #[error(
        "the span's messages are cut short; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and \
         OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT in the traced program"
    )]
    TruncatedSpan,
    #[error(
        "the call continues a history that is not in the log, such as one that the provider stores; log the earlier \
         calls under the same conversation id"
    )]
    MissingHistory,
    #[error(
        "calls with different system prompts could each be the conversation, or a sub-agent's; select \
         the main agent's by a field of its calls, such as the model, with `--where FIELD=VALUE`"
    )]
    AmbiguousMainAgent,
    #[error("the message `{id:.60}` is missing, so the messages before it cannot be placed; export the whole log")]
    MissingParent { id: String },
    #[error("holds only a sub-agent's messages; the main thread is in the session's own file")]
    OnlySubAgent,
    #[error("the attachment `{hash:.60}` is not in the log; export the log with its attachments")]
    MissingAttachment { hash: String },
    #[error("the sample's attachments expand past the limit of {limit_mib} MiB")]
    AttachmentsTooLarge { limit_mib: usize },
    /// An error in the conversation `id` of a file that holds several.
    #[error("the conversation `{id:.60}` is left out: {cause}")]
    InConversation { id: Text, cause: Box<Self> },
    #[error("not an OTLP trace request in protobuf: {cause}")]
    InvalidProtobuf { cause: String },
    #[error("the request has more than the limit of {limit} spans; export smaller batches")]
    TooManySpans { limit: usize },

    // Several files.
    #[error("skipped, as it repeats the conversation `{id}`")]
    DuplicateConversation { id: Text },
    #[error(
        "skipped, as an earlier file has the conversation `{id:.60}`; if these rows continue it, join the files; if \
         not, give them another id"
    )]
    SplitAcrossFiles { id: Text },
}

impl ErrorCode for TranscriptError {
    fn error_code(&self) -> &'static str {
        "invalid_input"
    }
}

/// The first field names of a record. A missing-field error ends with them, so that the user sees which one to rename.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PresentFields(pub Vec<String>);

impl PresentFields {
    pub(crate) fn from_record(record: &Value) -> Self {
        Self(record.as_object().into_iter().flatten().take(MAX_LISTED_FIELDS).map(|(name, _)| name.clone()).collect())
    }
}

impl fmt::Display for PresentFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, name) in self.0.iter().enumerate() {
            let separator = if index == 0 { "; this has" } else { "," };
            write!(f, "{separator} `{name:.40}`")?;
        }
        Ok(())
    }
}
