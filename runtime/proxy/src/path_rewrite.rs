//! Points the paths in a recorded reply at another copy of the workspace.

use std::collections::HashMap;

use serde_json::Value;

use crate::{response::RecordedResponse, workspace_path};

const DATA_PREFIX: &str = "data:";
/// Fields whose text a stream delivers in fragments.
const FRAGMENT_FIELDS: [&str; 6] = ["content", "text", "refusal", "delta", "arguments", "partial_json"];
/// Fields that say which choice, block or call an object belongs to.
const INDEX_FIELDS: [&str; 3] = ["index", "output_index", "content_index"];
/// Changing reasoning would invalidate its signature.
const REASONING_FIELDS: [&str; 5] = ["thinking", "reasoning", "reasoning_content", "reasoning_details", "summary"];
/// A match depends on this many characters before it.
const CONTEXT_CHARACTERS: usize = 2;

/// A directory in stored responses, and the directory that a program gets in its place.
#[derive(Clone, Debug)]
pub struct PathMapping {
    pub from: String,
    pub to: String,
}

/// Replaces a path in a stream as it arrives. Events are held while one of its texts ends with a possible match.
pub(crate) struct StreamRewriter {
    mapping: PathMapping,
    held_events: String,
    /// The end of each fragmented text so far, by its location.
    text_ends: HashMap<String, String>,
    /// The last characters of each such text before `held_events`.
    contexts: HashMap<String, String>,
}

/// The strings of a response, grouped so that each group concatenates to one text.
#[derive(Default)]
struct TextGroups<'a> {
    fragments: HashMap<String, Vec<&'a mut String>>,
    whole_texts: Vec<&'a mut String>,
}

impl RecordedResponse {
    /// Replaces the directory `from` with `to` in the reply's text and tool arguments, even where a stream splits it.
    pub fn replace_path(&self, from: &str, to: &str) -> Self {
        let body = self.get_body().ok().filter(|_| from != to && self.is_success());
        let Some(text) = body.as_deref().and_then(|body| str::from_utf8(body).ok()) else { return self.clone() };
        let mapping = PathMapping { from: from.into(), to: to.into() };
        let rewritten = match self.is_event_stream() {
            true => mapping.rewrite_lines(text.split_inclusive('\n').collect(), DATA_PREFIX, HashMap::new()),
            false => mapping.rewrite_lines(vec![text], "", HashMap::new()),
        };
        rewritten.map_or_else(|| self.clone(), |body| self.clone().with_body(body.as_bytes()))
    }
}

impl PathMapping {
    /// Rewrites those of `lines` that have JSON after `prefix`, and returns `None` if none has the path. `contexts` has
    /// the characters that precede each fragmented text.
    fn rewrite_lines(&self, lines: Vec<&str>, prefix: &str, mut contexts: HashMap<String, String>) -> Option<String> {
        let mut events: Vec<Option<Value>> = lines.iter().map(|line| parse_line(line, prefix)).collect();
        let groups = TextGroups::from_events(events.iter_mut().flatten());
        let mut is_changed = false;
        for (location, fragments) in groups.fragments {
            let mut context = contexts.remove(&location).unwrap_or_default();
            let mut group = vec![&mut context];
            group.extend(fragments);
            is_changed |= workspace_path::replace_path(&mut group, &self.from, &self.to);
        }
        for text in groups.whole_texts {
            is_changed |= workspace_path::replace_path(&mut [text], &self.from, &self.to);
        }
        if !is_changed {
            return None;
        }
        let mut rewritten = String::new();
        for (line, event) in lines.into_iter().zip(events) {
            match event {
                Some(event) => rewritten += &line.replacen(line[prefix.len()..].trim(), &event.to_string(), 1),
                None => rewritten += line,
            }
        }
        Some(rewritten)
    }
}

impl StreamRewriter {
    pub fn new(mapping: PathMapping) -> Self {
        Self { mapping, held_events: String::new(), text_ends: HashMap::new(), contexts: HashMap::new() }
    }

    /// Adds `events`, which are complete, and returns those that can be sent.
    pub fn push_events(&mut self, events: &str) -> String {
        self.held_events += events;
        let mut parsed: Vec<Value> = events.lines().filter_map(|line| parse_line(line, DATA_PREFIX)).collect();
        for (location, fragments) in TextGroups::from_events(&mut parsed).fragments {
            let end = self.text_ends.entry(location).or_default();
            end.extend(fragments.iter().map(|fragment| fragment.as_str()));
            *end = get_last_characters(end, self.mapping.from.len() + CONTEXT_CHARACTERS).into();
        }
        let may_match = |end: &String| workspace_path::ends_with_partial_path(end, &self.mapping.from);
        if self.text_ends.values().any(may_match) { String::new() } else { self.release_events() }
    }

    /// Returns the held events, rewritten.
    pub fn release_events(&mut self) -> String {
        let events = std::mem::take(&mut self.held_events);
        let get_context = |(location, end): (&String, &String)| {
            (location.clone(), get_last_characters(end, CONTEXT_CHARACTERS).to_owned())
        };
        let contexts = std::mem::replace(&mut self.contexts, self.text_ends.iter().map(get_context).collect());
        self.mapping.rewrite_lines(events.split_inclusive('\n').collect(), DATA_PREFIX, contexts).unwrap_or(events)
    }
}

fn parse_line(line: &str, prefix: &str) -> Option<Value> {
    serde_json::from_str(line.strip_prefix(prefix)?).ok()
}

fn get_last_characters(text: &str, count: usize) -> &str {
    &text[text.char_indices().nth_back(count - 1).map_or(0, |(index, _)| index)..]
}

impl<'a> TextGroups<'a> {
    fn from_events(events: impl IntoIterator<Item = &'a mut Value>) -> Self {
        let mut groups = Self::default();
        for event in events {
            groups.add_value(event, "", false);
        }
        groups
    }

    /// `location` identifies `value` across events. `is_argument` is true inside a tool call's parsed arguments.
    fn add_value(&mut self, value: &'a mut Value, location: &str, is_argument: bool) {
        match value {
            Value::String(text) => self.whole_texts.push(text),
            Value::Array(items) => {
                for (position, item) in items.iter_mut().enumerate() {
                    let position = item["index"].as_u64().unwrap_or(position as u64);
                    self.add_value(item, &format!("{location}[{position}]"), is_argument);
                }
            }
            Value::Object(fields) => {
                let identity = INDEX_FIELDS.map(|name| fields.get(name).and_then(Value::as_u64));
                // Responses repeats each text in events of several types.
                let event_type = fields.get("type").and_then(Value::as_str).filter(|_| location.is_empty());
                let location = format!("{location}{identity:?}{}", event_type.unwrap_or_default());
                for (name, child) in fields {
                    let name = name.as_str();
                    let location = format!("{location}.{name}");
                    if !is_argument && FRAGMENT_FIELDS.contains(&name) && child.is_string() {
                        if let Value::String(text) = child {
                            self.fragments.entry(location).or_default().push(text);
                        }
                    } else if is_argument || !REASONING_FIELDS.contains(&name) {
                        self.add_value(child, &location, is_argument || matches!(name, "args" | "input"));
                    }
                }
            }
            _ => {}
        }
    }
}
