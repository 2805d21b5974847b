//! The Job actor: the root of the tree. It starts runs, decides when the job stops, and records why.

mod children;
mod health;
mod scheduler;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use children::JobChildren;
use forkcast_journal::{
    Event, InboxMessage, JobKind, JobLock, JobStatus, JobStop, JobSummary, JournalError, JournalWriter, Record,
    RunFault, RunId, StoredJob,
};
use forkcast_pipeline::JobConfig;
use forkcast_report::{ViewUpdater, summarize_job};
use forkcast_services::{HandlerResult, Interruption, JobResources, RestartCounter, ServiceHandles, send_message};
use futures::future::BoxFuture;
use health::HealthMonitor;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use scheduler::RunScheduler;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    classifier::Labeller,
    fork_engine::{ForkEngineChildren, ForkEngineEvent},
    pool::PoolFactory,
    twin::abort_run,
};

/// Interval at which the inbox and the time cap are checked.
const TICK_INTERVAL: Duration = Duration::from_millis(50);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);
/// Clock records per time cap: a crash loses at most one interval of elapsed time, and an idle watch does not fill its
/// journal.
const CLOCK_TICKS_PER_CAP: u32 = 1000;
/// After an interrupt or a cancel, model calls in flight have this long to finish.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub enum JobMessage {
    SpawnChildren,
    /// Sent by the children of the given generation.
    RunEnded(u32, RunId, Result<(), Interruption>),
    /// Sent by the ForkEngine of the given generation.
    ForkEngine(u32, ForkEngineEvent),
    Tick,
    /// Stops once the model calls in flight have finished, or after this long.
    Interrupt(Duration),
}

/// A job that is running in this process.
pub struct JobHandle {
    control: JobControl,
    done: oneshot::Receiver<Result<StoredJob, JournalError>>,
}

/// A cloneable handle for stopping a running job.
#[derive(Clone)]
pub struct JobControl(ActorRef<JobMessage>);

impl JobControl {
    /// Starts nothing new, and stops once the model calls in flight have finished, or after [`STOP_TIMEOUT`]. The job
    /// can be resumed.
    pub fn interrupt(&self) {
        send_message(&self.0, JobMessage::Interrupt(STOP_TIMEOUT));
    }

    /// Stops immediately. The cost of the calls in flight is then unknown. The job can be resumed.
    pub fn abort(&self) {
        send_message(&self.0, JobMessage::Interrupt(Duration::ZERO));
    }
}

impl JobHandle {
    pub fn spawn_job(dependencies: JobDependencies, writer: JournalWriter, lock: JobLock) -> BoxFuture<'static, Self> {
        Box::pin(async move {
            let (report, done) = oneshot::channel();
            let (job, _) = Actor::spawn(None, JobActor(dependencies), (writer, lock, report))
                .await
                .expect("a Job's start cannot fail");
            Self { control: JobControl(job), done }
        })
    }

    /// Returns a handle that can interrupt or abort the job.
    pub fn control(&self) -> JobControl {
        self.control.clone()
    }

    /// Waits until the job stops, for any reason, and returns its stored state.
    pub async fn wait(self) -> Result<StoredJob, JournalError> {
        self.done.await.expect("the Job actor crashed; the job can be resumed")
    }
}

/// What a Job actor builds its children from.
pub struct JobDependencies {
    pub config: Arc<JobConfig>,
    pub resources: Arc<JobResources>,
    pub pool_factory: Box<dyn PoolFactory>,
    /// `None` without a `[classifier]`.
    pub labeller: Option<Arc<Labeller>>,
}

struct JobActor(JobDependencies);

type ResultSender = oneshot::Sender<Result<StoredJob, JournalError>>;

