//! Recognises the messages that report a context overflow. An overflow is scored as the twin's own failure, so a
//! message that only mentions the context window must not match. All messages are in lower case.

/// Each entry is the fragments of one server's message, in order.
const OVERFLOW_MESSAGES: &[&[&str]] = &[
    &["prompt is too long"],
    &["input is too long"],
    &["prompt too long"],
    &["context length exceeded"],
    &["reduce the length of the messages"],
    &["input length and", "exceed context limit"],
    &["maximum prompt length is", "request contains"],
    &["maximum context length is", "you requested"],
    &["maximum context length is", "resulted in"],
    &["maximum context length is", "input tokens"],
    &["prompt contains", "too large for model"],
];
const INPUT_NOUNS: [&str; 7] = ["prompt", "input", "inputs", "message", "messages", "conversation", "request"];
/// Words that may stand between an input noun and its verb, as in `the input token count (9000) exceeds`.
const SIZE_WORDS: [&str; 8] = ["token", "tokens", "count", "length", "size", "of", "is", "are"];
const OVERFLOW_VERBS: [&str; 5] = ["exceed", "longer than", "greater than", "too long", "too large"];
const LIMIT_NAMES: [&str; 5] =
    ["context length", "context limit", "context window", "context size", "maximum number of tokens"];

/// Whether `message` states that the request's input does not fit the model's context window.
pub(super) fn is_context_overflow(message: &str) -> bool {
    let matches_fragments = |fragments: &&[&str]| {
        fragments.iter().try_fold(message, |rest, fragment| Some(rest.split_once(fragment)?.1)).is_some()
    };
    OVERFLOW_MESSAGES.iter().any(matches_fragments) || message.split(". ").any(is_overflow_sentence)
}

/// Whether `sentence` has the form "the input exceeds the context window".
fn is_overflow_sentence(sentence: &str) -> bool {
    let mut clauses = OVERFLOW_VERBS.iter().filter_map(|verb| sentence.split_once(verb));
    let has_overflow_clause = clauses.any(|(subject, object)| {
        let mut words = subject.split(|c: char| !c.is_alphabetic() && c != '_' && c != ':');
        let noun = words.rfind(|word| !word.is_empty() && !SIZE_WORDS.contains(word));
        noun.is_some_and(|noun| INPUT_NOUNS.contains(&noun)) && LIMIT_NAMES.iter().any(|name| object.contains(name))
    });
    has_overflow_clause && !sentence.contains("not support") && !sentence.contains("unsupported")
}

/// Whether `message` quotes an output limit that fills the context window alone, so that no input could fit.
pub(super) fn is_output_limit_too_high(message: &str) -> bool {
    let parse_count =
        |word: &str| word.trim_matches(|c: char| !c.is_ascii_digit()).replace(',', "").parse::<u64>().ok();
    let find_count_after = |phrase: &str| parse_count(message.split_once(phrase)?.1.split(' ').next()?);
    let find_count_before = |phrase: &str| parse_count(message.split_once(phrase)?.0.rsplit(' ').next()?);
    let window = find_count_after("maximum context length is ").or_else(|| find_count_after(" > "));
    let output_limit = [" in the completion", " in the output", " output tokens"]
        .into_iter()
        .find_map(find_count_before)
        .or_else(|| ["tokens' is too large: ", " + "].into_iter().find_map(find_count_after));
    output_limit.zip(window).is_some_and(|(output_limit, window)| output_limit >= window)
}
