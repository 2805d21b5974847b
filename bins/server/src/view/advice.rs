//! Adapts forkcast's messages, which advise on commands and flags, to pages, which have controls for those.

/// Commands whose work a page does. A sentence that suggests one is left out.
const REPLACED_COMMANDS: [&str; 6] = ["answer", "cancel", "logs", "ls", "resume", "show"];

/// Each flag that has a field on a page, and the name of that field.
const FIELD_NAMES: [(&str, &str); 10] = [
    ("--at", "“Just before”"),
    ("--budget-cost", "cost cap"),
    ("--budget-time", "time cap"),
    ("--budget-tokens", "token cap"),
    ("--budget-turns", "turn cap"),
    ("--dry-run", "“Dry run”"),
    ("--max-runs", "the probe limit"),
    ("--model", "the model"),
    ("--param", "the parameter"),
    ("--until", "“Stop after”"),
];

/// Returns `message` without its suggestions of `REPLACED_COMMANDS`, and with fields in place of flags. The first
/// sentence of each line states a cause, and always stays.
pub fn adapt_advice(message: &str) -> String {
    Vec::from_iter(message.lines().map(adapt_line)).join("\n")
}

fn adapt_line(line: &str) -> String {
    let words = Vec::from_iter(line.split(' '));
    let mut kept_words = Vec::new();
    let mut is_in_code = false;
    for (index, sentence) in words.split_inclusive(|word| word.ends_with(['.', ';'])).enumerate() {
        if index > 0 && suggests_replaced_command(sentence) {
            continue;
        }
        for word in sentence {
            kept_words.push(if is_in_code { (*word).to_owned() } else { replace_flag(word) });
            is_in_code ^= word.matches('`').count() % 2 == 1;
        }
    }
    kept_words.join(" ").trim_end_matches(';').to_owned()
}

fn suggests_replaced_command(sentence: &[&str]) -> bool {
    sentence.array_windows().any(|[program, command]| {
        *program == "`forkcast" && REPLACED_COMMANDS.contains(&command.trim_end_matches(['`', '.', ',', ';']))
    })
}

fn replace_flag(word: &str) -> String {
    let bare_word = word.trim_matches(['(', ')', '.', ',', ';']);
    let field = FIELD_NAMES.iter().find(|(flag, _)| *flag == bare_word);
    field.map_or_else(|| word.to_owned(), |(flag, name)| word.replace(flag, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_only_advice_that_a_page_has_a_control_for() {
        let cases = [
            ("`gate` waits. Reply with `forkcast answer 1 ANSWER`", "`gate` waits."),
            ("1 command ran again; `forkcast logs` shows which\nother", "1 command ran again\nother"),
            ("no room. Resume with a higher --budget-cost.", "no room. Resume with a higher cost cap."),
            ("`tool --model x` failed. Pass --param a=…", "`tool --model x` failed. Pass the parameter a=…"),
            ("no price. Run `forkcast prices --refresh`", "no price. Run `forkcast prices --refresh`"),
        ];
        for (message, expected) in cases {
            assert_eq!(adapt_advice(message), expected);
        }
    }
}
