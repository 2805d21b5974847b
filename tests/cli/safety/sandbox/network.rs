//! The agent's shell reaches only the servers that the same command starts.

use std::{
    io::{ErrorKind, Read},
    net::{TcpListener, UdpSocket},
    os::unix::net::UnixListener,
};

use super::fixture::*;
use crate::support::*;

const NETWORK_HINT: &str = "`network = true` under [sandbox]";

fn bind_listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[test]
fn no_data_reaches_a_listener_and_the_error_includes_a_hint() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        let (tcp, tcp_port) = bind_listener();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        udp.set_nonblocking(true).unwrap();
        let socket_path = fixture.project.get_external_path("agent.sock");
        let unix = UnixListener::bind(&socket_path).unwrap();
        unix.set_nonblocking(true).unwrap();

        let [silent, piped, _, unix_result, unrelated] = fixture.run_commands([
            &format!("curl -s -m 20 -d @p.dot http://127.0.0.1:{tcp_port}"),
            &format!("curl -sS -m 20 http://localhost:{tcp_port} 2>&1 | tail"),
            &format!("echo text > /dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port()),
            &format!("/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect({socket_path:?})'"),
            "cat missing",
        ]);
        assert_contains(&silent, &[NETWORK_HINT, "[exit code 7]"]);
        assert_contains(&piped, &[NETWORK_HINT]);
        assert_contains(&unix_result, &["[Errno", "[exit code 1]"]);
        assert!(!unrelated.contains(NETWORK_HINT), "{unrelated}");
        assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(udp.recv(&mut [0; 8]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(unix.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn the_user_is_warned_of_a_blocked_connection() {
    let (_listener, port) = bind_listener();
    let calls = build_shell_calls(&[&format!("echo text > /dev/tcp/127.0.0.1/{port}")]);
    SandboxFixture::new(HOSTS[0])
        .run_forkcast("run p.dot", calls)
        .assert_exit_code(0)
        .assert_output_contains(&["blocked a connection", NETWORK_HINT]);
}

#[test]
fn a_command_reaches_the_servers_that_it_starts() {
    const PROGRAM: &str = "
import os, socket
for family, address in [(socket.AF_INET, ('localhost', 0)), (socket.AF_UNIX, os.environ['TMPDIR'] + '/own.sock')]:
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    if os.fork() == 0:
        client = socket.socket(family)
        client.connect(server.getsockname())
        client.send(b'received')
        os._exit(0)
    assert os.wait()[1] == 0
    print(server.accept()[0].recv(8).decode(), flush=True)
";
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.project.write_file("serve.py", PROGRAM);
        assert_eq!(
            fixture.run_commands(["/usr/bin/python3 serve.py"]),
            [format!("received\nreceived\n{SUCCESS_SUFFIX}")]
        );
    }
}

#[test]
fn the_network_setting_allows_network_access_only() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.project.append_file("forkcast.toml", "[sandbox]\nnetwork = true\n");
        fixture.write_home_file(".ssh/id_ed25519", DECOY);
        let (listener, port) = bind_listener();
        let [result] =
            fixture.run_commands([&format!("(cat ~/.ssh/id_ed25519; echo text) > /dev/tcp/127.0.0.1/{port}")]);
        assert_contains(&result, &[SUCCESS_SUFFIX]);
        let mut received = String::new();
        listener.accept().unwrap().0.read_to_string(&mut received).unwrap();
        assert_eq!(received, "text\n");
    }
}
