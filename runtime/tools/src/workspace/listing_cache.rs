//! Caches the output of `git ls-tree`. A tree never changes, and every run of a job lists the fork's tree.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

const MAX_LISTING_COUNT: usize = 32;
const MAX_TOTAL_BYTES: usize = 4 << 20;

#[derive(Debug)]
struct CachedListing {
    tree: String,
    output: Arc<[u8]>,
}

/// A least-recently-used cache, with the most recent entry first. Clones share their entries.
#[derive(Clone, Debug, Default)]
pub struct ListingCache(Arc<Mutex<VecDeque<CachedListing>>>);

impl ListingCache {
    pub fn get_listing(&self, tree: &str) -> Option<Arc<[u8]>> {
        let mut listings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = listings.iter().position(|listing| listing.tree == tree)?;
        let listing = listings.remove(index)?;
        let output = listing.output.clone();
        listings.push_front(listing);
        Some(output)
    }

    pub fn insert_listing(&self, tree: &str, output: Arc<[u8]>) {
        let mut listings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        listings.retain(|listing| listing.tree != tree);
        listings.push_front(CachedListing { tree: tree.into(), output });
        listings.truncate(MAX_LISTING_COUNT);
        while listings.iter().map(|listing| listing.output.len()).sum::<usize>() > MAX_TOTAL_BYTES {
            listings.pop_back();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_the_least_recently_used_listing() {
        let cache = ListingCache::default();
        let output: Arc<[u8]> = vec![0; MAX_TOTAL_BYTES / 2].into();
        cache.insert_listing("first", output.clone());
        cache.insert_listing("second", output.clone());
        assert!(cache.get_listing("first").is_some());
        cache.insert_listing("third", output);
        assert_eq!(["first", "second", "third"].map(|tree| cache.get_listing(tree).is_some()), [true, false, true]);
    }
}
