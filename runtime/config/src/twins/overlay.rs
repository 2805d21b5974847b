//! A twins file that adds to twins which are defined elsewhere: on the command line, or in a stored job.

use std::path::Path;

use super::TwinsFile;
use crate::{InputError, MAX_TEXT_BYTES, read_text, toml_item::TomlFile};

impl TwinsFile {
    /// Like [`Self::load_file`], but `twins` may be empty, `control` is empty unless the file sets it, and only the
    /// twins that are compared with another twin than the default one have a `control`.
    pub fn load_overlay(path: &Path) -> Result<Self, InputError> {
        let text = read_text(path, MAX_TEXT_BYTES)?;
        let toml_file = TomlFile::parse_text(path, &text, path.parent().unwrap_or(Path::new("")))?;
        let mut file = Self::from_toml(toml_file.get_root_item(), true)?;
        let [control] = toml_file.get_root_item().select_fields(["control"])?;
        if !control.is_set() {
            let default_control = std::mem::take(&mut file.control);
            for twin in &mut file.twins {
                twin.control.take_if(|control| *control == default_control);
            }
        }
        Ok(file)
    }
}
