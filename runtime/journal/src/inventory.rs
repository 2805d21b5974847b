//! Which paths in a job's directory are the job's own. Users may keep other files there, and those are never touched.

use std::{
    collections::HashMap,
    fs::{self, DirEntry, Permissions},
    io,
    ops::RangeInclusive,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use crate::{
    Event, JobKind, JournalError, PROGRAM_HEARTBEAT_FILE, PROGRAM_ORIGINALS_DIRECTORY, Reader, Step,
    directory_name::to_directory_name, environment::VARIABLES_FILE, job_dir::JobDir, private::PRIVATE_DIRECTORY_MODE,
    snapshots::is_database_entry, state_cache::INDEX_DIRECTORY,
};

/// What any job may create at the top of its directory, apart from stage directories and the names below.
const JOB_ENTRIES: [&str; 9] = [
    ".served",
    VARIABLES_FILE,
    WORKERS_FILE,
    "adopted.tree",
    "journal.jsonl",
    "lock",
    "manifest.json",
    "summary.json",
    "workspace.extras",
];
/// While a job runs on workers: their latest status.
pub const WORKERS_FILE: &str = ".workers";
/// Only some kinds of job create these.
const CHECKPOINT_FILE: &str = "checkpoint.json";
const POSTED_FILE: &str = "posted.jsonl";
const STREAM_DIRECTORY: &str = "stream";
/// Users may save files in these.
const ARTIFACTS_DIRECTORY: &str = "artifacts";
const INBOX_DIRECTORY: &str = "inbox";
const SNAPSHOTS_DIRECTORY: &str = "snapshots";
const STORE_DIRECTORY: &str = "store";
const STORE_ENTRIES: [&str; 6] = ["HEAD", "cache", "config", "info", "objects", "refs"];
/// The kernel's clock for modification times lags by up to this much.
const CLOCK_TICK_MS: u64 = 10;
/// What a job creates in `twins/<run>`, apart from stage directories and artifacts.
const RUN_ENTRIES: [&str; 7] = [
    CHECKPOINT_FILE,
    "checkpoint.new",
    "project.copy",
    "project.partial",
    "workspace",
    "workspace.forkcast-partial",
    "workspace.ready",
];
/// Of the temporary directory in `twins/<run>` that holds a twin's versions of protected files while a score runs.
const STASH_PREFIX: &str = "protect-";
/// Files that are written and then renamed, which a crash can leave behind.
const TEMPORARY_FILES: [&str; 7] =
    [".variables.new", ".workers.new", "adopted.new", "checkpoint.new", "journal.new", "manifest.new", "summary.new"];
const TWINS_DIRECTORY: &str = "twins";
/// The files of a stage directory. The last is always written.
pub const STAGE_FILES: [&str; 3] = ["prompt.md", "response.md", "status.json"];
/// The labels that are stored with a job.
pub const LABELS_FILE: &str = "sample-labels.jsonl";
/// The name of the job that `forkcast demo` starts, and the report that it writes into the job's directory.
pub const DEMO_NAME: &str = "demo";
/// See [`DEMO_NAME`].
pub const DEMO_REPORT: &str = "report.html";

/// Every name that a job may create at the top of its directory, apart from stage directories.
pub(crate) fn list_reserved_names() -> impl Iterator<Item = &'static str> {
    let directories =
        [ARTIFACTS_DIRECTORY, INBOX_DIRECTORY, SNAPSHOTS_DIRECTORY, STORE_DIRECTORY, STREAM_DIRECTORY, TWINS_DIRECTORY];
    JOB_ENTRIES
        .into_iter()
        .chain(TEMPORARY_FILES)
        .chain([CHECKPOINT_FILE, LABELS_FILE, POSTED_FILE, PROGRAM_HEARTBEAT_FILE, PROGRAM_ORIGINALS_DIRECTORY])
        .chain(directories)
}

/// The directory of a step's [`STAGE_FILES`], relative to its run's.
pub fn get_stage_directory(step: &Step) -> PathBuf {
    let mut directory = PathBuf::new();
    directory.extend(step.within.iter().flat_map(|parent| [to_directory_name(parent), "child".into()]));
    directory.extend((step.iteration > 0).then(|| format!("iteration.{}", step.iteration + 1)));
    directory.join(to_directory_name(&step.node))
}

