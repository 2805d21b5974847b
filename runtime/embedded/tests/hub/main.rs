//! Tests downloads against a local mock hub with fault injection.

mod server;

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use forkcast_core::{CallError, ErrorCode, Message, Request};
use forkcast_embedded::{ChatModel, LoadError, ModelHub};
use serde_json::json;
use server::{COMMIT, DownloadFault, MockHubState, REPO};
use tempfile::TempDir;
use tokio::net::TcpSocket;

const WEIGHTS: &str = "model.safetensors";

struct HubFixture {
    hub: ModelHub,
    state: Arc<Mutex<MockHubState>>,
    cache: TempDir,
}

impl HubFixture {
    async fn new(shards: &[&str]) -> Self {
        let (state, cache) = (Arc::new(Mutex::new(MockHubState::with_model(shards))), TempDir::new().unwrap());
        let hub = ModelHub {
            endpoint: server::start_server(state.clone()).await,
            token: None,
            cache: Some(cache.path().into()),
            is_offline: false,
        };
        Self { hub, state, cache }
    }

    fn lock_server_state(&self) -> MutexGuard<'_, MockHubState> {
        self.state.lock().unwrap()
    }

    fn count_downloads(&self, file: &str) -> usize {
        self.lock_server_state().downloaded.iter().filter(|downloaded| *downloaded == file).count()
    }

    async fn assert_model_replies(&self) {
        let request =
            Request { messages: vec![Message::new_user("no")].into(), max_output_tokens: 1, ..Request::default() };
        let chat = ChatModel::load_from_hub(&self.hub, REPO).await.unwrap();
        assert_eq!(&*chat.complete_request(&request, &mut |_| {}).await.unwrap().message.text, "yes");
    }

    async fn expect_load_error(&self, repo: &str) -> LoadError {
        ChatModel::load_from_hub(&self.hub, repo).await.err().expect("the model loaded")
    }

    fn get_snapshot_path(&self) -> PathBuf {
        self.cache.path().join("models--shop--tiny/snapshots").join(COMMIT)
    }

    /// Fills the cache as another Hugging Face client would, with no markers for absent files.
    fn write_partial_cache(&self, omitted_file: &str) {
        let snapshot = self.get_snapshot_path();
        let refs = self.cache.path().join("models--shop--tiny/refs");
        fs::create_dir_all(&snapshot).unwrap();
        fs::create_dir_all(&refs).unwrap();
        fs::write(refs.join("main"), COMMIT).unwrap();
        for (file, content) in self.lock_server_state().files.iter().filter(|(file, _)| *file != omitted_file) {
            fs::write(snapshot.join(file), content).unwrap();
        }
    }

    /// Points the hub at a port that refuses connections for as long as the returned socket is open.
    fn disconnect_hub(&mut self) -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        self.hub.endpoint = format!("http://me:secret@{}", socket.local_addr().unwrap());
        socket
    }
}

#[tokio::test]
async fn cached_model_loads_without_requests() {
    let fixture = HubFixture::new(&[WEIGHTS]).await;
    fixture.assert_model_replies().await;
    fixture.lock_server_state().requested.clear();
    fixture.assert_model_replies().await;
    assert_eq!(fixture.lock_server_state().requested, [""; 0]);
}

#[tokio::test]
async fn every_shard_is_fetched_once_and_a_missing_one_is_named() {
    let fixture = HubFixture::new(&["a.safetensors", "b.safetensors"]).await;
    fixture.lock_server_state().faults.insert("b.safetensors".into(), DownloadFault::HeadStatus(404));
    assert!(
        matches!(fixture.expect_load_error(REPO).await, LoadError::Incomplete { file, .. } if file == "b.safetensors")
    );
    fixture.assert_model_replies().await;
    assert_eq!(["a.safetensors", "b.safetensors", WEIGHTS].map(|file| fixture.count_downloads(file)), [1, 1, 0]);
}

#[tokio::test]
async fn a_shard_must_be_a_plain_file_name() {
    let fixture = HubFixture::new(&["a.safetensors", "../b.safetensors"]).await;
    assert!(fixture.expect_load_error(REPO).await.to_string().contains("`../b.safetensors` is not a file name"));
}

