//! A mock model hub on a local port, with one tiny model that always replies "yes".

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex},
};

use candle_core::{Device, Tensor, safetensors};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

pub const REPO: &str = "shop/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const ERROR_BODY: &[u8] = br#"{"error": "try later"}"#;

#[derive(Clone, Copy)]
pub enum DownloadFault {
    HeadStatus(u16),
    /// Fails the `GET` that follows a successful `HEAD`.
    GetStatus(u16),
    /// Sends other bytes, of the correct length.
    Garbled,
    /// Sends half the body, with the full `Content-Length`.
    Truncated,
    /// Sends half the body, with no `Content-Length`.
    TruncatedWithoutLength,
}

#[derive(Default)]
pub struct MockHubState {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Faults by file name. Each applies once, to that file's next request.
    pub faults: BTreeMap<String, DownloadFault>,
    pub token: Option<&'static str>,
    /// The file of each request.
    pub requested: Vec<String>,
    /// The file of each `GET` request.
    pub downloaded: Vec<String>,
}

/// Starts the server and returns its URL.
pub async fn start_server(state: Arc<Mutex<MockHubState>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            handle_connection(stream, &state).await;
        }
    });
    endpoint
}

async fn handle_connection(mut stream: TcpStream, state: &Mutex<MockHubState>) {
    let (mut lines, mut head) = (BufReader::new(&mut stream).lines(), Vec::new());
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
        head.push(line);
    }
    let response = state.lock().unwrap().build_response(&head);
    stream.write_all(&response).await.unwrap();
}

impl MockHubState {
    fn build_response(&mut self, head: &[String]) -> Vec<u8> {
        let path = head[0].split(' ').nth(1).unwrap();
        let is_head = head[0].starts_with("HEAD");
        let file = (["main", COMMIT].iter())
            .find_map(|revision| path.strip_prefix(&format!("/{REPO}/resolve/{revision}/")))
            .unwrap_or(path);
        self.requested.push(file.into());
        if !is_head {
            self.downloaded.push(file.into());
        }
        let is_authorized = self.token.is_none_or(|token| head.contains(&format!("authorization: Bearer {token}")));
        let applies_now = |fault: &DownloadFault| is_head == matches!(fault, DownloadFault::HeadStatus(_));
        let fault = if self.faults.get(file).is_some_and(applies_now) { self.faults.remove(file) } else { None };
        let (status, length, body) = match (fault, self.files.get(file)) {
            _ if !is_authorized => (401, Some(0), &[][..]),
            (Some(DownloadFault::HeadStatus(status) | DownloadFault::GetStatus(status)), _) => {
                (status, Some(ERROR_BODY.len()), ERROR_BODY)
            }
            (_, None) => (404, Some(0), &[][..]),
            (Some(DownloadFault::Truncated), Some(body)) => (200, Some(body.len()), &body[..body.len() / 2]),
            (Some(DownloadFault::TruncatedWithoutLength), Some(body)) => (200, None, &body[..body.len() / 2]),
            (Some(DownloadFault::Garbled), Some(body)) => (200, Some(body.len()), &vec![b'<'; body.len()][..]),
            (None, Some(body)) => (200, Some(body.len()), &body[..]),
        };
        let mut headers = length.map(|bytes| format!("content-length: {bytes}\r\n")).unwrap_or_default();
        // As with some mirrors, a 404 does not name the commit.
        if status == 200 {
            let etag = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.files[file]);
            headers += &format!("x-repo-commit: {COMMIT}\r\netag: \"{etag:x}\"\r\n");
        }
        let head = format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n{headers}\r\n");
        [head.as_bytes(), if is_head { &[] } else { body }].concat()
    }

    pub fn put_file(&mut self, file: &str, content: Value) {
        self.files.insert(file.into(), content.to_string().into());
    }

    /// A network with no layers, whose weights are distributed round-robin over `shards`.
    pub fn with_model(shards: &[&str]) -> Self {
        let mut state = Self::default();
        let config = json!({
            "model_type": "llama", "hidden_size": 2, "intermediate_size": 2, "vocab_size": 2, "num_hidden_layers": 0,
            "num_attention_heads": 1, "rms_norm_eps": 1e-5, "max_position_embeddings": 16,
        });
        state.put_file("config.json", config);
        state.put_file("tokenizer_config.json", json!({"chat_template": "{{ messages[0].content }}"}));
        let words = json!({"type": "WordLevel", "vocab": {"no": 0, "yes": 1}, "unk_token": "no"});
        state.put_file("tokenizer.json", json!({"version": "1.0", "added_tokens": [], "model": words}));
        let weights = [
            ("model.embed_tokens.weight", Tensor::new(&[[1f32, 1.0], [1.0, 1.0]], &Device::Cpu)),
            ("model.norm.weight", Tensor::new(&[1f32, 1.0], &Device::Cpu)),
            ("lm_head.weight", Tensor::new(&[[0f32, 0.0], [1.0, 1.0]], &Device::Cpu)),
        ];
        let (mut by_shard, mut index) = (BTreeMap::<_, HashMap<_, _>>::new(), json!({}));
        for ((name, tensor), shard) in weights.into_iter().zip(shards.iter().cycle()) {
            by_shard.entry(*shard).or_default().insert(name, tensor.unwrap());
            index[name] = json!(shard);
        }
        let scratch = tempfile::NamedTempFile::new().unwrap();
        for (shard, tensors) in by_shard {
            safetensors::save(&tensors, scratch.path()).unwrap();
            state.files.insert(shard.into(), std::fs::read(scratch.path()).unwrap());
        }
        if shards.len() > 1 {
            state.put_file("model.safetensors.index.json", json!({"weight_map": index}));
        }
        state
    }
}
