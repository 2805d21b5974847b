//! A body's segments and their hashes, by which the history that a request repeats is recognized and not processed again.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    hash::{BuildHasherDefault, Hasher},
    ops::Range,
};

use xxhash_rust::xxh3::xxh3_128;

use crate::{json_body::JsonBody, relay::Redactor, request::ProgramRequest};

/// A field or a history item, with the text between it and its predecessor.
#[derive(Debug)]
pub(crate) struct Segment {
    pub range: Range<usize>,
    pub hash: u128,
}

/// A map whose keys consist of hashes and counters.
pub(crate) type HashKeyedMap<K, V> = HashMap<K, V, BuildHasherDefault<IntegerHasher>>;

/// Combines integers with one multiplication each, which is enough for keys that are already hashes.
#[derive(Default)]
pub(crate) struct IntegerHasher(u64);

impl Hasher for IntegerHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.write_u64(byte.into());
        }
    }

    fn write_u64(&mut self, value: u64) {
        self.0 = (self.0 ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn write_u128(&mut self, value: u128) {
        self.write_u64(value as u64);
    }

    fn write_usize(&mut self, value: usize) {
        self.write_u64(value as u64);
    }
}

impl JsonBody {
    /// Returns the segments, which cover the whole body. They are hashed on the first call.
    pub fn get_segments(&self) -> &[Segment] {
        self.segments.get_or_init(|| {
            let mut ends = Vec::new();
            for field in &self.fields {
                match &field.items {
                    Some(items) => ends.extend(items.iter().map(|item| item.end)),
                    None => ends.push(field.range.end),
                }
            }
            if !self.bytes.is_empty() {
                ends.push(self.bytes.len());
            }
            let mut start = 0;
            let ranges = ends.into_iter().map(|end| std::mem::replace(&mut start, end)..end);
            ranges.map(|range| Segment { hash: xxh3_128(self.get_slice(&range)), range }).collect()
        })
    }

    /// Returns the hash of the segment that ends with `value`, which is the range of a history item or of another field.
    pub fn get_segment_hash(&self, value: &Range<usize>) -> u128 {
        let segments = self.get_segments();
        segments[segments.partition_point(|segment| segment.range.end < value.end)].hash
    }
}

/// Masks the secrets in one run's requests. A segment that has none is searched once.
#[derive(Default)]
pub struct RequestRedactor {
    clean_hashes: HashSet<u128, BuildHasherDefault<IntegerHasher>>,
}

impl RequestRedactor {
    /// Returns `request` as it is stored and compared. `redact` must mask the same secrets on every call.
    pub fn redact_request(&mut self, request: &ProgramRequest, redact: Redactor) -> ProgramRequest {
        let body = &request.body;
        for segment in body.get_segments() {
            if self.clean_hashes.contains(&segment.hash) {
                continue;
            }
            if let Cow::Owned(_) = redact(&String::from_utf8_lossy(body.get_slice(&segment.range))) {
                let redacted = redact(&String::from_utf8_lossy(&body.bytes)).into_owned();
                return request.replace_body(redacted.into()).unwrap_or_else(|_| request.clone());
            }
            self.clean_hashes.insert(segment.hash);
        }
        request.clone()
    }
}
