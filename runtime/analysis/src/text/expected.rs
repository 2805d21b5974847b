//! Compares an output with a case's `expected`.

use serde_json::{Value, value::RawValue};

use super::{
    boundary::{CURRENCY_SIGNS, find_numbers, is_delimited},
    conversion::convert_to_ascii_digits,
    decoration::{is_same_if_compacted, list_undecorated_parts, remove_escapes, remove_one_letter_word},
    json::{contains_container, convert_to_json, is_same_if_untyped, parse_container},
    normalize_text,
    notation::{
        convert_fraction, is_boolean_word, list_number_notations, list_other_notations, list_unwrapped_texts,
        strip_fence, strip_unit,
    },
    number::{find_long_numbers, join_digit_groups, join_unambiguous_digit_groups, parse_json_number, parse_number},
};

/// How an output compares with a case's `expected`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerMatch {
    /// The output has an accepted answer.
    Same,
    /// The output has no accepted answer, in any known notation.
    Different,
    /// The output may have an accepted answer in a notation that can also mean something else: `1.1` for `1.10`.
    OtherNotation,
    /// The output has an accepted answer if its digit groups are separate numbers. `5 100` may be 5 and 100, or 5,100.
    InDigitGroups,
    /// The output has an accepted answer only after a negation or as the number of a step: `not spam`, `Step 2`.
    OnlyMentioned,
}

/// Compares all of `output` with `expected`, or with each of its items if that is a JSON list. Letter case, Unicode
/// form, typographic punctuation, the amount of white space, markup around the answer, and the notation of a number or
/// of JSON are ignored.
pub fn match_whole_answer(output: &str, expected: &str) -> AnswerMatch {
    compare_with_conversion(output, expected, compare_whole_answer)
}

/// Applies `compare`, and if the texts differ, applies it again with their numbers and times in ASCII digits.
fn compare_with_conversion(output: &str, expected: &str, compare: fn(&str, &str) -> AnswerMatch) -> AnswerMatch {
    let result = compare(output, expected);
    if result != AnswerMatch::Different {
        return result;
    }
    let [converted_output, converted_expected] = [output, expected].map(convert_to_ascii_digits);
    let is_converted = converted_output != output || converted_expected != expected;
    if is_converted && compare(&converted_output, &converted_expected) != AnswerMatch::Different {
        AnswerMatch::OtherNotation
    } else {
        AnswerMatch::Different
    }
}

fn compare_whole_answer(output: &str, expected: &str) -> AnswerMatch {
    let unescaped = remove_escapes(output, expected);
    let output = unescaped.as_str();
    let code = strip_fence(output);
    let container = parse_container(code);
    // `100 200` may be two numbers, which any other white space separates as well.
    let normalized = [normalize_text_and_numbers(code), normalize_text(code)];
    let outputs = Vec::from_iter(normalized.iter().flat_map(|text| list_unwrapped_texts(text)));
    let mut result = AnswerMatch::Different;
    for answer in list_accepted_answers(expected) {
        let answer = strip_fence(&answer);
        let answer_container = parse_container(answer);
        let normalized = [normalize_text_and_numbers(answer), normalize_text(answer)];
        // The other markup of an expected answer may be what the case tests.
        let answers = Vec::from_iter(normalized.iter().flat_map(|text| [text.as_str(), strip_full_stop(text)]));
        let is_same_json = answer_container.is_some()
            && (container == answer_container || outputs.iter().any(|text| parse_container(text) == answer_container));
        if is_same_json || outputs.iter().any(|output| answers.iter().any(|answer| is_same_text(output, answer))) {
            return AnswerMatch::Same;
        }
        let is_other_notation = match &answer_container {
            Some(json) => contains_untyped_container(output, json, container.as_ref()),
            None => outputs.iter().any(|output| is_other_notation(output, answers[1])),
        };
        if is_other_notation {
            result = AnswerMatch::OtherNotation;
        }
    }
    result
}

