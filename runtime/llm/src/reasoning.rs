//! Separates an answer from the reasoning that a model writes into the same text.

/// The opening and closing tags that models put around their reasoning.
const TAG_PAIRS: [TagPair; 9] = [
    TagPair { open: "<think>", close: "</think>" },
    TagPair { open: "<THINK>", close: "</THINK>" },
    TagPair { open: "<thinking>", close: "</thinking>" },
    TagPair { open: "<thought>", close: "</thought>" },
    TagPair { open: "<|begin_of_thought|>", close: "<|end_of_thought|>" },
    TagPair { open: "<|channel|>analysis<|message|>", close: "<|channel|>final<|message|>" },
    TagPair { open: "<seed:think>", close: "</seed:think>" },
    TagPair { open: "[THINK]", close: "[/THINK]" },
    TagPair { open: "◁think▷", close: "◁/think▷" },
];
/// An indented line with one of these is source code.
const CODE_PUNCTUATION: [char; 5] = ['=', '{', '[', '#', '/'];
const SENTENCE_ENDS: [char; 7] = ['.', '?', '!', '…', '。', '？', '！'];
/// After a closing tag, these words make the tag the subject of a sentence.
#[rustfmt::skip]
const MENTION_WORDS: [&str; 10] =
    ["is", "closes", "ends", "marks", "means", "terminates", "separates", "tag", "tags", "token"];

struct TagPair {
    open: &'static str,
    close: &'static str,
}

/// Removes the reasoning from `reply`, and leaves any other reply unchanged.
///
/// Reasoning is a tagged block, a block that is never closed, or all that precedes a lone closing tag, which a model
/// writes when its chat template supplies the opening one. A tag in code, in quotes or inside a sentence is a mention.
pub fn strip_reasoning(reply: &mut String) {
    for tags in &TAG_PAIRS {
        if reply.contains(tags.open) || reply.contains(tags.close) {
            *reply = tags.extract_answer(reply);
        }
    }
}

impl TagPair {
    fn extract_answer(&self, reply: &str) -> String {
        let mut answer = String::new();
        let mut scanner = MarkdownScanner::new(reply);
        let mut is_pair_mentioned = false;
        let mut kept_from = 0;
        while let Some(rest) = scanner.get_remaining_text() {
            let reasoning_end = if let Some(after) = rest.strip_prefix(self.open) {
                let before = &reply[kept_from..scanner.offset];
                let is_leading = answer.is_empty() && before.trim_start().is_empty();
                let opens_block = is_leading || (!scanner.is_quoted(after) && scanner.is_block_start(after));
                is_pair_mentioned = !opens_block && !scanner.is_quoted(after);
                if opens_block && !is_leading {
                    answer.push_str(before);
                }
                opens_block.then(|| after.split_once(self.close).map_or("", |(_, remainder)| remainder))
            } else if let Some(after) = rest.strip_prefix(self.close) {
                let is_mention = std::mem::take(&mut is_pair_mentioned) || scanner.is_quoted(after);
                let closes_block = !is_mention && scanner.is_block_end(after);
                if closes_block {
                    answer.clear();
                }
                closes_block.then_some(after)
            } else {
                None
            };
            match reasoning_end {
                Some(remainder) => {
                    kept_from = reply.len() - remainder.trim_start().len();
                    scanner.skip_to_offset(kept_from);
                }
                None => scanner.scan_text(),
            }
        }
        answer + &reply[kept_from..]
    }
}

/// A position in a reply, with the Markdown and quoting state at that position.
struct MarkdownScanner<'a> {
    text: &'a str,
    offset: usize,
    line_start: usize,
    line_end: usize,
    is_in_fence: bool,
    is_in_code_span: bool,
    is_in_string: bool,
    /// The last line that is not indented ends with a colon, and a blank line follows it.
    is_in_indented_block: bool,
    /// Code fence lines from `line_end` on.
    later_fence_count: usize,
}

impl<'a> MarkdownScanner<'a> {
    fn new(text: &'a str) -> Self {
        let mut scanner = Self {
            text,
            offset: 0,
            line_start: 0,
            line_end: 0,
            is_in_fence: false,
            is_in_code_span: false,
            is_in_string: false,
            is_in_indented_block: false,
            later_fence_count: text.lines().filter(|line| is_fence(line)).count(),
        };
        scanner.start_line();
        scanner
    }

