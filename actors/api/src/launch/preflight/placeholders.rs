//! Finds the `$name` placeholders in a prompt that have no value, and distinguishes parameters from code, formulas and
//! prices.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use forkcast_analysis::fold_text;
use forkcast_core::Text;
use regex::Regex;

/// A line with one of these is shell or program code, whose variables are its own.
static CODE_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [r"\$\(", r";\s*(do|then|done|fi)\b", r#"\b(echo|printf)\s+["'$-]"#, r"<\?php"];
    Regex::new(&patterns.join("|")).expect("the patterns are constant")
});

/// The languages of code fences that have no variables of their own.
const DATA_LANGUAGES: [&str; 6] = ["json", "text", "markdown", "md", "xml", "csv"];

/// The prefixes of PowerShell's variables, as in `$env:PATH`.
const POWERSHELL_SCOPES: [&str; 6] = ["env", "global", "local", "private", "script", "using"];

/// A `$name` without a value.
#[derive(Debug, PartialEq)]
pub(super) struct Placeholder {
    /// As written, with any dotted suffix.
    pub name: String,
    pub usage: PlaceholderSyntax,
}

/// How a `$name` is written, from the strongest evidence of a parameter to the weakest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PlaceholderSyntax {
    Prose,
    /// In upper case, alone in backticks, or on a line with `&&` or `||`.
    Ambiguous,
    /// In a longer code span, or on a line of shell.
    InlineCode,
    FencedCode,
}

impl Placeholder {
    /// The name up to its first dot.
    pub fn get_root(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }
}

/// The parameters that have values, as evidence of what an unset `$name` means.
pub(super) struct ProvidedParameters {
    /// Case-folded, like `unused_names`.
    names: Vec<String>,
    unused_names: Vec<String>,
    /// False for a pipeline bot, which gets parameters such as `history` whether it needs them or not.
    is_user_defined: bool,
}

impl ProvidedParameters {
    pub fn new(names: &BTreeSet<Text>, used_names: &HashSet<String>, is_user_defined: bool) -> Self {
        let unused_names =
            names.iter().filter(|name| !used_names.contains(&***name)).map(|name| fold_text(name)).collect();
        Self { names: names.iter().map(|name| fold_text(name)).collect(), unused_names, is_user_defined }
    }

    /// Whether `placeholder` is meant as a parameter, and not as a variable of some program.
    pub fn is_parameter(&self, placeholder: &Placeholder) -> bool {
        let name = placeholder.get_root();
        let is_given_in_other_case = self.names.contains(&fold_text(name));
        let is_replacing_value = self.unused_names.contains(&fold_text(name));
        match placeholder.usage {
            PlaceholderSyntax::Prose => true,
            PlaceholderSyntax::Ambiguous if is_program_variable(name) => is_replacing_value,
            _ if is_program_variable(name) => false,
            PlaceholderSyntax::Ambiguous => !self.names.is_empty(),
            PlaceholderSyntax::InlineCode => {
                is_given_in_other_case || (self.is_user_defined && !self.unused_names.is_empty())
            }
            PlaceholderSyntax::FencedCode => is_replacing_value,
        }
    }
}

