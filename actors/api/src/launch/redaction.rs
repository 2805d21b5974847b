//! Redacts a new job's inputs before anything reads or stores them, so that a run, its resume and its replay all see
//! the same text.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

use forkcast_config::Score;
use forkcast_core::Text;
use forkcast_graph::{NodeKind, expand_command};
use forkcast_journal::{JobDir, JobSpec, StoredJob};
use forkcast_pipeline::Pipeline;
use forkcast_services::{Options, collect_variable_secrets};
use forkcast_tools::Secrets;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{LaunchError, NewJob};

/// Refuses scores that contain a secret, since a redacted command or pattern would measure something else.
pub fn check_score_secrets(secrets: &Secrets, scores: &[Score]) -> Result<(), LaunchError> {
    scores.iter().try_for_each(|score| reject_secrets(secrets, &format!("the score `{}`", score.name), score))
}

impl NewJob {
    /// Replaces secrets in the job's inputs with the mask, and refuses a job that would execute a redacted value.
    pub fn redact_inputs(mut self, options: &Options) -> Result<Self, LaunchError> {
        // Such a replay must repeat requests that were recorded before inputs were redacted.
        if self.spec.wording == 1 {
            return Ok(self);
        }
        let secrets = collect_variable_secrets(&self.spec);
        check_settings(&secrets, &self.spec)?;
        self.check_commands(&secrets, options)?;
        if let Some(program) = &self.spec.program {
            reject_secrets(&secrets, "the command", &program.command)?;
            for twin in &self.spec.twins.twins {
                reject_secrets(&secrets, &format!("twin `{}`", twin.name), &twin.program)?;
            }
        }

        let source = self.spec.replay.clone().map(|path| StoredJob::open_job(JobDir::from_path(path))).transpose()?;
        let source_spec = source.as_ref().map(|job| &job.spec);
        let variables = source_spec.iter().flat_map(|spec| spec.redacted_variables.clone()).collect();
        let mut redactor = InputRedactor { secrets, variables };
        let spec = &mut self.spec;
        redactor.redact_inputs(&mut spec.name, None)?;
        redactor.redact_inputs(&mut spec.notes, None)?;
        redactor.redact_inputs(&mut spec.bisect, None)?;
        redactor.redact_inputs(&mut spec.settings.roles, source_spec.map(|spec| &spec.settings.roles))?;
        redactor.redact_inputs(&mut spec.twins, source_spec.map(|spec| &spec.twins))?;
        let mut has_redacted_files = false;
        for (path, text) in &mut spec.files {
            has_redacted_files |= redactor.redact_inputs(text, source_spec.and_then(|spec| spec.files.get(path)))?;
        }
        if has_redacted_files {
            for pipeline in &mut self.pipelines {
                *pipeline = Pipeline::compile_source(&pipeline.path, &spec.files, &options.extensions)?;
            }
        }
        let source_forks = source.iter().flat_map(|job| &job.state.forks);
        let offsets: HashMap<&Text, u64> = source_forks.map(|fork| (&fork.id, fork.offset)).collect();
        for fork in &mut self.forks {
            let recorded =
                source.as_ref().zip(offsets.get(&fork.id)).map(|(job, offset)| job.reader.read_fork(*offset));
            redactor.redact_inputs(fork, recorded.transpose()?.as_ref())?;
        }
        for conversation in &mut self.unlabelled {
            redactor.redact_inputs(conversation, None)?;
        }

        spec.redacted_variables = redactor.variables.into_iter().collect();
        for name in &spec.redacted_variables {
            let mask = Secrets::MASK;
            spec.notes.push(format!("the inputs contain the value of {name}; models and scores read {mask} instead"));
        }
        Ok(self)
    }

    /// A command that got the mask in place of a secret would fail, or write the mask to the user's files.
    fn check_commands(&self, secrets: &Secrets, options: &Options) -> Result<(), LaunchError> {
        let mut parameters: HashMap<&str, &Text> = HashMap::new();
        let twin_parameters = self.spec.twins.twins.iter().map(|twin| &twin.params);
        for (name, value) in self.forks.iter().map(|fork| &fork.params).chain(twin_parameters).flatten() {
            if secrets.is_match(value) {
                parameters.insert(name, value);
            }
        }
        if parameters.is_empty() && !self.spec.files.values().any(|text| secrets.is_match(text)) {
            return Ok(());
        }
        let mut pending: Vec<_> = self.pipelines.iter().map(|pipeline| pipeline.path.clone()).collect();
        let mut visited = BTreeSet::new();
        while let Some(path) = pending.pop() {
            if !self.spec.files.contains_key(&path) || !visited.insert(path.clone()) {
                continue;
            }
            let pipeline = Pipeline::compile_source(&path, &self.spec.files, &options.extensions)?;
            pending.extend(pipeline.list_child_paths());
            let lookup = |name: &str| {
                let name = name.strip_prefix("context.").unwrap_or(name);
                parameters.get(name).copied().or_else(|| pipeline.graph.parameters.get(name)).cloned()
            };
            for node in &pipeline.graph.nodes {
                if let NodeKind::Tool { command } | NodeKind::Critic { command: Some(command) } = &node.kind {
                    let subject = format!("the command of node `{}`, or a parameter that it uses,", node.id);
                    reject_secrets(secrets, &subject, &expand_command(command, &lookup))?;
                }
            }
        }
        Ok(())
    }
}

