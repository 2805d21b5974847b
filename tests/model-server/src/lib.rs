//! A scriptable model server for forkcast's tests and benchmarks. It implements the OpenAI Chat, OpenAI Responses,
//! Anthropic Messages, Gemini and Ollama protocols, and shares no code with the clients that it checks.
//!
//! | Module | Purpose |
//! |---|---|
//! | `server` | The scripted server, which records every request |
//! | `benchmark` | A minimal server for benchmarks |
//! | `request`, `validate` | Request parsing for each protocol, and the real APIs' validation rules |
//! | `model_rules`, `signatures` | The rules that depend on the model's name, and on earlier replies |
//! | `mock_response`, `render` | Scripted responses, and their encoding in each protocol |
//! | `listen`, `stats` | The listening socket, and the request and token counters |

mod benchmark;
mod delivery;
mod listen;
mod mock_response;
mod model_rules;
mod render;
mod request;
mod server;
mod signatures;
mod stats;
mod validate;

pub use benchmark::BenchmarkServer;
pub use mock_response::MockResponse;
pub use request::{Protocol, ReceivedMessage, ReceivedRequest, ReceivedToolCall, ReceivedToolResult, Role};
pub use server::ModelServer;
pub use stats::ServerStats;

const BYTES_PER_TOKEN: usize = 4;

fn estimate_tokens(byte_count: usize) -> u64 {
    byte_count.div_ceil(BYTES_PER_TOKEN) as u64
}
