//! Builds a provider's HTTP client: timeouts, TLS roots, proxy use and default headers.

use std::{fs, net::IpAddr, time::Duration};

use reqwest::{Certificate, Client, Url};

use crate::{provider::ProviderConfig, setup_error::ProviderSettingError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Many servers close a connection after 5 s idle, and a request sent at that moment fails.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) fn build_http_client(
    provider: &ProviderConfig,
    max_idle_connections: usize,
) -> Result<Client, ProviderSettingError> {
    let mut builder = Client::builder()
        .user_agent(concat!("forkcast/", env!("CARGO_PKG_VERSION")))
        .default_headers(provider.headers.clone())
        // HTTP/2 would multiplex all calls on one connection, where all but about 100 would queue, and the queueing
        // would be measured as latency.
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .pool_max_idle_per_host(max_idle_connections)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(provider.idle_timeout);
    if provider.base_url.scheme() == "http" {
        // Loading the system's certificates would be most of a short run's time.
        builder = builder.tls_certs_only([]);
    } else if let Some(file) = &provider.ca_bundle_path {
        builder = builder.tls_certs_only(load_ca_certificates(file)?);
    }
    if is_loopback_url(provider.base_url.as_str()) {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| {
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        ProviderSettingError::TlsSetup { cause }
    })
}

/// Whether `url` points at this machine. Such a request must bypass proxies, which would see its API key and resolve
/// the address to themselves.
pub fn is_loopback_url(url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return false };
    let host = url.host_str().unwrap_or("").trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}

/// Loads the PEM bundle in `file` explicitly, because the macOS verifier ignores `SSL_CERT_FILE`.
fn load_ca_certificates(file: &str) -> Result<Vec<Certificate>, ProviderSettingError> {
    let pem = fs::read(file)
        .map_err(|error| ProviderSettingError::UnreadableCaBundle { path: file.into(), cause: error.into() })?;
    (Certificate::from_pem_bundle(&pem).ok())
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| ProviderSettingError::EmptyCaBundle { path: file.into() })
}
