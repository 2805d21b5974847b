//! Extracts an answer from a model's reply: collects every statement of the answer, and accepts them only if they
//! agree.

use std::{ops::Range, sync::LazyLock};

use forkcast_analysis::fold_text;
use regex::Regex;
use serde_json::Value;

use super::{
    attribution::{is_asserted_line, is_asserted_object, is_standalone},
    compile_regex,
    error::AnswerError,
    json::{JsonObjectMatch, find_reply_objects, has_answer_key, mask_objects},
};

/// Words that may accompany a key, as in `Final score:` or `The label is:`.
const KEY_MODIFIERS: &[&str] =
    &["final", "overall", "total", "my", "the", "is", "corrected", "revised", "updated", "adjusted", "actual"];
const MAX_LABEL_BYTES: usize = 80;

static XML_ELEMENT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"<(\w+)>\s*([^<>\n]{1,80}?)\s*</\w+>"));
/// Matches a line that the next line completes, so that the next line answers something else.
static OPEN_CLAUSE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(\?|\b(is|was|be|are):?)[*_]*$"));
/// Matches a number that may be a score in any language: a fraction, or one that ends a sentence or a line.
static SCORE_CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"[0-9]+(?:[.,][0-9]+)?";
    let fraction = format!("{number} ?(?:/|out of|of|sur|von|de|su|из) ?[0-9]+");
    compile_regex(&format!(r"(?:^|[^0-9A-Za-z.,/$€£-])(?:({fraction})|({number})[*_]*[分点점]?(?:[.!](?: |$)|。|$))"))
});
/// The languages of code fences that may hold an answer. Any other fence holds source code.
const DATA_LANGUAGES: &[&str] = &["", "json", "jsonc", "json5", "yaml", "xml", "text", "plaintext", "markdown", "md"];

/// The result of reading one answer from a reply.
#[derive(Clone, Debug, PartialEq)]
pub enum ParsedAnswer<T> {
    Answer(T),
    /// The reply states no answer.
    Missing,
    /// The reply's answer is ambiguous or unusable, for this reason.
    Invalid(AnswerError),
}

/// One occurrence of an answer in a reply.
pub struct AnswerStatement<T> {
    pub value: Result<T, AnswerError>,
    /// False for a quotation, an example or a condition.
    pub is_asserted: bool,
}

impl<T> AnswerStatement<T> {
    pub fn new_invalid(error: AnswerError) -> Self {
        Self { value: Err(error), is_asserted: true }
    }
}

/// Returns the last asserted value, provided that every other statement agrees with it.
pub fn resolve_statements<T: Clone>(
    statements: &[AnswerStatement<T>],
    is_same: impl Fn(&T, &T) -> bool,
) -> ParsedAnswer<T> {
    let mut answer = None;
    for statement in statements.iter().filter(|statement| statement.is_asserted) {
        match &statement.value {
            Ok(value) => answer = Some(value),
            Err(problem) => return ParsedAnswer::Invalid(problem.clone()),
        }
    }
    let mut values = statements.iter().filter_map(|statement| statement.value.as_ref().ok());
    match answer {
        Some(answer) if values.all(|value| is_same(value, answer)) => ParsedAnswer::Answer(answer.clone()),
        Some(_) => ParsedAnswer::Invalid(AnswerError::ConflictingAnswers),
        None if values.next().is_some() => ParsedAnswer::Invalid(AnswerError::OnlyMentioned),
        None => ParsedAnswer::Missing,
    }
}

/// What to look for in a reply.
pub struct AnswerExtractor<'a, T> {
    /// The JSON keys and line labels that name the answer, in lower case. The first is the one that was asked for.
    pub keys: &'a [&'a str],
    /// The text under review. A statement that the reply copies from it is not the reply's answer.
    pub reviewed_text: &'a str,
    /// Converts the text of a value.
    pub parse_value: &'a dyn Fn(&str) -> Result<T, AnswerError>,
    /// Converts a line that may be an answer with no key.
    pub parse_bare_line: &'a dyn Fn(&str) -> Option<T>,
}

