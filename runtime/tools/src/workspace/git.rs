//! Runs the `git` program, isolated from the user's environment and configuration.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt, process::CommandExt},
    path::{Component, Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, LazyLock},
};

use rustix::fs::Access;

use super::{
    error::{Result, WorkspaceError, wrap_io_error},
    listing_cache::ListingCache,
};

const HEAD_CONTENT: &str = "ref: refs/heads/main\n";
/// Overrides every `.gitattributes`, so that file contents are stored and checked out unchanged.
const ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding\n";
const STORE_CONFIG: &str = "[core]
\tfsync = objects,derived-metadata,index
\tfsyncMethod = batch
\tcompression = 1
\tprotectNTFS = false
\tquotePath = false
[pack]
\twindow = 0
";

/// The absolute path of git, if it is on the `PATH`. With a bare name and a changed environment, `Command` would use
/// `fork` instead of `posix_spawn`, and copy this process's page tables for every call.
static GIT_PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search_path).map(|directory| directory.join("git"));
    let is_executable = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    candidates.find(|path| path.is_absolute() && is_executable(path)).unwrap_or_else(|| "git".into())
});

/// A file's mode and the id of its content, as git writes them.
#[derive(Clone, PartialEq)]
pub struct TreeEntry {
    pub mode: String,
    pub id: String,
}

pub type TreeListing = BTreeMap<PathBuf, TreeEntry>;

pub struct GitCommand(Command);

impl GitCommand {
    pub fn new(directory: &Path) -> Self {
        let mut command = Command::new(&*GIT_PROGRAM);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1"), ("GIT_OPTIONAL_LOCKS", "0")]);
        // A repository's own settings could name programs to run, and an agent can write them.
        command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "-c", "protocol.allow=never"]);
        // Use a separate process group, so that Ctrl-C does not interrupt a snapshot.
        command.arg("-C").arg(directory).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command)
    }

    /// A command for the repository whose git directory is the absolute path `directory`.
    pub fn from_git_directory(directory: &Path) -> Self {
        Self::new(directory).with_env("GIT_DIR", directory)
    }

    pub fn with_env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn run_process(&mut self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut child = self.0.args(arguments).stdin(Stdio::piped()).spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => WorkspaceError::NoGit(error),
            _ => WorkspaceError::Git(format!("cannot start git: {error}")),
        })?;
        let stdin = child.stdin.take().filter(|_| !input.is_empty());
        let output = std::thread::scope(|scope| {
            // If git stops reading, its exit status says why.
            let _stdin_writer = stdin.map(|mut pipe| scope.spawn(move || pipe.write_all(input)));
            child.wait_with_output()
        });
        match output {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => {
                Err(WorkspaceError::Git(format!("git {}: {}", arguments[0], decode_lossy(&output.stderr).trim())))
            }
            Err(error) => Err(WorkspaceError::Git(format!("git {}: {error}", arguments[0]))),
        }
    }

    pub fn add_to_index<'a>(&mut self, files: impl Iterator<Item = (&'a PathBuf, &'a TreeEntry)>) -> Result<()> {
        let records = files.map(|(path, TreeEntry { mode, id })| {
            let mut record = OsString::from(format!("{mode} {id}\t"));
            record.push(path);
            record
        });
        self.run_process(&["update-index", "-z", "--index-info"], &join_records(records)).map(drop)
    }

    pub fn import_pack(&mut self, pack: &[u8]) -> Result<()> {
        self.run_process(&["index-pack", "--stdin"], pack).map(drop)
    }

    /// Runs a command that prints one object id, and returns that id.
    pub fn run_for_object_id(&mut self, arguments: &[&str], input: &[u8]) -> Result<String> {
        Ok(decode_lossy(&self.run_process(arguments, input)?).trim().to_owned())
    }

    /// Runs a command that prints `mode id<TAB>path` records, possibly with other fields around the id, and parses
    /// them.
    pub fn run_for_listing(&mut self, arguments: &[&str]) -> Result<TreeListing> {
        parse_listing(&self.run_process(arguments, &[])?)
    }
}

fn parse_listing(output: &[u8]) -> Result<TreeListing> {
    let parse_record = |record: &[u8]| {
        let tab = record.iter().position(|&byte| byte == b'\t')?;
        let mut words = str::from_utf8(&record[..tab]).ok()?.split(' ');
        let entry = TreeEntry { mode: words.next()?.to_owned(), id: words.find(|word| is_object_id(word))?.to_owned() };
        let path = decode_path(&record[tab + 1..]);
        // Validate the path, since a tree can come from another machine.
        is_safe_path(path).then(|| (path.to_owned(), entry))
    };
    split_records(output)
        .map(|record| {
            parse_record(record).ok_or_else(|| WorkspaceError::Git(format!("unsafe entry `{}`", decode_lossy(record))))
        })
        .collect()
}

/// An initialized snapshot store.
pub struct SnapshotRepository {
    /// An absolute path.
    pub directory: PathBuf,
    listings: ListingCache,
}

