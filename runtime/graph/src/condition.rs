//! Parses and evaluates edge conditions.

use std::{cmp::Ordering, fmt, sync::Arc};

use forkcast_analysis::normalize_nfc;
use forkcast_core::{Text, find_closest_match};
use regex::{Regex, RegexBuilder};

use crate::{Context, Outcome, Status, label::normalize_label};

const MAX_BYTES: usize = 16 << 10;
const MAX_NESTING: usize = 32;
pub(crate) const MAX_PATTERNS: usize = 16;
const MAX_REGEX_BYTES: usize = 1 << 20;

/// A parsed edge condition. Two conditions are equal if their source text is equal.
#[derive(Clone, Debug)]
pub struct Condition {
    source: Text,
    expression: Arc<Expression>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConditionError(String);

#[derive(Clone, Debug)]
enum Expression {
    Any(Vec<Expression>),
    All(Vec<Expression>),
    Not(Box<Expression>),
    Clause(Clause),
}

#[derive(Clone, Debug)]
pub(crate) struct Clause {
    pub key: Text,
    pub predicate: Predicate,
}

#[derive(Clone, Debug)]
pub(crate) enum Predicate {
    Truthy,
    Equals(Text),
    Contains(Text),
    Matches(Regex),
    Compare { bound: f64, ordering: Ordering, or_equal: bool },
}

impl Condition {
    /// Parses `source`. An empty condition is always true.
    pub fn parse_expression(source: &str) -> Result<Self, ConditionError> {
        if source.len() > MAX_BYTES {
            return Err(ConditionError(format!("there are more than {MAX_BYTES} bytes")));
        }
        let source = normalize_nfc(source);
        let mut parser = ConditionParser { rest: source.trim(), depth: 0, pattern_count: 0 };
        let expression =
            if parser.rest.is_empty() { Expression::All(Vec::new()) } else { parser.parse_disjunction()? };
        if !parser.rest.is_empty() {
            return Err(parser.build_expected_error("`&&`, `||` or the end"));
        }
        Ok(Self { source: source.trim().into(), expression: Arc::new(expression) })
    }

    pub fn evaluate_expression(&self, outcome: &Outcome, context: &Context) -> bool {
        self.expression.evaluate_expression(outcome, context)
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// Whether the condition selects failures, as `outcome=fail` and `outcome!=success` do.
    pub(crate) fn is_for_failure(&self) -> bool {
        let matches_status = |status: Status| self.evaluate_expression(&status.into(), &Context::new());
        let mentions_failure =
            || self.list_outcome_literals().any(|word| Status::from_word(word).is_some_and(Status::is_failure));
        !matches_status(Status::Success) && (matches_status(Status::Fail) || mentions_failure())
    }

    /// Whether the condition tests for `outcome`'s preferred label or for `retry`. Such a match is more specific than
    /// the `success` or `fail` that also matches.
    pub(crate) fn is_exact_match(&self, outcome: &Outcome) -> bool {
        self.list_outcome_literals().any(|word| match Status::from_word(word) {
            Some(status) => status == Status::Retry && outcome.status == status,
            None => {
                outcome.preferred_label.as_deref().is_some_and(|label| normalize_label(label) == normalize_label(word))
            }
        })
    }

    pub(crate) fn count_patterns(&self) -> usize {
        self.collect_clauses().iter().filter(|clause| matches!(clause.predicate, Predicate::Matches(_))).count()
    }

    fn list_outcome_literals(&self) -> impl Iterator<Item = &str> {
        self.collect_clauses().into_iter().filter_map(|clause| match &clause.predicate {
            Predicate::Equals(word) if clause.get_key_name() == "outcome" => Some(&**word),
            _ => None,
        })
    }

    pub(crate) fn collect_clauses(&self) -> Vec<&Clause> {
        let mut clauses = Vec::new();
        let mut pending = vec![&*self.expression];
        while let Some(expression) = pending.pop() {
            match expression {
                Expression::Any(parts) | Expression::All(parts) => pending.extend(parts.iter().rev()),
                Expression::Not(part) => pending.push(part),
                Expression::Clause(clause) => clauses.push(clause),
            }
        }
        clauses
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.source)
    }
}

impl Expression {
    fn evaluate_expression(&self, outcome: &Outcome, context: &Context) -> bool {
        match self {
            Self::Any(parts) => parts.iter().any(|part| part.evaluate_expression(outcome, context)),
            Self::All(parts) => parts.iter().all(|part| part.evaluate_expression(outcome, context)),
            Self::Not(part) => !part.evaluate_expression(outcome, context),
            Self::Clause(clause) => clause.evaluate_clause(outcome, context),
        }
    }
}

impl Clause {
    /// Returns the key without its optional `context.` prefix.
    pub fn get_key_name(&self) -> &str {
        self.key.strip_prefix("context.").unwrap_or(&self.key)
    }