impl<T> AnswerExtractor<'_, T> {
    /// Finds the members of JSON objects, `key: value` lines, and lines that are only a value.
    pub fn find_statements(&self, reply: &str) -> Vec<AnswerStatement<T>> {
        let objects = find_reply_objects(reply);
        let compact_reply = strip_whitespace_and_emphasis(reply.trim().trim_start_matches("```json"));
        let compact_reviewed_text = std::cell::LazyCell::new(|| strip_whitespace_and_emphasis(self.reviewed_text));
        let is_copied = |source: &str| {
            let source = strip_whitespace_and_emphasis(source);
            source != compact_reply && compact_reviewed_text.contains(&source)
        };
        let mut statements = Vec::new();
        let mut answer_object_start = None;
        let mut copied_statements = Vec::new();
        let mut answer_spans = Vec::new();
        let has_key = |object: &&JsonObjectMatch| object.members.iter().flatten().any(|(key, _)| self.is_key(key));
        let last_keyed_start = objects.iter().rfind(has_key).map_or(0, |object| object.span.start);
        for object in &objects {
            let object_statements = self.read_object(reply, object, object.span.start < last_keyed_start);
            if object_statements.is_empty() {
                continue;
            }
            if is_copied(&reply[object.span.clone()]) {
                copied_statements.extend(object_statements);
                continue;
            }
            if object_statements.iter().any(|statement| statement.is_asserted) {
                answer_object_start = Some(object.span.start);
                answer_spans.push(object.span.clone());
            }
            statements.extend(object_statements);
        }

        let text = mask_objects(reply, &objects);
        let text = XML_ELEMENT.replace_all(&text, |element: &regex::Captures| {
            // The padding keeps offsets valid.
            let line = format!("\n{}: {}", &element[1], &element[2]);
            format!("{line}{}\n", " ".repeat(element[0].len() - line.len() - 1))
        });
        let lines = find_lines(&text);
        for (index, line) in lines.iter().enumerate() {
            let next_line = lines.get(index + 1).map(|next| &text[next.clone()]);
            for (offset, value) in self.find_labelled_values(&text[line.clone()]) {
                let (source, value) = match (value.contains(char::is_alphanumeric), next_line) {
                    (true, _) => (&text[line.start + offset..line.end], (self.parse_value)(value)),
                    (false, Some(next_line)) if (self.parse_value)(next_line).is_ok() => {
                        (&text[line.start + offset..lines[index + 1].end], (self.parse_value)(next_line))
                    }
                    (false, _) => continue,
                };
                // If the reply has a JSON answer, a table header or `Grade: B` does not count as a second answer.
                let is_remark = |object_start: usize| {
                    let may_retract = line.start > object_start && fold_text(source).contains(self.keys[0]);
                    value.is_err() && !may_retract && !source.contains(char::is_numeric)
                };
                let start = line.start + offset;
                if is_copied(source) {
                    copied_statements.push(AnswerStatement { value, is_asserted: false });
                } else if !answer_object_start.is_some_and(is_remark) {
                    let is_asserted = is_asserted_line(&text, start);
                    if is_asserted {
                        let length = [". ", ", ", "。"].iter().filter_map(|end| source.find(end)).min();
                        answer_spans.push(start..start + length.unwrap_or(source.len()));
                    }
                    statements.push(AnswerStatement { value, is_asserted });
                }
            }
        }

        let has_keyed_answer = statements.iter().any(|statement| statement.is_asserted);
        for (index, line) in lines.iter().enumerate() {
            let source = &text[line.clone()];
            let Some(value) = (self.parse_bare_line)(source) else { continue };
            if lines.len() > 1 && self.reviewed_text.lines().any(|line| line.trim() == source) {
                continue;
            }
            let is_last = index + 1 == lines.len();
            let is_list_marker = source.strip_suffix('.').is_some_and(|number| number.parse::<u32>().is_ok());
            if is_list_marker && !is_last {
                continue;
            }
            let is_standalone = index == 0 || (is_last && !OPEN_CLAUSE.is_match(&text[lines[index - 1].clone()]));
            if has_keyed_answer && !is_standalone {
                continue;
            }
            let is_asserted = !has_keyed_answer
                && is_standalone
                && starts_sentence(&text[..line.start])
                && is_asserted_line(&text, line.start);
            if is_asserted {
                answer_spans.push(line.clone());
            }
            statements.push(AnswerStatement { value: Ok(value), is_asserted });
        }

        // Any text after the answer may revise it. If the answer may itself be a mention, so may any text before it.
        if let Some(answer_span) = answer_spans.into_iter().max_by_key(|span| span.start) {
            let is_answer_standalone = is_standalone(&text, answer_span.start);
            for line in lines.iter().filter(|line| !is_copied(&text[(*line).clone()])) {
                let before = line.start..line.end.min(answer_span.start);
                let after = line.start.max(answer_span.end)..line.end;
                for range in [after].into_iter().chain((!is_answer_standalone).then_some(before)) {
                    statements.extend(self.find_score_candidates(text.get(range).unwrap_or_default()));
                }
            }
            if !is_answer_standalone {
                statements.extend(
                    copied_statements.into_iter().map(|copied| AnswerStatement { is_asserted: false, ..copied }),
                );
            }
        }
        statements
    }

    /// The numbers in `line` that could be an answer, whatever the words around them.
    fn find_score_candidates(&self, line: &str) -> Vec<AnswerStatement<T>> {
        let mut statements = Vec::new();
        for captures in SCORE_CANDIDATE.captures_iter(line) {
            let Some(number) = captures.get(1).or(captures.get(2)) else { continue };
            let is_list_marker =
                !line[..number.start()].contains(char::is_alphanumeric) && line[number.end()..].starts_with('.');
            if !is_list_marker && let Some(value) = (self.parse_bare_line)(number.as_str()) {
                statements.push(AnswerStatement { value: Ok(value), is_asserted: false });
            }
        }
        statements
    }

    fn is_key(&self, name: &str) -> bool {
        let name = fold_text(name);
        let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let words: Vec<&str> = words.collect();
        let essential: Vec<&str> = words.iter().copied().filter(|word| !KEY_MODIFIERS.contains(word)).collect();
        [words, essential].iter().any(|words| self.keys.contains(&&*words.join("_")))
    }

    fn read_object(&self, reply: &str, object: &JsonObjectMatch, precedes_answer: bool) -> Vec<AnswerStatement<T>> {
        let Some(members) = &object.members else {
            // A truncated or broken answer must not leave an earlier example as the only one.
            let delimiters: &[char] = if precedes_answer { &['{', '}'] } else { &['}'] };
            let end = reply[object.span.end..].find(delimiters).map_or(reply.len(), |offset| object.span.end + offset);
            let body = reply[object.span.start + 1..end].trim_start();
            let is_answer = body.starts_with(['"', '\''])
                && (end == reply.len()
                    || has_answer_key(body)
                    || body.split(['"', '\'']).any(|part| self.is_key(part)));
            return Vec::from_iter(is_answer.then(|| AnswerStatement::new_invalid(AnswerError::IncompleteJson)));
        };
        let mut statements = Vec::new();
        let has_requested_key = members.iter().any(|(key, _)| key.eq_ignore_ascii_case(self.keys[0]));
        let is_answer_key =
            |key: &str| self.is_key(key) && (!has_requested_key || fold_text(key).contains(self.keys[0]));
        for (_, value) in members.iter().filter(|(key, _)| is_answer_key(key)) {
            let is_number = value.is_number();
            let value = match value {
                Value::String(text) => (self.parse_value)(text),
                other => (self.parse_value)(&other.to_string()),
            };
            // A number outside the range is a second answer too, so it is never dismissed as a mention.
            let is_asserted = (is_number && value.is_err()) || is_asserted_object(reply, object);
            statements.push(AnswerStatement { value, is_asserted });
        }
        statements
    }

    /// For each clause of `line` that is a key: its offset, and the text after its separator. A line that is only a
    /// key, such as a heading, has an empty value.
    fn find_labelled_values<'l>(&self, line: &'l str) -> Vec<(usize, &'l str)> {
        let is_label = |clause: &str| {
            let name = clause.split('(').next().unwrap_or(clause);
            clause.len() <= MAX_LABEL_BYTES && !clause.contains(['"', '“']) && self.is_key(name)
        };
        let mut values = Vec::new();
        let mut start = 0;
        for (index, delimiter) in line.match_indices([':', '：', '=', '|', '.', ',', ';', '!', '?', '。', '，', '—'])
        {
            let end = index + delimiter.len();
            if [":", "：", "=", "|"].contains(&delimiter) && is_label(&line[start..index]) {
                values.push((start, &line[end..]));
            }
            start = end;
        }
        if start == 0 && is_label(line) {
            values.push((0, ""));
        }
        values
    }
}

