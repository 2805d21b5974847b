//! A chat model and an embedding model that run inside forkcast, on the CPU.
//!
//! - `chat`: [`ChatModel`] generates replies. `prompt` tokenizes requests, and `llama` is the network.
//! - `prefix_cache`: the KV caches of recent prompts. `tool_calls`: parses the tool calls in a reply.
//! - `embedder`: [`Embedder`] turns texts into unit vectors, with the network in `bert`.
//! - `hub`: [`ModelHub`] locates a model. `repository` fetches its files into the Hugging Face cache, and `progress`
//!   tracks each download. `model_directory` reads the files.
//! - `compute_pool`: the inference threads. `matmul`: matrix multiplication. `error`: the error types.

mod bert;
mod chat;
mod compute_pool;
mod embedder;
mod error;
mod hub;
mod llama;
mod matmul;
mod model_directory;
mod prefix_cache;
mod progress;
mod prompt;
mod repository;
mod tool_calls;

pub use chat::ChatModel;
pub use compute_pool::get_max_parallel_calls;
pub use embedder::Embedder;
pub use error::{ComputeError, LoadError};
pub use hub::ModelHub;
