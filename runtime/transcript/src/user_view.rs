//! What a simulated user sees, and how it ends a chat.

use std::sync::LazyLock;

use forkcast_core::{Message, Text};
use regex::{Match, Regex};

/// The marker that a simulated user is told to end the chat with.
pub const END_SIGNAL: &str = "[END]";

/// The marker as models write it, with the Markdown or quotes around it.
static END_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"END(?:[ _](?:OF[ _])?(?:THE[ _])?(?:CHAT|CONVERSATION))?";
    let bracketed = format!(r"(?:\\?[\[［【])+ */?(?i:{name}) *(?:(?:\\?[\]］】])+|\s*\z)|[<({{]/?{name} ?/?[>)}}]");
    let decorated = ["**", "*", "__", "_", "`", "\"", "'"].map(|mark| {
        let mark = regex::escape(mark);
        format!(r"{mark}(?:{bracketed})\.?{mark}")
    });
    let fenced = format!(r"```\w*\s*(?:{bracketed})\s*```");
    let bare = format!(r"(?m:^)[*_`]*{name}[*_`.]*\s*\z");
    Regex::new(&format!("{fenced}|{}|{bracketed}|{bare}", decorated.join("|"))).expect("the pattern is constant")
});

const OPENING_PLACEHOLDER: &str = "(The chat is open. You write first.)";
const NO_REPLY_PLACEHOLDER: &str = "(No reply.)";

/// Returns the chat with its roles swapped and without tool calls or results. It alternates, and begins and ends with
/// the bot's side, as every provider requires.
pub fn build_user_view<'m>(messages: impl IntoIterator<Item = &'m Message>) -> Vec<Message> {
    let mut turns: Vec<(bool, Vec<&Text>)> = Vec::new();
    for message in messages {
        if matches!(message, Message::Tool(_)) || message.get_text().trim().is_empty() {
            continue;
        }
        let is_user = matches!(message, Message::User(_));
        match turns.last_mut() {
            Some((was_user, texts)) if *was_user == is_user => texts.push(message.get_text()),
            _ => turns.push((is_user, vec![message.get_text()])),
        }
    }
    let opening = turns.first().is_none_or(|(is_user, _)| *is_user).then(|| Message::new_user(OPENING_PLACEHOLDER));
    let no_reply = turns.last().is_some_and(|(is_user, _)| *is_user).then(|| Message::new_user(NO_REPLY_PLACEHOLDER));
    let flipped = turns.into_iter().map(|(is_user, texts)| {
        let text = match texts[..] {
            [only] => only.clone(),
            _ => texts.iter().map(|text| &***text).collect::<Vec<_>>().join("\n\n").into(),
        };
        if is_user { Message::new_assistant(text) } else { Message::new_user(text) }
    });
    opening.into_iter().chain(flipped).chain(no_reply).collect()
}

/// A simulated user's reply. If it has neither `text` nor `ends_chat`, it is empty and must be requested again.
#[derive(Clone, Debug, PartialEq)]
pub struct UserReply {
    /// The message to send, even if the chat then ends.
    pub text: Option<Text>,
    pub ends_chat: bool,
}

impl UserReply {
    /// Splits `reply` at the end marker. The message is the text before it or, if there is none, the text after it.
    pub fn parse_text(reply: &str) -> Self {
        let Some(marker) = END_MARKER.find_iter(reply).find(|marker| !is_mention(reply, marker)) else {
            return Self { text: Some(reply.trim()).filter(|text| !text.is_empty()).map(Into::into), ends_chat: false };
        };
        let after = END_MARKER.replace_all(&reply[marker.end()..], "");
        let is_message = |text: &&str| {
            text.contains(|character: char| !character.is_ascii_punctuation() && !character.is_whitespace())
        };
        let text = [&reply[..marker.start()], &after].into_iter().find(is_message);
        Self { text: text.map(|text| text.trim().into()), ends_chat: true }
    }

    /// The parser that jobs of prompt version 1 need in order to replay. The marker must be alone on the last line.
    pub fn parse_v1(reply: &str) -> Self {
        let reply = match reply.trim_start().strip_prefix("<think>") {
            Some(thinking) => thinking.split_once("</think>").map_or("", |(_, after)| after).trim(),
            None => reply.trim(),
        };
        let (before, last_line) = reply.rsplit_once('\n').unwrap_or(("", reply));
        let ends = last_line.trim().trim_matches(['*', '`', '_', '.']).eq_ignore_ascii_case(END_SIGNAL);
        let text = if ends { before.trim_end() } else { reply };
        Self { text: (!text.is_empty()).then(|| text.into()), ends_chat: ends }
    }
}

/// Whether `marker` is a word inside a sentence, as in "What does [END] mean?" and unlike in "Thanks [END] bye".
fn is_mention(reply: &str, marker: &Match) -> bool {
    let after = reply[marker.end()..].trim_start_matches(' ');
    let is_signal_spelling = !marker.as_str().contains(char::is_lowercase);
    let follows_word = reply[..marker.start()].trim_end_matches(' ').ends_with(char::is_alphanumeric);
    let is_last_word = after.trim_end().chars().all(char::is_alphabetic);
    let continues_sentence = after.starts_with(|next: char| next.is_lowercase() || next == '?');
    continues_sentence && !is_last_word && (follows_word || !is_signal_spelling)
}
