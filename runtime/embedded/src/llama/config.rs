//! A Llama network's `config.json`, and the rotary position embedding (RoPE) frequencies that it specifies.

use std::f32::consts::TAU;

use candle_core::{Result, bail};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct LlamaConfig {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub vocab_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: Option<usize>,
    pub head_dim: Option<usize>,
    pub rms_norm_eps: f64,
    rope_theta: Option<f32>,
    /// `rope_parameters` is the newer spelling, and holds the theta too.
    rope_scaling: Option<RopeConfig>,
    rope_parameters: Option<RopeConfig>,
    pub max_position_embeddings: usize,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    pub use_sliding_window: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RopeConfig {
    rope_type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

pub fn compute_rope_frequencies(config: &LlamaConfig, head_size: usize) -> Result<Vec<f32>> {
    let rope = config.rope_parameters.as_ref().or(config.rope_scaling.as_ref());
    let theta = rope.and_then(|rope| rope.rope_theta).or(config.rope_theta).unwrap_or(10_000.0);
    let base_frequencies =
        (0..head_size).step_by(2).map(|dimension| theta.powf(dimension as f32 / head_size as f32).recip());
    let Some(rope) = rope.filter(|rope| rope.rope_type.as_deref() != Some("default")) else {
        return Ok(base_frequencies.collect());
    };
    if rope.rope_type.as_deref() != Some("llama3") {
        bail!("its rope_scaling is not of the type llama3");
    }
    // Llama 3 divides low frequencies by `factor`, keeps high ones, and interpolates between them.
    let scale_frequency = |frequency: f32| {
        let rotations = rope.original_max_position_embeddings * frequency / TAU;
        let blend =
            ((rotations - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor)).clamp(0.0, 1.0);
        frequency * (blend + (1.0 - blend) / rope.factor)
    };
    Ok(base_frequencies.map(scale_frequency).collect())
}
