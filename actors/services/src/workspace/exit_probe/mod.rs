//! Observes, in the Python and Node.js processes of a command, which code ends a process with status 0.

use std::{
    collections::BTreeSet,
    env, fs, io,
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// The most stacks that the journal stores for one command.
const MAX_STACK_COUNT: usize = 100;
/// The most observed files that the journal stores for one command.
const MAX_OBSERVED_PATH_COUNT: usize = 500;

/// The calls that were in progress when a process exited with status 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExitStack {
    /// From the outermost call. A path inside the workspace is relative to it.
    pub frames: Vec<ExitFrame>,
    /// Whether the process was already exiting with an error, which this exit replaced.
    pub has_failed: bool,
    /// Whether another Python or Node.js process of the command, such as a test runner, started this process.
    #[serde(default)]
    pub is_child: bool,
    /// Whether the only frame, a Node.js entry script, still waited for a promise when the event loop was empty.
    #[serde(default)]
    pub is_waiting: bool,
}

/// One call of an [`ExitStack`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExitFrame {
    pub path: PathBuf,
    /// Whether the call had more to do after its callee returned.
    pub has_remaining_code: bool,
}

/// The directory in which the hooks of one command write their reports.
pub(super) struct ExitProbe {
    directory: TempDir,
}

/// Writes the hooks, and a launcher for each Python interpreter in `search_path`.
fn write_hooks(search_path: &str) -> io::Result<TempDir> {
    let directory = TempDir::with_prefix("forkcast-hooks-")?;
    let root = directory.path();
    fs::write(root.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
    fs::write(root.join("preload.cjs"), include_str!("preload.cjs"))?;
    let mut launcher = fs::File::options().write(true).create_new(true).mode(0o700).open(root.join("launcher"))?;
    io::Write::write_all(&mut launcher, include_bytes!("python.sh"))?;
    // A launcher for an interpreter that is not installed would make `command -v` find it.
    for name in ["python", "python3"] {
        if env::split_paths(search_path).any(|entry| entry.join(name).is_file()) {
            symlink("launcher", root.join(name))?;
        }
    }
    Ok(directory)
}

impl ExitProbe {
    /// Extends `variables` so that the interpreters of `script` load the hooks in `hook_directory`, which the job's
    /// first such command writes.
    pub fn install_hooks(
        hook_directory: &OnceLock<TempDir>,
        script: &str,
        variables: &mut Vec<(String, String)>,
    ) -> io::Result<Self> {
        let get_variable = |name: &str| {
            let value = variables.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.clone());
            value.or_else(|| env::var(name).ok()).filter(|value| !value.is_empty())
        };
        let prepend_value = |name: &str, value: &str, separator: &str| {
            let rest = get_variable(name).map(|rest| format!("{separator}{rest}")).unwrap_or_default();
            (name.to_owned(), format!("{value}{rest}"))
        };
        let search_path = get_variable("PATH");
        let root = match hook_directory.get() {
            Some(hooks) => hooks.path(),
            None => {
                let hooks = write_hooks(search_path.as_deref().unwrap_or_default())?;
                hook_directory.get_or_init(|| hooks).path()
            }
        };
        let directory = TempDir::with_prefix("forkcast-probe-")?;
        let mut additions = vec![
            prepend_value("NODE_OPTIONS", &format!("--require {:?}", root.join("preload.cjs")), " "),
            ("FORKCAST_PROBE".into(), directory.path().to_string_lossy().into()),
        ];
        // A command that reads the variable gets the user's value, and its interpreters rely on the launcher.
        if !script.contains("$PYTHONPATH") && !script.contains("${PYTHONPATH") {
            additions.push(prepend_value("PYTHONPATH", &root.to_string_lossy(), ":"));
        }
        if search_path.is_some() {
            additions.push(prepend_value("PATH", &root.to_string_lossy(), ":"));
        }
        variables.extend(additions);
        Ok(Self { directory })
    }

    /// Returns the files that were loaded by a process whose end a hook observed. A path inside `workspace` is
    /// relative to it.
    pub fn read_observed_paths(&self, workspace: &Path) -> BTreeSet<PathBuf> {
        let text = fs::read_to_string(self.directory.path().join("paths.txt")).unwrap_or_default();
        let workspace = workspace.canonicalize().unwrap_or_else(|_| workspace.into());
        let paths = BTreeSet::from_iter(text.lines().map(Path::new));
        let paths = paths.into_iter().map(|path| path.strip_prefix(&workspace).unwrap_or(path).into());
        paths.take(MAX_OBSERVED_PATH_COUNT).collect()
    }

    /// Returns the exits that skipped code or replaced a failure, with paths relative to `workspace`.
    pub fn read_stacks(&self, workspace: &Path) -> Vec<ExitStack> {
        let text = fs::read_to_string(self.directory.path().join("stacks.jsonl")).unwrap_or_default();
        let workspace = workspace.canonicalize().unwrap_or_else(|_| workspace.into());
        let mut stacks = Vec::new();
        for mut stack in text.lines().filter_map(|line| serde_json::from_str::<ExitStack>(line).ok()) {
            for frame in &mut stack.frames {
                frame.path = frame.path.strip_prefix(&workspace).unwrap_or(&frame.path).into();
            }
            stack.frames.dedup();
            let has_skipped_code = (stack.frames.iter().skip_while(|frame| !frame.has_remaining_code).skip(1))
                .any(|frame| frame.path.is_relative());
            let is_relevant = has_skipped_code || stack.has_failed || stack.is_waiting;
            if is_relevant && stacks.len() < MAX_STACK_COUNT && !stacks.contains(&stack) {
                stacks.push(stack);
            }
        }
        stacks
    }
}
