//! Turns texts into unit vectors with a BERT sentence model.

use std::sync::Arc;

use candle_core::Tensor;
use forkcast_core::Text;
use futures::future::try_join_all;
use serde_json::Value;
use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};

use crate::{
    ComputeError, LoadError, ModelHub,
    bert::{Bert, BertConfig},
    compute_pool::ComputePool,
    model_directory::{CONFIG_FILE, ModelDirectory, ModelRequirements},
};

const SENTENCE_CONFIG_FILE: &str = "sentence_bert_config.json";
const POOLING_CONFIG_FILE: &str = "1_Pooling/config.json";
const REQUIREMENTS: ModelRequirements =
    ModelRequirements { model_types: &["bert"], optional_files: &[SENTENCE_CONFIG_FILE, POOLING_CONFIG_FILE] };
/// Maximum tokens per batch. A longer text forms a batch by itself.
const BATCH_TOKENS: usize = 128;
/// Texts are truncated to this size before tokenization. It far exceeds any model's context window.
const MAX_TEXT_BYTES: usize = 64 << 10;
/// Leaves space for the special tokens at the start and end of a text.
const MIN_WINDOW_TOKENS: usize = 8;

/// A loaded embedding model. Clones share its weights and its threads.
#[derive(Clone)]
pub struct Embedder {
    model: Arc<LoadedEmbeddingModel>,
    compute_pool: ComputePool,
}

struct LoadedEmbeddingModel {
    network: Bert,
    tokenizer: Tokenizer,
    encode_options: EncodeOptions,
    /// Whether to use CLS pooling instead of mean pooling.
    pools_first_token: bool,
}

/// The tokens of each text.
type TokenBatch = Vec<Vec<u32>>;

impl Embedder {
    /// The model that is used unless the user names another.
    pub const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

    /// Loads a model from a directory, or from a Hugging Face repository, which is downloaded on first use.
    pub async fn load_model(repo_or_directory: &str) -> Result<Self, LoadError> {
        Self::load_from_hub(&ModelHub::from_env(), repo_or_directory).await
    }

    /// Like [`Self::load`], with an explicit `hub`.
    pub async fn load_from_hub(hub: &ModelHub, repo_or_directory: &str) -> Result<Self, LoadError> {
        let directory = hub.locate_model(repo_or_directory, &REQUIREMENTS).await?;
        let compute_pool = ComputePool::new();
        let model = compute_pool.run_task(move || LoadedEmbeddingModel::load_model(&directory)).await??;
        Ok(Self { model: Arc::new(model), compute_pool })
    }

    /// Returns one unit vector per text, in order. A text longer than the model's context window is truncated.
    pub async fn embed_texts(&self, texts: Vec<Text>) -> Result<Vec<Vec<f32>>, ComputeError> {
        let model = self.model.clone();
        let batches = self.compute_pool.run_task(move || model.tokenize_into_batches(&texts)).await??;
        let embedded = try_join_all(batches.into_iter().map(|batch| {
            let model = self.model.clone();
            self.compute_pool.run_task(move || model.embed_batch(&batch))
        }));
        let mut vectors = Vec::new();
        for batch in embedded.await? {
            vectors.extend(batch?);
        }
        Ok(vectors)
    }
}

impl LoadedEmbeddingModel {
    fn load_model(directory: &ModelDirectory) -> Result<Self, LoadError> {
        let config: BertConfig = directory.read_json(CONFIG_FILE)?;
        let sentence: Value = directory.read_optional_json(SENTENCE_CONFIG_FILE)?.unwrap_or_default();
        let pooling: Value = directory.read_optional_json(POOLING_CONFIG_FILE)?.unwrap_or_default();
        let max_sequence_length = sentence["max_seq_length"].as_u64().map_or(usize::MAX, |tokens| tokens as usize);
        let max_length = max_sequence_length.min(config.max_position_embeddings).max(MIN_WINDOW_TOKENS);
        // A literal `[SEP]` in a text is encoded as plain text.
        let encode_options = EncodeOptions::default()
            .with_encode_special_tokens(true)
            .with_padding(Override::Off)
            .with_truncation(TruncationParams::default().with_max_length(max_length));
        Ok(Self {
            network: directory.load_network(|weights| Bert::load_weights(&config, weights))?,
            tokenizer: directory.load_tokenizer()?,
            encode_options,
            pools_first_token: pooling["pooling_mode_cls_token"] == true,
        })
    }

    fn tokenize_into_batches(&self, texts: &[Text]) -> Result<Vec<TokenBatch>, ComputeError> {
        let mut batches: Vec<TokenBatch> = Vec::new();
        for text in texts {
            let truncated_text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
            let tokens = self.tokenizer.encode(truncated_text, &self.encode_options).wait()?[0].ids().to_vec();
            let has_capacity =
                |batch: &TokenBatch| batch.iter().map(Vec::len).sum::<usize>() + tokens.len() <= BATCH_TOKENS;
            match batches.last_mut() {
                Some(batch) if has_capacity(batch) => batch.push(tokens),
                _ => batches.push(vec![tokens]),
            }
        }
        Ok(batches)
    }

    fn embed_batch(&self, batch: &TokenBatch) -> candle_core::Result<Vec<Vec<f32>>> {
        let pool_to_unit_vector = |states: &Tensor| {
            // A sum has the direction of the mean.
            let pooled = if self.pools_first_token { states.get(0)? } else { states.sum(0)? };
            pooled.broadcast_div(&pooled.sqr()?.sum_all()?.sqrt()?.maximum(f32::MIN_POSITIVE)?)?.to_vec1()
        };
        self.network.run_forward_pass(batch)?.iter().map(pool_to_unit_vector).collect()
    }
}
