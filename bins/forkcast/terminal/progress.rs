//! A job's progress: a live line on a terminal, and plain lines elsewhere.

use std::{
    io::IsTerminal,
    sync::Arc,
    time::{Duration, Instant},
};

use forkcast_journal::{CallEnd, Event, JobKind, JobSpec, JobSummary, Record, Spend, StoredJob};
use forkcast_report::{compute_interim_comparisons, describe_event, format_cost, truncate_line};
use forkcast_services::Options;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::{PROGRESS_BARS, format_count, print_stderr};
use crate::{error::Result, project::open_job};

const REDRAW_INTERVAL: Duration = Duration::from_millis(80);
/// Interval between progress lines of a comparison when stderr is not a terminal.
const PLAIN_REPORT_INTERVAL: Duration = Duration::from_secs(5);
/// Maximum number of a comparison's warnings that are printed per redraw.
const MAX_PENDING_WARNINGS: usize = 5;
/// Minimum interval between computations of a watch's interim verdicts. The interval is also at least
/// `VERDICT_INTERVAL_FACTOR` times the duration of the last computation.
const MIN_VERDICT_INTERVAL: Duration = Duration::from_secs(1);
const VERDICT_INTERVAL_FACTOR: u32 = 20;
const STREAM_PREVIEW_CHARS: usize = 60;

/// Lines queued for the next redraw.
static PENDING_LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub struct ProgressDisplay {
    state: Arc<Mutex<ProgressState>>,
    shows_run_count: bool,
    /// The id of a watch job.
    watch_job_id: Option<String>,
}

/// Updated from the journal actor, which must not block on terminal output.
#[derive(Default)]
struct ProgressState {
    /// Includes `in_doubt`.
    total_spend: Spend,
    in_doubt: Spend,
    run_count: u64,
    finished_runs: u64,
    activity: String,
    streamed_text: String,
}

impl ProgressDisplay {
    /// Installs callbacks in `options` that track the job's progress. `previous_summary` gives the totals of a resumed
    /// job.
    pub fn attach_to_job(
        spec: &JobSpec,
        runs: usize,
        previous_summary: Option<&JobSummary>,
        options: &mut Options,
    ) -> Self {
        let (paid, finished_runs) =
            previous_summary.map(|summary| (summary.paid, summary.finished_runs as u64)).unwrap_or_default();
        let in_doubt = previous_summary.map(|summary| summary.in_doubt).unwrap_or_default();
        let state = Arc::new(Mutex::new(ProgressState {
            total_spend: paid,
            in_doubt,
            run_count: runs as u64,
            finished_runs,
            ..ProgressState::default()
        }));
        let shows_run_count = spec.kind != JobKind::Run;
        let watch_job_id = (spec.kind == JobKind::Watch).then(|| spec.id.clone());
        let (spec, event_state, previous_callback) = (spec.clone(), state.clone(), options.on_event.take());
        options.on_event = Some(Arc::new(move |record| {
            event_state.lock().handle_record(&spec, record);
            previous_callback.iter().for_each(|observe| observe(record));
        }));
        if !shows_run_count && std::io::stderr().is_terminal() {
            let text_state = state.clone();
            options.on_text = Some(Arc::new(move |_, _, text| text_state.lock().streamed_text.push_str(text)));
        }
        Self { state, shows_run_count, watch_job_id }
    }

    /// Displays progress until `work` completes, and returns its output.
    pub async fn display_until_complete<T>(self, work: impl Future<Output = T>) -> T {
        let template = if self.shows_run_count {
            "{bar:24} {pos}/{len} runs  {elapsed}  {wide_msg}"
        } else {
            "{spinner} {elapsed}  {wide_msg}"
        };
        let style = ProgressStyle::with_template(template).expect("the template is fixed");
        let bar = PROGRESS_BARS.add(ProgressBar::new(0).with_style(style));
        let (is_terminal, mut last_report) = (std::io::stderr().is_terminal(), (Instant::now(), String::new()));
        let verdict_task =
            self.watch_job_id.clone().map(|job| tokio::spawn(poll_interim_verdicts(job, self.state.clone())));
        let draw = || {
            let progress_state = self.state.lock();
            let (finished_runs, runs, spent, activity) = (
                progress_state.finished_runs,
                progress_state.run_count,
                progress_state.format_spending(),
                progress_state.format_activity(),
            );
            drop(progress_state);
            flush_pending_lines();
            if is_terminal {
                bar.update(|state| (state.set_len(runs), state.set_pos(finished_runs)).0);
                bar.set_message(format!("{spent}  {activity}"));
            } else if self.shows_run_count && last_report.0.elapsed() >= PLAIN_REPORT_INTERVAL {
                let report = format!("{finished_runs}/{runs} runs, {spent}");
                if report != last_report.1 {
                    print_stderr(&report);
                }
                last_report = (Instant::now(), report);
            }
        };
        let (mut work, mut draw) = (std::pin::pin!(work), draw);
        loop {
            let done = tokio::time::timeout(REDRAW_INTERVAL, &mut work).await;
            draw();
            if let Ok(value) = done {
                verdict_task.inspect(|verdict_task| verdict_task.abort());
                bar.finish_and_clear();
                return value;
            }
        }
    }
}

