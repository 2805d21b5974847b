//! The hosted models that messages, examples and the manual name. `tests/cli/clouds/example_models.rs` checks that no
//! other is named, and that each has a price and is not retired.

/// Expands to [`EXAMPLE_MODEL`] as a literal, which `concat!` requires.
macro_rules! get_example_model {
    () => {
        "anthropic/claude-sonnet-5-5"
    };
}

/// The model that messages suggest.
pub const EXAMPLE_MODEL: &str = get_example_model!();

/// Every hosted model that may appear in a message, an example or the manual.
pub const EXAMPLE_MODELS: [&str; 12] = [
    EXAMPLE_MODEL,
    "anthropic/claude-haiku-5-5",
    "openai/gpt-6.1-sol",
    "openai/gpt-6.1-terra",
    "gemini/gemini-3.8-flash",
    "openrouter/openai/gpt-6.1-terra",
    "azure/gpt-6.1-terra",
    "bedrock/anthropic.claude-sonnet-5-5",
    "bedrock/global.anthropic.claude-sonnet-5-5",
    "bedrock/openai.gpt-6.1-terra",
    "vertex/claude-sonnet-5-5",
    "vertex/gemini-3.8-flash",
];

/// The error for a call that has no model.
pub const NO_MODEL_MESSAGE: &str = concat!(
    "no model is chosen. Pass --model (such as --model ",
    get_example_model!(),
    ", ollama/llama3.2 or local/HuggingFaceTB/SmolLM2-135M-Instruct), set `model` in forkcast.toml or in the twins \
     file, or give the node `llm_model`"
);
