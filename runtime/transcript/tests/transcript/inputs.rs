//! Compressed files, archives, and the limits on size and nesting.

use std::io::{Cursor, Write};

use forkcast_config::ImportSettings;

use crate::{format_script, read_files};

const CHAT: &[u8] = br#"{"messages": [{"role": "user", "content": "Hi"}]}"#;

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn build_zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(
            *name,
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Zstd),
        )
        .unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn compressed_files_read_like_plain_ones() {
    for (name, bytes) in [
        ("chat.jsonl.gz", compress_gzip(CHAT)),
        ("chat.jsonl.zst", zstd::encode_all(CHAT, 1).unwrap()),
        ("export.zip", build_zip(&[("../chat.json", CHAT), ("photo.png", b"")])),
    ] {
        let (conversations, errors) = read_files(&[(name, &bytes)], &ImportSettings::default());
        assert_eq!(
            (&*conversations[0].id, format_script(&conversations[0]), errors),
            ("chat-1", "u:Hi".into(), vec![])
        );
    }
}

#[test]
fn inputs_past_a_limit_are_refused() {
    let bomb = zstd::encode_all(&[b' '; 1 << 16][..], 1).unwrap().repeat(1100);
    let span = r#"{"spanId": "1", "attributes": []}"#;
    let gzip = compress_gzip(CHAT);
    for (name, bytes, expected) in [
        ("a.json.zst", bomb, "expands past the limit of 64 MiB"),
        ("a.zip", build_zip(&[("b.zip", &build_zip(&[("c.json", CHAT)]))]), "archive within an archive"),
        ("a.zip", build_zip(&[("b.json", &vec![b' '; 65 << 20])]), "expands past the limit of 64 MiB"),
        ("a.yaml", format!("interactions:\n- {}{}", "[".repeat(200), "]".repeat(200)).into(), "not valid YAML"),
        ("a.zip", build_zip(&[("b.json.gz", &gzip)]), "compressed file within an archive"),
        ("a.json.gz", compress_gzip(&[&[0; 257][..], b"ustar\0\n", CHAT].concat()), "is a tar archive"),
        ("a.json.gz", gzip[..gzip.len() - 9].to_vec(), "cannot be read"),
        ("a.json", format!("{span}\n{}", "[".repeat(100_000)).into(), "nested more than the limit"),
        ("a.json", format!("{{\"messages\": {}{}}}", "[".repeat(200), "]".repeat(200)).into(), "recursion limit"),
    ] {
        let (conversations, errors) = read_files(&[(name, &bytes)], &ImportSettings::default());
        assert!(
            conversations.is_empty() && errors.len() == 1 && errors[0].contains(expected),
            "{expected}: {errors:?}"
        );
    }
}
