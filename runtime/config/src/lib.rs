//! Parses user files into validated, self-contained values, because a job stores them and workers cannot read the
//! files.
//!
//! | Module | Purpose |
//! |---|---|
//! | `settings` | `forkcast.toml` |
//! | `record` | Its `[record]` table |
//! | `twins` | The twins file, one module for each of its tables |
//! | `cases` | An experiment's cases |
//! | `calls` | What both TOML files share: call settings, roles and caps |
//! | `toml_item` | Typed, validated access to TOML values |
//! | `secrets` | Rejects literal secrets in settings |
//! | `values` | Parameters and `@path` includes |
//! | `files` | Text files, directories, and JSON or CSV records |
//! | `error` | Input errors with source locations, and hints for misspelt names |

mod calls;
mod cases;
mod error;
mod files;
mod record;
mod secrets;
mod settings;
mod toml_item;
mod twins;
mod values;

pub use calls::Role;
pub use cases::{Case, read_cases, read_rounded_cases};
pub use error::{InputError, suggest_name};
pub use files::*;
pub use forkcast_analysis::{fold_text, normalize_nfc};
pub use forkcast_graph::{QuantityError, parse_cost, parse_duration, parse_tokens};
pub use record::RecordSettings;
pub use settings::Settings;
pub use twins::*;
pub use values::{IncludeError, ParamError, parse_param, resolve_text_include};
