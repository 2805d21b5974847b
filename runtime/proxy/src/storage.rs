//! Stores a run's requests so that a growing history is stored once.
//!
//! A body is cut into segments at the end of each field and of each history item. A stored request has the text of its
//! new segments, and refers to ranges of earlier requests' segments for the rest.

use std::{collections::HashMap, hash::BuildHasher, ops::Range, sync::Arc};

use axum::http::{HeaderMap, Method};
use forkcast_core::{Api, Text};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::{error::StorageError, json_text::JsonText, request::ProgramRequest, route::Target, segments::HashKeyedMap};

/// A request as the journal holds it. Headers are not stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRequest {
    /// A hash of `pieces`, by which later requests refer to this one.
    id: u64,
    provider: Text,
    api: Api,
    path: Text,
    /// The body. Empty for a GET request.
    pieces: Arc<[BodyPart]>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
enum BodyPart {
    /// One segment.
    Text(JsonText),
    Reference(SegmentRange),
}

/// Consecutive segments of the stored request `request`.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
struct SegmentRange {
    request: u64,
    start: usize,
    count: usize,
}

/// Identifies a segment by its content and its predecessor's, and by the number of equal pairs before it in the same
/// body. A message that recurs, in one history or in several, then does not split a range.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SegmentKey {
    pair_hash: u128,
    occurrence: usize,
}

/// Converts one run's requests to their stored form. It keeps hashes, not text.
#[derive(Default)]
pub struct RequestEncoder {
    /// The position of each segment in the latest request that had it.
    locations: HashKeyedMap<SegmentKey, SegmentRange>,
    /// The same by content alone, for a segment whose predecessor has changed.
    content_locations: HashKeyedMap<u128, SegmentRange>,
}

impl RequestEncoder {
    /// Encodes `request`. Later results can refer to this one, so it must be stored before them.
    pub fn encode_request(&mut self, request: &ProgramRequest) -> StoredRequest {
        let segments = request.body.get_segments();
        let mut occurrences: HashKeyedMap<u128, usize> =
            HashMap::with_capacity_and_hasher(segments.len(), Default::default());
        let mut keys = Vec::with_capacity(segments.len());
        let mut pieces = Vec::new();
        let mut previous_hash = 0_u128;
        for segment in segments {
            let hash = segment.hash;
            let pair_hash = std::mem::replace(&mut previous_hash, hash).rotate_left(1) ^ hash;
            let occurrence = *occurrences.entry(pair_hash).and_modify(|count| *count += 1).or_default();
            let key = SegmentKey { pair_hash, occurrence };
            keys.push((key, hash));
            match (self.locations.get(&key).or_else(|| self.content_locations.get(&hash)), pieces.last_mut()) {
                (Some(next), Some(BodyPart::Reference(last)))
                    if last.request == next.request && last.start + last.count == next.start =>
                {
                    last.count += 1;
                }
                (Some(location), _) => pieces.push(BodyPart::Reference(*location)),
                (None, _) => {
                    let text = String::from_utf8_lossy(request.body.get_slice(&segment.range));
                    pieces.push(BodyPart::Text(JsonText(text.into())));
                }
            }
        }
        let id = Xxh3DefaultBuilder::new().hash_one(&pieces);
        for (start, (key, hash)) in keys.into_iter().enumerate() {
            let location = SegmentRange { request: id, start, count: 1 };
            self.locations.insert(key, location);
            self.content_locations.insert(hash, location);
        }
        let Target { provider, api, path, .. } = &request.target;
        StoredRequest { id, provider: (**provider).into(), api: *api, path: (**path).into(), pieces: pieces.into() }
    }
}

/// The stored requests of one run, from which each can be restored.
#[derive(Default)]
pub struct RequestArchive {
    bodies: HashMap<u64, Arc<[BodyPart]>>,
}

/// Part of a body that is still to be written.
enum PendingBodyPart<'a> {
    Text(&'a str),
    Reference(SegmentRange),
}

impl RequestArchive {
    /// Adds a request that others may refer to. The order does not matter.
    pub fn add_request(&mut self, stored: StoredRequest) {
        self.bodies.insert(stored.id, stored.pieces);
    }

    /// Rebuilds the request with its original body.
    pub fn restore_request(&self, stored: &StoredRequest) -> Result<ProgramRequest, StorageError> {
        let mut body = Vec::new();
        // A chain of references is as long as the run, so this does not recurse.
        let mut stack = select_segments(&stored.pieces, 0..usize::MAX);
        while let Some(piece) = stack.pop() {
            match piece {
                PendingBodyPart::Text(text) => body.extend_from_slice(text.as_bytes()),
                PendingBodyPart::Reference(SegmentRange { request, start, count }) => {
                    let pieces = self.bodies.get(&request).ok_or(StorageError::MissingRequest)?;
                    stack.extend(select_segments(pieces, start..start.saturating_add(count)));
                }
            }
        }
        let method = if body.is_empty() { Method::GET } else { Method::POST };
        Target::parse_target(&method, &format!("/{}/{}", stored.provider, stored.path), stored.api)
            .and_then(|target| ProgramRequest::parse_body(target, HeaderMap::new(), body.into()))
            .map_err(StorageError::from_cause)
    }
}

/// Returns the parts of `pieces` that cover the segments in `range`, last first.
fn select_segments(pieces: &[BodyPart], range: Range<usize>) -> Vec<PendingBodyPart<'_>> {
    let mut selected = Vec::new();
    let mut index = 0;
    for piece in pieces {
        match piece {
            BodyPart::Text(JsonText(text)) => {
                selected.extend(range.contains(&index).then_some(PendingBodyPart::Text(text)));
                index += 1;
            }
            BodyPart::Reference(reference) => {
                let first = range.start.max(index);
                let count = range.end.min(index + reference.count).saturating_sub(first);
                let start = reference.start + (first - index);
                selected.extend((count > 0).then_some(PendingBodyPart::Reference(SegmentRange {
                    start,
                    count,
                    ..*reference
                })));
                index += reference.count;
            }
        }
    }
    selected.reverse();
    selected
}
