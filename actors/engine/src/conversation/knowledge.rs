//! Searching a twin's documents. Results are recorded, so a replay builds no index and loads no model.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use forkcast_config::{Ranking, RetrievalSettings, RetrievalStyle};
use forkcast_core::{Message, Text, ToolSpec};
use forkcast_pipeline::{JobConfig, is_version_1};
use forkcast_services::{EffectKind, Interruption};
use forkcast_tools::{Passage, PassageIndex, retrieval};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{ConversationError, bot::BotContext, cache::ConversationCache, prompts};
use crate::embedding_error::EmbeddingError;

/// A message such as "Get me a person" has no topic, so the query also includes this many earlier user messages.
const EARLIER_MESSAGES_IN_QUERY: usize = 2;
const MAX_TOOL_NAME_BYTES: usize = 60;
const DOCUMENTS_IN_DESCRIPTION: usize = 8;

/// Search indexes by collection name. Each is built on first use, once per job.
#[derive(Default)]
pub(super) struct SearchIndexCache {
    collections: Mutex<HashMap<Text, Arc<IndexedCollection>>>,
    #[cfg(feature = "embedded")]
    embedder: OnceCell<forkcast_embedded::Embedder>,
}

#[derive(Default)]
struct IndexedCollection {
    index: OnceCell<PassageIndex>,
    vectors: OnceCell<Vec<Vec<f32>>>,
}

/// Joins the user's latest messages, with the last one included twice to weight it.
pub(super) fn build_query<'m>(chat: impl DoubleEndedIterator<Item = &'m Message>) -> String {
    let from_user = chat.rev().filter(|message| matches!(message, Message::User(_)));
    let mut latest: Vec<&str> =
        from_user.take(1 + EARLIER_MESSAGES_IN_QUERY).map(|message| &**message.get_text()).collect();
    if latest.len() > 1 {
        latest.insert(0, latest[0]);
    }
    latest.join("\n")
}

/// Returns the twin's `top_k` best passages across `collections`.
pub(super) async fn search_collections(
    context: &BotContext,
    name: &str,
    collections: &[Text],
    query: &str,
) -> Result<Vec<Passage>, ConversationError> {
    let (scope, settings) = (&context.scope, context.get_twin().retrieval);
    let mut indexed = Vec::new();
    // Builds the indexes outside the run's timer, so that the first twin is not charged for all twins.
    if !scope.has_result(name) {
        for collection in collections {
            indexed.push(index_collection(scope.get_config(), &context.cache, collection, settings.ranking).await?);
        }
    }
    let description = format!("search {} for:\n{query}", collections.join(", "));
    let rank = rank_passages(&context.cache, &indexed, settings, query);
    scope.run_effect(name, &description, EffectKind::Idempotent, rank).await.map_err(ConversationError::from_bot_error)
}

async fn index_collection(
    config: &JobConfig,
    cache: &ConversationCache,
    name: &Text,
    ranking: Ranking,
) -> Result<Arc<IndexedCollection>, Interruption> {
    let collections = &cache.indexes.collections;
    let collection = collections.lock().entry(name.clone()).or_default().clone();
    let documents = config.spec.twins.collections[name].iter();
    let documents = documents.map(|document| (document.name.clone(), document.text.clone()));
    let index = collection.index.get_or_init(|| PassageIndex::build_index(name.clone(), documents.collect())).await;
    if ranking != Ranking::Bm25 {
        let texts = || index.passages().iter().map(|passage| passage.text.clone()).collect();
        collection.vectors.get_or_try_init(|| embed_texts(cache, texts())).await.map_err(Interruption::new_paused)?;
    }
    Ok(collection)
}

async fn rank_passages(
    cache: &ConversationCache,
    indexed: &[Arc<IndexedCollection>],
    settings: RetrievalSettings,
    query: &str,
) -> Result<Vec<Passage>, Interruption> {
    let RetrievalSettings { ranking, top_k, .. } = settings;
    let indexes: Vec<&PassageIndex> = indexed.iter().filter_map(|collection| collection.index.get()).collect();
    let mut rankings = Vec::new();
    if ranking != Ranking::Embeddings {
        rankings.push(retrieval::search_bm25(&indexes, query, top_k));
    }
    if ranking != Ranking::Bm25 {
        let query = embed_texts(cache, vec![query.into()]).await.map_err(Interruption::new_paused)?.concat();
        let vectors = indexed.iter().filter_map(|collection| collection.vectors.get()).flatten();
        let passages = indexes.iter().flat_map(|index| index.passages());
        rankings.push(retrieval::search_embeddings(passages.zip(vectors.map(Vec::as_slice)), &query, top_k));
    }
    Ok(retrieval::fuse_rankings(&rankings, top_k))
}