/// Looks in `output` for an answer that [`match_whole_answer`] accepts, as whole words or as a whole number. An empty
/// `expected` never matches, so that a blank cell does not pass every run.
pub fn match_contained_answer(output: &str, expected: &str) -> AnswerMatch {
    compare_with_conversion(output, expected, compare_contained_answer)
}

fn compare_contained_answer(output: &str, expected: &str) -> AnswerMatch {
    let output = remove_escapes(output, expected);
    let letter = expected.trim();
    if !["A", "I"].contains(&letter) {
        return find_answer(&output, expected);
    }
    // These option letters are also English words. The article in lower case is never the option.
    let output = remove_one_letter_word(&output, "a");
    let result = find_answer(&output, expected);
    let may_be_word = find_answer(&remove_one_letter_word(&output, letter), expected) != result;
    if may_be_word { AnswerMatch::OtherNotation } else { result }
}

fn find_answer(output: &str, expected: &str) -> AnswerMatch {
    let text = normalize_text_and_numbers(output);
    let accepted_answers = list_accepted_answers(expected);
    let containers = Vec::from_iter(accepted_answers.iter().filter_map(|answer| parse_container(answer)));
    let answers = Vec::from_iter(accepted_answers.iter().map(|answer| normalize_text_and_numbers(answer)));
    let has_answer = |text: &str| answers.iter().any(|answer| contains_answer(text, strip_full_stop(answer)));
    let has_container = |json: &Value| [output, &text].iter().any(|text| contains_container(text, json, Value::eq));
    let is_asserted = |answer: &String| {
        let answer = strip_full_stop(answer);
        contains_answer_where(&text, answer, &|start| !is_only_mentioned(&text[..start], answer))
    };
    if answers.iter().any(is_asserted) || containers.iter().any(has_container) {
        return AnswerMatch::Same;
    }
    if has_answer(&text) {
        return AnswerMatch::OnlyMentioned;
    }
    if has_answer(&normalize_text(&join_unambiguous_digit_groups(output))) {
        return AnswerMatch::InDigitGroups;
    }
    let mut notations =
        answers.iter().flat_map(|answer| [list_other_notations(answer), list_number_notations(answer)].concat());
    // These words occur in any sentence, so only an opening one is an answer.
    let is_answer = |notation: &str| !is_boolean_word(notation) || text.trim_start_matches('*').starts_with(notation);
    let has_other_notation = notations.any(|notation| is_answer(&notation) && contains_answer(&text, &notation))
        || has_answer(&text.replace(['*', '`'], ""))
        || containers.iter().any(|json| contains_untyped_container(output, json, None));
    if has_other_notation { AnswerMatch::OtherNotation } else { AnswerMatch::Different }
}

/// Removes the full stop that ends a sentence, but not that of an abbreviation such as `u.s.`.
fn strip_full_stop(answer: &str) -> &str {
    answer.strip_suffix('.').filter(|rest| !rest.contains('.') && !rest.is_empty()).unwrap_or(answer)
}

/// Both texts must be normalized.
fn is_same_text(output: &str, answer: &str) -> bool {
    let amount = output.trim_matches(CURRENCY_SIGNS).trim();
    output == answer || parse_json_number(answer).is_some_and(|number| parse_number(amount) == Some(number))
}

/// Whether `output` may be `answer` in another notation, with a unit or a label, or as the only item of a container.
fn is_other_notation(output: &str, answer: &str) -> bool {
    let last_part = output.rsplit_once([':', '=']).filter(|(label, _)| label.chars().all(is_label_char));
    let option_letter = output.strip_prefix(['(', '[']).unwrap_or(output).strip_suffix([')', ']']);
    let parts = [Some(output), strip_unit(output), last_part.map(|(_, value)| value), option_letter];
    let parts = parts.into_iter().flatten().chain(list_undecorated_parts(output));
    let parts = parts.map(|part| part.trim_matches([' ', '}', '"', '\'', '*', '_']).to_owned());
    let mut answers = list_other_notations(answer);
    answers.extend(list_number_notations(answer));
    answers.extend(list_unwrapped_texts(answer).into_iter().map(String::from));
    let is_same = |part: String| {
        let notations = list_other_notations(&part);
        notations.iter().any(|notation| is_same_text(notation, answer))
            || answers.iter().any(|other| is_same_text(&part, other))
    };
    is_same_if_compacted(output, answer) || parts.chain(convert_fraction(output)).any(is_same)
}