struct JobActorState {
    /// `Some` until the first generation of children takes it.
    writer: Option<JournalWriter>,
    children: Option<JobChildren>,
    /// Started and stopped together with `children`.
    fork_engine: Option<ForkEngineChildren>,
    /// Whether the ForkEngine may report more forks.
    is_finding_forks: bool,
    generation: u32,
    restarts: RestartCounter,
    scheduler: RunScheduler,
    health: HealthMonitor,
    interruption: Option<Interruption>,
    stop_request: Option<StopRequest>,
    time_cap: Option<Duration>,
    summary: JobSummary,
    summarised_at: Instant,
    clock_recorded_at: Instant,
    views: Option<ViewUpdater>,
    owner: Option<(JobLock, ResultSender)>,
}

struct StopRequest {
    stop: JobStop,
    deadline: Instant,
}

impl JobActorState {
    /// Requests a stop within `timeout`. An earlier request keeps its status, and the earlier deadline applies.
    fn request_stop(&mut self, stop: JobStop, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let request = self.stop_request.get_or_insert(StopRequest { stop, deadline });
        request.deadline = request.deadline.min(deadline);
        if let Some(children) = &self.children {
            children.services.pause_token.cancel();
        }
    }

    fn record_interruption(&mut self, interruption: Interruption) {
        self.children.iter().for_each(|children| children.services.pause_unless_local(&interruption));
        self.interruption = Some(interruption.select_more_severe(self.interruption.take()));
    }
}

impl JobActor {
    async fn handle_message(
        &self,
        myself: &ActorRef<JobMessage>,
        message: JobMessage,
        actor_state: &mut JobActorState,
    ) -> Result<Option<JobStop>, Interruption> {
        match message {
            JobMessage::SpawnChildren if actor_state.stop_request.is_some() => {}
            JobMessage::SpawnChildren => self.spawn_children(myself, actor_state).await?,
            JobMessage::RunEnded(generation, ..) | JobMessage::ForkEngine(generation, _)
                if generation != actor_state.generation =>
            {
                return Ok(None);
            }
            JobMessage::RunEnded(_, run, Err(Interruption::AwaitsControl(control))) => {
                actor_state.scheduler.defer_run(run, control);
            }
            JobMessage::RunEnded(_, run, result) => {
                let Some(children) = &actor_state.children else { return Ok(None) };
                actor_state.scheduler.record_run_end(run, result.is_ok(), &children.services).await?;
                actor_state.restarts = RestartCounter::default();
                if let Some(fork_engine) = actor_state.fork_engine.as_ref().filter(|_| result.is_ok()) {
                    fork_engine.publish_run(run);
                }
                let services = children.services.clone();
                if let Some(interruption) = self.check_health(run, result, &services, actor_state).await? {
                    actor_state.record_interruption(interruption);
                }
            }
            JobMessage::ForkEngine(_, ForkEngineEvent::Forked(forks)) => actor_state.scheduler.set_fork_count(forks),
            JobMessage::ForkEngine(_, ForkEngineEvent::Ended(result)) => {
                actor_state.is_finding_forks = false;
                result.unwrap_or_else(|interruption| actor_state.record_interruption(interruption));
            }
            JobMessage::Tick => {
                myself.send_after(TICK_INTERVAL, || JobMessage::Tick);
                return self.handle_tick(actor_state).await;
            }
            JobMessage::Interrupt(timeout) => {
                actor_state
                    .request_stop(build_job_stop(JobStatus::Interrupted, "the job was interrupted".into()), timeout);
                if timeout.is_zero() {
                    return Ok(actor_state.stop_request.take().map(|request| request.stop));
                }
            }
        }
        let Some(children) = &actor_state.children else { return Ok(None) };
        if let Some(fork_engine) = actor_state
            .fork_engine
            .as_ref()
            .filter(|_| actor_state.is_finding_forks && actor_state.scheduler.is_decided())
        {
            fork_engine.stop_engine().await;
            actor_state.is_finding_forks = false;
        }
        actor_state.scheduler.update_forecast(&children.services).await?;
        while !children.services.pause_token.is_cancelled()
            && let Some(assignment) = actor_state
                .scheduler
                .take_next_assignment(actor_state.health.get_concurrency_limit(&self.0.config.spec))
        {
            children.pool.start_run(assignment);
        }
        match actor_state.interruption.clone() {
            Some(interruption @ Interruption::Storage(_)) => Err(interruption),
            _ if !actor_state.scheduler.is_idle() || actor_state.stop_request.is_some() => Ok(None),
            Some(interruption) => Err(interruption),
            None if actor_state.is_finding_forks => Ok(None),
            None => match actor_state.health.find_rejection() {
                Some(interruption) => Err(interruption),
                None => self.determine_final_status(children).await.map(Some),
            },
        }
    }

