//! Where the system cannot enforce a rule, the job pauses until the user consents.

use super::fixture::*;

/// A fixture in which the system calls that `injection` names fail.
fn build_fixture(injection: &'static str) -> SandboxFixture {
    let mut fixture = SandboxFixture::new(HOSTS[0]);
    fixture.launcher = vec!["strace", "-f", "-o", "/dev/null", "-e", injection];
    fixture.write_home_file(".ssh/id_ed25519", DECOY);
    fixture
}

/// Returns the result of a command that reads the decoy, which must not run before the user consents.
#[track_caller]
fn run_with_consent(fixture: &SandboxFixture, expected_cause: &str) -> String {
    let calls = build_shell_calls(&["touch ran; cat ~/.ssh/id_ed25519"]);
    let paused = fixture.run_forkcast("run p.dot --logs-root job", calls.clone());
    paused.assert_exit_code(3).assert_output_contains(&[
        expected_cause,
        "could use the network",
        "`allow_unsandboxed = true`",
    ]);
    assert!(!fixture.project.get_path("ran").exists());
    fixture.project.append_file("forkcast.toml", "[sandbox]\nallow_unsandboxed = true\n");
    let result = fixture.call_tools("resume job", calls).remove(0);
    assert!(fixture.project.get_path("ran").exists());
    result
}

#[test]
fn landlock_alone_needs_consent_and_then_still_hides_the_home_directory() {
    let fixture = build_fixture("inject=unshare,seccomp:error=EPERM");
    assert_refused(&[run_with_consent(&fixture, "neither user namespaces nor seccomp")]);
}

#[test]
fn a_kernel_without_landlock_needs_consent() {
    let fixture = build_fixture("inject=landlock_create_ruleset:error=ENOSYS");
    assert_eq!(run_with_consent(&fixture, "has no sandbox"), format!("{DECOY}\n{SUCCESS_SUFFIX}"));
}
