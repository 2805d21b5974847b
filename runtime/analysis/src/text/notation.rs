//! Markup around an answer, and the other notations in which the same answer may be written. All text is normalized.

use forkcast_core::strip_code_fence;

use super::{boundary::CURRENCY_SIGNS, number::parse_number};

/// The prefix and the suffix of markup that does not change an answer.
#[rustfmt::skip]
const WRAPPERS: [(&str, &str); 35] = [
    ("**", "**"), ("*", "*"), ("`", "`"), ("\"", "\""), ("'", "'"), ("$", "$"),
    ("\\(", "\\)"), ("\\[", "\\]"), ("\\boxed{", "}"), ("\\text{", "}"), ("<answer>", "</answer>"),
    ("answer:", ""), ("final answer:", ""), ("**answer:**", ""), ("**answer**:", ""), ("", "."), ("", "。"), ("", "!"),
    ("**final answer:**", ""), ("**final answer**:", ""), ("the answer is:", ""), ("the answer is ", ""),
    ("the final answer is:", ""), ("the final answer is ", ""), ("#### ", ""), ("### ", ""), ("## ", ""),
    ("\\$", ""), ("「", "」"), ("", "।"),
    // Special tokens that some servers leave in the text.
    ("<|begin_of_box|>", "<|end_of_box|>"), ("", "<|im_end|>"), ("", "<|eot_id|>"), ("", "<end_of_turn>"), ("", "</s>"),
];
const MAX_WRAPPER_DEPTH: usize = 8;
const MAX_UNIT_CHARS: usize = 12;
/// Longer answers have no other notation.
const MAX_ANSWER_BYTES: usize = 200;
#[rustfmt::skip]
pub const NUMBER_WORDS: [&str; 21] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty",
];
#[rustfmt::skip]
const MONTH_NAMES: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
    "december",
];
const BOOLEAN_WORDS: [(&str, &str); 4] = [("true", "yes"), ("yes", "true"), ("false", "no"), ("no", "false")];

/// Returns `output` without a code fence, which may have no line break.
pub fn strip_fence(output: &str) -> &str {
    let code = strip_code_fence(output);
    code.strip_prefix("```").and_then(|code| code.strip_suffix("```")).unwrap_or(code)
}

/// Returns `text`, and what remains of it after each layer of markup is removed.
pub fn list_unwrapped_texts(text: &str) -> Vec<&str> {
    let layers = std::iter::successors(Some(text), |text| {
        WRAPPERS.iter().find_map(|(prefix, suffix)| {
            let inner = text.strip_prefix(prefix)?.strip_suffix(suffix)?.trim();
            // `5!` is a factorial.
            let is_factorial = *suffix == "!" && inner.ends_with(|c: char| c.is_ascii_digit());
            (inner.contains(char::is_alphanumeric) && !is_factorial).then_some(inner)
        })
    });
    layers.take(MAX_WRAPPER_DEPTH).collect()
}

/// Returns the number of `text` if that is one number with at most a currency sign or a unit: `$4`, `4%`, `4 kg`.
pub fn strip_unit(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(CURRENCY_SIGNS).trim_start();
    let (number, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit())? + 1);
    let is_unit_char = |c: char| c.is_alphabetic() || CURRENCY_SIGNS.contains(&c) || "%°/²³".contains(c);
    let is_unit = unit.chars().count() <= MAX_UNIT_CHARS && unit.trim_start().chars().all(is_unit_char);
    (is_unit && parse_number(number).is_some()).then_some(number)
}

/// Returns the decimal value of `text` if that is a fraction, such as `1/2` or `\frac{1}{2}`.
pub fn convert_fraction(text: &str) -> Option<String> {
    let latex_parts = || text.strip_prefix("\\frac{")?.strip_suffix('}')?.split_once("}{");
    let (numerator, denominator) = text.split_once('/').or_else(latex_parts)?;
    let [numerator, denominator] = [numerator, denominator].map(|part| part.trim().parse::<i32>().ok().map(f64::from));
    Some((numerator? / denominator.filter(|denominator| *denominator != 0.0)?).to_string())
}

/// Whether `text` is `yes`, `no`, `true` or `false`.
pub fn is_boolean_word(text: &str) -> bool {
    BOOLEAN_WORDS.iter().any(|(word, _)| *word == text)
}

