//! Warms the provider's prompt cache by letting one twin of a fork send first. A provider caches a prompt only after
//! processing it, so twins that start together would each pay for their shared history.

use std::{collections::HashMap, time::Duration};

use forkcast_core::Request;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Providers cache nothing under about 1,024 tokens.
const MIN_SHARED_BYTES: usize = 4096;
/// Maximum time that a slow or hung first call delays the others.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_PREFIXES: usize = 4096;

/// Tokens keyed by the digest of a request's shared prefix. Each is cancelled once the provider has processed that
/// prefix.
#[derive(Default)]
pub struct PromptCacheWarmer(Mutex<HashMap<u64, CancellationToken>>);

impl PromptCacheWarmer {
    /// The first caller for a prefix gets a guard, to drop when its response begins. Later callers wait for that, then
    /// get `None`.
    pub async fn wait_for_warm_up(&self, request: &Request) -> Option<DropGuard> {
        let shared = request.messages.iter().take(request.shared_messages);
        if shared.clone().map(|message| message.get_text().len()).sum::<usize>() + request.system.len()
            < MIN_SHARED_BYTES
        {
            return None;
        }
        let (system, tools) = (request.system.clone(), request.tools.clone());
        let digest =
            Request { system, tools, messages: shared.cloned().collect(), ..Request::default() }.compute_digest();
        let warmed = {
            let mut prefixes = self.0.lock();
            if prefixes.len() >= MAX_PREFIXES {
                prefixes.retain(|_, warmed| !warmed.is_cancelled());
            }
            match prefixes.get(&digest) {
                Some(warmed) => warmed.clone(),
                None => return Some(prefixes.entry(digest).or_default().clone().drop_guard()),
            }
        };
        tokio::time::timeout(WARM_UP_TIMEOUT, warmed.cancelled()).await.ok();
        None
    }
}
