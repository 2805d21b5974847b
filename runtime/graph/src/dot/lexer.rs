//! Lexer for DOT identifiers, strings and comments. Each parser also skips the whitespace that follows its token.

use std::borrow::Cow;

use winnow::{
    LocatingSlice, Parser,
    combinator::{alt, not, opt, repeat},
    error::EmptyError,
    stream::Location,
    token::{any, one_of, take_till, take_until, take_while},
};

use crate::{
    diagnostic::{Diagnostic, Span},
    template::is_letter,
};

type LexerInput<'a> = LocatingSlice<&'a str>;
type LexResult<T> = Result<T, EmptyError>;
pub type ParseResult<T> = Result<T, Box<Diagnostic>>;

pub struct Lexer<'a>(LexerInput<'a>);

pub struct DotToken<'a> {
    pub text: Cow<'a, str>,
    pub quoted: bool,
    pub span: Span,
}

impl DotToken<'_> {
    pub fn is_keyword(&self, keyword: &str) -> bool {
        !self.quoted && self.text.eq_ignore_ascii_case(keyword)
    }
}

pub fn build_syntax_error(span: Span, message: impl Into<String>, fix: &str) -> Box<Diagnostic> {
    Box::new(Diagnostic::error("syntax", message).with_fix(fix).with_span(span))
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        let mut tokens = Self(LocatingSlice::new(source));
        tokens.skip_whitespace_and_comments();
        tokens
    }

    pub fn peek_remaining_input(&self) -> &'a str {
        *self.0
    }

    /// Returns the span of the next character.
    pub fn get_current_span(&self) -> Span {
        let start = self.0.current_token_start();
        Span { start, end: start + self.peek_remaining_input().chars().next().map_or(0, char::len_utf8) }
    }

    pub fn consume_symbol(&mut self, mut symbol: &'static str) -> bool {
        let found: LexResult<_> = symbol.parse_next(&mut self.0);
        self.skip_whitespace_and_comments();
        found.is_ok()
    }

    pub fn build_expected_error(&self, expected: &str, fix: &str) -> Box<Diagnostic> {
        let rest = self.peek_remaining_input();
        let (message, fix) = match rest.split_whitespace().next() {
            None => (format!("expected {expected}, but the file ends"), fix),
            Some(_) if rest.starts_with("/*") => ("this comment never ends".into(), "close it with `*/`"),
            Some(_) if rest.starts_with("--") => ("`--` is an undirected edge".into(), "write `->`"),
            Some(_) if rest.starts_with('<') => ("HTML labels are not supported".into(), "use a quoted string"),
            Some(_) if rest.starts_with(['\'', '“', '”']) => {
                (format!("expected {expected}, found another kind of quote"), "put text in straight double quotes")
            }
            Some(found) => (format!("expected {expected}, found `{found:.30}`"), fix),
        };
        build_syntax_error(self.get_current_span(), message, fix)
    }

    /// Parses an id, key or keyword.
    pub fn parse_name(&mut self) -> ParseResult<Option<DotToken<'a>>> {
        self.parse_token(parse_unquoted_name)
    }

    pub fn parse_value(&mut self) -> ParseResult<Option<DotToken<'a>>> {
        self.parse_token(parse_unquoted_value)
    }

    fn parse_token(
        &mut self,
        parse_unquoted: fn(&mut LexerInput<'a>) -> LexResult<&'a str>,
    ) -> ParseResult<Option<DotToken<'a>>> {
        if self.peek_remaining_input().starts_with('"') {
            return self.parse_concatenated_strings().map(Some);
        }
        let found = opt(parse_unquoted.with_span()).parse_next(&mut self.0).unwrap_or_default();
        self.skip_whitespace_and_comments();
        Ok(found.map(|(text, span)| DotToken { text: text.into(), quoted: false, span: span.into() }))
    }

    /// Parses one quoted string, or several joined by `+`.
    fn parse_concatenated_strings(&mut self) -> ParseResult<DotToken<'a>> {
        let (mut text, start) = (String::new(), self.get_current_span().start);
        loop {
            let opening = self.get_current_span();
            parse_string(&mut self.0, &mut text).map_err(|_| {
                build_syntax_error(
                    opening,
                    "this string never ends",
                    "close it with `\"`; write a quote inside it as `\\\"`",
                )
            })?;
            let span = Span { start, end: self.get_current_span().start };
            self.skip_whitespace_and_comments();
            if !self.consume_symbol("+") {
                return Ok(DotToken { text: text.into(), quoted: true, span });
            }
        }
    }

    fn skip_whitespace_and_comments(&mut self) {
        // A byte order mark counts as whitespace, so that spans remain offsets into the unmodified source.
        let is_blank = |c: char| c.is_whitespace() || c == '\u{feff}';
        while self.peek_remaining_input().starts_with(|c| is_blank(c) || c == '/' || c == '#') {
            let blank = take_while(1.., is_blank).void();
            let line_comment = (alt(("//", "#")), take_till(0.., ['\n', '\r'])).void();
            let block_comment = ("/*", take_until(0.., "*/"), "*/").void();
            let skipped: LexResult<_> = opt(alt((blank, line_comment, block_comment))).parse_next(&mut self.0);
            if skipped != Ok(Some(())) {
                break;
            }
        }
    }
}

fn parse_name_part(input: &mut LexerInput<'_>) -> LexResult<()> {
    let in_name = |c: char| is_letter(c) || c == '_' || c == '.';
    alt((take_while(1.., in_name).void(), ('-', not(one_of(['-', '>']))).void())).parse_next(input)
}

fn parse_unquoted_name<'a>(input: &mut LexerInput<'a>) -> LexResult<&'a str> {
    repeat::<_, _, (), _, _>(1.., parse_name_part).take().parse_next(input)
}

fn parse_unquoted_value<'a>(input: &mut LexerInput<'a>) -> LexResult<&'a str> {
    let part = alt((parse_name_part, one_of([':', '@', '$']).void(), ('/', not(one_of(['/', '*']))).void()));
    repeat::<_, _, (), _, _>(1.., part).take().parse_next(input)
}

fn parse_string(input: &mut LexerInput<'_>, text: &mut String) -> LexResult<()> {
    '"'.parse_next(input)?;
    loop {
        text.push_str(take_till(0.., ['"', '\\', '\r']).parse_next(input)?);
        match any.parse_next(input)? {
            '"' => return Ok(()),
            '\r' => {
                opt('\n').parse_next(input)?;
                text.push('\n');
            }
            _ => match any.parse_next(input)? {
                'n' => text.push('\n'),
                't' => text.push('\t'),
                '\n' => {}
                '\r' => drop(opt('\n').parse_next(input)?),
                escaped @ ('"' | '\\') => text.push(escaped),
                // Unknown escapes keep their backslash, for shell commands and regular expressions.
                other => text.extend(['\\', other]),
            },
        }
    }
}
