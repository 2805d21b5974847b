//! Finds the passages of some documents that answer a query: by their words (BM25), by embeddings, or by both.

mod text;

use std::collections::HashMap;

use forkcast_core::Text;
use serde::{Deserialize, Serialize};
pub use text::fold_accents;
use text::{extract_terms, split_passages};

/// The standard BM25 parameters: `BM25_K1` is term frequency saturation, and `BM25_B` is length normalization.
const BM25_K1: f32 = 1.2;
const BM25_B: f32 = 0.75;
/// The usual constant of reciprocal rank fusion.
const RRF_K: f32 = 60.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    pub collection: Text,
    pub document: Text,
    pub text: Text,
}

/// An inverted index over the passages of one collection.
#[derive(Default)]
pub struct PassageIndex {
    passages: Vec<Passage>,
    /// The number of terms in each passage.
    lengths: Vec<u32>,
    total_length: u64,
    /// For each term, its `(passage index, term frequency)` pairs.
    postings: HashMap<String, Vec<(u32, u32)>>,
}

impl PassageIndex {
    /// Splits `documents`, which are `(name, text)` pairs, into passages and indexes them.
    pub async fn build_index(collection: Text, documents: Vec<(Text, Text)>) -> Self {
        crate::run_blocking(move || {
            let mut index = Self::default();
            for (document, text) in documents {
                for chunk in split_passages(&text) {
                    index.add_passage(Passage {
                        collection: collection.clone(),
                        document: document.clone(),
                        text: chunk.into(),
                    });
                }
            }
            index
        })
        .await
    }

    pub fn passages(&self) -> &[Passage] {
        &self.passages
    }

    fn add_passage(&mut self, passage: Passage) {
        let position = self.passages.len() as u32;
        // Index the file name too, since it often describes the content.
        let title = passage.document.rsplit_once('.').map_or(&*passage.document, |(stem, _)| stem);
        let terms = [extract_terms(title), extract_terms(&passage.text)].concat();
        self.lengths.push(terms.len() as u32);
        self.total_length += terms.len() as u64;
        for term in terms {
            let postings = self.postings.entry(term).or_default();
            match postings.last_mut() {
                Some((last, limit)) if *last == position => *limit += 1,
                _ => postings.push((position, 1)),
            }
        }
        self.passages.push(passage);
    }
}

/// Returns the top `limit` passages by BM25, treating `indexes` as one corpus. Passages that share no term with `query`
/// are excluded.
pub fn search_bm25<'i>(indexes: &[&'i PassageIndex], query: &str, limit: usize) -> Vec<&'i Passage> {
    let passages = indexes.iter().map(|index| index.passages.len()).sum::<usize>() as f32;
    let mean_length = indexes.iter().map(|index| index.total_length).sum::<u64>() as f32 / passages;
    let mut scores: Vec<Vec<f32>> = indexes.iter().map(|index| vec![0.0; index.passages.len()]).collect();
    let mut query = extract_terms(query);
    query.sort_unstable();
    for occurrences in query.chunk_by(PartialEq::eq) {
        let postings = |index: &'i PassageIndex| index.postings.get(&occurrences[0]).map_or(&[][..], Vec::as_slice);
        let document_frequency = indexes.iter().map(|index| postings(index).len()).sum::<usize>() as f32;
        let weight =
            occurrences.len() as f32 * ((passages - document_frequency + 0.5) / (document_frequency + 0.5)).ln_1p();
        for (index, scores) in indexes.iter().zip(&mut scores) {
            for &(position, term_frequency) in postings(index) {
                let length = index.lengths[position as usize] as f32 / mean_length;
                let length_norm = BM25_K1 * (1.0 - BM25_B + BM25_B * length);
                scores[position as usize] +=
                    weight * term_frequency as f32 * (BM25_K1 + 1.0) / (term_frequency as f32 + length_norm);
            }
        }
    }
    let scored = indexes.iter().flat_map(|index| &index.passages).zip(scores.into_iter().flatten());
    select_top_k(scored.filter(|(_, score)| *score > 0.0), limit)
}

