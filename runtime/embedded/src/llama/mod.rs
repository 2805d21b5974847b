//! The Llama network. candle's implementation cannot continue from part of a KV cache, and copies the whole cache for
//! each token.

mod config;

use candle_core::{D, DType, Device, Module, Result, Tensor, bail};
use candle_nn::{Embedding, RmsNorm, VarBuilder, ops::softmax_last_dim, rotary_emb::rope};
pub use config::LlamaConfig;
use config::compute_rope_frequencies;

use crate::matmul::{Projection, multiply_matrices};

#[derive(Clone, Copy)]
struct HeadLayout {
    query: usize,
    key_value: usize,
    size: usize,
}

pub struct Llama {
    embedding: Embedding,
    layers: Vec<LlamaLayer>,
    norm: RmsNorm,
    output: Projection,
    heads: HeadLayout,
    /// Radians per position, for each pair of a head's dimensions.
    frequencies: Vec<f32>,
}

struct LlamaLayer {
    attention_norm: RmsNorm,
    query: Projection,
    key: Projection,
    value: Projection,
    attention_output: Projection,
    mlp_norm: RmsNorm,
    gate: Projection,
    up: Projection,
    down: Projection,
}

/// The keys and values of the tokens read so far: per layer, two tensors of (heads, capacity, head size).
pub struct KvCache {
    layers: Vec<[Tensor; 2]>,
    pub len: usize,
}

/// The RoPE tables and attention mask for the new tokens, shared by all layers.
struct PositionEncoding {
    start: usize,
    cos: Tensor,
    sin: Tensor,
    /// Causal mask over the new tokens, repeated for each query head of a group.
    mask: Tensor,
}

impl Llama {
    pub fn load_weights(config: &LlamaConfig, weights: VarBuilder) -> Result<Self> {
        let (hidden, query) = (config.hidden_size, config.num_attention_heads);
        let key_value = config.num_key_value_heads.unwrap_or(query);
        if query == 0 || !query.is_multiple_of(key_value) {
            bail!("`num_attention_heads` must be a positive multiple of `num_key_value_heads`");
        }
        if config.use_sliding_window {
            bail!("`use_sliding_window` is true, and sliding-window attention is not supported");
        }
        let heads = HeadLayout { query, key_value, size: config.head_dim.unwrap_or(hidden / query) };
        let embedding = candle_nn::embedding(config.vocab_size, hidden, weights.pp("model.embed_tokens"))?;
        let output = match config.tie_word_embeddings {
            true => Projection::from_shared_weight(embedding.embeddings()),
            false => Projection::load_weights(hidden, config.vocab_size, weights.pp("lm_head"))?,
        };
        let load_layer = |index| LlamaLayer::load_weights(config, heads, weights.pp(format!("model.layers.{index}")));
        Ok(Self {
            layers: (0..config.num_hidden_layers).map(load_layer).collect::<Result<_>>()?,
            norm: candle_nn::rms_norm(hidden, config.rms_norm_eps, weights.pp("model.norm"))?,
            frequencies: compute_rope_frequencies(config, heads.size)?,
            embedding,
            output,
            heads,
        })
    }

    pub fn create_cache(&self, capacity: usize) -> Result<KvCache> {
        let zeros = || Tensor::zeros((self.heads.key_value, capacity, self.heads.size), DType::F32, &Device::Cpu);
        Ok(KvCache { layers: self.layers.iter().map(|_| Ok([zeros()?, zeros()?])).collect::<Result<_>>()?, len: 0 })
    }

    /// Runs `tokens` after those in `cache`, and returns the last token's hidden state.
    pub fn run_forward_pass(&self, tokens: &[u32], cache: &mut KvCache) -> Result<Tensor> {
        let positions = self.encode_positions(cache.len, tokens.len())?;
        let mut state = self.embedding.forward(&Tensor::new(tokens, &Device::Cpu)?)?;
        for (layer, cached) in self.layers.iter().zip(&cache.layers) {
            state = (layer.compute_attention(&state, self.heads, &positions, cached)? + state)?;
            state = (layer.apply_mlp(&state)? + state)?;
        }
        cache.len += tokens.len();
        state.narrow(0, tokens.len() - 1, 1)
    }

