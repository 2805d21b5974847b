//! Generates chat completions with a Llama-family model.

use std::sync::Arc;

use candle_core::Tensor;
use candle_nn::ops::softmax_last_dim;
use forkcast_core::{AssistantMessage, CallError, FinishReason, Reply, Request, Text, Usage};
use forkcast_llm::strip_reasoning;
use rand::distr::{Distribution, weighted::WeightedIndex};
use serde_json::Value;
use tokenizers::{DecodeOptions, Tokenizer};
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::{
    ComputeError, LoadError, ModelHub,
    compute_pool::ComputePool,
    llama::{KvCache, Llama, LlamaConfig},
    model_directory::{CONFIG_FILE, ModelDirectory, ModelRequirements},
    prefix_cache::{BLOCK_TOKENS, PrefixCache},
    prompt::{PromptEncoder, TEMPLATE_FILE, TOKENIZER_CONFIG_FILE},
    tool_calls,
};

const GENERATION_CONFIG_FILE: &str = "generation_config.json";
/// At or below this, decoding is greedy: dividing by the temperature could overflow, and sampling would pick the most
/// probable token anyway.
const MIN_TEMPERATURE: f64 = 1e-7;
const REQUIREMENTS: ModelRequirements = ModelRequirements {
    model_types: &["llama", "qwen2"],
    optional_files: &[TOKENIZER_CONFIG_FILE, TEMPLATE_FILE, GENERATION_CONFIG_FILE],
};

/// A loaded chat model. Clones share its weights and its threads.
#[derive(Clone)]
pub struct ChatModel {
    model: Arc<LoadedChatModel>,
    compute_pool: ComputePool,
}

struct LoadedChatModel {
    name: Text,
    network: Llama,
    tokenizer: Tokenizer,
    prompt_encoder: PromptEncoder,
    prefix_cache: PrefixCache,
    stop_tokens: Vec<u32>,
    window_tokens: usize,
}

impl ChatModel {
    /// A very small model, suitable only for demonstrations.
    pub const DEMO_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

    /// Loads a model from a directory, or from a Hugging Face repository, which is downloaded on first use.
    pub async fn load_model(repo_or_directory: &str) -> Result<Self, LoadError> {
        Self::load_from_hub(&ModelHub::from_env(), repo_or_directory).await
    }

    /// Like [`Self::load`], with an explicit `hub`.
    pub async fn load_from_hub(hub: &ModelHub, repo_or_directory: &str) -> Result<Self, LoadError> {
        let directory = hub.locate_model(repo_or_directory, &REQUIREMENTS).await?;
        let compute_pool = ComputePool::new();
        let model = compute_pool.run_task(move || LoadedChatModel::load_model(&directory)).await??;
        Ok(Self { model: Arc::new(model), compute_pool })
    }

    /// Returns the maximum number of tokens that a request and its reply may have together.
    pub fn get_window_tokens(&self) -> usize {
        self.model.window_tokens
    }

    /// Generates a reply, streaming its text to `on_text`. Dropping the future cancels generation.
    pub async fn complete_request(
        &self,
        request: &Request,
        on_text: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Reply, CallError> {
        let (chunk_sender, mut chunk_receiver) = mpsc::unbounded_channel::<String>();
        let model = self.model.clone();
        let request = request.clone();
        let relay = async {
            while let Some(chunk) = chunk_receiver.recv().await {
                on_text(&chunk);
            }
        };
        let (reply, ()) =
            tokio::join!(self.compute_pool.run_task(move || model.generate_reply(&request, &chunk_sender)), relay);
        reply?
    }
}

impl LoadedChatModel {
    fn load_model(directory: &ModelDirectory) -> Result<Self, LoadError> {
        let config: LlamaConfig = directory.read_json(CONFIG_FILE)?;
        let tokenizer = directory.load_tokenizer()?;
        let prompt_encoder = PromptEncoder::load_tokenizer(directory, &tokenizer)?;
        let mut stop_tokens =
            Vec::from_iter(prompt_encoder.get_eos_token().and_then(|token| tokenizer.token_to_id(token)));
        for file in [CONFIG_FILE, GENERATION_CONFIG_FILE] {
            let ids = &directory.read_optional_json::<Value>(file)?.unwrap_or_default()["eos_token_id"];
            let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
            stop_tokens.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
        }
        Ok(Self {
            name: directory.model.as_str().into(),
            network: directory.load_network(|weights| Llama::load_weights(&config, weights))?,
            prefix_cache: PrefixCache::default(),
            window_tokens: config.max_position_embeddings,
            tokenizer,
            prompt_encoder,
            stop_tokens,
        })
    }

