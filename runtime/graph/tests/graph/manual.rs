//! Checks docs/attributes.md against the loader.

use std::collections::BTreeSet;

use crate::load_body;

const MANUAL: &str = include_str!("../../../../docs/attributes.md");

fn get_manual_section(from: &str, to: &str) -> &'static str {
    MANUAL.split_once(from).unwrap().1.split_once(to).unwrap().0
}

fn parse_table_rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().filter(|line| line.starts_with("| ")).map(|line| line.split('|').skip(1).collect())
}

fn extract_code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// Whether the loader reads the attribute `name` when it replaces `@` in `body`.
fn is_attribute_read(body: &str, name: &str) -> bool {
    let found = load_body(&format!("{}; start -> a -> exit", body.replace('@', &format!("\"{name}\"=1")))).diagnostics;
    !found.iter().any(|found| matches!(found.rule, "unknown_attribute" | "unused_attribute"))
}

#[test]
fn each_documented_attribute_is_read_on_its_documented_element() {
    assert!(!is_attribute_read("a [@]", "duration") && !is_attribute_read("@", "promt"));
    for (from, to, body) in [
        ("## The graph", "## Any node", "@"),
        ("## Any node", "## Model nodes", "a [type=conditional @]"),
        ("## Model nodes", "## Other nodes", "a [@]"),
        ("## Edges", "## Conditions", "a -> exit [@]"),
    ] {
        for row in parse_table_rows(get_manual_section(from, to)) {
            for name in extract_code_spans(row[0]) {
                assert!(
                    is_attribute_read(body, name) && (!row[0].contains('†') || is_attribute_read("@", name)),
                    "{name}"
                );
            }
        }
    }
    let mut types = Vec::new();
    for row in parse_table_rows(get_manual_section("## Other nodes", "## Edges")) {
        if !row[0].trim().is_empty() {
            types = extract_code_spans(row[0]).collect();
        }
        for (node_type, name) in
            types.iter().flat_map(|node_type| extract_code_spans(row[1]).map(move |name| (node_type, name)))
        {
            assert!(is_attribute_read(&format!("a [type={node_type} @]"), name), "{name} on {node_type}");
        }
    }
}

#[test]
fn each_supported_attribute_is_documented() {
    let names = include_str!("../../src/names.rs");
    let supported = names.split_once("SUPPORTED_ATTRIBUTES: &str = \"").unwrap().1.split_once('"').unwrap().0;
    let documented: BTreeSet<_> = extract_code_spans(get_manual_section("## Syntax", "## Conditions")).collect();
    let missing: Vec<_> =
        supported.split_whitespace().filter(|name| *name != "\\" && !documented.contains(name)).collect();
    assert_eq!(missing, [""; 0]);
}
