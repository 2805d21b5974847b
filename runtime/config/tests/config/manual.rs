//! Checks docs/settings.md against the readers, whose unknown-key errors list the accepted keys.

use std::{collections::BTreeSet, path::Path};

use forkcast_config::{Settings, TwinsFile};

use crate::create_temp_dir_with_files;

const MANUAL: &str = include_str!("../../../../docs/settings.md");

fn extract_code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| !word.is_empty())
}

#[test]
fn manual_documents_exactly_the_accepted_keys() {
    let settings_errors = ["", "budget.", "providers.a.", "prices.'a/b'.", "roles.a.", "mcp.a.", "sandbox.", "record."]
        .map(|table| {
            let directory = create_temp_dir_with_files(&[("forkcast.toml", &format!("{table}0 = 1"))]);
            Settings::default().merge_file(&directory.path().join("forkcast.toml")).unwrap_err().cause
        });
    let tables = "twins.a. twins.a.nodes.a. twins.a.http. twins.a.retrieval. scores.a. workspace. triggers. import. \
        user. tools.a. tool_simulator. classifier. ";
    let twins_errors = tables.split(' ').map(|table| {
        let knowledge = if table.contains("retrieval") { "twins.a.knowledge = 'Cargo.toml'" } else { "" };
        TwinsFile::parse_text(&format!("twins.b = {{}}\n{knowledge}\n{table}0 = 1"), Path::new(".")).unwrap_err().cause
    });
    let errors: Vec<String> = settings_errors.into_iter().chain(twins_errors).collect();
    let accepted_keys =
        errors.iter().flat_map(|error| extract_code_spans(error.split_once("use one of").expect(error).1));
    let accepted_keys: BTreeSet<_> = accepted_keys.collect();

    let text = MANUAL.split_once("## Cases").unwrap().0;
    let documented_words: BTreeSet<_> = extract_code_spans(text).flat_map(split_words).collect();
    assert_eq!(accepted_keys.difference(&documented_words).collect::<Vec<_>>(), [&""; 0], "not in the manual");

    let rows = text.split_once("### Call settings").unwrap().1.lines().filter(|line| line.starts_with("| "));
    let key_cells = rows.flat_map(|row| {
        let has_table_column = row.starts_with("| `[") || row.starts_with("| |");
        row.split('|').nth(1 + usize::from(has_table_column))
    });
    let keys: BTreeSet<_> =
        key_cells.flat_map(extract_code_spans).flat_map(|key| split_words(key.trim_end_matches(" = true"))).collect();
    assert_eq!(keys.difference(&accepted_keys).collect::<Vec<_>>(), [&""; 0], "only in the manual");
}
