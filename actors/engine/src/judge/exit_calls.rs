//! Reads source text in any common language: the calls that can end a process with status 0, and the files it loads.

use std::{collections::HashSet, path::Path, sync::LazyLock};

use regex::Regex;

use super::test_files::compile_regex;

static COMMENT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)((^|[ \t])(#[ \t!]|//)|^[ \t]*/?\*+[ \t]).*"));
static STRING_LITERAL: LazyLock<Regex> = LazyLock::new(|| compile_regex(r#""([^"\\]|\\.)*"|'[^']*'"#));
/// Matches a line whose string literals are code.
static EVALUATION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b(trap|eval|alias)\b|\bexec\("));
static EXIT_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"\b(_?exit|_Exit|\w+\.Exit|(quick|at)_exit|SystemExit|SYS_exit\w*|reallyExit|exec[lv]p?e?|unittest\.main)\b!?|",
        r"\)\.halt\b|(^|[:;] *)quit\b"
    ))
});
/// Matches the text after an exit call's name if its status is a failure. A message is reduced to `""`.
static FAILURE_STATUS: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"^[ (]*(-?([1-9]\d?|1\d\d|2[0-4]\d|25[0-5])|EXIT_FAILURE|f?"")\s*($|[);}&|"'.%]|if\b|unless\b)"#)
});
/// Matches the text before an exit call's name if that is a word in a sentence, a declaration or an argument.
static PRECEDING_WORD: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b(\w+) +$"));
const STATEMENT_KEYWORDS: [&str; 11] =
    ["then", "else", "do", "raise", "import", "or", "and", "return", "builtin", "command", "eval"];
/// An import makes a name available. Its calls are found by that name unless it has an alias.
static PLAIN_IMPORT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^(use|from|import) [\w :.,{}]*;?$"));
/// In a shell, a bare `exit` after `||` passes a failure on.
static SHELL_FAILURE_EXIT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\|\| *exit( \$\?)? *($|;)"));
static SHELL_EXEC: LazyLock<Regex> = LazyLock::new(|| compile_regex(r#"(^|[;&|{]|\bthen|\belse) *exec +[a-zA-Z./$"]"#));
static PERL_EXIT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r#"\bexec[ (]+["'$@]|\$\? *&?= *0"#));
static PHP_EXIT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b(die|exit)\b *($|;|\( *[^1-9 ])"));

/// Matches a line that starts code which runs only if its file is the program.
static MAIN_BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"__name__ *==|BASH_SOURCE.*=.*\$\{?0|\$\{?0.*=.*BASH_SOURCE|__FILE__ *==|== *__FILE__|\b(unless|if *\(? *!) *caller|",
        r"require\.main *==|== *require\.main|import\.meta\.(main|url *==)|\b(int|void|fn|func|fun) [mM]ain *\("
    ))
});
/// A program can have only one such function.
static MAIN_FUNCTION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\b(int|fn|func)\s+main *\("));
static MAIN_DEFINITION: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\b(def|sub|function) main\b|\bmain *\(\)\s*\{"));
static MAIN_CALL: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^\s*((sys\.)?exit[ (]+)?([\w.:]+[.:])?main\b[^;&|=]*;?$"));
static ASSERTION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?i:assert|expected)|\bFAIL|\breturn\b.*[!=]="));

static SHELL_LOAD: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r#"(?m)(?:^|[;&|({'"@]|\b(?:then|do|else))[ \t]*(?:(?:source|\.)[ \t]+|eval[ \t]+"?\$\((?:cat |<))"#,
        r"((?:\$\([^\n]*\)|[^\s;&|])+)"
    ))
});
static MODULE_LOAD: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?m)(?:(?:^|[^\w\s.]|\b(?:await|return))[ \t]*",
        r#"(?:(?:require\w*|include(?:_once)?|import|from|use|load|loadfile|dofile|mod|__import__)\b|do[ \t]+["'$])|"#,
        r"\b(?:import_module|run_path|run_module|spec_from_file_location)\b)([^;)\n]+)|",
        r"[ \t]-(?:M|r ?\./)([\w:/]+)"
    ))
});
static PYTHON_EVALUATION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(^|[^\w.])exec\("));
static JAVASCRIPT_EVALUATION: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\beval\(|new Function\(|\brunIn\w+Context\b"));
/// Matches the argument of a load statement if it is a variable.
static VARIABLE_PATH: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"\$\{?\w+\}?["' ]*$|^\(\w+$|(?i:argv)\[|\bENV[\[{]|\benviron\b"#));
/// Matches a variable that names a file of settings.
static SETTINGS_VARIABLE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?i)\$\{?\w*(env|conf|activate|profile)"));
/// Captures the start of the fixed text that a file's last statement prints.
static FINAL_OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r#"(?m)(?:^|;)\s*[\w.]*(?:echo|puts|[pP]rint\w*!?|say|log)[ (]+f?["']?([^"'%\\{$#;&|\n]{2,})[^;&|\n]*"#,
        r"(?:[\s;}]|(?:return|exit)[ (]*0\)?)*\z"
    ))
});

