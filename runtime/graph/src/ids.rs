//! Typed indices of a graph's nodes and edges.

use serde::{Deserialize, Serialize};

/// An index into [`Graph::nodes`](crate::Graph::nodes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// An index into [`Graph::edges`](crate::Graph::edges).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EdgeId(pub u32);

impl NodeId {
    /// Returns the index as a `usize`.
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

impl EdgeId {
    /// Returns the index as a `usize`.
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}
