use forkcast_tools::workspace::{AdoptionRequest, SnapshotStore, WorkspaceError};

use super::{
    snapshots::{checkout_copy, create_store, snapshot_tree},
    *,
};

/// Returns the paths that were changed or removed.
async fn adopt_tree(
    store: &SnapshotStore,
    base: &str,
    twin: &str,
    root: &Path,
    source_end: Option<String>,
) -> Result<String, WorkspaceError> {
    let request = AdoptionRequest {
        base_tree: base.into(),
        twin_tree: twin.into(),
        twin_directory: root.join("missing"),
        replaceable_trees: source_end.into_iter().collect(),
        user_directory: root.into(),
        ..AdoptionRequest::default()
    };
    let plan = store.plan_adoption(request).await?;
    let mut paths = Vec::from_iter(
        plan.iter_changed_paths().chain(plan.iter_removed_paths()).map(|path| path.display().to_string()),
    );
    paths.sort();
    store.apply_adoption(plan).await?;
    // These tests compare the user's files, and not the backups.
    fs::remove_dir_all(root.join(".forkcast")).ok();
    Ok(paths.join(" "))
}

/// Forks a project, runs a script as the twin, the source run and the user, and adopts the twin. Asserts that a failed
/// adoption changes nothing.
async fn run_adoption_scenario(
    twin_script: &str,
    source_script: Option<&str>,
    user_script: &str,
) -> (TempDir, Result<String, WorkspaceError>) {
    let project = create_directory_with_files(&[("a", "base\n"), ("b", "base\n"), ("c", "base\n"), ("d/e", "base\n")]);
    let (root, (_store_directory, store)) = (project.path(), create_store());
    let base = snapshot_tree(&store, root).await;
    let twin = checkout_copy(&store, &base).await;
    run_script(twin.path(), twin_script);
    let twin = snapshot_tree(&store, twin.path()).await;
    let mut source_end = None;
    if let Some(script) = source_script {
        run_script(root, script);
        source_end = Some(snapshot_tree(&store, root).await);
    }
    run_script(root, user_script);
    let before = checksum_directory(root);
    let result = adopt_tree(&store, &base, &twin, root, source_end).await;
    assert!(result.is_ok() || checksum_directory(root) == before, "{result:?}");
    (project, result)
}

fn read_all_contents(project: &TempDir) -> String {
    run_script(project.path(), "grep -r . . | sort | cut -c3- | xargs")
}

fn unwrap_conflicts(result: Result<String, WorkspaceError>) -> Vec<String> {
    let Err(WorkspaceError::Conflict(paths)) = result else { panic!("{result:?}") };
    paths
}

#[tokio::test]
async fn applies_the_twins_changes_and_keeps_the_users() {
    let twin = "echo twin > a; chmod +x a; rm -r b d; mkdir b; echo twin | tee b/new d; echo same > both";
    let (project, changed) = run_adoption_scenario(twin, None, "chmod 600 a; echo user > c; echo same > both").await;
    assert_eq!(changed.unwrap(), "a b b/new d d/e");
    assert_eq!(read_all_contents(&project), "a:twin b/new:twin both:same c:user d:twin\n");
    assert!(run_script(project.path(), "ls -l a").starts_with("-rwx------"));
}

#[tokio::test]
async fn fails_and_lists_every_conflict() {
    let (_, result) = run_adoption_scenario("echo twin | tee a c new; rm b", None, "echo user | tee a b new").await;
    assert_eq!(unwrap_conflicts(result), ["a", "b", "new"]);
}

#[tokio::test]
async fn neither_follows_the_users_link_nor_replaces_their_directory() {
    let user = "mkdir x real; echo user > x/own; ln -s real new";
    let (_, result) = run_adoption_scenario("mkdir new; echo twin | tee a new/file x", None, user).await;
    assert_eq!(unwrap_conflicts(result), ["new/file", "x"]);
}

#[tokio::test]
async fn replaces_files_modified_by_the_source_run() {
    let source = Some("echo source | tee a b c junk; rm d/e");
    let (project, changed) = run_adoption_scenario("echo twin > a", source, "echo user > c").await;
    assert_eq!(changed.unwrap(), "a b d/e junk");
    assert_eq!(read_all_contents(&project), "a:twin b:base c:user d/e:base\n");
    assert_eq!(unwrap_conflicts(run_adoption_scenario("echo twin > a", source, "echo user > a").await.1), ["a"]);
}

#[tokio::test]
async fn keeps_files_that_the_source_run_only_stopped_ignoring() {
    let (project, (_store_directory, store)) =
        (create_directory_with_files(&[(".gitignore", "data/"), ("data/own", "precious")]), create_store());
    let (root, before) = (project.path(), checksum_directory(project.path()));
    let base = snapshot_tree(&store, root).await;
    write_files(root, &[(".gitignore", ""), ("junk", "")]);
    adopt_tree(&store, &base, &base, root, Some(snapshot_tree(&store, root).await)).await.unwrap();
    assert_eq!(checksum_directory(root), before);
}

#[tokio::test]
async fn an_env_file_that_an_earlier_release_saved_is_never_copied_shown_or_changed() {
    let project = create_directory_with_files(&[("a", "base\n"), (".env.local", "TOKEN=old\n")]);
    let root = project.path();
    let (store_parent, store) = create_store();
    let twin_tree = snapshot_tree(&store, root).await;
    let variables =
        format!("GIT_DIR={0}/store GIT_INDEX_FILE={0}/index GIT_WORK_TREE=.", store_parent.path().display());
    let old_tree = run_script(root, &format!("export {variables}; git add -A; git write-tree")).trim().to_owned();
    assert_ne!(old_tree, twin_tree);

    assert_eq!(
        run_script(checkout_copy(&store, &old_tree).await.path(), "git ls-tree --name-only HEAD; ls -A"),
        "a\n.git\na\n"
    );
    assert_eq!(store.diff_trees(&old_tree, &twin_tree).await.unwrap(), "");
    assert_eq!(adopt_tree(&store, &old_tree, &twin_tree, root, None).await.unwrap(), "");
    write_files(root, &[(".env.local", "TOKEN=new\n")]);
    store.restore_tree(root, &old_tree, &[]).await.unwrap();
    assert_eq!(read_file(root, ".env.local"), "TOKEN=new\n");
}