    pub fn resolve_value<'a>(&self, outcome: &'a Outcome, context: &'a Context) -> &'a str {
        match self.get_key_name() {
            "outcome" => outcome.status.as_str(),
            "preferred_label" => outcome.preferred_label.as_deref().unwrap_or_default(),
            // Trimmed, because a command's output ends in a newline.
            name => context.get(&self.key).or_else(|| context.get(name)).map_or("", |value| value.trim()),
        }
    }

    fn evaluate_clause(&self, outcome: &Outcome, context: &Context) -> bool {
        let value = &*normalize_nfc(self.resolve_value(outcome, context));
        let is_label = |label: &str| {
            normalize_label(outcome.preferred_label.as_deref().unwrap_or_default()) == normalize_label(label)
        };
        match &self.predicate {
            Predicate::Equals(word) if self.get_key_name() == "outcome" => match Status::from_word(word) {
                Some(Status::Fail) => outcome.status.is_failure(),
                Some(status) => outcome.status == status,
                None => !word.is_empty() && is_label(word),
            },
            Predicate::Equals(label) if self.get_key_name() == "preferred_label" => is_label(label),
            Predicate::Equals(literal) => value == &**literal,
            Predicate::Truthy => !matches!(value, "" | "false" | "0"),
            Predicate::Contains(part) => value.contains(&**part),
            Predicate::Matches(pattern) => pattern.is_match(value),
            Predicate::Compare { bound, ordering, or_equal } => {
                let order = value.parse::<f64>().ok().and_then(|number| number.partial_cmp(bound));
                order == Some(*ordering) || (*or_equal && order == Some(Ordering::Equal))
            }
        }
    }
}

/// Recursive-descent parser. Invariant: `rest` never starts with whitespace.
struct ConditionParser<'a> {
    rest: &'a str,
    depth: usize,
    pattern_count: usize,
}

