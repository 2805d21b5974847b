//! A JSON object with the byte ranges of its fields and of its history's items. Values are parsed only on demand.

use std::{borrow::Cow, fmt, ops::Range, sync::OnceLock};

use bytes::Bytes;
use serde::{
    Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use crate::segments::Segment;

#[derive(Debug, Default)]
pub(crate) struct JsonBody {
    pub bytes: Bytes,
    pub fields: Vec<Field>,
    pub segments: OnceLock<Vec<Segment>>,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub name: String,
    pub range: Range<usize>,
    /// The range of each item, if the field is the history and is an array.
    pub items: Option<Vec<Range<usize>>>,
}

impl JsonBody {
    /// Validates `bytes` in one pass. The array in `history_field` is split into its items.
    pub fn scan_bytes(bytes: Bytes, history_field: Option<&str>) -> serde_json::Result<Self> {
        let text = str::from_utf8(&bytes).map_err(serde_json::Error::custom)?;
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let fields = deserializer.deserialize_map(FieldScanner { text, history_field })?;
        deserializer.end()?;
        Ok(Self { bytes, fields, segments: OnceLock::new() })
    }

    /// Parses the field `name`. Returns null if it is absent or cannot be parsed.
    pub fn parse_field(&self, name: &str) -> Value {
        let field = self.fields.iter().rfind(|field| field.name == name);
        field.and_then(|field| serde_json::from_slice(self.get_slice(&field.range)).ok()).unwrap_or_default()
    }

    pub fn get_slice(&self, range: &Range<usize>) -> &[u8] {
        &self.bytes[range.clone()]
    }
}

/// Returns the field `name` of `object`, in camel case or in snake case. Gemini accepts both.
pub(crate) fn get_field<'a>(object: &'a Value, name: &str) -> &'a Value {
    object.get(name).unwrap_or_else(|| &object[to_snake_case(name)])
}

pub(crate) fn to_snake_case(name: &str) -> String {
    let mut converted = String::with_capacity(name.len() + 4);
    for character in name.chars() {
        if character.is_ascii_uppercase() {
            converted.push('_');
        }
        converted.push(character.to_ascii_lowercase());
    }
    converted
}

/// Returns the items of an array, no items for null, and any other value as the only item.
pub(crate) fn list_items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        _ => std::slice::from_ref(value),
    }
}

struct FieldScanner<'a> {
    text: &'a str,
    history_field: Option<&'a str>,
}

impl FieldScanner<'_> {
    fn get_range(&self, value: &RawValue) -> Range<usize> {
        let start = value.get().as_ptr().addr() - self.text.as_ptr().addr();
        start..start + value.get().len()
    }

    /// Returns the index of the next byte from `start` on that is neither whitespace nor a colon.
    fn find_token(&self, start: usize) -> usize {
        self.text.len() - self.text[start..].trim_start_matches([' ', '\t', '\r', '\n', ':']).len()
    }
}

impl<'de> Visitor<'de> for FieldScanner<'de> {
    type Value = Vec<Field>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some(key) = map.next_key::<&RawValue>()? {
            let name: String = serde_json::from_str(key.get()).map_err(A::Error::custom)?;
            let start = self.find_token(self.get_range(key).end);
            if self.history_field == Some(&name) && self.text[start..].starts_with('[') {
                let items: Vec<_> =
                    map.next_value::<Vec<&RawValue>>()?.into_iter().map(|item| self.get_range(item)).collect();
                let end = self.find_token(items.last().map_or(start + 1, |item| item.end)) + 1;
                fields.push(Field { name, range: start..end, items: Some(items) });
            } else {
                fields.push(Field { name, range: self.get_range(map.next_value()?), items: None });
            }
        }
        Ok(fields)
    }
}

/// The JSON text of one value, borrowed from the original body unless it was edited.
pub(crate) type RawJson<'a> = Cow<'a, [u8]>;

pub(crate) fn to_raw_json<'a>(value: &Value) -> RawJson<'a> {
    value.to_string().into_bytes().into()
}

/// Builds a changed copy of a body. Values that are not changed keep their bytes.
pub(crate) struct BodyEditor<'a> {
    fields: Vec<(&'a str, FieldValue<'a>)>,
    is_changed: bool,
}

