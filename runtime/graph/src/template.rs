//! Expands `$name` and `${name}` in prompts.

use forkcast_analysis::normalize_nfc;
use forkcast_core::Text;

const MAX_NAME_BYTES: usize = 200;

/// Replaces each `$name` and `${name}` that `lookup` resolves, and `$$` with `$`. Values are not expanded recursively.
pub fn expand_template(text: &str, lookup: &dyn Fn(&str) -> Option<Text>) -> String {
    let (mut expanded, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        rest = match resolve_variable(after, lookup) {
            Some(variable) => {
                expanded += &variable.value;
                &after[variable.length..]
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded + rest
}

pub(crate) struct ResolvedVariable<'a> {
    pub name: &'a str,
    pub value: Text,
    /// The length in bytes of the reference, excluding the `$`.
    pub length: usize,
}

/// Resolves the variable at the start of `text`, which follows a `$`. The longest dotted name that `lookup` resolves
/// wins.
pub(crate) fn resolve_variable<'a>(
    text: &'a str,
    lookup: &dyn Fn(&str) -> Option<Text>,
) -> Option<ResolvedVariable<'a>> {
    if let Some(inner) = text.strip_prefix('{') {
        let name =
            parse_name(inner, |c| c == '-' || is_letter(c)).filter(|name| inner[name.len()..].starts_with('}'))?;
        return Some(ResolvedVariable { name, value: lookup(&normalize_nfc(name))?, length: name.len() + 2 });
    }
    // `$região` is one name, but in a writing system without spaces any letter may directly follow `$goal`.
    let accented = iter_dotted_prefixes(parse_name(text, is_letter)).take_while(|name| !name.is_ascii());
    let mut names = accented.chain(iter_dotted_prefixes(parse_name(text, |_| false)));
    names.find_map(|name| Some(ResolvedVariable { name, value: lookup(&normalize_nfc(name))?, length: name.len() }))
}

fn iter_dotted_prefixes(name: Option<&str>) -> impl Iterator<Item = &str> {
    std::iter::successors(name, |name| Some(name.rsplit_once('.')?.0))
}

/// Whether `character` is alphanumeric in any script, or a combining accent.
pub(crate) fn is_letter(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '\u{300}'..='\u{36f}')
}

fn parse_name(text: &str, is_extra_name_char: fn(char) -> bool) -> Option<&str> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.' || is_extra_name_char(c);
    let name = text[..text.find(|c| !in_name(c)).unwrap_or(text.len())].trim_end_matches('.');
    (name.len() <= MAX_NAME_BYTES && name.starts_with(|c: char| c.is_alphabetic() || c == '_')).then_some(name)
}

/// Returns every candidate variable name that follows a `$` in `text`.
pub(crate) fn find_variable_names(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split('$').skip(1).flat_map(|text| match text.strip_prefix('{') {
        Some(inner) => [parse_name(inner, |c| c == '-' || is_letter(c)), None],
        None => [parse_name(text, is_letter), parse_name(text, |_| false)],
    });
    names.flatten()
}
