use forkcast_tools::{
    Secrets,
    shell::{self, Program},
    workspace::{MAX_FILE_BYTES, MAX_TOTAL_BYTES, SnapshotStore, WorkspaceError, build_git_ceiling_env},
};

use super::*;

pub fn create_store() -> (TempDir, SnapshotStore) {
    let directory = TempDir::new().unwrap();
    let store = SnapshotStore::new(directory.path().join("store"));
    (directory, store)
}

pub async fn snapshot_tree(store: &SnapshotStore, workspace: &Path) -> String {
    store.take_snapshot(workspace, &[]).await.unwrap().tree
}

pub async fn checkout_copy(store: &SnapshotStore, tree: &str) -> TempDir {
    let dest = TempDir::new().unwrap();
    store.checkout_tree(tree, dest.path()).await.unwrap();
    dest
}

fn create_sparse_file(path: &Path, bytes: u64) {
    fs::File::create(path).unwrap().set_len(bytes).unwrap();
}

#[tokio::test]
async fn includes_tracked_and_unignored_files_and_lists_exclusions() {
    let project = create_directory_with_files(&[
        (".gitignore", "build/\n*.log\n"),
        ("kept.log", ""),
        ("build/out", ""),
        (".env", ""),
    ]);
    let root = project.path();
    run_script(root, &format!("git init -q; git add -f kept.log; {COMMIT_ALL}"));
    write_files(
        root,
        &[("new", ""), ("cases.csv", ""), ("lib/code", ""), ("py/.env/python", ""), (".forkcast/job", "")],
    );
    run_script(root, &format!("mkfifo pipe; cd lib; {COMMIT_ALL}; touch untracked"));
    create_sparse_file(&root.join("huge"), MAX_FILE_BYTES + 1);
    let before = checksum_directory(&root.join(".git"));

    let (_store_directory, store) = create_store();
    let snapshot = store.take_snapshot(root, &[root.join("cases.csv")]).await.unwrap();
    let tracked_files = run_script(checkout_copy(&store, &snapshot.tree).await.path(), "git ls-files");
    assert_eq!(tracked_files, ".gitignore\nkept.log\nlib/code\nlib/untracked\nnew\npy/.env/python\n");
    assert_eq!(
        forkcast_core::ExcludedPath::format_list(&snapshot.left_out, ", "),
        ".env (hidden), .forkcast (hidden), build (ignored), cases.csv (hidden), huge (over 50 MiB), pipe (not a regular file)"
    );
    assert_eq!(checksum_directory(&root.join(".git")), before);
}

#[tokio::test]
async fn subdirectory_uses_its_repositorys_ignore_rules_without_running_fsmonitor() {
    let project = create_directory_with_files(&[
        (".gitignore", "*.log"),
        ("app/a", ""),
        ("app/b.log", ""),
        ("app/c.log", ""),
        ("z", ""),
    ]);
    run_script(project.path(), "git init -q; git add -f app/b.log; git config core.fsmonitor \"touch $PWD/ran\"");
    let (_store_directory, store) = create_store();
    let tree = snapshot_tree(&store, &project.path().join("app")).await;
    assert_eq!(run_script(checkout_copy(&store, &tree).await.path(), "git ls-files"), "a\nb.log\n");
    assert!(!project.path().join("ran").exists());
}

#[tokio::test]
async fn a_copy_has_the_same_bytes_modes_and_links_and_always_the_same_commit() {
    let attributes = "* text eol=lf ident\n";
    let project = create_directory_with_files(&[(".gitattributes", attributes), ("é \"\n-x", "$Id$\r\n"), ("run", "")]);
    run_script(project.path(), "chmod +x run; ln -s nowhere link");
    let mut commits = Vec::new();
    for (_store_directory, store) in [create_store(), create_store()] {
        let first = snapshot_tree(&store, project.path()).await;
        let twin = checkout_copy(&store, &first).await;
        assert_eq!(read_file(twin.path(), "é \"\n-x"), "$Id$\r\n");
        assert_eq!(
            run_script(twin.path(), "test -x run; readlink link; git status -s; git remote; git fsck"),
            "nowhere\n"
        );
        assert_eq!(snapshot_tree(&store, twin.path()).await, first);
        commits.push(run_script(twin.path(), "git rev-list HEAD"));
        assert!(store.checkout_tree(&first, twin.path()).await.is_err());
    }
    assert_eq!((commits[0].lines().count(), &commits[0]), (1, &commits[1]));
}

#[tokio::test]
async fn git_in_a_twin_does_not_modify_the_users_repository() {
    if rerun_with_env(&[("GIT_DIR", "../../.git"), ("GIT_INDEX_FILE", "../../.git/index")]) {
        return;
    }
    let project = create_directory_with_files(&[("code", "committed"), (".forkcast/.gitignore", "*")]);
    let root = project.path();
    run_script(root, &format!("{COMMIT_ALL}; printf edited > code"));
    let before = checksum_directory(&root.join(".git"));
    let (store, twin) = (SnapshotStore::new(root.join(".forkcast/store")), root.join(".forkcast/twin"));
    let base = snapshot_tree(&store, root).await;
    store.checkout_tree(&base, &twin).await.unwrap();

    let secrets = Secrets::default();
    let run = async |script: &str| {
        let command = shell::ShellCommand::new(Program::Script(script.into()), &twin, &secrets);
        shell::run_command(shell::ShellCommand { env: build_git_ceiling_env(&twin), ..command }).await.unwrap()
    };
    assert!(run("echo twin > code && git commit -am twin && git reset --hard HEAD~").await.is_success());
    assert_eq!(run("rm -rf .git; git reset --hard || (cd .. && git reset --hard)").await.exit_code, Some(128));
    assert_eq!((checksum_directory(&root.join(".git")), read_file(root, "code")), (before, "edited".into()));
    assert_eq!(snapshot_tree(&store, &twin).await, base);
}

