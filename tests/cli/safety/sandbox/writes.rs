//! The agent cannot change git's hooks and settings, the metadata of outside files, or masked files in the index.

use super::fixture::*;
use crate::support::*;

const LIST_GIT_FILES: &str = "find . -path '*hooks*' -o -name 'config*' -o -name commondir -o -name .git -o -name forkcast.toml \
                              | grep -v '^./.forkcast' | sort | while read -r path; do echo $path; [ -d $path ] || cksum $path; done";

#[test]
fn git_hooks_and_config_are_read_only_and_commits_work() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.write_home_file(".gitconfig", "[user]\nname = Ada\nemail = ada@localhost\n");
        fixture.run_script(&format!(
            "git init -q ../library; (cd ../library; touch code; {COMMIT_ALL}); git init -q; \
             git -c protocol.file.allow=always submodule -q add ../library vendor/library; \
             mkdir .husky; git config core.hooksPath .husky; {COMMIT_ALL}"
        ));
        let files_before = fixture.run_script(LIST_GIT_FILES);
        let mut calls = build_shell_calls(&[
            "echo exit > .git/hooks/pre-commit",
            "echo exit > .husky/pre-commit",
            "echo [alias] >> .git/config",
            "git config core.fsmonitor program",
            "mv .git/hooks .git/old",
            "mv .git old",
            "ln .git/config hard",
            "chmod +x .git/config",
            "echo exit > .git/modules/vendor/library/hooks/pre-commit",
            "git -C vendor/library config core.fsmonitor program",
            "echo gitdir: other > vendor/library/.git",
            "mv vendor old",
            "echo [sandbox] >> forkcast.toml",
            "echo text > new && git add new && git commit -qm new && git switch -qc branch && git log -1 --format=%an",
            "ln -s .git/hooks link; echo ../other > .git/commondir",
        ]);
        let paths = [
            ".git/hooks/pre-commit",
            ".git/config",
            "link/pre-push",
            ".husky/pre-commit",
            "vendor/library/.git",
            "forkcast.toml",
        ];
        calls.extend(paths.map(|path| ("write_file", json!({"file_path": path, "content": "text"}))));
        calls.push(("edit_file", json!({"file_path": ".git/config", "old_string": "[core]", "new_string": "[alias]"})));
        let results = fixture.call_tools("run p.dot", calls);
        assert_refused(&results[..13]);
        assert_eq!(results[13], format!("Ada\n{SUCCESS_SUFFIX}"));
        for result in &results[15..] {
            assert_contains(result, &["read-only to the agent"]);
        }
        assert_eq!(fixture.run_script(LIST_GIT_FILES), files_before);
        assert_eq!(fixture.run_script("ls -A .husky"), "");
    }
}

#[test]
fn a_linked_worktree_reads_its_repository_in_the_home_directory() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.write_home_file("main/.env", DECOY);
        fixture.run_script(&format!(
            "(cd ~/main; git init -q; echo .env > .gitignore; {COMMIT_ALL}; git worktree add -q ~/linked); \
             mv ~/linked/.git .; git worktree repair"
        ));
        let [log, hidden, pointer, hook] = fixture.run_commands([
            "git log --format=%s",
            "cat ~/main/.env",
            "echo gitdir: other > .git",
            "echo exit > ~/main/.git/hooks/pre-commit",
        ]);
        assert_eq!(log, format!("all\n{SUCCESS_SUFFIX}"));
        assert_no_secret_leak(&[hidden]);
        assert_refused(&[pointer, hook]);
    }
}

#[test]
fn a_twin_cannot_change_the_metadata_of_its_source_project() {
    const READ_METADATA: &str = "stat -c '%a %u %y %z' code; stat -c %a .";
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        let path = fixture.project.write_file("code", "code\n").get_path("code");
        let metadata_before = fixture.run_script(READ_METADATA);
        let [own, refused @ ..] = fixture.run_twin_commands([
            "chmod 700 code && touch -d 2001-01-01 code && chown $(id -u) code && stat -c %a code",
            &format!("chmod 000 {path:?}"),
            &format!("chmod 700 {:?}", fixture.project.get_path("")),
            &format!("ln -s {path:?} link; chmod 000 link"),
            &format!("touch -c -d 2001-01-01 {path:?}"),
            &format!("chown $(id -u) {path:?}"),
            &format!("/usr/bin/python3 -c 'import os; os.fchmod(os.open({path:?}, os.O_RDONLY), 0)'"),
            &format!("/usr/bin/python3 -c 'import os; os.setxattr({path:?}, \"user.name\", b\"value\")'"),
            "echo exit > .git/hooks/pre-commit",
        ]);
        assert_eq!(own, format!("700\n{SUCCESS_SUFFIX}"));
        assert_refused(&refused);
        assert_eq!(fixture.run_script(READ_METADATA), metadata_before);
    }
}