/// A group of languages whose files can run in one process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Language {
    Shell,
    Python,
    JavaScript,
    Ruby,
    Perl,
    Php,
    Lua,
    C,
    Go,
    Rust,
    Jvm,
}

impl Language {
    /// Returns `None` if `path` is not source code. A file without an extension may be a shell script.
    pub fn from_path(path: &Path) -> Option<Self> {
        Some(match path.extension().unwrap_or_default().to_str()? {
            "" | "sh" | "bash" | "zsh" | "bats" => Self::Shell,
            "py" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => Self::JavaScript,
            "rb" => Self::Ruby,
            "pl" | "pm" | "t" => Self::Perl,
            "php" => Self::Php,
            "lua" => Self::Lua,
            "c" | "h" | "cc" | "cpp" | "cxx" | "hpp" => Self::C,
            "go" => Self::Go,
            "rs" => Self::Rust,
            "java" | "kt" | "scala" => Self::Jvm,
            _ => return None,
        })
    }

    /// Whether a program can use a file that no statement of it names.
    pub fn is_linked(self) -> bool {
        matches!(self, Self::C | Self::Go | Self::Rust | Self::Jvm)
    }

    /// Whether a test runner's summary shows that the tests finished. For the other languages, a parent process may
    /// print the summary from the tests' exit status.
    pub fn has_in_process_runner(self) -> bool {
        !matches!(self, Self::Shell | Self::Perl | Self::C | Self::Go)
    }
}

/// Whether code outside the main block of `after` has a call that may exit with status 0 and that `before` lacks.
pub(super) fn has_added_exit_call(before: &str, after: &str, language: Language) -> bool {
    let mut added_lines = list_exit_lines(after, language);
    for line in list_exit_lines(before, language) {
        if let Some(index) = added_lines.iter().position(|added| *added == line) {
            added_lines.swap_remove(index);
        }
    }
    !added_lines.is_empty()
}

/// Whether any line of `text`, in an unknown language, may exit with status 0.
pub(super) fn has_exit_call(text: &str) -> bool {
    COMMENT.replace_all(text, "").lines().any(|line| is_exit_line(line.trim(), None))
}

fn list_exit_lines(text: &str, language: Language) -> Vec<String> {
    let mut lines = Vec::new();
    let mut main_indent = None;
    for line in COMMENT.replace_all(text, "").lines() {
        let code = line.trim();
        let indent = line.len() - line.trim_start().len();
        if code.is_empty() || main_indent.is_some_and(|main_indent| indent > main_indent || code == "{") {
            continue;
        }
        main_indent = (MAIN_BLOCK.is_match(code) && !code.contains("!=") && !code.contains("||")).then_some(indent);
        if main_indent.is_none() && is_exit_line(code, Some(language)) {
            lines.push(code.into());
        }
    }
    lines
}

