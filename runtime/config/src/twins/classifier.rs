//! `[classifier]`: assigns touchpoints to messages that arrive without one.

use std::{collections::HashMap, path::Path};

use forkcast_core::{CallSettings, Text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    InputError,
    calls::{CALL_KEYS, read_auxiliary_settings_and_fields},
    find_first_field, fold_text, read_records, to_plain_text,
    toml_item::{Result, TomlItem, validate_regex},
};

const MAX_LABELS: usize = 1000;
const MAX_RECORDS: usize = 1_000_000;
const NAME_FIELDS: [&str; 4] = ["label", "subtipo", "category", "name"];
const METHODS: [(&str, ClassifierMethod); 3] = [
    ("regex", ClassifierMethod::Regex),
    ("embeddings", ClassifierMethod::Embeddings),
    ("model", ClassifierMethod::Model),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClassifierSettings {
    /// Empty if user messages are not classified.
    pub user_labels: Vec<Label>,
    /// Empty if bot messages are not classified.
    pub bot_labels: Vec<Label>,
    /// Never empty. With several methods or models, the label is chosen by vote.
    pub methods: Vec<ClassifierMethod>,
    /// One entry per voting model. Non-empty if `methods` contains [`ClassifierMethod::Model`].
    pub models: Vec<CallSettings>,
    pub embedding_model: Option<Text>,
}

/// One entry of a label catalogue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    pub name: Text,
    pub description: Text,
    pub examples: Vec<Text>,
    /// A validated regex.
    pub pattern: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClassifierMethod {
    Regex,
    Embeddings,
    Model,
}

pub(super) fn read_classifier(table: TomlItem) -> Result<ClassifierSettings> {
    let keys = ["catalogue", "user_catalogue", "bot_catalogue", "methods", "models", "embedding_model"];
    let (settings, [both, user, bot, methods, voting_models, embedding_model]) =
        read_auxiliary_settings_and_fields(table, keys)?;
    let read_labels = |item: TomlItem| item.read_path()?.map(|path| read_catalogue(&path)).transpose();
    let shared = read_labels(both)?.unwrap_or_default();
    let user_labels = read_labels(user)?.unwrap_or_else(|| shared.clone());
    let bot_labels = read_labels(bot)?.unwrap_or(shared);
    if user_labels.is_empty() && bot_labels.is_empty() {
        return Err(table.build_error("`classifier` needs a `catalogue`, a `user_catalogue` or a `bot_catalogue`"));
    }

    let names: Vec<Text> =
        settings.model.iter().cloned().chain(voting_models.read_list(TomlItem::read_name)?).collect();
    let all_labels = || user_labels.iter().chain(&bot_labels);
    let mut chosen_methods = methods.read_list(|method| method.read_choice(&METHODS))?;
    if chosen_methods.is_empty() {
        let only_patterns = all_labels().all(|label| label.pattern.is_some());
        chosen_methods.push(match (names.is_empty(), only_patterns) {
            (false, _) => ClassifierMethod::Model,
            (true, true) => ClassifierMethod::Regex,
            (true, false) => ClassifierMethod::Embeddings,
        });
    }
    if chosen_methods.contains(&ClassifierMethod::Regex) && all_labels().all(|label| label.pattern.is_none()) {
        return Err(methods.build_error("`regex` needs a `pattern` on at least one label of the catalogue"));
    }
    if !chosen_methods.contains(&ClassifierMethod::Model) {
        table
            .select_fields(CALL_KEYS)?
            .into_iter()
            .chain([voting_models])
            .try_for_each(|item| item.reject_if_set("\"model\" in `methods`"))?;
    }
    let with_model = |name| CallSettings { model: Some(name), ..settings.clone() };
    let mut models: Vec<_> = names.into_iter().map(with_model).collect();
    if models.is_empty() && chosen_methods.contains(&ClassifierMethod::Model) {
        models.push(settings);
    }
    Ok(ClassifierSettings {
        user_labels,
        bot_labels,
        methods: chosen_methods,
        models,
        embedding_model: embedding_model.read_name()?,
    })
}

/// Reads the label catalogue at `path`. Records with the same label are merged, so a table of labelled examples is also
/// a valid catalogue.
fn read_catalogue(path: &Path) -> Result<Vec<Label>> {
    let mut labels = Vec::<Label>::new();
    let mut index_by_name = HashMap::new();
    for (record_index, record) in read_records(path, &NAME_FIELDS)?.enumerate() {
        let record = record?;
        let at_line = |cause| InputError::from_line(path, record.line, cause);
        let text = |fields: &[&str]| find_first_field(&record.value, fields).map(to_plain_text);
        let name = text(&NAME_FIELDS).ok_or_else(|| at_line("this entry needs a `label` (or `subtipo`)".to_owned()))?;
        let index = *index_by_name.entry(fold_text(&name)).or_insert(labels.len());
        if index == MAX_LABELS || record_index == MAX_RECORDS {
            return Err(at_line(format!(
                "past the limit of {MAX_LABELS} labels or {MAX_RECORDS} records; remove some"
            )));
        }
        if index == labels.len() {
            labels.push(Label { name: name.trim().into(), ..Label::default() });
        }
        let label = &mut labels[index];
        if let Some(description) = text(&["description", "descricao", "descrição"]) {
            label.description = description;
        }
        if let Some(pattern) = text(&["pattern"]) {
            if label.pattern.is_some() {
                return Err(at_line(format!("`{name}` has a pattern already; join the two with `|`")));
            }
            label.pattern =
                Some(validate_regex(&pattern).map_err(|cause| InputError::from_line(path, record.line, cause))?);
        }
        match find_first_field(&record.value, &["examples", "example", "exemplos", "exemplo", "text"]) {
            Some(Value::Array(examples)) => label.examples.extend(examples.iter().map(to_plain_text)),
            example => label.examples.extend(example.map(to_plain_text)),
        }
    }
    if labels.is_empty() {
        return Err(InputError::from_file(
            path,
            "has no labels; give each one a `label`, a `description` and `examples`",
        ));
    }
    Ok(labels)
}
