//! Converts OTLP's lists of typed values to plain JSON.

use std::fmt;

use forkcast_config::{JsonError, parse_json};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

/// A larger span could exceed the limit on values in a record, which only [`parse_json`] checks.
const MAX_DIRECT_BYTES: usize = 4 << 20;

/// The fields of a span that can hold messages.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SpanContent {
    attributes: PlainAttributes,
    #[serde(alias = "span_events")]
    events: Value,
    #[serde(alias = "droppedAttributesCount")]
    dropped_attributes_count: Value,
}

/// An object of attributes, or OTLP's list of them, as an object.
#[derive(Default)]
struct PlainAttributes(Map<String, Value>);

#[derive(Deserialize)]
struct Attribute {
    key: String,
    #[serde(default)]
    value: Option<TypedValue>,
}

/// OTLP's `AnyValue`, of which one field is set.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TypedValue {
    #[serde(alias = "stringValue", alias = "string_value", alias = "intValue", alias = "int_value")]
    #[serde(alias = "boolValue", alias = "bool_value", alias = "doubleValue", alias = "double_value")]
    scalar: Value,
    #[serde(alias = "arrayValue")]
    array_value: Option<OtlpValueList<Vec<TypedValue>>>,
    #[serde(alias = "kvlistValue")]
    kvlist_value: Option<OtlpValueList<PlainAttributes>>,
}

#[derive(Deserialize)]
struct OtlpValueList<T> {
    values: Option<T>,
}

/// Parses the span `json` to an object of its attributes, events and count of dropped attributes. It builds no tree for
/// the wrappers around attributes, which are most of a span's values.
pub(super) fn parse_span_content(json: &str) -> Result<Value, JsonError> {
    let content = match json.len() > MAX_DIRECT_BYTES {
        true => SpanContent::deserialize(parse_json(json)?)?,
        false => serde_json::from_str(json)?,
    };
    Ok(Value::from_iter([
        ("attributes", content.attributes.0.into()),
        ("events", content.events),
        ("dropped_attributes_count", content.dropped_attributes_count),
    ]))
}

/// Converts OTLP's list of typed values, or an object, to an object. Anything else is empty.
pub(super) fn convert_attributes(attributes: &Value) -> Map<String, Value> {
    PlainAttributes::deserialize(attributes).unwrap_or_default().0
}

impl From<TypedValue> for Value {
    fn from(typed: TypedValue) -> Self {
        match (typed.array_value, typed.kvlist_value) {
            (Some(array), _) => array.values.unwrap_or_default().into(),
            (_, Some(pairs)) => pairs.values.unwrap_or_default().0.into(),
            _ => typed.scalar,
        }
    }
}

impl<'de> Deserialize<'de> for PlainAttributes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AttributesVisitor).map(Self)
    }
}

struct AttributesVisitor;

impl<'de> de::Visitor<'de> for AttributesVisitor {
    type Value = Map<String, Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object, or a list of keys and values")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Map::new())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Map::deserialize(de::value::MapAccessDeserializer::new(map))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut attributes = Map::new();
        while let Some(Attribute { key, value }) = list.next_element()? {
            attributes.insert(key, value.unwrap_or_default().into());
        }
        Ok(attributes)
    }
}
