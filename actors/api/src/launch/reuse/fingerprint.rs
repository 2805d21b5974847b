//! Digests of a run's inputs.
//!
//! Each digest covers a whole serialized value, except the fields that are listed here as irrelevant or as checked
//! elsewhere. A new field of a twin, a fork or the settings therefore prevents reuse until it is listed.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use forkcast_config::TwinConfig;
use forkcast_core::{Text, find_variable_references, is_key_like};
use forkcast_journal::Fork;
use forkcast_pipeline::JobConfig;
use serde::Serialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::LaunchError;

pub(super) type Fingerprint = u128;

/// Fields of `JobSpec` that identify or schedule the job, or that another digest or `validity` covers.
#[rustfmt::skip]
const SKIPPED_SPEC_FIELDS: &[&str] = &[
    "id", "name", "cwd", "project", "inputs", "hidden", "budget", "concurrency", "source", "broker", "workers", "notes",
    "stop_when_decided", "fail_if_worse", "requirements", "reuse", "redacted_variables",
    "program", "pipeline", "files", "workspace", "twins", "settings", "models", "endpoint_digests", "comparison_prices",
];
/// Fields of `TwinsFile` that only select, count or score runs, or that another digest or `validity` covers.
#[rustfmt::skip]
const SKIPPED_TWINS_FILE_FIELDS: &[&str] = &[
    "control", "repeats", "budget", "scores", "notes", "triggers", "max_forks_per_conversation", "sample", "import",
    "twins", "collections", "run_budget", "workspace",
];
/// `validity` checks all but `budget`, and only for the runs that used them.
const SKIPPED_SETTINGS_FIELDS: &[&str] = &["budget", "providers", "prices", "sandbox", "mcp", "defaults", "models"];
/// Fields of `ProviderSettings` that decide when a request is sent, and not what is answered.
const SKIPPED_PROVIDER_FIELDS: &[&str] =
    &["api_key_env", "token_command", "max_concurrency", "requests_per_minute", "timeout"];
/// `expected` is read only by scores. `validity` checks `workspace`, and the other two serve only `adopt`.
const SKIPPED_FORK_FIELDS: &[&str] = &["id", "case", "expected", "workspace", "source_end", "lineage"];
/// How the names of the environment variables that redirect a provider end, as in `OPENAI_BASE_URL`.
const ENDPOINT_VARIABLE_SUFFIXES: [&str; 4] = ["_BASE_URL", "_HOST", "_ENDPOINT", "_RESOURCE"];

fn serialize_without_fields(value: &impl Serialize, skipped_fields: &[&str]) -> serde_json::Result<Value> {
    let mut value = serde_json::to_value(value)?;
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|name, _| !skipped_fields.contains(&name.as_str()));
    }
    Ok(value)
}

fn hash_value(value: &Value) -> Fingerprint {
    xxh3_128(value.to_string().as_bytes())
}

/// Hashes the settings that apply to every twin.
pub(super) fn hash_job(config: &JobConfig) -> serde_json::Result<Fingerprint> {
    let spec = &config.spec;
    Ok(hash_value(&json!([
        serialize_without_fields(spec, SKIPPED_SPEC_FIELDS)?,
        serialize_without_fields(&spec.program, &["originals_directory"])?,
        serialize_without_fields(&spec.twins, SKIPPED_TWINS_FILE_FIELDS)?,
        serialize_without_fields(&spec.settings, SKIPPED_SETTINGS_FIELDS)?,
        serialize_without_fields(&spec.settings.defaults, &["model"])?,
        serialize_without_fields(&spec.models, &["default"])?,
    ])))
}

/// Hashes the settings of `twin`, with the contents of its pipelines and documents in place of their paths.
pub(super) fn hash_twin(config: &JobConfig, twin: &TwinConfig) -> Result<Fingerprint, LaunchError> {
    let collections = Vec::from_iter(twin.knowledge.iter().map(|name| config.spec.twins.collections.get(name)));
    Ok(hash_value(&json!([
        serialize_without_fields(twin, &["name", "control", "pipeline"])?,
        collections,
        list_pipeline_texts(config, twin)?,
    ])))
}

/// Hashes what the twins of `fork` start from, apart from its files.
pub(super) fn hash_fork(fork: &Fork) -> serde_json::Result<Fingerprint> {
    Ok(hash_value(&serialize_without_fields(fork, SKIPPED_FORK_FIELDS)?))
}

/// Hashes the defaults of `model`, and its provider's settings and address. `None` if the job did not record its address.
pub(super) fn hash_provider(config: &JobConfig, model: &Text) -> serde_json::Result<Option<Fingerprint>> {
    let defaults = config.spec.settings.models.get(&**model);
    let model = config.get_model(model);
    let settings = serialize_without_fields(&model.settings.clone().unwrap_or_default(), SKIPPED_PROVIDER_FIELDS)?;
    Ok(config.spec.endpoint_digests.get(&model.provider).map(|digest| hash_value(&json!([settings, digest, defaults]))))
}

