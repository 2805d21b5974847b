//! Finds the speaker of a logged message, and detects labels that could mean either side.

use forkcast_config::{ImportRole, ImportSettings, fold_text, get_field};
use forkcast_core::Text;
use serde_json::Value;

use crate::{
    PresentFields, TranscriptError,
    read::fields::{find_text, find_value, is_blank, to_trimmed_text},
};

/// The first `ROLE_FIELD_COUNT` fields hold a role. The others may hold a person's name or a channel, with the role in
/// another field.
#[rustfmt::skip]
pub(in crate::read) const SPEAKER_FIELDS: [&str; 12] = [
    "role", "author_role", "sender_role",
    "from", "speaker", "sender", "author", "actor", "speaker_type", "sender_type", "author_type", "type",
];
const ROLE_FIELD_COUNT: usize = 3;
/// The fields of chat APIs, ShareGPT and LangChain, in which `system` means a prompt. In dialogue corpora it is the bot.
const API_ROLE_FIELDS: [&str; 3] = ["role", "from", "type"];

/// The role of a logged message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Speaker {
    System,
    User,
    Bot,
    /// A tool call logged as a message of its own.
    ToolCall,
    ToolResult,
}

/// A speaker whose role comes from the built-in aliases and not from `[import] roles`.
#[derive(Clone)]
pub(in crate::read) struct SpeakerLabel {
    /// The label as the log spells it.
    pub text: Text,
    /// Whether it came from one of `API_ROLE_FIELDS`.
    pub is_api_role: bool,
    /// Whether it is the `type` of an author object, where help desks use `user` for their staff.
    pub is_author_type: bool,
}

/// The speaker of one message.
pub(super) struct ResolvedSpeaker {
    /// `None` if `[import] roles` skips the message.
    pub speaker: Option<Speaker>,
    pub label: Option<SpeakerLabel>,
}

impl Speaker {
    pub(crate) fn from_name(name: &str) -> Result<Self, TranscriptError> {
        Ok(match fold_text(name).as_str() {
            "system" | "developer" => Self::System,
            "user" | "human" | "customer" | "client" | "cliente" | "usuário" | "usuario" | "end-user" | "end_user"
            | "visitor" | "contact" => Self::User,
            "assistant" | "ai" | "gpt" | "chatgpt" | "bot" | "chatbot" | "agent" | "model" | "assistente"
            | "atendente" | "operator" | "agent_bot" | "aimessagechunk" => Self::Bot,
            "function_call" => Self::ToolCall,
            "tool" | "function" | "observation" | "function_response" | "function_call_output" => Self::ToolResult,
            _ => return Err(TranscriptError::UnknownRole { role: name.chars().take(100).collect() }),
        })
    }
}

/// Returns the speaker of `logged`, by the field and the roles that `import` names, or else by the built-in aliases.
pub(super) fn resolve_speaker(logged: &Value, import: &ImportSettings) -> Result<ResolvedSpeaker, TranscriptError> {
    let label = match &import.role {
        Some(path) => read_mapped_label(logged, path)?,
        None => find_label(logged, import)?,
    };
    if let Some(role) = import.roles.get(&fold_text(&label.text)) {
        let speaker = match role {
            ImportRole::System => Some(Speaker::System),
            ImportRole::User => Some(Speaker::User),
            ImportRole::Assistant => Some(Speaker::Bot),
            ImportRole::Tool => Some(Speaker::ToolResult),
            ImportRole::Skip => None,
        };
        return Ok(ResolvedSpeaker { speaker, label: None });
    }
    let speaker = Speaker::from_name(&label.text)?;
    if speaker == Speaker::User && label.text.eq_ignore_ascii_case("user") && is_outgoing(logged) {
        return Err(TranscriptError::AmbiguousUser { staff: label.text });
    }
    Ok(ResolvedSpeaker { speaker: Some(speaker), label: Some(label) })
}

