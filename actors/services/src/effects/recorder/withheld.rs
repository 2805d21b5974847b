//! Recognizes errors about a variable or a file that the user has and that the sandbox withholds from a program.

use std::{path::PathBuf, sync::LazyLock};

use regex::Regex;

use super::ProgramExecution;
use crate::effects::EffectContext;

static VARIABLE_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)error|not set|unset|unbound|missing|required|must be").expect("the pattern is valid")
});
/// Shell tools name the path before the error's text. Python and Node.js quote it afterwards.
static MISSING_FILE_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "(?:(?<before>[^ ':]+)'?: )?[Nn]o such file or directory(?:(?::|, [a-z]+) '(?<after>[^']+)')?";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What the program would have if it ran with the user's permissions.
#[derive(Default)]
pub(super) struct WithheldResources {
    variables: Vec<String>,
    /// The user's workspace, from which a relative path starts.
    canonical_root: PathBuf,
    /// The program's own directory.
    copy_root: PathBuf,
}

impl WithheldResources {
    /// `env` holds the variables that forkcast sets for the program, which are therefore not withheld.
    pub fn new(scope: &EffectContext, execution: &ProgramExecution, env: &[(String, String)]) -> Self {
        let pass_env = &scope.get_config().spec.settings.sandbox.pass_env;
        let names = scope.get_resources().secrets.list_withheld_variables(pass_env);
        let mut variables: Vec<String> = names.into_iter().filter_map(|name| name.into_string().ok()).collect();
        variables.retain(|name| env.iter().all(|(supplied, _)| supplied != name));
        let copy_root = execution.copy_root.as_ref().unwrap_or(&execution.canonical_root).clone();
        Self { variables, canonical_root: execution.canonical_root.clone(), copy_root }
    }

    /// Returns the cause and the fix, if `line` is an error about a withheld variable or file.
    pub fn describe_error(&self, line: &str) -> Option<String> {
        if VARIABLE_ERROR.is_match(line) {
            let mut words = line.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
            if let Some(name) = words.find(|word| self.variables.iter().any(|variable| variable.as_str() == *word)) {
                return Some(format!(
                    "the sandbox withheld the variable {name}, which the program needed. List it under `pass_env` in \
                     forkcast.toml's [sandbox]"
                ));
            }
        }
        let captures = MISSING_FILE_ERROR.captures(line)?;
        let named_path = captures.name("after").or(captures.name("before"))?.as_str();
        let path = self.canonical_root.join(named_path);
        let is_inside = path.starts_with(&self.canonical_root) || path.starts_with(&self.copy_root);
        ((named_path.starts_with("../") || !is_inside) && path.exists()).then(|| {
            format!(
                "the program needed {named_path}, which its sandbox does not have. List it under `readable` in \
                 forkcast.toml's [sandbox], and refer to it by its absolute path"
            )
        })
    }
}
