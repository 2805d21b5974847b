//! Expands `$name` in shell commands. Values are passed in environment variables; the command only gains references to
//! them, quoted for their syntactic context. A misdetected context can therefore corrupt a value, but cannot make the
//! shell parse it as code.

use std::collections::{HashMap, VecDeque};

use forkcast_core::Text;

use crate::template::{ResolvedVariable, resolve_variable};

/// Shell variables that a parameter or context update never overrides. `FORKCAST_*` names are reserved too.
const RESERVED_SHELL_VARIABLES: [&str; 10] =
    ["PATH", "HOME", "IFS", "PWD", "OLDPWD", "SHELL", "TMPDIR", "USER", "ENV", "BASH_ENV"];
const INTEGER_TESTS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];
const MAX_NESTING: usize = 8;

/// Returns the rewritten `command` and the environment variables to run it with. Names that `lookup` does not resolve,
/// and `$$`, are left to the shell.
pub fn expand_command(command: &str, lookup: &dyn Fn(&str) -> Option<Text>) -> (String, Vec<(String, String)>) {
    let is_reserved = |name: &str| RESERVED_SHELL_VARIABLES.contains(&name) || name.starts_with("FORKCAST_");
    let lookup = |name: &str| if is_reserved(name) { None } else { lookup(name) };
    let mut values = VariableBindings { lookup: &lookup, environment: Vec::new(), aliases: HashMap::new() };
    let preamble = values.build_export_preamble(command);
    let mut script = CommandRewriter::new(command, &mut values, ShellContext::new_code(None), 0).rewrite_command();
    let after_shebang = if script.starts_with("#!") { script.find('\n').map_or(0, |end| end + 1) } else { 0 };
    script.insert_str(after_shebang, &preamble);
    (script, values.environment)
}

struct VariableBindings<'a> {
    lookup: &'a dyn Fn(&str) -> Option<Text>,
    environment: Vec<(String, String)>,
    /// The shell variable that holds each name's value.
    aliases: HashMap<String, String>,
}

