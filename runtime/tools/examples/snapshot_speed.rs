//! Times snapshots and copies of a 10,000-file repository.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use forkcast_tools::workspace::SnapshotStore;

async fn run_benchmark(label: &str, run_count: usize, mut work: impl AsyncFnMut(usize)) {
    let mut times = Vec::new();
    for run in 0..run_count {
        let start = Instant::now();
        work(run).await;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{label}: {:.1?} (median of {run_count})", times[run_count / 2]);
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let project = directory.path().join("project");
    for number in 0..10_000 {
        let module = project.join(format!("module{}", number / 50));
        fs::create_dir_all(&module)?;
        fs::write(module.join(format!("file{number}.txt")), format!("line {number}\n").repeat(100))?;
    }
    assert!(Command::new("sh").args(["-c", "git init -q && git add -A"]).current_dir(&project).status()?.success());
    tokio::time::sleep(Duration::from_secs(2)).await;

    let store = SnapshotStore::new(directory.path().join("store"));
    let snapshot = async || store.take_snapshot(&project, &[]).await.expect("a snapshot").tree;
    run_benchmark("first snapshot", 1, async |_| drop(snapshot().await)).await;
    run_benchmark("unchanged", 21, async |_| drop(snapshot().await)).await;
    run_benchmark("one file changed", 11, async |run| {
        fs::write(project.join("changed"), run.to_string()).expect("a write");
        snapshot().await;
    })
    .await;
    let tree = snapshot().await;
    run_benchmark("a twin's copy", 5, async |run| {
        store.checkout_tree(&tree, &directory.path().join(run.to_string())).await.expect("a copy");
    })
    .await;
    Ok(())
}
