//! Servers that respond but are unsupported are rejected immediately.

use std::{
    process::{Child, Command, Stdio},
    time::Duration,
};

use forkcast_broker::{BrokerError, open_connection, streams::check_server};
use forkcast_core::ErrorCode;

struct RedisProcess(Child);

impl Drop for RedisProcess {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

async fn start_and_check_server(arguments: &[&str]) -> Result<(), BrokerError> {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let mut command = Command::new("redis-server");
    command.args(["--port", "0", "--unixsocket"]).arg(&socket).args(arguments);
    let mut server = RedisProcess(command.current_dir(&directory).stdout(Stdio::null()).spawn().unwrap());
    let url = format!("redis+unix://{}", socket.display());
    while open_connection(&url).await.is_err_and(|error| !error.is_authentication_error()) {
        assert!(server.0.try_wait().unwrap().is_none(), "redis-server {arguments:?} has exited");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    check_server(&url).await
}

#[tokio::test]
async fn old_server_is_rejected_and_restricted_acl_user_is_accepted() {
    let error = start_and_check_server(&["--rename-command", "LMPOP", "NOT-YET-THERE"]).await.unwrap_err();
    assert!(error.to_string().contains("older than Redis 7"), "{error}");
    assert_eq!(error.error_code(), "broker_unsupported");
    start_and_check_server(&["--user", "default", "on", "nopass", "~*", "+@stream", "+@connection"]).await.unwrap();
}

#[tokio::test]
async fn error_codes_distinguish_the_url_the_connection_and_the_password() {
    assert_eq!(check_server("not a URL").await.unwrap_err().error_code(), "invalid_broker_url");
    let directory = tempfile::tempdir().unwrap();
    let url = format!("redis+unix://{}/missing", directory.path().display());
    assert_eq!(check_server(&url).await.unwrap_err().error_code(), "broker_unavailable");
    let error = start_and_check_server(&["--requirepass", "secret"]).await.unwrap_err();
    assert_eq!(error.error_code(), "broker_access_denied");
}
