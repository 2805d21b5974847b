//! Determines whether the bot or the simulators exhausted a run's cap, which covers both.

use forkcast_core::Caps;
use forkcast_journal::Spend;
use forkcast_services::ResourceUsage;

/// What a conversation had used when it reached one of its caps.
pub(super) struct CapUsage {
    pub caps: Caps,
    pub bot: ResourceUsage,
    /// The bot, the simulated user and the tool simulator together.
    pub total: ResourceUsage,
    /// Whether the call that exceeded the cap was a simulator's.
    pub is_simulator_call: bool,
}

impl CapUsage {
    /// True if the bot used more than half of a cap, or if its own call did not fit and it used at least as much of
    /// every capped quantity as the simulators did.
    pub fn is_caused_by_bot(&self) -> bool {
        let Caps { turns, tokens, cost_usd, time } = self.caps;
        let limits = [turns, tokens, cost_usd.map(Spend::to_nano_usd), time.map(|time| time.as_millis() as u64)];
        let bot_amounts = get_amounts(self.bot);
        let total_amounts = get_amounts(self.total);
        let mut is_main_user = !self.is_simulator_call;
        for (index, limit) in limits.into_iter().enumerate() {
            let Some(limit) = limit else { continue };
            let doubled_amount = bot_amounts[index].saturating_mul(2);
            if doubled_amount > limit {
                return true;
            }
            is_main_user &= doubled_amount >= total_amounts[index];
        }
        is_main_user
    }
}

/// Turns, tokens, nanodollars and milliseconds.
fn get_amounts(ResourceUsage { spend, time }: ResourceUsage) -> [u64; 4] {
    [spend.turns, spend.get_total_tokens(), spend.nano_usd, time.as_millis() as u64]
}
