//! Per-process settings for running a job. Unlike the job's spec, they are not stored.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use forkcast_graph::{Context, Extensions, Graph, Node, Outcome};
use forkcast_journal::{Answer, Question, Record, RunId};
use futures::future::BoxFuture;

use crate::artifacts::Artifacts;

/// Called with each record as it is appended. It runs on the Journal actor, so it must not block.
pub type EventObserver = Arc<dyn Fn(&Record) + Send + Sync>;
/// Called with the run, the call's key and the text of each chunk of a streamed reply.
pub type TextObserver = Arc<dyn Fn(Option<RunId>, &str, &str) + Send + Sync>;

/// Settings of the process that runs a job: gate policy, observers, extensions and overrides.
#[derive(Clone, Default)]
pub struct Options {
    pub gates: Gates,
    pub on_event: Option<EventObserver>,
    pub on_text: Option<TextObserver>,
    /// Custom transforms and lints.
    pub extensions: Extensions,
    /// Overrides the job's stored concurrency.
    pub concurrency: Option<usize>,
    /// The seed of a schedule of injected faults.
    pub chaos: Option<u64>,
    /// The URL that a watch job reads, with the password that the job does not store.
    pub source_url: Option<String>,
    /// The broker URL for a resumed job, if the broker has moved or the URL must include the password.
    pub broker: Option<String>,
    /// The program that local workers run, if not the `forkcast` on the `PATH`.
    pub forkcast: Option<PathBuf>,
    /// A recorded program reads this process's standard input, and writes to its standard error. If that input is a
    /// terminal, the program's standard output is shown there too.
    pub shares_standard_streams: bool,
    handlers: HashMap<String, Arc<dyn Handler>>,
}

impl Options {
    /// The handler that is registered for the node type `name`.
    pub fn get_handler(&self, name: &str) -> Option<&Arc<dyn Handler>> {
        self.handlers.get(name)
    }

    /// The node types that have a handler, in no particular order.
    pub fn list_handler_names(&self) -> impl Iterator<Item = &str> {
        self.handlers.keys().map(String::as_str)
    }

    /// Registers `handler` to execute the nodes whose `type` is `name`.
    pub fn register(&mut self, name: &str, handler: impl Handler + 'static) {
        self.extensions.handler_types.push(name.into());
        self.handlers.insert(name.into(), Arc::new(handler));
    }
}

/// Policy for answering human gates. Every policy that waits also accepts an answer posted to the job's inbox.
#[derive(Clone, Default)]
pub enum Gates {
    /// Stops the job once nothing else can run.
    #[default]
    Pause,
    /// Keeps the job alive until the inbox has the answer.
    Wait,
    AutoApprove,
    Fail,
    Ask(Arc<dyn Interviewer>),
}

/// Answers the questions of human gates, one at a time.
pub trait Interviewer: Send + Sync {
    /// Returns the answer to `question`. `None` pauses the job with the question open.
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Option<Answer>>;
}

impl<F: Fn(&Question) -> Option<Answer> + Send + Sync> Interviewer for F {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Option<Answer>> {
        Box::pin(async move { self(question) })
    }
}

/// Executes a custom node type. Its outcome is journaled, so it runs again only if a crash interrupted it.
pub trait Handler: Send + Sync {
    fn execute<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Outcome>;
}

/// The input of a `Handler`: one node and its execution environment.
pub struct Task<'a> {
    pub node: &'a Node,
    pub context: &'a Context,
    pub graph: &'a Graph,
    /// The user's files, or a twin's copy of them.
    pub workspace: &'a Path,
    pub logs_root: &'a Path,
    pub artifacts: Artifacts,
}