/// Whether `name` is a conventional environment variable or a language's keyword. The process's own environment is
/// not consulted, so that a job is checked alike on every machine.
fn is_program_variable(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: [&str; 20] = [
        "HOME", "PATH", "PWD", "USER", "SHELL", "TMPDIR", "EDITOR", "LANG", "TERM", "CI", "PORT", "HOSTNAME",
        "PYTHONPATH", "GOPATH", "this", "ref", "schema", "defs", "null", "_",
    ];
    const SUFFIXES: [&str; 9] = ["_DIR", "_PATH", "_HOME", "_ROOT", "_KEY", "_TOKEN", "_URL", "_ENV", "FLAGS"];
    NAMES.contains(&name) || name.starts_with("FORKCAST_") || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Lists the placeholders of `text` for which `has_value` is false, apart from those that are evidently literal text.
pub(super) fn find_unset_placeholders(text: &str, has_value: &dyn Fn(&str) -> bool) -> Vec<Placeholder> {
    let mut placeholders = Vec::new();
    let mut fence_language = None;
    for line in text.lines() {
        if line.trim_start().starts_with("```") && line.matches("```").count() == 1 {
            fence_language = fence_language.is_none().then(|| line.trim().trim_start_matches('`'));
        }
        let mut offset = 0;
        while let Some(index) = line[offset..].find('$') {
            let before = &line[..offset + index];
            offset += index + 1;
            if line[offset..].starts_with('$') {
                offset += 1;
                continue;
            }
            let Some(name) = find_unset_name(&line[offset..], has_value) else { continue };
            let is_braced = line[offset..].starts_with('{');
            let after = line.get(offset + name.len() + if is_braced { 2 } else { 0 }..).unwrap_or_default();
            let is_whole_span = before.ends_with('`') && after.starts_with('`');
            let is_in_span = before.matches('`').count() % 2 == 1 && after.contains('`');
            if is_literal(before, &name, after, is_braced) {
                continue;
            }
            let is_fenced = fence_language.is_some_and(|language| !DATA_LANGUAGES.contains(&language));
            let is_upper_case = !name.contains(|letter: char| letter.is_alphabetic() && !letter.is_ascii_uppercase());
            let usage = if is_fenced && line.trim() != &line[before.len()..line.len() - after.len()] {
                PlaceholderSyntax::FencedCode
            } else if (is_in_span && !is_whole_span) || CODE_LINE.is_match(line) {
                PlaceholderSyntax::InlineCode
            } else if is_upper_case || is_whole_span || line.contains(" && ") || line.contains(" || ") {
                PlaceholderSyntax::Ambiguous
            } else {
                PlaceholderSyntax::Prose
            };
            let placeholder = Placeholder { name, usage };
            if !placeholders.contains(&placeholder) && !is_declared(text, placeholder.get_root()) {
                placeholders.push(placeholder);
            }
        }
    }
    placeholders
}

/// The name at the start of `text`, which follows a `$`, unless it has a value or `text` starts with no name.
fn find_unset_name(text: &str, has_value: &dyn Fn(&str) -> bool) -> Option<String> {
    let variable = format!("${}", text.split('$').next().unwrap_or_default());
    let longest_name = RefCell::new(None);
    let expanded = forkcast_graph::expand_template(&variable, &|name| {
        longest_name.borrow_mut().get_or_insert_with(|| name.to_owned());
        has_value(name).then(Text::default)
    });
    longest_name.into_inner().filter(|_| expanded == variable)
}

/// Whether the text around a `$name` shows that it is a currency, a JSON or query operator, a formula, PHP or
/// PowerShell.
fn is_literal(before: &str, name: &str, after: &str, is_braced: bool) -> bool {
    let is_in_word = !is_braced && before.ends_with(|letter: char| letter.is_ascii_alphabetic());
    let is_quoted_key = before.ends_with(['"', '\'']) && after.get(1..).is_some_and(|rest| rest.starts_with(':'));
    let is_bare_key = before.trim_end().ends_with('{') && after.starts_with(':');
    let has_operator = |formula: &str| [" + ", " = ", "^", "\\"].iter().any(|operator| formula.contains(operator));
    let is_formula = after.split_once('$').is_some_and(|(inside, rest)| {
        (name.split('_').next().is_some_and(|symbol| symbol.len() <= 2)
            || !inside.contains(' ')
            || has_operator(inside))
            && !inside.ends_with(char::is_whitespace)
            && !rest.starts_with(|next: char| next.is_alphanumeric() || matches!(next, '{' | '_' | '$'))
    });
    let is_powershell_variable = POWERSHELL_SCOPES.iter().any(|scope| scope.eq_ignore_ascii_case(name))
        && after
            .strip_prefix(':')
            .is_some_and(|rest| rest.starts_with(|next: char| next.is_alphabetic() || next == '_'));
    is_powershell_variable
        || before.ends_with('\\')
        || after.starts_with("->")
        || is_in_word
        || is_quoted_key
        || is_bare_key
        || is_formula
}

/// Whether code in `text` assigns the variable `name` or uses it as a loop variable.
fn is_declared(text: &str, name: &str) -> bool {
    let name = regex::escape(name);
    let pattern = format!(
        r#"(?m)(^|[\s;(`]){name}=(\$\(|["']?[^\s$"'])|\bfor {name} in\b|\bread( -\w+)+ {name}\b|\bwhile read {name}\b|\${name} ?=[^=\n]*;"#
    );
    Regex::new(&pattern).is_ok_and(|declaration| declaration.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_names(text: &str) -> Vec<String> {
        let placeholders = find_unset_placeholders(text, &|name| name == "shop").into_iter();
        placeholders
            .filter(|placeholder| placeholder.usage == PlaceholderSyntax::Prose)
            .map(|placeholder| placeholder.name)
            .collect()
    }

    #[test]
    fn finds_parameters() {
        for (text, expected) in [
            ("At $shop: $question.", "question"),
            ("Answer \"${the-question}\" for $5", "the-question"),
            ("$shop/$path", "path"),
            ("$first/$shop", "first"),
            ("Review:\n```\n$code\n```", "code"),
            ("Run `ls`, then answer $question with `cat`", "question"),
            ("Call it with topic=$topic", "topic"),
            ("{\"q\": \"$question\"}", "question"),
            ("$speaker: hello", "speaker"),
            ("次の$質問", "質問"),
            ("Na $região", "região"),
        ] {
            assert_eq!(find_names(text), [expected], "{text:?}");
        }
    }

    #[test]
    fn ignores_literal_text() {
        for text in [
            "It costs $5, US$x or $$price at $shop.",
            "Look in $HOME and ${BUILD_DIR}.",
            "Run `rm -r $target`.",
            "What is `$this`?",
            "```sh\ncp $source out\n```",
            "for f in *.txt; do wc $f; done",
            "Run echo $greeting",
            "Add it to $env:PATH or $Env:Path.",
            "branch=main\ngit checkout $branch",
            "{\"$ref\": \"#/a\"} and {$gt: 5}",
            "Solve $x^2 = 4$ for $x$.",
            "$user->name and $total = 3;",
        ] {
            assert_eq!(find_names(text), [""; 0], "{text:?}");
        }
    }
}
