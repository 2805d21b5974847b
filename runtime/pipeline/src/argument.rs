//! Parameters in the arguments of a program, which no shell reads.

use forkcast_core::Text;
use forkcast_graph::expand_template;

/// Replaces each `$name` and `${name}` in `argument` that `lookup` resolves. Other text is kept, `$$` included, because
/// an argument may be a script.
pub fn expand_argument(argument: &str, lookup: &dyn Fn(&str) -> Option<Text>) -> String {
    argument.split("$$").map(|part| expand_template(part, lookup)).collect::<Vec<_>>().join("$$")
}
