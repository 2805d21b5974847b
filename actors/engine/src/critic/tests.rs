use forkcast_journal::Event;
use forkcast_model_server::MockResponse;

use super::*;
use crate::tests::fixture::{FIRST_RUN, TestJobBuilder};

#[tokio::test]
async fn critic_reviews_each_draft_in_a_new_conversation_with_the_same_source() {
    let builder = TestJobBuilder::new(JobKind::Experiment, "", |request| {
        let is_revised = request.get_last_text().contains("second draft");
        MockResponse::from_text(format!(r#"{{"satisfied": {is_revised}, "issues": ["too short"]}}"#))
    });
    let statements = "write [prompt=\"Write a poem\"]; check [type=critic, prompt=\"Does it rhyme?\"]\n\
                      start -> write -> exit; check -> write [feedback=true]";
    let job = builder.with_pipeline(statements).start_services().await;
    let writer = job.open_execution("write").await;
    let node = writer.get_graph().find_node("check").unwrap();
    let critic = CriticHandle::spawn_actor(&writer, node, false, &job.supervisor).await.unwrap();

    let scope = writer.get_effect_context();
    let first = critic.request_review(&"first draft".into(), &scope.create_child("round0")).await.unwrap();
    let second = critic.request_review(&"second draft".into(), &scope.create_child("round1")).await.unwrap();
    assert_eq!(first, Review::from_objection("- too short".into()));
    assert!(second.satisfied);
    let prompts = job.get_prompts();
    assert!(prompts[0].contains("Write a poem") && prompts[0].contains("Does it rhyme?"), "{}", prompts[0]);
    assert_eq!(prompts[0].replace("first draft", "second draft"), prompts[1]);
    assert_eq!(job.server.get_requests()[1].messages.len(), 1);
    let keys = job.list_keys(Some(FIRST_RUN), |event| matches!(event, Event::CallFinished(_))).await;
    assert_eq!(keys, ["round0/review.check/turn0", "round1/review.check/turn0"]);
}
