//! What a run's earlier responses left behind, which its later requests refer to.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use forkcast_core::{Api, AssistantMessage, Reply};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::{
    json_body::{BodyEditor, RawJson, list_items, to_raw_json},
    request::ProgramRequest,
    response::RecordedResponse,
    route::Route,
};

/// Fields of a response whose values identify its reasoning, tool calls and items.
const IDENTIFYING_FIELDS: [&str; 6] =
    ["id", "signature", "thoughtSignature", "thought_signature", "encrypted_content", "data"];

/// Which run's model produced a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseOrigin {
    /// The source of a fork.
    Replayed,
    /// This run, also before it was resumed.
    Live,
}

/// The responses that one run's program has received. They are parsed only when a request needs them.
#[derive(Default)]
pub struct ResponseHistory {
    index: Mutex<HistoryIndex>,
    /// Each distinct Responses input item, so that a growing history is held once.
    input_items: Vec<Arc<[u8]>>,
    input_item_indexes: HashMap<u128, u32>,
    /// Replies of a model on another protocol, whose reasoning the program never received.
    translated_messages: HashMap<u128, AssistantMessage>,
    pub(crate) has_replayed_response: bool,
    pub(crate) has_synthetic_response: bool,
}

#[derive(Default)]
pub(crate) struct HistoryIndex {
    unparsed: Vec<UnparsedResponse>,
    stored_responses: HashMap<String, StoredResponse>,
    output_items: HashMap<String, Arc<[u8]>>,
    /// Hashes of the identifying values in this run's own responses.
    live_identifiers: HashSet<u64>,
}

struct UnparsedResponse {
    response: RecordedResponse,
    origin: ResponseOrigin,
    /// The request's side, for the Responses API.
    stored: Option<StoredResponse>,
}

/// What the Responses API keeps under a response's id.
struct StoredResponse {
    previous_id: Option<String>,
    /// Indexes into `input_items`.
    input: Vec<u32>,
    output: Vec<Arc<[u8]>>,
}

impl ResponseHistory {
    /// Adds the response that the program received for `request`, which is the request as the program sent it.
    pub fn add_response(&mut self, request: &ProgramRequest, response: &RecordedResponse, origin: ResponseOrigin) {
        let Route::Generate(api) = request.get_route() else { return };
        if !response.is_success() {
            return;
        }
        self.has_replayed_response |= origin == ResponseOrigin::Replayed;
        self.has_synthetic_response |= response.is_synthetic;
        let stored = (api == Api::OpenAiResponses).then(|| StoredResponse {
            previous_id: request.get_previous_response_id().map(String::from),
            input: list_input_items(&BodyEditor::new(&request.body))
                .iter()
                .map(|item| self.intern_item(item))
                .collect(),
            output: Vec::new(),
        });
        self.index.get_mut().unparsed.push(UnparsedResponse { response: response.clone(), origin, stored });
    }

    /// Keeps the reasoning of `reply`, so that [`ProgramRequest::decode_request`] returns it to the model that wrote it.
    pub fn add_translated_reply(&mut self, reply: &Reply) {
        if !reply.message.reasoning.is_empty() {
            self.translated_messages.insert(hash_visible_content(&reply.message), reply.message.clone());
        }
    }

    /// Returns the translated reply that the program sent back as `message`.
    pub(crate) fn find_translated_message(&self, message: &AssistantMessage) -> Option<&AssistantMessage> {
        if self.translated_messages.is_empty() {
            return None;
        }
        self.translated_messages.get(&hash_visible_content(message))
    }

    fn intern_item(&mut self, item: &[u8]) -> u32 {
        *self.input_item_indexes.entry(xxh3_128(item)).or_insert_with(|| {
            self.input_items.push(item.into());
            (self.input_items.len() - 1) as u32
        })
    }

