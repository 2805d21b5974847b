use forkcast_journal::{CallRole, JobKind};
use forkcast_model_server::MockResponse;
use forkcast_services::{ChildActor, ProgramExecution, ProgramSource};
use forkcast_tools::Program;

use super::*;
use crate::tests::fixture::{FIRST_RUN, MockParent, TestJob, TestJobBuilder, receive_next};

const TABLES: &str = "[user]\nmax_exchanges = 1\n[scores.greets]\nmatches = \"hello\"";

async fn execute_twin(job: &TestJob) -> Result<(), Interruption> {
    let mut pool = MockParent::spawn_actor().await;
    let state = TwinState::new(RunAssignment { run: FIRST_RUN, leader: None }, pool.actor.0.clone());
    let twin = TwinActor { services: job.services.clone(), caches: job.caches.clone() };
    let twin = ChildActor::spawn_child(twin, state, &job.supervisor).await.unwrap();
    send_message(&twin.0, TwinMessage::Execute);
    let PoolMessage::Finished(FIRST_RUN, result) = receive_next(&mut pool.messages).await else {
        panic!("expected `Finished` for the assigned run")
    };
    result
}

#[tokio::test]
async fn twin_executes_and_scores_each_kind_of_history() {
    let create_builder = |kind| TestJobBuilder::new(kind, TABLES, |_| MockResponse::from_text("hello"));
    for builder in [
        create_builder(JobKind::Experiment).with_pipeline("write [prompt=Write]; start -> write -> exit"),
        create_builder(JobKind::Conversations).with_conversation("Hi"),
    ] {
        let job = builder.start_services().await;
        assert_eq!(execute_twin(&job).await, Ok(()));
        assert_eq!(job.services.journal.read_scores(FIRST_RUN).await.unwrap().scores["greets"], 1.0);
        assert_eq!(job.get_prompts().len(), 1);
    }
}

#[tokio::test]
async fn recorder_pays_for_a_call_once_and_replays_it_to_the_next_execution() {
    let job = TestJobBuilder::new(JobKind::Experiment, "", |_| MockResponse::from_text("hello"));
    let job = job.with_pipeline("start -> exit").start_services().await;
    let script = r#"curl -s -H "Authorization: Bearer $FORKCAST_PROXY_KEY" "$FORKCAST_PROXY_URL/lab/chat/completions" \
        --json '{"model": "small", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}'"#;
    let cwd = &job.services.config.spec.cwd;
    for _ in 0..2 {
        let execution = ProgramExecution {
            program: Program::Script(script.into()),
            cwd: cwd.clone(),
            env: Vec::new(),
            sandbox: None,
            stale_path_detector: None,
            copy_root: None,
            canonical_root: cwd.clone(),
            source: ProgramSource::None,
            role: CallRole::Pipeline,
            twin: Default::default(),
            input: String::new(),
            shares_standard_streams: false,
            timeout: None,
        };
        let outcome = job.open_scope().await.execute_program("program", execution, &job.supervisor).await.unwrap();
        assert!(outcome.stdout.contains("hello"), "{outcome:?}");
        assert_eq!(job.get_prompts(), ["Hi"]);
    }
}

#[tokio::test]
async fn twin_scores_a_recorded_end_without_executing_again() {
    let job = TestJobBuilder::new(JobKind::Conversations, TABLES, |_| MockResponse::from_text("hello"));
    let job = job.with_conversation("Hi").start_services().await;
    job.open_scope().await.record_event("", Event::RunFinished(RunEnd::default().into()));
    assert_eq!(execute_twin(&job).await, Ok(()));
    assert_eq!(job.services.journal.read_scores(FIRST_RUN).await.unwrap().scores["greets"], 0.0);
    assert!(job.get_prompts().is_empty());
}

#[tokio::test]
async fn interrupted_twin_reports_the_interruption_and_records_no_end() {
    let job = TestJobBuilder::new(JobKind::Conversations, TABLES, |_| MockResponse::from_text("hello"));
    let job = job.with_conversation("Hi").start_services().await;
    job.services.pause_token.cancel();
    assert_eq!(execute_twin(&job).await, Err(Interruption::Draining));
    assert!(job.open_scope().await.get_effect_log().end.is_none());
}