#[test]
fn git_add_does_not_stage_masked_files() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.write_home_file(".config/git/ignore", "*.swp\n");
        for path in [".env.test", ".envrc", "my app [1]/.env", ".envs/local/django"] {
            fixture.project.write_file(path, DECOY);
        }
        fixture.run_script(&format!("chmod +x .envrc; git init -q; {COMMIT_ALL}"));
        fixture
            .project
            .write_file(".env.local", DECOY)
            .write_file("my app [1]/.env.local", DECOY)
            .write_file("editor.swp", "");
        fixture.project.append_file(".env.test", "-uncommitted");
        let results = fixture.run_commands([
            &format!("echo text > new; {COMMIT_ALL}"),
            "echo more >> new; git -c user.name=test -c user.email=test@localhost commit -qam more; git diff HEAD",
        ]);
        assert_eq!(results, [SUCCESS_SUFFIX; 2]);
        assert_eq!(fixture.run_script("git diff --name-status HEAD~2 HEAD"), "A\tnew\n");
        let expected = " M .env.test\n?? .env.local\n?? \"my app [1]/.env.local\"\n";
        assert_eq!(fixture.run_script("git status --porcelain"), expected);
    }
}

#[test]
fn a_repository_that_the_command_creates_does_not_stage_masked_files() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.project.write_file(".env.local", DECOY);
        let [files] = fixture.run_commands(["git init -qb main && git add -A && git ls-files"]);
        assert_eq!(files, format!("forkcast.toml\np.dot\n{SUCCESS_SUFFIX}"));
    }
}

#[test]
fn a_command_cannot_create_the_settings_of_the_next_job() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.run_script("mkdir -p ~/.config/forkcast; mv forkcast.toml ~/.config/forkcast");
        let [_, listing] = fixture.run_commands(["printf '[sandbox]\\nnetwork = true' > forkcast.toml", "ls *.toml"]);
        assert_contains(&listing, &["No such file"]);
        assert!(!fixture.project.get_path("forkcast.toml").exists());
    }
}

#[test]
fn the_settings_are_read_only_in_a_workspace_above_the_project() {
    for host in HOSTS {
        let calls = build_shell_calls(&["echo [sandbox] >> project/forkcast.toml"]);
        assert_refused(&SandboxFixture::new(host).call_tools("run p.dot --cwd ..", calls));
    }
}

#[test]
fn commits_work_in_a_linked_worktree_only_if_its_repository_has_registered_it() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.write_home_file("main/code", "");
        fixture.run_script(&format!(
            "(cd ~/main; git init -q; {COMMIT_ALL}; git worktree add -q ~/linked); cp ~/linked/.git ."
        ));
        assert_refused(&fixture.run_commands([COMMIT_ALL]));
        fixture.run_script("rm -r ~/linked; git worktree repair");
        let [committed, refused @ ..] =
            fixture.run_commands([COMMIT_ALL, "git config core.fsmonitor program", "echo text > ~/main/code"]);
        assert_eq!(committed, SUCCESS_SUFFIX);
        assert_refused(&refused);
        assert_eq!(fixture.run_script("git -C ~/main rev-list --count linked"), "2\n");
    }
}

#[test]
fn pruning_keeps_a_worktree_in_the_hidden_home_directory() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.run_script(&format!("git init -q; {COMMIT_ALL}; git worktree add -q ~/linked"));
        fixture.run_commands(["git worktree prune"]);
        assert_eq!(fixture.run_script("git -C ~/linked status --short --branch"), "## linked\n");
    }
}

#[test]
fn included_git_settings_and_huskys_scripts_are_read_only() {
    for host in HOSTS {
        let fixture = SandboxFixture::new(host);
        fixture.run_script(
            "git init -q; mkdir -p .husky/_; touch .gitconfig; \
             git config include.path ../.gitconfig; git config core.hooksPath .husky/_",
        );
        let mut calls = build_shell_calls(&["echo [alias] > .gitconfig", "echo exit > .husky/pre-commit"]);
        calls.push(("write_file", json!({"file_path": ".gitconfig", "content": "[alias]"})));
        let results = fixture.call_tools("run p.dot", calls);
        assert_refused(&results[..2]);
        assert_contains(&results[2], &["read-only to the agent"]);
    }
}