    /// Returns the logits of the token that follows the hidden state `state`.
    pub fn compute_logits(&self, state: &Tensor) -> Result<Tensor> {
        state.apply(&self.norm)?.apply(&self.output)?.squeeze(0)
    }

    fn encode_positions(&self, start: usize, count: usize) -> Result<PositionEncoding> {
        let angles = (start..start + count)
            .flat_map(|position| self.frequencies.iter().map(move |frequency| position as f32 * frequency));
        let angles = Tensor::from_vec(angles.collect(), (count, self.frequencies.len()), &Device::Cpu)?;
        let rows = count * self.heads.query / self.heads.key_value;
        let build_mask_row =
            |row: usize| (0..count).map(move |column| if column > row % count { f32::NEG_INFINITY } else { 0.0 });
        let mask = Tensor::from_vec((0..rows).flat_map(build_mask_row).collect(), (rows, count), &Device::Cpu)?;
        Ok(PositionEncoding { start, cos: angles.cos()?, sin: angles.sin()?, mask })
    }
}

impl LlamaLayer {
    fn load_weights(config: &LlamaConfig, heads: HeadLayout, weights: VarBuilder) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let load_norm = |name| candle_nn::rms_norm(hidden, config.rms_norm_eps, weights.pp(name));
        Ok(Self {
            attention_norm: load_norm("input_layernorm")?,
            query: Projection::load_weights(hidden, heads.query * heads.size, weights.pp("self_attn.q_proj"))?,
            key: Projection::load_weights(hidden, heads.key_value * heads.size, weights.pp("self_attn.k_proj"))?,
            value: Projection::load_weights(hidden, heads.key_value * heads.size, weights.pp("self_attn.v_proj"))?,
            attention_output: Projection::load_weights(
                heads.query * heads.size,
                hidden,
                weights.pp("self_attn.o_proj"),
            )?,
            mlp_norm: load_norm("post_attention_layernorm")?,
            gate: Projection::load_weights(hidden, inner, weights.pp("mlp.gate_proj"))?,
            up: Projection::load_weights(hidden, inner, weights.pp("mlp.up_proj"))?,
            down: Projection::load_weights(inner, hidden, weights.pp("mlp.down_proj"))?,
        })
    }

    fn compute_attention(
        &self,
        state: &Tensor,
        heads: HeadLayout,
        positions: &PositionEncoding,
        cached: &[Tensor; 2],
    ) -> Result<Tensor> {
        let (state, count, start) = (state.apply(&self.attention_norm)?, state.dim(0)?, positions.start);
        let project_heads =
            |projection| state.apply(projection)?.reshape((count, (), heads.size))?.transpose(0, 1)?.contiguous();
        let project_and_rotate =
            |projection| rope(&project_heads(projection)?.unsqueeze(0)?, &positions.cos, &positions.sin)?.squeeze(0);
        let [keys, values] = cached;
        keys.slice_set(&project_and_rotate(&self.key)?, 1, start)?;
        values.slice_set(&project_heads(&self.value)?, 1, start)?;

        // The query heads that share a key head are stacked as rows, so keys and values are never repeated.
        let queries = (project_and_rotate(&self.query)?.reshape((heads.key_value, (), heads.size))?
            / (heads.size as f64).sqrt())?;
        let scores = multiply_matrices(&queries, &keys.narrow(1, 0, start + count)?.t()?)?;
        if count > 1 {
            scores.slice_set(&scores.narrow(D::Minus1, start, count)?.broadcast_add(&positions.mask)?, 2, start)?;
        }
        let attended = multiply_matrices(&softmax_last_dim(&scores)?, &values.narrow(1, 0, start + count)?)?;
        attended
            .reshape((heads.query, count, heads.size))?
            .transpose(0, 1)?
            .reshape((count, ()))?
            .apply(&self.attention_output)
    }

    fn apply_mlp(&self, state: &Tensor) -> Result<Tensor> {
        let state = state.apply(&self.mlp_norm)?;
        (state.apply(&self.gate)?.silu()? * state.apply(&self.up)?)?.apply(&self.down)
    }
}

