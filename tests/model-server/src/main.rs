//! The model server for benchmarks.

use std::{io, time::Duration};

use clap::Parser;
use forkcast_model_server::BenchmarkServer;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Answers every model call with a different text. Prints its base URL; GET /stats gives its counts.
#[derive(Parser)]
struct Arguments {
    /// 0 is any free port.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// How long each answer takes.
    #[arg(long, default_value_t = 0)]
    delay_ms: u64,
    /// The length of each answer.
    #[arg(long, default_value_t = 400)]
    reply_bytes: usize,
}

fn main() -> io::Result<()> {
    let Arguments { port, delay_ms, reply_bytes } = Arguments::parse();
    let file_limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit }) {
        eprintln!("cannot raise the limit on open files ({error}): use `ulimit -n` for thousands of clients");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!(
        "{}",
        BenchmarkServer { delay: Duration::from_millis(delay_ms), reply_bytes }.serve_requests(&runtime, port)?
    );
    runtime.block_on(std::future::pending())
}
