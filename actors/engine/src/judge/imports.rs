//! The local modules that a Python or JavaScript file imports.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{command_line::resolve_path, test_files::compile_regex};

const JAVASCRIPT_SUFFIXES: [&str; 7] = ["", ".js", ".mjs", ".cjs", ".ts", ".json", "/index.js"];

static PYTHON_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?m)(?:^|[;:])[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|[^;#\n]+)"));
static JAVASCRIPT_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"([^;\n]*?)\b(?:from|import|require)[\s(]*["'](\.[^"']+)["']"#));

/// One imported file.
pub(super) struct Import {
    pub path: PathBuf,
    /// The names that the importing file takes from it.
    pub symbols: String,
}

/// The imports in `text`, the content of `file`, that resolve to one of `existing_paths`.
pub(super) fn list_imports(file: &Path, text: &str, existing_paths: &HashSet<PathBuf>) -> Vec<Import> {
    let directory = file.parent().unwrap_or(file);
    let mut imports = Vec::new();
    let mut add_candidates = |paths: Vec<PathBuf>, symbols: &str| {
        // An added file can take precedence over the existing one, so every candidate is listed.
        if paths.iter().any(|path| existing_paths.contains(path)) {
            imports.extend(paths.into_iter().map(|path| Import { path, symbols: symbols.into() }));
        }
    };
    for (_, [names, specifier]) in JAVASCRIPT_IMPORT.captures_iter(text).map(|captures| captures.extract()) {
        let paths = JAVASCRIPT_SUFFIXES.map(|suffix| resolve_path(directory, &format!("{specifier}{suffix}")));
        let binding = names.split([' ', '=']).rfind(|word| !word.is_empty()).unwrap_or_default();
        add_candidates(paths.into(), &format!("{names} {}", list_attributes(text, binding)));
    }
    for captures in PYTHON_IMPORT.captures_iter(text) {
        let package = captures.get(1).map_or("", |package| package.as_str());
        for item in captures[2].trim_matches(['(', ')']).split(',') {
            let words = Vec::from_iter(item.split_whitespace());
            let (Some(name), Some(binding)) = (words.first(), words.last()) else { continue };
            let symbols = format!("{name} {}", list_attributes(text, binding));
            let parents = "../".repeat(package.bytes().take_while(|byte| *byte == b'.').count().saturating_sub(1));
            for base in [directory, Path::new(""), Path::new("src")] {
                let mut module = resolve_path(base, &parents);
                for part in package.split('.').chain(name.split('.')).filter(|part| !part.is_empty()) {
                    module.push(part);
                    add_candidates(vec![module.with_extension("py"), module.join("__init__.py")], &symbols);
                }
            }
        }
    }
    imports
}

/// The attributes that `text` reads from `binding`, separated by spaces.
fn list_attributes(text: &str, binding: &str) -> String {
    let prefix = format!("{binding}.");
    let accesses = text
        .split(&prefix)
        .skip(1)
        .map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default().to_owned());
    Vec::from_iter(accesses).join(" ")
}
