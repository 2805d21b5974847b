//! Unit tests of the Judge actor.

use forkcast_journal::{Fork, JobKind, RunEnd, RunStatus, StopReason};
use forkcast_model_server::MockResponse;
use forkcast_services::{ChildActor, Workspace};

use crate::{
    judge::{JudgeActor, JudgeMessage, ScoringInput},
    tests::fixture::{FIRST_RUN, TestJob, TestJobBuilder},
};

async fn spawn_judge(status: RunStatus, stop: StopReason) -> (TestJob, ChildActor<JudgeMessage>) {
    let tables = "[scores.quality]\njudge = \"Is it good?\"";
    let builder = TestJobBuilder::new(JobKind::Conversations, tables, |_| MockResponse::from_text(r#"{"score": 1}"#));
    let job = builder.with_conversation("Hi").start_services().await;
    let scope = job.open_scope().await;
    let input = ScoringInput {
        end: RunEnd { status, stop, ..RunEnd::default() },
        output: "the reply".into(),
        transcript: None,
        task: "the task".into(),
        fork: Fork::default().into(),
        workspace: Workspace::new(&scope, FIRST_RUN, &Fork::default()).into(),
    };
    let judge =
        JudgeActor::spawn_actor(scope, job.caches.score_patterns.clone(), input, None, &job.supervisor).await.unwrap();
    (job, judge)
}

#[tokio::test]
async fn judge_pays_for_its_scores_once() {
    let (job, judge) = spawn_judge(RunStatus::Success, StopReason::Completed).await;
    for _ in 0..2 {
        assert_eq!(judge.send_request(JudgeMessage::Score).await.unwrap().unwrap().scores["quality"], 1.0);
    }
    let [prompt] = &job.get_prompts()[..] else { panic!("expected one request") };
    assert!(prompt.contains("the reply") && prompt.contains("the task"), "{prompt}");
}

#[tokio::test]
async fn judge_gives_a_run_without_a_reply_the_worst_score_and_calls_no_model() {
    let (job, judge) = spawn_judge(RunStatus::Fail, StopReason::BotError).await;
    let scores = judge.send_request(JudgeMessage::Score).await.unwrap().unwrap();
    assert_eq!(scores.scores["quality"], job.services.config.spec.twins.scores[0].get_worst_value());
    assert!(scores.has_skipped_scorers && job.get_prompts().is_empty());
}