fn read_mapped_label(logged: &Value, path: &str) -> Result<SpeakerLabel, TranscriptError> {
    let value = get_field(logged, path).filter(|value| !is_blank(value)).ok_or_else(|| {
        TranscriptError::MissingMappedField {
            key: "role",
            path: path.into(),
            fields: PresentFields::from_record(logged),
        }
    })?;
    Ok(SpeakerLabel {
        text: to_trimmed_text(value),
        is_api_role: API_ROLE_FIELDS.contains(&path),
        is_author_type: path.ends_with(".type"),
    })
}

fn find_label(logged: &Value, import: &ImportSettings) -> Result<SpeakerLabel, TranscriptError> {
    let read_label = |name: &&str| {
        let value = find_value(logged, &[name])?;
        Some(SpeakerLabel {
            text: if value.is_object() { find_text(value, &["role", "type"])? } else { to_trimmed_text(value) },
            is_api_role: API_ROLE_FIELDS.contains(name),
            is_author_type: value.is_object() && value["role"].is_null(),
        })
    };
    let is_known = |label: &SpeakerLabel| {
        import.roles.contains_key(&fold_text(&label.text)) || Speaker::from_name(&label.text).is_ok()
    };
    let (role_fields, other_fields) = SPEAKER_FIELDS.split_at(ROLE_FIELD_COUNT);
    role_fields
        .iter()
        .find_map(read_label)
        .or_else(|| other_fields.iter().filter_map(read_label).find(is_known))
        .or_else(|| other_fields.iter().find_map(read_label))
        .ok_or_else(|| TranscriptError::MissingRole(PresentFields::from_record(logged)))
}

/// Whether a help desk marks `logged` as sent to the customer.
fn is_outgoing(logged: &Value) -> bool {
    let direction = find_text(logged, &["message_type", "direction"]).unwrap_or_default();
    ["outgoing", "outbound"].iter().any(|word| direction.eq_ignore_ascii_case(word))
}

/// The labels of one conversation's speakers, as far as they can reveal a wrong alias.
#[derive(Default)]
pub(super) struct SpeakerCheck {
    user_label: Option<Text>,
    system_label: Option<SpeakerLabel>,
    /// Whether the user's label is the author type `user`, which help desks give to their staff.
    has_user_author_type: bool,
    has_late_system: bool,
    has_user: bool,
    has_bot: bool,
}

impl SpeakerCheck {
    /// Fails if `label` is the second alias of the user: one of the two is then likely to be the staff.
    pub fn add_speaker(&mut self, speaker: Speaker, label: Option<&SpeakerLabel>) -> Result<(), TranscriptError> {
        self.has_bot |= matches!(speaker, Speaker::Bot | Speaker::ToolCall);
        self.has_user |= speaker == Speaker::User;
        let Some(label) = label else { return Ok(()) };
        if speaker == Speaker::System && label.text.eq_ignore_ascii_case("system") {
            self.has_late_system |= self.has_user || self.has_bot;
            self.system_label = Some(label.clone());
        }
        if speaker != Speaker::User {
            return Ok(());
        }
        self.has_user_author_type |= label.is_author_type && label.text.eq_ignore_ascii_case("user");
        let first = self.user_label.get_or_insert_with(|| label.text.clone());
        if *first == label.text || fold_text(first) == fold_text(&label.text) {
            return Ok(());
        }
        let is_first_staff = ["user", "human"].iter().any(|word| first.eq_ignore_ascii_case(word));
        Err(TranscriptError::AmbiguousUser { staff: if is_first_staff { first.clone() } else { label.text.clone() } })
    }

    /// Fails if the messages labelled `system`, or with the author type `user`, could be the bot's turns.
    pub fn check_speaker_labels(&self) -> Result<(), TranscriptError> {
        if self.has_user_author_type && !self.has_bot {
            return Err(TranscriptError::AmbiguousUser { staff: self.user_label.clone().unwrap_or_default() });
        }
        let Some(label) = &self.system_label else { return Ok(()) };
        let is_ambiguous = match label.is_api_role {
            true => self.has_late_system && !self.has_bot,
            false => self.has_late_system || !self.has_bot,
        };
        if is_ambiguous { Err(TranscriptError::AmbiguousSystem { label: label.text.clone() }) } else { Ok(()) }
    }
}
