use std::sync::Arc;

use forkcast_core::Caps;
use forkcast_journal::JobKind;
use forkcast_model_server::MockResponse;
use forkcast_services::Workspace;
use forkcast_transcript::END_SIGNAL;

use super::{
    bot::{BotContext, BotHandle},
    cache::ForkContext,
    simulated_user::SimulatedUserHandle,
    *,
};
use crate::tests::fixture::{FIRST_RUN, TestJob, TestJobBuilder};

/// Starts a job whose model sends `replies` in order, and then empty replies.
async fn start_job(replies: Vec<String>) -> (TestJob, Arc<ForkContext>) {
    let builder = TestJobBuilder::new(JobKind::Conversations, "", move |request| {
        replies.get(request.index).map_or_else(MockResponse::new_empty, MockResponse::from_text)
    });
    let job = builder.with_conversation("Hi").start_services().await;
    let fork = job.services.journal.read_fork(0).await.unwrap();
    let fork_context = job.caches.conversations.get_fork_context(&job.services.config, 0, &fork);
    (job, fork_context)
}

fn list_request_texts(job: &TestJob, request_index: usize) -> Vec<String> {
    job.server.get_requests()[request_index].messages.iter().map(|message| message.text.clone()).collect()
}

#[tokio::test]
async fn bot_keeps_its_history_between_exchanges_and_an_empty_reply_is_its_error() {
    let (job, fork_context) = start_job(vec!["Hello".into(), "Tomorrow".into()]).await;
    let scope = job.open_scope().await;
    let context = BotContext {
        run: FIRST_RUN,
        simulator: scope.create_child("tools"),
        endpoint: scope.create_child("endpoint"),
        caps: Caps::default(),
        cache: job.caches.conversations.clone(),
        workspace: Workspace::new(&scope, FIRST_RUN, &fork_context.fork).into(),
        environment: None,
        fork_context,
        scope,
    };
    let bot = BotHandle::spawn_actor(context, &job.supervisor).await.unwrap();
    assert!(bot.request_reply(1, None).await.unwrap().1.is_ok());
    let (turn, _) = bot.request_reply(2, Some("When?".into())).await.unwrap();
    assert_eq!(&**turn.entries[0].message.get_text(), "Tomorrow");
    assert_eq!(list_request_texts(&job, 1), ["Hi", "Hello", "When?"]);

    let (_, result) = bot.request_reply(3, Some("Why?".into())).await.unwrap();
    assert!(matches!(result, Err(ConversationError::Stopped(StopReason::BotError, _))));
}

#[tokio::test]
async fn simulated_user_retries_an_empty_reply_and_keeps_only_usable_ones_in_its_history() {
    let (job, fork_context) = start_job(vec![String::new(), "When?".into(), format!("Thanks\n{END_SIGNAL}")]).await;
    let scope = job.open_scope().await;
    let user = SimulatedUserHandle::spawn_actor(scope, &fork_context, "In a hurry", &job.supervisor).await.unwrap();
    let first = user.request_reply(2, "Hello".into()).await.ok().unwrap();
    assert_eq!((first.text.as_deref(), first.ends_chat), (Some("When?"), false));
    let second = user.request_reply(3, "Tomorrow".into()).await.ok().unwrap();
    assert_eq!((second.text.as_deref(), second.ends_chat), (Some("Thanks"), true));
    let texts = list_request_texts(&job, 2);
    assert_eq!(texts[texts.len() - 4..], ["Hi", "Hello", "When?", "Tomorrow"]);
    assert!(job.server.get_requests()[2].system.contains("In a hurry"));
}