/// Returns texts that may mean the same as `answer`, and may not: `1.1` for `1.10`, or `yes` for `true`.
pub fn list_other_notations(answer: &str) -> Vec<String> {
    if answer.len() > MAX_ANSWER_BYTES {
        return Vec::new();
    }
    let mut notations = list_date_notations(answer).unwrap_or_default();
    notations.extend(BOOLEAN_WORDS.iter().filter(|(word, _)| *word == answer).map(|(_, other)| other.to_string()));
    notations.extend(NUMBER_WORDS.iter().position(|word| *word == answer).map(|number| number.to_string()));
    notations
        .extend(answer.parse::<usize>().ok().and_then(|number| NUMBER_WORDS.get(number)).map(|word| word.to_string()));
    notations.extend(convert_fraction(answer));
    if answer.contains(',') && parse_number(answer).is_none() {
        notations.extend([answer.replace(", ", ","), answer.replace(", ", ",").replace(',', ", ")]);
    }
    let is_name =
        answer.chars().all(|c| c.is_alphabetic() || " _-".contains(c)) && answer.starts_with(char::is_alphabetic);
    if is_name {
        notations.extend([" ", "_", "-", ""].map(|separator| answer.replace([' ', '_', '-'], separator)));
    }
    let unpadded = answer.trim_start_matches('0');
    let number = strip_unit(answer).or(unpadded.bytes().all(|byte| byte.is_ascii_digit()).then_some(unpadded));
    // An `f64` would round a longer number to another answer.
    if let Some(value) = number.filter(|number| number.len() <= 15).and_then(parse_number) {
        notations.extend(shift_decimal_point(&value, 0));
        match answer.ends_with('%') {
            true => notations.extend(shift_decimal_point(&value, -2)),
            false => notations.extend(shift_decimal_point(&value, 2).map(|percentage| percentage + "%")),
        }
    }
    notations.retain(|notation| notation != answer && !notation.is_empty());
    notations
}

/// Returns the regional, abbreviated and fractional notations of `answer` if that is a number or a fraction. Unlike
/// those of [`list_other_notations`], they apply only to an expected answer.
pub fn list_number_notations(answer: &str) -> Vec<String> {
    let format_fractions = |numerator: &str, denominator: &str| {
        vec![format!("{numerator}/{denominator}"), format!("\\frac{{{numerator}}}{{{denominator}}}")]
    };
    if let Some((numerator, denominator)) = answer.split_once('/').filter(|_| convert_fraction(answer).is_some()) {
        return format_fractions(numerator, denominator).split_off(1);
    }
    let is_plain = answer.len() <= 15 && answer.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    let Some(value) = answer.parse::<f64>().ok().filter(|_| is_plain) else { return Vec::new() };
    if let Some(magnitude) = answer.strip_prefix('-') {
        return CURRENCY_SIGNS.iter().map(|sign| format!("-{sign}{magnitude}")).collect();
    }
    if answer.contains('.') {
        let denominator = (2..=100).map(f64::from).find(|denominator| (value * denominator).fract() == 0.0);
        let mut notations = denominator.filter(|_| value.fract() != 0.0).map_or_else(Vec::new, |denominator| {
            format_fractions(&(value * denominator).to_string(), &denominator.to_string())
        });
        notations.push(answer.replace('.', ","));
        return notations;
    }
    let mut notations = Vec::new();
    if value >= 1000.0 {
        // Indian notation has groups of two digits before the last three.
        for (separator, group_length) in [('.', 3), ('\'', 3), (',', 2)] {
            let mut grouped = answer.to_owned();
            for index in (1..=answer.len() - 3).rev().step_by(group_length) {
                grouped.insert(index, separator);
            }
            notations.push(grouped);
        }
    }
    for (name, scale) in [("million", 1e6), ("billion", 1e9)] {
        notations.extend((value >= scale).then(|| format!("{} {name}", value / scale)));
    }
    notations
}

/// Returns the plain decimal text of `number`, in the form of `parse_number`, times ten to the power of `exponent`.
fn shift_decimal_point(number: &str, exponent: i64) -> Option<String> {
    let (digits, own_exponent) = number.split_once('e').unwrap_or((number, "0"));
    let value: f64 = format!("{digits}e{}", own_exponent.parse::<i64>().ok()? + exponent).parse().ok()?;
    value.is_finite().then(|| value.to_string())
}

/// Returns other notations of `answer` if that is a date such as `2024-01-05`.
fn list_date_notations(answer: &str) -> Option<Vec<String>> {
    let numbers = answer.split('-').map(|part| part.parse::<usize>().ok()).collect::<Option<Vec<_>>>()?;
    let [year @ 1000..=9999, month @ 1..=12, day @ 1..=31] = numbers[..] else { return None };
    let mut notations = Vec::new();
    for name in [MONTH_NAMES[month - 1], &MONTH_NAMES[month - 1][..3]] {
        for suffix in ["", "st", "nd", "rd", "th"] {
            notations.extend([format!("{name} {day}{suffix}, {year}"), format!("{day}{suffix} {name} {year}")]);
        }
    }
    for separator in ['/', '.', '-'] {
        for width in [1, 2] {
            let [month, day] = [month, day].map(|number| format!("{number:0width$}"));
            notations.push(format!("{month}{separator}{day}{separator}{year}"));
            notations.push(format!("{day}{separator}{month}{separator}{year}"));
            notations.push(format!("{year}{separator}{month}{separator}{day}"));
        }
    }
    Some(notations)
}
