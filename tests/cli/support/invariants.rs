//! Checks forkcast's invariants at the end of every fault-injection test.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use forkcast_config::TwinConfig;
use forkcast_core::FinishReason;
use forkcast_journal::{CallEnd, CallIntent, Event, JobDir, JobKind, JobSpec, Record, RunStatus, Spend, StoredJob};
use serde_json::Value;

use super::{API_KEY, TestProject};

/// A snapshot of the user's files and the model server's counters. Create it before the job starts.
pub struct InvariantChecker<'a> {
    project: &'a TestProject,
    initial_files: BTreeMap<PathBuf, Vec<u8>>,
    initial_stats: forkcast_model_server::ServerStats,
}

impl<'a> InvariantChecker<'a> {
    pub fn capture_baseline(project: &'a TestProject) -> Self {
        Self { project, initial_files: read_user_files(project), initial_stats: project.server.get_stats() }
    }

    /// Asserts every invariant. `result` is the finished job's JSON result, and `command` is the command line that
    /// started it, without `--logs-root`.
    #[track_caller]
    pub fn assert_invariants(&self, result: &Value, command: &str) {
        let job = StoredJob::open_job(JobDir::from_path(result["logs_dir"].as_str().unwrap().into())).unwrap();
        let mut records = Vec::new();
        job.reader.follow(0, |_, record| records.push(record)).unwrap();
        self.assert_no_duplicate_calls(&records);
        self.assert_usage_within_caps(result);
        assert_calls_charged_within_caps(&records, result);
        assert_no_duplicate_end_events(&records);
        self.assert_twins_are_isolated(&job, &records);
        assert_no_false_success(&job, &records, result);
        super::fairness::assert_verdicts_depend_only_on_twins(&job, result);
        assert_replies_are_deduplicated(&job, &records);
        for (path, bytes) in read_files_recursively(job.dir.path()) {
            assert!(!String::from_utf8_lossy(&bytes).contains(API_KEY), "the key is in {}", path.display());
        }
        self.assert_user_files_are_kept(&job, &records);
        self.assert_rm_deletes_only_job_files(&job);
        self.assert_replay_matches(result, command);
    }

    fn assert_no_duplicate_calls(&self, records: &[Record]) {
        let (mut answered_calls, mut reserved_turns) = (HashSet::new(), 0);
        for Record { run, key, event, .. } in records {
            match event {
                Event::CallStarted(intent) => {
                    assert!(
                        !answered_calls.contains(&(run, key)),
                        "{run:?} {key} was sent again after its final response"
                    );
                    reserved_turns += intent.reserved.turns;
                }
                Event::CallFinished(call) if call.end.is_final() => {
                    assert!(answered_calls.insert((run, key)), "{run:?} {key} has two final responses")
                }
                _ => {}
            }
        }
        let request_count = self.project.server.get_stats().requests - self.initial_stats.requests;
        assert!(
            request_count <= reserved_turns,
            "{request_count} requests were sent, and only {reserved_turns} were recorded first"
        );
    }

    fn assert_usage_within_caps(&self, result: &Value) {
        let current_stats = self.project.server.get_stats();
        let served = [
            ("tokens", "total_tokens", current_stats.count_total_tokens() - self.initial_stats.count_total_tokens()),
            ("turns", "turns", current_stats.requests - self.initial_stats.requests),
        ];
        for (cap, field, served) in served {
            let charged = result["usage"][field].as_u64().unwrap();
            assert!(served <= charged, "{served} {cap} were served, and only {charged} charged");
            assert!(result["budget"][cap].as_u64().is_none_or(|cap| charged <= cap), "{charged} {cap} exceed the cap");
        }
        let cost = result["usage"]["cost_usd"].as_f64().zip(result["budget"]["cost"].as_f64());
        assert!(cost.is_none_or(|(cost, cap)| cost <= cap), "{cost:?} exceeds the cap");
    }

    fn assert_twins_are_isolated(&self, job: &StoredJob, records: &[Record]) {
        if job.spec.kind == JobKind::Run {
            return;
        }
        let mut expected = self.initial_files.clone();
        expected.retain(|path, _| !path.starts_with(job.dir.path()));
        assert_eq!(expected, read_user_files(self.project), "the twins changed the user's files");
        assert_twins_start_identical(&job.spec, records);
    }

    /// Promise 9: only a plain run's own commands and tools may change a file, and only in its workspace.
    fn assert_user_files_are_kept(&self, job: &StoredJob, records: &[Record]) {
        let has_used_workspace = job.spec.kind == JobKind::Run
            && records.iter().any(|record| matches!(record.event, Event::WorkspaceSaved(_)));
        for (path, expected) in &self.initial_files {
            let is_in_workspace = path.starts_with(&job.spec.cwd) && !path.starts_with(job.dir.path());
            if !(has_used_workspace && is_in_workspace) {
                assert!(fs::read(path).is_ok_and(|bytes| bytes == *expected), "{} was changed", path.display());
            }
        }
    }