    /// Returns the interruption that the end of `run` causes, if any. Rejected runs whose twin works for other cases
    /// end unscored.
    async fn check_health(
        &self,
        run: RunId,
        result: Result<(), Interruption>,
        services: &Arc<ServiceHandles>,
        actor_state: &mut JobActorState,
    ) -> Result<Option<Interruption>, Interruption> {
        let spec = &self.0.config.spec;
        let checked = match result {
            Ok(()) => {
                actor_state.health.record_finished_run(spec, run);
                match actor_state.health.needs_scores() {
                    true => actor_state.health.record_scores(spec, &services.journal.read_scores(run).await?),
                    false => Ok(()),
                }
            }
            Err(Interruption::Rejected(rejection)) => {
                actor_state.health.record_rejection(spec, run, rejection).inspect_err(|_| services.pause_token.cancel())
            }
            Err(interruption) => Err(interruption),
        };
        // The rejection rate is known only after all other runs have been attempted.
        // A pause stops other runs before they can be rejected too.
        if actor_state.scheduler.is_exhausted() && checked.is_ok() && !services.pause_token.is_cancelled() {
            for (run, rejection) in actor_state.health.take_isolated_rejections() {
                abort_run(services, run, RunFault::RequestRejected, format!("has no score: {}", rejection.cause))
                    .await?;
                actor_state.scheduler.record_run_end(run, true, services).await?;
            }
        }
        Ok(checked.err().filter(|_| actor_state.is_finding_forks || !actor_state.scheduler.is_complete()))
    }

    async fn spawn_children(
        &self,
        myself: &ActorRef<JobMessage>,
        actor_state: &mut JobActorState,
    ) -> Result<(), Interruption> {
        let mut writer =
            actor_state.writer.take().map_or_else(|| JournalWriter::open_journal(&self.0.config.dir), Ok)?;
        actor_state.scheduler = RunScheduler::restore_state(&self.0.config, &self.0.resources, &mut writer)?;
        actor_state.interruption = None;
        actor_state.health = HealthMonitor::restore_state(&self.0.config, writer.state())?;
        let elapsed = Duration::from_millis(writer.state().get_working_ms(0));
        let (job, generation) = (myself.clone(), actor_state.generation);
        let report = Box::new(move |run, result| send_message(&job, JobMessage::RunEnded(generation, run, result)));
        let children = actor_state.children.insert(JobChildren::spawn_children(&self.0, writer, report, myself).await?);
        if let Some(cap) = actor_state.time_cap.filter(|cap| elapsed >= *cap) {
            return Err(build_time_cap_interruption(cap));
        }
        actor_state.scheduler.update_run_set(&children.services).await?;
        let job = myself.clone();
        let report = Arc::new(move |event| send_message(&job, JobMessage::ForkEngine(generation, event)));
        actor_state.fork_engine =
            ForkEngineChildren::spawn_actors(&children.services, self.0.labeller.clone(), report, myself).await?;
        actor_state.is_finding_forks = actor_state.fork_engine.is_some();
        Ok(())
    }

