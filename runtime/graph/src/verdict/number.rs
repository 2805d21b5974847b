//! Parses numbers, fractions and percentages, and maps them onto a score's range.

use std::sync::LazyLock;

use forkcast_analysis::fold_text;
use regex::Regex;

use super::error::AnswerError;

static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"[-+]?(?:[0-9]+(?:[.,][0-9]+)*|\.[0-9]+)(?:e[-+]?[0-9]+)?";
    let divisor = r"/|\(?out of|of|sur|von|de|su|из";
    let pattern = format!(r"^({number})[*_`\]]*(?: ?(%|percent\b)| ?(?:{divisor}) ?({number})\)?)?");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// A number, a fraction such as `8/10`, or a percentage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantity {
    pub number: f64,
    pub denominator: Option<f64>,
}

impl Quantity {
    /// Parses the quantity at the start of `text`, and returns it with the remaining text in lower case.
    pub fn parse_prefix(text: &str) -> Option<(Self, String)> {
        let text = fold_text(text).replace('−', "-");
        let text = text.trim_start_matches(|c: char| c.is_whitespace() || "*_`\"'[".contains(c));
        let captures = QUANTITY.captures(text)?;
        let denominator = match captures.get(3) {
            Some(denominator) => Some(parse_decimal(denominator.as_str())?),
            None => captures.get(2).map(|_| 100.0),
        };
        let quantity = Self { number: parse_decimal(&captures[1])?, denominator };
        Some((quantity, trim_decoration(&text[captures[0].len()..]).into()))
    }

    /// Parses a text that is one quantity and nothing else.
    pub fn parse_text(text: &str) -> Option<Self> {
        let (quantity, rest) = Self::parse_prefix(text)?;
        matches!(&*rest, "" | "." | "!" | "。").then_some(quantity)
    }

    /// A fraction has a value only if its denominator is the top of `range`, or if `range` is `[0, 1]`. On any other
    /// range, `8/10` could be a count or a proportion.
    pub fn to_score(self, range: [f64; 2]) -> Result<f64, AnswerError> {
        let [lowest, highest] = range;
        let Self { number, denominator } = self;
        let value = match denominator {
            None => number,
            Some(denominator) if denominator == highest => number,
            Some(denominator) if range == [0.0, 1.0] && denominator > 0.0 => number / denominator,
            Some(denominator) => {
                return Err(AnswerError::DenominatorMismatch { number, denominator, lowest, highest });
            }
        };
        if !(lowest..=highest).contains(&value) {
            return Err(AnswerError::OutOfRange { value, lowest, highest });
        }
        // Adding zero turns -0 into 0.
        Ok(value + 0.0)
    }
}

/// Accepts a decimal comma, except where it could separate thousands, as in `1,400`.
fn parse_decimal(text: &str) -> Option<f64> {
    if let Some((integer, fraction)) = text.split_once(',')
        && fraction.len() == 3
        && integer.trim_start_matches(['-', '+']) != "0"
    {
        return None;
    }
    text.replacen(',', ".", 1).parse().ok().filter(|number: &f64| number.is_finite())
}

/// `text` without the white space, quotes and Markdown around it.
pub fn trim_decoration(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "*_`\"'“”[]|#".contains(c))
}

/// Parses a text that is only a word for yes or no.
pub fn parse_boolean(text: &str) -> Option<bool> {
    let word = fold_text(text.trim_matches(|c: char| !c.is_alphanumeric() && c != '?'));
    match &*word {
        "yes" | "true" | "sí" | "sì" | "sim" | "oui" | "ja" | "да" | "是" | "はい" => Some(true),
        "no" | "false" | "não" | "non" | "nein" | "нет" | "否" | "いいえ" => Some(false),
        _ => None,
    }
}
