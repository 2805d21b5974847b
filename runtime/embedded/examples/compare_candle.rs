//! Compares the CPU time of this crate's BERT and Llama with candle-transformers', on the same weights and tokens.
//!
//! The arguments are the directories of a BERT model and of a Llama model. See `docs/embedded-model.md`.

// The networks are private to the library, so their source files are compiled into this example.
#[path = "../src/bert.rs"]
mod bert;
#[allow(dead_code, reason = "the comparison does not use the prefix cache's methods")]
#[path = "../src/llama/mod.rs"]
mod llama;
#[path = "../src/matmul.rs"]
mod matmul;

use std::{error::Error, path::Path};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models as reference;
use serde::de::DeserializeOwned;

const ROUND_COUNT: usize = 5;
/// Four texts fill one of the embedder's batches.
const TEXTS_PER_BATCH: usize = 4;
const TEXT_TOKENS: usize = 32;
const BATCH_COUNT: usize = 4;
const PROMPT_TOKENS: usize = 256;
/// The block size in which `ChatModel` reads a prompt.
const BLOCK_TOKENS: usize = 32;
const OUTPUT_TOKENS: usize = 16;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The CPU time of each round of one workload.
#[derive(Default)]
struct Samples {
    forkcast_seconds: Vec<f64>,
    candle_seconds: Vec<f64>,
}

impl Samples {
    fn print_medians(mut self, workload: &str) {
        let [forkcast_ms, candle_ms] = [&mut self.forkcast_seconds, &mut self.candle_seconds].map(|seconds| {
            seconds.sort_by(f64::total_cmp);
            seconds[seconds.len() / 2] * 1000.0
        });
        let ratio = candle_ms / forkcast_ms;
        println!("{workload}: forkcast {forkcast_ms:.0} ms, candle-transformers {candle_ms:.0} ms, ratio {ratio:.2}");
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [bert_directory, llama_directory] = &arguments[..] else {
        return Err("usage: compare_candle BERT_DIRECTORY LLAMA_DIRECTORY".into());
    };
    // One thread per call, as in `ComputePool`.
    rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(|| {
        compare_bert(Path::new(bert_directory))?;
        compare_llama(Path::new(llama_directory))
    })
}

fn compare_bert(directory: &Path) -> Result<()> {
    let weights = load_weights(directory)?;
    let network = bert::Bert::load_weights(&read_config(directory)?, weights.clone())?;
    let reference = reference::bert::BertModel::load(weights, &read_config(directory)?)?;
    // Texts of equal length need no padding, which is the best case for candle-transformers.
    let texts = vec![build_tokens(TEXT_TOKENS); TEXTS_PER_BATCH];
    let batch = Tensor::new(texts.clone(), &Device::Cpu)?;
    let mut samples = Samples::default();
    for _ in 0..ROUND_COUNT {
        record_cpu_time(&mut samples.forkcast_seconds, BATCH_COUNT, |_| network.run_forward_pass(&texts))?;
        record_cpu_time(&mut samples.candle_seconds, BATCH_COUNT, |_| {
            reference.forward(&batch, &batch.zeros_like()?, None)
        })?;
    }
    samples.print_medians("embed 16 texts of 32 tokens");
    Ok(())
}

fn compare_llama(directory: &Path) -> Result<()> {
    let weights = load_weights(directory)?;
    let network = llama::Llama::load_weights(&read_config(directory)?, weights.clone())?;
    let reference_config = read_config::<reference::llama::LlamaConfig>(directory)?.into_config(false);
    let reference = reference::llama::Llama::load(weights, &reference_config)?;
    let prompt = build_tokens(PROMPT_TOKENS);
    let mut prompt_samples = Samples::default();
    let mut output_samples = Samples::default();
    for _ in 0..ROUND_COUNT {
        let mut cache = network.create_cache(PROMPT_TOKENS + OUTPUT_TOKENS)?;
        record_cpu_time(&mut prompt_samples.forkcast_seconds, 1, |_| {
            let states = prompt.chunks(BLOCK_TOKENS).map(|block| network.run_forward_pass(block, &mut cache));
            let states = states.collect::<candle_core::Result<Vec<_>>>()?;
            network.compute_logits(&states[states.len() - 1])
        })?;
        record_cpu_time(&mut output_samples.forkcast_seconds, OUTPUT_TOKENS, |index| {
            network.compute_logits(&network.run_forward_pass(&prompt[index..=index], &mut cache)?)
        })?;

        let mut cache = reference::llama::Cache::new(true, DType::F32, &reference_config, &Device::Cpu)?;
        let mut run_reference = |tokens: &[u32], position| {
            reference.forward(&Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?, position, &mut cache)
        };
        record_cpu_time(&mut prompt_samples.candle_seconds, 1, |_| run_reference(&prompt, 0))?;
        record_cpu_time(&mut output_samples.candle_seconds, OUTPUT_TOKENS, |index| {
            run_reference(&prompt[index..=index], PROMPT_TOKENS + index)
        })?;
    }
    prompt_samples.print_medians("read a prompt of 256 tokens");
    output_samples.print_medians("generate 16 tokens after it");
    Ok(())
}

/// Calls `run_step` with each index below `step_count`, and appends the total CPU time to `samples`.
fn record_cpu_time<T>(
    samples: &mut Vec<f64>,
    step_count: usize,
    mut run_step: impl FnMut(usize) -> candle_core::Result<T>,
) -> Result<()> {
    let start_seconds = read_cpu_seconds();
    for index in 0..step_count {
        std::hint::black_box(run_step(index)?);
    }
    samples.push(read_cpu_seconds() - start_seconds);
    Ok(())
}

/// Returns the CPU time of all the threads of this process.
fn read_cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writes.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn build_tokens(count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| 1000 + index * 37).collect()
}

fn read_config<T: DeserializeOwned>(directory: &Path) -> Result<T> {
    Ok(serde_json::from_slice(&std::fs::read(directory.join("config.json"))?)?)
}

fn load_weights(directory: &Path) -> Result<VarBuilder<'static>> {
    let bytes = std::fs::read(directory.join("model.safetensors"))?;
    Ok(VarBuilder::from_buffered_safetensors(bytes, DType::F32, &Device::Cpu)?)
}
