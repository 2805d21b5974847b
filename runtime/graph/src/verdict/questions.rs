//! Parsers for model answers other than a node's outcome: a score, an approval, a label and a branch name.

use std::{collections::HashSet, sync::LazyLock};

use forkcast_analysis::fold_text;
use regex::Regex;
use serde_json::Value;

use super::{
    answer::{AnswerExtractor, AnswerStatement, ParsedAnswer, resolve_statements},
    attribution::is_asserted_line,
    compile_regex,
    error::{AnswerError, take_excerpt},
    json::{find_reply_objects, mask_objects},
    number::{Quantity, parse_boolean, trim_decoration},
};

#[rustfmt::skip]
const SCORE_KEYS: &[&str] = &[
    "score", "rating", "grade", "puntuación", "puntaje", "pontuação", "punteggio", "punktzahl", "bewertung", "оценка",
    "评分", "得分", "分数", "評分", "スコア", "点数", "점수",
];
const YES_NO_KEYS: &[&str] = &["verdict", "answer"];
const LABEL_KEYS: &[&str] = &["label", "best_label", "name", "category", "class", "classification", "intent", "answer"];

/// A score within a sentence: `I give it 0`, `the score should be 3`, `Score - 8`.
static SCORE_IN_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    let verb = r"(?:i|i['’]d|i['’]ll|i would|i will) (?:give|rate|score|award) (?:it|this)(?: as| at)?(?: an?)?";
    let noun = r"(?:(?:the|my) )?(?:(?:final|overall) )?(?:score|rating) (?:is|should be|to)";
    compile_regex(&format!(r"(?im)\b(?:{verb}|{noun}|^score [-–—]) ([^\n]{{1,24}})"))
});
/// The top of the scale on which a reply says it scores: `Score (1-5):`, `"max_score": 10`.
static STATED_MAXIMUM: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"\b(?:score|rating)[ *]*\((?:[0-9]+ ?(?:-|–|to) ?|out of |/)";
    compile_regex(&format!(r#"(?i)(?:{label}|"(?:max_score|out_of)": *)([0-9]+(?:\.[0-9]+)?)"#))
});
/// A scale within a sentence: `on a scale of 1 to 5`, `a 1-5 scale`, `a 5-point scale`, `Out of 5, …`. The one group
/// that matches is its top.
static SCALE_IN_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    let bounds = r"[0-9]+(?:\.[0-9]+)? ?(?:\([^)\n]{1,30}\) ?)?(?:-?to-?|-|–) ?([0-9]+(?:\.[0-9]+)?)";
    let patterns = [
        format!(r"\bscale(?: of| from| is|:)? \(?{bounds}"),
        format!(r"\b{bounds}(?:[- ]point)? (?:rating )?scale\b"),
        r"\b([0-9]+)[- ](?:point|star) scale\b".to_owned(),
        r"\bout of ([0-9]+),? (?:i|my)\b".to_owned(),
    ];
    compile_regex(&format!("(?i){}", patterns.join("|")))
});
/// Matches text that makes a `Yes` or a `No` ambiguous: a hedge, the opposite answer, a question or a score.
static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "partly|partially|mostly|somewhat|actually|wait|yes";
    compile_regex(&format!(r"(?i)\b({words})\b|\?|[0-9] ?(/|out of)|\b0\.[0-9]|(^|\n)\W*[0-9]+\W*$"))
});
/// Matches a word that qualifies a `Yes` or a score within a sentence. After a `No`, such a word is only an
/// explanation.
static CONTRAST: LazyLock<Regex> = LazyLock::new(|| {
    let words = "but|however|although|though|yet|except|only|still|remains?|zero|0|pero|mais|mas|aber|ma";
    compile_regex(&format!(r"(?i)\b({words})\b"))
});
static NO_PROBLEMS: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?i)\bno (error|issue|mistake|problem)s?\b"));
static NEGATION: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"no|not|nothing|never|none|wrong|incorrect|unsolved|unresolved|fail\w*";
    compile_regex(&format!(r"(?i)\b({words})\b|n['’]t\b"))
});