    async fn handle_tick(&self, actor_state: &mut JobActorState) -> Result<Option<JobStop>, Interruption> {
        if self.0.config.dir.read_messages().iter().any(|message| matches!(message, InboxMessage::Cancel)) {
            actor_state.request_stop(JobStop::new_cancelled(), STOP_TIMEOUT);
        }
        let Some(children) = &actor_state.children else {
            return Ok(actor_state.stop_request.take().map(|request| request.stop));
        };
        let progress = children.services.journal.get_progress().await?;
        let is_due = |request: &mut StopRequest| progress.open_call_count == 0 || Instant::now() >= request.deadline;
        if let Some(request) = actor_state.stop_request.take_if(is_due) {
            return Ok(Some(request.stop));
        }
        if let Some(cap) = actor_state.time_cap.filter(|cap| progress.elapsed >= *cap) {
            return Err(build_time_cap_interruption(cap));
        }
        if actor_state.summarised_at.elapsed() >= SUMMARY_INTERVAL {
            actor_state.summarised_at = Instant::now();
            (actor_state.summary.paid, actor_state.summary.finished_runs) = (progress.paid, progress.finished_runs);
            actor_state.summary.in_doubt = progress.in_doubt;
            actor_state.summary.details.get_or_insert_default().question_count = progress.question_count;
            actor_state.summary.runs = actor_state.scheduler.count_planned_runs();
            self.0.config.dir.save_summary(&actor_state.summary)?;
            if actor_state
                .time_cap
                .is_some_and(|cap| actor_state.clock_recorded_at.elapsed() >= cap / CLOCK_TICKS_PER_CAP)
            {
                actor_state.clock_recorded_at = Instant::now();
                children.services.journal.append_record(Record::from_job_event(Event::ClockTicked));
            }
        }
        Ok(None)
    }

    /// A plain run's job takes the run's status. A comparison succeeds whichever twin won, unless no run could be
    /// scored.
    async fn determine_final_status(&self, children: &JobChildren) -> Result<JobStop, Interruption> {
        let (spec, state) = (&self.0.config.spec, children.services.journal.get_state().await?);
        let reader = forkcast_journal::Reader::open(&self.0.config.dir.get_journal_path())?;
        let mut problem = String::new();
        for entry in state.runs.values() {
            let (Some(ended), Some(scored)) = (entry.end, entry.scored) else { continue };
            let (end, scores) = (reader.read_run_end(ended)?, reader.read_run_scores(scored)?);
            if spec.kind == JobKind::Run {
                return Ok(build_job_stop(end.status.into(), end.notes));
            }
            if !scores.scores.is_empty() || (scores.problems.is_empty() && !end.void) {
                return Ok(build_job_stop(JobStatus::Success, String::new()));
            }
            problem = scores.problems.into_iter().next().unwrap_or(end.notes);
        }
        Ok(match state.runs.is_empty() {
            true if spec.kind == JobKind::Watch => build_job_stop(JobStatus::Success, "no trigger matched".into()),
            true => build_job_stop(JobStatus::Success, String::new()),
            false => build_job_stop(JobStatus::Fail, format!("no run could be scored: {problem}")),
        })
    }

    async fn finish_job(&self, myself: &ActorRef<JobMessage>, stop: JobStop, actor_state: &mut JobActorState) {
        let Some((lock, done)) = actor_state.owner.take() else { return };
        let (dir, mut stop) = (&self.0.config.dir, JobStop { chaos: self.0.resources.chaos.get_counts(), ..stop });
        let mut recorded = Err(Interruption::Crashed);
        if let Some(children) = actor_state.children.take() {
            let fork_engine = actor_state.fork_engine.take();
            if let Some(fork_engine) = &fork_engine {
                fork_engine.stop_engine().await;
            }
            children.stop_runs().await;
            if let Some(fork_engine) = fork_engine {
                fork_engine.finish_publishing().await;
                stop.notes = [stop.notes, fork_engine.collect_notes().await].join("\n").trim().into();
            }
            let journal = &children.services.journal;
            recorded = async {
                journal
                    .commit_record(Record::from_job_event(Event::JobStopped(stop.clone())))
                    .await
                    .and(journal.get_state().await)
            }
            .await;
            children.stop_children(&*self.0.pool_factory).await;
        }
        dir.discard_messages(|message| matches!(message, InboxMessage::Cancel));
        let job = match recorded {
            Ok(state) => StoredJob::from_state(dir.clone(), state),
            Err(interruption) => StoredJob::open_job(dir.clone()).map(|mut job| {
                job.state.stop =
                    Some(if matches!(interruption, Interruption::Storage(_)) { interruption.into() } else { stop });
                job
            }),
        };
        if let Some(views) = actor_state.views.take() {
            views.finish_updates().await;
        }
        if let Err(error) = job.as_ref().map_or(Ok(()), |job| dir.save_summary(&summarize_job(job))) {
            tracing::warn!(%error, "`forkcast ls` will show this job as it was earlier");
        }
        drop(lock);
        done.send(job).ok();
        myself.stop(None);
    }
}

