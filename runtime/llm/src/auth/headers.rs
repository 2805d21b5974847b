//! Builds headers whose values may be secrets.

use std::collections::BTreeMap;

use forkcast_core::secret_variables::expand_variables_with;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

/// Reads an environment variable.
pub(crate) type EnvLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A header that cannot be sent. No variant holds its value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum HeaderError {
    /// The value refers to a variable that is not set.
    #[error("in the header `{name}`, {cause}")]
    UnsetVariable { name: String, cause: forkcast_core::UnsetVariableError },
    /// The name has a character that HTTP does not allow.
    #[error("a header's name may have only letters, digits and hyphens")]
    InvalidName,
    /// The value has a character that HTTP does not allow.
    #[error("the value of the header `{name}` holds a line break or a control character")]
    InvalidValue { name: String },
}

/// Builds the headers of a `headers` table, with each `$NAME` in a value replaced by that variable.
pub fn expand_headers(table: &BTreeMap<String, String>, variables: EnvLookup) -> Result<HeaderMap, HeaderError> {
    let mut headers = HeaderMap::new();
    for (name, template) in table {
        let value = expand_variables_with(template, variables)
            .map_err(|cause| HeaderError::UnsetVariable { name: name.clone(), cause })?;
        insert_header(&mut headers, name, &value)?;
    }
    Ok(headers)
}

pub(crate) fn insert_header(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), HeaderError> {
    let name = HeaderName::try_from(name.trim()).map_err(|_| HeaderError::InvalidName)?;
    let mut value =
        HeaderValue::try_from(value.trim()).map_err(|_| HeaderError::InvalidValue { name: name.to_string() })?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}
