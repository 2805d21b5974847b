//! `model_stylesheet`: CSS-like rules that apply model settings to nodes by selector.

use std::collections::{HashMap, HashSet};

use forkcast_analysis::normalize_nfc;
use forkcast_core::find_closest_match;
use winnow::{
    Parser,
    combinator::{alt, delimited},
    error::EmptyError,
    token::{take_till, take_while},
};

use crate::{Attribute, Diagnostic, Dot, diagnostic::DiagnosticCollector, names::MODEL_SETTINGS};

const MAX_REPORTED: usize = 20;
const MAX_VALUE_BYTES: usize = 256;

/// A syntax error in a stylesheet.
#[derive(Debug, thiserror::Error)]
enum StylesheetError {
    #[error("expected {expected}, found `{found:.30}`")]
    UnexpectedText { expected: String, found: String },
    #[error("expected {expected} at the end")]
    UnexpectedEnd { expected: String },
    #[error("`{property}` needs a value of 1 to {MAX_VALUE_BYTES} bytes")]
    InvalidValue { property: String },
}

/// For each of [`MODEL_SETTINGS`], the last value declared for a selector, with the index of its rule.
type Declarations<'a> = [Option<(usize, &'a str)>; MODEL_SETTINGS.len()];

#[derive(Default)]
struct Stylesheet<'a> {
    /// Keyed by selector. Shape selectors are lowercased.
    rules: HashMap<String, Declarations<'a>>,
    unknown_properties: Vec<&'a str>,
}

pub fn apply_stylesheet(dot: &mut Dot, diagnostics: &mut DiagnosticCollector) {
    let Some(Attribute { value, span, .. }) = dot.attributes.0.get("model_stylesheet").cloned() else { return };
    let value = normalize_nfc(&value);
    let stylesheet = match parse_stylesheet(&value) {
        Ok(stylesheet) => stylesheet,
        Err(cause) => {
            let error = Diagnostic::error("stylesheet_syntax", format!("in the stylesheet, {cause}"));
            return diagnostics
                .push_diagnostic(error.with_fix("a rule reads `.class { llm_model: name; }`").with_span(span));
        }
    };
    for property in stylesheet.unknown_properties.iter().take(MAX_REPORTED) {
        let fix = match find_closest_match(property, MODEL_SETTINGS.iter().flat_map(|names| names.iter().copied())) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("a stylesheet sets {}", MODEL_SETTINGS.map(|names| names[0]).join(", ")),
        };
        let message = format!("the stylesheet's `{property}` has no effect");
        diagnostics.push_diagnostic(Diagnostic::warning("unknown_attribute", message).with_fix(fix).with_span(span));
    }
    let ids: HashSet<&str> = dot.nodes.iter().map(|node| &*node.id).collect();
    let mut unknown_ids: Vec<_> = stylesheet.rules.keys().filter_map(|key| key.strip_prefix('#')).collect();
    unknown_ids.retain(|id| !ids.contains(id));
    unknown_ids.sort_unstable();
    for id in unknown_ids.into_iter().take(MAX_REPORTED) {
        let fix = find_closest_match(id, ids.iter().copied())
            .map_or("remove it".into(), |id| format!("did you mean `#{id}`?"));
        let message = format!("the stylesheet's `#{id:.60}` names no node");
        diagnostics.push_diagnostic(Diagnostic::warning("unused_attribute", message).with_fix(fix).with_span(span));
    }
    for node in &mut dot.nodes {
        let own_classes = normalize_nfc(node.attributes.get("class").unwrap_or_default());
        let classes = own_classes.split([',', ' ']).chain(node.subgraph_classes.iter().map(|class| &**class));
        let shape = node.attributes.get("shape").unwrap_or("box").to_lowercase();
        let selectors = [(0, "*".into()), (1, shape), (3, format!("#{}", node.id))];
        let matching: Vec<_> = (selectors.into_iter().chain(classes.map(|class| (2, format!(".{class}")))))
            .filter_map(|(specificity, selector)| Some((specificity, stylesheet.rules.get(&selector)?)))
            .collect();
        for (property, names) in MODEL_SETTINGS.iter().enumerate() {
            let best = matching.iter().filter_map(|(specificity, rule)| Some((specificity, rule[property]?))).max();
            if let Some((_, (_, value))) = best
                && names.iter().all(|name| node.attributes.get(name).is_none())
            {
                node.attributes.0.insert(names[0].into(), Attribute { value: value.into(), span, inherited: true });
            }
        }
    }
}

