//! A verdict depends only on the twins.

mod caveats;
mod identical_twins;
mod infrastructure;
mod inputs;
mod machine_faults;
mod protect;
mod provider_faults;
mod readers;
mod stale_inputs;