/// Whether a line that follows `before` starts a sentence or a paragraph, and so completes no earlier clause.
fn starts_sentence(before: &str) -> bool {
    let text = before.trim_end_matches(|c: char| c.is_whitespace() || "*_`\"”)".contains(c));
    let starts_paragraph = before[text.len()..].matches('\n').count() > 1 && !text.ends_with([':', '：']);
    let is_first_line = text.lines().all(|line| !line.contains(char::is_alphanumeric) || line.starts_with("```"));
    is_first_line || text.ends_with(['.', '!', '。', '！']) || starts_paragraph
}

/// The trimmed lines that are neither blank, a code fence nor fenced source code.
fn find_lines(text: &str) -> Vec<Range<usize>> {
    let mut lines = Vec::new();
    let mut offset = 0;
    let mut fence_language = None;
    for line in text.split_inclusive('\n') {
        let content = line.trim();
        let is_fence = content.starts_with("```") && content.matches("```").count() == 1;
        if is_fence {
            fence_language = fence_language.is_none().then(|| fold_text(content.trim_start_matches('`')));
        }
        let is_source_code = fence_language.as_deref().is_some_and(|language| !DATA_LANGUAGES.contains(&language));
        if content.contains(char::is_alphanumeric) && !is_fence && !is_source_code {
            let start = offset + line.len() - line.trim_start().len();
            lines.push(start..start + content.len());
        }
        offset += line.len();
    }
    lines
}

/// Returns `text` without whitespace and Markdown emphasis.
fn strip_whitespace_and_emphasis(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !"*`".contains(*c)).collect()
}