    fn get_remaining_text(&self) -> Option<&'a str> {
        Some(&self.text[self.offset..]).filter(|rest| !rest.is_empty())
    }

    fn scan_text(&mut self) {
        let previous = self.text[..self.offset].chars().next_back();
        let Some(character) = self.text[self.offset..].chars().next() else { return };
        self.offset += character.len_utf8();
        match character {
            '\n' => self.start_line(),
            '`' if previous != Some('`') => self.is_in_code_span ^= true,
            '"' if previous != Some('\\') => self.is_in_string ^= true,
            _ => {}
        }
    }

    /// Moves past reasoning, whose unbalanced quotes and fences do not extend into the answer.
    fn skip_to_offset(&mut self, offset: usize) {
        while self.offset < offset {
            self.scan_text();
        }
        self.line_start = offset;
        self.is_in_fence = is_fence(&self.text[offset..self.line_end]);
        self.is_in_code_span = false;
        self.is_in_string = false;
    }

    fn start_line(&mut self) {
        self.line_start = self.offset;
        self.line_end = self.text[self.offset..].find('\n').map_or(self.text.len(), |length| self.offset + length);
        self.is_in_code_span = false;
        self.is_in_string = false;
        let line = &self.text[self.offset..self.line_end];
        if !is_indented(line) && !line.trim().is_empty() {
            let is_next_line_blank =
                self.text[self.line_end..].lines().nth(1).is_some_and(|next| next.trim().is_empty());
            self.is_in_indented_block = line.trim_end().ends_with([':', '：']) && is_next_line_blank;
        }
        if is_fence(line) {
            self.is_in_fence ^= true;
            self.later_fence_count = self.later_fence_count.saturating_sub(1);
        }
    }

    fn get_line_prefix(&self) -> &'a str {
        &self.text[self.line_start..self.offset]
    }

    /// The part of `after`, a suffix of the text, that is on the current line.
    fn get_line_suffix(&self, after: &str) -> &'a str {
        &self.text[self.text.len() - after.len()..self.line_end]
    }

    /// Whether the tag at the current position, which `after` follows, is in code or in quotes.
    fn is_quoted(&self, after: &str) -> bool {
        let prefix = self.get_line_prefix();
        let suffix = self.get_line_suffix(after);
        (self.is_in_fence && self.later_fence_count % 2 == 1)
            || (self.is_in_code_span && suffix.contains('`'))
            || (self.is_in_string && suffix.contains('"'))
            || (prefix.ends_with(['\'', '‘', '“', '(', '*', '「'])
                && suffix.starts_with(['\'', '’', '”', ')', '*', '」']))
            || (is_indented(prefix) && (self.is_in_indented_block || prefix.contains(CODE_PUNCTUATION)))
    }

    /// Whether an opening tag starts a line or a sentence, and is not that sentence's subject.
    fn is_block_start(&self, after: &str) -> bool {
        let prefix = self.get_line_prefix().trim_end();
        (prefix.is_empty() || prefix.ends_with(SENTENCE_ENDS))
            && !is_indented(self.get_line_prefix())
            && !is_sentence_continuation(self.get_line_suffix(after))
    }

    /// Whether a closing tag separates two texts, as opposed to being a word of a sentence.
    fn is_block_end(&self, after: &str) -> bool {
        let prefix = self.get_line_prefix();
        let suffix = self.get_line_suffix(after);
        let last_word = prefix.trim_end();
        let ends_sentence = last_word.ends_with(SENTENCE_ENDS) || last_word.ends_with(char::is_numeric);
        if last_word.is_empty() || ends_sentence || last_word.len() == prefix.len() {
            let mut words = suffix.split_whitespace();
            let is_subject = suffix.starts_with(' ')
                && words.next().zip(words.next()).is_some_and(|(word, next_word)| {
                    let joins_tags = matches!(word, "and" | "or") && next_word.starts_with(['<', '[', '`']);
                    joins_tags || MENTION_WORDS.contains(&word)
                });
            return !is_subject && !starts_with_punctuation(suffix);
        }
        // The tag follows a word and a space, so only the start of a new paragraph or sentence makes it a delimiter.
        let starts_paragraph = suffix.trim_start().is_empty() && !after.trim_start().is_empty();
        starts_paragraph || suffix.trim_start().starts_with(char::is_uppercase)
    }
}

