//! Finds the flowchart among the other text of a reply.

use winnow::Parser;

use super::syntax;

/// The text after a flowchart's header.
pub struct FlowchartBody<'a> {
    pub text: &'a str,
    /// Whether the flowchart is in a code fence. Without one, it ends where prose begins.
    pub is_fenced: bool,
}

/// Returns the last non-empty flowchart, since a reply that revises a diagram ends with the revision.
pub fn find_flowchart_body(reply: &str) -> Option<FlowchartBody<'_>> {
    let (mut rest, mut is_fenced, mut last) = (reply, false, None);
    for line in reply.split_inclusive('\n') {
        if let Ok((text, ())) = syntax::parse_header.parse_peek(rest)
            && !is_at_end(text.trim_start())
        {
            last = Some(FlowchartBody { text, is_fenced });
        }
        is_fenced ^= line.matches("```").count() % 2 == 1;
        rest = &rest[line.len()..];
    }
    last
}

pub fn is_at_end(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with("```")
}

/// Whether unparsable `text` is prose after the flowchart. A malformed statement must not count as prose, or the
/// statements before it would be scored.
pub fn is_prose(text: &str) -> bool {
    let first = text.lines().next().unwrap_or_default();
    let is_bullet = first.starts_with("- ") || first.starts_with("* ");
    let mut lines = text.lines().map(str::trim).take_while(|line| !line.starts_with("```"));
    (is_bullet || !first.contains("-->")) && !lines.any(syntax::starts_like_statement)
}
