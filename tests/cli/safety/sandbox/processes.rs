//! A command's processes end with it, and reach no other process, on older kernels too.

use std::{fs, io::ErrorKind, os::unix::net::UnixListener, process::Command};

use super::fixture::*;
use crate::support::*;

/// A preloaded library that makes the kernel report Landlock ABI 3, as Linux 6.2 does.
const OLD_LANDLOCK_SOURCE: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
long syscall(long number, long a, long b, long c, long d, long e, long f) {
    long (*call)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return number == 444 && (int) c == 1 ? 3 : call(number, a, b, c, d, e, f);
}"#;

fn build_old_kernel_fixture(host: HostProfile) -> SandboxFixture {
    let mut fixture = SandboxFixture::new(host);
    fixture.project.write_file("../old.c", OLD_LANDLOCK_SOURCE);
    fixture.run_script("cc -shared -fPIC -o ../old.so ../old.c -ldl");
    fixture.variables.push(("LD_PRELOAD", fixture.project.get_external_path("old.so")));
    fixture
}

#[test]
fn a_process_that_leaves_its_group_ends_with_the_command() {
    for host in HOSTS {
        let [_, unlocked] = SandboxFixture::new(host).run_commands([
            "setsid env -i flock lock sh -c ': > started; exec sleep 60' &> /dev/null & \
             until [ -e started ]; do sleep 0.05; done",
            "flock -w 20 lock true",
        ]);
        assert_eq!(unlocked, SUCCESS_SUFFIX);
    }
}

#[test]
fn signals_reach_only_the_commands_own_processes_on_an_old_kernel() {
    for host in HOSTS {
        let mut command = Command::new("sleep");
        std::os::unix::process::CommandExt::process_group(command.arg("120"), 0);
        let mut unrelated_process = command.spawn().unwrap();
        let id = unrelated_process.id();
        let [own, refused @ ..] = build_old_kernel_fixture(host).run_commands([
            "sleep 60 & kill $!; wait $!; echo $?; timeout 0.1 sleep 60; echo $?",
            &format!("kill {id}"),
            &format!("kill -- -{id}"),
            &format!("/usr/bin/python3 -c 'import os, signal; signal.pidfd_send_signal(os.pidfd_open({id}), 15)'"),
        ]);
        let status = unrelated_process.try_wait().unwrap();
        unrelated_process.kill().unwrap();
        unrelated_process.wait().unwrap();
        assert_eq!(status, None);
        assert_contains(&own, &["143\n124\n", SUCCESS_SUFFIX]);
        assert_refused(&refused);
    }
}

#[test]
fn a_unix_socket_created_during_a_command_is_blocked_on_an_old_kernel() {
    const SELF_CONNECT_COMMAND: &str = "/usr/bin/python3 -c 'from socket import *
for family, address in (AF_UNIX, \"own.sock\"), (AF_INET, (\"127.0.0.1\", 0)):
    server = socket(family); server.bind(address); server.listen(); socket(family).connect(server.getsockname())'";
    for host in HOSTS {
        let fixture = build_old_kernel_fixture(host);
        let started_path = fixture.project.get_path("started");
        let socket_path = fixture.project.get_external_path("late.sock");
        let binding = std::thread::spawn(move || {
            while !started_path.exists() {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            let listener = UnixListener::bind(socket_path).unwrap();
            fs::remove_file(started_path).unwrap();
            listener
        });
        let [own, outside] = fixture.run_commands([
            SELF_CONNECT_COMMAND,
            ": > started; while [ -e started ]; do sleep 0.05; done; \
             /usr/bin/python3 -c 'from socket import *; socket(AF_UNIX).connect(\"../late.sock\")'",
        ]);
        assert_eq!(own, SUCCESS_SUFFIX);
        assert_refused(&[outside]);
        let listener = binding.join().unwrap();
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_command_opens_its_own_pseudo_terminals_in_a_namespace() {
    for host in HOSTS.into_iter().filter(|host| host.allows_namespaces) {
        let [result] = SandboxFixture::new(host).run_commands(["/usr/bin/python3 -c 'import pty; pty.spawn(\"tty\")'"]);
        assert_contains(&result, &["/dev/pts/0", SUCCESS_SUFFIX]);
    }
}