impl<'a> ConditionParser<'a> {
    fn take_bytes(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    fn consume_token(&mut self, token: &str) -> bool {
        self.rest.starts_with(token) && !self.take_bytes(token.len()).is_empty()
    }

    fn parse_word(&mut self) -> &'a str {
        let in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '-');
        self.take_bytes(self.rest.find(|c| !in_word(c)).unwrap_or(self.rest.len()))
    }

    fn build_expected_error(&self, expected: &str) -> ConditionError {
        ConditionError(match self.rest {
            "" => format!("expected {expected} at the end"),
            rest => format!("expected {expected}, found `{rest:.30}`"),
        })
    }

    fn parse_disjunction(&mut self) -> Result<Expression, ConditionError> {
        let mut parts = vec![self.parse_conjunction()?];
        while self.consume_token("||") {
            parts.push(self.parse_conjunction()?);
        }
        Ok(Expression::Any(parts))
    }

    fn parse_conjunction(&mut self) -> Result<Expression, ConditionError> {
        let mut parts = vec![self.parse_operand()?];
        while self.consume_token("&&") {
            parts.push(self.parse_operand()?);
        }
        Ok(Expression::All(parts))
    }

    fn parse_operand(&mut self) -> Result<Expression, ConditionError> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(ConditionError(format!("it nests more than {MAX_NESTING} deep")));
        }
        let operand = if self.consume_token("!") {
            Expression::Not(Box::new(self.parse_operand()?))
        } else if self.consume_token("(") {
            let inner = self.parse_disjunction()?;
            if !self.consume_token(")") {
                return Err(self.build_expected_error("`)`"));
            }
            inner
        } else {
            self.parse_clause()?
        };
        self.depth -= 1;
        Ok(operand)
    }

    fn parse_clause(&mut self) -> Result<Expression, ConditionError> {
        let key = self.parse_word();
        if key.is_empty() {
            return Err(self.build_expected_error("a key such as `outcome` or `context.name`"));
        }
        let at_end = self.rest.is_empty() || ["&&", "||", ")"].iter().any(|end| self.rest.starts_with(end));
        let symbol = ["==", "!=", "<=", ">=", "=", "<", ">"].into_iter().find(|symbol| self.consume_token(symbol));
        let operator = symbol.unwrap_or_else(|| self.parse_word());
        let predicate = match operator {
            "" if at_end => Predicate::Truthy,
            "" => return Err(self.build_expected_error("an operator")),
            "=" | "==" | "!=" => Predicate::Equals(self.parse_literal(false)?.into()),
            "contains" => Predicate::Contains(self.parse_literal(false)?.into()),
            "matches" if self.pattern_count == MAX_PATTERNS => {
                return Err(ConditionError(format!("there are more than {MAX_PATTERNS} patterns")));
            }
            "matches" => {
                self.pattern_count += 1;
                let pattern = RegexBuilder::new(&self.parse_literal(true)?).size_limit(MAX_REGEX_BYTES).build();
                Predicate::Matches(pattern.map_err(|error| {
                    ConditionError(format!("bad pattern: {}", error.to_string().lines().last().unwrap_or_default()))
                })?)
            }
            "<" | "<=" | ">" | ">=" => {
                let literal = self.parse_literal(false)?;
                let bound = literal.parse().ok().filter(|bound: &f64| bound.is_finite());
                Predicate::Compare {
                    bound: bound
                        .ok_or_else(|| ConditionError(format!("`{operator}` needs a number, not `{literal}`")))?,
                    ordering: if operator.starts_with('<') { Ordering::Less } else { Ordering::Greater },
                    or_equal: operator.ends_with('='),
                }
            }
            other => {
                let hint =
                    find_closest_match(other, ["contains", "matches"]).map(|name| format!("; did you mean `{name}`?"));
                return Err(ConditionError(format!("`{other}` is not an operator{}", hint.unwrap_or_default())));
            }
        };
        let key = ["outcome", "preferred_label"]
            .into_iter()
            .find(|built_in| built_in.eq_ignore_ascii_case(key))
            .unwrap_or(key);
        let clause = Expression::Clause(Clause { key: key.into(), predicate });
        Ok(if operator == "!=" { Expression::Not(Box::new(clause)) } else { clause })
    }

    fn parse_literal(&mut self, is_pattern: bool) -> Result<String, ConditionError> {
        if let Some(quote @ ('"' | '\'')) = self.rest.chars().next() {
            return self.parse_quoted_literal(quote);
        }
        let literal = self.take_bytes(self.measure_unquoted_literal()).trim_end();
        let is_conjunction = |word: &str| matches!(word, "AND" | "OR");
        let contains_operator = literal.contains(['=', '<', '>', '&', '|'])
            || literal.starts_with(['~', '!'])
            || literal.split_whitespace().any(is_conjunction);
        if contains_operator && !is_pattern {
            return Err(ConditionError(format!(
                "`{literal:.60}` is not one value; join clauses with `&&` or `||`, or put the value in quotes"
            )));
        }
        Ok(literal.into())
    }

    /// Returns the number of bytes up to the next `&&`, `||` or unmatched `)`.
    fn measure_unquoted_literal(&self) -> usize {
        let (bytes, mut open_parens) = (self.rest.as_bytes(), 0);
        for offset in 0..bytes.len() {
            match bytes[offset..] {
                [b'&', b'&', ..] | [b'|', b'|', ..] => return offset,
                [b')', ..] if open_parens == 0 => return offset,
                [b')', ..] => open_parens -= 1,
                [b'(', ..] => open_parens += 1,
                _ => {}
            }
        }
        bytes.len()
    }

    fn parse_quoted_literal(&mut self, quote: char) -> Result<String, ConditionError> {
        let mut text = String::new();
        let mut characters = self.rest.char_indices().skip(1).peekable();
        while let Some((offset, character)) = characters.next() {
            if character == quote {
                self.take_bytes(offset + 1);
                return Ok(text);
            }
            let escaped = characters.next_if(|(_, next)| character == '\\' && [quote, '\\'].contains(next));
            text.push(escaped.map_or(character, |(_, next)| next));
        }
        Err(ConditionError(format!("a value has no closing {quote}")))
    }
}
