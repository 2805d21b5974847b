//! The fixture of the actors' unit tests: real Journal and Budget actors in a temporary directory, and a mock provider.

use std::{
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use forkcast_config::{Settings, TwinsFile};
use forkcast_core::Caps;
use forkcast_journal::{Event, Fork, JobBudget, JobDir, JobKind, JobSpec, JournalWriter, RunId};
use forkcast_model_server::{MockResponse, ModelServer, ReceivedRequest};
use forkcast_pipeline::{JobConfig, PROMPT_VERSION, ResolvedPipeline, RunState};
use forkcast_services::{
    Account, BudgetActor, BudgetHandle, BudgetMessage, ChildActor, EffectContext, HandlerResult, JobResources,
    JournalActor, JournalHandle, JournalMessage, Options, ReadExtent, ServiceHandles, Workspace,
};
use forkcast_transcript::{Conversation, ConversationCut, ConversationEntry};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, Message, SupervisionEvent};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{
    build_fork,
    caches::TwinCaches,
    execution::{NodeExecution, RunContext},
};

/// The run of the first twin at the first fork.
pub const FIRST_RUN: RunId = RunId(0);
/// Turns a hang into a failure. No test depends on its value.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);
const TWINS: &str = "[twins.brief]\nsystem = \"Be brief.\"\n[twins.kind]\nsystem = \"Be kind.\"\n";

/// A job's configuration, before its journal exists.
pub struct TestJobBuilder {
    pub spec: JobSpec,
    pub forks: Vec<Fork>,
    pub server: ModelServer,
    pub directory: TempDir,
    options: Options,
}

impl TestJobBuilder {
    /// A job of two twins and no forks, whose model answers with `script`. `tables` are added to its twins file.
    pub fn new(
        kind: JobKind,
        tables: &str,
        script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
    ) -> Self {
        let server = ModelServer::start_server(script);
        let directory = tempfile::tempdir().unwrap();
        let cwd = directory.path().join("project");
        std::fs::create_dir(&cwd).unwrap();
        let labels = json!([{"label": "escalation", "pattern": "manager"}, {"label": "chat", "pattern": "."}]);
        std::fs::write(cwd.join("labels.json"), labels.to_string()).unwrap();
        let mut settings: Settings = serde_json::from_value(json!({
            "providers": {"lab": {"api": "openai-chat", "base_url": server.get_base_url()}},
            "prices": {"lab/small": {"input": 1.0, "output": 2.0}},
        }))
        .unwrap();
        settings.defaults.model = Some("lab/small".into());
        let spec = JobSpec {
            id: "test".into(),
            kind,
            wording: PROMPT_VERSION,
            settings,
            budget: JobBudget::new(Caps::default()),
            concurrency: 4,
            twins: TwinsFile::parse_text(&format!("{TWINS}{tables}"), &cwd).unwrap(),
            cwd,
            ..JobSpec::default()
        };
        Self { spec, forks: Vec::new(), server, directory, options: Options::default() }
    }

    /// Adds a pipeline with a `start` node, an `exit` node and the DOT `statements`, and one fork at its start.
    pub fn with_pipeline(mut self, statements: &str) -> Self {
        let path = self.spec.cwd.join("p.dot");
        let source =
            format!("digraph p {{ start [shape=Mdiamond]; exit [shape=Msquare]; node [tools=none]\n{statements}\n}}");
        self.spec.files.insert(path.clone(), source.into());
        self.spec.pipeline = Some(path);
        self.forks.push(Fork { id: "case".into(), case: "case".into(), ..Fork::default() });
        self
    }

    /// Adds a fork after the only message of a conversation, in which the user says `text`.
    pub fn with_conversation(mut self, text: &str) -> Self {
        let cut = ConversationCut { catalyst: 0, end: 1, reason: "test".into(), continuation: Default::default() };
        self.forks.push(build_fork(&build_conversation("chat", text).into(), cut, &[]));
        self
    }

    /// Panics, once, the actor that receives a model's reply that starts with `prefix`.
    pub fn with_panic_on_reply(mut self, prefix: &'static str) -> Self {
        let has_panicked = AtomicBool::new(false);
        self.options.on_text = Some(Arc::new(move |_, _, text| {
            if text.starts_with(prefix) && !has_panicked.swap(true, Ordering::SeqCst) {
                std::panic::resume_unwind(Box::new("a panic that the test requested"));
            }
        }));
        self
    }

    /// Creates the job's directory and journal.
    pub fn create_journal(&self) -> (Arc<JobConfig>, Arc<JobResources>, JournalWriter) {
        let dir = JobDir::from_path(self.directory.path().join("job"));
        dir.create_job().unwrap();
        let writer = JournalWriter::create_journal(&dir, self.spec.clone(), self.forks.clone()).unwrap();
        let config = JobConfig::new(self.spec.clone(), dir, Default::default(), Vec::new());
        let resources = JobResources::new(&config, self.options.clone()).unwrap();
        (config.into(), resources.into(), writer)
    }