/// The contents of a job's directory, by owner.
#[derive(Debug, Default)]
pub struct JobFileInventory {
    /// Files and whole directories that the job created.
    pub own_paths: Vec<PathBuf>,
    /// Files and whole directories that it did not create.
    pub other_paths: Vec<PathBuf>,
    /// Directories that the job created and that may hold both kinds, innermost first.
    mixed_directories: Vec<PathBuf>,
}

/// What a job creates in a directory that may hold other files too.
#[derive(Clone, Copy, PartialEq)]
enum DirectoryLayout {
    Job,
    Twins,
    Run,
    /// `$FORKCAST_ARTIFACTS`, or a directory in it.
    Artifacts,
    Inbox,
    Snapshots,
    Store,
    /// The files of a stage. If `visit_count` is 0, the directory only leads to other stages.
    Stage {
        visit_count: usize,
    },
}

/// The facts about a job's paths that only its journal records.
#[derive(Default)]
struct RecordedPaths {
    /// By stage directory, and 0 for the directories above it.
    visit_counts: HashMap<PathBuf, usize>,
    has_demo_report: bool,
    kind: Option<JobKind>,
    /// When the job was working, in milliseconds since 1970.
    active_periods: Vec<RangeInclusive<u64>>,
}

impl RecordedPaths {
    /// The journal does not name the artifacts that commands write, so they are recognized by their modification times.
    fn is_written_by_job(&self, entry: &DirEntry) -> io::Result<bool> {
        let metadata = entry.metadata()?;
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let earliest_ms = modified.as_millis() as u64;
        // Some file systems, and the archives that workers send, round the time down to a second.
        let latest_ms = earliest_ms + if modified.subsec_nanos() == 0 { 1000 } else { CLOCK_TICK_MS };
        let overlaps = |period: &RangeInclusive<u64>| *period.start() <= latest_ms && earliest_ms <= *period.end();
        Ok(!metadata.is_dir() && self.active_periods.iter().any(overlaps))
    }
}

/// Whether `name` is `<nanoseconds>-<process id>.json`, or the temporary file for one.
fn is_inbox_entry(name: &str) -> bool {
    let numbers =
        name.strip_suffix(".json").or_else(|| name.strip_suffix(".new")).and_then(|stem| stem.split_once('-'));
    let is_timestamp = |text: &str| text.parse::<u128>().is_ok_and(|nanoseconds| nanoseconds > u32::MAX.into());
    numbers.is_some_and(|(time, process_id)| is_timestamp(time) && process_id.parse::<u32>().is_ok())
}

/// `remove_dir_all` that also deletes read-only directories, which Go and Bazel leave in a twin's copy.
fn force_remove_directory(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        result => return result,
    }
    let mut pending = vec![directory.to_owned()];
    while let Some(directory) = pending.pop() {
        fs::set_permissions(&directory, Permissions::from_mode(PRIVATE_DIRECTORY_MODE))?;
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    fs::remove_dir_all(directory)
}

