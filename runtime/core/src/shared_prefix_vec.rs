//! A list that twins extend without copying their common history.

use std::{ops::Index, sync::Arc};

/// A list whose clones share the items that it had at the last `share_prefix` call.
#[derive(Clone, Debug)]
pub struct SharedPrefixVec<T> {
    prefix: Arc<[T]>,
    suffix: Vec<T>,
}

impl<T: Clone> SharedPrefixVec<T> {
    pub fn from_shared_prefix(items: Vec<T>) -> Self {
        Self { prefix: items.into(), suffix: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.prefix.len() + self.suffix.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + Clone {
        self.iter_from(0)
    }

    /// Iterates over the items from `index` onwards.
    pub fn iter_from(&self, index: usize) -> impl DoubleEndedIterator<Item = &T> + Clone {
        let inherited = self.prefix.get(index..).unwrap_or_default();
        inherited.iter().chain(&self.suffix[index.saturating_sub(self.prefix.len())..])
    }

    pub fn push(&mut self, item: T) {
        // Grow by an eighth: doubling would leave each of thousands of twins with as much unused capacity as data.
        if self.suffix.len() == self.suffix.capacity() {
            self.suffix.reserve_exact(2 + self.suffix.len() / 8);
        }
        self.suffix.push(item);
    }

    /// Removes the last item. Panics unless it was pushed after the last `share_prefix` call.
    pub fn remove_last(&mut self) {
        self.suffix.pop().expect("an item of the shared prefix is never removed");
    }

    /// Moves all items into the shared prefix, so that later clones do not copy them.
    pub fn share_prefix(&mut self) {
        *self = Self::from_shared_prefix(self.iter().cloned().collect());
    }
}

impl<T> Default for SharedPrefixVec<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for SharedPrefixVec<T> {
    fn from(own: Vec<T>) -> Self {
        Self { prefix: Arc::default(), suffix: own }
    }
}

impl<T> FromIterator<T> for SharedPrefixVec<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T: Clone> Extend<T> for SharedPrefixVec<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T> Index<usize> for SharedPrefixVec<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        self.prefix.get(index).unwrap_or_else(|| &self.suffix[index - self.prefix.len()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_share_their_prefix_and_diverge_after_it() {
        let mut source: SharedPrefixVec<u8> = (0..3).collect();
        source.share_prefix();
        let mut twin = source.clone();
        twin.extend([3, 4, 9]);
        twin.remove_last();
        source.push(7);
        assert!(std::ptr::eq(&source[2], &twin[2]));
        assert_eq!((source[3], twin[3], twin.len()), (7, 3, 5));
        for index in 0..=5 {
            assert!(twin.iter_from(index.into()).copied().eq(index..5));
        }
    }
}