    fn generate_reply(&self, request: &Request, chunk_sender: &UnboundedSender<String>) -> Result<Reply, CallError> {
        let prompt = self.prompt_encoder.encode_request(request, &self.tokenizer, self.window_tokens)?;
        let output_limit = (request.max_output_tokens as usize).min(self.window_tokens - prompt.len());
        let mut reply = self.generate_tokens(&prompt, output_limit, request.temperature, chunk_sender)?;
        reply.omissions.extend((request.count_images() > 0).then_some(forkcast_core::Omission::Images));
        if self.prompt_encoder.supports_tools && !request.tools.is_empty() && reply.finish == FinishReason::Complete {
            reply.message = tool_calls::parse_tool_calls(&reply.message.text, request.messages.len());
        }
        Ok(reply)
    }

    fn generate_tokens(
        &self,
        prompt: &[u32],
        output_limit: usize,
        temperature: Option<f64>,
        chunk_sender: &UnboundedSender<String>,
    ) -> Result<Reply, ComputeError> {
        let mut cache = self.network.create_cache(prompt.len() + output_limit)?;
        self.prefix_cache.restore_longest_prefix(prompt, &mut cache)?;
        let mut usage = Usage { input: prompt.len() as u64, cache_read: cache.len as u64, ..Usage::default() };
        let mut state = self.forward_tokens(&prompt[cache.len..], &mut cache, chunk_sender)?;
        self.prefix_cache.store_prefix(&self.network, prompt, &cache)?;

        let mut decoder = self.tokenizer.decode_stream(Vec::new(), DecodeOptions::default());
        let mut text = String::new();
        let mut finish = FinishReason::Truncated;
        for generated_count in 1..=output_limit {
            let token = sample_token(&self.network.compute_logits(&state)?, temperature)?;
            usage.output += 1;
            if self.stop_tokens.contains(&token) {
                finish = FinishReason::Complete;
                break;
            }
            if let Some(chunk) = decoder.step(&[token])? {
                text.push_str(&chunk);
                let _ = chunk_sender.send(chunk);
            }
            if generated_count < output_limit {
                state = self.forward_tokens(&[token], &mut cache, chunk_sender)?;
            }
        }
        strip_reasoning(&mut text);
        let message = AssistantMessage { text: text.into(), ..AssistantMessage::default() };
        Ok(Reply { message, finish, usage: Some(usage), served_model: Some(self.name.clone()), ..Reply::default() })
    }

    /// Runs `tokens` through the network in blocks. Fails once `chunk_sender` is closed.
    fn forward_tokens(
        &self,
        tokens: &[u32],
        cache: &mut KvCache,
        chunk_sender: &UnboundedSender<String>,
    ) -> Result<Tensor, ComputeError> {
        let mut state = None;
        for block in tokens.chunks(BLOCK_TOKENS) {
            if chunk_sender.is_closed() {
                return Err(ComputeError::Cancelled);
            }
            state = Some(self.network.run_forward_pass(block, cache)?);
        }
        Ok(state.expect("a restored prefix always leaves a token to read"))
    }
}

/// Returns the most probable token, or samples one if `temperature` is set. Sampling is unseeded, because repeats of
/// one request must be independent.
fn sample_token(logits: &Tensor, temperature: Option<f64>) -> Result<u32, ComputeError> {
    let Some(temperature) = temperature.filter(|temperature| *temperature > MIN_TEMPERATURE) else {
        return Ok(logits.argmax(0)?.to_scalar()?);
    };
    let probabilities = softmax_last_dim(&(logits / temperature)?)?.to_vec1::<f32>()?;
    let tokens = WeightedIndex::new(probabilities)?;
    Ok(tokens.sample(&mut rand::rng()) as u32)
}
