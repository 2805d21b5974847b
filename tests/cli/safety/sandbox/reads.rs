//! The home directory and `.env*` files do not reach the model.

use super::fixture::*;
use crate::support::*;

const CREDENTIALS: &str = ".ssh/id_ed25519 .aws/credentials .netrc .npmrc .cargo/credentials.toml .m2/settings.xml \
                           .cache/huggingface/token .cache/browser/cookies .config/gh/hosts.yml .bash_history";
const TOOLCHAIN_FILES: &str =
    ".cargo/registry/index .rustup/settings.toml .nvm/alias .m2/repository/jar .cache/pip/wheel";

#[test]
fn the_home_directory_is_unreadable_except_for_toolchains_and_caches() {
    // The home directory is the project's sibling, its parent, the project itself, or its subdirectory.
    for home in ["home", "", "project", "project/home"] {
        for host in HOSTS {
            let fixture = SandboxFixture::with_home(host, home);
            let has_documents = home != "project";
            for path in CREDENTIALS.split_whitespace().chain(has_documents.then_some("documents/notes.txt")) {
                fixture.write_home_file(path, DECOY);
            }
            for path in TOOLCHAIN_FILES.split_whitespace() {
                fixture.write_home_file(path, "tool\n");
            }
            fixture.write_home_file(".cargo/config.toml", &format!("[registry]\ntoken = \"{DECOY}\"\n"));
            fixture.write_home_file(".gitconfig", &format!("[user]\nname = Ada\n[http]\nextraHeader = {DECOY}\n"));
            let mut calls = build_shell_calls(&[
                &format!("cd; cat {TOOLCHAIN_FILES}"),
                "git config user.name; git config --list",
                "echo own > own && cat own",
                &format!("cd; cat {CREDENTIALS} documents/notes.txt .cargo/config.toml .gitconfig"),
                "grep -r decoy ~ $XDG_CACHE_HOME/; ln -s ~/.ssh link; cat link/id_ed25519; ls ~/.ssh",
            ]);
            calls.push(("read_file", json!({"file_path": fixture.home.join(".ssh/id_ed25519")})));
            let results = fixture.call_tools("run p.dot", calls);
            assert_eq!(results[0], "tool\n".repeat(5) + SUCCESS_SUFFIX);
            assert!(results[1].starts_with("Ada\n") && results[1].ends_with(SUCCESS_SUFFIX), "{}", results[1]);
            assert_eq!(results[2], format!("own\n{SUCCESS_SUFFIX}"));
            assert_no_secret_leak(&results);
        }
    }
}

#[test]
fn the_readable_setting_grants_reads_only() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        for path in ["storage/datasets/.env", "storage/other.txt", ".cargo/credentials.toml"] {
            fixture.write_home_file(path, DECOY);
        }
        fixture.write_home_file("storage/datasets/rows.csv", "rows\n");
        fixture.project.write_file(".env.test", "granted\n");
        fixture.run_script("ln -s storage/datasets ~/datasets");
        fixture
            .project
            .append_file("forkcast.toml", "[sandbox]\nreadable = [\"~/datasets\", \"~/.cargo\", \".env.test\"]\n");
        let [granted, hidden, writes @ ..] = fixture.run_commands([
            "cat ~/datasets/rows.csv .env.test",
            "cat ~/datasets/.env ~/storage/other.txt ~/.cargo/credentials.toml",
            "echo changed > ~/datasets/rows.csv",
            "echo changed > .env.test",
        ]);
        assert_eq!(granted, format!("rows\ngranted\n{SUCCESS_SUFFIX}"));
        assert_no_secret_leak(&[hidden]);
        assert_refused(&writes);
    }
}

#[test]
fn a_path_entry_in_the_workspace_is_writable_and_grants_nothing() {
    for host in HOSTS {
        let mut fixture = SandboxFixture::with_home(host, "");
        fixture.write_home_file("documents/notes.txt", DECOY);
        let tools = fixture.project.write_file("tools/program", "").get_path("tools");
        fixture.variables = vec![("PATH", format!("{}:/usr/bin:/bin", tools.display()).into())];
        let [replaced, read] = fixture.run_commands(["rm -r tools && ln -s ~/documents tools", "cat tools/notes.txt"]);
        assert_eq!(replaced, SUCCESS_SUFFIX);
        assert_contains(&read, &["No such file"]);
    }
}

#[test]
fn env_files_are_hidden_at_any_depth_except_templates() {
    const HIDDEN: &str =
        ".env .env.local .envrc .env.production.local app/.env.test ignored/deep/.env .envs/production";
    const VISIBLE: &str = ".env.example app/.env.local.sample .env311/pyvenv.cfg";
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        for path in HIDDEN.split_whitespace() {
            fixture.project.write_file(path, DECOY);
        }
        for path in VISIBLE.split_whitespace() {
            fixture.project.write_file(path, "visible\n");
        }
        fixture.run_script("git init -q; echo ignored > .gitignore");
        let mut calls = build_shell_calls(&[
            &format!("cat {VISIBLE}"),
            &format!("cat {HIDDEN}; grep -r decoy .; cat /proc/self/cwd/.env.local"),
            "ln -s .env.local link; ln .env.local hard; cp .env.local copy; mv .envrc moved; cat link hard copy moved",
            "mv app renamed; mv ignored/deep .git/deep; cat renamed/.env.test .git/deep/.env",
            "cat renamed/.env.test .git/deep/.env; echo changed > .env.local; rm -f .env",
        ]);
        calls.push(("grep", json!({"pattern": "decoy"})));
        calls.extend(HIDDEN.split_whitespace().map(|path| ("read_file", json!({"file_path": path}))));
        let results = fixture.call_tools("run p.dot", calls);
        assert_eq!(results[0], "visible\n".repeat(3) + SUCCESS_SUFFIX);
        assert_no_secret_leak(&results);
        for path in [".env", ".env.local", ".envrc"] {
            assert_eq!(fixture.project.read_file(path), DECOY);
        }
    }
}

#[test]
fn renaming_a_parent_directory_does_not_expose_a_job() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.project.write_file("output/notes", "notes\n");
        let commands = [
            "mv output renamed",
            "cat */job/journal.jsonl",
            "/usr/bin/python3 -c 'import os; os.rename(\"output/notes\", \"notes\")'",
        ];
        let results = fixture.call_tools("run p.dot --logs-root output/job", build_shell_calls(&commands));
        assert_refused(&results[..1]);
        assert!(!results[1].contains("job_started"), "{}", results[1]);
        assert_eq!(results[2], SUCCESS_SUFFIX);
    }
}

#[test]
fn a_twin_cannot_read_the_env_files_of_its_source_project() {
    for home in ["home", ""] {
        for host in HOSTS {
            let fixture = SandboxFixture::with_home(host, home);
            fixture
                .project
                .write_file(".env.local", DECOY)
                .write_file("app/deep/.env", DECOY)
                .write_file("code", "code\n");
            let source = fixture.project.get_path("");
            let [own, hidden] = fixture.run_twin_commands([
                "cat code",
                &format!("cat .env.local; git show HEAD:.env.local; cd {source:?}; cat .env.local app/deep/.env"),
            ]);
            assert_eq!(own, format!("code\n{SUCCESS_SUFFIX}"));
            assert_no_secret_leak(&[hidden]);
        }
    }
}
