//! Baselines for the benchmarks: the same model calls and file syncs, without the engine.

use std::{fs::File, io::Write, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::Result;
use clap::Parser;
use reqwest::Client;
use serde_json::json;

#[derive(Parser)]
enum BaselineCommand {
    /// One small call, then an append and a sync, `count` times in a row
    Steps { url: String, count: usize, log: PathBuf },
    /// `twins` tasks at once, each making `calls` calls with a 40-message history
    Forks { url: String, twins: usize, calls: usize },
    /// Runs a command, and writes its wall seconds, CPU seconds and peak MiB to `usage`
    Measure {
        usage: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
        command: Vec<String>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let client = || Client::builder().tls_certs_only([]).build();
    match BaselineCommand::parse() {
        BaselineCommand::Steps { url, count, log } => {
            let (client, mut log, body) = (client()?, File::create(log)?, build_request_body(1, 20));
            for _ in 0..count {
                log.write_all(&send_request(&client, &url, &body).await?)?;
                log.sync_data()?;
            }
        }
        BaselineCommand::Forks { url, twins, calls } => {
            let (client, body) = (client()?, build_request_body(40, 400));
            let twin = async |_| {
                for _ in 0..calls {
                    send_request(&client, &url, &body).await?;
                }
                anyhow::Ok(())
            };
            futures::future::try_join_all((0..twins).map(twin)).await?;
        }
        BaselineCommand::Measure { usage, command } => return measure_command(usage, &command),
    }
    Ok(ExitCode::SUCCESS)
}

fn build_request_body(message_count: usize, message_bytes: usize) -> String {
    let message =
        |from_end: usize| json!({"role": (["user", "assistant"][from_end % 2]), "content": "x".repeat(message_bytes)});
    json!({"model": "small", "stream": true, "messages": (0..message_count).rev().map(message).collect::<Vec<_>>()})
        .to_string()
}

async fn send_request(client: &Client, url: &str, body: &str) -> Result<Vec<u8>> {
    let request = client.post(format!("{url}/chat/completions")).header("content-type", "application/json");
    Ok(request.body(body.to_owned()).send().await?.error_for_status()?.bytes().await?.into())
}

fn measure_command(usage_file: PathBuf, command: &[String]) -> Result<ExitCode> {
    let start_time = Instant::now();
    let status = std::process::Command::new(&command[0]).args(&command[1..]).status()?;
    let wall_seconds = start_time.elapsed().as_secs_f64();
    // SAFETY: all zeroes is a valid `rusage`, and `getrusage` only fills it in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let cpu_seconds: f64 =
        [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum();
    std::fs::write(usage_file, format!("{wall_seconds} {cpu_seconds} {}", usage.ru_maxrss as f64 / 1024.0))?;
    Ok(ExitCode::from(status.code().unwrap_or(255) as u8))
}