/// Reads a judge's score, which is always within `range`. `judged_text` is the text that was scored.
pub fn read_score(reply: &str, range: [f64; 2], judged_text: &str) -> ParsedAnswer<f64> {
    let parse_yes_no = |text: &str| parse_boolean(text).map(|is_yes| range[usize::from(is_yes)]);
    let parse_value = |text: &str| parse_yes_no(text).map_or_else(|| parse_explained_score(text, range), Ok);
    // `Yes` on the first line is no answer if the lines below it qualify it.
    let first_line = reply.trim_start().lines().next().unwrap_or_default().trim();
    let qualified_line = parse_opening_yes_no(reply).is_none().then_some(first_line);
    let parse_bare_line = |line: &str| parse_yes_no(line).or_else(|| Quantity::parse_text(line)?.to_score(range).ok());
    let extractor = AnswerExtractor {
        keys: SCORE_KEYS,
        reviewed_text: judged_text,
        parse_value: &parse_value,
        parse_bare_line: &parse_bare_line,
    };
    let mut statements = extractor.find_statements(reply);
    let has_assertion = |statements: &[AnswerStatement<f64>]| statements.iter().any(|statement| statement.is_asserted);
    if statements.len() == 1 && parse_yes_no(reply).is_none() && qualified_line.and_then(parse_boolean).is_some() {
        return ParsedAnswer::Invalid(AnswerError::QualifiedYesNo);
    }

    statements.extend(find_prose_scores(reply, range, judged_text, !has_assertion(&statements)));
    if !has_assertion(&statements) {
        let parse_value = |text: &str| {
            let is_yes = parse_opening_yes_no(text)
                .ok_or_else(|| AnswerError::NotScore { excerpt: take_excerpt(text.trim()) })?;
            Ok(range[usize::from(is_yes)])
        };
        // If the judged text is itself a yes or a no, `Answer: No` may restate it.
        let keys = if parse_opening_yes_no(judged_text).is_some() { &YES_NO_KEYS[..1] } else { YES_NO_KEYS };
        statements.extend(AnswerExtractor { keys, parse_value: &parse_value, ..extractor }.find_statements(reply));
        let opens_with_fraction =
            Quantity::parse_prefix(first_line).is_some_and(|(quantity, _)| quantity.denominator == Some(range[1]));
        let fraction = || parse_explained_score(first_line, range).ok().filter(|_| opens_with_fraction);
        let opening = parse_value(reply).ok().or_else(|| parse_yes_no(reply)).or_else(fraction);
        statements
            .extend(opening.map(|value| AnswerStatement { value: Ok(value), is_asserted: is_asserted_line(reply, 0) }));
    }
    let answer = resolve_statements(&statements, PartialEq::eq);
    let mut maximums = list_scale_maximums(&STATED_MAXIMUM, reply);
    if matches!(answer, ParsedAnswer::Answer(_)) {
        // A scale that the judged text has too is the subject of the reply, not the judge's own.
        let judged_maximums: HashSet<&str> = list_scale_maximums(&SCALE_IN_PROSE, judged_text).into_iter().collect();
        let prose_maximums = list_scale_maximums(&SCALE_IN_PROSE, reply);
        maximums.extend(prose_maximums.into_iter().filter(|maximum| !judged_maximums.contains(maximum)));
    }
    if let Some(maximum) = maximums.into_iter().find(|maximum| maximum.parse::<f64>() != Ok(range[1])) {
        return ParsedAnswer::Invalid(AnswerError::ScaleMismatch { stated_highest: maximum.into(), highest: range[1] });
    }
    match (answer, Quantity::parse_text(reply).map(|quantity| quantity.to_score(range))) {
        (ParsedAnswer::Missing, Some(Err(problem))) => ParsedAnswer::Invalid(problem),
        (answer, _) => answer,
    }
}

