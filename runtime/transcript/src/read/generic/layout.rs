//! Suggests the `[import]` settings for a record whose layout is unknown. The suggestion is shown, and never applied.

use std::collections::HashSet;

use forkcast_config::{get_field, to_plain_text};
use serde_json::Value;

use crate::read::dialect::Speaker;

const MAX_DEPTH: usize = 3;
const SAMPLE_MESSAGES: usize = 50;

/// Returns TOML lines that name the likely list of messages in `record`, and the likely role and content in a message.
pub(super) fn suggest_layout(record: &Value) -> String {
    let (mut lines, messages) = match find_list(record, MAX_DEPTH) {
        Some((path, messages)) => (format!("messages = {path:?}\n"), &messages[..messages.len().min(SAMPLE_MESSAGES)]),
        None => (String::new(), std::slice::from_ref(record)),
    };
    let paths: Vec<String> = match &messages[0] {
        Value::Array(items) => (0..items.len().min(SAMPLE_MESSAGES)).map(|index| index.to_string()).collect(),
        message => {
            message.as_object().into_iter().flatten().take(SAMPLE_MESSAGES).map(|(name, _)| name.clone()).collect()
        }
    };
    let list_values = |path: &String| -> Vec<_> {
        let values = messages.iter().filter_map(|message| get_field(message, path));
        values.filter(|value| value.is_string()).map(to_plain_text).collect()
    };
    let content = paths.iter().max_by_key(|path| list_values(path).iter().map(|text| text.len()).sum::<usize>());
    let role = paths.iter().filter(|path| Some(*path) != content && !list_values(path).is_empty()).min_by_key(|path| {
        let values = list_values(path);
        (!values.iter().any(|label| Speaker::from_name(label).is_ok()), values.iter().collect::<HashSet<_>>().len())
    });
    let format_path = |path: Option<&String>| format!("{:?}", path.map_or("FIELD", String::as_str));
    lines += &format!("role = {}\ncontent = {}", format_path(role), format_path(content));
    lines
}

/// Returns the path and items of the first list of objects or lists in `value`, searching `depth` levels.
fn find_list(value: &Value, depth: usize) -> Option<(String, &[Value])> {
    let members = value.as_object().filter(|_| depth > 0)?;
    let direct = members.iter().find_map(|(name, member)| {
        let items =
            member.as_array().filter(|items| items.first().is_some_and(|item| item.is_object() || item.is_array()))?;
        Some((name.clone(), items.as_slice()))
    });
    direct.or_else(|| {
        members.iter().find_map(|(name, member)| {
            find_list(member, depth - 1).map(|(path, items)| (format!("{name}.{path}"), items))
        })
    })
}
