//! The BERT network. The texts of a batch are concatenated, so no computation is spent on padding.

use candle_core::{Device, Result, Tensor, bail};
use candle_nn::{Embedding, LayerNorm, VarBuilder, embedding, layer_norm, ops::softmax_last_dim};
use serde::Deserialize;

use crate::matmul::{Projection, multiply_matrices};

#[derive(Deserialize)]
pub struct BertConfig {
    vocab_size: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
    hidden_act: String,
    position_embedding_type: Option<String>,
    pub max_position_embeddings: usize,
}

pub struct Bert {
    word_embeddings: Embedding,
    position_embeddings: Embedding,
    /// Added to every token, because all tokens have type 0.
    token_type_embedding: Tensor,
    norm: LayerNorm,
    layers: Vec<BertLayer>,
}

struct BertLayer {
    head_count: usize,
    query: Projection,
    key: Projection,
    value: Projection,
    attention_output: Projection,
    attention_norm: LayerNorm,
    up: Projection,
    down: Projection,
    mlp_norm: LayerNorm,
}

/// A text's position among the concatenated tokens.
struct TokenSpan {
    start: usize,
    len: usize,
}

impl Bert {
    pub fn load_weights(config: &BertConfig, weights: VarBuilder) -> Result<Self> {
        if config.hidden_act != "gelu" || config.position_embedding_type.as_ref().is_some_and(|kind| kind != "absolute")
        {
            bail!("only `hidden_act` \"gelu\" and `position_embedding_type` \"absolute\" are supported");
        }
        let is_nested = weights.contains_tensor("bert.embeddings.word_embeddings.weight");
        let weights = if is_nested { weights.pp("bert") } else { weights };
        let load_embedding = |rows, name| embedding(rows, config.hidden_size, weights.pp("embeddings").pp(name));
        let load_layer = |index| BertLayer::load_weights(config, weights.pp(format!("encoder.layer.{index}")));
        Ok(Self {
            word_embeddings: load_embedding(config.vocab_size, "word_embeddings")?,
            position_embeddings: load_embedding(config.max_position_embeddings, "position_embeddings")?,
            token_type_embedding: load_embedding(config.type_vocab_size, "token_type_embeddings")?
                .embeddings()
                .get(0)?,
            norm: layer_norm(config.hidden_size, config.layer_norm_eps, weights.pp("embeddings.LayerNorm"))?,
            layers: (0..config.num_hidden_layers).map(load_layer).collect::<Result<_>>()?,
        })
    }

    /// Returns the hidden states of each text's tokens.
    pub fn run_forward_pass(&self, texts: &[Vec<u32>]) -> Result<Vec<Tensor>> {
        let (mut spans, mut position_ids) = (Vec::new(), Vec::new());
        for text in texts {
            spans.push(TokenSpan { start: position_ids.len(), len: text.len() });
            position_ids.extend(0..text.len() as u32);
        }
        let words = Tensor::new(texts.concat(), &Device::Cpu)?.apply(&self.word_embeddings)?;
        let positions = Tensor::new(position_ids, &Device::Cpu)?.apply(&self.position_embeddings)?;
        let mut state = (words + positions)?.broadcast_add(&self.token_type_embedding)?.apply(&self.norm)?;
        for layer in &self.layers {
            state = (layer.compute_attention(&state, &spans)? + state)?.apply(&layer.attention_norm)?;
            state = (apply_gelu(&state.apply(&layer.up)?)?.apply(&layer.down)? + state)?.apply(&layer.mlp_norm)?;
        }
        spans.iter().map(|&TokenSpan { start, len }| state.narrow(0, start, len)).collect()
    }
}