/// Loads the embedding model, if this ranking needs it.
pub async fn check_ranking(cache: &ConversationCache, ranking: Ranking) -> Result<(), EmbeddingError> {
    if ranking == Ranking::Bm25 { Ok(()) } else { embed_texts(cache, Vec::new()).await.map(drop) }
}

#[cfg(feature = "embedded")]
async fn embed_texts(cache: &ConversationCache, texts: Vec<Text>) -> Result<Vec<Vec<f32>>, EmbeddingError> {
    use forkcast_embedded::Embedder;
    let load = || Box::pin(Embedder::load_model(Embedder::DEFAULT_MODEL));
    let embedder = cache.indexes.embedder.get_or_try_init(load).await?;
    Ok(embedder.embed_texts(texts).await?)
}

#[cfg(not(feature = "embedded"))]
async fn embed_texts(_: &ConversationCache, _: Vec<Text>) -> Result<Vec<Vec<f32>>, EmbeddingError> {
    Err(EmbeddingError::FeatureDisabled { setting: "this `retrieval.ranking`", alternative: "\"bm25\"" })
}

/// Returns the sorted, comma-separated collection names of `passages`, for an entry's `tool_source`.
pub(super) fn join_collection_names(passages: &[Passage]) -> Option<Text> {
    let mut names: Vec<&str> = passages.iter().map(|passage| &*passage.collection).collect();
    names.sort_unstable();
    names.dedup();
    (!names.is_empty()).then(|| names.join(",").into())
}

/// Returns `{prefix}_{collection}`, restricted to characters that are valid in every provider's tool names and in
/// pipeline parameter names.
fn build_identifier(prefix: &str, collection: &str) -> String {
    let plain = retrieval::fold_accents(collection).replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let mut name = format!("{prefix}_{plain}");
    name.truncate(MAX_TOOL_NAME_BYTES);
    name
}

/// Returns a unique identifier for each of `collections`. A name that needs no sanitising is kept; the others get their
/// position as a suffix on collision.
fn assign_identifiers(config: &JobConfig, prefix: &str, collections: &[Text]) -> Vec<String> {
    let mut identifiers: Vec<String> =
        collections.iter().map(|collection| build_identifier(prefix, collection)).collect();
    let mut order: Vec<usize> = (0..collections.len()).collect();
    if !is_version_1(&config.spec) {
        order.sort_by_key(|&index| identifiers[index][prefix.len() + 1..] != *collections[index]);
    }
    let mut taken = HashSet::new();
    for index in order {
        let base = identifiers[index].clone();
        let mut suffix = index + 1;
        while !taken.insert(identifiers[index].clone()) {
            identifiers[index] = format!("{base}_{suffix}");
            suffix += 1;
        }
    }
    identifiers
}

/// Yields the name and the collection of each of the twin's search tools.
pub(super) fn list_search_tools(context: &BotContext) -> impl Iterator<Item = (String, &Text)> {
    let twin = context.get_twin();
    let collections = if twin.retrieval.style == RetrievalStyle::Tools { &twin.knowledge[..] } else { &[] };
    assign_identifiers(context.scope.get_config(), "search", collections).into_iter().zip(collections)
}

/// Each `passages_NAME` parameter of a pipeline bot, with the index of its collection. NAME is the collection's own
/// name, that name with `_` for punctuation, or its ASCII identifier.
pub(super) fn map_passage_parameters(config: &JobConfig, collections: &[Text]) -> BTreeMap<Text, usize> {
    const PREFIX: &str = "passages";
    if is_version_1(&config.spec) {
        return collections.iter().map(|collection| build_identifier(PREFIX, collection).into()).zip(0..).collect();
    }
    let exact_names: Vec<String> = collections.iter().map(|collection| format!("{PREFIX}_{collection}")).collect();
    let word_names =
        exact_names.iter().map(|name| name.replace(|character: char| !character.is_alphanumeric(), "_")).collect();
    let mut parameters = BTreeMap::new();
    for names in [exact_names, word_names, assign_identifiers(config, PREFIX, collections)] {
        for (index, name) in names.into_iter().enumerate() {
            parameters.entry(name.into()).or_insert(index);
        }
    }
    parameters
}

pub(super) fn build_search_tool_spec(context: &BotContext, tool: String, collection: &Text) -> ToolSpec {
    let documents = context.scope.get_config().spec.twins.collections[collection].iter().take(DOCUMENTS_IN_DESCRIPTION);
    let documents: Vec<&str> = documents.map(|document| &*document.name).collect();
    ToolSpec {
        name: tool.into(),
        description: prompts::describe_search_tool(collection, &documents).into(),
        parameters: json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}),
    }
}
