//! Test suites still run in the sandbox when the project is inside the home directory.

use std::path::PathBuf;

use super::fixture::*;
use crate::support::*;

#[test]
fn cargo_test_passes_with_a_private_target_directory() {
    for host in HOSTS {
        let mut fixture = SandboxFixture::with_home(host, "");
        let rustup_home =
            std::env::var_os("RUSTUP_HOME").map_or(std::env::home_dir().unwrap().join(".rustup"), PathBuf::from);
        let shared_target = fixture.project.get_external_path("shared-target");
        fixture.variables = vec![("RUSTUP_HOME", rustup_home), ("CARGO_TARGET_DIR", shared_target.clone())];
        fixture.write_home_file(".cargo/credentials.toml", DECOY);
        fixture.write_home_file(".cargo/config.toml", "[env]\nFROM_CONFIG = \"yes\"\n");
        fixture.project.write_file("Cargo.toml", "[package]\nname = \"sample\"\nedition = \"2024\"\n");
        fixture
            .project
            .write_file("src/main.rs", "#[test] fn reads_config() { assert_eq!(env!(\"FROM_CONFIG\"), \"yes\") }");
        let [tested, missing] =
            fixture.run_commands(["cargo test", "printf '[dependencies]\\nitoa = \"1\"' >> Cargo.toml; cargo test"]);
        assert_contains(&tested, &["1 passed", SUCCESS_SUFFIX]);
        assert_contains(&missing, &["`network = true`", "[exit code 101]"]);
        assert!(!shared_target.exists());
    }
}

#[test]
fn pytest_passes_in_a_virtual_environment() {
    for host in HOSTS {
        let fixture = SandboxFixture::with_home(host, "");
        fixture
            .project
            .write_file(".env", DECOY)
            .write_file("test_sample.py", "def test_write(tmp_path):\n    (tmp_path / 'a').touch()\n");
        fixture.run_script("/usr/bin/python3 -m venv --system-site-packages --without-pip .venv");
        let [result] = fixture.run_commands([". .venv/bin/activate && python -m pytest -q"]);
        assert_contains(&result, &["1 passed", SUCCESS_SUFFIX]);
    }
}

#[test]
fn npm_test_passes_in_a_twin_with_the_packages_of_its_source_project() {
    const TEST: &str = "
require('node:test')('serves', async () => {
  const server = require('node:http').createServer((_, response) => response.end(require('greeting')));
  await new Promise(resolve => server.listen(0, '127.0.0.1', resolve));
  const response = await fetch(`http://127.0.0.1:${server.address().port}`).finally(() => server.close());
  require('node:assert').equal(await response.text(), 'hello');
});";
    for host in HOSTS {
        let fixture = SandboxFixture::with_home(host, "");
        fixture.write_home_file(".npmrc", &format!("//localhost/:_authToken={DECOY}\n"));
        fixture.project.write_file("package.json", r#"{"scripts": {"test": "node --test --test-reporter=tap"}}"#);
        fixture.project.write_file("sample.test.js", TEST).write_file(".gitignore", "node_modules\n");
        fixture.project.write_file("node_modules/greeting/index.js", "module.exports = 'hello'");
        let [result] = fixture.run_twin_commands(["npm test"]);
        assert_contains(&result, &["# pass 1", SUCCESS_SUFFIX]);
    }
}

#[test]
fn libraries_and_version_files_in_the_home_directory_are_readable_without_their_credentials() {
    for host in HOSTS {
        let mut fixture = SandboxFixture::with_home(host, "");
        fixture.variables = vec![("PYTHONPATH", fixture.home.join("libraries"))];
        fixture.write_home_file("libraries/greeting.py", "print('hello')");
        fixture.write_home_file(".python-version", "3.14\n");
        for path in ["libraries/.env", "miniconda3/.condarc", ".npm-global/etc/npmrc"] {
            fixture.write_home_file(path, &format!("token={DECOY}\n"));
        }
        let [readable, hidden] = fixture.run_commands([
            "/usr/bin/python3 -c 'import greeting' && cat ~/.python-version",
            "cat ~/libraries/.env ~/miniconda3/.condarc ~/.npm-global/etc/npmrc",
        ]);
        assert_eq!(readable, format!("hello\n3.14\n{SUCCESS_SUFFIX}"));
        assert_no_secret_leak(&[hidden]);
    }
}
