//! Runs a pipeline with a custom handler, transform, lint, interviewer and event observer. It needs no model.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use forkcast_actors::{Brief, Gates, Handler, JobResult, NewJob, Options, Task};
use forkcast_graph::{Diagnostic, Dot, Graph, Outcome};
use forkcast_journal::{Answer, Event, Question, Record};
use futures::future::BoxFuture;

const PIPELINE: &str = r#"digraph release {
    goal = "Count these four words"
    start -> count -> gate
    count [type="word_count"]
    gate  [shape=hexagon, label="Is ${words} right?"]
    gate -> exit  [label="Yes", condition="words=4"]
    gate -> count [label="No"]
}"#;

struct WordCount;

impl Handler for WordCount {
    fn execute<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let words: Vec<&str> = task.context["graph.goal"].split_whitespace().collect();
            if let Err(error) = task.artifacts.store(&task.node.id, &words) {
                return Outcome::fail(error.to_string());
            }
            Outcome { context_updates: [("words".into(), words.len().to_string().into())].into(), ..Outcome::success() }
        })
    }
}

fn limit_every_node(dot: &mut Dot) {
    dot.nodes.iter_mut().for_each(|node| node.attributes.set("max_visits", "2"));
}

fn require_a_goal(graph: &Graph) -> Vec<Diagnostic> {
    graph
        .goal
        .is_empty()
        .then(|| Diagnostic::error("has_goal", "every pipeline here needs a goal"))
        .into_iter()
        .collect()
}

/// Says "No" at the gate, and then `second_answer`.
async fn release(pipeline: &str, second_answer: &'static str) -> anyhow::Result<JobResult> {
    let mut options = Options::default();
    options.register("word_count", WordCount);
    options.extensions.transforms.push(Arc::new(limit_every_node));
    options.extensions.lints.push(Arc::new(require_a_goal));
    let answers = Mutex::new(VecDeque::from(["No", second_answer]));
    options.gates = Gates::Ask(Arc::new(move |question: &Question| {
        println!("asked: {}", question.text);
        answers.lock().ok()?.pop_front().map(|answer| Answer::Given(answer.into()))
    }));
    options.on_event = Some(Arc::new(|record: &Record| {
        if let Event::StepFinished(step) = &record.event {
            println!("{}: {}", step.node, step.outcome.status);
        }
    }));

    let project = tempfile::tempdir()?;
    std::fs::write(project.path().join("release.dot"), pipeline)?;
    let brief = Brief { project: project.path().into(), ..Brief::default() };
    let job = NewJob::run("release.dot".as_ref(), &brief, &options)?.start(options).await?;
    Ok(JobResult::of(&job.wait().await?)?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let result = release(PIPELINE, "Yes").await?;
    println!("{}: {}", result.status, result.runs[0].path.join(" "));
    Ok(())
}

#[tokio::test]
async fn each_extension_has_its_effect() {
    assert_eq!(release(PIPELINE, "Yes").await.unwrap().runs[0].path.join(" "), "start count gate count gate exit");
    assert!(release(PIPELINE, "No").await.unwrap().notes.contains("`count` already ran 2 times"));
    let aimless = release(&PIPELINE.replace("goal =", "label ="), "Yes").await;
    assert!(aimless.is_err_and(|error| error.to_string().contains("needs a goal")));
}
