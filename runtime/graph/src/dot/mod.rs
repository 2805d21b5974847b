//! A parsed DOT file, with subgraphs flattened and defaults applied, but not yet validated.

mod lexer;
mod parser;

use std::collections::BTreeMap;

use forkcast_core::Text;

use crate::{Diagnostic, Span};

/// Size limit for a pipeline's source and for each file that it includes.
pub const MAX_SOURCE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dot {
    pub name: Text,
    pub attributes: Attributes,
    /// In order of first occurrence.
    pub nodes: Vec<DotNode>,
    pub edges: Vec<DotEdge>,
    /// Each subgraph's own attributes.
    pub subgraphs: Vec<Attributes>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DotNode {
    pub id: Text,
    pub attributes: Attributes,
    /// Classes derived from the labels of the enclosing subgraphs, innermost first.
    pub subgraph_classes: Vec<Text>,
    /// Whether the node occurs only in edge statements.
    pub undeclared: bool,
    pub span: Span,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DotEdge {
    pub from: Text,
    pub to: Text,
    pub attributes: Attributes,
    pub span: Span,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(pub BTreeMap<Text, Attribute>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attribute {
    pub value: Text,
    /// Covers the key and the value.
    pub span: Span,
    /// Whether it came from a defaults block or the stylesheet.
    pub inherited: bool,
}

impl Dot {
    pub fn parse(source: &str) -> Result<Self, Box<Diagnostic>> {
        parser::parse_dot(source)
    }
}

impl DotNode {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}

impl DotEdge {
    pub fn new(from: &str, to: &str) -> Self {
        Self { from: from.into(), to: to.into(), ..Self::default() }
    }
}

impl Attributes {
    /// Returns the value of `key`. A blank value counts as unset, so it can disable a default.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|attribute| &*attribute.value).filter(|value| !value.trim().is_empty())
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.into(), Attribute { value: value.into(), ..Attribute::default() });
    }

    pub(crate) fn to_value_map(&self) -> BTreeMap<Text, Text> {
        self.0.iter().map(|(key, attribute)| (key.clone(), attribute.value.clone())).collect()
    }

    fn merge_from(&mut self, other: &Self) {
        self.0.extend(other.0.iter().map(|(key, attribute)| (key.clone(), attribute.clone())));
    }
}