    pub(crate) fn lock_index(&self) -> MappedMutexGuard<'_, HistoryIndex> {
        MutexGuard::map(self.index.lock(), |index| {
            for response in std::mem::take(&mut index.unparsed) {
                index.parse_response(response);
            }
            index
        })
    }

    /// Replaces `previous_response_id` and item references in a Responses request with the items that they stand for. A
    /// reference to something that this run did not receive is left in place.
    pub(crate) fn expand_references(&self, body: &mut BodyEditor) -> serde_json::Result<()> {
        let index = self.lock_index();
        let mut previous_id = body.parse_field("previous_response_id")?.as_str().map(String::from);
        let mut chain = Vec::new();
        // A server that repeats an id would make the chain a cycle.
        while chain.len() < index.stored_responses.len()
            && let Some(stored) = previous_id.as_ref().and_then(|id| index.stored_responses.get(id))
        {
            previous_id.clone_from(&stored.previous_id);
            chain.push(stored);
        }
        let mut items: Vec<RawJson> = Vec::new();
        for stored in chain.iter().rev() {
            let input = stored.input.iter().map(|&item_index| &self.input_items[item_index as usize]);
            items.extend(input.chain(&stored.output).map(|item| RawJson::Owned(item.to_vec())));
        }
        items.extend(list_input_items(body));
        let mut is_expanded = !chain.is_empty();
        for item in &mut items {
            if let Some(referenced) = parse_item_reference(item).and_then(|id| index.output_items.get(&id)) {
                *item = referenced.to_vec().into();
                is_expanded = true;
            }
        }
        if is_expanded {
            body.set_items("input", items);
            match previous_id {
                Some(id) => body.set_field("previous_response_id", id),
                None => body.remove_field("previous_response_id"),
            }
        }
        Ok(())
    }
}

impl HistoryIndex {
    /// Whether `identifier`, a signature or an id, occurred in a response of this run's own model.
    pub fn is_live(&self, identifier: &Value) -> bool {
        identifier.as_str().is_some_and(|text| self.live_identifiers.contains(&hash_identifier(text)))
    }

    fn parse_response(&mut self, UnparsedResponse { response, origin, stored }: UnparsedResponse) {
        let events = response.parse_events();
        if origin == ResponseOrigin::Live && !response.is_synthetic {
            for event in &events {
                self.add_identifiers(event);
            }
        }
        let Some(mut stored) = stored else { return };
        let last_response = events.iter().rev().find_map(|event| event.get("response")).or(events.last());
        let Some(last_response) = last_response else { return };
        let mut output: Vec<&Value> = list_items(&last_response["output"]).iter().collect();
        if output.is_empty() {
            let finished_events = events.iter().filter(|event| event["type"] == "response.output_item.done");
            output.extend(finished_events.map(|event| &event["item"]));
        }
        for item in output {
            let json: Arc<[u8]> = to_raw_json(item).into();
            self.output_items.extend(item["id"].as_str().map(|id| (id.to_owned(), json.clone())));
            stored.output.push(json);
        }
        self.stored_responses.extend(last_response["id"].as_str().map(|id| (id.to_owned(), stored)));
    }

    fn add_identifiers(&mut self, value: &Value) {
        for item in value.as_array().into_iter().flatten() {
            self.add_identifiers(item);
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            match field {
                Value::String(text) if !text.is_empty() && IDENTIFYING_FIELDS.contains(&&**name) => {
                    self.live_identifiers.insert(hash_identifier(text));
                }
                _ => self.add_identifiers(field),
            }
        }
    }
}

/// Google's SDK sends a signature back in the URL-safe base64 alphabet.
fn hash_identifier(text: &str) -> u64 {
    xxh3_64(text.trim_end_matches('=').replace('-', "+").replace('_', "/").as_bytes())
}

/// Hashes what survives a round trip through any program: the text, and each call's name and parsed arguments.
fn hash_visible_content(message: &AssistantMessage) -> u128 {
    let calls = message.tool_calls.iter().map(|call| {
        let mut arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        arguments.sort_all_objects();
        json!([call.id, call.name, arguments])
    });
    xxh3_128(&to_raw_json(&json!([message.text.trim(), Value::from_iter(calls)])))
}

/// Returns the items of a Responses request. A string stands for one user message.
fn list_input_items<'a>(body: &BodyEditor<'a>) -> Vec<RawJson<'a>> {
    let items = body.get_items("input");
    if items.is_empty()
        && let Ok(text @ Value::String(_)) = body.parse_field("input")
    {
        return vec![to_raw_json(&json!({"role": "user", "content": text}))];
    }
    items
}

fn parse_item_reference(item: &[u8]) -> Option<String> {
    memchr::memmem::find(item, br#""item_reference""#)?;
    let item: Value = serde_json::from_slice(item).ok()?;
    item["id"].as_str().filter(|_| item["type"] == "item_reference").map(String::from)
}
