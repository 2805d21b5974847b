//! Exact matching of a request against recorded ones.

mod canonical;
mod difference;
mod ignore_pattern;

use std::collections::HashSet;

pub use difference::Difference;
use regex::Regex;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use self::canonical::{Canonicalizer, list_compared_fields};
use crate::{request::ProgramRequest, segments::HashKeyedMap};

/// Equal for two requests if they have the same provider, path and canonical body. It depends on the matcher's
/// settings, so it must not be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey(u128);

/// Compares requests regardless of JSON formatting, the workspace's path, ignored text, and fields that only label a
/// request.
pub struct RequestMatcher {
    canonicalizer: Canonicalizer,
    /// Maps the hash of a field's or item's segment to the hash of its canonical form.
    canonical_hashes: HashKeyedMap<u128, u128>,
}

impl RequestMatcher {
    /// Text that a pattern in `ignore` matches is not compared, and all of `workspace_paths` count as equal.
    pub fn new(ignore: &[Regex], workspace_paths: &[&str]) -> Self {
        Self { canonicalizer: Canonicalizer::new(ignore, workspace_paths), canonical_hashes: HashKeyedMap::default() }
    }

    /// Computes the key of `request`. Only fields and history items that are new to this matcher are parsed.
    pub fn compute_key(&mut self, request: &ProgramRequest) -> RequestKey {
        let mut hasher = Xxh3Default::new();
        for hash in self.hash_parts(request) {
            hasher.update(&hash.to_le_bytes());
        }
        RequestKey(hasher.digest128())
    }

    /// Describes the first difference between `actual` and the most similar of `recorded`. Returns `None` if one of them
    /// matches, or if there is none.
    pub fn find_difference(
        &mut self,
        actual: &ProgramRequest,
        recorded: impl IntoIterator<Item = ProgramRequest>,
    ) -> Option<Difference> {
        let actual_parts: HashSet<u128> = self.hash_parts(actual).into_iter().collect();
        let (index, closest) = recorded.into_iter().enumerate().min_by_key(|(_, candidate)| {
            let parts: HashSet<u128> = self.hash_parts(candidate).into_iter().collect();
            // An extra or missing part counts as much as a changed one.
            parts.len().max(actual_parts.len()) - parts.intersection(&actual_parts).count()
        })?;
        Difference::compare_requests(&self.canonicalizer, index, &closest, actual)
    }

    /// Returns a hash of the endpoint, and one of each field or history item together with its position.
    fn hash_parts(&mut self, request: &ProgramRequest) -> Vec<u128> {
        let mut hashes = vec![xxh3_128(format_endpoint(request).as_bytes())];
        for field in list_compared_fields(request) {
            let name_hash = xxh3_128(field.name.as_bytes());
            let ranges = field.items.as_deref().unwrap_or(std::slice::from_ref(&field.range));
            for (index, range) in ranges.iter().enumerate() {
                let json = request.body.get_slice(range);
                let segment_hash = request.body.get_segment_hash(range);
                let content_hash = *self.canonical_hashes.entry(segment_hash ^ name_hash).or_insert_with(|| {
                    xxh3_128(self.canonicalizer.canonicalize_json(&field.name, json).to_string().as_bytes())
                });
                let position = if field.items.is_some() { index as u128 + 1 } else { 0 };
                hashes.push(xxh3_128([name_hash, position, content_hash].map(u128::to_le_bytes).as_flattened()));
            }
        }
        hashes
    }
}

fn format_endpoint(request: &ProgramRequest) -> String {
    format!("{} /{}/{}", request.get_method(), request.get_provider(), request.get_path())
}