fn is_indented(line: &str) -> bool {
    line.starts_with("    ") || line.starts_with('\t')
}

fn starts_with_punctuation(text: &str) -> bool {
    text.starts_with(['.', ',', ';', ':', ')', '?', '。'])
}

fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("~~~") || (line.starts_with("```") && !line.trim_start_matches('`').contains('`'))
}

/// Whether the rest of a line is punctuation, or several words of which the first is in lower case.
fn is_sentence_continuation(line_suffix: &str) -> bool {
    let is_clause = |words: &str| words.starts_with(char::is_lowercase) && words.trim_end().contains(' ');
    starts_with_punctuation(line_suffix) || line_suffix.strip_prefix(' ').is_some_and(is_clause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strip_reasoning_from_str(reply: &str) -> String {
        let mut text = reply.to_owned();
        strip_reasoning(&mut text);
        text
    }

    #[test]
    fn removes_reasoning() {
        for (reply, expected) in [
            ("Lyon? No.\n</think>\n\nParis", "Paris"),
            ("Lyon? No.\r\n</think>\r\n\r\nParis", "Paris"),
            ("Lyon? No.</think>Paris", "Paris"),
            ("not lyon</think>paris", "paris"),
            ("Lyon? No. </think> paris", "paris"),
            ("not Lyon </think>\n\nParis", "Paris"),
            ("</think>\nParis", "Paris"),
            ("Lyon? No.\n    </think>\n\nParis", "Paris"),
            ("Lyon? No.\n\n\t</think>Paris", "Paris"),
            ("Options:\n    Lyon? No.</think>Paris", "Paris"),
            ("Lyon? No.\n</think> the capital is Paris", "the capital is Paris"),
            ("Lyon? Non. </think> la capitale est Paris", "la capitale est Paris"),
            ("Lyon? No.\n</think> and so it is Paris", "and so it is Paris"),
            ("2 + 2 = 4 </think> it is 4", "it is 4"),
            ("A 5\" `nail\n```\n</think>\n```sh\nls\n```", "```sh\nls\n```"),
            ("Say 1.\n</think>\n{\"score\": 0}", "{\"score\": 0}"),
            ("Never print `</think>`.\n</think>\nParis", "Paris"),
            ("Hm.\n</think>\nLyon? No.\n</think>\nParis", "Paris"),
            ("<think>a</think>\n<think>b</think>\nParis", "Paris"),
            ("<think>Do not print </think> here.\n</think>\nParis", "Paris"),
            ("Sure.\n<think>Lyon?</think>\nParis", "Sure.\nParis"),
            ("Hm.\n</think>\nClose it with `</think>`.", "Close it with `</think>`."),
            ("<thinking>Lyon?</thinking>Paris", "Paris"),
            ("<THINK>Lyon?</THINK>Paris", "Paris"),
            ("[THINK]Lyon?[/THINK]Paris", "Paris"),
            ("◁think▷リヨン？◁/think▷パリ", "パリ"),
            (" <think>Paris, but", ""),
            ("Lyon? No.\n</think>\n", ""),
        ] {
            assert_eq!(strip_reasoning_from_str(reply), expected, "{reply:?}");
        }
    }

    #[test]
    fn keeps_mentions() {
        for reply in [
            "Use <think>a</think> tags",
            "The closing tag is </think>",
            "The closing tag is </think>. It ends the block.",
            "Split at </think> and keep the rest.",
            "Two tags exist.\n<think> opens the block.\n</think> closes the block.",
            "</think> and </thinking> are closing tags.",
            "Split at `</think>`\n\nThen trim.",
            "It is a tag. </think> ends the reasoning.",
            "Like this\n    <think>\n    Hm.\n    </think>\nDone.",
            "fn strip() {\n    // up to </think>\n}",
            "text.split('</think>')[-1]",
            "Like this:\n```\n<think>\nHm.\n</think>\n```\nDone.",
            "Like this:\n~~~\n</think>\n~~~",
            "Like this:\n\n    </think>\n\nDone.",
            r#"{"reason": "It wrote \"No.</think>Paris\".", "score": 0}"#,
        ] {
            assert_eq!(strip_reasoning_from_str(reply), reply);
        }
    }
}
