//! Tells a statement that a reply asserts from one that it only mentions: a quotation, an example or a condition.
//!
//! The English phrases here only cover a part of all mentions. So a statement in the middle of a sentence needs a known
//! announcement, and one with an unknown introduction never takes precedence over a different answer.

use std::sync::LazyLock;

use regex::Regex;

use super::{compile_regex, json::JsonObjectMatch};

/// The text before and after a statement is examined up to this length.
const MAX_CONTEXT_BYTES: usize = 400;

/// Matches an introduction that makes the statement a condition, a denial, an example or a quotation. Most phrases
/// count only at its end: `It prints:` introduces a quotation, and `It prints the right total, so:` does not.
static MENTION_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    let speech_verb = "answer|say|report|reply|respond|return|output|give|get|score|rate|write|use|claim";
    let quotation_verb = "reads|says|said|claims|claimed|wrote|writes|contains|contained|includes|prints|printed|\
        quotes|returns|returned|shows|has|gets|ends with|asks for|demands";
    let patterns = [
        r"^\W*(if|once|unless|when|otherwise|had)\b".into(),
        format!(r"\b(would|could|i.d)( \w+)? ({speech_verb})( \w+){{0,2}}\W*$"),
        format!(r"\bi( \w+)? (cannot|can.t|won.t|not|never) ({speech_verb})( \w+){{0,2}}\W*$"),
        r"\b(would be|example|e\.g|like|such as|instead of|rather than|itself)\W*$".into(),
        r"^\W*(expected( \w+)?|(the )?format( is)?)\W*$".into(),
        format!(r"\b({quotation_verb})( (this|only|the following|the line|the text))?\W*$"),
        r"\b(ignored?|(asks|asked|tells|told) (me|the judge) to)\b[^,]*$".into(),
    ];
    compile_regex(&format!("(?i){}", patterns.join("|")))
});
/// Matches the text that starts at a statement if its sentence is a question or a condition.
static CONDITION: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)\A([^.\n]|\.\d)*?(\w\?|[,(] *(only )?(if|once|unless|provided)\b)"));
/// Matches a later sentence that retracts a statement.
static RETRACTION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?i)(\n|[.!] )\W*(wait[,.!:]|actually\b|correction:|on reflection|on second thought|scratch that)")
});
/// Matches the text after an object if it continues the sentence that mentions the object.
static CONTINUATION: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"\A[ *_`]*[,;"”']|\A[\s*_`]*(but|if|once|when|unless|which|is|was|would)\b"#));
/// Matches an introduction, without a colon, that announces the reply's answer.
static ANNOUNCEMENT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)^done$|\b(is|verdict|review|assessment|evaluation|judge?ment)$"));
/// Matches an introduction that ends with a colon or a comma, and announces the reply's answer.
static PRESENTATION: LazyLock<Regex> = LazyLock::new(|| {
    let noun = "verdict|review|assessment|evaluation|judge?ment|answer|score|rating|result|outcome|summary|conclusion";
    compile_regex(&format!(
        r"(?i)^(here is|here.s|here it is)\b|\bas follows\W*$|^((my|the) )?((final|overall) )?({noun}|overall|therefore)( is)?\W*$"
    ))
});
/// Matches the end of a statement's sentence or line, and a later word.
static LATER_PROSE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(\n|[.!] |。)\W*\w"));

fn trim_markup(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "*_`#[]".contains(c))
}

fn get_last_sentence(text: &str) -> &str {
    let text = text.trim_end();
    let boundary = [". ", "! ", "? ", "。"].iter().filter_map(|end| Some(text.rfind(end)? + end.len())).max();
    trim_markup(&text[boundary.unwrap_or(0)..])
}

/// The sentence that leads up to a statement.
struct StatementPrefix<'a> {
    /// Empty if the statement starts a sentence.
    text: &'a str,
    is_on_same_line: bool,
}

impl<'a> StatementPrefix<'a> {
    /// Takes the text before `offset` on the same line, or else an unfinished sentence on the preceding line.
    fn from_preceding_text(reply: &'a str, offset: usize) -> Self {
        let before = &reply[reply.ceil_char_boundary(offset.saturating_sub(MAX_CONTEXT_BYTES))..offset];
        let (earlier_lines, line) = before.rsplit_once('\n').unwrap_or(("", before));
        let is_on_same_line = !trim_markup(line).is_empty() && !line.trim_start().starts_with("```");
        let find_previous_line =
            || earlier_lines.lines().map(str::trim).rfind(|line| !line.is_empty() && !line.starts_with("```"));
        let text = if is_on_same_line { line } else { find_previous_line().unwrap_or_default() };
        let is_finished = trim_markup(text).ends_with(['.', '!', '?', '。']) && !text.trim_end().ends_with("e.g.");
        Self { text: if is_finished { "" } else { get_last_sentence(text) }, is_on_same_line }
    }

    /// Whether the statement completes a sentence that is no known announcement, and so may be a mention.
    fn is_unknown(&self) -> bool {
        if self.text.ends_with([':', '：', ',', '，', '、']) {
            return !PRESENTATION.is_match(self.text);
        }
        self.is_on_same_line && self.text.contains(char::is_alphabetic) && !ANNOUNCEMENT.is_match(self.text)
    }

    fn is_mention(&self) -> bool {
        (self.is_on_same_line && self.text.starts_with('>')) || MENTION_PHRASE.is_match(self.text)
    }
}

fn get_context_after(reply: &str, offset: usize) -> &str {
    let after = &reply[offset..];
    &after[..after.floor_char_boundary(MAX_CONTEXT_BYTES)]
}

/// Whether the statement at `offset` starts a sentence or follows a known announcement, in which case no phrase of
/// any language introduces it as a mention.
pub fn is_standalone(reply: &str, offset: usize) -> bool {
    !StatementPrefix::from_preceding_text(reply, offset).is_unknown()
}

/// Whether the statement that starts at `offset`, such as `Score: 8`, is the reply's own.
pub fn is_asserted_line(reply: &str, offset: usize) -> bool {
    let context = get_context_after(reply, offset);
    let is_block_quote = context.trim_start().starts_with('>');
    let is_withheld = CONDITION.is_match(context) || RETRACTION.is_match(context);
    let introduction = StatementPrefix::from_preceding_text(reply, offset);
    let is_embedded = introduction.is_unknown() && LATER_PROSE.is_match(context);
    !is_block_quote && !is_withheld && !is_embedded && !introduction.is_mention()
}

/// Whether the object is the reply's own answer.
pub fn is_asserted_object(reply: &str, object: &JsonObjectMatch) -> bool {
    let introduction = StatementPrefix::from_preceding_text(reply, object.span.start);
    let context = get_context_after(reply, object.span.end);
    if introduction.is_mention() || CONTINUATION.is_match(context) || RETRACTION.is_match(context) {
        return false;
    }
    if introduction.is_unknown() {
        let ends_reply = !reply[object.span.end..].contains(char::is_alphanumeric);
        return ends_reply && introduction.text.ends_with([':', '：']);
    }
    let StatementPrefix { text, is_on_same_line } = introduction;
    let starts_sentence = text.is_empty() || !is_on_same_line;
    let is_announced = text.ends_with([':', '：']) || ANNOUNCEMENT.is_match(text);
    let has_lowercase_continuation = context.trim_start_matches([' ', '*', '`']).starts_with(char::is_lowercase);
    starts_sentence
        || (is_announced && !has_lowercase_continuation)
        || trim_markup(&reply[object.span.end..]).is_empty()
}