    /// Promise 9: on a copy of the job with a decoy file in each user-visible directory, `rm` leaves only the user's
    /// files.
    fn assert_rm_deletes_only_job_files(&self, job: &StoredJob) {
        let temp_directory = tempfile::tempdir().unwrap();
        let copy = temp_directory.path().join("job");
        assert!(Command::new("cp").arg("-RPp").arg(job.dir.path()).arg(&copy).status().unwrap().success());
        let mut expected = BTreeSet::from([copy.join("decoy.txt")]);
        for path in read_files_recursively(&copy).into_keys() {
            let relative = path.strip_prefix(&copy).unwrap();
            let is_in_own_directory =
                ["workspace", "artifacts"].iter().any(|name| relative.iter().any(|part| part == *name));
            if self.initial_files.contains_key(&job.dir.path().join(relative)) {
                expected.insert(path);
            } else if !is_in_own_directory && (path.ends_with("status.json") || path.ends_with("workspace.ready")) {
                let decoy = path.with_file_name("decoy.txt");
                fs::write(&decoy, "decoy").unwrap();
                expected.insert(decoy);
            }
        }
        fs::write(copy.join("decoy.txt"), "decoy").unwrap();
        self.project.run_cli(&format!("rm {}", copy.display())).assert_exit_code(0);
        let remaining: BTreeSet<PathBuf> = read_files_recursively(&copy).into_keys().collect();
        assert_eq!(remaining, expected, "`rm` must delete all of the job's files, and no other");
    }

    fn assert_replay_matches(&self, result: &Value, command: &str) {
        let request_count = self.project.server.get_stats().requests;
        let replay = self
            .project
            .run_cli(&format!("{command} --json --replay {}", result["logs_dir"].as_str().unwrap()))
            .parse_json();
        assert_eq!(self.project.server.get_stats().requests, request_count, "the replay called a model");
        assert_eq!(
            get_deterministic_fields(&replay),
            get_deterministic_fields(result),
            "the replay differs: {}",
            replay["notes"]
        );
    }
}

/// Returns the fields of `result` that must be equal between two executions of one job.
pub fn get_deterministic_fields(result: &Value) -> Value {
    let fields = ["run", "twin", "case", "repeat", "status", "stop", "path", "output", "scores"];
    let runs = result["runs"].as_array().unwrap().iter();
    runs.map(|run| fields.iter().map(|field| run[field].clone()).collect::<Value>())
        .chain([result["status"].clone()])
        .collect()
}

/// Promise 3: compares the first requests of one fork's runs. Repeats of a twin must send the same request, and twins
/// that differ only in call settings, such as the model, must send the same prompt.
fn assert_twins_start_identical(spec: &JobSpec, records: &[Record]) {
    let get_prompt_config = |twin: &TwinConfig| TwinConfig {
        name: Default::default(),
        control: None,
        settings: Default::default(),
        queue: None,
        ..twin.clone()
    };
    let prompt_configs: Vec<TwinConfig> = spec.twins.twins.iter().map(get_prompt_config).collect();
    let get_prompt = |intent: &CallIntent| serde_json::json!([intent.system, intent.earlier, intent.latest]);
    let mut started_runs = HashSet::new();
    let mut first_digests = HashMap::new();
    let mut first_prompts = HashMap::new();
    for Record { run, key, event, .. } in records {
        if let (Some(run), Event::CallStarted(intent)) = (*run, event)
            && intent.role.is_under_test()
            && started_runs.insert(run)
        {
            let coordinates = spec.get_coordinates(run);
            let digest = first_digests.entry((coordinates.fork, coordinates.twin, key)).or_insert(intent.digest);
            assert_eq!(*digest, intent.digest, "repeats of one twin sent different first requests");
            let group = prompt_configs.iter().position(|config| *config == prompt_configs[coordinates.twin]);
            let prompt = first_prompts.entry((coordinates.fork, group, key)).or_insert_with(|| get_prompt(intent));
            assert_eq!(*prompt, get_prompt(intent), "twins of one fork sent different first prompts");
        }
    }
}

/// Recomputes usage from `records`. Each call is charged its reservation until it has a result, as it would be after a
/// crash.
fn assert_calls_charged_within_caps(records: &[Record], result: &Value) {
    let (mut caps, mut charged, mut open_reservations) = (Default::default(), Spend::default(), HashMap::new());
    for Record { run, key, event, .. } in records {
        match event {
            Event::JobStarted(spec) => caps = spec.budget.caps,
            Event::JobResumed { budget, .. } => caps = budget.caps,
            Event::CallStarted(intent) if intent.reserved.turns > 0 => {
                open_reservations.insert((run, key), intent.reserved);
                charged += intent.reserved;
                assert!(
                    caps.turns.is_none_or(|cap| charged.turns <= cap)
                        && caps.tokens.is_none_or(|cap| charged.get_total_tokens() <= cap)
                        && caps.cost_usd.is_none_or(|cap| charged.nano_usd <= Spend::to_nano_usd(cap)),
                    "{run:?} {key} took the job to {charged:?}, past {caps:?}"
                );
            }
            Event::CallFinished(call) if !call.borrowed && call.spend.turns > 0 => {
                charged -=
                    open_reservations.remove(&(run, key)).unwrap_or_else(|| panic!("{run:?} {key} had no intent"));
                charged += call.spend;
            }
            _ => {}
        }
    }
    let usage = &result["usage"];
    assert_eq!([&usage["turns"], &usage["total_tokens"]], [charged.turns, charged.get_total_tokens()]);
}

