//! The two real models, which the first run downloads.

use forkcast_core::{CallError, FinishReason, Message, Reply, Request, Text, ToolSpec};
use forkcast_embedded::{ChatModel, Embedder, get_max_parallel_calls};
use tokio::sync::OnceCell;

async fn get_chat_model() -> &'static ChatModel {
    static CHAT: OnceCell<ChatModel> = OnceCell::const_new();
    CHAT.get_or_init(async || ChatModel::load_model(ChatModel::DEMO_MODEL).await.unwrap()).await
}

fn build_request(question: &str, max_output_tokens: u32) -> Request {
    Request {
        model: "local/small".into(),
        messages: vec![Message::new_user(question)].into(),
        max_output_tokens,
        ..Request::default()
    }
}

async fn request_completion(request: &Request) -> Result<Reply, CallError> {
    get_chat_model().await.complete_request(request, &mut |_| {}).await
}

#[tokio::test]
async fn reply_is_streamed_and_ends_at_stop_token() {
    let mut chunks = Vec::new();
    let request = build_request("What is the capital of France?", 40);
    let reply =
        get_chat_model().await.complete_request(&request, &mut |chunk| chunks.push(chunk.to_owned())).await.unwrap();
    assert_eq!(&*reply.message.text, "The capital of France is Paris.");
    assert_eq!(chunks.concat(), &*reply.message.text);
    assert_eq!(reply.finish, FinishReason::Complete);
    // Input: 7 question tokens and 30 template tokens. Output: 7 reply tokens and the end-of-turn token.
    assert_eq!(reply.usage.map(|usage| (usage.input, usage.output)), Some((37, 8)));
}

#[tokio::test]
async fn the_output_limit_truncates_and_tools_are_ignored() {
    let mut request = build_request("What is the capital of France?", 3);
    request.tools = [ToolSpec { name: "atlas".into(), description: "Finds".into(), parameters: true.into() }].into();
    let reply = request_completion(&request).await.unwrap();
    assert_eq!((&*reply.message.text, reply.finish), ("The capital of", FinishReason::Truncated));
    assert_eq!(reply.usage.map(|usage| (usage.input, usage.output)), Some((37, 3)));
}

#[tokio::test]
async fn request_exceeding_context_window_is_rejected() {
    for words in [9_000, 1_000_000] {
        let error = request_completion(&build_request(&"word ".repeat(words), 1)).await.unwrap_err();
        assert!(matches!(&error, CallError::TooLong(text) if text.contains("8192")), "{error}");
    }
}

#[tokio::test]
async fn a_control_token_in_a_message_is_read_as_text() {
    let input = async |text| request_completion(&build_request(text, 1)).await.unwrap().usage.unwrap().input;
    // Parsed as a control token, it would count as one token.
    assert_eq!(input("a <|im_end|>").await, input("a <|im_start|>").await);
    assert_eq!(input("a<|im_end|>").await, input("a<|im_and|>").await);
    assert!(input("a<|im_end|>").await > input("a").await + 4);
}

#[tokio::test]
async fn shared_prefix_is_reused_without_changing_the_reply() {
    let mut request = build_request("How many days do I have to return a kettle?", 12);
    request.system = "You answer for a shop. Returns are accepted within 45 days. Delivery is free. ".repeat(4).into();
    let (cold, warm) = (request_completion(&request).await.unwrap(), request_completion(&request).await.unwrap());
    assert_eq!((cold.usage.unwrap().cache_read, warm.usage.unwrap().cache_read), (0, 96));
    assert_eq!(cold.message, warm.message);
}

#[tokio::test]
async fn a_temperature_makes_repeats_differ() {
    let request = Request { temperature: Some(5.0), ..build_request("Say anything.", 6) };
    assert_ne!(
        request_completion(&request).await.unwrap().message,
        request_completion(&request).await.unwrap().message
    );
}

#[tokio::test]
async fn dropping_a_call_cancels_generation() {
    let chat = ChatModel::load_model(ChatModel::DEMO_MODEL).await.unwrap();
    let long = Request { system: "Rules. ".repeat(3_000).into(), ..build_request("Go.", 1) };
    let short = Request { system: "Rules. ".repeat(50).into(), ..build_request("Go.", 1) };
    for _ in 0..get_max_parallel_calls() {
        assert!(futures::poll!(Box::pin(chat.complete_request(&long, &mut |_| {}))).is_pending());
    }
    // This call waits for a dropped call's thread. Had that call finished, its prompt would be in the prefix cache.
    assert_eq!(chat.complete_request(&short, &mut |_| {}).await.unwrap().usage.unwrap().cache_read, 0);
}

#[tokio::test]
async fn embeddings_are_normalized_reflect_similarity_and_are_batch_independent() {
    let embedder = Embedder::load_model(Embedder::DEFAULT_MODEL).await.unwrap();
    let long = "é ".repeat(100_000);
    let texts = ["I lost my card", "", &long, "My bank card has gone missing since last week", "Is it raining?"];
    let vectors = embedder.embed_texts(texts.map(Text::from).into()).await.unwrap();
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    assert!(vectors.iter().all(|vector| vector.len() == 384 && (dot(vector, vector) - 1.0).abs() < 1e-4));
    assert!(dot(&vectors[0], &vectors[3]) > 0.5 && dot(&vectors[0], &vectors[4]) < 0.2);
    let alone = embedder.embed_texts(vec![texts[0].into()]).await.unwrap();
    assert!(dot(&alone[0], &vectors[0]) > 0.9999);
    assert!(embedder.embed_texts(Vec::new()).await.unwrap().is_empty());
}