/// Refuses a secret in the settings that are executed or matched, and not only read by a model.
fn check_settings(secrets: &Secrets, JobSpec { settings, twins, .. }: &JobSpec) -> Result<(), LaunchError> {
    check_score_secrets(secrets, &twins.scores)?;
    reject_secrets(secrets, "`[workspace]`", &twins.workspace)?;
    reject_secrets(secrets, "`[environment]`", &twins.environment)?;
    reject_secrets(secrets, "`[[triggers]]`", &twins.triggers)?;
    for (name, provider) in &settings.providers {
        reject_secrets(secrets, &format!("`[providers.{name}]`"), provider)?;
    }
    for (name, server) in &settings.mcp {
        reject_secrets(secrets, &format!("`[mcp.{name}]`"), server)?;
    }
    for (name, tool) in &twins.tools {
        reject_secrets(secrets, &format!("the live tool `{name}`"), &tool.live)?;
    }
    for twin in &twins.twins {
        reject_secrets(secrets, &format!("`http` of twin `{}`", twin.name), &twin.http)?;
    }
    Ok(())
}

fn reject_secrets(secrets: &Secrets, subject: &str, value: &impl Serialize) -> Result<(), LaunchError> {
    let json = serde_json::to_value(value)?;
    match secrets.find_variables_in_value(&json).first() {
        Some(variable) => Err(LaunchError::SecretInInput { subject: subject.into(), variable: variable.clone() }),
        None => Ok(()),
    }
}

struct InputRedactor {
    secrets: Secrets,
    /// The variables whose values were found.
    variables: BTreeSet<String>,
}

impl InputRedactor {
    /// Returns whether `input` changed. `recorded` is the same input as the replayed job stored it.
    fn redact_inputs<T: Serialize + DeserializeOwned>(
        &mut self,
        input: &mut T,
        recorded: Option<&T>,
    ) -> serde_json::Result<bool> {
        if recorded.is_none() && (self.secrets.is_empty() || !self.secrets.is_match(&serde_json::to_string(input)?)) {
            return Ok(false);
        }
        let mut value = serde_json::to_value(&*input)?;
        let is_changed = self.redact_strings(&mut value, &serde_json::to_value(recorded)?);
        if is_changed {
            *input = serde_json::from_value(value)?;
        }
        Ok(is_changed)
    }

    /// A replay uses the recorded form of each string, because its environment may hold other secrets or none.
    fn redact_strings(&mut self, value: &mut Value, recorded: &Value) -> bool {
        let mut is_changed = false;
        match value {
            Value::String(text) => {
                let redacted = match recorded.as_str().filter(|recorded| is_redaction_of(recorded, text)) {
                    Some(recorded) => Cow::Borrowed(recorded),
                    None => {
                        self.variables.extend(self.secrets.find_variables(text));
                        self.secrets.redact_text(text)
                    }
                };
                is_changed = *redacted != **text;
                if is_changed {
                    *text = redacted.into_owned();
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    is_changed |= self.redact_strings(item, &recorded[index]);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    is_changed |= self.redact_strings(field, &recorded[name]);
                }
            }
            _ => {}
        }
        is_changed
    }
}

/// Whether `recorded` is `text` with zero or more parts replaced by the mask.
fn is_redaction_of(recorded: &str, text: &str) -> bool {
    let Some((head, suffix)) = recorded.rsplit_once(Secrets::MASK) else { return recorded == text };
    let mut literals = head.split(Secrets::MASK);
    let Some(mut rest) = literals.next().and_then(|prefix| text.strip_prefix(prefix)) else { return false };
    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else { return false };
        rest = after;
    }
    rest.ends_with(suffix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_text_matches_only_where_the_text_around_its_masks_is_unchanged() {
        assert!(is_redaction_of("a [redacted] b [redacted]", "a key-1 b key-2"));
        assert!(is_redaction_of("plain", "plain"));
        assert!(!is_redaction_of("plain", "plain text"));
        assert!(!is_redaction_of("a [redacted] b [redacted]", "a key-1 c key-2"));
        assert!(!is_redaction_of("a [redacted] a", "a a"));
    }
}