fn build_job_stop(status: JobStatus, notes: String) -> JobStop {
    JobStop { status, notes, chaos: None, is_for_question: false }
}

fn build_time_cap_interruption(cap: Duration) -> Interruption {
    Interruption::Budget(format!(
        "the job's cap of {} was reached. Resume with a higher --budget-time",
        humantime::format_duration(cap)
    ))
}

impl Actor for JobActor {
    type Msg = JobMessage;
    type State = JobActorState;
    type Arguments = (JournalWriter, JobLock, ResultSender);

    async fn pre_start(
        &self,
        myself: ActorRef<JobMessage>,
        (writer, lock, done): Self::Arguments,
    ) -> Result<JobActorState, ActorProcessingErr> {
        let (config, state) = (&self.0.config, writer.state());
        let time_cap = state.budget.caps.time;
        send_message(&myself, JobMessage::SpawnChildren);
        myself.send_after(TICK_INTERVAL, || JobMessage::Tick);
        Ok(JobActorState {
            summary: JobSummary::from_state(&config.spec, state),
            summarised_at: Instant::now(),
            clock_recorded_at: Instant::now(),
            views: (config.spec.kind == JobKind::Run).then(|| ViewUpdater::spawn_thread(config.dir.clone())),
            writer: Some(writer),
            children: None,
            fork_engine: None,
            is_finding_forks: false,
            generation: 0,
            restarts: RestartCounter::default(),
            scheduler: RunScheduler::default(),
            health: HealthMonitor::default(),
            interruption: None,
            stop_request: None,
            time_cap,
            owner: Some((lock, done)),
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<JobMessage>,
        message: JobMessage,
        actor_state: &mut JobActorState,
    ) -> HandlerResult {
        match self.handle_message(&myself, message, actor_state).await {
            Ok(None) | Err(Interruption::Crashed) => {}
            Ok(Some(stop)) => self.finish_job(&myself, stop, actor_state).await,
            Err(interruption) => self.finish_job(&myself, interruption.into(), actor_state).await,
        }
        Ok(())
    }

    /// Every actor depends on the Journal, the Budget and the rate limiters, so all children restart together.
    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<JobMessage>,
        event: SupervisionEvent,
        actor_state: &mut JobActorState,
    ) -> HandlerResult {
        let SupervisionEvent::ActorFailed(_, cause) = event else { return Ok(()) };
        let Some(children) = actor_state.children.take() else { return Ok(()) };
        if let Some(fork_engine) = actor_state.fork_engine.take() {
            fork_engine.stop_engine().await;
        }
        children.stop_children(&*self.0.pool_factory).await;
        actor_state.generation += 1;
        match actor_state.restarts.record_failure(&cause, &self.0.resources.chaos) {
            Ok(delay) => drop(myself.send_after(delay, || JobMessage::SpawnChildren)),
            Err(reason) => {
                self.finish_job(
                    &myself,
                    build_job_stop(JobStatus::Interrupted, format!("forkcast {reason}")),
                    actor_state,
                )
                .await
            }
        }
        Ok(())
    }
}
