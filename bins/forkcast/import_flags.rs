//! The flags of commands that read transcripts.

use clap::{Args, builder::PossibleValuesParser};
use forkcast_config::{FieldFilter, TwinsFile};
use forkcast_transcript::list_format_names;

/// Selects the records of transcripts, and names their format.
#[derive(Args, Default)]
pub struct ImportFlags {
    /// Keep only the conversations whose record has this value, such as reward=0; may be repeated
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    filters: Vec<FieldFilter>,
    /// Keep only the conversation with exactly this id, as `plan` lists it
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// The transcripts' format [default: recognised from the content]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(list_format_names()))]
    input_format: Option<String>,
}

impl ImportFlags {
    /// Returns the `--where` flags as command-line arguments.
    pub fn list_filter_arguments(&self) -> Vec<String> {
        self.filters.iter().map(|filter| format!("--where={}={}", filter.path, filter.value)).collect()
    }

    /// Returns `twins` with these flags in its `[import]` settings.
    pub fn apply_to_twins(&self, mut twins: TwinsFile) -> TwinsFile {
        twins.import.filters.extend_from_slice(&self.filters);
        twins.import.selected_id = self.conversation.clone();
        twins.import.format = self.input_format.clone().or(twins.import.format);
        twins
    }
}