#[tokio::test]
async fn an_unknown_or_misspelt_repository_is_not_retried() {
    let fixture = HubFixture::new(&[WEIGHTS]).await;
    let error = fixture.expect_load_error("shop/other").await;
    assert!(matches!(error, LoadError::UnknownRepo { status: 404, .. }), "{error}");
    assert!(matches!(CallError::from(error), CallError::Blocked(_)));
    for name in ["tiny", "shop/tiny/main", "shop/..", "shop/tiny?x", ""] {
        assert!(matches!(fixture.expect_load_error(name).await, LoadError::InvalidName(_)), "{name}");
    }
}

#[tokio::test]
async fn gated_repository_requires_a_token() {
    let mut fixture = HubFixture::new(&[WEIGHTS]).await;
    fixture.lock_server_state().token = Some("open");
    assert!(fixture.expect_load_error(REPO).await.to_string().contains("set HF_TOKEN"));
    fixture.hub.token = Some("open".into());
    fixture.assert_model_replies().await;
}

#[tokio::test]
async fn unreachable_hub_is_a_retryable_error() {
    let mut fixture = HubFixture::new(&[WEIGHTS]).await;
    let _socket = fixture.disconnect_hub();
    let error = fixture.expect_load_error(REPO).await;
    assert!(error.to_string().contains("HF_ENDPOINT") && !error.to_string().contains("secret"), "{error}");
    assert!(matches!(CallError::from(error), CallError::Unavailable { .. }));
}

#[tokio::test]
async fn a_failed_download_is_not_cached_and_the_next_succeeds() {
    let fixture = HubFixture::new(&[WEIGHTS]).await;
    for file in ["config.json", "tokenizer_config.json", "tokenizer.json", WEIGHTS] {
        for fault in [
            DownloadFault::Truncated,
            DownloadFault::TruncatedWithoutLength,
            DownloadFault::Garbled,
            DownloadFault::HeadStatus(429),
            DownloadFault::HeadStatus(503),
            DownloadFault::GetStatus(429),
            DownloadFault::GetStatus(503),
        ] {
            fixture.lock_server_state().faults.insert(file.into(), fault);
            let error = fixture.expect_load_error(REPO).await;
            assert!(matches!(error, LoadError::Network { .. }), "{file}: {error}");
            assert!(!fixture.get_snapshot_path().join(file).exists(), "{file}: {error}");
        }
    }
    fixture.assert_model_replies().await;
}

#[tokio::test]
async fn cache_of_another_client_loads_when_the_hub_is_unreachable() {
    let mut fixture = HubFixture::new(&[WEIGHTS]).await;
    fixture.write_partial_cache("");
    let _socket = fixture.disconnect_hub();
    fixture.assert_model_replies().await;
}

#[tokio::test]
async fn only_files_missing_from_the_cache_are_downloaded() {
    for file in ["tokenizer_config.json", WEIGHTS] {
        let fixture = HubFixture::new(&[WEIGHTS]).await;
        fixture.write_partial_cache(file);
        fixture.assert_model_replies().await;
        assert_eq!(fixture.lock_server_state().downloaded, [file]);
    }
}

#[tokio::test]
async fn offline_mode_sends_no_request_and_names_a_missing_file() {
    let mut fixture = HubFixture::new(&[WEIGHTS]).await;
    fixture.hub.is_offline = true;
    assert_eq!(fixture.expect_load_error(REPO).await.error_code(), "model_not_found");
    fixture.write_partial_cache(WEIGHTS);
    assert!(matches!(fixture.expect_load_error(REPO).await, LoadError::NotCached { file, .. } if file == WEIGHTS));
    fixture.write_partial_cache("");
    fixture.assert_model_replies().await;
    assert_eq!(fixture.lock_server_state().requested, [""; 0]);
}

/// Each load opens the lock file separately, as another process would.
#[tokio::test]
async fn concurrent_loads_download_once() {
    let fixture = HubFixture::new(&[WEIGHTS]).await;
    tokio::join!(fixture.assert_model_replies(), fixture.assert_model_replies());
    assert_eq!(["config.json", WEIGHTS].map(|file| fixture.count_downloads(file)), [1, 1]);
}

#[tokio::test]
async fn unsupported_model_is_rejected_before_downloading_weights() {
    for config in [json!({"model_type": "gemma"}), json!({"model_type": "llama", "quantization_config": {}})] {
        let fixture = HubFixture::new(&[WEIGHTS]).await;
        fixture.lock_server_state().put_file("config.json", config);
        assert!(matches!(fixture.expect_load_error(REPO).await, LoadError::Unsupported { .. }));
        assert_eq!(fixture.count_downloads(WEIGHTS), 0);
    }
}
