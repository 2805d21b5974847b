//! A recorded program's calls as text.

use std::fmt::Write;

use crate::{format::format_cost, result::CallReport};

/// Renders `calls` as a table, or nothing if there are none.
pub fn render_call_table(calls: &[CallReport]) -> String {
    let Some(width) = calls.iter().map(|call| call.model.chars().count().max("model".len())).max() else {
        return String::new();
    };
    let mut table = format!("\ncall  {:width$}  {:>8}  {:>8}  {:>9}  tools\n", "model", "input", "output", "cost");
    for CallReport { number, model, tools, usage, is_usage_unknown } in calls {
        let [input_tokens, output_tokens, cost] = match is_usage_unknown {
            true => ["unknown"; 3].map(String::from),
            false => [usage.input_tokens.to_string(), usage.output_tokens.to_string(), format_cost(usage.cost_usd)],
        };
        let line = format!(
            "{number:>4}  {model:width$}  {input_tokens:>8}  {output_tokens:>8}  {cost:>9}  {}",
            tools.join(", ")
        );
        writeln!(table, "{}", line.trim_end()).ok();
    }
    table
}
