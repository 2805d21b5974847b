use forkcast_core::Message;
use forkcast_journal::Event;
use forkcast_model_server::MockResponse;

use super::*;
use crate::tests::fixture::{FIRST_RUN, TestJob, TestJobBuilder};

async fn start_job(kind: JobKind, method: &str) -> TestJob {
    let tables = format!("[classifier]\nuser_catalogue = \"labels.json\"\nmethods = [\"{method}\"]");
    let builder = TestJobBuilder::new(kind, &tables, |request| {
        MockResponse::from_text(if request.get_last_text().contains("manager") { "escalation" } else { "chat" })
    });
    builder.with_conversation("Hi").start_services().await
}

fn list_labels(entries: &[ConversationEntry]) -> Vec<Option<&str>> {
    entries.iter().map(|entry| entry.touchpoint.as_deref()).collect()
}

#[tokio::test]
async fn classifier_asks_once_per_distinct_text_and_a_watch_keeps_no_labels_in_memory() {
    for (kind, method, expected_request_count) in
        [(JobKind::Conversations, "model", 2), (JobKind::Watch, "model", 4), (JobKind::Watch, "regex", 0)]
    {
        let job = start_job(kind, method).await;
        let labeller = job.caches.labeller.clone().unwrap();
        let classifier =
            ClassifierHandle::spawn_for_job(job.services.clone(), labeller, &job.supervisor).await.unwrap();
        for _ in 0..2 {
            let mut entries =
                ["Hi", "Your manager", "Hi"].map(|text| ConversationEntry::new("", Message::new_user(text)));
            classifier.label_source_entries(&mut entries.each_mut()).await.unwrap();
            assert_eq!(list_labels(&entries), [Some("chat"), Some("escalation"), Some("chat")]);
        }
        assert_eq!(job.get_prompts().len(), expected_request_count, "{kind} by {method}");
    }
}

#[tokio::test]
async fn twin_labels_are_recorded_in_the_run_under_their_message_index() {
    let job = start_job(JobKind::Conversations, "model").await;
    let mut entries = [Message::new_assistant("Hello"), Message::new_user("Your manager")]
        .map(|message| ConversationEntry::new("", message));
    let labeller = job.caches.labeller.as_ref().unwrap();
    label_twin_messages(labeller, &job.open_scope().await, &mut entries, &job.supervisor).await.unwrap();
    assert_eq!(list_labels(&entries), [None, Some("escalation")]);
    assert_eq!(job.list_keys(Some(FIRST_RUN), |event| matches!(event, Event::CallFinished(_))).await, ["label1/vote0"]);
}
