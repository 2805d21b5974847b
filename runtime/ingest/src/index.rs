//! Maps each conversation to the positions of its entries in the log: in memory for the active segment, and in sled for
//! sealed ones.
//!
//! sled may lose or corrupt any data on power loss. So a sealed segment's index has a known number of buckets, each
//! written once with a checksum, and a missing or corrupt bucket is never treated as empty.

use std::{
    collections::BTreeSet,
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::segments::SegmentSpan;

const CACHE_BYTES: u64 = 8 << 20;
const LOG_BYTES_PER_BUCKET: u64 = 8 << 10;

/// A hash of an ID. Hashes can collide, so callers must verify the entries that they find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IndexKey(pub u64);

impl IndexKey {
    /// Shared by the malformed entries that name no conversation.
    pub const UNATTRIBUTED: Self = Self(1);

    pub fn from_conversation_id(id: &str) -> Self {
        Self(xxh3_64_with_seed(id.as_bytes(), 1))
    }

    pub fn from_message_id(id: &str) -> Self {
        Self(xxh3_64_with_seed(id.as_bytes(), 2))
    }

    pub fn from_touchpoint_message_id(message: &str) -> Self {
        Self(xxh3_64_with_seed(message.as_bytes(), 3))
    }
}

/// Pairs of a key and a log position that has it.
pub type Postings = BTreeSet<(IndexKey, u64)>;

/// The index is corrupt and must be rebuilt from the log.
#[derive(Debug, thiserror::Error)]
pub enum CorruptIndexError {
    #[error("an index bucket is missing or has a wrong checksum")]
    InvalidBucket,
    #[error("sled panicked")]
    Panic,
    #[error(transparent)]
    Sled(#[from] sled::Error),
}

pub struct SegmentIndex(sled::Db);

impl SegmentIndex {
    pub fn open_database(path: &Path) -> Result<Self, CorruptIndexError> {
        catch_sled_errors(|| sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open())
            .map(Self)
    }

    pub fn create_empty(path: &Path) -> Result<Self, CorruptIndexError> {
        fs::remove_dir_all(path).or_else(|_| fs::remove_file(path)).ok();
        Self::open_database(path)
    }

    pub fn add_segment(&self, span: SegmentSpan, postings: &Postings) -> Result<(), CorruptIndexError> {
        let mut buckets = vec![Vec::new(); count_buckets(span) as usize];
        for (IndexKey(key), position) in postings {
            let bucket = &mut buckets[(key % count_buckets(span)) as usize];
            bucket.extend(key.to_le_bytes().into_iter().chain(((position - span.start) as u32).to_le_bytes()));
        }
        catch_sled_errors(|| {
            for (bucket_index, mut bucket) in (0..).zip(buckets) {
                bucket.extend(compute_checksum(span, bucket_index, &bucket));
                self.0.insert(encode_bucket_key(span, bucket_index), bucket)?;
            }
            self.0.flush().map(drop)
        })
    }

    pub fn remove_segment(&self, span: SegmentSpan) -> Result<(), CorruptIndexError> {
        catch_sled_errors(|| {
            (0..count_buckets(span))
                .try_for_each(|bucket_index| self.0.remove(encode_bucket_key(span, bucket_index)).map(drop))
        })
    }

    /// Returns the positions of `key` in `span`, in ascending order.
    pub fn find_positions(&self, span: SegmentSpan, IndexKey(key): IndexKey) -> Result<Vec<u64>, CorruptIndexError> {
        let bucket_index = key % count_buckets(span);
        let bucket = catch_sled_errors(|| self.0.get(encode_bucket_key(span, bucket_index)))?.unwrap_or_default();
        let checked =
            bucket.split_last_chunk().filter(|(postings, sum)| compute_checksum(span, bucket_index, postings) == **sum);
        let (postings, _) = checked.ok_or(CorruptIndexError::InvalidBucket)?;
        let offsets = postings
            .as_chunks::<12>()
            .0
            .iter()
            .filter_map(|posting| posting.strip_prefix(&key.to_le_bytes())?.try_into().ok());
        Ok(offsets.map(|offset| span.start + u64::from(u32::from_le_bytes(offset))).collect())
    }
}

/// Runs `work`, converting errors and panics: sled panics on some kinds of corruption.
fn catch_sled_errors<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, CorruptIndexError> {
    Ok(catch_unwind(AssertUnwindSafe(work)).map_err(|_| CorruptIndexError::Panic)??)
}

fn count_buckets(span: SegmentSpan) -> u64 {
    span.bytes / LOG_BYTES_PER_BUCKET + 1
}

fn encode_bucket_key(span: SegmentSpan, bucket: u64) -> [u8; 16] {
    (u128::from(span.start) << 64 | u128::from(bucket)).to_be_bytes()
}

fn compute_checksum(span: SegmentSpan, bucket: u64, postings: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(postings, xxh3_64_with_seed(&encode_bucket_key(span, bucket), span.bytes)).to_le_bytes()
}
