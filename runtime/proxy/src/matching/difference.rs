//! The first difference between two requests.

use std::{collections::BTreeSet, fmt};

use serde_json::{Map, Value};

use super::{
    canonical::{Canonicalizer, format_number, list_compared_fields},
    format_endpoint,
    ignore_pattern::{count_common_prefix_bytes, suggest_ignore_pattern},
};
use crate::request::ProgramRequest;

const CONTEXT_BYTES: usize = 40;
const EXCERPT_BYTES: usize = 160;

/// Where a request first differs from the most similar recorded one.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// The position of that request among those that were compared.
    pub index: usize,
    /// A path into the body, such as `messages[3].content`, or `the endpoint`.
    pub location: String,
    /// An excerpt of the recorded value, as JSON, or `nothing`.
    pub recorded: String,
    /// The same excerpt of the new value.
    pub actual: String,
    /// A regular expression for `[record] ignore` that makes the two values equal.
    pub ignore_pattern: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { location, recorded, actual, .. } = self;
        write!(formatter, "at {location}, the recording has {recorded} and the program sent {actual}. ")?;
        let Some(pattern) = &self.ignore_pattern else {
            return formatter.write_str("Make the program send the same request, or record it again");
        };
        let literal = if pattern.contains('\'') { Value::from(&**pattern).to_string() } else { format!("'{pattern}'") };
        write!(
            formatter,
            "If that text does not affect the reply, add {literal} to `ignore` under [record] in forkcast.toml"
        )
    }
}

impl Difference {
    pub(super) fn compare_requests(
        canonicalizer: &Canonicalizer,
        index: usize,
        recorded: &ProgramRequest,
        actual: &ProgramRequest,
    ) -> Option<Self> {
        let endpoints = [recorded, actual].map(format_endpoint);
        if endpoints[0] != endpoints[1] {
            let [recorded, actual] = endpoints;
            return Some(Self { index, location: "the endpoint".into(), recorded, actual, ignore_pattern: None });
        }
        let [recorded, actual] = [recorded, actual].map(|request| canonicalize_body(canonicalizer, request));
        let difference = compare_values("", "", Some(&recorded), Some(&actual))?;
        Some(Self { index, ..difference })
    }
}

fn canonicalize_body(canonicalizer: &Canonicalizer, request: &ProgramRequest) -> Value {
    let mut body = Map::new();
    for field in list_compared_fields(request) {
        let canonicalize_range = |range| canonicalizer.canonicalize_json(&field.name, request.body.get_slice(range));
        let value = match &field.items {
            Some(items) => items.iter().map(canonicalize_range).collect(),
            None => canonicalize_range(&field.range),
        };
        body.insert(field.name.clone(), value);
    }
    body.into()
}

/// `name` is the last field name in `location`.
fn compare_values(location: &str, name: &str, recorded: Option<&Value>, actual: Option<&Value>) -> Option<Difference> {
    let ignore_pattern = match (recorded, actual) {
        _ if recorded == actual => return None,
        (Some(Value::Object(recorded)), Some(Value::Object(actual))) => {
            let names: BTreeSet<&String> = recorded.keys().chain(actual.keys()).collect();
            return names.into_iter().find_map(|name| {
                compare_values(&format!("{location}.{name}"), name, recorded.get(name), actual.get(name))
            });
        }
        (Some(Value::Array(recorded)), Some(Value::Array(actual))) => {
            return (0..recorded.len().max(actual.len())).find_map(|index| {
                compare_values(&format!("{location}[{index}]"), name, recorded.get(index), actual.get(index))
            });
        }
        (Some(Value::String(recorded)), Some(Value::String(actual))) => suggest_ignore_pattern(recorded, actual),
        (Some(Value::Number(recorded)), Some(Value::Number(actual))) => {
            suggest_ignore_pattern(&format_number(name, recorded), &format_number(name, actual))
        }
        _ => None,
    };
    let [recorded, actual] = [recorded, actual].map(|value| value.map_or_else(|| "nothing".into(), Value::to_string));
    let start = count_common_prefix_bytes(&recorded, &actual).saturating_sub(CONTEXT_BYTES);
    Some(Difference {
        index: 0,
        location: location.trim_start_matches('.').into(),
        recorded: format_excerpt(&recorded, start),
        actual: format_excerpt(&actual, start),
        ignore_pattern: ignore_pattern.filter(|_| location != ".model"),
    })
}

fn format_excerpt(text: &str, start: usize) -> String {
    let start = text.floor_char_boundary(start);
    let end = text.floor_char_boundary(start + EXCERPT_BYTES);
    let format_ellipsis = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", format_ellipsis(start > 0), &text[start..end], format_ellipsis(end < text.len()))
}