/// Returns the top `limit` passages by cosine similarity to `query`. All vectors must have unit length.
pub fn search_embeddings<'i>(
    embedded: impl Iterator<Item = (&'i Passage, &'i [f32])>,
    query: &[f32],
    limit: usize,
) -> Vec<&'i Passage> {
    select_top_k(embedded.map(|(passage, vector)| (passage, vector.iter().zip(query).map(|(a, b)| a * b).sum())), limit)
}

/// Merges `rankings` by reciprocal rank fusion, since their scores are not comparable.
pub fn fuse_rankings(rankings: &[Vec<&Passage>], limit: usize) -> Vec<Passage> {
    let (mut scored, mut positions) = (Vec::<(&Passage, f32)>::new(), HashMap::new());
    for (rank, &passage) in rankings.iter().flat_map(|ranking| ranking.iter().enumerate()) {
        let position = *positions.entry(std::ptr::from_ref(passage)).or_insert_with(|| {
            scored.push((passage, 0.0));
            scored.len() - 1
        });
        scored[position].1 += 1.0 / (RRF_K + rank as f32);
    }
    select_top_k(scored.into_iter(), limit).into_iter().cloned().collect()
}

/// Returns the `limit` passages with the highest scores. Ties keep their input order.
fn select_top_k<'p>(scored: impl Iterator<Item = (&'p Passage, f32)>, limit: usize) -> Vec<&'p Passage> {
    let mut best: Vec<(&Passage, f32)> = Vec::new();
    for (passage, score) in scored {
        let position = best.partition_point(|(_, better)| *better >= score);
        if position < limit {
            best.insert(position, (passage, score));
            best.truncate(limit);
        }
    }
    best.into_iter().map(|(passage, _)| passage).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn build_index(collection: &str, documents: &[(&str, &str)]) -> PassageIndex {
        PassageIndex::build_index(
            collection.into(),
            documents.iter().map(|&(name, text)| (name.into(), text.into())).collect(),
        )
        .await
    }

    fn list_document_names<'p>(passages: impl IntoIterator<Item = &'p Passage>) -> Vec<&'p str> {
        passages.into_iter().map(|passage| &*passage.document).collect()
    }

    #[tokio::test]
    async fn rare_term_outranks_common_terms_across_collections() {
        let shop = build_index(
            "shop",
            &[("a.md", "the shop is in the old town"), ("b.md", "the shop opens at nine every day")],
        )
        .await;
        let bank = build_index("bank", &[("c.md", "A anuidade do CARTÃO"), ("d.md", "返品は三十日以内です")]).await;
        let search = |query| list_document_names(search_bm25(&[&shop, &bank], query, 2));
        assert_eq!(search("the shop's cartao"), ["c.md", "a.md"]);
        assert_eq!(search("anuidades"), ["c.md"]);
        assert_eq!(search("返品したい"), ["d.md"]);
        assert_eq!(search("is the zebra in?"), [""; 0]);
    }

    #[tokio::test]
    async fn fusion_prefers_passages_in_both_rankings() {
        let index = build_index("shop", &[("x", "red"), ("b", "red and blue"), ("c", "green")]).await;
        let vectors: [&[f32]; 3] = [&[1.0, 0.0], &[0.6, 0.8], &[0.0, 1.0]];
        let rankings =
            [search_bm25(&[&index], "red", 2), search_embeddings(index.passages().iter().zip(vectors), &[0.0, 1.0], 2)];
        assert_eq!(
            rankings.each_ref().map(|ranking| list_document_names(ranking.iter().copied())),
            [["x", "b"], ["c", "b"]]
        );
        assert_eq!(list_document_names(&fuse_rankings(&rankings, 2)), ["b", "x"]);
    }
}