impl VariableBindings<'_> {
    fn get_or_create_alias(&mut self, name: &str, value: &str) -> &mut String {
        self.aliases.entry(name.into()).or_insert_with(|| {
            let alias = format!("FORKCAST_VALUE_{}", self.environment.len() + 1);
            self.environment.push((alias.clone(), value.replace('\0', "")));
            alias
        })
    }

    /// Returns `export` statements for the known names that `command` also assigns or uses as in `${name:-x}`. Each
    /// becomes an ordinary shell variable initialized to the known value.
    fn build_export_preamble(&mut self, command: &str) -> String {
        let (mut preamble, mut declaring) = (String::new(), false);
        let mut previous_token = "";
        for token in command.split_inclusive(|c: char| !is_name_character(c)) {
            let name = token.trim_end_matches(|c| !is_name_character(c));
            let is_braced = matches!(previous_token, "{" | "#") && token.ends_with([':', '%', '#', '/', '^', ',', '['])
                || (previous_token == "#" && token.ends_with('}'));
            let is_assigned = !previous_token.ends_with(['$', '-', '.']) && (declaring || token.ends_with(['=', '+']));
            if (is_braced || is_assigned)
                && name.starts_with(|c: char| !c.is_ascii_digit())
                && !self.aliases.contains_key(name)
                && let Some(value) = (self.lookup)(name)
            {
                let alias = std::mem::replace(self.get_or_create_alias(name, &value), name.into());
                preamble += &format!("export {name}=\"${alias}\"; ");
            }
            declaring =
                (declaring || matches!(name, "for" | "read" | "local")) && name != "in" && token.ends_with([' ', '-']);
            previous_token = token;
        }
        preamble
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[derive(Clone, Copy, PartialEq)]
enum ShellContext {
    /// `open_cases` counts `case` statements, whose patterns end in a lone `)`.
    Code {
        closer: Option<char>,
        open_cases: u32,
    },
    Arithmetic,
    SingleQuoted,
    /// Inside `$'…'`.
    AnsiCQuoted,
    /// In the argument of `sh -c` or `eval`, `inner` is the quoting state when the shell parses the argument again.
    DoubleQuoted {
        inner: Option<QuoteState>,
    },
    HereDocument,
}

#[derive(Clone, Copy, PartialEq)]
enum QuoteState {
    Unquoted,
    Single,
    Double,
}

impl ShellContext {
    fn new_code(closer: Option<char>) -> Self {
        Self::Code { closer, open_cases: 0 }
    }
}

impl QuoteState {
    fn quote_expansion(self, expansion: &str) -> String {
        match self {
            Self::Unquoted => format!("\"{expansion}\""),
            Self::Single => format!("'\"{expansion}\"'"),
            Self::Double => expansion.into(),
        }
    }

    fn toggle_quote(self, quote: Self) -> Self {
        match self {
            Self::Unquoted => quote,
            _ if self == quote => Self::Unquoted,
            _ => self,
        }
    }
}

struct HereDocument {
    delimiter: String,
    /// The delimiter's byte range in the output, if the delimiter is quoted.
    quoted_range: Option<std::ops::Range<usize>>,
    strips_tabs: bool,
}

struct CommandRewriter<'a, 'v> {
    rest: &'a str,
    output: String,
    context_stack: Vec<ShellContext>,
    here_documents: VecDeque<HereDocument>,
    /// Between `[[` and `]]`, where bash evaluates the operands of `-eq` as expressions.
    in_test: bool,
    depth: usize,
    values: &'a mut VariableBindings<'v>,
}

impl<'a, 'v> CommandRewriter<'a, 'v> {
    fn new(text: &'a str, values: &'a mut VariableBindings<'v>, context: ShellContext, depth: usize) -> Self {
        let (output, here_documents) = (String::new(), VecDeque::new());
        Self { rest: text, output, context_stack: vec![context], here_documents, in_test: false, depth, values }
    }

    fn rewrite_command(mut self) -> String {
        while let (Some(character), Some(&context)) = (self.rest.chars().next(), self.context_stack.last()) {
            if character == '$'
                && let Some(variable) = resolve_variable(&self.rest[1..], self.values.lookup)
            {
                self.substitute_variable(&variable, context);
            } else {
                self.scan_next(character, context);
            }
        }
        self.output
    }

    fn substitute_variable(&mut self, variable: &ResolvedVariable, context: ShellContext) {
        self.rest = &self.rest[1 + variable.length..];
        let value = variable.value.trim();
        let expansion = if self.is_integer_context(context) && !value.is_empty() && value.parse::<i64>().is_err() {
            // Bash would evaluate the value as an expression, including commands in array subscripts.
            format!("${{FORKCAST_NUMBER:?{} is not a whole number}}", variable.name)
        } else {
            format!("${{{}}}", self.values.get_or_create_alias(variable.name, &variable.value))
        };
        self.output += &match context {
            ShellContext::Code { .. } => QuoteState::Unquoted.quote_expansion(&expansion),
            ShellContext::SingleQuoted => QuoteState::Single.quote_expansion(&expansion),
            ShellContext::AnsiCQuoted => format!("'\"{expansion}\"$'"),
            ShellContext::DoubleQuoted { inner: Some(quoting) } => {
                quoting.quote_expansion(&expansion).replace('"', "\\\"").replace('$', "\\$")
            }
            ShellContext::DoubleQuoted { inner: None } | ShellContext::Arithmetic | ShellContext::HereDocument => {
                expansion
            }
        };
    }

    fn is_integer_context(&self, context: ShellContext) -> bool {
        let is_padding = |c: char| c == ' ' || c == '"';
        let (previous_token, after) =
            (self.output.trim_end_matches(is_padding), self.rest.trim_start_matches(is_padding));
        let outer =
            self.context_stack.iter().rev().nth(usize::from(matches!(context, ShellContext::DoubleQuoted { .. })));
        outer == Some(&ShellContext::Arithmetic)
            || (self.in_test
                && INTEGER_TESTS.iter().any(|test| previous_token.ends_with(test) || after.starts_with(test)))
    }

    fn copy_bytes(&mut self, bytes: usize) {
        let (copied, rest) = self.rest.split_at(self.rest.ceil_char_boundary(bytes));
        self.output += copied;
        self.rest = rest;
    }

    fn push_context(&mut self, bytes: usize, context: ShellContext) {
        self.copy_bytes(bytes);
        self.context_stack.push(context);
    }

    fn pop_context(&mut self) {
        self.copy_bytes(1);
        self.context_stack.pop();
    }

    fn replace_context(&mut self, bytes: usize, context: ShellContext) {
        self.context_stack.pop();
        self.push_context(bytes, context);
    }

    fn scan_next(&mut self, character: char, context: ShellContext) {
        let starts_with = |text| self.rest.starts_with(text);
        match (context, character) {
            (ShellContext::SingleQuoted | ShellContext::AnsiCQuoted, '\'')
            | (ShellContext::DoubleQuoted { .. }, '"')
            | (ShellContext::Arithmetic, ')') => self.pop_context(),
            (ShellContext::SingleQuoted, _) => self.copy_bytes(1),
            (ShellContext::DoubleQuoted { inner: Some(quoting) }, _) if starts_with("\\\"") || starts_with("'") => {
                let (bytes, quote) = if character == '\'' { (1, QuoteState::Single) } else { (2, QuoteState::Double) };
                self.replace_context(bytes, ShellContext::DoubleQuoted { inner: Some(quoting.toggle_quote(quote)) });
            }
            (_, '\\') => self.copy_bytes(2),
            (ShellContext::AnsiCQuoted, _) => self.copy_bytes(1),
            (ShellContext::Code { closer: Some(closer), open_cases: 0 }, _) if character == closer => {
                self.pop_context()
            }
            _ if starts_with("$$") => self.copy_bytes(2),
            _ if starts_with("$((") => self.push_context(2, ShellContext::Arithmetic),
            _ if starts_with("$(") => self.push_context(2, ShellContext::new_code(Some(')'))),
            (_, '`') => self.push_context(1, ShellContext::new_code(Some('`'))),
            (ShellContext::Arithmetic, '(') => self.push_context(1, ShellContext::Arithmetic),
            (ShellContext::Code { closer, open_cases }, _) => self.scan_next_in_code(character, closer, open_cases),
            _ => self.copy_bytes(1),
        }
    }

    fn scan_next_in_code(&mut self, character: char, closer: Option<char>, open_cases: u32) {
        let starts_with = |text| self.rest.starts_with(text);
        let is_word_start = self.output.chars().next_back().is_none_or(|c| c.is_whitespace() || ";&|(".contains(c));
        match character {
            '\'' if self.is_eval_argument() && self.depth < MAX_NESTING => {
                self.copy_bytes(1);
                let (script, rest) = self.rest.split_at(self.rest.find('\'').unwrap_or(self.rest.len()));
                self.output += &CommandRewriter::new(script, self.values, ShellContext::new_code(None), self.depth + 1)
                    .rewrite_command();
                self.rest = rest;
                self.copy_bytes(1);
            }
            '\'' => self.push_context(1, ShellContext::SingleQuoted),
            '"' => self.push_context(
                1,
                ShellContext::DoubleQuoted { inner: self.is_eval_argument().then_some(QuoteState::Unquoted) },
            ),
            '$' if starts_with("$'") => self.push_context(2, ShellContext::AnsiCQuoted),
            '(' if starts_with("((") => self.push_context(1, ShellContext::Arithmetic),
            '(' => self.push_context(1, ShellContext::new_code(Some(')'))),
            '#' if is_word_start => self.copy_bytes(self.rest.find('\n').unwrap_or(self.rest.len())),
            'c' if is_word_start && starts_with("case ") => {
                self.replace_context(4, ShellContext::Code { closer, open_cases: open_cases + 1 })
            }
            'e' if is_word_start && starts_with("esac") => {
                self.replace_context(4, ShellContext::Code { closer, open_cases: open_cases.saturating_sub(1) })
            }
            '[' | ']' if starts_with("[[ ") || starts_with("]]") => {
                self.in_test = character == '[';
                self.copy_bytes(2);
            }
            '<' if starts_with("<<<") => self.copy_bytes(3),
            '<' if starts_with("<<") => self.open_here_document(),
            '\n' => {
                self.copy_bytes(1);
                while let Some(document) = self.here_documents.pop_front() {
                    self.rewrite_here_document(&document);
                }
            }
            _ => self.copy_bytes(1),
        }
    }

    /// Whether the next word is the argument of `eval` or of a shell's `-c`.
    fn is_eval_argument(&self) -> bool {
        let recent = &self.output[self.output.floor_char_boundary(self.output.len().saturating_sub(80))..];
        let mut words = recent.rsplit([' ', '\t', '\n', '/', '(', ';', '&', '|']).filter(|word| !word.is_empty());
        match words.next() {
            Some(flags) if flags.starts_with('-') && flags.ends_with('c') => {
                let program = words.find(|word| !word.starts_with('-') && *word != "pipefail");
                matches!(program, Some("sh" | "bash" | "dash" | "zsh" | "ksh"))
            }
            word => word == Some("eval"),
        }
    }

    fn open_here_document(&mut self) {
        let strips_tabs = self.rest.starts_with("<<-");
        self.copy_bytes(2 + usize::from(strips_tabs));
        self.copy_bytes(self.rest.len() - self.rest.trim_start_matches([' ', '\t']).len());
        let mut in_quotes = false;
        let length = self.rest.find(|c: char| {
            in_quotes ^= c == '\'' || c == '"';
            c == '\n' || (!in_quotes && (c.is_whitespace() || ";&|<>()".contains(c)))
        });
        let word = &self.rest[..length.unwrap_or(self.rest.len())];
        let delimiter = word.replace(['\'', '"', '\\'], "");
        let quoted_range = (delimiter != word).then(|| self.output.len()..self.output.len() + word.len());
        self.here_documents.push_back(HereDocument { delimiter, quoted_range, strips_tabs });
        self.copy_bytes(word.len());
    }

    fn rewrite_here_document(&mut self, document: &HereDocument) {
        let indent: &[char] = if document.strips_tabs { &['\t'] } else { &[] };
        let is_end = |line: &str| line.trim_end_matches('\n').trim_start_matches(indent) == document.delimiter;
        let length = self.rest.split_inclusive('\n').take_while(|line| !is_end(line)).map(str::len).sum();
        let (body, rest) = self.rest.split_at(length);
        let has_values = || {
            body.match_indices('$')
                .any(|(offset, _)| resolve_variable(&body[offset + 1..], self.values.lookup).is_some())
        };
        match &document.quoted_range {
            None if self.depth < MAX_NESTING => {
                self.output += &CommandRewriter::new(body, self.values, ShellContext::HereDocument, self.depth + 1)
                    .rewrite_command();
            }
            // A quoted here-document expands nothing, so unquote its delimiter and escape everything except the
            // variables.
            Some(context) if has_values() && document.delimiter.chars().all(|c| is_name_character(c) || c == '-') => {
                self.output.replace_range(context.clone(), &format!("{:1$}", document.delimiter, context.len()));
                self.escape_except_variables(body);
            }
            _ => self.output += body,
        }
        self.rest = rest;
    }

    fn escape_except_variables(&mut self, body: &'a str) {
        self.rest = body;
        while let Some(character) = self.rest.chars().next() {
            if let Some(variable) =
                self.rest.strip_prefix('$').and_then(|name| resolve_variable(name, self.values.lookup))
            {
                self.substitute_variable(&variable, ShellContext::HereDocument);
                continue;
            }
            if matches!(character, '$' | '`' | '\\') {
                self.output.push('\\');
            }
            self.copy_bytes(1);
        }
    }
}