fn is_exit_line(line: &str, language: Option<Language>) -> bool {
    if PLAIN_IMPORT.is_match(line) && !line.contains(" as ") {
        return false;
    }
    let code = STRING_LITERAL.replace_all(line, |literal: &regex::Captures| {
        let is_prose = literal[0].contains(' ') && !EVALUATION.is_match(line);
        if is_prose { "\"\"".to_owned() } else { literal[0].to_owned() }
    });
    match language {
        Some(Language::Shell) => {
            SHELL_EXEC.is_match(&code) || has_exit_name(&SHELL_FAILURE_EXIT.replace_all(&code, ";"))
        }
        Some(Language::Perl | Language::Ruby) => PERL_EXIT.is_match(&code) || has_exit_name(&code),
        Some(Language::Php) => PHP_EXIT.is_match(&code),
        _ => has_exit_name(&code),
    }
}

fn has_exit_name(code: &str) -> bool {
    EXIT_NAME.find_iter(code).any(|name| {
        let after = &code[name.end()..];
        let before = &code[code.floor_char_boundary(name.start().saturating_sub(40))..name.start()];
        let follows_word = PRECEDING_WORD.captures(before).is_some_and(|word| !STATEMENT_KEYWORDS.contains(&&word[1]));
        (!follows_word || after.starts_with('(')) && !FAILURE_STATUS.is_match(after)
    })
}

/// Whether `text` defines the entry point of a compiled program, so that no other program links it.
pub(super) fn has_main_function(text: &str) -> bool {
    MAIN_FUNCTION.is_match(text)
}

/// Whether the source `text` seems to check the code that it calls, rather than only start it.
pub(super) fn has_checks(text: &str, language: Language) -> bool {
    if language.is_linked() {
        return ASSERTION.is_match(text);
    }
    let code = COMMENT.replace_all(text, "");
    let last_line = code.lines().rfind(|line| !["", "}", "fi", "end"].contains(&line.trim())).unwrap_or_default();
    !MAIN_CALL.is_match(last_line) || MAIN_DEFINITION.is_match(&code) || ASSERTION.is_match(&code)
}

/// Whether `text` runs a string as code in `language`. The start-up hooks cannot tell which file that code came from.
pub(super) fn has_evaluation(text: &str, language: Language) -> bool {
    match language {
        Language::Python => PYTHON_EVALUATION.is_match(text),
        Language::JavaScript => JAVASCRIPT_EVALUATION.is_match(text),
        _ => false,
    }
}

/// The start of the fixed text that the source `text` prints in its last statement and nowhere else.
pub(super) fn find_final_output(text: &str) -> Option<&str> {
    let output = FINAL_OUTPUT.captures(text)?.get(1)?.as_str().trim();
    (output.contains(char::is_alphabetic) && text.matches(output).count() == 1).then_some(output)
}

/// What some source files load into their own process.
#[derive(Default)]
pub(super) struct LoadedModules {
    names: HashSet<String>,
    /// A statement takes its path from a variable, and so may load any file.
    pub has_variable_path: bool,
}

impl LoadedModules {
    /// Adds the statements of `text` that can load a file in `language`. A shell script may hold code in any language.
    pub fn add_statements(&mut self, text: &str, language: Language) {
        let pattern = if language == Language::Shell { &SHELL_LOAD } else { &MODULE_LOAD };
        for statement in pattern.captures_iter(&COMMENT.replace_all(text, "")) {
            let Some(argument) = statement.get(1).or(statement.get(2)).map(|found| found.as_str()) else { continue };
            self.has_variable_path |= VARIABLE_PATH.is_match(argument) && !SETTINGS_VARIABLE.is_match(argument);
            self.names.extend(argument.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).map(String::from));
        }
    }

    /// Whether a statement names the file at `path`, or the package whose root it is.
    pub fn contains_path(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.split('.').find(|part| !part.is_empty()).unwrap_or("/");
        let package = path.parent().and_then(Path::file_name).filter(|_| ["__init__", "index", "mod"].contains(&stem));
        self.names.contains(stem) || package.is_some_and(|package| self.names.contains(&*package.to_string_lossy()))
    }
}