/// Returns the first group that took part in each match of `pattern` in `text`.
fn list_scale_maximums<'a>(pattern: &Regex, text: &'a str) -> Vec<&'a str> {
    let groups = pattern.captures_iter(text).filter_map(|captures| captures.iter().skip(1).flatten().next());
    groups.map(|group| group.as_str()).collect()
}

/// Finds the scores within sentences. With `may_assert`, one that starts its sentence can be the reply's answer.
fn find_prose_scores(reply: &str, range: [f64; 2], judged_text: &str, may_assert: bool) -> Vec<AnswerStatement<f64>> {
    let prose = mask_objects(reply, &find_reply_objects(reply));
    let mut statements = Vec::new();
    for captures in SCORE_IN_PROSE.captures_iter(&prose) {
        let Some((quantity, rest)) = Quantity::parse_prefix(&captures[1]) else { continue };
        // `3 to 1` is a sports result, not a score.
        if rest.strip_prefix("to ").is_some_and(|rest| rest.starts_with(char::is_numeric)) {
            continue;
        }
        let start = captures.get_match().start();
        let before = prose[..start].trim_end_matches([' ', '*']);
        let is_asserted = may_assert
            && (before.is_empty() || before.ends_with(['.', '!', '\n']))
            && parse_explained_score(&captures[1], range).is_ok()
            && !CONTRAST.is_match(&rest)
            && is_asserted_line(&prose, start)
            && !judged_text.contains(&captures[0]);
        statements.push(AnswerStatement { value: quantity.to_score(range), is_asserted });
    }
    statements
}

/// Parses `8`, `8/10` or `8 - correct but long`, and rejects `7-8`, `7 or 8` and `2 errors`.
fn parse_explained_score(text: &str, range: [f64; 2]) -> Result<f64, AnswerError> {
    let build_error = || AnswerError::NotNumber { excerpt: take_excerpt(text.trim()) };
    let (quantity, rest) = Quantity::parse_prefix(text).ok_or_else(build_error)?;
    let rest = ["points", "point", "stars"].iter().find_map(|unit| rest.strip_prefix(unit)).unwrap_or(&rest).trim();
    let explanation = rest.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_delimited = rest.is_empty()
        || rest.starts_with("because ")
        || rest.starts_with(|c: char| !c.is_alphanumeric() && !"?/+*=<>~".contains(c));
    let is_alternative = explanation.starts_with(char::is_numeric)
        || ["or ", "on a ", "scale", "maybe ", "perhaps ", "no, ", "actually", "wait"]
            .iter()
            .any(|word| explanation.starts_with(word));
    if is_delimited && !is_alternative { quantity.to_score(range) } else { Err(build_error()) }
}

/// Parses `Yes` or `No` followed by an explanation that does not qualify it.
fn parse_opening_yes_no(text: &str) -> Option<bool> {
    let text = trim_decoration(text);
    let (opening, explanation) = text.split_once(['.', ',', ':', '!', '\n', '*', '—', '–', '。']).unwrap_or((text, ""));
    let is_yes = parse_boolean(opening)?;
    // The patterns cannot tell whether an explanation in another language limits its yes.
    let is_english = ["yes", "true"].iter().any(|word| fold_text(opening).contains(word));
    let is_limited = || {
        (!is_english && explanation.contains(char::is_alphanumeric))
            || CONTRAST.is_match(explanation)
            || NEGATION.is_match(&NO_PROBLEMS.replace_all(explanation, ""))
    };
    let is_qualified = HEDGE.is_match(explanation) || (is_yes && is_limited());
    (!is_qualified).then_some(is_yes)
}

/// A critic's answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    pub is_satisfied: bool,
    /// The JSON object that states it, or `null` if a line does.
    pub details: Value,
}