fn parse_stylesheet(mut input: &str) -> Result<Stylesheet<'_>, StylesheetError> {
    let (input, mut stylesheet) = (&mut input, Stylesheet::default());
    for rule_index in 0.. {
        skip_whitespace_and_comments(input);
        if input.is_empty() {
            break;
        }
        let mut selectors = vec![parse_selector(input)?];
        while consume_symbol(input, ',') {
            selectors.push(parse_selector(input)?);
        }
        if !consume_symbol(input, '{') {
            return Err(build_expected_error("`{`", input));
        }
        let mut declarations = Declarations::default();
        while !consume_symbol(input, '}') {
            let property = parse_name(input).map_err(|_| build_expected_error("a property or `}`", input))?;
            if !consume_symbol(input, ':') {
                return Err(build_expected_error(&format!("`:` after `{property}`"), input));
            }
            let value = parse_value(input).ok().filter(|value| value.len() <= MAX_VALUE_BYTES);
            let value = value.ok_or_else(|| StylesheetError::InvalidValue { property: property.into() })?;
            match MODEL_SETTINGS.iter().position(|names| names.contains(&&*property.to_ascii_lowercase())) {
                Some(property_index) => declarations[property_index] = Some((rule_index, value)),
                None => stylesheet.unknown_properties.push(property),
            }
            while consume_symbol(input, ';') || consume_symbol(input, ',') {}
        }
        for selector in selectors {
            let rule = stylesheet.rules.entry(selector).or_default();
            for (old, new) in rule.iter_mut().zip(declarations) {
                *old = new.or(*old);
            }
        }
    }
    Ok(stylesheet)
}

fn parse_selector(input: &mut &str) -> Result<String, StylesheetError> {
    let named = alt(("*", ('#', parse_name).take(), ('.', parse_name).take())).map(str::to_owned);
    let selector = alt((named, parse_name.map(str::to_lowercase))).parse_next(input);
    selector.map_err(|_| build_expected_error("`*`, a shape, `.class` or `#id`", input))
}

fn parse_name<'a>(input: &mut &'a str) -> Result<&'a str, EmptyError> {
    take_while(1.., |c: char| c.is_alphanumeric() || c == '_' || c == '-').parse_next(input)
}

fn parse_value<'a>(input: &mut &'a str) -> Result<&'a str, EmptyError> {
    let bare = take_till(1.., |c: char| c.is_whitespace() || matches!(c, ';' | ',' | '}' | '"' | '\''));
    alt((delimited('"', take_till(1.., '"'), '"'), delimited('\'', take_till(1.., '\''), '\''), bare)).parse_next(input)
}

/// Consumes `symbol` if it is next, along with the whitespace and comments on both sides.
fn consume_symbol(input: &mut &str, symbol: char) -> bool {
    skip_whitespace_and_comments(input);
    let Some(rest) = input.strip_prefix(symbol) else { return false };
    *input = rest;
    skip_whitespace_and_comments(input);
    true
}

fn skip_whitespace_and_comments(input: &mut &str) {
    loop {
        *input = input.trim_start();
        let line_comment = input.strip_prefix("//").map(|rest| rest.split_once('\n').unwrap_or_default());
        let Some((_, rest)) = line_comment.or_else(|| input.strip_prefix("/*")?.split_once("*/")) else { return };
        *input = rest;
    }
}

fn build_expected_error(expected: &str, input: &str) -> StylesheetError {
    match input.lines().next() {
        Some(found) => StylesheetError::UnexpectedText { expected: expected.into(), found: found.into() },
        None => StylesheetError::UnexpectedEnd { expected: expected.into() },
    }
}
