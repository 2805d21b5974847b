//! The grammar of one statement of a Mermaid flowchart.

use winnow::{
    Parser, Result,
    ascii::{multispace0, space0, space1, till_line_ending},
    combinator::{alt, delimited, eof, not, opt, peek, preceded, repeat, separated, terminated},
    error::ContextError,
    token::{one_of, take_till, take_until, take_while},
};

/// Opening and closing delimiters of node shapes, the longest first.
const SHAPE_DELIMITERS: [(&str, &str); 10] = [
    ("(((", ")))"),
    ("((", "))"),
    ("([", "])"),
    ("[[", "]]"),
    ("[(", ")]"),
    ("{{", "}}"),
    ("[", "]"),
    ("(", ")"),
    ("{", "}"),
    (">", "]"),
];
/// Mermaid rejects these characters in an unquoted label.
const RESERVED_LABEL_CHARS: [char; 8] = ['[', ']', '(', ')', '{', '}', '"', '|'];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EdgeStyle {
    Solid,
    Dotted,
    Attachment,
    Invisible,
}

/// An id and, where one is written, its label.
pub type FlowchartNode<'a> = (&'a str, Option<&'a str>);

#[derive(Clone)]
pub struct FlowchartLink<'a> {
    pub id: Option<&'a str>,
    pub style: EdgeStyle,
    pub targets: Vec<FlowchartNode<'a>>,
}

#[derive(Clone)]
pub enum Statement<'a> {
    Subgraph(&'a str),
    End,
    /// A comment, or a statement that only affects styling.
    Ignored,
    Chain(Vec<FlowchartNode<'a>>, Vec<FlowchartLink<'a>>),
}

pub fn parse_header(input: &mut &str) -> Result<()> {
    let keyword = alt(("flowchart-elk", "flowchart", "graph"));
    (space0, keyword, opt((space1, parse_direction)), parse_statement_end).void().parse_next(input)
}

pub fn parse_statement<'a>(input: &mut &'a str) -> Result<Statement<'a>> {
    alt((
        preceded(("subgraph", alt((space1.void(), parse_statement_end))), parse_subgraph_id).map(Statement::Subgraph),
        ("end", parse_statement_end).value(Statement::End),
        parse_ignored_statement.value(Statement::Ignored),
        (parse_node_group, repeat(0.., parse_link), parse_statement_end)
            .map(|(sources, links, ())| Statement::Chain(sources, links)),
    ))
    .parse_next(input)
}

/// Whether a line is meant as a statement, valid or not.
pub fn starts_like_statement(line: &str) -> bool {
    let arrow = (space0, alt(("--", "==", "-.", "->", "<-", "~~", "&")));
    let start = (parse_id, alt((arrow.void(), one_of(['[', '(', '{', '@']).void())));
    alt((start.void(), "subgraph ".void(), ("end", eof).void())).parse_peek(line).is_ok()
}

fn parse_statement_end(input: &mut &str) -> Result<()> {
    (space0, peek(alt(("\n", ";", "%%", "```", eof)))).void().parse_next(input)
}

fn parse_direction(input: &mut &str) -> Result<()> {
    alt(("TD", "TB", "BT", "LR", "RL", ">", "<", "^", "v")).void().parse_next(input)
}

fn parse_comment(input: &mut &str) -> Result<()> {
    alt((("%%{", take_till(0.., '%'), "%%").void(), ("%%", till_line_ending).void())).parse_next(input)
}

fn parse_ignored_statement(input: &mut &str) -> Result<()> {
    let styling = alt(("classDef", "class", "style", "linkStyle", "click"));
    let arguments = repeat::<_, _, (), _, _>(1.., alt((parse_quoted_text, take_till(1.., ['\n', ';', '"']))));
    alt((
        parse_comment,
        (styling, space1, peek(parse_id), arguments).void(),
        ("direction", space1, parse_direction, parse_statement_end).void(),
        (alt(("accTitle", "accDescr")), space0, ':', till_line_ending).void(),
        ("accDescr", space0, '{', take_till(0.., '}'), '}').void(),
    ))
    .parse_next(input)
}

/// Parses a subgraph's id. A subgraph that has only a title uses the title as its id.
fn parse_subgraph_id<'a>(input: &mut &'a str) -> Result<&'a str> {
    let words = take_till(0.., |character| {
        RESERVED_LABEL_CHARS.contains(&character) || matches!(character, '\n' | ';' | '`' | '%')
    });
    let title = (space0, '[', parse_label, ']');
    terminated(alt((parse_quoted_text, words.map(str::trim))), (opt(title), parse_statement_end)).parse_next(input)
}

