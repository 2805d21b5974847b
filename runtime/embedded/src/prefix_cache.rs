//! The KV caches of recent prompts, so that twins and later turns do not recompute a shared prefix.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use candle_core::Result;

use crate::llama::{KvCache, Llama};

/// Prompts are processed and reused in whole blocks, so the computation and the reply are identical with or without
/// reuse.
pub const BLOCK_TOKENS: usize = 32;
const MAX_BYTES: usize = 256 << 20;
const MAX_PROMPTS: usize = 64;

struct CachedPrefix {
    tokens: Vec<u32>,
    cache: KvCache,
}

/// Cached prefixes, newest first.
#[derive(Default)]
pub struct PrefixCache(Mutex<VecDeque<Arc<CachedPrefix>>>);

impl PrefixCache {
    /// Fills `cache` with the longest cached prefix of `prompt`, excluding its last token.
    pub fn restore_longest_prefix(&self, prompt: &[u32], cache: &mut KvCache) -> Result<()> {
        let count_shared_tokens = |prefix: &CachedPrefix| {
            let blocks = prefix.tokens.chunks(BLOCK_TOKENS).zip(prompt[..prompt.len() - 1].chunks(BLOCK_TOKENS));
            blocks.take_while(|(cached, new)| cached == new).count() * BLOCK_TOKENS
        };
        let longest_prefix = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .max_by_key(|cached| count_shared_tokens(cached))
            .cloned();
        match longest_prefix.map(|prefix| (count_shared_tokens(&prefix), prefix)) {
            Some((len @ 1.., prefix)) => cache.copy_from(&prefix.cache, len),
            _ => Ok(()),
        }
    }

    /// Stores the whole blocks of `prompt`, whose keys and values are in `cache`.
    pub fn store_prefix(&self, model: &Llama, prompt: &[u32], cache: &KvCache) -> Result<()> {
        let max_tokens = MAX_BYTES / model.create_cache(1)?.count_bytes().max(1);
        let len = prompt.len().min(max_tokens) / BLOCK_TOKENS * BLOCK_TOKENS;
        if len == 0 {
            return Ok(());
        }
        let mut prefix = CachedPrefix { tokens: prompt[..len].to_vec(), cache: model.create_cache(len)? };
        prefix.cache.copy_from(cache, len)?;

        let mut prefixes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        prefixes.retain(|cached| !prefix.tokens.starts_with(&cached.tokens));
        prefixes.push_front(Arc::new(prefix));
        prefixes.truncate(MAX_PROMPTS);
        let mut bytes = 0;
        prefixes.retain(|cached| {
            bytes += cached.cache.count_bytes();
            bytes <= MAX_BYTES
        });
        Ok(())
    }
}