/// Reads whether a critic is satisfied with `draft`.
pub fn read_approval(reply: &str, draft: &str) -> ParsedAnswer<Approval> {
    let parse_value =
        |text: &str| parse_boolean(text).ok_or_else(|| AnswerError::NotBoolean { excerpt: take_excerpt(text) });
    let extractor = AnswerExtractor {
        keys: &["satisfied"],
        reviewed_text: draft,
        parse_value: &parse_value,
        parse_bare_line: &|_| None,
    };
    let is_satisfied = match resolve_statements(&extractor.find_statements(reply), PartialEq::eq) {
        ParsedAnswer::Answer(is_satisfied) => is_satisfied,
        ParsedAnswer::Missing => return ParsedAnswer::Missing,
        ParsedAnswer::Invalid(problem) => return ParsedAnswer::Invalid(problem),
    };
    let states_answer = |(key, value): &(String, Value)| {
        key.eq_ignore_ascii_case("satisfied") && parse_boolean(&value.to_string()) == Some(is_satisfied)
    };
    let mut objects = find_reply_objects(reply).into_iter().filter_map(|object| object.members);
    let details = objects.rfind(|members| members.iter().any(states_answer)).map(Value::from_iter).unwrap_or_default();
    let mut lines = reply.lines().filter(|line| line.contains(char::is_alphanumeric) && !line.starts_with("```"));
    let is_outer_line =
        [lines.next(), lines.next_back()].iter().flatten().any(|line| fold_text(line).contains("satisfied"));
    if is_satisfied && details.is_null() && !is_outer_line {
        return ParsedAnswer::Invalid(AnswerError::PartialApproval);
    }
    ParsedAnswer::Answer(Approval { is_satisfied, details })
}

/// Reads which of `labels` a classifier gave to `message`, as an index.
pub fn read_label(reply: &str, labels: &[&str], message: &str) -> ParsedAnswer<usize> {
    read_name(reply, LABEL_KEYS, labels, message, &|line| find_name(labels, line))
}

/// The answer of a judge that compares two texts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Winner {
    A,
    B,
    Tie,
}

/// Reads which of two texts a judge prefers. `judged_text` contains both.
pub fn read_winner(reply: &str, judged_text: &str) -> ParsedAnswer<Winner> {
    const NAMES: &[&str] = &["A", "B", "tie", "work_a", "work_b", "draw", "work A", "work B", "equal"];
    match read_name(reply, &["winner"], NAMES, judged_text, &|line| find_name(NAMES, line)) {
        ParsedAnswer::Answer(index) => ParsedAnswer::Answer([Winner::A, Winner::B, Winner::Tie][index % 3]),
        ParsedAnswer::Missing => ParsedAnswer::Missing,
        ParsedAnswer::Invalid(error) => ParsedAnswer::Invalid(error),
    }
}

/// Reads which of `branches` a fan-in's model chose, as an index.
pub fn read_branch_name(reply: &str, branches: &[&str]) -> ParsedAnswer<usize> {
    read_name(reply, &["best_id"], branches, "", &|_| None)
}

fn read_name(
    reply: &str,
    keys: &[&str],
    names: &[&str],
    reviewed_text: &str,
    parse_bare_line: &dyn Fn(&str) -> Option<usize>,
) -> ParsedAnswer<usize> {
    let parse_value = |text: &str| {
        find_name(names, text).ok_or_else(|| AnswerError::UnknownName { excerpt: take_excerpt(text.trim()) })
    };
    let extractor = AnswerExtractor { keys, reviewed_text, parse_value: &parse_value, parse_bare_line };
    resolve_statements(&extractor.find_statements(reply), PartialEq::eq)
}

/// An exact match wins over one that ignores letter case, quotes, emphasis and a full stop.
fn find_name(names: &[&str], text: &str) -> Option<usize> {
    let normalize =
        |name: &str| fold_text(name.trim_matches(|c: char| c.is_whitespace() || "\"'“”`*.。-{}[]#".contains(c)));
    let normalized = normalize(text);
    let exact = names.iter().position(|name| *name == text.trim());
    exact.or_else(|| names.iter().position(|name| normalize(name) == normalized))
}