impl JobFileInventory {
    fn add_directory(&mut self, directory: &Path, layout: DirectoryLayout, recorded: &RecordedPaths) -> io::Result<()> {
        let has_stage_files = directory.join(STAGE_FILES[2]).exists();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let path = entry.path();
            let name = entry.file_name();
            let name = &*name.to_string_lossy();
            let is_own = match layout {
                DirectoryLayout::Job if name == ".gitignore" => {
                    JobDir::from_path(directory.into()).is_created_for_job()
                }
                DirectoryLayout::Job if name == LABELS_FILE => true,
                DirectoryLayout::Job if name == DEMO_REPORT => recorded.has_demo_report,
                DirectoryLayout::Job if name == CHECKPOINT_FILE => recorded.kind == Some(JobKind::Run),
                DirectoryLayout::Job if name == PROGRAM_HEARTBEAT_FILE => recorded.kind == Some(JobKind::Run),
                DirectoryLayout::Job if name == PROGRAM_ORIGINALS_DIRECTORY => true,
                DirectoryLayout::Job if name == POSTED_FILE => recorded.kind == Some(JobKind::Watch),
                DirectoryLayout::Job if name == STREAM_DIRECTORY => {
                    recorded.kind.is_some_and(|kind| !kind.runs_pipelines())
                }
                DirectoryLayout::Job => JOB_ENTRIES.contains(&name) || TEMPORARY_FILES.contains(&name),
                DirectoryLayout::Twins => false,
                DirectoryLayout::Artifacts => recorded.is_written_by_job(&entry)?,
                DirectoryLayout::Inbox => is_inbox_entry(name),
                DirectoryLayout::Snapshots => is_database_entry(name) || name == INDEX_DIRECTORY,
                DirectoryLayout::Store => STORE_ENTRIES.contains(&name),
                DirectoryLayout::Run => {
                    RUN_ENTRIES.contains(&name) || (name.starts_with(STASH_PREFIX) && entry.file_type()?.is_dir())
                }
                DirectoryLayout::Stage { visit_count } => {
                    visit_count > 0 && has_stage_files && STAGE_FILES.contains(&name)
                }
            };
            let visit = name.strip_prefix("visit.").and_then(|visit| visit.parse::<usize>().ok());
            let inner_layout = match layout {
                _ if !entry.file_type()?.is_dir() => None,
                DirectoryLayout::Job if name == TWINS_DIRECTORY => Some(DirectoryLayout::Twins),
                DirectoryLayout::Job if name == INBOX_DIRECTORY => Some(DirectoryLayout::Inbox),
                DirectoryLayout::Job if name == SNAPSHOTS_DIRECTORY => Some(DirectoryLayout::Snapshots),
                DirectoryLayout::Job if name == STORE_DIRECTORY => Some(DirectoryLayout::Store),
                DirectoryLayout::Job | DirectoryLayout::Run if name == ARTIFACTS_DIRECTORY => {
                    Some(DirectoryLayout::Artifacts)
                }
                DirectoryLayout::Artifacts => Some(DirectoryLayout::Artifacts),
                DirectoryLayout::Twins => Some(DirectoryLayout::Run),
                DirectoryLayout::Stage { visit_count } if visit.is_some_and(|visit| visit <= visit_count) => {
                    Some(DirectoryLayout::Stage { visit_count: 1 })
                }
                _ => recorded.visit_counts.get(&path).map(|&visit_count| DirectoryLayout::Stage { visit_count }),
            };
            match inner_layout {
                _ if is_own => self.own_paths.push(path),
                Some(inner_layout) => {
                    self.add_directory(&path, inner_layout, recorded)?;
                    self.mixed_directories.push(path);
                }
                None => self.other_paths.push(path),
            }
        }
        Ok(())
    }
}

impl JobDir {
    /// Sorts the contents of the job's directory by owner.
    pub fn build_inventory(&self) -> Result<JobFileInventory, JournalError> {
        let scan = |recorded: &RecordedPaths| {
            let mut inventory = JobFileInventory::default();
            inventory
                .add_directory(self.path(), DirectoryLayout::Job, recorded)
                .map_err(JournalError::map_io_error(self.path()))?;
            inventory.own_paths.sort();
            inventory.other_paths.sort();
            Ok(inventory)
        };
        // Most comparisons have no stage directories, and then the journal need not be read.
        let inventory = scan(&RecordedPaths::default())?;
        if inventory.other_paths.is_empty() {
            return Ok(inventory);
        }
        let mut recorded = RecordedPaths::default();
        match self.read_recorded_paths(&mut recorded) {
            // Paths that the readable part of the journal does not name are kept.
            Ok(()) | Err(JournalError::Damaged { .. }) => scan(&recorded),
            Err(error) => Err(error),
        }
    }