    /// Creates the journal and spawns the service actors.
    pub async fn start_services(self) -> TestJob {
        let (config, resources, writer) = self.create_journal();
        let root = MockParent::<()>::spawn_actor().await;
        let supervisor = root.actor.0.get_cell();
        let chaos = resources.chaos.clone();
        let journal = JournalActor::spawn_actor(&config.dir, None, chaos.clone(), writer, &supervisor).await.unwrap();
        let account = Account::new(config.spec.budget.caps, Default::default());
        let budget = ChildActor::spawn_child(BudgetActor(chaos), account, &supervisor).await.unwrap();
        let caches = TwinCaches::new(&config.spec).into();
        let services = ServiceHandles::new(
            config,
            resources,
            JournalHandle(journal.0.clone()),
            BudgetHandle::new(budget.0.clone()),
            supervisor.clone(),
        );
        TestJob { services, caches, supervisor, server: self.server, _owned: (budget, journal, root, self.directory) }
    }
}

/// A job whose service actors are running.
pub struct TestJob {
    pub services: Arc<ServiceHandles>,
    pub caches: Arc<TwinCaches>,
    /// The parent for the actor under test. It ignores its children's failures.
    pub supervisor: ActorCell,
    pub server: ModelServer,
    _owned: (ChildActor<BudgetMessage>, ChildActor<JournalMessage>, MockParent<()>, TempDir),
}

impl TestJob {
    /// Opens the effect context of `FIRST_RUN`, with what the journal holds now.
    pub async fn open_scope(&self) -> EffectContext {
        EffectContext::open_for_run(self.services.clone(), Some(FIRST_RUN), None, Caps::default()).await.unwrap()
    }

    /// Opens the context of `FIRST_RUN` in a pipeline job.
    pub async fn open_run_context(&self) -> RunContext {
        let scope = self.open_scope().await;
        let pipeline = ResolvedPipeline::from_twin(&self.services.config, 0, &Default::default()).unwrap().into();
        let workspace = Workspace::new(&scope, FIRST_RUN, &Fork::default()).into();
        RunContext { pipeline, workspace, scope, branch_handle: None }
    }

    /// Returns the first visit of `FIRST_RUN` to the node `node_id`.
    pub async fn open_execution(&self, node_id: &str) -> NodeExecution {
        let run_context = self.open_run_context().await;
        let node = run_context.pipeline.get_graph().find_node(node_id).unwrap();
        let run_state = RunState::default().into();
        NodeExecution { run_context, run_state, node, incoming_edge: None, is_first_after_resume: false }
    }

    /// Returns the effect key of each event of `run` that satisfies `predicate`, in journal order.
    pub async fn list_keys(&self, run: Option<RunId>, predicate: fn(&Event) -> bool) -> Vec<String> {
        let records = self.services.journal.read_run_log(run, ReadExtent::Whole).await.unwrap().records;
        records.iter().filter(|record| predicate(&record.event)).map(|record| record.key.to_string()).collect()
    }

    /// Returns the last message of each request that the provider has received.
    pub fn get_prompts(&self) -> Vec<String> {
        self.server.get_requests().iter().map(|request| request.get_last_text().into()).collect()
    }
}

/// Returns a conversation in which the user says `text`.
pub fn build_conversation(id: &str, text: &str) -> Conversation {
    let entry = ConversationEntry::new("", forkcast_core::Message::new_user(text));
    Conversation { messages: vec![entry], ..Conversation::new(id) }
}

/// Returns the next value of `receiver`.
pub async fn receive_next<T>(receiver: &mut UnboundedReceiver<T>) -> T {
    tokio::time::timeout(HANG_TIMEOUT, receiver.recv()).await.expect("no message arrived").unwrap()
}

/// An actor that stands in for a parent, and hands its messages to the test.
pub struct MockParent<M: Message> {
    pub actor: ChildActor<M>,
    pub messages: UnboundedReceiver<M>,
}

impl<M: Message> MockParent<M> {
    pub async fn spawn_actor() -> Self {
        let (sender, messages) = unbounded_channel();
        let (actor, _) = Actor::spawn(None, ProbeActor::<M>(PhantomData), sender).await.unwrap();
        Self { actor: ChildActor(actor), messages }
    }
}

struct ProbeActor<M>(PhantomData<fn(M)>);

impl<M: Message> Actor for ProbeActor<M> {
    type Msg = M;
    type State = UnboundedSender<M>;
    type Arguments = UnboundedSender<M>;

    async fn pre_start(&self, _: ActorRef<M>, sender: Self::Arguments) -> Result<Self::State, ActorProcessingErr> {
        Ok(sender)
    }

    async fn handle(&self, _: ActorRef<M>, message: M, sender: &mut Self::State) -> HandlerResult {
        sender.send(message).ok();
        Ok(())
    }

    async fn handle_supervisor_evt(&self, _: ActorRef<M>, _: SupervisionEvent, _: &mut Self::State) -> HandlerResult {
        Ok(())
    }
}