/// Returns the texts of the pipeline of `twin`, of its child pipelines and of the files that they include.
fn list_pipeline_texts(config: &JobConfig, twin: &TwinConfig) -> Result<Vec<Text>, LaunchError> {
    let files = &config.spec.files;
    let mut pending: Vec<PathBuf> = config.spec.get_pipeline_path(twin).into_iter().cloned().collect();
    let mut visited = HashSet::new();
    let mut texts = Vec::new();
    while let Some(path) = pending.pop() {
        if !visited.insert(path.clone()) {
            continue;
        }
        if !files.contains_key(&path) {
            // A child whose path is known only at run time may be any stored file.
            let mut stored_texts = Vec::from_iter(files.values().cloned());
            stored_texts.sort();
            stored_texts.dedup();
            texts.extend(stored_texts);
            continue;
        }
        let pipeline = config.get_pipeline(&path)?;
        texts.push(pipeline.source.clone());
        let mut read_include = |name: &str| {
            let text = files.get(&pipeline.resolve_path(name)).cloned().unwrap_or_default();
            texts.push(text.clone());
            Ok::<_, std::convert::Infallible>(text.to_string())
        };
        forkcast_graph::load_pipeline(&pipeline.source, &mut read_include, &config.extensions);
        pending.extend(pipeline.list_child_paths());
    }
    Ok(texts)
}

/// Returns, by provider of `models`, a digest of the environment variables that set the provider's address, region,
/// project or headers.
pub(in crate::launch) fn compute_endpoint_digests<'a>(
    config: &JobConfig,
    models: impl Iterator<Item = &'a Text>,
) -> BTreeMap<Text, String> {
    let mut addresses = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy().into_owned();
        if !value.is_empty() && ENDPOINT_VARIABLE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
            addresses.insert(name, strip_credentials(&value.to_string_lossy()).to_owned());
        }
    }
    let mut digests = BTreeMap::new();
    for model in models {
        let provider = config.get_model(model).provider.clone();
        let upper_case_name = provider.to_uppercase();
        // Azure serves Claude under the name Foundry.
        let mut inputs = addresses.clone();
        inputs.retain(|name, _| name.replace("FOUNDRY", "AZURE").contains(&upper_case_name));
        inputs.extend(read_request_variables(config, model));
        digests.insert(provider, format!("{:016x}", xxh3_64(json!(Vec::from_iter(inputs)).to_string().as_bytes())));
    }
    digests
}

/// Returns the names and values of the environment variables that set the region, project or headers of requests to
/// `model`, without credentials.
fn read_request_variables(config: &JobConfig, model: &Text) -> Vec<(String, String)> {
    let model = config.get_model(model);
    let settings = model.settings.clone().unwrap_or_default();
    let read_variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mut names = Vec::<&str>::new();
    match &*model.provider {
        "bedrock" if settings.region.is_none() => names.extend(["AWS_REGION", "AWS_DEFAULT_REGION"]),
        "vertex" => {
            if settings.region.is_none() {
                names.extend(["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"]);
            }
            if settings.project.is_none() {
                names.extend(["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"]);
            }
        }
        "azure" => names.push("OPENAI_API_VERSION"),
        "openai" => names.extend(["OPENAI_ORG_ID", "OPENAI_PROJECT_ID"]),
        _ => {}
    }
    for (header, template) in &settings.headers {
        if !is_credential(header, "") {
            names.extend(find_variable_references(template));
        }
    }
    let mut variables = Vec::new();
    for name in names {
        let Some(value) = read_variable(name) else { continue };
        if !is_credential(name, &value) && settings.api_key_env.as_deref() != Some(name) {
            variables.push((name.to_owned(), value));
        }
    }
    let headers_variable = format!("{}_CUSTOM_HEADERS", model.provider.to_uppercase());
    let custom_headers = read_variable(&headers_variable).unwrap_or_default();
    for (header, value) in custom_headers.lines().filter_map(|line| line.split_once(':')) {
        if !is_credential(header.trim(), value.trim()) {
            variables.push((format!("{headers_variable} {}", header.trim()), value.trim().to_owned()));
        }
    }
    variables
}

/// Whether the header or variable `name` may hold a credential.
fn is_credential(name: &str, value: &str) -> bool {
    // The name of the gateway Portkey ends in `KEY`, but a header such as `x-portkey-config` selects the model.
    is_key_like(&name.to_ascii_uppercase().replace("PORTKEY", ""), value)
}

/// Returns `url` without its user information and query, so that no digest of a secret is stored.
fn strip_credentials(url: &str) -> &str {
    let without_query = url.split_once('?').map_or(url, |(start, _)| start);
    without_query.rsplit_once('@').map_or(without_query, |(_, end)| end)
}