    fn read_recorded_paths(&self, recorded: &mut RecordedPaths) -> Result<(), JournalError> {
        let reader = Reader::open(&self.get_journal_path())?;
        let spec = reader.read_spec()?;
        recorded.has_demo_report = spec.kind == JobKind::Conversations && spec.name == DEMO_NAME;
        recorded.kind = Some(spec.kind);
        reader.follow(0, |_, record| {
            let follows_idle_period =
                matches!(record.event, Event::JobResumed { .. } | Event::QuestionAnswered(_) | Event::ScoresChanged(_));
            match recorded.active_periods.last_mut() {
                Some(period) if !follows_idle_period => *period = *period.start()..=record.at.max(*period.end()),
                _ => recorded.active_periods.push(record.at..=record.at),
            }
            let (Some(run), Event::StepFinished(step)) = (record.run, &record.event) else { return };
            let root = if spec.kind == JobKind::Run {
                self.path().into()
            } else {
                self.get_twin_directory(&spec.format_run_name(run))
            };
            let directory = root.join(get_stage_directory(step));
            for ancestor in directory.ancestors().skip(1).take_while(|ancestor| *ancestor != root) {
                recorded.visit_counts.entry(ancestor.into()).or_default();
            }
            *recorded.visit_counts.entry(directory).or_default() += 1;
        })?;
        Ok(())
    }

    /// Whether `path` is in a run's `$FORKCAST_ARTIFACTS`.
    pub(crate) fn is_artifact(&self, path: &Path) -> bool {
        let twins_directory = self.path().join(TWINS_DIRECTORY);
        let is_run_directory =
            |directory: &Path| directory == self.path() || directory.parent() == Some(&twins_directory);
        path.ancestors().any(|part| part.ends_with(ARTIFACTS_DIRECTORY) && part.parent().is_some_and(is_run_directory))
    }

    /// Whether the job has created `path`, or has reserved its name. Both are free of symbolic links.
    pub fn owns_path(&self, path: &Path) -> Result<bool, JournalError> {
        let is_reserved = list_reserved_names().any(|name| path.starts_with(self.path().join(name)));
        let is_created = |inventory: JobFileInventory| inventory.own_paths.iter().any(|own| path.starts_with(own));
        Ok(is_reserved || (path.exists() && !path.ends_with(DEMO_REPORT) && is_created(self.build_inventory()?)))
    }

    /// Deletes what the job created, and its entry in `project`'s list. With `dry_run`, it only says what that is.
    pub fn remove_job(&self, project: &Path, dry_run: bool) -> Result<JobFileInventory, JournalError> {
        let links = self.find_links(project);
        let mut inventory = JobFileInventory::default();
        if self.find_sharing_project().is_none() {
            // An unknown format may have files that this release does not know.
            if let Err(error @ JournalError::UnsupportedFormat { .. }) = self.read_recorded_spec() {
                return Err(error);
            }
            if dry_run && self.is_live() {
                return Err(JournalError::Busy(self.path().into()));
            }
            let _lock = (!dry_run).then(|| self.acquire_lock()).transpose()?;
            inventory = self.build_inventory()?;
            if !dry_run {
                self.remove_own_paths(&inventory)?;
            }
        }
        for link in links {
            if !dry_run {
                fs::remove_file(&link).map_err(JournalError::map_io_error(&link))?;
            }
            inventory.own_paths.push(link);
        }
        Ok(inventory)
    }

    fn remove_own_paths(&self, inventory: &JobFileInventory) -> Result<(), JournalError> {
        let was_made_for_the_job = self.is_created_for_job();
        // These go last, so that an interrupted removal can be repeated.
        let last_paths = [self.get_journal_path(), self.path().join("lock"), self.path().join(".gitignore")];
        let mut paths: Vec<&PathBuf> = inventory.own_paths.iter().collect();
        paths.sort_by_key(|path| last_paths.iter().position(|last| last == *path));
        for path in paths {
            let is_directory = path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
            let removed = if is_directory { force_remove_directory(path) } else { fs::remove_file(path) };
            removed.map_err(JournalError::map_io_error(path))?;
        }
        // `remove_dir` fails on a directory that is not empty, which then stays.
        for directory in &inventory.mixed_directories {
            fs::remove_dir(directory).ok();
        }
        if was_made_for_the_job {
            fs::remove_dir(self.path()).ok();
        }
        Ok(())
    }
}
