//! Call settings and budget caps, which a node, role, twin or project can set.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::message::Text;

/// Settings of a model call. Every field is optional, so that one level can override another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallSettings {
    pub model: Option<Text>,
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<Text>,
    pub on_length: Option<OnLength>,
    /// A JSON Schema that the final reply must satisfy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Arc<Value>>,
    /// Fields that are merged into each request body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_body: Option<Arc<Map<String, Value>>>,
}

impl CallSettings {
    /// Returns these settings, with unset fields taken from `fallback`.
    pub fn with_fallback(&self, fallback: &Self) -> Self {
        Self {
            model: self.model.as_ref().or(fallback.model.as_ref()).cloned(),
            max_output_tokens: self.max_output_tokens.or(fallback.max_output_tokens),
            temperature: self.temperature.or(fallback.temperature),
            reasoning_effort: self.reasoning_effort.as_ref().or(fallback.reasoning_effort.as_ref()).cloned(),
            on_length: self.on_length.or(fallback.on_length),
            schema: self.schema.as_ref().or(fallback.schema.as_ref()).cloned(),
            extra_body: self.extra_body.as_ref().or(fallback.extra_body.as_ref()).cloned(),
        }
    }
}

/// How to treat a reply that reached its output limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnLength {
    #[default]
    Fail,
    Accept,
}

/// Spending limits of a job, run or node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caps {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub turns: Option<u64>,
    pub time: Option<Duration>,
}

impl Caps {
    /// Returns these caps, with unset fields taken from `fallback`.
    pub fn with_fallback(self, fallback: Self) -> Self {
        Self {
            tokens: self.tokens.or(fallback.tokens),
            cost_usd: self.cost_usd.or(fallback.cost_usd),
            turns: self.turns.or(fallback.turns),
            time: self.time.or(fallback.time),
        }
    }
}