impl KvCache {
    /// Replaces the content with the first `len` tokens of `source`.
    pub fn copy_from(&mut self, source: &Self, len: usize) -> Result<()> {
        for (target, source) in self.layers.iter().flatten().zip(source.layers.iter().flatten()) {
            target.slice_set(&source.narrow(1, 0, len)?.contiguous()?, 1, 0)?;
        }
        self.len = len;
        Ok(())
    }

    pub fn count_bytes(&self) -> usize {
        self.layers.iter().flatten().map(|tensor| tensor.elem_count() * size_of::<f32>()).sum()
    }
}

#[cfg(test)]
mod tests {
    use candle_nn::VarMap;
    use candle_transformers::models::{llama, qwen2};
    use serde_json::{Value, json};

    use super::*;

    const TOKENS: [u32; 9] = [3, 1, 4, 1, 5, 9, 2, 6, 5];

    fn build_config() -> Value {
        json!({
            "hidden_size": 32, "intermediate_size": 48, "vocab_size": 10, "num_hidden_layers": 2,
            "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_theta": 100.0,
            "max_position_embeddings": 64, "tie_word_embeddings": false,
            "sliding_window": 64, "max_window_layers": 2, "use_sliding_window": false, "hidden_act": "silu",
        })
    }

    /// Runs `TOKENS` in uneven chunks, switching to a second cache midway, and compares the logits with `expected`.
    fn assert_logits_match(config: Value, weights: VarBuilder, expected: Tensor) -> Result<()> {
        let model = Llama::load_weights(&serde_json::from_value(config).unwrap(), weights)?;
        let (mut first, mut second) = (model.create_cache(7)?, model.create_cache(12)?);
        model.run_forward_pass(&TOKENS[..6], &mut first)?;
        second.copy_from(&first, 4)?;
        model.run_forward_pass(&TOKENS[4..8], &mut second)?;
        let logits = model.compute_logits(&model.run_forward_pass(&TOKENS[8..], &mut second)?)?;
        let max_difference = (logits - expected.flatten_all()?)?.abs()?.max(0)?.to_scalar::<f32>()?;
        assert!(max_difference < 1e-3, "the logits differ by {max_difference}");
        Ok(())
    }

    #[test]
    fn llama_3_logits_match_candle_reference() -> Result<()> {
        let mut config = build_config();
        config["rope_scaling"] = json!({
            "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        });
        let reference_config = serde_json::from_value::<llama::LlamaConfig>(config.clone()).unwrap().into_config(false);
        let weights = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
        let mut cache = llama::Cache::new(false, DType::F32, &reference_config, &Device::Cpu)?;
        let reference = llama::Llama::load(weights.clone(), &reference_config)?;
        assert_logits_match(config, weights, reference.forward(&Tensor::new(&[TOKENS], &Device::Cpu)?, 0, &mut cache)?)
    }

    #[test]
    fn qwen_2_logits_match_candle_reference() -> Result<()> {
        for tied in [true, false] {
            let mut config = build_config();
            config["tie_word_embeddings"] = tied.into();
            let weights = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
            if !tied {
                // candle ignores the setting, and ties the output to the embedding unless this weight exists already.
                candle_nn::linear_no_bias(32, 10, weights.pp("lm_head"))?;
            }
            let reference_config = serde_json::from_value(config.clone()).unwrap();
            let mut reference = qwen2::ModelForCausalLM::new(&reference_config, weights.clone())?;
            assert_logits_match(config, weights, reference.forward(&Tensor::new(&[TOKENS], &Device::Cpu)?, 0)?)?;
        }
        Ok(())
    }
}
