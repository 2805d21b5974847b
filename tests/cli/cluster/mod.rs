//! Fault injection and worker processes. Each test ends by comparing its job with a fault-free baseline and checking
//! the invariants.

mod artifacts;
mod brokers;
mod chaos;
mod extensions;
mod job_fixture;
mod leases;
pub mod processes;
mod programs;
mod scoring;
mod workers;

pub use processes::start_tls_redis;