#[tokio::test]
async fn changes_are_detected_regardless_of_timing() {
    let (project, (_store_directory, store)) = (create_directory_with_files(&[("a", "0")]), create_store());
    let mut trees = vec![snapshot_tree(&store, project.path()).await];
    let changes =
        ["printf 1 > a", "printf 2 > a", "chmod +x a", "mv a b", "rm b; mkdir b; touch b/c", "rm -r b; touch b"];
    for change in changes.into_iter().chain(["rm b"]) {
        run_script(project.path(), change);
        let current_tree = snapshot_tree(&store, project.path()).await;
        assert!(!trees.contains(&current_tree), "{change}");
        tokio::time::sleep(Duration::from_millis(30)).await;
        assert_eq!(
            [snapshot_tree(&store, project.path()).await, snapshot_tree(&store, project.path()).await],
            [&*current_tree; 2]
        );
        trees.push(current_tree);
    }
    assert_eq!(run_script(checkout_copy(&store, trees.last().unwrap()).await.path(), "git ls-tree HEAD"), "");
}

#[tokio::test]
async fn many_tasks_share_a_store() {
    let (_store_directory, store) = create_store();
    let projects: Vec<_> =
        (0..4).map(|number| create_directory_with_files(&[("own", &number.to_string()), ("same", "same")])).collect();
    let tasks = (0..24).map(|task| {
        let (store, project) = (store.clone(), projects[task % 4].path().to_owned());
        tokio::spawn(async move {
            read_file(checkout_copy(&store, &snapshot_tree(&store, &project).await).await.path(), "own")
        })
    });
    for (task, content) in futures::future::join_all(tasks).await.into_iter().enumerate() {
        assert_eq!(content.unwrap(), (task % 4).to_string());
    }
}

#[tokio::test]
async fn oversized_workspace_is_rejected() {
    let (project, (_store_directory, store)) = (create_directory_with_files(&[]), create_store());
    for number in 0..=MAX_TOTAL_BYTES / MAX_FILE_BYTES {
        create_sparse_file(&project.path().join(number.to_string()), MAX_FILE_BYTES);
    }
    assert!(matches!(store.take_snapshot(project.path(), &[]).await, Err(WorkspaceError::TooLarge { .. })));
}

#[tokio::test]
async fn trees_transfer_between_stores_with_incremental_packs() {
    let (project, (source_directory, source)) = (create_directory_with_files(&[("a", "old\n")]), create_store());
    run_script(project.path(), "mkdir data; head -c 100000 /dev/urandom > data/noise");
    let base = snapshot_tree(&source, project.path()).await;
    let ((_job_directory, job), (_worker_directory, worker)) = (create_store(), create_store());
    job.import_tree(&source, &base).await.unwrap();
    drop(source_directory);

    worker.import_pack(&job.export_pack(&base, None).await.unwrap()).await.unwrap();
    let twin = checkout_copy(&worker, &base).await;
    write_files(twin.path(), &[("a", "new\n"), ("data/more", "")]);
    let end = snapshot_tree(&worker, twin.path()).await;
    let changes = worker.export_pack(&end, Some(&base)).await.unwrap();
    assert!(changes.len() < 1000);
    assert!(job.import_pack(&changes[..changes.len() - 1]).await.is_err());
    job.import_pack(&changes).await.unwrap();
    job.import_pack(&worker.export_pack(&base, Some(&base)).await.unwrap()).await.unwrap();
    assert!(job.diff_trees(&base, &end).await.unwrap().contains("+++ b/a\n@@ -1 +1 @@\n-old\n+new\n"));
    assert!(job.compute_diff_stat(&base, &end).await.unwrap().contains("2 files changed"));
    assert!(job.diff_trees("--output=x", &end).await.is_err());
}

#[tokio::test]
async fn restore_reverts_changes_and_preserves_excluded_files() {
    let files = [(".gitignore", "cache"), ("cache/c", "c"), ("cases", "c"), (".env", "k"), ("a", "a"), ("d/b", "b")];
    let (project, (_store_directory, store)) = (create_directory_with_files(&files), create_store());
    let (root, hidden) = (project.path(), [project.path().join("cases")]);
    let (before, snapshot) = (checksum_directory(root), store.take_snapshot(root, &hidden).await.unwrap());
    run_script(root, "echo new > .gitignore; rm -r a d; mkdir -p a new/deep; touch a/x d new/deep/file");
    store.restore_tree(root, &snapshot.tree, &hidden).await.unwrap();
    assert_eq!(checksum_directory(root), before);
}