impl BertLayer {
    fn load_weights(config: &BertConfig, weights: VarBuilder) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let load_square_projection = |name| Projection::load_weights(hidden, hidden, weights.pp(name));
        let load_norm = |name| layer_norm(hidden, config.layer_norm_eps, weights.pp(name));
        Ok(Self {
            head_count: config.num_attention_heads,
            query: load_square_projection("attention.self.query")?,
            key: load_square_projection("attention.self.key")?,
            value: load_square_projection("attention.self.value")?,
            attention_output: load_square_projection("attention.output.dense")?,
            attention_norm: load_norm("attention.output.LayerNorm")?,
            up: Projection::load_weights(hidden, inner, weights.pp("intermediate.dense"))?,
            down: Projection::load_weights(inner, hidden, weights.pp("output.dense"))?,
            mlp_norm: load_norm("output.LayerNorm")?,
        })
    }

    fn compute_attention(&self, state: &Tensor, spans: &[TokenSpan]) -> Result<Tensor> {
        let (queries, keys, values) = (state.apply(&self.query)?, state.apply(&self.key)?, state.apply(&self.value)?);
        let attend_within_text = |&TokenSpan { start, len }: &TokenSpan| {
            let split_heads =
                |all: &Tensor| all.narrow(0, start, len)?.reshape((len, self.head_count, ()))?.transpose(0, 1);
            let queries = split_heads(&queries)?;
            let scores = (multiply_matrices(&queries, &split_heads(&keys)?.t()?)? / (queries.dim(2)? as f64).sqrt())?;
            multiply_matrices(&softmax_last_dim(&scores)?, &split_heads(&values)?)?.transpose(0, 1)?.reshape((len, ()))
        };
        Tensor::cat(&spans.iter().map(attend_within_text).collect::<Result<Vec<_>>>()?, 0)?
            .apply(&self.attention_output)
    }
}

/// Single-threaded GELU. candle's version dispatches to a pool of spinning threads, which took a third of the time on
/// busy cores.
fn apply_gelu(inputs: &Tensor) -> Result<Tensor> {
    let mut values = inputs.flatten_all()?.to_vec1::<f32>()?;
    for value in &mut values {
        // erfc(x) is 1 / series^16 to within 3e-7: Abramowitz and Stegun, 7.1.28.
        let x = value.abs() * std::f32::consts::FRAC_1_SQRT_2;
        let high_terms = 1.520_143e-4 + x * (2.765_672e-4 + x * 4.306_38e-5);
        let series = 1.0 + x * (7.052_308e-2 + x * (4.228_201e-2 + x * (9.270_527e-3 + x * high_terms)));
        let fourth = (series * series) * (series * series);
        *value = value.max(0.0) - 0.5 * value.abs() / ((fourth * fourth) * (fourth * fourth));
    }
    Tensor::from_vec(values, inputs.shape(), &Device::Cpu)
}

#[cfg(test)]
mod tests {
    use candle_core::DType;
    use candle_nn::VarMap;
    use candle_transformers::models::bert::BertModel;
    use serde_json::json;

    use super::*;

    #[test]
    fn batched_forward_matches_candle_reference_per_text() -> Result<()> {
        let config = json!({
            "vocab_size": 10, "type_vocab_size": 2, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
            "num_attention_heads": 4, "layer_norm_eps": 1e-12, "hidden_act": "gelu", "max_position_embeddings": 16,
            "hidden_dropout_prob": 0.0, "initializer_range": 0.02, "pad_token_id": 0,
        });
        let variables = VarMap::new();
        let weights = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
        let reference = BertModel::load(weights.clone(), &serde_json::from_value(config.clone()).unwrap())?;
        // candle initializes these weights to zero, for which any two networks would agree.
        for variable in variables.all_vars() {
            variable.set(&variable.randn_like(0.0, 0.3)?)?;
        }
        let texts = [vec![3, 1, 4, 1, 5], vec![9], vec![2, 6, 5]];
        let states = Bert::load_weights(&serde_json::from_value(config).unwrap(), weights)?.run_forward_pass(&texts)?;
        assert_eq!(states.len(), texts.len());
        for (text, state) in texts.iter().zip(states) {
            let tokens = Tensor::new(&text[..], &Device::Cpu)?.unsqueeze(0)?;
            let expected = reference.forward(&tokens, &tokens.zeros_like()?, None)?.squeeze(0)?;
            let max_difference = (state - expected)?.abs()?.max_all()?.to_scalar::<f32>()?;
            assert!(max_difference < 1e-3, "the states differ by {max_difference}");
        }
        Ok(())
    }
}
