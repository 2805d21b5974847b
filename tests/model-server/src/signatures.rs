//! Anthropic's binding of a thinking block to its model, to the conversation before it, and to its position.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Mutex,
};

use serde_json::Value;

use crate::{
    mock_response::ReplyContent,
    request::{Protocol, ReceivedRequest, Role, as_array_or_empty},
    validate::{ValidationResult, check_condition},
};

/// The bindings of each signature that the server issued. A script may use one signature in several replies.
#[derive(Default)]
pub(crate) struct SignatureRegistry(Mutex<HashMap<String, HashSet<u64>>>);

impl SignatureRegistry {
    pub fn record_reply(&self, request: &ReceivedRequest, reply: &ReplyContent) {
        let interleaved_index = usize::from(reply.reasoning.is_some()) + usize::from(!reply.text.is_empty());
        for (signature, block_index) in [(&reply.reasoning, 0), (&reply.interleaved_reasoning, interleaved_index)] {
            if let Some(signature) = signature.as_ref().filter(|_| request.protocol == Protocol::Anthropic) {
                let binding = hash_binding(request, request.messages.len(), block_index);
                self.0.lock().unwrap().entry(signature.clone()).or_default().insert(binding);
            }
        }
    }

    /// Accepts a signature that this server did not issue, such as one in a stored job.
    pub fn validate_request(&self, request: &ReceivedRequest, json: &Value) -> ValidationResult {
        let turns = as_array_or_empty(&json["messages"]).iter().filter(|turn| turn["role"] == "assistant");
        let indexes = (0..request.messages.len()).filter(|index| request.messages[*index].role == Role::Assistant);
        let issued = self.0.lock().unwrap();
        for (turn, message_index) in turns.zip(indexes) {
            for (block_index, block) in as_array_or_empty(&turn["content"]).iter().enumerate() {
                let bindings = block["signature"].as_str().and_then(|signature| issued.get(signature));
                check_condition(
                    bindings
                        .is_none_or(|bindings| bindings.contains(&hash_binding(request, message_index, block_index))),
                    "Invalid `signature` in `thinking` block: it is bound to another conversation or position",
                )?;
            }
        }
        Ok(())
    }
}

fn hash_binding(request: &ReceivedRequest, message_count: usize, block_index: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    let messages = format!("{:?}", &request.messages[..message_count]);
    (&request.model, &request.system, &request.tools, messages, block_index).hash(&mut hasher);
    hasher.finish()
}