fn parse_node_group<'a>(input: &mut &'a str) -> Result<Vec<FlowchartNode<'a>>> {
    separated(1.., parse_node, (space0, '&', space0)).parse_next(input)
}

fn parse_node<'a>(input: &mut &'a str) -> Result<FlowchartNode<'a>> {
    let name = parse_id.verify(|id: &str| !matches!(id, "end" | "subgraph"));
    let (id, shape_label, _, attribute_label) =
        (name, opt(preceded(space0, parse_shape)), opt((":::", parse_id)), opt(parse_node_attributes))
            .parse_next(input)?;
    Ok((id, attribute_label.flatten().or(shape_label)))
}

fn parse_id<'a>(input: &mut &'a str) -> Result<&'a str> {
    // Accept any non-ASCII character, since many scripts use combining marks that are not alphanumeric.
    let word = take_while(1.., |c: char| c.is_alphanumeric() || c == '_' || !(c.is_ascii() || c.is_whitespace()));
    separated::<_, _, (), _, _, _, _>(1.., word, one_of(['-', '.', '/', ':'])).take().parse_next(input)
}

fn parse_quoted_text<'a>(input: &mut &'a str) -> Result<&'a str> {
    delimited((space0, '"'), take_till(0.., '"'), ('"', space0)).parse_next(input)
}

fn parse_label<'a>(input: &mut &'a str) -> Result<&'a str> {
    let bare = take_till(1.., RESERVED_LABEL_CHARS).map(|label: &str| label.trim_matches(['/', '\\']));
    alt((delimited(opt(one_of(['/', '\\'])), parse_quoted_text, take_till(0.., RESERVED_LABEL_CHARS)), bare))
        .parse_next(input)
}

fn parse_shape<'a>(input: &mut &'a str) -> Result<&'a str> {
    let (open, close) =
        SHAPE_DELIMITERS.into_iter().find(|(open, _)| input.starts_with(open)).ok_or_else(ContextError::new)?;
    delimited(open, parse_label, close).parse_next(input)
}

/// Parses `@{ shape: rect, label: "Text" }` and returns the label.
fn parse_node_attributes<'a>(input: &mut &'a str) -> Result<Option<&'a str>> {
    let single_quoted = delimited('\'', take_till(0.., '\''), ('\'', space0));
    let value = alt((parse_quoted_text, single_quoted, take_till(1.., [',', '\n', '}', '"']).map(str::trim)));
    let separator = || take_while(0.., [' ', '\t', '\n', ',']);
    let setting = preceded(
        separator(),
        (terminated(alt((parse_quoted_text, take_while(1.., char::is_alphanumeric))), (space0, ':', space0)), value),
    );
    let label =
        repeat(0.., setting).fold(|| None, |label, (key, value)| if key == "label" { Some(value) } else { label });
    delimited("@{", label, (separator(), '}')).parse_next(input)
}

fn parse_link<'a>(input: &mut &'a str) -> Result<FlowchartLink<'a>> {
    let edge_id = opt(delimited(space1, parse_id, '@'));
    let text = opt((space0, '|', parse_label, '|'));
    let separator = (multispace0, repeat::<_, _, (), _, _>(0.., (parse_comment, multispace0)));
    (edge_id, parse_arrow, text, separator, parse_node_group)
        .map(|(id, line, _, _, targets)| FlowchartLink { id, style: line, targets })
        .parse_next(input)
}

fn parse_arrow(input: &mut &str) -> Result<EdgeStyle> {
    let tail = preceded(multispace0, opt(one_of(['<', 'o', 'x']))).parse_next(input)?;
    let head = || one_of(['>', 'o', 'x']);
    let plain = |dash| alt(((take_while(2.., dash), head()).take(), take_while(3.., dash)));
    let dots = || (take_while(1.., '.'), '-', opt(head())).take();
    let bare = |until| take_until(1.., until).verify(|text: &str| !text.contains('"'));
    let text = |until| (not(one_of(['-', '=', '.'])), alt((parse_quoted_text, bare(until))));
    let (line, arrow) = alt((
        alt((plain('-'), plain('='))).map(|arrow| (EdgeStyle::Solid, arrow)),
        preceded(("--", text("--")), plain('-')).map(|arrow| (EdgeStyle::Solid, arrow)),
        preceded(("==", text("==")), plain('=')).map(|arrow| (EdgeStyle::Solid, arrow)),
        preceded(alt((("-.", text(".-")).void(), '-'.void())), dots()).map(|arrow| (EdgeStyle::Dotted, arrow)),
        take_while(3.., '~').map(|arrow| (EdgeStyle::Invisible, arrow)),
    ))
    .parse_next(input)?;
    Ok(if tail == Some('o') && arrow.ends_with('o') { EdgeStyle::Attachment } else { line })
}