/// Whether `character` can precede the separator in `label: billing`, `x = 4` or `{"label": "billing"}`.
fn is_label_char(character: char) -> bool {
    character.is_alphabetic() || " _*{\"'".contains(character)
}

/// Whether `output` has the container `expected` if types and the JSON dialect are ignored. `container` is `output` if
/// that is JSON as a whole, and then a nested value does not count.
fn contains_untyped_container(output: &str, expected: &Value, container: Option<&Value>) -> bool {
    if let Some(container) = container {
        return is_same_if_untyped(container, expected);
    }
    let converted = convert_to_json(&normalize_text(output));
    [output, &converted].iter().any(|text| contains_container(text, expected, is_same_if_untyped))
}

/// Both texts must be normalized.
fn contains_answer(output: &str, answer: &str) -> bool {
    contains_answer_where(output, answer, &|_| true)
}

/// Like [`contains_answer`], for the occurrences whose byte offset in `output` satisfies `is_accepted`.
fn contains_answer_where(output: &str, answer: &str, is_accepted: &dyn Fn(usize) -> bool) -> bool {
    let has_number = |number: String| {
        find_numbers(output).any(|text| {
            parse_number(text).as_ref() == Some(&number) && is_accepted(text.as_ptr().addr() - output.as_ptr().addr())
        })
    };
    !answer.is_empty()
        && (contains_phrase(output, answer, is_accepted) || parse_json_number(answer).is_some_and(has_number))
}

/// Whether the normalized text `before` an occurrence of `answer` negates it, or makes it the number of a step.
fn is_only_mentioned(before: &str, answer: &str) -> bool {
    let before = before.trim_end_matches([' ', '*', '`', '"', '\'', '#', '$']);
    let before = [" a", " an", " the"].into_iter().find_map(|article| before.strip_suffix(article)).unwrap_or(before);
    let before = before.trim_end_matches('*');
    let ends_with_word =
        |word: &str| before.strip_suffix(word).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric));
    before.ends_with("n't")
        || ["not", "no", "never", "neither", "nor"].into_iter().any(ends_with_word)
        || (ends_with_word("step") && answer.bytes().all(|byte| byte.is_ascii_digit()))
}

fn contains_phrase(text: &str, phrase: &str, is_accepted: &dyn Fn(usize) -> bool) -> bool {
    let mut position = 0;
    while let Some(offset) = text[position..].find(phrase) {
        let start = position + offset;
        if is_delimited(text, start..start + phrase.len()) && is_accepted(start) {
            return true;
        }
        position = text.ceil_char_boundary(start + 1);
    }
    false
}

/// `expected` itself and, if it is a JSON list, each non-empty item.
fn list_accepted_answers(expected: &str) -> Vec<String> {
    let items = serde_json::from_str::<Vec<&RawValue>>(expected).unwrap_or_default();
    let items = items.into_iter().map(|item| match serde_json::from_str(item.get()) {
        Ok(Value::Null) => String::new(),
        Ok(Value::String(text)) => text,
        Ok(other) if find_long_numbers(item.get()).is_empty() => other.to_string(),
        _ => item.get().into(),
    });
    items.filter(|item| !normalize_text(item).is_empty()).chain([expected.into()]).collect()
}

fn normalize_text_and_numbers(text: &str) -> String {
    normalize_text(&join_digit_groups(text))
}
