//! Detects that a command needed the network, and finds the host's Unix sockets.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

/// Without these, Cargo fails although its cache suffices, and npm connects on every run.
pub const OFFLINE_VARIABLES: [(&str, &str); 2] =
    [("CARGO_NET_OFFLINE", "true"), ("npm_config_update_notifier", "false")];

static CONNECTION_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "(?i-u)unreachable|resolve|name resolution|refused|connect|ENETUNREACH|ENOTFOUND|EAI_AGAIN";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether a command that wrote `streams` failed after a connection `is_blocked`, or because it ran in offline mode.
pub fn needs_network(is_success: bool, streams: [&str; 2], is_blocked: bool) -> bool {
    // A pipe into `tail`, or a later command, hides the exit code of the one that failed.
    let has_failed = || !is_success || streams.iter().any(|stream| CONNECTION_ERROR.is_match(stream));
    let is_offline_error = streams.iter().any(|stream| stream.contains("--offline") && stream.contains("error: "));
    (is_blocked && has_failed()) || is_offline_error
}

/// Whether `counters`, the `/proc/net/snmp` of a network namespace, shows a packet that had no route or no listener.
pub fn has_failed_connection(mut counters: &File) -> bool {
    let mut text = String::new();
    // Advice is optional, so a read error counts as no failure.
    let _ = counters.rewind().and_then(|()| counters.read_to_string(&mut text));
    // A line of names precedes each line of values.
    let mut pairs = text
        .lines()
        .zip(text.lines().skip(1))
        .step_by(2)
        .flat_map(|(names, values)| names.split(' ').zip(values.split(' ')));
    pairs.any(|(name, value)| matches!(name, "OutNoRoutes" | "AttemptFails" | "NoPorts") && value != "0")
}

/// The Unix sockets that are bound in this network namespace, and those that are usually mounted into a container.
pub fn list_host_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mut paths: Vec<_> =
        table.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..]))).collect();
    for directory in ["/run", "/run/podman", "/run/containerd", "/run/host-services"] {
        paths.extend(Path::new(directory).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
    }
    for value in ["SSH_AUTH_SOCK", "DOCKER_HOST"].into_iter().flat_map(std::env::var) {
        paths.push(value.trim_start_matches("unix://").into());
    }
    paths.retain(|path| path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket()));
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Kernels before Landlock ABI 9 rely on this list, and the integration tests cannot select an older ABI.
    #[test]
    fn a_bound_socket_is_listed_until_it_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().canonicalize().unwrap().join("agent 1.sock");
        let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        assert!(list_host_sockets().contains(&path));
        fs::remove_file(&path).unwrap();
        assert!(!list_host_sockets().contains(&path));
    }
}