impl SnapshotRepository {
    pub fn open_directory(directory: &Path, listings: ListingCache) -> Result<Self> {
        let repository =
            Self { directory: std::path::absolute(directory).map_err(wrap_io_error(directory))?, listings };
        // Archives and CI caches may drop empty directories.
        let has_directories = || ["refs", "objects/pack", "cache"].iter().all(|name| directory.join(name).is_dir());
        let is_ready =
            || fs::read(directory.join("HEAD")).is_ok_and(|head| head == HEAD_CONTENT.as_bytes()) && has_directories();
        if !is_ready() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(directory.join("cache"))
                .map_err(wrap_io_error(directory))?;
            let _lock = repository.acquire_lock("creation")?;
            if !is_ready() {
                init_repository(directory, STORE_CONFIG)
                    .and_then(|()| sync_layout(directory))
                    .map_err(wrap_io_error(directory))?;
            }
        }
        Ok(repository)
    }

    /// Returns the path of the cache entry `name`. Cache entries can be rebuilt.
    pub fn get_cache_path(&self, name: &str) -> PathBuf {
        self.directory.join("cache").join(name)
    }

    /// Excludes other threads and processes until the file is dropped.
    pub fn acquire_lock(&self, name: &str) -> Result<File> {
        let path = self.get_cache_path(&format!("{name}.guard"));
        File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(wrap_io_error(&path))
    }

    pub fn build_git_command(&self) -> GitCommand {
        GitCommand::from_git_directory(&self.directory)
    }

    pub fn build_work_tree_command(&self, work_tree: &Path, index: &Path) -> GitCommand {
        GitCommand::new(work_tree)
            .with_env("GIT_DIR", &self.directory)
            .with_env("GIT_WORK_TREE", work_tree)
            .with_env("GIT_INDEX_FILE", index)
    }

    /// The tree's files, apart from those such as `.env.local` that only an earlier release saved.
    pub fn list_files(&self, tree: &str) -> Result<TreeListing> {
        let mut files = self.list_all_files(tree)?;
        files.retain(|path, _| !is_private_file(path));
        Ok(files)
    }

    pub fn list_all_files(&self, tree: &str) -> Result<TreeListing> {
        if let Some(output) = self.listings.get_listing(tree) {
            return parse_listing(&output);
        }
        let output: Arc<[u8]> =
            self.build_git_command().run_process(&["ls-tree", "-r", "-z", validate_object_id(tree)?], &[])?.into();
        self.listings.insert_listing(tree, output.clone());
        parse_listing(&output)
    }

    /// Writes `files` from the store into the new `directory`, and leaves an index file beside it.
    pub fn write_files<'a>(
        &self,
        files: impl Iterator<Item = (&'a PathBuf, &'a TreeEntry)>,
        directory: &Path,
    ) -> Result<()> {
        fs::create_dir(directory).map_err(wrap_io_error(directory))?;
        let git = || self.build_work_tree_command(directory, &directory.with_extension("index"));
        git().add_to_index(files)?;
        git().run_process(&["checkout-index", "--all"], &[]).map(drop)
    }

    pub fn create_temp_directory(&self) -> Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.get_cache_path("")).map_err(wrap_io_error(&self.directory))
    }

    /// Returns a pack of the objects that are reachable from `object_id` and not from `base`.
    pub fn create_pack(&self, object_id: &str, base: Option<&str>) -> Result<Vec<u8>> {
        let mut revisions = format!("{}\n", validate_object_id(object_id)?);
        if let Some(base) = base {
            revisions += &format!("^{}\n", validate_object_id(base)?);
        }
        self.build_git_command().run_process(&["pack-objects", "--revs", "--stdout", "-q"], revisions.as_bytes())
    }
}

/// Creates an empty repository. Unlike `git init`, it starts no process and uses none of the user's templates.
pub fn init_repository(directory: &Path, config: &str) -> io::Result<()> {
    for part in ["objects/pack", "refs/heads", "info"] {
        fs::create_dir_all(directory.join(part))?;
    }
    fs::write(directory.join("info/attributes"), ATTRIBUTES)?;
    fs::write(directory.join("config"), config)?;
    fs::write(directory.join("HEAD"), HEAD_CONTENT)
}

fn sync_layout(directory: &Path) -> io::Result<()> {
    let parts = ["info/attributes", "config", "HEAD", ".", ".."];
    parts.iter().try_for_each(|part| File::open(directory.join(part))?.sync_all())
}

/// Whether a relative path stays inside its directory, and outside any repository's own files.
pub fn is_safe_path(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")))
}

pub fn is_private_file(path: &Path) -> bool {
    path.file_name().is_some_and(crate::hidden::is_private_name)
}

fn is_object_id(word: &str) -> bool {
    word.len() == 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns `id` if it is an object id, so that nothing else reaches git's command line.
pub fn validate_object_id(id: &str) -> Result<&str> {
    if is_object_id(id) { Ok(id) } else { Err(WorkspaceError::Git(format!("`{id}` is not the id of a snapshot"))) }
}

pub fn decode_lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn decode_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn split_records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

pub fn join_records(items: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let mut input = Vec::new();
    for item in items {
        input.extend_from_slice(item.as_ref().as_bytes());
        input.push(0);
    }
    input
}