/// Detects two executions of one run, such as when a worker keeps writing after its lease has expired.
fn assert_no_duplicate_end_events(records: &[Record]) {
    let mut ended = HashSet::new();
    for Record { run, key, event, .. } in records {
        let event_description = match event {
            Event::StepFinished(_) => "finished a step",
            Event::RunFinished(_) => "finished",
            Event::RunScored(_) => "was scored",
            Event::ScoresChanged(_) => {
                ended.retain(|(_, _, event_description)| *event_description != "was scored");
                continue;
            }
            _ => continue,
        };
        assert!(ended.insert((run, key, event_description)), "{run:?} {key} {event_description} twice");
    }
}

fn assert_no_false_success(job: &StoredJob, records: &[Record], result: &Value) {
    assert_eq!(job.state.finished_runs as u64, result["planned_runs"].as_u64().unwrap(), "a run never ended");
    let mut runs_with_complete_reply = HashSet::new();
    for record in records {
        match &record.event {
            Event::CallFinished(call) => {
                if let CallEnd::Answered(reply) = &call.end
                    && reply.finish == FinishReason::Complete
                {
                    runs_with_complete_reply.insert(record.run);
                }
            }
            Event::RunFinished(end) if end.status == RunStatus::Success => {
                assert!(!end.void, "a void run has status `success`");
                // An exact replay and a scored transcript have the output of their source.
                let get_probe = |fork: usize| job.state.forks[fork].probe;
                let probe = record.run.and_then(|run| get_probe(job.spec.get_coordinates(run).fork));
                let has_source_output =
                    job.spec.scores_transcripts || probe.is_some_and(|probe| get_probe(probe.source) == Some(probe));
                assert!(
                    has_source_output || end.output.is_empty() || runs_with_complete_reply.contains(&record.run),
                    "a run succeeded without a complete reply"
                );
            }
            _ => {}
        }
    }
}

fn assert_replies_are_deduplicated(job: &StoredJob, records: &[Record]) {
    const MIN_DEDUPLICATED_BYTES: usize = 64;
    let journal = fs::read_to_string(job.dir.get_journal_path()).unwrap();
    let replies = records.iter().filter_map(|record| match &record.event {
        Event::CallFinished(forkcast_journal::CallResult { end: CallEnd::Answered(reply), .. }) => {
            Some(&reply.message.text)
        }
        _ => None,
    });
    for reply in replies.filter(|reply| reply.len() >= MIN_DEDUPLICATED_BYTES).collect::<HashSet<_>>() {
        let escaped = serde_json::to_string(reply).unwrap();
        assert!(journal.matches(escaped.trim_matches('"')).count() <= 1, "{reply:?} is stored more than once");
    }
}

fn read_user_files(project: &TestProject) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = read_files_recursively(&project.get_path(""));
    let jobs: Vec<PathBuf> =
        files.keys().filter(|path| path.ends_with("journal.jsonl")).map(|path| path.parent().unwrap().into()).collect();
    files.retain(|path, _| {
        !path.starts_with(project.get_path(".forkcast")) && !jobs.iter().any(|job| path.starts_with(job))
    });
    files
}

fn read_files_recursively(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => files.extend(read_files_recursively(&entry.path())),
            kind if kind.is_file() => drop(files.insert(entry.path(), fs::read(entry.path()).unwrap())),
            _ => {}
        }
    }
    files
}

#[test]
#[should_panic = "twins of one fork sent different first prompts"]
fn a_twin_that_starts_from_another_state_violates_the_invariant() {
    let project = TestProject::new(super::echo_request);
    project.write_file("cases.jsonl", "{}");
    project.write_file("twins.toml", "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n");
    // The file is outside the twins' workspaces, so the second twin reads what the first one wrote.
    project.write_pipeline(&format!(
        r#"leak [shape=parallelogram, tool_command="echo x >> {0}; wc -l < {0}"]
        tell [prompt="TASK tell $tool_stdout", tools=none]; start -> leak -> tell -> exit"#,
        project.get_path("../shared").display()
    ));
    let command = "experiment p.dot --cases cases.jsonl --twins twins.toml --concurrency 1";
    let invariants = InvariantChecker::capture_baseline(&project);
    invariants.assert_invariants(&project.run_json(command, 0), command);
}
