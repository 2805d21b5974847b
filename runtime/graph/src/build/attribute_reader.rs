//! Reads one element's attributes as typed values, and reports invalid or unused attributes.

use std::{str::FromStr, time::Duration};

use forkcast_core::{Text, find_closest_match};

use crate::{
    diagnostic::{Diagnostic, DiagnosticCollector, Severity, Span},
    dot::{Attribute, Attributes},
    keywords::UnknownKeywordError,
    names::{self, IGNORED_ATTRIBUTES, SUPPORTED_ATTRIBUTES},
    quantities::parse_duration,
};

const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub enum AttributeOwner<'a> {
    Graph,
    Node(&'a str),
    Edge(&'a str, &'a str),
}

pub struct AttributeReader<'a> {
    owner: AttributeOwner<'a>,
    span: Span,
    attributes: &'a Attributes,
    consumed_keys: Vec<&'a str>,
    diagnostics: &'a mut DiagnosticCollector,
}

impl<'a> AttributeReader<'a> {
    pub fn new(
        owner: AttributeOwner<'a>,
        span: Span,
        attributes: &'a Attributes,
        diagnostics: &'a mut DiagnosticCollector,
    ) -> Self {
        Self { owner, span, attributes, consumed_keys: Vec::new(), diagnostics }
    }

    /// Records `diagnostic` against the owner, using the owner's span if the diagnostic has none.
    pub fn report_diagnostic(&mut self, diagnostic: Diagnostic) {
        let diagnostic = if diagnostic.span.is_none() { diagnostic.with_span(self.span) } else { diagnostic };
        self.diagnostics.push_diagnostic(match self.owner {
            AttributeOwner::Graph => diagnostic,
            AttributeOwner::Node(id) => diagnostic.with_node(id),
            AttributeOwner::Edge(from, to) => diagnostic.with_edge(from, to),
        });
    }

    /// Returns the first of the aliases `names` that has a non-blank value, preferring an explicit attribute to an
    /// inherited one.
    pub fn find_attribute(&mut self, names: &[&str]) -> Option<(&'a str, &'a Attribute)> {
        let mut found: Option<(&str, &Attribute)> = None;
        for (key, attribute) in names.iter().filter_map(|name| self.attributes.0.get_key_value(*name)) {
            self.consumed_keys.push(key);
            if !attribute.value.trim().is_empty()
                && found.is_none_or(|(_, previous)| previous.inherited && !attribute.inherited)
            {
                found = Some((key, attribute));
            }
        }
        found
    }

    pub fn read_text(&mut self, names: &[&str]) -> Option<Text> {
        self.find_attribute(names).map(|(_, attribute)| attribute.value.clone())
    }

    /// Reads the name of a model, provider or role.
    pub fn read_name(&mut self, names: &[&str]) -> Option<Text> {
        self.parse_with(names, "a name of up to 256 bytes", |name| (name.len() <= MAX_NAME_BYTES).then(|| name.into()))
    }

    /// Parses the attribute with `parse`. If that returns `None`, reports an error that the value must be `expected`.
    pub fn parse_with<T>(
        &mut self,
        names: &[&str],
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let (key, attribute) = self.find_attribute(names)?;
        let value = parse(attribute.value.trim());
        if value.is_none() {
            let error = Diagnostic::error("attribute_value", format!("`{key}` cannot be `{:.60}`", attribute.value));
            self.report_diagnostic(error.with_fix(format!("give {expected}")).with_span(attribute.span));
        }
        value
    }

    pub fn read_bool(&mut self, name: &str) -> Option<bool> {
        self.parse_with(&[name], "true or false", |value| match value.to_ascii_lowercase().as_str() {
            "true" | "yes" | "1" => Some(true),
            "false" | "no" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn read_count<T: FromStr>(&mut self, names: &[&str]) -> Option<T> {
        self.parse_with(names, "a whole number, 0 or more", |value| value.replace('_', "").parse().ok())
    }

    pub fn read_positive_integer(&mut self, names: &[&str]) -> Option<u32> {
        self.parse_with(names, "a whole number, 1 or more", |value| {
            value.replace('_', "").parse().ok().filter(|&n| n > 0)
        })
    }

    pub fn read_float(&mut self, name: &str) -> Option<f64> {
        self.parse_with(&[name], "a number, 0 or more, such as 0.5", |value| {
            value.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
        })
    }

    pub fn read_duration(&mut self, name: &str) -> Option<Duration> {
        self.parse_with(&[name], "a duration such as 250ms, 90s, 15m or 2h", |value| parse_duration(value).ok())
    }

    pub fn read_keyword<T: FromStr<Err = UnknownKeywordError>>(&mut self, names: &[&str]) -> Option<T> {
        self.read_keyword_with_severity(names, Severity::Error, "attribute_value")
    }

    pub fn read_keyword_with_severity<T: FromStr<Err = UnknownKeywordError>>(
        &mut self,
        names: &[&str],
        severity: Severity,
        rule: &'static str,
    ) -> Option<T> {
        let (key, attribute) = self.find_attribute(names)?;
        let report = |error: &UnknownKeywordError| {
            let fix = match find_closest_match(&error.given, error.allowed.iter().copied()) {
                Some(word) => format!("did you mean `{word}`?"),
                None => format!("give one of {}", error.allowed.join(", ")),
            };
            let message = format!("`{key}` cannot be `{:.60}`", error.given);
            self.report_diagnostic(Diagnostic::new(severity, rule, message).with_fix(fix).with_span(attribute.span));
        };
        attribute.value.parse().inspect_err(report).ok()
    }

    /// Returns the attributes that were not read, excluding those that only affect drawing.
    pub fn list_unread_attributes(&self) -> Vec<(&'a Text, &'a Attribute)> {
        let attributes = self.attributes.0.iter();
        attributes.filter(|(key, _)| !self.consumed_keys.contains(&&***key) && !names::is_ignored(key)).collect()
    }

    /// Warns about each unread attribute. `owner_description` completes the message "has no effect on".
    pub fn warn_unread_attributes(&mut self, owner_description: &str, is_used_elsewhere: impl Fn(&str) -> bool) {
        for (key, attribute) in self.list_unread_attributes() {
            let is_supported = names::is_supported(key);
            if is_used_elsewhere(key) || (is_supported && attribute.inherited) {
                continue;
            }
            if !is_supported && !self.diagnostics.should_report(attribute.span) {
                continue;
            }
            let warning = if is_supported {
                let graph_level_names =
                    ["default_", "max_node_"].map(|prefix| format!("{prefix}{}", key.replace("max_v", "v")));
                let fix = match graph_level_names
                    .iter()
                    .find(|name| names::is_supported(name) && matches!(self.owner, AttributeOwner::Graph))
                {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => "remove it, or move it to where it applies".into(),
                };
                Diagnostic::warning("unused_attribute", format!("`{key}` has no effect on {owner_description}"))
                    .with_fix(fix)
            } else {
                let fix =
                    match find_closest_match(key, SUPPORTED_ATTRIBUTES.split(' ').chain(IGNORED_ATTRIBUTES.split(' ')))
                    {
                        Some(name) => format!("did you mean `{name}`?"),
                        None => "remove it, and check that the pipeline does not rely on it".into(),
                    };
                Diagnostic::warning("unknown_attribute", format!("forkcast does not honour `{key:.60}`")).with_fix(fix)
            };
            self.report_diagnostic(warning.with_span(attribute.span));
        }
    }
}