#[derive(PartialEq)]
enum FieldValue<'a> {
    Whole(RawJson<'a>),
    Items(Vec<RawJson<'a>>),
}

impl<'a> BodyEditor<'a> {
    pub fn new(body: &'a JsonBody) -> Self {
        let borrow_range = |range: &Range<usize>| Cow::Borrowed(body.get_slice(range));
        let fields = body.fields.iter().map(|field| match &field.items {
            Some(items) => (&*field.name, FieldValue::Items(items.iter().map(borrow_range).collect())),
            None => (&*field.name, FieldValue::Whole(borrow_range(&field.range))),
        });
        Self { fields: fields.collect(), is_changed: false }
    }

    fn find_value(&self, name: &str) -> Option<&FieldValue<'a>> {
        self.fields.iter().rfind(|field| field.0 == name).map(|field| &field.1)
    }

    /// Returns `snake_case` if the body has a field of that name, and otherwise `camel_case`.
    pub fn select_name(&self, camel_case: &'a str, snake_case: &'a str) -> &'a str {
        if self.find_value(snake_case).is_some() { snake_case } else { camel_case }
    }

    /// Parses the field `name`. Returns null if it is absent.
    pub fn parse_field(&self, name: &str) -> serde_json::Result<Value> {
        match self.find_value(name) {
            None => Ok(Value::Null),
            Some(FieldValue::Whole(json)) => serde_json::from_slice(json),
            Some(FieldValue::Items(items)) => items.iter().map(|item| serde_json::from_slice::<Value>(item)).collect(),
        }
    }

    /// Returns the items of the history field `name`, or none if it is not an array.
    pub fn get_items(&self, name: &str) -> Vec<RawJson<'a>> {
        match self.find_value(name) {
            Some(FieldValue::Items(items)) => items.clone(),
            _ => Vec::new(),
        }
    }

    pub fn set_field(&mut self, name: &'a str, value: impl Into<Value>) {
        self.set_value(name, FieldValue::Whole(to_raw_json(&value.into())));
    }

    /// Sets `key` in the object in the field `name`, which is created if necessary.
    pub fn set_nested_field(&mut self, name: &'a str, key: &str, value: impl Into<Value>) -> serde_json::Result<()> {
        let mut object = match self.parse_field(name)? {
            Value::Object(object) => object,
            _ => serde_json::Map::new(),
        };
        let snake_case_key = to_snake_case(key);
        object.insert(if object.contains_key(&snake_case_key) { snake_case_key } else { key.into() }, value.into());
        self.set_field(name, object);
        Ok(())
    }

    pub fn set_items(&mut self, name: &'a str, items: Vec<RawJson<'a>>) {
        self.set_value(name, FieldValue::Items(items));
    }

    fn set_value(&mut self, name: &'a str, value: FieldValue<'a>) {
        match self.fields.iter_mut().rfind(|field| field.0 == name) {
            Some(field) if field.1 == value => return,
            Some(field) => field.1 = value,
            None => self.fields.push((name, value)),
        }
        self.is_changed = true;
    }

    pub fn remove_field(&mut self, name: &str) {
        self.is_changed |= self.find_value(name).is_some();
        self.fields.retain(|field| field.0 != name);
    }

    /// Returns the edited body, or `None` if nothing was changed.
    pub fn into_body(self, capacity: usize) -> Option<JsonBody> {
        if !self.is_changed {
            return None;
        }
        let mut bytes = Vec::with_capacity(capacity);
        let mut fields = Vec::with_capacity(self.fields.len());
        bytes.push(b'{');
        for (name, value) in self.fields {
            if !fields.is_empty() {
                bytes.push(b',');
            }
            bytes.extend_from_slice(&to_raw_json(&name.into()));
            bytes.push(b':');
            let start = bytes.len();
            let items = match value {
                FieldValue::Whole(json) => {
                    bytes.extend_from_slice(&json);
                    None
                }
                FieldValue::Items(items) => Some(write_array(&items, &mut bytes)),
            };
            fields.push(Field { name: name.into(), range: start..bytes.len(), items });
        }
        bytes.push(b'}');
        Some(JsonBody { bytes: bytes.into(), fields, segments: OnceLock::new() })
    }
}

/// Appends `items` to `bytes` as an array, and returns the range of each.
fn write_array(items: &[RawJson], bytes: &mut Vec<u8>) -> Vec<Range<usize>> {
    let mut ranges = Vec::with_capacity(items.len());
    bytes.push(b'[');
    for item in items {
        if !ranges.is_empty() {
            bytes.push(b',');
        }
        ranges.push(bytes.len()..bytes.len() + item.len());
        bytes.extend_from_slice(item);
    }
    bytes.push(b']');
    ranges
}
