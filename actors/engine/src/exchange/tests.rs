use forkcast_journal::JobKind;
use forkcast_model_server::MockResponse;

use super::*;
use crate::tests::fixture::{TestJob, TestJobBuilder};

async fn start_job() -> TestJob {
    let statements = "graph [mode=free_flow]; split [shape=component]; merge [shape=tripleoctagon]\n\
                      a [prompt=A]; b [prompt=B]; start -> split -> a -> merge -> exit; split -> b -> merge\n\
                      a -> b [feedback=true]";
    let builder = TestJobBuilder::new(JobKind::Experiment, "", |_| MockResponse::new_empty());
    builder.with_pipeline(statements).start_services().await
}

/// Spawns the Exchange of the fan-out, and returns its group with the author `a`, which is in branch 0.
async fn spawn_exchange(job: &TestJob) -> (BranchGroup, NodeId) {
    let execution = job.open_execution("split").await;
    let scope = execution.get_effect_context();
    let group = BranchGroup::new(execution.get_pipeline(), execution.node, scope, 2, &job.supervisor).await.unwrap();
    (group, execution.get_graph().find_node("a").unwrap())
}

#[tokio::test]
async fn waiting_branch_gets_the_draft_of_its_own_round_also_after_a_restart() {
    let job = start_job().await;
    let (group, author) = spawn_exchange(&job).await;
    let writer = group.acquire_branch(0).await;
    let reader = group.acquire_branch(1).await;
    let post_drafts = async {
        for (round, text) in [(0, "first"), (0, "repeated"), (1, "second")] {
            writer.post_draft(author, round, text.into()).await.unwrap();
        }
    };
    let (received, ()) = tokio::join!(reader.wait_for_drafts(vec![author], 1), post_drafts);
    assert_eq!(received.unwrap().drafts, [(author, "second".into())]);

    let (restarted_group, _) = spawn_exchange(&job).await;
    let received = restarted_group.acquire_branch(1).await.wait_for_drafts(vec![author], 0).await;
    assert_eq!(received.unwrap().drafts, [(author, "first".into())]);
}

#[tokio::test]
async fn interruption_of_an_author_interrupts_the_branch_that_waits_for_it() {
    let job = start_job().await;
    let (group, author) = spawn_exchange(&job).await;
    group.acquire_branch(0).await.finish_branch(Some(Interruption::Draining));
    assert_eq!(group.acquire_branch(1).await.wait_for_drafts(vec![author], 0).await, Err(Interruption::Draining));
}
