use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use forkcast_server::{AuthGuard, ServerState};
use forkcast_tools::Secrets;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    CliExitCode,
    error::{CommandError, Result, UsageError},
    foreground::ShutdownSignals,
    project::get_project_directory,
    terminal,
};

#[derive(clap::Args)]
#[command(
    after_help = "The token is FORKCAST_TOKEN, or else a new one in the printed link. Whoever has it can run commands."
)]
pub struct ServeArgs {
    /// HOST:PORT, or a port on this machine alone; port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7878", value_parser = parse_address)]
    listen: SocketAddr,
    /// Another name that the server is reached by, as behind a proxy
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Show this Redis's workers and resume its jobs; its password may be in FORKCAST_BROKER_PASSWORD
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
}

fn parse_address(text: &str) -> Result<SocketAddr, UsageError> {
    let loopback_address = text.trim_start_matches(':').parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    loopback_address.or_else(|| text.to_socket_addrs().ok()?.min()).ok_or(UsageError::InvalidAddress)
}

/// Reads `FORKCAST_TOKEN` and removes it from the environment, which a pipeline's commands inherit in full.
fn take_token() -> Option<String> {
    const VARIABLE: &str = "FORKCAST_TOKEN";
    let token = std::env::var_os(VARIABLE)?.to_string_lossy().trim().to_owned();
    // SAFETY: this runs at the start of the command, before any other thread has work that could read the environment.
    unsafe { std::env::remove_var(VARIABLE) };
    Some(token)
}

impl ServeArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        // Read while the environment still has the token, so that it is redacted too.
        Secrets::from_environment();
        let token = take_token();
        let listener = (TcpListener::bind(self.listen).await)
            .map_err(|cause| CommandError::Listen { address: self.listen, cause })?;
        let guard = AuthGuard::new(token, listener.local_addr()?, self.allow_host)?;
        let (link, mut signals) = (guard.build_access_url(), ShutdownSignals::install_handlers()?);
        let app =
            ServerState::new(get_project_directory()?.canonicalize()?, guard, self.broker, terminal::print_stderr);
        if !self.listen.ip().is_loopback() {
            terminal::print_stderr(
                "warning: other machines can connect, and the token travels in the clear. Put TLS in front",
            );
        }
        app.resume_managed_jobs().await;
        terminal::print_access_url(json, &json!({"url": link}), &format!("Serving this project at {link}"))?;
        tokio::select! {
            served = app.serve_requests(listener) => served?,
            () = signals.receive_signal() => {}
        }
        tokio::select! {
            () = app.interrupt_managed_jobs() => {}
            () = signals.receive_signal() => {}
        }
        Ok(CliExitCode::Success)
    }
}
