//! Jobs that fork live conversations. Repeating a command resumes the same job.

use std::path::Path;

use forkcast_broker::{streams, strip_password};
use forkcast_config::{ImportSettings, TwinsFile};
use forkcast_engine::classifier;
use forkcast_ingest::{OtlpEndpoint, Retention, SourceLocation};
use forkcast_journal::{JobDir, JobKind, JobSpec, StoredJob};
use forkcast_services::Options;

use super::{Brief, LaunchError, NewJob};

/// The job that a watch command refers to: a new one, or one that already exists.
pub enum WatchJob {
    New(Box<NewJob>),
    /// For [`resume`](super::resume).
    Existing(JobDir),
}

impl WatchJob {
    /// `source` is a Redis or OTLP URL, a file or `-`. Its password goes into `options`, and not into the job.
    pub async fn find_or_create(
        source: &str,
        twins: TwinsFile,
        brief: &Brief,
        options: &mut Options,
    ) -> Result<Self, LaunchError> {
        Retention::from_environment()?;
        classifier::check_embedding_support(&twins)?;
        if let Some(replayed) = &brief.replay {
            return build_replay_watch(
                &StoredJob::open_job(JobDir::find_job(&brief.project, replayed)?)?,
                twins,
                brief,
                options,
            );
        }
        let location = SourceLocation::parse_text(source);
        check_import_settings(&location, &twins.import)?;
        let (stored, streams) = match location {
            SourceLocation::Otlp(url) => {
                let endpoint =
                    OtlpEndpoint::parse_url(&url).map_err(|error| LaunchError::InvalidOption(error.to_string()))?;
                (format!("otlp://{}", endpoint.address), None)
            }
            SourceLocation::Redis(_) if brief.dry_run => {
                let fix = "Save some payloads to a file, one a line, and watch that";
                return Err(LaunchError::InvalidOption(format!("--dry-run would use up the entries in Redis. {fix}")));
            }
            SourceLocation::Redis(url) => {
                streams::check_server(&url).await?;
                (strip_password(options.source_url.insert(url)), Some(streams::get_stream_names()))
            }
            SourceLocation::File(path) => (resolve_file_source(&brief.project.join(path))?, None),
            SourceLocation::Stdin => (source.into(), None),
        };
        let new_job = |logs_root| -> Result<_, LaunchError> {
            let mut job = NewJob::new(JobKind::Watch, twins.clone(), &Brief { logs_root, ..brief.clone() })?;
            job.spec.name = if stored == "-" { "stdin".into() } else { stored.clone() };
            job.spec.source = Some(stored.clone());
            job.store_pipelines(None, options)?;
            Ok(Box::new(job))
        };
        if brief.dry_run {
            return new_job(brief.logs_root.clone()).map(Self::New);
        }

        let requested_spec = new_job(None)?.spec;
        // Caps are excluded from the hash, so that raising one does not start a new job.
        let identity = |spec: &JobSpec| {
            let twins = TwinsFile { budget: Default::default(), ..spec.twins.clone() };
            let json = serde_json::to_vec(&(&spec.source, twins, &spec.files, &spec.models, &streams));
            xxhash_rust::xxh3::xxh3_64(&json.expect("settings are plain data"))
        };
        let watches = brief.project.join(".forkcast/watch");
        let get_default_root = || watches.join(format!("{:016x}", identity(&requested_spec)));
        // After the project has moved, the job's directory is named by the hash of its former paths.
        let find_existing = || {
            let is_same = |spec: JobSpec| identity(&spec) == identity(&requested_spec);
            let mut paths = std::fs::read_dir(&watches).ok()?.flatten().map(|entry| entry.path());
            paths.find(|path| JobDir::from_path(path.clone()).read_spec().is_ok_and(is_same))
        };
        let root = brief.logs_root.clone().or_else(find_existing).unwrap_or_else(get_default_root);
        let dir = JobDir::from_path(brief.project.join(&root));
        if !dir.contains_job() {
            return new_job(Some(root)).map(Self::New);
        }
        let existing_spec = dir.read_spec()?;
        if existing_spec.kind != JobKind::Watch || identity(&existing_spec) != identity(&requested_spec) {
            return Err(LaunchError::InvalidOption(format!(
                "{} holds a job with another source, other twins or another model. Continue it as it was with \
                 `forkcast resume`, or choose another --logs-root",
                root.display()
            )));
        }
        Ok(Self::Existing(dir))
    }
}

/// Fails for `[import]` settings that `location` would ignore.
fn check_import_settings(location: &SourceLocation, import: &ImportSettings) -> Result<(), LaunchError> {
    let is_otlp = matches!(location, SourceLocation::Otlp(_));
    let formats: &[&str] = if is_otlp { &["otel-genai", "openinference"] } else { &["generic"] };
    let cause = match &import.format {
        Some(format) if !formats.contains(&format.as_str()) => {
            format!("this source cannot be read as `{format}`. Use `fork` for saved files, or otlp:// for live spans")
        }
        _ if is_otlp && (import.has_layout() || import.timestamp.is_some()) => {
            "spans have a fixed layout. Remove `messages`, `conversation_id`, `role`, `content` and `timestamp` from `[import]`".into()
        }
        _ if matches!(location, SourceLocation::Redis(_)) && !import.filters.is_empty() => {
            "--where cannot select among the payloads in Redis. Remove it".into()
        }
        _ => return Ok(()),
    };
    Err(LaunchError::InvalidOption(cause))
}

/// A stream cannot be read twice, so the forks come from the replayed job too.
fn build_replay_watch(
    replayed: &StoredJob,
    twins: TwinsFile,
    brief: &Brief,
    options: &Options,
) -> Result<WatchJob, LaunchError> {
    if replayed.spec.kind != JobKind::Watch {
        return Err(LaunchError::InvalidJobState(format!(
            "job {} is no watch. Replay it with the command that started it",
            replayed.spec.id
        )));
    }
    let mut job = NewJob::new(JobKind::Watch, twins, brief)?;
    job.spec.name = replayed.spec.name.clone();
    job.store_pipelines(None, options)?;
    job.forks =
        replayed.state.forks.iter().map(|fork| replayed.reader.read_fork(fork.offset)).collect::<Result<_, _>>()?;
    Ok(WatchJob::New(job.into()))
}

/// Returns the absolute form of `path` without resolving symlinks, because a link may later point to the next file.
fn resolve_file_source(path: &Path) -> Result<String, LaunchError> {
    if !path.is_file() {
        return Err(LaunchError::InvalidOption(format!(
            "{} is not a file. --source takes redis://HOST:PORT, otlp://HOST:PORT, a JSONL file, or - for a pipe",
            path.display()
        )));
    }
    let absolute = std::path::absolute(path)
        .map_err(|error| LaunchError::InvalidOption(format!("cannot use {}: {error}", path.display())))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|_| LaunchError::InvalidOption(format!("{} is not named in UTF-8. Rename it", path.display())))
}