/// Prints the queued lines immediately, for example before a question is displayed.
pub(super) fn flush_pending_lines() {
    let lines = std::mem::take(&mut *PENDING_LINES.lock());
    if !lines.is_empty() {
        print_stderr(&lines.join("\n"));
    }
}

/// Recomputes the verdicts of job `id` periodically and queues them for printing when they change.
async fn poll_interim_verdicts(id: String, state: Arc<Mutex<ProgressState>>) -> Result<()> {
    let (mut job, mut last_verdicts, mut counted_runs, mut interval) =
        (None::<StoredJob>, String::new(), 0, MIN_VERDICT_INTERVAL);
    loop {
        tokio::time::sleep(interval).await;
        let finished_runs = state.lock().finished_runs;
        if std::mem::replace(&mut counted_runs, finished_runs) == finished_runs {
            continue;
        }
        let (id, started) = (id.clone(), Instant::now());
        let compute_verdicts = move || {
            let mut job = job.map_or_else(|| open_job(&id), Ok)?;
            job.refresh_state()?;
            let verdicts: Vec<String> =
                compute_interim_comparisons(&job)?.iter().map(|row| row.format_sentence()).collect();
            Result::<_>::Ok((Some(job), verdicts.join("\n  ")))
        };
        let verdicts;
        (job, verdicts) = tokio::task::spawn_blocking(compute_verdicts).await.map_err(std::io::Error::from)??;
        interval = MIN_VERDICT_INTERVAL.max(started.elapsed() * VERDICT_INTERVAL_FACTOR);
        if verdicts != last_verdicts {
            let runs = job.as_ref().map_or(0, |job| job.state.finished_runs as u64);
            PENDING_LINES.lock().push(format!("standings after {}:\n  {verdicts}", format_count(runs, "run")));
            last_verdicts = verdicts;
        }
    }
}

impl ProgressState {
    fn handle_record(&mut self, spec: &JobSpec, record: &Record) {
        let is_plain_run = spec.kind == JobKind::Run;
        let is_warning = match &record.event {
            Event::CallFinished(call) => {
                self.total_spend += if call.borrowed { Spend::default() } else { call.spend };
                self.in_doubt += if call.is_in_doubt() { call.spend } else { Spend::default() };
                !matches!(call.end, CallEnd::Answered(_))
            }
            Event::Forked(_) => return self.run_count += spec.count_runs_per_fork() as u64,
            Event::RunScored(scored) => {
                self.finished_runs += 1;
                !scored.problems.is_empty()
            }
            Event::ActionStarted { repeated, .. } => *repeated,
            Event::WorkspaceSaved(saved) => saved.tree.is_none(),
            Event::StepRetried { .. } | Event::ThreadCompacted { .. } => is_plain_run,
            _ => false,
        };
        if is_plain_run && matches!(record.event, Event::CallStarted(_) | Event::ActionStarted { .. }) {
            self.activity = describe_event(spec, record).unwrap_or_default();
            self.streamed_text.clear();
        }
        let should_print = if is_plain_run {
            is_warning || matches!(record.event, Event::StepFinished(_))
        } else {
            is_warning && PENDING_LINES.lock().len() < MAX_PENDING_WARNINGS
        };
        if should_print {
            PENDING_LINES.lock().extend(describe_event(spec, record));
        }
    }

    fn format_spending(&self) -> String {
        let forkcast_report::SpendingReport { known, in_doubt, .. } =
            forkcast_report::SpendingReport::new(self.total_spend, self.in_doubt);
        let price = known.cost_usd.map(|usd| format!(", {}", format_cost(Some(usd)))).unwrap_or_default();
        let in_doubt = forkcast_report::describe_in_doubt(&in_doubt).map(|amount| format!(" ({amount} in doubt)"));
        format!("{}{price}{}", format_count(known.total_tokens, "token"), in_doubt.unwrap_or_default())
    }

    fn format_activity(&self) -> String {
        let latest = &self.streamed_text
            [self.streamed_text.floor_char_boundary(self.streamed_text.len().saturating_sub(STREAM_PREVIEW_CHARS))..];
        format!("{}  {}", truncate_line(&self.activity, STREAM_PREVIEW_CHARS), latest).replace(char::is_control, " ")
    }
}
